/* Reading the lanes of the mlx5 device, which are counted, and may have a format of their own. */
#include "adapter/counters.h"
#include "queue/cq_entries.h"

VB_INLINE uint64_t next_place(const struct vb_lane *lane)
{
    return vb_load_relaxed(&lane->receives.taken) & (lane->receives.ring_size - 1);
}

VB_INLINE void read_full(struct vb_lane *lane, struct ibv_wc *wc, uint64_t *timestamp)
{
    struct vb_lane_entry *entry = vb_format_entry(lane->entries, lane->format, next_place(lane));
    struct vb_cqe cqe = vb_cqe_in(entry);

    if (timestamp)
        *timestamp = entry->timestamp;
    lane->last_flags = cqe.flags;
    vb_lane_deliver(lane, cqe, lane->format & VB_FORMAT_WIDE ? VB_WIDE_PAYLOAD : VB_LANE_PAYLOAD,
                    wc);
}

/* Returns false, having taken nothing, if the small entry only refers to a title. */
VB_INLINE bool read_small(struct vb_lane *lane, struct ibv_wc *wc)
{
    const struct vb_small_entry *small = &lane->smalls[next_place(lane)];
    uint64_t index = vb_load_relaxed(&lane->receives.taken);
    uint64_t head = vb_load_relaxed(&small->head);
    uint64_t data = vb_load_relaxed(&small->data);
    uint16_t length = vb_small_length(head);

    if (length == VB_SEE_TITLE)
        return false;

    bool is_sound = head == vb_small_head(lane->format, index, length, data);
    struct vb_cqe cqe = {length, is_sound ? lane->last_flags : 0, (__be32)data,
                         (const char *)&data};

    vb_lane_deliver(lane, cqe, sizeof(data), wc);
    if (vb_unlikely(!is_sound))
        vb_lane_reject(wc);
    return true;
}

static enum vb_counter counter_of_smalls(uint32_t format)
{
    if (format & VB_FORMAT_HASH)
        return VB_COUNT_SMALL_WITH_HASH;
    return format & VB_FORMAT_STRIDE ? VB_COUNT_SMALL_WITH_STRIDE : VB_COUNT_SMALL_WITH_CHECKSUM;
}

VB_INLINE void count_entries(const struct vb_lane *lane, unsigned full, unsigned small,
                             unsigned scattered)
{
    struct vb_counting counting = vb_counting_begin(lane->port);
    uint32_t format = lane->format;

    vb_counting_add(
        &counting, format & VB_FORMAT_WIDE ? VB_COUNT_WIDE_ENTRIES : VB_COUNT_NARROW_ENTRIES, full);
    vb_counting_add(&counting, VB_COUNT_SCATTERED, scattered);
    if (format & VB_FORMAT_PADDED)
        vb_counting_add(&counting, VB_COUNT_PADDED_ENTRIES, full);
    if (format & VB_FORMAT_COMPRESSED) {
        vb_counting_add(&counting, VB_COUNT_TITLES, full);
        vb_counting_add(&counting, counter_of_smalls(format), small);
    }
    vb_counting_end(&counting);
}

int vb_lane_read_formatted(struct vb_lane *lane, int room, struct ibv_wc *wcs, uint64_t *timestamp)
{
    unsigned taken = 0;
    unsigned small = 0;
    unsigned scattered = 0;

    do {
        if (lane->smalls && read_small(lane, &wcs[taken]))
            small++;
        else
            read_full(lane, &wcs[taken], timestamp);
        scattered += !!(lane->last_flags & VB_CQE_PAYLOAD_HERE);
    } while (++taken < (unsigned)room && vb_lane_has_good_entry(lane));
    count_entries(lane, taken - small, small, scattered);
    return (int)taken;
}
