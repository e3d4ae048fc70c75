/* Names multicast groups. Membership is the device's business: it begins at ibv_attach_mcast. */
#include <errno.h>

#include "base/fork.h"
#include "base/random.h"
#include "cm/id.h"

#define CALL "rdma_join_multicast"
#define MULTICAST_QP_NUMBER 0xffffff
#define FIRST_MULTICAST_LID 0xc000
#define MULTICAST_LID_COUNT 0x3fff

/* The signatures of RFC 4391, and the one under which a subnet manager makes up a group. */
enum signature {
    FROM_IPV4 = 0x40,
    FROM_IPV6 = 0x60,
    ASSIGNED = 0xa0,
};

/* Link-local, in the default partition, and marked as the connection manager's. */
static union ibv_gid make_mgid(enum signature signature, uint64_t group)
{
    union ibv_gid mgid = {.raw = {0xff, 0x12, signature, 0x1b, 0xff, 0xff, 0x00, 0x01}};

    mgid.global.interface_id = htobe64(group);
    return mgid;
}

static union ibv_gid mgid_for(const struct vb_cm_address *group)
{
    uint64_t low_half = be64toh(group->ip.global.interface_id);

    if (vb_cm_is_wildcard(group))
        return make_mgid(ASSIGNED, vb_random());
    if (group->family == AF_INET)
        return make_mgid(FROM_IPV4, low_half & 0x0fffffff);
    return group->ip.raw[0] == 0xff ? group->ip : make_mgid(FROM_IPV6, low_half);
}

static struct ibv_ah_attr address_vector(const struct vb_cm_id *id,
                                         const struct vb_cm_address *group)
{
    struct vb_cm_path path = id->path;

    path.remote_gid = mgid_for(group);
    path.remote_lid =
        FIRST_MULTICAST_LID + be64toh(path.remote_gid.global.interface_id) % MULTICAST_LID_COUNT;
    return vb_cm_address_vector(&path);
}

static int join(struct vb_cm_id *id, const struct vb_cm_address *group, const void *membership,
                void *context)
{
    if (!vb_cm_is_datagram(id))
        return vb_refuse(EINVAL, CALL " was refused: the id is for %s queue pairs, not UD",
                         vb_cm_type_name(id->qp_type));
    if (!vb_cm_has_device(id))
        return vb_cm_refuse_state(id, CALL, "has a local address other than the wildcard");

    int failure;
    int status;
    struct vb_cm_event *event = vb_cm_step_fails(id->path.port, VB_CM_JOINING, &failure, &status)
                                    ? vb_cm_event_new(failure, status)
                                    : vb_cm_event_new(RDMA_CM_EVENT_MULTICAST_JOIN, 0);

    if (!event)
        return ENOMEM;
    event->membership = membership;
    event->visible.param.ud = (struct rdma_ud_param){
        .private_data = context,
        .ah_attr = address_vector(id, group),
        .qp_num = MULTICAST_QP_NUMBER,
        .qkey = RDMA_UDP_QKEY,
    };
    vb_cm_event_post(id, event);
    return 0;
}

int vb_cm_join(struct vb_cm_id *id, const struct vb_cm_address *group, const void *membership,
               void *context)
{
    int error = vb_cm_enter(id, CALL, VB_CM_IN(BOUND) | VB_CM_IN(ADDRESS_RESOLVED),
                            "is bound or has just resolved an address");

    return error ? error : vb_cm_leave(join(id, group, membership, context));
}

void vb_cm_cancel_join(struct vb_cm_id *id, const void *membership)
{
    if (id->epoch != vb_epoch)
        return;
    vb_progress_lock();
    vb_cm_events_drop(id, membership);
    vb_progress_unlock();
}
