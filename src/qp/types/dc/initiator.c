/* A DCI: dealing requests out to its connections, completing them in order, and failed streams. */
#include "qp/types/dc/initiator.h"

#include <inttypes.h>
#include <stdlib.h>

#include "adapter/counters.h"
#include "qp/ah.h"

static void assemble(struct vb_qp *qp, uint32_t index, char *slots)
{
    struct vb_dc_connection *connection = &vb_dci_of(&qp->qpc)->connections[index];

    connection->sender.direct.own_cursor = &connection->cursor;
    connection->sender.requester = (struct vb_requester){
        .sq = {slots, sizeof(struct vb_wqe), vb_qp_sq(qp)->depth},
        .qpc = &qp->qpc,
        .ops = &vb_dci.transport,
        .connection = index,
    };
}

static int prepare(struct vb_qp *qp, const struct vb_qp_options *options)
{
    const char *call = "mlx5dv_create_qp";
    int error = vb_check_limit(call, "log_num_concurent", options->log_streams, VB_MAX_LOG_STREAMS);

    if (!error)
        error = vb_check_limit(call, "log_num_errored", options->log_failures,
                               VB_MAX_LOG_FAILED_STREAMS);
    if (error)
        return error;

    uint32_t count = UINT32_C(1) << options->log_streams;
    uint32_t depth = vb_qp_sq(qp)->depth;
    size_t head_size = sizeof(struct vb_dci) + count * sizeof(struct vb_dc_connection);
    size_t queue_size = depth * sizeof(struct vb_wqe);
    size_t statuses_at = head_size + count * queue_size;

    if (posix_memalign(&qp->part, _Alignof(struct vb_dci), statuses_at + depth) != 0)
        return vb_refuse_memory(call);

    struct vb_dci *dci = memset(qp->part, 0, head_size);

    dci->connection_count = count;
    dci->failure_limit = UINT32_C(1) << options->log_failures;
    dci->statuses = (uint8_t *)dci + statuses_at;
    for (uint32_t i = 0; i < count; i++)
        assemble(qp, i, (char *)dci + head_size + i * queue_size);
    return 0;
}

static struct vb_requester *find_requester(struct vb_qpc *qpc, uint32_t connection)
{
    struct vb_dci *dci = vb_dci_of(qpc);

    return connection < dci->connection_count ? &dci->connections[connection].sender.requester
                                              : NULL;
}

static void follow_state(struct vb_qp *qp, struct vb_dc_connection *connection)
{
    struct vb_requester *requester = &connection->sender.requester;

    if (qp->qpc.state == IBV_QPS_RTS && !requester->wire) {
        requester->sq.stats = qp->qpc.stats;
        requester->psn = qp->qpc.attr.sq_psn;
        vb_requester_open(requester, qp->sender.requester.wire);
    } else if (qp->qpc.state == IBV_QPS_ERR) {
        vb_requester_stop(requester);
        vb_dc_disconnect(connection);
        requester->sq.posted = requester->sq.completed;
    } else if (qp->qpc.state == IBV_QPS_RESET) {
        vb_dc_disconnect(connection);
        vb_requester_close(requester);
    }
}

static void enter(struct vb_qp *qp, enum ibv_qp_state from)
{
    struct vb_dci *dci = qp->part;

    for (uint32_t i = 0; i < dci->connection_count; i++)
        follow_state(qp, &dci->connections[i]);
    if (qp->qpc.state == IBV_QPS_RESET)
        dci->failed_count = 0;
}

static const char *check_request(const struct vb_qp *qp, const struct ibv_send_wr *wr, bool built)
{
    if (!built)
        return "only ibv_wr_start's requests can name a DCI's target";
    if (!(vb_operations[wr->opcode].traits & VB_LOCAL) &&
        (!wr->qp_type.xrc.remote_srqn || !((const struct vb_dc_wr *)wr)->ah))
        return "it needs an address handle and a DCT's number (mlx5dv_wr_set_dc_addr), which is 0 "
               "until the DCT is in RTR";
    return NULL;
}

static void read_request(struct vb_wqe *wqe, const struct ibv_send_wr *wr)
{
    const struct vb_dc_wr *given = (const struct vb_dc_wr *)wr;
    uint32_t target = wr->qp_type.xrc.remote_srqn;

    wqe->stream = target ? given->stream : 0;
    if (vb_wqe_traits(wqe) & VB_LOCAL)
        return;
    wqe->destination = vb_ah_destination(given->ah, target);
    wqe->access_key = given->access_key;
}

static uint16_t *find_failed(struct vb_dci *dci, uint16_t stream)
{
    for (uint32_t i = 0; i < dci->failed_count; i++) {
        if (dci->failed[i] == stream)
            return &dci->failed[i];
    }
    return NULL;
}

static struct vb_dc_connection *connection_for(struct vb_dci *dci, uint16_t stream)
{
    return &dci->connections[stream & (dci->connection_count - 1)];
}

/* A connection's queue is as deep as the DCI's, so there is always room. */
static void deal_out(struct vb_qp *qp)
{
    struct vb_send_queue *sq = vb_qp_sq(qp);
    struct vb_dci *dci = qp->part;

    vb_count(qp->qpc.port, VB_COUNT_DC_REQUESTS, sq->posted - sq->sent);
    for (; sq->sent != sq->posted; sq->sent++) {
        const struct vb_wqe *wqe = vb_sq_at(sq, sq->sent);
        struct vb_send_queue *queue = &connection_for(dci, wqe->stream)->sender.requester.sq;
        bool has_failed = find_failed(dci, wqe->stream);

        *vb_dci_status(&qp->qpc, wqe) = has_failed ? IBV_WC_WR_FLUSH_ERR : VB_DC_PENDING;
        if (vb_likely(!has_failed))
            *vb_sq_at(queue, queue->posted++) = *wqe;
    }
}

static VB_COLD void fail_stream(struct vb_qp *qp, const struct vb_wqe *wqe,
                                enum ibv_wc_status status)
{
    struct vb_dci *dci = qp->part;
    char cause[VB_SENTENCE_MAX];

    dci->failed[dci->failed_count++] = wqe->stream;
    vb_count(qp->qpc.port, VB_COUNT_STREAM_ERRORS, 1);
    if (dci->failed_count < dci->failure_limit) {
        vb_dc_recover(connection_for(dci, wqe->stream), wqe->stream);
        return;
    }
    vb_because(cause, "%s (wr_id %" PRIu64 ") failed with %s", vb_opcode_name(wqe->opcode),
               wqe->wr_id, vb_status_phrase(status));
    if (dci->failure_limit > 1)
        vb_because(cause, "%u of its streams have failed, which is its limit (log_num_errored)",
                   dci->failure_limit);
    vb_qp_fail(qp, cause);
}

/* Returns true if it stopped at a failure, after which a connection may be able to go on. */
static bool complete_in_order(struct vb_qp *qp)
{
    struct vb_send_queue *sq = vb_qp_sq(qp);

    while (vb_sq_has_in_flight(sq)) {
        const struct vb_wqe *wqe = vb_sq_oldest(sq);
        uint8_t status = *vb_dci_status(&qp->qpc, wqe);

        if (status == VB_DC_PENDING)
            break;
        vb_sq_complete(sq, wqe, status);
        if (vb_unlikely(status == IBV_WC_WR_FLUSH_ERR)) {
            vb_explain("QP %#x: wr_id %" PRIu64 " was flushed, since its stream, %u, had failed "
                       "and not been reset (mlx5dv_dci_stream_id_reset)",
                       qp->qpc.number, wqe->wr_id, wqe->stream);
        } else if (vb_unlikely(status)) {
            fail_stream(qp, wqe, status);
            return true;
        }
    }
    return false;
}

/* Whichever of the DCI's requesters it is given, it advances them all. */
static bool advance(struct vb_requester *requester, bool has_progress_lock)
{
    struct vb_qp *qp = vb_qp_with(requester->qpc);
    struct vb_dci *dci = qp->part;
    bool finished = true;

    if (vb_unlikely(qp->qpc.state == IBV_QPS_ERR))
        vb_requester_flush(&qp->sender.requester);
    if (vb_unlikely(qp->qpc.state != IBV_QPS_RTS))
        return true;
    deal_out(qp);
    do {
        for (uint32_t i = 0; i < dci->connection_count; i++) {
            struct vb_sender *sender = &dci->connections[i].sender;

            if (sender->requester.sq.sent != sender->requester.sq.posted)
                finished &= vb_sender_send(sender, has_progress_lock);
        }
    } while (complete_in_order(qp));
    return finished;
}

static bool is_never_drained(enum ibv_qp_state from, enum ibv_qp_state to)
{
    return to != IBV_QPS_SQD;
}

const struct vb_qp_type vb_dci = {
    .transport =
        {
            .qpc = {vb_qp_raise_event, vb_qp_enter_error},
            .transport = VB_DCI,
            .partner = VB_DCT,
            .opcodes = VB_RELIABLE_OPCODES,
            .is_reliable = true,
            .roams = true,
            .announces_psns = true,
            .advance = advance,
            .complete = vb_dc_complete,
            .fail_requester = vb_dc_halt,
            .reroute = vb_dc_reroute,
            .connect = vb_dc_connect,
            .note_start = vb_dc_count_overlap,
            .find_requester = find_requester,
        },
    .verbs_type = IBV_QPT_DRIVER,
    .has_send_queue = true,
    .goes_direct = true,
    .rules =
        {
            .masks =
                {
                    [VB_RESET_TO_INIT] = {VB_QP_PLACE},
                    [VB_INIT_TO_INIT] = {0, VB_QP_PLACE},
                    [VB_INIT_TO_RTR] = {IBV_QP_PATH_MTU, IBV_QP_PKEY_INDEX | IBV_QP_AV},
                    [VB_RTR_TO_RTS] = {IBV_QP_SQ_PSN | VB_QP_REQUESTING, IBV_QP_MIN_RNR_TIMER},
                    [VB_RTS_TO_RTS] = {0, IBV_QP_MIN_RNR_TIMER},
                },
            .allows = is_never_drained,
        },
    .prepare = prepare,
    .enter = enter,
    .check_request = check_request,
    .read_request = read_request,
    .aim = vb_dc_aim,
};

/* Holds the lock. */
static int forgive(struct vb_qp *qp, uint16_t stream, const char *call)
{
    const struct vb_qpc *qpc = &qp->qpc;
    struct vb_dci *dci = qp->part;
    uint16_t *failed = find_failed(dci, stream);

    if (qpc->state != IBV_QPS_RTS)
        return vb_refuse(EINVAL, "QP %#x: %s was refused: the QP is in %s, and not in RTS",
                         qpc->number, call, vb_state_name(qpc->state));
    if (!failed)
        return vb_refuse(EINVAL, "QP %#x: %s was refused: stream %u has not failed", qpc->number,
                         call, stream);
    *failed = dci->failed[--dci->failed_count];
    vb_count(qpc->port, VB_COUNT_STREAM_RESETS, 1);
    return 0;
}

int vb_dci_reset_stream(struct vb_qp *qp, uint16_t stream)
{
    const char *call = "mlx5dv_dci_stream_id_reset";
    int error = vb_object_check(&qp->object, call);

    if (error)
        return error;
    if (qp->type != &vb_dci)
        return vb_refuse(EINVAL,
                         "QP %#x: %s was refused: only a DCI has streams, and the QP is of type %s",
                         qp->qpc.number, call, vb_transport_name(qp->type->transport.transport));
    vb_lock(&qp->qpc.lock);
    error = forgive(qp, stream, call);
    vb_unlock(&qp->qpc.lock);
    return error;
}
