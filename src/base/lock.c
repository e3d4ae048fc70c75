#include "base/lock.h"

#include "base/clock.h"

/* Long enough that withdrawing the favour, a few microseconds, costs little per acquisition. */
#define STREAK_TO_FAVOUR 256
#define SPINS_BEFORE_SLEEP 32

VB_THREAD_LOCAL char vb_thread_identity[VB_LOCK_SEATS];
static VB_THREAD_LOCAL bool declines;

void vb_lock_decline_favours(void)
{
    declines = true;
}

static void withdraw_favour(struct vb_lock *lock)
{
    unsigned round = 0;

    vb_store_relaxed(&lock->favoured, 0);
    vb_barrier(VB_THIS_PROCESS);
    while (vb_load_acquire(&lock->is_inside[lock->seat])) /* pairs with vb_unlock() */
        vb_back_off(&round);
}

static void enter_with_mutex(struct vb_lock *lock)
{
    uintptr_t self = (uintptr_t)vb_thread_identity;

    if (vb_load_relaxed(&lock->favoured))
        withdraw_favour(lock);
    for (unsigned seat = 0; seat < VB_LOCK_SEATS; seat++) {
        if (lock->seated[seat] == self)
            lock->seated[seat] = 0;
    }
    lock->streak = lock->last_holder == self ? VB_MIN(lock->streak + 1, STREAK_TO_FAVOUR) : 0;
    lock->last_holder = self;
    vb_store_relaxed(&lock->mutex_held, true);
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

/* It only reads, so that a thread which keeps trying leaves the holder its cache line. */
static bool has_somebody_inside(const struct vb_lock *lock)
{
    for (unsigned seat = 0; seat < VB_LOCK_SEATS; seat++) {
        if (vb_load_relaxed(&lock->is_inside[seat]))
            return true;
    }
    return vb_load_relaxed(&lock->mutex_held);
}

bool vb_trylock_slowly(struct vb_lock *lock)
{
    if (has_somebody_inside(lock) || pthread_mutex_trylock(&lock->mutex) != 0)
        return false;
    enter_with_mutex(lock);
    return true;
}

static void favour_caller(struct vb_lock *lock)
{
    for (uint8_t seat = 0; seat < VB_LOCK_SEATS; seat++) {
        if (!lock->seated[seat]) {
            lock->seated[seat] = (uintptr_t)vb_thread_identity;
            lock->seat = seat;
            vb_store_release(&lock->favoured, (uintptr_t)&vb_thread_identity[seat]);
            break;
        }
    }
    lock->streak = 0;
}

void vb_unlock_slowly(struct vb_lock *lock)
{
    vb_store_relaxed(&lock->mutex_held, false);
    if (lock->streak >= STREAK_TO_FAVOUR && !declines && vb_barrier_works(VB_THIS_PROCESS))
        favour_caller(lock);
    pthread_mutex_unlock(&lock->mutex);
}

bool vb_mutex_lock_at_exit(pthread_mutex_t *mutex)
{
    /* Not pthread_mutex_clocklock, which ThreadSanitizer does not know. */
    for (uint64_t deadline = vb_now() + 200 * VB_MILLISECOND; pthread_mutex_trylock(mutex) != 0;) {
        if (vb_now() > deadline)
            return false;
        vb_sleep(100 * VB_MICROSECOND);
    }
    return true;
}
