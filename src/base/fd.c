#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>

#include "base/system.h"

/*
 * The tag is the signal that the file would send with O_ASYNC, which ours never have. An inode
 * would not do, since every eventfd, timerfd and epoll has the same one.
 */
#define TAG SIGWINCH

/* Up to the kernel's usual ceiling on descriptors. Untouched pages cost nothing. */
static _Atomic uint64_t kept[(1 << 20) / 64];
static _Atomic size_t words_used;
/* A sandbox has refused a tag, so its absence proves nothing. */
static atomic_bool tags_are_refused;

int vb_fd_lift(int fd)
{
    if (fd < 0 || fd > STDERR_FILENO)
        return fd;

    int lifted = (int)syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

    if (lifted < 0)
        return fd;
    vb_close(fd);
    return lifted;
}

void vb_fd_tag(int fd)
{
    if (fd >= 0 && syscall(SYS_fcntl, fd, F_SETSIG, TAG) != 0)
        tags_are_refused = true;
}

bool vb_fd_is_ours(int fd)
{
    return fd >= 0 && (tags_are_refused || syscall(SYS_fcntl, fd, F_GETSIG) == TAG);
}

int vb_fd_keep(int fd)
{
    int saved_errno = errno;

    fd = vb_fd_lift(fd);
    vb_fd_tag(fd);
    errno = saved_errno;

    size_t word = (size_t)fd / 64;
    size_t used = words_used;

    if (word >= VB_COUNT(kept))
        return fd;
    while (used <= word && !atomic_compare_exchange_weak(&words_used, &used, word + 1))
        continue;
    kept[word] |= UINT64_C(1) << fd % 64;
    return fd;
}

static void close_if_ours(int fd)
{
    if (vb_fd_is_ours(fd))
        vb_close(fd);
}

void vb_fd_close(int fd)
{
    size_t word = (size_t)fd / 64;
    int saved_errno = errno;

    vb_forks_exclude();
    if (word < words_used)
        kept[word] &= ~(UINT64_C(1) << fd % 64);
    close_if_ours(fd);
    vb_forks_admit();
    errno = saved_errno;
}

void vb_fds_close_inherited(void)
{
    for (size_t word = 0; word < words_used; word++) {
        for (uint64_t bits = kept[word]; bits; bits &= bits - 1)
            close_if_ours((int)word * 64 + __builtin_ctzll(bits));
    }
}

void vb_fds_forget(void)
{
    while (words_used)
        kept[--words_used] = 0;
}
