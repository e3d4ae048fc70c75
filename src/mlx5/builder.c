/* The mlx5dv_wr_* calls, which add to the batch that the ibv_wr_* calls are building. */
#include <stdlib.h>

#include "mlx5/front.h"

/* Programs inline calls through this. It has no size field, so it is as long as the newest. */
#define CALL_COUNT 12

typedef void any_call(struct mlx5dv_qp_ex *dv);

struct builder {
    union {
        struct mlx5dv_qp_ex dv;
        struct {
            uint64_t comp_mask;
            any_call *calls[CALL_COUNT];
        };
    };
    struct ibv_qp_ex *qp;
    const struct vb_front *front;
};

static struct builder *own(struct mlx5dv_qp_ex *dv)
{
    return vb_container_of(dv, struct builder, dv);
}

static void set_dc_addr_stream(struct mlx5dv_qp_ex *dv, struct ibv_ah *ah, uint32_t target,
                               uint64_t key, uint16_t stream)
{
    own(dv)->front->set_dc_address(own(dv)->qp, ah, target, key, stream);
}

static void set_dc_addr(struct mlx5dv_qp_ex *dv, struct ibv_ah *ah, uint32_t target, uint64_t key)
{
    set_dc_addr_stream(dv, ah, target, key, 0);
}

/* It reads only the first argument, so it can stand for every other call. */
static void refuse(struct mlx5dv_qp_ex *dv)
{
    own(dv)->front->refuse_batch(own(dv)->qp, "an mlx5dv_wr_* call other than for a DC address");
}

static int attach(struct vb_qp *qp)
{
    struct builder *made = calloc(1, sizeof(*made));
    void *none = NULL;

    if (!made)
        return vb_refuse_memory("mlx5dv_qp_ex_from_ibv_qp_ex");
    for (unsigned i = 0; i < CALL_COUNT; i++)
        made->calls[i] = refuse;
    made->dv.wr_set_dc_addr = set_dc_addr;
    made->dv.wr_set_dc_addr_stream = set_dc_addr_stream;
    made->qp = &qp->public.ex;
    made->front = verbs_front(qp->public.qp.context);
    if (!atomic_compare_exchange_strong(&qp->vendor_builder, &none, made))
        free(made);
    return 0;
}

/* Any extended queue pair has one, however it was created. */
struct mlx5dv_qp_ex *mlx5dv_qp_ex_from_ibv_qp_ex(struct ibv_qp_ex *qp)
{
    const char *call = "mlx5dv_qp_ex_from_ibv_qp_ex";
    int error = check_device(call);

    /* perftest asks this of every QP, also of those that are not extended. */
    if (!error && !qp)
        error =
            vb_refuse_probe(EINVAL,
                            "%s was given NULL, which is what ibv_qp_to_qp_ex gives for a QP that "
                            "was created without send_ops_flags",
                            call);
    if (!error && !vb_qp_of(&qp->qp_base)->vendor_builder)
        error = attach(vb_qp_of(&qp->qp_base));
    return as_status(error) ? NULL : vb_qp_of(&qp->qp_base)->vendor_builder;
}
