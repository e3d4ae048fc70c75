/* The order in which bytes and completions appear, and progress while nobody calls the device. */
#include <string.h>

#include "support/support.h"

#define BLOCK (128 * KIB)
#define ROUNDS 100

static uint8_t load_byte(const uint8_t *byte)
{
    return __atomic_load_n(byte, __ATOMIC_ACQUIRE);
}

static const struct placement {
    const char *name;
    size_t offset;
    size_t length;
    uint64_t rounds;
} placements[] = {
    {"within a cache line", 8, 40, ROUNDS},
    {"a few pages", 0, 16 * KIB, ROUNDS},
    {"ragged edges", 1001, BLOCK - 2000, ROUNDS},
    /* Long enough to be caught half done, even when the two ends share a core. */
    {"8 MiB", 0, 8 * MIB, 20},
};

/* The region covers only the bytes written, so its first and last pages may be partial. */
static void connect_with(const struct placement *placement)
{
    initiator->size = target->size = placement->length;
    start_pair();
    on (target)
        target->buffer =
            (uint8_t *)allocate_pages(placement->offset + target->size) + placement->offset;
    connect_pair();
}

/* As ib_write_lat does, the target watches the last byte and makes no call. */
static void last_byte_lands_last(void)
{
    const struct placement *placement = case_row();
    size_t length = placement->length;

    connect_with(placement);
    for (uint64_t round = 0; round < placement->rounds; round++) {
        on (initiator)
            fill_pattern(initiator->buffer, length, round);
        on (target)
            memset(target->buffer, 0, length);
        if (is_here(initiator)) {
            perform(initiator, IBV_WR_RDMA_WRITE, length);
        } else {
            wait_until(load_byte(target->buffer + length - 1) != 0);
            /* A quick look backwards first, since a thorough one gives late bytes time to land. */
            for (size_t back = 8; back < length; back *= 2)
                check(load_byte(target->buffer + length - 1 - back) != 0);
            check_pattern(target->buffer, length, round);
        }
    }
}

static void write_lands_before_a_later_send(void)
{
    const struct placement *placement = case_row();
    size_t length = placement->length;

    connect_with(placement);
    for (uint64_t round = 0; round < placement->rounds; round++) {
        on (target)
            post_receive(target, 0, 0);
        if (is_here(initiator)) {
            fill_pattern(initiator->buffer, length, round);
            prepare(initiator, IBV_WR_RDMA_WRITE, length)->send_flags = 0;
            post(initiator);
            perform(initiator, IBV_WR_SEND, 0);
        }
        if (is_here(target)) {
            expect_completion(target->cq, IBV_WC_SUCCESS);
            check_pattern(target->buffer, length, round);
        }
    }
}

/* A stack and the heap are reached in different ways, which must not overtake each other. */
static void write_to_a_stack_lands_before_a_later_one_to_the_heap(void)
{
    uint8_t stack[16 * KIB];
    struct card slow = {0};

    connect_pair();
    on (target) {
        end_offer(target, register_memory(target->pd, stack, sizeof(stack), FULL_ACCESS));
        slow = target->card;
        end_offer(target, target->mr);
    }
    share(target, &slow, sizeof(slow));
    for (uint64_t round = 0; round < ROUNDS; round++) {
        on (target)
            target->buffer[0] = 0;
        if (is_here(initiator)) {
            fill_pattern(initiator->buffer, sizeof(stack), round);
            prepare(initiator, IBV_WR_RDMA_WRITE, sizeof(stack))->send_flags = 0;
            redirect(initiator, slow.address, slow.rkey);
            post(initiator);
            perform(initiator, IBV_WR_RDMA_WRITE, 1);
        }
        if (is_here(target)) {
            wait_until(load_byte(target->buffer) != 0);
            check_pattern(stack, sizeof(stack), round);
        }
    }
}

static void read_sees_an_earlier_write(void)
{
    size_t half = initiator->size / 2;

    connect_pair();
    on (initiator) {
        for (uint64_t round = 0; round < ROUNDS; round++) {
            fill_pattern(initiator->buffer, half, round);
            prepare(initiator, IBV_WR_RDMA_WRITE, half)->send_flags = 0;
            post(initiator);
            prepare(initiator, IBV_WR_RDMA_READ, half)->sg_list[0].addr += half;
            complete(initiator, IBV_WC_SUCCESS);
            check_pattern(initiator->buffer + half, half, round);
        }
    }
}

/* Without the fence, the write could leave before the read has brought its bytes. */
static void fence_waits_for_a_read(void)
{
    initiator->size = target->size = 2 * BLOCK;
    connect_pair();
    for (uint64_t round = 0; round < 20; round++) {
        size_t length = round % 2 ? 8 : BLOCK;

        on (target)
            fill_pattern(target->buffer, length, round);
        on (initiator) {
            prepare(initiator, IBV_WR_RDMA_READ, length)->send_flags = 0;
            post(initiator);
            prepare(initiator, IBV_WR_RDMA_WRITE, length)->send_flags |= IBV_SEND_FENCE;
            initiator->wr.wr.rdma.remote_addr += BLOCK;
            complete(initiator, IBV_WC_SUCCESS);
        }
        on (target)
            check_pattern(target->buffer + BLOCK, length, round);
    }
}

static void completions_come_in_posting_order(void)
{
    const size_t count = 63;
    uint64_t first_receive = target->last_id + 1;
    uint64_t random = 1;
    size_t receives = 0;

    initiator->attr.max_rd_atomic = target->attr.max_dest_rd_atomic = 2;
    connect_pair();
    on (target) {
        for (size_t i = 0; i < count; i++)
            post_receive(target, 0, target->size);
    }
    on (initiator) {
        for (size_t i = 0; i < count; i++) {
            enum ibv_wr_opcode opcode = rc_operations[random_below(&random, 7)].opcode;

            post_send(initiator, opcode, is_atomic(opcode) || i % 2 ? 8 : initiator->size);
            receives += consumes_receive(opcode);
        }
        for (size_t i = 0; i < count; i++)
            expect_id(initiator->cq, IBV_WC_SUCCESS, i + 1);
    }
    share(initiator, &receives, sizeof(receives));
    on (target) {
        for (size_t i = 0; i < receives; i++)
            expect_id(target->cq, IBV_WC_SUCCESS, first_receive + i);
        expect_no_completion(target->cq);
    }
}

static void nothing_overtakes_a_waiting_send(void)
{
    connect_pair();
    on (initiator) {
        fill_pattern(initiator->buffer, 8, 1);
        post_send(initiator, IBV_WR_SEND, 0);
        post_send(initiator, IBV_WR_RDMA_WRITE, 8);
        expect_no_completion(initiator->cq);
    }
    on (target) {
        check_zeros(target->buffer, 8);
        post_receive(target, 0, 0);
        /* Neither end calls the device from here on. */
        wait_until(load_byte(target->buffer + 7) != 0);
    }
}

static void large_requests_advance_with_no_calls(void)
{
    initiator->size = target->size = 4 * MIB;
    connect_pair();
    on (initiator) {
        fill_pattern(initiator->buffer, 4 * MIB, 1);
        post_send(initiator, IBV_WR_RDMA_WRITE, 4 * MIB);
    }
    on (target) {
        wait_until(load_byte(target->buffer + 4 * MIB - 1) != 0);
        check_pattern(target->buffer, 4 * MIB, 1);
    }
    on (initiator) {
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
        memset(initiator->buffer, 0, 4 * MIB);
        post_send(initiator, IBV_WR_RDMA_READ, 4 * MIB);
        wait_until(load_byte(initiator->buffer + 4 * MIB - 1) != 0);
    }
}

/* Sends complete on arrival, however long the target leaves its completions unpolled. */
static void thousands_of_sends_need_no_polling_at_the_target(void)
{
    const size_t count = 4000;

    target->init.cap.max_recv_wr = count;
    target->cq_size = count;
    connect_pair();
    on (target) {
        for (size_t i = 0; i < count; i++)
            post_receive(target, i * 16, 16);
    }
    on (initiator) {
        for (size_t i = 0; i < count; i++) {
            fill_pattern(initiator->buffer + i * 16, 16, i);
            prepare(initiator, IBV_WR_SEND, 16)->sg_list[0].addr += i * 16;
            post(initiator);
            for (size_t done = 0; i % 50 == 49 && done < 50; done++)
                expect_completion(initiator->cq, IBV_WC_SUCCESS);
        }
    }
    on (target) {
        for (size_t i = 0; i < count; i++) {
            expect_id(target->cq, IBV_WC_SUCCESS, target->last_id - count + 1 + i);
            check_pattern(target->buffer + i * 16, 16, i);
        }
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(last_byte_lands_last, placements),
        CASE_FOR_EACH(write_lands_before_a_later_send, placements),
        CASE(write_to_a_stack_lands_before_a_later_one_to_the_heap),
        PAIR_CASE(read_sees_an_earlier_write),
        PAIR_CASE(fence_waits_for_a_read),
        PAIR_CASE(completions_come_in_posting_order),
        PAIR_CASE(nothing_overtakes_a_waiting_send),
        PAIR_CASE(large_requests_advance_with_no_calls),
        PAIR_CASE(thousands_of_sends_need_no_polling_at_the_target),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
