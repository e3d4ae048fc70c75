/* Tries something in fresh processes, so that no crash, hang or leftover touches the next trial. */
#pragma once

#include "base/report.h"

struct vb_finding {
    bool works;
    char detail[VB_SENTENCE_MAX];
};

/* One process's part. `peer` is a socket to the other process, if there is one. */
typedef void vb_part(int peer, const void *argument);

/*
 * Runs the parts in sibling processes until one concludes. `second` may be NULL. Siblings, because
 * that is what two programs usually are, and the kernel allows them less than a parent.
 */
struct vb_finding vb_try(vb_part *first, vb_part *second, const void *argument);

/* For parts. Ends the trial. */
_Noreturn VB_PRINTF(2) void vb_conclude(bool works, const char *format, ...);

/* For parts. Concludes with the name of the call and errno, unless it `succeeded`. */
static inline void vb_require(bool succeeded, const char *call)
{
    if (!succeeded)
        vb_conclude(false, "%s: %m", call);
}

/*
 * For parts. Sends `data` and replaces it with the peer's, or ends this part if the peer is gone.
 */
void vb_swap(int peer, void *data, size_t size);

/* For parts. Waits until the peer calls it too. */
void vb_meet(int peer);
