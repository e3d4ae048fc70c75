/* Sending datagrams, each as one frame to wherever it names. */
#include <inttypes.h>

#include "adapter/traffic.h"
#include "packet/packet.h"
#include "wire/frame/datagram.h"
#include "wire/frame/requester.h"
#include "wire/multicast.h"

#define CONGESTION_PATIENCE (500 * VB_MILLISECOND)
#define DIAL_PATIENCE (5 * VB_SECOND)

static struct vb_frame frame_for(const struct vb_requester *requester, const struct vb_wqe *wqe)
{
    const struct vb_destination *to = &wqe->destination;
    const struct vb_qpc *qpc = requester->qpc;

    return (struct vb_frame){
        .kind = VB_FRAME_DATAGRAM,
        .target = to->qp_number,
        .code = wqe->opcode,
        .source = qpc->number,
        .psn = requester->psn,
        .transport = VB_UD,
        .solicited = !!(wqe->flags & IBV_SEND_SOLICITED),
        .slid = qpc->port->lid,
        .sl = to->address.sl,
        .has_grh = to->address.is_global != 0,
        .key = vb_datagram_qkey(wqe, qpc->attr.qkey),
        .immediate = wqe->immediate,
        .length = (uint32_t)wqe->length,
        .from_port = qpc->port->tag,
        .is_roce_v1 = vb_route_is_roce_v1(&to->route),
        .to_port = to->route.far_tag,
    };
}

static bool write_payload(struct vb_requester *requester, const struct vb_wqe *wqe, char *payload,
                          char *why)
{
    const struct vb_destination *to = &wqe->destination;

    if (to->address.is_global) {
        vb_grh_write((struct ibv_grh *)payload, &to->route.source->value, &to->address.grh,
                     (uint32_t)wqe->length,
                     vb_personality()->is_roce && !to->route.source->is_roce_v1);
        payload += VB_GRH_SIZE;
    }
    return vb_requester_load(requester, wqe, 0, payload, (uint32_t)wqe->length, why);
}

static void stop_waiting(struct vb_requester *requester)
{
    if (vb_unlikely(requester->stuck_since))
        vb_timer_cancel(&requester->timer);
    requester->stuck_since = 0;
}

/* It has been sent, or is lost for good. */
static enum vb_step finish(struct vb_requester *requester)
{
    requester->psn = vb_psn_add(requester->psn, 1);
    stop_waiting(requester);
    return vb_requester_succeed(requester);
}

static VB_COLD enum vb_step drop(struct vb_requester *requester, const struct vb_wqe *wqe,
                                 const char *why)
{
    vb_qpc_explain(requester->qpc, "a datagram (wr_id %" PRIu64 ") to QP %#x was dropped: %s",
                   wqe->wr_id, wqe->destination.qp_number, why);
    return finish(requester);
}

static VB_COLD enum vb_step refuse_too_long(struct vb_requester *requester,
                                            const struct vb_wqe *wqe)
{
    char why[VB_SENTENCE_MAX];
    char active[VB_SENTENCE_MAX];

    vb_because(why, "it has %" PRIu64 " bytes, which is larger than the MTU: %s", wqe->length,
               vb_port_describe_mtu(requester->qpc->port, active));
    if (vb_personality()->fails_long_datagrams)
        return vb_requester_fail_in_turn(requester, IBV_WC_LOC_LEN_ERR, why);
    return drop(requester, wqe, why);
}

static enum vb_step wait_for_room(struct vb_requester *requester)
{
    if (!requester->stuck_since) {
        bool is_connecting = vb_link_is_connecting(requester->path->link);

        requester->stuck_since = vb_now();
        vb_timer_start(&requester->timer, is_connecting ? DIAL_PATIENCE : CONGESTION_PATIENCE);
    }
    return VB_WAIT;
}

struct fan_out {
    struct vb_requester *requester;
    struct vb_frame frame;
    uint32_t size;
    bool is_blocked;
    struct {
        union ibv_gid group;
        char datagram[VB_GRH_SIZE + VB_MAX_MTU_BYTES];
    } payload;
};

/* NULL for a host that gets its copy by RoCE. */
static struct vb_path *path_to_members(struct vb_link *link)
{
    struct vb_host host = vb_link_host(link);

    return vb_link_is_distant(link) && vb_host_is_roce_peer(&host) ? NULL : vb_path_of(link);
}

static void look_for_room(struct vb_link *link, void *context)
{
    struct fan_out *fan = context;
    struct vb_path *path = fan->is_blocked ? NULL : path_to_members(link);

    if (!path)
        return;
    vb_requester_set_path(fan->requester, path);
    if (vb_frames_reserve(fan->requester, fan->size))
        vb_link_abandon(link);
    else
        fan->is_blocked = !vb_load_relaxed(&path->congested);
}

static void send_copy(struct vb_link *link, void *context)
{
    const struct fan_out *fan = context;
    const struct vb_path *path = path_to_members(link);

    if (path && !vb_load_relaxed(&path->congested))
        vb_frame_send(path, &fan->frame, &fan->payload, fan->size);
}

static enum vb_step send_to_group(struct vb_requester *requester, const struct vb_wqe *wqe)
{
    struct fan_out fan = {requester, frame_for(requester, wqe),
                          .payload.group = wqe->destination.address.grh.dgid};
    struct vb_name members = vb_multicast_name(&fan.payload.group);
    struct vb_traffic *traffic = vb_traffic(requester->qpc->port);
    char why[VB_SENTENCE_MAX];

    if (fan.frame.target != VB_MULTICAST_QP)
        return drop(requester, wqe, "its address is a group's, so its remote_qpn must be 0xffffff");
    if (!write_payload(requester, wqe, fan.payload.datagram, why))
        return vb_requester_fail_in_turn(requester, IBV_WC_LOC_PROT_ERR, why);
    fan.frame.kind = VB_FRAME_MULTICAST;
    fan.size = (uint32_t)sizeof(fan.payload.group) + vb_datagram_size(&fan.frame);
    vb_name_visit(members, look_for_room, &fan);
    if (fan.is_blocked)
        return wait_for_room(requester);
    vb_observe(request_sending, wqe, &wqe->destination, &fan.frame, &fan.payload, fan.size);
    vb_name_visit(members, send_copy, &fan);
    vb_flow_add(&traffic->sent, 1, wqe->length);
    traffic->multicasts_sent++;
    return finish(requester);
}

static enum vb_step send_over(struct vb_requester *requester, const struct vb_wqe *wqe,
                              struct vb_path *path)
{
    struct vb_frame frame = frame_for(requester, wqe);
    char why[VB_SENTENCE_MAX];

    vb_requester_set_path(requester, path);

    char *payload = vb_frames_reserve(requester, vb_datagram_size(&frame));

    if (!payload && vb_load_relaxed(&path->congested))
        return drop(requester, wqe,
                    vb_link_is_connecting(path->link) ? "its process has not answered"
                                                      : "its process has stopped taking them");
    if (!payload)
        return wait_for_room(requester);
    if (!write_payload(requester, wqe, payload, why)) {
        vb_link_abandon(path->link);
        return vb_requester_fail_in_turn(requester, IBV_WC_LOC_PROT_ERR, why);
    }
    vb_observe(request_sending, wqe, &wqe->destination, &frame, payload, vb_datagram_size(&frame));
    vb_link_commit(path->link, VB_SERVICE_TRANSPORT, &frame);
    vb_stats_note_route(requester->sq.stats, path->is_far ? VB_USED_TCP : VB_USED_MESSAGE);
    vb_flow_add(&requester->sq.stats->framed, 1, wqe->length);
    return finish(requester);
}

static enum vb_step transmit(struct vb_requester *requester, struct vb_wqe *wqe,
                             bool has_progress_lock)
{
    const struct vb_destination *to = &wqe->destination;
    char why[VB_SENTENCE_MAX];

    if (vb_unlikely(wqe->length > vb_mtu_bytes(vb_port_mtu(requester->qpc->port))) &&
        wqe->length > vb_port_datagram_room(requester->qpc->port))
        return refuse_too_long(requester, wqe);
    if (vb_unlikely(!to->route.host)) {
        vb_route_describe_dead_end(&to->route, &to->address, why);
        return drop(requester, wqe, why);
    }
    if (vb_unlikely(vb_address_is_multicast(&to->address)))
        return has_progress_lock ? send_to_group(requester, wqe) : VB_NEED_PROGRESS_LOCK;

    struct vb_path *path = vb_path_to_qp(to->route.host, to->qp_number);

    if (vb_unlikely(!path) && !has_progress_lock)
        return VB_NEED_PROGRESS_LOCK;
    if (vb_unlikely(!path) && vb_path_dial_qp(to->route.host, to->qp_number, &path, why) != 0) {
        vb_address_blame_loopback(&to->address, why);
        return drop(requester, wqe, why);
    }
    return send_over(requester, wqe, path);
}

/* A stopped receiver must not hold up what is meant for others, so a wait for room ends. */
static void end_wait(struct vb_timer *timer)
{
    struct vb_requester *requester = vb_container_of(timer, struct vb_requester, timer);

    vb_lock(&requester->qpc->lock);
    if (requester->stuck_since && requester->path)
        vb_store_relaxed(&requester->path->congested, true);
    requester->stuck_since = 0;
    requester->pause = VB_NOT_PAUSED;
    vb_requester_advance(requester, true);
    vb_unlock(&requester->qpc->lock);
}

static void open_requester(struct vb_requester *requester)
{
    vb_frames_open(requester);
    requester->timer.expire = end_wait;
}

/* The datagram that asked for a dial is lost with it. */
static void lose_path(struct vb_requester *requester)
{
    const struct vb_link *link = requester->path->link;

    requester->stuck_since = 0;
    vb_requester_end_pause(requester);
    vb_requester_set_path(requester, NULL);
    if (vb_link_dial_error(link) && vb_requester_has_requests(requester)) {
        requester->course = VB_UNREACHED;
        vb_frames_describe_failed_dial(requester, link,
                                       vb_sq_oldest(&requester->sq)->destination.qp_number);
    }
    vb_requester_advance(requester, true);
}

const struct vb_wire vb_datagram_wire = {
    .uses_links = true,
    .open = open_requester,
    .transmit = transmit,
    .lose_try = vb_retries_lose_try,
    .renew = vb_frames_renew,
    .settle = vb_frames_settle,
    .go_back = vb_frames_go_back,
    .lose_path = lose_path,
    .resume = vb_frames_resume,
    .reset = vb_frames_reset,
};
