/*
 * Who needs the core: open devices, their objects, event channels, ids and libfabric domains.
 *
 * When the last of them goes the core stops, and keeps no thread, descriptor or shared mapping. The
 * program may then close every descriptor. Each module starts again when it is next needed.
 */
#pragma once

/* Unless the caller is a user already, it holds no lock. A parent's users do not count in a child.
 */
void vb_core_hold(void);

/* It may stop the core, so it holds no lock, and is the last step of whatever it is part of. */
void vb_core_release(void);

/* For the core's own threads, under any lock. The stop waits for the next user to come and go. */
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
