/* Sites: the hosts that address vectors lead to, each with the paths to its processes. */
#pragma once

#include <infiniband/verbs.h>

#include "wire/numbers.h"

/* It lasts as long as the process. */
struct vb_site {
    struct vb_site *next;
    struct vb_host host;
    /* By block of QP numbers, and then of SRQ numbers. See path.h. */
    _Atomic(struct vb_path *) paths[2 * VB_BLOCK_NAMES];
};

extern struct vb_site vb_this_site VB_HIDDEN;

/* Where an address vector leads, or NULL for nowhere. Where it has a GID, the GID decides. */
struct vb_site *vb_site_of(const struct ibv_ah_attr *address);

/* Says why that was NULL, and what to do about it. */
void vb_site_describe_unreachable(const struct ibv_ah_attr *address, char why[VB_SENTENCE_MAX]);

/* Such as "this host" or "10.0.0.2". The string lasts until the end of the statement. */
#define vb_site_text(site) ((site) == &vb_this_site ? "this host" : vb_host_text(&(site)->host))
