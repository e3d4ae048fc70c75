/* Monotonic time, in nanoseconds. */
#pragma once

#include <errno.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define VB_MICROSECOND UINT64_C(1000)
#define VB_MILLISECOND UINT64_C(1000000)
#define VB_SECOND UINT64_C(1000000000)

static inline uint64_t vb_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * VB_SECOND + (uint64_t)now.tv_nsec;
}

static inline struct timespec vb_timespec(uint64_t nanoseconds)
{
    return (struct timespec){(time_t)(nanoseconds / VB_SECOND), (long)(nanoseconds % VB_SECOND)};
}

/* Sleeps for all of it, whatever signals come. It is no cancellation point. */
static inline void vb_sleep(uint64_t nanoseconds)
{
    struct timespec until = vb_timespec(vb_now() + nanoseconds);

    while (syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) != 0 &&
           errno == EINTR)
        ;
}
