/*
 * The lock of the data path: a biased lock.
 *
 * An atomic instruction costs about 5 ns and waits for every earlier store, including one that is
 * crossing to another core. Most queues are used by one thread, so after a streak of acquisitions
 * the lock favours that thread, which from then on enters with plain stores. Another thread takes
 * the favour away with membarrier(2), and the lock is an ordinary mutex until the next streak.
 */
#pragma once

#include <pthread.h>

#include "base/barrier.h"

/*
 * A former favourite may still store to the flag that says it is inside, however long ago it lost
 * the favour. So each has a seat of its own, which it keeps until it next takes the mutex.
 */
#define VB_LOCK_SEATS 4

/* A zeroed lock is ready and free. */
struct vb_lock {
    _Atomic uintptr_t favoured; /* a thread's identity plus its seat, or 0 */
    atomic_bool is_inside[VB_LOCK_SEATS];
    uint8_t seat; /* the favourite's */
    atomic_bool mutex_held;
    /* Under `mutex`. */
    uint16_t streak;
    uintptr_t last_holder;
    uintptr_t seated[VB_LOCK_SEATS];
    pthread_mutex_t mutex;
};

/*
 * For a thread that only helps out, and must not keep the favour from the one that does the work.
 */
void vb_lock_decline_favours(void);

/* Gives up soon, since a signal handler may exit while its own thread holds the mutex. */
bool vb_mutex_lock_at_exit(pthread_mutex_t *mutex);

void vb_lock_slowly(struct vb_lock *lock);
bool vb_trylock_slowly(struct vb_lock *lock);
void vb_unlock_slowly(struct vb_lock *lock);

extern VB_THREAD_LOCAL char vb_thread_identity[VB_LOCK_SEATS] VB_HIDDEN;

VB_INLINE bool vb_lock_as_favoured(struct vb_lock *lock)
{
    uintptr_t favoured = vb_load_relaxed(&lock->favoured);
    uintptr_t seat = favoured - (uintptr_t)vb_thread_identity;

    if (vb_unlikely(seat >= VB_LOCK_SEATS))
        return false;
    vb_store_relaxed(&lock->is_inside[seat], true);
    /* The membarrier in withdraw_favour() makes this a full fence when it matters. */
    atomic_signal_fence(memory_order_seq_cst);
    if (vb_likely(vb_load_acquire(&lock->favoured) == favoured))
        return true;
    vb_store_release(&lock->is_inside[seat], false);
    return false;
}

VB_INLINE void vb_lock(struct vb_lock *lock)
{
    if (vb_unlikely(!vb_lock_as_favoured(lock)))
        vb_lock_slowly(lock);
}

VB_INLINE bool vb_trylock(struct vb_lock *lock)
{
    return vb_lock_as_favoured(lock) || vb_trylock_slowly(lock);
}

VB_INLINE void vb_unlock(struct vb_lock *lock)
{
    if (vb_unlikely(vb_load_relaxed(&lock->mutex_held)))
        vb_unlock_slowly(lock);
    else
        vb_store_release(&lock->is_inside[lock->seat], false); /* pairs with withdraw_favour() */
}
