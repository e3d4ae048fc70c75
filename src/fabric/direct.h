/* Reads, writes and atomics that the initiator does itself, in the target's memory. */
#pragma once

#include "fabric/operation.h"
#include "memory/remote.h"

#define VB_FI_GRANTS 64

/* What a target said about one of its regions. Its key table says whether that still holds. */
struct vb_fi_grant {
    uint64_t key; /* the program's */
    uint64_t serial;
    uint64_t caps; /* of the target's endpoint */
    uint32_t direct_key;
};

/* A cache, which starts zeroed. */
struct vb_fi_grants {
    struct vb_fi_grant items[VB_FI_GRANTS];
};

void vb_fi_grants_note(struct vb_fi_grants *grants, struct vb_fi_grant grant);

/*
 * Returns false if the target has to do it, which is also how every fault is found. A read or write
 * may then have moved some bytes, but not the last. `remote` may be NULL.
 */
bool vb_fi_access_directly(struct vb_remote *remote, const struct vb_fi_grants *grants,
                           const struct vb_fi_operation *operation);
