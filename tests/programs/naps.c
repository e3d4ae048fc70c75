/*
 * For each figure that it prints, perftest times the processor's clock by spinning on gettimeofday
 * for 0.22 s, and under -a that keeps both cores busy for 10 s. With this preloaded it sleeps
 * through the wait, and other tests have the cores. The time that it is told is still the true one.
 */
#include <sys/time.h>
#include <time.h>

#define NAP_NS 500000

int gettimeofday(struct timeval *restrict time, void *restrict zone)
{
    static _Thread_local const struct timeval *previous;
    struct timespec now;

    /* A spin asks into the same variable again and again. */
    if (time == previous)
        nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
    previous = time;
    clock_gettime(CLOCK_REALTIME, &now);
    TIMESPEC_TO_TIMEVAL(time, &now);
    return 0;
}
