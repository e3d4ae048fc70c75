/* Unreliable connections: what cannot be delivered is dropped, and the sender is none the wiser. */
#include "support/support.h"

static void open_uc_pair(void)
{
    initiator->init.qp_type = target->init.qp_type = IBV_QPT_UC;
    open_pair();
}

static void connect_uc_pair(void)
{
    open_uc_pair();
    connect_pair();
}

static void sends_and_writes_arrive(void)
{
    static const size_t sizes[] = {0, 1, 64, 1023, 1024, 1025, 4097, 70000};

    initiator->size = target->size = 128 * KIB;
    connect_uc_pair();
    for (size_t size = 0; size < COUNT_OF(sizes); size++) {
        for (size_t i = 0; rc_operations[i].opcode != IBV_WR_RDMA_READ; i++)
            check_transfer(rc_operations[i].opcode, sizes[size], 3, 5);
    }
    expect_silence();
}

static const struct operation fetches[] = {
    {"READ", IBV_WR_RDMA_READ},
    {"fetch and add", IBV_WR_ATOMIC_FETCH_AND_ADD},
};

static void reads_and_atomics_are_not_offered(void)
{
    connect_uc_pair();
    on (initiator) {
        prepare(initiator, ((const struct operation *)case_row())->opcode, 8);

        int error = try_post(initiator);

        /* The specification allows either time. */
        if (error)
            check_equal(error, EINVAL);
        else
            expect_completion(initiator->cq, IBV_WC_LOC_QP_OP_ERR);
        expect_explanation(hex(initiator->qp->qp_num), "UC");
    }
}

static void message_without_a_receive_is_dropped(void)
{
    connect_uc_pair();
    on (initiator)
        perform(initiator, IBV_WR_SEND, 5000);
    on (target) {
        expect_explanation(hex(target->qp->qp_num), "receive");
        expect_no_completion(target->cq);
    }
    check_transfer(IBV_WR_SEND, 100);
}

static void forbidden_write_is_dropped(void)
{
    connect_uc_pair();
    on (initiator) {
        fill_pattern(initiator->buffer, 16, 1);
        prepare(initiator, IBV_WR_RDMA_WRITE, 16)->wr.rdma.remote_addr += target->size - 8;
        complete(initiator, IBV_WC_SUCCESS);
        expect_explanation(hex(target->card.rkey), decimal(target->size));
        fill_pattern(initiator->buffer, 100, 1);
        perform(initiator, IBV_WR_RDMA_WRITE, 100);
    }
    on (target) {
        wait_until(((volatile uint8_t *)target->buffer)[99] != 0);
        check_zeros(target->buffer + 100, target->size - 100);
        check_equal(qp_state(target->qp), IBV_QPS_RTS);
    }
}

static void receive_too_small_fails_only_the_receiver(void)
{
    connect_uc_pair();
    on (target)
        post_receive(target, 0, 4);
    on (initiator)
        perform(initiator, IBV_WR_SEND, 8);
    on (target)
        expect_id(target->cq, IBV_WC_LOC_LEN_ERR, target->last_id);
    on (initiator)
        check_equal(qp_state(initiator->qp), IBV_QPS_RTS);
}

static void responder_adopts_any_psn(void)
{
    open_uc_pair();
    initiator->attr.sq_psn = 5000;
    connect_pair();
    check_transfer(IBV_WR_SEND, 3000);
}

static void sends_to_a_dead_peer_succeed(void)
{
    connect_uc_pair();
    check_transfer(IBV_WR_SEND, 8);
    on (initiator) {
        kill_target();
        for (int i = 0; i < 200; i++)
            perform(initiator, i % 2 ? IBV_WR_SEND : IBV_WR_RDMA_WRITE, 20000);
    }
}

static void rc_does_not_talk_to_uc(void)
{
    initiator->attr.timeout = 8;
    target->init.qp_type = IBV_QPT_UC;
    connect_pair();
    on (initiator) {
        fill_pattern(initiator->buffer, 8, 1);
        prepare(initiator, IBV_WR_RDMA_WRITE, 8);
        complete(initiator, IBV_WC_RETRY_EXC_ERR);
        expect_explanation(hex(target->card.qp_num), "UC");
    }
    on (target)
        check_zeros(target->buffer, 8);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        PAIR_CASE(sends_and_writes_arrive),
        CASE_FOR_EACH(reads_and_atomics_are_not_offered, fetches),
        PAIR_CASE(message_without_a_receive_is_dropped),
        PAIR_CASE(forbidden_write_is_dropped),
        PAIR_CASE(receive_too_small_fails_only_the_receiver),
        PAIR_CASE(responder_adopts_any_psn),
        CASE(sends_to_a_dead_peer_succeed),
        CASE(rc_does_not_talk_to_uc),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
