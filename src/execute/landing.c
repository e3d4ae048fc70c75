/* Finding, taking and completing the receives that messages land in. */
#include <inttypes.h>

#include "adapter/counters.h"
#include "adapter/first_port.h"
#include "adapter/site.h"
#include "base/run/run.h"
#include "observe/faults/faults.h"
#include "wire/frame/responder.h"
#include "wire/path.h"

#define LONGEST_DEFERRAL (200 * VB_MILLISECOND)

void vb_responder_start(struct vb_qp *qp)
{
    bool connected = qp->transport != VB_UD;
    bool is_distant = qp->site && qp->site != &vb_this_site;
    /* UC takes any PSN, so a requester that found this one its own would learn nothing from it. */
    uint32_t matches_none = qp->transport == VB_UC ? VB_PSN_MASK + 1 : 0;

    vb_store_relaxed(&qp->lane.cursor->psn, qp->attr.rq_psn | matches_none);
    qp->lane.common = (struct ibv_wc){
        .opcode = IBV_WC_RECV,
        .qp_num = qp->number,
        .src_qp = qp->attr.dest_qp_num,
        .slid = !connected
                    ? 0
                    : vb_port_lid_of(vb_port(), is_distant ? &qp->site->host : &vb_home()->address),
        .sl = qp->attr.ah_attr.sl,
    };
}

bool vb_landing_find(struct vb_qp *qp, struct vb_srq *srq)
{
    struct vb_landing *landing = &qp->responder.landing;

    /* From a message that was never finished. */
    if (vb_unlikely(qp->responder.holds_receive) && landing->srq == srq)
        return true;
    if (vb_unlikely(qp->responder.holds_receive))
        vb_landing_complete(qp, &(struct ibv_wc){.status = IBV_WC_REM_ABORT_ERR}, true);
    landing->srq = srq;
    landing->cq = srq && srq->cq ? srq->cq : qp->receive_cq;
    landing->domain = srq ? srq->domain : qp->domain;
    if (vb_unlikely(vb_lane_has_entry(&qp->lane)))
        vb_lane_empty(qp->receive_cq, &qp->lane, false);
    return vb_receives_peek(srq ? &srq->receives : &qp->lane.receives, &landing->receive);
}

void vb_landing_take(struct vb_qp *qp)
{
    struct vb_landing *landing = &qp->responder.landing;

    if (qp->responder.holds_receive)
        return;
    qp->responder.holds_receive = true;
    qp->responder.deferring_since = 0;
    if (landing->srq) {
        vb_srq_take(landing->srq);
    } else {
        vb_lane_skip(landing->cq, &qp->lane, 1);
        landing->polled = (uint32_t)vb_load_relaxed(&qp->lane.receives.taken);
    }
}

void vb_landing_complete(struct vb_qp *qp, const struct ibv_wc *wc, bool solicited)
{
    const struct vb_landing *landing = &qp->responder.landing;
    struct vb_completion *completion = vb_cq_begin(landing->cq);

    completion->wc = *wc;
    completion->wc.wr_id = landing->receive.wr_id;
    completion->wc.qp_num = qp->number;
    completion->wc.opcode |= IBV_WC_RECV;
    completion->frees = landing->srq ? NULL : &qp->lane.polled;
    completion->polled = landing->polled;
    qp->responder.holds_receive = false;
    vb_stats_add(&qp->stats->receives, 1);
    vb_stats_add(&qp->stats->receive_bytes, wc->byte_len);
    if (vb_likely(wc->status == IBV_WC_SUCCESS))
        vb_note_traffic();
    else
        vb_count_error(vb_port(), VB_COUNT_RECEIVE_ERRORS);
    vb_cq_end(landing->cq, completion, solicited);
}

VB_COLD void vb_landing_fail(struct vb_qp *qp, enum ibv_wc_status status, const char *why)
{
    char cause[VB_SENTENCE_MAX];

    vb_because(cause, "a receive (wr_id %" PRIu64 ") failed with %s",
               qp->responder.landing.receive.wr_id, vb_status_phrase(status));
    vb_qp_explain(qp, "%s: %s", cause, why);
    vb_landing_take(qp);
    vb_landing_complete(qp, &(struct ibv_wc){.status = status}, true);
    if (qp->transport != VB_DCT)
        vb_qp_fail(qp, cause);
}

static void flush_landing(struct vb_qp *qp)
{
    vb_qp_explain_flush(qp, qp->responder.landing.receive.wr_id);
    vb_count_error(vb_port(), VB_COUNT_RECEIVE_FLUSHES);
    vb_landing_take(qp);
    vb_landing_complete(qp, &(struct ibv_wc){.status = IBV_WC_WR_FLUSH_ERR}, true);
}

void vb_responder_flush(struct vb_qp *qp)
{
    if (qp->responder.holds_receive)
        flush_landing(qp);
    while (vb_landing_find(qp, NULL))
        flush_landing(qp);
    if (qp->srq && !qp->responder.reached_last)
        vb_qp_raise(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
    qp->responder.reached_last = true;
}

static void stop_starving(struct vb_responder *responder)
{
    if (responder->starved_list)
        vb_list_remove(responder->starved_list, &responder->starved);
    responder->starved_list = NULL;
    responder->starved_link = NULL;
}

/* Holds the progress lock, which guards all that it touches. */
static void resume(struct vb_qp *qp)
{
    struct vb_frame frame = {.kind = VB_FRAME_RESUME,
                             .target = qp->attr.dest_qp_num,
                             .source = qp->number,
                             .srq = qp->dc.channel};

    if (qp->responder.starved_link)
        vb_frame_send(qp->responder.starved_link, &frame);
    stop_starving(&qp->responder);
}

void vb_responder_resume(struct vb_qp *qp)
{
    vb_progress_lock();
    resume(qp);
    vb_progress_unlock();
}

void vb_responders_resume(struct vb_list *starved)
{
    vb_progress_lock();
    vb_list_each (node, starved)
        resume(vb_container_of(node, struct vb_qp, responder.starved));
    vb_progress_unlock();
}

bool vb_landing_await(struct vb_qp *qp, struct vb_srq *srq, struct vb_link *link)
{
    struct vb_responder *responder = &qp->responder;

    if (srq && !vb_srq_await(srq))
        return false;
    stop_starving(responder);
    responder->starved_link = link;
    vb_path_enrol(qp);
    responder->is_awaited = !srq;
    if (srq) {
        responder->starved_list = &srq->starved;
        vb_list_append(&srq->starved, &responder->starved);
    }
    return true;
}

bool vb_landing_defer(struct vb_qp *qp, struct vb_link *link)
{
    struct vb_responder *responder = &qp->responder;
    uint64_t now = vb_now();

    if (!vb_load_relaxed(&responder->landing.cq->count))
        return false;
    if (!responder->deferring_since)
        responder->deferring_since = now;
    return now - responder->deferring_since < LONGEST_DEFERRAL && vb_link_defer(link);
}

void vb_responder_lose(struct vb_qp *qp, const struct vb_link *link, bool was_peer)
{
    if (qp->responder.starved_link == link)
        stop_starving(&qp->responder);
    if (qp->responder.borrower == link)
        qp->responder.borrower = NULL;
    /* The peer may have died between writing an entry and announcing it. */
    if (vb_lane_has_entry(&qp->lane) && was_peer)
        vb_lane_empty(qp->receive_cq, &qp->lane, true);
}

void vb_responders_forget_srq(struct vb_srq *srq)
{
    vb_list_each (node, vb_qps()) {
        struct vb_qp *qp = vb_qp_in_list(node);

        if (qp->transport != VB_XRC_RECV)
            continue;
        vb_lock(&qp->lock);
        if (qp->responder.starved_list == &srq->starved)
            resume(qp);
        if (qp->responder.landing.srq == srq)
            qp->responder.holds_receive = false;
        vb_unlock(&qp->lock);
    }
}

void vb_responder_reset(struct vb_qp *qp)
{
    struct vb_receives *receives = &qp->lane.receives;

    if (vb_lane_has_entry(&qp->lane))
        vb_lane_empty(qp->receive_cq, &qp->lane, false);
    if (receives->depth)
        vb_lane_skip(qp->receive_cq, &qp->lane, receives->posted - receives->taken);
    vb_store_relaxed(&qp->lane.cursor->psn, 0);
    resume(qp);
    vb_responder_recall(qp);
    vb_straggler_drop(qp);
    qp->responder = (struct vb_responder){0};
}
