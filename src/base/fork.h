/*
 * What happens at fork. The child forgets the parent's device and may open its own.
 *
 * A fork takes none of the device's locks, since their holders may be waiting for an allocator or a
 * mutex that another fork handler has locked. So the child may find any state half changed, and any
 * lock held. It starts each module over, without looking at what was there.
 */
#pragma once

#include <string.h>

#include "base/compiler.h"

/*
 * Has `forget` called in each child, in no order. Call it before the module first takes a lock or
 * makes state; calling it again does nothing. `forget` runs before the allocator is unlocked.
 */
void vb_on_fork(void (*forget)(void));

/*
 * For a function of vb_on_fork(): zeroes a variable without following its pointers. A copy stays,
 * so that a leak checker finds what it pointed to.
 */
#define vb_disown(state)                                                                           \
    do {                                                                                           \
        static __typeof__(state) inherited_ __attribute__((used));                                 \
        memcpy(&inherited_, &(state), sizeof(state));                                              \
        memset(&(state), 0, sizeof(state));                                                        \
    } while (0)

/*
 * Holds forks off until vb_forks_admit(), for a few steps that a child must see all or none of.
 * Exclusions nest. Allocate nothing and wait for nothing during one.
 */
void vb_forks_exclude(void);
void vb_forks_admit(void);

enum vb_fork_stage {
    VB_FORK_PAGES,
};

/*
 * For making the child's memory its own. `prepare` runs before forks are excluded, `parent` after
 * they are admitted again, and `child` before anything but the stack is written. They may wait.
 */
struct vb_fork_hooks {
    void (*prepare)(void);
    void (*parent)(void);
    void (*child)(void);
};

/* Call it from a constructor. */
void vb_fork_set_hooks(enum vb_fork_stage stage, const struct vb_fork_hooks *hooks);

/*
 * Registers our fork handlers, once. Those that are registered first are the innermost: they
 * prepare last, and run first in the child.
 */
void vb_fork_install(void);

/* Counts the forks behind this process. An object made under another value is a parent's. */
extern uint32_t vb_epoch VB_HIDDEN;

/* Gives vb_epoch to code outside the core library. */
uint32_t vb_current_epoch(void);

/* Explains that `call` was given a parent's object. Returns EIO. */
VB_COLD int vb_refuse_inherited(const char *call);
