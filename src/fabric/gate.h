/*
 * What keeps a domain to one thread at a time.
 *
 * Under FI_THREAD_DOMAIN the program already does that for its data calls, so they take no lock:
 * they only say that they are inside. Everyone else, such as the service thread, takes the lock and
 * shuts that way in. Data calls then take the lock too, until they have been alone for a while.
 */
#pragma once

#include "base/lock.h"

/* A zeroed gate is ready, and always takes the lock. */
struct vb_fi_gate {
    atomic_bool open;
    atomic_bool inside;
    bool serialised;     /* the program makes one data call at a time */
    bool passed_by_lock; /* the data call that is under way */
    uint32_t streak;
    struct vb_lock lock;
};

void vb_fi_gate_lock(struct vb_fi_gate *gate);

VB_INLINE void vb_fi_gate_unlock(struct vb_fi_gate *gate)
{
    vb_unlock(&gate->lock);
}

void vb_fi_gate_try_opening(struct vb_fi_gate *gate);

/* For data calls. */
VB_INLINE void vb_fi_gate_pass(struct vb_fi_gate *gate)
{
    if (vb_load_relaxed(&gate->open)) {
        vb_store_relaxed(&gate->inside, true);
        /* The barrier in vb_fi_gate_lock() makes this a full fence when it matters. */
        atomic_signal_fence(memory_order_seq_cst);
        if (vb_likely(vb_load_acquire(&gate->open))) /* pairs with vb_fi_gate_try_opening() */
            return;
        vb_store_release(&gate->inside, false);
    }
    vb_lock(&gate->lock);
    gate->passed_by_lock = true;
}

VB_INLINE void vb_fi_gate_return(struct vb_fi_gate *gate)
{
    if (!gate->passed_by_lock) {
        vb_store_release(&gate->inside, false); /* pairs with vb_fi_gate_lock() */
        return;
    }
    gate->passed_by_lock = false;
    if (gate->serialised)
        vb_fi_gate_try_opening(gate);
    vb_unlock(&gate->lock);
}
