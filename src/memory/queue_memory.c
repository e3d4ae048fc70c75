/* The device's own pools: one for each power of two. */
#include <sys/mman.h>

#include "base/fork.h"
#include "base/users.h"
#include "memory/advice.h"
#include "memory/pool.h"

#define SMALLEST 256
#define SLAB_SIZE (8 * VB_MIB)
#define MOST_PER_SLAB 1024

static struct pools {
    pthread_mutex_t mutex;
    struct vb_pool by_exponent[40];
    uint64_t open;           /* a bit for each, whose value is its size */
    atomic_bool is_stopping; /* peers may yet read what was left in the rings */
} pools;

static void forget_pools(void)
{
    vb_disown(pools);
}

static void stop_wiping(void)
{
    pools.is_stopping = true;
}

static void close_pools(void)
{
    for (uint64_t open = pools.open; open; open &= open - 1)
        vb_pool_abandon(&pools.by_exponent[__builtin_ctzll(open)]);
    pools = (struct pools){0};
}

static int open_pool(struct vb_pool *pool, size_t size)
{
    struct vb_pool_shape shape = {
        .page_size = vb_page_size(),
        .mailbox_size = size,
        .per_slab = VB_MIN(VB_MAX(SLAB_SIZE / size, 1), MOST_PER_SLAB),
        .domain = VB_DEVICE_DOMAIN,
    };

    vb_on_fork(forget_pools);
    vb_on_stop(VB_STOP_THREADS, stop_wiping);
    vb_on_stop(VB_STOP_MEMORY, close_pools);
    pthread_mutex_lock(&pools.mutex);

    int error = pools.open & size ? 0 : vb_pool_open(pool, &shape);

    pools.open |= error ? 0 : size;
    pthread_mutex_unlock(&pools.mutex);
    return error;
}

int vb_queue_memory_take(size_t size, struct vb_queue_memory *memory)
{
    unsigned exponent = vb_log2_ceil(VB_MAX(size, SMALLEST));
    struct vb_pool *pool = &pools.by_exponent[exponent];
    const struct verbatim_mailbox *mailbox;
    int error = open_pool(pool, (size_t)1 << exponent);

    if (!error)
        error = vb_pool_take(pool, &mailbox);
    if (error)
        return error;

    char *address = (char *)mailbox->base + mailbox->offset;

    *memory = (struct vb_queue_memory){
        .address = address,
        .place = {(uintptr_t)address, mailbox->key},
        .size = (size_t)1 << exponent,
        .mailbox = mailbox,
    };
    return 0;
}

void vb_queue_memory_give(struct vb_queue_memory *memory)
{
    if (!memory->mailbox || pools.is_stopping)
        return;
    if (memory->size <= vb_page_size() || !vb_advice_is_heeded() ||
        madvise(memory->address, memory->size, MADV_REMOVE) != 0)
        memset(memory->address, 0, memory->size);
    vb_pool_give(&pools.by_exponent[vb_log2_ceil(memory->size)], memory->mailbox);
    *memory = (struct vb_queue_memory){0};
}
