#include "raw/address.h"

#include "adapter/personality.h"
#include "packet/ethernet.h"

#define HAS_GRH (UINT32_C(1) << 30) /* on RoCE, where every packet has one, it is reserved */
#define GID_INDEX_SHIFT 20
#define FLOW_LABEL_MASK 0xfffff
#define PATH_BITS_MASK 0x7f
#define FIRST_SOURCE_PORT 0xc000
#define RATE_OFFSET 5

_Static_assert(sizeof(struct mlx5_wqe_av) == sizeof(((struct vb_ah *)NULL)->vendor_form),
               "it fits");

/* As rdma-core folds a flow label into a UDP source port. */
static uint16_t source_port_of(uint32_t flow_label)
{
    return (uint16_t)(FIRST_SOURCE_PORT | ((flow_label ^ flow_label >> 14) & 0x3fff));
}

struct mlx5_wqe_av *vb_av_of(struct vb_ah *ah)
{
    const struct ibv_ah_attr *attr = &ah->attr;
    const struct ibv_global_route *grh = &attr->grh;
    bool is_roce = vb_personality()->is_roce;
    unsigned rate = attr->static_rate ? attr->static_rate + RATE_OFFSET : 0;
    struct mlx5_wqe_av av = {
        .stat_rate_sl = (uint8_t)(rate << 4 | (is_roce ? (attr->sl & 7U) << 1 : attr->sl & 0xfU)),
    };

    if (attr->is_global) {
        av.tclass = grh->traffic_class;
        av.hop_limit = grh->hop_limit;
        av.grh_gid_fl =
            htobe32((is_roce ? 0 : HAS_GRH) | (uint32_t)grh->sgid_index << GID_INDEX_SHIFT |
                    (grh->flow_label & FLOW_LABEL_MASK));
        memcpy(av.rgid, &grh->dgid, sizeof(av.rgid));
    }
    if (is_roce) {
        const struct vb_host peer = vb_gid_address(&grh->dgid);

        vb_put_mac(av.rmac, &peer);
        av.rlid = vb_route_is_roce_v1(&ah->route) ? 0 : htobe16(source_port_of(grh->flow_label));
    } else {
        av.fl_mlid = attr->src_path_bits & PATH_BITS_MASK;
        av.rlid = htobe16(attr->dlid);
    }
    return memcpy(ah->vendor_form, &av, sizeof(av));
}

struct ibv_ah_attr vb_av_decode(const struct mlx5_wqe_av *av, uint8_t port)
{
    uint32_t word = be32toh(av->grh_gid_fl);
    bool is_roce = vb_personality()->is_roce;
    struct ibv_ah_attr attr = {
        .dlid = is_roce ? 0 : be16toh(av->rlid),
        .sl = is_roce ? av->stat_rate_sl >> 1 & 7 : av->stat_rate_sl & 0xf,
        .src_path_bits = is_roce ? 0 : av->fl_mlid & PATH_BITS_MASK,
        .is_global = is_roce || (word & HAS_GRH),
        .port_num = port,
    };

    if (attr.is_global) {
        attr.grh = (struct ibv_global_route){.flow_label = word & FLOW_LABEL_MASK,
                                             .sgid_index = (uint8_t)(word >> GID_INDEX_SHIFT),
                                             .hop_limit = av->hop_limit,
                                             .traffic_class = av->tclass};
        memcpy(&attr.grh.dgid, av->rgid, sizeof(av->rgid));
    }
    return attr;
}
