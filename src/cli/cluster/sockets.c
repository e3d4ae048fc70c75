#include "cli/cluster/sockets.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

union one_descriptor {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
};

static int open_socket(const char *path, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){AF_UNIX};
    snprintf(address->sun_path, sizeof(address->sun_path), "%s", path);
    return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
}

static int give_up(int fd)
{
    int error = errno;

    if (fd >= 0)
        close(fd);
    errno = error;
    return -1;
}

int vb_unix_listen(const char *path)
{
    struct sockaddr_un address;
    int fd = open_socket(path, &address);

    unlink(path);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) != 0 ||
        chmod(path, S_IRUSR | S_IWUSR) != 0 || listen(fd, SOMAXCONN) != 0)
        return give_up(fd);
    return fd;
}

int vb_unix_connect(const char *path)
{
    struct sockaddr_un address;
    int fd = open_socket(path, &address);

    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) != 0)
        return give_up(fd);
    return fd;
}

bool vb_unix_send(int socket, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t length = send(socket, (const char *)data + done, size - done, MSG_NOSIGNAL);

        if (length < 0 && errno != EINTR)
            return false;
        done += length < 0 ? 0 : (size_t)length;
    }
    return true;
}

bool vb_unix_receive(int socket, void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t length = recv(socket, (char *)data + done, size - done, 0);

        if (length == 0 || (length < 0 && errno != EINTR))
            return false;
        done += length < 0 ? 0 : (size_t)length;
    }
    return true;
}

bool vb_unix_send_descriptor(int socket, int fd)
{
    union one_descriptor control = {.space = {0}};
    struct msghdr message = {.msg_iov = &(struct iovec){&fd, sizeof(fd)},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};

    control.header.cmsg_len = CMSG_LEN(sizeof(fd));
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
    return sendmsg(socket, &message, MSG_NOSIGNAL) == sizeof(fd);
}

int vb_unix_receive_descriptor(int socket, int *number)
{
    union one_descriptor control = {.space = {0}};
    struct msghdr message = {.msg_iov = &(struct iovec){number, sizeof(*number)},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_LEN(sizeof(int))};
    int fd = -1;

    if (recvmsg(socket, &message, 0) == sizeof(*number) &&
        control.header.cmsg_len == CMSG_LEN(sizeof(fd)))
        memcpy(&fd, CMSG_DATA(&control.header), sizeof(fd));
    return fd;
}
