/* Finding and opening devices, their asynchronous events, and fork. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "adapter/port_state.h"
#include "base/settings.h"
#include "observe/observe.h"
#include "verbs/front.h"

#undef ibv_get_device_list

struct ibv_device **ibv_get_device_list(int *num_devices)
{
    struct ibv_device **list = NULL;
    int count = 0;

    if (!as_status(vb_unless_injected("ibv_get_device_list", vb_settings()->error)))
        list = calloc(vb_device_count() + 1, sizeof(struct ibv_device *));
    for (uint32_t index = 0; list && index < vb_device_count(); index++) {
        if (vb_device_is_present(index))
            list[count++] = &vb_device_at(index)->ibv;
    }
    if (num_devices)
        *num_devices = count;
    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
    free(list);
}

const char *ibv_get_device_name(struct ibv_device *device)
{
    return device->name;
}

__be64 ibv_get_device_guid(struct ibv_device *device)
{
    const struct vb_device *own = vb_device_find(device);

    return own ? vb_node_guid(own) : 0;
}

/* The kernel has given it none. */
int ibv_get_device_index(struct ibv_device *device)
{
    return -1;
}

static struct ibv_context *open_context(struct vb_device *device, const char *call)
{
    static const struct vb_front front = {create_cq_with, create_qp_with, builder_set_dc_address,
                                          builder_refuse, builder_add_request};
    struct vb_context *context;

    if (as_status(vb_inject_on(device, call) ?: vb_observers_prepare()) ||
        as_status(vb_context_open(device, &context)))
        return NULL;
    context->front = &front;
    offer_queries(&context->verbs);
    offer_memory(&context->verbs);
    offer_completion_queues(&context->verbs);
    offer_queues(&context->verbs);
    if (context->holds_core)
        vb_ports_follow_interfaces();

    int error = vb_orders_expect(context) ?: vb_observers_refresh();

    if (error)
        vb_context_close(context);
    return as_pointer(error, &context->verbs.context);
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    if (vb_device_find(device))
        return open_context(vb_device_find(device), "ibv_open_device");
    errno = vb_refuse(ENODEV,
                      "ibv_open_device was refused: the device is not from ibv_get_device_list");
    return NULL;
}

struct ibv_context *ibv_import_device(int cmd_fd)
{
    const char *call = "ibv_import_device";
    struct vb_context *other;

    if (as_status(vb_context_find(cmd_fd, &other) ?: vb_context_check(&other->verbs.context, call)))
        return NULL;

    struct ibv_context *context = open_context(vb_device_find(other->verbs.context.device), call);

    if (context)
        vb_context_join(vb_context_of(context), other, cmd_fd);
    return context;
}

int ibv_close_device(struct ibv_context *context)
{
    int error = vb_inject("ibv_close_device");

    if (!error)
        vb_context_close(vb_context_of(context));
    return as_minus_one(error);
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    vb_orders_listen_for_events(vb_context_of(context));
    return as_minus_one(vb_unless_injected("ibv_get_async_event",
                                           vb_context_take_event(vb_context_of(context), event)));
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
    switch (event->event_type) {
    case IBV_EVENT_CQ_ERR:
        vb_object_acknowledge(&vb_cq_of(event->element.cq)->object);
        break;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        vb_object_acknowledge(&vb_qp_of(event->element.qp)->object);
        break;
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
        vb_object_acknowledge(&vb_srq_of(event->element.srq)->object);
        break;
    default:
        break;
    }
}

/* A child gets a copy of registered memory, as it has from Linux since 5.12. */
int ibv_fork_init(void)
{
    return as_status(vb_inject("ibv_fork_init"));
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
    return IBV_FORK_UNNEEDED;
}

/* Upstream exports these for its own tools and providers, without a public header. */
int ibv_dontfork_range(void *base, size_t size);
int ibv_dofork_range(void *base, size_t size);
const char *ibv_get_sysfs_path(void);
int ibv_read_sysfs_file(const char *folder, const char *file, char *text, size_t size);

/* A fork never takes a region's pages from the parent here, so no range needs protecting. */
int ibv_dontfork_range(void *base, size_t size)
{
    return 0;
}

int ibv_dofork_range(void *base, size_t size)
{
    return 0;
}

const char *ibv_get_sysfs_path(void)
{
    return "/sys";
}

/* Gives the length of the text, without its newline. */
int ibv_read_sysfs_file(const char *folder, const char *file, char *text, size_t size)
{
    char path[PATH_MAX];

    if (snprintf(path, sizeof(path), "%s/%s", folder, file) >= (int)sizeof(path))
        return as_minus_one(ENAMETOOLONG);

    int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return -1;

    ssize_t length = read(fd, text, size);

    close(fd);
    if (length > 0 && text[length - 1] == '\n')
        length--;
    if (length < 0 || (size_t)length == size)
        return as_minus_one(length < 0 ? errno : EOVERFLOW);
    text[length] = '\0';
    return (int)length;
}
