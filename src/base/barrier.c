#include "base/barrier.h"

#include <linux/membarrier.h>
#include <sched.h>

#include "base/clock.h"
#include "base/system.h"

static const struct {
    int registration;
    int command;
} commands[VB_REACH_COUNT] = {
    [VB_THIS_PROCESS] = {MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED,
                         MEMBARRIER_CMD_PRIVATE_EXPEDITED},
    [VB_THIS_HOST] = {MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED, MEMBARRIER_CMD_GLOBAL_EXPEDITED},
};

/* The registrations survive fork, and so does this. */
atomic_bool vb_barriers_work[VB_REACH_COUNT];

void vb_barriers_prepare(void)
{
    for (unsigned reach = 0; reach < VB_REACH_COUNT; reach++) {
        if (!vb_barrier_works(reach) &&
            syscall(SYS_membarrier, commands[reach].registration, 0, 0) == 0)
            vb_store_release(&vb_barriers_work[reach], true);
    }
}

void vb_barrier(enum vb_reach reach)
{
    unsigned round = 0;

    if (syscall(SYS_membarrier, commands[reach].command, 0, 0) == 0)
        return;
    /* A seccomp filter forbids it here. No store stays buffered for this long. */
    vb_store_relaxed(&vb_barriers_work[reach], false);
    for (uint64_t until = vb_now() + 10 * VB_MILLISECOND; vb_now() < until;)
        vb_back_off(&round);
}

void vb_back_off(unsigned *round)
{
    unsigned step = (*round)++;

    if (step < 64) {
        vb_cpu_relax();
    } else if (step < 72) {
        sched_yield();
    } else {
        struct timespec pause = vb_timespec(VB_MIN(step - 71, 100) * 10 * VB_MICROSECOND);

        /* Not nanosleep(3), a cancellation point: callers hold locks. */
        syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &pause, NULL);
    }
}
