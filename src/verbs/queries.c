/* What a device and its ports say about themselves. */

#include "adapter/personality.h"
#include "adapter/port_state.h"
#include "base/run/holdings.h"
#include "queue/tags.h"
#include "verbs/front.h"
#include "verbs/private.h"

#undef ibv_query_port

#define WIDTH_4X 2
#define SPEED_HDR 64
#define SPEED_IN_100_MBPS 2000
#define LINK_POLLING 2
#define LINK_DISABLED 3
#define LINK_UP 5
#define NANOSECOND_CLOCK_KHZ 1000000

#define CAPABILITIES                                                                               \
    (IBV_DEVICE_BAD_QKEY_CNTR | IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_SYS_IMAGE_GUID |         \
     IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_XRC |                          \
     IBV_DEVICE_MEM_MGT_EXTENSIONS | IBV_DEVICE_MEM_WINDOW_TYPE_2B)
/* The kernel's bits for global and persistent flushes and for atomic writes. */
#define PLACEMENT_CAPABILITIES (UINT64_C(7) << 38)
#define ODP_MESSAGES (IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV)
/* Older headers lack these. */
#define ODP_FLUSH (1 << 6)
#define ODP_ATOMIC_WRITE (1 << 7)
#define ODP_ALL                                                                                    \
    (ODP_MESSAGES | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC |        \
     ODP_FLUSH | ODP_ATOMIC_WRITE)

static unsigned capabilities(void)
{
    return CAPABILITIES | (vb_personality()->lacks_srq_resizing ? 0 : IBV_DEVICE_SRQ_RESIZE);
}

/* The caller's structure may be older and shorter than ours, or newer and longer. */
static void give(void *to, size_t room, const void *from, size_t size)
{
    memset(to, 0, room);
    memcpy(to, from, VB_MIN(room, size));
}

static void describe_extensions(struct ibv_device_attr *attr)
{
    const struct vb_limits *limits = &vb_personality()->limits;

    attr->device_cap_flags = capabilities();
    attr->max_sge_rd = (int)limits->sge;
    attr->max_qp_rd_atom = attr->max_qp_init_rd_atom = VB_MAX_RD_ATOMIC;
    attr->max_res_rd_atom = VB_MAX_RD_ATOMIC * VB_MAX_QP;
    /* They are atomic with the CPU's too, but on no adapter may a program count on that. */
    attr->atomic_cap = IBV_ATOMIC_HCA;
    attr->max_mw = VB_MAX_MW;
    attr->max_mcast_grp = VB_MAX_MULTICAST_GROUPS;
    attr->max_mcast_qp_attach = (int)limits->multicast_qps;
    attr->max_total_mcast_qp_attach = VB_MAX_MULTICAST_GROUPS * (int)limits->multicast_qps;
    attr->max_srq = VB_MAX_SRQ;
    attr->max_srq_wr = (int)limits->srq_wr;
    attr->max_srq_sge = (int)limits->srq_sge;
    attr->local_ca_ack_delay = VB_ACK_DELAY;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    const struct vb_device *device = vb_device_of(context);
    const struct vb_limits *limits = &vb_personality()->limits;
    int error = vb_unless_injected_in(context, "ibv_query_device", 0);

    if (error)
        return as_status(error);
    *device_attr = (struct ibv_device_attr){
        .fw_ver = VB_VERSION,
        .node_guid = vb_node_guid(device),
        .sys_image_guid = vb_node_guid(device),
        .max_mr_size = UINT64_MAX,
        .page_size_cap = ~((uint64_t)vb_page_size() - 1),
        .vendor_id = vb_personality()->vendor_id,
        .vendor_part_id = vb_personality()->part_id,
        .max_qp = (int)vb_most_of(VB_KIND_QP),
        .max_qp_wr = (int)limits->qp_wr,
        .max_sge = (int)limits->sge,
        .max_sge_rd = VB_EFA_RDMA_SGE,
        .max_cq = (int)vb_most_of(VB_KIND_CQ),
        .max_cqe = vb_cq_most_entries(),
        .max_mr = (int)vb_most_of(VB_KIND_MR),
        .max_pd = (int)vb_most_of(VB_KIND_PD),
        .max_ah = (int)vb_most_of(VB_KIND_AH),
        .max_pkeys = 1,
        .phys_port_cnt = (uint8_t)device->port_count,
    };
    if (!vb_personality()->lacks_extensions)
        describe_extensions(device_attr);
    return 0;
}

static int query_device_ex(struct ibv_context *context,
                           const struct ibv_query_device_ex_input *input,
                           struct ibv_device_attr_ex *attr, size_t size)
{
    struct ibv_device_attr_ex answer = {
        .odp_caps = {IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
                     {ODP_ALL, ODP_MESSAGES | IBV_ODP_SUPPORT_WRITE, ODP_MESSAGES}},
        .completion_timestamp_mask = UINT64_MAX,
        .hca_core_clock = NANOSECOND_CLOCK_KHZ,
        .device_cap_flags_ex = capabilities() | PLACEMENT_CAPABILITIES,
        .max_dm_size = VB_MAX_DM_SIZE,
        .xrc_odp_caps = ODP_ALL & ~IBV_ODP_SUPPORT_RECV,
        .phys_port_cnt_ex = vb_device_of(context)->port_count,
    };

    if (vb_personality()->has_tag_matching)
        answer.tm_caps = (struct ibv_tm_caps){VB_MAX_RENDEZVOUS_HEADER, VB_MAX_TAGS, IBV_TM_CAP_RC,
                                              VB_MAX_TAG_OPS, VB_MAX_TAG_SGE};
    if (vb_personality()->lacks_extensions)
        answer = (struct ibv_device_attr_ex){.phys_port_cnt_ex = answer.phys_port_cnt_ex};
    if ((input && input->comp_mask) || size < sizeof(answer.orig_attr))
        return as_status(vb_refuse(EINVAL, "ibv_query_device_ex was refused: comp_mask must be 0"));

    int error = ibv_query_device(context, &answer.orig_attr);

    if (!error)
        give(attr, size, &answer, sizeof(answer));
    return error;
}

static int query_clock(struct ibv_context *context, struct ibv_values_ex *values)
{
    int error = vb_inject("ibv_query_rt_values_ex");

    if (error)
        return as_status(error);
    if (vb_personality()->lacks_extensions)
        return as_status(vb_refuse_probe(
            EOPNOTSUPP, "ibv_query_rt_values_ex was refused: this adapter has no clock"));
    if (values->comp_mask & ~(uint32_t)IBV_VALUES_MASK_RAW_CLOCK)
        return as_status(vb_refuse(EINVAL,
                                   "ibv_query_rt_values_ex was refused: comp_mask %#x has unknown "
                                   "bits",
                                   values->comp_mask));
    /* Adapters give their count of ticks in this field, unreduced. */
    if (values->comp_mask)
        values->raw_clock = (struct timespec){.tv_nsec = (long)vb_now()};
    return 0;
}

static const struct vb_port *port_of(struct ibv_context *context, uint32_t number)
{
    return vb_port_of(vb_device_of(context), number);
}

/* Brings the port up to date too, since a program may ask as soon as `ip` has returned. */
static int check_port(struct ibv_context *context, uint32_t number, const char *call)
{
    vb_ports_catch_up();
    return vb_context_check(context, call)
               ?: vb_port_check_number(vb_device_of(context), number, call);
}

static uint8_t physical_state(const struct vb_port *port)
{
    if (!vb_port_is_down(port))
        return LINK_UP;
    return port->netdev == VB_NETDEV_IS_DISABLED ? LINK_DISABLED : LINK_POLLING;
}

static struct ibv_port_attr port_attributes(const struct vb_port *port)
{
    bool roce = vb_personality()->is_roce;
    bool is_unnamed = vb_personality()->has_only_gids;
    bool is_down = vb_port_is_down(port);

    return (struct ibv_port_attr){
        .state = is_down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE,
        .max_mtu = VB_MAX_MTU,
        .active_mtu = vb_port_mtu(port),
        .gid_tbl_len = (int)vb_gid_table_size(),
        .port_cap_flags = (is_unnamed ? 0 : IBV_PORT_CM_SUP) | (roce ? IBV_PORT_IP_BASED_GIDS : 0),
        .max_msg_sz = vb_personality()->limits.message,
        .qkey_viol_cntr = port->qkey_violations,
        .pkey_tbl_len = 1,
        .lid = port->lid,
        .sm_lid = vb_port_at(0)->lid,
        .max_vl_num = 1,
        .active_width = WIDTH_4X,
        .active_speed = SPEED_HDR,
        .phys_state = physical_state(port),
        .link_layer = roce         ? IBV_LINK_LAYER_ETHERNET
                      : is_unnamed ? IBV_LINK_LAYER_UNSPECIFIED
                                   : IBV_LINK_LAYER_INFINIBAND,
        .flags = roce ? IBV_QPF_GRH_REQUIRED : 0,
    };
}

static int query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *attr,
                      size_t size)
{
    int error = vb_unless_injected("ibv_query_port", check_port(context, number, "ibv_query_port"));

    if (error)
        return as_status(error);

    struct ibv_port_attr answer = port_attributes(port_of(context, number));

    give(attr, size, &answer, sizeof(answer));
    return 0;
}

/* What old programs call, with a structure that ends at `flags`. */
int ibv_query_port(struct ibv_context *context, uint8_t port_num,
                   struct _compat_ibv_port_attr *port_attr)
{
    return query_port(context, port_num, (struct ibv_port_attr *)port_attr,
                      offsetof(struct ibv_port_attr, port_cap_flags2));
}

int query_port_speed(struct ibv_context *context, uint32_t port, uint64_t *speed)
    EXPORTED_AS(ibv_query_port_speed);

int query_port_speed(struct ibv_context *context, uint32_t port, uint64_t *speed)
{
    int error = check_port(context, port, "ibv_query_port_speed");

    if (!error)
        *speed = SPEED_IN_100_MBPS;
    return as_status(error);
}

/*
 * Programs walk up the table until a call fails, or past the entries that are empty. So a refusal
 * is explained only if the index before it has not been asked for. `gid` gets the entry, or NULL if
 * it is empty.
 */
static int find_gid(struct ibv_context *context, uint32_t port, uint32_t index, bool must_be_in_use,
                    const char *call, const struct vb_gid **gid)
{
    static atomic_bool was_asked[UINT8_MAX + 1];
    bool is_probe = vb_is_own_work() || (index - 1 < VB_COUNT(was_asked) && was_asked[index - 1]);
    int error = check_port(context, port, call);
    char indices[VB_SENTENCE_MAX];
    char sentence[VB_SENTENCE_MAX];

    if (index < VB_COUNT(was_asked) && !vb_is_own_work())
        was_asked[index] = true;
    if (error)
        return error;
    *gid = vb_gid_in_use(&port_of(context, port)->gids, index);
    if (*gid || (!must_be_in_use && index < vb_gid_table_size()))
        return 0;
    error = index < vb_gid_table_size() ? ENODATA : EINVAL;
    vb_gid_list_indices(&port_of(context, port)->gids, indices);
    vb_because(sentence, "%s was refused: the GID index is %d, and the port has GIDs %s", call,
               (int)index, indices);
    return is_probe ? vb_refuse_probe(error, "%s", sentence) : vb_refuse(error, "%s", sentence);
}

static enum ibv_gid_type type_of(const struct vb_gid *gid)
{
    if (!vb_personality()->is_roce)
        return IBV_GID_TYPE_IB;
    return gid->is_roce_v1 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2;
}

static struct ibv_gid_entry gid_entry(uint32_t port, uint32_t index, const struct vb_gid *gid)
{
    return (struct ibv_gid_entry){
        .gid = gid->value,
        .gid_index = index,
        .port_num = port,
        .gid_type = type_of(gid),
        .ndev_ifindex = vb_personality()->is_roce ? gid->interface_index : 0,
    };
}

int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid)
{
    const struct vb_gid *found = NULL;
    int error = vb_unless_injected("ibv_query_gid", find_gid(context, port_num, (uint32_t)index,
                                                             false, "ibv_query_gid", &found));

    if (!error)
        *gid = found ? found->value : (union ibv_gid){0};
    return as_minus_one(error);
}

static int check_extension(uint32_t flags, size_t entry_size, const char *call)
{
    if (!flags && entry_size >= sizeof(struct ibv_gid_entry))
        return 0;
    return vb_refuse(EINVAL, "%s was refused: flags must be 0, and are %#x", call, flags);
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
                      struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
    const struct vb_gid *gid = NULL;
    int error =
        vb_unless_injected("ibv_query_gid", check_extension(flags, entry_size, "ibv_query_gid_ex"));

    if (!error)
        error = find_gid(context, port_num, gid_index, true, "ibv_query_gid_ex", &gid);
    if (error)
        return as_status(error);

    struct ibv_gid_entry answer = gid_entry(port_num, gid_index, gid);

    give(entry, entry_size, &answer, sizeof(answer));
    return 0;
}

/* Returns how many there are. */
static uint32_t list_gids(const struct vb_device *device, struct ibv_gid_entry *entries)
{
    uint32_t count = 0;

    for (uint32_t number = 1; number <= device->port_count; number++) {
        for (uint32_t index = 0; index < VB_GID_TABLE_MAX; index++) {
            const struct vb_gid *gid = vb_gid_in_use(&vb_port_of(device, number)->gids, index);

            if (gid)
                entries[count++] = gid_entry(number, index, gid);
        }
    }
    return count;
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
                             size_t max_entries, uint32_t flags, size_t entry_size)
{
    struct ibv_gid_entry all[VB_MAX_PORTS_PER_DEVICE * VB_GID_TABLE_MAX];
    int error = vb_unless_injected("ibv_query_gid",
                                   check_extension(flags, entry_size, "ibv_query_gid_table")
                                       ?: check_port(context, 1, "ibv_query_gid_table"));
    uint32_t count = error ? 0 : list_gids(vb_device_of(context), all);

    if (max_entries < count)
        error =
            vb_refuse(EINVAL,
                      "ibv_query_gid_table was refused: it has room for %zu GIDs, and there are "
                      "%u",
                      max_entries, count);
    for (uint32_t i = 0; !error && i < count; i++)
        give((char *)entries + i * entry_size, entry_size, &all[i], sizeof(all[i]));
    return error ? -as_status(error) : (ssize_t)count;
}

/* The type is 1 for RoCE v2, and otherwise 0. */
static int query_gid_type(struct ibv_context *context, uint8_t port, unsigned index, unsigned *type)
{
    const struct vb_gid *gid = NULL;
    int error = find_gid(context, port, index, false, "ibv_query_gid_type", &gid);

    if (!error)
        *type = gid && type_of(gid) == IBV_GID_TYPE_ROCE_V2;
    return as_minus_one(error);
}

VB_EXPORT_PRIVATELY(query_gid_type)

/* Programs walk the table until a call fails, so a bad index is a probe. */
static int check_pkey_index(struct ibv_context *context, uint32_t port, int index)
{
    int error = check_port(context, port, "ibv_query_pkey");

    if (error || index == 0)
        return error;
    return vb_refuse_probe(
        EINVAL, "ibv_query_pkey was refused: the index is %d, and the table's size 1", index);
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
    int error = vb_unless_injected("ibv_query_pkey", check_pkey_index(context, port_num, index));

    if (!error)
        *pkey = htobe16(VB_DEFAULT_PKEY);
    return as_minus_one(error);
}

int ibv_get_pkey_index(struct ibv_context *context, uint8_t port_num, __be16 pkey)
{
    int error =
        vb_unless_injected("ibv_query_pkey", check_port(context, port_num, "ibv_get_pkey_index"));

    return as_minus_one(error || be16toh(pkey) == VB_DEFAULT_PKEY ? error : ENOENT);
}

/* Only the last bytes of a message are sure to be stored last. */
int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode op, uint32_t flags)
{
    return 0;
}

void offer_queries(struct verbs_context *verbs)
{
    verbs->context.ops._compat_query_device = ibv_query_device;
    verbs->context.ops._compat_query_port = ibv_query_port;
    verbs->query_device_ex = query_device_ex;
    verbs->query_port = query_port;
    verbs->query_rt_values = query_clock;
}
