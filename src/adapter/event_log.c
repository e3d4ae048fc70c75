#include "adapter/event_log.h"

#include "base/settings.h"

#define NAME(type) [IBV_EVENT_##type] = "IBV_EVENT_" #type

static const char *name_of(enum ibv_event_type type)
{
    static const char *const names[] = {
        NAME(CQ_ERR),
        NAME(QP_FATAL),
        NAME(QP_REQ_ERR),
        NAME(QP_ACCESS_ERR),
        NAME(COMM_EST),
        NAME(SQ_DRAINED),
        NAME(PATH_MIG),
        NAME(PATH_MIG_ERR),
        NAME(DEVICE_FATAL),
        NAME(PORT_ACTIVE),
        NAME(PORT_ERR),
        NAME(LID_CHANGE),
        NAME(PKEY_CHANGE),
        NAME(SM_CHANGE),
        NAME(SRQ_ERR),
        NAME(SRQ_LIMIT_REACHED),
        NAME(QP_LAST_WQE_REACHED),
        NAME(CLIENT_REREGISTER),
        NAME(GID_CHANGE),
        NAME(WQ_FATAL),
    };

    return (unsigned)type < VB_COUNT(names) ? names[type] : "an unknown event";
}

void vb_log_object_event(const struct vb_object *object, enum ibv_event_type type)
{
    const char *name = name_of(type);

    if (object->kind == VB_KIND_QP)
        vb_log_about(VB_LOG_EVENT, name, "QP %#x gets %s", object->number, name);
    else
        vb_log_about(VB_LOG_EVENT, name, "%s gets %s",
                     object->kind == VB_KIND_CQ ? "a CQ" : "an SRQ", name);
}

void vb_log_device_event(const struct vb_device *device, struct ibv_async_event event)
{
    const char *name = name_of(event.event_type);
    const char *prefix = vb_settings()->name_prefix;

    if (event.event_type == IBV_EVENT_DEVICE_FATAL)
        vb_log_about(VB_LOG_EVENT, name, "%s%u gets %s", prefix, device->index, name);
    else
        vb_log_about(VB_LOG_EVENT, name, "port %d of %s%u gets %s", event.element.port_num, prefix,
                     device->index, name);
}
