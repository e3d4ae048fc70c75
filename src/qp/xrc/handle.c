/* Handles: what a program holds of an XRC receive queue pair, in whichever process that lives. */
#include <errno.h>

#include "qp/transitions.h"
#include "qp/xrc/calls.h"
#include "wire/path.h"

#define OPEN_MASKS (IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE)

/* Under the progress lock, as is each handle's `xrc`. Its `lock` is held for a whole call. */
static struct vb_table handles;

static void forget_handles(void)
{
    vb_disown(handles);
}

/* Leaves the target's attributes in the handle's. ENODEV means that its process is gone. */
static int call(struct vb_qp *handle, enum vb_xrc_call code, const struct ibv_qp_attr *attr,
                int mask)
{
    struct vb_frame frame = {
        .kind = VB_FRAME_XRC_CALL,
        .target = handle->number,
        .code = code,
        .address = handle->xrc.index,
        .key = (uint32_t)mask,
    };
    struct vb_xrc_arguments arguments = {handle->xrc.domain};
    unsigned round = 0;

    if (attr)
        memcpy(arguments.attr, attr, sizeof(arguments.attr));
    vb_progress_lock();
    handle->xrc.answer = -1;
    vb_link_send(handle->xrc.home, VB_SERVICE_TRANSPORT, &frame, &arguments, sizeof(arguments));
    while (handle->xrc.answer < 0 && !vb_link_loss(handle->xrc.home)) {
        vb_progress_unlock();
        vb_back_off(&round);
        vb_progress_catch_up();
        vb_progress_lock();
    }

    int error = handle->xrc.answer < 0 ? ENODEV : handle->xrc.answer;

    if (error == ENODEV)
        handle->attr.qp_state = handle->attr.cur_qp_state = IBV_QPS_ERR;
    vb_progress_unlock();
    return error;
}

void vb_xrc_hear(const struct vb_arrival *answer)
{
    const struct vb_frame *frame = answer->frame;
    struct vb_qp *handle = vb_table_get(&handles, (uint32_t)frame->address);
    struct vb_xrc_arguments arguments = {0};

    if (!handle || handle->xrc.home != answer->link)
        return;
    if (frame->kind == VB_FRAME_XRC_EVENT) {
        if (frame->immediate >= IBV_EVENT_QP_FATAL && frame->immediate <= IBV_EVENT_SQ_DRAINED)
            vb_qp_raise_here(handle, frame->immediate);
    } else if (handle->xrc.answer < 0) {
        memcpy(&arguments, answer->payload, VB_MIN(answer->length, sizeof(arguments)));
        memcpy(&handle->attr, arguments.attr, sizeof(arguments.attr));
        handle->attr.qp_state = VB_MIN(handle->attr.qp_state, IBV_QPS_ERR);
        handle->xrc.answer = frame->code;
    }
}

void vb_xrc_lose(struct vb_link *link)
{
    vb_xrc_targets_lose(link);
    vb_xrc_proxies_lose(link);
    for (uint32_t index = 0; index < handles.end; index++) {
        struct vb_qp *handle = vb_table_get(&handles, index);

        if (handle && handle->xrc.home == link) {
            vb_explain("QP %#x: this XRC receive QP is gone, since it lived in its creator and %s",
                       handle->number, vb_link_loss(link));
            vb_qp_raise_here(handle, IBV_EVENT_QP_FATAL);
        }
    }
}

/* Holds the progress lock. */
static int enlist(struct vb_qp *handle, char *why)
{
    int error = vb_link_dial(vb_name_of_qp(handle->number), &handle->xrc.home, why);

    vb_on_fork(forget_handles);
    vb_paths_serve();
    if (error)
        return error == ECONNREFUSED ? EINVAL : error;
    if (vb_link_is_far(handle->xrc.home))
        vb_because(why, "it belongs to another user");
    error = vb_link_is_far(handle->xrc.home) ? EACCES
                                             : vb_table_add(&handles, handle, &handle->xrc.index);
    if (error)
        vb_link_put(handle->xrc.home);
    return error;
}

static void delist(struct vb_qp *handle)
{
    vb_progress_lock();
    vb_table_remove(&handles, handle->xrc.index);
    vb_link_put(handle->xrc.home);
    vb_progress_unlock();
}

static int grasp(struct vb_qp *handle, uint32_t number, struct ibv_xrcd *xrcd, const char *caller)
{
    char why[VB_SENTENCE_MAX] = "there is no such XRC receive QP in that domain";
    int error = vb_progress_start();

    if (error)
        return error;
    handle->transport = VB_XRC_RECV;
    handle->number = handle->object.number = handle->public.qp.qp_num = number;
    handle->xrc.domain = vb_xrcd_of(xrcd)->identity;
    vb_progress_lock();
    error = number > VB_PSN_MASK ? EINVAL : enlist(handle, why);
    vb_progress_unlock();
    if (!error && (error = call(handle, VB_XRC_OPEN, NULL, 0)))
        delist(handle);
    if (error)
        return vb_refuse(error, "%s of QP %#x was refused: %s", caller, number, why);
    handle->public.qp.state = handle->attr.qp_state;
    vb_object_use(&handle->object, &vb_xrcd_of(xrcd)->users);
    return 0;
}

static int hand_out(struct vb_qp *made, int error, struct vb_qp **handle)
{
    if (error)
        vb_object_free(&made->object, made);
    else
        *handle = made;
    return error;
}

int vb_xrc_qp_create(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr,
                     struct vb_qp **handle)
{
    if (!(attr->comp_mask & IBV_QP_INIT_ATTR_XRCD) || !attr->xrcd)
        return vb_refuse(EINVAL,
                         "ibv_create_qp was refused: an XRC receive QP needs an XRC domain");

    struct vb_qp *made = vb_qp_new(context, IBV_QPT_XRC_RECV, attr->qp_context);
    uint32_t number = 0;

    if (!made)
        return ENOMEM;

    int error = vb_xrc_target_create(&vb_xrcd_of(attr->xrcd)->identity, &number);

    if (!error && (error = grasp(made, number, attr->xrcd, "ibv_create_qp")))
        vb_xrc_target_abandon(number);
    return hand_out(made, error, handle);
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
    struct vb_qp *made = vb_qp_new(context, IBV_QPT_XRC_RECV, qp_context);

    return made ? hand_out(made, grasp(made, attr->qp_num, attr->xrcd, "ibv_open_qp"), handle)
                : ENOMEM;
}

/*
 * It is checked here first, so that the explanation comes from the process that made the mistake.
 */
int vb_xrc_qp_modify(struct vb_qp *handle, const struct ibv_qp_attr *attr, int mask)
{
    vb_lock(&handle->lock);

    int error = call(handle, VB_XRC_QUERY, NULL, 0);

    if (!error)
        error = vb_transition_check(VB_XRC_RECV, handle->number, handle->attr.qp_state, attr, mask);
    if (!error)
        error = call(handle, VB_XRC_MODIFY, attr, mask);
    vb_unlock(&handle->lock);
    if (error == ENODEV)
        vb_explain("QP %#x: ibv_modify_qp was refused: %s", handle->number,
                   vb_link_loss(handle->xrc.home));
    return error;
}

void vb_xrc_qp_query(struct vb_qp *handle, struct ibv_qp_attr *attr)
{
    vb_lock(&handle->lock);
    call(handle, VB_XRC_QUERY, NULL, 0);
    *attr = handle->attr;
    vb_unlock(&handle->lock);
}

void vb_xrc_qp_close(struct vb_qp *handle)
{
    call(handle, VB_XRC_CLOSE, NULL, 0);
    delist(handle);
}
