#include "wire/frame/datagram.h"

#include <inttypes.h>

#include "adapter/first_port.h"
#include "adapter/traffic.h"
#include "observe/check/check.h"
#include "observe/faults/faults.h"
#include "observe/observe.h"
#include "observe/trace/trace.h"
#include "qp/ah.h"
#include "wire/frame/multicast.h"
#include "wire/frame/responder.h"
#include "wire/path.h"

#define MULTICAST_QP 0xffffff
/* In a request's qkey, it stands for the queue pair's own. */
#define OWN_QKEY (UINT32_C(1) << 31)
#define CONGESTION_PATIENCE (500 * VB_MILLISECOND)
#define DIAL_PATIENCE (5 * VB_SECOND)

static struct vb_frame frame_for(struct vb_qp *qp, const struct vb_request *request)
{
    const struct ibv_send_wr *wr = &request->wr;

    return (struct vb_frame){
        .kind = VB_FRAME_DATAGRAM,
        .doom = request->verdict.effect == VB_REORDER,
        .target = wr->wr.ud.remote_qpn,
        .code = wr->opcode,
        .source = qp->number,
        .psn = qp->requester.psn,
        .transport = VB_UD,
        .solicited = !!(wr->send_flags & IBV_SEND_SOLICITED),
        .slid = vb_port()->lid,
        .sl = request->destination.sl,
        .has_grh = request->destination.is_global != 0,
        .key = wr->wr.ud.remote_qkey & OWN_QKEY ? qp->attr.qkey : wr->wr.ud.remote_qkey,
        .immediate = wr->imm_data,
        .length = (uint32_t)request->length,
    };
}

static uint32_t size_of(const struct vb_frame *frame)
{
    return (frame->has_grh ? VB_GRH_SIZE : 0) + frame->length;
}

static bool write_payload(struct vb_qp *qp, const struct vb_request *request, char *payload,
                          char *why)
{
    if (request->destination.is_global) {
        vb_grh_write((struct ibv_grh *)payload, &request->destination, (uint32_t)request->length);
        payload += VB_GRH_SIZE;
    }
    return vb_request_load(qp, request, 0, payload, (uint32_t)request->length, why);
}

static enum vb_step sent(struct vb_qp *qp)
{
    struct vb_requester *requester = &qp->requester;

    requester->psn = vb_psn_add(requester->psn, 1);
    if (vb_unlikely(requester->stuck_since))
        vb_timer_cancel(&requester->timer);
    requester->stuck_since = 0;
    return VB_GO_ON;
}

static VB_COLD enum vb_step drop(struct vb_qp *qp, const struct vb_request *request,
                                 const char *why)
{
    vb_qp_explain(qp, "a datagram (wr_id %" PRIu64 ") to QP %#x was dropped: %s", request->wr.wr_id,
                  request->wr.wr.ud.remote_qpn, why);
    return sent(qp);
}

static VB_COLD enum vb_step fail(struct vb_qp *qp, const char *why)
{
    vb_requester_fail(qp, IBV_WC_LOC_PROT_ERR, why);
    return VB_WAIT;
}

static enum vb_step wait_for_room(struct vb_qp *qp)
{
    if (!qp->requester.stuck_since) {
        bool is_connecting = vb_link_is_connecting(qp->requester.path->link);

        qp->requester.stuck_since = vb_now();
        vb_timer_start(&qp->requester.timer, is_connecting ? DIAL_PATIENCE : CONGESTION_PATIENCE);
    }
    return VB_WAIT;
}

void vb_datagram_give_up(struct vb_qp *qp)
{
    if (qp->requester.stuck_since && qp->requester.path)
        vb_store_relaxed(&qp->requester.path->congested, true);
    qp->requester.stuck_since = 0;
}

struct fan_out {
    struct vb_qp *qp;
    struct vb_frame frame;
    uint32_t size;
    bool is_blocked;
    struct {
        union ibv_gid group;
        char datagram[VB_GRH_SIZE + VB_PORT_MTU_BYTES];
    } payload;
};

static void look_for_room(struct vb_link *link, void *context)
{
    struct fan_out *fan = context;
    struct vb_path *path = fan->is_blocked ? NULL : vb_path_of(link);

    if (!path)
        return;
    vb_path_choose(fan->qp, path);
    if (vb_path_reserve(fan->qp, fan->size))
        vb_link_abandon(link);
    else
        fan->is_blocked = !vb_load_relaxed(&path->congested);
}

static void send_copy(struct vb_link *link, void *context)
{
    const struct fan_out *fan = context;
    const struct vb_path *path = vb_path_of(link);

    if (path && !vb_load_relaxed(&path->congested))
        vb_link_send(link, VB_SERVICE_TRANSPORT, &fan->frame, &fan->payload, fan->size);
}

static enum vb_step send_to_group(struct vb_qp *qp, const struct vb_request *request)
{
    struct fan_out fan = {qp, frame_for(qp, request),
                          .payload.group = request->destination.grh.dgid};
    struct vb_name members = vb_multicast_name(&fan.payload.group);
    char why[VB_SENTENCE_MAX];

    if (fan.frame.target != MULTICAST_QP)
        return drop(qp, request, "its address is a group's, so its remote_qpn must be 0xffffff");
    if (!write_payload(qp, request, fan.payload.datagram, why))
        return fail(qp, why);
    fan.frame.kind = VB_FRAME_MULTICAST;
    fan.size = (uint32_t)sizeof(fan.payload.group) + size_of(&fan.frame);
    vb_name_visit(members, look_for_room, &fan);
    if (fan.is_blocked)
        return wait_for_room(qp);
    if (vb_unlikely(vb_is_traced))
        vb_trace_sent(&request->destination, &fan.frame, &fan.payload, fan.size);
    vb_name_visit(members, send_copy, &fan);
    vb_flow_add(&vb_traffic(vb_port())->sent, 1, request->length);
    vb_traffic(vb_port())->multicasts_sent++;
    return sent(qp);
}

static enum vb_step send_over(struct vb_qp *qp, const struct vb_request *request,
                              struct vb_path *path)
{
    struct vb_frame frame = frame_for(qp, request);
    char why[VB_SENTENCE_MAX];

    vb_path_choose(qp, path);

    char *payload = vb_path_reserve(qp, size_of(&frame));

    if (!payload && vb_load_relaxed(&path->congested))
        return drop(qp, request,
                    vb_link_is_connecting(path->link) ? "its process has not answered"
                                                      : "its process has stopped taking them");
    if (!payload)
        return wait_for_room(qp);
    if (!write_payload(qp, request, payload, why)) {
        vb_link_abandon(path->link);
        return fail(qp, why);
    }
    if (vb_unlikely(vb_is_traced))
        vb_trace_sent(&request->destination, &frame, payload, size_of(&frame));
    vb_link_commit(path->link, VB_SERVICE_TRANSPORT, &frame);
    vb_stats_note_route(qp->stats, path->route);
    vb_flow_add(&qp->stats->framed, 1, request->length);
    return sent(qp);
}

enum vb_step vb_datagram_send(struct vb_qp *qp, const struct vb_request *request,
                              bool has_progress_lock)
{
    uint32_t target = request->wr.wr.ud.remote_qpn & VB_PSN_MASK;
    struct vb_path *path =
        request->site ? vb_path_find(request->site, vb_name_of_qp(target)) : NULL;
    char why[VB_SENTENCE_MAX];

    if (vb_unlikely(request->length > VB_PORT_MTU_BYTES)) {
        vb_because(why, "it has %" PRIu64 " bytes, which is larger than the MTU of %u",
                   request->length, VB_PORT_MTU_BYTES);
        return drop(qp, request, why);
    }
    if (vb_unlikely(!request->site)) {
        vb_site_describe_unreachable(&request->destination, why);
        return drop(qp, request, why);
    }
    if (vb_unlikely(vb_address_is_multicast(&request->destination)))
        return has_progress_lock ? send_to_group(qp, request) : VB_NEED_PROGRESS_LOCK;
    if (vb_unlikely(!path) && !has_progress_lock)
        return VB_NEED_PROGRESS_LOCK;
    if (vb_unlikely(!path) && vb_path_dial_qp(request->site, target, &path, why) != 0)
        return drop(qp, request, why);
    return send_over(qp, request, path);
}

static bool is_welcome(const struct vb_qp *qp, const struct vb_frame *frame, char *why)
{
    if (qp->transport != VB_UD)
        return vb_because(why, "the QP is of type %s", vb_transport_name(qp->transport));
    if (!vb_responds(qp))
        return vb_because(why, "the QP is in %s", vb_state_name(qp->state));
    if (vb_unlikely(vb_is_watched) && vb_port_is_down(vb_port()))
        return vb_because(why, "the port is down");
    if (frame->key == qp->attr.qkey)
        return true;
    vb_port()->qkey_violations++;
    return vb_because(why, "it has qkey %#x, and the QP has qkey %#x", frame->key, qp->attr.qkey);
}

static void land(struct vb_qp *qp, const struct vb_frame *frame, const char *payload)
{
    const struct vb_landing *landing = &qp->responder.landing;
    struct vb_piece piece = {VB_GRH_SIZE + frame->length, frame->has_grh ? 0 : VB_GRH_SIZE,
                             size_of(frame)};
    bool immediate = frame->code == IBV_WR_SEND_WITH_IMM;
    struct ibv_wc wc = {
        .byte_len = piece.total,
        .imm_data = immediate ? frame->immediate : 0,
        .src_qp = frame->source,
        .wc_flags = (frame->has_grh ? IBV_WC_GRH : 0) | (immediate ? IBV_WC_WITH_IMM : 0),
        .slid = frame->slid,
        .sl =
            vb_personality()->is_roce && frame->has_grh ? vb_roce_packet_type(payload) : frame->sl,
    };
    char why[VB_SENTENCE_MAX];
    enum ibv_wc_status injected =
        vb_unlikely(vb_faults_on_verbs) ? vb_faults_judge_receive(qp) : IBV_WC_SUCCESS;

    if (vb_unlikely(injected)) {
        vb_landing_fail(qp, injected, VB_INJECTED);
        return;
    }
    if ((vb_unlikely(vb_is_checked) && !vb_check_landing(qp, piece, why)) ||
        !vb_sges_store(vb_receive_sges(&landing->receive), landing->domain, piece, payload, why)) {
        vb_landing_fail(qp, IBV_WC_LOC_PROT_ERR, why);
        return;
    }
    vb_landing_take(qp);
    vb_landing_complete(qp, &wc, frame->solicited);
}

static bool has_room(const struct vb_qp *qp, const struct vb_frame *frame, char *why)
{
    const struct vb_receive *receive = &qp->responder.landing.receive;
    uint64_t room = vb_sges_length(vb_receive_sges(receive));

    return room >= VB_GRH_SIZE + frame->length ||
           vb_because(why,
                      "its %u bytes and the 40-byte header need %u, and the receive (wr_id %" PRIu64
                      ") has room for %" PRIu64,
                      frame->length, VB_GRH_SIZE + frame->length, receive->wr_id, room);
}

static VB_COLD void explain_loss(uint32_t qp_number, const struct vb_frame *frame, const char *why)
{
    vb_explain("QP %#x: a datagram from QP %#x was dropped: %s", qp_number, frame->source, why);
}

/* Returns whether the frame has been left on the link until the queue pair has a receive. */
static bool must_wait(struct vb_qp *qp, const struct vb_arrival *datagram)
{
    vb_lock(&qp->lock);

    bool waits = qp->transport == VB_UD && vb_responds(qp) && !vb_landing_find(qp, qp->srq) &&
                 vb_landing_defer(qp, datagram->link);

    vb_unlock(&qp->lock);
    return waits;
}

void vb_datagram_deliver(struct vb_qp *qp, const struct vb_frame *frame, const char *payload)
{
    char why[VB_SENTENCE_MAX];

    if (is_welcome(qp, frame, why) &&
        (vb_landing_find(qp, qp->srq) || vb_because(why, "no receive is posted")) &&
        has_room(qp, frame, why))
        land(qp, frame, payload);
    else
        vb_qp_explain(qp, "a datagram from QP %#x was dropped: %s", frame->source, why);
}

static void deliver(struct vb_qp *qp, const struct vb_frame *frame, const char *payload)
{
    vb_lock(&qp->lock);
    if (vb_unlikely(frame->doom || qp->responder.straggler))
        vb_straggler_pass(qp, frame, payload, size_of(frame));
    else
        vb_datagram_deliver(qp, frame, payload);
    vb_unlock(&qp->lock);
}

static void deliver_to_group(const struct vb_arrival *datagram)
{
    union ibv_gid gid;

    memcpy(&gid, datagram->payload, sizeof(gid));

    const struct vb_group *group = vb_multicast_find(&gid);

    for (uint32_t i = 0; group && i < group->count; i++) {
        if (must_wait(group->members[i], datagram))
            return;
    }
    for (uint32_t i = 0; group && i < group->count; i++) {
        struct vb_qp *qp = group->members[i];

        if (qp->number != datagram->frame->source || vb_link_is_far(datagram->link) ||
            !(qp->create_flags & IBV_QP_CREATE_BLOCK_SELF_MCAST_LB))
            deliver(qp, datagram->frame, (const char *)datagram->payload + sizeof(gid));
    }
}

void vb_datagram_receive(const struct vb_arrival *datagram)
{
    const struct vb_frame *frame = datagram->frame;
    bool to_group = frame->kind == VB_FRAME_MULTICAST;
    struct vb_qp *qp = vb_qp_find(frame->target);

    if (frame->length > VB_PORT_MTU_BYTES ||
        datagram->length != size_of(frame) + (to_group ? sizeof(union ibv_gid) : 0)) {
        explain_loss(frame->target, frame, "it is malformed");
        return;
    }
    if (to_group)
        deliver_to_group(datagram);
    else if (!qp)
        explain_loss(frame->target, frame, "there is no such QP, or no longer");
    else if (!must_wait(qp, datagram))
        deliver(qp, frame, datagram->payload);
    /* One that has to wait comes again. */
    if (vb_link_has_deferred(datagram->link))
        return;
    vb_flow_add(&vb_traffic(vb_port())->received, 1, frame->length);
    vb_traffic(vb_port())->multicasts_received += to_group;
}
