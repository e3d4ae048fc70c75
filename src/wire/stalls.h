/*
 * Saying so when a request waits on a stopped peer. An adapter answers for such a process, but here
 * what needs its help waits, with no time-out.
 */
#pragma once

#include "base/list.h"

struct vb_requester;

/* A requester's part, under its QPC's lock. Starts zeroed. */
struct vb_stall {
    bool is_watched;
    uint8_t looks;      /* in a row that found nothing changed */
    uint32_t completed; /* as the last look found it */
    uint64_t pulse;     /* of the peer, as the last look found it */
    struct vb_node node;
};

/* Watches a requester until it has nothing on its wire. Holds its QPC's lock. */
VB_COLD void vb_stall_watch(struct vb_requester *requester);

/* Holds the progress lock and its QPC's. */
void vb_stall_unwatch(struct vb_requester *requester);
