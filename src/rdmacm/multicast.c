/* The multicast groups of an id, to which its queue pair is attached as their events are taken. */
#include <stdlib.h>
#include <time.h>

#include "rdmacm/front.h"

struct membership {
    struct vb_node node;
    struct vb_cm_address group;
    bool send_only;
    bool attached;
    bool has_event_out; /* the program has taken it, and not acknowledged it */
    union ibv_gid mgid;
    uint16_t mlid;
};

static struct membership *membership_of(struct vb_node *node)
{
    return vb_container_of(node, struct membership, node);
}

static int join(struct rdma_cm_id *visible, const struct sockaddr *addr, bool send_only,
                void *context)
{
    struct vb_front_id *id = vb_front_id(visible);
    struct vb_cm_address group;
    int error = vb_unless_injected_on(visible->verbs, "rdma_join_multicast",
                                      vb_cm_address_import("rdma_join_multicast", addr, &group));

    if (error)
        return error;

    struct membership *membership = malloc(sizeof(*membership));

    if (!membership)
        return vb_refuse(ENOMEM, "there is no memory to join %s", vb_cm_address_text(&group));
    *membership = (struct membership){.group = group, .send_only = send_only};

    pthread_mutex_lock(&id->mutex);
    error = vb_cm_join(id->core, &group, membership, context);
    if (error)
        free(membership);
    else
        vb_list_insert_after(&id->memberships, NULL, &membership->node);
    pthread_mutex_unlock(&id->mutex);
    return error;
}

int rdma_join_multicast(struct rdma_cm_id *id, struct sockaddr *addr, void *context)
{
    struct rdma_cm_id *waiter = vb_front_waiter(id);

    return rdma_seterrno(vb_front_complete(waiter, join(id, addr, false, context)));
}

static int check_join_attributes(const struct rdma_cm_join_mc_attr_ex *attr)
{
    const uint32_t required = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS;

    if (attr->comp_mask != required)
        return vb_refuse(attr->comp_mask & ~required ? EOPNOTSUPP : EINVAL,
                         "rdma_join_multicast_ex was refused: comp_mask is %#x, and must be %#x "
                         "(ADDRESS and JOIN_FLAGS)",
                         attr->comp_mask, required);
    if (attr->join_flags >= RDMA_MC_JOIN_FLAG_RESERVED)
        return vb_refuse(EINVAL,
                         "rdma_join_multicast_ex was refused: join_flags is %u, and must be "
                         "FULLMEMBER or SENDONLY_FULLMEMBER",
                         attr->join_flags);
    return 0;
}

int rdma_join_multicast_ex(struct rdma_cm_id *id, struct rdma_cm_join_mc_attr_ex *mc_join_attr,
                           void *context)
{
    bool send_only = mc_join_attr->join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER;
    struct rdma_cm_id *waiter = vb_front_waiter(id);
    int error = check_join_attributes(mc_join_attr);

    if (!error)
        error = join(id, mc_join_attr->addr, send_only, context);
    return rdma_seterrno(vb_front_complete(waiter, error));
}

static int attach(struct membership *membership, struct ibv_qp *qp,
                  const struct ibv_ah_attr *address)
{
    if (!qp || membership->send_only)
        return 0;
    membership->mgid = address->grh.dgid;
    membership->mlid = address->dlid;

    int error = ibv_attach_mcast(qp, &membership->mgid, membership->mlid);

    membership->attached = !error;
    return error;
}

/* NULL if another thread has left the group since the event was taken. Holds the id's mutex. */
static struct membership *subject_of(struct vb_front_id *id, const struct vb_cm_event *event)
{
    vb_list_each (node, &id->memberships)
        if (membership_of(node) == event->membership)
            return membership_of(node);
    return NULL;
}

int vb_front_finish_joining(struct vb_front_id *id, const struct vb_cm_event *event)
{
    int error = 0;

    pthread_mutex_lock(&id->mutex);

    struct membership *membership = subject_of(id, event);

    if (membership) {
        membership->has_event_out = true;
        if (event->visible.event == RDMA_CM_EVENT_MULTICAST_JOIN)
            error = attach(membership, id->visible.qp, &event->visible.param.ud.ah_attr);
    }
    pthread_mutex_unlock(&id->mutex);
    return error;
}

void vb_front_acknowledge_join(const struct vb_cm_event *event)
{
    struct vb_front_id *id = event->owner;

    pthread_mutex_lock(&id->mutex);

    struct membership *membership = subject_of(id, event);

    if (membership)
        membership->has_event_out = false;
    pthread_cond_broadcast(&id->join_acknowledged);
    pthread_mutex_unlock(&id->mutex);
}

/* The latest with that address and port, or NULL. Holds the id's mutex. */
static struct membership *find_membership(struct vb_front_id *id, const struct vb_cm_address *group)
{
    vb_list_each (node, &id->memberships) {
        struct membership *membership = membership_of(node);

        if (vb_cm_same_ip(&membership->group, group) && membership->group.port == group->port)
            return membership;
    }
    return NULL;
}

/* As find_membership(), once the event of the join is acknowledged. */
static struct membership *await_membership(struct vb_front_id *id,
                                           const struct vb_cm_address *group)
{
    struct membership *membership;
    struct timespec deadline;
    bool is_explained = false;
    int cancel_state;

    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    while ((membership = find_membership(id, group)) && membership->has_event_out) {
        if (is_explained) {
            pthread_cond_wait(&id->join_acknowledged, &id->mutex);
        } else if (pthread_cond_timedwait(&id->join_acknowledged, &id->mutex, &deadline) != 0) {
            is_explained = true;
            vb_explain("rdma_leave_multicast is waiting for rdma_ack_cm_event on the event of "
                       "joining %s%s",
                       vb_cm_address_text(group), id->synchronous ? ", which is in id->event" : "");
        }
    }
    pthread_setcancelstate(cancel_state, NULL);
    return membership;
}

/* Holds the id's mutex. */
static int leave(struct vb_front_id *id, const struct vb_cm_address *group)
{
    struct membership *membership = await_membership(id, group);

    if (!membership)
        return vb_refuse(EADDRNOTAVAIL,
                         "rdma_leave_multicast was refused: the id has not joined %s",
                         vb_cm_address_text(group));
    vb_cm_cancel_join(id->core, membership);
    if (id->visible.qp && membership->attached)
        ibv_detach_mcast(id->visible.qp, &membership->mgid, membership->mlid);
    vb_list_remove(&id->memberships, &membership->node);
    free(membership);
    return 0;
}

int rdma_leave_multicast(struct rdma_cm_id *id, struct sockaddr *addr)
{
    struct vb_cm_address group;
    int error = vb_unless_injected("rdma_leave_multicast",
                                   vb_cm_address_import("rdma_leave_multicast", addr, &group));

    if (!error) {
        pthread_mutex_lock(&vb_front_id(id)->mutex);
        error = leave(vb_front_id(id), &group);
        pthread_mutex_unlock(&vb_front_id(id)->mutex);
    }
    return rdma_seterrno(error);
}

void vb_front_forget_groups(struct vb_front_id *id)
{
    vb_list_each (node, &id->memberships)
        free(membership_of(node));
}
