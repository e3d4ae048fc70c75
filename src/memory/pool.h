/* The mailbox allocator, behind both the public calls and the device's own queues and rings. */
#pragma once

#include <pthread.h>

#include "base/table.h"
#include "memory/remote.h"
#include "memory/slab.h"

struct vb_pool {
    pthread_mutex_t mutex;
    struct vb_slab_source source;
    size_t mailbox_size;
    size_t per_slab;
    struct vb_table slabs;
    size_t fresh; /* the first mailbox of the newest slab that has never been out */
    struct vb_pool_mailbox *freed;
    size_t out;
    enum verbatim_pages smallest_pages;
};

struct vb_pool_shape {
    size_t page_size;
    size_t mailbox_size;
    size_t per_slab;
    uint32_t domain;
    bool require_huge_pages;
};

/* Returns 0 or an error that it has explained. */
int vb_pool_open(struct vb_pool *pool, const struct vb_pool_shape *shape);

/* Returns 0 or an error that it has explained. */
int vb_pool_take(struct vb_pool *pool, const struct verbatim_mailbox **mailbox);

/* Returns 0 or an error that it has explained. */
int vb_pool_give(struct vb_pool *pool, const struct verbatim_mailbox *mailbox);

/* `revoke` ends all use of a slab's key. */
void vb_pool_close(struct vb_pool *pool, void (*revoke)(uint32_t key));

/* Closes it as an exit would: its keys and contents stay, for the peers that have the arena. */
void vb_pool_abandon(struct vb_pool *pool);

size_t vb_pool_out(struct vb_pool *pool);
enum verbatim_pages vb_pool_pages(struct vb_pool *pool);

/*
 * Zeroed memory for a queue or ring, which peers can map and write. Its slab stays mapped until the
 * core stops, so a late look at it is harmless.
 */
struct vb_queue_memory {
    void *address;
    struct vb_place place;
    size_t size;
    const struct verbatim_mailbox *mailbox;
};

int vb_queue_memory_take(size_t size, struct vb_queue_memory *memory);

/* Does nothing for a zeroed one. */
void vb_queue_memory_give(struct vb_queue_memory *memory);
