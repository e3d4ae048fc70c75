#include "wire/numbers.h"

#include <errno.h>
#include <stdlib.h>

#include "adapter/limits.h"
#include "adapter/personality.h"
#include "base/random.h"

/* The first block has the special queue pairs' numbers, and the last that of multicast. */
#define USABLE_BLOCKS (VB_BLOCK_NAMES - 2)
#define USABLE_SHORT_BLOCKS ((VB_SHORT_NUMBER_MASK >> VB_SHORT_BLOCK_BITS) - 1)
/* Leaving some free keeps the search short, and lets a number rest before it is used again. */
#define FULL (VB_BLOCK_SIZE * 3 / 4)

_Static_assert(VB_MAX_QP <= VB_BLOCKS_HELD * FULL && VB_MAX_SRQ <= VB_BLOCKS_HELD * FULL,
               "enough blocks");

uint8_t vb_block_bits = VB_BLOCK_BITS;

static bool are_short(void)
{
    return vb_block_bits == VB_SHORT_BLOCK_BITS;
}

static int claim_block(struct vb_numbers *numbers, enum vb_space space, uint16_t *block)
{
    uint32_t usable = are_short() ? USABLE_SHORT_BLOCKS : USABLE_BLOCKS;
    uint64_t start = vb_random() % usable;
    int error = EADDRINUSE;

    for (uint32_t tried = 0; tried < usable && error == EADDRINUSE; tried++) {
        *block = (uint16_t)(1 + (start + tried) % usable);
        if (numbers->seat && *block % VB_SEATS != numbers->seat)
            continue;
        error =
            vb_name_claim((struct vb_name){space, *block}, &numbers->claims[numbers->row_count]);
    }
    if (error != EADDRINUSE)
        return error;
    return vb_refuse(ENOMEM, "other processes hold all %u blocks of queue numbers on this host%s",
                     numbers->seat ? VB_BLOCK_NAMES / VB_SEATS : usable,
                     numbers->seat ? " that RoCE can steer to this one" : "");
}

static int add_row(struct vb_numbers *numbers, enum vb_space space)
{
    if (numbers->row_count == (are_short() ? 1 : VB_BLOCKS_HELD))
        return vb_refuse(ENOMEM, "this process holds %u queue numbers, which is the limit",
                         numbers->count);

    void **row = calloc(VB_BLOCK_SIZE, sizeof(*row));
    uint16_t block;
    int error = row ? claim_block(numbers, space, &block)
                    : vb_refuse(ENOMEM, "there is no memory for more queue numbers");

    if (error) {
        free(row);
        return error;
    }
    /* A seat has few blocks, so they alone would not make a stale number miss. */
    numbers->next = numbers->row_count * VB_BLOCK_SIZE +
                    (numbers->seat ? (uint32_t)(vb_random() % VB_BLOCK_SIZE) : 0);
    numbers->blocks[numbers->row_count] = block;
    numbers->rows[numbers->row_count] = row;
    numbers->row_of_block[block] = (uint8_t)++numbers->row_count;
    return 0;
}

int vb_numbers_take(struct vb_numbers *numbers, enum vb_space space, void *holder, uint32_t *number)
{
    if (vb_personality()->has_short_numbers && !are_short())
        vb_block_bits = VB_SHORT_BLOCK_BITS;

    uint32_t size = UINT32_C(1) << vb_block_bits;
    int error =
        numbers->count == numbers->row_count * VB_MIN(size, FULL) ? add_row(numbers, space) : 0;

    while (!error) {
        uint32_t place = numbers->next++ % (numbers->row_count * size);
        uint32_t row = place / size;
        uint32_t candidate = numbers->blocks[row] * size + place % size;
        void **cell = &numbers->rows[row][candidate % VB_BLOCK_SIZE];

        if (!*cell) {
            *cell = holder;
            *number = candidate;
            numbers->count++;
            break;
        }
    }
    return error;
}

void vb_numbers_give(struct vb_numbers *numbers, uint32_t number)
{
    numbers->rows[numbers->row_of_block[vb_block_of(number)] - 1][number % VB_BLOCK_SIZE] = NULL;
    numbers->count--;
}

void vb_numbers_free(struct vb_numbers *numbers)
{
    for (uint32_t row = 0; row < numbers->row_count; row++)
        free(numbers->rows[row]);
    *numbers = (struct vb_numbers){0};
}
