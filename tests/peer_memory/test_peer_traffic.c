/*
 * Every operation, to and from every kind of peer memory. With TEST_EXPORTERS=1 the kinds are the
 * kernel's udmabuf and vgem instead.
 */
#include <string.h>

#include "memories.h"

struct side {
    struct end *end;
    struct memory memory;
    uint8_t expected[MEMORY_SIZE]; /* each process follows both sides */
};

static struct side near, far;

static const struct memory_kind *kind(void)
{
    return case_row();
}

static void set_up(struct side *side, struct end *end)
{
    side->end = end;
    fill_pattern(side->expected, MEMORY_SIZE, end == target);
    on (end) {
        side->memory = kind()->make(end->pd);
        memory_store(&side->memory, side->expected);
        end_use_memory(end, &side->memory);
    }
}

static void connect_sides(void)
{
    initiator->init.cap.max_send_sge = target->init.cap.max_recv_sge = 3;
    connect_pair();
    set_up(&near, initiator);
    set_up(&far, target);
}

/* Every byte of the region, so that a stray one shows too. */
static void check_side(const struct side *side)
{
    static uint8_t found[MEMORY_SIZE];

    on (side->end) {
        memory_load(&side->memory, found);
        check(memcmp(found, side->expected, side->memory.mr->length) == 0);
        if (kind()->is_bracketed)
            check(syncs_started > 0 && syncs_ended == syncs_started);
    }
}

static void check_sides(void)
{
    check_side(&near);
    check_side(&far);
}

static void move_bytes(enum ibv_wr_opcode opcode, size_t length, size_t here, size_t there)
{
    note("opcode %d, %zu bytes, between offsets %zu and %zu", opcode, length, here, there);
    on (target) {
        if (consumes_receive(opcode))
            post_receive(target, there, length);
    }
    on (initiator) {
        prepare(initiator, opcode, length)->wr.rdma.remote_addr += there;
        initiator->sges[0].addr += here;
        complete(initiator, IBV_WC_SUCCESS);
    }
    on (target) {
        if (consumes_receive(opcode))
            check_equal(expect_completion(target->cq, IBV_WC_SUCCESS).byte_len, length);
    }
    if (opcode == IBV_WR_RDMA_READ)
        memcpy(near.expected + here, far.expected + there, length);
    else
        memcpy(far.expected + there, near.expected + here, length);
    check_sides();
}

/* A word lies on one side of a boundary, but the buffer for its old value may lie across one. */
static void change_word(enum ibv_wr_opcode opcode, size_t there)
{
    const uint64_t operand = UINT64_C(0x0123456789abcdef);
    const size_t here = BOUNDARY - 3;
    uint64_t word;

    note("opcode %d at offset %zu", opcode, there);
    memcpy(&word, far.expected + there, sizeof(word));
    memcpy(near.expected + here, &word, sizeof(word));
    on (initiator) {
        struct ibv_send_wr *wr = prepare(initiator, opcode, sizeof(word));

        wr->wr.atomic.remote_addr += there;
        wr->wr.atomic.compare_add = opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? word : operand;
        wr->wr.atomic.swap = ~word;
        initiator->sges[0].addr += here;
        complete(initiator, IBV_WC_SUCCESS);
    }
    word = opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? ~word : word + operand;
    memcpy(far.expected + there, &word, sizeof(word));
    check_sides();
}

static void send_lists(void)
{
    on (target) {
        struct ibv_sge list[] = {sge_at(target, BOUNDARY - 50, 100), sge_at(target, 0, 200)};

        check_equal(try_post_receive(target, list, COUNT_OF(list)), 0);
    }
    on (initiator) {
        prepare(initiator, IBV_WR_SEND, 100)->num_sge = 2;
        initiator->sges[1] = sge_at(initiator, BOUNDARY - 20, 200);
        complete(initiator, IBV_WC_SUCCESS);
    }
    on (target)
        check_equal(expect_completion(target->cq, IBV_WC_SUCCESS).byte_len, 300);
    memcpy(far.expected + BOUNDARY - 50, near.expected, 100);
    memcpy(far.expected, near.expected + BOUNDARY - 20, 200);
    check_sides();
}

static void operations_cross_the_ends_of_runs(void)
{
    static const enum ibv_wr_opcode opcodes[] = {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_SEND,
                                                 IBV_WR_RDMA_WRITE_WITH_IMM};
    size_t size = 0;

    connect_sides();
    on (target)
        size = far.memory.mr->length;
    share(target, &size, sizeof(size));
    for (size_t i = 0; i < COUNT_OF(opcodes); i++) {
        move_bytes(opcodes[i], 16, BOUNDARY - 1 - i, BOUNDARY - 15 + i);
        /* Again, which is the short cut. */
        move_bytes(opcodes[i], 24, BOUNDARY - 20 + i, BOUNDARY - 2 - i);
        move_bytes(opcodes[i], 5000, BOUNDARY - 4000 - i, BOUNDARY - 7);
        move_bytes(opcodes[i], size - 1 - i, 1 + i, 0);
    }
    for (size_t there = BOUNDARY - 8; there <= BOUNDARY; there += 8) {
        change_word(IBV_WR_ATOMIC_FETCH_AND_ADD, there);
        change_word(IBV_WR_ATOMIC_CMP_AND_SWP, there);
    }
    send_lists();
    on (initiator) {
        expect_silence();
        /* The page goes on, and the key does not. */
        prepare(initiator, IBV_WR_RDMA_WRITE, 8)->wr.rdma.remote_addr += size - 7;
        complete(initiator, IBV_WC_REM_ACCESS_ERR);
    }
    check_sides();
}

static void datagram_crosses_the_end_of_a_run(void)
{
    const size_t there = BOUNDARY - GRH_SIZE - 100;
    static uint8_t found[MEMORY_SIZE];

    initiator->init.qp_type = target->init.qp_type = IBV_QPT_UD;
    connect_sides();
    on (target)
        post_receive(target, there, GRH_SIZE + 1000);
    on (initiator) {
        prepare(initiator, IBV_WR_SEND, 1000)->sg_list->addr += BOUNDARY - 300;
        complete(initiator, IBV_WC_SUCCESS);
    }
    on (target) {
        expect_completion(target->cq, IBV_WC_SUCCESS);
        memory_load(&far.memory, found);
        check_pattern_from(found + there + GRH_SIZE, 1000, 0, BOUNDARY - 300);
    }
}

/* Atomics have no copy route, so one that a stopped target does not hold up was mapped. */
static void mapped_route_needs_no_help_from_the_target(void)
{
    require_one_host("there is no mapped route");
    connect_pair();
    set_up(&far, target);
    on (initiator) {
        bool is_mapped = is_route_auto() && !kind()->is_never_mapped &&
                         (!kind()->is_bracketed || may_borrow_from(target_process().pid));

        perform(initiator, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
        perform(initiator, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
        stop_child(target_process());
        prepare(initiator, IBV_WR_ATOMIC_FETCH_AND_ADD, 8)->wr.atomic.remote_addr += BOUNDARY;
        post(initiator);
        if (is_mapped)
            expect_completion(initiator->cq, IBV_WC_SUCCESS);
        else
            expect_no_completion(initiator->cq);
        /* Whoever maps a dma-buf makes the sync calls. */
        check_equal(syncs_ended > 0, is_mapped && kind()->is_bracketed);
        resume_child(target_process());
        if (!is_mapped)
            expect_completion(initiator->cq, IBV_WC_SUCCESS);
    }
}

int main(int argc, char **argv)
{
    static const struct memory_kind scattered[] = {{"scattered", make_scattered_memory}};
    static const struct test_case cases[] = {
        CASE_FOR_EACH(operations_cross_the_ends_of_runs, memory_kinds),
        PAIR_CASE_FOR_EACH(operations_cross_the_ends_of_runs, scattered),
        CASE_FOR_EACH(mapped_route_needs_no_help_from_the_target, memory_kinds),
        CASE_FOR_EACH(mapped_route_needs_no_help_from_the_target, scattered),
        PAIR_CASE_FOR_EACH(datagram_crosses_the_end_of_a_run, scattered),
    };
    static const struct test_case kernel_cases[] = {
        PAIR_CASE_FOR_EACH(operations_cross_the_ends_of_runs, kernel_memory_kinds),
        CASE_FOR_EACH(mapped_route_needs_no_help_from_the_target, kernel_memory_kinds),
        CASE_FOR_EACH(datagram_crosses_the_end_of_a_run, kernel_memory_kinds),
    };

    if (number_from_environment("TEST_EXPORTERS", 0))
        return run_cases(argc, argv, kernel_cases, COUNT_OF(kernel_cases));
    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
