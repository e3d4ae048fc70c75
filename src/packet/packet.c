/* The headers under the transport: Ethernet, IP, UDP and the base header, and the checksum. */
#include "packet/packet.h"

#include <pthread.h>

#define ROCE_PORT 4791
#define FIRST_SOURCE_PORT 0xc000
#define ETHERNET_SIZE 14
#define IPV4_SIZE 20
#define IPV6_SIZE 40
#define UDP_SIZE 8
#define BASE_HEADER_SIZE 12
#define CRC_SIZE 4
#define HOP_LIMIT 64
#define MIGRATED 0x40

static uint32_t crc_table[256];

static void make_crc_table(void)
{
    for (uint32_t byte = 0; byte < VB_COUNT(crc_table); byte++) {
        uint32_t crc = byte;

        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
        crc_table[byte] = crc;
    }
}

static uint32_t add_to_crc(uint32_t crc, const uint8_t *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        crc = crc >> 8 ^ crc_table[(crc ^ bytes[i]) & 0xff];
    return crc;
}

/* It covers ones in place of a local route header, and of each field that a router may change. */
static uint32_t invariant_crc(const uint8_t *ip, size_t ip_size, size_t length)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    uint8_t masked[8 + IPV6_SIZE + UDP_SIZE + BASE_HEADER_SIZE];
    uint8_t *header = masked + 8;
    size_t headers_size = ip_size + UDP_SIZE + BASE_HEADER_SIZE;

    pthread_once(&once, make_crc_table);
    memset(masked, 0xff, 8);
    memcpy(header, ip, headers_size);
    if (ip_size == IPV4_SIZE) {
        header[1] = header[8] = header[10] = header[11] = 0xff;
    } else {
        vb_put(header, 0x6fffffff, 4);
        header[7] = 0xff;
    }
    header[ip_size + 6] = header[ip_size + 7] = header[ip_size + UDP_SIZE + 4] = 0xff;
    return ~add_to_crc(add_to_crc(UINT32_MAX, masked, 8 + headers_size), ip + headers_size,
                       length - headers_size);
}

static uint8_t *put_bytes(uint8_t *place, const void *bytes, size_t size)
{
    return size ? mempcpy(place, bytes, size) : place;
}

/* Locally administered, and ending as the IP address does. */
static uint8_t *put_mac(uint8_t *place, const struct vb_host *host)
{
    return put_bytes(vb_put(place, 0x0276, 2), &host->ip[VB_HOST_IPV4_AT], 4);
}

/* The Internet checksum of an even number of bytes, and of `sum`. */
static uint16_t checksum(uint32_t sum, const uint8_t *start, const uint8_t *end)
{
    for (const uint8_t *word = start; word < end; word += 2)
        sum += (uint32_t)word[0] << 8 | word[1];
    sum = (sum & 0xffff) + (sum >> 16);
    return (uint16_t) ~(sum + (sum >> 16));
}

static uint8_t *put_ipv4(uint8_t *start, const struct vb_packet *packet, size_t carried)
{
    uint8_t *place = vb_put(start, 0x4500, 2);

    place = vb_put(place, IPV4_SIZE + carried, 2);
    place = vb_put(place, 0x4000, 4); /* no identification, and not to be fragmented */
    place = vb_put(place, (uint32_t)HOP_LIMIT << 24 | IPPROTO_UDP << 16, 4);
    place = put_bytes(place, &packet->from.ip[VB_HOST_IPV4_AT], 4);
    place = put_bytes(place, &packet->to.ip[VB_HOST_IPV4_AT], 4);
    vb_put(start + 10, checksum(0, start, place), 2);
    return place;
}

static uint8_t *put_ipv6(uint8_t *place, const struct vb_packet *packet, size_t carried)
{
    place = vb_put(place, 0x60000000, 4);
    place = vb_put(place, carried << 16 | IPPROTO_UDP << 8 | HOP_LIMIT, 4);
    place = put_bytes(place, &packet->from, sizeof(packet->from));
    return put_bytes(place, &packet->to, sizeof(packet->to));
}

size_t vb_packet_encode(const struct vb_packet *packet, uint8_t bytes[VB_LONGEST_PACKET])
{
    bool is_ipv4 = vb_host_is_ipv4(&packet->from) && vb_host_is_ipv4(&packet->to);
    uint32_t padding = -packet->length % 4;
    size_t carried =
        UDP_SIZE + BASE_HEADER_SIZE + packet->extension_size + packet->length + padding + CRC_SIZE;
    uint8_t *ip =
        vb_put(put_mac(put_mac(bytes, &packet->to), &packet->from), is_ipv4 ? 0x0800 : 0x86dd, 2);
    uint8_t *place = (is_ipv4 ? put_ipv4 : put_ipv6)(ip, packet, carried);

    place = vb_put(place, FIRST_SOURCE_PORT | (packet->source_qp ^ packet->source_qp >> 12), 2);
    place = vb_put(place, ROCE_PORT, 2);
    place = vb_put(place, carried << 16, 4);

    place = vb_put(place, packet->opcode, 1);
    place = vb_put(place, (uint32_t)packet->is_solicited << 7 | MIGRATED | padding << 4, 1);
    place = vb_put(place, 0xffff, 2);
    place = vb_put(place, packet->target_qp & 0xffffff, 4);
    place = vb_put(place, (uint32_t)packet->asks_for_acknowledgement << 7, 1);
    place = vb_put(place, packet->psn, 3);

    place = put_bytes(place, packet->extension, packet->extension_size);
    place = vb_put(put_bytes(place, packet->payload, packet->length), 0, padding);

    uint32_t crc = invariant_crc(ip, is_ipv4 ? IPV4_SIZE : IPV6_SIZE, (size_t)(place - ip));

    place = vb_put(place, __builtin_bswap32(crc), CRC_SIZE);
    /*
     * RoCE needs no UDP checksum, but over IPv6 Wireshark wants one. It covers the addresses too.
     */
    if (!is_ipv4)
        vb_put(ip + IPV6_SIZE + 6,
               checksum(IPPROTO_UDP + (uint32_t)carried, ip + 8, place) ?: 0xffff, 2);
    return (size_t)(place - bytes);
}
