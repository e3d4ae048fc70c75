/*
 * Taking frames from links. A few busy links are hot: their rings are polled directly, so that a
 * frame costs one cache line. The others are found through the ready set.
 */
#include <stdio.h>

#include "link/net/network.h"

#define HOT_MAX 4
#define POLLS_TO_COOL 4096
/* A batch ends with acknowledgements, which the sender should have before its ring runs dry. */
#define BATCH_FRAMES 16
#define BATCH_BYTES (VB_RING_BULK / 4)

static struct activity {
    _Atomic uint32_t hot_count;
    struct vb_link *hot[HOT_MAX];
    bool deferred;
} activity;

void vb_links_forget_activity(void)
{
    activity = (struct activity){0};
}

static struct vb_ready_set *own_ready_set(void)
{
    return &vb_signals_of(vb_tables)->links;
}

bool vb_links_are_active(void)
{
    return vb_load_relaxed(&activity.hot_count) || vb_ready_any(own_ready_set()) ||
           vb_load_relaxed(&vb_active_streams);
}

bool vb_links_were_deferred(void)
{
    return activity.deferred;
}

bool vb_link_defer(struct vb_link *link)
{
    link->deferred = !link->draining;
    return link->deferred;
}

bool vb_link_has_deferred(const struct vb_link *link)
{
    return link->deferred;
}

static void cool(struct vb_link *link)
{
    uint32_t last = vb_load_relaxed(&activity.hot_count) - 1;
    uint32_t place = 0;

    while (activity.hot[place] != link)
        place++;
    activity.hot[place] = activity.hot[last];
    vb_store_relaxed(&activity.hot_count, last);
    link->hot = false;
    vb_lease_end(&link->lease, &link->in.ring->polling);
    vb_store_relaxed(&link->in.ring->polling, VB_NOT_POLLED);
    /* The peer may have signalled just before, without a mark. This is also the fence for that. */
    vb_ready_mark(own_ready_set(), link->index);
}

void vb_links_end_leases(void)
{
    for (uint32_t place = 0; place < vb_load_relaxed(&activity.hot_count); place++)
        vb_lease_end(&activity.hot[place]->lease, &activity.hot[place]->in.ring->polling);
}

static void heat(struct vb_link *link)
{
    uint32_t count = vb_load_relaxed(&activity.hot_count);

    if (count == HOT_MAX)
        return;
    activity.hot[count] = link;
    vb_store_relaxed(&activity.hot_count, count + 1);
    link->hot = true;
    link->idle_polls = 0;
    vb_store_relaxed(&link->in.ring->polling, VB_POLLED);
}

static void stop_listening(struct vb_link *link)
{
    if (link->hot)
        cool(link);
    link->in.ring = NULL;
}

static VB_COLD void refuse_garbage(struct vb_link *link)
{
    snprintf(link->loss, sizeof(link->loss), "process %d sent a malformed frame", link->pid);
    vb_explain("a connection was closed: %s", link->loss);
    stop_listening(link);
    vb_lock(&link->lock);
    vb_link_break(link);
    vb_unlock(&link->lock);
}

/* A peer that waits for room has filled most of the ring, so one look for each quarter finds it. */
static void announce_room(struct vb_link *link, unsigned frames, uint32_t bytes)
{
    link->freed += frames * (VB_RING_BULK / VB_RING_SLOTS) + bytes;
    if (link->freed < VB_RING_BULK / 4)
        return;
    link->freed = 0;
    vb_fence(); /* pairs with the one in stall() */
    if (vb_likely(!vb_load_relaxed(&link->in.ring->stalled)))
        return;
    vb_store_relaxed(&link->in.ring->stalled, 0);
    vb_lock(&link->lock);
    vb_link_signal(link);
    vb_unlock(&link->lock);
}

void vb_link_end_batch(struct vb_link *link)
{
    for (unsigned id = 0; id < VB_SERVICE_COUNT; id++) {
        if (vb_services[id] && vb_services[id]->end_batch)
            vb_services[id]->end_batch(link);
    }
}

static unsigned receive_batch(struct vb_link *link)
{
    unsigned frames = 0;
    uint32_t bytes = 0;
    struct vb_ring_frame frame;

    link->deferred = false;
    while (frames < BATCH_FRAMES && bytes < BATCH_BYTES && vb_ring_has_frame(&link->in)) {
        if (vb_unlikely(!vb_ring_read(&link->in, &frame))) {
            refuse_garbage(link);
            break;
        }
        if (vb_likely(vb_services[frame.service]))
            vb_services[frame.service]->receive(link, frame.header, frame.payload, frame.length);
        if (vb_unlikely(link->deferred)) {
            activity.deferred = true;
            break;
        }
        vb_ring_pop(&link->in);
        frames++;
        bytes += frame.length;
    }
    if (frames && link->in.ring)
        announce_room(link, frames, bytes);
    if (frames)
        vb_link_end_batch(link);
    return frames;
}

VB_INLINE unsigned attend(struct vb_link *link)
{
    unsigned frames = vb_ring_has_frame(&link->in) ? receive_batch(link) : 0;

    if (vb_unlikely(vb_load_relaxed(&link->stalled)))
        vb_link_resume(link);
    return frames;
}

static void attend_marked(void *total, uint32_t index)
{
    struct vb_link *link = vb_table_get(&vb_links, index);

    if (!link || !link->in.ring || link->hot)
        return;

    unsigned frames = attend(link);

    *(unsigned *)total += frames;
    if (frames && link->in.ring)
        heat(link);
    if (!link->hot && link->in.ring && vb_ring_has_frame(&link->in))
        vb_ready_mark(own_ready_set(), index);
}

unsigned vb_links_receive(enum vb_reader reader)
{
    unsigned total = 0;

    activity.deferred = false;
    /* Backwards, since cooling a link moves the last one into its place. */
    for (uint32_t place = vb_load_relaxed(&activity.hot_count); place-- > 0;) {
        struct vb_link *link = activity.hot[place];
        unsigned frames = attend(link);

        total += frames;
        if (frames && link->hot && !vb_load_relaxed(&vb_signals_of(vb_tables)->sleep))
            vb_lease_earn(&link->lease, &link->in.ring->polling, frames);
        link->idle_polls = frames ? 0 : link->idle_polls + 1;
        if (vb_unlikely(link->idle_polls >= POLLS_TO_COOL && link->hot))
            cool(link);
    }
    if (vb_unlikely(vb_ready_any(own_ready_set())))
        vb_ready_take(own_ready_set(), vb_links.end, attend_marked, &total);
    if (vb_unlikely(vb_load_relaxed(&vb_active_streams)))
        total += vb_streams_receive(reader, &activity.deferred);
    return total;
}

void vb_link_stop_receiving(struct vb_link *link)
{
    link->draining = true;
    /* Bounded, in case the peer has closed its socket and goes on writing. */
    for (unsigned batch = 0; batch < VB_RING_SLOTS && link->in.ring; batch++) {
        if (receive_batch(link) == 0)
            break;
    }
    stop_listening(link);
}
