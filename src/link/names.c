/* Names, which are abstract Unix sockets: holding them, and dialling their holders. */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/random.h"
#include "base/settings.h"
#include "base/system.h"
#include "base/timer.h"
#include "link/net/network.h"

#define SOCKET_TYPE (SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC)
#define ACCEPT_AGAIN (100 * VB_MILLISECOND)
#define CHILD_PATIENCE (250 * VB_MILLISECOND)
#define FIRST_PROBE (25 * VB_MILLISECOND)
#define TAKES_NO_MORE "takes no more connections: it is out of descriptors (ulimit -n) or memory"
#define OVERFLOW_UID 65534
/* The length of an address that is no name. Couriers are known by having one. */
#define UNNAMED sizeof(sa_family_t)

struct vb_claim {
    struct vb_descriptor listener;
    struct vb_timer retry;
    struct vb_name name;
    struct vb_node node;
    uid_t user;   /* that diallers see */
    bool is_full; /* it cannot accept, and diallers are turned away */
};

static struct vb_list claims;

/* A child that is being born may still have the sockets of these. */
static struct {
    struct vb_name names[16];
    unsigned next;
} released;

/* Shown to peers, so that one who has a link already need not make another. */
struct held_names {
    _Atomic uint64_t bits[VB_SPACE_COUNT][(UINT16_MAX + 1) / 64];
};

static const char *const space_names[VB_SPACE_COUNT] = {
    [VB_SPACE_QP_BLOCKS] = "qps",     [VB_SPACE_TCP_PORTS] = "tcp",
    [VB_SPACE_UDP_PORTS] = "udp",     [VB_SPACE_IB_PORTS] = "ib",
    [VB_SPACE_PORT_BLOCKS] = "ports", [VB_SPACE_MULTICASTERS] = "multicast",
    [VB_SPACE_SRQ_BLOCKS] = "srqs",   [VB_SPACE_FABRIC_PORTS] = "fabric",
    [VB_SPACE_PROCESSES] = "process", [VB_SPACE_GROUPS] = "groups",
};

static _Atomic uint64_t *word_of(char *tables, struct vb_name name)
{
    return &((struct held_names *)(tables + VB_AT_NAMES))->bits[name.space][name.number / 64];
}

static uint64_t bit_of(struct vb_name name)
{
    return UINT64_C(1) << name.number % 64;
}

void vb_name_show(struct vb_name name, bool shown)
{
    if (shown)
        atomic_fetch_or(word_of(vb_tables, name), bit_of(name));
    else
        atomic_fetch_and(word_of(vb_tables, name), ~bit_of(name));
    vb_streams_show(name, shown);
}

void vb_names_each_shown(void (*visit)(struct vb_name name, void *context), void *context)
{
    for (enum vb_space space = 0; space < VB_SPACE_COUNT; space++) {
        for (uint32_t first = 0; first <= UINT16_MAX; first += 64) {
            uint64_t bits = *word_of(vb_tables, (struct vb_name){space, (uint16_t)first});

            for (; bits; bits &= bits - 1)
                visit((struct vb_name){space, (uint16_t)(first + __builtin_ctzll(bits))}, context);
        }
    }
}

static bool is_shown(const struct vb_remote *remote, struct vb_name name)
{
    return vb_load_relaxed(word_of(remote->tables, name)) & bit_of(name);
}

static socklen_t address_of(struct vb_name name, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};

    int length = snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1, "verbatim/%s/%u",
                          space_names[name.space], name.number);

    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static void append_user(char *text, uid_t uid)
{
    struct passwd entry;
    struct passwd *found = NULL;
    char strings[1024];

    vb_append(text, VB_SENTENCE_MAX, "user %u", uid);
    if (getpwuid_r(uid, &entry, strings, sizeof(strings), &found) == 0 && found)
        vb_append(text, VB_SENTENCE_MAX, " (%.32s)", found->pw_name);
}

/* In a user namespace, every user that it does not map looks like the overflow user. */
static bool every_user_is_mapped(void)
{
    FILE *map = fopen("/proc/self/uid_map", "re");
    char line[64] = "";

    if (!map)
        return true;

    bool whole = fgets(line, sizeof(line), map) && strstr(line, " 4294967295");

    fclose(map);
    return whole;
}

static bool is_own_user(int fd, struct ucred *peer)
{
    int cancelling;

    *peer = (struct ucred){.uid = (uid_t)-1};
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, peer, &(socklen_t){sizeof(*peer)});
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);

    bool same = peer->uid == geteuid() && (peer->uid != OVERFLOW_UID || every_user_is_mapped());

    pthread_setcancelstate(cancelling, NULL);
    return same;
}

static void describe_other_user(uid_t uid, char *why)
{
    int cancelling;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
    snprintf(why, VB_SENTENCE_MAX, "it belongs to ");
    if (uid == geteuid())
        vb_append(why, VB_SENTENCE_MAX, "a user that this user namespace cannot name");
    else
        append_user(why, uid);
    vb_append(why, VB_SENTENCE_MAX, ", and this process to ");
    append_user(why, geteuid());
    vb_append(why, VB_SENTENCE_MAX, ": " VB_KEY_ADVICE);
    pthread_setcancelstate(cancelling, NULL);
}

/* Takes over the socket. */
static int admit(int fd, struct vb_link **link, pid_t *pid, char why[VB_SENTENCE_MAX])
{
    struct ucred peer;
    bool is_welcome = is_own_user(fd, &peer);

    *pid = peer.pid;
    if (!is_welcome) {
        describe_other_user(peer.uid, why);
        vb_fd_close(fd);
        return EACCES;
    }

    int error = errno = vb_link_open(fd, peer.pid, link);

    if (error)
        snprintf(why, VB_SENTENCE_MAX, "no link could be made: %m");
    return error;
}

static void welcome(int fd)
{
    char why[VB_SENTENCE_MAX];
    struct vb_link *link;
    pid_t pid;
    int error = admit(fd, &link, &pid, why);

    /* If the other user has the key too, it comes back as a courier. */
    if (error && (error != EACCES || !vb_settings()->key_file))
        vb_explain("a connection from process %d was refused: %s", pid, why);
}

static void forget_claims(void)
{
    vb_disown(claims);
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

void vb_names_follow_user(void)
{
    uid_t user = geteuid();

    vb_list_each (node, &claims) {
        struct vb_claim *claim = vb_container_of(node, struct vb_claim, node);

        if (claim->user != user)
            listen_anew(claim, claim->is_full);
    }
}

/* Its requests have failed, so the frames that it left must have no effect. */
static bool has_given_up(int fd)
{
    struct pollfd request = {fd, POLLRDHUP};

    return syscall(SYS_ppoll, &request, 1, &(struct timespec){0}, NULL, 0) > 0;
}

static void accept_all(struct vb_descriptor *listener)
{
    struct vb_claim *claim = vb_container_of(listener, struct vb_claim, listener);

    if (claim->user != geteuid())
        vb_names_follow_user();
    for (;;) {
        struct sockaddr_un address;
        socklen_t length = sizeof(address);
        struct ucred peer;
        int fd = vb_fd_make(syscall(SYS_accept4, listener->fd, &address, &length, SOCK_CLOEXEC));

        if (fd < 0)
            break;
        if (claim->is_full && has_given_up(fd))
            vb_fd_close(fd);
        else if (length > UNNAMED)
            vb_answer_courier(fd, !is_own_user(fd, &peer));
        else
            welcome(fd);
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
    socklen_t length = address_of(claim->name, &address);

    claim->listener.fd = vb_fd_make(socket(AF_UNIX, SOCKET_TYPE, 0));
    if (claim->listener.fd < 0)
        return errno;

    bool listening = bind(claim->listener.fd, (struct sockaddr *)&address, length) == 0 &&
                     listen_anew(claim, false);
    int error = listening ? vb_descriptor_watch(&claim->listener, true) : errno;

    if (error)
        vb_fd_close(claim->listener.fd);
    return error;
}

static bool is_same_name(struct vb_name one, struct vb_name other)
{
    return one.space == other.space && one.number == other.number;
}

static bool was_released(struct vb_name name)
{
    for (size_t i = 0; i < VB_COUNT(released.names); i++) {
        if (is_same_name(released.names[i], name))
            return true;
    }
    return false;
}

static bool is_shut(struct vb_name name)
{
    int fd = -1;
    int error = vb_name_connect(name, false, &fd);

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

void vb_names_close(void)
{
    vb_list_each (node, &claims)
        close_claim(vb_container_of(node, struct vb_claim, node));
}

static bool is_at(const struct vb_link *link, const struct vb_host *host)
{
    return host ? vb_link_leads_to(link, host) : !link->far.is_distant;
}

static bool shows(const struct vb_link *link, struct vb_name name)
{
    const struct vb_remote *remote = link->remote;

    if (link->far.stream)
        return vb_stream_shows(link->far.stream, name);
    return remote && vb_is_alive(remote->guards.presence) && is_shown(remote, name);
}

static bool leads_to(const struct vb_link *link, struct vb_name name)
{
    /* Between connections a peer may be dead, and its names another's. A new dial finds out. */
    if (link->loss[0] || (link->far.stream && !vb_stream_is_connected(link->far.stream)))
        return false;
    if (link->remote || link->far.stream)
        return shows(link, name);
    return link->was_dialled && is_same_name(link->dialled, name);
}

/* Two processes that dial each other at once get two links, and so does one that dials itself. */
static bool has_older_twin(const struct vb_link *link)
{
    if (link->is_far)
        return link->far.node.previous;
    for (uint32_t i = 0; i < vb_links.end; i++) {
        const struct vb_link *other = vb_table_get(&vb_links, i);

        if (other && other->remote && other->remote->identity == link->remote->identity &&
            other->serial < link->serial)
            return true;
    }
    return false;
}

void vb_name_visit(struct vb_name name, void (*visit)(struct vb_link *link, void *context),
                   void *context)
{
    for (uint32_t i = 0; i < vb_links.end; i++) {
        struct vb_link *link = vb_table_get(&vb_links, i);

        if (link && !link->loss[0] && shows(link, name) && !has_older_twin(link))
            visit(link, context);
    }
}

/* Not a name of the kernel's choice, since gVisor cannot choose. */
static bool name_courier(int fd)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int length = snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1,
                          "verbatim/courier/%" PRIx64, vb_random());

    return bind(fd, (struct sockaddr *)&address, (socklen_t)(UNNAMED + 1 + (size_t)length)) == 0;
}

int vb_name_connect(struct vb_name name, bool as_courier, int *fd)
{
    struct sockaddr_un address;
    socklen_t length = address_of(name, &address);
    int made = vb_fd_make(socket(AF_UNIX, SOCKET_TYPE, 0));

    if (made >= 0 && (!as_courier || name_courier(made)) &&
        syscall(SYS_connect, made, &address, length) == 0) {
        *fd = made;
        return 0;
    }

    int error = errno;

    vb_fd_close(made);
    return error;
}

static struct vb_link *find_link(const struct vb_host *host, struct vb_name name)
{
    for (uint32_t i = 0; i < vb_links.end; i++) {
        struct vb_link *link = vb_table_get(&vb_links, i);

        if (link && is_at(link, host) && leads_to(link, name))
            return link;
    }
    return NULL;
}

static int dial_far(const struct vb_host *host, struct vb_name name, const struct vb_name *fallback,
                    struct vb_link **link, char *why)
{
    struct vb_link *made = vb_link_new_far(host);

    if (made) {
        made->was_dialled = true;
        made->dialled = name;
    }
    if (made && vb_dial_for_link(made, fallback) == 0) {
        *link = made;
        return 0;
    }
    if (made) {
        vb_table_remove(&vb_links, made->index);
        vb_link_put(made);
    }
    vb_because(why, "there is no memory for another link");
    return ENOMEM;
}

/* A peer that is silent may be stopped, and is then waited for. One that is full turns this away.
 */
static void probe(struct vb_timer *timer)
{
    struct vb_link *link = vb_container_of(timer, struct vb_link, probe);
    int fd = -1;
    int error = vb_name_connect(link->dialled, false, &fd);

    vb_fd_close(fd);
    if (error != EAGAIN || link->loss[0]) {
        link->probe_interval *= 2;
        vb_timer_start(timer, link->probe_interval);
        return;
    }
    snprintf(link->loss, sizeof(link->loss), "process %d " TAKES_NO_MORE, link->pid);
    link->far.error = error;
    vb_lock(&link->lock);
    vb_link_break(link);
    vb_unlock(&link->lock);
}

static int dial_here(struct vb_name name, struct vb_link **link, char *why)
{
    pid_t pid;
    int fd = -1;
    int error = errno = vb_name_connect(name, false, &fd);

    if (error == ECONNREFUSED)
        snprintf(why, VB_SENTENCE_MAX, "no process on this host has it");
    else if (error == EAGAIN)
        snprintf(why, VB_SENTENCE_MAX, "its process " TAKES_NO_MORE);
    else if (error)
        snprintf(why, VB_SENTENCE_MAX, "its process could not be reached: %m");
    else if ((error = admit(fd, link, &pid, why)) == EACCES && vb_settings()->key_file)
        return dial_far(NULL, name, NULL, link, why);
    if (error)
        return error;
    (*link)->was_dialled = true;
    (*link)->dialled = name;
    (*link)->probe.expire = probe;
    (*link)->probe_interval = FIRST_PROBE;
    vb_timer_start(&(*link)->probe, FIRST_PROBE);
    return 0;
}

int vb_link_dial(struct vb_name name, struct vb_link **link, char why[VB_SENTENCE_MAX])
{
    struct vb_link *found = find_link(NULL, name);
    int error = found ? 0 : dial_here(name, &found, why);

    if (!error)
        *link = vb_link_get(found);
    return error;
}

int vb_link_dial_at(const struct vb_ends *ends, struct vb_name name, const struct vb_name *fallback,
                    struct vb_link **link, char why[VB_SENTENCE_MAX])
{
    const struct vb_host *host = ends ? &ends->remote : NULL;
    struct vb_link *found = host ? find_link(host, name) : NULL;

    if (!found && (!host || vb_host_is_local(host))) {
        char unused[VB_SENTENCE_MAX];
        int error = vb_link_dial(name, link, why);

        return error == ECONNREFUSED && fallback && vb_link_dial(*fallback, link, unused) == 0
                   ? 0
                   : error;
    }
    if (!vb_settings()->key_file) {
        vb_because(why, "%s is another host: " VB_KEY_ADVICE, vb_host_text(host));
        return EHOSTUNREACH;
    }

    int error = found ? 0 : dial_far(host, name, fallback, &found, why);

    if (!error)
        *link = vb_link_get(found);
    return error;
}
