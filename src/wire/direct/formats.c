/* Writing to a lane of any format. */
#include "wire/direct/shortcut.h"

static void write_entry(const struct vb_direct *direct, uint64_t index, const struct vb_cqe *cqe)
{
    uint32_t format = direct->terms.format;
    struct vb_lane_entry *entry =
        vb_format_entry(direct->lane, format, index & (direct->terms.ring_size - 1));
    char *payload = vb_format_payload(entry);

    if (format & VB_FORMAT_PADDED)
        memset(payload, 0, 2 * sizeof(*entry) - offsetof(struct vb_lane_entry, payload));
    if (cqe->flags & VB_CQE_PAYLOAD_HERE)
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

/* Under the guard. Returns whether the bytes are in place, or can go in the entry. */
static bool place(const struct vb_direct *direct, struct vb_access access, const char *from,
                  bool in_entry)
{
    if (in_entry)
        return vb_shortcut_can_be_placed(direct, access);

    char *to = direct->uses_views ? vb_remote_reach(direct->remote, access) : NULL;

    if (to)
        vb_copy_in_order(to, from, access.length);
    return to;
}

bool vb_shortcut_any_send(struct vb_direct *direct, struct vb_requester *requester,
                          const struct ibv_send_wr *wr, uint32_t length)
{
    bool in_entry = vb_format_carries(direct->terms.format, length);
    uint64_t index = vb_load_relaxed(&direct->cursor->taken);
    struct vb_cqe cqe = {length, (in_entry ? VB_CQE_PAYLOAD_HERE : 0) |
                                     vb_lane_solicitation(wr->send_flags)};
    struct vb_access access;
    struct vb_section section;

    vb_prefetch_for_write(polled_line(direct, index));
    if (!vb_shortcut_receive(direct, index, length, &access) ||
        !vb_shortcut_enter(direct, requester, wr, access.key, &section, &cqe.payload))
        return false;
    if (!place(direct, access, cqe.payload, in_entry)) {
        vb_section_leave(&section);
        return false;
    }
    vb_shortcut_end_send(direct, requester, wr, length, &section, complete(direct, index, &cqe));
    return true;
}
