/*
 * What a mapping has besides its pages and protection: advice, a lock, a NUMA policy.
 *
 * Only smaps shows the advice, and reading it walks every page at a lower address. So a sample of
 * the mapping is put in a window near address zero, where it is the first entry.
 */
#pragma once

#include "memory/pages/maps.h"

#define VB_TRAIT_NOT_IN_CHILDREN 0x01U

struct vb_traits {
    unsigned advice; /* a bit for each kind that can be kept */
    bool unkeepable; /* such as MADV_WIPEONFORK, or a protection key */
};

/* Returns the page to put a sample at, or VB_NO_ADDRESS. */
uintptr_t vb_traits_open_window(void);
void vb_traits_close_window(uintptr_t window);
bool vb_traits_read(uintptr_t window, struct vb_traits *traits);

/* Reads the traits of a shared mapping, through a window of its own. */
bool vb_traits_of_shared(uintptr_t address, struct vb_traits *traits);

/* Gives a range the advice `wanted`, in place of the advice `had`. */
bool vb_traits_advise(uintptr_t address, size_t length, unsigned had, unsigned wanted);

bool vb_traits_copy_numa_policy(uintptr_t from, uintptr_t to, size_t length);

enum vb_locking {
    VB_NOT_LOCKED,
    VB_LOCKED,
    VB_LOCKED_ON_FAULT,
};

/*
 * Undoes mlock(2), under which pages cannot move, and says how they were locked. Returns false,
 * with nothing changed, if the limit on locked memory would not let the lock be restored.
 */
bool vb_traits_unlock(const struct vb_mapping *part, enum vb_locking *locking);
void vb_traits_lock(const struct vb_mapping *part, enum vb_locking locking);
