/*
 * The lock of the pages. The program's allocator may want it, from munmap(2), with its own locks
 * held. So the holder never calls malloc, and waits only briefly for anyone who might.
 */
#pragma once

#include "base/compiler.h"

/* Threads get the lock in the order in which they asked. */
void vb_pages_lock(void);
void vb_pages_unlock(void);

/*
 * Whether a thread is waiting for the lock, or is in the middle of a fork. Such a thread may hold
 * malloc's locks.
 */
bool vb_pages_are_urgent(void);

/* Between the steps of a long job: lets those who are waiting go first. */
void vb_pages_yield(void);

/* Says that the holder is in the middle of a fork, and so vb_pages_yield() must do nothing. */
void vb_pages_set_forking(bool forking);

/* For the child of a fork. */
void vb_pages_forget_lock(void);
