/* rpoll and rselect, on rsockets and ordinary descriptors together. */
#include <stdlib.h>
#include <sys/resource.h>

#include "rdmacm/rsocket/socket.h"

/* So many need no allocation. */
#define FEW 16

/* What one call sorts its descriptors into. `plain` has one more place than there are of those. */
struct sorting {
    struct vb_rs_watch *watches;
    struct pollfd *plain;
    bool *is_socket;
};

static int sort_and_wait(struct pollfd *fds, size_t count, uint64_t deadline,
                         struct sorting sorting, int *ready)
{
    size_t sockets = 0;
    size_t others = 0;

    for (size_t i = 0; i < count; i++) {
        sorting.is_socket[i] =
            vb_rs_watch_start(&sorting.watches[sockets], fds[i].fd, fds[i].events);
        if (sorting.is_socket[i])
            sockets++;
        else if (fds[i].fd >= 0)
            sorting.plain[others++] = (struct pollfd){fds[i].fd, fds[i].events};
    }

    int error = vb_rs_wait(sorting.watches, sockets, sorting.plain, others, deadline);

    for (size_t i = 0; i < count && !error; i++) {
        if (sorting.is_socket[i])
            fds[i].revents = (short)sorting.watches++->found;
        else
            fds[i].revents = (short)(fds[i].fd >= 0 ? sorting.plain++->revents : 0);
        *ready += fds[i].revents != 0;
    }
    return error;
}

static int poll_many(struct pollfd *fds, size_t count, uint64_t deadline, int *ready)
{
    struct rlimit limit;
    int error;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && count > limit.rlim_cur)
        return vb_refuse(EINVAL, "rpoll was refused: it has %zu descriptors, and ulimit -n is %ju",
                         count, (uintmax_t)limit.rlim_cur);

    struct vb_rs_watch *watches =
        calloc(count + 1, sizeof(*watches) + sizeof(struct pollfd) + sizeof(bool));

    if (!watches)
        return vb_refuse(ENOMEM, "there is no memory to poll %zu descriptors", count);

    struct pollfd *plain = (struct pollfd *)(watches + count);

    pthread_cleanup_push(free, watches);
    error = sort_and_wait(fds, count, deadline,
                          (struct sorting){watches, plain, (bool *)(plain + count + 1)}, ready);
    pthread_cleanup_pop(true);
    return error;
}

static int poll_until(struct pollfd *fds, size_t count, uint64_t deadline, int *ready)
{
    struct vb_rs_watch watches[FEW];
    struct pollfd plain[FEW + 1];
    bool is_socket[FEW];

    if (count > FEW)
        return poll_many(fds, count, deadline, ready);
    return sort_and_wait(fds, count, deadline, (struct sorting){watches, plain, is_socket}, ready);
}

int rpoll(struct pollfd *fds, nfds_t nfds, int timeout)
{
    int ready = 0;
    int error = fds || !nfds ? poll_until(fds, nfds, vb_rs_deadline_in(timeout), &ready)
                             : vb_refuse(EFAULT, "rpoll was refused: fds is NULL");

    return error ? vb_rs_result(error) : ready;
}

enum {
    SET_COUNT = 3
};

/* What each of select's sets asks for, and what it takes for an answer. */
static const struct {
    short asks;
    short takes;
} meanings[SET_COUNT] = {
    {POLLIN, POLLIN | POLLHUP | POLLERR},
    {POLLOUT, POLLOUT | POLLERR},
    {POLLPRI, POLLPRI},
};

static size_t list_sets(int end, fd_set *const *sets, struct pollfd *fds)
{
    size_t count = 0;

    for (int fd = 0; fd < end; fd++) {
        fds[count] = (struct pollfd){fd};
        for (int set = 0; set < SET_COUNT; set++) {
            if (sets[set] && FD_ISSET(fd, sets[set]))
                fds[count].events |= meanings[set].asks;
        }
        count += fds[count].events != 0;
    }
    return count;
}

static bool answers(const struct pollfd *entry, int set)
{
    return (entry->events & meanings[set].asks) && (entry->revents & meanings[set].takes);
}

/* A hang-up that answers none of its sets would end each wait at once, so it is left out. */
static int count_answers(struct pollfd *fds, size_t count, int *ready)
{
    for (struct pollfd *entry = fds; entry < fds + count; entry++) {
        int before = *ready;

        if (entry->revents & POLLNVAL)
            return vb_refuse(EBADF, "rselect was refused: descriptor %d is not open", entry->fd);
        for (int set = 0; set < SET_COUNT; set++)
            *ready += answers(entry, set);
        if (entry->revents && *ready == before)
            *entry = (struct pollfd){-1};
    }
    return 0;
}

static int select_until(int end, fd_set *const *sets, uint64_t deadline, int *ready)
{
    struct pollfd fds[FD_SETSIZE];
    size_t count = list_sets(end, sets, fds);

    for (int polled = 1; polled && !*ready;) {
        polled = 0;

        int error = poll_until(fds, count, deadline, &polled) ?: count_answers(fds, count, ready);

        if (error)
            return error;
    }
    for (int set = 0; set < SET_COUNT; set++) {
        for (int fd = 0; sets[set] && fd < end; fd++)
            FD_CLR(fd, sets[set]);
        for (size_t i = 0; sets[set] && i < count; i++) {
            if (answers(&fds[i], set))
                FD_SET(fds[i].fd, sets[set]);
        }
    }
    return 0;
}

int rselect(int nfds, fd_set *readfds, fd_set *writefds, fd_set *exceptfds, struct timeval *timeout)
{
    fd_set *const sets[SET_COUNT] = {readfds, writefds, exceptfds};
    int ready = 0;

    if (nfds < 0 || (timeout && (timeout->tv_sec < 0 || timeout->tv_usec < 0)))
        return vb_rs_result(vb_refuse(EINVAL, "rselect was refused: %s is negative",
                                      nfds < 0 ? "nfds" : "the timeout"));

    uint64_t deadline = timeout ? vb_rs_deadline_after(*timeout) : VB_RS_NEVER;
    /* Programs pass their limit on descriptors, though no fd_set is that large. */
    int error = select_until(VB_MIN(nfds, FD_SETSIZE), sets, deadline, &ready);

    return error ? vb_rs_result(error) : ready;
}
