/*
 * Apertures: contiguous addresses at which this process reaches another device's scattered pages.
 * A key names those addresses, so the data path never sees a run.
 */
#pragma once

#include "base/compiler.h"

struct vb_aperture {
    char *base;
    size_t length;
};

/* Takes addresses with nothing behind them. `alignment` is a page or more. Returns 0 or ENOMEM. */
int vb_aperture_reserve(size_t length, size_t alignment, struct vb_aperture *aperture);

/* Keeps what has been mapped into it out of children and core dumps. */
void vb_aperture_seclude(const struct vb_aperture *aperture);

/* Drops the pages and keeps the addresses, which then fault. Does nothing for a zeroed aperture. */
void vb_aperture_empty(const struct vb_aperture *aperture);

/* Gives up the addresses. Does nothing for a zeroed aperture. */
void vb_aperture_close(struct vb_aperture *aperture);
