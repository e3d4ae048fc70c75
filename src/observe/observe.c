#include "observe/observe.h"

#include "base/settings.h"
#include "observe/check/check.h"
#include "observe/faults/faults.h"
#include "observe/trace/trace.h"
#include "qp/dc/dc.h"

atomic_bool vb_is_watched;
bool vb_is_checked;
bool vb_is_traced;

static void read_settings(void)
{
    vb_is_checked = vb_settings()->checks;
    vb_is_traced = vb_settings()->trace_file;
}

int vb_watch_prepare(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, read_settings);
    return vb_is_traced ? vb_trace_open() : 0;
}

int vb_watch_batch(struct ibv_qp *qp, const struct ibv_send_wr *list)
{
    int error = vb_inject("ibv_post_send");

    for (const struct ibv_send_wr *wr = list; wr && !error && vb_faults_count_requests;
         wr = wr->next)
        vb_moments_count(vb_qp_of(qp));
    return error;
}

/* So that a fault can come between two of a list. */
static int post_singly(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    for (; wr; wr = wr->next) {
        struct ibv_send_wr single;

        /* Old programs' requests end before the fields for windows. */
        memcpy(&single, wr,
               wr->opcode == IBV_WR_BIND_MW ? sizeof(single)
                                            : offsetof(struct ibv_send_wr, bind_mw));
        single.next = NULL;
        vb_moments_count(vb_qp_of(qp));

        int error = vb_post_send(qp, &single, bad);

        if (error) {
            *bad = wr;
            return error;
        }
    }
    return 0;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    int error = vb_inject("ibv_post_send");

    if (!error)
        return (vb_faults_count_requests ? post_singly : vb_post_send)(qp, wr, bad);
    *bad = wr;
    return error;
}

static int post_receive(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    int error = vb_inject("ibv_post_recv");

    if (!error)
        return (vb_is_checked ? vb_check_post_receive : vb_post_receive)(qp, wr, bad);
    *bad = wr;
    return error;
}

static int post_to_srq(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    int error = vb_inject("ibv_post_srq_recv");

    if (!error)
        return (vb_is_checked ? vb_check_post_to_srq : vb_srq_post)(srq, wr, bad);
    *bad = wr;
    return error;
}

static int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *wcs)
{
    int error = vb_inject("ibv_poll_cq");

    return error ? -error : (vb_is_checked ? vb_check_poll : vb_cq_poll)(cq, room, wcs);
}

/* Other threads may be calling through it. */
static void redirect(struct vb_context *context, void *unused)
{
    struct ibv_context_ops *ops = &context->verbs.context.ops;

    __atomic_store_n(&ops->post_send, post_send, __ATOMIC_RELAXED);
    __atomic_store_n(&ops->post_recv, post_receive, __ATOMIC_RELAXED);
    __atomic_store_n(&ops->post_srq_recv, post_to_srq, __ATOMIC_RELAXED);
    __atomic_store_n(&ops->poll_cq, poll_cq, __ATOMIC_RELAXED);
}

void vb_watch_cq(struct ibv_cq_ex *cq)
{
    if (!vb_is_checked)
        return;
    cq->start_poll = vb_check_start_poll;
    cq->next_poll = vb_check_next_poll;
}

/* A peer that is in the middle of a request finishes it, and finds the session gone at the next. */
static void close_direct_routes(void)
{
    vb_progress_lock();
    vb_list_each (node, vb_qps()) {
        struct vb_qp *qp = vb_qp_in_list(node);
        struct vb_qp *sender = qp;

        vb_lock(&qp->lock);
        for (uint32_t i = 0; sender;
             sender = qp->transport == VB_DCI ? vb_dci_channel(qp, i++) : NULL) {
            sender->requester.may_go_direct = false;
            sender->requester.direct.session = 0;
        }
        if (qp->transport != VB_XRC_RECV)
            vb_qp_publish(qp);
        vb_unlock(&qp->lock);
    }
    vb_progress_unlock();
}

int vb_watch_refresh(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    if (!vb_is_checked && !vb_is_traced && !vb_faults_on_verbs)
        return 0;
    vb_is_watched = true;
    pthread_once(&once, close_direct_routes);
    vb_contexts_each(redirect, NULL);
    return vb_moments_arm();
}

int vb_watch_renew(void)
{
    static _Atomic uint32_t epoch;
    int error = vb_watch_prepare();

    if (!error && epoch != vb_epoch)
        error = vb_moments_arm();
    if (!error)
        epoch = vb_epoch;
    return error;
}

void vb_watch_arrival(const struct vb_arrival *arrival,
                      void (*act)(const struct vb_arrival *arrival))
{
    const struct vb_frame *frame = arrival->frame;
    /* It has no reply to come before, and may be put off and offered again. */
    bool is_unreliable = frame->transport == VB_UC || frame->transport == VB_UD;

    /* A part without bytes is offered again with them, for the trace to see. */
    if (vb_is_traced && arrival->is_part && !arrival->payload)
        return;
    if (vb_is_checked)
        vb_check_arrival(arrival);
    if (vb_is_traced && !is_unreliable)
        vb_trace_arrival(arrival);
    act(arrival);
    if (vb_is_traced && is_unreliable && !vb_link_has_deferred(arrival->link))
        vb_trace_arrival(arrival);
}
