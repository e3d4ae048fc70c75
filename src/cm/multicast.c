/* Names multicast groups. Membership is the device's business: it begins at ibv_attach_mcast. */
#include <errno.h>

#include "adapter/personality.h"
#include "base/fork.h"
#include "base/random.h"
#include "cm/id.h"

#define CALL "rdma_join_multicast"
#define MULTICAST_QP_NUMBER 0xffffff
#define FIRST_MULTICAST_LID 0xc000
#define MULTICAST_LID_COUNT 0x3fff
/* The kernel's own ENOTSUPP, which reaches the program untranslated. */
#define KERNEL_NOT_SUPPORTED 524

/* The signatures of RFC 4391, and the one under which a subnet manager makes up a group. */
enum signature {
    FROM_IPV4 = 0x401b,
    FROM_IPV6 = 0x601b,
    ASSIGNED = 0xa01b,
};

/* Link-local, in the default partition, and ending in the last `length` bytes of `group`. */
static union ibv_gid make_mgid(enum signature signature, const union ibv_gid *group, size_t length)
{
    union ibv_gid mgid = {.raw = {0xff, 0x12, signature >> 8, signature & 0xff, 0xff, 0xff}};

    memcpy(mgid.raw + sizeof(mgid) - length, group->raw + sizeof(mgid) - length, length);
    return mgid;
}

static bool is_assigned(const union ibv_gid *gid)
{
    return gid->raw[0] == 0xff && gid->raw[1] >> 4 == 1 &&
           (gid->raw[2] << 8 | gid->raw[3]) == ASSIGNED;
}

static union ibv_gid infiniband_mgid(const struct vb_cm_id *id, const struct vb_cm_address *group)
{
    union ibv_gid mgid;

    if (vb_cm_is_wildcard(group) || vb_cm_is_loopback(group))
        return make_mgid(ASSIGNED, &(union ibv_gid){.global.interface_id = vb_random()}, 8);
    if (is_assigned(&group->ip))
        return group->ip;
    if (group->family == AF_INET) {
        mgid = make_mgid(FROM_IPV4, &group->ip, 4);
        mgid.raw[12] &= 0x0f;
    } else {
        mgid = make_mgid(FROM_IPV6, &group->ip, 10);
    }
    /* That keeps the groups of RDMA_PS_UDP apart from those of IP over InfiniBand. */
    if (id->space == RDMA_PS_UDP)
        mgid.raw[3] = 0x01;
    return mgid;
}

/* On RoCE v2 a group's GID is its IP address. */
static struct ibv_ah_attr address_vector(const struct vb_cm_id *id,
                                         const struct vb_cm_address *group)
{
    struct vb_cm_path path = {id->path.port, group->ip, .gid_index = id->path.gid_index};

    if (!vb_personality()->is_roce) {
        path.remote_gid = infiniband_mgid(id, group);
        path.remote_lid = FIRST_MULTICAST_LID +
                          be64toh(path.remote_gid.global.interface_id) % MULTICAST_LID_COUNT;
    }
    return vb_cm_address_vector(&path);
}

static int check_join(const struct vb_cm_id *id, const struct vb_cm_address *group)
{
    if (!vb_cm_is_datagram(id))
        return vb_refuse(EINVAL, CALL " was refused: the id is for %s queue pairs, not UD",
                         vb_cm_type_name(id->qp_type));
    if (!vb_cm_has_device(id))
        return vb_cm_refuse_state(id, CALL, "has a local address other than the wildcard");
    if (!vb_personality()->is_roce)
        return 0;
    if (vb_cm_is_wildcard(group))
        return vb_refuse(EINVAL, CALL " was refused: the group is the wildcard, and RoCE has no "
                                      "subnet manager to make one up");
    if (group->family == AF_INET6)
        return vb_refuse(KERNEL_NOT_SUPPORTED,
                         CALL " was refused: %s is of IPv6, and on RoCE v2 Linux joins only IPv4 "
                              "groups",
                         vb_cm_address_text(group));
    return 0;
}

static int join(struct vb_cm_id *id, const struct vb_cm_address *group, const void *membership,
                void *context)
{
    int error = check_join(id, group);

    if (error)
        return error;

    int failure;
    int status;
    struct vb_cm_event *event = vb_cm_step_fails(id->path.port, VB_CM_JOINING, &failure, &status)
                                    ? vb_cm_event_new(failure, status)
                                    : vb_cm_event_new(RDMA_CM_EVENT_MULTICAST_JOIN, 0);

    if (!event)
        return ENOMEM;
    event->membership = membership;
    if (event->visible.event == RDMA_CM_EVENT_MULTICAST_JOIN)
        event->visible.param.ud = (struct rdma_ud_param){
            .ah_attr = address_vector(id, group),
            .qp_num = MULTICAST_QP_NUMBER,
            .qkey = RDMA_UDP_QKEY,
        };
    event->visible.param.ud.private_data = context;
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
