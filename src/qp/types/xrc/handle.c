/* Handles: what a program holds of an XRC receive queue pair, in whichever process that lives. */
#include <errno.h>
#include <stdlib.h>

#include "qp/types/xrc/internal.h"

#define OPEN_MASKS (IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE)
#define NO_ANSWER (-1)

/* Under the progress lock. The lock of its queue pair is held for a whole call. */
struct handle {
    struct vb_qp *qp;
    struct vb_xrc_identity domain;
    struct vb_path_user home; /* the target's process */
    uint32_t index;
    int answer;
    struct ibv_qp_attr attr; /* the target's, from the last answer */
    char loss[240];
};

static struct vb_table handles;

static void forget_handles(void)
{
    vb_disown(handles);
}

/* ENODEV means that the target's process is gone. */
static int call(struct handle *handle, enum vb_xrc_call code, const struct ibv_qp_attr *attr,
                int mask)
{
    struct vb_frame frame = {
        .kind = VB_FRAME_CALL,
        .target = handle->qp->qpc.number,
        .code = code,
        .address = handle->index,
        .key = (uint32_t)mask,
    };
    struct vb_xrc_arguments arguments = {handle->domain};
    unsigned round = 0;

    if (attr)
        memcpy(arguments.attr, attr, sizeof(arguments.attr));
    vb_progress_lock();
    handle->answer = NO_ANSWER;
    vb_frame_send(handle->home.path, &frame, &arguments, sizeof(arguments));
    while (handle->answer == NO_ANSWER && handle->home.path) {
        vb_progress_unlock();
        vb_back_off(&round);
        vb_progress_catch_up();
        vb_progress_lock();
    }

    int error = handle->answer == NO_ANSWER ? ENODEV : handle->answer;

    if (error == ENODEV)
        handle->attr.qp_state = handle->attr.cur_qp_state = IBV_QPS_ERR;
    vb_progress_unlock();
    return error;
}

void vb_xrc_handle_hear(const struct vb_arrival *answer)
{
    const struct vb_frame *frame = answer->frame;
    struct handle *handle = vb_table_get(&handles, (uint32_t)frame->address);
    struct vb_xrc_arguments arguments = {0};

    if (!handle || handle->home.path != answer->path)
        return;
    if (frame->kind == VB_FRAME_EVENT) {
        if (frame->immediate >= IBV_EVENT_QP_FATAL && frame->immediate <= IBV_EVENT_SQ_DRAINED)
            vb_qp_raise_event(&handle->qp->qpc, frame->immediate);
    } else if (handle->answer == NO_ANSWER) {
        memcpy(&arguments, answer->payload, VB_MIN(answer->length, sizeof(arguments)));
        memcpy(&handle->attr, arguments.attr, sizeof(arguments.attr));
        handle->attr.qp_state = VB_MIN(handle->attr.qp_state, IBV_QPS_ERR);
        handle->answer = frame->code;
    }
}

static void lose_home(struct vb_path_user *user, const char *loss)
{
    struct handle *handle = vb_container_of(user, struct handle, home);

    vb_append(handle->loss, sizeof(handle->loss), "%s", loss);
    vb_explain("QP %#x: this XRC receive QP is gone, since it lived in its creator and %s",
               handle->qp->qpc.number, loss);
    vb_qp_raise_event(&handle->qp->qpc, IBV_EVENT_QP_FATAL);
}

/* Holds the progress lock. */
static int enlist(struct handle *handle, char *why)
{
    struct vb_path *home;
    int error = vb_path_dial(&vb_this_host, handle->qp->qpc.number, &home, why);

    vb_on_fork(forget_handles);
    vb_xrc_serve();
    if (error)
        return error == ECONNREFUSED ? EINVAL : error;
    if (home->is_far) {
        vb_because(why, "it belongs to another user");
        return EACCES;
    }
    error = vb_table_add(&handles, handle, &handle->index);
    if (!error)
        vb_path_use(&handle->home, home);
    return error;
}

static void delist(struct handle *handle)
{
    vb_progress_lock();
    vb_table_remove(&handles, handle->index);
    vb_path_use(&handle->home, NULL);
    vb_progress_unlock();
}

static int open_target(struct handle *handle, const char *caller)
{
    char why[VB_SENTENCE_MAX] = "there is no such XRC receive QP in that domain";
    uint32_t number = handle->qp->qpc.number;
    int error = vb_progress_start();

    if (error)
        return error;
    vb_progress_lock();
    error = number > VB_QPN_MASK ? EINVAL : enlist(handle, why);
    vb_progress_unlock();
    if (!error && (error = call(handle, VB_XRC_OPEN, NULL, 0)))
        delist(handle);
    return error ? vb_refuse(error, "%s of QP %#x was refused: %s", caller, number, why) : 0;
}

static int attach(struct vb_qp *qp, uint32_t number, struct ibv_xrcd *xrcd, const char *caller)
{
    struct handle *handle = qp->part = malloc(sizeof(*handle));

    if (!handle)
        return vb_refuse_memory(caller);
    *handle = (struct handle){qp, vb_xrcd_of(xrcd)->identity, .home.lose = lose_home};
    qp->qpc.number = qp->object.number = qp->public.qp.qp_num = number;

    int error = open_target(handle, caller);

    if (error)
        return error;
    qp->public.qp.state = handle->attr.qp_state;
    vb_object_use(&qp->object, &vb_xrcd_of(xrcd)->users);
    return 0;
}

static int hand_out(struct vb_qp *made, int error, struct vb_qp **qp)
{
    if (error) {
        free(made->part);
        vb_object_free(&made->object, made);
    } else {
        *qp = made;
    }
    return error;
}

static int create(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr,
                  struct vb_qp **qp)
{
    if (!(attr->comp_mask & IBV_QP_INIT_ATTR_XRCD) || !attr->xrcd)
        return vb_refuse(EINVAL,
                         "ibv_create_qp was refused: an XRC receive QP needs an XRC domain");

    struct vb_qp *made = vb_qp_new(context, &vb_xrc_handle, attr->qp_context);
    uint32_t number = 0;

    if (!made)
        return ENOMEM;

    int error = vb_xrc_target_create(attr->xrcd, &number);

    if (!error && (error = attach(made, number, attr->xrcd, "ibv_create_qp")))
        vb_xrc_target_abandon(number);
    return hand_out(made, error, qp);
}

int vb_xrc_qp_open(struct ibv_context *context, const struct ibv_qp_open_attr *attr,
                   struct vb_qp **handle)
{
    if ((attr->comp_mask & OPEN_MASKS) != OPEN_MASKS ||
        attr->comp_mask >= IBV_QP_OPEN_ATTR_RESERVED || !attr->xrcd ||
        attr->qp_type != IBV_QPT_XRC_RECV)
        return vb_refuse(EINVAL,
                         "ibv_open_qp was refused: it needs a number, an XRC domain and the "
                         "type IBV_QPT_XRC_RECV");

    void *qp_context = attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT ? attr->qp_context : NULL;
    struct vb_qp *made = vb_qp_new(context, &vb_xrc_handle, qp_context);

    return made ? hand_out(made, attach(made, attr->qp_num, attr->xrcd, "ibv_open_qp"), handle)
                : ENOMEM;
}

/* It is checked here first, so that the explanation comes from the process that made the mistake.
 */
static int check(const struct handle *handle, const struct ibv_qp_attr *attr, int mask)
{
    const struct vb_qpc *own = &handle->qp->qpc;
    struct vb_qpc target = {.state = handle->attr.qp_state,
                            .number = own->number,
                            .port = own->port,
                            .attr = handle->attr};

    return vb_transition_check(&vb_xrc_target, &target, attr, mask);
}

static int modify(struct vb_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    struct handle *handle = qp->part;

    vb_lock(&qp->qpc.lock);

    int error = call(handle, VB_XRC_QUERY, NULL, 0);

    if (!error)
        error = check(handle, attr, mask);
    if (!error)
        error = call(handle, VB_XRC_MODIFY, attr, mask);
    vb_unlock(&qp->qpc.lock);
    if (error == ENODEV)
        vb_explain("QP %#x: ibv_modify_qp was refused: %s", qp->qpc.number, handle->loss);
    return error;
}

static void query(struct vb_qp *qp, struct ibv_qp_attr *attr)
{
    struct handle *handle = qp->part;

    vb_lock(&qp->qpc.lock);
    call(handle, VB_XRC_QUERY, NULL, 0);
    *attr = handle->attr;
    vb_unlock(&qp->qpc.lock);
}

static void close_handle(struct vb_qp *qp)
{
    call(qp->part, VB_XRC_CLOSE, NULL, 0);
    delist(qp->part);
    free(qp->part);
}

const struct vb_qp_type vb_xrc_handle = {
    .transport.transport = VB_XRC_RECV,
    .verbs_type = IBV_QPT_XRC_RECV,
    .rules.ignored = VB_QP_REQUESTING & ~IBV_QP_TIMEOUT,
    .create = create,
    .modify = modify,
    .query = query,
    .close = close_handle,
};
