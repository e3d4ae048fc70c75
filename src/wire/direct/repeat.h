/*
 * The short cut for a WRITE or a SEND of one buffer, through the same keys as the last one.
 *
 * What the full path found out about those keys holds for as long as their entries are unchanged,
 * so this only compares. It is inlined into the post, and makes no call for a small message.
 */
#pragma once

#include "wire/direct/direct.h"

/* Where the bytes are here, or NULL unless the cache covers them. */
VB_INLINE char *vb_key_cache_find(const struct vb_key_cache *cache, uint32_t key, uint64_t start,
                                  uint32_t length)
{
    uint64_t offset = start - cache->start;

    return key == cache->key && offset < cache->length && length <= cache->length - offset
               ? cache->base + offset
               : NULL;
}

/* Under a guard that holds its token. */
VB_INLINE bool vb_key_cache_holds(const struct vb_key_cache *cache)
{
    return vb_load_acquire(&cache->entry->state) == cache->state &&
           vb_load_relaxed(&cache->entry->serial) == cache->serial;
}

/* The request's bytes, or NULL. */
VB_INLINE const char *vb_repeat_source(const struct vb_direct *direct,
                                       const struct vb_send_queue *sq, const struct ibv_send_wr *wr)
{
    const struct ibv_sge *sge = wr->sg_list;

    if (wr->send_flags & IBV_SEND_INLINE)
        return sge->length <= sq->max_inline && !vb_is_device_address(sge->addr)
                   ? (const char *)sge->addr
                   : NULL;
    return vb_key_cache_find(&direct->source, sge->lkey, sge->addr, sge->length);
}

VB_INLINE bool vb_repeat_enter(const struct vb_direct *direct, const struct ibv_send_wr *wr,
                               const struct vb_key_cache *target, struct vb_section *section)
{
    bool is_inline = wr->send_flags & IBV_SEND_INLINE;

    *section = vb_section_open();
    vb_section_add(section, direct->token);
    vb_section_add(section, target->token);
    if (!is_inline)
        vb_section_add(section, direct->source.token);
    vb_section_enter(section);
    if (vb_likely(vb_direct_session_holds(direct) && vb_key_cache_holds(target) &&
                  (is_inline || vb_key_cache_holds(&direct->source))))
        return true;
    vb_section_close(section);
    return false;
}

VB_INLINE bool vb_repeat_write(struct vb_direct *direct, struct vb_requester *requester,
                               const struct ibv_send_wr *wr, const char *from, uint32_t length)
{
    const struct vb_key_cache *target = &direct->written;
    char *to = vb_key_cache_find(target, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr, length);
    struct vb_section section;

    if (vb_unlikely(!to || !vb_repeat_enter(direct, wr, target, &section)))
        return false;
    vb_copy_in_order(to, from, length);
    vb_direct_move_cursor(direct, requester, length, &requester->sq.stats->direct);
    vb_section_close(&section);
    return true;
}

/* Where the cache puts a message for that receive, or NULL unless it is posted and has room. */
VB_INLINE char *vb_repeat_receive(const struct vb_direct *direct, const struct vb_key_cache *target,
                                  uint64_t index, uint32_t length)
{
    const struct vb_receive_entry *receive = vb_direct_receive(direct, index);

    if (vb_unlikely(vb_load_acquire(&receive->sequence) != index + 1 ||
                    vb_load_relaxed(&receive->needs_owner) || !vb_load_relaxed(&receive->count) ||
                    receive->sges[0].length < length))
        return NULL;
    return vb_key_cache_find(target, receive->sges[0].lkey, receive->sges[0].addr, length);
}

/* As vb_repeat_send(), for a lane with a format. */
bool vb_repeat_formatted_send(struct vb_direct *direct, struct vb_requester *requester,
                              const struct ibv_send_wr *wr, const char *from, uint32_t length);

VB_INLINE bool vb_repeat_send(struct vb_direct *direct, struct vb_requester *requester,
                              const struct ibv_send_wr *wr, const char *from, uint32_t length)
{
    const struct vb_key_cache *target = &direct->received;

    if (vb_unlikely(length > VB_LANE_PAYLOAD || !target->length))
        return direct->terms.format &&
               vb_repeat_formatted_send(direct, requester, wr, from, length);

    uint64_t index = vb_load_relaxed(&direct->cursor->taken);
    struct vb_section section;

    vb_prefetch_for_write(vb_direct_entry(direct, index));
    if (vb_unlikely(!vb_repeat_receive(direct, target, index, length) ||
                    !vb_repeat_enter(direct, wr, target, &section)))
        return false;
    vb_copy_small(vb_direct_entry(direct, index)->payload, from, length);

    uint32_t arming = vb_direct_complete(
        direct, index, length, VB_CQE_PAYLOAD_HERE | vb_lane_solicitation(wr->send_flags));

    vb_direct_move_cursor(direct, requester, length, &requester->sq.stats->direct);
    vb_section_close(&section);
    if (vb_unlikely(arming & VB_ARMED))
        vb_direct_notify(direct, requester, wr->send_flags, arming);
    return true;
}

/*
 * Returns whether the request has been posted, executed and completed. It has not been checked, but
 * the queue pair is in RTS.
 */
VB_INLINE bool vb_repeat(struct vb_direct *direct, struct vb_requester *requester,
                         const struct ibv_send_wr *wr)
{
    struct vb_send_queue *sq = &requester->sq;

    if (vb_unlikely(wr->num_sge != 1 || !direct->session || sq->completed != sq->posted ||
                    sq->posted - vb_load_acquire(&sq->polled) >= sq->depth ||
                    !vb_direct_is_in_step(direct, requester)) ||
        (wr->opcode != IBV_WR_RDMA_WRITE && wr->opcode != IBV_WR_SEND))
        return false;

    const char *from = vb_repeat_source(direct, sq, wr);
    uint32_t length = wr->sg_list->length;

    if (vb_unlikely(!from || length > VB_MAX_MESSAGE) ||
        !(wr->opcode == IBV_WR_SEND ? vb_repeat_send(direct, requester, wr, from, length)
                                    : vb_repeat_write(direct, requester, wr, from, length)))
        return false;
    sq->sent = ++sq->posted;
    if (vb_sq_retire(sq, wr->send_flags, length))
        vb_sq_signal(sq, wr->wr_id, wr->opcode, length, IBV_WC_SUCCESS);
    return true;
}
