#include "adapter/observer.h"

atomic_bool vb_is_observed;
_Atomic(const struct vb_observer *) vb_observers[VB_OBSERVER_COUNT];

void vb_observer_add(enum vb_observer_id id, const struct vb_observer *observer)
{
    vb_observers[id] = observer;
    vb_is_observed = true;
}
