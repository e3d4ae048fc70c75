/*
 * What injected faults make of the link between two addresses: it is down, late, lossy or slow.
 *
 * Frames go on arriving between the processes, whatever this says. Queue pairs, the connection
 * manager and libfabric each ask, and hold back or lose their own traffic. Everything here may be
 * called under any lock, unless it says otherwise.
 */
#pragma once

#include "adapter/route.h"
#include "base/clock.h"

/* After a link has been down for this long, ids and libfabric's endpoints stop waiting for it. */
#define VB_OUTAGE_PATIENCE (2 * VB_SECOND)

/* One direction of a link. Zeroed, it is sound. */
struct vb_way {
    uint64_t down_since; /* 0 while it is up */
    uint64_t delay;
    uint64_t losses; /* a bit for each fault that loses some of its traffic */
    uint64_t rate;   /* in bits a second, or 0 */
    uint64_t meter;  /* names the booking of that rate */
};

struct vb_link_faults {
    struct vb_way out;
    struct vb_way back;
};

/* Whether any link can have a fault now. */
extern atomic_bool vb_links_have_faults;

/* Both ways between two addresses. Returns false, with `faults` zeroed, if it is sound. */
bool vb_link_faults_between(const struct vb_ends *ends, struct vb_link_faults *faults);

/* As vb_link_faults_between(), for an address vector and the route that it gave. */
bool vb_link_faults_on(const struct vb_route *route, const struct ibv_ah_attr *address,
                       struct vb_link_faults *faults);

/* Whether there is a fault between a port and any port of this host. */
bool vb_port_has_faulty_neighbour(const struct vb_port *port);

/* Since when one way or the other has been down, or 0. */
uint64_t vb_link_cut_since(const struct vb_link_faults *faults);

/* Whether it loses the message that `draw` names. */
bool vb_way_loses(const struct vb_way *way, uint64_t draw);

/* A message on its way. Starts zeroed. */
struct vb_passage {
    uint64_t since; /* when it set out */
    uint64_t until; /* when its booking at the meter ends, or when it left */
    uint32_t meter; /* that it has booked */
    uint16_t tries; /* that have been lost */
    bool is_lost;   /* the present try has been drawn to be */
};

/*
 * When a message has got through the delay and then the rate limit. Ask again at that time, or when
 * the faults have changed, until the answer is no longer in the future.
 */
uint64_t vb_way_due(const struct vb_way *way, struct vb_passage *passage, uint64_t bytes);

/* How much later a message arrives because a protocol that loses nothing has to send it again. */
uint64_t vb_way_resending_time(const struct vb_way *way, uint64_t draw);

/* Has `review` called under the progress lock after the faults have changed. Once is enough. */
void vb_on_link_faults_change(void (*review)(void));

/* Takes in a change of the plan. Holds the progress lock. */
void vb_link_faults_review(void);
