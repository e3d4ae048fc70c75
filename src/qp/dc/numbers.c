/* The calls for DC that take or give a bare QP number. */
#include "adapter/counters.h"
#include "adapter/first_port.h"
#include "qp/dc/dc.h"

/* Holds the progress lock. */
static struct vb_qp *find_exactly(uint32_t number)
{
    struct vb_qp *qp = vb_qp_find(number);

    return qp && qp->number == number ? qp : NULL;
}

/* A hint about congestion control, of which there is none here. */
int vb_dc_map_address(uint32_t qp_number)
{
    int error = vb_progress_start();

    if (error)
        return error;
    vb_progress_lock();

    bool exists = find_exactly(qp_number);

    vb_progress_unlock();
    if (!exists)
        return vb_refuse(EINVAL, "mlx5dv_map_ah_to_qp was refused: this process has no QP %#x",
                         qp_number);
    vb_count(vb_port(), VB_COUNT_AH_MAPPINGS, 1);
    return 0;
}

/* It is held by a queue pair without queues, which stays in RESET. */
int vb_dc_reserve_number(struct ibv_context *context, uint32_t *number)
{
    struct vb_qp *qp = vb_qp_new(context, IBV_QPT_RC, NULL);

    if (!qp)
        return ENOMEM;
    qp->dc.is_reservation = true;

    int error = vb_qp_bring_up(qp);

    if (error)
        vb_object_free(&qp->object, qp);
    else
        *number = qp->number;
    return error;
}

int vb_dc_release_number(struct ibv_context *context, uint32_t number)
{
    int error = vb_progress_start();

    if (error)
        return error;
    vb_progress_lock();

    struct vb_qp *qp = find_exactly(number);
    bool is_reserved = qp && qp->dc.is_reservation && qp->public.qp.context == context;

    if (is_reserved)
        qp->dc.is_reservation = false;
    vb_progress_unlock();
    if (!is_reserved)
        return vb_refuse(EINVAL,
                         "mlx5dv_reserved_qpn_dealloc was refused: %#x is not reserved in this "
                         "context",
                         number);
    return vb_qp_destroy(qp);
}
