/*
 * Faults of links, as queue pairs meet them. A requester acts out both ways of its own requests: it
 * holds each one back before it leaves, and replies.c holds back the reply. So nothing is applied
 * twice when both processes have the fault, and a request that is lost is never executed later.
 */
#include "base/random.h"
#include "observe/faults/faults.h"
#include "wire/frame/frames.h"

static bool faults_towards(const struct vb_destination *to, struct vb_link_faults *faults)
{
    return vb_link_faults_on(&to->route, &to->address, faults);
}

bool vb_links_close_routes(const struct vb_qp *qp)
{
    struct vb_link_faults faults;

    return qp->type->transport.has_one_peer ? faults_towards(&qp->sender.requester.peer, &faults)
                                            : vb_port_has_faulty_neighbour(qp->qpc.port);
}

/* One with a fence sets out when its turn comes. */
void vb_links_note_post(struct vb_wqe *wqe)
{
    if (!(wqe->flags & IBV_SEND_FENCE))
        wqe->passage.since = vb_now();
}

/* Those that were queued before the fault came set out together, and not one delay apart. */
static void set_out(const struct vb_send_queue *sq)
{
    uint64_t now = vb_now();

    for (uint32_t index = sq->sent; index != sq->posted; index++) {
        struct vb_wqe *wqe = vb_sq_at(sq, index);

        if (wqe->passage.since || (index != sq->sent && (wqe->flags & IBV_SEND_FENCE)))
            return;
        wqe->passage.since = now;
    }
}

/* The same try may be asked about many times, and is announced once. */
static bool is_lost(const struct vb_requester *requester, struct vb_wqe *wqe,
                    const struct vb_way *way)
{
    uint64_t draw =
        vb_mix(vb_draw_for(requester->qpc->draws.place, wqe->index), wqe->passage.tries);

    /* Each member of a group draws for itself. */
    if (requester->ops->is_datagram && vb_address_is_multicast(&wqe->destination.address))
        return way->down_since;
    wqe->passage.is_lost = way->losses && (wqe->passage.is_lost || vb_way_loses(way, draw));
    return way->down_since || wqe->passage.is_lost;
}

static enum vb_fate lose(struct vb_requester *requester, struct vb_wqe *wqe,
                         const struct vb_way *way)
{
    if (vb_sq_has_in_flight(&requester->sq))
        return VB_IS_HELD;
    vb_because(requester->obstacle, "%s, since " VB_INJECTED,
               way->down_since ? "the link to its peer is down" : "the link has lost it");
    wqe->passage = (struct vb_passage){.tries = wqe->passage.tries + 1};
    return VB_IS_LOST;
}

enum vb_fate vb_links_start(struct vb_requester *requester, struct vb_wqe *wqe)
{
    uint32_t traits = vb_wqe_traits(wqe);
    struct vb_link_faults faults;

    if ((traits & VB_LOCAL) || vb_goes_by_roce(requester, wqe) ||
        !faults_towards(requester->ops->has_one_peer ? &requester->peer : &wqe->destination,
                        &faults))
        return VB_PROCEEDS;
    if (is_lost(requester, wqe, &faults.out))
        return lose(requester, wqe, &faults.out);
    set_out(&requester->sq);

    uint64_t due =
        vb_way_due(&faults.out, &wqe->passage, traits & VB_CARRIES_DATA ? wqe->length : 0);
    uint64_t now = vb_now();

    if (due > now) {
        vb_requester_pause(requester, VB_PAUSED_ON_PURPOSE, due - now);
        return VB_IS_HELD;
    }
    wqe->passage.until = now;
    return VB_NEEDS_WIRE;
}

static struct vb_ends ends_of(const struct vb_port *port, const struct vb_arrival *arrival)
{
    const struct vb_path *path = arrival->path;
    uint8_t tag = arrival->frame->from_port;
    const struct vb_port *neighbour = tag ? vb_port_at(tag - 1U) : NULL;

    if (path->is_distant)
        return (struct vb_ends){port->address, vb_link_host(path->link)};
    return (struct vb_ends){port->address, (neighbour ?: vb_port_at(0))->address};
}

/* For a sender that does not have the fault, or did not have it yet. */
bool vb_links_cut_off(struct vb_qpc *qpc, const struct vb_arrival *arrival)
{
    struct vb_link_faults faults;

    if (!vb_links_have_faults || !arrival->path)
        return false;

    struct vb_ends ends = ends_of(qpc->port, arrival);

    vb_link_faults_between(&ends, &faults);
    return faults.back.down_since ||
           (arrival->frame->kind == VB_FRAME_MULTICAST &&
            vb_way_loses(&faults.back, ~vb_draw_for(qpc->draws.place, qpc->draws.multicasts++)));
}

void vb_links_review(void)
{
    vb_qps_review_routes();
    vb_replies_review();
    vb_packets_review();
    vb_requesters_reconsider();
}
