#include "wire/responder.h"

#include "link/progress.h"

void vb_responder_open(struct vb_responder *responder, const struct vb_wire *wire,
                       struct vb_introduction peer)
{
    struct vb_executor *executor = &responder->executor;
    /* UC takes any PSN, so a requester that found this one its own would learn nothing from it. */
    uint32_t matches_none = responder->ops->is_reliable ? 0 : VB_PSN_MASK + 1;

    responder->wire = wire;
    responder->peer = peer.qp_number;
    vb_store_relaxed(responder->psn, peer.psn | matches_none);
    executor->common = (struct ibv_wc){
        .opcode = IBV_WC_RECV,
        .qp_num = executor->qpc->number,
        .src_qp = peer.qp_number,
        .slid = peer.lid,
        .sl = peer.sl,
    };
    if (executor->lane)
        executor->lane->common = executor->common;
}

void vb_responder_close(struct vb_responder *responder)
{
    if (responder->wire)
        responder->wire->reset(responder);
    vb_store_relaxed(responder->psn, 0);
    responder->executor.holds_receive = false;
    responder->wire = NULL;
    responder->peer = 0;
    responder->was_contacted = false;
}

void vb_responder_note_contact(struct vb_responder *responder)
{
    struct vb_qpc *qpc = responder->executor.qpc;

    if (!responder->was_contacted && qpc->state == IBV_QPS_RTR)
        qpc->ops->raise(qpc, IBV_EVENT_COMM_EST);
    responder->was_contacted = true;
}

void vb_responder_resume_locked(struct vb_responder *responder)
{
    if (responder->wire && responder->wire->resume)
        responder->wire->resume(responder);
    if (responder->ops->resume_responders)
        responder->ops->resume_responders(responder->executor.qpc);
}

void vb_responder_resume(struct vb_responder *responder)
{
    vb_progress_lock();
    vb_responder_resume_locked(responder);
    vb_progress_unlock();
}
