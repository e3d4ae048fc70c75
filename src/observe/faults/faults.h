/* What injected faults do to the device. base/faults decides when they strike. */
#pragma once

#include "qp/post.h"

extern const struct vb_observer vb_injector VB_HIDDEN;

/* requests.c. Lets the requests go that a fault delays, if none is left. Holds the progress lock.
 */
void vb_requests_end_delays(void);

/* links.c has the hooks of the injector for faults of links. */

bool vb_links_close_routes(const struct vb_qp *qp);
void vb_links_note_post(struct vb_wqe *wqe);
enum vb_fate vb_links_start(struct vb_requester *requester, struct vb_wqe *wqe);
bool vb_links_cut_off(struct vb_qpc *qpc, const struct vb_arrival *arrival);

/* After those faults have changed. Holds the progress lock. */
void vb_links_review(void);

/* replies.c has the rest of those hooks. */

bool vb_replies_intercept(const struct vb_arrival *arrival);
void vb_replies_lose_path(const struct vb_path *path);

/* A step of vb_links_review(). */
void vb_replies_review(void);

/* packets.c has the hooks for the RoCE wire. */

bool vb_packets_leave(const struct vb_packet *packet);
bool vb_packets_arrive(const struct vb_packet *packet);
bool vb_packets_explain_silence(struct vb_requester *requester);

/* A step of vb_links_review(). */
void vb_packets_review(void);

/* Whether a request goes that way. Holds its queue pair's lock. */
static inline bool vb_goes_by_roce(const struct vb_requester *requester, const struct vb_wqe *wqe)
{
    return requester->ops->is_datagram ? vb_route_is_by_roce(&wqe->destination.route)
                                       : requester->wire == &vb_roce_wire;
}

/*
 * moments.c has the faults of ports, devices, queues and connections, which strike at a moment.
 * Its functions hold no lock unless they say so.
 */

/* Starts the clocks of those that have none yet. Returns 0 or an error that it has explained. */
int vb_moments_arm(void);

/* Starts the clock of one. Holds the progress lock. */
void vb_moments_start(unsigned fault);

/* Takes a fault of any kind out of the plan. Holds the progress lock. */
void vb_moments_lift(unsigned fault);

/* Opens and closes the direct routes as the plan asks. Holds the progress lock. */
void vb_moments_review(void);

/* Before a request is posted. */
void vb_moments_count(struct vb_qp *qp);

/* As vb_moments_count(), for a request of a raw queue. Holds the progress lock. */
void vb_moments_count_fetched(struct vb_qp *qp);

/* As ibv_post_send, one request at a time, so that a fault can come between two of a list. */
int vb_moments_post(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);

/* Has the direct routes reviewed soon, since a fault on receives may be spent. Under any lock. */
void vb_moments_review_soon(void);
