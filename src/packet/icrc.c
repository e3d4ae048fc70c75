#include "packet/icrc.h"

#include <dlfcn.h>
#include <pthread.h>

#define IPV4_SIZE 20
#define UDP_SIZE 8
#define DONT_FRAGMENT 0x4000
#define USUAL_HOP_LIMIT 64
/* Ones stand in for InfiniBand's local route header. */
#define LRH_SIZE 8

/* A CRC is a polynomial over GF(2), whose lowest power is in the highest bit. */
#define MODULUS UINT32_C(0xedb88320)
#define ONE UINT32_C(0x80000000)
#define INVERSE_OF_X (MODULUS << 1 | 1)

static uint32_t times_x(uint32_t value)
{
    return value >> 1 ^ (-(value & 1) & MODULUS);
}

static uint32_t table[256];

static void make_table(void)
{
    for (uint32_t byte = 0; byte < VB_COUNT(table); byte++) {
        table[byte] = byte;
        for (int bit = 0; bit < 8; bit++)
            table[byte] = times_x(table[byte]);
    }
}

uint32_t vb_crc32_by_table(uint32_t crc, const void *bytes, size_t size)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, make_table);
    crc = ~crc;
    for (size_t i = 0; i < size; i++)
        crc = crc >> 8 ^ table[(crc ^ ((const uint8_t *)bytes)[i]) & 0xff];
    return ~crc;
}

vb_crc32 *vb_crc32_load(char why[VB_SENTENCE_MAX])
{
    void *library = dlopen("libdeflate.so.0", RTLD_NOW | RTLD_LOCAL);
    vb_crc32 *crc32 = library ? dlsym(library, "libdeflate_crc32") : NULL;

    if (!crc32)
        vb_because(why, "--wire roce needs libdeflate (Debian's libdeflate0), which is missing: %s",
                   dlerror());
    return crc32;
}

size_t vb_envelope_write(const struct vb_envelope *envelope, uint16_t id, size_t size,
                         uint8_t headers[VB_LONGEST_ENVELOPE])
{
    uint32_t hop_limit = envelope->hop_limit ?: USUAL_HOP_LIMIT;
    size_t carried = UDP_SIZE + size;
    uint8_t *place = headers;

    if (vb_host_is_ipv4(&envelope->from) && vb_host_is_ipv4(&envelope->to)) {
        place = vb_put(vb_put(place, 0x4500 | envelope->traffic_class, 2), IPV4_SIZE + carried, 2);
        place = vb_put(vb_put(place, id, 2), DONT_FRAGMENT, 2);
        place = vb_put(place, hop_limit << 24 | IPPROTO_UDP << 16, 4);
        place = mempcpy(place, &envelope->from.ip[VB_HOST_IPV4_AT], 4);
        place = mempcpy(place, &envelope->to.ip[VB_HOST_IPV4_AT], 4);
    } else {
        place = vb_put(place, (0x600U | envelope->traffic_class) << 20 | envelope->flow_label, 4);
        place = vb_put(place, carried << 16 | IPPROTO_UDP << 8 | hop_limit, 4);
        place = mempcpy(place, &envelope->from, sizeof(envelope->from));
        place = mempcpy(place, &envelope->to, sizeof(envelope->to));
    }
    place = vb_put(vb_put(place, envelope->source_port, 2), VB_ROCE_PORT, 2);
    return (size_t)(vb_put(place, carried << 16, 4) - headers);
}

/* It covers ones in place of each field that a router may change. */
static uint32_t compute(vb_crc32 *crc32, const struct vb_sealed *packet, bool *is_ipv4)
{
    _Alignas(16) uint8_t masked[LRH_SIZE + VB_LONGEST_ENVELOPE + VB_BTH_SIZE];
    uint8_t *ip = vb_put(masked, UINT64_MAX, LRH_SIZE);
    uint8_t *bth = ip + vb_envelope_write(packet->envelope, packet->id, packet->size, ip);

    *is_ipv4 = bth - ip == IPV4_SIZE + UDP_SIZE;
    if (*is_ipv4) {
        ip[1] = ip[8] = ip[10] = ip[11] = 0xff;
    } else {
        vb_put(ip, 0x6fffffff, 4);
        ip[7] = 0xff;
    }
    memcpy(bth, packet->bytes, VB_BTH_SIZE);
    bth[-2] = bth[-1] = bth[4] = 0xff;
    return crc32(crc32(0, masked, (size_t)(bth - masked) + VB_BTH_SIZE),
                 packet->bytes + VB_BTH_SIZE, packet->size - VB_BTH_SIZE - VB_ICRC_SIZE);
}

void vb_icrc_seal(vb_crc32 *crc32, struct vb_sealed packet)
{
    bool is_ipv4;
    uint32_t crc = htole32(compute(crc32, &packet, &is_ipv4));

    memcpy(packet.bytes + packet.size - VB_ICRC_SIZE, &crc, sizeof(crc));
}

static uint32_t multiply(uint32_t one, uint32_t other)
{
    uint32_t product = 0;

    for (; one; one <<= 1, other = times_x(other))
        product ^= -(one >> 31) & other;
    return product;
}

/* x to the power of minus `bits`. A connection has few lengths of packet, so they are remembered.
 */
static uint32_t way_back(uint32_t bits)
{
    static struct {
        uint32_t bits;
        uint32_t factor;
    } known[31];
    size_t place = bits % VB_COUNT(known);

    if (known[place].bits != bits) {
        known[place].bits = bits;
        known[place].factor = ONE;
        for (uint32_t square = INVERSE_OF_X; bits; bits >>= 1, square = multiply(square, square))
            known[place].factor = multiply(known[place].factor, bits & 1 ? square : ONE);
    }
    return known[place].factor;
}

/*
 * A CRC is linear. So a wrong word of the header changes it by that word's error times a power of x
 * for the bytes that follow, and dividing by that power gives the error back.
 */
bool vb_icrc_is_right(vb_crc32 *crc32, struct vb_sealed packet)
{
    uint32_t from_id_on = IPV4_SIZE - 4 + UDP_SIZE + packet.size - VB_ICRC_SIZE;
    uint32_t given;
    bool is_ipv4;

    memcpy(&given, packet.bytes + packet.size - VB_ICRC_SIZE, sizeof(given));

    uint32_t difference = le32toh(given) ^ compute(crc32, &packet, &is_ipv4);

    return !difference || (is_ipv4 && multiply(way_back(8 * from_id_on), difference) <= UINT16_MAX);
}
