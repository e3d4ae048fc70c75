/* The numbers by which XRC requests name shared receive queues. */
#include "base/users.h"
#include "qp/types/xrc/internal.h"

/* Under the progress lock. */
static struct vb_numbers numbers;

static void forget_numbers(void)
{
    vb_disown(numbers);
}

static void free_numbers(void)
{
    vb_numbers_free(&numbers);
}

static void let_go_of_receive(struct vb_executor *executor, void *srq)
{
    vb_lock(&executor->qpc->lock);
    if (executor->receive.srq == srq)
        executor->holds_receive = false;
    vb_unlock(&executor->qpc->lock);
}

static void leave_domain(struct vb_srq *srq)
{
    vb_progress_lock();
    vb_numbers_give(&numbers, srq->number);
    vb_srq_resume_waiters(srq);
    vb_xrc_proxies_each(let_go_of_receive, srq);
    vb_list_each (node, vb_qps()) {
        if (vb_qp_in_list(node)->type == &vb_xrc_target)
            let_go_of_receive(&vb_qp_in_list(node)->receiver.responder.executor, srq);
    }
    vb_progress_unlock();
}

int vb_xrc_srq_join(struct vb_srq *srq)
{
    int error = vb_progress_start();

    vb_on_fork(forget_numbers);
    vb_on_stop(VB_STOP_MEMORY, free_numbers);
    if (!error) {
        vb_progress_lock();
        vb_xrc_serve();
        error = vb_numbers_take(&numbers, VB_SPACE_SRQ_BLOCKS, srq, &srq->number);
        vb_progress_unlock();
    }
    if (error) {
        vb_srq_destroy(srq);
        return error;
    }
    srq->object.number = srq->number;
    srq->leave_domain = leave_domain;
    vb_object_use(&srq->object, &vb_xrcd_of(srq->xrcd)->users);
    return 0;
}

struct vb_srq *vb_xrc_find_srq(const struct vb_xrc_identity *domain, uint32_t qp_number,
                               uint32_t number, char why[VB_SENTENCE_MAX])
{
    struct vb_srq *srq = vb_numbers_find(&numbers, number);

    if (srq && vb_xrc_same(&vb_xrcd_of(srq->xrcd)->identity, domain))
        return srq;
    if (srq)
        vb_because(why, "SRQ %#x is in another XRC domain than QP %#x", number, qp_number);
    else
        vb_because(why, "there is no SRQ %#x (remote_srqn) behind QP %#x", number, qp_number);
    return NULL;
}

static void hear(const struct vb_arrival *arrival)
{
    if (arrival->frame->kind == VB_FRAME_CALL)
        vb_xrc_target_hear(arrival);
    else
        vb_xrc_handle_hear(arrival);
}

void vb_xrc_serve(void)
{
    static const struct vb_frame_client client = {VB_XRC_SEND, hear, vb_xrc_proxy_for};

    vb_frames_serve();
    vb_frames_set_client(&client);
}
