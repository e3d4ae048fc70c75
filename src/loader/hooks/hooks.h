/* What the hooks on libc's functions share with the one on syscall(). */
#pragma once

#include <sys/mman.h>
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

void vb_before_brk(uintptr_t end, uintptr_t new_end);
void vb_before_shmdt(const void *address);
void vb_before_shmat(int id, const void *address, int flags);
void vb_before_ftruncate(int fd, off_t size);
void vb_before_truncate(const char *path, off_t size);
void vb_before_fallocate(int fd, int mode, off_t offset, off_t length);

/* What the device's threads may do with pages. They do not have the program's keys. */
static inline int vb_protection_under_key(int protection, int key)
{
    return key > 0 ? PROT_NONE : protection;
}

/*
 * Above 0 while the thread is in glibc's malloc. A registration cache that has patched libc brings
 * malloc's calls to our syscall(), with an arena locked. They must not wait there for the lock of
 * the pages, which a fork takes before the arenas.
 */
extern VB_THREAD_LOCAL unsigned vb_malloc_depth;

/*
 * Whether a registration cache has rewritten the first instructions of our hooks. It looks libc's
 * functions up by name and finds ours, so it misses the calls that glibc's malloc makes.
 */
extern atomic_bool vb_hooks_are_patched;

/* Tells such a cache that a range is about to go. Keeps errno. */
void vb_tell_caches(uintptr_t start, uintptr_t end);

/* Whether a clone(2) with these flags makes a child that needs its own copy of adopted pages. */
bool vb_is_bare_fork(unsigned long flags);
long vb_after_bare_fork(long child);

#pragma GCC visibility pop
