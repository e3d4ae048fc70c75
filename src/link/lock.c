/* The progress lock. */
#include "base/clock.h"
#include "base/fork.h"
#include "link/internal.h"

#define URGENT_MOVE_PATIENCE (100 * VB_MILLISECOND)

struct vb_progress_lock vb_progress_state;

void vb_progress_lock(void)
{
    if (vb_trylock(&vb_progress_state.lock))
        return;
    vb_progress_state.waiters++;
    vb_lock(&vb_progress_state.lock);
    vb_progress_state.waiters--;
}

void vb_progress_unlock(void)
{
    vb_unlock(&vb_progress_state.lock);
}

/*
 * Goes after those who were waiting, so that the steps of a long move cannot starve them. The
 * holder may itself be waiting for the caller, by way of malloc.
 */
bool vb_progress_lock_for_a_move(bool (*is_urgent)(void))
{
    uint64_t start = vb_now();
    unsigned round = 0;

    while (vb_load_relaxed(&vb_progress_state.waiters) && vb_now() - start < VB_MOVE_PATIENCE)
        vb_back_off(&round);
    vb_progress_state.waiters++;

    bool is_locked;

    for (round = 0; !(is_locked = vb_trylock(&vb_progress_state.lock)); vb_back_off(&round)) {
        if (vb_now() - start > (is_urgent() ? URGENT_MOVE_PATIENCE : VB_SECOND))
            break;
    }
    vb_progress_state.waiters--;
    return is_locked;
}

static void forget_lock(void)
{
    memset(&vb_progress_state, 0, sizeof(vb_progress_state));
}

__attribute__((constructor)) static void prepare_for_forks(void)
{
    vb_on_fork(forget_lock);
}
