#include "packet/ethernet.h"

#define IPV4_SIZE 20
#define IPV6_SIZE 40
#define UDP_SIZE 8

uint8_t *vb_put_mac(uint8_t *place, const struct vb_host *host)
{
    return mempcpy(vb_put(place, 0x0276, 2), &host->ip[VB_HOST_IPV4_AT], 4);
}

/* The Internet checksum of an even number of bytes, and of `sum`. */
static uint16_t checksum(uint32_t sum, const uint8_t *start, const uint8_t *end)
{
    for (const uint8_t *word = start; word < end; word += 2)
        sum += (uint32_t)vb_get(word, 2);
    sum = (sum & 0xffff) + (sum >> 16);
    return (uint16_t) ~(sum + (sum >> 16));
}

size_t vb_ethernet_write(const struct vb_packet *packet, uint8_t bytes[VB_LONGEST_PACKET])
{
    const struct vb_envelope *envelope = &packet->envelope;
    uint32_t size = vb_packet_size(packet);
    uint8_t *type = vb_put_mac(vb_put_mac(bytes, &envelope->to), &envelope->from);
    uint8_t *ip = type + 2;
    uint8_t *bth = ip + vb_envelope_write(envelope, 0, size, ip);

    vb_packet_write(packet, bth);
    vb_icrc_seal(vb_crc32_by_table, (struct vb_sealed){envelope, bth, size});
    if (bth - ip == IPV4_SIZE + UDP_SIZE) {
        vb_put(type, 0x0800, 2);
        vb_put(ip + 10, checksum(0, ip, ip + IPV4_SIZE), 2);
    } else {
        vb_put(type, 0x86dd, 2);
        /* RoCE needs no UDP checksum, but Wireshark wants this one. It covers the addresses too. */
        vb_put(ip + IPV6_SIZE + 6,
               checksum(IPPROTO_UDP + UDP_SIZE + size, ip + 8, bth + size) ?: 0xffff, 2);
    }
    return (size_t)(bth + size - bytes);
}
