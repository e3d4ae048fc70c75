/* Making CQs and receive memory pools (RMPs). */
#include "mlx5/devx/command.h"
#include "raw/cq.h"
#include "raw/receives.h"

/* A burst of completions waits in the ordinary CQ for the engine, however short the raw one is. */
#define SMALLEST_CQ 1024
#define STRIDE_INDEX_FORMAT 3
#define LOG_SEGMENT 4
#define LOG_LONGEST_RECEIVE 9

/* Of CREATE_CQ, with the CQ's context in it. */
enum {
    CQC = 0x80,
    CQE_SZ = FIELD(CQC + 0x8, 3),
    COLLAPSED = FIELD(CQC + 0xb, 1),
    IGNORES_OVERRUN = FIELD(CQC + 0xe, 1),
    CQE_COMP_EN = FIELD(CQC + 0x11, 1),
    MINI_CQE_RES_FORMAT = FIELD(CQC + 0x12, 2),
    CQE_COMP_LAYOUT = FIELD(CQC + 0x1e, 2),
    CQ_DBR_UMEM_ID = FIELD(CQC + 0x20, 32),
    LOG_CQ_SIZE = FIELD(CQC + 0x63, 5),
    CQ_UAR_PAGE = FIELD(CQC + 0x68, 24),
    C_EQN = FIELD(CQC + 0xb8, 8),
    CQ_DBR_ADDR = FIELD(CQC + 0x1c0, 64),
    CQ_UMEM_OFFSET = FIELD(0x280, 64),
    CQ_UMEM_ID = FIELD(0x2c0, 32),
};

/* Of CREATE_RMP, with the pool's context in it, and the work queue's in that. */
enum {
    RMPC = 0x100,
    RMP_STATE = FIELD(RMPC + 0x8, 4),
    BASIC_CYCLIC_RCV_WQE = FIELD(RMPC + 0x20, 1),
    WQ = RMPC + 0x180,
    WQ_TYPE = FIELD(WQ + 0x0, 4),
    WQ_SIGNATURE = FIELD(WQ + 0x4, 1),
    LWM = FIELD(WQ + 0x30, 16),
    WQ_PD = FIELD(WQ + 0x48, 24),
    WQ_DBR_ADDR = FIELD(WQ + 0x80, 64),
    LOG_WQ_STRIDE = FIELD(WQ + 0x10c, 4),
    LOG_WQ_SZ = FIELD(WQ + 0x11b, 5),
    WQ_DBR_UMEM_ID = FIELD(WQ + 0x140, 32),
    WQ_UMEM_ID = FIELD(WQ + 0x160, 32),
    WQ_UMEM_OFFSET = FIELD(WQ + 0x180, 64),
};

enum {
    LINKED_LIST,
    CYCLIC
};
enum {
    RMP_READY = 1
};

static struct vb_raw_cq_plan plan_cq(const uint8_t *in)
{
    bool is_collapsed = get(in, COLLAPSED);
    struct vb_raw_cq_plan plan = {
        .shape = {(uint8_t)get(in, LOG_CQ_SIZE), get(in, CQE_SZ), is_collapsed,
                  get(in, MINI_CQE_RES_FORMAT) == STRIDE_INDEX_FORMAT},
        .entries = {get(in, CQ_UMEM_ID), get_long(in, CQ_UMEM_OFFSET)},
        .record = {get(in, CQ_DBR_UMEM_ID), get_long(in, CQ_DBR_ADDR)},
        .uar = get(in, CQ_UAR_PAGE),
    };

    if (get(in, CQE_COMP_EN) && !is_collapsed)
        plan.shape.compression = get(in, CQE_COMP_LAYOUT) ? VB_COMPRESSED_ENHANCED : VB_COMPRESSED;
    return plan;
}

/* A cqe_sz of 2 is 128 bytes with padding. */
static enum status check_cq(const struct command *command)
{
    const uint8_t *in = command->in;

    return check_field(command, "cqe_sz", get(in, CQE_SZ), 2)
               ?: check_field(command, "log_cq_size", get(in, LOG_CQ_SIZE), vb_log2_ceil(VB_MAX_CQE))
               ?: check_field(command, "cqe_comp_layout", get(in, CQE_COMP_LAYOUT), 1)
               ?: check_field(command, "c_eqn", get(in, C_EQN), VB_COMPLETION_VECTORS - 1);
}

enum status create_cq(const struct command *command)
{
    enum status status = check_cq(command);

    if (status)
        return status;

    const struct vb_raw_cq_plan plan = plan_cq(command->in);
    struct ibv_cq_init_attr_ex attr = {
        .cqe = VB_MIN(VB_MAX(UINT32_C(1) << plan.shape.log_count, SMALLEST_CQ), VB_MAX_CQE),
        .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
        .flags = get(command->in, IGNORES_OVERRUN) || plan.shape.is_collapsed
                     ? IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN
                     : 0,
    };
    const struct vb_cq_options narrow = {.has_entry_size = true,
                                         .entry_size = sizeof(struct mlx5_cqe64)};
    struct ibv_cq *cq =
        ibv_cq_ex_to_cq(verbs_front(command->context)->create_cq(command->context, &attr, &narrow));
    struct vb_raw_cq *raw;

    if (!cq)
        return status_of(errno);
    events_listen(command->made, &vb_cq_of(cq)->object);
    status = status_of(vb_raw_cq_open(vb_cq_of(cq), &plan, &raw));
    if (status) {
        ibv_destroy_cq(cq);
        return status;
    }
    command->made->cq = cq;
    command->made->number = raw->number;
    return SUCCESS;
}

static struct vb_raw_srq_plan plan_rmp(const uint8_t *in)
{
    bool is_linked = get(in, WQ_TYPE) == LINKED_LIST;

    return (struct vb_raw_srq_plan){
        .shape = {(uint8_t)get(in, LOG_WQ_SZ), (uint8_t)get(in, LOG_WQ_STRIDE),
                  is_linked || !get(in, BASIC_CYCLIC_RCV_WQE), is_linked},
        .entries = {get(in, WQ_UMEM_ID), get_long(in, WQ_UMEM_OFFSET)},
        .record = {get(in, WQ_DBR_UMEM_ID), get_long(in, WQ_DBR_ADDR)},
    };
}

static enum status check_rmp(const struct command *command, struct vb_raw_rq_shape shape)
{
    const uint8_t *in = command->in;

    if (get(in, RMP_STATE) != RMP_READY)
        return fail(command, BAD_PARAMETER, "state is %u, and must be %d", get(in, RMP_STATE),
                    RMP_READY);
    if (shape.log_stride < LOG_SEGMENT + shape.has_links)
        return fail(command, BAD_PARAMETER,
                    "log_wq_stride is %u, which leaves no room for a data segment",
                    shape.log_stride);
    return check_field(command, "wq_type", get(in, WQ_TYPE), CYCLIC)
               ?: check_field(command, "wq_signature", get(in, WQ_SIGNATURE), 0)
               ?: check_field(command, "log_wq_stride", shape.log_stride, LOG_LONGEST_RECEIVE)
               ?: check_field(command, "log_wq_sz", shape.log_count, vb_log2_ceil(VB_MAX_SRQ_WR));
}

enum status create_rmp(const struct command *command)
{
    const struct vb_raw_srq_plan plan = plan_rmp(command->in);
    enum status status = check_rmp(command, plan.shape);
    struct ibv_pd *pd = status ? NULL : find_pd(command, get(command->in, WQ_PD));

    if (!pd)
        return status ?: BAD_RESOURCE;

    uint32_t segments =
        (UINT32_C(1) << (plan.shape.log_stride - LOG_SEGMENT)) - plan.shape.has_links;
    struct ibv_srq_init_attr attr = {.attr = {(UINT32_C(1) << plan.shape.log_count) - 1,
                                              VB_MIN(segments, vb_personality()->limits.srq_sge)}};
    struct ibv_srq *srq = ibv_create_srq(pd, &attr);
    struct vb_raw_srq *raw;

    if (!srq)
        return status_of(errno);
    events_listen(command->made, &vb_srq_of(srq)->object);
    attr.attr.srq_limit = get(command->in, LWM);
    status = status_of(vb_raw_srq_open(vb_srq_of(srq), &plan, &raw)
                           ?: ibv_modify_srq(srq, &attr.attr, IBV_SRQ_LIMIT));
    if (status) {
        ibv_destroy_srq(srq);
        return status;
    }
    command->made->srq = srq;
    command->made->number = vb_srq_of(srq)->number;
    return SUCCESS;
}
