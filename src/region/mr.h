/* Memory regions. */
#pragma once

#include "adapter/pd.h"
#include "memory/keys.h"
#include "region/peer_memory/backing.h"

struct vb_mr {
    struct ibv_mr ibv;
    struct vb_object object;
    struct vb_backing backing;
    uint64_t iova;
    unsigned access;
    enum vb_source source;
};

static inline struct vb_mr *vb_mr_of(struct ibv_mr *mr)
{
    return vb_container_of(mr, struct vb_mr, ibv);
}

/* The call that registers such memory. */
const char *vb_mr_call(enum vb_source source);

int vb_mr_create(const struct vb_registration *wanted, struct ibv_mr **mr);

/* Keeps the key. On failure the region is as it was. */
int vb_mr_change(struct ibv_mr *mr, const struct vb_registration *wanted);
int vb_mr_destroy(struct ibv_mr *mr);

int vb_mr_advise(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
                 const struct ibv_sge *list, uint32_t count);
