/* On-adapter memory (ibv_alloc_dm): as small, and as strict about alignment, as an adapter's. */
#pragma once

#include "adapter/context.h"

struct vb_dm {
    struct ibv_dm ibv;
    struct vb_object object;
    struct vb_users users;
    char *bytes;
    size_t length;
};

static inline struct vb_dm *vb_dm_of(struct ibv_dm *dm)
{
    return vb_container_of(dm, struct vb_dm, ibv);
}

int vb_dm_create(struct ibv_context *context, const struct ibv_alloc_dm_attr *attr,
                 struct ibv_dm **dm);
int vb_dm_destroy(struct ibv_dm *dm);
