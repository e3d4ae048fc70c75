/* What entry sizes, padding, compression and scatter-to-CQE do to completions. */
#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "fixture.h"
#include "qp/qp.h"

#define SIZE MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE
#define FLAGS MLX5DV_CQ_INIT_ATTR_MASK_FLAGS
#define COMPRESSED MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE
#define DISABLE MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE
#define ALLOW MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE
#define SLOT 128

static void connect_with(struct mlx5dv_cq_init_attr cq, uint32_t qp_flags)
{
    start_pair();
    on (target) {
        give_dv_cq(target, cq);
        give_dv_qp(target, qp_flags);
    }
    connect_pair();
}

/* What a counter must be, where completions go through lanes. */
static uint64_t in_lanes(uint64_t count)
{
    return uses_lanes() ? count : 0;
}

static const struct scattering {
    const char *name;
    size_t room;
    uint16_t entry_size;
    uint32_t qp_flags;
    const char *variable;
    const char *value;
} scatterings[] = {
    {"by default", 32},
    {"128 bytes", 64, 128},
    {"128 bytes by the variable", 64, 0, 0, "MLX5_CQE_SIZE", "128"},
    {"64 bytes despite the variable", 32, 64, 0, "MLX5_CQE_SIZE", "128"},
    {"off by the variable", 0, 0, 0, "MLX5_SCATTER_TO_CQE", "0"},
    {"allowed despite the variable", 32, 0, ALLOW, "MLX5_SCATTER_TO_CQE", "0"},
    {"disabled despite the variable", 0, 128, DISABLE, "MLX5_SCATTER_TO_CQE", "1"},
};

/* Bytes that travel in their completion are not in the buffer until it is polled. */
static void scatter_to_cqe_carries_what_fits(void)
{
    const struct scattering *row = case_row();
    uint64_t carried = 0;

    if (row->variable)
        setenv(row->variable, row->value, 1);
    connect_with(
        (struct mlx5dv_cq_init_attr){row->entry_size ? SIZE : 0, .cqe_size = row->entry_size},
        row->qp_flags);
    /* Each length twice, since the second message takes the short cut. */
    for (size_t step = 0; step < 12; step++) {
        size_t length = (size_t[]){1, 8, 32, 33, 64, 65}[step / 2];
        bool is_carried = uses_lanes() && length <= row->room;

        note("sending %zu bytes", length);
        carried += is_carried;
        on (target)
            post_receive(target, 0, SLOT);
        on (initiator) {
            fill_pattern(initiator->buffer, length, step);
            perform(initiator, IBV_WR_SEND, length);
        }
        on (target) {
            check_equal(target->buffer[0] == 0, is_carried);
            check_equal(expect_completion(target->cq, IBV_WC_SUCCESS).byte_len, length);
            check_pattern(target->buffer, length, step);
            check_zeros(target->buffer + length, SLOT);
            memset(target->buffer, 0, length);
            check_equal(hw_counter("rx_scatter_to_cqe"), carried);
        }
    }
}

static const struct sizing {
    const char *name;
    struct mlx5dv_cq_init_attr dv;
} sizings[] = {
    {"64", {SIZE, .cqe_size = 64}},
    {"128", {SIZE, .cqe_size = 128}},
    {"128, padded", {SIZE | FLAGS, .flags = MLX5DV_CQ_INIT_ATTR_FLAGS_CQE_PAD, .cqe_size = 128}},
};

static void entries_have_their_size_and_only_padded_ones_are_written_whole(void)
{
    const struct mlx5dv_cq_init_attr *dv = &((const struct sizing *)case_row())->dv;

    connect_with(*dv, 0);
    on (target) {
        if (uses_lanes() && dv->cqe_size == 128)
            ((uint8_t *)vb_qp_of(target->qp)->lane.entries)[127] = 0xee;
        post_receive(target, 0, 8);
    }
    on (initiator)
        perform(initiator, IBV_WR_SEND, 8);
    on (target) {
        expect_completion(target->cq, IBV_WC_SUCCESS);
        check_equal(hw_counter("rx_cqe_64"), in_lanes(dv->cqe_size == 64));
        check_equal(hw_counter("rx_cqe_128"), in_lanes(dv->cqe_size == 128));
        check_equal(hw_counter("rx_cqe_padded"), in_lanes(dv->flags));
        if (uses_lanes() && dv->cqe_size == 128)
            check_equal(((uint8_t *)vb_qp_of(target->qp)->lane.entries)[127], dv->flags ? 0 : 0xee);
    }
}

static const struct compression {
    const char *name; /* that of its counter */
    struct mlx5dv_cq_init_attr dv;
} compressions[] = {
    {"rx_mini_cqe_hash", {COMPRESSED, MLX5DV_CQE_RES_FORMAT_HASH}},
    {"rx_mini_cqe_csum", {COMPRESSED, MLX5DV_CQE_RES_FORMAT_CSUM}},
    {"rx_mini_cqe_csum_stridx",
     {COMPRESSED | SIZE, MLX5DV_CQE_RES_FORMAT_CSUM_STRIDX, .cqe_size = 128}},
};

struct message {
    enum ibv_wr_opcode opcode;
    size_t length;
};

static void send_message(struct message message, size_t slot, uint64_t seed)
{
    fill_pattern(initiator->buffer, message.length, seed);
    prepare(initiator, message.opcode, message.length)->imm_data = (uint32_t)seed;
    redirect(initiator, initiator->remote.address + slot * SLOT, initiator->remote.rkey);
    complete(initiator, IBV_WC_SUCCESS);
}

static void check_message(struct ibv_wc wc, struct message message, size_t slot, uint64_t seed)
{
    bool is_write = message.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;

    check_equal(wc.status, IBV_WC_SUCCESS);
    check_equal(wc.opcode, is_write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV);
    check_equal(wc.byte_len, message.length);
    check_equal(wc.qp_num, target->qp->qp_num);
    check_equal(wc.wc_flags, message.opcode == IBV_WR_SEND ? 0 : IBV_WC_WITH_IMM);
    if (wc.wc_flags)
        check_equal(wc.imm_data, (uint32_t)seed);
    check_pattern(target->buffer + slot * SLOT, message.length, seed);
    check_zeros(target->buffer + slot * SLOT + message.length, SLOT - message.length);
    memset(target->buffer + slot * SLOT, 0, SLOT);
}

/* Posts receives, sends the messages, and only then polls for them. */
static void exchange(const struct message *messages, size_t count, uint64_t seed)
{
    on (target) {
        for (size_t i = 0; i < count; i++)
            post_receive(target, i * SLOT, SLOT);
    }
    on (initiator) {
        for (size_t i = 0; i < count; i++)
            send_message(messages[i], i, seed + i);
    }
    on (target) {
        for (size_t i = 0; i < count; i++) {
            struct ibv_wc wc = next_completion(target->cq);

            note("message %zu after seed %zu", i, (size_t)seed);
            check_equal(wc.wr_id, target->last_id - count + 1 + i);
            check_message(wc, messages[i], i, seed + i);
        }
    }
}

static void a_burst_is_a_title_and_small_entries(void)
{
    const struct compression *row = case_row();
    struct message messages[50];

    for (size_t i = 0; i < COUNT_OF(messages); i++)
        messages[i] = (struct message){IBV_WR_SEND, i % 9};
    connect_with(row->dv, 0);
    for (uint64_t round = 0; round < 4; round++)
        exchange(messages, COUNT_OF(messages), round * 100);
    on (target) {
        /* 200 in bursts of at most 64, which take the lane round more than once. */
        check_equal(hw_counter("rx_cqe_titles"), in_lanes(4));
        for (const struct compression *each = compressions; each < compressions + 3; each++)
            check_equal(hw_counter(each->name), in_lanes(each == row ? 196 : 0));
        check_equal(hw_counter("rx_scatter_to_cqe"), in_lanes(200));
    }
}

static void an_unlike_completion_starts_a_new_burst(void)
{
    static const struct message messages[] = {
        {IBV_WR_SEND, 8}, /* a title */
        {IBV_WR_SEND, 4},
        {IBV_WR_SEND, 9},                 /* a title, for its bytes */
        {IBV_WR_SEND_WITH_IMM, 4},        /* a title */
        {IBV_WR_SEND_WITH_IMM, 4},        /* a title, for its bytes and its immediate */
        {IBV_WR_RDMA_WRITE_WITH_IMM, 40}, /* a title */
        {IBV_WR_RDMA_WRITE_WITH_IMM, 100},
        {IBV_WR_SEND, 100}, /* a title */
        {IBV_WR_SEND, 70},
    };

    connect_with(compressions[0].dv, 0);
    exchange(messages, COUNT_OF(messages), 1);
    on (target) {
        if (is_route_auto()) {
            check_equal(hw_counter("rx_cqe_titles"), 6);
            check_equal(hw_counter(compressions[0].name), 3);
        }
    }
}

static const struct mixture {
    const char *name;
    struct mlx5dv_cq_init_attr dv;
    uint32_t qp_flags;
} mixtures[] = {
    {"padded", {SIZE | FLAGS, .flags = 1, .cqe_size = 128}},
    {"unscattered", {0}, DISABLE},
    {"compressed", {COMPRESSED, MLX5DV_CQE_RES_FORMAT_CSUM_STRIDX}},
    {"everything", {COMPRESSED | SIZE | FLAGS, MLX5DV_CQE_RES_FORMAT_HASH, 1, 128}, DISABLE},
};

/* Now and then a message comes before its receive, and so goes as a frame between the others. */
static void any_traffic_arrives_whole_and_in_order(void)
{
    const struct mixture *row = case_row();
    uint64_t random = 7;

    connect_with(row->dv, row->qp_flags);
    for (uint64_t round = 0; round < 24; round++) {
        struct message messages[64];
        size_t count = 1 + random_below(&random, COUNT_OF(messages));

        for (size_t i = 0; i < count; i++) {
            messages[i].opcode = (enum ibv_wr_opcode[]){
                IBV_WR_SEND, IBV_WR_SEND, IBV_WR_SEND_WITH_IMM,
                IBV_WR_RDMA_WRITE_WITH_IMM}[round % 2 ? random_below(&random, 4) : round / 2 % 4];
            messages[i].length = random_below(&random, round % 3 ? 10 : SLOT);
        }
        exchange(messages, count, round * 100);
        if (round % 4 == 1) {
            on (initiator)
                post_send(initiator, IBV_WR_SEND, 0);
            on (target) {
                post_receive(target, 0, 0);
                expect_id(target->cq, IBV_WC_SUCCESS, target->last_id);
            }
            on (initiator)
                expect_completion(initiator->cq, IBV_WC_SUCCESS);
        }
        if (round == 11)
            reconnect_pair();
    }
}

static void a_small_entry_answers_an_arming_and_precedes_a_flush(void)
{
    static const struct message eight = {IBV_WR_SEND, 8};

    target->with_channel = true;
    connect_with(compressions[1].dv, 0);
    exchange(&eight, 1, 1);
    on (target) {
        post_receive(target, 0, 8);
        post_receive(target, SLOT, 8);
        check_equal(ibv_req_notify_cq(target->cq, 0), 0);
    }
    on (initiator)
        send_message(eight, 0, 2);
    on (target) {
        expect_cq_event(target);
        move_qp(target->qp, IBV_QPS_ERR);
        check_message(next_completion(target->cq), eight, 0, 2);
        expect_id(target->cq, IBV_WC_WR_FLUSH_ERR, target->last_id);
        check_equal(hw_counter(compressions[1].name), in_lanes(1));
    }
}

static void deregistration_places_what_small_entries_hold(void)
{
    connect_with(compressions[0].dv, 0);
    on (target) {
        post_receive(target, 0, 8);
        post_receive(target, SLOT, 8);
    }
    on (initiator) {
        send_message((struct message){IBV_WR_SEND, 8}, 0, 1);
        send_message((struct message){IBV_WR_SEND, 5}, 1, 2);
    }
    on (target) {
        dispose(target->mr);
        check_pattern(target->buffer, 8, 1);
        check_pattern(target->buffer + SLOT, 5, 2);
    }
}

static void timestamps_keep_every_completion_whole(void)
{
    struct ibv_cq_init_attr_ex attr = {.cqe = 256, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP};
    struct mlx5dv_cq_init_attr dv = compressions[0].dv;
    struct ibv_cq_ex *cq = NULL;
    uint64_t last = 0;

    start_pair();
    on (target) {
        target->context = open_device();
        cq = mlx5dv_create_cq(target->context, &attr, &dv);
        target->cq = keep_cq(ibv_cq_ex_to_cq(cq));
    }
    connect_pair();
    for (unsigned i = 0; i < 3; i++) {
        on (target)
            post_receive(target, 0, 8);
        on (initiator)
            perform(initiator, IBV_WR_SEND, 8);
        on (target) {
            check(cq);
            wait_until(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) == 0);
            check(ibv_wc_read_completion_ts(cq) > last);
            last = ibv_wc_read_completion_ts(cq);
            ibv_end_poll(cq);
        }
    }
}

/* Without lanes there is nothing to damage, and the message arrives. */
static void each_format_notices_a_damaged_small_entry(void)
{
    static const struct message eight = {IBV_WR_SEND, 8};

    connect_with(((const struct compression *)case_row())->dv, 0);
    exchange(&eight, 1, 1);
    on (target)
        post_receive(target, 0, 8);
    on (initiator)
        send_message(eight, 0, 2);
    on (target) {
        if (uses_lanes())
            vb_qp_of(target->qp)->lane.smalls[1].data ^= 4;
        expect_completion(target->cq, uses_lanes() ? IBV_WC_GENERAL_ERR : IBV_WC_SUCCESS);
        if (uses_lanes()) {
            expect_explanation("malformed completion");
            check_zeros(target->buffer, 8);
        }
    }
    exchange(&eight, 1, 3);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(scatter_to_cqe_carries_what_fits, scatterings),
        CASE_FOR_EACH(entries_have_their_size_and_only_padded_ones_are_written_whole, sizings),
        CASE_FOR_EACH(a_burst_is_a_title_and_small_entries, compressions),
        PAIR_CASE(an_unlike_completion_starts_a_new_burst),
        CASE_FOR_EACH(any_traffic_arrives_whole_and_in_order, mixtures),
        CASE(a_small_entry_answers_an_arming_and_precedes_a_flush),
        CASE(deregistration_places_what_small_entries_hold),
        CASE(timestamps_keep_every_completion_whole),
        CASE_FOR_EACH(each_format_notices_a_damaged_small_entry, compressions),
    };

    return run_mlx5_cases(argc, argv, cases, COUNT_OF(cases));
}
