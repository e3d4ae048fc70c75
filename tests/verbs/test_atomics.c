/* Compare-and-swap and fetch-and-add, alone and from several processes at once. */

#include "support/support.h"

#define CLIENTS 3
#define ADDS 1000
#define LOCKINGS 100

static uint64_t *words(const struct end *end)
{
    return (uint64_t *)end->buffer;
}

static uint64_t run_atomic(struct end *end, enum ibv_wr_opcode opcode, uint64_t compare_add,
                           uint64_t swap)
{
    prepare(end, opcode, 8)->wr.atomic.compare_add = compare_add;
    end->wr.wr.atomic.swap = swap;
    complete(end, IBV_WC_SUCCESS);
    return words(end)[0];
}

static const struct sum {
    const char *name;
    enum ibv_wr_opcode opcode;
    uint64_t before;
    uint64_t compare_add;
    uint64_t swap;
    uint64_t after;
} sums[] = {
    {"add", IBV_WR_ATOMIC_FETCH_AND_ADD, 40, 2, 99, 42},
    {"add nothing", IBV_WR_ATOMIC_FETCH_AND_ADD, 40, 0, 99, 40},
    {"add with a carry", IBV_WR_ATOMIC_FETCH_AND_ADD, UINT32_MAX, 1, 0, UINT64_C(1) << 32},
    {"add that wraps", IBV_WR_ATOMIC_FETCH_AND_ADD, 5, UINT64_MAX, 0, 4},
    {"swap", IBV_WR_ATOMIC_CMP_AND_SWP, 7, 7, UINT64_MAX, UINT64_MAX},
    {"swap that misses", IBV_WR_ATOMIC_CMP_AND_SWP, 7, 8, 9, 7},
    {"swap that misses in the top half", IBV_WR_ATOMIC_CMP_AND_SWP, 7, 0x100000007, 9, 7},
};

static void atomic_gives_the_old_value(void)
{
    const struct sum *sum = case_row();

    connect_pair();
    on (target)
        words(target)[0] = sum->before;
    on (initiator)
        check_equal(run_atomic(initiator, sum->opcode, sum->compare_add, sum->swap), sum->before);
    on (target) {
        check_equal(words(target)[0], sum->after);
        check_equal(words(target)[1], 0);
    }
}

static void result_may_land_unaligned(void)
{
    connect_pair();
    check_transfer(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, .local_offset = 4093);
}

static void add(struct peer server)
{
    struct end end = default_end();
    uint64_t seen[ADDS];

    end_connect(&end, server);
    meet(server);
    for (size_t i = 0; i < ADDS; i++)
        seen[i] = run_atomic(&end, IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 0);
    tell(server, seen, sizeof(seen));
}

/* Word 0 is a lock, and word 1 a counter that it guards. */
static void count_under_lock(struct peer server)
{
    struct end end = default_end();

    end_connect(&end, server);
    meet(server);
    for (size_t i = 0; i < LOCKINGS; i++) {
        wait_until(run_atomic(&end, IBV_WR_ATOMIC_CMP_AND_SWP, 0, end.qp->qp_num) == 0);
        prepare(&end, IBV_WR_RDMA_READ, 8)->wr.rdma.remote_addr += 8;
        complete(&end, IBV_WC_SUCCESS);
        words(&end)[0]++;
        prepare(&end, IBV_WR_RDMA_WRITE, 8)->wr.rdma.remote_addr += 8;
        complete(&end, IBV_WC_SUCCESS);
        check_equal(run_atomic(&end, IBV_WR_ATOMIC_CMP_AND_SWP, end.qp->qp_num, 0), end.qp->qp_num);
    }
}

/* Each client reaches the same words through a region of its own: some large, some tiny. */
static uint64_t *serve(void (*role)(struct peer server), struct peer clients[CLIENTS])
{
    struct end first = default_end();

    for (size_t i = 0; i < CLIENTS; i++)
        clients[i] = spawn(role);
    end_connect(&first, clients[0]);
    for (size_t i = 1; i < CLIENTS; i++) {
        struct end end = end_beside(&first);

        end.buffer = first.buffer;
        end.size = i % 2 ? 16 : first.size;
        end_connect(&end, clients[i]);
    }
    for (size_t i = 0; i < CLIENTS; i++)
        meet(clients[i]);
    return words(&first);
}

static void processes_never_fetch_the_same_value(void)
{
    static bool taken[CLIENTS * ADDS];
    struct peer clients[CLIENTS];
    uint64_t *counter = serve(add, clients);
    uint64_t seen[ADDS];

    for (size_t client = 0; client < CLIENTS; client++) {
        hear(clients[client], seen, sizeof(seen));
        for (size_t i = 0; i < ADDS; i++) {
            check(seen[i] < COUNT_OF(taken) && !taken[seen[i]]);
            check(i == 0 || seen[i] > seen[i - 1]);
            taken[seen[i]] = true;
        }
    }
    check_equal(*counter, COUNT_OF(taken));
}

static void swaps_make_a_lock(void)
{
    struct peer clients[CLIENTS];
    uint64_t *shared = serve(count_under_lock, clients);

    for (size_t i = 0; i < CLIENTS; i++)
        join_child(clients[i]);
    check_equal(shared[1], CLIENTS * LOCKINGS);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        PAIR_CASE_FOR_EACH(atomic_gives_the_old_value, sums),
        PAIR_CASE(result_may_land_unaligned),
        CASE(processes_never_fetch_the_same_value),
        CASE(swaps_make_a_lock),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
