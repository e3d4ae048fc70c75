/*
 * What happens at fork. The child forgets the parent's device and may open its own.
 *
 * Hooks run in the order of the stages, before and after the fork alike. That is also the order in
 * which their locks nest, and it lets the child copy adopted pages before it writes to the heap.
 */
#pragma once

#include <string.h>

#include "base/compiler.h"

enum vb_fork_stage {
    VB_FORK_PAGES,
    VB_FORK_RECEIVES,
    VB_FORK_PROGRESS,
    VB_FORK_CM,
    VB_FORK_CONTEXTS,
    VB_FORK_QUEUE_PAIRS,
    VB_FORK_PATHS,
    VB_FORK_SYNCS,
    VB_FORK_MULTICAST,
    VB_FORK_XRC_HANDLES,
    VB_FORK_XRC_PROXIES,
    VB_FORK_SRQS,
    VB_FORK_WINDOWS,
    VB_FORK_ACCELERATOR,
    VB_FORK_PEER_CLIENTS,
    VB_FORK_IMPORTS,
    VB_FORK_ADAPTER_MEMORY,
    VB_FORK_PORT,
    VB_FORK_NAMES,
    VB_FORK_NETWORK,
    VB_FORK_HOME,
    VB_FORK_LINKS,
    VB_FORK_DESCRIPTORS,
    VB_FORK_GAUGES,
    VB_FORK_POOLS,
    VB_FORK_KEYS,
    VB_FORK_GUARDS,
    VB_FORK_TABLES,
    VB_FORK_ARENA,
    VB_FORK_TIMERS,
    VB_FORK_MOMENTS,
    VB_FORK_TRACE,
    VB_FORK_FAULTS,
    VB_FORK_HOLDINGS,
    VB_FORK_CALLERS,
    VB_FORK_STAGE_COUNT,
};

_Static_assert(VB_FORK_STAGE_COUNT <= 64, "a bit for each");

/* Any may be NULL. A lock that `prepare` did not take may be held for ever in the child. */
struct vb_fork_hooks {
    void (*prepare)(void);
    void (*parent)(void);
    void (*child)(void);
};

/* Call it before the stage first takes a lock or makes state. Calling it again does nothing. */
void vb_fork_watch(enum vb_fork_stage stage, const struct vb_fork_hooks *hooks);

/*
 * For a child's hook: zeroes a variable without following its pointers, since after ibv_fork_init
 * the child may lack pages of the heap. A copy stays, so that a leak checker finds what it pointed
 * to.
 */
#define vb_disown(state)                                                                           \
    do {                                                                                           \
        static __typeof__(state) inherited_ __attribute__((used));                                 \
        memcpy(&inherited_, &(state), sizeof(state));                                              \
        memset(&(state), 0, sizeof(state));                                                        \
    } while (0)

/* Has children close a descriptor, or no longer. Holds the progress lock, as a fork does. */
void vb_close_in_children(int fd, bool closed);

/* Counts the forks behind this process. An object made under another value is a parent's. */
extern uint32_t vb_epoch VB_HIDDEN;

/* The same, for code outside the core library. */
uint32_t vb_current_epoch(void);

/* Explains that `call` was given a parent's object. Returns EIO. */
VB_COLD int vb_refuse_inherited(const char *call);
