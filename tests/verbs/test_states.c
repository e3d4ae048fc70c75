/* The queue pair state machine, cell by cell and attribute by attribute. */
#include <string.h>

#include "support/support.h"

#define ALTERNATE_PATH (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE)
#define ILLEGAL (-1)

static const enum ibv_qp_state states[] = {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS,
                                           IBV_QPS_SQD,   IBV_QPS_SQE,  IBV_QPS_ERR};

/* What each transition allows beyond the attributes that it requires. */
static const struct service {
    const char *name;
    enum ibv_qp_type type;
    int init_to_init;
    int init_to_rtr;
    int to_rts;
    int sqd_to_sqd;
} services[] = {
    {
        "RC",
        IBV_QPT_RC,
        IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS | IBV_QP_ALT_PATH,
        IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER | ALTERNATE_PATH,
        IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_AV | IBV_QP_ACCESS_FLAGS | IBV_QP_TIMEOUT |
            IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MIN_RNR_TIMER | IBV_QP_MAX_QP_RD_ATOMIC |
            IBV_QP_MAX_DEST_RD_ATOMIC | ALTERNATE_PATH,
    },
    {
        "UC",
        IBV_QPT_UC,
        IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS | IBV_QP_ALT_PATH,
        IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | ALTERNATE_PATH,
        /* Linux adds IBV_QP_PORT to a new address vector, and UC cannot change that. */
        IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS | ALTERNATE_PATH,
    },
    {
        "UD",
        IBV_QPT_UD,
        IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
        IBV_QP_PKEY_INDEX | IBV_QP_QKEY,
        IBV_QP_CUR_STATE | IBV_QP_QKEY,
        IBV_QP_PKEY_INDEX | IBV_QP_QKEY,
    },
};

static int optional_mask(const struct service *service, enum ibv_qp_state from,
                         enum ibv_qp_state to)
{
    switch (to) {
    case IBV_QPS_RESET:
        return 0;
    case IBV_QPS_INIT:
        return from == IBV_QPS_RESET ? 0 : from == IBV_QPS_INIT ? service->init_to_init : ILLEGAL;
    case IBV_QPS_RTR:
        return from == IBV_QPS_INIT ? service->init_to_rtr : ILLEGAL;
    case IBV_QPS_RTS:
        return from >= IBV_QPS_RTR && from <= IBV_QPS_SQD ? service->to_rts : ILLEGAL;
    case IBV_QPS_SQD:
        if (from == IBV_QPS_RTS)
            return IBV_QP_EN_SQD_ASYNC_NOTIFY;
        return from == IBV_QPS_SQD ? service->sqd_to_sqd : ILLEGAL;
    case IBV_QPS_ERR:
        return from == IBV_QPS_RESET ? ILLEGAL : 0;
    default:
        return ILLEGAL;
    }
}

/* A QP that is aimed at itself. */
static struct end open_alone(enum ibv_qp_type type)
{
    struct end end = default_end();

    end.init.qp_type = type;
    end.size = KIB;
    end_open(&end);
    end_aim(&end, &end.card);
    return end;
}

static int try_modify(struct end *end, enum ibv_qp_state to, int mask)
{
    end->attr.qp_state = to;
    return ibv_modify_qp(end->qp, &end->attr, mask);
}

static void check_transition(struct end *end, enum ibv_qp_state from, enum ibv_qp_state to,
                             int mask, bool legal)
{
    note("state %d to %d and mask 0x%x", from, to, mask);
    move_qp(end->qp, IBV_QPS_RESET);
    end_raise(end, from < IBV_QPS_RTS ? from : IBV_QPS_RTS);
    if (from > IBV_QPS_RTS)
        move_qp(end->qp, from);
    end->attr.cur_qp_state = from;
    check_equal(try_modify(end, to, mask), legal ? 0 : EINVAL);
    check_equal(qp_state(end->qp), legal ? to : from);
}

static void check_cell(struct end *end, const struct service *service, enum ibv_qp_state from,
                       enum ibv_qp_state to)
{
    int optional = optional_mask(service, from, to);
    int required = to == from + 1 ? required_mask(service->type, to) : IBV_QP_STATE;

    if (optional == ILLEGAL) {
        check_transition(end, from, to, IBV_QP_STATE, false);
        check_transition(end, from, to, required_mask(service->type, to), false);
        return;
    }
    check_transition(end, from, to, required, true);
    check_transition(end, from, to, required | (optional & ~ALTERNATE_PATH), true);
    for (int bit = IBV_QP_CUR_STATE; bit <= IBV_QP_DEST_QPN; bit <<= 1) {
        /* Alternate paths and resizing are capabilities of their own. */
        if (bit & (ALTERNATE_PATH | IBV_QP_CAP))
            continue;
        check_transition(end, from, to, required ^ bit, optional & bit);
    }
}

static void every_transition_with_every_attribute(void)
{
    const struct service *service = case_row();
    struct end end = open_alone(service->type);

    for (size_t from = 0; from < COUNT_OF(states); from++) {
        /* Only a failed send leads there. */
        if (states[from] == IBV_QPS_SQE)
            continue;
        for (size_t to = 0; to < COUNT_OF(states); to++)
            check_cell(&end, service, states[from], states[to]);
    }
}

static void bad_transitions_and_masks_are_explained(void)
{
    struct end end = open_alone(IBV_QPT_RC);
    int mask = required_mask(IBV_QPT_RC, IBV_QPS_RTR);

    check_equal(try_modify(&end, IBV_QPS_RTR, mask), EINVAL);
    expect_explanation(hex(end.qp->qp_num), "RESET", "RTR");
    end_raise(&end, IBV_QPS_INIT);
    check_equal(try_modify(&end, IBV_QPS_RTR, mask & ~(IBV_QP_MIN_RNR_TIMER | IBV_QP_RQ_PSN)),
                EINVAL);
    expect_explanation(hex(end.qp->qp_num), "MIN_RNR_TIMER", "RQ_PSN");
    check_equal(try_modify(&end, IBV_QPS_RTR, mask | IBV_QP_QKEY), EINVAL);
    expect_explanation(hex(end.qp->qp_num), "QKEY");
}

static const struct bad_value {
    const char *name;
    enum ibv_qp_state to;
    size_t offset;
    size_t size;
    uint8_t value;
    const char *word;
} bad_values[] = {
#define BAD_VALUE(to, field, value, word)                                                          \
    {                                                                                              \
#field " " #value, to, offsetof(struct ibv_qp_attr, field),                                \
            sizeof(((struct ibv_qp_attr *)0)->field), value, word                                  \
    }
    BAD_VALUE(IBV_QPS_INIT, port_num, 0, "port"),
    BAD_VALUE(IBV_QPS_INIT, port_num, 99, "port"),
    BAD_VALUE(IBV_QPS_INIT, pkey_index, 200, "pkey|P_Key"),
    BAD_VALUE(IBV_QPS_RTR, ah_attr.port_num, 99, "port"),
    BAD_VALUE(IBV_QPS_RTR, ah_attr.grh.sgid_index, 255, "GID"),
    BAD_VALUE(IBV_QPS_RTR, path_mtu, 0, "MTU"),
    BAD_VALUE(IBV_QPS_RTR, path_mtu, 6, "MTU"),
    BAD_VALUE(IBV_QPS_RTR, max_dest_rd_atomic, 255, "max_dest_rd_atomic"),
    BAD_VALUE(IBV_QPS_RTS, max_rd_atomic, 255, "max_rd_atomic"),
    BAD_VALUE(IBV_QPS_RTS, timeout, 32, "timeout"),
};

static void set_field(struct ibv_qp_attr *attr, const struct bad_value *bad)
{
    void *field = (char *)attr + bad->offset;

    if (bad->size == sizeof(uint8_t))
        *(uint8_t *)field = bad->value;
    else if (bad->size == sizeof(uint16_t))
        *(uint16_t *)field = bad->value;
    else
        *(uint32_t *)field = bad->value;
}

static void bad_values_change_nothing(void)
{
    const struct bad_value *bad = case_row();
    struct end end = open_alone(IBV_QPT_RC);
    struct end spoiled;

    end.attr.ah_attr.is_global = 1;
    end_raise(&end, bad->to - 1);
    spoiled = end;
    set_field(&spoiled.attr, bad);
    check(try_modify(&spoiled, bad->to, required_mask(IBV_QPT_RC, bad->to)) > 0);
    expect_explanation(bad->word, decimal(bad->value));
    check_equal(qp_state(end.qp), bad->to - 1);
    end_raise(&end, IBV_QPS_RTS);
    perform(&end, IBV_WR_RDMA_WRITE, 0);
}

static void ethernet_needs_a_grh(void)
{
    struct end end = open_alone(IBV_QPT_RC);
    bool is_ethernet = query_port(end.context).link_layer == IBV_LINK_LAYER_ETHERNET;

    end.attr.ah_attr.is_global = 0;
    end_raise(&end, IBV_QPS_INIT);
    check_equal(try_modify(&end, IBV_QPS_RTR, required_mask(IBV_QPT_RC, IBV_QPS_RTR)),
                is_ethernet ? EINVAL : 0);
    if (is_ethernet)
        expect_explanation("GRH|is_global");
}

static void query_returns_what_was_set(void)
{
    struct end end = open_alone(IBV_QPT_RC);
    struct ibv_qp_init_attr init;
    struct ibv_qp_attr attr;

    end.attr.max_rd_atomic = 2;
    end.attr.max_dest_rd_atomic = 4;
    end.attr.rq_psn = 0x123456;
    end.attr.sq_psn = 0x654321;
    end_raise(&end, IBV_QPS_RTS);
    check_equal(end.qp->state, IBV_QPS_RTS);
    /* Without IBV_QP_STATE, the state stays. */
    end.attr.min_rnr_timer = 20;
    check_equal(try_modify(&end, IBV_QPS_RESET, IBV_QP_MIN_RNR_TIMER), 0);

    check_equal(ibv_query_qp(end.qp, &attr, 2 * IBV_QP_DEST_QPN - 1, &init), 0);
    check_equal(attr.qp_state, IBV_QPS_RTS);
    check_equal(attr.port_num, PORT);
    check_equal(attr.qp_access_flags & REMOTE_ACCESS, REMOTE_ACCESS);
    check_equal(attr.path_mtu, end.attr.path_mtu);
    check_equal(attr.dest_qp_num, end.qp->qp_num);
    check_equal(attr.rq_psn, 0x123456);
    check_equal(attr.sq_psn, 0x654321);
    check_equal(attr.max_rd_atomic, 2);
    check_equal(attr.max_dest_rd_atomic, 4);
    check_equal(attr.min_rnr_timer, 20);
    check_equal(attr.timeout, end.attr.timeout);
    check_equal(attr.retry_cnt, end.attr.retry_cnt);
    check_equal(attr.rnr_retry, end.attr.rnr_retry);
    check_equal(attr.ah_attr.dlid, end.attr.ah_attr.dlid);
}

/* Many programs pass a whole random number, and adapters keep 24 bits of it. */
static void psns_are_cut_to_24_bits(void)
{
    open_pair();
    initiator->attr.sq_psn = 0x7f000005;
    target->attr.rq_psn = 0x11000005;
    connect_pair();
    check_transfer(IBV_WR_SEND, 8);
}

static void rtr_responds_and_announces_the_first_request(void)
{
    enum ibv_wr_opcode opcode = ((const struct operation *)case_row())->opcode;

    open_pair();
    on (target) {
        end_raise(target, IBV_QPS_RTR);
        expect_no_async_event(target->context);
    }
    on (initiator)
        end_raise(initiator, IBV_QPS_RTS);
    check_transfer(opcode, 8);
    on (target)
        check(expect_async_event(target->context, IBV_EVENT_COMM_EST).element.qp == target->qp);
    check_transfer(opcode, 8);
    on (target) {
        expect_no_async_event(target->context);
        check_equal(qp_state(target->qp), IBV_QPS_RTR);
    }
}

static void rts_announces_nothing(void)
{
    connect_pair();
    check_transfer(IBV_WR_SEND, 8);
    on (target)
        expect_no_async_event(target->context);
}

static void rights_can_change_in_rts(void)
{
    connect_pair();
    check_transfer(IBV_WR_RDMA_WRITE, 8);
    on (target) {
        target->attr.qp_access_flags = IBV_ACCESS_REMOTE_READ;
        check_equal(try_modify(target, IBV_QPS_RTS, IBV_QP_ACCESS_FLAGS), 0);
    }
    check_transfer(IBV_WR_RDMA_READ, 8);
    on (initiator) {
        prepare(initiator, IBV_WR_RDMA_WRITE, 8);
        complete(initiator, IBV_WC_REM_ACCESS_ERR);
    }
}

static void reset_drops_work_without_completions(void)
{
    connect_pair();
    on (initiator) {
        for (uint32_t i = 0; i < initiator->init.cap.max_send_wr; i++)
            post_send(initiator, IBV_WR_SEND, 8);
        post_receive(initiator, 0, 8);
    }
    reconnect_pair();
    on (initiator)
        expect_no_completion(initiator->cq);
    check_transfer(IBV_WR_SEND, 100);
    on (initiator) {
        move_qp(initiator->qp, IBV_QPS_ERR);
        expect_no_completion(initiator->cq);
    }
}

static void reset_qp_can_connect_elsewhere(void)
{
    connect_pair();
    check_transfer(IBV_WR_SEND, 8);
    on (initiator) {
        struct end other = default_end();

        move_qp(initiator->qp, IBV_QPS_RESET);
        connect_ends(initiator, &other);
        fill_pattern(initiator->buffer, 100, 1);
        perform(initiator, IBV_WR_RDMA_WRITE, 100);
        check_pattern(other.buffer, 100, 1);
    }
    on (target)
        check_zeros(target->buffer, 100);
}

static const struct shutdown {
    const char *name;
    enum ibv_qp_state state;
} shutdowns[] = {{"RESET", IBV_QPS_RESET}, {"ERR", IBV_QPS_ERR}};

static void write_until_unanswered(void)
{
    enum ibv_wc_status status;

    fill_pattern(initiator->buffer, initiator->size, 1);
    wait_until((post_send(initiator, IBV_WR_RDMA_WRITE, initiator->size),
                status = next_completion(initiator->cq).status) != IBV_WC_SUCCESS);
    check_equal(status, IBV_WC_RETRY_EXC_ERR);
}

static void leaving_rts_stops_all_access(void)
{
    enum ibv_qp_state state = ((const struct shutdown *)case_row())->state;
    uint64_t random = 1;

    initiator->size = target->size = MIB;
    initiator->attr.timeout = 8;
    initiator->attr.retry_cnt = 0;
    connect_pair();
    for (int round = 0; round < 30; round++) {
        if (is_here(initiator)) {
            write_until_unanswered();
        } else {
            wait_until(((volatile uint8_t *)target->buffer)[0] != 0);
            pause_at_random(&random, 300);
            post_receive(target, 0, 0);
            move_qp(target->qp, state);
            /* The move to error is over when the flush has come. */
            if (state == IBV_QPS_ERR)
                expect_completion(target->cq, IBV_WC_WR_FLUSH_ERR);
            /* From the end, which a write under way reaches last. */
            for (size_t at = MIB; at > 0; at -= KIB)
                explicit_bzero(target->buffer + at - KIB, KIB);
        }
        reconnect_pair();
        on (target)
            check_zeros(target->buffer, MIB);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(every_transition_with_every_attribute, services),
        CASE(bad_transitions_and_masks_are_explained),
        CASE_FOR_EACH(bad_values_change_nothing, bad_values),
        CASE(ethernet_needs_a_grh),
        CASE(query_returns_what_was_set),
        CASE(psns_are_cut_to_24_bits),
        CASE_FOR_EACH(rtr_responds_and_announces_the_first_request, rc_operations),
        PAIR_CASE(rts_announces_nothing),
        PAIR_CASE(rights_can_change_in_rts),
        PAIR_CASE(reset_drops_work_without_completions),
        PAIR_CASE(reset_qp_can_connect_elsewhere),
        CASE_FOR_EACH(leaving_rts_stops_all_access, shutdowns),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
