/*
 * The dialler's end of a handshake: finding a stream for a new link, or a connection for a stream
 * that has lost its own. A dial makes attempts until it succeeds or learns that it cannot.
 */
#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/fork.h"
#include "base/settings.h"
#include "base/system.h"
#include "link/tcp/notes.h"
#include "link/tcp/route.h"

#define SHORTEST_PATIENCE (20 * VB_MILLISECOND)
/* For the first answer of a host at any distance, and the most while a request waits. */
#define FAIR_PATIENCE (200 * VB_MILLISECOND)
#define LONGEST_PATIENCE (2 * VB_SECOND)
#define SHORTEST_REST VB_MILLISECOND
#define TICK (25 * VB_MILLISECOND)
/* One lost packet can silence TCP for nearly this long. */
#define SHORTEST_SILENCE (250 * VB_MILLISECOND)
/* A host that refuses connections has no process left, unless something between is restarting. */
#define REFUSAL_PATIENCE (500 * VB_MILLISECOND)
#define GIVE_UP (20 * VB_SECOND)
/* A process that turns connections away may only have had too many at once. */
#define REBUFF_PATIENCE (2 * VB_SECOND)
#define HANG_UPS_MAX 3

enum stage {
    RESTING,
    CONNECTING,
    GREETED,
    PASSED_ON,
    CLAIMED,
};

struct vb_dial {
    struct vb_node node;
    struct vb_tcp_link *far;  /* that needs a stream, or NULL */
    struct vb_stream *stream; /* that needs a connection, or NULL */
    struct vb_wire_name names[2];

    enum stage stage;
    struct vb_call call;
    struct vb_timer step; /* ends a rest, or the patience for an answer */
    uint64_t attempt_began;
    uint64_t round_trip;

    struct vb_timer tick;
    uint64_t began;
    uint64_t hurried; /* when it began, or something new came to wait for it */
    bool is_awaited;
    uint64_t silent_since;   /* 0 while the host takes connections */
    uint64_t hung_up_since;  /* 0 unless each is closed before the greeting is answered */
    uint64_t rebuffed_since; /* when it last had cause to hope */
    uint64_t last_tick;
    uint64_t mute_for; /* how long greetings have been taken and not answered */
    int error;         /* of the last attempt to connect */
    unsigned hang_ups;
    bool has_explained_wait;
};

static struct vb_list dials;

void vb_dials_forget(void)
{
    vb_disown(dials);
}

static struct vb_dial *dial_of(struct vb_node *node)
{
    return vb_container_of(node, struct vb_dial, node);
}

struct vb_dial *vb_dial_claiming(const struct vb_peer *peer)
{
    vb_list_each (node, &dials) {
        if (dial_of(node)->stage == CLAIMED && vb_paths_equal(&dial_of(node)->call.peer, peer))
            return dial_of(node);
    }
    return NULL;
}

bool vb_dials_hold_frames(void)
{
    vb_list_each (node, &dials) {
        if (dial_of(node)->far && vb_link_has_backlog(&dial_of(node)->far->link))
            return true;
    }
    return false;
}

static void hang_up(struct vb_dial *dial)
{
    if (dial->stage != RESTING)
        vb_descriptor_close(&dial->call.socket);
    dial->stage = RESTING;
}

void vb_dial_cancel(struct vb_dial *dial)
{
    hang_up(dial);
    vb_timer_cancel(&dial->step);
    vb_timer_cancel(&dial->tick);
    vb_list_remove(&dials, &dial->node);
    if (dial->stream)
        dial->stream->dial = NULL;
    explicit_bzero(dial, sizeof(*dial));
    free(dial);
}

/* The clause follows the words for the peer. */
static VB_PRINTF(3) void give_up(struct vb_dial *dial, int error, const char *format, ...)
{
    struct vb_tcp_link *far = dial->far;
    struct vb_stream *stream = dial->stream;
    char clause[VB_SENTENCE_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(clause, sizeof(clause), format, arguments);
    va_end(arguments);
    vb_dial_cancel(dial);
    if (far)
        vb_tcp_link_end(far, error, clause);
    else
        vb_stream_lose(stream, error, clause);
}

void vb_dials_close(void)
{
    while (dials.first)
        give_up(dial_of(dials.first), ECONNRESET, "was left when this process closed the device");
}

static void find_nobody(struct vb_dial *dial)
{
    give_up(dial, ENOENT, "%s", dial->far ? "has no process that holds it" : "has exited");
}

/* Patience grows with the time spent, so a slow network or a busy host gets its chance. */
static uint64_t earned(const struct vb_dial *dial)
{
    bool must_keep_trying = dial->is_awaited && dial->silent_since && dial->round_trip;

    return VB_MIN((vb_now() - dial->hurried) / 4,
                  must_keep_trying ? FAIR_PATIENCE : LONGEST_PATIENCE);
}

static uint64_t patience(const struct vb_dial *dial)
{
    uint64_t least =
        dial->round_trip ? VB_MAX(4 * dial->round_trip, SHORTEST_PATIENCE) : FAIR_PATIENCE;

    return VB_MAX(earned(dial), VB_MIN(least, LONGEST_PATIENCE));
}

void vb_dial_again(struct vb_dial *dial)
{
    hang_up(dial);
    vb_timer_start(&dial->step, VB_MAX(earned(dial) / 2, SHORTEST_REST));
}

void vb_dial_hurry(struct vb_dial *dial)
{
    if (vb_now() - dial->hurried < FAIR_PATIENCE)
        return;
    dial->hurried = vb_now();
    vb_timer_start(&dial->tick, 0);
    if (dial->call.peer.port && dial->stage <= CONNECTING &&
        vb_now() - dial->attempt_began >= patience(dial))
        vb_dial_again(dial);
}

static void enter(struct vb_dial *dial, enum stage stage)
{
    /* The holder may be stopped, and then each attempt waits in its queue with a descriptor. */
    uint64_t for_holder =
        VB_MAX((vb_now() - dial->began) / 2, stage == PASSED_ON ? SHORTEST_SILENCE : VB_SECOND);

    dial->stage = stage;
    vb_timer_start(&dial->step, stage < PASSED_ON ? patience(dial) : for_holder);
}

/* The peer is there and running, but could not take the connection. Requests spend their budget. */
static void take_rebuff(struct vb_dial *dial)
{
    struct vb_silence silence = {
        .since = dial->rebuffed_since,
        .length = vb_now() - dial->rebuffed_since,
        .clause = "turns connections away: it is out of descriptors (ulimit -n) or memory",
    };
    enum vb_interest interest = VB_WAITING;

    if (silence.length >= SHORTEST_SILENCE)
        interest = dial->far ? vb_link_report(&dial->far->link, &silence)
                             : vb_stream_report(dial->stream, &silence);
    if (dial->far && interest != VB_WAITING && silence.length >= REBUFF_PATIENCE)
        give_up(dial, ECONNREFUSED, "%s", silence.clause);
    else
        vb_dial_again(dial);
}

static void fail_to_connect(struct vb_dial *dial, int error)
{
    dial->error = errno = error;
    dial->mute_for = 0;
    if (!dial->silent_since)
        dial->silent_since = dial->attempt_began;
    if (dial->far && error == ECONNREFUSED)
        give_up(dial, error,
                "refuses connections to TCP port %u: no process runs there with --key and that "
                "--port",
                dial->call.peer.port);
    else if (dial->far && error != ETIMEDOUT && error != ECONNRESET)
        give_up(dial, EHOSTUNREACH, "cannot be connected to: %m");
    else
        vb_dial_again(dial);
}

static struct vb_note greeting_of(struct vb_dial *dial)
{
    struct vb_note greeting = vb_note_new(VB_NOTE_GREETING);

    /* A holder on this host is another user, and may be relaying to whoever has the secret. */
    vb_handshake_start(&dial->call.handshake, &vb_network.secret,
                       vb_settings()->encrypt || !dial->call.peer.is_distant);
    memcpy(greeting.names, dial->names, sizeof(greeting.names));
    vb_handshake_sign(&dial->call.handshake, &greeting);
    dial->call.filled = 0;
    return greeting;
}

static void finish_connecting(struct vb_dial *dial)
{
    int fd = dial->call.socket.fd;
    int error = 0;

    getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
    if (error) {
        fail_to_connect(dial, error);
    } else if (vb_call_locate(&dial->call)) {
        struct vb_note greeting = greeting_of(dial);

        dial->round_trip = vb_now() - dial->attempt_began;
        dial->silent_since = dial->hung_up_since;
        vb_note_send(fd, &greeting);
        enter(dial, GREETED);
    }
}

static void send_claim(struct vb_dial *dial)
{
    struct vb_note claim = vb_note_introduce(VB_NOTE_CLAIM, &dial->call.peer.ends.local);

    if (dial->stream) {
        claim.stream = dial->stream->id;
        claim.received = dial->stream->in.received;
    }
    vb_call_send(&dial->call, &claim);
    enter(dial, CLAIMED);
}

/* Returns whether the dial goes on with this attempt. */
static bool take_challenge(struct vb_dial *dial)
{
    const struct vb_peer *peer = &dial->call.peer;
    struct vb_tcp_link *far = dial->far;

    vb_call_meet(&dial->call);
    /* A stream keeps its path's name, whatever address translation has made of this connection. */
    if (dial->stream && peer->identity == dial->stream->peer.identity)
        dial->call.peer = dial->stream->peer;

    struct vb_stream *known = vb_stream_find(peer);

    if (dial->stream && known != dial->stream) {
        find_nobody(dial);
    } else if (peer->identity == vb_identity) {
        give_up(dial, ELOOP, "leads back to this very process");
    } else if (far && known && known->in.received) {
        vb_dial_cancel(dial);
        vb_stream_adopt(known, far);
    } else if ((far && known) || vb_dial_claiming(peer)) {
        /* The peer may never have had the welcome to a stream on which it has said nothing. */
        vb_dial_again(dial);
    } else {
        send_claim(dial);
        return true;
    }
    return false;
}

static void take_welcome(struct vb_dial *dial)
{
    struct vb_call *call = &dial->call;
    struct vb_stream *stream = dial->stream;
    struct vb_tcp_link *far = dial->far;
    uint64_t received = call->note.received;
    int fd = call->socket.fd;
    struct vb_ciphers ciphers;

    if (far && vb_handshake_ciphers(&call->handshake, true, &ciphers))
        stream = vb_stream_new(call->note.stream, &call->peer, &ciphers);
    explicit_bzero(&ciphers, sizeof(ciphers));
    if (!stream) {
        give_up(dial, ENOMEM, "was reached, but no stream could be made");
        return;
    }
    vb_descriptor_unregister(&call->socket);
    dial->stage = RESTING;
    vb_dial_cancel(dial);
    if (!far && !vb_stream_rewind(stream, received)) {
        vb_fd_close(fd);
        return;
    }
    vb_stream_connect(stream, fd);
    if (far)
        vb_tcp_link_attach(far, stream, 0);
}

static void find_wrong_secret(struct vb_dial *dial)
{
    if (dial->far)
        give_up(dial, EACCES, "has another key: " VB_SECRET_ADVICE);
    else
        find_nobody(dial);
}

static bool is_expected(enum stage stage, enum vb_note_kind kind)
{
    if (kind == VB_NOTE_BUSY)
        return true;
    if (stage == GREETED)
        return kind == VB_NOTE_PASSED_ON || kind == VB_NOTE_NOBODY;
    if (stage == PASSED_ON)
        return kind == VB_NOTE_CHALLENGE || kind == VB_NOTE_WRONG_SECRET;
    return kind == VB_NOTE_WELCOME || kind == VB_NOTE_CROSSED || kind == VB_NOTE_FORGOTTEN;
}

/* Returns whether the dial goes on with this attempt. */
static bool obey(struct vb_dial *dial, enum vb_note_kind kind)
{
    switch (kind) {
    case VB_NOTE_PASSED_ON:
        enter(dial, PASSED_ON);
        return true;
    case VB_NOTE_CHALLENGE:
        return take_challenge(dial);
    case VB_NOTE_WELCOME:
        take_welcome(dial);
        return false;
    case VB_NOTE_FORGOTTEN:
        give_up(dial, ECONNRESET, "has given up its connection");
        return false;
    case VB_NOTE_NOBODY:
        find_nobody(dial);
        return false;
    case VB_NOTE_WRONG_SECRET:
        find_wrong_secret(dial);
        return false;
    case VB_NOTE_BUSY:
        /* The listener says that too when it has waited long enough for a stopped process. */
        if (dial->stage != PASSED_ON) {
            take_rebuff(dial);
            return false;
        }
        dial->rebuffed_since = vb_now();
        vb_dial_again(dial);
        return false;
    default:
        vb_dial_again(dial);
        return false;
    }
}

/* Returns whether the dial goes on with this attempt. */
static bool take_note(struct vb_dial *dial)
{
    const struct vb_note *note = &dial->call.note;
    enum vb_note_form form = vb_note_form(note);

    dial->silent_since = dial->hung_up_since = dial->mute_for = 0;
    if (form == VB_NOTE_IS_OF_OTHER_VERSION)
        give_up(dial, EPROTO,
                "speaks version %u of Verbatim's protocol, and this process version %u",
                note->version, VB_PROTOCOL_VERSION);
    else if (form == VB_NOTE_IS_GARBAGE || !is_expected(dial->stage, note->kind))
        give_up(dial, EPROTO, "does not speak Verbatim's protocol on TCP port %u",
                dial->call.peer.port);
    else if (vb_note_has_proof(note) && !vb_handshake_verify(&dial->call.handshake, note))
        give_up(dial, EACCES, "could not prove that it has the key");
    else
        return obey(dial, note->kind);
    return false;
}

/* A proxy refuses by hanging up, such as Docker's for a container that has gone. */
static void take_for_refusal(struct vb_dial *dial)
{
    if (!dial->hung_up_since)
        dial->hung_up_since = dial->attempt_began;
    dial->silent_since = dial->hung_up_since;
    dial->error = ECONNREFUSED;
}

static void handle_hang_up(struct vb_dial *dial, int error)
{
    if (dial->stream && dial->stage == GREETED)
        take_for_refusal(dial);
    if (!dial->far)
        vb_dial_again(dial);
    else if (error != EPIPE || dial->stage == CLAIMED || ++dial->hang_ups < HANG_UPS_MAX)
        take_rebuff(dial);
    else if (dial->stage == GREETED)
        give_up(dial, EPROTO, "does not speak Verbatim's protocol on TCP port %u",
                dial->call.peer.port);
    else
        give_up(dial, EACCES,
                "is out of descriptors, or was started without a key: " VB_SECRET_ADVICE);
}

static void read_socket(struct vb_descriptor *socket)
{
    struct vb_dial *dial = vb_container_of(socket, struct vb_dial, call.socket);
    int error;

    if (dial->stage == CONNECTING) {
        finish_connecting(dial);
        return;
    }
    while ((error = vb_call_read(&dial->call)) == 0) {
        if (!take_note(dial))
            return;
    }
    if (error != EAGAIN)
        handle_hang_up(dial, error);
}

/* Closes the socket if it cannot. */
static int await(struct vb_dial *dial, int fd, enum stage stage)
{
    dial->call.socket = (struct vb_descriptor){.fd = fd, .ready = read_socket};

    int error = vb_descriptor_register(&dial->call.socket, true);

    if (error)
        vb_fd_close(fd);
    else
        enter(dial, stage);
    return error;
}

static int call_host(struct vb_dial *dial)
{
    const struct vb_peer *peer = &dial->call.peer;
    int family = vb_host_is_ipv4(&peer->ends.remote) ? AF_INET : AF_INET6;
    int fd = vb_fd_make(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));

    if (fd < 0)
        return errno;
    vb_socket_prepare(fd);

    int error = vb_route_connect(fd, &peer->ends, peer->port);

    if (!error)
        return await(dial, fd, CONNECTING);
    vb_fd_close(fd);
    return error;
}

static int open_pair(int ends[2])
{
    vb_forks_exclude();

    int error = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 ? 0 : errno;

    if (!error) {
        ends[0] = vb_fd_keep(ends[0]);
        ends[1] = vb_fd_keep(ends[1]);
    }
    vb_forks_admit();
    return error;
}

/* On this host the dialler does the listener's part, and hands over one end of a socket pair. */
static void call_other_user(struct vb_dial *dial)
{
    struct vb_note greeting = greeting_of(dial);
    int handoff;
    int ends[2];
    int error = vb_handoff_open(&greeting, &handoff);

    if (error == ECONNREFUSED) {
        give_up(dial, ENOENT, "has let go of it");
        return;
    }
    if (!error && (error = open_pair(ends)))
        vb_fd_close(handoff);
    if (!error) {
        vb_handoff_send(handoff, &greeting, ends[1]);
        vb_fd_close(handoff);
        vb_fd_close(ends[1]);
        error = await(dial, ends[0], PASSED_ON);
    }
    dial->silent_since = 0;
    if (error)
        take_rebuff(dial);
}

static void attempt(struct vb_dial *dial)
{
    dial->attempt_began = vb_now();
    if (!dial->call.peer.is_distant) {
        call_other_user(dial);
        return;
    }

    int error = call_host(dial);

    if (error)
        fail_to_connect(dial, error);
}

static void take_step(struct vb_timer *step)
{
    struct vb_dial *dial = vb_container_of(step, struct vb_dial, step);
    struct pollfd socket = {dial->call.socket.fd, dial->stage == CONNECTING ? POLLOUT : POLLIN};

    /* It may be this process that was slow. */
    if (dial->stage != RESTING && syscall(SYS_ppoll, &socket, 1, &(struct timespec){0}, NULL, 0)) {
        enter(dial, dial->stage);
        read_socket(&dial->call.socket);
        return;
    }
    if (dial->stage == CONNECTING) {
        dial->error = ETIMEDOUT;
        dial->mute_for = 0;
        dial->silent_since = dial->silent_since ? dial->silent_since : dial->attempt_began;
    } else if (dial->stage == GREETED) {
        dial->silent_since = dial->hung_up_since = 0;
    }
    if (dial->stage != RESTING)
        dial->rebuffed_since = dial->attempt_began;
    /* A process that is stopped takes its share of connections, and another may get the next. */
    hang_up(dial);
    attempt(dial);
}

bool vb_dial_is_answered(const struct vb_tcp_link *far)
{
    vb_list_each (node, &dials) {
        const struct vb_dial *dial = dial_of(node);

        if (far->stream ? dial->stream == far->stream : dial->far == far)
            return !dial->silent_since && !dial->hung_up_since && dial->stage >= GREETED;
    }
    return false;
}

static void report_silence(struct vb_dial *dial, uint64_t length)
{
    struct vb_tcp_link *far = dial->far;
    char clause[VB_SENTENCE_MAX];
    struct vb_silence silence = {dial->silent_since, length, dial->error == ECONNREFUSED, clause};

    errno = dial->error;
    if (silence.is_refusal)
        vb_because(clause, "has exited, or its host refuses connections for another reason");
    else if (errno == ETIMEDOUT)
        vb_because(clause, "has not answered for %.1f seconds", (double)length / VB_SECOND);
    else
        vb_because(clause, "has been out of reach for %.1f seconds (%m)",
                   (double)length / VB_SECOND);

    enum vb_interest interest =
        far ? vb_link_report(&far->link, &silence) : vb_stream_report(dial->stream, &silence);

    dial->is_awaited = interest == VB_WAITING;
    if (silence.is_refusal ? length >= REFUSAL_PATIENCE && interest != VB_WAITING
                           : length >= GIVE_UP && interest == VB_INDIFFERENT)
        give_up(dial, silence.is_refusal ? ECONNRESET : ETIMEDOUT, "%s", clause);
}

/* The host is there, so a stream waits for ever, as a link to a stopped process does. */
static void report_mute_port(struct vb_dial *dial, uint64_t length)
{
    const char *clause = "takes connections and does not answer: its processes are stopped, or "
                         "another program has the port";

    if (dial->far && length >= GIVE_UP) {
        give_up(dial, ETIMEDOUT, "%s", clause);
    } else if (length >= 2 * LONGEST_PATIENCE && !dial->has_explained_wait) {
        dial->has_explained_wait = true;
        vb_explain("TCP port %u of %s %s", dial->call.peer.port,
                   vb_host_text(&dial->call.peer.ends.remote), clause);
    }
}

static void review(struct vb_timer *tick)
{
    struct vb_dial *dial = vb_container_of(tick, struct vb_dial, tick);
    uint64_t now = vb_now();
    /* No tick is longer, unless it is this process that was stopped. */
    uint64_t passed = VB_MIN(now - dial->last_tick, VB_SECOND);

    dial->last_tick = now;
    vb_timer_start(tick, VB_MIN(VB_MAX((now - dial->hurried) / 16, TICK), VB_SECOND));
    if (dial->silent_since && dial->error && now - dial->silent_since >= SHORTEST_SILENCE)
        report_silence(dial, now - dial->silent_since);
    else if (!dial->silent_since && dial->stage == GREETED)
        report_mute_port(dial, dial->mute_for += passed);
}

static struct vb_dial *create(const struct vb_peer *peer, uint64_t silence)
{
    struct vb_dial *dial = malloc(sizeof(*dial));

    if (!dial)
        return NULL;
    *dial = (struct vb_dial){.call.peer = *peer,
                             .step.expire = take_step,
                             .tick.expire = review,
                             .began = vb_now(),
                             .hurried = vb_now(),
                             .rebuffed_since = vb_now(),
                             .last_tick = vb_now(),
                             .silent_since = vb_now() - silence};
    vb_list_append(&dials, &dial->node);
    vb_timer_start(&dial->tick, TICK);
    /* Not at once, since a failure calls the services, whose locks the caller may hold. */
    if (peer->port || !peer->is_distant)
        vb_timer_start(&dial->step, 0);
    else
        dial->error = ETIMEDOUT;
    return dial;
}

static struct vb_wire_name on_wire(struct vb_name name)
{
    return (struct vb_wire_name){(uint16_t)name.space, name.number};
}

int vb_dial_for_link(struct vb_tcp_link *far, const struct vb_name *fallback)
{
    struct vb_peer peer = {
        .ends = far->ends, .port = vb_settings()->port, .is_distant = far->is_distant};
    struct vb_dial *dial = create(&peer, 0);

    if (!dial)
        return ENOMEM;
    dial->far = far;
    dial->names[0] = on_wire(far->link.dialled);
    dial->names[1] = on_wire(fallback ? *fallback : far->link.dialled);
    return 0;
}

int vb_dial_for_stream(struct vb_stream *stream, uint64_t silence)
{
    stream->dial = create(&stream->peer, silence);
    if (!stream->dial)
        return ENOMEM;
    stream->dial->stream = stream;
    stream->dial->round_trip = stream->round_trip;
    stream->dial->names[0] = stream->dial->names[1] =
        (struct vb_wire_name){VB_SPACE_PROCESSES, stream->peer.seat};
    return 0;
}
