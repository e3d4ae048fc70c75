#include "base/lock.h"

#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

/* Long enough that withdrawing the favour, a few microseconds, costs little per acquisition. */
#define STREAK_TO_FAVOUR 256
#define SPINS_BEFORE_SLEEP 32

VB_THREAD_LOCAL char vb_thread_identity;

/* The registration survives fork, and so does this. */
static atomic_bool may_favour;

void vb_lock_prepare_process(void)
{
    if (!vb_load_acquire(&may_favour) &&
        syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0)
        vb_store_release(&may_favour, true);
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

static void withdraw_favour(struct vb_lock *lock)
{
    unsigned round = 0;

    vb_store_relaxed(&lock->favoured, NULL);
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) != 0) {
        /* A seccomp filter came after the registration. No store stays buffered for this long. */
        vb_store_relaxed(&may_favour, false);
        for (uint64_t until = vb_now() + 10 * VB_MILLISECOND; vb_now() < until;)
            vb_back_off(&round);
    }
    while (vb_load_acquire(&lock->favoured_inside)) /* pairs with vb_unlock() */
        vb_back_off(&round);
}

static void enter_with_mutex(struct vb_lock *lock)
{
    const void *self = &vb_thread_identity;

    if (vb_load_relaxed(&lock->favoured))
        withdraw_favour(lock);
    lock->streak = lock->last_holder == self ? lock->streak + 1 : 0;
    lock->last_holder = self;
    lock->mutex_held = true;
}

void vb_lock_slowly(struct vb_lock *lock)
{
    unsigned spins = 0;

    while (pthread_mutex_trylock(&lock->mutex) != 0) {
        if (++spins == SPINS_BEFORE_SLEEP) {
            pthread_mutex_lock(&lock->mutex);
            break;
        }
        vb_cpu_relax();
    }
    enter_with_mutex(lock);
}

bool vb_trylock_slowly(struct vb_lock *lock)
{
    if (vb_load_relaxed(&lock->favoured_inside) || pthread_mutex_trylock(&lock->mutex) != 0)
        return false;
    enter_with_mutex(lock);
    return true;
}

void vb_unlock_slowly(struct vb_lock *lock)
{
    const void *self = &vb_thread_identity;

    lock->mutex_held = false;
    if (lock->streak >= STREAK_TO_FAVOUR && vb_load_acquire(&may_favour) &&
        (!lock->candidate || lock->candidate == self)) {
        lock->candidate = self;
        lock->streak = 0;
        vb_store_release(&lock->favoured, self);
    }
    pthread_mutex_unlock(&lock->mutex);
}
