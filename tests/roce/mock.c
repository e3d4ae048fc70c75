#include "roce/mock.h"

#include <arpa/inet.h>
#include <stdlib.h>

static struct {
    bool is_open;
    int fd;
    int family;
    struct vb_envelope envelope;
    uint32_t peer_qp;
} mock;

static struct vb_host host_in(const char *variable)
{
    struct vb_host host;
    struct in_addr ipv4;

    if (inet_pton(AF_INET, getenv(variable), &ipv4) == 1)
        return vb_host_of_ipv4(&ipv4);
    check_equal(inet_pton(AF_INET6, getenv(variable), &host), 1);
    return host;
}

/* A thread has a network namespace of its own, and a socket stays in the one that it was made in.
 */
static void *make_socket(void *unused)
{
    move_to_other_host();
    mock.fd = socket(mock.family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return NULL;
}

static void set_option(int level, int name, int value)
{
    check_equal(setsockopt(mock.fd, level, name, &value, sizeof(value)), 0);
}

void open_mock(int family)
{
    struct sockaddr_storage address;

    mock.is_open = true;
    mock.family = family;
    mock.envelope = (struct vb_envelope){
        host_in(family == AF_INET ? "TEST_OTHER_ADDRESS" : "TEST_OTHER_ADDRESS6"),
        host_in(family == AF_INET ? "RDMA_ADDR" : "TEST_ADDRESS6"),
        .source_port = VB_ROCE_PORT,
    };
    join_thread(start_thread(make_socket, NULL));
    set_option(SOL_SOCKET, SO_RCVBUF, 4 * MIB);
    if (family == AF_INET)
        set_option(SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);

    socklen_t length = vb_host_export(&mock.envelope.from, VB_ROCE_PORT, &address);

    check_equal(bind(mock.fd, (struct sockaddr *)&address, length), 0);
}

int mock_socket(void)
{
    return mock.fd;
}

struct vb_envelope mock_envelope(void)
{
    return mock.envelope;
}

void connect_to_mock(struct end *end)
{
    struct card card = {
        .qp_num = MOCK_QP, .psn = MOCK_PSN, .address = MOCK_ADDRESS, .rkey = MOCK_RKEY};

    if (!mock.is_open)
        open_mock(AF_INET);
    memcpy(&card.gid, &mock.envelope.from, sizeof(card.gid));
    end_open(end);
    end->card.psn = DEVICE_PSN;
    end_aim(end, &card);
    if (mock.family == AF_INET6)
        end->attr.ah_attr.grh.sgid_index = ipv6_gid_index(end->context);
    end_raise(end, IBV_QPS_RTS);
    mock.peer_qp = end->qp->qp_num;
}

uint32_t mock_psn(uint32_t index)
{
    return vb_psn_add(MOCK_PSN, index);
}

uint32_t device_psn(uint32_t index)
{
    return vb_psn_add(DEVICE_PSN, index);
}

struct vb_packet packet_of(uint8_t opcode, uint32_t psn)
{
    return (struct vb_packet){mock.envelope, opcode, .target_qp = mock.peer_qp, .psn = psn,
                              .syndrome = VB_AETH_ACK};
}

void seal(struct encoding *encoding)
{
    vb_icrc_seal(vb_crc32_by_table,
                 (struct vb_sealed){&encoding->envelope, encoding->bytes, encoding->size});
}

struct encoding *encode(const struct vb_packet *packet)
{
    static struct encoding encoding;

    encoding = (struct encoding){packet->envelope, vb_packet_size(packet)};
    vb_packet_write(packet, encoding.bytes);
    seal(&encoding);
    return &encoding;
}

void send_encoding(const struct encoding *encoding)
{
    struct sockaddr_storage address;
    socklen_t length = vb_host_export(&encoding->envelope.to, VB_ROCE_PORT, &address);

    if (mock.family == AF_INET)
        set_option(SOL_IP, IP_TOS, encoding->envelope.traffic_class);
    else
        set_option(SOL_IPV6, IPV6_TCLASS, encoding->envelope.traffic_class);
    check_equal(
        sendto(mock.fd, encoding->bytes, encoding->size, 0, (struct sockaddr *)&address, length),
        encoding->size);
}

void send_packet(struct vb_packet packet)
{
    send_encoding(encode(&packet));
}

void send_reply(uint32_t index, uint8_t syndrome)
{
    struct vb_packet reply = packet_of(VB_OP_ACKNOWLEDGE, device_psn(index));

    reply.syndrome = syndrome;
    send_packet(reply);
}

struct vb_packet next_packet(void)
{
    static uint8_t bytes[VB_LONGEST_TRANSPORT];
    struct vb_packet packet = {{.to = mock.envelope.from}};
    struct sockaddr_in6 sender = {0};

    if (!is_readable(mock.fd, PATIENCE_MS))
        fail_case("waited in vain for a packet");

    ssize_t size = recvfrom(mock.fd, bytes, sizeof(bytes), 0, (struct sockaddr *)&sender,
                            &(socklen_t){sizeof(sender)});

    check(size > 0 && vb_host_import((struct sockaddr *)&sender, &packet.envelope.from));
    packet.envelope.source_port = ntohs(sender.sin6_port);
    check(vb_host_equals(&packet.envelope.from, &mock.envelope.to));
    check_equal(vb_packet_read(bytes, (size_t)size, &packet), VB_NO_DEFECT);
    check(vb_icrc_is_right(vb_crc32_by_table,
                           (struct vb_sealed){&packet.envelope, bytes, (uint32_t)size}));
    return packet;
}

struct vb_packet await_packet(uint8_t opcode, uint32_t psn)
{
    struct vb_packet packet = next_packet();

    check_equal(packet.opcode, opcode);
    check_equal(packet.psn, psn);
    check_equal(packet.target_qp, MOCK_QP);
    return packet;
}

struct vb_packet await_reply(uint32_t index, uint8_t syndrome)
{
    struct vb_packet reply = await_packet(VB_OP_ACKNOWLEDGE, mock_psn(index));

    check_equal(reply.syndrome, syndrome);
    return reply;
}
