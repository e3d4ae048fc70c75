/* The holder's end of a handshake, on a socket that has been handed to it. */
#include <errno.h>

#include "base/fd.h"
#include "base/fork.h"
#include "base/random.h"
#include "base/settings.h"
#include "base/system.h"
#include "link/tcp/pending.h"

static struct answers {
    struct vb_pending_queue handoffs;   /* that have not brought their socket */
    struct vb_pending_queue challenged; /* that have not sent their claim */
} answers;

void vb_answers_forget(void)
{
    vb_disown(answers);
}

void vb_answers_close(void)
{
    vb_pending_close_all(&answers.handoffs);
    vb_pending_close_all(&answers.challenged);
}

static void explain_stranger(const struct vb_call *call, const char *clause)
{
    vb_explain("a connection from %s was refused: %s",
               call->peer.is_distant ? vb_host_text(&call->peer.ends.remote) : "another user",
               clause);
}

/* Of two handshakes by the same path, exactly one must win at both ends. */
static bool is_crossed(const struct vb_pending *pending, const struct vb_stream *stream)
{
    const struct vb_peer *peer = stream ? &stream->peer : &pending->call.peer;
    struct vb_dial *own = vb_dial_claiming(peer);

    if ((own && vb_identity < peer->identity) ||
        (stream && stream->connection > pending->connections))
        return true;
    if (own)
        vb_dial_again(own);
    return false;
}

static enum vb_note_kind begin(const struct vb_call *call, struct vb_stream **stream)
{
    struct vb_ciphers ciphers;

    if (*stream)
        vb_stream_lose(*stream, ECONNRESET, "has given up its connection");
    *stream = vb_handshake_ciphers(&call->handshake, false, &ciphers)
                  ? vb_stream_new(vb_random() | 1, &call->peer, &ciphers)
                  : NULL;
    explicit_bzero(&ciphers, sizeof(ciphers));
    return *stream ? VB_NOTE_WELCOME : VB_NOTE_BUSY;
}

static enum vb_note_kind resume(const struct vb_call *call, struct vb_stream *stream)
{
    if (!stream || stream->id != call->note.stream)
        return VB_NOTE_FORGOTTEN;
    /* This way in passes another user, which a plain stream may not. Our own dial need not. */
    if (vb_handshake_seals(&call->handshake) && stream->in.cipher.kind == VB_NO_CIPHER) {
        if (stream->fd >= 0)
            vb_stream_break(stream, 0);
        return VB_NOTE_CROSSED;
    }
    return vb_stream_rewind(stream, call->note.received) ? VB_NOTE_WELCOME : VB_NOTE_FORGOTTEN;
}

/* A stream that is claimed by its id is found even if address translation has changed its path. */
static struct vb_stream *find_claimed(const struct vb_call *call)
{
    vb_streams_each (stream) {
        if (call->note.stream && stream->id == call->note.stream &&
            stream->peer.identity == call->peer.identity)
            return stream;
    }
    return vb_stream_find(&call->peer);
}

static void grant_claim(struct vb_pending *pending)
{
    struct vb_call *call = &pending->call;
    struct vb_stream *stream = find_claimed(call);
    struct vb_note answer = vb_note_new(VB_NOTE_CROSSED);

    if (!is_crossed(pending, stream))
        answer.kind = call->note.stream ? resume(call, stream) : begin(call, &stream);
    if (answer.kind == VB_NOTE_WELCOME) {
        answer.stream = stream->id;
        answer.received = stream->in.received;
    }
    if (answer.kind == VB_NOTE_BUSY)
        vb_note_send_bare(call->socket.fd, VB_NOTE_BUSY);
    else
        vb_call_send(call, &answer);
    if (answer.kind != VB_NOTE_WELCOME) {
        vb_pending_close(pending);
        return;
    }
    vb_stream_connect(stream, vb_pending_release(pending));
    vb_stream_link(stream, 0);
}

static void read_claim(struct vb_descriptor *socket)
{
    struct vb_pending *pending = vb_pending_of(socket);
    struct vb_call *call = &pending->call;
    int error = vb_call_read(call);

    if (error == EAGAIN)
        return;
    if (!error && vb_note_form(&call->note) == VB_NOTE_IS_SOUND &&
        call->note.kind == VB_NOTE_CLAIM && vb_handshake_verify(&call->handshake, &call->note) &&
        !vb_network.is_leaving) {
        vb_call_meet(call);
        grant_claim(pending);
        return;
    }
    /* A dialler that has a stream to us already only wanted to know who has the name. */
    if (!error && !vb_network.is_leaving)
        explain_stranger(call, "it did not answer the challenge with the key");
    vb_pending_close(pending);
}

/* Only a greeting that was made with the secret, now or once, gets a place to wait. */
static void challenge(struct vb_call *call, bool came_by_other_user)
{
    int fd = call->socket.fd;

    /* Another user who has had the socket in hand could write to it. */
    vb_handshake_start(&call->handshake, &vb_network.secret,
                       vb_settings()->encrypt || came_by_other_user);
    if (!vb_handshake_verify(&call->handshake, &call->note)) {
        explain_stranger(call, "it has another key");
        vb_note_send_bare(fd, VB_NOTE_WRONG_SECRET);
        vb_fd_close(fd);
        return;
    }

    struct vb_pending *pending = vb_pending_add(&answers.challenged, fd, read_claim);
    struct vb_note note = vb_note_introduce(VB_NOTE_CHALLENGE, &call->peer.ends.local);

    if (!pending)
        return;
    pending->call.handshake = call->handshake;
    pending->call.peer = call->peer;
    vb_call_send(&pending->call, &note);
}

static bool is_stream_socket(int fd)
{
    int type = 0;

    return getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof(type)}) == 0 &&
           type == SOCK_STREAM;
}

static void read_handoff(struct vb_descriptor *socket)
{
    bool came_by_other_user = vb_pending_of(socket)->came_by_other_user;
    struct vb_call call = {0};
    long length =
        vb_receive_with_descriptor(socket->fd, &call.note, sizeof(call.note), &call.socket.fd);

    /* A reset says only that our byte was not read, and comes ahead of what was sent. */
    if (length < 0 && (errno == EAGAIN || errno == ECONNRESET))
        return;
    vb_pending_close(vb_pending_of(socket));
    if (call.socket.fd < 0)
        return;
    vb_socket_prepare(call.socket.fd);

    enum vb_note_form form = length == sizeof(call.note) && is_stream_socket(call.socket.fd)
                                 ? vb_note_form(&call.note)
                                 : VB_NOTE_IS_GARBAGE;

    if (form == VB_NOTE_IS_SOUND && call.note.kind == VB_NOTE_GREETING && vb_call_locate(&call)) {
        challenge(&call, came_by_other_user);
        return;
    }
    if (form == VB_NOTE_IS_OF_OTHER_VERSION)
        vb_note_send_bare(call.socket.fd, VB_NOTE_OTHER_VERSION);
    vb_fd_close(call.socket.fd);
}

void vb_handoff_accept(int fd, bool is_other_user)
{
    if (!vb_settings()->secret_file) {
        vb_explain("a connection from another host or user was refused: this process has no key, "
                   "so " VB_SECRET_ADVICE);
        vb_fd_close(fd);
        return;
    }

    struct vb_pending *pending = vb_pending_add(&answers.handoffs, fd, read_handoff);

    if (!pending)
        return;
    pending->came_by_other_user = is_other_user;
    syscall(SYS_sendto, fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0);
    read_handoff(&pending->call.socket);
}
