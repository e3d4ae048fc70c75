/* A seat is a bound abstract socket that nobody reads, so the kernel frees it after a crash. */
#include "link/tally.h"

#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/cluster.h"
#include "base/fd.h"
#include "base/system.h"

/* Returns whether bind(2) or connect(2) succeeded. */
static bool try_seat(long call, int fd, const char *name, unsigned number)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "verbatim/%s%u/%s/%u",
             vb_cluster_scope(), geteuid(), name, number);
    return syscall(call, fd, &address,
                   offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address.sun_path + 1)) == 0;
}

int vb_tally_join(const char *name, int *seat, bool *had_company)
{
    int fd = vb_fd_make(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    unsigned own = 0;

    if (fd < 0)
        return errno;
    while (own < VB_TALLY_SEATS && !try_seat(SYS_bind, fd, name, own))
        own++;
    if (own == VB_TALLY_SEATS) {
        vb_fd_close(fd);
        return EUSERS;
    }
    *had_company = own > 0;
    for (unsigned other = 1; other < VB_TALLY_SEATS && !*had_company; other++)
        *had_company = try_seat(SYS_connect, fd, name, other);
    /* While it is connected, others who look for it are refused as if it were not there. */
    syscall(SYS_connect, fd, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr));
    *seat = fd;
    return 0;
}

void vb_tally_leave(int seat)
{
    vb_fd_close(seat);
}
