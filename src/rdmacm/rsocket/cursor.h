/* A place in a program's scattered buffers. */
#pragma once

#include <string.h>
#include <sys/uio.h>

#include "base/compiler.h"

struct vb_rs_cursor {
    const struct iovec *part;
    size_t offset; /* in that part */
    size_t done;
    size_t left;
};

/*
 * memcpy takes `rep movsb` from about 2 KiB on. On AMD's Zen that is five times slower when the
 * target lies just past the source, modulo a page, as a block from malloc does past a ring.
 */
static inline void vb_rs_copy(char *to, const char *from, size_t length)
{
    size_t lead = ((uintptr_t)to - (uintptr_t)from) % 4096;
    size_t most = lead > 0 && lead < 32 ? 2048 : length;

    for (size_t done = 0; done < length; done += most)
        memcpy(to + done, from + done, VB_MIN(most, length - done));
}

/* Passes over up to `*length` bytes that lie together, and gives their place and their number. */
static inline char *vb_rs_cursor_take(struct vb_rs_cursor *cursor, size_t *length)
{
    for (; cursor->offset == cursor->part->iov_len; cursor->offset = 0)
        cursor->part++;

    char *place = (char *)cursor->part->iov_base + cursor->offset;

    *length = VB_MIN(*length, cursor->part->iov_len - cursor->offset);
    cursor->offset += *length;
    cursor->done += *length;
    cursor->left -= *length;
    return place;
}

/* At least `length` bytes are left. */
static inline void vb_rs_gather(struct vb_rs_cursor *cursor, char *to, size_t length)
{
    for (size_t step; (step = length); to += step, length -= step) {
        const char *from = vb_rs_cursor_take(cursor, &step);

        vb_rs_copy(to, from, step);
    }
}

/* At least `length` bytes are left. */
static inline void vb_rs_scatter(struct vb_rs_cursor *cursor, const char *from, size_t length)
{
    for (size_t step; (step = length); from += step, length -= step) {
        char *to = vb_rs_cursor_take(cursor, &step);

        vb_rs_copy(to, from, step);
    }
}
