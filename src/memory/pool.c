#include "memory/pool.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

#define LARGEST_PAGE (512 * VB_MIB)
#define LARGEST_SLAB (1024 * VB_GIB)
#define MOST_PER_SLAB (UINT64_C(1) << 24)

/* Kept apart from the slab, which peers can write. */
struct vb_pool_mailbox {
    struct verbatim_mailbox public;
    struct vb_pool_mailbox *next_freed;
    bool out;
};

struct pool_slab {
    struct vb_slab slab;
    struct vb_pool_mailbox mailboxes[];
};

static int check_shape(const struct vb_pool_shape *shape)
{
    bool huge = vb_is_power_of_two(shape->page_size) && shape->page_size >= VB_SMALLEST_HUGE_PAGE &&
                shape->page_size <= LARGEST_PAGE;

    if (!huge && shape->page_size != vb_page_size())
        return vb_refuse(EINVAL,
                         "a mailbox allocator's page size cannot be %zu: it is %zu, or a power of "
                         "two from 2 MiB to 512 MiB",
                         shape->page_size, vb_page_size());
    if (!huge && shape->require_huge_pages)
        return vb_refuse(EINVAL,
                         "a mailbox allocator cannot require huge pages with a page size of %zu",
                         shape->page_size);
    if (shape->mailbox_size == 0 || shape->per_slab == 0 || shape->per_slab > MOST_PER_SLAB ||
        shape->mailbox_size > LARGEST_SLAB / shape->per_slab)
        return vb_refuse(EINVAL,
                         "a slab cannot hold %zu mailboxes of %zu bytes: it holds 1 to %" PRIu64
                         " of them, in 1 byte to 1 TiB",
                         shape->per_slab, shape->mailbox_size, MOST_PER_SLAB);
    return 0;
}

/* Holds the mutex. */
static int grow(struct vb_pool *pool)
{
    struct pool_slab *added =
        calloc(1, sizeof(*added) + pool->per_slab * sizeof(struct vb_pool_mailbox));
    uint32_t number;

    if (!added || vb_table_add(&pool->slabs, added, &number) != 0) {
        free(added);
        return vb_refuse(ENOMEM, "there is no memory to keep track of another slab");
    }

    int error = vb_slab_create(&pool->source, &added->slab);

    if (error) {
        vb_table_remove(&pool->slabs, number);
        free(added);
        return error;
    }
    pool->smallest_pages = VB_MIN(pool->smallest_pages, added->slab.pages);
    pool->fresh = 0;
    return 0;
}

int vb_pool_open(struct vb_pool *pool, const struct vb_pool_shape *shape)
{
    int error = check_shape(shape);

    if (error)
        return error;
    *pool = (struct vb_pool){
        .source.page_size = shape->page_size,
        .source.slab_size = vb_round_up(shape->mailbox_size * shape->per_slab, shape->page_size),
        .source.domain = shape->domain,
        .source.require_huge_pages = shape->require_huge_pages,
        .source.hugetlb_fd = -1,
        .mailbox_size = shape->mailbox_size,
        .per_slab = shape->per_slab,
        .smallest_pages = VERBATIM_PAGES_HUGETLB,
    };
    error = grow(pool);
    if (error)
        vb_table_free(&pool->slabs);
    return error;
}

/* Holds the mutex. */
static int cut_fresh(struct vb_pool *pool)
{
    int error = pool->fresh == pool->per_slab ? grow(pool) : 0;

    if (error)
        return error;

    uint32_t number = vb_table_count(&pool->slabs) - 1;
    struct pool_slab *newest = vb_table_get(&pool->slabs, number);

    pool->freed = &newest->mailboxes[pool->fresh];
    pool->freed->public = (struct verbatim_mailbox){
        .base = newest->slab.base,
        .offset = pool->fresh * pool->mailbox_size,
        .key = newest->slab.key,
        .slab = number,
        .pages = newest->slab.pages,
    };
    pool->fresh++;
    return 0;
}

int vb_pool_take(struct vb_pool *pool, const struct verbatim_mailbox **mailbox)
{
    pthread_mutex_lock(&pool->mutex);

    int error = pool->freed ? 0 : cut_fresh(pool);

    if (!error) {
        struct vb_pool_mailbox *taken = pool->freed;

        pool->freed = taken->next_freed;
        pool->out++;
        taken->out = true;
        *mailbox = &taken->public;
    }
    pthread_mutex_unlock(&pool->mutex);
    return error;
}

/* Holds the mutex. */
static struct vb_pool_mailbox *find(struct vb_pool *pool, const struct verbatim_mailbox *mailbox)
{
    struct pool_slab *home = vb_table_get(&pool->slabs, mailbox->slab);
    size_t index = mailbox->offset / pool->mailbox_size;

    if (!home || index >= pool->per_slab || &home->mailboxes[index].public != mailbox)
        return NULL;
    return &home->mailboxes[index];
}

int vb_pool_give(struct vb_pool *pool, const struct verbatim_mailbox *mailbox)
{
    int error = 0;

    pthread_mutex_lock(&pool->mutex);

    struct vb_pool_mailbox *given = find(pool, mailbox);

    if (given && given->out) {
        given->out = false;
        given->next_freed = pool->freed;
        pool->freed = given;
        pool->out--;
    } else {
        error = vb_refuse(EINVAL, "the mailbox at offset %zu of key %#x cannot be freed: %s",
                          mailbox->offset, mailbox->key,
                          given ? "it is free already" : "it is not from this allocator");
    }
    pthread_mutex_unlock(&pool->mutex);
    return error;
}

enum verbatim_pages vb_pool_pages(struct vb_pool *pool)
{
    pthread_mutex_lock(&pool->mutex);

    enum verbatim_pages pages = pool->smallest_pages;

    pthread_mutex_unlock(&pool->mutex);
    return pages;
}

size_t vb_pool_out(struct vb_pool *pool)
{
    pthread_mutex_lock(&pool->mutex);

    size_t out = pool->out;

    pthread_mutex_unlock(&pool->mutex);
    return out;
}

void vb_pool_close(struct vb_pool *pool, void (*revoke)(uint32_t key))
{
    for (uint32_t number = 0; number < vb_table_count(&pool->slabs); number++) {
        struct pool_slab *home = vb_table_get(&pool->slabs, number);

        revoke(home->slab.key);
        vb_slab_destroy(&pool->source, &home->slab);
        free(home);
    }
    vb_table_free(&pool->slabs);
    vb_slab_source_close(&pool->source);
}

void vb_pool_abandon(struct vb_pool *pool)
{
    for (uint32_t number = 0; number < vb_table_count(&pool->slabs); number++) {
        struct pool_slab *home = vb_table_get(&pool->slabs, number);

        munmap(home->slab.base, pool->source.slab_size);
        free(home);
    }
    vb_table_free(&pool->slabs);
    vb_slab_source_close(&pool->source);
}
