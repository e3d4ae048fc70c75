/*
 * The source: one socket outside the links, which is read as they are. While it is busy, threads
 * that poll read it themselves. Everything here holds the progress lock unless it says otherwise.
 */
#pragma once

#include "base/compiler.h"

struct vb_source_ops {
    /*
     * Acts on a batch, and returns whether there was one. With `comes_again`, it is called again
     * within a few milliseconds at the latest, so it may leave something undone.
     */
    bool (*receive)(bool comes_again);
    /* Does what was left undone. */
    void (*settle)(void);
    /* The process is about to exit, or the core to stop. */
    void (*depart)(void);
};

/* The socket stays the caller's. Returns 0 or an errno value. */
int vb_source_open(int fd, const struct vb_source_ops *ops);
void vb_source_close(void);

/* Something is likely to come soon. */
void vb_source_warm(void);

/* For the service thread and pollers. */

extern atomic_bool vb_source_is_open VB_HIDDEN;
extern atomic_bool vb_source_is_hot VB_HIDDEN;

/* Returns whether it had anything. */
bool vb_source_receive(bool is_poller);

/* The service thread is going to sleep. */
void vb_source_rest(void);

void vb_source_depart(void);
