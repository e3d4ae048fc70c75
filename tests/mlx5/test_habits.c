/* Where a ConnectX, its driver or its provider goes its own way. */
#include <stdlib.h>

#include "fixture.h"

#define FLUSH_SYNDROME 0xf9

static const struct state {
    const char *name;
    enum ibv_qp_state state;
} early_states[] = {{"RESET", IBV_QPS_RESET}, {"INIT", IBV_QPS_INIT}, {"RTR", IBV_QPS_RTR}};

static void send_before_rts_is_dropped(void)
{
    const struct state *row = case_row();

    open_pair();
    on (initiator) {
        end_raise(initiator, row->state);
        fill_pattern(initiator->buffer, 8, 1);
        post_send(initiator, IBV_WR_RDMA_WRITE, 8);
        expect_explanation("dropped", row->name, "RTS");
    }
    connect_pair();
    on (initiator)
        perform(initiator, IBV_WR_RDMA_WRITE, 0);
    on (target)
        check_zeros(target->buffer, 8);
}

static void receive_in_reset_is_kept(void)
{
    open_pair();
    on (target) {
        post_receive(target, 0, 8);
        expect_explanation("receive", "RESET");
    }
    connect_pair();
    on (initiator)
        perform(initiator, IBV_WR_SEND, 8);
    on (target)
        expect_id(target->cq, IBV_WC_SUCCESS, target->last_id);
}

static void checker_refuses_early_posts(void)
{
    struct end end = default_end();

    setenv("VERBATIM_CHECK", "1", true);
    end_open(&end);
    prepare(&end, IBV_WR_SEND, 8);
    check_equal(try_post(&end), EINVAL);
    check_equal(try_post_receive(&end, end.sges, 1), EINVAL);
}

static void extended_qp_refuses_early_posts(void)
{
    struct end end = default_end();

    end.send_ops = RC_SEND_OPS;
    end_open(&end);
    prepare(&end, IBV_WR_SEND, 8);
    check_equal(try_post(&end), EINVAL);
    check_equal(try_post_receive(&end, end.sges, 1), EINVAL);
}

static const struct foreign {
    const char *name;
    enum ibv_qp_type type;
    enum ibv_wr_opcode opcode;
} foreigners[] = {
    {"WRITE on UD", IBV_QPT_UD, IBV_WR_RDMA_WRITE},
    {"READ on UD", IBV_QPT_UD, IBV_WR_RDMA_READ},
    {"atomic on UD", IBV_QPT_UD, IBV_WR_ATOMIC_FETCH_AND_ADD},
    {"LOCAL INVALIDATE on UD", IBV_QPT_UD, IBV_WR_LOCAL_INV},
    {"READ on UC", IBV_QPT_UC, IBV_WR_RDMA_READ},
    {"atomic on UC", IBV_QPT_UC, IBV_WR_ATOMIC_CMP_AND_SWP},
};

static void foreign_opcode_fails_in_its_completion(void)
{
    const struct foreign *row = case_row();

    initiator->init.qp_type = target->init.qp_type = row->type;
    connect_pair();
    on (initiator) {
        prepare(initiator, (enum ibv_wr_opcode)100, 8);
        check_equal(try_post(initiator), EINVAL);
        prepare(initiator, row->opcode, 8);
        /* On UD this overwrites the address handle, which must then be left alone. */
        redirect(initiator, 1, initiator->remote.rkey);
        complete(initiator, IBV_WC_LOC_QP_OP_ERR);
        expect_explanation("no such operation");
        check_equal(qp_state(initiator->qp), IBV_QPS_SQE);
    }
}

static void datagram_over_the_mtu_fails(void)
{
    initiator->init.qp_type = target->init.qp_type = IBV_QPT_UD;
    connect_pair();
    on (initiator) {
        perform(initiator, IBV_WR_SEND, 4096);
        prepare(initiator, IBV_WR_SEND, 4097);
        complete(initiator, IBV_WC_LOC_LEN_ERR);
        expect_explanation("4097", "MTU");
    }
}

static void bad_invalidation_gets_no_nak(void)
{
    initiator->attr.timeout = 8;
    initiator->attr.retry_cnt = 1;
    connect_pair();
    on (target)
        post_receive(target, 0, 8);
    on (initiator) {
        prepare(initiator, IBV_WR_SEND_WITH_INV, 8)->invalidate_rkey = initiator->remote.rkey;
        complete(initiator, IBV_WC_RETRY_EXC_ERR);
    }
    on (target)
        expect_id(target->cq, IBV_WC_MW_BIND_ERR, target->last_id);
}

static void spoil_rkey(void)
{
    initiator->wr.wr.rdma.rkey ^= 1;
}

static void spoil_lkey(void)
{
    initiator->sges[0].lkey ^= 1;
}

static void lengthen(void)
{
    initiator->sges[0].length++;
}

/* The target has one receive of 8 bytes. */
static void use_up_receive(void)
{
    complete(initiator, IBV_WC_SUCCESS);
}

static const struct failure {
    const char *name;
    enum ibv_wr_opcode opcode;
    void (*spoil)(void);
    enum ibv_wc_status status;
    uint32_t syndrome;
    enum ibv_wc_status receive_status; /* SUCCESS if the receive does not fail */
    uint32_t receive_syndrome;
} failures[] = {
    {"a bad rkey", IBV_WR_RDMA_READ, spoil_rkey, IBV_WC_REM_ACCESS_ERR, 0x88, IBV_WC_WR_FLUSH_ERR,
     FLUSH_SYNDROME},
    {"a bad lkey", IBV_WR_SEND, spoil_lkey, IBV_WC_LOC_PROT_ERR, 0x52},
    {"a small receive", IBV_WR_SEND, lengthen, IBV_WC_REM_INV_REQ_ERR, 0x8a, IBV_WC_LOC_LEN_ERR,
     0xd7},
    {"no receive", IBV_WR_SEND, use_up_receive, IBV_WC_RNR_RETRY_EXC_ERR, 0x87},
};

static void check_failure(struct ibv_wc wc, uint32_t syndrome)
{
    check_equal(wc.vendor_err, syndrome);
    check(wc.opcode > IBV_WC_TSO && !(wc.opcode & IBV_WC_RECV));
}

static void failure_has_a_syndrome_and_no_opcode(void)
{
    const struct failure *failure = case_row();

    initiator->attr.rnr_retry = 0;
    connect_pair();
    on (target)
        post_receive(target, 0, 8);
    on (initiator) {
        prepare(initiator, failure->opcode, 8);
        failure->spoil();
        check_failure(complete(initiator, failure->status), failure->syndrome);
        check_failure(complete(initiator, IBV_WC_WR_FLUSH_ERR), FLUSH_SYNDROME);
    }
    on (target) {
        if (failure->receive_status)
            check_failure(expect_completion(target->cq, failure->receive_status),
                          failure->receive_syndrome);
    }
}

static void silent_peer_has_a_syndrome(void)
{
    initiator->attr.timeout = 8;
    initiator->attr.retry_cnt = 0;
    connect_pair();
    on (target)
        move_qp(target->qp, IBV_QPS_ERR);
    on (initiator) {
        prepare(initiator, IBV_WR_RDMA_READ, 8);
        check_failure(complete(initiator, IBV_WC_RETRY_EXC_ERR), 0x81);
    }
}

static void checker_still_makes_the_opcode_mislead(void)
{
    struct end end = default_end();

    setenv("VERBATIM_CHECK", "1", true);
    end_open(&end);
    end_raise(&end, IBV_QPS_INIT);
    post_receive(&end, 0, 8);
    move_qp(end.qp, IBV_QPS_ERR);
    check_failure(expect_completion(end.cq, IBV_WC_WR_FLUSH_ERR), FLUSH_SYNDROME);
}

static void read_depths_are_rounded_up(void)
{
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init;

    initiator->attr.max_rd_atomic = 0;
    initiator->attr.max_dest_rd_atomic = 5;
    connect_pair();
    on (initiator) {
        perform(initiator, IBV_WR_RDMA_READ, 8);
        check_equal(ibv_query_qp(initiator->qp, &attr, IBV_QP_MAX_QP_RD_ATOMIC, &init), 0);
        check_equal(attr.max_rd_atomic, 1);
        check_equal(attr.max_dest_rd_atomic, 8);
    }
}

static void there_is_no_sqd(void)
{
    connect_pair();
    on (initiator) {
        check_equal(try_modify(initiator, IBV_QPS_SQD, 0), EINVAL);
        expect_explanation("SQD");
        perform(initiator, IBV_WR_RDMA_WRITE, 8);
    }
}

static int destroy_window(void *mw)
{
    return ibv_dealloc_mw(mw);
}

static void provider_checks_some_binds(void)
{
    initiator->access |= IBV_ACCESS_MW_BIND;
    connect_pair();
    on (initiator) {
        struct ibv_mw *mw = keep(ibv_alloc_mw(initiator->pd, IBV_MW_TYPE_1), destroy_window);
        struct ibv_mw_bind bind = {
            .bind_info = {initiator->mr, initiator->card.address, 8, IBV_ACCESS_ZERO_BASED}};

        check_equal(ibv_bind_mw(initiator->qp, mw, &bind), EINVAL);
        bind.bind_info.mw_access_flags = IBV_ACCESS_REMOTE_READ;
        bind.bind_info.length = (UINT64_C(1) << 31) + 1;
        check_equal(ibv_bind_mw(initiator->qp, mw, &bind), EOPNOTSUPP);
        bind.bind_info.length = 8;
        bind.bind_info.mr = keep_mr(ibv_alloc_null_mr(initiator->pd));
        check_equal(ibv_bind_mw(initiator->qp, mw, &bind), EOPNOTSUPP);
        perform(initiator, IBV_WR_RDMA_WRITE, 8);
    }
}

static void provider_has_errnos_of_its_own(void)
{
    struct end end = default_end();
    struct ibv_cq_init_attr_ex cq = {
        .cqe = 1, .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS, .flags = 1 << 20};
    struct ibv_recv_wr wr = {0};
    struct ibv_recv_wr *bad;

    end_open_device(&end);
    check_refused(ibv_create_cq_ex(end.context, &cq), EINVAL);
    end.init.srq = keep_srq(ibv_create_srq(end.pd, &(struct ibv_srq_init_attr){.attr = {4, 1}}));
    end_open(&end);
    end_raise(&end, IBV_QPS_INIT);
    check_equal(ibv_post_recv(end.qp, &wr, &bad), ENOMEM);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(send_before_rts_is_dropped, early_states),
        CASE(receive_in_reset_is_kept),
        CASE(checker_refuses_early_posts),
        CASE(extended_qp_refuses_early_posts),
        CASE_FOR_EACH(foreign_opcode_fails_in_its_completion, foreigners),
        CASE(datagram_over_the_mtu_fails),
        CASE(bad_invalidation_gets_no_nak),
        CASE_FOR_EACH(failure_has_a_syndrome_and_no_opcode, failures),
        CASE(silent_peer_has_a_syndrome),
        CASE(checker_still_makes_the_opcode_mislead),
        CASE(read_depths_are_rounded_up),
        CASE(there_is_no_sqd),
        CASE(provider_checks_some_binds),
        CASE(provider_has_errnos_of_its_own),
    };

    return run_mlx5_cases(argc, argv, cases, COUNT_OF(cases));
}
