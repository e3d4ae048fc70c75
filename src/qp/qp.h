/*
 * Queue pairs.
 *
 * One lock guards both halves. It is taken after the progress lock, and a queue pair is destroyed
 * only under that, so whoever holds the progress lock may keep a pointer to one.
 */
#pragma once

#include "base/faults/plan.h"
#include "execute/windows.h"
#include "queue/cq.h"
#include "queue/srq.h"
#include "wire/frame/frames.h"

struct vb_dc_request {
    uint64_t key;
    uint32_t target;
    uint32_t index; /* in the DCI's send queue */
    uint16_t stream;
    bool is_done;
    uint8_t status;
};

/* A request that could not be finished while it was posted. Its list or inline data follows. */
struct vb_request {
    struct ibv_send_wr wr;
    uint64_t length;
    uint32_t psn;
    /* Both are zeroed unless the traffic is watched. */
    struct vb_verdict verdict;
    uint64_t not_before;
    union {
        struct ibv_ah_attr destination; /* of a datagram, or for DC */
        struct vb_bind bind;
    };
    struct vb_site *site; /* that `destination` leads to, or NULL */
    struct vb_dc_request dc;
    struct ibv_sge sges[];
};

/* The counters run for ever, and polled <= completed <= sent <= posted. */
struct vb_send_queue {
    char *requests;
    uint32_t stride;
    uint32_t depth;
    uint32_t posted;
    uint32_t sent;
    uint32_t completed;
    _Atomic uint32_t polled;
    uint32_t signalled; /* `completed`, after the last request that made a completion */
};

/* What a key was found to allow, and where that is here. Empty when zeroed. */
struct vb_key_cache {
    uint32_t key;
    uint64_t start;
    uint64_t length;
    char *base;
    uint64_t token;
    const struct vb_key_entry *entry;
    uint64_t state;
    uint64_t serial;
};

/* The peer's side of the connection, mapped here. */
struct vb_direct {
    uint64_t session; /* 0 while it is not open */
    const struct vb_qp_record *record;
    struct vb_remote *remote;
    const struct vb_presence *presence;
    uint64_t token;
    struct vb_cursor *cursor;
    struct vb_lane_entry *lane;
    const char *receives;
    struct vb_cq_page *cq_page;
    uint32_t stride;
    uint32_t noticed; /* the last arming that the peer was told of */
    bool uses_views;
    struct vb_terms terms;
    struct vb_key_cache source;
    struct vb_key_cache written;
    struct vb_key_cache received; /* only its range counts: small messages go in the lane */
    uint64_t refused_session;     /* one that was looked at, and would not do */

    /* For a lane with a format. */
    struct vb_key_cache formatted; /* in place of `received` */
    struct vb_small_entry *smalls;
    uint32_t burst_flags;
    uint32_t burst_room;
};

enum vb_pause {
    VB_NOT_PAUSED,
    VB_PAUSED_FOR_RECEIVE,
    VB_PAUSED_FOR_RETRY,
    VB_PAUSED_ON_PURPOSE, /* by a fault or the checker */
};

struct vb_requester {
    uint32_t psn;
    bool may_go_direct;
    struct vb_path *path;
    struct vb_direct direct;

    /* Frames. The offsets are into the request at `sent`, and the one at `completed`. */
    uint32_t sent_offset;
    uint32_t fetched_offset;
    uint32_t fetching; /* bytes asked for and not yet come */
    uint8_t attempt;
    bool has_succeeded;
    bool changed_process; /* of XRC: the responder has not seen the earlier PSNs */
    bool must_frame;      /* old frames may still lie in the ring, so nothing may overtake them */
    /* How many more requests may follow the frames in flight, and how many could at first. */
    uint32_t frames_allowed;
    uint32_t last_allowance;
    struct vb_node waiting; /* for room, in its path's list */
    bool may_be_waiting;

    enum vb_pause pause;
    struct vb_timer timer;
    uint32_t timeouts;
    uint64_t stuck_since;
    uint64_t idle_until; /* a silence of the peer's host counts against it from here on */
    uint64_t idle_in;    /* when the silence began in which it was last seen with nothing to send */
    bool dial_failed;    /* and the next request is to bear that */
    bool is_in_doubt;    /* the oldest request may have been executed, and must not be again */
    bool stall_explained;
    bool draining;
    /* An acknowledgement that the checker keeps back. */
    bool has_late_ack;
    uint32_t late_psn;
    struct vb_timer late_timer;
    char obstacle[VB_SENTENCE_MAX]; /* what the last try ran into */
    char loss[240];                 /* what became of the peer */
};

/* The receive that a message is going to. */
struct vb_landing {
    struct vb_srq *srq;
    struct vb_cq *cq;
    uint32_t domain;
    uint32_t polled;
    struct vb_receive receive;
};

struct vb_responder {
    /* The message that has begun, and the piece of it that must come next. */
    bool in_message;
    uint32_t psn;
    uint32_t offset;
    uint8_t attempt;
    bool holds_receive;
    struct vb_landing landing;

    struct vb_link *borrower; /* of responses, which a later request must not change */

    bool contacted;
    bool reached_last;
    bool is_awaited; /* a requester waits to hear of a receive */
    uint64_t deferring_since;
    uint64_t flush_ticket; /* of the persistent flush that is being synced, or 0 */

    /* Under the progress lock. */
    struct vb_straggler *straggler;
    struct vb_node starved;
    struct vb_list *starved_list;
    struct vb_link *starved_link;
};

/* See xrc.h. Under the progress lock. */
struct vb_xrc_part {
    struct vb_xrc_identity domain;
    struct vb_list holders; /* of a target */
    uint64_t connection;
    struct vb_link *home; /* of a handle or a proxy */
    bool is_proxy;
    uint32_t index; /* of a handle */
    int answer;     /* to its call, or -1 */
};

/* See dc.h. */
struct vb_dc_part {
    struct vb_qp *owner; /* of a channel or a responder */
    uint32_t channel;
    bool is_reservation; /* of its number, and nothing more */
    uint64_t key;        /* that a DCT demands, a channel offers, or a responder was offered */
    struct vb_dci *initiator;
    struct vb_dct *target;
};

struct vb_qp {
    struct vb_qp_ex public;
    struct vb_object object;

    struct vb_lock lock;
    enum ibv_qp_state state;
    enum vb_transport transport;
    uint32_t number;
    uint32_t domain;
    bool signals_all;
    struct vb_cq *send_cq;
    struct vb_cq *receive_cq;
    struct vb_srq *srq;
    struct vb_stats *stats; /* a hidden queue pair has its owner's, or the spare one */
    struct vb_send_queue sq;
    struct vb_audit *audit; /* the checker's, or NULL */
    struct ibv_qp_attr attr;
    struct vb_requester requester;
    struct vb_lane lane;
    struct vb_responder responder;
    struct vb_pace pace;

    struct vb_qp_record *record;
    struct vb_site *site; /* that its address vector leads to, or NULL */
    bool may_be_in_use;   /* by a peer that began before the record was withdrawn */
    struct vb_timer flush_timer;
    bool flush_explained;
    bool flush_was_asked_for; /* by the program, so it is no failure */
    char flush_cause[128];

    uint32_t create_flags;
    uint32_t groups; /* that it is attached to */
    struct vb_node node;
    struct vb_list *company; /* see vb_path_enrol() */
    struct vb_node in_company;
    struct vb_queue_memory queue_memory;
    struct vb_private_memory request_memory;
    struct vb_private_memory wr_id_memory;
    struct vb_lock batch_lock; /* taken before any other */
    /* The fronts', which are freed with the queue pair. */
    void *builder;
    _Atomic(void *) vendor_builder;

    struct vb_xrc_part xrc;
    struct vb_dc_part dc;
};

static inline struct vb_qp *vb_qp_of(struct ibv_qp *qp)
{
    return vb_container_of(qp, struct vb_qp, public.qp);
}

/* Writes what it granted into `attr`. */
int vb_qp_create(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
                 const struct vb_qp_options *options, struct vb_qp **qp);
int vb_qp_destroy(struct vb_qp *qp);

/* Steps of those two, for XRC: the program's object, and then the queues and the number. */
struct vb_qp *vb_qp_new(struct ibv_context *context, enum ibv_qp_type type, void *qp_context);
int vb_qp_bring_up(struct vb_qp *qp);

/* Withdraws the record, and waits up to `patience` for peers to leave. Holds no lock. */
void vb_qp_shut_out_peers(struct vb_qp *qp, uint64_t patience, const char *call);

int vb_qp_modify(struct vb_qp *qp, const struct ibv_qp_attr *attr, int mask);
int vb_qp_query(struct vb_qp *qp, struct ibv_qp_attr *attr, struct ibv_qp_init_attr *init);

/* Says why a library is about to move a queue pair to ERR, for the explanation of its flush. */
void vb_qp_blame(struct ibv_qp *qp, const char *cause, bool was_asked_for);

/* As ibv_post_send and ibv_post_recv. */
int vb_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
int vb_post_receive(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

/* Posts all of a list or none of it, for `call`. It may have what ibv_post_send cannot express. */
int vb_post_batch(struct vb_qp *qp, const struct ibv_send_wr *list, const char *call);

/* Keep other threads off the builder. The second posts `list` as a batch, unless it is NULL. */
void vb_qp_begin_batch(struct vb_qp *qp);
int vb_qp_end_batch(struct vb_qp *qp, const struct ibv_send_wr *list);

bool vb_qp_type_has_opcode(enum ibv_qp_type type, uint32_t opcode);

/* Places the bytes that wait in the lane of one queue pair, or with VB_MANY_RECEIVERS of all. */
void vb_qps_place_received(uint32_t number);

/* These hold the progress lock. */
struct vb_qp *vb_qp_find(uint32_t number);
const struct vb_list *vb_qps(void);
void vb_qps_add(struct vb_qp *qp);
void vb_qps_remove(struct vb_qp *qp);
void vb_qps_fail_for_overrun(struct vb_cq *cq);
void vb_qps_fail_with_cq(struct vb_cq *cq, const char *cause);

/* The heart of vb_qp_modify() and of vb_qp_query(). For RESET, peers have been shut out. */
int vb_qp_change(struct vb_qp *qp, const struct ibv_qp_attr *attr, int mask);
void vb_qp_reset(struct vb_qp *qp); /* also one that the program may not reset */
void vb_qp_attributes(struct vb_qp *qp, struct ibv_qp_attr *attr);

/* Undoes vb_qp_bring_up(), but for the memory that a parent domain may have lent. */
void vb_qp_take_down(struct vb_qp *qp);

static inline struct vb_qp *vb_qp_in_list(struct vb_node *node)
{
    return vb_container_of(node, struct vb_qp, node);
}

/* The rest hold the queue pair's lock. */

/* Opens a new session to peers if the state allows one, and otherwise withdraws the record. */
void vb_qp_publish(struct vb_qp *qp);

/* Explains a failure of the queue pair's, and keeps that as its last error. */
#define vb_qp_explain(qp, format, ...)                                                             \
    (vb_stats_say((qp)->stats->error, format, __VA_ARGS__),                                        \
     vb_explain("QP %#x: " format, (qp)->number, __VA_ARGS__))

/* Brings its stats and its resource record up to date. */
void vb_qp_show(const struct vb_qp *qp);

/* Moves to ERR, and flushes. `cause` completes "flushed, since"; NULL keeps the one given. */
void vb_qp_fail(struct vb_qp *qp, const char *cause);

/* Flushes the receives of a queue pair in ERR, now or as soon as no peer is filling one. */
void vb_qp_flush_receives(struct vb_qp *qp);
void vb_qp_flush_later(struct vb_timer *timer);
void vb_qp_explain_flush(struct vb_qp *qp, uint64_t wr_id);

void vb_qp_note_cause(struct vb_qp *qp, const char *cause);

/* The second is for the program's own object, and the first finds those that stand for this one. */
void vb_qp_raise(struct vb_qp *qp, enum ibv_event_type type);
void vb_qp_raise_here(struct vb_qp *qp, enum ibv_event_type type);
