/*
 * The order of the requests that come: duplicates, gaps, and those that must wait their turn.
 *
 * A gap is more often reordering than loss, and a NAK has everything behind it sent again.
 * Soft-RoCE then repeats its fast registrations too, and fails. So a gap is given a moment to fill,
 * unless packets have lately been lost.
 */
#include <stdlib.h>

#include "adapter/counters.h"
#include "wire/roce/opcodes.h"
#include "wire/roce/requester.h"
#include "wire/roce/responder.h"

/* No requester has so many packets in flight, so it never had the expected PSN. */
#define IMPLAUSIBLE_LEAD 65536
#define GAP_PATIENCE (10 * VB_MILLISECOND)
#define LOSS_MEMORY (10 * VB_SECOND)

struct waiting_request {
    struct vb_node node;
    struct vb_packet packet;
    char payload[];
};

/* UC takes any PSN at the start of a message, and drops a message that has a gap. */
static void take_unreliable(struct vb_roce_responder *roce, const struct vb_packet *packet)
{
    bool begins = vb_opcode_traits(packet->opcode) & VB_BEGINS;

    if (roce->incoming.is_under_way && (begins || packet->psn != vb_roce_expected_psn(roce))) {
        roce->incoming.is_under_way = false;
        vb_qpc_explain(roce->common.executor.qpc,
                       "a message from QP %#x was dropped: its packet with PSN %#x was lost",
                       roce->common.peer, vb_roce_expected_psn(roce));
    }
    if (begins)
        vb_store_relaxed(roce->common.psn, packet->psn);
    if (begins || roce->incoming.is_under_way)
        vb_roce_execute(roce, packet);
}

/* An ACK must not pass over a response that is still to be asked for again. */
static void take_duplicate(struct vb_roce_responder *roce, const struct vb_packet *packet)
{
    bool precedes_response =
        roce->has_responded && vb_psn_lead(roce->responded_psn, packet->psn) > 0;

    roce->last_loss = vb_now();
    vb_count_error(roce->common.executor.qpc->port, VB_COUNT_DUPLICATES);
    if (vb_roce_has_response(vb_roce_work_of(packet->opcode)))
        vb_roce_respond(roce, packet);
    else
        vb_roce_owe_ack(roce, precedes_response
                                  ? packet->psn
                                  : vb_psn_add(vb_roce_expected_psn(roce), VB_PSN_MASK));
}

static int32_t lead_of(const struct vb_roce_responder *roce, const struct vb_packet *packet)
{
    return vb_psn_lead(packet->psn, vb_roce_expected_psn(roce));
}

static bool is_busy(const struct vb_roce_responder *roce)
{
    return roce->reading.is_under_way || roce->flush;
}

static struct waiting_request *waiting_at(struct vb_node *node)
{
    return vb_container_of(node, struct waiting_request, node);
}

static struct waiting_request *take_first(struct vb_roce_responder *roce)
{
    roce->waiting_count--;
    return waiting_at(vb_list_take_first(&roce->waiting));
}

static void drop_waiting(struct vb_roce_responder *roce)
{
    vb_timer_cancel(&roce->gap_timer);
    while (roce->waiting_count)
        free(take_first(roce));
}

/* One that cannot be kept counts as lost. */
static void make_wait(struct vb_roce_responder *roce, const struct vb_packet *packet)
{
    struct waiting_request *kept =
        roce->waiting_count < VB_WINDOW_MOST ? malloc(sizeof(*kept) + packet->length) : NULL;
    struct vb_node *previous = roce->waiting.last;

    if (!kept)
        return;
    kept->packet = *packet;
    kept->packet.payload = memcpy(kept->payload, packet->payload, packet->length);
    while (previous && vb_psn_lead(waiting_at(previous)->packet.psn, packet->psn) > 0)
        previous = previous->previous;
    vb_list_insert_after(&roce->waiting, previous, &kept->node);
    roce->waiting_count++;
}

static void report_gap(struct vb_roce_responder *roce)
{
    drop_waiting(roce);
    if (roce->has_sent_nak)
        return;
    roce->has_sent_nak = true;
    roce->last_loss = vb_now();
    vb_count_error(roce->common.executor.qpc->port, VB_COUNT_SEQUENCE_NAKS_SENT);
    vb_roce_send_nak(roce, VB_AETH_SEQUENCE_ERROR, vb_roce_expected_psn(roce));
}

static void give_up_on_gap(struct vb_timer *timer)
{
    struct vb_roce_responder *roce = vb_container_of(timer, struct vb_roce_responder, gap_timer);
    struct vb_qpc *qpc = roce->common.executor.qpc;
    uint32_t expected = vb_roce_expected_psn(roce);

    /* It may be this process that has been off its core. */
    vb_roce_catch_up();
    vb_lock(&qpc->lock);
    if (!vb_qpc_responds(qpc) || vb_qpc_is_offline(qpc))
        drop_waiting(roce);
    else if (roce->waiting_count && !is_busy(roce) && vb_roce_expected_psn(roce) == expected)
        report_gap(roce);
    vb_unlock(&qpc->lock);
    vb_roce_flush();
}

static void mind_gap(struct vb_roce_responder *roce)
{
    roce->gap_timer.expire = give_up_on_gap;
    if (roce->has_sent_nak || (roce->last_loss && vb_now() < roce->last_loss + LOSS_MEMORY))
        report_gap(roce);
    else if (!roce->gap_timer.node.linked)
        vb_timer_start(&roce->gap_timer, GAP_PATIENCE);
}

/* It is not ahead of the expected PSN. */
static void take_in_turn(struct vb_roce_responder *roce, const struct vb_packet *packet)
{
    if (vb_likely(lead_of(roce, packet) == 0))
        vb_roce_execute(roce, packet);
    else
        take_duplicate(roce, packet);
}

void vb_roce_take_waiting(struct vb_roce_responder *roce)
{
    while (roce->waiting_count && !is_busy(roce)) {
        if (lead_of(roce, &waiting_at(roce->waiting.first)->packet) > 0) {
            mind_gap(roce);
            return;
        }

        struct waiting_request *kept = take_first(roce);

        vb_timer_cancel(&roce->gap_timer);
        if (vb_qpc_responds(roce->common.executor.qpc))
            take_in_turn(roce, &kept->packet);
        free(kept);
    }
}

/* Whether the requester has gone back into the READ that is under way, or further. */
static bool reads_again(const struct vb_roce_responder *roce, const struct vb_packet *packet)
{
    return roce->reading.is_under_way && packet->opcode == VB_OP_READ_REQUEST &&
           vb_psn_lead(packet->psn, roce->reading.psn) <= 0;
}

static VB_COLD void take_out_of_turn(struct vb_roce_responder *roce, const struct vb_packet *packet)
{
    int32_t lead = lead_of(roce, packet);

    if (!roce->common.was_contacted && (lead < 0 || lead > IMPLAUSIBLE_LEAD))
        vb_qpc_explain(roce->common.executor.qpc,
                       "a request from QP %#x was dropped: the PSNs differ, since the QP expects "
                       "%#x (rq_psn) and was sent %#x (sq_psn)",
                       roce->common.peer, vb_roce_expected_psn(roce), packet->psn);
    if (reads_again(roce, packet)) {
        vb_roce_stop_responding(roce);
        drop_waiting(roce);
    }
    if (!is_busy(roce) && lead <= 0)
        take_in_turn(roce, packet);
    else if (is_busy(roce) || !roce->has_sent_nak)
        make_wait(roce, packet);
    vb_roce_take_waiting(roce);
}

void vb_roce_take_request(struct vb_roce_responder *roce, const struct vb_packet *request)
{
    if (!roce->common.ops->is_reliable)
        take_unreliable(roce, request);
    else if (vb_likely(lead_of(roce, request) == 0 && !is_busy(roce) && !roce->waiting_count))
        vb_roce_execute(roce, request);
    else
        take_out_of_turn(roce, request);
}

void vb_roce_reset(struct vb_responder *responder)
{
    struct vb_roce_responder *roce = vb_roce_responder_of(responder);

    vb_roce_stop_responding(roce);
    drop_waiting(roce);
    vb_roce_ack_with_answer(roce);
    vb_roce_flush();
}
