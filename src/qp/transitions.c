#include "qp/transitions.h"

#include <errno.h>
#include <stdio.h>

#include "adapter/context.h"
#include "adapter/first_port.h"

#define STATES (IBV_QPS_ERR + 1)
#define LONGEST_TIMER 31
#define MOST_RETRIES 7

#define PATH (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define RESPONDING (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define REQUESTING (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)
#define PLACE (IBV_QP_PKEY_INDEX | IBV_QP_PORT)
#define RIGHTS IBV_QP_ACCESS_FLAGS
#define RUNNING (IBV_QP_CUR_STATE | RIGHTS | IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE)
#define READYING (RIGHTS | IBV_QP_ALT_PATH | IBV_QP_PKEY_INDEX)
#define DRAINED (READYING | IBV_QP_AV | IBV_QP_PATH_MIG_STATE)

/* Each is in the order RC, UC, UD, XRC send, XRC receive, DCI, DCT. */
#define AT_INIT                                                                                    \
    {                                                                                              \
        PLACE | RIGHTS, PLACE | RIGHTS, PLACE | IBV_QP_QKEY, PLACE | RIGHTS, PLACE | RIGHTS,       \
            PLACE, PLACE | RIGHTS                                                                  \
    }
#define AT_RTS                                                                                     \
    {                                                                                              \
        RUNNING | IBV_QP_MIN_RNR_TIMER, RUNNING, IBV_QP_CUR_STATE | IBV_QP_QKEY, RUNNING,          \
            RUNNING | IBV_QP_MIN_RNR_TIMER, IBV_QP_MIN_RNR_TIMER                                   \
    }
#define NOTIFY IBV_QP_EN_SQD_ASYNC_NOTIFY

struct transition {
    bool exists;
    int required[VB_TRANSPORT_COUNT];
    int optional[VB_TRANSPORT_COUNT];
};

/* Any state may also go to RESET, and any but RESET to ERR, with no attributes. */
static const struct transition transitions[STATES][STATES] = {
    [IBV_QPS_RESET][IBV_QPS_INIT] = {true, .required = AT_INIT},
    [IBV_QPS_INIT][IBV_QPS_INIT] = {true, .optional = AT_INIT},
    [IBV_QPS_INIT][IBV_QPS_RTR] =
        {
            true,
            {PATH | RESPONDING, PATH, 0, PATH, PATH | RESPONDING, IBV_QP_PATH_MTU,
             IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER},
            {READYING, READYING, IBV_QP_PKEY_INDEX | IBV_QP_QKEY, READYING, READYING,
             IBV_QP_PKEY_INDEX | IBV_QP_AV},
        },
    [IBV_QPS_RTR][IBV_QPS_RTS] =
        {
            true,
            {IBV_QP_SQ_PSN | REQUESTING, IBV_QP_SQ_PSN, IBV_QP_SQ_PSN, IBV_QP_SQ_PSN | REQUESTING,
             IBV_QP_SQ_PSN | IBV_QP_TIMEOUT, IBV_QP_SQ_PSN | REQUESTING},
            AT_RTS,
        },
    [IBV_QPS_RTS][IBV_QPS_RTS] = {true, .optional = AT_RTS},
    [IBV_QPS_RTS][IBV_QPS_SQD] = {true, .optional = {NOTIFY, NOTIFY, NOTIFY, NOTIFY, NOTIFY}},
    [IBV_QPS_SQD][IBV_QPS_RTS] = {true, .optional = AT_RTS},
    [IBV_QPS_SQD][IBV_QPS_SQD] =
        {
            true,
            .optional = {DRAINED | IBV_QP_PORT | REQUESTING | RESPONDING, DRAINED,
                         IBV_QP_PKEY_INDEX | IBV_QP_QKEY, DRAINED | IBV_QP_PORT | REQUESTING,
                         DRAINED | IBV_QP_PORT | IBV_QP_TIMEOUT | RESPONDING},
        },
    [IBV_QPS_SQE][IBV_QPS_RTS] =
        {
            true,
            .optional =
                {[VB_UC] = IBV_QP_CUR_STATE | RIGHTS, [VB_UD] = IBV_QP_CUR_STATE | IBV_QP_QKEY},
        },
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

static const struct transition *find_transition(enum ibv_qp_state from, enum ibv_qp_state to)
{
    static const struct transition bare = {true};

    if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET))
        return &bare;
    return (unsigned)to < STATES && transitions[from][to].exists ? &transitions[from][to] : NULL;
}

/* A DCI is never drained, and a DCT only goes up to RTR, where it stays until it is destroyed. */
static bool type_allows(enum vb_transport transport, enum ibv_qp_state from, enum ibv_qp_state to)
{
    if (transport == VB_DCT)
        return to == from + 1 && to <= IBV_QPS_RTR;
    return transport != VB_DCI || to != IBV_QPS_SQD;
}

static void append_bits(char *text, const char *lead, unsigned bits)
{
    const char *separator = lead;

    for (; bits; bits &= bits - 1, separator = ", ") {
        unsigned bit = (unsigned)__builtin_ctz(bits);

        if (bit < VB_COUNT(mask_names))
            vb_append(text, VB_SENTENCE_MAX, "%sIBV_QP_%s", separator, mask_names[bit]);
        else
            vb_append(text, VB_SENTENCE_MAX, "%sbit %u", separator, bit);
    }
}

static int check_mask(enum vb_transport transport, enum ibv_qp_state from, enum ibv_qp_state to,
                      int mask, const char *call)
{
    const struct transition *transition = find_transition(from, to);
    char fault[VB_SENTENCE_MAX] = "";

    if (!transition)
        return vb_refuse(EINVAL, "%s was refused: there is no transition from %s to %s", call,
                         vb_state_name(from), vb_state_name(to));
    if (!type_allows(transport, from, to))
        return vb_refuse(EINVAL, "%s was refused: a %s has no transition from %s to %s", call,
                         vb_transport_name(transport), vb_state_name(from), vb_state_name(to));

    int required = transition->required[transport];
    unsigned missing = (unsigned)(required & ~mask);
    unsigned extra =
        (unsigned)(mask & ~(required | transition->optional[transport] | IBV_QP_STATE));

    if (!missing && !extra)
        return 0;
    append_bits(fault, "is missing ", missing);
    append_bits(fault, missing ? ", and must not have " : "must not have ", extra);
    return vb_refuse(EINVAL, "%s was refused: from %s to %s, the mask for %s %s", call,
                     vb_state_name(from), vb_state_name(to), vb_transport_name(transport), fault);
}

static int check_values(const struct ibv_qp_attr *attr, int mask, const char *call)
{
    const struct {
        int bit;
        const char *name;
        uint32_t value;
        uint32_t least;
        uint32_t most;
    } ranges[] = {
        {IBV_QP_PORT, "port_num", attr->port_num, VB_PORT_NUMBER, VB_PORT_NUMBER},
        {IBV_QP_PKEY_INDEX, "pkey_index", attr->pkey_index, 0, 0},
        {IBV_QP_PATH_MTU, "path_mtu", attr->path_mtu, IBV_MTU_256, VB_PORT_MTU},
        {IBV_QP_DEST_QPN, "dest_qp_num", attr->dest_qp_num, 0, VB_PSN_MASK},
        {IBV_QP_TIMEOUT, "timeout", attr->timeout, 0, LONGEST_TIMER},
        {IBV_QP_MIN_RNR_TIMER, "min_rnr_timer", attr->min_rnr_timer, 0, LONGEST_TIMER},
        {IBV_QP_MAX_QP_RD_ATOMIC, "max_rd_atomic", attr->max_rd_atomic, 0, VB_MAX_RD_ATOMIC},
        {IBV_QP_MAX_DEST_RD_ATOMIC, "max_dest_rd_atomic", attr->max_dest_rd_atomic, 0,
         VB_MAX_RD_ATOMIC},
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
    return mask & IBV_QP_AV ? vb_address_check(vb_device_at(0), &attr->ah_attr, call) : 0;
}

int vb_transition_check(enum vb_transport transport, uint32_t number, enum ibv_qp_state from,
                        const struct ibv_qp_attr *attr, int mask)
{
    char call[48];

    snprintf(call, sizeof(call), "QP %#x: ibv_modify_qp", number);
    if (mask & IBV_QP_RATE_LIMIT)
        return vb_refuse_probe(EOPNOTSUPP, "%s was refused: rate limits are not supported", call);

    int error =
        check_mask(transport, from, mask & IBV_QP_STATE ? attr->qp_state : from, mask, call);

    if (error)
        return error;
    if ((mask & IBV_QP_CUR_STATE) && attr->cur_qp_state != from)
        return vb_refuse(EINVAL, "%s was refused: cur_qp_state is %s, and the QP is in %s", call,
                         vb_state_name(attr->cur_qp_state), vb_state_name(from));
    if ((mask & IBV_QP_ALT_PATH) ||
        ((mask & IBV_QP_PATH_MIG_STATE) && attr->path_mig_state != IBV_MIG_MIGRATED))
        return vb_refuse(EOPNOTSUPP, "%s was refused: alternate paths are not supported", call);
    return check_values(attr, mask, call);
}

int vb_attributes_ignored(enum vb_transport transport)
{
    if (transport == VB_XRC_RECV)
        return REQUESTING & ~IBV_QP_TIMEOUT;
    return transport == VB_XRC_SEND ? RESPONDING : 0;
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
        to->max_rd_atomic = from->max_rd_atomic;
    if (mask & IBV_QP_MAX_DEST_RD_ATOMIC)
        to->max_dest_rd_atomic = from->max_dest_rd_atomic;
    if (mask & IBV_QP_MIN_RNR_TIMER)
        to->min_rnr_timer = from->min_rnr_timer;
    if (mask & IBV_QP_DEST_QPN)
        to->dest_qp_num = from->dest_qp_num;
}
