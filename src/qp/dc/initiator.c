/* A DCI: dealing requests out to its channels, completing them in order, and failed streams. */
#include "qp/dc/initiator.h"

#include <inttypes.h>
#include <stdlib.h>

#include "adapter/counters.h"
#include "adapter/first_port.h"
#include "wire/path.h"

int vb_dci_create(struct vb_qp *qp, const struct vb_qp_options *options)
{
    const char *call = "mlx5dv_create_qp";
    int error = vb_check_limit(call, "log_num_concurent", options->log_streams, VB_MAX_LOG_STREAMS);

    if (!error)
        error = vb_check_limit(call, "log_num_errored", options->log_failures,
                               VB_MAX_LOG_FAILED_STREAMS);
    if (error)
        return error;

    uint32_t count = UINT32_C(1) << options->log_streams;
    uint32_t depth = qp->attr.cap.max_send_wr;
    size_t head_size = sizeof(struct vb_dci) + count * sizeof(struct vb_dc_channel);
    size_t queue_size = depth * sizeof(struct vb_request);
    void *memory;

    if (posix_memalign(&memory, _Alignof(struct vb_dci), head_size + count * queue_size) != 0)
        return vb_refuse_memory(call);

    struct vb_dci *dci = memset(memory, 0, head_size);

    dci->channel_count = count;
    dci->failure_limit = UINT32_C(1) << options->log_failures;
    for (uint32_t i = 0; i < count; i++) {
        struct vb_qp *channel = &dci->channels[i].qp;

        channel->transport = VB_DCI;
        channel->domain = qp->domain;
        channel->stats = &vb_spare_stats;
        channel->dc = (struct vb_dc_part){.owner = qp, .channel = i};
        channel->lane.cursor = &dci->channels[i].cursor;
        channel->sq.requests = (char *)memory + head_size + i * queue_size;
        channel->sq.stride = sizeof(struct vb_request);
        channel->sq.depth = depth;
        vb_requester_init(channel);
    }
    qp->dc.initiator = dci;
    return 0;
}

struct vb_qp *vb_dci_channel(struct vb_qp *qp, uint32_t index)
{
    return index < qp->dc.initiator->channel_count ? &qp->dc.initiator->channels[index].qp : NULL;
}

void vb_dci_start(struct vb_qp *qp)
{
    for (uint32_t i = 0; i < qp->dc.initiator->channel_count; i++) {
        struct vb_dc_channel *channel = &qp->dc.initiator->channels[i];

        channel->qp.number = qp->number;
        channel->qp.stats = qp->stats;
        channel->qp.attr = qp->attr;
        channel->qp.requester.psn = qp->attr.sq_psn;
        channel->qp.state = IBV_QPS_RTS;
    }
}

void vb_dci_stop(struct vb_qp *qp)
{
    for (uint32_t i = 0; i < qp->dc.initiator->channel_count; i++) {
        struct vb_dc_channel *channel = &qp->dc.initiator->channels[i];

        vb_requester_stop(&channel->qp);
        vb_dc_channel_disconnect(channel);
        channel->qp.sq.posted = channel->qp.sq.completed;
    }
}

void vb_dci_reset(struct vb_qp *qp)
{
    vb_dci_stop(qp);
    for (uint32_t i = 0; i < qp->dc.initiator->channel_count; i++)
        vb_requester_reset(&qp->dc.initiator->channels[i].qp);
    qp->dc.initiator->failed_count = 0;
}

void vb_dci_lose(struct vb_qp *qp, const struct vb_link *link)
{
    for (uint32_t i = 0; i < qp->dc.initiator->channel_count; i++) {
        struct vb_dc_channel *channel = &qp->dc.initiator->channels[i];

        if (channel->qp.requester.path && channel->qp.requester.path->link == link) {
            channel->is_connected = false;
            vb_requester_lose(&channel->qp, link);
        }
    }
}

enum vb_interest vb_dci_endure(struct vb_qp *qp, const struct vb_link *link,
                               const struct vb_silence *silence)
{
    enum vb_interest greatest = VB_INDIFFERENT;

    for (uint32_t i = 0; qp->state == IBV_QPS_RTS && i < qp->dc.initiator->channel_count; i++) {
        enum vb_interest interest =
            vb_requester_endure(&qp->dc.initiator->channels[i].qp, link, silence);

        greatest = VB_MAX(greatest, interest);
    }
    return greatest;
}

static uint16_t *find_failed(struct vb_dci *dci, uint16_t stream)
{
    for (uint32_t i = 0; i < dci->failed_count; i++) {
        if (dci->failed[i] == stream)
            return &dci->failed[i];
    }
    return NULL;
}

static struct vb_dc_channel *channel_for(struct vb_dci *dci, uint16_t stream)
{
    return &dci->channels[stream & (dci->channel_count - 1)];
}

/* A channel's queue is as deep as the DCI's, so there is always room. */
static void deal_out(struct vb_qp *qp)
{
    struct vb_dci *dci = qp->dc.initiator;

    vb_count(vb_port(), VB_COUNT_DC_REQUESTS, qp->sq.posted - qp->sq.sent);
    for (; qp->sq.sent != qp->sq.posted; qp->sq.sent++) {
        struct vb_request *request = vb_request_at(&qp->sq, qp->sq.sent);
        struct vb_send_queue *queue = &channel_for(dci, request->dc.stream)->qp.sq;

        request->dc.index = qp->sq.sent;
        if (vb_unlikely(find_failed(dci, request->dc.stream)))
            vb_dci_note(qp, request, IBV_WC_WR_FLUSH_ERR);
        else
            *vb_request_at(queue, queue->posted++) = *request;
    }
}

static VB_COLD void fail_stream(struct vb_qp *qp, const struct vb_request *request)
{
    struct vb_dci *dci = qp->dc.initiator;
    char cause[VB_SENTENCE_MAX];

    dci->failed[dci->failed_count++] = request->dc.stream;
    vb_count(vb_port(), VB_COUNT_STREAM_ERRORS, 1);
    if (dci->failed_count < dci->failure_limit) {
        vb_dc_channel_recover(channel_for(dci, request->dc.stream), request->dc.stream);
        return;
    }
    vb_because(cause, "%s (wr_id %" PRIu64 ") failed with %s",
               vb_operations[request->wr.opcode].name, request->wr.wr_id,
               vb_status_phrase(request->dc.status));
    if (dci->failure_limit > 1)
        vb_because(cause, "%u of its streams have failed, which is its limit (log_num_errored)",
                   dci->failure_limit);
    vb_qp_fail(qp, cause);
}

/* Returns true if it stopped at a failure, after which a channel may be able to go on. */
static bool complete_in_order(struct vb_qp *qp)
{
    while (qp->sq.completed != qp->sq.sent) {
        const struct vb_request *request = vb_request_at(&qp->sq, qp->sq.completed);
        enum ibv_wc_status status = request->dc.status;

        if (!request->dc.is_done)
            break;
        vb_request_complete(qp, &request->wr, status ? 0 : (uint32_t)request->length, status);
        if (vb_unlikely(status == IBV_WC_WR_FLUSH_ERR)) {
            vb_explain("QP %#x: wr_id %" PRIu64 " was flushed, since its stream, %u, had failed "
                       "and not been reset (mlx5dv_dci_stream_id_reset)",
                       qp->number, request->wr.wr_id, request->dc.stream);
        } else if (vb_unlikely(status)) {
            fail_stream(qp, request);
            return true;
        }
    }
    return false;
}

bool vb_dci_advance(struct vb_qp *qp, bool has_progress_lock)
{
    bool finished = true;

    if (vb_unlikely(qp->state == IBV_QPS_ERR))
        vb_requester_flush(qp);
    if (vb_unlikely(qp->state != IBV_QPS_RTS))
        return true;
    deal_out(qp);
    do {
        for (uint32_t i = 0; i < qp->dc.initiator->channel_count; i++) {
            struct vb_dc_channel *channel = &qp->dc.initiator->channels[i];

            if (channel->qp.sq.sent != channel->qp.sq.posted)
                finished &= vb_requester_send(&channel->qp, has_progress_lock);
        }
    } while (complete_in_order(qp));
    return finished;
}

/* Holds the lock. */
static int forgive(struct vb_qp *qp, uint16_t stream, const char *call)
{
    struct vb_dci *dci = qp->dc.initiator;
    uint16_t *failed = find_failed(dci, stream);

    if (qp->state != IBV_QPS_RTS)
        return vb_refuse(EINVAL, "QP %#x: %s was refused: the QP is in %s, and not in RTS",
                         qp->number, call, vb_state_name(qp->state));
    if (!failed)
        return vb_refuse(EINVAL, "QP %#x: %s was refused: stream %u has not failed", qp->number,
                         call, stream);
    *failed = dci->failed[--dci->failed_count];
    vb_count(vb_port(), VB_COUNT_STREAM_RESETS, 1);
    return 0;
}

int vb_dci_reset_stream(struct vb_qp *qp, uint16_t stream)
{
    const char *call = "mlx5dv_dci_stream_id_reset";
    int error = vb_object_check(&qp->object, call);

    if (error)
        return error;
    if (qp->transport != VB_DCI)
        return vb_refuse(EINVAL,
                         "QP %#x: %s was refused: only a DCI has streams, and the QP is of type %s",
                         qp->number, call, vb_transport_name(qp->transport));
    vb_lock(&qp->lock);
    error = forgive(qp, stream, call);
    vb_unlock(&qp->lock);
    return error;
}
