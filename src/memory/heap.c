#include "memory/heap.h"

#include <pthread.h>
#include <string.h>

#include "memory/hooks.h"
#include "memory/pages/sys.h"
#include "memory/unlocked.h"

#define SMALLEST 32
#define CHUNK (4 * VB_HEAP_LARGEST)

struct block {
    struct block *next;
};

static struct heap {
    pthread_mutex_t mutex;
    struct block *vacant[17]; /* by the exponent of their size */
    char *fresh;
    size_t fresh_size;
} heap;

_Static_assert(VB_HEAP_LARGEST == 1 << (VB_COUNT(heap.vacant) - 1), "a list for each size");

/* The hooks use this heap too. */
static void lock_heap(void)
{
    vb_hooks_bypassed++;
    pthread_mutex_lock(&heap.mutex);
}

static void unlock_heap(void)
{
    pthread_mutex_unlock(&heap.mutex);
    vb_hooks_bypassed--;
}

static unsigned exponent_of(size_t size)
{
    return vb_log2_ceil(VB_MAX(size, SMALLEST));
}

/* Holds the mutex. */
static void *cut_fresh(size_t size)
{
    if (heap.fresh_size < size) {
        char *chunk =
            vb_map_unlocked(CHUNK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        if (!chunk)
            return NULL;
        vb_sys_madvise((uintptr_t)chunk, CHUNK, MADV_DONTFORK);
        heap.fresh = chunk;
        heap.fresh_size = CHUNK;
    }
    heap.fresh_size -= size;
    return heap.fresh + heap.fresh_size;
}

void *vb_heap_take(size_t size)
{
    unsigned exponent = exponent_of(size);

    lock_heap();

    struct block *block = heap.vacant[exponent];

    if (block) {
        heap.vacant[exponent] = block->next;
        memset(block, 0, size);
    } else {
        block = cut_fresh((size_t)1 << exponent);
    }
    unlock_heap();
    return block;
}

void vb_heap_give(void *given, size_t size)
{
    struct block *block = given;

    if (!block)
        return;
    lock_heap();
    block->next = heap.vacant[exponent_of(size)];
    heap.vacant[exponent_of(size)] = block;
    unlock_heap();
}

void vb_heap_forget(void)
{
    heap = (struct heap){0};
}
