#include "rdmacm/rsocket/preload.h"

#include <fcntl.h>
#include <link.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/select.h>

#include "base/system.h"

static bool is_preloaded;

static int is_librspreload(struct dl_phdr_info *library, size_t size, void *unused)
{
    return strstr(library->dlpi_name, "librspreload") != NULL;
}

__attribute__((constructor)) static void look_for_librspreload(void)
{
    is_preloaded = dl_iterate_phdr(is_librspreload, NULL);
}

bool vb_rs_is_preloaded(void)
{
    return is_preloaded;
}

/*
 * The program gets a stand-in for each rsocket. In rdma-core 44, select() sets the wrong bit unless
 * that has the lower number of the two, and a connection has ours before it is accepted.
 */
int vb_rs_renumber(int fd)
{
    struct rlimit limit;

    if (!is_preloaded || fd < 0 || getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return fd;

    int least = (int)VB_MIN(limit.rlim_cur / 2, FD_SETSIZE);
    int moved = (int)syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, least);

    if (moved < 0)
        return fd;
    vb_close(fd);
    return moved;
}
