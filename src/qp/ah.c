#include "qp/ah.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/ip.h>
#include <string.h>

#include "adapter/first_port.h"
#include "adapter/site.h"
#include "wire/frame/multicast.h"

#define NEXT_HEADER_IBA 0x1b
#define FLOW_LABEL_MASK 0xfffff
/* The transport headers and the checksum, which the lengths include. */
#define TRANSPORT_OVERHEAD 24
#define UDP_HEADER_SIZE 8
#define PACKET_UDP_OVER_IPV6 0x9
#define PACKET_UDP_OVER_IPV4 0xa

/* An IPv4 header takes the second half of the place of a GRH. */
struct ipv4_grh {
    char unused[20];
    struct iphdr ip;
};

static int destroy(struct vb_object *object)
{
    return vb_ah_destroy(&vb_container_of(object, struct vb_ah, object)->ibv);
}

int vb_ah_create(struct ibv_pd *pd, const struct ibv_ah_attr *attr, struct ibv_ah **ah)
{
    int error = vb_address_check(vb_device_at(0), attr, "ibv_create_ah");

    if (!error && vb_address_is_multicast(attr))
        error = vb_multicast_start();
    if (error)
        return error;

    struct vb_ah *made = vb_object_new(struct vb_ah, pd->context, VB_KIND_AH, destroy);

    if (!made)
        return ENOMEM;
    made->ibv = (struct ibv_ah){pd->context, pd};
    made->attr = *attr;
    made->site = vb_site_of(attr);
    vb_object_use_pd(&made->object, pd);
    *ah = &made->ibv;
    return 0;
}

int vb_ah_destroy(struct ibv_ah *ah)
{
    int error = vb_object_check_open(&vb_ah_of(ah)->object, "ibv_destroy_ah");

    if (!error)
        vb_object_free(&vb_ah_of(ah)->object, vb_ah_of(ah));
    return error;
}

static bool is_ipv4(const union ibv_gid *gid)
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

void vb_grh_write(struct ibv_grh *grh, const struct ibv_ah_attr *destination, uint32_t length)
{
    const struct ibv_global_route *route = &destination->grh;
    const union ibv_gid *source = &vb_port()->gids[route->sgid_index].gid;
    bool roce = vb_personality()->is_roce;
    uint32_t carried =
        (uint32_t)vb_round_up(length, 4) + TRANSPORT_OVERHEAD + (roce ? UDP_HEADER_SIZE : 0);

    if (roce && is_ipv4(source) && is_ipv4(&route->dgid)) {
        write_ipv4(grh, route, source, carried);
        return;
    }
    *grh = (struct ibv_grh){
        .version_tclass_flow = htonl(UINT32_C(6) << 28 | (uint32_t)route->traffic_class << 20 |
                                     (route->flow_label & FLOW_LABEL_MASK)),
        .paylen = htons((uint16_t)carried),
        .next_hdr = roce ? IPPROTO_UDP : NEXT_HEADER_IBA,
        .hop_limit = route->hop_limit,
        .sgid = *source,
        .dgid = route->dgid,
    };
}

uint8_t vb_roce_packet_type(const void *grh)
{
    return *(const uint8_t *)grh >> 4 == 6 ? PACKET_UDP_OVER_IPV6 : PACKET_UDP_OVER_IPV4;
}

static int route_back(const void *bytes, struct ibv_global_route *route)
{
    struct ibv_grh grh;
    struct ipv4_grh header;

    memcpy(&grh, bytes, sizeof(grh));
    memcpy(&header, bytes, sizeof(header));

    uint32_t first_word = ntohl(grh.version_tclass_flow);

    if (first_word >> 28 == 6) {
        route->flow_label = first_word & FLOW_LABEL_MASK;
        route->traffic_class = (uint8_t)(first_word >> 20);
    } else if (header.ip.version == 4 && checksum(&header.ip) == 0) {
        grh.sgid = gid_of_ipv4(header.ip.saddr);
        grh.dgid = gid_of_ipv4(header.ip.daddr);
        grh.hop_limit = header.ip.ttl;
        route->traffic_class = header.ip.tos;
    } else {
        return vb_refuse(EPROTONOSUPPORT,
                         "ibv_init_ah_from_wc was refused: the 40 bytes that it was "
                         "given are neither a GRH nor an IPv4 header");
    }

    /* A group, or a loopback address, is not in the table. Answer from a GID of the same family. */
    int index = vb_port_find_gid(vb_port(), &grh.dgid);

    route->sgid_index = (uint8_t)(index >= 0 ? index : is_ipv4(&grh.dgid));
    route->dgid = grh.sgid;
    route->hop_limit = grh.hop_limit;
    return 0;
}

int vb_address_of_sender(uint8_t port, const struct ibv_wc *wc, const struct ibv_grh *grh,
                         struct ibv_ah_attr *attr)
{
    struct ibv_ah_attr found = {
        .dlid = wc->slid,
        .sl = wc->sl,
        .src_path_bits = wc->dlid_path_bits,
        .is_global = !!(wc->wc_flags & IBV_WC_GRH),
        .port_num = port,
    };
    int error = found.is_global ? route_back(grh, &found.grh) : 0;

    if (!error)
        *attr = found;
    return error;
}
