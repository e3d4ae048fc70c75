/*
 * Memory windows. Requests through one always go as messages, so that invalidating it never has to
 * wait for another process.
 */
#pragma once

#include "adapter/pd.h"
#include "queue/wqe.h"

struct vb_mw {
    struct ibv_mw ibv;
    struct vb_object object;
    uint32_t key;        /* the program changes the one in `ibv` as it likes */
    uint32_t region_key; /* 0 unless it is bound */
    uint32_t index;
};

static inline struct vb_mw *vb_mw_of(struct ibv_mw *mw)
{
    return vb_container_of(mw, struct vb_mw, ibv);
}

int vb_mw_create(struct ibv_pd *pd, enum ibv_mw_type type, struct ibv_mw **mw);
int vb_mw_destroy(struct ibv_mw *mw);

/* Binds a window for a queue pair, outside any guard. On failure `why` gets a clause. */
bool vb_mw_bind(const struct vb_bind *bind, uint32_t domain, uint32_t qp,
                char why[VB_SENTENCE_MAX]);

/* Invalidates a window through a queue pair, or says why not. */
bool vb_mw_invalidate(uint32_t key, uint32_t domain, uint32_t qp, char why[VB_SENTENCE_MAX]);

/* Keeps new windows off a region that is going. Returns 0, or EBUSY if it has some. */
int vb_windows_shut_out(uint32_t region_key, const char *call);

/* Unbinds the windows of a region whose key has been revoked, so that no more can be bound. */
void vb_windows_revoke(uint32_t region_key, const char *call);
