#include "fabric/progress.h"

#include "base/clock.h"

#define BATCH 16
#define POLLS_PER_ROUND 64
/* How long a polling thread waits for the other end before it urges that. */
#define GRACE (50 * VB_MICROSECOND)
#define TICK VB_MILLISECOND

/* It counts rounds. A few channels stay hot however quiet: waking a thread costs 30 microseconds.
 */
static const struct vb_cooling cooling = {
    .patience = VB_NEVER_COOLS, .crowd = 16, .patience_in_crowd = 1024};

static struct vb_fi_channel *hot_channel(struct vb_node *node)
{
    return vb_container_of(node, struct vb_fi_channel, heat.node);
}

/* Changes whenever this end sends or takes a frame. */
static uint32_t position(const struct vb_fi_channel *channel)
{
    return channel->out.produced + channel->in.consumed;
}

static void start_tick(struct vb_fi_domain *domain)
{
    if (domain->ticking)
        return;
    domain->ticking = true;
    domain->polls_at_tick = domain->polls;
    vb_timer_start(&domain->tick, TICK);
}

static bool has_untaken_frames(struct vb_fi_channel *channel)
{
    vb_ring_refresh(&channel->out);
    return channel->out.consumed != channel->out.produced;
}

static bool needs_urging(struct vb_fi_channel *channel)
{
    if (!channel->in.ring || !channel->out.ring || channel->urged_at == position(channel))
        return false;
    /* A backlog counts even if the ring has just been emptied: its consumer may have left since. */
    return channel->backlog || vb_load_relaxed(&channel->in.ring->stalled) ||
           ((channel->awaited || channel->starved_at == position(channel)) &&
            has_untaken_frames(channel));
}

static void urge(struct vb_fi_channel *channel)
{
    channel->urged_at = position(channel);
    vb_fi_channel_tell(channel, (struct vb_fi_frame){VB_FI_NOTICE});
}

static void ask_for_notice(struct vb_fi_channel *channel)
{
    vb_store_relaxed(&channel->in.ring->polling, ++channel->sleeps | UINT32_C(1) << 31);
    vb_fence(); /* pairs with the one in vb_fi_channel_signal() */
}

VB_INLINE void work(struct vb_fi_channel *channel, unsigned limit)
{
    if (vb_fi_channel_has_frame(channel))
        vb_fi_channel_drain(channel, limit);
    if (vb_unlikely(channel->backlog))
        channel->role->pump(channel);
}

/* Takes up to a ringful of frames. Any that come later bring a new notice. */
static void work_and_leave(struct vb_fi_channel *channel)
{
    ask_for_notice(channel);
    work(channel, VB_RING_SLOTS);
    if (needs_urging(channel))
        urge(channel);
}

static void heat(struct vb_fi_channel *channel)
{
    struct vb_fi_domain *domain = channel->domain;

    if (vb_hot_add(&domain->hot, &channel->heat) && !domain->parked)
        vb_store_relaxed(&channel->in.ring->polling, 0);
}

void vb_fi_progress_forget(struct vb_fi_channel *channel)
{
    vb_hot_remove(&channel->domain->hot, &channel->heat);
}

static void examine(struct vb_fi_channel *channel)
{
    if (channel->examined_at != position(channel)) {
        channel->examined_at = position(channel);
        vb_hot_note_busy(&channel->heat);
        channel->stuck_since = 0;
    } else if (needs_urging(channel)) {
        uint64_t now = vb_now();

        if (!channel->stuck_since)
            channel->stuck_since = now;
        else if (now - channel->stuck_since >= GRACE)
            urge(channel);
    } else if (vb_hot_note_idle(&channel->domain->hot, &channel->heat, cooling)) {
        vb_fi_progress_forget(channel);
        work_and_leave(channel);
    }
}

static VB_NOINLINE void examine_all(struct vb_fi_domain *domain)
{
    vb_list_each (node, &domain->hot.members)
        examine(hot_channel(node));
}

static VB_NOINLINE void unpark(struct vb_fi_domain *domain)
{
    domain->parked = false;
    vb_list_each (node, &domain->hot.members)
        vb_store_relaxed(&hot_channel(node)->in.ring->polling, 0);
    /* A program may wait on its descriptor without saying so. */
    if (domain->exported_descriptors)
        start_tick(domain);
}

unsigned vb_fi_poll(struct vb_fi_domain *domain)
{
    if (vb_unlikely(domain->parked) && !domain->sleepers)
        unpark(domain);
    domain->idle_polls++;
    vb_list_each (node, &domain->hot.members) {
        struct vb_fi_channel *channel = hot_channel(node);

        if (!vb_ring_has_frame(&channel->in) && !channel->backlog)
            continue;

        uint32_t before = position(channel);

        /* The sleepers count on each notice being asked for again. */
        if (vb_unlikely(domain->parked))
            work_and_leave(channel);
        else
            work(channel, BATCH);
        if (position(channel) != before)
            domain->idle_polls = 0;
    }
    if (vb_unlikely(++domain->polls % POLLS_PER_ROUND == 0))
        examine_all(domain);
    return domain->idle_polls;
}

void vb_fi_park(struct vb_fi_domain *domain)
{
    if (domain->parked)
        return;
    domain->parked = true;
    vb_list_each (node, &domain->hot.members)
        work_and_leave(hot_channel(node));
}

void vb_fi_progress_attend(struct vb_fi_channel *channel)
{
    struct vb_fi_domain *domain = channel->domain;

    if (!channel->in.ring)
        return;
    heat(channel);
    if (domain->parked) {
        work_and_leave(channel);
        return;
    }
    work(channel, VB_RING_SLOTS);
    start_tick(domain);
}

void vb_fi_progress_expect(struct vb_fi_channel *channel, bool unattended)
{
    struct vb_fi_domain *domain = channel->domain;

    if (!channel->in.ring)
        return;
    heat(channel);
    if (!domain->parked) {
        if (unattended)
            start_tick(domain);
    } else if (needs_urging(channel)) {
        urge(channel);
    }
}

void vb_fi_progress_starved(struct vb_fi_channel *channel)
{
    channel->starved_at = position(channel);
    vb_fi_progress_expect(channel, false);
}

/* Goes on for as long as anything would be left undone if the program stopped polling. */
static void tick(struct vb_timer *timer)
{
    struct vb_fi_domain *domain = vb_container_of(timer, struct vb_fi_domain, tick);

    vb_lock(&domain->lock);
    domain->ticking = false;
    if (domain->polls == domain->polls_at_tick || domain->exported_descriptors)
        vb_fi_park(domain);
    for (struct vb_node *node = domain->hot.members.first; node && !domain->parked;
         node = node->next) {
        struct vb_fi_channel *channel = hot_channel(node);

        if (channel->backlog || vb_fi_channel_has_frame(channel) || needs_urging(channel))
            start_tick(domain);
    }
    vb_unlock(&domain->lock);
}

void vb_fi_progress_init(struct vb_fi_domain *domain)
{
    domain->parked = true;
    domain->tick.expire = tick;
}
