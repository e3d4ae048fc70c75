#include "adapter/observer.h"

atomic_bool vb_is_observed;
_Atomic(const struct vb_observer *) vb_observers[VB_OBSERVER_COUNT];

void vb_observer_add(enum vb_observer_id id, const struct vb_observer *observer)
{
    vb_observers[id] = observer;
    vb_is_observed = true;
}

/* A thread that has just found an observer in its place must not find NULL there next. */
void vb_observer_remove(enum vb_observer_id id)
{
    static const struct vb_observer nobody;
    bool has_others = false;

    vb_observers[id] = &nobody;
    for (unsigned other = 0; other < VB_OBSERVER_COUNT; other++)
        has_others |= vb_observers[other] && vb_observers[other] != &nobody;
    vb_is_observed = has_others;
}
