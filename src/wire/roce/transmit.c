/* Cutting the requests of a connection into packets, for the first time or again. */
#include "adapter/traffic.h"
#include "link/source.h"
#include "wire/directory.h"
#include "wire/roce/internal.h"
#include "wire/roce/opcodes.h"
#include "wire/roce/requester.h"
#include "wire/roce/responder.h"

/* Two bundles of the longest packets. */
#define MOST_UNASKED 30
/* With so many requests unanswered, it is their rate that counts. */
#define STREAM_DEPTH 8

enum outcome {
    SENT,
    WINDOW_IS_FULL,
    NO_ROOM,
    UNREADABLE,
};

/* A request's next packet. */
struct cutter {
    struct vb_packet packet;
    const struct vb_wqe *wqe;
    uint32_t offset;
    uint32_t length; /* that it carries or asks for */
    uint32_t psns;   /* that it takes */
    char why[VB_SENTENCE_MAX];
};

static void aim(struct cutter *cutter, const struct vb_wqe *wqe, uint32_t offset,
                const struct vb_roce_requester *roce)
{
    uint32_t mtu = roce->common.qpc->attr.path_mtu;
    /* The parts of a READ keep their bounds, since a duplicate must lie within its original. */
    uint32_t most = vb_mtu_bytes(mtu) * (wqe->opcode == IBV_WR_RDMA_READ ? roce->read_part : 1);

    cutter->wqe = wqe;
    cutter->offset = offset;
    cutter->length = VB_MIN((uint32_t)wqe->length - offset, most - (offset & (most - 1)));
    cutter->psns = vb_packets(cutter->length, mtu);
    cutter->packet.psn = vb_psn_add(wqe->psn, offset >> (7 + mtu));
    vb_roce_describe_request(&cutter->packet, wqe, offset, cutter->length);
}

static bool is_last(const struct cutter *cutter)
{
    return cutter->offset + cutter->length == cutter->wqe->length;
}

/* A burst ends only with a packet that asks for an ACK, so something always opens the window. */
static bool fits_window(const struct vb_roce_requester *roce, uint32_t psns)
{
    uint32_t on_the_way = roce->in_flight - roce->to_resend;

    return !roce->awaits_receive &&
           (roce->unasked || on_the_way == 0 || on_the_way + psns <= roce->window.size);
}

static enum outcome send_packet(struct vb_roce_requester *roce, struct cutter *cutter)
{
    struct vb_requester *requester = &roce->common;
    struct vb_packet *packet = &cutter->packet;

    if (requester->ops->is_reliable && !fits_window(roce, cutter->psns))
        return WINDOW_IS_FULL;

    void *payload = vb_roce_room(packet->opcode);

    if (vb_unlikely(!payload))
        return NO_ROOM;
    if (packet->length && !vb_requester_load(requester, cutter->wqe, cutter->offset, payload,
                                             packet->length, cutter->why))
        return UNREADABLE;
    packet->payload = payload;
    packet->asks_for_ack = requester->ops->is_reliable &&
                           (is_last(cutter) || !packet->length ||
                            roce->unasked + 1 >= VB_MIN(roce->window.size / 4, MOST_UNASKED));
    roce->unasked = packet->asks_for_ack ? 0 : roce->unasked + 1;
    vb_roce_send(packet);
    requester->has_unflushed = true;
    return SENT;
}

/* The responder serves one READ or atomic even if we were told none, for a FLUSH's sake. */
static bool has_resource(const struct vb_requester *requester, const struct vb_wqe *wqe)
{
    return !vb_roce_has_response(wqe->opcode) ||
           requester->fetches < VB_MAX(requester->qpc->attr.max_rd_atomic, 1);
}

/* Each queue pair may ask for one part, so that one with a silent peer holds up no other. */
static bool fits_buffer(const struct vb_roce_requester *roce, const struct cutter *cutter)
{
    uint32_t cost = cutter->psns * vb_buffer_cost(roce->common.qpc->attr.path_mtu);

    return !roce->reserved || !vb_roce_has_response(cutter->wqe->opcode) ||
           vb_roce_buffer.reserved + cost <= vb_roce_buffer.capacity / 2;
}

static enum vb_step note_end(struct vb_requester *requester, const struct vb_wqe *wqe)
{
    requester->sent_offset = 0;
    vb_stats_note_route(requester->sq.stats, VB_USED_ROCE);
    vb_flow_add_message(&requester->sq.stats->framed,
                        vb_wqe_traits(wqe) & VB_CARRIES_DATA ? (uint32_t)wqe->length : 0,
                        requester->qpc->attr.path_mtu);
    if (!requester->ops->is_reliable)
        return vb_requester_succeed(requester);
    requester->sq.sent++;
    return VB_GO_ON;
}

static void note_new_packet(struct vb_roce_requester *roce, const struct cutter *cutter)
{
    struct vb_requester *requester = &roce->common;

    if (requester->ops->is_reliable)
        vb_roce_note_departure(roce, cutter->psns);
    if (vb_roce_has_response(cutter->wqe->opcode)) {
        requester->fetches++;
        vb_roce_reserve(roce, (int32_t)cutter->psns);
    }
    if (vb_wqe_traits(cutter->wqe) & VB_FETCHES)
        requester->fetching += cutter->length;
    requester->psn = vb_psn_add(requester->psn, cutter->psns);
    requester->sent_offset += cutter->length;
}

static enum vb_step pause_for(struct vb_requester *requester, uint64_t nanoseconds)
{
    vb_requester_pause(requester, VB_PAUSED_FOR_ROOM, nanoseconds);
    return VB_WAIT;
}

enum vb_step vb_roce_transmit(struct vb_requester *requester, struct vb_wqe *wqe,
                              bool has_progress_lock)
{
    struct vb_roce_requester *roce = vb_roce_of(requester);
    uint32_t mtu = requester->qpc->attr.path_mtu;
    enum outcome outcome = SENT;
    struct cutter cutter;

    /* A full window is opened by a reply, which advances the requester itself. */
    if (roce->to_resend || (requester->ops->is_reliable && !fits_window(roce, 1)))
        return VB_WAIT;
    if (!has_progress_lock)
        return VB_NEED_PROGRESS_LOCK;
    if (!requester->sent_offset)
        wqe->psn = requester->psn;
    cutter.packet = vb_roce_blank(requester->qpc, vb_roce_service_of(requester->ops));
    while (has_resource(requester, wqe)) {
        if (!requester->ops->is_reliable && roce->unasked >= roce->window.size) {
            vb_window_grow(&roce->window, roce->unasked, mtu);
            return pause_for(requester, VB_BURST_GAP);
        }
        aim(&cutter, wqe, requester->sent_offset, roce);
        if (!fits_buffer(roce, &cutter) || (outcome = send_packet(roce, &cutter)) != SENT)
            break;
        note_new_packet(roce, &cutter);
        if (is_last(&cutter))
            return note_end(requester, wqe);
    }
    if (outcome == UNREADABLE)
        return vb_requester_fail_in_turn(requester, IBV_WC_LOC_PROT_ERR, cutter.why);
    return outcome == NO_ROOM ? pause_for(requester, VB_ROOM_PATIENCE) : VB_WAIT;
}

/* Then new packets wait for the next reply or poll, and share a system call, as by Nagle's rule. */
static bool is_streaming(struct vb_roce_requester *roce)
{
    const struct vb_send_queue *sq = &roce->common.sq;

    if (roce->emptyings != vb_roce_emptyings())
        roce->departed = roce->offered;
    roce->emptyings = vb_roce_emptyings();
    roce->offered = sq->sent;
    return !roce->has_gone_back && (int32_t)(roce->departed - sq->completed) >= STREAM_DEPTH;
}

void vb_roce_flush_requester(struct vb_requester *requester)
{
    requester->has_unflushed = false;
    if (!requester->ops->is_reliable && requester->wire == &vb_roce_wire)
        vb_roce_of(requester)->unasked = 0;
    if (requester->ops->is_reliable)
        vb_roce_ack_with_answer(
            vb_roce_responder_of(vb_directory_find(requester->qpc->number)->responder));
    if (!requester->ops->is_reliable || !is_streaming(vb_roce_of(requester)))
        vb_roce_flush();
    vb_source_warm();
}

static const struct vb_wqe *find_request_to_resend(struct vb_roce_requester *roce, uint32_t psn)
{
    const struct vb_send_queue *sq = &roce->common.sq;

    if ((int32_t)(roce->resend_index - sq->completed) < 0)
        roce->resend_index = sq->completed;
    for (;; roce->resend_index++) {
        const struct vb_wqe *wqe = vb_sq_at(sq, roce->resend_index);

        if (((psn - wqe->psn) & VB_PSN_MASK) <
            vb_packets((uint32_t)wqe->length, roce->common.qpc->attr.path_mtu))
            return wqe;
    }
}

/* Without room it is left to the timer, as if the packets had been lost. */
static void resend(struct vb_roce_requester *roce)
{
    struct vb_requester *requester = &roce->common;
    uint32_t mtu = requester->qpc->attr.path_mtu;
    enum outcome outcome = SENT;
    struct cutter cutter;

    cutter.packet = vb_roce_blank(requester->qpc, VB_OP_RC);
    while (roce->to_resend && outcome == SENT) {
        uint32_t psn = (requester->psn - roce->to_resend) & VB_PSN_MASK;
        const struct vb_wqe *wqe = find_request_to_resend(roce, psn);

        aim(&cutter, wqe, ((psn - wqe->psn) & VB_PSN_MASK) * vb_mtu_bytes(mtu), roce);
        if ((outcome = send_packet(roce, &cutter)) == SENT)
            roce->to_resend -= cutter.psns;
    }
    if (outcome == UNREADABLE && roce->resend_index == requester->sq.completed)
        vb_requester_fail(requester, IBV_WC_LOC_PROT_ERR, cutter.why);
}

void vb_roce_go_on(struct vb_roce_requester *roce)
{
    if (vb_unlikely(roce->to_resend) && !vb_qpc_is_offline(roce->common.qpc))
        resend(roce);
    vb_requester_advance(&roce->common, true);
}
