/* rdma_set_option. */
#include <errno.h>
#include <string.h>

#include "cm/id.h"

static bool is_set(const void *value)
{
    int number;

    memcpy(&number, value, sizeof(number));
    return number != 0;
}

static int set_type_of_service(struct vb_cm_id *id, const void *value, size_t size)
{
    if (id->state >= VB_CM_ROUTE_RESOLVED)
        vb_verbose("RDMA_OPTION_ID_TOS has no effect, since the id has its route already");
    id->options.type_of_service = *(const uint8_t *)value;
    return 0;
}

static int set_reusable(struct vb_cm_id *id, const void *value, size_t size)
{
    if (!is_set(value) && id->state != VB_CM_IDLE)
        return vb_cm_refuse_state(id, "turning RDMA_OPTION_ID_REUSEADDR off", "has no address yet");
    id->options.is_reusable = is_set(value);
    vb_cm_port_update(id, id->state == VB_CM_BOUND);
    return 0;
}

static int set_one_family(struct vb_cm_id *id, const void *value, size_t size)
{
    id->options.has_one_family = is_set(value);
    id->options.has_chosen_family = true;
    vb_cm_port_update(id, true);
    return 0;
}

static int set_ack_timeout(struct vb_cm_id *id, const void *value, size_t size)
{
    if (id->qp_type != IBV_QPT_RC && id->qp_type != IBV_QPT_XRC_SEND)
        return vb_refuse(EINVAL,
                         "RDMA_OPTION_ID_ACK_TIMEOUT was refused: %s queue pairs wait for no "
                         "acknowledgement",
                         vb_cm_type_name(id->qp_type));
    id->options.ack_timeout = *(const uint8_t *)value;
    id->options.has_ack_timeout = true;
    return 0;
}

static int follow_path(struct vb_cm_id *id, const struct ibv_path_record *record)
{
    uint8_t mtu = record->mtu & VB_CM_RECORD_VALUE;

    if (mtu < IBV_MTU_256 || mtu > vb_port_mtu(id->path.port))
        return vb_refuse(EINVAL,
                         "RDMA_OPTION_IB_PATH was refused: its MTU code is %u, and the port takes "
                         "%d to %d",
                         mtu, IBV_MTU_256, vb_port_mtu(id->path.port));
    return vb_cm_route_finish(id, record);
}

/* Stands in for rdma_resolve_route. The addresses stay those that were resolved. */
static int set_path(struct vb_cm_id *id, const void *value, size_t size)
{
    const uint32_t wanted = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL;
    struct ibv_path_data data;

    for (size_t offset = 0; offset < size; offset += sizeof(data)) {
        memcpy(&data, (const char *)value + offset, sizeof(data));
        if (data.flags == wanted)
            return follow_path(id, &data.path);
    }
    return vb_refuse(EINVAL,
                     "RDMA_OPTION_IB_PATH was refused: no path has the flags %#x (GMP, PRIMARY and "
                     "BIDIRECTIONAL)",
                     wanted);
}

static const struct option {
    int level;
    int number;
    const char *name;
    size_t size;
    bool is_array;
    unsigned states;
    const char *wanted;
    int (*set)(struct vb_cm_id *id, const void *value, size_t size);
} options[] = {
    {RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, "RDMA_OPTION_ID_TOS", sizeof(uint8_t), false,
     VB_CM_ANY_STATE, NULL, set_type_of_service},
    {RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, "RDMA_OPTION_ID_REUSEADDR", sizeof(int), false,
     ~VB_CM_IN(LISTENING), "is not listening", set_reusable},
    {RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, "RDMA_OPTION_ID_AFONLY", sizeof(int), false,
     VB_CM_IN(IDLE) | VB_CM_IN(BOUND), "is new or only bound", set_one_family},
    {RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, "RDMA_OPTION_ID_ACK_TIMEOUT", sizeof(uint8_t),
     false, VB_CM_ANY_STATE, NULL, set_ack_timeout},
    {RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, "RDMA_OPTION_IB_PATH", sizeof(struct ibv_path_data), true,
     VB_CM_IN(ADDRESS_RESOLVED), "has just resolved an address", set_path},
};

static int apply(struct vb_cm_id *id, const struct option *option, const void *value, size_t size)
{
    bool fits = option->is_array ? size > 0 && size % option->size == 0 : size == option->size;

    if (!fits)
        return vb_refuse(EINVAL, "%s was refused: optlen is %zu, and must be %s%zu", option->name,
                         size, option->is_array ? "a multiple of " : "", option->size);

    int error = vb_cm_enter(id, option->name, option->states, option->wanted);

    return error ? error : vb_cm_leave(option->set(id, value, size));
}

int vb_cm_set_option(struct vb_cm_id *id, int level, int name, const void *value, size_t size)
{
    if (!value && size > 0)
        return vb_refuse(EFAULT, "rdma_set_option was refused: optval is NULL");
    for (size_t index = 0; index < VB_COUNT(options); index++)
        if (options[index].level == level && options[index].number == name)
            return apply(id, &options[index], value, size);
    return vb_refuse(ENOSYS, "rdma_set_option was refused: level %d has no option %d", level, name);
}
