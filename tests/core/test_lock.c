/* The lock that favours one thread. */
#include <poll.h>

#include "base/barrier.h"
#include "base/lock.h"
#include "support/case.h"
#include "support/process.h"

#define LONG_STREAK 1000

static struct vb_lock lock;
static volatile uint64_t guarded;

static void require_barriers(void)
{
    vb_barriers_prepare();
    if (!vb_barrier_works(VB_THIS_PROCESS))
        skip_case("the kernel does not offer membarrier");
}

static bool am_favoured(void)
{
    return vb_load_relaxed(&lock.favoured) - (uintptr_t)vb_thread_identity < VB_LOCK_SEATS;
}

static void add_and_unlock(void)
{
    uint64_t before = guarded;

    vb_cpu_relax();
    guarded = before + 1;
    vb_unlock(&lock);
}

static void add(unsigned times)
{
    while (times--) {
        vb_lock(&lock);
        add_and_unlock();
    }
}

static void *add_once(void *unused)
{
    add(1);
    return NULL;
}

static void *fail_to_lock(void *unused)
{
    check(!vb_trylock(&lock));
    return NULL;
}

static void nobody_is_favoured_without_barriers(void)
{
    add(LONG_STREAK);
    check(!am_favoured());
}

static void streak_earns_the_favour_and_a_stranger_ends_it(void)
{
    require_barriers();
    for (int round = 0; round < 2; round++) {
        add(2);
        check(!am_favoured());
        add(LONG_STREAK);
        check(am_favoured());
        join_thread(start_thread(add_once, NULL));
        check(!am_favoured());
    }
}

static void *earn_favour(void *unused)
{
    add(LONG_STREAK);
    check(am_favoured());
    return NULL;
}

static void favour_moves_to_the_thread_that_does_the_work(void)
{
    require_barriers();
    for (int round = 0; round < 3 * VB_LOCK_SEATS; round++) {
        earn_favour(NULL);
        join_thread(start_thread(earn_favour, NULL));
    }
}

/* Each stays away while the next one works, as one that was descheduled half-way in would. */
static void *earn_favour_and_stay_away(void *earlier)
{
    uintptr_t seat = (uintptr_t)earlier;

    add(LONG_STREAK);
    check_equal(am_favoured(), seat < VB_LOCK_SEATS);
    if (seat < VB_LOCK_SEATS) {
        check_equal(lock.seat, seat);
        join_thread(start_thread(earn_favour_and_stay_away, (void *)(seat + 1)));
    }
    return NULL;
}

static void nobody_takes_the_seat_of_a_former_favourite(void)
{
    require_barriers();
    earn_favour_and_stay_away(NULL);
}

static const struct holder {
    const char *name;
    unsigned streak;
} holders[] = {{"with the mutex", 0}, {"as the favourite", LONG_STREAK}};

static void holder_keeps_others_out(void)
{
    const struct holder *holder = case_row();

    require_barriers();
    add(holder->streak);
    check_equal(am_favoured(), holder->streak > 0);
    vb_lock(&lock);
    join_thread(start_thread(fail_to_lock, NULL));

    pthread_t waiter = start_thread(add_once, NULL);

    wait_until(!am_favoured());
    poll(NULL, 0, WATCH_MS);
    check_equal(guarded, holder->streak);
    vb_unlock(&lock);
    join_thread(waiter);
    check_equal(guarded, holder->streak + 1);
}

#define CONTENDERS 4
#define ADDITIONS 20000

static void *contend(void *unused)
{
    for (unsigned i = 0; i < ADDITIONS; i++) {
        if (i % 2 || !vb_trylock(&lock))
            vb_lock(&lock);
        add_and_unlock();
    }
    return NULL;
}

static void no_update_is_lost_under_contention(void)
{
    pthread_t threads[CONTENDERS];

    vb_barriers_prepare();
    for (unsigned i = 0; i < CONTENDERS; i++)
        threads[i] = start_thread(contend, NULL);
    for (unsigned i = 0; i < CONTENDERS; i++)
        join_thread(threads[i]);
    check_equal(guarded, CONTENDERS * ADDITIONS);
}

#define WITHDRAWALS 200

static atomic_bool has_finished;

static void *withdraw_again_and_again(void *unused)
{
    for (unsigned i = 0; i < WITHDRAWALS; i++) {
        wait_until(vb_load_relaxed(&lock.favoured));
        add(1);
    }
    vb_store_relaxed(&has_finished, true);
    return NULL;
}

static void no_update_is_lost_when_the_favour_is_withdrawn(void)
{
    uint64_t additions = LONG_STREAK;

    require_barriers();
    add(LONG_STREAK);

    pthread_t stranger = start_thread(withdraw_again_and_again, NULL);

    wait_until((add(LONG_STREAK), additions += LONG_STREAK, vb_load_relaxed(&has_finished)));
    join_thread(stranger);
    check_equal(guarded, additions + WITHDRAWALS);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(nobody_is_favoured_without_barriers),
        CASE(streak_earns_the_favour_and_a_stranger_ends_it),
        CASE(favour_moves_to_the_thread_that_does_the_work),
        CASE(nobody_takes_the_seat_of_a_former_favourite),
        CASE_FOR_EACH(holder_keeps_others_out, holders),
        CASE(no_update_is_lost_under_contention),
        CASE(no_update_is_lost_when_the_favour_is_withdrawn),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
