/* The calls for DC that take or give a bare QP number. */
#include "adapter/counters.h"
#include "qp/types/dc/dc.h"

/* A number that stands for no queue pair. It counts as one against the device's limit. */
struct reservation {
    struct vb_object object;
    struct vb_endpoint endpoint;
    uint32_t number; /* 0 once it has been given back */
};

/* Holds the progress lock. */
static struct reservation *find_reservation(uint32_t number)
{
    struct vb_endpoint *endpoint = number <= VB_QPN_MASK ? vb_directory_find(number) : NULL;

    return endpoint && !endpoint->responder
               ? vb_container_of(endpoint, struct reservation, endpoint)
               : NULL;
}

/* Holds the progress lock. NULL if this process has no such number. */
static const struct vb_port *port_with(uint32_t number)
{
    const struct reservation *reservation = find_reservation(number);
    const struct vb_qp *qp = number <= VB_QPN_MASK ? vb_qp_find(number) : NULL;

    if (reservation)
        return vb_port_of(vb_device_of(&reservation->object.context->verbs.context), 1);
    return qp ? qp->qpc.port : NULL;
}

/* A hint about congestion control, of which there is none here. */
int vb_dc_map_address(uint32_t qp_number)
{
    int error = vb_progress_start();

    if (error)
        return error;
    vb_progress_lock();

    const struct vb_port *port = port_with(qp_number);

    vb_progress_unlock();
    if (!port)
        return vb_refuse(EINVAL, "mlx5dv_map_ah_to_qp was refused: this process has no QP %#x",
                         qp_number);
    vb_count(port, VB_COUNT_AH_MAPPINGS, 1);
    return 0;
}

/* Holds the progress lock. */
static void give_back(struct reservation *reservation)
{
    if (reservation->number)
        vb_directory_remove(reservation->number);
    reservation->number = 0;
}

static int destroy(struct vb_object *object)
{
    struct reservation *reservation = vb_container_of(object, struct reservation, object);

    vb_progress_lock();
    give_back(reservation);
    vb_progress_unlock();
    vb_object_free(object, reservation);
    return 0;
}

int vb_dc_reserve_number(struct ibv_context *context, uint32_t *number)
{
    struct reservation *made = vb_object_new(struct reservation, context, VB_KIND_QP, destroy);
    int error = made ? vb_progress_start() ?: vb_roce_start() : ENOMEM;

    if (!error) {
        vb_progress_lock();
        vb_frames_serve();
        error = vb_directory_add(&made->endpoint, &made->number);
        vb_progress_unlock();
    }
    if (!error)
        *number = made->number;
    else if (made)
        vb_object_free(&made->object, made);
    return error;
}

int vb_dc_release_number(struct ibv_context *context, uint32_t number)
{
    int error = vb_progress_start();

    if (error)
        return error;
    vb_progress_lock();

    struct reservation *reservation = find_reservation(number);
    bool is_reserved = reservation && reservation->object.context == vb_context_of(context);

    if (is_reserved)
        give_back(reservation);
    vb_progress_unlock();
    if (!is_reserved)
        return vb_refuse(EINVAL,
                         "mlx5dv_reserved_qpn_dealloc was refused: %#x is not reserved in this "
                         "context",
                         number);
    return destroy(&reservation->object);
}
