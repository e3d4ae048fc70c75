/* Posting work requests: what is refused at once, and what is kept for later. */
#include <errno.h>
#include <inttypes.h>

#include "observe/check/check.h"
#include "observe/faults/faults.h"
#include "observe/observe.h"
#include "qp/ah.h"
#include "qp/dc/dc.h"
#include "wire/direct/repeat.h"
#include "wire/frame/responder.h"

#define refuse_request(error, format, ...)                                                         \
    vb_refuse(error, "QP %#x: %s of wr_id %" PRIu64 " was refused: " format, qp->public.qp.qp_num, \
              call, wr->wr_id, __VA_ARGS__)

static VB_COLD int refuse_full(const struct vb_qp *qp, const struct ibv_send_wr *wr,
                               const char *call)
{
    const struct vb_send_queue *sq = &qp->sq;
    uint32_t unsignalled = sq->completed - sq->signalled;
    char clause[VB_SENTENCE_MAX] = "";

    for (uint32_t i = sq->completed; i != sq->posted; i++) {
        bool signalled =
            qp->signals_all || (vb_request_at(sq, i)->wr.send_flags & IBV_SEND_SIGNALED);

        unsignalled = signalled ? 0 : unsignalled + 1;
    }
    if (unsignalled == 1)
        vb_because(clause, ", and the last request was never signalled");
    else if (unsignalled)
        vb_because(clause, ", and the last %u requests were never signalled", unsignalled);
    return refuse_request(ENOMEM,
                          "the send queue is full: its %u slots come free only as completions are "
                          "polled%s",
                          sq->depth, clause);
}

/* For the requests that need more than their list to be looked at. */
static VB_NOINLINE int check_unusual(const struct vb_qp *qp, const struct ibv_send_wr *wr,
                                     bool built, const char *call)
{
    const struct vb_operation *operation = &vb_operations[wr->opcode];

    if ((operation->traits & VB_BUILDER_ONLY) && !built)
        return refuse_request(EINVAL, "a %s is posted through ibv_wr_start", operation->name);
    if ((wr->send_flags & IBV_SEND_INLINE) && (operation->traits & VB_FETCHES))
        return refuse_request(EINVAL, "%s cannot be inline", operation->name);
    if (wr->opcode == IBV_WR_BIND_MW && !wr->bind_mw.mw)
        return refuse_request(EINVAL, "it has no %s", "window");
    if (wr->opcode == IBV_WR_BIND_MW && wr->bind_mw.mw->type == IBV_MW_TYPE_1 && !built)
        return refuse_request(EINVAL, "window %#x is of type 1, which ibv_bind_mw binds",
                              wr->bind_mw.mw->rkey);
    return 0;
}

static VB_NOINLINE int check_dc(const struct vb_qp *qp, const struct ibv_send_wr *wr, bool built,
                                const char *call)
{
    if (!built)
        return refuse_request(EINVAL, "only %s can name a DCI's target", "ibv_wr_start's requests");
    if (!(vb_operations[wr->opcode].traits & VB_LOCAL) &&
        (!wr->qp_type.xrc.remote_srqn || !vb_dc_wr_of(wr)->ah))
        return refuse_request(EINVAL,
                              "it needs an address handle and a DCT's number (%s), which is 0 "
                              "until the DCT is in RTR",
                              "mlx5dv_wr_set_dc_addr");
    return 0;
}

VB_INLINE bool has_list(const struct ibv_send_wr *wr)
{
    return vb_operations[wr->opcode].traits & (VB_CARRIES_DATA | VB_FETCHES);
}

/* `ahead` counts the requests of the same batch that come before it. */
VB_INLINE int check_send(const struct vb_qp *qp, const struct ibv_send_wr *wr, uint32_t ahead,
                         bool built, const char *call)
{
    if (vb_unlikely(qp->state < IBV_QPS_RTS))
        return refuse_request(EINVAL, "the QP is in %s, and sends only from RTS on",
                              vb_state_name(qp->state));
    if (vb_unlikely(!vb_operation_exists(wr->opcode, qp->transport)))
        return refuse_request(EINVAL, "%s has no opcode %d", vb_transport_name(qp->transport),
                              wr->opcode);
    if (vb_unlikely(qp->sq.posted + ahead - vb_load_acquire(&qp->sq.polled) >= qp->sq.depth))
        return refuse_full(qp, wr, call);
    if (vb_unlikely((uint32_t)wr->num_sge > qp->attr.cap.max_send_sge) && has_list(wr))
        return refuse_request(EINVAL, "it has %d SGEs, and the QP's max_send_sge is %u",
                              wr->num_sge, qp->attr.cap.max_send_sge);
    if (vb_unlikely(qp->transport == VB_UD && !wr->wr.ud.ah))
        return refuse_request(EINVAL, "it has no %s", "address handle");
    if (vb_unlikely(qp->transport == VB_DCI) && check_dc(qp, wr, built, call))
        return EINVAL;
    if (vb_unlikely(!(vb_operations[wr->opcode].traits & VB_CARRIES_DATA)))
        return check_unusual(qp, wr, built, call);
    if ((wr->send_flags & IBV_SEND_INLINE) &&
        vb_unlikely(vb_sges_length(vb_sges_of(wr)) > qp->attr.cap.max_inline_data))
        return refuse_request(EINVAL,
                              "it has %" PRIu64 " bytes inline, and the QP's max_inline_data is %u",
                              vb_sges_length(vb_sges_of(wr)), qp->attr.cap.max_inline_data);
    return 0;
}

VB_INLINE uint64_t length_of(const struct ibv_send_wr *wr)
{
    uint64_t length = vb_likely(has_list(wr)) ? vb_sges_length(vb_sges_of(wr)) : 0;

    /* Adapters fetch one word, however large the buffer for it. */
    return vb_unlikely(vb_operations[wr->opcode].traits & VB_OPERANDS)
               ? VB_MIN(length, sizeof(uint64_t))
               : length;
}

static void keep_list(struct vb_request *request, const struct ibv_send_wr *wr)
{
    request->wr.sg_list = request->sges;
    if (!has_list(wr)) {
        request->wr.num_sge = 0;
    } else if (wr->send_flags & IBV_SEND_INLINE) {
        struct vb_buffers given;

        vb_sges_take_as_given(vb_sges_of(wr), &given);
        vb_gather(&request->sges[1], &given, 0, request->length);
        request->sges[0] =
            (struct ibv_sge){(uintptr_t)&request->sges[1], (uint32_t)request->length};
        request->wr.num_sge = 1;
    } else {
        for (int i = 0; i < wr->num_sge; i++)
            request->sges[i] = wr->sg_list[i];
    }
}

/* The program may destroy the handle once the request is posted. */
static void keep_destination(struct vb_request *request, struct ibv_ah *ah)
{
    request->destination = vb_ah_of(ah)->attr;
    request->site = vb_ah_of(ah)->site;
}

static void keep_dc_address(struct vb_request *request, const struct vb_dc_wr *given)
{
    uint32_t target = given->wr.qp_type.xrc.remote_srqn;

    request->dc = target ? (struct vb_dc_request){given->key, target, .stream = given->stream}
                         : (struct vb_dc_request){0};
    if (!(vb_operations[given->wr.opcode].traits & VB_LOCAL))
        keep_destination(request, given->ah);
}

static VB_NOINLINE void enqueue(struct vb_qp *qp, const struct ibv_send_wr *wr, uint64_t length)
{
    if (vb_unlikely(qp->audit))
        vb_check_retire(qp);

    struct vb_request *request = vb_request_at(&qp->sq, qp->sq.posted++);

    /* Old programs' requests end before the fields for windows. */
    memcpy(&request->wr, wr, offsetof(struct ibv_send_wr, bind_mw));
    request->length = length;
    request->verdict = (struct vb_verdict){0};
    request->not_before = 0;
    keep_list(request, wr);
    if (qp->transport == VB_UD)
        keep_destination(request, wr->wr.ud.ah);
    else if (qp->transport == VB_DCI)
        keep_dc_address(request, vb_dc_wr_of(wr));
    if (wr->opcode == IBV_WR_BIND_MW)
        request->bind = vb_bind_of(wr);
    vb_store_relaxed(&qp->stats->requests_due,
                     vb_load_relaxed(&qp->stats->requests) + (qp->sq.posted - qp->sq.completed));
    if (vb_unlikely(vb_faults_on_verbs))
        vb_faults_judge_request(qp, request);
    if (vb_unlikely(qp->audit))
        vb_check_posted(qp, request);
}

/* The usual request is finished here, straight from the caller's own structure. */
static void submit(struct vb_qp *qp, const struct ibv_send_wr *wr)
{
    uint64_t length = length_of(wr);

    if (vb_likely(qp->sq.completed == qp->sq.posted && qp->state == IBV_QPS_RTS &&
                  length <= VB_MAX_MESSAGE && vb_direct_execute(qp, wr, (uint32_t)length))) {
        qp->sq.sent = ++qp->sq.posted;
        vb_request_complete(qp, wr, (uint32_t)length, IBV_WC_SUCCESS);
    } else {
        enqueue(qp, wr, length);
    }
}

static VB_NOINLINE void advance_and_unlock(struct vb_qp *qp)
{
    bool finished = vb_requester_advance(qp, false);

    vb_unlock(&qp->lock);
    if (finished)
        return;
    vb_progress_lock();
    vb_lock(&qp->lock);
    vb_requester_advance(qp, true);
    vb_unlock(&qp->lock);
    vb_progress_unlock();
}

VB_INLINE void finish_posting(struct vb_qp *qp)
{
    if (vb_likely(qp->sq.sent == qp->sq.posted))
        vb_unlock(&qp->lock);
    else
        advance_and_unlock(qp);
}

/* Posts the rest of a list in full, and releases the lock. */
static VB_NOINLINE int post_rest(struct vb_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    int error = 0;

    for (; wr && !(error = check_send(qp, wr, 0, false, "ibv_post_send")); wr = wr->next)
        submit(qp, wr);
    finish_posting(qp);
    if (error)
        *bad = wr;
    return error;
}

int vb_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    struct vb_qp *own = vb_qp_of(qp);

    if (vb_unlikely(own->object.epoch != vb_epoch)) {
        *bad = wr;
        return vb_refuse_inherited("ibv_post_send");
    }
    vb_lock(&own->lock);
    for (; wr; wr = wr->next) {
        if (vb_unlikely(!vb_repeat(own, wr)))
            return post_rest(own, wr, bad);
    }
    vb_unlock(&own->lock);
    return 0;
}

int vb_post_batch(struct vb_qp *qp, const struct ibv_send_wr *list, const char *call)
{
    int error = vb_object_check(&qp->object, call);
    uint32_t ahead = 0;

    if (vb_unlikely(error))
        return error;
    vb_lock(&qp->lock);
    /* A batch of one needs no look ahead. */
    for (const struct ibv_send_wr *wr = list; list->next && wr && !error; wr = wr->next)
        error = check_send(qp, wr, ahead++, true, call);
    for (const struct ibv_send_wr *wr = list; wr && !error; wr = wr->next) {
        if (vb_unlikely(!vb_repeat(qp, wr)) && !(error = check_send(qp, wr, 0, true, call)))
            submit(qp, wr);
    }
    finish_posting(qp);
    return error;
}

void vb_qp_begin_batch(struct vb_qp *qp)
{
    vb_lock(&qp->batch_lock);
}

int vb_qp_end_batch(struct vb_qp *qp, const struct ibv_send_wr *list)
{
    int error = list && vb_unlikely(vb_is_watched) ? vb_watch_batch(&qp->public.qp, list) : 0;

    if (list && vb_likely(!error))
        error = vb_post_batch(qp, list, "ibv_wr_complete");
    vb_unlock(&qp->batch_lock);
    return error;
}

VB_INLINE int check_receive(const struct vb_qp *qp, const struct ibv_recv_wr *wr, uint32_t held,
                            const char *call)
{
    const struct vb_receives *receives = &qp->lane.receives;

    if (vb_unlikely(qp->srq || !qp->receive_cq))
        return refuse_request(EINVAL, "the QP %s",
                              qp->srq ? "takes its receives from an SRQ" : "has no receive queue");
    if (vb_unlikely(qp->state == IBV_QPS_RESET))
        return refuse_request(EINVAL, "the QP is in %s, and takes receives only from INIT on",
                              vb_state_name(qp->state));
    if (vb_unlikely(held >= receives->depth))
        return refuse_request(ENOMEM,
                              "the receive queue is full: its %u slots come free only as "
                              "completions are polled",
                              receives->depth);
    if (vb_unlikely((uint32_t)wr->num_sge > receives->max_sge))
        return refuse_request(EINVAL, "it has %d SGEs, and the QP's max_recv_sge is %u",
                              wr->num_sge, receives->max_sge);
    return 0;
}

static VB_NOINLINE void note_receiver(struct vb_key_entry *entry, uint32_t qp_number)
{
    uint32_t none = 0;

    if (!atomic_compare_exchange_strong(&entry->receiver, &none, qp_number))
        entry->receiver = VB_MANY_RECEIVERS;
}

/* Leaves word with each key of where small messages for it may wait. False if one is not live. */
VB_INLINE bool note_keys(const struct vb_qp *qp, const struct ibv_recv_wr *wr)
{
    for (int i = 0; i < wr->num_sge; i++) {
        struct vb_key_entry *entry = vb_own_key(wr->sg_list[i].lkey);

        if (vb_unlikely(!vb_key_has(entry, wr->sg_list[i].lkey, VB_KEY_LIVE)))
            return false;

        uint32_t receiver = vb_load_relaxed(&entry->receiver);

        if (vb_unlikely(receiver != qp->number && receiver != VB_MANY_RECEIVERS))
            note_receiver(entry, qp->number);
    }
    return true;
}

VB_INLINE int post_receive(struct vb_qp *qp, const struct ibv_recv_wr *wr, const char *call)
{
    uint32_t held =
        (uint32_t)vb_load_relaxed(&qp->lane.receives.posted) - vb_load_acquire(&qp->lane.polled);
    int error = check_receive(qp, wr, held, call);

    if (vb_unlikely(error))
        return error;

    /* Only this process can tell of an overrun as it happens. */
    bool may_overrun =
        held >= (uint32_t)__atomic_load_n(&qp->receive_cq->ibv.cqe, __ATOMIC_RELAXED);

    vb_stats_add(&qp->stats->receives_posted, 1);
    vb_receives_post(&qp->lane.receives, wr, !note_keys(qp, wr) || may_overrun);
    return 0;
}

static VB_NOINLINE void follow_up_and_unlock(struct vb_qp *qp)
{
    bool awaited = qp->responder.is_awaited;

    qp->responder.is_awaited = false;
    if (qp->state == IBV_QPS_ERR)
        vb_qp_flush_receives(qp);
    vb_unlock(&qp->lock);
    if (awaited)
        vb_responder_resume(qp);
}

/* A message that has found no receive must not get one that was posted after its time. */
static VB_NOINLINE void settle_deferred(struct vb_qp *qp)
{
    vb_unlock(&qp->lock);
    vb_progress_catch_up();
    vb_lock(&qp->lock);
    qp->responder.deferring_since = 0;
}

int vb_post_receive(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    const char *call = "ibv_post_recv";
    struct vb_qp *own = vb_qp_of(qp);
    int error = vb_object_check(&own->object, call);

    if (vb_likely(!error)) {
        vb_lock(&own->lock);
        if (vb_unlikely(own->responder.deferring_since))
            settle_deferred(own);
        while (wr && vb_likely(!(error = post_receive(own, wr, call))))
            wr = wr->next;
        if (vb_unlikely(own->responder.is_awaited || own->state == IBV_QPS_ERR))
            follow_up_and_unlock(own);
        else
            vb_unlock(&own->lock);
    }
    if (vb_unlikely(error))
        *bad = wr;
    return error;
}
