/* Requests, replies and datagrams, cut into packets at the path's MTU. */
#include <endian.h>
#include <stdlib.h>

#include "observe/trace/trace.h"
#include "packet/grh.h"
#include "packet/packet.h"
#include "qp/qp.h"

enum opcode {
    SEND_FIRST = 0x00,
    WRITE_FIRST = 0x06,
    READ_REQUEST = 0x0c,
    READ_RESPONSE_FIRST = 0x0d,
    ACKNOWLEDGE = 0x11,
    ATOMIC_ACKNOWLEDGE = 0x12,
    COMPARE_SWAP = 0x13,
    FETCH_ADD = 0x14,
    SEND_LAST_WITH_INVALIDATE = 0x16,
    FLUSH = 0x1c,
    ATOMIC_WRITE = 0x1d,

    UC = 0x20,
    UD = 0x60,
    XRC = 0xa0,
};

/* What to add to the opcode of a first packet. An immediate adds 1 to LAST and ONLY. */
enum position {
    FIRST = 0,
    MIDDLE = 1,
    LAST = 2,
    ONLY = 4,
};

enum syndrome {
    ACK_WITHOUT_CREDITS = 0x1f,
    RNR_NAK = 0x20,
    NAK_INVALID_REQUEST = 0x61,
    NAK_ACCESS = 0x62,
    NAK_OPERATION = 0x63,
};

/* Part of a message, with the packet that each of its own starts from. */
struct piece {
    struct vb_packet blank;
    const struct vb_frame *frame;
    const char *bytes;
    uint32_t length;
    uint32_t offset; /* in the message */
};

static void add_remote_address(struct vb_packet *packet, const struct vb_frame *frame)
{
    vb_packet_extend(packet, frame->address, 8);
    vb_packet_extend(packet, frame->key, 4);
}

static void add_reth(struct vb_packet *packet, const struct vb_frame *frame, uint64_t length)
{
    add_remote_address(packet, frame);
    vb_packet_extend(packet, length, 4);
}

/* Messages are not numbered here, so the MSN is 0. */
static void add_aeth(struct vb_packet *packet, uint32_t syndrome)
{
    vb_packet_extend(packet, syndrome << 24, 4);
}

static void head_data(struct vb_packet *packet, const struct vb_frame *frame,
                      enum position position)
{
    const struct vb_operation *operation = &vb_operations[frame->code];
    bool is_last = position >= LAST;
    bool has_immediate = is_last && (operation->traits & VB_IMMEDIATE);

    if (operation->right && (position == FIRST || position == ONLY))
        add_reth(packet, frame, frame->length);
    if (frame->code == VB_WR_ATOMIC_WRITE) {
        packet->opcode += ATOMIC_WRITE;
    } else if (is_last && (operation->traits & VB_INVALIDATES)) {
        packet->opcode += SEND_LAST_WITH_INVALIDATE + (position == ONLY);
        vb_packet_extend(packet, frame->immediate, 4);
    } else {
        packet->opcode += (operation->right ? WRITE_FIRST : SEND_FIRST) + position + has_immediate;
    }
    if (has_immediate)
        vb_packet_extend(packet, be32toh(frame->immediate), 4);
    packet->is_solicited = is_last && frame->solicited;
    packet->asks_for_acknowledgement = is_last && vb_is_reliable(frame->transport);
}

static void head_response(struct vb_packet *packet, const struct vb_frame *frame,
                          enum position position)
{
    packet->opcode += READ_RESPONSE_FIRST + position - (position == ONLY);
    if (position != MIDDLE)
        add_aeth(packet, ACK_WITHOUT_CREDITS);
}

static void cut(const struct piece *piece,
                void (*head)(struct vb_packet *, const struct vb_frame *, enum position))
{
    const struct vb_frame *frame = piece->frame;
    uint32_t mtu = vb_mtu_bytes(VB_MIN((uint32_t)frame->mtu, VB_MAX_MTU));
    uint32_t done = 0;

    do {
        struct vb_packet packet = piece->blank;
        uint32_t offset = piece->offset + done;

        packet.payload = piece->length ? piece->bytes + done : NULL;
        packet.length = VB_MIN(piece->length - done, mtu);
        packet.psn = vb_psn_add(frame->psn, offset / mtu);
        done += packet.length;
        if (offset + packet.length >= frame->length)
            head(&packet, frame, offset ? LAST : ONLY);
        else
            head(&packet, frame, offset ? MIDDLE : FIRST);
        vb_trace_add(&packet);
    } while (done < piece->length);
}

static void add_request(struct piece *piece)
{
    const struct vb_frame *frame = piece->frame;
    struct vb_packet *packet = &piece->blank;
    struct vb_operands operands = {0};

    if (frame->transport == VB_XRC_SEND)
        vb_packet_extend(packet, frame->srq, 4);
    if (vb_operations[frame->code].traits & VB_CARRIES_DATA) {
        cut(piece, head_data);
        return;
    }
    if (piece->length == sizeof(operands))
        memcpy(&operands, piece->bytes, sizeof(operands));
    packet->asks_for_acknowledgement = true;
    if (frame->code == IBV_WR_RDMA_READ) {
        packet->opcode += READ_REQUEST;
        add_reth(packet, frame, frame->length);
    } else if (frame->code == VB_WR_FLUSH) {
        packet->opcode += FLUSH;
        vb_packet_extend(packet, (operands.second >> 8 & 3) << 4 | (operands.second & 15), 4);
        add_reth(packet, frame, operands.first);
    } else {
        bool swaps = frame->code == IBV_WR_ATOMIC_CMP_AND_SWP;

        packet->opcode += swaps ? COMPARE_SWAP : FETCH_ADD;
        add_remote_address(packet, frame);
        vb_packet_extend(packet, swaps ? operands.second : operands.first, 8);
        vb_packet_extend(packet, swaps ? operands.first : 0, 8);
    }
    /* A long read is asked for piece by piece, where an adapter asks once. */
    if (piece->offset == 0)
        vb_trace_add(packet);
}

static void add_response(struct piece *piece)
{
    uint64_t before = 0;

    if (piece->frame->code == IBV_WR_RDMA_READ) {
        cut(piece, head_response);
        return;
    }
    if (piece->length == sizeof(before))
        memcpy(&before, piece->bytes, sizeof(before));
    piece->blank.opcode += ATOMIC_ACKNOWLEDGE;
    add_aeth(&piece->blank, ACK_WITHOUT_CREDITS);
    vb_packet_extend(&piece->blank, before, 8);
    vb_trace_add(&piece->blank);
}

static void add_acknowledgement(struct piece *piece)
{
    static const uint8_t syndromes[VB_SYNDROME_COUNT] = {
        [VB_RNR_NAK] = RNR_NAK,
        [VB_NAK_INVALID_REQUEST] = NAK_INVALID_REQUEST,
        [VB_NAK_REMOTE_ACCESS] = NAK_ACCESS,
        [VB_NAK_RECEIVE_TOO_SMALL] = NAK_INVALID_REQUEST,
        [VB_NAK_RECEIVE_UNUSABLE] = NAK_OPERATION,
        [VB_NAK_NOT_DURABLE] = NAK_OPERATION,
    };
    const struct vb_frame *frame = piece->frame;
    uint32_t syndrome = frame->code < VB_SYNDROME_COUNT ? syndromes[frame->code] : 0;

    if (frame->kind == VB_FRAME_ACK) {
        syndrome = ACK_WITHOUT_CREDITS;
        piece->blank.psn = vb_psn_add(frame->psn, VB_PSN_MASK);
    }
    piece->blank.opcode += ACKNOWLEDGE;
    add_aeth(&piece->blank, syndrome | (syndrome == RNR_NAK ? frame->immediate % 32 : 0));
    if (syndrome)
        vb_trace_add(&piece->blank);
}

static uint32_t prefix_of(const struct vb_frame *frame)
{
    return (frame->kind == VB_FRAME_MULTICAST ? sizeof(union ibv_gid) : 0) +
           (frame->has_grh ? VB_GRH_SIZE : 0);
}

static void add_datagram(struct piece *piece)
{
    const struct vb_frame *frame = piece->frame;
    struct vb_packet *packet = &piece->blank;
    bool has_immediate = frame->code == IBV_WR_SEND_WITH_IMM;

    if (frame->length > VB_MAX_MTU_BYTES || piece->length != prefix_of(frame) + frame->length)
        return;
    if (frame->kind == VB_FRAME_MULTICAST)
        memcpy(&packet->to, piece->bytes, sizeof(packet->to));
    packet->opcode = UD + ONLY + has_immediate;
    packet->is_solicited = frame->solicited;
    packet->payload = piece->bytes + prefix_of(frame);
    packet->length = frame->length;
    vb_packet_extend(packet, frame->key, 4);
    vb_packet_extend(packet, frame->source, 4);
    if (has_immediate)
        vb_packet_extend(packet, be32toh(frame->immediate), 4);
    vb_trace_add(packet);
}

static void add(struct vb_host from, struct vb_host to, const struct vb_frame *frame,
                const void *payload, uint32_t length)
{
    struct piece piece = {{from, to, frame->source, frame->target, frame->psn},
                          frame,
                          payload,
                          length,
                          vb_frame_offset(frame)};

    piece.blank.opcode = frame->transport == VB_UC ? UC : frame->transport == VB_XRC_SEND ? XRC : 0;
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
    .cm_message = vb_trace_cm,
};
