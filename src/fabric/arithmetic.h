/* The atomic operations themselves. Datatypes and operations may be any number that a peer sent. */
#pragma once

#include "fabric/abi.h"
#include "fabric/frames.h"

/* The size of an element, or 0 unless the operation exists for the datatype. */
size_t vb_fi_atomic_size(unsigned datatype, unsigned op);

/* How many arrays go to the target: none, the operands, or those and what to compare with. */
static inline unsigned vb_fi_atomic_operands(unsigned op)
{
    return op == FI_ATOMIC_READ ? 0 : op >= FI_CSWAP ? 2 : 1;
}

/* What a write, a read or an atomic needs of the target. */
static inline uint64_t vb_fi_rights_for(const struct vb_fi_frame *frame)
{
    if (frame->kind != VB_FI_ATOMIC)
        return frame->kind == VB_FI_WRITE ? FI_REMOTE_WRITE : FI_REMOTE_READ;
    if (frame->op == FI_ATOMIC_READ)
        return FI_REMOTE_READ;
    return FI_REMOTE_WRITE | (frame->flags & VB_FI_FETCHES ? FI_REMOTE_READ : 0);
}

/* Other elements are atomic only because the target's domain does them all, under its lock. */
static inline bool vb_fi_is_lock_free(const void *element, size_t size)
{
    return size <= sizeof(uint64_t) && ((uintptr_t)element & (size - 1)) == 0;
}

/*
 * To each element of `length` bytes. `fetched` may be NULL, and so may the arrays that `op` lacks.
 */
void vb_fi_atomic_apply(unsigned datatype, unsigned op, char *target, const char *operands,
                        const char *comparands, char *fetched, size_t length);
