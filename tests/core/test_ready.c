/* Ready sets, and the leases that let a producer leave them out. */
#include <string.h>

#include "link/ready.h"
#include "support/case.h"
#include "support/process.h"

static struct vb_ready_set set;
static unsigned visits[3 * VB_READY_BITS];

static void count_visit(void *total, uint32_t index)
{
    visits[index]++;
    ++*(unsigned *)total;
}

static unsigned take_below(uint32_t end)
{
    unsigned total = 0;

    memset(visits, 0, sizeof(visits));
    vb_ready_take(&set, end, count_visit, &total);
    check(!vb_ready_any(&set));
    return total;
}

static void each_mark_is_taken_once(void)
{
    const uint32_t marked[] = {0, 1, 63, 64, 2000, VB_READY_BITS - 1};

    for (size_t i = 0; i < 2 * COUNT_OF(marked); i++)
        vb_ready_mark(&set, marked[i / 2]);
    check(vb_ready_any(&set));
    check_equal(take_below(VB_READY_BITS), COUNT_OF(marked));
    for (size_t i = 0; i < COUNT_OF(marked); i++)
        check_equal(visits[marked[i]], 1);
    check_equal(take_below(VB_READY_BITS), 0);
}

static void large_indices_share_bits(void)
{
    vb_ready_mark(&set, VB_READY_BITS + 7);
    check_equal(take_below(2 * VB_READY_BITS + 7), 2);
    check(visits[7] && visits[VB_READY_BITS + 7]);
}

static void garbage_names_nothing_past_the_end(void)
{
    memset(&set, 0xff, sizeof(set));
    check_equal(take_below(70), 70);
    vb_ready_mark(&set, UINT32_MAX);
    check_equal(take_below(70), 0);
}

static void producer_that_stops_half_way_hides_no_other(void)
{
    set.words[1] = 1;
    vb_ready_mark(&set, 65);
    check(vb_ready_any(&set));
    take_below(VB_READY_BITS);
    check_equal(visits[65], 1);
}

#define PRODUCERS 3
#define QUEUES_EACH 100
#define ROUNDS 50

/* A producer waits until its item is taken, so one lost mark stops it. */
static struct queue {
    unsigned item;
    atomic_bool is_full;
    unsigned taken;
} queues[PRODUCERS * QUEUES_EACH];

static void *produce(void *first)
{
    for (unsigned round = 0; round < ROUNDS; round++) {
        for (struct queue *queue = first; queue < queues + COUNT_OF(queues); queue += PRODUCERS) {
            wait_until(!vb_load_acquire(&queue->is_full));
            queue->item = round;
            vb_store_release(&queue->is_full, true);
            vb_ready_mark(&set, (uint32_t)(queue - queues));
        }
    }
    return NULL;
}

static void consume(void *total, uint32_t index)
{
    struct queue *queue = &queues[index];

    if (!vb_load_acquire(&queue->is_full))
        return;
    check_equal(queue->item, queue->taken++);
    vb_store_release(&queue->is_full, false);
    ++*(unsigned *)total;
}

static void no_mark_is_lost_between_threads(void)
{
    pthread_t threads[PRODUCERS];

    for (unsigned i = 0; i < PRODUCERS; i++)
        threads[i] = start_thread(produce, &queues[i]);
    for (unsigned total = 0; total < ROUNDS * COUNT_OF(queues);) {
        wait_until(vb_ready_any(&set));
        vb_ready_take(&set, COUNT_OF(queues), consume, &total);
    }
    for (unsigned i = 0; i < PRODUCERS; i++)
        join_thread(threads[i]);
}

static void lease_takes_a_streak_and_a_barrier(void)
{
    _Atomic uint32_t polling = VB_POLLED;
    struct vb_lease lease = {0};

    vb_lease_earn(&lease, &polling, VB_STREAK_TO_LEASE);
    check_equal(polling, VB_POLLED);
    vb_barriers_prepare();
    if (!vb_barrier_works(VB_THIS_HOST))
        skip_case("the kernel does not offer membarrier");
    for (int round = 0; round < 2; round++) {
        vb_lease_end(&lease, &polling);
        vb_lease_earn(&lease, &polling, VB_STREAK_TO_LEASE - 1);
        check_equal(polling, VB_POLLED);
        vb_lease_earn(&lease, &polling, 1);
        check(vb_is_leased(&polling));
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(each_mark_is_taken_once),
        CASE(large_indices_share_bits),
        CASE(garbage_names_nothing_past_the_end),
        CASE(producer_that_stops_half_way_hides_no_other),
        CASE(no_mark_is_lost_between_threads),
        CASE(lease_takes_a_streak_and_a_barrier),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
