#include "packet/mad.h"

#define MAD_HEADER_SIZE 24
/* The base version, the class, its version and the method Send. */
#define CM_SEND 0x01070203
#define GENERAL_SERVICES_QP 1
#define GENERAL_SERVICES_QKEY 0x80010000
#define UD_SEND_ONLY 0x64
#define DEFAULT_PARTITION 0xffff

enum reject_reason {
    REJECT_NO_RESOURCES = 3,
    REJECT_TIMEOUT = 4,
    REJECT_INVALID_SERVICE_ID = 8,
    REJECT_STALE_CONNECTION = 10,
    REJECT_CONSUMER = 28,
    REJECT_INVALID_CLASS_VERSION = 31,
    REJECT_VENDOR_OPTION = 35,
};

static const uint16_t attributes[VB_CM_KIND_COUNT] = {
    [VB_CM_REQUEST] = 0x10, [VB_CM_REJECT] = 0x12,     [VB_CM_REPLY] = 0x13,
    [VB_CM_READY] = 0x14,   [VB_CM_DISCONNECT] = 0x15, [VB_CM_DISCONNECT_REPLY] = 0x16,
    [VB_CM_RECEIPT] = 0x11,
};

uint8_t vb_cm_reject_reason(enum vb_cm_cause cause)
{
    static const uint8_t reasons[VB_CM_CAUSE_COUNT] = {
        [VB_CM_BY_PROGRAM] = REJECT_CONSUMER,
        [VB_CM_OVER_ECE] = REJECT_VENDOR_OPTION,
        [VB_CM_ID_DESTROYED] = REJECT_CONSUMER,
        [VB_CM_WITHDRAWN] = REJECT_TIMEOUT,
        [VB_CM_NO_LISTENER] = REJECT_INVALID_SERVICE_ID,
        [VB_CM_ONLY_BOUND] = REJECT_INVALID_SERVICE_ID,
        [VB_CM_OTHER_ADDRESS] = REJECT_CONSUMER,
        [VB_CM_OTHER_QP_TYPE] = REJECT_CONSUMER,
        [VB_CM_NO_RESOURCES] = REJECT_NO_RESOURCES,
        [VB_CM_NOT_UNDERSTOOD] = REJECT_INVALID_CLASS_VERSION,
        [VB_CM_OTHER_DEVICE] = REJECT_INVALID_SERVICE_ID,
        [VB_CM_OTHER_PROCESS] = REJECT_INVALID_SERVICE_ID,
        [VB_CM_BACKLOG_FULL] = REJECT_CONSUMER,
        [VB_CM_STALE] = REJECT_STALE_CONNECTION,
        [VB_CM_FAILED_CALL] = REJECT_CONSUMER,
    };

    return reasons[cause];
}

static uint32_t communication_id(uint64_t handle)
{
    return (uint32_t)(handle >> 32 << 16 ^ handle);
}

static void put_ip(uint8_t *place, const struct vb_cm_address *address)
{
    size_t skipped = address->family == AF_INET ? VB_HOST_IPV4_AT : 0;

    memcpy(place + skipped, address->ip.raw + skipped, sizeof(address->ip) - skipped);
}

static void put_request(uint8_t *data, const struct vb_cm_body *body)
{
    uint32_t service = body->qp_type == IBV_QPT_UC;

    vb_put(data + 8, (uint32_t)body->port_space << 16 | body->destination.port, 8);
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
    data[94] = (uint8_t)(body->service_level << 4);
    data[95] = (uint8_t)(body->ack_timeout << 3);

    /* The private data begins with the IP addresses. */
    data[141] = body->source.family == AF_INET ? 4 << 4 : 6 << 4;
    vb_put(data + 142, body->source.port, 2);
    put_ip(data + 144, &body->source);
    put_ip(data + 160, &body->destination);
    memcpy(data + 176, body->private_data, vb_cm_private_data_size(VB_CM_REQUEST, IBV_QPT_RC));
}

static void put_reply(uint8_t *data, const struct vb_cm_body *body)
{
    vb_put(data + 12, body->qp_number, 3);
    vb_put(data + 20, body->psn, 3);
    data[24] = body->responder_resources;
    data[25] = body->initiator_depth;
    data[26] = !!body->flow_control;
    data[27] = (uint8_t)(body->rnr_retry_count << 5 | !!body->srq << 4);
    memcpy(data + 28, &body->guid, 8);
    memcpy(data + 36, body->private_data, vb_cm_private_data_size(VB_CM_REPLY, IBV_QPT_RC));
}

static void put_mad(uint8_t *mad, const struct vb_cm_header *header, const struct vb_cm_body *body,
                    uint32_t receiving_qp)
{
    uint8_t *data = mad + MAD_HEADER_SIZE;
    bool is_answer = header->kind == VB_CM_REPLY || header->kind == VB_CM_REJECT ||
                     header->kind == VB_CM_DISCONNECT_REPLY || header->kind == VB_CM_RECEIPT;

    vb_put(mad, CM_SEND, 4);
    vb_put(mad + 8, is_answer ? header->to : header->from, 8);
    vb_put(mad + 16, attributes[header->kind], 2);
    vb_put(vb_put(data, communication_id(header->from), 4), communication_id(header->to), 4);
    if (header->kind == VB_CM_REQUEST) {
        put_request(data, body);
    } else if (header->kind == VB_CM_REPLY) {
        put_reply(data, body);
    } else if (header->kind == VB_CM_REJECT) {
        vb_put(data + 10, vb_cm_reject_reason(header->cause), 2);
        memcpy(data + 84, body->private_data, vb_cm_private_data_size(VB_CM_REJECT, IBV_QPT_RC));
    } else if (header->kind == VB_CM_DISCONNECT) {
        vb_put(data + 8, receiving_qp, 3);
    } else if (header->kind == VB_CM_RECEIPT) {
        data[8] = (uint8_t)((header->subject == VB_CM_REPLY) << 6);
        data[9] = VB_CM_SERVICE_TIME << 3;
    }
}

struct vb_packet vb_mad_packet(const struct vb_cm_header *header, const struct vb_cm_body *body,
                               uint32_t receiving_qp, uint8_t mad[VB_MAD_SIZE])
{
    struct vb_packet packet = {
        .source_qp = GENERAL_SERVICES_QP,
        .target_qp = GENERAL_SERVICES_QP,
        .opcode = UD_SEND_ONLY,
        .payload = mad,
        .length = VB_MAD_SIZE,
    };

    memset(mad, 0, VB_MAD_SIZE);
    put_mad(mad, header, body, receiving_qp);
    vb_packet_extend(&packet, GENERAL_SERVICES_QKEY, 4);
    vb_packet_extend(&packet, GENERAL_SERVICES_QP, 4);
    return packet;
}
