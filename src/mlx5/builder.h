/* The mlx5dv_wr_* calls, which add to the batch that the ibv_wr_* calls are building. */
#pragma once

#include "mlx5/front.h"
#include "qp/vendor.h"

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
    /* The verbs' own ends of a batch. */
    int (*complete)(struct ibv_qp_ex *qp);
    void (*abort)(struct ibv_qp_ex *qp);
    /* The UMR whose setters are still to come. */
    struct vb_vendor_request *umr;
    uint32_t setters;
    uint32_t capacity; /* of its mkey */
};

static inline struct builder *builder_of(struct mlx5dv_qp_ex *dv)
{
    return vb_container_of(dv, struct builder, dv);
}

/* Has ibv_wr_complete fail with `error`, for the reason in a clause. */
VB_COLD VB_PRINTF(3) void builder_spoil(struct builder *builder, int error, const char *format,
                                        ...);

/* Spoils the batch if a UMR still lacks setters. The provider would never post it. */
void end_umr(struct builder *builder);

/* Fills in the calls that configure an mkey. */
void offer_mkey_calls(struct mlx5dv_qp_ex *dv);
