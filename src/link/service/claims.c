/* Holding names, and passing each connection to one on to the kind of link that it is for. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/fork.h"
#include "base/random.h"
#include "base/system.h"
#include "link/names.h"
#include "link/service/service.h"
#include "link/shm/shm.h"
#include "link/tcp/tcp.h"

#define ACCEPT_AGAIN (100 * VB_MILLISECOND)
#define CHILD_PATIENCE (250 * VB_MILLISECOND)
#define SEAT_TRIES 64

struct vb_claim {
    struct vb_descriptor listener;
    struct vb_timer retry;
    struct vb_name name;
    struct vb_node node;
    uid_t user;   /* that diallers see */
    bool is_full; /* it cannot accept, and diallers are turned away */
};

static struct vb_list claims;

static struct {
    struct vb_claim *claim;
    uint16_t number;
} seat;

/* The latest names given up. A child that is being born may still have their sockets. */
static struct {
    struct vb_name names[16];
    unsigned next;
} released;

void vb_name_show(struct vb_name name, bool shown)
{
    vb_name_record(name, shown);
    vb_streams_show(name, shown);
}

static void forget_claims(void)
{
    vb_disown(claims);
    vb_disown(seat);
}

/*
 * Diallers see the user of the latest listen(2). Once one waits in a queue of no length the others
 * get EAGAIN, which is the only way to tell them anything without a descriptor.
 */
static bool listen_anew(struct vb_claim *claim, bool is_full)
{
    claim->user = geteuid();
    claim->is_full = is_full;
    return listen(claim->listener.fd, is_full ? 0 : SOMAXCONN) == 0;
}

void vb_claims_follow_user(void)
{
    uid_t user = geteuid();

    vb_list_each (node, &claims) {
        struct vb_claim *claim = vb_container_of(node, struct vb_claim, node);

        if (claim->user != user)
            listen_anew(claim, claim->is_full);
    }
}

/* A dialler that has hung up has failed its requests, so its frames must have no effect. */
static bool has_given_up(int fd)
{
    struct pollfd request = {fd, POLLRDHUP};

    return syscall(SYS_ppoll, &request, 1, &(struct timespec){0}, NULL, 0) > 0;
}

static void accept_all(struct vb_descriptor *listener)
{
    struct vb_claim *claim = vb_container_of(listener, struct vb_claim, listener);

    if (claim->user != geteuid())
        vb_claims_follow_user();
    for (;;) {
        struct sockaddr_un address;
        socklen_t length = sizeof(address);
        struct ucred peer;
        int fd = vb_fd_make(syscall(SYS_accept4, listener->fd, &address, &length, SOCK_CLOEXEC));

        if (fd < 0)
            break;
        if (claim->is_full && has_given_up(fd))
            vb_fd_close(fd);
        else if (length > VB_UNBOUND)
            vb_handoff_accept(fd, !vb_peer_is_own_user(fd, &peer));
        else
            vb_shm_accept(fd);
    }

    int error = errno;
    bool is_full = error != EAGAIN && vb_has_caller(listener->fd);

    errno = error;
    if (is_full && !claim->is_full)
        vb_explain("connections from other processes cannot be taken: accept: %m");
    if (is_full)
        vb_timer_start(&claim->retry, ACCEPT_AGAIN);
    if (is_full != claim->is_full)
        listen_anew(claim, is_full);
}

static void accept_again(struct vb_timer *timer)
{
    accept_all(&vb_container_of(timer, struct vb_claim, retry)->listener);
}

static int listen_as(struct vb_claim *claim)
{
    struct sockaddr_un address;
    socklen_t length = vb_name_address(claim->name, &address);

    claim->listener.fd = vb_fd_make(socket(AF_UNIX, VB_NAME_SOCKET_TYPE, 0));
    if (claim->listener.fd < 0)
        return errno;

    bool listening = bind(claim->listener.fd, (struct sockaddr *)&address, length) == 0 &&
                     listen_anew(claim, false);
    int error = listening ? vb_descriptor_register(&claim->listener, true) : errno;

    if (error)
        vb_fd_close(claim->listener.fd);
    return error;
}

static bool was_released(struct vb_name name)
{
    for (size_t i = 0; i < VB_COUNT(released.names); i++) {
        if (vb_names_equal(released.names[i], name))
            return true;
    }
    return false;
}

static bool is_shut(struct vb_name name)
{
    int fd = -1;
    int error = vb_name_connect(name, VB_FOR_LINK, &fd);

    vb_fd_close(fd);
    return error == ECONNREFUSED;
}

static int listen_once_free(struct vb_claim *claim)
{
    uint64_t deadline = vb_now() + CHILD_PATIENCE;
    unsigned round = 0;
    int error;

    while ((error = listen_as(claim)) == EADDRINUSE && was_released(claim->name) &&
           is_shut(claim->name) && vb_now() < deadline)
        vb_back_off(&round);
    return error;
}

int vb_name_claim(struct vb_name name, struct vb_claim **claim)
{
    struct vb_claim *made = malloc(sizeof(*made));
    int error = ENOMEM;

    if (made) {
        *made = (struct vb_claim){
            .listener.ready = accept_all, .retry.expire = accept_again, .name = name};
        error = listen_once_free(made);
    }
    if (error) {
        free(made);
        errno = error;
        return error == EADDRINUSE
                   ? error
                   : vb_refuse(error, "no abstract Unix socket could be opened for peers: %m");
    }
    vb_on_fork(forget_claims);
    vb_list_append(&claims, &made->node);
    vb_name_show(name, true);
    *claim = made;
    return 0;
}

static void close_claim(struct vb_claim *claim)
{
    vb_timer_cancel(&claim->retry);
    released.names[released.next++ % VB_COUNT(released.names)] = claim->name;
    if (vb_fd_is_ours(claim->listener.fd))
        shutdown(claim->listener.fd, SHUT_RDWR);
    vb_descriptor_close(&claim->listener);
    vb_list_remove(&claims, &claim->node);
    free(claim);
}

void vb_name_release(struct vb_claim *claim)
{
    vb_name_show(claim->name, false);
    /* Whoever has dialled already gets an answer to its frames, and not a lost link. */
    accept_all(&claim->listener);
    close_claim(claim);
}

int vb_claim_seat(uint16_t *number)
{
    int error = seat.claim ? 0 : EADDRINUSE;

    for (unsigned tried = 0; tried < SEAT_TRIES && error == EADDRINUSE; tried++) {
        seat.number = (uint16_t)vb_random();
        error = vb_name_claim((struct vb_name){VB_SPACE_PROCESSES, seat.number}, &seat.claim);
    }
    *number = seat.number;
    if (error != EADDRINUSE)
        return error;
    return vb_refuse(ENOMEM,
                     "the network cannot be joined: too many of this host's processes have");
}

void vb_claims_close(void)
{
    seat.claim = NULL;
    vb_list_each (node, &claims)
        close_claim(vb_container_of(node, struct vb_claim, node));
}
