/* Putting frames in a ring, and making sure that somebody at the other end takes them. */
#include <sys/socket.h>

#include "base/clock.h"
#include "base/system.h"
#include "link/shm/internal.h"

/*
 * How long a frame waits for a polling thread before the peer's service thread is woken. A poller
 * that has been dependable gets longer: it was probably interrupted, a wake-up would interrupt it
 * again, and two peers can keep each other in that state.
 */
#define SHORT_GRACE (5 * VB_MICROSECOND)
#define LONG_GRACE (100 * VB_MICROSECOND)
#define FRAMES_TO_TRUST 16
#define NUDGED UINT64_MAX

static struct vb_ready_set suspects;

void vb_shm_forget_suspects(void)
{
    memset(&suspects, 0, sizeof(suspects));
}

static void ring_doorbell(const struct vb_shm_link *shm)
{
    syscall(SYS_sendto, shm->socket.fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0);
}

static void alert_peer(struct vb_shm_link *shm)
{
    struct vb_signals *signals = shm->peer_signals;

    vb_fence(); /* pairs with those in cool() and ask_to_be_rung() */
    if (vb_load_relaxed(&shm->out.ring->polling) == VB_NOT_POLLED)
        vb_ready_mark(&signals->links, shm->index_at_peer);

    /* Only the sleeper clears it: a waker that stopped half-way would silence all the others. */
    uint32_t sleep = atomic_load(&signals->sleep);

    if (vb_unlikely(sleep && sleep != shm->sleep_rung)) {
        shm->sleep_rung = sleep;
        ring_doorbell(shm);
    }
}

VB_INLINE void signal_peer(struct vb_shm_link *shm)
{
    if (vb_unlikely(!shm->peer_signals))
        return;
    if (!vb_is_leased(&shm->out.ring->polling))
        alert_peer(shm);
    if (vb_unlikely(!vb_load_relaxed(&shm->suspected))) {
        vb_store_relaxed(&shm->suspected, true);
        vb_ready_mark(&suspects, shm->link.index);
    }
}

void vb_shm_signal(struct vb_shm_link *shm)
{
    signal_peer(shm);
}

/* Under the link's lock. Returns whether it still holds frames. */
static bool nudge_if_ignored(struct vb_shm_link *shm, uint64_t now)
{
    vb_ring_refresh(&shm->out);
    if (shm->out.consumed == shm->out.produced)
        return false;

    bool trusted = shm->out.consumed - shm->nudged_position >= FRAMES_TO_TRUST;

    if (!shm->suspect_since || shm->suspect_position != shm->out.consumed) {
        shm->suspect_position = shm->out.consumed;
        shm->suspect_since = now;
    } else if (shm->suspect_since == NUDGED) {
        return false;
    } else if (now - shm->suspect_since >= (trusted ? LONG_GRACE : SHORT_GRACE)) {
        shm->nudged_position = shm->out.consumed;
        shm->suspect_since = NUDGED;
        if (shm->peer_signals && !vb_load_relaxed(&shm->peer_signals->sleep))
            ring_doorbell(shm);
    }
    return true;
}

static void examine_suspect(void *now, uint32_t index)
{
    struct vb_shm_link *shm = vb_shm_link_at(index);

    if (!shm)
        return;
    vb_lock(&shm->link.lock);
    if (nudge_if_ignored(shm, *(uint64_t *)now))
        vb_ready_mark(&suspects, index);
    else
        vb_store_relaxed(&shm->suspected, false);
    vb_unlock(&shm->link.lock);
}

bool vb_shm_has_suspects(void)
{
    return vb_ready_any(&suspects);
}

void vb_shm_nudge(void)
{
    uint64_t now = vb_now();

    vb_ready_take(&suspects, vb_links.end, examine_suspect, &now);
}

/* Asks to hear of room. Gives the room instead if it has come meanwhile. */
static void *stall(struct vb_shm_link *shm, uint32_t length)
{
    bool was_stalled = atomic_exchange(&shm->link.stalled, true);

    if (!vb_load_relaxed(&shm->out.ring->stalled)) {
        vb_store_relaxed(&shm->out.ring->stalled, 1);
        vb_fence(); /* pairs with the one in announce_room() */
    }

    void *room = vb_ring_reserve(&shm->out, length);

    if (room)
        vb_store_relaxed(&shm->link.stalled, was_stalled);
    return room;
}

VB_INLINE bool is_clear(const struct vb_link *link)
{
    return !link->closed && vb_list_is_empty(&link->backlog);
}

static VB_NOINLINE void *reserve_slowly(struct vb_link *link, bool urgent)
{
    void *payload = is_clear(link) ? stall(vb_shm_link_of(link), link->open_length) : NULL;

    return payload ? payload : vb_backlog_reserve(link, urgent);
}

void *vb_shm_reserve(struct vb_link *link, uint32_t length, bool urgent)
{
    vb_lock(&link->lock);
    link->open_length = length;

    void *payload =
        vb_likely(is_clear(link)) ? vb_ring_reserve(&vb_shm_link_of(link)->out, length) : NULL;

    return vb_likely(payload) ? payload : reserve_slowly(link, urgent);
}

void vb_shm_commit(struct vb_link *link, enum vb_service_id id, const void *header)
{
    struct vb_shm_link *shm = vb_shm_link_of(link);

    if (vb_unlikely(link->open_kept)) {
        vb_backlog_commit(link, id, header);
    } else {
        vb_ring_push(&shm->out, (uint8_t)id, header, link->open_length);
        signal_peer(shm);
    }
    vb_unlock(&link->lock);
}

void vb_shm_abandon(struct vb_link *link)
{
    vb_backlog_abandon(link);
    vb_unlock(&link->lock);
}

bool vb_shm_flush(struct vb_link *link)
{
    struct vb_shm_link *shm = vb_shm_link_of(link);

    for (const struct vb_kept_frame *frame; (frame = vb_backlog_first(link));) {
        void *room = stall(shm, frame->length);

        if (!room)
            return false;
        memcpy(room, frame->payload, frame->length);
        vb_ring_push(&shm->out, frame->service, frame->header, frame->length);
        signal_peer(shm);
        vb_backlog_pop(link);
    }
    return vb_ring_reserve(&shm->out, VB_PAYLOAD_MAX) || stall(shm, VB_PAYLOAD_MAX);
}

void vb_shm_break(struct vb_shm_link *shm)
{
    vb_lock(&shm->link.lock);
    vb_link_break(&shm->link, NULL);
    vb_unlock(&shm->link.lock);
}
