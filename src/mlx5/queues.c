/* Completion queues and queue pairs with options, and the calls for DC. */
#include <inttypes.h>

#include "mlx5/front.h"

#define CQ_MASKS                                                                                   \
    (MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE | MLX5DV_CQ_INIT_ATTR_MASK_FLAGS |                    \
     MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE)
#define QP_MASKS                                                                                   \
    (MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS | MLX5DV_QP_INIT_ATTR_MASK_DC |                      \
     MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS | MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS)
#define SCATTER_FLAGS                                                                              \
    (MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE | MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE)

#define CREATE_CQ "mlx5dv_create_cq"
#define CREATE_QP "mlx5dv_create_qp"

static int read_compression(uint8_t given, struct vb_cq_options *options)
{
    switch (given) {
    case MLX5DV_CQE_RES_FORMAT_HASH:
        options->compression = VB_FORMAT_HASH;
        return 0;
    case MLX5DV_CQE_RES_FORMAT_CSUM:
        options->compression = VB_FORMAT_CHECKSUM;
        return 0;
    case MLX5DV_CQE_RES_FORMAT_CSUM_STRIDX:
        options->compression = VB_FORMAT_STRIDE;
        return 0;
    default:
        return vb_refuse(EINVAL,
                         CREATE_CQ " was refused: cqe_comp_res_format is %#x, and must name "
                                   "exactly one of the three formats",
                         given);
    }
}

static int read_cq_options(const struct mlx5dv_cq_init_attr *attr, struct vb_cq_options *options)
{
    uint32_t flags = attr->comp_mask & MLX5DV_CQ_INIT_ATTR_MASK_FLAGS ? attr->flags : 0;

    if ((attr->comp_mask & ~(uint64_t)CQ_MASKS) ||
        (flags & ~(uint32_t)MLX5DV_CQ_INIT_ATTR_FLAGS_CQE_PAD))
        return vb_refuse(
            EINVAL, CREATE_CQ " was refused: comp_mask %#" PRIx64 " or flags %#x has unknown bits",
            attr->comp_mask, flags);
    options->is_padded = flags;
    options->has_entry_size = attr->comp_mask & MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE;
    if (options->has_entry_size)
        options->entry_size = attr->cqe_size;
    return attr->comp_mask & MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE
               ? read_compression(attr->cqe_comp_res_format, options)
               : 0;
}

struct ibv_cq_ex *mlx5dv_create_cq(struct ibv_context *context, struct ibv_cq_init_attr_ex *cq_attr,
                                   struct mlx5dv_cq_init_attr *mlx5_cq_attr)
{
    struct vb_cq_options options = {0};
    int error = check_device(CREATE_CQ);

    if (!error && mlx5_cq_attr)
        error = read_cq_options(mlx5_cq_attr, &options);
    return as_status(error) ? NULL : verbs_front(context)->create_cq(context, cq_attr, &options);
}

static int read_create_flags(uint32_t flags, struct vb_qp_options *options)
{
    if (flags & ~(uint32_t)SCATTER_FLAGS)
        return vb_refuse_probe(EOPNOTSUPP,
                               CREATE_QP " was refused: create_flags %#x are not supported",
                               flags & ~(uint32_t)SCATTER_FLAGS);
    if (flags == SCATTER_FLAGS)
        return vb_refuse(EINVAL, CREATE_QP " was refused: create_flags both allow and disable "
                                           "scatter to CQE");
    if (flags)
        options->scattering =
            flags == MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE ? VB_SCATTER_ALWAYS : VB_SCATTER_NEVER;
    return 0;
}

static int read_dc(const struct mlx5dv_dc_init_attr *dc, struct vb_qp_options *options)
{
    if (dc->dc_type != MLX5DV_DCTYPE_DCT && dc->dc_type != MLX5DV_DCTYPE_DCI)
        return vb_refuse(EINVAL, CREATE_QP " was refused: there is no dc_type %d", dc->dc_type);
    options->role = dc->dc_type == MLX5DV_DCTYPE_DCT ? VB_DC_TARGET : VB_DC_INITIATOR;
    if (options->role == VB_DC_TARGET)
        options->access_key = dc->dct_access_key;
    return 0;
}

static int read_streams(struct mlx5dv_dci_streams streams, struct vb_qp_options *options)
{
    if (options->role != VB_DC_INITIATOR)
        return vb_refuse(EINVAL, CREATE_QP " was refused: only a DCI has streams");
    options->log_streams = streams.log_num_concurent;
    options->log_failures = streams.log_num_errored;
    return 0;
}

static uint64_t operations_of(enum ibv_qp_type type, enum vb_dc_role role)
{
    if (type == IBV_QPT_RC)
        return MLX5DV_QP_EX_WITH_MR_INTERLEAVED | MLX5DV_QP_EX_WITH_MR_LIST |
               MLX5DV_QP_EX_WITH_MKEY_CONFIGURE | MLX5DV_QP_EX_WITH_RAW_WQE |
               MLX5DV_QP_EX_WITH_MEMCPY;
    if (type == IBV_QPT_DRIVER)
        return role == VB_DC_INITIATOR ? MLX5DV_QP_EX_WITH_RAW_WQE | MLX5DV_QP_EX_WITH_MEMCPY : 0;
    return type == IBV_QPT_XRC_RECV ? 0 : MLX5DV_QP_EX_WITH_RAW_WQE;
}

static int read_operations(uint64_t operations, enum ibv_qp_type type,
                           struct vb_qp_options *options)
{
    uint64_t lacking = operations & ~operations_of(type, options->role);

    if (lacking)
        return vb_refuse_probe(
            EOPNOTSUPP, CREATE_QP " was refused: QP type %d lacks its send_ops_flags %#" PRIx64,
            type, lacking);
    options->takes_vendor_requests = operations;
    return 0;
}

static int read_qp_options(enum ibv_qp_type type, const struct mlx5dv_qp_init_attr *attr,
                           struct vb_qp_options *options)
{
    uint64_t mask = attr->comp_mask;
    int error = 0;

    if (mask & ~(uint64_t)QP_MASKS)
        return vb_refuse(EINVAL, CREATE_QP " was refused: comp_mask %#" PRIx64 " has unknown bits",
                         mask);
    if (mask & MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS)
        error = read_create_flags(attr->create_flags, options);
    if (!error && (mask & MLX5DV_QP_INIT_ATTR_MASK_DC))
        error = read_dc(&attr->dc_init_attr, options);
    if (!error && (mask & MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS))
        error = read_streams(attr->dc_init_attr.dci_streams, options);
    if (!error && (mask & MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS))
        error = read_operations(attr->send_ops_flags, type, options);
    return error;
}

struct ibv_qp *mlx5dv_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *qp_attr,
                                struct mlx5dv_qp_init_attr *mlx5_qp_attr)
{
    struct vb_qp_options options = {0};
    int error = check_device(CREATE_QP);

    if (!error && mlx5_qp_attr)
        error = read_qp_options(qp_attr->qp_type, mlx5_qp_attr, &options);
    if (as_status(error))
        return NULL;

    struct ibv_qp_init_attr_ex extended;

    if (!options.takes_vendor_requests || (qp_attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS))
        return verbs_front(context)->create_qp(context, qp_attr, &options);
    /* The vendor's operations alone make it an extended one. Old programs' structures are short. */
    memcpy(&extended, qp_attr, offsetof(struct ibv_qp_init_attr_ex, max_tso_header));
    extended.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    extended.send_ops_flags = 0;

    struct ibv_qp *qp = verbs_front(context)->create_qp(context, &extended, &options);

    qp_attr->cap = extended.cap;
    return qp;
}

int mlx5dv_dci_stream_id_reset(struct ibv_qp *qp, uint16_t stream_id)
{
    int error = vb_unless_injected("mlx5dv_dci_stream_id_reset",
                                   check_device("mlx5dv_dci_stream_id_reset"));

    return as_status(error ? error : vb_dci_reset_stream(vb_qp_of(qp), stream_id));
}

int mlx5dv_map_ah_to_qp(struct ibv_ah *ah, uint32_t qp_num)
{
    int error = vb_unless_injected("mlx5dv_map_ah_to_qp", check_device("mlx5dv_map_ah_to_qp"));

    return as_status(error ? error : vb_dc_map_address(qp_num));
}

int mlx5dv_reserved_qpn_alloc(struct ibv_context *ctx, uint32_t *qpn)
{
    int error = vb_unless_injected_on(ctx, "mlx5dv_reserved_qpn_alloc",
                                      check_device("mlx5dv_reserved_qpn_alloc"));

    return as_status(error ? error : vb_dc_reserve_number(ctx, qpn));
}

int mlx5dv_reserved_qpn_dealloc(struct ibv_context *ctx, uint32_t qpn)
{
    int error = vb_unless_injected("mlx5dv_reserved_qpn_dealloc",
                                   check_device("mlx5dv_reserved_qpn_dealloc"));

    return as_status(error ? error : vb_dc_release_number(ctx, qpn));
}
