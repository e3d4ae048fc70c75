/*
 * A channel carries one endpoint's requests to another, and the replies. It starts out as frames
 * on the link between their processes. If the two can share memory it then moves to a pair of
 * rings of its own, and uses the link only to wake the other end and to say goodbye.
 *
 * Everything holds the domain's lock unless it says otherwise.
 */
#pragma once

#include "fabric/address.h"
#include "fabric/domain.h"
#include "fabric/fault.h"
#include "fabric/frames.h"
#include "link/ring.h"
#include "memory/pool.h"
#include "memory/relay.h"

/* What keeps an initiator from taking a frame in the ring as delivered. */
enum vb_fi_hindrance {
    VB_FI_TARGET_CLOSED = 1 << 0,
    VB_FI_TARGET_DETOURS = 1 << 1,
    VB_FI_INITIATOR_DETOURS = 1 << 2,
};

/*
 * In the initiator's memory. A ring's `polling` is 0 while its consumer polls it, and otherwise
 * numbers the consumer's sleep. Its `stalled` says that the producer has more to send.
 */
struct vb_fi_rings {
    VB_OWN_LINE _Atomic uint32_t hindrances;
    struct vb_ring requests;
    struct vb_ring replies;
};

_Static_assert(sizeof(struct vb_fi_rings) == 128 + 2 * sizeof(struct vb_ring), "shared layout");

struct vb_fi_channel;

/* What one end does: the requester's part or the responder's. */
struct vb_fi_role {
    bool initiates;
    /* The peer can still change the payload. Returns the fault that must end the channel. */
    enum vb_fi_fault (*receive)(struct vb_fi_channel *channel, const struct vb_fi_frame *frame,
                                const void *payload, uint32_t length);
    /* Sends what it can of the backlog, and ends with vb_fi_channel_flush(). */
    void (*pump)(struct vb_fi_channel *channel);
    /* Fails what is unfinished. With VB_FI_OK the endpoint is closing, and nothing is reported. */
    void (*end)(struct vb_fi_channel *channel, enum vb_fi_fault fault);
};

/* The first member of its role's structure, with which it is freed. */
struct vb_fi_channel {
    struct vb_consumer in; /* each ring is NULL while that direction is on the link */
    const struct vb_fi_role *role;
    struct vb_fi_endpoint *endpoint; /* NULL once it has closed; changes under both locks */
    struct vb_fi_domain *domain;
    struct vb_fi_detour *detour; /* NULL unless its link has injected faults */
    bool backlog;
    bool stalled; /* as the ring says */
    bool unflushed;
    bool is_far;
    bool is_accepted; /* the target's endpoint has been found */
    uint32_t awaited; /* operations that cannot finish unless the other end acts */
    uint32_t sleep_noticed;
    enum vb_fi_fault fault; /* why it has ended */
    struct vb_fi_rings *rings;
    struct vb_remote *remote;

    /* For progress.c. */
    struct vb_heat heat;
    uint32_t sleeps;
    uint32_t examined_at; /* its position at the last round */
    uint32_t starved_at;  /* its position when a post last found no room */
    uint32_t urged_at;    /* its position when the other end was last urged */
    uint64_t stuck_since;

    struct vb_fi_address peer;
    struct vb_node in_endpoint;
    struct vb_link *link;
    uint32_t number; /* among the initiator's channels on the link */
    uint32_t early;  /* bytes that were sent before it was accepted */
    struct vb_queue_memory memory;
    struct vb_pace pace;
    struct vb_producer out;
};

/* Whether the initiator can see, before any frame tells it, that nobody will take its requests. */
VB_INLINE bool vb_fi_peer_has_left(const struct vb_fi_channel *channel)
{
    return channel->rings &&
           ((vb_load_relaxed(&channel->rings->hindrances) & VB_FI_TARGET_CLOSED) ||
            !vb_is_alive(channel->remote->guards.presence));
}

/* Whether either end has a detour, as far as this one can tell. */
static inline bool vb_fi_has_detours(const struct vb_fi_channel *channel)
{
    return channel->detour || (channel->rings && (vb_load_relaxed(&channel->rings->hindrances) &
                                                  VB_FI_TARGET_DETOURS));
}

/*
 * How many bytes of a transfer go in one frame. In a ring the receiver copies one piece out while
 * the sender copies the next in, so a transfer needs several; but each costs a few cache misses.
 */
static inline uint64_t vb_fi_piece_size(const struct vb_fi_channel *channel, uint64_t length)
{
    if (channel->is_far)
        return VB_PAYLOAD_MAX;
    return VB_MIN(VB_MAX(vb_round_up(length / 8, 4 * VB_KIB), 4 * VB_KIB), 32 * VB_KIB);
}

void *vb_fi_channel_reserve_on_link(struct vb_fi_channel *channel, uint32_t length);

/* As vb_fi_channel_reserve(), whatever the faults of the link. */
VB_INLINE void *vb_fi_channel_reserve_at_once(struct vb_fi_channel *channel, uint32_t length)
{
    if (vb_likely(channel->out.ring))
        return vb_ring_reserve(&channel->out, length);
    return vb_fi_channel_reserve_on_link(channel, length);
}

/* As vb_fi_channel_reserve(), for one with a detour. It is pumped when it is worth trying again. */
void *vb_fi_detour_reserve(struct vb_fi_channel *channel, uint32_t length);

/* Where the next frame's payload goes, or NULL if there is no room. A commit must follow. */
VB_INLINE void *vb_fi_channel_reserve(struct vb_fi_channel *channel, uint32_t length)
{
    return vb_unlikely(channel->detour) ? vb_fi_detour_reserve(channel, length)
                                        : vb_fi_channel_reserve_at_once(channel, length);
}

void vb_fi_channel_commit_to_link(struct vb_fi_channel *channel, struct vb_fi_frame frame);

VB_INLINE void vb_fi_channel_commit(struct vb_fi_channel *channel, const struct vb_fi_frame *frame,
                                    uint32_t length)
{
    if (vb_likely(channel->out.ring)) {
        vb_ring_push(&channel->out, VB_SERVICE_FABRIC, frame, length);
        channel->unflushed = true;
    } else {
        vb_fi_channel_commit_to_link(channel, *frame);
    }
}

/*
 * Sends a piece from where it lies, if the link will do that now. The bytes must stay until the
 * peer has answered for them, or the link has been told to recall the channel's loans.
 */
bool vb_fi_channel_lend(struct vb_fi_channel *channel, struct vb_fi_frame frame,
                        struct iovec piece);

/* Sends a frame without a payload on the link, where it may overtake those in the ring. */
void vb_fi_channel_tell(struct vb_fi_channel *channel, struct vb_fi_frame frame);

/* Makes sure that the other end will look at its ring. */
VB_INLINE void vb_fi_channel_signal(struct vb_fi_channel *channel)
{
    vb_fence(); /* pairs with the one in ask_for_notice() */

    uint32_t sleep = vb_load_relaxed(&channel->out.ring->polling);

    if (vb_unlikely(sleep && sleep != channel->sleep_noticed)) {
        channel->sleep_noticed = sleep;
        vb_fi_channel_tell(channel, (struct vb_fi_frame){VB_FI_NOTICE});
    }
}

/* Follows a batch of commits, and says whether more are waiting for room or for their turn. */
void vb_fi_channel_flush(struct vb_fi_channel *channel, bool backlog);

VB_INLINE bool vb_fi_channel_has_frame(const struct vb_fi_channel *channel)
{
    return channel->in.ring && vb_ring_has_frame(&channel->in);
}

/* Acts on up to `limit` frames from the ring. */
void vb_fi_channel_drain(struct vb_fi_channel *channel, unsigned limit);

/* Hands a frame to the role, and ends the channel if that finds fault with it. */
void vb_fi_channel_deliver(struct vb_fi_channel *channel, const struct vb_fi_frame *frame,
                           const void *payload, uint32_t length);

/* Explains a malformed frame or a lack of memory, and ends the channel. */
VB_COLD void vb_fi_channel_give_up(struct vb_fi_channel *channel, enum vb_fi_fault fault);

/* Stops using the channel, and tells the peer. The fault is as for the role's `end`. */
void vb_fi_channel_end(struct vb_fi_channel *channel, enum vb_fi_fault fault);
