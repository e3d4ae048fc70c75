/* Timers, and the descriptor behind them. */
#include <stdatomic.h>

#include "base/clock.h"
#include "base/timer.h"
#include "support/case.h"
#include "support/process.h"

#define HOUR (3600 * VB_SECOND)

static struct vb_timer timers[4];
static _Atomic unsigned expiries[COUNT_OF(timers)];
static uint64_t last_deadline;
static int descriptor;

static void count_expiry(struct vb_timer *timer)
{
    expiries[timer - timers]++;
}

static void count_in_order(struct vb_timer *timer)
{
    check(timer->deadline >= last_deadline);
    check(vb_now() >= timer->deadline);
    last_deadline = timer->deadline;
    count_expiry(timer);
}

static void open_timers(void (*expire)(struct vb_timer *timer))
{
    check_equal(vb_timers_open(&descriptor), 0);
    for (size_t i = 0; i < COUNT_OF(timers); i++)
        timers[i].expire = expire;
}

static void run_until_expired(size_t timer, unsigned times)
{
    while (expiries[timer] < times) {
        check(is_readable(descriptor, PATIENCE_MS));
        vb_timers_run();
    }
}

static void timers_expire_in_order_and_never_early(void)
{
    const uint64_t milliseconds[COUNT_OF(timers)] = {30, 10, 0, 20};

    open_timers(count_in_order);
    for (size_t i = 0; i < COUNT_OF(timers); i++)
        vb_timer_start(&timers[i], milliseconds[i] * VB_MILLISECOND);
    for (size_t i = 0; i < COUNT_OF(timers); i++)
        run_until_expired(i, 1);
    check(!is_readable(descriptor, WATCH_MS));
    for (size_t i = 0; i < COUNT_OF(timers); i++)
        check_equal(expiries[i], 1);
}

static void starting_again_moves_the_deadline_either_way(void)
{
    open_timers(count_in_order);
    vb_timer_start(&timers[0], HOUR);
    vb_timer_start(&timers[0], 0);
    run_until_expired(0, 1);
    vb_timer_start(&timers[1], 0);
    vb_timer_start(&timers[1], HOUR);
    vb_timers_run();
    check_equal(expiries[1], 0);
    check(!is_readable(descriptor, WATCH_MS));
}

static void cancelling_the_first_leaves_the_next(void)
{
    open_timers(count_in_order);
    vb_timer_cancel(&timers[0]);
    vb_timer_start(&timers[0], 0);
    vb_timer_start(&timers[1], 5 * VB_MILLISECOND);
    vb_timer_cancel(&timers[0]);
    run_until_expired(1, 1);
    check_equal(expiries[0], 0);
}

static void start_again(struct vb_timer *timer)
{
    count_expiry(timer);
    vb_timer_start(timer, 1);
}

static void timer_that_restarts_itself_lets_the_caller_go(void)
{
    open_timers(start_again);
    vb_timer_start(&timers[0], 0);
    run_until_expired(0, 3);
    check_equal(expiries[0], 3);
}

#define STARTS 200

static void *start_and_wait(void *timer)
{
    for (unsigned started = 1; started <= STARTS; started++) {
        vb_timer_start(timer, HOUR);
        if (started % 2)
            vb_timer_cancel(timer);
        vb_timer_start(timer, started % 7 * VB_MICROSECOND);
        wait_until(expiries[(struct vb_timer *)timer - timers] == started);
    }
    return NULL;
}

static void no_start_is_lost_between_threads(void)
{
    pthread_t threads[COUNT_OF(timers)];

    open_timers(count_expiry);
    for (size_t i = 0; i < COUNT_OF(timers); i++)
        threads[i] = start_thread(start_and_wait, &timers[i]);
    for (size_t i = 0; i < COUNT_OF(timers); i++) {
        run_until_expired(i, STARTS);
        join_thread(threads[i]);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(timers_expire_in_order_and_never_early),
        CASE(starting_again_moves_the_deadline_either_way),
        CASE(cancelling_the_first_leaves_the_next),
        CASE(timer_that_restarts_itself_lets_the_caller_go),
        CASE(no_start_is_lost_between_threads),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
