/* What the hooks on libc's functions share with the one on syscall(). */
#pragma once

#include <unistd.h>

#include "memory/hooks.h"

#pragma GCC visibility push(hidden)

static inline uintptr_t vb_page_up(uintptr_t address)
{
    return vb_round_up(address, (uintptr_t)getpagesize());
}

void vb_before_munmap(void *address, size_t length);
void vb_before_mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset);

/* Returns whether it has taken the call's place. */
bool vb_instead_of_madvise(void *address, size_t length, int advice, long *result);

void vb_before_mprotect(void *address, size_t length, int protection);
long vb_after_mprotect(void *address, size_t length, int protection, long result);

bool vb_is_our_mremap(const struct vb_remap *remap);
long vb_instead_of_mremap(const struct vb_remap *remap);

/* For a call that was not ours: makes it again if it failed on a mapping that we had cut. */
long vb_after_mremap(const struct vb_remap *remap, long result);

/* Whether a clone(2) with these flags makes a child that needs its own copy of adopted pages. */
bool vb_is_bare_fork(unsigned long flags);
long vb_after_bare_fork(long child);

#pragma GCC visibility pop
