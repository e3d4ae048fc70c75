/*
 * Endless, verified traffic in both directions of an RC connection: sends, writes, reads and
 * atomics of mixed sizes. Each side has one request under way, and checks every byte that arrives.
 */
#pragma once

#include "support/end.h"

/* The size that the end's buffer needs. */
#define TRAFFIC_SIZE (256 * KIB)

struct traffic {
    struct end end;
    uint64_t completed;         /* requests of this side */
    uint64_t received;          /* messages from the other */
    enum ibv_wc_status failure; /* of this side's last request; it posts no more */
    unsigned receives_posted;
    bool busy;
};

/* Settings for `traffic.end`, which the case then connects. */
struct traffic new_traffic(struct end end);

/* Posts the receives and the first request. */
void traffic_start(struct traffic *traffic);

/* Takes what is on the CQ that the flows share, and posts what comes next. */
void traffic_poll(struct traffic *const *flows, size_t count);

/* Polls until flows[0] has done `more` requests and had as many messages. None may fail. */
#define traffic_advance(flows, count, more) TRACED(advance_traffic(flows, count, more))
void advance_traffic(struct traffic *const *flows, size_t count, uint64_t more);

/* Keeps one flow going until the peer says something. Its requests may not fail. */
void traffic_run_until_told(struct traffic *traffic, struct peer peer);

/*
 * A role for `spawn`: it connects by end_connect, and keeps up traffic until the parent meets it.
 */
void traffic_partner(struct peer parent);

/* Checks the part of the buffer that no request names. */
void traffic_check_guard(const struct traffic *traffic);
