/* Requests, replies and datagrams, cut into packets at the path's MTU. */
#include <stdlib.h>

#include "observe/trace/trace.h"
#include "packet/grh.h"
#include "qp/qp.h"
#include "wire/roce/opcodes.h"

/* Part of a message. Messages are not numbered here, so the MSN is 0. */
struct piece {
    struct vb_packet packet;
    const struct vb_frame *frame;
    const char *bytes;
    uint32_t length;
    uint32_t offset; /* in the message */
};

static struct vb_wqe request_of(const struct vb_frame *frame)
{
    return (struct vb_wqe){
        .length = frame->length,
        .opcode = frame->code,
        .flags = frame->solicited ? IBV_SEND_SOLICITED : 0,
        .key = frame->key,
        .immediate = frame->immediate,
        .address = frame->address,
    };
}

/* `request` is NULL for a READ's response. */
static void cut(struct piece *piece, const struct vb_wqe *request)
{
    const struct vb_frame *frame = piece->frame;
    struct vb_packet *packet = &piece->packet;
    uint32_t mtu = vb_mtu_bytes(VB_MIN((uint32_t)frame->mtu, VB_MAX_MTU));
    uint32_t done = 0;

    do {
        struct vb_piece part = {frame->length, piece->offset + done,
                                VB_MIN(piece->length - done, mtu)};

        if (request)
            vb_roce_describe_request(packet, request, part.offset, part.length);
        else
            vb_roce_describe_response(packet, part);
        packet->payload = piece->length ? piece->bytes + done : NULL;
        packet->psn = vb_psn_add(frame->psn, part.offset / mtu);
        packet->asks_for_ack = request && vb_is_reliable(frame->transport) &&
                               (vb_opcode_traits(packet->opcode) & VB_ENDS);
        vb_trace_add(packet);
        done += part.length;
    } while (done < piece->length);
}

static void add_request(struct piece *piece)
{
    struct vb_wqe request = request_of(piece->frame);

    if (vb_wqe_traits(&request) & VB_CARRIES_DATA) {
        cut(piece, &request);
        return;
    }
    if (piece->length >= sizeof(request.operands))
        memcpy(&request.operands, piece->bytes, sizeof(request.operands));
    vb_roce_describe_request(&piece->packet, &request, 0, piece->frame->length);
    piece->packet.asks_for_ack = true;
    /* A long read is asked for piece by piece, where an adapter asks once. */
    if (piece->offset == 0)
        vb_trace_add(&piece->packet);
}

static void add_response(struct piece *piece)
{
    if (piece->frame->code == IBV_WR_RDMA_READ) {
        cut(piece, NULL);
        return;
    }
    if (piece->length == sizeof(piece->packet.original))
        memcpy(&piece->packet.original, piece->bytes, piece->length);
    piece->packet.opcode += VB_OP_ATOMIC_ACKNOWLEDGE;
    piece->packet.syndrome = VB_AETH_ACK;
    vb_trace_add(&piece->packet);
}

static void add_acknowledgement(struct piece *piece)
{
    const struct vb_frame *frame = piece->frame;
    struct vb_packet *packet = &piece->packet;

    packet->opcode += VB_OP_ACKNOWLEDGE;
    packet->syndrome = vb_roce_aeth_of(frame->kind == VB_FRAME_ACK ? VB_ACK : frame->code);
    if (frame->kind == VB_FRAME_ACK)
        packet->psn = vb_psn_add(frame->psn, VB_PSN_MASK);
    if (packet->syndrome == VB_AETH_RNR_NAK)
        packet->syndrome |= frame->immediate % 32;
    if (packet->syndrome)
        vb_trace_add(packet);
}

static uint32_t prefix_of(const struct vb_frame *frame)
{
    return (frame->kind == VB_FRAME_MULTICAST ? sizeof(union ibv_gid) : 0) +
           (frame->has_grh ? VB_GRH_SIZE : 0);
}

static void add_datagram(struct piece *piece)
{
    const struct vb_frame *frame = piece->frame;
    struct vb_packet *packet = &piece->packet;
    struct vb_wqe request = request_of(frame);

    if (frame->length > VB_MAX_MTU_BYTES || piece->length != prefix_of(frame) + frame->length ||
        !vb_opcode_is_in(VB_DATAGRAM_OPCODES, frame->code))
        return;
    if (frame->kind == VB_FRAME_MULTICAST)
        memcpy(&packet->envelope.to, piece->bytes, sizeof(packet->envelope.to));
    packet->opcode = VB_OP_UD;
    vb_roce_describe_request(packet, &request, 0, frame->length);
    packet->payload = piece->bytes + prefix_of(frame);
    packet->qkey = frame->key;
    packet->source_qp = frame->source;
    vb_trace_add(packet);
}

static uint8_t service_of(enum vb_transport transport)
{
    return transport == VB_UC ? VB_OP_UC : transport == VB_XRC_SEND ? VB_OP_XRC : VB_OP_RC;
}

static void add(struct vb_host from, struct vb_host to, const struct vb_frame *frame,
                const void *payload, uint32_t length)
{
    struct piece piece = {{.envelope = {from, to, .source_port = vb_source_port_of(frame->source)},
                           .opcode = service_of(frame->transport),
                           .target_qp = frame->target,
                           .psn = frame->psn,
                           .srq = frame->srq},
                          frame,
                          payload,
                          length,
                          vb_frame_offset(frame)};

    vb_trace_lock();
    if (frame->kind == VB_FRAME_REQUEST && frame->code < VB_WR_COUNT)
        add_request(&piece);
    else if (frame->kind == VB_FRAME_RESPONSE)
        add_response(&piece);
    else if (frame->kind == VB_FRAME_ACK || frame->kind == VB_FRAME_NAK)
        add_acknowledgement(&piece);
    else if (frame->kind == VB_FRAME_DATAGRAM || frame->kind == VB_FRAME_MULTICAST)
        add_datagram(&piece);
    vb_trace_unlock();
}

/* `to` is NULL where it is not known. */
static struct vb_ends ends_of(const struct vb_destination *to)
{
    struct vb_ends ends = {vb_host_own(), vb_host_own()};
    struct vb_host remote;

    if (!to || !to->route.port)
        return ends;
    ends.local = vb_route_local_address(&to->route);
    if (vb_address_destination(to->route.port, &to->address, &remote))
        ends.remote = remote;
    return ends;
}

/* Before the frame is on its way, so that the file has it before its answer. */
static void add_sent(const struct vb_destination *to, const struct vb_frame *frame,
                     const void *payload, uint32_t length)
{
    struct vb_ends ends = ends_of(to);

    add(ends.local, ends.remote, frame, payload, length);
}

static void trace_request(const struct vb_wqe *wqe, const struct vb_destination *to,
                          struct vb_frame *frame, const void *payload, uint32_t length)
{
    add_sent(to, frame, payload, length);
}

/* It changes under the progress lock. */
static const struct vb_destination *peer_of(uint32_t qp_number)
{
    const struct vb_qp *qp = vb_qp_find(qp_number);

    return qp && qp->type->transport.has_one_peer ? &qp->sender.requester.peer : NULL;
}

static void trace_reply(const struct vb_frame *frame, const void *payload, uint32_t length)
{
    add_sent(peer_of(frame->source), frame, payload, length);
}

/* A lent payload comes in parts of any length. Returns whether the piece is whole by now. */
static bool gather(struct vb_arrival *part)
{
    struct vb_path *path = part->path;
    uint32_t first = vb_frame_offset(part->frame);
    uint32_t start = part->offset - first;

    if (!path->gathered)
        path->gathered = calloc(1, VB_PAYLOAD_MAX);
    if (!path->gathered || part->length > VB_PAYLOAD_MAX - start)
        return false;
    memcpy(path->gathered + start, part->payload, part->length);
    part->payload = path->gathered;
    part->length += start;
    return part->length == VB_MIN(part->frame->length - first, VB_PAYLOAD_MAX);
}

static bool trace_arrival(const struct vb_arrival *arrival)
{
    const struct vb_destination *peer = peer_of(arrival->frame->target);
    struct vb_ends ends = ends_of(peer);
    struct vb_arrival whole = *arrival;

    if (arrival->is_part && !arrival->payload)
        return true;
    if (!vb_trace_is_shared_with(arrival->path->link) && (!arrival->is_part || gather(&whole)))
        add(peer ? ends.remote : vb_link_host(arrival->path->link), ends.local, arrival->frame,
            whole.payload, whole.length);
    return false;
}

/* All the hosts of a cluster write one file. A multicast is recorded as its frame. */
static void trace_packet(const struct vb_packet *packet, bool is_sent)
{
    unsigned host;
    unsigned rail;

    if (is_sent ? packet->target_qp == VB_MULTICAST_QP
                : vb_host_is_in_cluster(&packet->envelope.from, &host, &rail))
        return;
    vb_trace_lock();
    vb_trace_add(packet);
    vb_trace_unlock();
}

/* What goes direct makes no frames. */
static enum vb_closure close_all(const struct vb_qp *qp)
{
    return VB_ALL_CLOSED;
}

const struct vb_observer vb_tracer = {
    .core_starting = vb_trace_open,
    .closure_of = close_all,
    .request_sending = trace_request,
    .reply_sending = trace_reply,
    .frame_arriving = trace_arrival,
    .packet_passing = trace_packet,
    .cm_message = vb_trace_cm,
};
