/* Packets that have come: whose they are, whether they are sound, and who gets them. */
#include <stdlib.h>

#include "adapter/counters.h"
#include "base/fork.h"
#include "wire/directory.h"
#include "wire/roce/internal.h"
#include "wire/roce/requester.h"
#include "wire/roce/responder.h"
#include "wire/roce/sockets.h"

#define CAPACITY (64 * VB_KIB)

static uint8_t *buffer;

static void forget_buffer(void)
{
    vb_disown(buffer);
}

bool vb_roce_inbox_open(void)
{
    vb_on_fork(forget_buffer);
    buffer = malloc(CAPACITY);
    return buffer;
}

void vb_roce_inbox_close(void)
{
    free(buffer);
    buffer = NULL;
}

static VB_COLD void drop_unsound(const struct vb_envelope *envelope, enum vb_defect defect)
{
    static struct vb_allowance allowances[VB_BAD_OPCODE + 1];
    static const char *const clauses[] = {
        [VB_BAD_SOURCE] = "that address is not in --peers",
        [VB_BAD_LENGTH] = "its length does not fit its headers",
        [VB_BAD_ICRC] = "its ICRC is wrong, as it is after NAT",
        [VB_BAD_PKEY] = "its P_Key is not that of the default partition",
        [VB_BAD_OPCODE] = "its opcode or its version is not one that this device has",
    };

    vb_count_error(vb_port_for(&envelope->to), VB_COUNT_BAD_SOURCES + (defect - VB_BAD_SOURCE));
    vb_explain_within(&allowances[defect], "a RoCE packet from %s was dropped: %s",
                      vb_host_text(&envelope->from), clauses[defect]);
}

/* A connection takes only the packets between its own two addresses, and of its own type. */
static bool is_of_connection(const struct vb_responder *responder, const struct vb_packet *packet)
{
    struct vb_qpc *qpc = responder->executor.qpc;
    const struct vb_envelope *envelope = &packet->envelope;
    const struct vb_host own = vb_gid_address(&qpc->gid->value);

    if (vb_unlikely(!vb_host_equals(&envelope->from, &responder->origin.address) ||
                    !vb_host_equals(&envelope->to, &own))) {
        vb_count_error(qpc->port, VB_COUNT_BAD_SOURCES);
        vb_qpc_explain(qpc, "a packet from %s to %s was dropped: the QP joins %s with %s",
                       vb_host_text(&envelope->from), vb_host_text(&envelope->to),
                       vb_host_text(&responder->origin.address), vb_host_text(&own));
        return false;
    }
    if (vb_likely(vb_service_of(packet->opcode) == vb_roce_service_of(responder->ops)) ||
        packet->opcode == VB_OP_CNP)
        return true;
    vb_count_error(qpc->port, VB_COUNT_BAD_OPCODES);
    vb_qpc_explain(qpc,
                   "a packet from %s was dropped: the QP is of type %s, which has no opcode %#x",
                   vb_host_text(&envelope->from), vb_transport_name(responder->ops->transport),
                   packet->opcode);
    return false;
}

static void give_to(const struct vb_endpoint *endpoint, const struct vb_packet *packet)
{
    struct vb_roce_responder *responder = vb_roce_responder_of(endpoint->responder);
    struct vb_roce_requester *requester = vb_roce_of(endpoint->requester);

    if (vb_unlikely(packet->opcode == VB_OP_CNP)) {
        vb_roce_take_notice(requester, &responder->burst);
        return;
    }
    if (vb_unlikely(packet->envelope.traffic_class % 4 == VB_ECN_CONGESTED))
        vb_roce_send_notice(responder);
    if (vb_opcode_traits(packet->opcode) & VB_IS_REPLY)
        vb_roce_take_reply(requester, packet);
    else
        vb_roce_take_request(responder, packet);
}

/* Packets come early and late in any run, so those that find no connection are no failure. */
static void take_for_connection(const struct vb_packet *packet)
{
    const struct vb_endpoint *endpoint = vb_directory_find(packet->target_qp);
    const struct vb_responder *responder = endpoint ? endpoint->responder : NULL;

    if (vb_unlikely(!responder || responder->wire != &vb_roce_wire)) {
        vb_verbose("a packet from %s was dropped: this process has no QP %#x that is connected by "
                   "RoCE",
                   vb_host_text(&packet->envelope.from), packet->target_qp);
        return;
    }

    struct vb_qpc *qpc = responder->executor.qpc;

    vb_lock(&qpc->lock);
    if (vb_qpc_responds(qpc) && !vb_qpc_is_offline(qpc) && is_of_connection(responder, packet))
        give_to(endpoint, packet);
    vb_unlock(&qpc->lock);
}

void vb_roce_pass_in(const struct vb_packet *packet)
{
    vb_observe(packet_passing, packet, false);
    if (packet->target_qp == VB_MANAGEMENT_QP)
        vb_roce_manager->take(packet);
    else if (vb_service_of(packet->opcode) == VB_OP_UD)
        vb_roce_take_datagram(packet);
    else
        take_for_connection(packet);
}

/* Its sender is listed. */
static void check_and_take(struct vb_sealed sealed)
{
    struct vb_packet packet = {*sealed.envelope};
    enum vb_defect defect = vb_packet_read(sealed.bytes, sealed.size, &packet);

    if (vb_likely(!defect) && !vb_icrc_is_right(vb_roce_crc32, sealed))
        defect = VB_BAD_ICRC;
    if (vb_unlikely(defect))
        drop_unsound(sealed.envelope, defect);
    else if (!vb_ask_observers(packet_arriving, &packet))
        vb_roce_pass_in(&packet);
}

void vb_roce_take(const struct vb_envelope *envelope, const uint8_t *bytes, uint32_t size)
{
    if (vb_host_is_roce_peer(&envelope->from))
        check_and_take((struct vb_sealed){envelope, (uint8_t *)bytes, size});
    else
        drop_unsound(envelope, VB_BAD_SOURCE);
}

/*
 * An ACK is the shorter, so it can only travel behind the answer that it shares a bundle with. But
 * programs expect a send to complete before its answer arrives.
 */
static bool ends_in_earlier_ack(uint32_t length, uint32_t segment)
{
    return length > segment && length - segment <= segment &&
           buffer[segment] == VB_OP_ACKNOWLEDGE && !(vb_opcode_traits(buffer[0]) & VB_IS_REPLY);
}

static void take_bundle(const struct vb_envelope *envelope, enum vb_door door, uint32_t length,
                        uint32_t segment)
{
    bool is_plain = door == VB_OWN_DOOR && vb_host_is_roce_peer(&envelope->from);
    uint32_t start = 0;
    uint16_t id = 0;

    if (is_plain && ends_in_earlier_ack(length, segment)) {
        check_and_take((struct vb_sealed){envelope, buffer + segment, length - segment, 1});
        length = segment;
    }
    do {
        uint32_t size = VB_MIN(segment, length - start);

        if (vb_likely(is_plain))
            check_and_take((struct vb_sealed){envelope, buffer + start, size, id++});
        else if (door == VB_OWN_DOOR || !vb_roce_manager->relay(envelope, buffer + start, size))
            vb_roce_take(envelope, buffer + start, size);
        start += size;
    } while (start < length);
}

unsigned vb_roce_inbox_read(int fd, enum vb_door door, unsigned most)
{
    struct vb_envelope envelope;
    uint32_t segment;
    unsigned count = 0;

    for (size_t bytes = 0; count < most && bytes < 2 * CAPACITY; count++) {
        long length = vb_udp_receive(fd, (struct iovec){buffer, CAPACITY}, &envelope, &segment);

        if (length < 0)
            break;
        take_bundle(&envelope, door, (uint32_t)length, segment);
        bytes += (size_t)length;
    }
    return count;
}
