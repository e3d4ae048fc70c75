/* Writing to a lane of any format. */
#include "wire/direct/shortcut.h"
#include "wire/direct/srq.h"

VB_INLINE void write_entry(const struct vb_direct *direct, uint64_t index, const struct vb_cqe *cqe)
{
    uint32_t format = direct->terms.format;
    struct vb_lane_entry *entry =
        vb_format_entry(direct->lane, format, index & (direct->terms.ring_size - 1));
    char *payload = vb_format_payload(entry);

    if (format & VB_FORMAT_PADDED)
        memset(payload, 0, 2 * sizeof(*entry) - offsetof(struct vb_lane_entry, payload));
    if ((cqe->flags & VB_CQE_PAYLOAD_HERE) && cqe->length <= VB_LANE_PAYLOAD)
        vb_copy_small(payload, cqe->payload, cqe->length);
    else if (cqe->flags & VB_CQE_PAYLOAD_HERE)
        memcpy(payload, cqe->payload, cqe->length);
    if (direct->terms.wants_timestamps)
        entry->timestamp = vb_now();
    entry->immediate = cqe->immediate;
    vb_store_relaxed(&entry->length, cqe->length);
    vb_store_relaxed(&entry->flags, cqe->flags);
    vb_store_release(&entry->sequence, index + 1);
}

/* A small entry has room for eight bytes or an immediate, and none for a timestamp. */
VB_INLINE bool joins_burst(const struct vb_direct *direct, const struct vb_cqe *cqe)
{
    if (direct->burst_room == 0 || cqe->flags != direct->burst_flags ||
        direct->terms.wants_timestamps)
        return false;
    if (cqe->flags & VB_CQE_PAYLOAD_HERE)
        return cqe->length <= sizeof(uint64_t) && !(cqe->flags & VB_CQE_IMMEDIATE);
    return cqe->length < VB_SEE_TITLE;
}

/* Put together in a register: narrow stores followed by a wide load would stall. */
VB_INLINE uint64_t data_of(const struct vb_cqe *cqe)
{
    uint64_t data = 0;

    if (!(cqe->flags & VB_CQE_PAYLOAD_HERE))
        return cqe->immediate;
    if (cqe->length == sizeof(data)) {
        memcpy(&data, cqe->payload, sizeof(data));
        return data;
    }
    for (uint32_t i = 0; i < cqe->length; i++)
        data |= (uint64_t)(uint8_t)cqe->payload[i] << 8 * i;
    return htole64(data);
}

VB_INLINE void write_compressed(struct vb_direct *direct, uint64_t index, const struct vb_cqe *cqe)
{
    struct vb_small_entry *small = &direct->smalls[index & (direct->terms.ring_size - 1)];
    uint16_t length = VB_SEE_TITLE;
    uint64_t data = 0;

    if (vb_likely(joins_burst(direct, cqe))) {
        length = (uint16_t)cqe->length;
        data = data_of(cqe);
        direct->burst_room--;
    } else {
        write_entry(direct, index, cqe);
        direct->burst_flags = cqe->flags;
        direct->burst_room = VB_LONGEST_BURST - 1;
    }
    vb_store_relaxed(&small->data, data);
    vb_store_release(&small->head, vb_small_head(direct->terms.format, index, length, data));
    vb_prefetch_for_write(&direct->smalls[(index + VB_LOOK_AHEAD) & (direct->terms.ring_size - 1)]);
}

VB_INLINE uint32_t complete(struct vb_direct *direct, uint64_t index, const struct vb_cqe *cqe)
{
    if (direct->terms.format & VB_FORMAT_COMPRESSED)
        write_compressed(direct, index, cqe);
    else
        write_entry(direct, index, cqe);
    return vb_direct_move_on(direct, index);
}

uint32_t vb_direct_complete_formatted(struct vb_direct *direct, uint64_t index,
                                      const struct vb_cqe *cqe)
{
    return complete(direct, index, cqe);
}

/* The one that the poller is reading, and so the slowest to come by. */
VB_INLINE const void *polled_line(const struct vb_direct *direct, uint64_t index)
{
    uint64_t place = index & (direct->terms.ring_size - 1);

    if (direct->smalls)
        return &direct->smalls[place];
    return vb_format_entry(direct->lane, direct->terms.format, place);
}

/* Under the guard. `to` is NULL for a message that goes in its entry. */
VB_INLINE bool find_place(const struct vb_direct *direct, struct vb_access access, char **to)
{
    *to = NULL;
    if (vb_format_carries(direct->terms.format, (uint32_t)access.length))
        return vb_shortcut_can_be_placed(direct, access);
    return direct->uses_views && (*to = vb_remote_reach(direct->remote, access));
}

VB_INLINE bool send_to(struct vb_direct *direct, struct vb_requester *requester,
                       const struct ibv_send_wr *wr, uint32_t length, bool has_srq)
{
    uint64_t index = vb_load_relaxed(&direct->cursor->taken);
    uint64_t position = 0;
    const struct vb_receive_entry *receive = has_srq
                                                 ? vb_direct_find_shared(direct, index, &position)
                                                 : vb_direct_find_own(direct, index);
    struct vb_cqe cqe = {length, vb_lane_solicitation(wr->send_flags)};
    struct vb_access access;
    struct vb_section section;
    char *to;

    vb_prefetch_for_write(polled_line(direct, index));
    if (!receive || !vb_shortcut_receive(direct, receive, length, &access) ||
        !vb_shortcut_enter(direct, requester, wr, access.key, &section, &cqe.payload))
        return false;
    if (!find_place(direct, access, &to) ||
        (has_srq && !vb_direct_claim(direct, index, position))) {
        vb_section_leave(&section);
        return false;
    }
    if (to)
        vb_copy_in_order(to, cqe.payload, length);
    else
        cqe.flags |= VB_CQE_PAYLOAD_HERE;

    uint32_t arming = complete(direct, index, &cqe);

    if (has_srq)
        vb_direct_end_claim(direct);
    vb_shortcut_end_send(direct, requester, wr, length, &section, arming);
    return true;
}

bool vb_shortcut_any_send(struct vb_direct *direct, struct vb_requester *requester,
                          const struct ibv_send_wr *wr, uint32_t length)
{
    return direct->terms.srq_size ? send_to(direct, requester, wr, length, true)
                                  : send_to(direct, requester, wr, length, false);
}
