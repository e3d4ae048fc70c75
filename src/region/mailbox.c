/* The public face of the mailbox allocator. */
#include <errno.h>
#include <stdlib.h>
#include <verbatim/mailbox.h>

#include "execute/revoke.h"
#include "memory/pool.h"

struct verbatim_mailbox_allocator {
    struct vb_object object;
    struct vb_pool pool;
};

static int refuse_null(const char *call)
{
    return vb_refuse(EINVAL, "%s was refused: an argument is NULL", call);
}

static int check(const struct verbatim_mailbox_allocator *allocator, const void *argument,
                 const char *call)
{
    return allocator && argument ? vb_object_check(&allocator->object, call) : refuse_null(call);
}

static void revoke_slab(uint32_t key)
{
    vb_region_revoke(key, "verbatim_mailbox_allocator_destroy");
}

static int destroy(struct vb_object *object)
{
    struct verbatim_mailbox_allocator *allocator =
        vb_container_of(object, struct verbatim_mailbox_allocator, object);

    vb_pool_close(&allocator->pool, revoke_slab);
    vb_object_free(object, allocator);
    return 0;
}

int verbatim_mailbox_allocator_create(struct ibv_pd *pd, size_t page_size, size_t mailbox_size,
                                      size_t mailboxes_per_slab, unsigned flags,
                                      struct verbatim_mailbox_allocator **allocator)
{
    if (allocator)
        *allocator = NULL;
    if (!pd || !allocator)
        return refuse_null(__func__);
    if (!vb_device_find(pd->context->device))
        return vb_refuse(EINVAL, "%s was refused: the PD is another device's", __func__);
    if (flags & ~(unsigned)VERBATIM_MAILBOX_REQUIRE_HUGE_PAGES)
        return vb_refuse(EINVAL, "%s was refused: flags %#x are unknown", __func__, flags);

    struct vb_pool_shape shape = {page_size, mailbox_size, mailboxes_per_slab, vb_pd_of(pd)->domain,
                                  flags & VERBATIM_MAILBOX_REQUIRE_HUGE_PAGES};
    struct verbatim_mailbox_allocator *made =
        vb_object_new(struct verbatim_mailbox_allocator, pd->context, VB_KIND_ALLOCATOR, destroy);

    if (!made)
        return ENOMEM;

    int error = vb_pool_open(&made->pool, &shape);

    if (error) {
        vb_object_free(&made->object, made);
        return error;
    }
    vb_object_use_pd(&made->object, pd);
    *allocator = made;
    return 0;
}

int verbatim_mailbox_allocator_destroy(struct verbatim_mailbox_allocator *allocator)
{
    int error = check(allocator, allocator, __func__);

    if (error)
        return error;

    size_t out = vb_pool_out(&allocator->pool);

    if (out)
        return vb_refuse(EBUSY, "%s was refused: %zu mailbox%s still out", __func__, out,
                         out == 1 ? " is" : "es are");
    return destroy(&allocator->object);
}

int verbatim_mailbox_allocator_pages(struct verbatim_mailbox_allocator *allocator,
                                     enum verbatim_pages *pages)
{
    int error = check(allocator, pages, __func__);

    if (!error)
        *pages = vb_pool_pages(&allocator->pool);
    return error;
}

int verbatim_mailbox_alloc(struct verbatim_mailbox_allocator *allocator,
                           const struct verbatim_mailbox **mailbox)
{
    int error = check(allocator, mailbox, __func__);

    if (mailbox)
        *mailbox = NULL;
    return error ? error : vb_pool_take(&allocator->pool, mailbox);
}

int verbatim_mailbox_free(struct verbatim_mailbox_allocator *allocator,
                          const struct verbatim_mailbox *mailbox)
{
    int error = check(allocator, mailbox, __func__);

    return error ? error : vb_pool_give(&allocator->pool, mailbox);
}
