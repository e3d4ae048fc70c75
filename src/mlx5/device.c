/* Finding and opening the device as an mlx5 adapter, and what it says that it can do. */
#include <inttypes.h>

#include "mlx5/front.h"

#define ODP_CAPABILITIES                                                                           \
    (IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_SRQ_RECV | IBV_ODP_SUPPORT_WRITE |                     \
     IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC)

/* What newer headers have, where the structure ended in rdma-core 44. */
#define MASK_MAX_DC_RD_ATOM (1 << 14)
#define END_OF_RELEASE_44 152

struct dc_read_limits {
    uint64_t of_target;
    uint64_t of_initiator;
};

bool mlx5dv_is_supported(struct ibv_device *device)
{
    return !as_status(probe_device("mlx5dv_is_supported")) && vb_device_find(device);
}

static int check_opening(const struct mlx5dv_context_attr *attr)
{
    const char *call = "mlx5dv_open_device";
    int error = probe_device(call);

    if (error || !attr)
        return error;
    if (attr->comp_mask || (attr->flags & ~(uint32_t)MLX5DV_CONTEXT_FLAGS_DEVX))
        return vb_refuse(EINVAL,
                         "%s was refused: comp_mask %#" PRIx64 " or flags %#x has unknown bits",
                         call, attr->comp_mask, attr->flags);
    return 0;
}

/* Every context has DEVX, as with today's provider. */
struct ibv_context *mlx5dv_open_device(struct ibv_device *device, struct mlx5dv_context_attr *attr)
{
    return as_status(check_opening(attr)) ? NULL : ibv_open_device(device);
}

/*
 * Writes only the fields that were asked for, since the caller's structure may end before others.
 */
int mlx5dv_query_device(struct ibv_context *ctx_in, struct mlx5dv_context *attrs_out)
{
    int error = vb_unless_injected("mlx5dv_query_device", probe_device("mlx5dv_query_device"));

    if (error)
        return as_status(error);

    uint64_t answered =
        attrs_out->comp_mask & (MLX5DV_CONTEXT_MASK_CQE_COMPRESION |
                                MLX5DV_CONTEXT_MASK_DC_ODP_CAPS | MLX5DV_CONTEXT_MASK_DCI_STREAMS |
                                MLX5DV_CONTEXT_MASK_WR_MEMCPY_LENGTH | MASK_MAX_DC_RD_ATOM);

    attrs_out->version = 0;
    attrs_out->flags = MLX5DV_CONTEXT_FLAGS_CQE_128B_COMP | MLX5DV_CONTEXT_FLAGS_CQE_128B_PAD;
    attrs_out->comp_mask = answered;
    if (answered & MLX5DV_CONTEXT_MASK_CQE_COMPRESION)
        attrs_out->cqe_comp_caps = (struct mlx5dv_cqe_comp_caps){
            VB_LONGEST_BURST, MLX5DV_CQE_RES_FORMAT_HASH | MLX5DV_CQE_RES_FORMAT_CSUM |
                                  MLX5DV_CQE_RES_FORMAT_CSUM_STRIDX};
    if (answered & MLX5DV_CONTEXT_MASK_DC_ODP_CAPS)
        attrs_out->dc_odp_caps = ODP_CAPABILITIES;
    if (answered & MLX5DV_CONTEXT_MASK_DCI_STREAMS)
        attrs_out->dci_streams_caps =
            (struct mlx5dv_dci_streams_caps){VB_MAX_LOG_STREAMS, VB_MAX_LOG_FAILED_STREAMS};
    if (answered & MLX5DV_CONTEXT_MASK_WR_MEMCPY_LENGTH)
        attrs_out->max_wr_memcpy_length = VB_MAX_MEMCPY;
    if (answered & MASK_MAX_DC_RD_ATOM)
        *(struct dc_read_limits *)((char *)attrs_out + END_OF_RELEASE_44) =
            (struct dc_read_limits){VB_MAX_RD_ATOMIC, VB_MAX_RD_ATOMIC};
    return 0;
}

/* All that it could say is about an embedded switch, and there is none. */
int _mlx5dv_query_port(struct ibv_context *context, uint32_t port_num, struct mlx5dv_port *info,
                       size_t info_len)
{
    const char *call = "mlx5dv_query_port";
    int error = probe_device(call);
    uint32_t count = error ? 0 : vb_device_of(context)->port_count;

    if (!error && (port_num < 1 || port_num > count))
        error = vb_refuse(EINVAL, "%s was refused: port_num is %u, and must be from 1 to %u", call,
                          port_num, count);
    if (!error)
        memset(info, 0, info_len);
    return as_status(error);
}

/* Timestamps are in nanoseconds already, so mlx5dv_ts_to_ns has only to shift them. */
int mlx5dv_get_clock_info(struct ibv_context *context, struct mlx5dv_clock_info *clock_info)
{
    struct timespec wall;

    if (as_status(check_device("mlx5dv_get_clock_info")))
        return EOPNOTSUPP;
    clock_gettime(CLOCK_REALTIME, &wall);
    *clock_info = (struct mlx5dv_clock_info){
        .nsec = (uint64_t)wall.tv_sec * VB_SECOND + (uint64_t)wall.tv_nsec,
        .last_cycles = vb_now(),
        .mult = 1,
        .mask = UINT64_MAX,
    };
    return 0;
}

/* The other types are the memory of flow steering. */
struct ibv_dm *mlx5dv_alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *dm_attr,
                               struct mlx5dv_alloc_dm_attr *mlx5_dm_attr)
{
    const char *call = "mlx5dv_alloc_dm";
    int error = check_device(call);

    if (!error && mlx5_dm_attr &&
        (mlx5_dm_attr->type != MLX5DV_DM_TYPE_MEMIC || mlx5_dm_attr->comp_mask))
        error = vb_refuse(EOPNOTSUPP,
                          "%s was refused: type %d with comp_mask %#" PRIx64 " is not supported",
                          call, mlx5_dm_attr->type, mlx5_dm_attr->comp_mask);
    return as_status(error) ? NULL : ibv_alloc_dm(context, dm_attr);
}
