/* An mkey as an object of the program's. */
#pragma once

#include "adapter/pd.h"
#include "memory/mkeys.h"

struct vb_mkey_object {
    uint32_t keys[2]; /* the lkey and the rkey, which mlx5dv_create_mkey shows */
    struct vb_object object;
    struct vb_mkey mkey;
};

/* `wanted` is as vb_mkey_open() takes it, but for its domain. */
int vb_mkey_create(struct ibv_pd *pd, const struct vb_mkey *wanted,
                   const struct vb_mkey_change *first, const char *call,
                   struct vb_mkey_object **mkey);
int vb_mkey_destroy(struct vb_mkey_object *mkey, const char *call);
