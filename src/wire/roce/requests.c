/* Executing the requests whose turn has come, and placing the SENDs and WRITEs among them. */
#include "adapter/counters.h"
#include "adapter/traffic.h"
#include "wire/roce/opcodes.h"
#include "wire/roce/responder.h"

/* If the packet that asks for an ACK is lost with the rest of a burst, its sender would time out.
 */
#define MOST_UNACKNOWLEDGED 32

#define refuse(job, ...) vb_job_refuse(job, VB_NAK_INVALID_REQUEST, __VA_ARGS__)

void vb_roce_move_psn(struct vb_roce_responder *roce, uint32_t count)
{
    vb_store_relaxed(roce->common.psn, vb_psn_add(vb_roce_expected_psn(roce), count));
}

void vb_roce_begin_job(struct vb_roce_responder *roce, struct vb_job *job, uint32_t opcode,
                       const struct vb_roce_message *message)
{
    job->executor = &roce->common.executor;
    job->opcode = opcode;
    job->source = roce->common.peer;
    job->key = message->key;
    job->address = message->address;
    job->is_last = true;
    job->is_reliable = roce->common.ops->is_reliable;
    job->receive_status = IBV_WC_SUCCESS;
}

VB_COLD void vb_roce_turn_down(struct vb_roce_responder *roce, const struct vb_job *job,
                               enum vb_syndrome syndrome, uint32_t psn)
{
    struct vb_qpc *qpc = roce->common.executor.qpc;
    uint8_t aeth = vb_roce_aeth_of(syndrome);

    if (syndrome == VB_NAK_REMOTE_ACCESS)
        vb_count_error(qpc->port, VB_COUNT_REFUSED_ACCESSES);
    if (!job->is_reliable) {
        roce->incoming.is_under_way = false;
        if (!vb_job_fail_receive(job, syndrome))
            vb_qpc_explain(qpc, "%s from QP %#x was dropped: %s", vb_opcode_name(job->opcode),
                           job->source, job->why);
        return;
    }
    roce->has_sent_nak = true;
    if (aeth)
        vb_roce_send_nak(roce, aeth | (syndrome == VB_RNR_NAK ? qpc->attr.min_rnr_timer % 32 : 0),
                         psn);
    /* Before the program can learn of the failure, and exit. */
    vb_roce_flush();
    if (!vb_job_fail_receive(job, syndrome))
        vb_job_fail_responder(job, syndrome);
}

/* Describes the piece in the job. */
static enum vb_syndrome check_form(const struct vb_roce_responder *roce,
                                   const struct vb_packet *packet, struct vb_job *job)
{
    const struct vb_roce_message *message = &roce->incoming;
    uint32_t mtu = vb_mtu_bytes(job->executor->qpc->attr.path_mtu);
    uint64_t end = (uint64_t)message->offset + packet->length;

    if (vb_unlikely(job->is_last ? packet->length > mtu : packet->length != mtu))
        return refuse(job, "a packet of it has %u bytes, and path_mtu is %u at QP %#x",
                      packet->length, mtu, job->executor->qpc->number);
    if (vb_unlikely(VB_MAX(end, message->length) > VB_MAX_MESSAGE))
        return refuse(job, "it is longer than any message may be");
    if (message->is_write &&
        vb_unlikely(job->is_last ? end != message->length : end >= message->length))
        return refuse(job, "its packets do not have the %u bytes that it announced",
                      message->length);
    /* A SEND does not announce its length. */
    job->piece = (struct vb_piece){message->is_write ? message->length : (uint32_t)end,
                                   message->offset, packet->length};
    return VB_ACK;
}

static void note_placement(struct vb_roce_responder *roce, const struct vb_packet *packet,
                           const struct vb_job *job)
{
    roce->incoming.offset += packet->length;
    roce->incoming.is_under_way = !job->is_last;
    roce->msn += job->is_last;
    vb_roce_move_psn(roce, 1);
    vb_flow_add(&vb_traffic(job->executor->qpc->port)->received, 1, packet->length);
    if (!job->is_reliable)
        return;
    if (packet->asks_for_ack || job->is_last || ++roce->unacknowledged == MOST_UNACKNOWLEDGED) {
        roce->unacknowledged = 0;
        vb_roce_owe_ack(roce, packet->psn);
    }
    if (job->is_last && (job->operation->traits & VB_TAKES_RECEIVE))
        vb_roce_note_message(roce);
}

/* A packet of a SEND or a WRITE, which follows the one before. */
static void place(struct vb_roce_responder *roce, const struct vb_packet *packet, uint32_t opcode)
{
    const struct vb_operation *operation = &vb_operations[opcode];
    uint32_t traits = vb_opcode_traits(packet->opcode);
    struct vb_job job;

    if (traits & VB_BEGINS)
        roce->incoming = (struct vb_roce_message){.is_write = operation->right != 0,
                                                  .key = packet->rkey,
                                                  .address = packet->address,
                                                  .length = packet->dma_length};
    vb_roce_begin_job(roce, &job, opcode, &roce->incoming);
    job.is_last = traits & VB_ENDS;
    job.is_solicited = packet->is_solicited;
    job.immediate =
        operation->traits & VB_IMMEDIATE ? htobe32(packet->immediate) : packet->immediate;
    job.payload = (struct vb_payload){packet->payload};

    enum vb_syndrome syndrome = check_form(roce, packet, &job);

    if (vb_unlikely(syndrome || (syndrome = vb_job_admit(&job)) || (syndrome = vb_job_store(&job))))
        vb_roce_turn_down(roce, &job, syndrome, packet->psn);
    else
        note_placement(roce, packet, &job);
}

/* Whether it may come after the packet before it. */
static bool follows_on(const struct vb_roce_responder *roce, const struct vb_packet *packet,
                       uint32_t opcode)
{
    if (vb_opcode_traits(packet->opcode) & VB_BEGINS)
        return !roce->incoming.is_under_way;
    return roce->incoming.is_under_way &&
           roce->incoming.is_write == (vb_operations[opcode].right != 0);
}

void vb_roce_execute(struct vb_roce_responder *roce, const struct vb_packet *packet)
{
    uint32_t opcode = vb_roce_work_of(packet->opcode);
    struct vb_job job;

    roce->has_sent_nak = false;
    if (vb_unlikely(!roce->common.was_contacted))
        vb_responder_note_contact(&roce->common);
    if (vb_unlikely(!follows_on(roce, packet, opcode))) {
        vb_roce_begin_job(roce, &job, opcode, &roce->incoming);
        vb_roce_turn_down(
            roce, &job,
            refuse(&job, "its opcode %#x cannot follow the packet before it", packet->opcode),
            packet->psn);
    } else if (vb_roce_has_response(opcode)) {
        vb_roce_respond(roce, packet);
    } else {
        place(roce, packet, opcode);
    }
}
