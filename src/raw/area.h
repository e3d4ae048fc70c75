/*
 * Areas: the memory of raw queues and of their doorbell records.
 *
 * One is the device's own, or lies in user memory that the program registered for DEVX. An adapter
 * would pin that, so here it has a umem and a key, and is reached even after it has been unmapped.
 */
#pragma once

#include "adapter/context.h"
#include "memory/guard.h"
#include "memory/memlock.h"
#include "memory/umem.h"

struct vb_user_memory {
    uint32_t id; /* first, as in struct mlx5dv_devx_umem */
    struct vb_object object;
    char *bytes;
    size_t size;
    uint32_t key;
    uint32_t users; /* under the progress lock */
    struct vb_umem *umem;
    struct vb_charge charge;
};

int vb_user_memory_create(struct ibv_context *context, void *bytes, size_t size,
                          struct vb_user_memory **memory);
int vb_user_memory_destroy(struct vb_user_memory *memory);

/* Where the program wants an area. NULL in its place asks for the device's own memory. */
struct vb_area_place {
    uint32_t memory; /* its id */
    uint64_t offset;
};

struct vb_area {
    char *bytes;
    struct vb_user_memory *memory; /* NULL if it is the device's */
};

/* The two words of a doorbell record. */
#define VB_RECORD_SIZE 8

/* `what` is such as "the CQ's buffer". Returns 0, or ENOENT, EINVAL or ENOMEM. Holds no lock. */
int vb_area_open(struct vb_area *area, struct ibv_context *context,
                 const struct vb_area_place *place, size_t size, const char *what);

/* Does nothing for a zeroed one. Holds no lock. */
void vb_area_close(struct vb_area *area);

/* For pages that are no longer where they were registered. What cannot be reached reads as 0. */
void vb_area_visit(const struct vb_area *area, size_t offset, size_t length,
                   vb_umem_visitor *visitor, void *context);

/* Calls `visitor` on each stretch of the bytes, wherever they are now. */
VB_INLINE void vb_area_access(const struct vb_area *area, size_t offset, size_t length,
                              vb_umem_visitor *visitor, void *context)
{
    if (!area->memory) {
        visitor(context, area->bytes + offset, 0, length);
        return;
    }

    uint32_t key = area->memory->key;
    struct vb_guard *guard = vb_placing_begin();
    bool is_plain = guard && vb_key_has(vb_own_key(key), key, VB_KEY_PLAIN);

    if (vb_likely(is_plain))
        visitor(context, area->bytes + offset, 0, length);
    if (guard)
        vb_placing_end(guard);
    if (vb_unlikely(!is_plain))
        vb_area_visit(area, offset, length, visitor, context);
}

static inline void vb_area_copy_out(void *to, char *memory, size_t done, size_t length)
{
    memcpy((char *)to + done, memory, length);
}

VB_INLINE void vb_area_read(const struct vb_area *area, size_t offset, void *to, size_t length)
{
    memset(to, 0, length);
    vb_area_access(area, offset, length, vb_area_copy_out, to);
}

/* The program's acquire is its load fence, after it has seen a CQE's owner bit. */
static inline void vb_area_copy_in(void *from, char *memory, size_t done, size_t length)
{
    size_t head = length - sizeof(uint64_t);
    uint64_t last;

    memcpy(memory, (char *)from + done, head);
    memcpy(&last, (char *)from + done + head, sizeof(last));
    vb_store_release((_Atomic uint64_t *)(memory + head), last);
}

/* The last 8 bytes are stored last. The offset and the length are multiples of 8. */
VB_INLINE void vb_area_write(const struct vb_area *area, size_t offset, const void *from,
                             size_t length)
{
    vb_area_access(area, offset, length, vb_area_copy_in, (void *)from);
}

/* The program's release is its store fence, between a WQE and the record. */
static inline void vb_area_load_word(void *word, char *memory, size_t done, size_t length)
{
    *(uint32_t *)word = vb_load_acquire((_Atomic uint32_t *)memory);
}

static inline void vb_area_swap_word(void *word, char *memory, size_t done, size_t length)
{
    *(uint32_t *)word = atomic_exchange((_Atomic uint32_t *)memory, *(uint32_t *)word);
}

/* Gives a word of a doorbell record, in the host's order. */
VB_INLINE uint32_t vb_record_load(const struct vb_area *record, unsigned index)
{
    uint32_t word = 0;

    vb_area_access(record, index * sizeof(word), sizeof(word), vb_area_load_word, &word);
    return be32toh(word);
}

/* As vb_record_load(), and leaves `value` there. */
static inline uint32_t vb_record_swap(const struct vb_area *record, unsigned index, uint32_t value)
{
    uint32_t word = htobe32(value);

    vb_area_access(record, index * sizeof(word), sizeof(word), vb_area_swap_word, &word);
    return be32toh(word);
}
