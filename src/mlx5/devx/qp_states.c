/* The commands that move a queue pair from state to state, and the one that asks about it. */
#include "mlx5/devx/qpc.h"

#define DSCP_SHIFT 2

/* Bits of opt_param_mask. */
enum {
    SETS_RRE = 1 << 1,
    SETS_RAE = 1 << 2,
    SETS_RWE = 1 << 3,
    SETS_PKEY_INDEX = 1 << 4,
    SETS_Q_KEY = 1 << 5,
    SETS_RNR_TIMEOUT = 1 << 6,
    SETS_PORT = 1 << 16,
};

static const struct step {
    enum opcode opcode;
    enum vb_transition transition;
    enum ibv_qp_state from;
    enum ibv_qp_state to;
} steps[] = {
    {RST2INIT_QP, VB_RESET_TO_INIT, IBV_QPS_RESET, IBV_QPS_INIT},
    {INIT2INIT_QP, VB_INIT_TO_INIT, IBV_QPS_INIT, IBV_QPS_INIT},
    {INIT2RTR_QP, VB_INIT_TO_RTR, IBV_QPS_INIT, IBV_QPS_RTR},
    {RTR2RTS_QP, VB_RTR_TO_RTS, IBV_QPS_RTR, IBV_QPS_RTS},
    {RTS2RTS_QP, VB_RTS_TO_RTS, IBV_QPS_RTS, IBV_QPS_RTS},
};

static struct ibv_ah_attr read_path(const uint8_t *in, uint8_t port)
{
    bool is_roce = vb_personality()->is_roce;
    struct ibv_ah_attr path = {
        .dlid = (uint16_t)(is_roce ? 0 : get(in, PATH_RLID)),
        .sl = (uint8_t)get(in, is_roce ? ETH_PRIO : PATH_SL),
        .src_path_bits = (uint8_t)get(in, PATH_MLID),
        .is_global = is_roce || get(in, PATH_GRH),
        .port_num = port,
    };

    if (path.is_global) {
        path.grh = (struct ibv_global_route){
            .flow_label = get(in, PATH_FLOW_LABEL),
            .sgid_index = (uint8_t)get(in, SRC_ADDR_INDEX),
            .hop_limit = (uint8_t)get(in, PATH_HOP_LIMIT),
            .traffic_class = (uint8_t)(get(in, PATH_TCLASS) ?: get(in, PATH_DSCP) << DSCP_SHIFT),
        };
        memcpy(&path.grh.dgid, part_at(in, PATH_RGID), sizeof(path.grh.dgid));
    }
    return path;
}

/* All that a context can say. Each step takes only some of it. */
static struct ibv_qp_attr read_context(const uint8_t *in, const struct ibv_qp_attr *now)
{
    return (struct ibv_qp_attr){
        .path_mtu = get(in, QP_MTU),
        .qkey = get(in, Q_KEY),
        .rq_psn = get(in, NEXT_RCV_PSN),
        .sq_psn = get(in, NEXT_SEND_PSN),
        .dest_qp_num = get(in, REMOTE_QPN),
        .qp_access_flags = access_flags_of(get(in, QP_RIGHTS)),
        .ah_attr = read_path(in, now->port_num),
        .pkey_index = (uint16_t)get(in, PKEY_INDEX),
        .max_rd_atomic = (uint8_t)(1 << get(in, LOG_SRA_MAX)),
        .max_dest_rd_atomic = (uint8_t)(1 << get(in, LOG_RRA_MAX)),
        .min_rnr_timer = (uint8_t)get(in, QP_MIN_RNR_NAK),
        .port_num = (uint8_t)get(in, VHCA_PORT_NUM),
        .timeout = (uint8_t)get(in, ACK_TIMEOUT),
        .retry_cnt = (uint8_t)get(in, RETRY_COUNT),
        .rnr_retry = (uint8_t)get(in, RNR_RETRY),
    };
}

static unsigned rights_chosen_by(uint32_t options)
{
    return access_flags_of((options & SETS_RRE ? RRE : 0) | (options & SETS_RWE ? RWE : 0) |
                           (options & SETS_RAE ? RAE : 0));
}

static int mask_chosen_by(uint32_t options)
{
    return (rights_chosen_by(options) ? IBV_QP_ACCESS_FLAGS : 0) |
           (options & SETS_PKEY_INDEX ? IBV_QP_PKEY_INDEX : 0) |
           (options & SETS_Q_KEY ? IBV_QP_QKEY : 0) |
           (options & SETS_RNR_TIMEOUT ? IBV_QP_MIN_RNR_TIMER : 0) |
           (options & SETS_PORT ? IBV_QP_PORT : 0);
}

static enum status take_step(const struct command *command, const struct step *step,
                             const struct ibv_qp_attr *now)
{
    const struct vb_rules *rules = &vb_qp_of(command->qp)->type->rules;
    uint32_t options = get(command->in, OPT_PARAM_MASK);
    int required = rules->masks[step->transition].required;
    int mask = required | (rules->masks[step->transition].optional & mask_chosen_by(options));
    struct ibv_qp_attr attr = read_context(command->in, now);
    unsigned chosen = required & IBV_QP_ACCESS_FLAGS ? UINT32_MAX : rights_chosen_by(options);

    if (now->qp_state != step->from)
        return fail(command, BAD_QP_STATE, "QP %#x is in %s", command->qp->qp_num,
                    vb_state_name(now->qp_state));
    attr.qp_state = step->to;
    attr.qp_access_flags = (attr.qp_access_flags & chosen) | (now->qp_access_flags & ~chosen);
    return status_of(ibv_modify_qp(command->qp, &attr, mask | IBV_QP_STATE));
}

static int query(struct ibv_qp *qp, struct ibv_qp_attr *attr)
{
    struct ibv_qp_init_attr unused;

    return ibv_query_qp(qp, attr, IBV_QP_STATE | IBV_QP_AV, &unused);
}

enum status modify_qp(const struct command *command)
{
    uint32_t opcode = get(command->in, OPCODE);
    struct ibv_qp_attr attr;
    int error = query(command->qp, &attr);

    if (error)
        return status_of(error);
    for (const struct step *step = steps; step < steps + VB_COUNT(steps); step++) {
        if (step->opcode == opcode)
            return take_step(command, step, &attr);
    }
    attr.qp_state = opcode == TO_ERR_QP ? IBV_QPS_ERR : IBV_QPS_RESET;
    error = ibv_modify_qp(command->qp, &attr, IBV_QP_STATE);
    return error == EINVAL ? BAD_QP_STATE : status_of(error);
}

static void write_path(uint8_t *out, const struct ibv_ah_attr *path)
{
    bool is_roce = vb_personality()->is_roce;

    put(out, PATH_GRH, path->is_global && !is_roce);
    put(out, PATH_MLID, path->src_path_bits);
    put(out, PATH_RLID, path->dlid);
    put(out, is_roce ? ETH_PRIO : PATH_SL, path->sl);
    put(out, SRC_ADDR_INDEX, path->grh.sgid_index);
    put(out, PATH_HOP_LIMIT, path->grh.hop_limit);
    put(out, PATH_TCLASS, path->grh.traffic_class);
    put(out, PATH_FLOW_LABEL, path->grh.flow_label);
    memcpy(out + PATH_RGID / 8, &path->grh.dgid, sizeof(path->grh.dgid));
}

static enum service_type service_type_of(enum ibv_qp_type type)
{
    switch (type) {
    case IBV_QPT_RC:
        return ST_RC;
    case IBV_QPT_UC:
        return ST_UC;
    case IBV_QPT_UD:
        return ST_UD;
    case IBV_QPT_DRIVER:
        return ST_DCI;
    default:
        return ST_XRC;
    }
}

static void write_attributes(uint8_t *out, const struct ibv_qp_attr *attr)
{
    /* The firmware has SQD and SQE the other way round. */
    static const uint8_t states[] = {
        0, 1, 2, 3, [IBV_QPS_SQD] = 5, [IBV_QPS_SQE] = 4, [IBV_QPS_ERR] = 6};
    unsigned access = attr->qp_access_flags;

    put(out, QP_STATE, states[attr->qp_state]);
    put(out, QP_MTU, attr->path_mtu);
    put(out, REMOTE_QPN, attr->dest_qp_num);
    put(out, PKEY_INDEX, attr->pkey_index);
    put(out, ACK_TIMEOUT, attr->timeout);
    put(out, VHCA_PORT_NUM, attr->port_num);
    put(out, LOG_SRA_MAX, vb_log2_ceil(VB_MAX(attr->max_rd_atomic, 1)));
    put(out, LOG_RRA_MAX, vb_log2_ceil(VB_MAX(attr->max_dest_rd_atomic, 1)));
    put(out, RETRY_COUNT, attr->retry_cnt);
    put(out, RNR_RETRY, attr->rnr_retry);
    put(out, NEXT_SEND_PSN, attr->sq_psn);
    put(out, NEXT_RCV_PSN, attr->rq_psn);
    put(out, QP_MIN_RNR_NAK, attr->min_rnr_timer);
    put(out, Q_KEY, attr->qkey);
    put(out, QP_RIGHTS,
        (access & IBV_ACCESS_REMOTE_READ ? RRE : 0) | (access & IBV_ACCESS_REMOTE_WRITE ? RWE : 0) |
            (access & IBV_ACCESS_REMOTE_ATOMIC ? RAE : 0));
}

enum status query_qp(const struct command *command)
{
    struct ibv_qp_attr attr;
    int error = query(command->qp, &attr);

    if (error)
        return status_of(error);
    write_attributes(command->out, &attr);
    write_path(command->out, &attr.ah_attr);
    put(command->out, SERVICE_TYPE, service_type_of(command->qp->qp_type));
    put(command->out, QP_PD, vb_qp_of(command->qp)->qpc.domain);
    return SUCCESS;
}
