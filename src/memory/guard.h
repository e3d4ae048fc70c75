/*
 * Guards are hazard pointers between processes: a thread tells every process what it is using, so
 * that an owner can revoke it.
 *
 * The user publishes tokens, fences, and only then checks that the things are still valid. The
 * owner marks a thing invalid, fences, and waits for the guards that hold its token. A guard is in
 * its own process's memory, so nothing has to be repaired when that process dies.
 *
 * After a streak of sections a thread takes a lease on all the things of their owners, and leaves
 * the fence out. An owner that finds a lease taken ends it, and makes the fence for everyone.
 *
 * Inside a guard, take no lock that is held while waiting for one.
 */
#pragma once

#include "base/barrier.h"
#include "base/list.h"
#include "memory/copy.h"
#include "memory/tables.h"

/* A request's keys at both ends, the target's queue pair and the copy route. */
#define VB_GUARD_TOKENS (2 * VB_BUFFERS_MAX + 2)
#define VB_GUARD_COUNT 3072
#define VB_GUARD_SECTION 0x100

struct vb_guard {
    /* Counts sections, in units of VB_GUARD_SECTION. Below that: how many tokens are held. */
    VB_OWN_LINE _Atomic uint64_t state;
    uint32_t streak; /* of sections with a fence */
    _Atomic uint64_t tokens[VB_GUARD_TOKENS];
    atomic_bool is_placing;
};

_Static_assert(sizeof(struct vb_guard) == 640, "shared layout");
_Static_assert(VB_GUARD_COUNT * sizeof(struct vb_guard) <= VB_AT_QUEUE_PAIRS - VB_AT_GUARDS,
               "the guards fit");

/* Peers' lease on a process's things. They take it, and it ends it. */
struct vb_peers_lease {
    VB_OWN_LINE _Atomic uint32_t is_taken;
    _Atomic uint64_t not_before;
};

VB_INLINE struct vb_peers_lease *vb_peers_lease_at(const struct vb_presence *owner)
{
    return (struct vb_peers_lease *)((uintptr_t)owner - (VB_AT_PRESENCE - VB_AT_PEERS_LEASE));
}

/* Whether this process's threads have the lease on its own things. */
extern _Atomic uint32_t vb_own_lease VB_HIDDEN;

enum vb_token_kind {
    VB_TOKEN_KEY,
    VB_TOKEN_QUEUE_PAIR,
    VB_TOKEN_COPY_ROUTE,
};

VB_INLINE uint64_t vb_token(uint64_t owner, enum vb_token_kind kind, uint32_t number)
{
    return owner ^ ((uint64_t)kind << 32 | number);
}

/* A stay in the calling thread's guard. */
struct vb_section {
    struct vb_guard *guard;
    uint64_t state;
};

extern VB_THREAD_LOCAL struct vb_guard *vb_own_guard VB_HIDDEN;

/* What the thread has to do when its section ends, which is nearly always nothing. */
enum vb_section_debt {
    VB_OWES_SYNC = 1 << 0,
    VB_OWES_SPARE_GUARD = 1 << 1,
};

extern VB_THREAD_LOCAL uint32_t vb_section_debts VB_HIDDEN;

struct vb_guard *vb_guard_claim(void);
void vb_section_close_in_debt(struct vb_section section);

VB_INLINE struct vb_section vb_section_open(void)
{
    struct vb_guard *guard = vb_likely(vb_own_guard) ? vb_own_guard : vb_guard_claim();

    /* No token is held here. Saying so lets the compiler work out the place of each. */
    return (struct vb_section){guard,
                               vb_load_relaxed(&guard->state) & ~(uint64_t)(VB_GUARD_SECTION - 1)};
}

/* Takes effect at the next vb_section_enter(). */
VB_INLINE void vb_section_add(struct vb_section *section, uint64_t token)
{
    /* Releases, so that an owner who misses the older value also sees that its section ended. */
    vb_store_release(&section->guard->tokens[section->state++ % VB_GUARD_SECTION], token);
}

/* Fences, and counts that towards the leases. `peer` may be NULL. */
void vb_section_fence(struct vb_guard *guard, const struct vb_presence *peer);

/* For tokens of this process. May be called again after adding more. */
VB_INLINE void vb_section_enter(const struct vb_section *section)
{
    vb_store_release(&section->guard->state, section->state);
    atomic_signal_fence(memory_order_seq_cst);
    if (vb_unlikely(!vb_load_acquire(&vb_own_lease)))
        vb_section_fence(section->guard, NULL);
}

/* As vb_section_enter(), for tokens of one peer too. */
VB_INLINE void vb_section_enter_with(const struct vb_section *section,
                                     const struct vb_presence *peer)
{
    vb_store_release(&section->guard->state, section->state);
    atomic_signal_fence(memory_order_seq_cst);
    /* Our own lease also says that a peer's barrier reaches us. */
    if (vb_unlikely(!(vb_load_acquire(&vb_own_lease) &
                      vb_load_acquire(&vb_peers_lease_at(peer)->is_taken))))
        vb_section_fence(section->guard, peer);
}

VB_INLINE void vb_section_leave(const struct vb_section *section)
{
    /* Pairs with the acquire in holds(). */
    vb_store_release(&section->guard->state, (section->state | (VB_GUARD_SECTION - 1)) + 1);
}

VB_INLINE void vb_section_close(const struct vb_section *section)
{
    if (vb_unlikely(vb_section_debts))
        vb_section_close_in_debt(*section);
    else
        vb_section_leave(section);
}

/*
 * A cheaper section, for the poller's copy of a few bytes from a completion to its receive. It
 * holds every key, but only against being made indirect. NULL if it cannot be had.
 */
VB_INLINE struct vb_guard *vb_placing_begin(void)
{
    struct vb_guard *guard = vb_own_guard;

    if (vb_unlikely(!guard || !vb_barrier_works(VB_THIS_PROCESS)))
        return NULL;
    vb_store_relaxed(&guard->is_placing, true);
    /* The membarrier in vb_guards_wait_for_placing() makes this a full fence when it matters. */
    atomic_signal_fence(memory_order_seq_cst);
    return guard;
}

VB_INLINE void vb_placing_end(struct vb_guard *guard)
{
    vb_store_release(&guard->is_placing, false);
}

void vb_guards_wait_for_placing(void);

/* The guards of one process. */
struct vb_guards {
    struct vb_node node;
    const struct vb_presence *presence;
    const struct vb_guard *table;
    int pid;
};

/* Makes revocations wait for a peer's guards. Until then the peer may not use our memory. */
void vb_guards_add_peer(struct vb_guards *guards);

/* For a peer that has died, or has stopped using our memory. */
void vb_guards_remove_peer(struct vb_guards *guards);

#define VB_FOR_EVER UINT64_MAX

/*
 * Waits until no thread of any process is still in a section that began before the caller revoked
 * one of its own things. Returns false if `patience` nanoseconds were not enough. A long wait needs
 * the service thread to run, which notices deaths, and is explained as a wait of `call`.
 */
bool vb_guards_wait(enum vb_token_kind kind, uint32_t number, uint64_t patience, const char *call);

/* As vb_guards_wait(), for a thing that peers never use. It may be called under any lock. */
void vb_guards_wait_here(enum vb_token_kind kind, uint32_t number, const char *call);
