/*
 * What the machine itself can do, with no library in the way.
 *
 *     floors line CORE CORE    nanoseconds for a cache line to go one way between the cores
 *     floors memcpy CORE       copies of 1 MiB a second
 */
#include <err.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/compiler.h"

#define BATCHES 21
#define TRIPS_PER_BATCH 1000
#define WARMING_COPIES 100
#define TIMED_COPIES 2000

static struct {
    VB_OWN_LINE _Atomic unsigned ball;
} court;

static void pin_to(const char *core)
{
    char *end;
    unsigned long number = strtoul(core, &end, 10);
    cpu_set_t set;

    if (end == core || *end || number >= CPU_SETSIZE)
        errx(2, "\"%s\" is not the number of a core", core);
    CPU_ZERO(&set);
    CPU_SET(number, &set);
    if (sched_setaffinity(0, sizeof(set), &set) != 0)
        err(1, "core %lu", number);
}

static void hit_after(unsigned stroke)
{
    while (vb_load_acquire(&court.ball) != stroke)
        continue;
    vb_store_release(&court.ball, stroke + 1);
}

static void *return_every_ball(void *core)
{
    pin_to(core);
    for (unsigned trip = 0; trip < BATCHES * TRIPS_PER_BATCH; trip++)
        hit_after(2 * trip + 1);
    return NULL;
}

static int compare_times(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;

    return (a > b) - (a < b);
}

/* The median batch, which leaves out the start and any interruption. */
static double line_nanoseconds(char *own_core, char *other_core)
{
    uint64_t times[BATCHES];
    pthread_t partner;

    errno = pthread_create(&partner, NULL, return_every_ball, other_core);
    if (errno)
        err(1, "pthread_create");
    pin_to(own_core);
    for (unsigned batch = 0; batch < BATCHES; batch++) {
        uint64_t start = vb_now();

        for (unsigned trip = 0; trip < TRIPS_PER_BATCH; trip++)
            hit_after(2 * (batch * TRIPS_PER_BATCH + trip));
        times[batch] = vb_now() - start;
    }
    pthread_join(partner, NULL);
    qsort(times, BATCHES, sizeof(times[0]), compare_times);

    uint64_t median = times[BATCHES / 2];

    return (double)median / (2 * TRIPS_PER_BATCH);
}

static void copy_repeatedly(char *to, const char *from, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        memcpy(to, from, VB_MIB);
        __asm__ volatile("" ::"r"(to) : "memory"); /* or the compiler keeps one copy at most */
    }
}

/* Between the same two page-aligned buffers every time, as perftest does. */
static double copies_per_second(const char *core)
{
    pin_to(core);

    char *from = aligned_alloc(4 * VB_KIB, VB_MIB);
    char *to = aligned_alloc(4 * VB_KIB, VB_MIB);

    if (!from || !to)
        err(1, "aligned_alloc");
    memset(from, 1, VB_MIB);
    copy_repeatedly(to, from, WARMING_COPIES);

    uint64_t start = vb_now();

    copy_repeatedly(to, from, TIMED_COPIES);

    uint64_t elapsed = vb_now() - start;

    free(from);
    free(to);
    return (double)(TIMED_COPIES * VB_SECOND) / (double)elapsed;
}

int main(int argc, char **argv)
{
    if (argc == 4 && !strcmp(argv[1], "line") && strcmp(argv[2], argv[3]) != 0)
        printf("%f\n", line_nanoseconds(argv[2], argv[3]));
    else if (argc == 3 && !strcmp(argv[1], "memcpy"))
        printf("%f\n", copies_per_second(argv[2]));
    else
        errx(2, "use \"line CORE OTHER-CORE\" or \"memcpy CORE\"");
    return 0;
}
