/* Datagrams, each of which is one packet. */
#include "execute/datagram.h"

#include "adapter/traffic.h"
#include "packet/grh.h"
#include "wire/directory.h"
#include "wire/multicast.h"
#include "wire/requester.h"
#include "wire/roce/internal.h"
#include "wire/roce/opcodes.h"

bool vb_roce_takes_datagram(const struct vb_requester *requester, const struct vb_wqe *wqe)
{
    const struct vb_destination *to = &wqe->destination;

    if (wqe->length > vb_mtu_bytes(vb_port_mtu(requester->qpc->port)) || !to->route.source ||
        vb_route_is_roce_v1(&to->route))
        return false;
    if (!vb_address_is_multicast(&to->address))
        return true;

    const struct vb_host from = vb_route_local_address(&to->route);

    if (to->qp_number != VB_MULTICAST_QP || vb_host_is_loopback(&from))
        return false;
    if (vb_host_is_ipv4(&from) == vb_gid_is_ipv4(&to->address.grh.dgid))
        return true;
    vb_qpc_explain(requester->qpc,
                   "a datagram for group %s does not go by RoCE: its source GID %s is of the other "
                   "version of IP",
                   vb_gid_text(&to->address.grh.dgid), vb_host_text(&from));
    return false;
}

static struct vb_envelope envelope_for(const struct vb_destination *to)
{
    const struct ibv_global_route *route = &to->address.grh;
    const struct vb_host address = vb_gid_address(&route->dgid);
    bool is_on_link = vb_address_is_multicast(&to->address) || vb_host_is_link_local(&address);

    return (struct vb_envelope){vb_route_local_address(&to->route),
                                address,
                                is_on_link ? to->route.source->interface_index : 0,
                                route->flow_label & 0xfffff,
                                .traffic_class = route->traffic_class,
                                .hop_limit = route->hop_limit};
}

enum vb_step vb_roce_send_datagram(struct vb_requester *requester, const struct vb_wqe *wqe)
{
    struct vb_packet packet = {
        .envelope = envelope_for(&wqe->destination),
        .opcode = VB_OP_UD,
        .target_qp = wqe->destination.qp_number & VB_QPN_MASK,
        .psn = requester->psn,
        .qkey = vb_datagram_qkey(wqe, requester->qpc->attr.qkey),
        .source_qp = requester->qpc->number,
    };
    char why[VB_SENTENCE_MAX];

    vb_roce_describe_request(&packet, wqe, 0, (uint32_t)wqe->length);

    void *payload = vb_roce_room(packet.opcode);

    if (!payload) {
        vb_requester_pause(requester, VB_PAUSED_FOR_ROOM, VB_ROOM_PATIENCE);
        return VB_WAIT;
    }
    if (packet.length && !vb_requester_load(requester, wqe, 0, payload, packet.length, why))
        return vb_requester_fail_in_turn(requester, IBV_WC_LOC_PROT_ERR, why);
    packet.payload = payload;
    vb_roce_send(&packet);
    requester->has_unflushed = true;
    vb_stats_note_route(requester->sq.stats, VB_USED_ROCE);
    return VB_GO_ON;
}

enum vb_step vb_roce_finish_datagram(struct vb_requester *requester, const struct vb_wqe *wqe)
{
    vb_flow_add(&requester->sq.stats->framed, 1, wqe->length);
    requester->psn = vb_psn_add(requester->psn, 1);
    return vb_requester_succeed(requester);
}

static bool is_welcome(const struct vb_responder *responder, const struct vb_packet *packet,
                       char *why)
{
    const struct vb_port *port = responder->executor.qpc->port;
    char cause[VB_SENTENCE_MAX];

    if (vb_port_is_down(port))
        return vb_because(why, "the port is down%s", vb_port_describe_outage(port, cause));
    if (!responder->ops->is_datagram)
        return vb_because(why, "the QP is of type %s",
                          vb_transport_name(responder->ops->transport));
    if (!vb_port_carries(port, VB_MAX_MTU, packet->length))
        return vb_because(why, "it has %u bytes, and %s", packet->length,
                          vb_port_describe_mtu(port, cause));
    if (packet->target_qp != VB_MULTICAST_QP &&
        !vb_tags_match(vb_port_tag_for(&packet->envelope.to), port->tag))
        return vb_because(why, "the QP is on port %u of %s, and it was addressed to another port",
                          port->number, port->device->ibv.name);
    return true;
}

static void offer(struct vb_responder *responder, const struct vb_packet *packet,
                  const struct vb_datagram *datagram)
{
    struct vb_qpc *qpc = responder->executor.qpc;
    char why[VB_SENTENCE_MAX];

    vb_lock(&qpc->lock);
    if (is_welcome(responder, packet, why))
        vb_datagram_deliver(&responder->executor, datagram);
    else
        vb_qpc_explain(qpc, "a datagram from QP %#x was dropped: %s", packet->source_qp, why);
    vb_unlock(&qpc->lock);
}

static void offer_to_group(const struct vb_packet *packet, const struct vb_datagram *datagram)
{
    const union ibv_gid gid = vb_gid_of(&packet->envelope.to);
    const struct vb_group *group = vb_multicast_find(&gid);
    const struct vb_port *counted = NULL;

    for (uint32_t i = 0; group && i < group->count; i++) {
        const struct vb_port *port = group->members[i]->executor.qpc->port;

        /* Each interface that has joined gives a copy of its own. */
        if (vb_port_count() > 1 && port->interface_index != packet->envelope.interface)
            continue;
        offer(group->members[i], packet, datagram);
        counted = port;
    }
    if (counted) {
        vb_flow_add(&vb_traffic(counted)->received, 1, packet->length);
        vb_traffic(counted)->multicasts_received++;
    }
}

void vb_roce_take_datagram(const struct vb_packet *packet)
{
    const struct vb_envelope *envelope = &packet->envelope;
    const struct vb_endpoint *endpoint = vb_directory_find(packet->target_qp);
    const union ibv_gid source = vb_gid_of(&envelope->from);
    const struct ibv_global_route route = {vb_gid_of(&envelope->to), envelope->flow_label,
                                           .hop_limit = envelope->hop_limit,
                                           .traffic_class = envelope->traffic_class};
    struct {
        struct ibv_grh grh;
        char payload[VB_LONGEST_PAYLOAD];
    } bytes;
    const struct vb_datagram datagram = {
        .source = packet->source_qp,
        .qkey = packet->qkey,
        .length = packet->length,
        .immediate = htobe32(packet->immediate),
        .has_grh = true,
        .has_immediate = vb_opcode_traits(packet->opcode) & VB_HAS_IMMEDIATE,
        .is_solicited = packet->is_solicited,
        .bytes = (const char *)&bytes,
    };

    vb_grh_write(&bytes.grh, &source, &route, packet->length, true);
    memcpy(bytes.payload, packet->payload, packet->length);
    if (packet->target_qp == VB_MULTICAST_QP) {
        offer_to_group(packet, &datagram);
    } else if (endpoint && endpoint->responder) {
        offer(endpoint->responder, packet, &datagram);
        vb_flow_add(&vb_traffic(endpoint->responder->executor.qpc->port)->received, 1,
                    packet->length);
    } else {
        vb_explain("QP %#x: a datagram from QP %#x at %s was dropped: there is no such QP, or no "
                   "longer",
                   packet->target_qp, packet->source_qp, vb_host_text(&envelope->from));
    }
}
