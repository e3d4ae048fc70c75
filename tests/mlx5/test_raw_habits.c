/* What an adapter does with raw queues unasked: receives have no doorbell, and CQEs carry data. */
#include <stdlib.h>
#include <string.h>

#include "mlx5/raw.h"

static void post_message(size_t length, uint8_t flags)
{
    start_wqe(requester, MLX5_OPCODE_SEND, flags);
    add_data(requester, sge_at(initiator, 32 * KIB, length));
    post_wqe(requester);
}

static void a_waiting_message_takes_a_late_receive(void)
{
    connect_raw_loop();
    post_message(100, 0);
    expect_no_cqe(&requester->cq);
    expect_cqe(&requester->cq, MLX5_CQE_RESP_SEND, post_raw_receive(requester, 0, 100));
}

static void a_receive_posted_in_err_is_flushed(void)
{
    connect_raw_loop();
    check_equal(try_modify(initiator, IBV_QPS_ERR, IBV_QP_STATE), 0);
    for (int i = 0; i < 2; i++) {
        expect_no_cqe(&requester->cq);
        expect_syndrome(&requester->cq, MLX5_CQE_RESP_ERR, post_raw_receive(requester, 0, 100),
                        WR_FLUSH_ERR);
    }
}

static struct ibv_srq *try_srq(void)
{
    return ibv_create_srq(initiator->pd, &(struct ibv_srq_init_attr){.attr = {31, 1}});
}

static void an_srqs_limit_counts_what_has_not_been_fetched(void)
{
    end_open_device(initiator);
    initiator->init.srq = keep_srq(try_srq());
    connect_raw_loop();
    for (int i = 0; i < 4; i++)
        post_raw_receive(requester, 0, 100);
    post_message(100, 0);
    expect_cqe(&requester->cq, MLX5_CQE_RESP_SEND, 0);
    expect_no_cqe(&requester->cq);
    for (int i = 0; i < 6; i++)
        post_raw_receive(requester, 0, 100);
    check_equal(
        ibv_modify_srq(initiator->init.srq, &(struct ibv_srq_attr){.srq_limit = 8}, IBV_SRQ_LIMIT),
        0);
    post_message(100, 0);
    expect_cqe(&requester->cq, MLX5_CQE_RESP_SEND, 1);
    expect_no_async_event(initiator->context);
    post_message(100, 0);
    expect_cqe(&requester->cq, MLX5_CQE_RESP_SEND, 2);
    expect_async_event(initiator->context, IBV_EVENT_SRQ_LIMIT_REACHED);
}

static void an_srqs_number_stays_its_own(void)
{
    uint32_t first;
    uint32_t other;

    end_open_device(initiator);
    check_equal(ibv_get_srq_num(keep_srq(try_srq()), &first), 0);
    for (int i = 0; i < 4100; i++) {
        struct ibv_srq *srq = try_srq();

        check(srq && ibv_get_srq_num(srq, &other) == 0 && other != first);
        check_equal(ibv_destroy_srq(srq), 0);
    }
}

static void an_atomics_response_is_big_endian_in_a_cqe(void)
{
    const uint64_t before = UINT64_C(0x0102030405060708);

    give_dv_qp(initiator, MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE);
    connect_raw_loop();
    memcpy(initiator->buffer + KIB, &before, sizeof(before));
    start_wqe(requester, MLX5_OPCODE_ATOMIC_FA, SIGNALLED);
    add_remote(requester, KIB);
    add_bytes(requester, &(struct mlx5_wqe_atomic_seg){htobe64(1)}, SEGMENT_SIZE);
    add_data(requester, sge_at(initiator, 0, sizeof(before)));

    struct cqe cqe = perform_wqe(requester);

    check(cqe.ok.op_own & MLX5_INLINE_SCATTER_32);
    check(!memcmp(cqe.bytes, "\1\2\3\4\5\6\7\10", sizeof(before)));
}

static void the_checker_keeps_scattered_data_out_of_the_buffer(void)
{
    setenv("VERBATIM_CHECK", "1", 1);
    connect_raw_loop();
    memset(initiator->buffer + 32 * KIB, 'x', 8);

    uint16_t index = post_raw_receive(requester, 0, 100);

    post_message(8, 0);

    struct cqe cqe = expect_cqe(&requester->cq, MLX5_CQE_RESP_SEND, index);

    check(!memcmp(cqe.bytes, "xxxxxxxx", 8));
    check(!memchr(initiator->buffer, 'x', 8));
}

static void a_long_request_keeps_its_place(void)
{
    const size_t length = 5 * MIB;

    initiator->size = 2 * length;
    connect_raw_loop();
    fill_pattern(initiator->buffer, length, 1);
    start_wqe(requester, MLX5_OPCODE_RDMA_WRITE, 0);
    add_remote(requester, length);
    add_data(requester, sge_at(initiator, 0, length));
    write_wqe(requester);
    start_wqe(requester, MLX5_OPCODE_RDMA_WRITE, SIGNALLED);
    add_remote(requester, 2 * length - 4);
    add_inline(requester, "last", 4);
    perform_wqe(requester);
    check_pattern(initiator->buffer + length, length - 4, 1);
    check(!memcmp(initiator->buffer + 2 * length - 4, "last", 4));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(a_waiting_message_takes_a_late_receive),
        CASE(a_receive_posted_in_err_is_flushed),
        CASE(an_srqs_limit_counts_what_has_not_been_fetched),
        CASE(an_srqs_number_stays_its_own),
        CASE(an_atomics_response_is_big_endian_in_a_cqe),
        CASE(the_checker_keeps_scattered_data_out_of_the_buffer),
        CASE(a_long_request_keeps_its_place),
    };

    return run_mlx5_cases(argc, argv, cases, COUNT_OF(cases));
}
