/*
 * A requester: the sending half of a connection, whichever wire it uses. Everything here holds its
 * QPC's lock.
 */
#pragma once

#include "adapter/observer.h"
#include "wire/stalls.h"
#include "wire/wire.h"

enum vb_pause {
    VB_NOT_PAUSED,
    VB_PAUSED_FOR_RECEIVE,
    VB_PAUSED_FOR_RETRY,
    VB_PAUSED_FOR_ROOM,   /* in the network */
    VB_PAUSED_ON_PURPOSE, /* by an observer */
    VB_HALTED,            /* by a failure that its queue pair has yet to deal with */
};

/* How the oldest request stands. */
enum vb_course {
    VB_ON_COURSE,
    /* Go-back-N: old copies may still be on their way, so nothing may overtake them. */
    VB_GOING_BACK,
    VB_UNREACHED, /* the path was lost before it was sent, and its next try is lost with it */
    VB_CUT_OFF,   /* the path was lost after it was sent: it loses a try, and then goes back */
    VB_IN_DOUBT,  /* it may have been executed, and must not be again: every try is lost */
};

/* What the responder at the end of the path knows of the requester's PSNs. */
enum vb_sequence {
    VB_AT_START,    /* no request has succeeded, so the attributes still say */
    VB_IN_SEQUENCE, /* it has seen the last request */
    VB_TO_ANNOUNCE, /* the last went elsewhere */
};

struct vb_requester {
    struct vb_send_queue sq;
    uint32_t psn;
    struct vb_qpc *qpc;
    const struct vb_transport_ops *ops;
    const struct vb_wire *wire; /* NULL before RTR */
    struct vb_destination peer;
    uint32_t connection; /* which of its queue pair's requesters it is */
    struct vb_path *path;

    enum vb_course course;
    enum vb_sequence sequence;
    enum vb_pause pause;
    struct vb_timer timer; /* that ends the pause */
    uint8_t attempt;       /* counts the times that it has gone back */
    uint32_t allowance;    /* how many more requests may follow those in flight */
    uint32_t sent_offset;  /* into the request at `sent` */
    uint32_t fetching;     /* bytes asked for and not yet come */
    uint32_t fetches;      /* READs and atomics in flight */
    bool has_unflushed;    /* its wire has kept some of it back, to send with what follows */
    bool found_nobody;     /* its peer's host has answered a dial, and has no such queue pair */
    uint32_t timeouts;
    uint64_t stuck_since;     /* when the oldest request began to wait, or 0 */
    uint64_t explained_stall; /* the last `stuck_since` that has been explained */
    struct vb_pace pace;
    struct vb_stall stall;

    struct vb_node node;       /* among all that are open */
    struct vb_node in_company; /* among those of its path, or those that roam */
    struct vb_node waiting;    /* for room on `waits_on` */
    struct vb_path *waits_on;

    char obstacle[VB_SENTENCE_MAX]; /* what the last try ran into */
    char loss[240];                 /* what became of the peer */
};

/* Whether any of a request is on its way. */
static inline bool vb_requester_is_busy(const struct vb_requester *requester)
{
    return vb_sq_has_in_flight(&requester->sq) || requester->sent_offset;
}

/* Whether the oldest request has been sent before. */
static inline bool vb_requester_is_repeating(const struct vb_requester *requester)
{
    return requester->course != VB_ON_COURSE && requester->course != VB_UNREACHED;
}

static inline bool vb_requester_will_lose_try(const struct vb_requester *requester)
{
    return requester->course >= VB_UNREACHED;
}

/* The try that was to be lost with the path has been, or no longer needs to be. */
static inline void vb_requester_spend_loss(struct vb_requester *requester)
{
    if (requester->course == VB_UNREACHED)
        requester->course = VB_ON_COURSE;
    else if (requester->course == VB_CUT_OFF)
        requester->course = VB_GOING_BACK;
}

/* Whether some request is due to be completed. In SQD those that have not begun are not. */
static inline bool vb_requester_has_requests(const struct vb_requester *requester)
{
    const struct vb_send_queue *sq = &requester->sq;

    return sq->completed != (requester->qpc->state == IBV_QPS_SQD ? sq->sent : sq->posted);
}

static inline bool vb_requester_advance(struct vb_requester *requester, bool has_progress_lock)
{
    return requester->ops->advance(requester, has_progress_lock);
}

/* Gives it a wire, at RTR. Holds the progress lock too. */
void vb_requester_open(struct vb_requester *requester, const struct vb_wire *wire);

/* Drops its requests, its path and its wire. Holds the progress lock too. */
void vb_requester_close(struct vb_requester *requester);

/* Every requester that is open, by `node`. Holds only the progress lock. */
const struct vb_list *vb_requesters(void);

/* Those that roam, by `in_company`. Holds only the progress lock. */
const struct vb_list *vb_roaming_requesters(void);

/* `path` may be NULL. One that does not roam holds the progress lock too. */
void vb_requester_set_path(struct vb_requester *requester, struct vb_path *path);

/* Says in `obstacle` why its queue pair is offline, and from which host that cuts it off. */
void vb_requester_describe_outage(struct vb_requester *requester);

/* Dials its peer. On failure `obstacle` says why. Holds the progress lock too. */
bool vb_requester_find_path(struct vb_requester *requester);

/* Tells the requesters on a path that it is lost. Holds only the progress lock. */
void vb_requesters_lose(struct vb_path *path);

void vb_requester_pause(struct vb_requester *requester, enum vb_pause reason, uint64_t nanoseconds);
void vb_requester_end_pause(struct vb_requester *requester);

/* Has those that an observer has paused ask again. Holds only the progress lock. */
void vb_requesters_reconsider(void);

/* Forgets what is in flight, and any pause. */
void vb_requester_stop(struct vb_requester *requester);

/* Completes the request at `sent`, with none in flight before it. Returns VB_GO_ON. */
enum vb_step vb_requester_succeed(struct vb_requester *requester);

/* Fails the oldest request, and with it the queue pair or its send queue. */
void vb_requester_fail(struct vb_requester *requester, enum ibv_wc_status status, const char *why);

/*
 * Fails the request at `sent`. Completions keep their order, so it may have to wait for its turn,
 * and the failure is then found again. Returns VB_WAIT.
 */
enum vb_step vb_requester_fail_in_turn(struct vb_requester *requester, enum ibv_wc_status status,
                                       const char *why);

/* Completes every request as flushed. */
void vb_requester_flush(struct vb_requester *requester);

/* Copies a piece of a request's data. On failure `why` gets a clause. */
VB_INLINE bool vb_requester_load(struct vb_requester *requester, const struct vb_wqe *wqe,
                                 uint32_t offset, void *to, uint32_t length,
                                 char why[VB_SENTENCE_MAX])
{
    struct vb_piece piece = {(uint32_t)wqe->length, offset, length};

    if (!(wqe->flags & IBV_SEND_INLINE))
        return !vb_ask_observers(piece_loading, requester, wqe, &piece, why) &&
               vb_sges_load(wqe->sges, requester->qpc->domain, piece, &requester->pace, to, why);
    vb_relay_short(to, (const char *)wqe->sges.items->addr + offset, length);
    return true;
}
