#include "link/net/notes.h"

#include <errno.h>
#include <netinet/tcp.h>

#include "base/settings.h"
#include "base/system.h"

/* An idle connection to a host that has vanished is noticed after 16 seconds. */
#define KEEPALIVE_IDLE 10
#define KEEPALIVE_INTERVAL 2
#define KEEPALIVE_COUNT 3

void vb_note_send(int fd, const struct vb_note *note)
{
    syscall(SYS_sendto, fd, note, sizeof(*note), MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0);
}

void vb_note_send_bare(int fd, enum vb_note_kind kind)
{
    struct vb_note note = vb_note_new(kind);

    vb_note_send(fd, &note);
}

void vb_call_send(struct vb_call *call, struct vb_note *note)
{
    vb_handshake_sign(&call->handshake, note);
    vb_note_send(call->socket.fd, note);
}

/* Never more than the note: what follows is not ours to read yet. */
int vb_call_read(struct vb_call *call)
{
    while (call->filled < sizeof(call->note)) {
        long length = syscall(SYS_recvfrom, call->socket.fd, (char *)&call->note + call->filled,
                              sizeof(call->note) - call->filled, MSG_DONTWAIT, NULL, NULL);

        if (length <= 0)
            return length ? errno : EPIPE;
        call->filled += (uint32_t)length;
    }
    call->filled = 0;
    return 0;
}

struct vb_note vb_note_introduce(enum vb_note_kind kind, int fd)
{
    struct vb_note note = vb_note_new(kind);
    struct sockaddr_storage address = {0};
    socklen_t length = sizeof(address);

    note.identity = vb_identity;
    note.pid = (uint32_t)getpid();
    note.seat = vb_network.seat;
    note.port = vb_settings()->port;
    getsockname(fd, (struct sockaddr *)&address, &length);
    vb_host_import((struct sockaddr *)&address, &note.address);
    return note;
}

bool vb_call_locate(struct vb_call *call)
{
    struct sockaddr_storage address = {0};
    socklen_t length = sizeof(address);

    if (getpeername(call->socket.fd, (struct sockaddr *)&address, &length) != 0)
        return false;
    call->peer.is_distant = vb_host_import((struct sockaddr *)&address, &call->peer.host);
    return true;
}

void vb_call_meet(struct vb_call *call)
{
    const struct vb_note *note = &call->note;
    struct vb_peer *peer = &call->peer;

    peer->identity = note->identity;
    peer->pid = note->pid;
    peer->seat = note->seat;
    if (!peer->port && peer->is_distant && vb_host_equals(&peer->host, &note->address))
        peer->port = note->port;
}

void vb_socket_prepare(int fd)
{
    static const int options[][3] = {
        {IPPROTO_TCP, TCP_NODELAY, 1},
        {IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE},
        {IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL},
        {IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_COUNT},
        {SOL_SOCKET, SO_KEEPALIVE, 1},
    };

    for (size_t i = 0; i < VB_COUNT(options); i++)
        setsockopt(fd, options[i][0], options[i][1], &options[i][2], sizeof(int));
    /* Whoever handed it over could otherwise make closing it wait. */
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){0}, sizeof(struct linger));
}

int vb_courier_open(const struct vb_note *greeting, int *courier)
{
    int error = ECONNREFUSED;

    for (size_t i = 0; i < VB_COUNT(greeting->names) && error == ECONNREFUSED; i++) {
        struct vb_name name = {greeting->names[i].space, greeting->names[i].number};

        error = vb_name_connect(name, true, courier);
    }
    return error;
}

bool vb_courier_deliver(int courier, const struct vb_note *greeting, int fd)
{
    return vb_send_with_descriptor(courier, greeting, sizeof(*greeting), fd) == 0;
}
