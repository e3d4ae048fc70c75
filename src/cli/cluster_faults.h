/* What injected faults do to a cluster itself: to its programs' own packets, and its hosts' power.
 */
#pragma once

#include "base/faults/board.h"

/* Tells the cluster of whatever differs between the two. Returns false having said why. */
bool vb_cluster_follow_orders(const struct vb_orders *before, const struct vb_orders *after,
                              const struct vb_shape *shape);
