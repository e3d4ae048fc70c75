/* A set of functions that only grows. It needs no lock, so a child finds it whole. */
#pragma once

#include <stdlib.h>

#include "base/compiler.h"

/* Starts zeroed. */
struct vb_hooks {
    _Atomic(void (*)(void)) slots[64];
};

static inline void vb_hooks_add(struct vb_hooks *hooks, void (*hook)(void))
{
    for (size_t i = 0; i < VB_COUNT(hooks->slots); i++) {
        void (*found)(void) = vb_load_relaxed(&hooks->slots[i]);

        if ((!found && atomic_compare_exchange_strong(&hooks->slots[i], &found, hook)) ||
            found == hook)
            return;
    }
    abort(); /* the source has more hooks than there are slots, whatever the program does */
}

static inline void vb_hooks_run(struct vb_hooks *hooks)
{
    for (size_t i = 0; i < VB_COUNT(hooks->slots) && hooks->slots[i]; i++)
        hooks->slots[i]();
}
