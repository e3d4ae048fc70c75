/*
 * The one memfd behind everything that this process shares: its key table, its slabs and the pages
 * that it adopts. A peer gets the descriptor once, and can then map whatever a key names without
 * our help, even while we are stopped. The file is sparse, and sealed at its size so that no access
 * to it can raise SIGBUS.
 */
#pragma once

#include "base/compiler.h"

/* Offsets below this are never handed out: they hold the tables that peers start from. */
#define VB_ARENA_FIXED_SIZE (96 * VB_MIB)

/* Stays unused after each range, in case mremap(2) grows a mapping of it behind our back. */
#define VB_ARENA_GAP (64 * VB_GIB)

/* What /proc/PID/maps shows after "/memfd:". */
#define VB_ARENA_NAME "verbatim"

/* Makes the file if there is none yet. Returns 0 or an errno value that it has explained. */
int vb_arena_open(void);

/* Valid after vb_arena_open(), and in the child of a fork until its pages are its own. */
int vb_arena_fd(void);

/* 0 if there is none, or the program has closed the descriptor. */
uint64_t vb_arena_inode(void);

/*
 * Hands out `length` bytes of zeros, at an offset that is a multiple of 1 GiB when the file is
 * large enough for that. Returns 0, or ENOSPC without explaining.
 */
int vb_arena_reserve(uint64_t length, uint64_t *offset);

/* Takes back a range that nobody will touch again, with its memory. */
void vb_arena_free(uint64_t offset, uint64_t length);

/* Whether ranges have the gap after them. They do not under a limit on the size of files. */
bool vb_arena_has_gaps(void);

/* Gives the memory of a range back to the kernel. */
void vb_arena_release(uint64_t offset, uint64_t length);

/* Maps a file shared, and keeps the mapping out of children and core dumps. NULL and errno. */
void *vb_map_shared(int fd, uint64_t offset, size_t length, bool writable);

/* Whether a peer's descriptor is a file that cannot shrink, and if so its size. */
bool vb_arena_is_sealed(int fd, uint64_t *size);

size_t vb_page_size(void);
