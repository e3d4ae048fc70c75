/*
 * For each figure that it prints, perftest times the processor's clock by spinning on gettimeofday
 * for 0.22 s, and under -a that keeps both cores busy for 10 s. With this preloaded it sleeps
 * through the wait, and other tests have the cores. The time that it is told is still the true one.
 */
#include <sys/time.h>
#include <time.h>

#define NAP_NS 500000
/*
 * It fits a line through 200 spins of 2 ms at most, and gives up if a point lies far off the line,
 * as one does when it loses its core between its two clocks. One long spin outweighs such a point.
 */
#define SPINS_PER_FIT 200
#define LONG_NAP_NS 200000000

int gettimeofday(struct timeval *restrict time, void *restrict zone)
{
    static _Thread_local const struct timeval *previous;
    static _Thread_local unsigned spins, repeats;
    struct timespec now;

    /* A spin asks into the same variable again and again. */
    repeats = time == previous ? repeats + 1 : 0;
    previous = time;
    if (repeats == 1 && spins++ % SPINS_PER_FIT == 0)
        nanosleep(&(struct timespec){.tv_nsec = LONG_NAP_NS}, NULL);
    else if (repeats)
        nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
    clock_gettime(CLOCK_REALTIME, &now);
    TIMESPEC_TO_TIMEVAL(time, &now);
    return 0;
}
