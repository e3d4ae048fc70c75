/* XRC receive queue pairs in their own process: who holds them, and the calls that they serve. */
#include <errno.h>
#include <stdlib.h>

#include "base/users.h"
#include "qp/xrc/calls.h"
#include "wire/frame/responder.h"
#include "wire/path.h"

struct holder {
    struct vb_node node;
    struct vb_link *link;
    uint64_t handle;
};

static struct holder *holder_of(struct vb_node *node)
{
    return vb_container_of(node, struct holder, node);
}

static struct vb_qp *find_target(uint32_t number)
{
    struct vb_qp *qp = vb_qp_find(number);

    return qp && qp->transport == VB_XRC_RECV ? qp : NULL;
}

int vb_xrc_target_create(const struct vb_xrc_identity *domain, uint32_t *number)
{
    struct vb_qp *made = calloc(1, sizeof(*made));

    if (!made)
        return vb_refuse_memory("ibv_create_qp");
    made->transport = VB_XRC_RECV;
    made->xrc.domain = *domain;

    int error = vb_qp_bring_up(made);

    if (error) {
        free(made);
        return error;
    }
    /* Other processes may still have handles when this one has closed the device. */
    vb_core_hold();
    *number = made->number;
    return 0;
}

static void destroy_if_unheld(struct vb_qp *target)
{
    if (target && vb_list_is_empty(&target->xrc.holders)) {
        vb_qp_take_down(target);
        free(target);
        vb_core_release_later();
    }
}

void vb_xrc_target_abandon(uint32_t number)
{
    vb_progress_lock();
    destroy_if_unheld(find_target(number));
    vb_progress_unlock();
}

void vb_xrc_raise(struct vb_qp *qp, enum ibv_event_type type)
{
    if (qp->xrc.is_proxy)
        vb_xrc_proxy_tell(qp, VB_XRC_RAISE, type);
    vb_list_each (node, &qp->xrc.holders) {
        struct vb_frame frame = {
            .kind = VB_FRAME_XRC_EVENT, .address = holder_of(node)->handle, .immediate = type};

        vb_frame_send(holder_of(node)->link, &frame);
    }
}

void vb_xrc_report_failure(struct vb_qp *qp)
{
    if (qp->xrc.is_proxy)
        vb_xrc_proxy_tell(qp, VB_XRC_FAIL, 0);
}

static int hold(struct vb_qp *target, const struct vb_arrival *call)
{
    struct holder *holder = malloc(sizeof(*holder));

    if (!holder)
        return ENOMEM;
    *holder = (struct holder){.link = call->link, .handle = call->frame->address};
    vb_list_append(&target->xrc.holders, &holder->node);
    return 0;
}

/* One handle on a link, or with NULL all of them. It may destroy the target. */
static void let_go(struct vb_qp *target, const struct vb_link *link, const uint64_t *handle)
{
    bool was_held = !vb_list_is_empty(&target->xrc.holders);

    vb_list_each (node, &target->xrc.holders) {
        if (holder_of(node)->link == link && (!handle || holder_of(node)->handle == *handle)) {
            vb_list_remove(&target->xrc.holders, node);
            free(holder_of(node));
        }
    }
    if (was_held)
        destroy_if_unheld(target);
}

void vb_xrc_targets_lose(const struct vb_link *link)
{
    vb_list_each (node, vb_roaming_qps())
        let_go(vb_qp_in_company(node), link, NULL);
}

static void heed_proxy(struct vb_qp *target, const struct vb_frame *frame)
{
    vb_lock(&target->lock);
    if (frame->code == VB_XRC_FAIL && target->state != IBV_QPS_RESET)
        vb_qp_fail(target, "a request to another process's SRQ was refused");
    else if (frame->code == VB_XRC_RAISE && frame->immediate != IBV_EVENT_COMM_EST)
        vb_xrc_raise(target, frame->immediate);
    else if (frame->code == VB_XRC_RAISE)
        vb_responder_note_contact(target);
    vb_unlock(&target->lock);
}

/* Leaves the target's attributes in `attr`. */
static int perform(struct vb_qp *target, const struct vb_arrival *call, struct ibv_qp_attr *attr)
{
    const struct vb_frame *frame = call->frame;
    int error = 0;

    if (frame->code == VB_XRC_OPEN)
        error = hold(target, call);
    else if (frame->code == VB_XRC_MODIFY)
        error = vb_qp_change(target, attr, (int)frame->key);
    vb_qp_attributes(target, attr);
    if (frame->code == VB_XRC_CLOSE)
        let_go(target, call->link, &frame->address);
    return error;
}

void vb_xrc_serve(const struct vb_arrival *call)
{
    struct vb_qp *target = find_target(call->frame->target);
    struct vb_frame answer = {
        .kind = VB_FRAME_XRC_ANSWER, .code = EINVAL, .address = call->frame->address};
    struct vb_xrc_arguments arguments = {0};
    struct ibv_qp_attr attr = {0};

    if (call->frame->code >= VB_XRC_RAISE) {
        if (target)
            heed_proxy(target, call->frame);
        return;
    }
    memcpy(&arguments, call->payload, VB_MIN(call->length, sizeof(arguments)));
    memcpy(&attr, arguments.attr, sizeof(arguments.attr));
    if (target && vb_xrc_same(&target->xrc.domain, &arguments.domain))
        answer.code = (uint8_t)perform(target, call, &attr);
    memcpy(arguments.attr, &attr, sizeof(arguments.attr));
    vb_link_send(call->link, VB_SERVICE_TRANSPORT, &answer, &arguments, sizeof(arguments));
}
