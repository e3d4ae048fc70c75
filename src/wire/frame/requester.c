/* Moving queued requests on: choosing a route for each, and cutting them into frames. */
#include "wire/frame/requester.h"

#include <inttypes.h>

#include "adapter/counters.h"
#include "adapter/first_port.h"
#include "base/settings.h"
#include "observe/check/check.h"
#include "observe/faults/faults.h"
#include "observe/observe.h"
#include "observe/trace/trace.h"
#include "qp/dc/dc.h"
#include "wire/direct/direct.h"
#include "wire/frame/datagram.h"
#include "wire/frame/lending.h"

#define LONGEST_RUN_OF_FRAMES 1024

void vb_requester_init(struct vb_qp *qp)
{
    qp->requester = (struct vb_requester){
        .may_go_direct = (qp->transport == VB_RC || qp->transport == VB_UC || qp->dc.owner) &&
                         vb_settings()->route != VB_ROUTE_MESSAGE && !vb_is_watched,
        .attempt = qp->requester.attempt,
        .timer.expire = vb_requester_wake,
        .late_timer.expire = vb_requester_hear_late,
    };
}

void vb_requester_rewind(struct vb_qp *qp)
{
    struct vb_requester *requester = &qp->requester;

    if (qp->sq.sent != qp->sq.completed || requester->sent_offset) {
        requester->psn = vb_request_at(&qp->sq, qp->sq.completed)->psn;
        requester->must_frame = true;
        if (requester->path)
            vb_link_recall(requester->path->link, requester);
        /* An unreliable message is not sent again, and the next must not be taken for it. */
        if (!vb_is_reliable(qp->transport))
            requester->psn = vb_psn_add(requester->psn, 1);
    }
    if (requester->path)
        requester->path->fetching -= requester->fetching;
    if (requester->has_late_ack)
        vb_timer_cancel(&requester->late_timer);
    requester->has_late_ack = false;
    qp->sq.sent = qp->sq.completed;
    requester->attempt++;
    requester->sent_offset = 0;
    requester->fetched_offset = 0;
    requester->fetching = 0;
}

void vb_requester_stop(struct vb_qp *qp)
{
    vb_requester_rewind(qp);
    vb_timer_cancel(&qp->requester.timer);
    qp->requester.pause = VB_NOT_PAUSED;
    qp->requester.must_frame = false;
    qp->requester.draining = false;
    qp->requester.dial_failed = false;
    qp->requester.is_in_doubt = false;
}

void vb_requester_reset(struct vb_qp *qp)
{
    struct vb_send_queue *sq = &qp->sq;

    vb_requester_stop(qp);
    vb_path_choose(qp, NULL);
    vb_requester_init(qp);
    sq->sent = sq->completed = sq->signalled = sq->posted;
    vb_store_relaxed(&sq->polled, sq->posted);
}

void vb_requester_flush(struct vb_qp *qp)
{
    vb_requester_catch_up(qp);
    vb_requester_stop(qp);
    while (qp->sq.completed != qp->sq.posted) {
        const struct ibv_send_wr *wr = &vb_request_at(&qp->sq, qp->sq.completed)->wr;

        vb_qp_explain_flush(qp, wr->wr_id);
        vb_count_error(vb_port(), VB_COUNT_REQUEST_ERRORS);
        vb_count_error(vb_port(), VB_COUNT_REQUEST_FLUSHES);
        vb_request_complete(qp, wr, 0, IBV_WC_WR_FLUSH_ERR);
    }
    qp->sq.sent = qp->sq.posted;
}

void vb_request_finish(struct vb_qp *qp, enum ibv_wc_status status)
{
    const struct vb_request *request = vb_request_at(&qp->sq, qp->sq.completed);

    if (vb_likely(status == IBV_WC_SUCCESS))
        vb_note_traffic();
    if (vb_unlikely(qp->transport == VB_DCI))
        vb_dc_channel_finish(qp, status);
    else
        vb_request_complete(qp, &request->wr, status ? 0 : (uint32_t)request->length, status);
}

static void count_failure(enum ibv_wc_status status)
{
    vb_count_error(vb_port(), VB_COUNT_REQUEST_ERRORS);
    if (status == IBV_WC_REM_ACCESS_ERR)
        vb_count_error(vb_port(), VB_COUNT_REQUEST_ACCESS_ERRORS);
    else if (status == IBV_WC_REM_INV_REQ_ERR)
        vb_count_error(vb_port(), VB_COUNT_INVALID_REQUESTS);
    else if (status == IBV_WC_RNR_RETRY_EXC_ERR)
        vb_count_error(vb_port(), VB_COUNT_RNR_FAILURES);
}

VB_COLD void vb_requester_fail(struct vb_qp *qp, enum ibv_wc_status status, const char *why)
{
    /* One allowance each, so that a flood of one failure does not hide another. */
    static struct vb_allowance allowances[IBV_WC_GENERAL_ERR + 1];
    const struct ibv_send_wr *wr = &vb_request_at(&qp->sq, qp->sq.completed)->wr;
    char cause[VB_SENTENCE_MAX];

    vb_because(cause, "%s (wr_id %" PRIu64 ") failed with %s", vb_operations[wr->opcode].name,
               wr->wr_id, vb_status_phrase(status));
    vb_explain_within(&allowances[status], "QP %#x: %s: %s", qp->number, cause, why);
    vb_stats_say(qp->stats->error, "%s: %s", cause, why);
    count_failure(status);
    vb_requester_stop(qp);
    vb_request_finish(qp, status);
    qp->sq.sent = qp->sq.completed;
    /* What else fails is decided when the request's turn to complete has come. */
    if (qp->transport == VB_DCI)
        return;
    if (vb_is_reliable(qp->transport)) {
        vb_qp_fail(qp, cause);
        return;
    }
    qp->state = IBV_QPS_SQE;
    vb_qp_show(qp);
    vb_qp_note_cause(qp, cause);
    vb_requester_flush(qp);
}

/* Completions keep their order, so a fault has to wait for its turn, and is then found again. */
static VB_COLD enum vb_step fail_in_turn(struct vb_qp *qp, enum ibv_wc_status status,
                                         const char *why)
{
    if (qp->sq.completed == qp->sq.sent)
        vb_requester_fail(qp, status, why);
    return VB_WAIT;
}

bool vb_request_load(struct vb_qp *qp, const struct vb_request *request, uint32_t offset, void *to,
                     uint32_t length, char why[VB_SENTENCE_MAX])
{
    struct vb_piece piece = {(uint32_t)request->length, offset, length};

    if (!(request->wr.send_flags & IBV_SEND_INLINE))
        return (vb_likely(!vb_is_checked) || vb_check_load(qp, request, piece, why)) &&
               vb_sges_load(vb_sges_of(&request->wr), qp->domain, piece, &qp->pace, to, why);
    vb_relay_short(to, (const char *)request->wr.sg_list->addr + offset, length);
    return true;
}

static enum vb_step succeed(struct vb_qp *qp)
{
    qp->sq.sent++;
    vb_request_finish(qp, IBV_WC_SUCCESS);
    return VB_GO_ON;
}

static enum vb_step execute_locally(struct vb_qp *qp, const struct vb_request *request)
{
    char why[VB_SENTENCE_MAX];

    if (request->wr.opcode == IBV_WR_BIND_MW
            ? vb_mw_bind(&request->bind, qp->domain, qp->number, why)
            : vb_mw_invalidate(request->wr.invalidate_rkey, qp->domain, 0, why))
        return succeed(qp);
    return fail_in_turn(qp, IBV_WC_MW_BIND_ERR, why);
}

static struct vb_frame frame_for(const struct vb_qp *qp, const struct vb_request *request)
{
    const struct ibv_send_wr *wr = &request->wr;

    return (struct vb_frame){
        .kind = VB_FRAME_REQUEST,
        .doom = vb_unlikely(request->verdict.effect) ? vb_faults_doom(request) : 0,
        .target = qp->attr.dest_qp_num,
        .code = wr->opcode,
        .source = qp->number,
        .attempt = qp->requester.attempt,
        .psn = request->psn,
        .transport = qp->transport,
        .sets_psn = (qp->requester.changed_process || qp->transport == VB_DCI) &&
                    qp->sq.sent == qp->sq.completed,
        .mtu = qp->attr.path_mtu,
        .solicited = !!(wr->send_flags & IBV_SEND_SOLICITED),
        .srq = qp->transport == VB_XRC_SEND ? wr->qp_type.xrc.remote_srqn : qp->dc.channel,
        .address = wr->wr.rdma.remote_addr,
        .key = vb_rkey_of(wr),
        .immediate = wr->imm_data,
        .length = (uint32_t)request->length,
        .offset = qp->requester.sent_offset,
    };
}

static bool may_fetch(const struct vb_requester *requester, uint32_t length)
{
    return requester->fetching == 0 ||
           vb_load_relaxed(&requester->path->fetching) + length <= requester->path->fetch_window;
}

static struct vb_operands operands_of(const struct vb_request *request)
{
    return (struct vb_operands){request->wr.wr.atomic.compare_add, request->wr.wr.atomic.swap};
}

/* Only a reliable request is sure to keep its buffer until the peer has the bytes. */
static VB_NOINLINE bool lend_piece(struct vb_qp *qp, const struct vb_request *request,
                                   uint32_t length)
{
    struct vb_requester *requester = &qp->requester;
    struct vb_piece piece = {(uint32_t)request->length, requester->sent_offset, length};
    struct vb_frame frame = frame_for(qp, request);

    return vb_is_reliable(qp->transport) && !vb_is_watched &&
           vb_lend_from_sges(requester->path->link, &frame, vb_sges_of(&request->wr), qp->domain,
                             piece, requester);
}

static enum vb_step copy_piece(struct vb_qp *qp, const struct vb_request *request, uint32_t carried)
{
    struct vb_requester *requester = &qp->requester;
    struct vb_operands operands = operands_of(request);
    void *payload = vb_path_reserve(qp, carried);
    char why[VB_SENTENCE_MAX];

    if (!payload)
        return VB_WAIT;
    if (vb_operations[request->wr.opcode].traits & VB_OPERANDS) {
        memcpy(payload, &operands, sizeof(operands));
    } else if (carried &&
               !vb_request_load(qp, request, requester->sent_offset, payload, carried, why)) {
        vb_link_abandon(requester->path->link);
        return fail_in_turn(qp, IBV_WC_LOC_PROT_ERR, why);
    }

    struct vb_frame frame = frame_for(qp, request);

    if (vb_unlikely(vb_is_traced))
        vb_trace_sent(&qp->attr.ah_attr, &frame, payload, carried);
    vb_link_commit(requester->path->link, VB_SERVICE_TRANSPORT, &frame);
    return VB_GO_ON;
}

static enum vb_step send_piece(struct vb_qp *qp, struct vb_request *request)
{
    struct vb_requester *requester = &qp->requester;
    uint32_t traits = vb_operations[request->wr.opcode].traits;
    uint32_t length = VB_MIN((uint32_t)request->length - requester->sent_offset, VB_PAYLOAD_MAX);
    uint32_t carried = vb_payload_size(traits, length);

    if ((traits & VB_FETCHES) && !may_fetch(requester, length))
        return VB_WAIT;
    if (requester->sent_offset == 0)
        request->psn = requester->psn;
    if (!(carried >= VB_LOAN_MIN && lend_piece(qp, request, length)) &&
        copy_piece(qp, request, carried) != VB_GO_ON)
        return VB_WAIT;
    vb_stats_note_route(qp->stats, requester->path->route);
    if (requester->sent_offset == 0)
        requester->frames_allowed--;
    if (qp->transport == VB_DCI && requester->sent_offset == 0)
        vb_dc_channel_note_overlap(qp);
    if (vb_unlikely(vb_is_persistent_flush(request->wr.opcode, operands_of(request))))
        requester->frames_allowed = 0; /* see durability.h */
    if (traits & VB_FETCHES) {
        requester->fetching += length;
        requester->path->fetching += length;
    }
    requester->sent_offset += length;
    if (requester->sent_offset < request->length)
        return VB_GO_ON;
    requester->sent_offset = 0;
    vb_flow_add_request(&qp->stats->framed, traits, (uint32_t)request->length, qp->attr.path_mtu);
    requester->psn =
        vb_psn_add(request->psn, vb_packets((uint32_t)request->length, qp->attr.path_mtu));
    if (!vb_is_reliable(qp->transport))
        return succeed(qp);
    qp->sq.sent++;
    return VB_GO_ON;
}

bool vb_requester_find_path(struct vb_qp *qp)
{
    struct vb_requester *requester = &qp->requester;
    struct vb_path *path;

    if (!qp->site) {
        vb_site_describe_unreachable(&qp->attr.ah_attr, requester->obstacle);
        return false;
    }
    if (vb_path_dial_qp(qp->site, qp->attr.dest_qp_num, &path, requester->obstacle) == 0) {
        vb_path_choose(qp, path);
        requester->idle_until = vb_now();
        return true;
    }
    if (requester->loss[0])
        vb_because(requester->obstacle, "QP %#x is gone: %s", qp->attr.dest_qp_num,
                   requester->loss);
    return false;
}

static VB_COLD enum vb_step go_nowhere(struct vb_qp *qp, const struct vb_request *request)
{
    qp->requester.dial_failed = false;
    if (vb_is_reliable(qp->transport)) {
        vb_requester_time_out(qp);
        return VB_WAIT;
    }
    vb_qp_explain(qp, "%s (wr_id %" PRIu64 ") was dropped: %s",
                  vb_operations[request->wr.opcode].name, request->wr.wr_id,
                  qp->requester.obstacle);
    return succeed(qp);
}

static bool length_is_right(const struct vb_request *request, char *why)
{
    if (request->length > VB_MAX_MESSAGE)
        return vb_because(why, "it has %" PRIu64 " bytes, and a message at most %u (max_msg_sz)",
                          request->length, VB_MAX_MESSAGE);
    if ((vb_operations[request->wr.opcode].traits & VB_ONE_WORD) &&
        request->length != sizeof(uint64_t))
        return vb_because(why, "its buffer has %" PRIu64 " bytes, and an atomic operation needs 8",
                          request->length);
    return true;
}

/*
 * Frames may follow each other, but the faster routes must wait for them. So each time that those
 * turn a request down, twice as many follow it before the queue pair waits and tries them again.
 */
static void allow_frames(struct vb_requester *requester)
{
    if (requester->must_frame)
        requester->frames_allowed = 1;
    else if (!requester->may_go_direct)
        requester->frames_allowed = UINT32_MAX;
    else
        requester->frames_allowed = requester->last_allowance =
            VB_MIN(VB_MAX(2 * requester->last_allowance, 1), LONGEST_RUN_OF_FRAMES);
}

/* An XRC request goes to the process of its SRQ. If there is none, the target says so. */
static enum vb_step aim_at_srq(struct vb_qp *qp, uint32_t srq, bool has_progress_lock)
{
    struct vb_requester *requester = &qp->requester;
    struct vb_name name = {VB_SPACE_SRQ_BLOCKS, (uint16_t)vb_block_of(srq)};
    struct vb_name target = vb_name_of_qp(qp->attr.dest_qp_num);
    struct vb_path *path = vb_path_find(qp->site, name);
    char why[VB_SENTENCE_MAX];

    if (!path && !has_progress_lock)
        return VB_NEED_PROGRESS_LOCK;
    /* A dial to this host fails at once, and the name must not be kept as the target's. */
    if (!path &&
        vb_path_dial(qp->site, name, qp->site == &vb_this_site ? NULL : &target, &path, why))
        path = vb_path_find(qp->site, target);
    if (path == requester->path && path)
        return VB_GO_ON;
    if (qp->sq.completed != qp->sq.sent)
        return VB_WAIT;
    vb_path_choose(qp, path);
    requester->changed_process = requester->has_succeeded;
    return VB_GO_ON;
}

static enum vb_step start(struct vb_qp *qp, struct vb_request *request, bool has_progress_lock)
{
    struct vb_requester *requester = &qp->requester;
    uint32_t traits = vb_operations[request->wr.opcode].traits;
    bool in_flight = qp->sq.completed != qp->sq.sent;
    char why[VB_SENTENCE_MAX];

    if (in_flight && (requester->frames_allowed == 0 || (traits & VB_LOCAL) ||
                      ((request->wr.send_flags & IBV_SEND_FENCE) && requester->fetching)))
        return VB_WAIT;

    enum vb_fate fate = vb_unlikely(vb_is_watched) ? vb_faults_interfere(qp, request) : VB_PROCEEDS;

    if (vb_unlikely(fate != VB_PROCEEDS))
        return fate == VB_IS_LOST ? go_nowhere(qp, request) : VB_WAIT;
    if (vb_unlikely(traits & VB_LOCAL))
        return execute_locally(qp, request);
    if (vb_unlikely(!length_is_right(request, why)))
        return fail_in_turn(qp, IBV_WC_LOC_LEN_ERR, why);
    if (qp->transport == VB_DCI && !vb_dc_channel_aim(qp, request))
        return VB_WAIT;
    if (vb_unlikely(requester->dial_failed || requester->is_in_doubt))
        return go_nowhere(qp, request);
    if (qp->transport == VB_UD) {
        enum vb_step step = vb_datagram_send(qp, request, has_progress_lock);

        return step == VB_GO_ON ? succeed(qp) : step;
    }
    if (qp->transport == VB_XRC_SEND && qp->site) {
        enum vb_step step = aim_at_srq(qp, request->wr.qp_type.xrc.remote_srqn, has_progress_lock);

        if (step != VB_GO_ON)
            return step;
    }
    if (vb_unlikely(!requester->path) && !has_progress_lock)
        return VB_NEED_PROGRESS_LOCK;
    if (vb_unlikely(!requester->path) && !vb_requester_find_path(qp))
        return go_nowhere(qp, request);
    if (!in_flight && !requester->must_frame &&
        vb_direct_execute(qp, &request->wr, (uint32_t)request->length)) {
        requester->last_allowance = 0;
        return succeed(qp);
    }
    if (!in_flight)
        allow_frames(requester);
    if (qp->transport == VB_DCI)
        vb_dc_channel_connect(qp);
    return send_piece(qp, request);
}

static void finish_draining(struct vb_qp *qp)
{
    struct vb_requester *requester = &qp->requester;

    if (qp->sq.completed != qp->sq.sent || requester->sent_offset || requester->must_frame)
        return;
    requester->draining = false;
    if (qp->attr.en_sqd_async_notify)
        vb_qp_raise(qp, IBV_EVENT_SQ_DRAINED);
}

/* In SQD, only what had begun goes on. */
static bool may_send(const struct vb_qp *qp)
{
    const struct vb_requester *requester = &qp->requester;

    if (qp->sq.sent == qp->sq.posted || requester->pause != VB_NOT_PAUSED)
        return false;
    return qp->state == IBV_QPS_RTS ||
           (qp->state == IBV_QPS_SQD &&
            (requester->sent_offset || (requester->must_frame && qp->sq.sent == qp->sq.completed)));
}

bool vb_requester_send(struct vb_qp *qp, bool has_progress_lock)
{
    enum vb_step step = VB_GO_ON;

    while (step == VB_GO_ON && may_send(qp)) {
        struct vb_request *request = vb_request_at(&qp->sq, qp->sq.sent);

        step = qp->requester.sent_offset ? send_piece(qp, request)
                                         : start(qp, request, has_progress_lock);
    }
    return step != VB_NEED_PROGRESS_LOCK;
}

bool vb_requester_advance(struct vb_qp *qp, bool has_progress_lock)
{
    if (vb_unlikely(qp->transport == VB_DCI))
        return vb_dci_advance(vb_owner_of(qp), has_progress_lock);

    bool finished = vb_requester_send(qp, has_progress_lock);

    if (vb_unlikely(qp->state >= IBV_QPS_SQE && qp->sq.completed != qp->sq.posted))
        vb_requester_flush(qp);
    if (vb_unlikely(qp->requester.draining))
        finish_draining(qp);
    return finished;
}

void vb_requester_take_room(struct vb_qp *qp)
{
    vb_lock(&vb_owner_of(qp)->lock);
    vb_requester_advance(qp, true);
    vb_unlock(&vb_owner_of(qp)->lock);
}
