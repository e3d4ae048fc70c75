/*
 * Whether the kernel or a device may hold this process's pages, and so would go on with the old
 * ones after a move. Linux does not say which pages those are.
 */
#pragma once

#include "base/compiler.h"

/* Looks for a GPU's runtime. It takes the loader's lock, so call it before that of the pages. */
void vb_pins_look_for_gpu(void);

/* The name of the runtime that the latest look found, or NULL. */
const char *vb_pins_gpu_runtime(void);

/* What a look goes by. It is on the stack, since any other memory may be frozen. */
struct vb_io_inquiry {
    size_t length;   /* of what is to move */
    size_t mappings; /* that adoptions account for */
    /* The host's count of AIO events when this process was last found to have none of them. */
    uint64_t others_aio;
};

/*
 * Gives a clause that says why the pages must not move, or NULL. A look that would cost much more
 * than the move is not taken, and counts as a reason.
 *
 * With `threads_run`, another thread may be in the middle of a direct read. Then the answer holds
 * only if no new read of the range can begin.
 */
const char *vb_pins_of_io(struct vb_io_inquiry *inquiry, bool threads_run);
