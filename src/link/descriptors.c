#include "link/descriptors.h"

#include <errno.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "base/fork.h"
#include "base/system.h"
#include "base/table.h"

union one_descriptor {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
};

/* Events name a descriptor by its index, since it may be freed before they are dispatched. */
static struct vb_table registered;
static int epoll_fd = -1;

void vb_descriptors_close(void)
{
    vb_table_free(&registered);
    vb_fd_close(epoll_fd);
    epoll_fd = -1;
}

static void forget_descriptors(void)
{
    vb_disown(registered);
    epoll_fd = -1;
}

int vb_descriptors_open(void)
{
    vb_on_fork(forget_descriptors);
    epoll_fd = vb_fd_make(vb_epoll_create());
    return epoll_fd < 0 ? errno : 0;
}

int vb_descriptor_register(struct vb_descriptor *descriptor, bool on_edges)
{
    if (vb_table_add(&registered, descriptor, &descriptor->index) != 0)
        return ENOMEM;

    struct epoll_event event = {EPOLLIN | (on_edges ? EPOLLOUT | EPOLLET : 0),
                                {.u32 = descriptor->index}};

    if (vb_epoll_ctl(epoll_fd, EPOLL_CTL_ADD, descriptor->fd, &event) != 0) {
        vb_table_remove(&registered, descriptor->index);
        return errno;
    }
    descriptor->is_registered = true;
    return 0;
}

void vb_descriptor_unregister(struct vb_descriptor *descriptor)
{
    if (!descriptor->is_registered)
        return;
    /* Closing is not enough while a child that is being born still shares the file. */
    if (epoll_fd >= 0) {
        vb_epoll_ctl(epoll_fd, EPOLL_CTL_DEL, descriptor->fd, NULL);
        vb_table_remove(&registered, descriptor->index);
    }
    descriptor->is_registered = false;
}

void vb_descriptor_close(struct vb_descriptor *descriptor)
{
    vb_descriptor_unregister(descriptor);
    vb_fd_close(descriptor->fd);
}

void vb_descriptor_mute(struct vb_descriptor *descriptor, bool is_muted)
{
    struct epoll_event event = {is_muted ? 0 : EPOLLIN, {.u32 = descriptor->index}};

    vb_epoll_ctl(epoll_fd, EPOLL_CTL_MOD, descriptor->fd, &event);
}

bool vb_descriptors_wait(struct vb_readiness *readiness, int milliseconds)
{
    readiness->count = epoll_pwait(epoll_fd, readiness->events, (int)VB_COUNT(readiness->events),
                                   milliseconds, NULL);
    return readiness->count >= 0 || errno == EINTR;
}

void vb_descriptors_dispatch(const struct vb_readiness *readiness)
{
    for (int i = 0; i < readiness->count; i++) {
        struct vb_descriptor *descriptor = vb_table_get(&registered, readiness->events[i].data.u32);

        if (descriptor)
            descriptor->ready(descriptor);
    }
}

bool vb_has_caller(int listener)
{
    /* Not poll(2), which the kernel refuses where the limit on descriptors is 0. */
    static uint64_t set[(1 << 20) / 64];

    if ((size_t)listener / 64 >= VB_COUNT(set))
        return true;
    set[listener / 64] = UINT64_C(1) << listener % 64;

    long count = syscall(SYS_pselect6, listener + 1, set, NULL, NULL, &(struct timespec){0}, NULL);

    set[listener / 64] = 0;
    return count != 0;
}

int vb_send_with_descriptor(int socket, const void *message, size_t size, int fd)
{
    union one_descriptor control = {.header = {.cmsg_len = CMSG_LEN(sizeof(int)),
                                               .cmsg_level = SOL_SOCKET,
                                               .cmsg_type = SCM_RIGHTS}};
    struct iovec data = {(void *)message, size};
    struct msghdr header = {.msg_iov = &data,
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = sizeof(control)};

    memcpy(CMSG_DATA(&control.header), &fd, sizeof(int));
    return syscall(SYS_sendmsg, socket, &header, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0 ? 0 : errno;
}

static long receive(int socket, void *message, size_t size, int *fd, int flags)
{
    union one_descriptor control = {0};
    struct iovec data = {message, size};
    /* Exactly one fits, so the kernel closes any more that a peer sends. */
    struct msghdr header = {.msg_iov = &data,
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = CMSG_LEN(sizeof(int))};

    vb_forks_exclude();

    long length = syscall(SYS_recvmsg, socket, &header, flags | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

    *fd = -1;
    if (length >= 0 && control.header.cmsg_len == CMSG_LEN(sizeof(int)) &&
        control.header.cmsg_type == SCM_RIGHTS)
        memcpy(fd, CMSG_DATA(&control.header), sizeof(int));
    *fd = vb_fd_keep(*fd);
    vb_forks_admit();
    return length;
}

long vb_receive_with_descriptor(int socket, void *message, size_t size, int *fd)
{
    return receive(socket, message, size, fd, MSG_TRUNC);
}

long vb_peek_with_descriptor(int socket, void *message, size_t size, int *fd)
{
    return receive(socket, message, size, fd, MSG_PEEK);
}
