#include "qp/transitions.h"

#include <errno.h>
#include <stdio.h>

#include "base/capability.h"
#include "qp/type.h"

#define LONGEST_TIMER 31
#define MOST_RETRIES 7
#define CONTROLLED_QKEY (UINT32_C(1) << 31)

static const struct {
    enum ibv_qp_state from;
    enum ibv_qp_state to;
} transitions[VB_TRANSITION_COUNT] = {
    [VB_RESET_TO_INIT] = {IBV_QPS_RESET, IBV_QPS_INIT},
    [VB_INIT_TO_INIT] = {IBV_QPS_INIT, IBV_QPS_INIT},
    [VB_INIT_TO_RTR] = {IBV_QPS_INIT, IBV_QPS_RTR},
    [VB_RTR_TO_RTS] = {IBV_QPS_RTR, IBV_QPS_RTS},
    [VB_RTS_TO_RTS] = {IBV_QPS_RTS, IBV_QPS_RTS},
    [VB_RTS_TO_SQD] = {IBV_QPS_RTS, IBV_QPS_SQD},
    [VB_SQD_TO_RTS] = {IBV_QPS_SQD, IBV_QPS_RTS},
    [VB_SQD_TO_SQD] = {IBV_QPS_SQD, IBV_QPS_SQD},
    [VB_SQE_TO_RTS] = {IBV_QPS_SQE, IBV_QPS_RTS},
};

static const char *const mask_names[] = {
    "STATE",
    "CUR_STATE",
    "EN_SQD_ASYNC_NOTIFY",
    "ACCESS_FLAGS",
    "PKEY_INDEX",
    "PORT",
    "QKEY",
    "AV",
    "PATH_MTU",
    "TIMEOUT",
    "RETRY_CNT",
    "RNR_RETRY",
    "RQ_PSN",
    "MAX_QP_RD_ATOMIC",
    "ALT_PATH",
    "MIN_RNR_TIMER",
    "SQ_PSN",
    "MAX_DEST_RD_ATOMIC",
    "PATH_MIG_STATE",
    "CAP",
    "DEST_QPN",
};

/* VB_TRANSITION_COUNT if it is not in the table. */
static enum vb_transition find_transition(enum ibv_qp_state from, enum ibv_qp_state to)
{
    unsigned index = 0;

    while (index < VB_TRANSITION_COUNT &&
           (transitions[index].from != from || transitions[index].to != to))
        index++;
    return index;
}

static void append_bits(char *text, const char *lead, unsigned bits)
{
    const char *separator = lead;

    for (; bits; bits &= bits - 1, separator = ", ")
        vb_append(text, VB_SENTENCE_MAX, "%sIBV_QP_%s", separator, mask_names[__builtin_ctz(bits)]);
}

static int check_mask(const struct vb_qp_type *type, enum ibv_qp_state from, enum ibv_qp_state to,
                      int mask, const char *call)
{
    const struct vb_rules *rules = &type->rules;
    const char *name = vb_transport_name(type->transport.transport);
    enum vb_transition transition = find_transition(from, to);
    bool is_bare = to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET);
    char mistake[VB_SENTENCE_MAX] = "";

    if (!is_bare && transition == VB_TRANSITION_COUNT)
        return vb_refuse(EINVAL, "%s was refused: there is no transition from %s to %s", call,
                         vb_state_name(from), vb_state_name(to));
    if (to == IBV_QPS_SQD && vb_personality()->lacks_sqd)
        return vb_refuse(EINVAL, "%s was refused: this adapter's driver has no transition to SQD",
                         call);
    if (rules->allows && !rules->allows(from, to))
        return vb_refuse(EINVAL, "%s was refused: a %s has no transition from %s to %s", call, name,
                         vb_state_name(from), vb_state_name(to));

    int required = is_bare ? 0 : rules->masks[transition].required;
    int optional = is_bare ? 0 : rules->masks[transition].optional;
    unsigned missing = (unsigned)(required & ~mask);
    unsigned extra = (unsigned)(mask & ~(required | optional | IBV_QP_STATE));

    if (!missing && !extra)
        return 0;
    append_bits(mistake, "is missing ", missing);
    append_bits(mistake, missing ? ", and must not have " : "must not have ", extra);
    return vb_refuse(EINVAL, "%s was refused: from %s to %s, the mask for %s %s", call,
                     vb_state_name(from), vb_state_name(to), name, mistake);
}

static int check_address(const struct vb_qpc *qpc, const struct ibv_qp_attr *attr, int mask,
                         const char *call)
{
    uint8_t port = mask & IBV_QP_PORT ? attr->port_num : qpc->attr.port_num;
    int error = vb_address_check(qpc->port->device, &attr->ah_attr, call);

    if (error || attr->ah_attr.port_num == port)
        return error;
    return vb_refuse(EINVAL, "%s was refused: ah_attr.port_num is %u, and the QP is on port %u",
                     call, attr->ah_attr.port_num, port);
}

static int check_path_mtu(const struct vb_port *port, enum ibv_mtu mtu, const char *call)
{
    char active[VB_SENTENCE_MAX];

    if (mtu <= vb_port_mtu(port))
        return 0;
    return vb_refuse(EINVAL, "%s was refused: path_mtu is %u, and %s", call, vb_mtu_bytes(mtu),
                     vb_port_describe_mtu(port, active));
}

/* librdmacm and perftest give a queue pair its peer's limit, without a look at the device's own. */
static uint32_t deepest_reads(const struct ibv_ah_attr *address)
{
    const struct vb_host peer = vb_gid_address(&address->grh.dgid);

    return vb_host_is_roce_peer(&peer) && !vb_personality()->keeps_read_limit &&
                   !vb_settings()->checks
               ? VB_ROCE_MAX_RD_ATOMIC
               : VB_MAX_RD_ATOMIC;
}

static int check_values(const struct vb_qpc *qpc, const struct ibv_qp_attr *attr, int mask,
                        const char *call)
{
    uint32_t depth = deepest_reads(mask & IBV_QP_AV ? &attr->ah_attr : &qpc->attr.ah_attr);
    const struct {
        int bit;
        const char *name;
        uint32_t value;
        uint32_t least;
        uint32_t most;
    } ranges[] = {
        {IBV_QP_PORT, "port_num", attr->port_num, 1, qpc->port->device->port_count},
        {IBV_QP_PKEY_INDEX, "pkey_index", attr->pkey_index, 0, 0},
        {IBV_QP_PATH_MTU, "path_mtu", attr->path_mtu, IBV_MTU_256, VB_MAX_MTU},
        {IBV_QP_DEST_QPN, "dest_qp_num", attr->dest_qp_num, 0, VB_QPN_MASK},
        {IBV_QP_TIMEOUT, "timeout", attr->timeout, 0, LONGEST_TIMER},
        {IBV_QP_MIN_RNR_TIMER, "min_rnr_timer", attr->min_rnr_timer, 0, LONGEST_TIMER},
        {IBV_QP_MAX_QP_RD_ATOMIC, "max_rd_atomic", attr->max_rd_atomic, 0, depth},
        {IBV_QP_MAX_DEST_RD_ATOMIC, "max_dest_rd_atomic", attr->max_dest_rd_atomic, 0, depth},
    };

    for (size_t i = 0; i < VB_COUNT(ranges); i++) {
        if (!(mask & ranges[i].bit) ||
            (ranges[i].value >= ranges[i].least && ranges[i].value <= ranges[i].most))
            continue;
        if (ranges[i].least == ranges[i].most)
            return vb_refuse(EINVAL, "%s was refused: %s is %u, and must be %u", call,
                             ranges[i].name, ranges[i].value, ranges[i].least);
        return vb_refuse(EINVAL, "%s was refused: %s is %u, and must be from %u to %u", call,
                         ranges[i].name, ranges[i].value, ranges[i].least, ranges[i].most);
    }

    const struct vb_port *port =
        mask & IBV_QP_PORT ? vb_port_of(qpc->port->device, attr->port_num) : qpc->port;
    int error = mask & IBV_QP_AV ? check_address(qpc, attr, mask, call) : 0;

    return error || !(mask & IBV_QP_PATH_MTU) ? error : check_path_mtu(port, attr->path_mtu, call);
}

/* What Linux refuses before it looks at the transition. */
static int check_command(const struct ibv_qp_attr *attr, int mask, const char *call)
{
    unsigned unknown = (unsigned)mask >> VB_COUNT(mask_names) << VB_COUNT(mask_names);

    if (mask & IBV_QP_RATE_LIMIT)
        return vb_refuse_probe(EOPNOTSUPP, "%s was refused: rate limits are not supported", call);
    if (unknown)
        return vb_refuse(EOPNOTSUPP, "%s was refused: bits %#x of the mask are unknown", call,
                         unknown);
    if ((mask & IBV_QP_QKEY) && (attr->qkey & CONTROLLED_QKEY) && !vb_has_capability(CAP_NET_RAW))
        return vb_refuse(EPERM,
                         "%s was refused: qkey %#x has its top bit set, and such a controlled qkey "
                         "needs CAP_NET_RAW",
                         call, attr->qkey);
    if ((mask & IBV_QP_ALT_PATH) && vb_personality()->is_roce)
        return vb_refuse(EINVAL, "%s was refused: RoCE has no alternate paths", call);
    return 0;
}

int vb_transition_check(const struct vb_qp_type *type, const struct vb_qpc *qpc,
                        const struct ibv_qp_attr *attr, int mask)
{
    enum ibv_qp_state from = qpc->state;
    char call[48];

    snprintf(call, sizeof(call), "QP %#x: ibv_modify_qp", qpc->number);

    int error =
        check_command(attr, mask, call)
            ?: check_mask(type, from, mask & IBV_QP_STATE ? attr->qp_state : from, mask, call);

    if (error)
        return error;
    if ((mask & IBV_QP_CUR_STATE) && attr->cur_qp_state != from)
        return vb_refuse(EINVAL, "%s was refused: cur_qp_state is %s, and the QP is in %s", call,
                         vb_state_name(attr->cur_qp_state), vb_state_name(from));
    if ((mask & IBV_QP_ALT_PATH) ||
        ((mask & IBV_QP_PATH_MIG_STATE) && attr->path_mig_state != IBV_MIG_MIGRATED))
        return vb_refuse(EOPNOTSUPP, "%s was refused: alternate paths are not supported", call);
    return check_values(qpc, attr, mask, call);
}

static uint8_t read_depth(uint8_t asked)
{
    return vb_personality()->rounds_read_depths ? (uint8_t)(1 << vb_log2_ceil(VB_MAX(asked, 1)))
                                                : asked;
}

/* Adapters keep as many bits of a PSN or a count as the packet has, and programs lean on that. */
void vb_attributes_apply(struct ibv_qp_attr *to, const struct ibv_qp_attr *from, int mask)
{
    if (mask & IBV_QP_ACCESS_FLAGS)
        to->qp_access_flags = from->qp_access_flags;
    if (mask & IBV_QP_PORT)
        to->port_num = from->port_num;
    if (mask & IBV_QP_QKEY)
        to->qkey = from->qkey;
    if (mask & IBV_QP_AV)
        to->ah_attr = from->ah_attr;
    if (mask & IBV_QP_PATH_MTU)
        to->path_mtu = from->path_mtu;
    if (mask & IBV_QP_TIMEOUT)
        to->timeout = from->timeout;
    if (mask & IBV_QP_RETRY_CNT)
        to->retry_cnt = VB_MIN(from->retry_cnt, MOST_RETRIES);
    if (mask & IBV_QP_RNR_RETRY)
        to->rnr_retry = VB_MIN(from->rnr_retry, MOST_RETRIES);
    if (mask & IBV_QP_RQ_PSN)
        to->rq_psn = from->rq_psn & VB_PSN_MASK;
    if (mask & IBV_QP_SQ_PSN)
        to->sq_psn = from->sq_psn & VB_PSN_MASK;
    if (mask & IBV_QP_MAX_QP_RD_ATOMIC)
        to->max_rd_atomic = read_depth(from->max_rd_atomic);
    if (mask & IBV_QP_MAX_DEST_RD_ATOMIC)
        to->max_dest_rd_atomic =
            from->max_dest_rd_atomic ? read_depth(from->max_dest_rd_atomic) : 0;
    if (mask & IBV_QP_MIN_RNR_TIMER)
        to->min_rnr_timer = from->min_rnr_timer;
    if (mask & IBV_QP_DEST_QPN)
        to->dest_qp_num = from->dest_qp_num;
}
