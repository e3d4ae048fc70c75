/*
 * Taking frames from rings. The hot ones are polled directly, so that a frame costs one cache line.
 * The others are found through the ready set.
 */
#include <stdio.h>

#include "link/shm/internal.h"

#define HOT_MAX 4
#define POLLS_TO_COOL 4096
/* A batch ends with acknowledgements, which the sender should have before its ring runs dry. */
#define BATCH_FRAMES 16
#define BATCH_BYTES (VB_RING_BULK / 4)

/* Cooling may cost a membarrier, so a crowd is kept out instead of being thinned. */
static const struct vb_cooling cooling = {POLLS_TO_COOL, HOT_MAX, POLLS_TO_COOL};

struct vb_hot_set vb_hot_rings;

/* What one look at the cold rings has come to. */
struct sweep {
    unsigned frames;
    bool *deferred;
};

static struct vb_ready_set *own_ready_set(void)
{
    return &vb_signals_of(vb_tables)->links;
}

static struct vb_shm_link *hot_link(struct vb_node *node)
{
    return vb_container_of(node, struct vb_shm_link, heat.node);
}

static void heat(struct vb_shm_link *shm)
{
    if (vb_hot_count(&vb_hot_rings) < HOT_MAX && vb_hot_add(&vb_hot_rings, &shm->heat))
        vb_store_relaxed(&shm->in.ring->polling, VB_POLLED);
}

static void cool(struct vb_shm_link *shm)
{
    if (!vb_hot_remove(&vb_hot_rings, &shm->heat))
        return;
    vb_lease_end(&shm->lease, &shm->in.ring->polling);
    vb_store_relaxed(&shm->in.ring->polling, VB_NOT_POLLED);
    /* The peer may have signalled just before, without a mark. This is also the fence for that. */
    vb_ready_mark(own_ready_set(), shm->link.index);
}

void vb_shm_rest(void)
{
    vb_list_each (node, &vb_hot_rings.members)
        vb_lease_end(&hot_link(node)->lease, &hot_link(node)->in.ring->polling);
}

static void stop_listening(struct vb_shm_link *shm)
{
    cool(shm);
    shm->in.ring = NULL;
}

static VB_COLD void refuse_garbage(struct vb_shm_link *shm)
{
    snprintf(shm->link.loss, sizeof(shm->link.loss), "process %d sent a malformed frame",
             shm->link.pid);
    vb_explain("a connection was closed: %s", shm->link.loss);
    stop_listening(shm);
    vb_shm_break(shm);
}

/* A peer that waits for room has filled most of the ring, so one look for each quarter finds it. */
static void announce_room(struct vb_shm_link *shm, unsigned frames, uint32_t bytes)
{
    shm->freed += frames * (VB_RING_BULK / VB_RING_SLOTS) + bytes;
    if (shm->freed < VB_RING_BULK / 4)
        return;
    shm->freed = 0;
    vb_fence(); /* pairs with the one in stall() */
    if (vb_likely(!vb_load_relaxed(&shm->in.ring->stalled)))
        return;
    vb_store_relaxed(&shm->in.ring->stalled, 0);
    vb_lock(&shm->link.lock);
    vb_shm_signal(shm);
    vb_unlock(&shm->link.lock);
}

static unsigned receive_batch(struct vb_shm_link *shm, bool *deferred)
{
    unsigned frames = 0;
    uint32_t bytes = 0;
    struct vb_ring_frame frame;

    shm->link.deferred = false;
    while (frames < BATCH_FRAMES && bytes < BATCH_BYTES && vb_ring_has_frame(&shm->in)) {
        if (vb_unlikely(!vb_ring_read(&shm->in, &frame))) {
            refuse_garbage(shm);
            break;
        }
        if (vb_likely(vb_services[frame.service]))
            vb_services[frame.service]->receive(&shm->link, frame.header, frame.payload,
                                                frame.length);
        if (vb_unlikely(shm->link.deferred)) {
            *deferred = true;
            break;
        }
        vb_ring_pop(&shm->in);
        frames++;
        bytes += frame.length;
    }
    if (frames && shm->in.ring)
        announce_room(shm, frames, bytes);
    if (frames)
        vb_link_end_batch(&shm->link);
    return frames;
}

VB_INLINE unsigned attend(struct vb_shm_link *shm, bool *deferred)
{
    unsigned frames = vb_ring_has_frame(&shm->in) ? receive_batch(shm, deferred) : 0;

    if (vb_unlikely(vb_load_relaxed(&shm->link.stalled)))
        vb_link_resume(&shm->link);
    return frames;
}

static void attend_marked(void *context, uint32_t index)
{
    struct sweep *sweep = context;
    struct vb_shm_link *shm = vb_shm_link_at(index);

    if (!shm || !shm->in.ring || vb_is_hot(&shm->heat))
        return;

    unsigned frames = attend(shm, sweep->deferred);

    sweep->frames += frames;
    if (frames && shm->in.ring)
        heat(shm);
    if (!vb_is_hot(&shm->heat) && shm->in.ring && vb_ring_has_frame(&shm->in))
        vb_ready_mark(own_ready_set(), index);
}

static VB_NOINLINE unsigned attend_cold(bool *deferred)
{
    struct sweep sweep = {.deferred = deferred};

    vb_ready_take(own_ready_set(), vb_links.end, attend_marked, &sweep);
    return sweep.frames;
}

unsigned vb_shm_receive(bool *deferred)
{
    unsigned total = 0;

    vb_list_each (node, &vb_hot_rings.members) {
        struct vb_shm_link *shm = hot_link(node);
        unsigned frames = attend(shm, deferred);

        if (frames) {
            total += frames;
            vb_hot_note_busy(&shm->heat);
            if (vb_is_hot(&shm->heat) && vb_service_is_near())
                vb_lease_earn(&shm->lease, &shm->in.ring->polling, frames);
        } else if (vb_unlikely(vb_hot_note_idle(&vb_hot_rings, &shm->heat, cooling))) {
            cool(shm);
        }
    }
    return vb_unlikely(vb_ready_any(own_ready_set())) ? total + attend_cold(deferred) : total;
}

void vb_shm_stop_receiving(struct vb_shm_link *shm)
{
    bool deferred;

    shm->link.draining = true;
    /* Bounded, in case the peer has closed its socket and goes on writing. */
    for (unsigned batch = 0; batch < VB_RING_SLOTS && shm->in.ring; batch++) {
        if (receive_batch(shm, &deferred) == 0)
            break;
    }
    stop_listening(shm);
}
