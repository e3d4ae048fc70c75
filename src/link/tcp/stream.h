/*
 * Streams: all the frames between two processes that go by one pair of addresses, in one order. A
 * stream outlives its connections. It carries more than one link only if the peer was dialled under
 * two names before it was known to hold both.
 *
 * Everything holds the progress lock unless it says otherwise.
 */
#pragma once

#include "link/tcp/handshake.h"
#include "link/tcp/inbox.h"
#include "link/tcp/outbox.h"
#include "link/tcp/tcp.h"

/* The other end, and how to dial it again. */
struct vb_peer {
    uint64_t identity;
    struct vb_ends ends;        /* as this end sees them; zeros within a host */
    struct vb_host own_address; /* as the peer sees it, which differs behind address translation */
    uint32_t pid;
    uint16_t seat;
    uint16_t port; /* 0 if it cannot be dialled, as from behind address translation */
    bool is_distant;
};

/* A path is a process and a pair of addresses, each as its own end sees it, so both ends agree.
 */
static inline bool vb_paths_equal(const struct vb_peer *one, const struct vb_peer *other)
{
    return one->identity == other->identity &&
           vb_host_equals(&one->ends.local, &other->ends.local) &&
           vb_host_equals(&one->own_address, &other->own_address);
}

struct vb_tcp_link {
    struct vb_link link;
    struct vb_stream *stream; /* from when it is connected until it is closed; under both locks */
    uint16_t id;              /* among the stream's links */
    struct vb_node node;
    struct vb_ends ends; /* that it was dialled or accepted by */
    bool is_distant;
    bool was_connected;
};

#define vb_tcp_link_of(common) vb_container_of(common, struct vb_tcp_link, link)

struct vb_stream {
    /* Sending, under `lock`, which is taken after a link's. */
    struct vb_lock lock;
    int fd; /* -1 between connections; it changes under both locks */
    struct vb_outbox out;
    char *open_frame;
    bool is_open_urgent;
    uint64_t announced; /* the last that the peer was told of `received` */
    bool is_corked;     /* a batch is being acted on, and its end will write */
    bool is_blocked;    /* the socket is full */
    bool is_polled;     /* a thread is sure to read it soon, so epoll need not */
    uint32_t events;    /* that epoll has been asked for */
    unsigned burst;     /* writes since the peer was last heard */
    unsigned collected; /* frames that were held back since the last that was not */
    unsigned answers;   /* batches in a row that the program answered at once */
    bool is_monitored;
    const char *failure; /* that ends the stream at the next look */

    /* Written under `lock`, and read without it. */
    atomic_bool has_unwritten;
    atomic_bool expects_answer;

    /* Receiving. */
    _Atomic uint64_t received;
    struct vb_heat heat;
    unsigned polled_batches; /* in a row, that the service thread had no part in */
    bool is_deferred;
    bool declines_bypass; /* for the rest of a divisible frame */
    long taken;           /* what vb_link_take() read, or an errno value negated */

    uint64_t id;
    uint64_t connection; /* numbers its latest among all of this process's connections */
    struct vb_peer peer;
    struct vb_stream *sibling; /* the next in a ring of the streams to the same process */
    uint64_t serial;
    uint32_t index;
    struct vb_list links;
    uint16_t next_link_id;
    struct vb_dial *dial; /* between connections */
    struct vb_timer monitor;
    uint64_t names_end; /* where the last frame about a name ends */
    uint64_t monitored_bytes;
    bool was_troubled;
    uint64_t round_trip; /* of its last connection */
    /* Since when its connections have carried nothing beyond `stalled_at`, or 0. */
    uint64_t stalled_since;
    uint64_t stalled_at;

    struct vb_inbox in;
    uint64_t names[VB_SPACE_COUNT][(UINT16_MAX + 1) / 64];
};

/* network.c */

extern struct vb_network {
    struct vb_secret secret;
    uint16_t seat;
    uint64_t connections;
    bool is_leaving;
} vb_network VB_HIDDEN;

/* links.c */

/* A link with one reference and no stream, or NULL. No `ends` means another user of this host. */
struct vb_tcp_link *vb_tcp_link_new(const struct vb_ends *ends);

/* Gives a link its stream, and the stream the frames that have waited for it. */
void vb_tcp_link_attach(struct vb_tcp_link *far, struct vb_stream *stream, uint16_t id);

/* Afterwards no thread can reach the stream through this link. */
void vb_tcp_link_close(struct vb_tcp_link *far);

/* Has the link lost, and drops its first reference. `clause` follows the words for the peer. */
void vb_tcp_link_end(struct vb_tcp_link *far, int error, const char *clause);

/* stream.c */

extern struct vb_table vb_streams VB_HIDDEN;

/* The body may lose `stream`. */
#define vb_streams_each(stream)                                                                    \
    for (uint32_t index_ = 0; index_ < vb_streams.end; index_++)                                   \
        for (struct vb_stream * (stream) = vb_table_get(&vb_streams, index_); (stream);            \
             (stream) = NULL)

/* The stream that goes by the same path, or NULL. */
struct vb_stream *vb_stream_find(const struct vb_peer *peer);

bool vb_stream_is_connected(const struct vb_stream *stream);
bool vb_stream_shows(const struct vb_stream *stream, struct vb_name name);

/* Whether the peer shows the name on this stream, and on no other that is better. */
bool vb_stream_speaks_for(const struct vb_stream *stream, struct vb_name name);

/* A stream with no connection and no link yet. NULL if there is no memory. */
struct vb_stream *vb_stream_new(uint64_t id, const struct vb_peer *peer,
                                const struct vb_ciphers *ciphers);

/* Drops any connection, and winds back to what the peer has. If it cannot, the stream is lost. */
bool vb_stream_rewind(struct vb_stream *stream, uint64_t received);

/* Takes over the socket, and goes on from there. */
void vb_stream_connect(struct vb_stream *stream, int fd);

/* Gives up the connection, which has been silent for that long, and seeks another. */
void vb_stream_break(struct vb_stream *stream, uint64_t silence);

/* Frees it, and has its links lost. `clause` follows the words for the peer: "has exited". */
void vb_stream_lose(struct vb_stream *stream, int error, const char *clause);

/* Attaches a link that has waited, or has it lost if there is no id left for it. */
void vb_stream_adopt(struct vb_stream *stream, struct vb_tcp_link *far);

/* Tells the links that found no room that there may be some. */
void vb_stream_resume_links(struct vb_stream *stream);

/* The link with an id, which the peer may be the first to use. NULL if there is no memory. */
struct vb_tcp_link *vb_stream_link(struct vb_stream *stream, uint16_t id);

void vb_stream_note_name(struct vb_stream *stream, struct vb_name name, bool shown);
void vb_streams_recall(uint32_t key);
void vb_streams_forget(void);

static inline struct vb_tcp_link *vb_link_in_stream(struct vb_node *node)
{
    return vb_container_of(node, struct vb_tcp_link, node);
}

/* sending.c. Each function takes the stream's lock itself, unless it says otherwise. */

/* Holds the link's lock. If it gives room, it keeps the stream's lock for the commit or abandon. */
void *vb_stream_reserve(struct vb_tcp_link *far, uint32_t length, bool urgent, bool for_loan);
void vb_stream_commit(struct vb_tcp_link *far, enum vb_service_id id, const void *header,
                      const struct vb_loan *loan);
void vb_stream_abandon(struct vb_stream *stream);
void vb_stream_recall(struct vb_stream *stream, const void *lender);

/* Gives where in the stream the prefix ends. */
uint64_t vb_stream_tell(struct vb_stream *stream, struct vb_prefix prefix);
void vb_stream_flush(struct vb_stream *stream);

/* Before a look at the socket: writes what should not wait any longer. */
void vb_stream_settle(struct vb_stream *stream, enum vb_reader reader);

/* Holds writes back while a batch is acted on. */
void vb_stream_cork(struct vb_stream *stream);

/* Frees what the peer has. Returns false if it claims more than was sent. */
bool vb_stream_acknowledge(struct vb_stream *stream, uint32_t acknowledged);

/* Ends a batch, and writes what it has made unless that can leave with the program's answer. */
void vb_stream_uncork(struct vb_stream *stream, enum vb_reader reader, bool must_answer);

/* receiving.c */

enum vb_outcome {
    VB_FOUND_NOTHING,
    VB_FOUND_SOMETHING,
    VB_FOUND_THE_END, /* the stream may have been freed */
};

enum vb_outcome vb_stream_attend(struct vb_stream *stream, enum vb_reader reader);

/* Acts on the frames that were left for later, for a stream that is being lost. */
void vb_stream_drain(struct vb_stream *stream);

/* polling.c */

int vb_polling_start(void);
void vb_polling_close(void);
void vb_polling_forget(void);
void vb_stream_cool(struct vb_stream *stream);

/* Brings epoll up to date with the stream's state. Holds only the stream's lock. */
void vb_stream_update_events(struct vb_stream *stream);

/* silence.c */

/* Has the stream checked now and then until it is idle. Holds only the stream's lock. */
void vb_stream_monitor(struct vb_stream *stream);

/* For a frame that has no connection to go on: dials more often. Holds only the stream's lock. */
void vb_stream_hurry(struct vb_stream *stream);

/* Has the stream lost soon. Holds only the stream's lock. */
void vb_stream_fail(struct vb_stream *stream, const char *clause);

void vb_stream_check(struct vb_timer *monitor);

/* Whether bytes have been written that the peer's host does not have yet. */
bool vb_stream_is_in_transit(const struct vb_stream *stream);

/* Tells the services of each link, and gives the greatest interest that any has. */
enum vb_interest vb_stream_report(struct vb_stream *stream, const struct vb_silence *silence);

/* dial.c */

/* Finds a stream for a link that has none yet, or has the link lost. Returns 0 or ENOMEM. */
int vb_dial_for_link(struct vb_tcp_link *far, const struct vb_name *fallback);

/* Finds a connection for a stream, or has the stream lost. Returns 0 or ENOMEM. */
int vb_dial_for_stream(struct vb_stream *stream, uint64_t silence);
void vb_dial_cancel(struct vb_dial *dial);

/* Something new waits for the dial, so its attempts become frequent again. */
void vb_dial_hurry(struct vb_dial *dial);

/* Whether the host that is being dialled for a link takes connections, and keeps them. */
bool vb_dial_is_answered(const struct vb_tcp_link *far);

/* The dial that has sent its claim by the same path and not heard back, or NULL. */
struct vb_dial *vb_dial_claiming(const struct vb_peer *peer);

/* Gives up the present attempt, and makes another soon. */
void vb_dial_again(struct vb_dial *dial);

void vb_dials_close(void);
void vb_dials_forget(void);

/* listener.c, answer.c and beacon.c */

int vb_listener_open(void);
void vb_listener_close(void);
void vb_listener_forget(void);
void vb_answers_close(void);
void vb_answers_forget(void);
void vb_beacon_close(void);
void vb_beacon_forget(void);
