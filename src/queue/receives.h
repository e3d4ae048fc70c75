/* A ring of posted receives, of a queue pair or of a shared receive queue. */
#pragma once

#include "adapter/limits.h"
#include "queue/sge.h"
#include "queue/shared.h"

/* A ring that the program fills with no call, from which receives are fetched as they are needed.
 */
struct vb_receive_source {
    /* Posts what it has. Holds the queue pair's lock, and for an SRQ the progress lock. */
    void (*refill)(struct vb_receive_source *source);
};

struct vb_receives {
    char *entries;
    uint64_t *wr_ids;
    uint32_t stride;
    uint32_t ring_size;
    uint32_t depth;
    uint32_t max_sge;
    _Atomic uint64_t posted;
    _Atomic uint64_t taken;
    _Atomic(struct vb_receive_audit *) audit; /* the checker's */
    struct vb_receive_source *source;         /* or NULL */
};

/* Returns false if there is nowhere to get more from. */
static inline bool vb_receives_refill(const struct vb_receives *receives)
{
    if (receives->source)
        receives->source->refill(receives->source);
    return receives->source;
}

/* A receive work queue entry (WQE): a private copy of a posted receive. */
struct vb_recv_wqe {
    uint64_t wr_id;
    uint32_t count;
    struct ibv_sge sges[VB_MAX_SGE];
};

/* Twice the depth, so that the poster never writes the cache line that the taker reads next. */
static inline uint32_t vb_receives_ring_size(uint32_t depth)
{
    return 2 * depth;
}

VB_INLINE struct vb_receive_entry *vb_receives_at(const struct vb_receives *receives,
                                                  uint64_t index)
{
    return (struct vb_receive_entry *)(receives->entries +
                                       (index & (receives->ring_size - 1)) * receives->stride);
}

VB_INLINE struct vb_sges vb_receive_sges(const struct vb_recv_wqe *receive)
{
    return (struct vb_sges){receive->sges, receive->count};
}

/* A sender reads an SRQ's entry before it claims it, so the entry may be being written anew. */
VB_INLINE struct ibv_sge vb_sge_load(const struct ibv_sge *shared)
{
    return (struct ibv_sge){__atomic_load_n(&shared->addr, __ATOMIC_RELAXED),
                            __atomic_load_n(&shared->length, __ATOMIC_RELAXED),
                            __atomic_load_n(&shared->lkey, __ATOMIC_RELAXED)};
}

VB_INLINE void vb_sge_store(struct ibv_sge *shared, const struct ibv_sge *sge)
{
    __atomic_store_n(&shared->addr, sge->addr, __ATOMIC_RELAXED);
    __atomic_store_n(&shared->length, sge->length, __ATOMIC_RELAXED);
    __atomic_store_n(&shared->lkey, sge->lkey, __ATOMIC_RELAXED);
}

VB_INLINE void vb_receive_entry_write(struct vb_receive_entry *entry, struct vb_sges sges,
                                      bool needs_owner)
{
    for (uint32_t i = 0; i < sges.count; i++)
        vb_sge_store(&entry->sges[i], &sges.items[i]);
    vb_store_relaxed(&entry->count, sges.count);
    vb_store_relaxed(&entry->needs_owner, needs_owner);
}

/* The caller has checked the request, and that there is room. */
VB_INLINE void vb_receives_post(struct vb_receives *receives, const struct ibv_recv_wr *wr,
                                bool needs_owner)
{
    uint64_t index = vb_load_relaxed(&receives->posted);
    struct vb_receive_entry *entry = vb_receives_at(receives, index);

    receives->wr_ids[index & (receives->depth - 1)] = wr->wr_id;
    vb_receive_entry_write(entry, (struct vb_sges){wr->sg_list, (uint32_t)wr->num_sge},
                           needs_owner);
    /* In this order, since a poller that finds the completion checks it against `posted`. */
    vb_store_release(&receives->posted, index + 1);
    vb_store_release(&entry->sequence, index + 1);
    vb_prefetch_for_write(vb_receives_at(receives, index + VB_LOOK_AHEAD));
}

/* Peers can write the entry, so it is copied before it is checked. */
VB_INLINE uint32_t vb_receive_entry_read(const struct vb_receive_entry *entry, uint32_t max_sge,
                                         struct ibv_sge *sges)
{
    uint32_t given = vb_load_relaxed(&entry->count);
    uint32_t count = VB_MIN(given, max_sge);

    for (uint32_t i = 0; i < count; i++)
        sges[i] = vb_sge_load(&entry->sges[i]);
    return count;
}

VB_INLINE void vb_receives_copy(const struct vb_receives *receives, uint64_t index,
                                struct vb_recv_wqe *receive)
{
    receive->wr_id = receives->wr_ids[index & (receives->depth - 1)];
    receive->count =
        vb_receive_entry_read(vb_receives_at(receives, index), receives->max_sge, receive->sges);
}

/* Copies the next receive without taking it. Returns false if there is none. */
VB_INLINE bool vb_receives_peek(const struct vb_receives *receives, struct vb_recv_wqe *receive)
{
    uint64_t index = vb_load_relaxed(&receives->taken);

    if (index == vb_load_acquire(&receives->posted))
        return false;
    vb_receives_copy(receives, index, receive);
    return true;
}
