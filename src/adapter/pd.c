#include "adapter/pd.h"

#include <errno.h>
#include <stdlib.h>

#include "adapter/imports.h"
#include "memory/keys.h"

/* A permission to put queues where a confidential guest does not protect them. None needs it. */
#define ALLOW_CC_UNPROTECTED_ALLOC (1 << 2)
#define PARENT_DOMAIN_MASKS                                                                        \
    (IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT |             \
     ALLOW_CC_UNPROTECTED_ALLOC)

static struct vb_td *td_of(struct ibv_td *td)
{
    return vb_container_of(td, struct vb_td, ibv);
}

static int destroy_pd(struct vb_object *object)
{
    return vb_pd_destroy(&vb_container_of(object, struct vb_pd, object)->ibv);
}

static int destroy_td(struct vb_object *object)
{
    return vb_td_destroy(&vb_container_of(object, struct vb_td, object)->ibv);
}

int vb_pd_create(struct ibv_context *context, struct ibv_pd **pd)
{
    static _Atomic uint32_t last_domain;
    struct vb_pd *made = vb_object_new(struct vb_pd, context, VB_KIND_PD, destroy_pd);

    if (!made)
        return ENOMEM;
    while (made->domain == VB_DEVICE_DOMAIN)
        made->domain = ++last_domain;
    made->ibv = (struct ibv_pd){context, made->object.handle};
    if (made->object.holds_core)
        vb_object_list(&made->object, VB_RESOURCE_PD, &made->users);
    *pd = &made->ibv;
    return 0;
}

static int check_parent_domain(struct ibv_context *context,
                               const struct ibv_parent_domain_init_attr *attr)
{
    const char *objection = NULL;

    if (attr->comp_mask & ~(uint32_t)PARENT_DOMAIN_MASKS)
        objection = "comp_mask has a bit that the device does not know";
    else if (!attr->pd || attr->pd->context != context)
        objection = "pd is NULL, or of another context";
    else if ((attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS) &&
             (!attr->alloc || !attr->free))
        objection = "comp_mask promises allocators, and alloc or free is NULL";
    return objection ? vb_refuse(EINVAL, "ibv_alloc_parent_domain was refused: %s", objection) : 0;
}

int vb_parent_domain_create(struct ibv_context *context,
                            const struct ibv_parent_domain_init_attr *attr, struct ibv_pd **pd)
{
    int error = check_parent_domain(context, attr);

    if (error)
        return error;

    struct vb_pd *made = vb_object_new(struct vb_pd, context, VB_KIND_PARENT_DOMAIN, destroy_pd);

    if (!made)
        return ENOMEM;
    made->domain = vb_pd_of(attr->pd)->domain;
    made->ibv = (struct ibv_pd){context, made->object.handle};
    made->parent.pd = attr->pd;
    if (attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS) {
        made->parent.alloc = attr->alloc;
        made->parent.free = attr->free;
    }
    if (attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT)
        made->parent.pd_context = attr->pd_context;
    vb_object_use_pd(&made->object, attr->pd);
    if (attr->td)
        vb_object_use(&made->object, &td_of(attr->td)->users);
    *pd = &made->ibv;
    return 0;
}

static struct vb_pd *unwrap(struct ibv_pd *pd)
{
    while (vb_pd_of(pd)->parent.pd)
        pd = vb_pd_of(pd)->parent.pd;
    return vb_pd_of(pd);
}

uint32_t vb_pd_id(struct ibv_pd *pd)
{
    return pd ? vb_resource_id(&unwrap(pd)->object.listing) : 0;
}

void vb_object_use_pd(struct vb_object *object, struct ibv_pd *pd)
{
    /* A parent process's PD, and the connection manager's own, are listed once they are used. */
    vb_object_list(&unwrap(pd)->object, VB_RESOURCE_PD, &unwrap(pd)->users);
    vb_object_use(
        object, &vb_container_of(vb_original(&vb_pd_of(pd)->object), struct vb_pd, object)->users);
}

int vb_pd_destroy(struct ibv_pd *pd)
{
    struct vb_pd *own = vb_pd_of(pd);
    int error = vb_object_check_open(&own->object, "ibv_dealloc_pd");

    if (!error)
        error = vb_users_check(&own->users, "ibv_dealloc_pd", "PD");
    if (error)
        return error;
    vb_object_free(&own->object, own);
    return 0;
}

/* Its promise of one thread is not needed: the locks find that out for themselves. */
int vb_td_create(struct ibv_context *context, const struct ibv_td_init_attr *attr,
                 struct ibv_td **td)
{
    if (attr->comp_mask)
        return vb_refuse(EINVAL, "ibv_alloc_td was refused: comp_mask is %#x, and must be 0",
                         attr->comp_mask);

    struct vb_td *made = vb_object_new(struct vb_td, context, VB_KIND_TD, destroy_td);

    if (!made)
        return ENOMEM;
    made->ibv.context = context;
    *td = &made->ibv;
    return 0;
}

int vb_td_destroy(struct ibv_td *td)
{
    int error = vb_object_check_open(&td_of(td)->object, "ibv_dealloc_td");

    if (!error)
        error = vb_users_check(&td_of(td)->users, "ibv_dealloc_td", "thread domain");
    if (!error)
        vb_object_free(&td_of(td)->object, td_of(td));
    return error;
}

int vb_private_memory_take(struct ibv_pd *pd, enum vb_kind user, size_t size,
                           struct vb_private_memory *memory)
{
    struct vb_pd *lender = pd && vb_pd_of(pd)->parent.alloc ? vb_pd_of(pd) : NULL;
    void *address = IBV_ALLOCATOR_USE_DEFAULT;

    if (lender)
        address = lender->parent.alloc(pd, lender->parent.pd_context, size, VB_CACHE_LINE, user);
    if (address == IBV_ALLOCATOR_USE_DEFAULT) {
        lender = NULL;
        address = malloc(size);
    }
    if (!address)
        return vb_refuse(ENOMEM, "%s gave no memory for a queue of %zu bytes",
                         lender ? "the parent domain's allocator" : "malloc", size);
    *memory = (struct vb_private_memory){address, lender, user};
    return 0;
}

void vb_private_memory_give(struct vb_private_memory *memory)
{
    struct vb_pd *lender = memory->lender;

    if (lender)
        lender->parent.free(&lender->ibv, lender->parent.pd_context, memory->address, memory->user);
    else
        free(memory->address);
    *memory = (struct vb_private_memory){0};
}

struct search {
    const struct vb_context *context;
    uint32_t domain;
    struct ibv_pd *found;
};

static void search_in(struct vb_context *context, void *argument)
{
    struct search *search = argument;

    if (context != search->context)
        return;
    vb_list_each (node, &context->objects[VB_KIND_PD]) {
        struct vb_pd *pd = vb_container_of(node, struct vb_pd, object.node);

        if (pd->domain == search->domain)
            search->found = &pd->ibv;
    }
}

struct ibv_pd *vb_pd_find(struct ibv_context *context, uint32_t domain)
{
    struct search search = {vb_context_of(context), domain};

    vb_contexts_each(search_in, &search);
    return search.found;
}
