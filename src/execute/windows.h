/*
 * Memory windows. Requests through one always go as messages, so that invalidating it never has to
 * wait for another process.
 */
#pragma once

#include "adapter/pd.h"

/* A bind, by keys: the objects may be gone by the time that it is its turn. */
struct vb_bind {
    uint32_t window_key;
    uint32_t region_key;
    uint32_t new_key;
    uint32_t access;
    uint64_t start;
    uint64_t length;
};

int vb_mw_create(struct ibv_pd *pd, enum ibv_mw_type type, struct ibv_mw **mw);
int vb_mw_destroy(struct ibv_mw *mw);

struct vb_bind vb_bind_of(const struct ibv_send_wr *wr);

/* Both act for a queue pair, outside any guard. On failure `why` gets a clause. */
bool vb_mw_bind(const struct vb_bind *bind, uint32_t domain, uint32_t qp,
                char why[VB_SENTENCE_MAX]);
bool vb_mw_invalidate(uint32_t key, uint32_t domain, uint32_t qp, char why[VB_SENTENCE_MAX]);

/* Keeps new windows off a region that is going. Returns 0, or EBUSY if it has some. */
int vb_windows_shut_out(uint32_t region_key, const char *call);

/* Unbinds the windows of a region whose key has been revoked, so that no more can be bound. */
void vb_windows_revoke(uint32_t region_key, const char *call);
