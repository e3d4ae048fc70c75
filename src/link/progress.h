/*
 * The service thread and the progress lock. Everything that happens by itself (frames, timers, the
 * loss of a peer) happens under that lock, in the service thread or in a thread that is polling.
 */
#pragma once

#include "base/compiler.h"

/* Starts the service thread if it is not running. Everything else here needs it. */
int vb_progress_start(void);

/* Has `begin` called under the progress lock each time that it has started. From a constructor. */
void vb_progress_on_start(void (*begin)(void));

/* Reads the secret and loads libsodium, before the program can give up root or change its root. */
void vb_network_preload(void);

/* Not recursive. Whoever holds it must not wait for a peer, nor register memory. */
void vb_progress_lock(void);
void vb_progress_unlock(void);

/*
 * Lets a thread that polls do the service thread's work. It holds no lock. `idle` counts its calls
 * since it last had anything to show for them; as that grows it wakes slow peers, and yields.
 * Returns whether there may be news: it acted on a frame, or time has passed.
 */
bool vb_progress_poll(unsigned idle);

/*
 * Has such threads run timers too, or no longer. Where pollers fill the cores, the service thread
 * may wait a whole time slice for one.
 */
void vb_progress_be_punctual(bool is_punctual);

/* Acts on a batch of the frames that have come, waiting for the progress lock if it must. */
void vb_progress_catch_up(void);

/* Says that the caller may stop polling and sleep, so the service thread must not count on it. */
void vb_progress_hand_over(void);

/*
 * Stops peers from waking the service thread: the caller is about to call vb_progress_catch_up()
 * for a moment. Holds the progress lock.
 */
void vb_progress_stand_in(void);

/* Ends vb_progress_stand_in(), so that peers wake the service thread. Holds the progress lock. */
void vb_progress_stand_down(void);

/* Has the service thread take a turn soon. Under any lock. */
void vb_progress_wake(void);

/* As vb_progress_wake(), from a timer. It does nothing if the service thread is running that. */
void vb_progress_wake_from_timer(void);

/* Work that is found by looking at memory, and is done wherever frames are. Holds the lock. */
struct vb_engine {
    /* Does a batch, and returns whether there was one. */
    bool (*poll)(void);
    /* The service thread is going to poll once more and sleep, so more work has to wake it. */
    void (*rest)(void);
};

/* NULL takes it away. Holds the progress lock. */
void vb_progress_set_engine(const struct vb_engine *engine);
