/* Injected faults of the connection manager, and what a port that is down does to it. */
#include <errno.h>

#include "base/faults/plan.h"
#include "cm/id.h"

static const struct step {
    enum vb_exposure exposure;
    const char *call;
    enum rdma_cm_event_type failure; /* while the port is down */
} steps[] = {
    [VB_CM_RESOLVING_ADDRESS] = {VB_RESOLVES_ADDRESS, "rdma_resolve_addr",
                                 RDMA_CM_EVENT_ADDR_ERROR},
    [VB_CM_RESOLVING_ROUTE] = {VB_RESOLVES_ROUTE, "rdma_resolve_route", RDMA_CM_EVENT_ROUTE_ERROR},
    [VB_CM_CONNECTING] = {VB_CONNECTS, "rdma_connect", RDMA_CM_EVENT_UNREACHABLE},
    [VB_CM_JOINING] = {VB_JOINS, "rdma_join_multicast", RDMA_CM_EVENT_MULTICAST_ERROR},
};

bool vb_cm_step_fails(const struct vb_port *port, enum vb_cm_step step, int *type, int *status)
{
    const struct vb_occasion occasion = {
        VB_ON_CM_STEP, {"cm"}, steps[step].exposure, port->device->index, port->number};

    /* A request on a port that is down is only lost, and is sent again. */
    if (step == VB_CM_CONNECTING ? port->device->is_lost : vb_port_is_down(port)) {
        char cause[VB_SENTENCE_MAX];

        vb_explain("%s failed: the port is down%s", steps[step].call,
                   vb_port_describe_outage(port, cause));
        *type = (int)steps[step].failure;
        *status = port->device->is_removed ? -ENODEV : -ENETDOWN;
        return true;
    }

    struct vb_verdict verdict = vb_faults_judge(&occasion, "a call of %s", steps[step].call);

    *type = verdict.code;
    *status = -ETIMEDOUT;
    return verdict.effect;
}

/* Linux destroys all but the handle, so the port is free and the id stays dead after a return. */
static void lose_device(struct vb_cm_id *id)
{
    vb_cm_send_farewell(id);
    vb_cm_close(id, "has lost its device");
    vb_cm_port_unbind(id);
    vb_cm_turn_away_held(id, VB_CM_NO_LISTENER);
    id->has_lost_device = true;
}

static bool disturb(struct vb_cm_id *id, int type, const struct vb_when *when)
{
    const struct vb_port *port = id->path.port;

    if (id->events.abandoned || id->has_lost_device || !port ||
        !vb_when_covers(when, port->device->index, port->number))
        return false;
    if (type == RDMA_CM_EVENT_DISCONNECTED)
        return vb_cm_cut(id);
    if (type == RDMA_CM_EVENT_DEVICE_REMOVAL)
        lose_device(id);
    return !id->events.muted && vb_cm_report(id, type, 0) == 0;
}

unsigned vb_cm_disturb(int type, const struct vb_when *when)
{
    unsigned count = 0;

    vb_list_each (node, vb_cm_ids())
        count += disturb(vb_container_of(node, struct vb_cm_id, node), type, when);
    return count;
}

void vb_cm_lose_device(const struct vb_device *device)
{
    vb_cm_disturb(RDMA_CM_EVENT_DEVICE_REMOVAL, &(struct vb_when){.device = device->index + 1});
}
