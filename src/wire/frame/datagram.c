#include "wire/frame/datagram.h"

#include <stdlib.h>

#include "adapter/observer.h"
#include "adapter/traffic.h"
#include "execute/datagram.h"
#include "wire/directory.h"
#include "wire/frame/backlog.h"
#include "wire/multicast.h"

/* For another datagram to overtake one, after which that is only late. */
#define PATIENCE (100 * VB_MILLISECOND)

/* One that is to be reordered. The receiver keeps it, so that its sender need not wait. */
struct vb_late_datagram {
    struct vb_timer timer;
    struct vb_frame_responder *frames;
    struct vb_frame frame;
    char payload[];
};

static void deliver(struct vb_frame_responder *frames, const struct vb_frame *frame,
                    const char *payload)
{
    struct vb_datagram datagram = {
        .source = frame->source,
        .qkey = frame->key,
        .length = frame->length,
        .immediate = frame->immediate,
        .slid = frame->slid,
        .sl = frame->sl,
        .has_grh = frame->has_grh,
        .has_immediate = frame->code == IBV_WR_SEND_WITH_IMM,
        .is_solicited = frame->solicited,
        .bytes = payload,
    };

    vb_datagram_deliver(&frames->common.executor, &datagram);
}

void vb_late_datagram_drop(struct vb_frame_responder *frames)
{
    if (!frames->late)
        return;
    vb_timer_cancel(&frames->late->timer);
    free(frames->late);
    frames->late = NULL;
}

static void deliver_late(struct vb_frame_responder *frames)
{
    deliver(frames, &frames->late->frame, frames->late->payload);
    vb_late_datagram_drop(frames);
}

static void stop_waiting(struct vb_timer *timer)
{
    struct vb_frame_responder *frames =
        vb_container_of(timer, struct vb_late_datagram, timer)->frames;

    vb_lock(&frames->common.executor.qpc->lock);
    deliver_late(frames);
    vb_unlock(&frames->common.executor.qpc->lock);
}

static VB_COLD bool hold_back(struct vb_frame_responder *frames, const struct vb_arrival *datagram)
{
    struct vb_late_datagram *late = frames->late ? NULL : malloc(sizeof(*late) + datagram->length);

    if (!late)
        return false;
    *late = (struct vb_late_datagram){{.expire = stop_waiting}, frames, *datagram->frame};
    memcpy(late->payload, datagram->payload, datagram->length);
    frames->late = late;
    vb_timer_start(&late->timer, PATIENCE);
    return true;
}

void vb_datagram_accept(struct vb_frame_responder *frames, const struct vb_arrival *datagram)
{
    if (vb_unlikely(datagram->frame->injected) && vb_qpc_responds(frames->common.executor.qpc) &&
        hold_back(frames, datagram))
        return;
    deliver(frames, datagram->frame, datagram->payload);
    if (vb_unlikely(frames->late))
        deliver_late(frames);
}

static bool has_to_wait(struct vb_frame_responder *frames, const struct vb_arrival *datagram)
{
    struct vb_executor *executor = &frames->common.executor;

    return vb_qpc_responds(executor->qpc) && (vb_backlog_takes(frames, datagram) ||
                                              (!vb_executor_find_receive(executor, executor->srq) &&
                                               vb_backlog_begin(frames, datagram)));
}

static bool passes_port(const struct vb_port *port, const struct vb_arrival *datagram, char *why)
{
    const struct vb_frame *frame = datagram->frame;
    char cause[VB_SENTENCE_MAX];

    if (vb_unlikely(vb_port_is_down(port)))
        return vb_because(why, "the port is down%s", vb_port_describe_outage(port, cause));
    if (vb_unlikely(!vb_port_carries(port, VB_MAX_MTU, frame->length)))
        return vb_because(why, "it has %u bytes, and %s", frame->length,
                          vb_port_describe_mtu(port, cause));
    if (vb_unlikely(frame->is_roce_v1) && !vb_personality()->has_roce_v1)
        return vb_because(why, "it was sent with RoCE v1, and the port has no GID for that");
    return true;
}

/* Returns the port that it has come to, or NULL if it did not get through that. */
static const struct vb_port *offer(struct vb_responder *responder,
                                   const struct vb_arrival *datagram)
{
    struct vb_frame_responder *frames = vb_frame_responder_of(responder);
    const struct vb_frame *frame = datagram->frame;
    struct vb_qpc *qpc = responder->executor.qpc;

    vb_lock(&qpc->lock);

    char why[VB_SENTENCE_MAX];
    const struct vb_port *port = passes_port(qpc->port, datagram, why) ? qpc->port : NULL;

    if (vb_unlikely(!port))
        vb_qpc_explain(qpc, "a datagram from QP %#x was dropped: %s", frame->source, why);
    else if (vb_unlikely(!responder->ops->is_datagram))
        vb_qpc_explain(qpc, "a datagram from QP %#x was dropped: the QP is of type %s",
                       frame->source, vb_transport_name(responder->ops->transport));
    else if (frame->kind == VB_FRAME_DATAGRAM && !vb_tags_match(frame->to_port, port->tag))
        vb_qpc_explain(qpc,
                       "a datagram from QP %#x was dropped: the QP is on port %u of %s, and it was "
                       "addressed to another port",
                       frame->source, port->number, port->device->ibv.name);
    else if (vb_unlikely(vb_ask_observers(is_cut_off, qpc, datagram)))
        vb_qpc_explain(qpc, "a datagram from QP %#x was lost on its link, since " VB_INJECTED,
                       frame->source);
    else if (!has_to_wait(frames, datagram))
        vb_datagram_accept(frames, datagram);
    vb_unlock(&qpc->lock);
    return port;
}

static void offer_to_group(const struct vb_arrival *datagram)
{
    const struct vb_frame *frame = datagram->frame;
    struct vb_arrival copy = {datagram->path, frame,
                              (const char *)datagram->payload + sizeof(union ibv_gid),
                              vb_datagram_size(frame)};
    uint64_t counted = 0; /* a bit for each slot */
    union ibv_gid gid;

    memcpy(&gid, datagram->payload, sizeof(gid));

    const struct vb_group *group = vb_multicast_find(&gid);

    for (uint32_t i = 0; group && i < group->count; i++) {
        struct vb_responder *member = group->members[i];

        if (member->skips_own_multicasts && member->executor.qpc->number == frame->source &&
            !datagram->path->is_far)
            continue;

        const struct vb_port *port = offer(member, &copy);

        if (!port || (counted >> port->slot & 1))
            continue;
        vb_flow_add(&vb_traffic(port)->received, 1, frame->length);
        vb_traffic(port)->multicasts_received++;
        counted |= UINT64_C(1) << port->slot;
    }
}

void vb_datagram_receive(const struct vb_arrival *datagram)
{
    const struct vb_frame *frame = datagram->frame;
    bool to_group = frame->kind == VB_FRAME_MULTICAST;
    const struct vb_endpoint *endpoint = vb_directory_find(frame->target);
    const struct vb_port *port;
    const char *why = NULL;

    if ((frame->length > VB_MAX_MTU_BYTES &&
         frame->length > vb_port_datagram_room(vb_port_at(0))) ||
        datagram->length != vb_datagram_size(frame) + (to_group ? sizeof(union ibv_gid) : 0))
        why = "it is malformed";
    else if (to_group)
        offer_to_group(datagram);
    else if (!endpoint || !endpoint->responder)
        why = "there is no such QP, or no longer";
    else if ((port = offer(endpoint->responder, datagram)))
        vb_flow_add(&vb_traffic(port)->received, 1, frame->length);
    if (why)
        vb_explain("QP %#x: a datagram from QP %#x was dropped: %s", frame->target, frame->source,
                   why);
}
