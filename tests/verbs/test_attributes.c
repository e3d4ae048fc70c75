/*
 * The effects of those attributes of ibv_modify_qp that no other topic covers. docs/support.md says
 * where each of the others is tested.
 */
#include <stdlib.h>

#include "support/support.h"

#define PSN_MASK 0xffffff
#define SERVICE_LEVEL 5

static struct ibv_qp_attr attributes_of(const struct end *end)
{
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init;

    check_equal(ibv_query_qp(end->qp, &attr, IBV_QP_SQ_PSN | IBV_QP_PORT, &init), 0);
    return attr;
}

static const struct depth {
    const char *name;
    enum ibv_wr_opcode opcode;
    uint8_t max_rd_atomic;
} depths[] = {
    {"1 READ", IBV_WR_RDMA_READ, 1},
    {"3 READs", IBV_WR_RDMA_READ, 3},
    {"2 atomics", IBV_WR_ATOMIC_FETCH_AND_ADD, 2},
};

/* The PSN shows how many have left, while a stopped target answers none. */
static void max_rd_atomic_holds_back_the_rest(void)
{
    const struct depth *depth = case_row();
    const uint32_t count = 6;

    setenv("VERBATIM_ROUTE", "message", true);
    require_verbatim("an adapter answers for a process that is stopped");
    initiator->attr.max_rd_atomic = depth->max_rd_atomic;
    connect_pair();
    on (initiator) {
        perform(initiator, depth->opcode, 8);
        stop_child(target_process());

        uint32_t first = attributes_of(initiator).sq_psn;

        for (uint32_t i = 0; i < count; i++)
            post_send(initiator, depth->opcode, 8);
        post_send(initiator, IBV_WR_RDMA_WRITE, 8);
        check_equal((attributes_of(initiator).sq_psn - first) & PSN_MASK, depth->max_rd_atomic);
        resume_child(target_process());
        for (uint32_t i = 0; i <= count; i++)
            expect_id(initiator->cq, IBV_WC_SUCCESS, initiator->last_id - count + i);
    }
}

static void max_rd_atomic_of_0_allows_none(void)
{
    const struct depth *depth = case_row();

    require_verbatim("some adapters take 0 for 1, and others wait for ever");
    initiator->attr.max_rd_atomic = 0;
    connect_pair();
    on (initiator) {
        perform(initiator, IBV_WR_RDMA_WRITE, 8);
        prepare(initiator, depth->opcode, 8);
        complete(initiator, IBV_WC_LOC_QP_OP_ERR);
        expect_explanation("max_rd_atomic", "0");
    }
}

static void path_mtu_decides_the_packets(void)
{
    require_verbatim("few adapters report the PSN that they have reached");
    initiator->attr.path_mtu = target->attr.path_mtu = IBV_MTU_256;
    connect_pair();
    on (initiator) {
        perform(initiator, IBV_WR_RDMA_WRITE, 1025);
        check_equal((attributes_of(initiator).sq_psn - initiator->card.psn) & PSN_MASK, 5);
    }
}

static void unequal_path_mtus_fail_long_messages(void)
{
    require_verbatim("devices differ in which packets they refuse");
    initiator->attr.path_mtu = IBV_MTU_512;
    target->attr.path_mtu = IBV_MTU_256;
    connect_pair();
    on (initiator) {
        perform(initiator, IBV_WR_RDMA_WRITE, 256);
        prepare(initiator, IBV_WR_RDMA_WRITE, 257);
        complete(initiator, IBV_WC_REM_INV_REQ_ERR);
        expect_relayed_explanation("path_mtu", "512", "256");
    }
}

static void service_level_shows_in_completions(void)
{
    require_verbatim("the field is promised only for UD");
    open_pair();
    initiator->attr.ah_attr.sl = target->attr.ah_attr.sl = SERVICE_LEVEL;
    connect_pair();
    on (target)
        post_receive(target, 0, 8);
    on (initiator)
        perform(initiator, IBV_WR_SEND, 8);
    on (target)
        check_equal(expect_completion(target->cq, IBV_WC_SUCCESS).sl, SERVICE_LEVEL);
}

static struct end open_in_rts(void)
{
    struct end end = default_end();

    end.size = KIB;
    end_open(&end);
    end_aim(&end, &end.card);
    end_raise(&end, IBV_QPS_RTS);
    return end;
}

static void cur_qp_state_must_be_true(void)
{
    require_verbatim("drivers believe it");

    struct end end = open_in_rts();

    end.attr.cur_qp_state = IBV_QPS_SQD;
    check_equal(ibv_modify_qp(end.qp, &end.attr, IBV_QP_STATE | IBV_QP_CUR_STATE), EINVAL);
    expect_explanation("cur_qp_state", "SQD", "RTS");
}

static void new_address_vector_brings_its_port(void)
{
    setenv("VERBATIM_PORTS", "2", true);
    require_verbatim("it needs two ports, and SQD");

    struct end end = open_in_rts();

    move_qp(end.qp, IBV_QPS_SQD);
    end.attr.ah_attr.port_num = 2;
    check_equal(ibv_modify_qp(end.qp, &end.attr, IBV_QP_AV | IBV_QP_PORT), EINVAL);
    check_equal(ibv_modify_qp(end.qp, &end.attr, IBV_QP_AV), 0);
    check_equal(attributes_of(&end).port_num, 2);
}

static const struct link_layer {
    const char *name;
    int error;
} link_layers[] = {{"ib", EOPNOTSUPP}, {"roce", EINVAL}};

static void there_is_no_alternate_path(void)
{
    const struct link_layer *link_layer = case_row();

    setenv("VERBATIM_DEVICE", link_layer->name, true);
    require_verbatim("InfiniBand adapters have them");
    require_frames("the link layer is always Ethernet");

    struct end end = open_in_rts();

    end.attr.alt_ah_attr = end.attr.ah_attr;
    end.attr.alt_port_num = PORT;
    check_equal(ibv_modify_qp(end.qp, &end.attr, IBV_QP_ALT_PATH), link_layer->error);
    end.attr.path_mig_state = IBV_MIG_REARM;
    check_equal(ibv_modify_qp(end.qp, &end.attr, IBV_QP_PATH_MIG_STATE), EOPNOTSUPP);
    end.attr.path_mig_state = IBV_MIG_MIGRATED;
    check_equal(ibv_modify_qp(end.qp, &end.attr, IBV_QP_PATH_MIG_STATE), 0);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(max_rd_atomic_holds_back_the_rest, depths),
        CASE_FOR_EACH(max_rd_atomic_of_0_allows_none, depths),
        CASE(path_mtu_decides_the_packets),
        CASE(unequal_path_mtus_fail_long_messages),
        CASE(service_level_shows_in_completions),
        CASE(cur_qp_state_must_be_true),
        CASE(new_address_vector_brings_its_port),
        CASE_FOR_EACH(there_is_no_alternate_path, link_layers),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
