#include "adapter/hotplug.h"

#include "adapter/context.h"
#include "adapter/port_state.h"

static _Atomic(void (*)(const struct vb_device *)) stages[VB_LOSS_STAGE_COUNT];

void vb_on_device_loss(enum vb_loss_stage stage, void (*lose)(const struct vb_device *device))
{
    vb_store_relaxed(&stages[stage], lose);
}

static void run_stage(enum vb_loss_stage stage, const struct vb_device *device)
{
    if (stages[stage])
        stages[stage](device);
}

void vb_device_fail(struct vb_device *device)
{
    if (atomic_exchange(&device->is_lost, true))
        return;
    vb_raise_everywhere(device, (struct ibv_async_event){.event_type = IBV_EVENT_DEVICE_FATAL});
    run_stage(VB_LOSS_OF_QPS, device);
    vb_ports_review();
}

static bool is_on(const struct vb_context *context, const void *device)
{
    return vb_device_of(&context->verbs.context) == device;
}

static void disassociate(struct vb_context *context, void *device)
{
    if (is_on(context, device))
        context->is_disassociated = true;
}

static void end_events(struct vb_context *context, void *device)
{
    if (is_on(context, device) && vb_context_is_intact(context))
        vb_event_queue_end(&context->events);
}

/* Whoever hears DEVICE_FATAL finds the device gone already. */
void vb_device_remove(struct vb_device *device)
{
    if (atomic_exchange(&device->is_removed, true))
        return;
    vb_contexts_each(disassociate, device);
    vb_device_fail(device);
    vb_contexts_each(end_events, device);
    run_stage(VB_LOSS_OF_CHANNELS, device);
    run_stage(VB_LOSS_OF_IDS, device);
}

void vb_device_restore(struct vb_device *device)
{
    if (!device->is_removed)
        return;
    device->is_lost = false;
    device->is_removed = false;
    vb_ports_review();
}
