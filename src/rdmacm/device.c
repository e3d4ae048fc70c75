/* The device as ids see it: one context, with a default protection domain and XRC domain. */
#include <fcntl.h>
#include <stdlib.h>

#include "base/fork.h"
#include "base/users.h"
#include "qp/xrc/xrc.h"
#include "rdmacm/front.h"

/* Threads that race to open it each do, and all but one close theirs: no lock to lose at fork. */
static _Atomic(struct vb_front_device *) shared_device;

static int open_context(struct ibv_context **context)
{
    struct ibv_device **list = ibv_get_device_list(NULL);
    int error = ENODEV;

    if (!list)
        return vb_front_errno();
    if (list[0]) {
        *context = ibv_open_device(list[0]);
        error = *context ? 0 : vb_front_errno();
    }
    ibv_free_device_list(list);
    return error;
}

static void close_device(struct vb_front_device *device)
{
    vb_own_work_begin();
    if (device->pd)
        ibv_dealloc_pd(device->pd);
    if (device->context)
        ibv_close_device(device->context);
    vb_own_work_end();
    free(device);
}

static int open_device(struct vb_front_device **result)
{
    struct vb_front_device *device = calloc(1, sizeof(*device));

    if (!device)
        return vb_refuse(ENOMEM, "there is no memory for the connection manager's device");

    int error = open_context(&device->context);

    if (!error) {
        device->pd = ibv_alloc_pd(device->context);
        error = device->pd ? 0 : vb_front_errno();
    }
    if (error) {
        close_device(device);
        return error;
    }
    device->epoch = vb_current_epoch();
    *result = device;
    return 0;
}

int vb_front_device(struct vb_front_device **result)
{
    struct vb_front_device *device = atomic_load(&shared_device);
    struct vb_front_device *fresh;

    if (device && device->epoch == vb_current_epoch() &&
        vb_context_is_intact(vb_context_of(device->context))) {
        *result = device;
        return 0;
    }

    /* Its context is no user of the core, so whatever opening it starts has to stop again. */
    vb_core_hold();
    vb_own_work_begin();

    int error = open_device(&fresh);

    vb_own_work_end();
    vb_core_release();
    if (error)
        return error;
    fresh->parents = device;
    if (atomic_compare_exchange_strong(&shared_device, &device, fresh))
        device = fresh;
    else
        close_device(fresh);
    *result = device;
    return 0;
}

int vb_front_default_xrcd(struct vb_front_device *device, struct ibv_xrcd **result)
{
    struct ibv_xrcd *xrcd = atomic_load(&device->xrcd);

    if (!xrcd) {
        struct ibv_xrcd_init_attr attr = {
            .comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
            .fd = -1,
            .oflags = O_CREAT,
        };
        struct ibv_xrcd *fresh = ibv_open_xrcd(device->context, &attr);

        if (!fresh)
            return vb_front_errno();
        vb_let_go(&vb_xrcd_of(fresh)->object); /* it is not the program's to close */
        if (atomic_compare_exchange_strong(&device->xrcd, &xrcd, fresh))
            xrcd = fresh;
        else
            ibv_close_xrcd(fresh);
    }
    *result = xrcd;
    return 0;
}

struct ibv_context **rdma_get_devices(int *num_devices)
{
    struct vb_front_device *device;
    struct ibv_context **list = NULL;

    if (rdma_seterrno(vb_unless_injected("rdma_get_devices", vb_front_device(&device))) == 0)
        list = calloc(2, sizeof(struct ibv_context *));
    if (list)
        list[0] = device->context;
    if (num_devices)
        *num_devices = list ? 1 : 0;
    return list;
}

void rdma_free_devices(struct ibv_context **list)
{
    free(list);
}
