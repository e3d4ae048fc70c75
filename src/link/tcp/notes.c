#include "link/tcp/notes.h"

#include <errno.h>
#include <netinet/tcp.h>

#include "base/settings.h"
#include "base/system.h"
#include "link/names.h"
#include "link/tcp/route.h"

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

struct vb_note vb_note_introduce(enum vb_note_kind kind, const struct vb_host *local)
{
    struct vb_note note = vb_note_new(kind);

    note.identity = vb_identity;
    note.pid = (uint32_t)getpid();
    note.seat = vb_network.seat;
    note.port = vb_route_is_listened_at(local) ? vb_settings()->port : 0;
    note.address = *local;
    return note;
}

bool vb_call_locate(struct vb_call *call)
{
    struct sockaddr_storage local = {0};
    struct sockaddr_storage remote = {0};
    struct vb_ends *ends = &call->peer.ends;
    int fd = call->socket.fd;

    if (getpeername(fd, (struct sockaddr *)&remote, &(socklen_t){sizeof(remote)}) != 0 ||
        getsockname(fd, (struct sockaddr *)&local, &(socklen_t){sizeof(local)}) != 0)
        return false;
    call->peer.is_distant = vb_host_import((struct sockaddr *)&remote, &ends->remote) &&
                            vb_host_import((struct sockaddr *)&local, &ends->local);
    return true;
}

void vb_call_meet(struct vb_call *call)
{
    const struct vb_note *note = &call->note;
    struct vb_peer *peer = &call->peer;

    peer->identity = note->identity;
    peer->pid = note->pid;
    peer->seat = note->seat;
    peer->own_address = note->address;
    if (!peer->port && peer->is_distant && vb_host_equals(&peer->ends.remote, &note->address))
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

int vb_handoff_open(const struct vb_note *greeting, int *handoff)
{
    int error = ECONNREFUSED;

    for (size_t i = 0; i < VB_COUNT(greeting->names) && error == ECONNREFUSED; i++) {
        struct vb_name name = {greeting->names[i].space, greeting->names[i].number};

        error = vb_name_connect(name, VB_FOR_HANDOFF, handoff);
    }
    return error;
}

bool vb_handoff_send(int handoff, const struct vb_note *greeting, int fd)
{
    return vb_send_with_descriptor(handoff, greeting, sizeof(*greeting), fd) == 0;
}
