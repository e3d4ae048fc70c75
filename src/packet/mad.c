#include "packet/mad.h"

#include <rdma/rdma_cma.h>

#define MAD_HEADER_SIZE 24
/* The base version, the class, its version and the method Send. */
#define CM_SEND 0x01070203
#define MANAGEMENT_QKEY 0x80010000
#define DEFAULT_PARTITION 0xffff
#define HOP_LIMIT 64
/* A request's private data begins with the IP addresses. */
#define ADDRESSES_SIZE 36

enum reject_reason {
    REJECT_NO_RESOURCES = 3,
    REJECT_TIMEOUT = 4,
    REJECT_INVALID_SERVICE_ID = 8,
    REJECT_INVALID_TRANSPORT = 9,
    REJECT_STALE_CONNECTION = 10,
    REJECT_INVALID_MTU = 26,
    REJECT_CONSUMER = 28,
    REJECT_INVALID_CLASS_VERSION = 31,
    REJECT_VENDOR_OPTION = 35,
};

enum lookup_status {
    LOOKUP_SUCCEEDED,
    LOOKUP_UNSUPPORTED,
    LOOKUP_REJECTED,
    LOOKUP_NO_QP,
    LOOKUP_UNSUPPORTED_VERSION = 5,
};

/* What a REJ or an MRA is about. */
enum subject {
    ABOUT_REQUEST,
    ABOUT_REPLY,
    ABOUT_OTHER,
};

static const uint16_t attributes[VB_CM_KIND_COUNT] = {
    [VB_CM_REQUEST] = VB_MAD_REQ,     [VB_CM_REJECT] = VB_MAD_REJ,
    [VB_CM_REPLY] = VB_MAD_REP,       [VB_CM_READY] = VB_MAD_RTU,
    [VB_CM_DISCONNECT] = VB_MAD_DREQ, [VB_CM_DISCONNECT_REPLY] = VB_MAD_DREP,
    [VB_CM_RECEIPT] = VB_MAD_MRA,
};

/* A number that is read stands for the first cause that has it. */
static const struct {
    uint8_t reason;
    uint8_t status;
} rejections[VB_CM_CAUSE_COUNT] = {
    [VB_CM_BY_PROGRAM] = {REJECT_CONSUMER, LOOKUP_REJECTED},
    [VB_CM_OVER_ECE] = {REJECT_VENDOR_OPTION, LOOKUP_REJECTED},
    [VB_CM_ID_DESTROYED] = {REJECT_CONSUMER, LOOKUP_REJECTED},
    [VB_CM_WITHDRAWN] = {REJECT_TIMEOUT, LOOKUP_REJECTED},
    [VB_CM_NO_LISTENER] = {REJECT_INVALID_SERVICE_ID, LOOKUP_UNSUPPORTED},
    [VB_CM_ONLY_BOUND] = {REJECT_INVALID_SERVICE_ID, LOOKUP_UNSUPPORTED},
    [VB_CM_OTHER_ADDRESS] = {REJECT_CONSUMER, LOOKUP_REJECTED},
    [VB_CM_OTHER_QP_TYPE] = {REJECT_CONSUMER, LOOKUP_REJECTED},
    [VB_CM_NO_RESOURCES] = {REJECT_NO_RESOURCES, LOOKUP_NO_QP},
    [VB_CM_NOT_UNDERSTOOD] = {REJECT_INVALID_CLASS_VERSION, LOOKUP_UNSUPPORTED_VERSION},
    [VB_CM_OTHER_DEVICE] = {REJECT_INVALID_SERVICE_ID, LOOKUP_UNSUPPORTED},
    [VB_CM_OTHER_PROCESS] = {REJECT_INVALID_SERVICE_ID, LOOKUP_UNSUPPORTED},
    [VB_CM_BACKLOG_FULL] = {REJECT_CONSUMER, LOOKUP_REJECTED},
    [VB_CM_STALE] = {REJECT_STALE_CONNECTION, LOOKUP_REJECTED},
    [VB_CM_FAILED_CALL] = {REJECT_CONSUMER, LOOKUP_REJECTED},
    [VB_CM_OTHER_REASON] = {REJECT_CONSUMER, LOOKUP_REJECTED},
};

uint8_t vb_cm_reject_reason(enum vb_cm_cause cause)
{
    return rejections[cause].reason;
}

uint8_t vb_cm_lookup_status(enum vb_cm_cause cause)
{
    return rejections[cause].status;
}

static size_t private_size(const struct vb_mad *mad)
{
    return vb_cm_private_data_size(mad->header.kind, mad->is_lookup ? IBV_QPT_UD : IBV_QPT_RC);
}

static void put_ip(uint8_t *place, const struct vb_cm_address *address)
{
    size_t skipped = address->family == AF_INET ? VB_HOST_IPV4_AT : 0;

    memcpy(place + skipped, address->ip.raw + skipped, sizeof(address->ip) - skipped);
}

/* What a REQ and a SIDR_REQ have in common. */
static void put_call(uint8_t *data, uint8_t *private_data, const struct vb_mad *mad)
{
    const struct vb_cm_body *body = &mad->body;

    vb_put(data + 8, (uint32_t)body->port_space << 16 | body->destination.port, 8);
    private_data[1] = body->source.family == AF_INET ? 4 << 4 : 6 << 4;
    vb_put(private_data + 2, body->source.port, 2);
    put_ip(private_data + 4, &body->source);
    put_ip(private_data + 20, &body->destination);
    memcpy(private_data + ADDRESSES_SIZE, body->private_data, private_size(mad));
}

static void put_request(uint8_t *data, const struct vb_mad *mad)
{
    const struct vb_cm_body *body = &mad->body;
    uint32_t service = body->qp_type == IBV_QPT_UC;

    vb_put(data + 4, body->ece_vendor, 4);
    memcpy(data + 16, &body->guid, 8);
    vb_put(data + 32, body->qp_number << 8 | body->responder_resources, 4);
    data[39] = body->initiator_depth;
    data[43] = (uint8_t)(VB_CM_RESPONSE_TIME << 3 | service << 1 | !!body->flow_control);
    vb_put(data + 44, body->psn << 8 | VB_CM_RESPONSE_TIME << 3 | body->retry_count, 4);
    vb_put(data + 48, DEFAULT_PARTITION, 2);
    data[50] = (uint8_t)(body->mtu << 4 | body->rnr_retry_count);
    data[51] = (uint8_t)(VB_CM_RESENDS << 4 | !!body->srq << 3);
    vb_put(data + 52, UINT32_MAX, 4); /* RoCE has the permissive LID at both ends */
    memcpy(data + 56, &body->source.ip, sizeof(union ibv_gid));
    memcpy(data + 72, &body->destination.ip, sizeof(union ibv_gid));
    vb_put(data + 88, body->flow_label << 12, 4);
    data[92] = body->traffic_class;
    data[93] = HOP_LIMIT;
    data[94] = (uint8_t)(body->service_level << 4);
    data[95] = (uint8_t)(body->ack_timeout << 3);
    put_call(data, data + 140, mad);
}

static void put_reply(uint8_t *data, const struct vb_mad *mad)
{
    const struct vb_cm_body *body = &mad->body;

    vb_put(data + 12, body->qp_number << 8 | (body->ece_vendor >> 16 & 0xff), 4);
    data[19] = (uint8_t)(body->ece_vendor >> 8);
    vb_put(data + 20, body->psn << 8 | (body->ece_vendor & 0xff), 4);
    data[24] = body->responder_resources;
    data[25] = body->initiator_depth;
    data[26] = !!body->flow_control;
    data[27] = (uint8_t)(body->rnr_retry_count << 5 | !!body->srq << 4);
    memcpy(data + 28, &body->guid, 8);
    memcpy(data + 36, body->private_data, private_size(mad));
}

static uint8_t subject_bits(enum vb_cm_kind kind)
{
    return (kind == VB_CM_REQUEST ? ABOUT_REQUEST
            : kind == VB_CM_REPLY ? ABOUT_REPLY
                                  : ABOUT_OTHER)
           << 6;
}

/* Whoever has had no answer cannot name the other's id, and names its own device instead. */
static void put_reject(uint8_t *data, const struct vb_mad *mad)
{
    uint16_t reason = mad->body.reason ?: vb_cm_reject_reason(mad->header.cause);

    data[8] = subject_bits(mad->header.subject);
    vb_put(data + 10, reason, 2);
    if (reason == REJECT_TIMEOUT) {
        data[8] = ABOUT_OTHER << 6;
        data[9] = sizeof(mad->body.guid) << 1;
        memcpy(data + 12, &mad->body.guid, sizeof(mad->body.guid));
    }
    memcpy(data + 84, mad->body.private_data, private_size(mad));
}

/* Each of these gives the attribute. */
static uint16_t put_connection(uint8_t *data, const struct vb_mad *mad)
{
    const struct vb_cm_header *header = &mad->header;

    vb_put(vb_put(data, vb_communication_id(header->from), 4), vb_communication_id(header->to), 4);
    if (header->kind == VB_CM_REQUEST) {
        put_request(data, mad);
    } else if (header->kind == VB_CM_REPLY) {
        put_reply(data, mad);
    } else if (header->kind == VB_CM_REJECT) {
        put_reject(data, mad);
    } else if (header->kind == VB_CM_DISCONNECT) {
        vb_put(data + 8, mad->receiving_qp, 3);
    } else if (header->kind == VB_CM_RECEIPT) {
        data[8] = subject_bits(header->subject);
        data[9] = VB_CM_SERVICE_TIME << 3;
    }
    return attributes[header->kind];
}

static uint16_t put_lookup(uint8_t *data, const struct vb_mad *mad)
{
    const struct vb_cm_header *header = &mad->header;
    const struct vb_cm_body *body = &mad->body;

    if (header->kind == VB_CM_REQUEST) {
        vb_put(vb_put(data, vb_communication_id(header->from), 4), DEFAULT_PARTITION, 2);
        put_call(data, data + 16, mad);
        return VB_MAD_SIDR_REQ;
    }
    vb_put(data, vb_communication_id(header->to), 4);
    data[4] = header->kind == VB_CM_REPLY ? LOOKUP_SUCCEEDED : vb_cm_lookup_status(header->cause);
    vb_put(data + 8, body->qp_number, 3);
    vb_put(data + 12, (uint32_t)body->port_space << 16 | body->source.port, 8);
    vb_put(data + 20, RDMA_UDP_QKEY, 4);
    memcpy(data + 96, body->private_data, private_size(mad));
    return VB_MAD_SIDR_REP;
}

struct vb_packet vb_mad_write(const struct vb_mad *mad, uint8_t bytes[VB_MAD_SIZE])
{
    memset(bytes, 0, VB_MAD_SIZE);
    vb_put(bytes, CM_SEND, 4);
    vb_put(bytes + 8, mad->transaction, 8);
    vb_put(bytes + 16, (mad->is_lookup ? put_lookup : put_connection)(bytes + MAD_HEADER_SIZE, mad),
           2);
    vb_put(bytes + 20, mad->body.ece_options, 4);
    return (struct vb_packet){
        .opcode = VB_OP_UD + VB_OP_SEND_ONLY,
        .target_qp = VB_MANAGEMENT_QP,
        .qkey = MANAGEMENT_QKEY,
        .source_qp = VB_MANAGEMENT_QP,
        .payload = bytes,
        .length = VB_MAD_SIZE,
    };
}

uint32_t vb_mad_addressee(const uint8_t bytes[VB_MAD_SIZE])
{
    uint64_t attribute = vb_get(bytes + 16, 2);

    if (attribute == VB_MAD_REQ || attribute == VB_MAD_SIDR_REQ)
        return 0;
    return (uint32_t)vb_get(bytes + MAD_HEADER_SIZE + (attribute == VB_MAD_SIDR_REP ? 0 : 4), 4);
}

static enum vb_mad_form turn_down(struct vb_mad *mad, enum vb_cm_cause cause, uint16_t reason)
{
    mad->header.cause = cause;
    mad->body.reason = reason;
    return VB_MAD_IS_UNSERVED;
}

static struct vb_cm_address address_at(const struct vb_host *host, uint64_t port,
                                       uint32_t interface)
{
    struct vb_cm_address address = {.family = vb_host_is_ipv4(host) ? AF_INET : AF_INET6,
                                    .port = (uint16_t)port,
                                    .scope = vb_host_is_link_local(host) ? interface : 0};

    memcpy(&address.ip, host, sizeof(*host));
    return address;
}

static enum vb_mad_form get_call(const uint8_t *data, const uint8_t *private_data,
                                 const struct vb_envelope *envelope, struct vb_mad *mad)
{
    struct vb_cm_body *body = &mad->body;
    uint64_t space = vb_get(data + 8, 6);

    body->port_space = (uint16_t)space;
    body->source = address_at(&envelope->from, vb_get(private_data + 2, 2), envelope->interface);
    body->destination = address_at(&envelope->to, vb_get(data + 14, 2), envelope->interface);
    body->gid = body->source.ip;
    memcpy(body->private_data, private_data + ADDRESSES_SIZE, private_size(mad));
    mad->header.to = 0;
    if (space != RDMA_PS_TCP && space != RDMA_PS_UDP && space != RDMA_PS_IB)
        return turn_down(mad, VB_CM_NO_LISTENER, 0);
    return private_data[0] == 0 ? VB_MAD_IS_SOUND : turn_down(mad, VB_CM_OTHER_REASON, 0);
}

static enum vb_mad_form get_request(const uint8_t *data, const struct vb_envelope *envelope,
                                    struct vb_mad *mad)
{
    struct vb_cm_body *body = &mad->body;
    uint32_t service = data[43] >> 1 & 3;

    body->ece_vendor = (uint32_t)vb_get(data + 5, 3);
    memcpy(&body->guid, data + 16, 8);
    body->qp_number = (uint32_t)vb_get(data + 32, 3);
    body->responder_resources = data[35];
    body->initiator_depth = data[39];
    body->qp_type = service ? IBV_QPT_UC : IBV_QPT_RC;
    body->flow_control = data[43] & 1;
    body->psn = (uint32_t)vb_get(data + 44, 3);
    body->retry_count = data[47] & 7;
    body->mtu = data[50] >> 4;
    body->rnr_retry_count = data[50] & 7;
    body->srq = data[51] >> 3 & 1;
    body->flow_label = (uint32_t)vb_get(data + 88, 4) >> 12;
    body->traffic_class = data[92];
    body->service_level = data[94] >> 4;
    body->ack_timeout = data[95] >> 3;

    enum vb_mad_form form = get_call(data, data + 140, envelope, mad);

    if (service > 1)
        return turn_down(mad, VB_CM_OTHER_REASON, REJECT_INVALID_TRANSPORT);
    if (body->mtu < IBV_MTU_256 || body->mtu > IBV_MTU_4096)
        return turn_down(mad, VB_CM_OTHER_REASON, REJECT_INVALID_MTU);
    return form;
}

static void get_reply(const uint8_t *data, struct vb_mad *mad)
{
    struct vb_cm_body *body = &mad->body;

    body->qp_type = IBV_QPT_RC;
    body->qp_number = (uint32_t)vb_get(data + 12, 3);
    body->ece_vendor = (uint32_t)(data[15] << 16 | data[19] << 8 | data[23]);
    body->psn = (uint32_t)vb_get(data + 20, 3);
    body->responder_resources = data[24];
    body->initiator_depth = data[25];
    body->flow_control = data[26] & 1;
    body->rnr_retry_count = data[27] >> 5;
    body->srq = data[27] >> 4 & 1;
    memcpy(&body->guid, data + 28, 8);
    memcpy(body->private_data, data + 36, private_size(mad));
}

static void get_rejection(uint64_t number, const uint8_t *private_data, struct vb_mad *mad)
{
    uint8_t cause = 0;

    while (cause < VB_CM_OTHER_REASON &&
           number != (mad->is_lookup ? rejections[cause].status : rejections[cause].reason))
        cause++;
    mad->header.kind = VB_CM_REJECT;
    mad->header.cause = cause;
    mad->body.reason = (uint16_t)number;
    memcpy(mad->body.private_data, private_data, private_size(mad));
}

static enum vb_mad_form get_lookup(const uint8_t *data, uint64_t attribute,
                                   const struct vb_envelope *envelope, struct vb_mad *mad)
{
    mad->is_lookup = true;
    mad->body.qp_type = IBV_QPT_UD;
    mad->body.mtu = IBV_MTU_256;
    if (attribute == VB_MAD_SIDR_REQ)
        return get_call(data, data + 16, envelope, mad);
    mad->header.kind = VB_CM_REPLY;
    mad->header.to = mad->header.from;
    mad->header.from = 0;
    mad->body.qp_number = (uint32_t)vb_get(data + 8, 3);
    memcpy(mad->body.private_data, data + 96, private_size(mad));
    if (data[4] != LOOKUP_SUCCEEDED)
        get_rejection(data[4], data + 96, mad);
    return VB_MAD_IS_SOUND;
}

enum vb_mad_form vb_mad_read(const struct vb_packet *packet, struct vb_mad *mad)
{
    const uint8_t *bytes = packet->payload;

    if (packet->opcode != VB_OP_UD + VB_OP_SEND_ONLY || packet->qkey != MANAGEMENT_QKEY ||
        packet->length != VB_MAD_SIZE || vb_get(bytes, 4) != CM_SEND)
        return VB_MAD_IS_FOREIGN;

    const uint8_t *data = bytes + MAD_HEADER_SIZE;
    uint64_t attribute = vb_get(bytes + 16, 2);
    struct vb_cm_header *header = &mad->header;

    *mad = (struct vb_mad){
        .header = {VB_CM_VERSION, .to = vb_get(data + 4, 4) << 32, .from = vb_get(data, 4) << 32},
        .body.ece_options = (uint32_t)vb_get(bytes + 20, 4),
        .transaction = vb_get(bytes + 8, 8),
    };
    memcpy(&header->destination, &packet->envelope.to, sizeof(header->destination));
    if (attribute == VB_MAD_SIDR_REQ || attribute == VB_MAD_SIDR_REP)
        return get_lookup(data, attribute, &packet->envelope, mad);
    while (header->kind < VB_CM_KIND_COUNT && attributes[header->kind] != attribute)
        header->kind++;
    if (header->kind == VB_CM_REQUEST)
        return get_request(data, &packet->envelope, mad);
    if (header->kind == VB_CM_REPLY)
        get_reply(data, mad);
    else if (header->kind == VB_CM_REJECT)
        get_rejection(vb_get(data + 10, 2), data + 84, mad);
    else if (header->kind == VB_CM_DISCONNECT)
        mad->receiving_qp = (uint32_t)vb_get(data + 8, 3);
    return header->kind < VB_CM_KIND_COUNT ? VB_MAD_IS_SOUND : VB_MAD_IS_FOREIGN;
}
