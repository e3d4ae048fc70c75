/*
 * Completion queues.
 *
 * Completions that this process makes go into the CQ's own ring. Those that a peer makes go into
 * the lane of the queue pair that it is connected to, which has no other producer. A few busy lanes
 * are polled directly, and the others are emptied into the ring when the ready set names them.
 */
#pragma once

#include "adapter/pd.h"
#include "base/clock.h"
#include "base/lock.h"
#include "base/table.h"
#include "base/timer.h"
#include "memory/pool.h"
#include "memory/stats.h"
#include "queue/options.h"
#include "queue/raw_ops.h"
#include "queue/receives.h"

#define VB_HOT_LANES 4

/* What only the extended calls read of a receive's completion. Its opcode says which. */
union vb_wc_detail {
    union ibv_gid sender;
    bool is_unsolicited; /* a WRITE with immediate has made it, and taken no receive */
    struct ibv_wc_tm_info tagged;
};

/* Whether a completion is a tag-matching SRQ's, whichever queue pair it names. */
static inline bool vb_wc_is_of_tags(const struct ibv_wc *wc)
{
    return wc->opcode >= IBV_WC_TM_ADD && wc->opcode <= IBV_WC_TM_NO_TAG;
}

struct vb_completion {
    struct ibv_wc wc;
    /* Polling it frees its queue's slots, by storing `polled` there. May be NULL. */
    _Atomic uint32_t *frees;
    uint32_t polled;
    /* The kinds of arming that it raises an event for. None, once it has raised one. */
    uint8_t answers;
    uint64_t timestamp;
    union vb_wc_detail detail;
};

/* A queue pair's receives, as its CQ sees them. Guarded by the CQ's lock. */
struct vb_lane {
    struct vb_receives receives;
    _Atomic uint32_t polled;
    struct vb_cq *cq;
    struct vb_stats *stats;
    struct vb_cursor *cursor;
    struct vb_lane_entry *entries; /* NULL if peers never fill its receives themselves */
    /* The words that say which entries have come: where, how far apart, and which bits count. */
    const char *marks;
    uint64_t mark_bits;
    uint8_t mark_shift;
    bool is_plain; /* it has no format, counters or SRQ */
    uint16_t format;
    uint32_t last_flags; /* of a full entry */
    struct vb_small_entry *smalls;
    struct vb_hot_lane *hot;
    struct vb_lease lease;
    uint32_t index;
    uint32_t domain;
    struct ibv_wc common; /* what all its completions say */
    const struct vb_port *port;
    uint32_t receiver;  /* what keys know it by */
    bool is_awaited;    /* a message waits for its next receive; under the queue pair's lock */
    struct vb_srq *srq; /* whose receives its entries name. `receives` then only counts those. */
    struct vb_node in_srq;
    struct vb_queue_memory memory;
    struct vb_private_memory wr_id_memory;
};

/* Read without the lock, which is harmless: lanes lie in memory that is never unmapped. */
struct vb_hot_lane {
    _Atomic(const _Atomic uint64_t *) next;
    _Atomic uint32_t expected; /* of its low half */
    struct vb_lane *lane;
    bool busy; /* since a lane last asked for its place */
};

struct vb_channel {
    struct ibv_comp_channel ibv;
    struct vb_event_queue events;
    struct vb_users users;
    uint32_t epoch;
};

/* The queues of one queue pair that complete on a CQ. */
struct vb_feeder {
    struct vb_node node;
    uint32_t qp_number;
    uint32_t sends;
    uint32_t receives;            /* of its own */
    const uint32_t *srq_capacity; /* NULL without an SRQ */
    bool has_srq_lane;
    /* The CQ is broken. Holds the progress lock. */
    void (*fail)(struct vb_feeder *feeder, const char *cause);
};

struct vb_last_arming {
    struct vb_caller *caller;
    pid_t thread; /* 0 if the checker let it be answered by what the CQ held */
    uint64_t time;
};

/* The checker's part of a CQ, under its lock: see check/capacity.c and check/arming.c. */
struct vb_cq_audit {
    struct {
        int64_t own_queues;
        uint32_t deepest_srq;
        bool is_reported;
    } demand;
    atomic_bool was_found_empty; /* by the last poll; it needs no lock */
    struct vb_last_arming last_arming;
    struct vb_timer watch;
};

struct vb_cq {
    union {
        struct ibv_cq ibv;
        struct ibv_cq_ex ex;
    };
    struct vb_object object;
    /* Set under both locks. Then `arming` is the device's own, and no longer the program's. */
    _Atomic(struct vb_raw_cq *) raw;

    struct vb_lock lock; /* taken after a queue pair's */
    struct vb_completion *ring;
    uint32_t mask; /* of the ring, and also its capacity */
    uint32_t first;
    _Atomic uint32_t count;
    _Atomic uint32_t limit; /* of `count`: the capacity, or 0 after an overrun */
    uint32_t arming;
    uint16_t format; /* of its lanes */
    bool wants_timestamps;
    bool ignores_overrun;
    atomic_bool overrun;
    uint32_t turn;
    uint32_t rival;   /* the hot lane to challenge next */
    int64_t promised; /* how many completions its queues could make */
    /* The SRQs' part of that. One that comes by turns with another counts again, which is safe. */
    struct {
        int64_t promised;
        uint32_t lanes;
        uintptr_t latest; /* only tells it from the next */
        uint32_t latest_capacity;
    } srqs;

    struct vb_cq_page *page;
    _Atomic uint32_t hot_count;
    struct vb_hot_lane hot[VB_HOT_LANES];
    struct vb_table lanes;

    struct vb_cq_event *next_event; /* made when it is armed, since firing cannot fail */
    struct vb_event_source channel_events;
    struct vb_timer aftermath; /* of an overrun */
    struct vb_list feeders;    /* under the progress lock */
    struct vb_cq_audit audit;
    struct vb_users users;
    struct ibv_pd *parent_domain;
    struct vb_private_memory ring_memory;
    struct vb_queue_memory page_memory;

    /* From ibv_start_poll to ibv_end_poll. */
    struct vb_lock reading;
    struct ibv_wc current;
    uint64_t current_timestamp;
    union vb_wc_detail current_detail;

    _Atomic(void *) vendor_readers; /* a front's, which are freed with the CQ */
};

static inline struct vb_cq *vb_cq_of(struct ibv_cq *cq)
{
    return vb_container_of(cq, struct vb_cq, ibv);
}

/* Holds the lock. */
VB_INLINE void vb_cq_set_count(struct vb_cq *cq, uint32_t count)
{
    vb_store_relaxed(&cq->count, count);
    vb_store_relaxed(&cq->page->held, count);
}

/* Has it take no more completions. Returns false if it had been overrun already. */
static inline bool vb_cq_mark_overrun(struct vb_cq *cq)
{
    bool is_news = !atomic_exchange(&cq->overrun, true);

    cq->limit = 0;
    return is_news;
}

/* What ibv_query_device reports as max_cqe. */
int vb_cq_most_entries(void);

int vb_cq_create(struct ibv_context *context, const struct ibv_cq_init_attr_ex *attr,
                 const struct vb_cq_options *options, struct vb_cq **cq);
int vb_cq_resize(struct vb_cq *cq, int size);
int vb_cq_destroy(struct vb_cq *cq);

/* As ibv_poll_cq. */
int vb_cq_poll(struct ibv_cq *cq, int room, struct ibv_wc *wcs);

/* Takes up to `room` completions as they are, for raw/. Returns how many. */
uint32_t vb_cq_drain(struct vb_cq *cq, uint32_t room, struct vb_completion *completions);

/* As ibv_start_poll and the others. They leave each completion in `current`. */
int vb_cq_start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr);
int vb_cq_next_poll(struct ibv_cq_ex *cq);
void vb_cq_end_poll(struct ibv_cq_ex *cq);

/* Holds the progress lock. */
void vb_cq_add_feeder(struct vb_cq *cq, struct vb_feeder *feeder);
void vb_cq_remove_feeder(struct vb_cq *cq, struct vb_feeder *feeder);

/* Raises IBV_EVENT_CQ_ERR, and fails the queue pairs. Holds the progress lock. */
void vb_cq_break(struct vb_cq *cq, const char *cause);

/* Drops a queue pair's completions, but not those of tags, which the program keeps count of. */
void vb_cq_purge(struct vb_cq *cq, uint32_t qp_number);

/* A queue is going, so polling its completions must not store to its `polled`. */
void vb_cq_forget_queue(struct vb_cq *cq, const _Atomic uint32_t *polled);

/* Lets peers fill a lane, which has its cursor and format. */
int vb_lane_add(struct vb_lane *lane);

/* The lane is empty. */
void vb_lane_remove(struct vb_lane *lane);

/* Takes receives for this process to deal with. The lane is empty. */
void vb_lane_skip(struct vb_lane *lane, uint64_t count);

VB_INLINE const _Atomic uint64_t *vb_lane_mark(const struct vb_lane *lane, uint64_t index)
{
    uint64_t place = index & (lane->receives.ring_size - 1);

    return (const _Atomic uint64_t *)(lane->marks + (place << lane->mark_shift));
}

VB_INLINE bool vb_lane_has_entry(const struct vb_lane *lane)
{
    uint64_t index = vb_load_acquire(&lane->receives.taken); /* pairs with vb_lane_deliver() */

    return lane->entries &&
           !((vb_load_acquire(vb_lane_mark(lane, index)) ^ (index + 1)) & lane->mark_bits);
}

void vb_lane_move_to_ring(struct vb_lane *lane, bool fire);

/* Moves what a peer left in a lane to the ring. With `fire`, that answers an arming. */
VB_INLINE void vb_lane_empty(struct vb_lane *lane, bool fire)
{
    if (vb_unlikely(vb_lane_has_entry(lane)))
        vb_lane_move_to_ring(lane, fire);
}

/* Holds the lock. */
void vb_cq_end_leases(struct vb_cq *cq);

/* Empties every lane into the ring. Holds the lock. */
void vb_cq_gather_lanes(struct vb_cq *cq);

/* Gives a place for a completion that the ring has no room for. Holds the lock. */
struct vb_completion *vb_cq_overflow(struct vb_cq *cq);

/* Raises the event of an armed CQ. `cause` is NULL if it has been polled. Holds the lock. */
void vb_cq_fire(struct vb_cq *cq, struct vb_completion *cause);

/* The oldest completion in the ring that answers the arming, or NULL. Holds the lock. */
struct vb_completion *vb_cq_find_due(struct vb_cq *cq);

/* Raises the event if a completion in the ring answers the arming. Holds the lock. */
void vb_cq_fire_if_due(struct vb_cq *cq);

VB_INLINE uint8_t vb_armings_answered(bool solicited)
{
    return solicited ? VB_ARMED : VB_ARMED_FOR_ANY;
}

int vb_channel_create(struct ibv_context *context, struct ibv_comp_channel **channel);
int vb_channel_destroy(struct ibv_comp_channel *channel);
int vb_channel_take(struct ibv_comp_channel *channel, struct vb_cq **cq);

int vb_cq_join_channel(struct vb_cq *cq, struct ibv_comp_channel *channel);
void vb_cq_leave_channel(struct vb_cq *cq);
int vb_cq_arm(struct vb_cq *cq, bool solicited_only);
void vb_cq_acknowledge(struct vb_cq *cq, unsigned count);

/* Makes a CQ raw. Gives the kinds of arming that it had. Holds the progress lock. */
uint32_t vb_cq_make_raw(struct vb_cq *cq, struct vb_raw_cq *raw);

/* Has a raw CQ's next completion wake the service thread. */
void vb_cq_watch(struct vb_cq *cq);

/* Raises the program's event for a raw CQ. */
void vb_cq_notify(struct vb_cq *cq);

/* A peer saw this arming after it added a completion. */
void vb_cq_notice(struct vb_cq *cq, uint32_t arming);
