/* Completion queues. They grow as needed, so the size that a program asks for is only a hint. */
#pragma once

#include "fabric/fault.h"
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
    bool signalled;
    bool overrun;
    _Atomic uint32_t users;
    struct vb_fi_wait wait;
};

int vb_fi_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq,
                  void *context);

/* NULL unless it is one of the domain's. */
struct vb_fi_cq *vb_fi_cq_from(struct fid *fid, const struct vb_fi_domain *domain);

bool vb_fi_cq_grow(struct vb_fi_cq *cq);

/* Holds the domain's lock. */
VB_INLINE void vb_fi_cq_add(struct vb_fi_cq *cq, struct vb_fi_completion completion)
{
    if (vb_likely(cq->count < cq->capacity) || vb_fi_cq_grow(cq))
        cq->completions[(cq->first + cq->count++) & (cq->capacity - 1)] = completion;
    vb_fi_wait_wake(&cq->wait);
}
