#include "adapter/device.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "adapter/personality.h"
#include "base/fork.h"
#include "base/run/holdings.h"

static struct vb_device devices[VB_MAX_DEVICES];

/* A child's faults start over, so none has struck its devices yet. */
static void restore_devices(void)
{
    for (uint32_t index = 0; index < vb_device_count(); index++) {
        devices[index].is_lost = false;
        devices[index].is_removed = false;
    }
}

static void name_devices(void)
{
    bool is_unnamed = vb_personality()->has_only_gids;

    vb_on_fork(restore_devices);
    for (uint32_t index = 0; index < vb_device_count(); index++) {
        struct ibv_device *ibv = &devices[index].ibv;
        const char *prefix = vb_settings()->name_prefix;

        devices[index].index = index;
        devices[index].port_count = vb_settings()->ports_per_device;
        ibv->node_type = is_unnamed ? IBV_NODE_UNSPECIFIED : IBV_NODE_CA;
        ibv->transport_type = is_unnamed ? IBV_TRANSPORT_UNSPECIFIED : IBV_TRANSPORT_IB;
        snprintf(ibv->name, sizeof(ibv->name), "%s%u", prefix, index);
        snprintf(ibv->dev_name, sizeof(ibv->dev_name), "uverbs%u", index);
        snprintf(ibv->dev_path, sizeof(ibv->dev_path), "/sys/class/infiniband_verbs/uverbs%u",
                 index);
        snprintf(ibv->ibdev_path, sizeof(ibv->ibdev_path), "/sys/class/infiniband/%s%u", prefix,
                 index);
    }
}

uint32_t vb_device_count(void)
{
    return vb_settings()->device_count;
}

struct vb_device *vb_device_at(uint32_t index)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, name_devices);
    return index < vb_device_count() ? &devices[index] : NULL;
}

bool vb_device_is_present(uint32_t index)
{
    return index < vb_device_count() && !devices[index].is_removed;
}

struct vb_device *vb_device_find(const struct ibv_device *device)
{
    for (uint32_t index = 0; index < vb_device_count(); index++) {
        if (device == &devices[index].ibv)
            return &devices[index];
    }
    return NULL;
}

static bool is_missing(const char *call)
{
    for (const char *const *name = vb_personality()->missing_calls; name && *name; name++) {
        if (!strcmp(*name, call))
            return true;
    }
    return false;
}

int vb_inject_on(const struct vb_device *device, const char *call)
{
    if (is_missing(call))
        return vb_refuse(EOPNOTSUPP, "%s was refused: --device %s does not have it", call,
                         vb_setting_table[VB_SETTING_DEVICE].choices[vb_settings()->device]);
    if (device && device->is_removed)
        return vb_refuse(ENODEV, "%s was refused: %s has been removed", call, device->ibv.name);
    if (device && device->is_lost && !vb_is_own_work())
        return vb_refuse(EIO, "%s was refused: the device has had a fatal error", call);
    return vb_inject_with_device(call, device ? device->index : VB_NO_DEVICE);
}
