#include "observe/observe.h"

#include "observe/check/check.h"
#include "observe/faults/faults.h"
#include "observe/trace/trace.h"

static bool is_checked;

static void add_observers(void)
{
    is_checked = vb_settings()->checks;
    if (is_checked)
        vb_observer_add(VB_OBSERVER_CHECKER, &vb_checker);
    if (vb_settings()->trace_file)
        vb_observer_add(VB_OBSERVER_TRACE, &vb_tracer);
}

int vb_observers_prepare(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, add_observers);
    return vb_findings_prepare() ?: vb_settings()->trace_file ? vb_trace_open() : 0;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    int error = vb_inject("ibv_post_send");

    if (!error)
        return (vb_faults_count_requests ? vb_moments_post : vb_post_send_observed)(qp, wr, bad);
    *bad = wr;
    return error;
}

static int post_receive(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    int error = vb_inject("ibv_post_recv");

    if (!error)
        return (is_checked ? vb_check_post_receive : vb_post_receive)(qp, wr, bad);
    *bad = wr;
    return error;
}

static int post_to_srq(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    int error = vb_inject("ibv_post_srq_recv");

    if (!error)
        return (is_checked ? vb_check_post_to_srq : vb_srq_post)(srq, wr, bad);
    *bad = wr;
    return error;
}

static int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *wcs)
{
    int error = vb_inject("ibv_poll_cq");

    return error ? -error : (is_checked ? vb_check_poll : vb_cq_poll)(cq, room, wcs);
}

/* Other threads may be calling through it. */
static void redirect(struct vb_context *context, void *unused)
{
    struct ibv_context_ops *ops = &context->verbs.context.ops;
    bool is_plain = !vb_faults_on_verbs && !is_checked;

    __atomic_store_n(&ops->post_send, is_plain ? vb_post_send : post_send, __ATOMIC_RELAXED);
    __atomic_store_n(&ops->post_recv, is_plain ? vb_post_receive : post_receive, __ATOMIC_RELAXED);
    __atomic_store_n(&ops->post_srq_recv, is_plain ? vb_srq_post : post_to_srq, __ATOMIC_RELAXED);
    __atomic_store_n(&ops->poll_cq, is_plain ? vb_cq_poll : poll_cq, __ATOMIC_RELAXED);
}

void vb_observe_cq(struct ibv_cq_ex *cq)
{
    if (!is_checked)
        return;
    cq->start_poll = vb_check_start_poll;
    cq->next_poll = vb_check_next_poll;
}

/* Holds the progress lock. */
static void follow_plan(void)
{
    if (vb_faults_on_verbs || vb_faults_on_links) {
        vb_observer_add(VB_OBSERVER_FAULTS, &vb_injector);
        vb_on_link_faults_change(vb_links_review);
    }
    vb_link_faults_review();
    vb_contexts_each(redirect, NULL);
}

int vb_observers_refresh(void)
{
    if (!vb_is_observed && !vb_faults_on_verbs && !vb_faults_on_links)
        return 0;
    vb_progress_lock();
    follow_plan();
    vb_progress_unlock();
    return vb_moments_arm();
}

/* Once the last fault has been healed, the process is as fast as if it had never had one. */
void vb_observers_review(void)
{
    if (!vb_is_observed && !vb_faults_on_verbs && !vb_faults_on_links)
        return;
    follow_plan();
    if (!vb_faults_on_verbs && !vb_faults_on_links)
        vb_observer_remove(VB_OBSERVER_FAULTS);
    vb_moments_review();
}
