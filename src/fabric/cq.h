/* Completion queues. They grow as needed, so the size that a program asks for is only a hint. */
#pragma once

#include "fabric/fault.h"
#include "fabric/limits.h"
#include "fabric/wait.h"

struct vb_fi_completion {
    struct fi_cq_tagged_entry entry; /* every format is a prefix of it */
    fi_addr_t source;
    uint64_t overflow;
    enum vb_fi_fault fault;
};

struct vb_fi_cq {
    struct fid_cq fid;
    struct vb_fi_domain *domain;
    struct vb_fi_completion *completions;
    size_t capacity; /* a power of two */
    size_t first;
    size_t count;
    enum fi_cq_format format;
    bool has_threshold;
    bool signalled;   /* a signal waits for a reader */
    uint32_t signals; /* so that every reader that was waiting does */
    bool overrun;
    _Atomic uint32_t users;
    struct vb_fi_wait wait;
};

int vb_fi_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq,
                  void *context);

/* NULL unless it is one of the domain's. */
struct vb_fi_cq *vb_fi_cq_from(struct fid *fid, const struct vb_fi_domain *domain);

/* The rest hold the domain's lock. */
bool vb_fi_cq_grow(struct vb_fi_cq *cq);

/* Whether nothing more may be started that would complete here. False for NULL. */
VB_INLINE bool vb_fi_cq_is_full(const struct vb_fi_cq *cq)
{
    return cq && vb_unlikely(cq->count >= VB_FI_CQ_FULL);
}

VB_INLINE void vb_fi_cq_add(struct vb_fi_cq *cq, struct vb_fi_completion completion)
{
    if (vb_likely(cq->count < cq->capacity) || vb_fi_cq_grow(cq))
        cq->completions[(cq->first + cq->count++) & (cq->capacity - 1)] = completion;
    vb_fi_wait_wake(&cq->wait);
}
