/* The calls in which threads commonly sleep. Each is a safepoint: see memory/sleepers.h. */
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <time.h>

#include "loader/interpose.h"
#include "memory/hooks.h"
#include "memory/sleepers.h"

__attribute__((constructor)) static void announce(void)
{
    vb_hooks_are_loaded = true;
}

#define SAFEPOINT(type, name, has_buffer, parameters, arguments)                                   \
    type our_##name parameters __asm__(#name);                                                     \
    type our_##name parameters                                                                     \
    {                                                                                              \
        __typeof__(our_##name) *next = NEXT(name);                                                 \
                                                                                                   \
        vb_sleep_begin(has_buffer);                                                                \
                                                                                                   \
        type result = next arguments;                                                              \
                                                                                                   \
        vb_sleep_end();                                                                            \
        return result;                                                                             \
    }

/* clang-format off */
SAFEPOINT(int, pause, false, (void), ())
SAFEPOINT(unsigned, sleep, false, (unsigned seconds), (seconds))
SAFEPOINT(int, usleep, false, (useconds_t time), (time))
SAFEPOINT(int, nanosleep, left, (const struct timespec *time, struct timespec *left), (time, left))
SAFEPOINT(int, clock_nanosleep, left,
          (clockid_t clock, int flags, const struct timespec *time, struct timespec *left),
          (clock, flags, time, left))
SAFEPOINT(int, sigwait, false, (const sigset_t *set, int *number), (set, number))
SAFEPOINT(int, poll, count, (struct pollfd *fds, nfds_t count, int time), (fds, count, time))
SAFEPOINT(int, __poll_chk, count, (struct pollfd *fds, nfds_t count, int time, size_t size),
          (fds, count, time, size))
SAFEPOINT(int, ppoll, count,
          (struct pollfd *fds, nfds_t count, const struct timespec *time, const sigset_t *mask),
          (fds, count, time, mask))
SAFEPOINT(int, select, true,
          (int count, fd_set *in, fd_set *out, fd_set *errors, struct timeval *time),
          (count, in, out, errors, time))
SAFEPOINT(int, epoll_wait, true, (int fd, struct epoll_event *events, int count, int time),
          (fd, events, count, time))
SAFEPOINT(int, epoll_pwait, true,
          (int fd, struct epoll_event *events, int count, int time, const sigset_t *mask),
          (fd, events, count, time, mask))
SAFEPOINT(ssize_t, read, true, (int fd, void *buffer, size_t size), (fd, buffer, size))
SAFEPOINT(ssize_t, recv, true, (int fd, void *buffer, size_t size, int flags),
          (fd, buffer, size, flags))
SAFEPOINT(int, accept, address, (int fd, struct sockaddr *address, socklen_t *size),
          (fd, address, size))
/* clang-format on */
