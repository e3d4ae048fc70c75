/*
 * Streams: all the frames between two processes that share no memory, in one order. A stream
 * outlives its connections, and each of its channels is a link. There is more than one only if the
 * peer was dialled under two names before it was known to hold both.
 *
 * Everything holds the progress lock unless it says otherwise.
 */
#pragma once

#include "link/net/handshake.h"
#include "link/net/inbox.h"
#include "link/net/network.h"
#include "link/net/outbox.h"

/* The other end, and how to dial it again. */
struct vb_peer {
    uint64_t identity;
    struct vb_host host;
    uint32_t pid;
    uint16_t seat;
    uint16_t port; /* 0 if it cannot be dialled, as from behind address translation */
    bool is_distant;
};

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
    bool is_heeded;     /* a thread is sure to read it soon, so epoll need not */
    uint32_t events;    /* that epoll has been asked for */
    unsigned burst;     /* writes since the peer was last heard */
    unsigned collected; /* frames that were held back since the last that was not */
    unsigned answers;   /* batches in a row that the program answered at once */
    bool is_watched;
    const char *fault; /* that ends the stream at the next look */
    /* These can be read without it. */
    atomic_bool has_unwritten;
    atomic_bool expects_answer;

    /* Receiving. */
    _Atomic uint64_t received;
    struct vb_node in_active;
    unsigned idle_polls;
    unsigned polled_batches; /* in a row, that the service thread had no part in */
    bool is_deferred;
    bool declines_bypass; /* for the rest of a divisible frame */
    long taken;           /* what vb_link_take() read, or an errno value negated */

    uint64_t id;
    uint64_t connection; /* the number of its latest, among all of this process's */
    struct vb_peer peer;
    uint32_t index;
    struct vb_list links;
    uint16_t next_channel;
    struct vb_dial *dial; /* between connections */
    struct vb_timer watch;
    uint64_t names_end; /* where the last frame about a name ends */
    uint64_t watched_bytes;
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
    struct vb_claim *claim;
    uint16_t seat;
    uint64_t connections;
    bool is_leaving;
} vb_network VB_HIDDEN;

/* stream.c */

extern struct vb_table vb_streams VB_HIDDEN;

/* The body may lose `stream`. */
#define vb_streams_each(stream)                                                                    \
    for (uint32_t index_ = 0; index_ < vb_streams.end; index_++)                                   \
        for (struct vb_stream * (stream) = vb_table_get(&vb_streams, index_); (stream);            \
             (stream) = NULL)

struct vb_stream *vb_stream_find(uint64_t identity);

/* One with no connection and no link yet. NULL if there is no memory. */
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

/* Gives a link that has waited a channel, or has it lost if there is none left. */
void vb_stream_adopt(struct vb_stream *stream, struct vb_link *link);
void vb_stream_adopt_first(struct vb_stream *stream, struct vb_link *link);

/* Tells those that found no room that there may be some. */
void vb_stream_resume_links(struct vb_stream *stream);

/* The link of a channel, which the peer may be the first to use. NULL if there is no memory. */
struct vb_link *vb_stream_link(struct vb_stream *stream, uint16_t channel);

void vb_stream_note_name(struct vb_stream *stream, struct vb_name name, bool shown);
void vb_streams_recall(uint32_t key);
void vb_streams_forget(void);

static inline struct vb_link *vb_link_in_stream(struct vb_node *node)
{
    return vb_container_of(node, struct vb_link, far.node);
}

/* sending.c. These take the stream's lock. */

/* Gives where in the stream the prefix ends. */
uint64_t vb_stream_tell(struct vb_stream *stream, struct vb_prefix prefix);
void vb_stream_flush(struct vb_stream *stream);

/* Before a look at the socket: writes what should not wait any longer. */
void vb_stream_settle(struct vb_stream *stream, enum vb_reader reader);

/* Around a batch. In between, the second frees what the peer has, unless it claims too much. */
void vb_stream_cork(struct vb_stream *stream);
bool vb_stream_acknowledge(struct vb_stream *stream, uint32_t acknowledged);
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
void vb_stream_deactivate(struct vb_stream *stream);

/* Brings epoll up to date with the stream's state. Holds only the stream's lock. */
void vb_stream_update_events(struct vb_stream *stream);

/* Whether the service thread will look at the streams again within a millisecond. */
static inline bool vb_service_is_near(void)
{
    return !vb_load_relaxed(&vb_signals_of(vb_tables)->sleep);
}

/* watch.c */

/*
 * These three hold only the stream's lock. The first looks after it until it is idle, the second
 * is for a frame that has no connection to go on, and the third has it lost.
 */
void vb_stream_watch(struct vb_stream *stream);
void vb_stream_hurry(struct vb_stream *stream);
void vb_stream_fail(struct vb_stream *stream, const char *clause);
void vb_stream_check(struct vb_timer *watch);

/* Whether bytes have been written that the peer's host does not have yet. */
bool vb_stream_is_in_transit(const struct vb_stream *stream);

/* Tells the services of each link, and gives the greatest interest that any has. */
enum vb_interest vb_stream_report(struct vb_stream *stream, const struct vb_silence *silence);

/* dial.c */

/* Returns 0 or ENOMEM. */
int vb_dial_for_stream(struct vb_stream *stream, uint64_t silence);
void vb_dial_cancel(struct vb_dial *dial);

/* Something new waits for it, so its attempts become frequent again. */
void vb_dial_hurry(struct vb_dial *dial);

/* The one that has sent its claim to a process and not heard back; and to make it start over. */
struct vb_dial *vb_dial_claiming(uint64_t identity);
void vb_dial_again(struct vb_dial *dial);
void vb_dials_close(void);
void vb_dials_forget(void);

/* door.c, answer.c and beacon.c */

int vb_door_open(void);
void vb_door_close(void);
void vb_door_forget(void);
void vb_answers_close(void);
void vb_answers_forget(void);
void vb_beacon_close(void);
void vb_beacon_forget(void);
