/* A ConnectX's limits, and the sizes that its provider grants. */
#include <sys/mman.h>

#include "fixture.h"

#define MOST_SGES 30
#define MOST_INLINE 828
#define GIB ((size_t)1 << 30)

static void limits_are_reported(void)
{
    struct ibv_context *context = open_device();
    struct ibv_device_attr device = query_device(context);

    check_equal(device.max_qp_wr, 8192);
    check_equal(device.max_sge, MOST_SGES);
    check_equal(device.max_sge_rd, MOST_SGES);
    check_equal(device.max_srq_wr, 32767);
    check_equal(device.max_srq_sge, 31);
    check_equal(device.max_mcast_qp_attach, 240);
    check(!(device.device_cap_flags & IBV_DEVICE_SRQ_RESIZE));
    check_equal(query_port(context).max_msg_sz, GIB);
}

/* A cap is {max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data}. */
static const struct sizing {
    const char *name;
    enum ibv_qp_type type;
    uint64_t send_ops;
    struct ibv_qp_cap asked;
    struct ibv_qp_cap granted; /* all 0 if it is refused */
} sizings[] = {
    {"the least", IBV_QPT_RC, 0, {1, 1, 1, 1, 0}, {1, 4, 1, 1, 60}},
    {"no SGEs", IBV_QPT_RC, 0, {1, 1, 0, 0, 0}, {1, 4, 0, 1, 60}},
    {"WQEs of 5 blocks", IBV_QPT_RC, 0, {100, 100, 1, 3, 64}, {102, 128, 1, 4, 124}},
    {"the deepest", IBV_QPT_RC, 0, {8192, 32768, 4, 1, 60}, {8192, 32768, 4, 1, 60}},
    {"too deep", IBV_QPT_RC, 0, {8193, 1, 1, 1, 0}},
    {"too deep for its inline data", IBV_QPT_RC, 0, {8192, 1, 1, 1, 61}},
    {"too deep for its list", IBV_QPT_UC, 0, {8192, 1, 5, 1, 0}},
    {"too many receives", IBV_QPT_RC, 0, {1, 32769, 1, 1, 0}},
    {"the longest lists", IBV_QPT_RC, 0, {1, 1, 30, 30, 0}, {1, 1, 30, 30, 508}},
    {"too long a list", IBV_QPT_RC, 0, {1, 1, 31, 1, 0}},
    {"too long a list for receives", IBV_QPT_RC, 0, {1, 1, 1, 31, 0}},
    {"the most inline", IBV_QPT_RC, 0, {2, 4, 1, 1, MOST_INLINE}, {2, 4, 1, 1, MOST_INLINE}},
    {"too much inline", IBV_QPT_RC, 0, {2, 4, 1, 1, MOST_INLINE + 1}},
    {"UD", IBV_QPT_UD, 0, {16384, 4, 1, 1, 0}, {16384, 4, 1, 1, 60}},
    {"UD, the most inline", IBV_QPT_UD, 0, {1, 4, 1, 1, 956}, {1, 4, 1, 1, 956}},
    {"UD, too much inline", IBV_QPT_UD, 0, {1, 4, 1, 1, 957}},
    {"only WRITEs",
     IBV_QPT_RC,
     IBV_QP_EX_WITH_RDMA_WRITE,
     {32768, 4, 2, 1, 0},
     {32768, 4, 2, 1, 28}},
    {"atomics too", IBV_QPT_RC, RC_SEND_OPS, {4, 4, 1, 1, 0}, {4, 4, 1, 1, 12}},
};

static void queues_are_sized_in_bytes(void)
{
    const struct sizing *sizing = case_row();
    struct end end = default_end();

    end_open_device(&end);

    struct ibv_qp_init_attr_ex init = {
        .send_cq = end.cq,
        .recv_cq = end.cq,
        .cap = sizing->asked,
        .qp_type = sizing->type,
        .comp_mask = IBV_QP_INIT_ATTR_PD | (sizing->send_ops ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
        .pd = end.pd,
        .send_ops_flags = sizing->send_ops,
    };

    if (sizing->granted.max_send_wr == 0) {
        check_refused(ibv_create_qp_ex(end.context, &init), EINVAL);
        return;
    }
    keep_qp(ibv_create_qp_ex(end.context, &init));
    check_equal(init.cap.max_send_wr, sizing->granted.max_send_wr);
    check_equal(init.cap.max_recv_wr, sizing->granted.max_recv_wr);
    check_equal(init.cap.max_send_sge, sizing->granted.max_send_sge);
    check_equal(init.cap.max_recv_sge, sizing->granted.max_recv_sge);
    check_equal(init.cap.max_inline_data, sizing->granted.max_inline_data);
}

static const struct interface {
    const char *name;
    uint64_t send_ops;
} interfaces[] = {{"ibv_post_send", 0}, {"ibv_wr_*", RC_SEND_OPS | IBV_QP_EX_WITH_BIND_MW}};

static void choose_interface(void)
{
    initiator->send_ops = ((const struct interface *)case_row())->send_ops;
}

/* Several laps, since the queue is smaller than its ring. */
static void send_queue_holds_what_was_granted(void)
{
    choose_interface();
    initiator->init.cap.max_send_wr = 5;
    initiator->init.cap.max_inline_data = 64;
    connect_pair();
    on (initiator) {
        check_equal(initiator->init.cap.max_send_wr, 6);
        for (int lap = 0; lap < 4; lap++) {
            for (int i = 0; i < 6; i++)
                post_send(initiator, i % 3 ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, 8);
            check_equal(try_post(initiator), ENOMEM);
            for (uint64_t i = 1; i <= 6; i++)
                expect_id(initiator->cq, IBV_WC_SUCCESS, initiator->last_id - 6 + i);
        }
    }
}

static void oversized_request_is_out_of_memory(void)
{
    choose_interface();
    initiator->init.cap.max_inline_data = MOST_INLINE;
    connect_pair();
    check_transfer(IBV_WR_SEND, MOST_INLINE, .flags = IBV_SEND_INLINE);
    on (initiator) {
        prepare(initiator, IBV_WR_SEND, MOST_INLINE + 1)->send_flags |= IBV_SEND_INLINE;
        check_equal(try_post(initiator), ENOMEM);
        expect_explanation("max_inline_data", decimal(MOST_INLINE));
        prepare(initiator, IBV_WR_SEND, 8)->num_sge = 2;
        check_equal(try_post(initiator), ENOMEM);
        expect_explanation("max_send_sge", "1");
    }
}

static void without_sges_only_builders_send_data(void)
{
    initiator->send_ops = RC_SEND_OPS;
    initiator->init.cap.max_send_sge = 0;
    connect_pair();
    on (initiator) {
        for (int i = 0; i < 3; i++) {
            prepare(initiator, IBV_WR_RDMA_WRITE, 8)->send_flags |= IBV_SEND_INLINE;
            complete(initiator, IBV_WC_SUCCESS);
        }
        initiator->send_ops = 0;
        check_equal(try_post(initiator), ENOMEM);
    }
}

/* Pieces of `size` bytes, with gaps as large between them. */
static void spread(const struct end *end, struct ibv_sge *list, size_t size)
{
    for (size_t i = 0; i < MOST_SGES; i++)
        list[i] = sge_at(end, 2 * i * size, size);
}

static void longest_lists_are_carried(void)
{
    const size_t size = 700;
    struct ibv_sge list[MOST_SGES];

    choose_interface();
    initiator->init.cap.max_send_sge = target->init.cap.max_recv_sge = MOST_SGES;
    connect_pair();
    on (target) {
        spread(target, list, size);
        check_equal(try_post_receive(target, list, MOST_SGES), 0);
    }
    on (initiator) {
        fill_pattern(initiator->buffer, initiator->size, 1);
        spread(initiator, list, size);
        prepare(initiator, IBV_WR_SEND, 0)->sg_list = list;
        initiator->wr.num_sge = MOST_SGES;
        complete(initiator, IBV_WC_SUCCESS);
    }
    on (target) {
        check_equal(expect_completion(target->cq, IBV_WC_SUCCESS).byte_len, MOST_SGES * size);
        for (size_t at = 0; at < 2 * size * MOST_SGES; at += 2 * size) {
            check_pattern_from(target->buffer + at, size, 1, at);
            check_zeros(target->buffer + at + size, size);
        }
    }
}

static void message_has_at_most_a_gibibyte(void)
{
    connect_pair();
    on (initiator) {
        struct ibv_mr *nothing = keep_mr(ibv_alloc_null_mr(initiator->pd));

        perform(initiator, IBV_WR_RDMA_WRITE, 8);
        prepare(initiator, IBV_WR_RDMA_WRITE, GIB + 1)->sg_list->lkey = nothing->lkey;
        complete(initiator, IBV_WC_LOC_LEN_ERR);
        expect_explanation("max_msg_sz", decimal(GIB));
    }
}

static void srq_keeps_a_slot_spare_and_its_size(void)
{
    struct end end = default_end();
    struct ibv_srq_init_attr init = {.attr = {32768, 1}};
    struct ibv_sge sge;

    end_open_device(&end);
    check_refused(ibv_create_srq(end.pd, &init), EINVAL);
    init.attr = (struct ibv_srq_attr){4, 2};
    end.init.srq = keep_srq(ibv_create_srq(end.pd, &init));
    check_equal(init.attr.max_wr, 7);
    check_equal(init.attr.max_sge, 3);
    end_open(&end);
    sge = sge_at(&end, 0, 8);
    for (int i = 0; i < 8; i++)
        check_equal(try_post_receive(&end, &sge, 1), i < 7 ? 0 : ENOMEM);
    check_equal(ibv_modify_srq(end.init.srq, &(struct ibv_srq_attr){16}, IBV_SRQ_MAX_WR), EINVAL);
    expect_explanation("IBV_DEVICE_SRQ_RESIZE");
    check_equal(ibv_modify_srq(end.init.srq, &(struct ibv_srq_attr){.srq_limit = 8}, IBV_SRQ_LIMIT),
                EINVAL);
    check_equal(ibv_modify_srq(end.init.srq, &(struct ibv_srq_attr){.srq_limit = 7}, IBV_SRQ_LIMIT),
                0);
}

static void region_may_be_empty_inside_a_page(void)
{
    connect_pair();
    on (target) {
        char *hole = map_pages(page_size(), PROT_NONE);

        check_refused(ibv_reg_mr(target->pd, target->buffer, 0, FULL_ACCESS), EINVAL);
        check_refused(ibv_reg_mr(target->pd, hole + 1, 0, FULL_ACCESS), EFAULT);
        end_offer(target, register_memory(target->pd, target->buffer + 1, 0, FULL_ACCESS));
    }
    on (initiator) {
        perform(initiator, IBV_WR_RDMA_WRITE, 0);
        prepare(initiator, IBV_WR_RDMA_WRITE, 1);
        complete(initiator, IBV_WC_REM_ACCESS_ERR);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(limits_are_reported),
        CASE_FOR_EACH(queues_are_sized_in_bytes, sizings),
        CASE_FOR_EACH(send_queue_holds_what_was_granted, interfaces),
        CASE_FOR_EACH(oversized_request_is_out_of_memory, interfaces),
        CASE(without_sges_only_builders_send_data),
        CASE_FOR_EACH(longest_lists_are_carried, interfaces),
        CASE(message_has_at_most_a_gibibyte),
        CASE(srq_keeps_a_slot_spare_and_its_size),
        CASE(region_may_be_empty_inside_a_page),
    };

    return run_mlx5_cases(argc, argv, cases, COUNT_OF(cases));
}
