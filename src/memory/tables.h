/* What a process shows its peers at fixed places in its arena. Untouched pages cost nothing. */
#pragma once

#include <linux/futex.h>

#include "memory/arena.h"

/* Covers every structure that two processes share, and every frame. */
#define VB_PROTOCOL_VERSION 2

/* Offsets in the arena. Peers write to what lies before the presence, and only read the rest. */
#define VB_AT_SIGNALS 0
#define VB_AT_PEERS_LEASE (1 * VB_KIB)
#define VB_AT_PRESENCE (1 * VB_MIB)
#define VB_AT_ERROR_COUNTERS (1 * VB_MIB + 1 * VB_KIB)
#define VB_AT_TRAFFIC (1 * VB_MIB + 8 * VB_KIB)
#define VB_AT_NAMES (1 * VB_MIB + 64 * VB_KIB)
#define VB_AT_GUARDS (2 * VB_MIB)
#define VB_AT_QUEUE_PAIRS (4 * VB_MIB)
#define VB_AT_COUNTERS (31 * VB_MIB)
#define VB_AT_KEYS (32 * VB_MIB)
#define VB_TABLES_SIZE (64 * VB_MIB)
/* Read once for each view, so never mapped. */
#define VB_AT_SHARES (64 * VB_MIB)

/* In `life`: the process lives on, but has closed the device. */
#define VB_LIFE_CLOSED (FUTEX_OWNER_DIED | FUTEX_TID_MASK)

struct vb_presence {
    uint64_t identity;         /* random */
    uint64_t identity_address; /* where the copy route must find it, if the pid is right */
    /* A robust futex of the service thread: the kernel marks it before anyone can reap us. */
    _Atomic uint32_t life;
    _Atomic uint32_t moving; /* pages are being moved, so the copy route must stay away */
    _Atomic uint32_t guard_count;
    /* For `verbatim ps`, which must tell a process's own arena from those of its peers. */
    uint32_t version;
    int32_t pid;
    int32_t descriptor;
    uint64_t stats_offset;
    _Atomic uint32_t stats_count;
    uint32_t personality;
    uint64_t cluster; /* its id, or 0 outside one */
    uint32_t host;    /* of that cluster, from 1 */
    uint32_t unused;
};

_Static_assert(sizeof(struct vb_presence) == 72, "shared layout");

extern char *vb_tables VB_HIDDEN;
extern uint64_t vb_identity VB_HIDDEN;

/* Opens the arena and maps the tables, once. Returns 0 or an error that it has explained. */
int vb_tables_open(void);

/* Has `fill` called each time that they have been opened, under any lock. From a constructor. */
void vb_tables_on_open(void (*fill)(void));

static inline struct vb_presence *vb_presence(void)
{
    return (struct vb_presence *)(vb_tables + VB_AT_PRESENCE);
}

VB_INLINE bool vb_is_alive(const struct vb_presence *presence)
{
    return !(vb_load_relaxed(&presence->life) & FUTEX_OWNER_DIED);
}
