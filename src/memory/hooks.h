/*
 * What the preloaded hooks on libc's calls tell the core, so that registered memory behaves as
 * pinned memory does. Ranges are of whole pages. Nothing here calls malloc or changes errno, except
 * to give a result.
 *
 * A hook may run before any constructor, or a sanitizer's. So it calls the inline functions first.
 */
#pragma once

#include <sys/types.h>

#include "base/compiler.h"

/* glibc's heaps for threads start at multiples of this. */
#define VB_MALLOC_HEAP_ALIGNMENT (64 * VB_MIB)

/* Set as the hooks are loaded. Without them no page is adopted. */
extern atomic_bool vb_hooks_are_loaded;

/* Whether any address is registered or adopted. */
extern atomic_bool vb_hooks_are_needed;

/* Above 0 while the thread is in our own code for pages, which a signal handler may interrupt. */
extern VB_THREAD_LOCAL unsigned vb_hooks_bypassed;

VB_INLINE bool vb_hooks_apply(void)
{
    return !vb_hooks_bypassed && vb_load_relaxed(&vb_hooks_are_needed);
}

/* Whether the process has the device in use. */
bool vb_pages_have_arena(void);

/* Whether any of a range is registered or adopted. */
bool vb_pages_concern(uintptr_t start, uintptr_t end);

/* Before a range is unmapped or mapped over: regions keep the pages, and the program loses them. */
void vb_pages_will_unmap(uintptr_t start, uintptr_t end);

/* As vb_pages_will_unmap(), before shmdt(2). */
void vb_pages_will_detach_segment(uintptr_t address);

bool vb_advice_changes_pages(int advice);

/* Before madvise(2). Returns true, with a `result` of 0 or an errno value, to take its place. */
bool vb_pages_will_advise(uintptr_t start, uintptr_t end, int advice, int *result);

/* Before mprotect(2), which does not concern an adapter. */
void vb_pages_will_protect(uintptr_t start, uintptr_t end, int protection);

/* After mprotect(2). */
void vb_pages_did_protect(uintptr_t start, uintptr_t end, int protection);

/* Whether any region is in a file. */
bool vb_pages_concern_files(void);

/* Before the bytes of a file from `offset` up to `end` are cut off, or punched out. */
void vb_pages_will_cut_file(dev_t device, ino_t inode, uint64_t offset, uint64_t end);

struct vb_remap {
    uintptr_t from;
    size_t length;
    size_t new_length;
    int flags;
    uintptr_t to;
};

/* In place of mremap(2): regions follow their pages. Gives the address, or -1 and errno. */
uintptr_t vb_pages_remap(const struct vb_remap *remap);

/* Whether mremap(2) may have failed only because we once cut a mapping in pieces. */
bool vb_mappings_may_be_cut(void);

/*
 * For a call of malloc's that may unmap the end of a range without our seeing it. `trim` makes that
 * call, and gives the address from which the range is gone, or its end.
 */
void vb_pages_trim(uintptr_t start, uintptr_t end, uintptr_t (*trim)(void *argument),
                   void *argument);

/* After a range has gone without warning. */
void vb_pages_did_unmap(uintptr_t start, uintptr_t end);

/* In place of mlockall(2) with MCL_CURRENT, leaving out the device's own memory. Gives 0, or -1 and
 * errno. */
int vb_pages_lock_all(int flags);

/* For a fork that runs no handlers. Each process then makes its own vb_pages_after_fork call. */
void vb_pages_before_fork(void);
void vb_pages_after_fork_in_parent(void);
void vb_pages_after_fork_in_child(void);
