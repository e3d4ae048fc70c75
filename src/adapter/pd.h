/* Protection domains, and the parent and thread domains that wrap them. They survive a fork. */
#pragma once

#include "adapter/context.h"

struct vb_td {
    struct ibv_td ibv;
    struct vb_object object;
    struct vb_users users;
};

struct vb_pd {
    struct ibv_pd ibv;
    struct vb_object object;
    struct vb_users users;
    uint32_t domain;
    struct ibv_parent_domain_init_attr
        parent; /* zeroed in a plain PD; an alias wraps its original */
};

static inline struct vb_pd *vb_pd_of(struct ibv_pd *pd)
{
    return vb_container_of(pd, struct vb_pd, ibv);
}

int vb_pd_create(struct ibv_context *context, struct ibv_pd **pd);
int vb_parent_domain_create(struct ibv_context *context,
                            const struct ibv_parent_domain_init_attr *attr, struct ibv_pd **pd);
int vb_pd_destroy(struct ibv_pd *pd);

/* The plain PD of a context that has that `domain`, or NULL. */
struct ibv_pd *vb_pd_find(struct ibv_context *context, uint32_t domain);

/* The id in the record of a PD, or of the one that a parent domain wraps. 0 for NULL. */
uint32_t vb_pd_id(struct ibv_pd *pd);

int vb_td_create(struct ibv_context *context, const struct ibv_td_init_attr *attr,
                 struct ibv_td **td);
int vb_td_destroy(struct ibv_td *td);

void vb_object_use_pd(struct vb_object *object, struct ibv_pd *pd);

/* Memory that only this process uses, from a parent domain's allocator if it has one. */
struct vb_private_memory {
    void *address; /* not zeroed */
    struct vb_pd *lender;
    enum vb_kind user;
};

/* `pd` may be NULL. Returns 0 or ENOMEM, which it has explained. */
int vb_private_memory_take(struct ibv_pd *pd, enum vb_kind user, size_t size,
                           struct vb_private_memory *memory);

/* Does nothing for a zeroed one. */
void vb_private_memory_give(struct vb_private_memory *memory);
