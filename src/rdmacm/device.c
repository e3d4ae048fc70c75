/* Devices as ids see them: one context each, with a default protection domain and XRC domain. */
#include <fcntl.h>
#include <stdlib.h>

#include "base/fork.h"
#include "base/users.h"
#include "qp/types/xrc/xrc.h"
#include "rdmacm/front.h"

/* Threads that race to open one each do, and all but one close theirs: no lock to lose at fork. */
static _Atomic(struct vb_front_device *) shared_devices[VB_MAX_DEVICES];

/* Only the list says whether the settings are sound. */
static int open_context(uint32_t index, struct ibv_context **context)
{
    struct ibv_device **list = ibv_get_device_list(NULL);

    if (!list)
        return vb_front_errno();
    ibv_free_device_list(list);
    *context = ibv_open_device(&vb_device_at(index)->ibv);
    return *context ? 0 : vb_front_errno();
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

static int open_device(uint32_t index, struct vb_front_device **result)
{
    struct vb_front_device *device = calloc(1, sizeof(*device));

    if (!device)
        return vb_refuse(ENOMEM, "there is no memory for the connection manager's device");

    int error = open_context(index, &device->context);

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

int vb_front_device(uint32_t index, struct vb_front_device **result)
{
    struct vb_front_device *device = atomic_load(&shared_devices[index]);
    struct vb_front_device *fresh;

    if (device && device->epoch == vb_current_epoch() &&
        !vb_context_of(device->context)->is_disassociated &&
        vb_context_is_intact(vb_context_of(device->context))) {
        *result = device;
        return 0;
    }

    /* Its context is no user of the core, so whatever opening it starts has to stop again. */
    vb_core_hold();
    vb_own_work_begin();

    int error = open_device(index, &fresh);

    vb_own_work_end();
    vb_core_release();
    if (error)
        return error;
    fresh->parents = device;
    if (atomic_compare_exchange_strong(&shared_devices[index], &device, fresh))
        device = fresh;
    else
        close_device(fresh);
    *result = device;
    return 0;
}

int vb_front_prepare(void)
{
    struct vb_front_device *device = NULL;

    for (uint32_t index = 0; index < vb_device_count(); index++) {
        if (vb_device_is_present(index))
            return vb_front_device(index, &device);
        device = device ?: atomic_load(&shared_devices[index]);
    }
    return device ? 0 : vb_refuse(ENODEV, "an id cannot be made: every device has been removed");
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

static int list_contexts(struct ibv_context ***result, int *count)
{
    struct ibv_context **list = calloc(vb_device_count() + 1, sizeof(struct ibv_context *));

    if (!list)
        return vb_refuse_memory("rdma_get_devices");
    for (uint32_t index = 0; index < vb_device_count(); index++) {
        struct vb_front_device *device;

        if (!vb_device_is_present(index))
            continue;

        int error = vb_front_device(index, &device);

        if (error) {
            free(list);
            return error;
        }
        list[(*count)++] = device->context;
    }
    *result = list;
    return 0;
}

struct ibv_context **rdma_get_devices(int *num_devices)
{
    struct ibv_context **list = NULL;
    int count = 0;

    rdma_seterrno(vb_unless_injected("rdma_get_devices", list_contexts(&list, &count)));
    if (num_devices)
        *num_devices = list ? count : 0;
    return list;
}

void rdma_free_devices(struct ibv_context **list)
{
    free(list);
}
