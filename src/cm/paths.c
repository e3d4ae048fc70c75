/* The qualities of an id's path, and the forms in which programs see them. */
#include "adapter/limits.h"
#include "adapter/personality.h"
#include "cm/id.h"

#define HOP_LIMIT 64
#define SELECT_EXACTLY 2
/* What Linux assumes of Ethernet. */
#define ROCE_PACKET_LIFETIME 16
/* On InfiniBand the subnet manager decides. This gives an ACK timeout of 67 ms. */
#define IB_PACKET_LIFETIME 13

/* A round trip and the responder's delay, added up as Linux does with exponents. */
static uint8_t ack_timeout_for(uint8_t packet_lifetime)
{
    int longer = VB_MAX(packet_lifetime + 1, VB_ACK_DELAY);
    int shorter = VB_MIN(packet_lifetime + 1, VB_ACK_DELAY);

    return (uint8_t)VB_MIN(longer + (shorter >= longer - 1), VB_CM_TIME_MAX);
}

static void set_packet_lifetime(struct vb_cm_path *path, uint8_t packet_lifetime)
{
    path->packet_lifetime = VB_MIN(packet_lifetime, VB_CM_TIME_MAX);
    path->ack_timeout = ack_timeout_for(path->packet_lifetime);
}

void vb_cm_path_choose(struct vb_cm_id *id)
{
    struct vb_cm_path *path = &id->path;

    path->traffic_class = id->options.type_of_service;
    if (vb_personality()->is_roce) {
        set_packet_lifetime(path, id->options.ack_timeout ? id->options.ack_timeout - 1
                                                          : ROCE_PACKET_LIFETIME);
        path->flow_label = (id->local.port * 31U + id->remote.port) & VB_CM_FLOW_LABEL_MAX;
    } else {
        path->packet_lifetime = IB_PACKET_LIFETIME;
        path->ack_timeout = IB_PACKET_LIFETIME + 1;
    }
}

void vb_cm_path_follow(struct vb_cm_id *id, const struct ibv_path_record *record)
{
    struct vb_cm_path *path = &id->path;

    path->mtu = record->mtu & VB_CM_RECORD_VALUE;
    path->service_level = ntohs(record->qosclass_sl) & VB_CM_SERVICE_LEVEL_MAX;
    path->traffic_class = record->tclass;
    path->flow_label = ntohl(record->flowlabel_hoplimit) >> 8 & VB_CM_FLOW_LABEL_MAX;
    set_packet_lifetime(path, record->packetlifetime & VB_CM_RECORD_VALUE);
}

/* Always global: RoCE requires that, and on InfiniBand a GID reaches wherever a LID does. */
struct ibv_ah_attr vb_cm_address_vector(const struct vb_cm_path *path)
{
    return (struct ibv_ah_attr){
        .grh.dgid = path->remote_gid,
        .grh.flow_label = path->flow_label,
        .grh.sgid_index = path->gid_index,
        .grh.hop_limit = HOP_LIMIT,
        .grh.traffic_class = path->traffic_class,
        .dlid = path->remote_lid,
        .sl = path->service_level,
        .is_global = true,
        .port_num = path->port->number,
    };
}

static struct ibv_sa_path_rec path_record(const struct vb_cm_path *path)
{
    return (struct ibv_sa_path_rec){
        .dgid = path->remote_gid,
        .sgid = vb_port_gid_value(path->port, path->gid_index),
        .dlid = htons(path->remote_lid),
        .slid = htons(path->port->lid),
        .flow_label = htonl(path->flow_label),
        .hop_limit = HOP_LIMIT,
        .traffic_class = path->traffic_class,
        .reversible = true,
        .numb_path = 1,
        .pkey = htons(VB_DEFAULT_PKEY),
        .sl = path->service_level,
        .mtu_selector = SELECT_EXACTLY,
        .mtu = path->mtu,
        .rate_selector = SELECT_EXACTLY,
        .rate = vb_personality()->is_roce ? IBV_RATE_MAX : IBV_RATE_200_GBPS,
        .packet_life_time_selector = SELECT_EXACTLY,
        .packet_life_time = path->packet_lifetime,
        .preference = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL,
    };
}

void vb_cm_describe(struct vb_cm_id *id, struct vb_cm_description *description)
{
    vb_progress_lock();
    *description = (struct vb_cm_description){
        .port = id->path.port,
        .has_path = id->state >= VB_CM_ROUTE_RESOLVED && !(id->is_passive && vb_cm_is_datagram(id)),
    };
    if (id->path.port)
        description->path = path_record(&id->path);
    vb_cm_address_export(&id->local, &description->addresses.src_storage);
    vb_cm_address_export(&id->remote, &description->addresses.dst_storage);
    vb_progress_unlock();

    /* Even before there is a destination. */
    description->addresses.dst_addr.sa_family = description->addresses.src_addr.sa_family;

    if (description->port)
        description->addresses.addr.ibaddr = (struct rdma_ib_addr){
            .sgid = description->path.sgid,
            .dgid = description->path.dgid,
            /* Linux reads it from the broadcast address, and Ethernet's has none. */
            .pkey = vb_personality()->is_roce ? 0 : description->path.pkey,
        };
}
