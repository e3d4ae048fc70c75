/*
 * The short cut for a WRITE or a SEND of one buffer, through plain keys and views that exist.
 *
 * It is open for an opcode once the full path has done such a request in the same session, and has
 * thereby settled all that does not depend on the keys. It is inlined into the post, and makes no
 * call for a small message.
 */
#pragma once

#include "wire/direct/direct.h"

/*
 * Enters a guard that holds the peer's queue pair, its key and the request's own. Finds the
 * request's bytes, or else leaves the guard and returns false.
 */
VB_INLINE bool vb_shortcut_enter(const struct vb_direct *direct,
                                 const struct vb_requester *requester, const struct ibv_send_wr *wr,
                                 uint32_t peer_key, struct vb_section *section, const char **from)
{
    const struct ibv_sge sge = *wr->sg_list;
    struct vb_access access = {sge.lkey, requester->qpc->domain, VB_LKEY | VB_KEY_PLAIN, sge.addr,
                               sge.length};
    uint64_t address = sge.addr;

    /* Without the spare guard and dma-bufs, the section ends with no debts. */
    if (vb_unlikely(!vb_own_guard))
        return false;
    *section = vb_section_open();
    vb_section_add(section, direct->token);
    vb_section_add(section, vb_token(direct->identity, VB_TOKEN_KEY, peer_key));
    vb_section_add(section, vb_token(vb_identity, VB_TOKEN_KEY, sge.lkey));
    vb_section_enter_with(section, direct->presence);
    if (vb_likely(vb_direct_session_holds(direct) &&
                  (wr->send_flags & IBV_SEND_INLINE
                       ? sge.length <= requester->sq.max_inline && !vb_is_device_address(address)
                       : vb_key_allows(vb_own_key(sge.lkey), access, &address)))) {
        *from = (const char *)address;
        return true;
    }
    vb_section_leave(section);
    return false;
}

VB_INLINE struct vb_access vb_shortcut_access(const struct vb_direct *direct, uint32_t key,
                                              uint32_t right, uint64_t start, uint32_t length)
{
    return (struct vb_access){key, direct->terms.domain, VB_KEY_LIVE | VB_KEY_PLAIN | right, start,
                              length};
}

VB_INLINE bool vb_shortcut_write(struct vb_direct *direct, struct vb_requester *requester,
                                 const struct ibv_send_wr *wr, uint32_t length)
{
    uint32_t key = wr->wr.rdma.rkey;
    struct vb_section section;
    const char *from;

    if (vb_unlikely(!vb_shortcut_enter(direct, requester, wr, key, &section, &from)))
        return false;

    char *to = vb_remote_reach(direct->remote, vb_shortcut_access(direct, key, VB_REMOTE_WRITE,
                                                                  wr->wr.rdma.remote_addr, length));

    if (vb_likely(to)) {
        vb_copy_in_order(to, from, length);
        vb_direct_move_cursor(direct, requester, length, &requester->sq.stats->direct);
    }
    vb_section_leave(&section);
    return to;
}

/* The access that a message needs for a posted receive. False unless its first buffer has room. */
VB_INLINE bool vb_shortcut_receive(const struct vb_direct *direct,
                                   const struct vb_receive_entry *receive, uint32_t length,
                                   struct vb_access *access)
{
    const struct ibv_sge first = vb_sge_load(receive->sges);

    if (vb_unlikely(vb_load_relaxed(&receive->needs_owner) || !vb_load_relaxed(&receive->count) ||
                    first.length < length))
        return false;
    *access = vb_shortcut_access(direct, first.lkey, VB_LOCAL_WRITE, first.addr, length);
    return true;
}

/* Under the guard: whether the poller will be able to place a message that travels in its entry. */
VB_INLINE bool vb_shortcut_can_be_placed(const struct vb_direct *direct, struct vb_access access)
{
    uint64_t address;

    return vb_key_allows(vb_key_in(direct->remote->keys, access.key), access, &address);
}

/* Ends a SEND whose receive has been completed. */
VB_INLINE void vb_shortcut_end_send(struct vb_direct *direct, struct vb_requester *requester,
                                    const struct ibv_send_wr *wr, uint32_t length,
                                    const struct vb_section *section, uint32_t arming)
{
    vb_direct_move_cursor(direct, requester, length, &requester->sq.stats->direct);
    vb_section_leave(section);
    if (vb_unlikely(arming & VB_ARMED))
        vb_direct_notify(direct, requester, wr->send_flags, arming);
}

/* As vb_shortcut_send(), for a message of any length, a lane of any format, and an SRQ. */
bool vb_shortcut_any_send(struct vb_direct *direct, struct vb_requester *requester,
                          const struct ibv_send_wr *wr, uint32_t length);

VB_INLINE bool vb_shortcut_send(struct vb_direct *direct, struct vb_requester *requester,
                                const struct ibv_send_wr *wr, uint32_t length)
{
    if (vb_unlikely(length >= direct->plain_lengths))
        return vb_shortcut_any_send(direct, requester, wr, length);

    uint64_t index = vb_load_relaxed(&direct->cursor->taken);
    const struct vb_receive_entry *receive = vb_direct_find_own(direct, index);
    struct vb_access access;
    struct vb_section section;
    const char *from;

    vb_prefetch_for_write(vb_direct_entry(direct, index));
    if (vb_unlikely(!receive || !vb_shortcut_receive(direct, receive, length, &access) ||
                    !vb_shortcut_enter(direct, requester, wr, access.key, &section, &from)))
        return false;
    if (vb_unlikely(!vb_shortcut_can_be_placed(direct, access))) {
        vb_section_leave(&section);
        return false;
    }
    vb_copy_small(vb_direct_entry(direct, index)->payload, from, length);
    vb_shortcut_end_send(
        direct, requester, wr, length, &section,
        vb_direct_complete(direct, index, length,
                           VB_CQE_PAYLOAD_HERE | vb_lane_solicitation(wr->send_flags)));
    return true;
}

/*
 * Returns whether the request has been posted, executed and completed. It has not been checked, but
 * the queue pair is in RTS. `opcode` is the request's, apart so that it can be a constant.
 */
VB_INLINE bool vb_shortcut(struct vb_direct *direct, struct vb_requester *requester,
                           const struct ibv_send_wr *wr, uint32_t opcode)
{
    struct vb_send_queue *sq = &requester->sq;
    bool is_send = opcode == IBV_WR_SEND;

    if (vb_unlikely(
            !(is_send ? direct->cuts_sends : opcode == IBV_WR_RDMA_WRITE && direct->cuts_writes) ||
            wr->num_sge != 1 || sq->completed != sq->posted ||
            sq->posted - vb_load_acquire(&sq->polled) >= sq->capacity ||
            !vb_direct_is_in_step(direct, requester)))
        return false;

    uint32_t length = wr->sg_list->length;

    if (vb_unlikely(length > sq->max_length) ||
        !(is_send ? vb_shortcut_send(direct, requester, wr, length)
                  : vb_shortcut_write(direct, requester, wr, length)))
        return false;
    sq->sent = ++sq->posted;
    if (vb_sq_retire(sq, wr->send_flags, length))
        vb_sq_signal(sq, wr->wr_id, opcode, length, IBV_WC_SUCCESS);
    return true;
}
