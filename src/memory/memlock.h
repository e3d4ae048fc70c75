/*
 * Pinned memory as Linux accounts for it: each registration counts all of its pages, whether or not
 * another has them. Only --memlock refuses anything. Under --check the peak is noted at exit.
 */
#pragma once

#include "base/report.h"

/* What one registration counts for. Zeroed, it counts for nothing. */
struct vb_charge {
    uint64_t pages;
};

/*
 * Counts the pages of a range. Returns 0, or with a clause EPERM if RLIMIT_MEMLOCK is 0, or ENOMEM
 * if they would pass it.
 */
int vb_memlock_charge(uintptr_t address, size_t length, struct vb_charge *charge,
                      char why[VB_SENTENCE_MAX]);

/* The registration has succeeded, so the peak may count it. */
void vb_memlock_confirm(struct vb_charge charge);

void vb_memlock_refund(struct vb_charge charge);

/*
 * For a range that the device is to write. Returns 0, or EFAULT with a clause if it has a shared
 * mapping of a file whose pages are written back, which Linux does not pin since 6.5.
 */
int vb_memlock_check_files(uintptr_t address, size_t length, char why[VB_SENTENCE_MAX]);
