/* READs, atomics, FLUSHes and ATOMIC WRITEs, and their duplicates. */
#include <stdlib.h>

#include "adapter/traffic.h"
#include "wire/roce/internal.h"
#include "wire/roce/opcodes.h"
#include "wire/roce/responder.h"

struct vb_roce_flush {
    struct vb_roce_responder *roce; /* NULL once that has been reset */
};

static struct vb_roce_message message_of(const struct vb_packet *request)
{
    return (struct vb_roce_message){.psn = request->psn,
                                    .key = request->rkey,
                                    .address = request->address,
                                    .length = request->dma_length};
}

static bool is_new(const struct vb_roce_responder *roce, uint32_t psn)
{
    return psn == vb_roce_expected_psn(roce);
}

static void note_execution(struct vb_roce_responder *roce, uint32_t psns)
{
    roce->has_responded = true;
    roce->responded_psn = vb_roce_expected_psn(roce);
    roce->msn++;
    vb_roce_move_psn(roce, psns);
    vb_flow_add(&vb_traffic(roce->common.executor.qpc->port)->received, 1, 0);
}

/*
 * The requester may have had its answer long ago, and the program may have let the region go. So a
 * duplicate that is refused fails only a requester that still waits for it.
 */
static void refuse_read(struct vb_roce_responder *roce, const struct vb_job *job,
                        enum vb_syndrome syndrome)
{
    roce->reading.is_under_way = false;
    if (!roce->reading.is_duplicate)
        vb_roce_turn_down(roce, job, syndrome, roce->reading.psn);
    else
        vb_roce_send_nak(roce, vb_roce_aeth_of(syndrome), roce->reading.psn);
}

/* Returns false if there is no room, or it has been refused. */
static bool send_piece(struct vb_roce_responder *roce, struct vb_job *job,
                       struct vb_packet *response)
{
    struct vb_roce_message *reading = &roce->reading;
    const struct vb_qpc *qpc = job->executor->qpc;
    uint32_t mtu = qpc->attr.path_mtu;

    job->piece = (struct vb_piece){reading->length, reading->offset,
                                   VB_MIN(reading->length - reading->offset, vb_mtu_bytes(mtu))};
    vb_roce_describe_response(response, job->piece);

    void *payload = vb_roce_room(response->opcode);
    enum vb_syndrome syndrome = payload ? vb_job_fetch(job, payload) : VB_ACK;

    if (syndrome)
        refuse_read(roce, job, syndrome);
    if (syndrome || !payload)
        return false;
    if (is_new(roce, reading->psn))
        note_execution(roce, vb_packets(reading->length - reading->offset, mtu));
    response->payload = payload;
    response->psn = reading->psn;
    response->msn = roce->msn;
    vb_roce_send(response);
    vb_flow_add(&vb_traffic(qpc->port)->sent, 1, response->length);
    reading->psn = vb_psn_add(reading->psn, 1);
    reading->offset += response->length;
    reading->is_under_way = reading->offset < reading->length;
    return true;
}

/* Nothing acknowledges responses, so they go in bursts, which shrink when some are lost. */
static void send_burst(struct vb_roce_responder *roce)
{
    struct vb_packet response = vb_roce_next_reply(roce, VB_OP_RC, roce->reading.psn);
    uint32_t count = 0;
    struct vb_job job;

    vb_roce_begin_job(roce, &job, IBV_WR_RDMA_READ, &roce->reading);

    enum vb_syndrome syndrome = vb_job_admit(&job);

    if (syndrome)
        refuse_read(roce, &job, syndrome);
    vb_fence(); /* a read must not pass the writes before it */
    while (roce->reading.is_under_way && count < roce->burst.size &&
           send_piece(roce, &job, &response))
        count++;
    if (count == roce->burst.size)
        vb_window_grow(&roce->burst, count, job.executor->qpc->attr.path_mtu);
    if (roce->reading.is_under_way)
        vb_timer_start(&roce->timer, VB_BURST_GAP);
}

/* Releases the QPC's lock. */
static void finish_turn(struct vb_roce_responder *roce)
{
    vb_roce_take_waiting(roce);
    vb_unlock(&roce->common.executor.qpc->lock);
    vb_roce_settle();
}

static void go_on_reading(struct vb_timer *timer)
{
    struct vb_roce_responder *roce = vb_container_of(timer, struct vb_roce_responder, timer);
    struct vb_qpc *qpc = roce->common.executor.qpc;

    vb_lock(&qpc->lock);
    if (vb_qpc_responds(qpc) && !vb_qpc_is_offline(qpc))
        send_burst(roce);
    else
        roce->reading.is_under_way = false;
    finish_turn(roce);
}

/* A duplicate is executed again, if it lies within what has been asked for before. */
static void serve_read(struct vb_roce_responder *roce, const struct vb_packet *request)
{
    uint32_t psns = vb_packets(request->dma_length, roce->common.executor.qpc->attr.path_mtu);
    uint32_t behind = (vb_roce_expected_psn(roce) - request->psn) & VB_PSN_MASK;
    struct vb_job job;

    if (behind && psns > behind)
        return;
    if (!roce->burst.threshold)
        roce->burst = VB_NEW_WINDOW;
    if (behind)
        vb_window_halve(&roce->burst);
    roce->timer.expire = go_on_reading;
    roce->reading = message_of(request);
    roce->reading.is_under_way = true;
    roce->reading.is_duplicate = behind != 0;
    vb_roce_begin_job(roce, &job, IBV_WR_RDMA_READ, &roce->reading);
    if (request->dma_length <= VB_MAX_MESSAGE)
        send_burst(roce);
    else
        refuse_read(
            roce, &job,
            vb_job_refuse(&job, VB_NAK_INVALID_REQUEST, "it is longer than any message may be"));
}

static void send_original(struct vb_roce_responder *roce, uint32_t psn, uint64_t original)
{
    struct vb_packet response = vb_roce_next_reply(roce, VB_OP_ATOMIC_ACKNOWLEDGE, psn);

    response.original = original;
    vb_roce_send(&response);
}

/* A duplicate must not be executed again. One whose result is gone has had its answer. */
static void replay_atomic(struct vb_roce_responder *roce, uint32_t psn)
{
    for (uint32_t age = 1; age <= VB_MIN(roce->atomic_count, VB_ROCE_MAX_RD_ATOMIC); age++) {
        uint64_t place = (roce->atomic_count - age) % VB_ROCE_MAX_RD_ATOMIC;

        if (roce->atomic_psns[place] == psn) {
            send_original(roce, psn, roce->atomic_results[place]);
            return;
        }
    }
}

static enum vb_syndrome serve_atomic(struct vb_roce_responder *roce, struct vb_job *job)
{
    uint64_t place = roce->atomic_count % VB_ROCE_MAX_RD_ATOMIC;
    uint32_t psn = vb_roce_expected_psn(roce);
    enum vb_syndrome syndrome = vb_job_fetch(job, &roce->atomic_results[place]);

    if (syndrome)
        return syndrome;
    roce->atomic_psns[place] = psn;
    roce->atomic_count++;
    note_execution(roce, 1);
    send_original(roce, psn, roce->atomic_results[place]);
    return VB_ACK;
}

static void send_empty_response(struct vb_roce_responder *roce, uint32_t psn)
{
    struct vb_packet response = vb_roce_next_reply(roce, VB_OP_READ_RESPONSE_ONLY, psn);

    vb_roce_send(&response);
}

static void finish_store(struct vb_roce_responder *roce)
{
    note_execution(roce, 1);
    send_empty_response(roce, roce->responded_psn);
}

static void finish_flush(void *context, const char *failure)
{
    struct vb_roce_responder *roce = ((struct vb_roce_flush *)context)->roce;
    struct vb_job job;

    free(context);
    if (!roce)
        return;
    vb_lock(&roce->common.executor.qpc->lock);
    roce->flush = NULL;
    vb_roce_begin_job(roce, &job, VB_WR_FLUSH, &roce->incoming);
    if (vb_qpc_responds(job.executor->qpc) && failure)
        vb_roce_turn_down(roce, &job, vb_job_refuse(&job, VB_NAK_NOT_DURABLE, "%s", failure),
                          vb_roce_expected_psn(roce));
    else if (vb_qpc_responds(job.executor->qpc))
        finish_store(roce);
    finish_turn(roce);
}

static enum vb_syndrome begin_flush(struct vb_roce_responder *roce, struct vb_job *job)
{
    struct vb_roce_flush *flush = malloc(sizeof(*flush));

    if (!flush)
        return vb_job_refuse(job, VB_NAK_NOT_DURABLE,
                             "there is no memory to keep it while it is synced");
    if (!vb_sync_begin(&job->flush, finish_flush, flush, job->why)) {
        free(flush);
        return VB_NAK_NOT_DURABLE;
    }
    flush->roce = roce;
    roce->flush = flush;
    return VB_ACK;
}

static enum vb_syndrome serve_store(struct vb_roce_responder *roce, struct vb_job *job)
{
    enum vb_syndrome syndrome = vb_job_store(job);

    if (syndrome || job->needs_sync)
        return syndrome ?: begin_flush(roce, job);
    finish_store(roce);
    return VB_ACK;
}

/* For all but READs. */
static void serve(struct vb_roce_responder *roce, const struct vb_packet *request, uint32_t opcode)
{
    const struct vb_roce_message message = message_of(request);
    const struct vb_operands operands = vb_roce_operands_of(request);
    uint32_t traits = vb_operations[opcode].traits;
    uint32_t length = traits & VB_ONE_WORD ? sizeof(uint64_t) : 0;
    enum vb_syndrome syndrome;
    struct vb_job job;

    vb_roce_begin_job(roce, &job, opcode, &message);
    job.piece = (struct vb_piece){length, 0, length};
    job.payload = (struct vb_payload){traits & VB_OPERANDS ? &operands : request->payload};
    if (!(traits & VB_OPERANDS) && (request->length != length || request->dma_length != length))
        syndrome = vb_job_refuse(&job, VB_NAK_INVALID_REQUEST, "it has %u bytes, and needs %u",
                                 request->length, length);
    else if (!(syndrome = vb_job_admit(&job)))
        syndrome = (traits & VB_FETCHES ? serve_atomic : serve_store)(roce, &job);
    if (syndrome)
        vb_roce_turn_down(roce, &job, syndrome, request->psn);
}

void vb_roce_respond(struct vb_roce_responder *roce, const struct vb_packet *request)
{
    uint32_t opcode = vb_roce_work_of(request->opcode);

    if (opcode == IBV_WR_RDMA_READ)
        serve_read(roce, request);
    else if (is_new(roce, request->psn))
        serve(roce, request, opcode);
    else if (vb_operations[opcode].traits & VB_FETCHES)
        replay_atomic(roce, request->psn);
    else if (roce->has_responded)
        send_empty_response(roce, request->psn);
}

void vb_roce_stop_responding(struct vb_roce_responder *roce)
{
    vb_timer_cancel(&roce->timer);
    roce->reading.is_under_way = false;
    if (roce->flush)
        roce->flush->roce = NULL;
    roce->flush = NULL;
}
