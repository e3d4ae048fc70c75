/*
 * Memory windows. Requests through one always go as messages, so that invalidating it never has to
 * wait for another process.
 */
#pragma once

#include "adapter/pd.h"
#include "queue/wqe.h"

int vb_mw_create(struct ibv_pd *pd, enum ibv_mw_type type, struct ibv_mw **mw);
int vb_mw_destroy(struct ibv_mw *mw);

/* Binds a window for a queue pair, outside any guard. On failure `why` gets a clause. */
bool vb_mw_bind(const struct vb_bind *bind, uint32_t domain, uint32_t qp,
                char why[VB_SENTENCE_MAX]);

/* Invalidates a window, or says why not. With a `qp` of 0 it may be bound to any. */
bool vb_mw_invalidate(uint32_t key, uint32_t domain, uint32_t qp, char why[VB_SENTENCE_MAX]);

/* Keeps new windows off a region that is going. Returns 0, or EBUSY if it has some. */
int vb_windows_shut_out(uint32_t region_key, const char *call);

/* Unbinds the windows of a region whose key has been revoked, so that no more can be bound. */
void vb_windows_revoke(uint32_t region_key, const char *call);
