/* The life of an id, and the way into it for every call. */
#include "cm/id.h"

#include <errno.h>
#include <stdlib.h>

#include "base/fork.h"
#include "base/run/holdings.h"
#include "base/users.h"

static const char *const conditions[VB_CM_STATE_COUNT] = {
    [VB_CM_IDLE] = "has no address yet",
    [VB_CM_BOUND] = "is bound, and has resolved no destination",
    [VB_CM_LISTENING] = "is listening",
    [VB_CM_ADDRESS_RESOLVED] = "has resolved an address but no route",
    [VB_CM_ROUTE_RESOLVED] = "has resolved a route, and has not connected",
    [VB_CM_REQUEST_SENT] = "is waiting for the answer to its request",
    [VB_CM_REQUEST_RECEIVED] = "is a request that has not been accepted",
    [VB_CM_REPLY_SENT] = "has been accepted, and is waiting for its peer",
    [VB_CM_REPLY_RECEIVED] = "has its peer's response, and is not established",
    [VB_CM_ESTABLISHED] = "is connected",
    [VB_CM_DISCONNECT_SENT] = "is disconnecting",
    [VB_CM_DISCONNECT_RECEIVED] = "has been disconnected by its peer",
    [VB_CM_TIMEWAIT] = "is disconnected",
};

static struct vb_list ids;

const struct vb_list *vb_cm_ids(void)
{
    return &ids;
}

void vb_cm_ids_forget(void)
{
    vb_disown(ids);
}

enum ibv_qp_type vb_cm_partner_type(enum ibv_qp_type type)
{
    if (type == IBV_QPT_XRC_SEND)
        return IBV_QPT_XRC_RECV;
    return type == IBV_QPT_XRC_RECV ? IBV_QPT_XRC_SEND : type;
}

static const char *known_type_name(enum ibv_qp_type type)
{
    static const char *const names[] = {
        [IBV_QPT_RC] = "RC",
        [IBV_QPT_UC] = "UC",
        [IBV_QPT_UD] = "UD",
        [IBV_QPT_XRC_SEND] = "XRC_SEND",
        [IBV_QPT_XRC_RECV] = "XRC_RECV",
    };

    return (unsigned)type < VB_COUNT(names) ? names[type] : NULL;
}

const char *vb_cm_type_name(enum ibv_qp_type type)
{
    const char *name = known_type_name(type);

    return name ? name : "unknown";
}

int vb_cm_refuse_state(const struct vb_cm_id *id, const char *call, const char *wanted)
{
    return vb_refuse(EINVAL, "%s was refused: it needs an id that %s, and this one %s", call,
                     wanted, id->state == VB_CM_CLOSED ? id->ending : conditions[id->state]);
}

int vb_cm_enter(struct vb_cm_id *id, const char *call, unsigned states, const char *wanted)
{
    if (id->epoch != vb_epoch)
        return vb_refuse_inherited(call);
    vb_progress_lock();
    if (id->has_lost_device)
        return vb_cm_leave(vb_refuse(
            ENXIO, "%s was refused: the id's device was removed, so it can only be destroyed",
            call));
    if (states & 1U << id->state)
        return 0;
    vb_cm_refuse_state(id, call, wanted);
    return vb_cm_leave(EINVAL);
}

int vb_cm_leave(int error)
{
    vb_progress_unlock();
    return error;
}

struct vb_cm_id *vb_cm_id_new(enum rdma_port_space space, enum ibv_qp_type qp_type)
{
    struct vb_cm_id *id = malloc(sizeof(*id));

    if (!id) {
        vb_explain("there is no memory for a connection manager id");
        return NULL;
    }
    *id = (struct vb_cm_id){
        .space = space,
        .qp_type = qp_type,
        .epoch = vb_epoch,
        .path.mtu = VB_MAX_MTU,
    };
    return id;
}

static int check_service(enum rdma_port_space space, enum ibv_qp_type qp_type)
{
    if (space == RDMA_PS_IPOIB)
        return vb_refuse(EOPNOTSUPP, "an id cannot be made in RDMA_PS_IPOIB: the device carries no "
                                     "IP over InfiniBand, so use RDMA_PS_UDP");
    if (space != RDMA_PS_TCP && space != RDMA_PS_UDP && space != RDMA_PS_IB)
        return vb_refuse(EINVAL,
                         "an id cannot be made in port space %#x: the spaces are RDMA_PS_TCP, "
                         "RDMA_PS_UDP and RDMA_PS_IB",
                         space);
    if (!known_type_name(qp_type))
        return vb_refuse(EINVAL,
                         "an id cannot be made for QP type %d: the types are RC, UC, UD, XRC_SEND "
                         "and XRC_RECV",
                         qp_type);
    return 0;
}

int vb_cm_id_create(struct rdma_event_channel *channel, enum rdma_port_space space,
                    enum ibv_qp_type qp_type, void *owner, struct vb_cm_id **result)
{
    /* Linux lets only RDMA_PS_IB choose. */
    if (space == RDMA_PS_TCP || space == RDMA_PS_UDP)
        qp_type = space == RDMA_PS_TCP ? IBV_QPT_RC : IBV_QPT_UD;

    int error = check_service(space, qp_type);

    if (error)
        return error;
    if (vb_container_of(channel, struct vb_cm_channel, visible)->epoch != vb_epoch)
        return vb_refuse_inherited("rdma_create_id");

    struct vb_cm_id *id = vb_cm_id_new(space, qp_type);

    if (!id)
        return ENOMEM;
    vb_cm_id_adopt(id, channel, owner);
    *result = id;
    return 0;
}

void vb_cm_id_adopt(struct vb_cm_id *id, struct rdma_event_channel *channel, void *owner)
{
    vb_core_hold();
    vb_progress_lock();
    id->owner = owner;
    vb_cm_request_unlist(id);
    vb_cm_channel_add(channel, id);
    vb_list_append(&ids, &id->node);
    vb_progress_unlock();
    vb_hold(id, "connection manager id", "rdma_destroy_id");
}

void vb_cm_abandon(struct vb_cm_id *id, const char *ending)
{
    id->events.abandoned = true;
    vb_cm_send_farewell(id);
    vb_cm_close(id, ending);
    vb_resource_unlist(&id->listing);
    vb_cm_port_unbind(id);
    vb_cm_request_unlist(id);
    vb_cm_turn_away_held(id, VB_CM_NO_LISTENER);
    if (id->events.channel)
        vb_cm_events_drop(id, NULL);
}

void vb_cm_discard(struct vb_cm_id *id)
{
    vb_cm_send_farewell(id);
    vb_cm_close(id, "is being destroyed");
    vb_cm_request_unlist(id);
    vb_resource_unlist(&id->listing);
    free(id);
}

void vb_cm_id_destroy(struct vb_cm_id *id)
{
    /* A parent's id is only memory here: its port and its connection stay the parent's. */
    if (id->epoch != vb_epoch) {
        free(id);
        return;
    }
    vb_progress_lock();
    vb_cm_abandon(id, "is being destroyed");
    vb_list_remove(&ids, &id->node);
    vb_progress_unlock();
    vb_let_go(id);

    if (id->events.channel) {
        vb_event_queue_settle(&id->events.channel->queue, &id->events.source, "rdma_destroy_id");
        vb_progress_lock();
        vb_cm_channel_remove(id);
        vb_progress_unlock();
    }
    free(id);
    vb_core_release();
}
