/*
 * Who needs the core: open devices, their objects, event channels, ids and libfabric domains.
 *
 * When the last of them goes the core stops, and keeps no thread, descriptor or shared mapping. The
 * program may then close every descriptor. Each module starts again when it is next needed.
 */
#pragma once

#include <stdbool.h>

/* Adds a user. Holds no lock, unless the caller is a user already. A child starts with none. */
void vb_core_hold(void);

/* As vb_core_hold(), under any lock, unless there is no user now. Returns whether it holds. */
bool vb_core_try_to_hold(void);

/* Removes a user. It may stop the core, so it holds no lock and is its caller's last step. */
void vb_core_release(void);

/* Removes a user without stopping the core, which is left to a later release. Under any lock. */
void vb_core_release_later(void);

enum vb_stop_step {
    VB_STOP_THREADS,
    VB_STOP_CONNECTIONS,
    VB_STOP_MEMORY,
    VB_STOP_STEP_COUNT,
};

/*
 * Has `stop` called at every stop from now on, even if its module has not started again. It holds
 * no lock, and within a step there is no order. Calling this again does nothing.
 */
void vb_on_stop(enum vb_stop_step step, void (*stop)(void));
