/*
 * repoll. A set is one of the kernel's, for ordinary descriptors, and a list of rsockets that each
 * wait polls. The kernel is called directly, since librspreload sends libc's epoll calls here.
 */
#include <stdlib.h>
#include <sys/epoll.h>

#include "rdmacm/rsocket/socket.h"

/* Only newer headers declare these. */
/* NOLINTBEGIN(readability-redundant-declaration) */
int repoll_create(int flags);
int repoll_ctl(int epfd, int op, int fd, struct epoll_event *event);
int repoll_wait(int epfd, struct epoll_event *events, int maxevents, int timeout);
/* NOLINTEND(readability-redundant-declaration) */

/* An edge watch with this has seen nothing yet. */
#define NOTHING_SEEN UINT64_MAX

struct member {
    struct vb_node node;
    struct vb_rs_watch watch; /* each wait has a copy */
    struct epoll_event event;
    bool is_spent; /* by EPOLLONESHOT */
};

struct vb_rs_set {
    struct vb_list members;
    size_t count;
    bool kernel_goes_first; /* so that neither kind of member starves the other */
};

/* One look at a set. The first watch is of the set itself, and ends the look if that changes. */
struct look {
    size_t count;
    struct member **members;
    struct vb_rs_watch watches[];
};

static struct member *member_of(struct vb_node *node)
{
    return vb_container_of(node, struct member, node);
}

static void remove_member(struct vb_rs_socket *owner, struct member *member)
{
    vb_list_remove(&owner->set->members, &member->node);
    owner->set->count--;
    free(member);
    vb_rs_notify(owner, POLLIN);
}

static int poll_set(struct vb_rs_socket *owner)
{
    return POLLIN;
}

static void destroy(struct vb_rs_socket *owner)
{
    vb_list_each (node, &owner->set->members)
        free(member_of(node));
    free(owner->set);
}

static const struct vb_rs_kind set_kind = {.poll = poll_set, .destroy = destroy};

static int create(int flags, int *fd)
{
    struct vb_rs_socket *owner;

    if (flags & ~EPOLL_CLOEXEC)
        return vb_refuse(EINVAL, "repoll_create was refused: the flags are %#x", flags);

    int error = vb_rs_open((int)syscall(SYS_epoll_create1, flags), &owner);

    if (error)
        return error;
    *fd = owner->fd;
    owner->set = calloc(1, sizeof(*owner->set));
    if (!owner->set) {
        vb_rs_close(owner);
        return vb_refuse(ENOMEM, "there is no memory for a repoll set");
    }
    owner->kind = &set_kind;
    vb_rs_unlock(owner);
    return 0;
}

int repoll_create(int flags)
{
    int fd = -1;
    int error = create(flags, &fd);

    return error ? vb_rs_result(error) : fd;
}

static struct member *find_member(const struct vb_rs_set *set, const struct vb_rs_watch *watch)
{
    vb_list_each (node, &set->members) {
        if (member_of(node)->watch.socket == watch->socket &&
            member_of(node)->watch.life == watch->life)
            return member_of(node);
    }
    return NULL;
}

static int change(struct vb_rs_socket *owner, int operation, struct vb_rs_watch watch,
                  const struct epoll_event *event)
{
    struct member *member = find_member(owner->set, &watch);

    if ((operation == EPOLL_CTL_ADD) == (member != NULL))
        return vb_refuse_probe(member ? EEXIST : ENOENT,
                               "repoll_ctl was refused: rsocket %d is %s the set", watch.socket->fd,
                               member ? "already in" : "not in");
    if (operation == EPOLL_CTL_DEL) {
        remove_member(owner, member);
        return 0;
    }
    if (!member) {
        member = malloc(sizeof(*member));
        if (!member)
            return vb_refuse(ENOMEM, "there is no memory for a member of a repoll set");
        vb_list_append(&owner->set->members, &member->node);
        owner->set->count++;
    }
    watch.is_edge = event->events & EPOLLET;
    watch.seen = NOTHING_SEEN;
    *member = (struct member){member->node, watch, *event};
    vb_rs_notify(owner, POLLIN);
    return 0;
}

static int control(int set_fd, int operation, int fd, struct epoll_event *event)
{
    struct vb_rs_socket *owner;
    struct vb_rs_watch watch;

    if (operation != EPOLL_CTL_ADD && operation != EPOLL_CTL_MOD && operation != EPOLL_CTL_DEL)
        return vb_refuse(EINVAL, "repoll_ctl was refused: there is no operation %d", operation);
    if (!event && operation != EPOLL_CTL_DEL)
        return vb_refuse(EFAULT, "repoll_ctl was refused: the event is NULL");

    /* epoll's events have the values of poll's. */
    bool is_socket = vb_rs_watch_start(&watch, fd, event ? (int)(event->events & UINT16_MAX) : 0);
    int error = vb_rs_enter("repoll_ctl", set_fd, true, &owner);

    if (error)
        return error;
    if (is_socket)
        error = change(owner, operation, watch, event);
    else
        error = vb_rs_check((int)syscall(SYS_epoll_ctl, set_fd, operation, fd, event));
    vb_rs_unlock(owner);
    return error;
}

int repoll_ctl(int epfd, int op, int fd, struct epoll_event *event)
{
    return vb_rs_result(control(epfd, op, fd, event));
}

static struct look *start_look(struct vb_rs_socket *owner)
{
    size_t most = owner->set->count + 1;
    struct look *look =
        malloc(sizeof(*look) + most * (sizeof(struct vb_rs_watch) + sizeof(struct member *)));

    if (!look)
        return NULL;
    look->members = (struct member **)(look->watches + most);
    look->watches[0] = (struct vb_rs_watch){owner, owner->life, POLLIN, true, owner->changes};
    look->count = 1;
    vb_list_each (node, &owner->set->members) {
        if (member_of(node)->is_spent)
            continue;
        look->members[look->count] = member_of(node);
        look->watches[look->count++] = member_of(node)->watch;
    }
    return look;
}

/* The set has not changed since the look began. Returns how many events it has given. */
static int report(struct vb_rs_socket *owner, const struct look *look, struct epoll_event *events,
                  int room)
{
    int count = 0;

    for (size_t i = 1; i < look->count && count < room; i++) {
        const struct vb_rs_watch *watch = &look->watches[i];
        struct member *member = look->members[i];

        if (watch->found == POLLNVAL) {
            remove_member(owner, member);
            continue;
        }
        /* Another thread may have reported the same. */
        if (!watch->found || member->is_spent ||
            (watch->is_edge && member->watch.seen == watch->seen))
            continue;
        events[count++] = (struct epoll_event){(uint32_t)watch->found, member->event.data};
        member->watch.seen = watch->seen;
        member->is_spent = member->event.events & EPOLLONESHOT;
        vb_list_remove(&owner->set->members, &member->node);
        vb_list_append(&owner->set->members, &member->node);
    }
    return count;
}

static int ask_kernel(int fd, struct epoll_event *events, int room)
{
    long count = room ? syscall(SYS_epoll_pwait, fd, events, room, 0, NULL, 0) : 0;

    return count > 0 ? (int)count : 0;
}

static int collect(struct vb_rs_socket *owner, const struct look *look, uint64_t changes,
                   bool kernel_has_some, struct epoll_event *events, int room)
{
    bool kernel_goes_first = owner->set->kernel_goes_first;
    int count = kernel_has_some && kernel_goes_first ? ask_kernel(owner->fd, events, room) : 0;

    if (owner->changes == changes)
        count += report(owner, look, events + count, room - count);
    if (kernel_has_some && !kernel_goes_first)
        count += ask_kernel(owner->fd, events + count, room - count);
    owner->set->kernel_goes_first = !kernel_goes_first;
    return count;
}

/* Holds no lock. */
static int wait_in(struct look *look, struct pollfd *plain, uint64_t deadline)
{
    int error;

    pthread_cleanup_push(free, look);
    error = vb_rs_wait(look->watches, look->count, plain, 1, deadline);
    pthread_cleanup_pop(false);
    return error;
}

/* Gives EAGAIN if the set has changed, and had nothing to report. */
static int look_once(int fd, struct epoll_event *events, int room, uint64_t deadline, int *count)
{
    struct pollfd plain[2] = {{fd, POLLIN}};
    struct vb_rs_socket *owner;
    int error = vb_rs_enter("repoll_wait", fd, true, &owner);

    if (error)
        return error;

    struct look *look = start_look(owner);
    uint64_t changes = owner->changes;

    vb_rs_unlock(owner);
    if (!look)
        return vb_refuse(ENOMEM, "there is no memory for repoll_wait");
    error = wait_in(look, plain, deadline);
    vb_rs_lock(owner);
    if (owner->life != look->watches[0].life)
        error = EBADF;
    if (!error)
        *count = collect(owner, look, changes, plain[0].revents, events, room);
    if (!error && !*count && (owner->changes != changes || vb_now() < deadline))
        error = EAGAIN;
    vb_rs_unlock(owner);
    free(look);
    return error;
}

int repoll_wait(int epfd, struct epoll_event *events, int maxevents, int timeout)
{
    uint64_t deadline = vb_rs_deadline_in(timeout);
    int error = EAGAIN;
    int count = 0;

    if (maxevents <= 0)
        error = vb_refuse(EINVAL, "repoll_wait was refused: maxevents is %d", maxevents);
    else if (!events)
        error = vb_refuse(EFAULT, "repoll_wait was refused: events is NULL");
    while (error == EAGAIN)
        error = look_once(epfd, events, maxevents, deadline, &count);
    return error ? vb_rs_result(error) : count;
}
