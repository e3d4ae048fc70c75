/*
 * The formats that a lane can have besides the plain one, for both of its ends.
 *
 * A compressed lane has a small entry for each receive, four to a cache line, and the poller
 * polls only those. The first completion of a burst is a title: a full entry, to which its small
 * one refers. Those that follow with the same flags need no more than their small entries.
 */
#pragma once

#include "adapter/limits.h"
#include "queue/shared.h"

#define VB_WIDE_PAYLOAD (2 * VB_LANE_PAYLOAD)
/* In place of a small entry's length. */
#define VB_SEE_TITLE UINT16_MAX

/* What the completion queue entry (CQE) of a receive says, whatever the format. */
struct vb_cqe {
    uint32_t length;
    uint32_t flags;
    __be32 immediate;
    const char *payload; /* with VB_CQE_PAYLOAD_HERE */
};

/* Whether a SEND's bytes travel in its completion. */
VB_INLINE bool vb_format_carries(uint32_t format, uint32_t length)
{
    return !(format & VB_FORMAT_NO_PAYLOAD) &&
           length <= (format & VB_FORMAT_WIDE ? VB_WIDE_PAYLOAD : VB_LANE_PAYLOAD);
}

VB_INLINE struct vb_lane_entry *vb_format_entry(struct vb_lane_entry *entries, uint32_t format,
                                                uint64_t place)
{
    return &entries[place << (format & VB_FORMAT_WIDE)];
}

/* In a wide entry it runs on into the second half. */
VB_INLINE char *vb_format_payload(struct vb_lane_entry *entry)
{
    return (char *)entry + offsetof(struct vb_lane_entry, payload);
}

VB_INLINE uint16_t vb_ones_complement_sum(uint64_t first, uint64_t second)
{
    uint64_t sum = (first >> 32) + (uint32_t)first + (second >> 32) + (uint32_t)second;

    return (uint16_t) ~(sum % UINT16_MAX);
}

/* A small entry's head: its number, its length, and 16 bits in the lane's format to check it by. */
VB_INLINE uint64_t vb_small_head(uint32_t format, uint64_t index, uint16_t length, uint64_t data)
{
    uint64_t head = (uint64_t)length << 32 | (uint32_t)(index + 1);
    uint64_t check = format & VB_FORMAT_HASH
                         ? (data + length) * UINT64_C(0x9e3779b97f4a7c15) >> 48
                         : vb_ones_complement_sum(data, format & VB_FORMAT_STRIDE ? head : length);

    return check << 48 | head;
}

VB_INLINE uint16_t vb_small_length(uint64_t head)
{
    return (uint16_t)(head >> 32);
}
