/*
 * ACKs, NAKs and congestion notices. The requests of a batch share one ACK.
 *
 * An ACK costs as much as a small message. So once a program has answered several messages at once,
 * the next ACK is kept for its answer to take along. It leaves by itself at the next poll, or when
 * the service thread next looks.
 */
#include "adapter/counters.h"
#include "base/fork.h"
#include "wire/roce/internal.h"
#include "wire/roce/responder.h"

#define ANSWERS_TO_TRUST 8
#define NOTICE_GAP (50 * VB_MICROSECOND)

static struct {
    struct vb_list owing;
    uint64_t batch;
} acks;

static void forget_acks(void)
{
    vb_disown(acks);
}

__attribute__((constructor)) static void prepare_for_forks(void)
{
    vb_on_fork(forget_acks);
}

static struct vb_packet reply_for(const struct vb_roce_responder *roce, uint8_t opcode,
                                  uint32_t psn)
{
    struct vb_packet reply = vb_roce_blank(roce->common.executor.qpc, opcode);

    reply.psn = psn;
    reply.syndrome = VB_AETH_ACK;
    reply.msn = roce->msn;
    return reply;
}

static void pay(struct vb_roce_responder *roce)
{
    if (!roce->owing.linked)
        return;

    struct vb_packet ack = reply_for(roce, VB_OP_ACKNOWLEDGE, roce->owed_psn);

    vb_list_remove(&acks.owing, &roce->owing);
    vb_roce_send(&ack);
}

struct vb_packet vb_roce_next_reply(struct vb_roce_responder *roce, uint8_t opcode, uint32_t psn)
{
    pay(roce);
    return reply_for(roce, opcode, psn);
}

void vb_roce_owe_ack(struct vb_roce_responder *roce, uint32_t psn)
{
    if (!roce->owing.linked)
        vb_list_append(&acks.owing, &roce->owing);
    else if (vb_psn_lead(psn, roce->owed_psn) < 0)
        return;
    roce->owed_psn = psn;
}

void vb_roce_send_nak(struct vb_roce_responder *roce, uint8_t syndrome, uint32_t psn)
{
    struct vb_packet nak = vb_roce_next_reply(roce, VB_OP_ACKNOWLEDGE, psn);

    nak.syndrome = syndrome;
    vb_roce_send(&nak);
}

/* A program that sleeps for its completions is slower than an ACK. */
void vb_roce_note_message(struct vb_roce_responder *roce)
{
    if (roce->received_in || roce->common.executor.receive.cq->ibv.channel)
        roce->answers = 0;
    roce->received_in = acks.batch;
}

void vb_roce_ack_with_answer(struct vb_roce_responder *roce)
{
    if (roce->received_in)
        roce->answers =
            roce->received_in == acks.batch ? VB_MIN(roce->answers + 1, ANSWERS_TO_TRUST) : 0;
    roce->received_in = 0;
    pay(roce);
}

void vb_roce_begin_batch(void)
{
    acks.batch++;
}

void vb_roce_send_acks(bool may_keep)
{
    vb_list_each (node, &acks.owing) {
        struct vb_roce_responder *roce = vb_container_of(node, struct vb_roce_responder, owing);

        if (!may_keep || roce->answers < ANSWERS_TO_TRUST || roce->received_in != acks.batch)
            pay(roce);
    }
}

void vb_roce_send_notice(struct vb_roce_responder *roce)
{
    const struct vb_qpc *qpc = roce->common.executor.qpc;
    uint64_t now = vb_now();

    if (now - roce->last_notice < NOTICE_GAP)
        return;

    struct vb_packet notice = vb_roce_blank(qpc, VB_OP_CNP);

    roce->last_notice = now;
    vb_count_error(qpc->port, VB_COUNT_CNPS_SENT);
    vb_roce_send(&notice);
}
