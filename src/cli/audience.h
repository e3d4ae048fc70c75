/* The processes that orders are for: finding them, waking them and waiting until they have obeyed.
 */
#pragma once

#include "adapter/fault_page.h"
#include "cli/injection.h"

struct vb_listener {
    pid_t pid;
    const struct vb_presence *presence;
    struct vb_fault_page *page;
    uint64_t awaited[VB_BOARD_COUNT]; /* the generations that it is to obey, or 0 */
};

struct vb_audience {
    size_t count;
    struct vb_listener *listeners;
};

/*
 * Finds the chosen processes. No other command changes their boards until the audience is freed. A
 * pid that is not among them is a mistake, which it explains.
 */
enum vb_status vb_audience_find(const struct vb_choice *choice, struct vb_audience *audience);

/* Finds the cluster's processes that may not have obeyed that generation yet, to await them. */
enum vb_status vb_audience_find_behind(uint64_t generation, struct vb_audience *audience);

void vb_audience_free(struct vb_audience *audience);

/* Replaces the orders on a process's own board, and wakes it. */
void vb_listener_order(struct vb_listener *listener, const struct vb_orders *orders);

/* Wakes every process of the cluster. */
void vb_cluster_ring(void);

/* Waits for those that can run, and names those that are stopped. */
enum vb_status vb_audience_await(const struct vb_audience *audience);
