#include "fabric/channel.h"

#include "fabric/detour.h"
#include "fabric/progress.h"

#define EARLY_MAX (256 * VB_KIB)

static void address_frame(const struct vb_fi_channel *channel, struct vb_fi_frame *frame)
{
    frame->from_initiator = channel->role->initiates;
    frame->channel = channel->number;
}

/*
 * A far link has no room until it is connected. If the first frames waited for that, an inject to a
 * host that cannot be reached would be told to try again for ever, and never fail.
 */
void *vb_fi_channel_reserve_on_link(struct vb_fi_channel *channel, uint32_t length)
{
    bool is_early = !channel->is_accepted && channel->early < EARLY_MAX;

    if (is_early)
        channel->early += VB_HEADER_SIZE + length;
    return channel->fault ? NULL : vb_link_reserve(channel->link, length, is_early);
}

void vb_fi_channel_commit_to_link(struct vb_fi_channel *channel, struct vb_fi_frame frame)
{
    address_frame(channel, &frame);
    vb_link_commit(channel->link, VB_SERVICE_FABRIC, &frame);
}

bool vb_fi_channel_lend(struct vb_fi_channel *channel, struct vb_fi_frame frame, struct iovec piece)
{
    struct vb_loan loan = {piece.iov_base, (uint32_t)piece.iov_len, .lender = channel};

    if (loan.length < VB_LOAN_MIN || channel->detour ||
        !vb_link_begin_loan(channel->link, loan.length, false))
        return false;
    address_frame(channel, &frame);
    vb_link_lend(channel->link, VB_SERVICE_FABRIC, &frame, &loan);
    return true;
}

void vb_fi_channel_tell(struct vb_fi_channel *channel, struct vb_fi_frame frame)
{
    address_frame(channel, &frame);
    vb_link_send(channel->link, VB_SERVICE_FABRIC, &frame, NULL, 0);
}

void vb_fi_channel_flush(struct vb_fi_channel *channel, bool backlog)
{
    struct vb_ring *ring = channel->out.ring;

    if (ring && backlog != channel->stalled) {
        channel->stalled = backlog;
        vb_store_relaxed(&ring->stalled, backlog);
        channel->unflushed |= backlog;
    }
    channel->backlog = backlog;
    if (ring && channel->unflushed)
        vb_fi_channel_signal(channel);
    channel->unflushed = false;
}

void vb_fi_channel_give_up(struct vb_fi_channel *channel, enum vb_fi_fault fault)
{
    vb_explain("the exchange with %s of %s was ended: %s", vb_fi_spell(&channel->peer),
               vb_link_peer(channel->link),
               fault == VB_FI_BAD_FRAME ? "it sent a malformed frame" : "there is no memory");
    vb_fi_channel_end(channel, fault);
}

void vb_fi_channel_deliver(struct vb_fi_channel *channel, const struct vb_fi_frame *frame,
                           const void *payload, uint32_t length)
{
    if (vb_unlikely(channel->detour) && vb_fi_detour_hold(channel, frame, payload, length))
        return;

    enum vb_fi_fault fault = channel->role->receive(channel, frame, payload, length);

    if (vb_unlikely(fault))
        vb_fi_channel_give_up(channel, fault);
}

void vb_fi_channel_drain(struct vb_fi_channel *channel, unsigned limit)
{
    struct vb_ring_frame frame;

    for (; limit && vb_fi_channel_has_frame(channel); limit--) {
        if (vb_likely(vb_ring_read(&channel->in, &frame)))
            vb_fi_channel_deliver(channel, (const struct vb_fi_frame *)frame.header, frame.payload,
                                  frame.length);
        else
            vb_fi_channel_give_up(channel, VB_FI_BAD_FRAME);
        if (vb_likely(channel->in.ring))
            vb_ring_pop(&channel->in);
    }
}

void vb_fi_channel_end(struct vb_fi_channel *channel, enum vb_fi_fault fault)
{
    if (channel->fault)
        return;
    channel->fault = fault ? fault : VB_FI_PEER_CLOSED;
    if (channel->rings && !channel->role->initiates)
        atomic_fetch_or(&channel->rings->hindrances, VB_FI_TARGET_CLOSED);
    vb_fi_progress_forget(channel);
    channel->in.ring = channel->out.ring = NULL;
    channel->rings = NULL;
    channel->remote = NULL;
    channel->role->end(channel, fault);
    channel->backlog = false;
    vb_fi_channel_tell(channel, (struct vb_fi_frame){VB_FI_BYE, .status = (uint8_t)channel->fault});
}
