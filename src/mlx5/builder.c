#include "mlx5/builder.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "raw/decode.h"

void builder_spoil(struct builder *builder, int error, const char *format, ...)
{
    char clause[VB_SENTENCE_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(clause, sizeof(clause), format, arguments);
    va_end(arguments);
    builder->front->refuse_batch(builder->qp, error, clause);
    builder->umr = NULL;
}

static void set_dc_addr_stream(struct mlx5dv_qp_ex *dv, struct ibv_ah *ah, uint32_t target,
                               uint64_t key, uint16_t stream)
{
    builder_of(dv)->front->set_dc_address(builder_of(dv)->qp, ah, target, key, stream);
}

static void set_dc_addr(struct mlx5dv_qp_ex *dv, struct ibv_ah *ah, uint32_t target, uint64_t key)
{
    set_dc_addr_stream(dv, ah, target, key, 0);
}

/* The provider puts in the WQE's index, and ignores the batch's wr_flags. */
static void add_raw_wqe(struct mlx5dv_qp_ex *dv, const void *wqe)
{
    struct builder *builder = builder_of(dv);
    struct vb_vendor_request *request = builder->front->add_request(builder->qp, VB_WR_NOP);
    struct mlx5_wqe_ctrl_seg control;

    memcpy(&control, wqe, sizeof(control));
    memcpy(request->wqe, wqe, VB_MAX(vb_wqe_size(&control), sizeof(control)));
    request->wr.send_flags = VB_SEND_RAW;
    vb_wqe_decode(vb_qp_of(&builder->qp->qp_base), request);
}

static void add_memcpy(struct mlx5dv_qp_ex *dv, uint32_t to_key, uint64_t to, uint32_t from_key,
                       uint64_t from, size_t length)
{
    struct builder *builder = builder_of(dv);
    struct vb_vendor_request *request = builder->front->add_request(builder->qp, VB_WR_NOP);

    if (!length || length > VB_MAX_MEMCPY)
        builder_spoil(builder, EINVAL,
                      "it copies %zu bytes, and can copy 1 to %u (max_wr_memcpy_length)", length,
                      (unsigned)VB_MAX_MEMCPY);
    request->copy =
        (struct vb_memcpy){{to, (uint32_t)length, to_key}, {from, (uint32_t)length, from_key}};
    vb_vendor_describe(request, VB_WR_MEMCPY, sizeof(request->copy));
}

/* It reads only the first argument, so it can stand for every other call. */
static void refuse(struct mlx5dv_qp_ex *dv)
{
    builder_spoil(builder_of(dv), EOPNOTSUPP,
                  "it has an mlx5dv_wr_* call that the QP was not created with, or one for "
                  "signatures or crypto, which are not supported");
}

static void offer_vendor_calls(struct mlx5dv_qp_ex *dv, enum ibv_qp_type type)
{
    dv->wr_raw_wqe = add_raw_wqe;
    if (type == IBV_QPT_RC || type == IBV_QPT_DRIVER)
        dv->wr_memcpy = add_memcpy;
    if (type == IBV_QPT_RC)
        offer_mkey_calls(dv);
}

static int complete_batch(struct ibv_qp_ex *qp)
{
    struct builder *builder = vb_qp_of(&qp->qp_base)->vendor_builder;

    end_umr(builder);
    return builder->complete(qp);
}

static void abort_batch(struct ibv_qp_ex *qp)
{
    struct builder *builder = vb_qp_of(&qp->qp_base)->vendor_builder;

    builder->umr = NULL;
    builder->abort(qp);
}

/* No UMR outlasts its batch. */
static void follow_batches(struct builder *builder)
{
    builder->complete = builder->qp->wr_complete;
    builder->abort = builder->qp->wr_abort;
    builder->qp->wr_complete = complete_batch;
    builder->qp->wr_abort = abort_batch;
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
    if (qp->options.takes_vendor_requests)
        offer_vendor_calls(&made->dv, qp->public.qp.qp_type);
    made->qp = &qp->public.ex;
    made->front = verbs_front(qp->public.qp.context);
    if (!atomic_compare_exchange_strong(&qp->vendor_builder, &none, made))
        free(made);
    else if (qp->options.takes_vendor_requests)
        follow_batches(made);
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
