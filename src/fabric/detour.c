#include "fabric/detour.h"

#include <stdlib.h>

#include "adapter/link_faults.h"
#include "fabric/endpoint.h"
#include "fabric/progress.h"

/* More than any real link has in flight. Beyond it frames arrive early. */
#define MOST_HELD (256 * VB_MIB)
#define NEVER UINT64_MAX

struct held_frame {
    struct vb_node node;
    uint64_t arrived;
    uint64_t resending_time;
    struct vb_fi_frame frame;
    uint32_t length;
    _Alignas(uint64_t) char payload[];
};

struct vb_fi_detour {
    struct vb_fi_channel *channel;
    struct vb_link_faults faults;
    struct vb_list held;
    uint64_t held_bytes;
    struct vb_passage sending; /* of the next frame */
    uint64_t stuck_since;      /* when it began to wait for a link that is down, or 0 */
    uint64_t draws;
    struct vb_timer timer;
    uint64_t alarm; /* when that expires, or NEVER */
};

static struct held_frame *first_held(const struct vb_fi_detour *detour)
{
    return detour->held.first ? vb_container_of(detour->held.first, struct held_frame, node) : NULL;
}

static uint64_t next_draw(struct vb_fi_detour *detour)
{
    const struct vb_fi_channel *channel = detour->channel;

    return vb_draw_for(2 * channel->number + channel->role->initiates, (uint32_t)detour->draws++);
}

static void wake_at(struct vb_fi_detour *detour, uint64_t time)
{
    if (time >= detour->alarm)
        return;
    detour->alarm = time;
    vb_timer_start(&detour->timer, time - VB_MIN(time, vb_now()));
}

static uint64_t due_time(const struct vb_fi_detour *detour, const struct held_frame *held)
{
    const struct vb_way *way = &detour->faults.back;

    if (way->down_since)
        return NEVER;
    return held->arrived + way->delay + (way->losses ? held->resending_time : 0);
}

static void deliver_first(struct vb_fi_detour *detour)
{
    struct vb_fi_channel *channel = detour->channel;
    struct held_frame *held =
        vb_container_of(vb_list_take_first(&detour->held), struct held_frame, node);

    detour->held_bytes -= sizeof(*held) + held->length;

    enum vb_fi_fault fault =
        channel->fault ? VB_FI_OK
                       : channel->role->receive(channel, &held->frame, held->payload, held->length);

    if (fault)
        vb_fi_channel_give_up(channel, fault);
    free(held);
}

/* Gives when the channel is to fail, or NEVER. */
static uint64_t deadline_of(struct vb_fi_detour *detour)
{
    const struct vb_fi_channel *channel = detour->channel;
    bool is_stuck = (channel->awaited && vb_link_cut_since(&detour->faults)) ||
                    (first_held(detour) && detour->faults.back.down_since);

    detour->stuck_since = is_stuck ? detour->stuck_since ?: vb_now() : 0;
    return is_stuck ? detour->stuck_since + VB_OUTAGE_PATIENCE : NEVER;
}

void vb_fi_detour_expect(struct vb_fi_channel *channel)
{
    wake_at(channel->detour, deadline_of(channel->detour));
}

static void advance(struct vb_fi_detour *detour)
{
    struct vb_fi_channel *channel = detour->channel;

    while (first_held(detour) && due_time(detour, first_held(detour)) <= vb_now())
        deliver_first(detour);
    if (deadline_of(detour) <= vb_now())
        vb_fi_channel_end(channel, VB_FI_LINK_DOWN);
    if (channel->fault)
        return;
    if (channel->backlog)
        channel->role->pump(channel);
    channel->domain->idle_polls = 0;
    vb_fi_progress_attend(channel);
    wake_at(detour, first_held(detour) ? due_time(detour, first_held(detour)) : NEVER);
    vb_fi_detour_expect(channel);
}

static void advance_on_time(struct vb_timer *timer)
{
    struct vb_fi_detour *detour = vb_container_of(timer, struct vb_fi_detour, timer);
    struct vb_fi_channel *channel = detour->channel;

    if (!channel->endpoint)
        return;
    vb_lock(&channel->domain->lock);
    detour->alarm = NEVER;
    advance(detour);
    vb_unlock(&channel->domain->lock);
}

bool vb_fi_detour_hold(struct vb_fi_channel *channel, const struct vb_fi_frame *frame,
                       const void *payload, uint32_t length)
{
    struct vb_fi_detour *detour = channel->detour;
    const struct vb_way *way = &detour->faults.back;
    /* A datagram that is lost was never sent. */
    uint64_t resending_time =
        channel->endpoint->is_datagram ? 0 : vb_way_resending_time(way, next_draw(detour));

    if (!first_held(detour) && !way->down_since && !way->delay && !resending_time)
        return false;

    struct held_frame *held = malloc(sizeof(*held) + length);

    if (!held) {
        vb_fi_channel_give_up(channel, VB_FI_NO_MEMORY);
        return true;
    }
    *held = (struct held_frame){{0}, vb_now(), resending_time, *frame, length};
    if (length)
        memcpy(held->payload, payload, length);
    vb_list_append(&detour->held, &held->node);
    detour->held_bytes += sizeof(*held) + length;
    if (detour->held_bytes > MOST_HELD && way->down_since)
        vb_fi_channel_end(channel, VB_FI_LINK_DOWN);
    while (detour->held_bytes > MOST_HELD)
        deliver_first(detour);
    wake_at(detour, due_time(detour, first_held(detour)));
    vb_fi_detour_expect(channel);
    return true;
}

void vb_fi_detour_settle(struct vb_fi_channel *channel)
{
    while (first_held(channel->detour) && !channel->detour->faults.back.down_since)
        deliver_first(channel->detour);
}

bool vb_fi_detour_is_blocked(const struct vb_fi_channel *channel)
{
    return channel->role->initiates && channel->detour->faults.out.down_since;
}

bool vb_fi_detour_loses(struct vb_fi_channel *channel)
{
    struct vb_fi_detour *detour = channel->detour;

    return vb_fi_detour_is_blocked(channel) || vb_way_loses(&detour->faults.out, next_draw(detour));
}

/* A frame that follows a backlog has waited since that began, however late this thread comes. */
void *vb_fi_detour_reserve(struct vb_fi_channel *channel, uint32_t length)
{
    struct vb_fi_detour *detour = channel->detour;
    struct vb_way way = {.rate = detour->faults.out.rate, .meter = detour->faults.out.meter};

    if (vb_fi_detour_is_blocked(channel))
        return NULL;
    if (!way.rate || !length)
        return vb_fi_channel_reserve_at_once(channel, length);
    if (!channel->backlog && !detour->sending.meter)
        detour->sending.since = 0;

    uint64_t due = vb_way_due(&way, &detour->sending, length);
    void *room = due <= vb_now() ? vb_fi_channel_reserve_at_once(channel, length) : NULL;

    if (room)
        detour->sending.meter = 0;
    else if (due > vb_now())
        wake_at(detour, due);
    return room;
}

void vb_fi_detour_show(const struct vb_fi_channel *channel)
{
    uint32_t bit = channel->role->initiates ? VB_FI_INITIATOR_DETOURS : VB_FI_TARGET_DETOURS;

    if (channel->rings && channel->detour)
        atomic_fetch_or(&channel->rings->hindrances, bit);
    else if (channel->rings && (channel->rings->hindrances & bit))
        atomic_fetch_and(&channel->rings->hindrances, ~bit);
}

void vb_fi_detour_free(struct vb_fi_channel *channel)
{
    struct vb_fi_detour *detour = channel->detour;

    if (!detour)
        return;
    for (struct vb_node *node; (node = vb_list_take_first(&detour->held));)
        free(vb_container_of(node, struct held_frame, node));
    vb_timer_cancel(&detour->timer);
    free(detour);
    channel->detour = NULL;
}

static struct vb_ends ends_of(const struct vb_fi_channel *channel)
{
    struct vb_ends ends = {channel->endpoint->address.host, channel->peer.host};
    bool is_distant = vb_link_is_distant(channel->link);

    if (vb_host_is_wildcard(&ends.local) || (is_distant && vb_host_is_loopback(&ends.local)))
        ends.local = vb_port_of(channel->domain->device, 1)->address;
    if (vb_host_is_wildcard(&ends.remote))
        ends.remote = is_distant ? vb_link_host(channel->link) : vb_host_own();
    return ends;
}

/* The port of its domain's device that has the endpoint's address, or else the first. */
static const struct vb_port *port_of(const struct vb_fi_channel *channel)
{
    const struct vb_port *port = vb_port_for(&channel->endpoint->address.host);

    return port->device == channel->domain->device ? port : vb_port_of(channel->domain->device, 1);
}

/* What is in a ring has been reported as sent, so it is taken before anything can hold it back. */
static void begin_detour(struct vb_fi_channel *channel)
{
    vb_fi_channel_drain(channel, VB_RING_SLOTS);
    channel->detour = malloc(sizeof(*channel->detour));
    if (channel->detour)
        *channel->detour =
            (struct vb_fi_detour){channel, .timer.expire = advance_on_time, .alarm = NEVER};
}

void vb_fi_detour_review(struct vb_fi_channel *channel)
{
    struct vb_link_faults faults;
    bool is_cut_off = !channel->fault && vb_port_is_down(port_of(channel));

    if (channel->fault || (!vb_links_have_faults && !is_cut_off && !channel->detour))
        return;

    struct vb_ends ends = ends_of(channel);
    bool has_faults = vb_link_faults_between(&ends, &faults) || is_cut_off;

    if (is_cut_off)
        faults.out.down_since = faults.back.down_since = vb_now();
    if (has_faults && !channel->detour)
        begin_detour(channel);
    if (!channel->detour)
        return;
    channel->detour->faults = faults;
    advance(channel->detour);
    if (!has_faults)
        vb_fi_detour_free(channel);
    vb_fi_detour_show(channel);
}
