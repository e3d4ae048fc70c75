/* mlx5dv_init_obj: the objects of the verbs, as the adapter has them. */
#include <inttypes.h>

#include "mlx5/front.h"
#include "raw/address.h"
#include "raw/cq.h"
#include "raw/qp.h"
#include "region/peer_memory/adapter_memory.h"

#define CALL "mlx5dv_init_obj"
#define KNOWN_TYPES                                                                                \
    (MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ | MLX5DV_OBJ_SRQ | MLX5DV_OBJ_DM | MLX5DV_OBJ_AH | MLX5DV_OBJ_PD)

/* Each writes only as far as the comp_mask that it is given says that the structure goes. */

/* A size of 0 says that there is no BlueFlame, so only the start of a WQE goes to the register. */
static int show_qp(struct ibv_qp *qp, struct mlx5dv_qp *out)
{
    struct vb_raw_qp *raw;
    int error = vb_raw_qp_open(vb_qp_of(qp), NULL, &raw);

    if (error)
        return error;
    out->dbrec = (__be32 *)raw->record.bytes;
    out->sq.buf = raw->blocks.bytes;
    out->sq.wqe_cnt = raw->block_count;
    out->sq.stride = MLX5_SEND_WQE_BB;
    out->rq.buf = raw->rq.entries.bytes;
    out->rq.wqe_cnt = raw->rq.qp ? UINT32_C(1) << raw->rq.shape.log_count : 0;
    out->rq.stride = UINT32_C(1) << raw->rq.shape.log_stride;
    out->bf.reg = raw->uar->page + VB_FIRST_DOORBELL;
    out->bf.size = 0;
    out->comp_mask = 0;
    return 0;
}

static int show_cq(struct ibv_cq *cq, struct mlx5dv_cq *out)
{
    struct vb_raw_cq *raw;
    int error = vb_raw_cq_open(vb_cq_of(cq), NULL, &raw);

    if (!error)
        *out = (struct mlx5dv_cq){
            .buf = raw->entries.bytes,
            .dbrec = (__be32 *)raw->record.bytes,
            .cqe_cnt = UINT32_C(1) << raw->shape.log_count,
            .cqe_size = (uint32_t)sizeof(struct mlx5_cqe64) << raw->shape.is_wide,
            .cq_uar = raw->uar->page,
            .cqn = raw->number,
        };
    return error;
}

static int show_srq(struct ibv_srq *srq, struct mlx5dv_srq *out)
{
    struct vb_raw_srq *raw;
    int error = vb_raw_srq_open(vb_srq_of(srq), NULL, &raw);

    if (error)
        return error;
    out->buf = raw->rq.entries.bytes;
    out->dbrec = (__be32 *)raw->record.bytes;
    out->stride = UINT32_C(1) << raw->rq.shape.log_stride;
    out->head = 0;
    out->tail = (UINT32_C(1) << raw->rq.shape.log_count) - 1;
    out->comp_mask &= MLX5DV_SRQ_MASK_SRQN;
    if (out->comp_mask)
        out->srqn = vb_srq_of(srq)->number;
    return 0;
}

static void show_dm(struct ibv_dm *dm, struct mlx5dv_dm *out)
{
    out->buf = vb_dm_of(dm)->bytes;
    out->length = vb_dm_of(dm)->length;
    out->comp_mask = 0;
}

static int show(const struct mlx5dv_obj *obj, uint64_t types)
{
    int error = 0;

    if (types & ~(uint64_t)KNOWN_TYPES)
        return vb_refuse(EOPNOTSUPP,
                         CALL " was refused: the device has no objects of type %#" PRIx64,
                         types & ~(uint64_t)KNOWN_TYPES);
    if (types & MLX5DV_OBJ_QP)
        error = show_qp(obj->qp.in, obj->qp.out);
    if (!error && (types & MLX5DV_OBJ_CQ))
        error = show_cq(obj->cq.in, obj->cq.out);
    if (!error && (types & MLX5DV_OBJ_SRQ))
        error = show_srq(obj->srq.in, obj->srq.out);
    if (error)
        return error;
    if (types & MLX5DV_OBJ_DM)
        show_dm(obj->dm.in, obj->dm.out);
    if (types & MLX5DV_OBJ_AH)
        *obj->ah.out = (struct mlx5dv_ah){vb_av_of(vb_ah_of(obj->ah.in))};
    if (types & MLX5DV_OBJ_PD)
        *obj->pd.out = (struct mlx5dv_pd){vb_pd_of(obj->pd.in)->domain};
    return 0;
}

int mlx5dv_init_obj(struct mlx5dv_obj *obj, uint64_t obj_type)
{
    return as_status(check_device(CALL) ?: show(obj, obj_type));
}
