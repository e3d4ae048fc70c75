/* Names, which are abstract Unix sockets: holding them, and dialling their holders. */
#include <errno.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/clock.h"
#include "base/system.h"
#include "base/timer.h"
#include "link/internal.h"

#define SOCKET_TYPE (SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC)
#define ACCEPT_AGAIN (100 * VB_MILLISECOND)
#define OVERFLOW_UID 65534

struct vb_claim {
    struct vb_descriptor listener;
    struct vb_timer retry;
    struct vb_name name;
};

/* Shown to peers, so that one who has a link already need not make another. */
struct held_names {
    _Atomic uint64_t bits[VB_SPACE_COUNT][(UINT16_MAX + 1) / 64];
};

static const char *const space_names[VB_SPACE_COUNT] = {
    [VB_SPACE_QP_BLOCKS] = "qps",     [VB_SPACE_TCP_PORTS] = "tcp",
    [VB_SPACE_UDP_PORTS] = "udp",     [VB_SPACE_IB_PORTS] = "ib",
    [VB_SPACE_PORT_BLOCKS] = "ports", [VB_SPACE_MULTICASTERS] = "multicast",
    [VB_SPACE_SRQ_BLOCKS] = "srqs",   [VB_SPACE_FABRIC_PORTS] = "fabric",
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

static int judge_peer(const struct ucred *peer, char *why)
{
    if (peer->uid == geteuid() && (peer->uid != OVERFLOW_UID || every_user_is_mapped()))
        return 0;
    snprintf(why, VB_SENTENCE_MAX, "it belongs to ");
    if (peer->uid == geteuid())
        vb_append(why, VB_SENTENCE_MAX, "a user that this user namespace cannot name");
    else
        append_user(why, peer->uid);
    vb_append(why, VB_SENTENCE_MAX, ", and this process to ");
    append_user(why, geteuid());
    return EACCES;
}

/* Takes over the socket. */
static int admit(int fd, struct vb_link **link, pid_t *pid, char why[VB_SENTENCE_MAX])
{
    struct ucred peer = {.uid = (uid_t)-1};
    socklen_t size = sizeof(peer);
    int cancelling;

    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size);
    *pid = peer.pid;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);

    int error = judge_peer(&peer, why);

    pthread_setcancelstate(cancelling, NULL);
    if (error) {
        vb_close(fd);
        return error;
    }
    errno = error = vb_link_open(fd, peer.pid, link);
    if (error)
        snprintf(why, VB_SENTENCE_MAX, "no link could be made: %m");
    return error;
}

static void accept_all(struct vb_descriptor *listener)
{
    struct vb_claim *claim = vb_container_of(listener, struct vb_claim, listener);
    int fd;

    while ((fd = (int)syscall(SYS_accept4, listener->fd, NULL, NULL, SOCK_CLOEXEC)) >= 0) {
        char why[VB_SENTENCE_MAX];
        struct vb_link *link;
        pid_t pid;

        if (admit(fd, &link, &pid, why) != 0)
            vb_explain("a connection from process %d was refused: %s", pid, why);
    }
    if (errno != EAGAIN) {
        vb_explain("a connection from another process has to wait: accept: %m");
        vb_timer_start(&claim->retry, ACCEPT_AGAIN);
    }
}

static void accept_again(struct vb_timer *timer)
{
    accept_all(&vb_container_of(timer, struct vb_claim, retry)->listener);
}

static int listen_as(struct vb_claim *claim)
{
    struct sockaddr_un address;
    socklen_t length = address_of(claim->name, &address);

    claim->listener.fd = socket(AF_UNIX, SOCKET_TYPE, 0);
    if (claim->listener.fd < 0)
        return errno;

    bool listening = bind(claim->listener.fd, (struct sockaddr *)&address, length) == 0 &&
                     listen(claim->listener.fd, SOMAXCONN) == 0;
    int error = listening ? vb_descriptor_watch(&claim->listener, true) : errno;

    if (error)
        vb_close(claim->listener.fd);
    return error;
}

int vb_name_claim(struct vb_name name, struct vb_claim **claim)
{
    struct vb_claim *made = malloc(sizeof(*made));
    int error = ENOMEM;

    if (made) {
        *made = (struct vb_claim){
            .listener.ready = accept_all, .retry.expire = accept_again, .name = name};
        error = listen_as(made);
    }
    if (error) {
        free(made);
        errno = error;
        return error == EADDRINUSE
                   ? error
                   : vb_refuse(error, "no abstract Unix socket could be opened for peers: %m");
    }
    vb_name_show(name, true);
    *claim = made;
    return 0;
}

void vb_name_release(struct vb_claim *claim)
{
    vb_name_show(claim->name, false);
    /* Whoever has dialled already gets an answer to its frames, and not a lost link. */
    accept_all(&claim->listener);
    vb_timer_cancel(&claim->retry);
    vb_descriptor_close(&claim->listener);
    free(claim);
}

static bool leads_to(const struct vb_link *link, struct vb_name name)
{
    const struct vb_remote *remote = link->remote;

    if (link->loss[0])
        return false;
    if (remote)
        return vb_is_alive(remote->guards.presence) && is_shown(remote, name);
    return link->was_dialled && link->dialled.space == name.space &&
           link->dialled.number == name.number;
}

/* Two processes that dial each other at once get two links, and so does one that dials itself. */
static bool has_older_twin(const struct vb_link *link)
{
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

        if (link && link->remote && leads_to(link, name) && !has_older_twin(link))
            visit(link, context);
    }
}

static int connect_to(struct vb_name name, struct vb_link **link, char why[VB_SENTENCE_MAX])
{
    struct sockaddr_un address;
    socklen_t length = address_of(name, &address);
    int fd = socket(AF_UNIX, SOCKET_TYPE, 0);
    pid_t pid;

    if (fd >= 0 && syscall(SYS_connect, fd, &address, length) == 0)
        return admit(fd, link, &pid, why);

    int error = errno;

    if (error == ECONNREFUSED)
        snprintf(why, VB_SENTENCE_MAX, "no process on this host has it");
    else
        snprintf(why, VB_SENTENCE_MAX, "its process could not be reached: %m");
    if (fd >= 0)
        vb_close(fd);
    return error;
}

int vb_link_dial(struct vb_name name, struct vb_link **link, char why[VB_SENTENCE_MAX])
{
    struct vb_link *found = NULL;

    for (uint32_t i = 0; i < vb_links.end && !found; i++) {
        struct vb_link *candidate = vb_table_get(&vb_links, i);

        found = candidate && leads_to(candidate, name) ? candidate : NULL;
    }
    if (!found) {
        int error = connect_to(name, &found, why);

        if (!found)
            return error;
        found->was_dialled = true;
        found->dialled = name;
    }
    *link = vb_link_get(found);
    return 0;
}
