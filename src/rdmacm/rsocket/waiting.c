/*
 * Waiting for sockets. A thread polls for a while, and then sleeps on an eventfd. Whichever thread
 * changes a socket writes to that, so none can take a completion that another sleeps for.
 */
#include <sched.h>
#include <sys/eventfd.h>

#include "base/fd.h"
#include "rdmacm/rsocket/socket.h"

#define ALWAYS_WATCHED (POLLERR | POLLHUP | POLLNVAL)
#define POLLS_PER_YIELD 64
/* How often a thread looks if there is no descriptor left to wake it by. */
#define NAP_TIME VB_MILLISECOND

struct wait {
    struct vb_rs_watch *watches;
    size_t count;
    struct pollfd *plain;
    size_t plain_count;
    uint64_t deadline;
    bool restarts; /* after a handler with SA_RESTART, as read(2) does and poll(2) does not */
    int wake_fd;
};

void vb_rs_notify(struct vb_rs_socket *socket, int events)
{
    static const uint64_t one = 1;

    socket->changes++;
    vb_list_each (node, &socket->watches) {
        struct vb_rs_watch *watch = vb_container_of(node, struct vb_rs_watch, node);

        if (!(events & (watch->events | ALWAYS_WATCHED)))
            continue;
        vb_list_remove(&socket->watches, node);
        syscall(SYS_write, watch->wake_fd, &one, sizeof(one));
    }
}

int vb_rs_awaited(const struct vb_rs_socket *socket)
{
    int events = 0;

    vb_list_each (node, &socket->watches)
        events |= vb_container_of(node, struct vb_rs_watch, node)->events | POLLHUP;
    return events;
}

/* Returns whether the watch is ready. */
static bool look(struct vb_rs_watch *watch)
{
    struct vb_rs_socket *socket = watch->socket;

    if (socket->life != watch->life) {
        watch->found = POLLNVAL;
        return true;
    }
    watch->found = socket->kind->poll(socket) & (watch->events | ALWAYS_WATCHED);
    if (watch->is_edge && watch->seen == socket->changes)
        watch->found = 0;
    if (watch->found)
        watch->seen = socket->changes;
    return watch->found;
}

/* Holds no lock. */
static bool look_at_all(const struct wait *wait)
{
    bool is_ready = false;

    for (size_t i = 0; i < wait->count; i++) {
        vb_rs_lock(wait->watches[i].socket);
        is_ready |= look(&wait->watches[i]);
        vb_rs_unlock(wait->watches[i].socket);
    }
    return is_ready;
}

/* Holds no lock. Returns whether it is ready already. */
static bool enlist(struct vb_rs_watch *watch, int wake_fd)
{
    struct vb_rs_socket *socket = watch->socket;

    vb_rs_lock(socket);

    bool is_ready = look(watch);

    if (!is_ready) {
        watch->wake_fd = wake_fd;
        vb_list_append(&socket->watches, &watch->node);
        if (socket->kind->arm)
            socket->kind->arm(socket);
    }
    vb_rs_unlock(socket);
    return is_ready;
}

static void withdraw(void *argument)
{
    struct wait *wait = argument;

    for (size_t i = 0; i < wait->count; i++) {
        struct vb_rs_socket *socket = wait->watches[i].socket;

        vb_rs_lock(socket);
        vb_list_remove(&socket->watches, &wait->watches[i].node);
        vb_rs_unlock(socket);
    }
    vb_fd_close(wait->wake_fd);
}

static int block(struct wait *wait)
{
    uint64_t now = vb_now();
    uint64_t time = wait->deadline > now ? wait->deadline - now : 0;
    bool is_napping = wait->wake_fd < 0 && wait->count;
    struct timespec limit = vb_timespec(is_napping ? VB_MIN(time, NAP_TIME) : time);
    bool has_limit = is_napping || wait->deadline != VB_RS_NEVER;
    uint64_t wakes;

    if (wait->restarts && !has_limit)
        return read(wait->wake_fd, &wakes, sizeof(wakes)) < 0 ? errno : 0;
    wait->plain[wait->plain_count] = (struct pollfd){wait->wake_fd, POLLIN};

    nfds_t count = wait->plain_count + (wait->wake_fd >= 0);

    return ppoll(wait->plain, count, has_limit ? &limit : NULL, NULL) < 0 ? errno : 0;
}

/* Sets `*is_ready` if a watch was ready before it could sleep. */
static int sleep_once(struct wait *wait, bool *is_ready)
{
    int error;

    wait->wake_fd = wait->count ? vb_fd_make(eventfd(0, EFD_CLOEXEC)) : -1;
    for (size_t i = 0; i < wait->count; i++)
        *is_ready |= enlist(&wait->watches[i], wait->wake_fd);
    pthread_cleanup_push(withdraw, wait);
    error = *is_ready ? 0 : block(wait);
    pthread_cleanup_pop(true);
    return error;
}

static int wait_for_any(struct wait *wait)
{
    static const struct timespec no_time;
    uint64_t polling_end = 0;
    bool is_ready = false;

    for (unsigned polls = 1;; polls++) {
        is_ready = is_ready || look_at_all(wait);

        int plain = wait->plain_count ? ppoll(wait->plain, wait->plain_count, &no_time, NULL) : 0;

        if (plain < 0 && !(is_ready && errno == EINTR))
            return errno;
        if (is_ready || plain > 0 || wait->deadline == VB_RS_AT_ONCE)
            return 0;

        uint64_t now = vb_now();
        int error = 0;

        if (now >= wait->deadline)
            return 0;
        polling_end = polling_end ?: now + (wait->count ? vb_rs_polling_time() : 0);
        if (now >= polling_end)
            error = sleep_once(wait, &is_ready);
        else if (wait->plain_count || polls % POLLS_PER_YIELD == 0)
            sched_yield();
        if (error)
            return error;
    }
}

int vb_rs_wait(struct vb_rs_watch *watches, size_t count, struct pollfd *plain, size_t plain_count,
               uint64_t deadline)
{
    return wait_for_any(&(struct wait){watches, count, plain, plain_count, deadline});
}

bool vb_rs_watch_start(struct vb_rs_watch *watch, int fd, int events)
{
    struct vb_rs_socket *socket = vb_rs_find(fd);

    if (!socket) {
        socket = vb_rs_inherited("polling", fd);
        /* The watch is of its life before the fork. */
        if (socket)
            *watch = (struct vb_rs_watch){socket, socket->life - 1};
        return socket;
    }
    vb_rs_lock(socket);

    bool is_socket = socket->state >= VB_RS_IDLE && socket->type;

    *watch = (struct vb_rs_watch){socket, socket->life, events & UINT16_MAX};
    vb_rs_unlock(socket);
    return is_socket;
}

int vb_rs_await(struct vb_rs_socket *socket, int events, uint64_t deadline)
{
    if (deadline == VB_RS_AT_ONCE)
        return EAGAIN;

    struct vb_rs_watch watch = {socket, socket->life, events, true, socket->changes};
    struct pollfd wake;

    vb_rs_unlock(socket);

    int error = wait_for_any(&(struct wait){&watch, 1, &wake, 0, deadline, true});

    vb_rs_lock(socket);
    if (socket->life != watch.life)
        return EBADF;
    return error ?: watch.found ? 0 : EAGAIN;
}

uint64_t vb_rs_deadline_after(struct timeval time)
{
    if (!time.tv_sec && !time.tv_usec)
        return VB_RS_AT_ONCE;
    if (time.tv_sec > INT32_MAX || time.tv_usec > INT32_MAX)
        return VB_RS_NEVER;
    return vb_now() + (uint64_t)time.tv_sec * VB_SECOND + (uint64_t)time.tv_usec * VB_MICROSECOND;
}

uint64_t vb_rs_deadline_in(int milliseconds)
{
    if (milliseconds <= 0)
        return milliseconds ? VB_RS_NEVER : VB_RS_AT_ONCE;
    return vb_now() + (uint64_t)milliseconds * VB_MILLISECOND;
}

uint64_t vb_rs_deadline(const struct vb_rs_socket *socket, int flags, struct timeval timeout)
{
    if (socket->is_nonblocking || (flags & MSG_DONTWAIT))
        return VB_RS_AT_ONCE;
    return timeout.tv_sec || timeout.tv_usec ? vb_rs_deadline_after(timeout) : VB_RS_NEVER;
}
