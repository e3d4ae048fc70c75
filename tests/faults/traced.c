/*
 * Traffic of each kind, for test_trace.py. Each case prints the numbers that its packets must have.
 */
#include <inttypes.h>
#include <stdio.h>

#include "support/support.h"

static void print_numbers(void)
{
    on (initiator) {
        printf("numbers: %u %u %" PRIu64 " %u %u\n", initiator->card.qp_num, target->card.qp_num,
               target->card.address, target->card.rkey, initiator->card.psn);
        fflush(stdout);
    }
}

static void exchange(enum ibv_wr_opcode opcode, size_t length)
{
    on (target) {
        if (consumes_receive(opcode))
            post_receive(target, 0, GRH_SIZE + length);
    }
    on (initiator) {
        fill_pattern(initiator->buffer, length, 1);
        prepare(initiator, opcode, length);
        if (is_atomic(opcode)) {
            initiator->wr.wr.atomic.compare_add = 5;
            initiator->wr.wr.atomic.swap = 6;
        }
        complete(initiator, IBV_WC_SUCCESS);
    }
    on (target) {
        if (consumes_receive(opcode))
            expect_completion(target->cq, IBV_WC_SUCCESS);
    }
}

static void reliable(void)
{
    initiator->attr.rnr_retry = 0;
    connect_pair();
    print_numbers();
    exchange(IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
    exchange(IBV_WR_ATOMIC_CMP_AND_SWP, 8);
    exchange(IBV_WR_SEND_WITH_IMM, 2 * KIB + 1);
    exchange(IBV_WR_RDMA_WRITE_WITH_IMM, 0);
    exchange(IBV_WR_RDMA_WRITE, 2 * KIB);
    exchange(IBV_WR_RDMA_READ, 3 * KIB);
    on (initiator) {
        prepare(initiator, IBV_WR_SEND, 64);
        complete(initiator, IBV_WC_RNR_RETRY_EXC_ERR);
    }
    reconnect_pair();
    on (initiator) {
        prepare(initiator, IBV_WR_RDMA_WRITE, 8)->wr.rdma.rkey++;
        complete(initiator, IBV_WC_REM_ACCESS_ERR);
    }
}

static void unreliable(enum ibv_qp_type type)
{
    initiator->init.qp_type = target->init.qp_type = type;
    connect_pair();
    print_numbers();
    exchange(IBV_WR_SEND_WITH_IMM, 100);
    exchange(IBV_WR_SEND, 2 * KIB);
}

static void uc(void)
{
    unreliable(IBV_QPT_UC);
}

static void ud(void)
{
    unreliable(IBV_QPT_UD);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {CASE(reliable), CASE(uc), CASE(ud)};

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
