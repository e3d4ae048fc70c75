/*
 * The host's TCP port. Every process with a secret listens on it, and the kernel picks one for each
 * connection. That one reads the greeting and hands the socket to the holder of the name in it. It
 * cannot judge the greeting, since the holder may have another secret.
 */
#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/un.h>

#include "base/clock.h"
#include "base/cluster.h"
#include "base/fd.h"
#include "base/fork.h"
#include "base/settings.h"
#include "base/system.h"
#include "link/tcp/pending.h"
#include "link/tcp/route.h"

#define ACCEPTS_PER_TURN 32
#define LISTEN_AGAIN VB_SECOND
/* A connection that says nothing stays in the kernel for this many seconds. */
#define DEFER_SECONDS 5

static struct listener {
    struct vb_descriptor sockets[VB_MAX_RAILS];
    unsigned socket_count;
    struct vb_timer timer;
    struct vb_pending_queue accepted;  /* that have not sent their greeting */
    struct vb_pending_queue announced; /* that the holder has not asked for */
    bool has_marker;
    int marker;
} listener;

void vb_listener_forget(void)
{
    vb_disown(listener);
}

static void close_sockets(void)
{
    while (listener.socket_count)
        vb_descriptor_close(&listener.sockets[--listener.socket_count]);
}

void vb_listener_close(void)
{
    vb_pending_close_all(&listener.accepted);
    vb_pending_close_all(&listener.announced);
    vb_timer_cancel(&listener.timer);
    close_sockets();
    if (listener.has_marker)
        vb_fd_close(listener.marker);
    listener = (struct listener){0};
}

static long read_byte(int fd)
{
    char byte;
    long length = syscall(SYS_recvfrom, fd, &byte, 1, MSG_DONTWAIT, NULL, NULL);

    return length < 0 ? -errno : length;
}

static void hand_over(struct vb_descriptor *handoff)
{
    struct vb_pending *pending = vb_container_of(handoff, struct vb_pending, handoff);
    long length = read_byte(handoff->fd);

    if (length == -EAGAIN)
        return;
    if (length > 0 && !vb_handoff_send(handoff->fd, &pending->call.note, pending->call.socket.fd))
        vb_note_send_bare(pending->call.socket.fd, VB_NOTE_BUSY);
    vb_pending_close(pending);
}

/* A dialler has nothing to say before it is challenged. */
static void close_if_not_quiet(struct vb_descriptor *socket)
{
    if (read_byte(socket->fd) != -EAGAIN)
        vb_pending_close(vb_pending_of(socket));
}

/*
 * The socket stays here until the holder asks for it. Those on their way to a stopped process would
 * count against its user's open files, and past that limit no process of the user can make a link.
 */
static void announce(struct vb_note greeting, int fd)
{
    int handoff;
    int error = vb_handoff_open(&greeting, &handoff);

    if (error) {
        vb_note_send_bare(fd, error == ECONNREFUSED ? VB_NOTE_NOBODY : VB_NOTE_BUSY);
        vb_fd_close(fd);
        return;
    }
    vb_note_send_bare(fd, VB_NOTE_PASSED_ON);

    struct vb_pending *pending = vb_pending_add(&listener.announced, fd, close_if_not_quiet);

    if (pending) {
        pending->call.note = greeting;
        pending->handoff = (struct vb_descriptor){.fd = handoff, .ready = hand_over};
    }
    if (!pending || vb_descriptor_register(&pending->handoff, false) != 0)
        vb_fd_close(handoff);
}

static void read_greeting(struct vb_descriptor *socket)
{
    struct vb_call *call = &vb_pending_of(socket)->call;
    int error = vb_call_read(call);

    if (error == EAGAIN)
        return;

    enum vb_note_form form = error ? VB_NOTE_IS_GARBAGE : vb_note_form(&call->note);

    if (form == VB_NOTE_IS_SOUND && call->note.kind == VB_NOTE_GREETING) {
        struct vb_note greeting = call->note;

        announce(greeting, vb_pending_release(vb_pending_of(socket)));
        return;
    }
    if (form == VB_NOTE_IS_OF_OTHER_VERSION)
        vb_note_send_bare(socket->fd, VB_NOTE_OTHER_VERSION);
    else if (!error && vb_call_locate(call))
        vb_verbose("a connection from %s was closed: it does not speak Verbatim's protocol",
                   vb_host_text(&call->peer.ends.remote));
    vb_pending_close(vb_pending_of(socket));
}

/* A reset takes no descriptor. Each dialler tries again, and may get another process. */
static void turn_all_away(int fd, int error)
{
    if (!vb_has_caller(fd))
        return;
    errno = error;
    vb_explain("connections from other hosts cannot be taken: accept: %m");
    shutdown(fd, SHUT_RD);
    listen(fd, SOMAXCONN);
}

static void accept_some(struct vb_descriptor *socket)
{
    for (unsigned turn = 0; turn < ACCEPTS_PER_TURN; turn++) {
        int fd = vb_fd_make(syscall(SYS_accept4, socket->fd, NULL, NULL, SOCK_CLOEXEC));

        if (fd < 0 && errno == EAGAIN)
            return;
        if (fd < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS)) {
            turn_all_away(socket->fd, errno);
            return;
        }

        struct vb_pending *pending =
            fd >= 0 ? vb_pending_add(&listener.accepted, fd, read_greeting) : NULL;

        /* A rightful greeting has come already, so it never waits among the others. */
        if (pending)
            read_greeting(&pending->call.socket);
    }
    vb_timer_start(&listener.timer, 0);
}

static bool set_option(int fd, int level, int option, int value)
{
    return setsockopt(fd, level, option, &value, sizeof(value)) == 0;
}

static int listen_at(const struct vb_host *host)
{
    const struct vb_home *home = vb_home();
    struct sockaddr_storage address;
    socklen_t length = vb_host_export(host, vb_settings()->port, &address);
    int fd = vb_fd_make(socket(address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));

    if (fd < 0)
        return errno;
    listener.sockets[listener.socket_count] =
        (struct vb_descriptor){.fd = fd, .ready = accept_some};
    set_option(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, DEFER_SECONDS);

    bool listening =
        set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) &&
        set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1) &&
        (address.ss_family == AF_INET || set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0)) &&
        (home->listening != VB_LISTEN_ON_INTERFACE ||
         set_option(fd, SOL_SOCKET, SO_BINDTOIFINDEX, (int)home->interface_index)) &&
        bind(fd, (struct sockaddr *)&address, length) == 0 && listen(fd, SOMAXCONN) == 0;
    int error =
        listening ? vb_descriptor_register(&listener.sockets[listener.socket_count], true) : errno;

    if (error)
        vb_fd_close(fd);
    else
        listener.socket_count++;
    return error;
}

/* On such a host the wildcard is one more address, and hides which rail a connection came by. */
static int listen_on_loopback_rails(void)
{
    int error = 0;

    for (unsigned rail = 0; !error && rail < vb_cluster()->rail_count; rail++) {
        struct in_addr address = vb_cluster_address(vb_cluster()->host, rail);
        struct vb_host host = vb_host_of_ipv4(&address);

        if (vb_route_is_listened_at(&host))
            error = listen_at(&host);
    }
    if (error)
        close_sockets();
    return error;
}

static int listen_as_set(void)
{
    struct vb_host any_ipv4 = vb_host_of_ipv4(&(struct in_addr){INADDR_ANY});

    if (vb_home()->listening == VB_LISTEN_ON_ADDRESS)
        return listen_at(&vb_home()->address);
    if (vb_is_on_cluster_host(VB_CLUSTER_LOOPBACK))
        return listen_on_loopback_rails();

    int error = listen_at(&(struct vb_host){0});

    return error == EAFNOSUPPORT ? listen_at(&any_ipv4) : error;
}

/*
 * Only one user's processes can share a port. Those of the others are reached through them, and can
 * tell from this marker that it is not some other program that has the port.
 */
static int open_marker(struct sockaddr_un *address, socklen_t *length)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    *length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 +
                          (size_t)snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1,
                                           "verbatim/%sdoor/%u", vb_cluster_scope(),
                                           vb_settings()->port));
    return vb_fd_make(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
}

static void set_marker(void)
{
    struct sockaddr_un address;
    socklen_t length;
    int fd = open_marker(&address, &length);

    listener.marker = fd;
    listener.has_marker =
        bind(fd, (struct sockaddr *)&address, length) == 0 && shutdown(fd, SHUT_RD) == 0;
    if (!listener.has_marker)
        vb_fd_close(fd);
}

static bool marker_is_set(void)
{
    struct sockaddr_un address;
    socklen_t length;
    int fd = open_marker(&address, &length);
    bool found = fd >= 0 && syscall(SYS_connect, fd, &address, length) == 0;

    vb_fd_close(fd);
    return found;
}

static int start_listening(void)
{
    int error = listen_as_set();

    if (!error)
        set_marker();
    else if (error == EADDRINUSE)
        vb_timer_start(&listener.timer, LISTEN_AGAIN);
    return error;
}

static void try_again(struct vb_timer *timer)
{
    for (unsigned i = 0; i < listener.socket_count; i++)
        accept_some(&listener.sockets[i]);
    if (!listener.socket_count)
        start_listening();
}

int vb_listener_open(void)
{
    if (listener.timer.expire)
        return 0;
    listener.timer.expire = try_again;
    errno = start_listening();
    if (errno && errno != EADDRINUSE) {
        listener.timer.expire = NULL;
        return vb_refuse(errno, "TCP port %u cannot be listened on: %m", vb_settings()->port);
    }
    if (errno && !marker_is_set())
        vb_explain("TCP port %u seems to be another program's, and then other hosts cannot reach "
                   "this process: choose another with --port, on every host",
                   vb_settings()->port);
    return 0;
}
