/* What the queues accept and refuse: depth, signalling, lists and inline data. */
#include <string.h>

#include "support/support.h"

#define INLINE_SIZE 256

/* Adapters differ in which of the two they give for a request that does not fit its slot. */
static void check_too_big(int error)
{
    check(error == EINVAL || error == ENOMEM);
}

static int try_unsignalled_write(struct end *end)
{
    prepare(end, IBV_WR_RDMA_WRITE, 8)->send_flags = 0;
    return try_post(end);
}

static void only_signalled_requests_complete(void)
{
    connect_pair();
    on (initiator) {
        /* Several times round the queue. */
        for (int round = 0; round < 40; round++) {
            for (int i = 0; i < 9; i++)
                check_equal(try_unsignalled_write(initiator), 0);
            perform(initiator, IBV_WR_RDMA_WRITE, 8);
        }
        expect_no_completion(initiator->cq);
    }
}

static void sq_sig_all_signals_everything(void)
{
    initiator->init.sq_sig_all = 1;
    connect_pair();
    on (initiator) {
        check_equal(try_unsignalled_write(initiator), 0);
        expect_id(initiator->cq, IBV_WC_SUCCESS, initiator->last_id);
    }
}

static void never_signalling_fills_the_queue(void)
{
    connect_pair();
    on (initiator) {
        uint32_t depth = initiator->init.cap.max_send_wr;

        for (uint32_t i = 0; i < depth; i++)
            check_equal(try_unsignalled_write(initiator), 0);
        expect_no_completion(initiator->cq);
        check_equal(try_unsignalled_write(initiator), ENOMEM);
        expect_explanation(hex(initiator->qp->qp_num), "full", decimal(depth), "signal");
    }
}

static void slots_are_freed_by_polling(void)
{
    connect_pair();
    on (initiator) {
        uint32_t depth = initiator->init.cap.max_send_wr;

        check_equal(try_unsignalled_write(initiator), 0);
        check_equal(try_unsignalled_write(initiator), 0);
        for (uint32_t i = 2; i < depth; i++)
            post_send(initiator, IBV_WR_RDMA_WRITE, 8);
        expect_no_async_event(initiator->context);
        check_equal(try_unsignalled_write(initiator), ENOMEM);

        expect_id(initiator->cq, IBV_WC_SUCCESS, 3);
        for (int i = 0; i < 3; i++)
            check_equal(try_unsignalled_write(initiator), 0);
        check_equal(try_unsignalled_write(initiator), ENOMEM);
    }
}

static void receive_queue_fills(void)
{
    uint64_t first = target->last_id + 1;

    connect_pair();
    on (target) {
        for (uint32_t i = 0; i < target->init.cap.max_recv_wr; i++)
            post_receive(target, 0, 8);
        check_equal(try_post_receive(target, NULL, 0), ENOMEM);
        expect_explanation(hex(target->qp->qp_num), "full", decimal(target->init.cap.max_recv_wr));
    }
    on (initiator)
        perform(initiator, IBV_WR_SEND, 8);
    on (target) {
        expect_id(target->cq, IBV_WC_SUCCESS, first);
        post_receive(target, 0, 8);
        check_equal(try_post_receive(target, NULL, 0), ENOMEM);
    }
}

static void queues_of_one_slot_work(void)
{
    initiator->init.cap = (struct ibv_qp_cap){.max_send_wr = 1, .max_send_sge = 1};
    target->init.cap = (struct ibv_qp_cap){.max_recv_wr = 1, .max_recv_sge = 1};
    initiator->cq_size = target->cq_size = 1;
    connect_pair();
    for (size_t length = 1; length < 20000; length *= 3)
        check_transfer(IBV_WR_SEND, length);
}

static void receives_are_refused_in_reset(void)
{
    open_pair();
    on (target) {
        check_equal(try_post_receive(target, NULL, 0), EINVAL);
        expect_explanation(hex(target->qp->qp_num), "RESET");
        end_raise(target, IBV_QPS_INIT);
        post_receive(target, 0, 8);
    }
    connect_pair();
    on (initiator)
        perform(initiator, IBV_WR_SEND, 8);
    on (target)
        expect_id(target->cq, IBV_WC_SUCCESS, target->last_id);
}

static const struct early_state {
    const char *name;
    enum ibv_qp_state state;
} early_states[] = {{"RESET", IBV_QPS_RESET}, {"INIT", IBV_QPS_INIT}, {"RTR", IBV_QPS_RTR}};

static void sends_are_refused_before_rts(void)
{
    const struct early_state *early = case_row();

    open_pair();
    on (initiator) {
        end_raise(initiator, early->state);
        prepare(initiator, IBV_WR_RDMA_WRITE, 8);
        check_equal(try_post(initiator), EINVAL);
        expect_explanation(hex(initiator->qp->qp_num), early->name);
    }
    connect_pair();
    check_transfer(IBV_WR_SEND, 8);
}

static void too_many_pieces_are_refused(void)
{
    struct ibv_sge sges[64];

    initiator->init.cap.max_send_sge = initiator->init.cap.max_recv_sge = 3;
    connect_pair();
    on (initiator) {
        struct ibv_qp_cap cap = initiator->init.cap;

        for (size_t i = 0; i < COUNT_OF(sges); i++)
            sges[i] = sge_at(initiator, i, 1);
        prepare(initiator, IBV_WR_RDMA_WRITE, 8)->sg_list = sges;
        initiator->wr.num_sge = (int)cap.max_send_sge + 1;
        check_too_big(try_post(initiator));
        expect_explanation("SGE", decimal(cap.max_send_sge + 1), decimal(cap.max_send_sge));
        check_too_big(try_post_receive(initiator, sges, (int)cap.max_recv_sge + 1));

        initiator->wr.num_sge = -1;
        check_too_big(try_post(initiator));
        check_too_big(try_post_receive(initiator, sges, -1));
    }
    check_transfer(IBV_WR_SEND, 8);
}

static void unknown_opcodes_are_refused(void)
{
    static const int opcodes[] = {IBV_WR_TSO, 100, -1};

    require_verbatim("some adapters find out only when they execute the request");
    connect_pair();
    on (initiator) {
        for (size_t i = 0; i < COUNT_OF(opcodes); i++) {
            prepare(initiator, (enum ibv_wr_opcode)opcodes[i], 8);

            int error = try_post(initiator);

            check(error == EINVAL || error == EOPNOTSUPP);
        }
    }
    check_transfer(IBV_WR_SEND, 8);
}

static void lists_stop_at_the_first_bad_request(void)
{
    connect_pair();
    on (target) {
        struct ibv_recv_wr wrs[] = {{.wr_id = 1, .next = &wrs[1]},
                                    {.wr_id = 2, .next = &wrs[2]},
                                    {.wr_id = 3, .next = &wrs[3], .num_sge = 1000},
                                    {.wr_id = 4}};
        struct ibv_recv_wr *bad = NULL;

        check_too_big(ibv_post_recv(target->qp, wrs, &bad));
        check(bad == &wrs[2]);
    }
    on (initiator) {
        struct ibv_send_wr wrs[4];
        struct ibv_send_wr *bad = NULL;

        for (size_t i = 0; i < COUNT_OF(wrs); i++) {
            wrs[i] = *prepare(initiator, IBV_WR_SEND, 0);
            wrs[i].next = i + 1 < COUNT_OF(wrs) ? &wrs[i + 1] : NULL;
        }
        wrs[2].num_sge = 1000;
        check_too_big(ibv_post_send(initiator->qp, wrs, &bad));
        check(bad == &wrs[2]);
        expect_id(initiator->cq, IBV_WC_SUCCESS, 1);
        expect_id(initiator->cq, IBV_WC_SUCCESS, 2);
        expect_no_completion(initiator->cq);
    }
    on (target) {
        expect_id(target->cq, IBV_WC_SUCCESS, 1);
        expect_id(target->cq, IBV_WC_SUCCESS, 2);
        move_qp(target->qp, IBV_QPS_ERR);
        expect_no_completion(target->cq);
    }
}

static void inline_data_of_every_size(void)
{
    initiator->init.cap.max_inline_data = INLINE_SIZE;
    connect_pair();
    for (size_t length = 0; length <= INLINE_SIZE; length++) {
        check_transfer(length % 2 ? IBV_WR_SEND : IBV_WR_SEND_WITH_IMM, length, 3, 5,
                       IBV_SEND_INLINE);
        check_transfer(length % 2 ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE, length, 0, 4000,
                       IBV_SEND_INLINE);
    }
}

/* The send has to wait for a receive, long after the caller has reused everything it passed. */
static void inline_data_is_copied_at_once_and_needs_no_key(void)
{
    uint8_t bytes[INLINE_SIZE];

    initiator->init.cap.max_inline_data = INLINE_SIZE;
    initiator->init.cap.max_send_sge = 2;
    connect_pair();
    on (initiator) {
        fill_pattern(bytes, sizeof(bytes), 1);
        prepare(initiator, IBV_WR_SEND, 0)->send_flags |= IBV_SEND_INLINE;
        initiator->wr.num_sge = 2;
        initiator->sges[0] = (struct ibv_sge){(uintptr_t)bytes, 99, 0xbad};
        initiator->sges[1] = (struct ibv_sge){(uintptr_t)bytes + 99, INLINE_SIZE - 99, 0};
        post(initiator);
        explicit_bzero(bytes, sizeof(bytes));
        memset(initiator->sges, 0, sizeof(initiator->sges));
        memset(&initiator->wr, 0, sizeof(initiator->wr));
    }
    on (target) {
        post_receive(target, 0, KIB);
        check_equal(expect_completion(target->cq, IBV_WC_SUCCESS).byte_len, INLINE_SIZE);
        check_pattern(target->buffer, INLINE_SIZE, 1);
    }
}

static int try_inline_pieces(uint32_t first, uint32_t second)
{
    prepare(initiator, IBV_WR_RDMA_WRITE, first)->send_flags |= IBV_SEND_INLINE;
    initiator->sges[1] = sge_at(initiator, 0, second);
    initiator->wr.num_sge = 2;
    return try_post(initiator);
}

static void too_much_inline_data_is_refused(void)
{
    initiator->init.cap.max_inline_data = 64;
    initiator->init.cap.max_send_sge = 2;
    connect_pair();
    on (initiator) {
        uint32_t most = initiator->init.cap.max_inline_data;

        check_too_big(try_inline_pieces(most, 1));
        expect_explanation("inline", decimal(most + 1), decimal(most));
        check_too_big(try_inline_pieces(most + 1, 0));
        /* Sums that wrap to 8 and to 0. */
        check_too_big(try_inline_pieces(16, UINT32_MAX - 7));
        check_too_big(try_inline_pieces(UINT32_C(1) << 31, UINT32_C(1) << 31));
    }
    check_transfer(IBV_WR_SEND, 64, .flags = IBV_SEND_INLINE);
}

static void ids_keep_all_their_bits(void)
{
    initiator->last_id = UINT64_MAX - 2;
    target->last_id = UINT64_MAX - 1;
    connect_pair();
    for (int i = 0; i < 3; i++)
        check_transfer(IBV_WR_SEND, 8);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        PAIR_CASE(only_signalled_requests_complete),
        PAIR_CASE(sq_sig_all_signals_everything),
        PAIR_CASE(never_signalling_fills_the_queue),
        PAIR_CASE(slots_are_freed_by_polling),
        PAIR_CASE(receive_queue_fills),
        PAIR_CASE(queues_of_one_slot_work),
        CASE(receives_are_refused_in_reset),
        CASE_FOR_EACH(sends_are_refused_before_rts, early_states),
        CASE(too_many_pieces_are_refused),
        CASE(unknown_opcodes_are_refused),
        PAIR_CASE(lists_stop_at_the_first_bad_request),
        PAIR_CASE(inline_data_of_every_size),
        PAIR_CASE(inline_data_is_copied_at_once_and_needs_no_key),
        CASE(too_much_inline_data_is_refused),
        CASE(ids_keep_all_their_bits),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
