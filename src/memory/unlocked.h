/* Mappings of the device's own, which are large and sparse, and so must escape mlockall(2). */
#pragma once

#include "base/compiler.h"

/* Whether MCL_FUTURE is in force. */
bool vb_future_is_locked(void);

/*
 * As mmap(2) at no given address, but MCL_FUTURE neither fills the mapping nor counts it against
 * the limit on locked memory. NULL and errno.
 */
void *vb_map_unlocked(size_t length, int protection, int flags, int fd, uint64_t offset);

/* As vb_map_unlocked(), in place of what is at `address` if that is not NULL. */
void *vb_map_unlocked_at(void *address, size_t length, int protection, int flags, int fd,
                         uint64_t offset);
