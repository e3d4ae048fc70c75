/* Making queue pairs and DCTs. */
#include "raw/qp.h"
#include "mlx5/devx/qpc.h"

/* How many requests the ordinary queue holds at once. The rest wait in the ring. */
#define MOST_IN_FLIGHT 256
#define SHORT_CUT_INLINE 256
#define LOG_SEGMENT 4
#define LOG_MOST_SEGMENTS 5

enum {
    WQ_UMEM_OFFSET = FIELD(0x800, 64),
    WQ_UMEM_ID = FIELD(0x840, 32),
};

enum {
    OWN_RQ = 0,
    SHARED_RQ = 1,
    NO_RQ = 3
};

/* Of CREATE_DCT, with the DCT's context in it. */
enum {
    DCTC = 0x80,
    DCT_OFFLOAD_TYPE = FIELD(DCTC + 0x18, 4),
    DCT_USER_INDEX = FIELD(DCTC + 0x28, 24),
    DCT_CQN = FIELD(DCTC + 0x48, 24),
    DCT_RIGHTS = FIELD(DCTC + 0x6c, 3),
    DCT_CS_RES = FIELD(DCTC + 0x88, 8),
    DCT_MIN_RNR_NAK = FIELD(DCTC + 0x93, 5),
    DCT_SRQN = FIELD(DCTC + 0xa8, 24),
    DCT_PD = FIELD(DCTC + 0xc8, 24),
    DCT_TCLASS = FIELD(DCTC + 0xe0, 8),
    DC_ACCESS_KEY = FIELD(DCTC + 0x100, 64),
    DCT_MTU = FIELD(DCTC + 0x145, 3),
    DCT_PORT = FIELD(DCTC + 0x148, 8),
    DCT_PKEY_INDEX = FIELD(DCTC + 0x150, 16),
    MY_ADDR_INDEX = FIELD(DCTC + 0x168, 8),
    DCT_HOP_LIMIT = FIELD(DCTC + 0x178, 8),
};

/* cs_req and cs_res both end in 1 for 32 bytes, and in 2 for 64. */
static uint8_t scatter_limit(uint32_t code)
{
    return (uint8_t)(VB_MIN(code & 0xf, 2) * VB_LANE_PAYLOAD);
}

static struct vb_raw_qp_plan plan_qp(const uint8_t *in)
{
    return (struct vb_raw_qp_plan){
        .habits = {get(in, QP_USER_INDEX), scatter_limit(get(in, QP_CS_RES)),
                   scatter_limit(get(in, CS_REQ))},
        .has_rings = true,
        .block_count = get(in, NO_SQ) ? 0 : UINT32_C(1) << get(in, LOG_SQ_SIZE),
        .rq = {(uint8_t)get(in, LOG_RQ_SIZE), (uint8_t)(get(in, LOG_RQ_STRIDE) + LOG_SEGMENT)},
        .entries = {get(in, WQ_UMEM_ID), get_long(in, WQ_UMEM_OFFSET)},
        .record = {get(in, QP_DBR_UMEM_ID), get_long(in, QP_DBR_ADDR)},
        .uar = get(in, QP_UAR_PAGE),
    };
}

static enum status read_type(const struct command *command, struct ibv_qp_init_attr_ex *attr,
                             struct vb_qp_options *options)
{
    static const enum ibv_qp_type types[] = {[ST_RC] = IBV_QPT_RC,
                                             [ST_UC] = IBV_QPT_UC,
                                             [ST_UD] = IBV_QPT_UD,
                                             [ST_DCI] = IBV_QPT_DRIVER};
    uint32_t type = get(command->in, SERVICE_TYPE);

    if (type >= VB_COUNT(types) || !types[type])
        return fail(command, BAD_PARAMETER, "st is %u, and only RC, UC, UD and DCI are supported",
                    type);
    attr->qp_type = types[type];
    if (type == ST_DCI) {
        options->role = VB_DC_INITIATOR;
        options->log_streams = (uint8_t)get(command->in, LOG_NUM_DCI_STREAM_CHANNELS);
        options->log_failures = (uint8_t)get(command->in, LOG_NUM_DCI_ERRORED_STREAMS);
    }
    return check_field(command, "wq_signature", get(command->in, QP_WQ_SIGNATURE), 0)
               ?: check_field(command, "send_dbr_mode", get(command->in, SEND_DBR_MODE), 0);
}

/* A DCI may name an SRQ, which it never uses. */
static enum status read_receives(const struct command *command, struct ibv_qp_init_attr_ex *attr)
{
    const uint8_t *in = command->in;
    uint32_t type = get(in, RQ_TYPE);

    if (attr->qp_type == IBV_QPT_DRIVER)
        return SUCCESS;
    if (type != OWN_RQ && type != SHARED_RQ && type != NO_RQ)
        return fail(command, BAD_PARAMETER, "rq_type is %u, and must be %d, %d or %d", type, OWN_RQ,
                    SHARED_RQ, NO_RQ);
    attr->recv_cq = type == NO_RQ ? attr->send_cq : find_cq(command, "cqn_rcv", get(in, CQN_RCV));
    if (!attr->recv_cq ||
        (type == SHARED_RQ && !(attr->srq = find_srq(command, get(in, SRQN_RMPN)))))
        return BAD_RESOURCE;
    if (type != OWN_RQ)
        return SUCCESS;
    attr->cap.max_recv_wr = UINT32_C(1) << get(in, LOG_RQ_SIZE);
    attr->cap.max_recv_sge =
        VB_MIN(UINT32_C(1) << get(in, LOG_RQ_STRIDE), vb_personality()->limits.sge);
    return check_field(command, "log_rq_stride", get(in, LOG_RQ_STRIDE), LOG_MOST_SEGMENTS);
}

static enum status make(const struct command *command, struct ibv_qp_init_attr_ex *attr,
                        const struct vb_qp_options *options, const struct vb_raw_qp_plan *plan)
{
    struct ibv_qp *qp = verbs_front(command->context)->create_qp(command->context, attr, options);
    struct vb_raw_qp *raw;

    if (!qp)
        return status_of(errno);
    events_listen(command->made, &vb_qp_of(qp)->object);

    enum status status = status_of(vb_raw_qp_open(vb_qp_of(qp), plan, &raw));

    if (status) {
        ibv_destroy_qp(qp);
        return status;
    }
    command->made->qp = qp;
    command->made->number = vb_qp_of(qp)->qpc.number;
    return SUCCESS;
}

enum status create_qp(const struct command *command)
{
    const struct vb_raw_qp_plan plan = plan_qp(command->in);
    struct vb_qp_options options = {.scattering = VB_SCATTER_ALWAYS};
    struct ibv_qp_init_attr_ex attr = {
        .cap = {.max_send_wr = VB_MIN(plan.block_count, MOST_IN_FLIGHT),
                .max_send_sge = 1,
                .max_inline_data = SHORT_CUT_INLINE},
        .comp_mask = IBV_QP_INIT_ATTR_PD,
    };
    enum status status = read_type(command, &attr, &options);

    if (status)
        return status;
    if (!(attr.pd = find_pd(command, get(command->in, QP_PD))) ||
        !(attr.send_cq = find_cq(command, "cqn_snd", get(command->in, CQN_SND))))
        return BAD_RESOURCE;
    return read_receives(command, &attr) ?: make(command, &attr, &options, &plan);
}

/* The verbs take two steps to where the firmware's DCT starts. */
static int raise_dct(struct ibv_qp *qp, const uint8_t *in)
{
    uint8_t port = (uint8_t)VB_MAX(get(in, DCT_PORT), 1);
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT,
        .path_mtu = get(in, DCT_MTU),
        .qp_access_flags = access_flags_of(get(in, DCT_RIGHTS)),
        .ah_attr = {.grh = {.sgid_index = (uint8_t)get(in, MY_ADDR_INDEX),
                            .hop_limit = (uint8_t)get(in, DCT_HOP_LIMIT),
                            .traffic_class = (uint8_t)get(in, DCT_TCLASS)},
                    .is_global = vb_personality()->is_roce,
                    .port_num = port},
        .pkey_index = (uint16_t)get(in, DCT_PKEY_INDEX),
        .min_rnr_timer = (uint8_t)get(in, DCT_MIN_RNR_NAK),
        .port_num = port,
    };
    const struct vb_rules *rules = &vb_qp_of(qp)->type->rules;
    int error = ibv_modify_qp(qp, &attr, IBV_QP_STATE | rules->masks[VB_RESET_TO_INIT].required);

    attr.qp_state = IBV_QPS_RTR;
    return error ?: ibv_modify_qp(qp, &attr, IBV_QP_STATE | rules->masks[VB_INIT_TO_RTR].required);
}

enum status create_dct(const struct command *command)
{
    const uint8_t *in = command->in;
    const struct vb_raw_qp_plan plan = {
        {get(in, DCT_USER_INDEX), scatter_limit(get(in, DCT_CS_RES))}};
    const struct vb_qp_options options = {.role = VB_DC_TARGET,
                                          .access_key = get_long(in, DC_ACCESS_KEY)};
    struct ibv_qp_init_attr_ex attr = {.qp_type = IBV_QPT_DRIVER, .comp_mask = IBV_QP_INIT_ATTR_PD};
    enum status status = check_field(command, "offload_type", get(in, DCT_OFFLOAD_TYPE), 0);

    if (status)
        return status;
    if (!(attr.pd = find_pd(command, get(in, DCT_PD))) ||
        !(attr.send_cq = attr.recv_cq = find_cq(command, "cqn", get(in, DCT_CQN))) ||
        !(attr.srq = find_srq(command, get(in, DCT_SRQN))))
        return BAD_RESOURCE;
    status = make(command, &attr, &options, &plan);
    if (!status && (status = status_of(raise_dct(command->made->qp, in))))
        ibv_destroy_qp(command->made->qp);
    return status;
}
