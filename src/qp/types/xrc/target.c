/* XRC receive queue pairs in their own process: who holds them, and the calls that they serve. */
#include <errno.h>
#include <stdlib.h>

#include "base/users.h"
#include "qp/types/xrc/internal.h"

#define AT_RTS (VB_QP_RUNNING | IBV_QP_MIN_RNR_TIMER)

/* Under the progress lock. */
struct target {
    struct vb_xrc_identity domain;
    struct vb_list holders;
    uint64_t connection; /* see struct vb_terms */
};

struct holder {
    struct vb_node node;
    struct vb_qp *target;
    struct vb_path_user process;
    uint64_t handle;
};

static struct target *target_of(const struct vb_qpc *qpc)
{
    return vb_qp_with(qpc)->part;
}

static struct holder *holder_of(struct vb_node *node)
{
    return vb_container_of(node, struct holder, node);
}

static struct vb_qp *find_target(uint32_t number)
{
    struct vb_qp *qp = vb_qp_find(number);

    return qp && qp->type == &vb_xrc_target ? qp : NULL;
}

static int prepare(struct vb_qp *qp, const struct vb_qp_options *options)
{
    qp->part = calloc(1, sizeof(struct target));
    return qp->part ? 0 : vb_refuse_memory("ibv_create_qp");
}

int vb_xrc_target_create(struct ibv_xrcd *xrcd, uint32_t *number)
{
    struct vb_qp *made;
    int error = vb_qp_create_bare(vb_device_of(xrcd->context), &vb_xrc_target, &made);

    if (error)
        return error;
    /* Other processes may still have handles when this one has closed the device. */
    vb_core_hold();
    vb_progress_lock();
    vb_xrc_serve();
    target_of(&made->qpc)->domain = vb_xrcd_of(xrcd)->identity;
    *number = made->qpc.number;
    vb_progress_unlock();
    return 0;
}

static void destroy_if_unheld(struct vb_qp *qp)
{
    if (qp && vb_list_is_empty(&target_of(&qp->qpc)->holders)) {
        vb_qp_destroy_bare(qp);
        vb_core_release_later();
    }
}

void vb_xrc_target_abandon(uint32_t number)
{
    vb_progress_lock();
    destroy_if_unheld(find_target(number));
    vb_progress_unlock();
}

/* Raises the event on every handle of this target. */
static void raise_on_handles(struct vb_qpc *qpc, enum ibv_event_type type)
{
    vb_list_each (node, &target_of(qpc)->holders) {
        struct vb_frame frame = {
            .kind = VB_FRAME_EVENT, .address = holder_of(node)->handle, .immediate = type};

        vb_frame_send(holder_of(node)->process.path, &frame, NULL, 0);
    }
}

/* It may destroy the target. */
static void let_go(struct holder *holder)
{
    struct vb_qp *qp = holder->target;

    vb_list_remove(&target_of(&qp->qpc)->holders, &holder->node);
    vb_path_use(&holder->process, NULL);
    free(holder);
    destroy_if_unheld(qp);
}

static void lose_process(struct vb_path_user *user, const char *loss)
{
    let_go(vb_container_of(user, struct holder, process));
}

static int hold(struct vb_qp *qp, const struct vb_arrival *call)
{
    struct holder *holder = malloc(sizeof(*holder));

    if (!holder)
        return ENOMEM;
    *holder =
        (struct holder){.target = qp, .process.lose = lose_process, .handle = call->frame->address};
    vb_path_use(&holder->process, call->path);
    vb_list_append(&target_of(&qp->qpc)->holders, &holder->node);
    return 0;
}

static void close_handle(struct vb_qp *qp, const struct vb_arrival *call)
{
    vb_list_each (node, &target_of(&qp->qpc)->holders) {
        if (holder_of(node)->process.path == call->path &&
            holder_of(node)->handle == call->frame->address) {
            let_go(holder_of(node));
            return;
        }
    }
}

static void heed_proxy(struct vb_qp *qp, const struct vb_frame *frame)
{
    vb_lock(&qp->qpc.lock);
    if (frame->code == VB_XRC_FAIL && qp->qpc.state != IBV_QPS_RESET)
        vb_qp_fail(qp, "a request to another process's SRQ was refused");
    else if (frame->code == VB_XRC_RAISE && frame->immediate != IBV_EVENT_COMM_EST)
        raise_on_handles(&qp->qpc, frame->immediate);
    else if (frame->code == VB_XRC_RAISE)
        vb_responder_note_contact(&qp->receiver.responder);
    vb_unlock(&qp->qpc.lock);
}

/* Leaves the target's attributes in `attr`. */
static int perform(struct vb_qp *qp, const struct vb_arrival *call, struct ibv_qp_attr *attr)
{
    const struct vb_frame *frame = call->frame;
    int error = 0;

    if (frame->code == VB_XRC_OPEN)
        error = hold(qp, call);
    else if (frame->code == VB_XRC_MODIFY)
        error = vb_qp_change(qp, attr, (int)frame->key);
    vb_qp_attributes(qp, attr);
    if (frame->code == VB_XRC_CLOSE)
        close_handle(qp, call);
    return error;
}

void vb_xrc_target_hear(const struct vb_arrival *call)
{
    struct vb_qp *qp = find_target(call->frame->target);
    struct vb_frame answer = {
        .kind = VB_FRAME_ANSWER, .code = EINVAL, .address = call->frame->address};
    struct vb_xrc_arguments arguments = {0};
    struct ibv_qp_attr attr = {0};

    if (call->frame->code >= VB_XRC_RAISE) {
        if (qp)
            heed_proxy(qp, call->frame);
        return;
    }
    memcpy(&arguments, call->payload, VB_MIN(call->length, sizeof(arguments)));
    memcpy(&attr, arguments.attr, sizeof(arguments.attr));
    if (qp && vb_xrc_same(&target_of(&qp->qpc)->domain, &arguments.domain))
        answer.code = (uint8_t)perform(qp, call, &attr);
    memcpy(arguments.attr, &attr, sizeof(arguments.attr));
    vb_frame_send(call->path, &answer, &arguments, sizeof(arguments));
}

static struct vb_srq *find_srq(struct vb_qpc *qpc, uint32_t number, char why[VB_SENTENCE_MAX])
{
    return vb_xrc_find_srq(&target_of(qpc)->domain, qpc->number, number, why);
}

static void enter(struct vb_qp *qp, enum ibv_qp_state from)
{
    static uint64_t connections;

    if (qp->qpc.state == IBV_QPS_RTR)
        target_of(&qp->qpc)->connection = ++connections;
}

/* For proxies, which need them whichever routes are open. */
static bool offer(const struct vb_qp *qp, enum vb_closure closure, struct vb_terms *terms)
{
    terms->xrc.domain = target_of(&qp->qpc)->domain;
    terms->xrc.connection = target_of(&qp->qpc)->connection;
    terms->xrc.rq_psn = qp->qpc.attr.rq_psn;
    terms->xrc.min_rnr_timer = qp->qpc.attr.min_rnr_timer;
    terms->xrc.is_offline = vb_qpc_is_offline(&qp->qpc);
    return terms->origin.whereabouts != VB_NOWHERE;
}

const struct vb_qp_type vb_xrc_target = {
    .transport = {.qpc = {raise_on_handles, vb_qp_enter_error, find_srq},
                  VB_XRC_RESPONDS,
                  .advance = vb_sender_advance},
    .verbs_type = IBV_QPT_XRC_RECV,
    .rules.masks =
        {
            [VB_RESET_TO_INIT] = {VB_XRC_AT_INIT},
            [VB_INIT_TO_INIT] = {0, VB_XRC_AT_INIT},
            [VB_INIT_TO_RTR] = {VB_QP_PATH | VB_QP_RESPONDING, VB_QP_READYING},
            [VB_RTR_TO_RTS] = {IBV_QP_SQ_PSN | IBV_QP_TIMEOUT, AT_RTS},
            [VB_RTS_TO_RTS] = {0, AT_RTS},
            [VB_RTS_TO_SQD] = {0, IBV_QP_EN_SQD_ASYNC_NOTIFY},
            [VB_SQD_TO_RTS] = {0, AT_RTS},
            [VB_SQD_TO_SQD] = {0, VB_QP_DRAINED | IBV_QP_PORT | IBV_QP_TIMEOUT | VB_QP_RESPONDING},
        },
    .prepare = prepare,
    .enter = enter,
    .offer = offer,
};
