/* Every RC operation moves the right bytes, whatever their number and wherever they lie. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/support.h"

#define REGION_SIZE (160 * KIB)

/* Around what fits in a completion, the MTU, a page, and larger units. */
static const size_t sizes[] = {0,    1,    7,    8,    9,    31,   32,    33,    47,    48,    63,
                               64,   65,   96,   127,  128,  129,  255,   256,   257,   1023,  1024,
                               1025, 4095, 4096, 4097, 8191, 8193, 65535, 65536, 65537, 131073};

static void run_bulk_operations(size_t length, size_t local_offset, size_t remote_offset)
{
    for (size_t i = 0; i < BULK_OPERATION_COUNT; i++)
        check_transfer(rc_operations[i].opcode, length, local_offset, remote_offset);
}

/* `stack` is REGION_SIZE bytes of the case's own frame. */
static uint8_t *aligned_heap(uint8_t *stack)
{
    return allocate_pages(REGION_SIZE);
}

/* A multiple of 8, for the atomics. */
static uint8_t *unaligned_heap(uint8_t *stack)
{
    return (uint8_t *)allocate_pages(REGION_SIZE + 1000) + 1000;
}

static uint8_t *on_the_stack(uint8_t *stack)
{
    return memset(stack, 0, REGION_SIZE);
}

static uint8_t *static_array(uint8_t *stack)
{
    static _Alignas(8) uint8_t arrays[2][REGION_SIZE];
    static size_t used;

    return arrays[used++];
}

static uint8_t *map_file(int flags, bool keep_open)
{
    FILE *file = tmpfile();

    check(file);
    check_equal(ftruncate(fileno(file), 2 * REGION_SIZE), 0);

    void *pages = mmap(NULL, REGION_SIZE, PROT_READ | PROT_WRITE, flags, fileno(file), 64 * KIB);

    check(pages != MAP_FAILED);
    if (!keep_open)
        fclose(file);
    return pages;
}

static uint8_t *shared_file(uint8_t *stack)
{
    return map_file(MAP_SHARED, true);
}

static uint8_t *closed_shared_file(uint8_t *stack)
{
    return map_file(MAP_SHARED, false);
}

static uint8_t *private_file(uint8_t *stack)
{
    return map_file(MAP_PRIVATE, true);
}

static const struct memory {
    const char *name;
    uint8_t *(*at_initiator)(uint8_t *stack);
    uint8_t *(*at_target)(uint8_t *stack);
} memories[] = {
    {"aligned heap", aligned_heap, aligned_heap},
    {"unaligned heap", unaligned_heap, unaligned_heap},
    {"stack", on_the_stack, on_the_stack},
    {"static", static_array, static_array},
    {"shared file", shared_file, shared_file},
    {"shared file, closed", closed_shared_file, closed_shared_file},
    {"private file", private_file, private_file},
    {"stack to heap", on_the_stack, aligned_heap},
    {"heap to stack", aligned_heap, on_the_stack},
};

static void every_operation_at_every_size(void)
{
    const struct memory *memory = case_row();
    _Alignas(8) uint8_t stack[2][REGION_SIZE];

    initiator->size = target->size = REGION_SIZE;
    start_pair();
    on (initiator)
        initiator->buffer = memory->at_initiator(stack[0]);
    on (target)
        target->buffer = memory->at_target(stack[1]);
    connect_pair();
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        run_bulk_operations(sizes[i], 0, REGION_SIZE - sizes[i]);
        run_bulk_operations(sizes[i], REGION_SIZE - sizes[i], i % 2 ? 0 : 8189);
    }
    for (size_t offset = 0; offset < REGION_SIZE; offset += (REGION_SIZE - 8) / 16 * 8) {
        check_transfer(IBV_WR_ATOMIC_CMP_AND_SWP, 8, 0, offset);
        check_transfer(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, offset, REGION_SIZE - 8 - offset);
    }
    on (initiator)
        check_zeros(initiator->buffer, REGION_SIZE);
    on (target)
        check_zeros(target->buffer, REGION_SIZE);
    expect_silence();
}

static void messages_of_several_mebibytes(void)
{
    initiator->size = target->size = 6 * MIB;
    connect_pair();
    run_bulk_operations(MIB, 0, 0);
    run_bulk_operations(5 * MIB + 3, 1, 4099);
}

static const struct mtu {
    const char *name;
    enum ibv_mtu value;
} mtus[] = {
    {"256", IBV_MTU_256},   {"512", IBV_MTU_512},   {"1024", IBV_MTU_1024},
    {"2048", IBV_MTU_2048}, {"4096", IBV_MTU_4096},
};

static void messages_around_the_mtu(void)
{
    enum ibv_mtu mtu = ((const struct mtu *)case_row())->value;
    size_t bytes = (size_t)128 << mtu;

    initiator->attr.path_mtu = target->attr.path_mtu = mtu;
    open_pair();
    on (initiator) {
        if (query_port(initiator->context).active_mtu < mtu)
            skip_case("the port's MTU is smaller");
    }
    connect_pair();
    for (size_t length = bytes - 1; length <= bytes + 1; length++) {
        run_bulk_operations(length, 0, 0);
        run_bulk_operations(length + bytes, 0, 0);
    }
}

static void empty_requests_need_no_key(void)
{
    connect_pair();
    on (target) {
        target->card.address = 8;
        target->card.rkey = 0xdeadbeef;
    }
    run_bulk_operations(0, 0, 0);
}

static void both_ends_initiate(void)
{
    connect_pair();
    check_transfer(IBV_WR_SEND, 5000);
    on (initiator)
        post_receive(initiator, 0, 5000);
    on (target) {
        fill_pattern(target->buffer, 5000, 1);
        perform(target, IBV_WR_SEND, 5000);
    }
    on (initiator) {
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
        check_pattern(initiator->buffer, 5000, 1);
    }
}

static void qp_connected_to_itself(void)
{
    struct end end = default_end();

    end_open(&end);
    end_aim(&end, &end.card);
    end_raise(&end, IBV_QPS_RTS);
    fill_pattern(end.buffer, 10000, 1);
    prepare(&end, IBV_WR_RDMA_WRITE, 10000)->wr.rdma.remote_addr += 10000;
    complete(&end, IBV_WC_SUCCESS);
    check_pattern(end.buffer + 10000, 10000, 1);

    post_receive(&end, 20000, 10000);
    post_send(&end, IBV_WR_SEND, 10000);
    expect_completion(end.cq, IBV_WC_SUCCESS);
    expect_completion(end.cq, IBV_WC_SUCCESS);
    check_pattern(end.buffer + 20000, 10000, 1);
}

static void gid_is_an_address_too(void)
{
    open_pair();
    initiator->attr.ah_attr.is_global = target->attr.ah_attr.is_global = 1;
    connect_pair();
    run_bulk_operations(100, 0, 0);
}

/* Sixteen pieces of unequal length, laid out backwards with gaps. */
static void split(struct end *end, size_t total, uint64_t seed)
{
    size_t stride = end->size / MAX_SGES;

    for (size_t i = 0; i < MAX_SGES; i++) {
        size_t left = MAX_SGES - i;
        size_t length = left == 1 ? total : 1 + random_below(&seed, 2 * (total / left) - 1);

        end->sges[i] = sge_at(end, (left - 1) * stride + i, length);
        total -= length;
    }
}

static uint8_t *piece(const struct end *end, size_t index)
{
    return end->buffer + (end->sges[index].addr - (uintptr_t)end->buffer);
}

static void fill_pieces(struct end *end)
{
    for (size_t i = 0, position = 0; i < MAX_SGES; i++) {
        for (size_t at = 0; at < end->sges[i].length; at++)
            piece(end, i)[at] = pattern_byte(1, position++);
    }
}

/* The pieces hold `total` bytes of the pattern, and nothing else in the buffer was touched. */
static void check_pieces(struct end *end, size_t total)
{
    for (size_t i = 0, position = 0; i < MAX_SGES; i++) {
        size_t length = end->sges[i].length;

        if (length > total - position)
            length = total - position;
        check_pattern_from(piece(end, i), length, 1, position);
        memset(piece(end, i), 0, length);
        position += length;
    }
    check_zeros(end->buffer, end->size);
}

static void run_pieces(enum ibv_wr_opcode opcode, size_t total)
{
    prepare(initiator, opcode, total)->num_sge = MAX_SGES;
    split(initiator, total, opcode);
    if (opcode != IBV_WR_RDMA_READ)
        fill_pieces(initiator);
    complete(initiator, IBV_WC_SUCCESS);
    check_pieces(initiator, total);
}

static const struct total {
    const char *name;
    size_t bytes;
} totals[] = {{"16 bytes", 16}, {"45 bytes", 45}, {"3,000 bytes", 3000}, {"200,000 bytes", 200000}};

static void sixteen_pieces_split_differently(void)
{
    size_t total = ((const struct total *)case_row())->bytes;

    initiator->init.cap.max_send_sge = target->init.cap.max_recv_sge = MAX_SGES;
    initiator->size = target->size = 2 * MIB;
    connect_pair();
    on (target) {
        split(target, total + 20, 99);
        check_equal(try_post_receive(target, target->sges, MAX_SGES), 0);
    }
    on (initiator)
        run_pieces(IBV_WR_SEND, total);
    on (target) {
        check_equal(expect_completion(target->cq, IBV_WC_SUCCESS).byte_len, total);
        check_pieces(target, total);
    }
    on (initiator) {
        run_pieces(IBV_WR_RDMA_WRITE, total);
        run_pieces(IBV_WR_RDMA_READ, total);
    }
    on (target) {
        check_pattern(target->buffer, total, 1);
        check_zeros(target->buffer + total, target->size - total);
    }
}

static void pieces_may_be_empty_or_in_other_regions(void)
{
    uint8_t other[100];

    initiator->init.cap.max_send_sge = 3;
    connect_pair();
    on (initiator) {
        struct ibv_mr *mr = register_memory(initiator->pd, other, sizeof(other), 0);

        fill_pattern(initiator->buffer, 10, 1);
        fill_pattern(other, sizeof(other), 2);
        prepare(initiator, IBV_WR_RDMA_WRITE, 10)->num_sge = 3;
        initiator->sges[1] = sge_at(initiator, 50, 0);
        initiator->sges[2] = (struct ibv_sge){(uintptr_t)other, sizeof(other), mr->lkey};
        complete(initiator, IBV_WC_SUCCESS);
    }
    on (target) {
        check_pattern(target->buffer, 10, 1);
        check_pattern(target->buffer + 10, sizeof(other), 2);
    }
}

static void write_with_immediate_leaves_the_receive_buffer_alone(void)
{
    connect_pair();
    on (target)
        post_receive(target, 8192, 16);
    on (initiator) {
        fill_pattern(initiator->buffer, 1000, 1);
        perform(initiator, IBV_WR_RDMA_WRITE_WITH_IMM, 1000);
    }
    on (target) {
        check_equal(expect_completion(target->cq, IBV_WC_SUCCESS).byte_len, 1000);
        check_zeros(target->buffer + 1000, target->size - 1000);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        PAIR_CASE_FOR_EACH(every_operation_at_every_size, memories),
        PAIR_CASE(messages_of_several_mebibytes),
        CASE_FOR_EACH(messages_around_the_mtu, mtus),
        PAIR_CASE(empty_requests_need_no_key),
        PAIR_CASE(both_ends_initiate),
        CASE(qp_connected_to_itself),
        CASE(gid_is_an_address_too),
        PAIR_CASE_FOR_EACH(sixteen_pieces_split_differently, totals),
        PAIR_CASE(pieces_may_be_empty_or_in_other_regions),
        PAIR_CASE(write_with_immediate_leaves_the_receive_buffer_alone),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
