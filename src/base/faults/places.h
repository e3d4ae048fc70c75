/* Where a fault strikes: the ends of a link, and whether the places that a fault names exist. */
#pragma once

#include "base/report.h"
#include "base/settings.h"

/*
 * One end of a link. As a fault names it, the members that are zero match anything. As traffic has
 * it, they are unknown.
 */
struct vb_end {
    uint8_t address[16]; /* IPv6, or IPv4 mapped into that */
    uint8_t host;        /* of the cluster, from 1 */
    uint8_t device;      /* its index plus 1 */
    /* What a fault had before the device's index, if it named the device. */
    char prefix[VB_NAME_PREFIX_MAX + 1];
};

/* The links that a fault concerns. Zeroed, it is all of them. */
struct vb_link_set {
    struct vb_end from;
    struct vb_end to;
    bool is_both_ways;
};

/* Takes "h2", and gives 2. Gives 0 for anything but a host's name. */
unsigned vb_host_parse(const char *text, size_t length);

/* Takes "*", "h1", "h1/vbt0", "h1/0", "vbt0" or an IP address, which may be in brackets. */
bool vb_end_parse(const char *text, size_t length, struct vb_end *end);

/* Whether each of the links of `inner` is one of `outer`. */
bool vb_link_set_contains(const struct vb_link_set *outer, const struct vb_link_set *inner);

/* Whether traffic from one end to another is on those links. */
bool vb_link_set_carries(const struct vb_link_set *links, const struct vb_end *from,
                         const struct vb_end *to);

/* What there is for a fault to name. Processes and clusters show theirs in shared memory. */
struct vb_shape {
    uint8_t host_count; /* 0 outside a cluster */
    uint8_t device_count;
    uint8_t port_count; /* of each device */
    char prefix[VB_NAME_PREFIX_MAX + 1];
};

_Static_assert(sizeof(struct vb_shape) == 24, "shared layout");

/* Has the hosts of the cluster that this process is in, if any. */
struct vb_shape vb_shape_make(uint32_t device_count, uint32_t port_count, const char *prefix);

/* That of this process's settings. */
struct vb_shape vb_own_shape(void);

/* Returns false, with a clause in `why`, if it names a host or a device that there is not. */
bool vb_end_exists(const struct vb_end *end, const struct vb_shape *shape,
                   char why[VB_SENTENCE_MAX]);
