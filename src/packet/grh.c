#include "packet/grh.h"

#include <arpa/inet.h>
#include <netinet/ip.h>
#include <string.h>

#define NEXT_HEADER_IBA 0x1b
#define FLOW_LABEL_MASK 0xfffff
/* The transport headers and the checksum, which the lengths include. */
#define TRANSPORT_OVERHEAD 24
#define UDP_HEADER_SIZE 8
#define PACKET_GRH 0x0
#define PACKET_UDP_OVER_IPV6 0x9
#define PACKET_UDP_OVER_IPV4 0xa

/* An IPv4 header takes the second half of the place of a GRH. */
struct ipv4_grh {
    char unused[20];
    struct iphdr ip;
};

bool vb_gid_is_ipv4(const union ibv_gid *gid)
{
    return gid->global.subnet_prefix == 0 && be64toh(gid->global.interface_id) >> 32 == 0xffff;
}

static union ibv_gid gid_of_ipv4(__be32 address)
{
    union ibv_gid gid = {.raw = {[10] = 0xff, 0xff}};

    memcpy(&gid.raw[12], &address, sizeof(address));
    return gid;
}

/* 0 for a header whose checksum is right. */
static uint16_t checksum(const struct iphdr *header)
{
    uint16_t words[sizeof(*header) / sizeof(uint16_t)];
    uint32_t sum = 0;

    memcpy(words, header, sizeof(words));
    for (size_t i = 0; i < VB_COUNT(words); i++)
        sum += words[i];
    sum = (sum & UINT16_MAX) + (sum >> 16);
    return (uint16_t) ~(sum + (sum >> 16));
}

static void write_ipv4(struct ibv_grh *grh, const struct ibv_global_route *route,
                       const union ibv_gid *source, uint32_t carried)
{
    struct ipv4_grh header = {
        .ip = {.version = 4,
               .ihl = sizeof(struct iphdr) / 4,
               .tos = route->traffic_class,
               .tot_len = htons((uint16_t)(sizeof(struct iphdr) + carried)),
               .frag_off = htons(IP_DF),
               .ttl = route->hop_limit,
               .protocol = IPPROTO_UDP},
    };

    memcpy(&header.ip.saddr, &source->raw[12], sizeof(header.ip.saddr));
    memcpy(&header.ip.daddr, &route->dgid.raw[12], sizeof(header.ip.daddr));
    header.ip.check = checksum(&header.ip);
    memcpy(grh, &header, sizeof(header));
}

void vb_grh_write(struct ibv_grh *grh, const union ibv_gid *source,
                  const struct ibv_global_route *route, uint32_t length, bool is_roce_v2)
{
    uint32_t carried =
        (uint32_t)vb_round_up(length, 4) + TRANSPORT_OVERHEAD + (is_roce_v2 ? UDP_HEADER_SIZE : 0);

    if (is_roce_v2 && vb_gid_is_ipv4(source) && vb_gid_is_ipv4(&route->dgid)) {
        write_ipv4(grh, route, source, carried);
        return;
    }
    *grh = (struct ibv_grh){
        .version_tclass_flow = htonl(UINT32_C(6) << 28 | (uint32_t)route->traffic_class << 20 |
                                     (route->flow_label & FLOW_LABEL_MASK)),
        .paylen = htons((uint16_t)carried),
        .next_hdr = is_roce_v2 ? IPPROTO_UDP : NEXT_HEADER_IBA,
        .hop_limit = route->hop_limit,
        .sgid = *source,
        .dgid = route->dgid,
    };
}

static bool is_ipv4(const void *grh)
{
    return *(const uint8_t *)grh >> 4 != 6;
}

bool vb_grh_is_roce_v2(const void *grh)
{
    return is_ipv4(grh) ||
           ((const uint8_t *)grh)[offsetof(struct ibv_grh, next_hdr)] == IPPROTO_UDP;
}

uint8_t vb_roce_packet_type(const void *grh)
{
    if (!vb_grh_is_roce_v2(grh))
        return PACKET_GRH;
    return is_ipv4(grh) ? PACKET_UDP_OVER_IPV4 : PACKET_UDP_OVER_IPV6;
}

bool vb_grh_read(const void *bytes, struct ibv_global_route *back, union ibv_gid *destination)
{
    struct ibv_grh grh;
    struct ipv4_grh header;

    memcpy(&grh, bytes, sizeof(grh));
    memcpy(&header, bytes, sizeof(header));

    uint32_t first_word = ntohl(grh.version_tclass_flow);

    if (first_word >> 28 == 6) {
        *back = (struct ibv_global_route){.dgid = grh.sgid,
                                          .flow_label = first_word & FLOW_LABEL_MASK,
                                          .hop_limit = grh.hop_limit,
                                          .traffic_class = (uint8_t)(first_word >> 20)};
        *destination = grh.dgid;
        return true;
    }
    *back = (struct ibv_global_route){.dgid = gid_of_ipv4(header.ip.saddr),
                                      .hop_limit = header.ip.ttl,
                                      .traffic_class = header.ip.tos};
    *destination = gid_of_ipv4(header.ip.daddr);
    return header.ip.version == 4 && checksum(&header.ip) == 0;
}
