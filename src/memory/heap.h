/*
 * A heap of our own, for code that must not call malloc: the program's allocator may be the caller,
 * with its locks held. A child of fork has none of it.
 */
#pragma once

#include "base/compiler.h"

#define VB_HEAP_LARGEST (64 * VB_KIB)

/* Zeroed, or NULL without memory. `size` is at most VB_HEAP_LARGEST. */
void *vb_heap_take(size_t size);

/* `size` is what the block was taken with. Does nothing for NULL. */
void vb_heap_give(void *block, size_t size);

/* For the child of a fork. */
void vb_heap_forget(void);
