#include "link/tcp/outbox.h"

#include <stdlib.h>

#include "memory/umem.h"

/* Enough for the front of a lent frame, and a few short frames that may come before the next. */
#define SMALL_BLOCK 256

/* Bytes of its own, and then those of a loan. Only the last block grows, and not after a loan. */
struct vb_block {
    struct vb_node node;
    uint64_t start;
    uint32_t capacity;
    uint32_t used;
    uint32_t charged;
    struct vb_loan loan;
    bool is_recalled; /* the loan's bytes are a copy of ours, or NULL */
    _Alignas(16) char bytes[];
};

static struct vb_block *block_of(struct vb_node *node)
{
    return node ? vb_container_of(node, struct vb_block, node) : NULL;
}

static uint64_t end_of(const struct vb_block *block)
{
    return block->start + block->used + block->loan.length;
}

static bool is_lent(const struct vb_block *block)
{
    return block->loan.length && !block->is_recalled;
}

static void close_record(struct vb_outbox *outbox)
{
    if (outbox->open_record)
        vb_cipher_seal(&outbox->cipher, outbox->open_record);
    outbox->open_record = NULL;
}

static struct vb_block *add_block(struct vb_outbox *outbox, uint32_t capacity)
{
    struct vb_block *block = capacity == VB_RECORD_MAX ? outbox->spare : NULL;

    if (block)
        outbox->spare = NULL;
    else
        block = malloc(sizeof(*block) + capacity);
    if (!block)
        return NULL;
    *block = (struct vb_block){.start = outbox->end, .capacity = capacity};
    vb_list_append(&outbox->blocks, &block->node);
    outbox->footprint += capacity;
    if (!outbox->cursor)
        outbox->cursor = block;
    return block;
}

static void remove_block(struct vb_outbox *outbox, struct vb_block *block)
{
    if (outbox->cursor == block)
        outbox->cursor = block_of(block->node.next);
    vb_list_remove(&outbox->blocks, &block->node);
    outbox->footprint -= block->capacity;
    outbox->charged -= block->charged;
    outbox->loans -= is_lent(block);
    if (block->is_recalled)
        free((void *)block->loan.bytes);
    if (block->capacity == VB_RECORD_MAX && !outbox->spare)
        outbox->spare = block;
    else
        free(block);
}

static uint32_t overhead(const struct vb_outbox *outbox)
{
    return outbox->cipher.kind != VB_NO_CIPHER && !outbox->open_record ? sizeof(struct vb_record)
                                                                       : 0;
}

char *vb_outbox_reserve(struct vb_outbox *outbox, uint32_t size, bool for_loan)
{
    struct vb_block *last = block_of(outbox->blocks.last);

    if (vb_unlikely(!last || last->loan.length ||
                    last->used + overhead(outbox) + size > last->capacity)) {
        bool among_loans = for_loan || (last && last->loan.length && size <= SMALL_BLOCK / 2);

        close_record(outbox);
        last = add_block(outbox, among_loans ? SMALL_BLOCK : VB_RECORD_MAX);
    }
    return last ? &last->bytes[last->used + overhead(outbox)] : NULL;
}

void vb_outbox_commit(struct vb_outbox *outbox, uint32_t size, const struct vb_loan *loan)
{
    struct vb_block *last = block_of(outbox->blocks.last);

    if (overhead(outbox)) {
        outbox->open_record = (struct vb_record *)&last->bytes[last->used];
        *outbox->open_record = (struct vb_record){0};
        last->used += sizeof(struct vb_record);
    }
    if (outbox->open_record)
        outbox->open_record->length += size;
    last->used += size;
    if (loan) {
        last->loan = *loan;
        outbox->loans++;
    }
    outbox->end = end_of(last);
}

void vb_outbox_charge(struct vb_outbox *outbox, uint32_t size)
{
    block_of(outbox->blocks.last)->charged += size;
    outbox->charged += size;
}

unsigned vb_outbox_gather(struct vb_outbox *outbox, struct iovec *vectors, unsigned room)
{
    unsigned count = 0;

    close_record(outbox);
    for (struct vb_block *block = outbox->cursor; block && count + 2 <= room;
         block = block_of(block->node.next)) {
        uint64_t done = outbox->written - VB_MIN(block->start, outbox->written);
        uint64_t done_of_loan = done - VB_MIN(block->used, done);

        if (done < block->used)
            vectors[count++] = (struct iovec){&block->bytes[done], block->used - done};
        /* Arithmetic on integers, since the bytes may be NULL. */
        if (done_of_loan < block->loan.length)
            vectors[count++] = (struct iovec){(void *)((uintptr_t)block->loan.bytes + done_of_loan),
                                              block->loan.length - done_of_loan};
    }
    return count;
}

void vb_outbox_advance(struct vb_outbox *outbox, size_t written)
{
    outbox->written += written;
    outbox->ever_written = VB_MAX(outbox->ever_written, outbox->written);
    while (outbox->cursor && outbox->cursor->node.next && end_of(outbox->cursor) <= outbox->written)
        outbox->cursor = block_of(outbox->cursor->node.next);
}

bool vb_outbox_acknowledge(struct vb_outbox *outbox, uint64_t received)
{
    if (received < outbox->acknowledged || received > outbox->written)
        return false;
    outbox->acknowledged = received;
    vb_list_each (node, &outbox->blocks) {
        if (end_of(block_of(node)) > received)
            break;
        remove_block(outbox, block_of(node));
    }
    return true;
}

bool vb_outbox_rewind(struct vb_outbox *outbox, uint64_t received)
{
    if (received < outbox->acknowledged || received > outbox->ever_written)
        return false;
    outbox->written = received;
    outbox->cursor = block_of(outbox->blocks.first);
    return vb_outbox_acknowledge(outbox, received);
}

static void recall(struct vb_outbox *outbox, struct vb_block *block, bool is_readable)
{
    const struct vb_loan *loan = &block->loan;
    struct vb_umem_range range = {loan->key, (uintptr_t)loan->bytes, loan->length};
    char *copy = is_readable || vb_umem_is_indirect(loan->key) ? malloc(loan->length) : NULL;
    char why[VB_SENTENCE_MAX];

    if (copy && !vb_umem_load(range, copy, why)) {
        free(copy);
        copy = NULL;
    }
    block->loan.bytes = copy;
    block->is_recalled = true;
    outbox->loans--;
}

void vb_outbox_recall(struct vb_outbox *outbox,
                      bool (*matches)(const struct vb_loan *loan, const void *context),
                      const void *context)
{
    for (struct vb_node *node = outbox->blocks.first; node && outbox->loans; node = node->next) {
        const struct vb_loan *loan = &block_of(node)->loan;

        if (is_lent(block_of(node)) && matches(loan, context))
            recall(outbox, block_of(node),
                   vb_fault_in((uintptr_t)loan->bytes, loan->length, false));
    }
}

bool vb_outbox_copy_unwritten(struct vb_outbox *outbox)
{
    bool copied = false;

    for (struct vb_block *block = outbox->cursor; block; block = block_of(block->node.next)) {
        if (end_of(block) <= outbox->written)
            continue;
        if (is_lent(block)) {
            recall(outbox, block, true);
            copied = true;
        }
        if (block->is_recalled && !block->loan.bytes)
            return false;
    }
    return copied;
}

void vb_outbox_free(struct vb_outbox *outbox)
{
    vb_list_each (node, &outbox->blocks)
        remove_block(outbox, block_of(node));
    free(outbox->spare);
    explicit_bzero(outbox, sizeof(*outbox));
}
