#include "fabric/gate.h"

#include "base/barrier.h"

/* Long enough that shutting the gate, a few microseconds, costs little for each call. */
#define STREAK_TO_OPEN 256

void vb_fi_gate_lock(struct vb_fi_gate *gate)
{
    unsigned round = 0;

    vb_lock(&gate->lock);
    gate->streak = 0;
    if (!vb_load_relaxed(&gate->open))
        return;
    vb_store_relaxed(&gate->open, false);
    vb_barrier(VB_THIS_PROCESS);
    while (vb_load_acquire(&gate->inside))
        vb_back_off(&round);
}

void vb_fi_gate_try_opening(struct vb_fi_gate *gate)
{
    if (++gate->streak >= STREAK_TO_OPEN && vb_barrier_works(VB_THIS_PROCESS))
        vb_store_release(&gate->open, true);
}
