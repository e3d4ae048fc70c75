/*
 * The numbers of queue pairs and of shared receive queues, which are unique on a host. A process
 * holds them in blocks that it picks at random and keeps, so that a stale number usually misses.
 *
 * An adapter with short numbers has 16 bits for them. A process then holds one small block, so its
 * numbers differ in their last 8 bits, by which libfabric's efa provider finds a queue pair.
 */
#pragma once

#include "link/link.h"

#define VB_BLOCK_BITS 12
#define VB_BLOCK_SIZE (1 << VB_BLOCK_BITS)
#define VB_BLOCK_NAMES (1 << (24 - VB_BLOCK_BITS))
#define VB_BLOCKS_HELD 24
/* The kernel steers a RoCE packet to the seat that is its block modulo this. */
#define VB_SEATS 128

#define VB_SHORT_BLOCK_BITS 8
#define VB_SHORT_NUMBER_MASK UINT16_MAX

/* VB_BLOCK_BITS, or VB_SHORT_BLOCK_BITS from when a short number is first taken. */
extern uint8_t vb_block_bits VB_HIDDEN;

static inline uint32_t vb_block_of(uint32_t number)
{
    return (number >> vb_block_bits) % VB_BLOCK_NAMES;
}

/* Ready when zeroed. Guarded by the progress lock. */
struct vb_numbers {
    uint32_t count;
    uint32_t next; /* the place to try first */
    uint32_t row_count;
    uint32_t seat; /* that its blocks must be steered to, or 0 for any */
    uint16_t blocks[VB_BLOCKS_HELD];
    void **rows[VB_BLOCKS_HELD];
    struct vb_claim *claims[VB_BLOCKS_HELD];
    uint8_t row_of_block[VB_BLOCK_NAMES]; /* plus 1 */
};

/* Returns 0 or an error that it has explained. */
int vb_numbers_take(struct vb_numbers *numbers, enum vb_space space, void *holder,
                    uint32_t *number);
void vb_numbers_give(struct vb_numbers *numbers, uint32_t number);

/* When the core stops, which has freed the claims. */
void vb_numbers_free(struct vb_numbers *numbers);

/* Safe for any number. */
VB_INLINE void *vb_numbers_find(const struct vb_numbers *numbers, uint32_t number)
{
    uint32_t row = numbers->row_of_block[vb_block_of(number)];

    return row ? numbers->rows[row - 1][number % VB_BLOCK_SIZE] : NULL;
}
