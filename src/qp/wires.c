/* Which wire carries what. */
#include "qp/qp.h"

/* Each datagram has a route of its own, and a multicast goes both ways. */
static enum vb_step transmit_either_way(struct vb_requester *requester, struct vb_wqe *wqe,
                                        bool has_progress_lock)
{
    const struct vb_destination *to = &wqe->destination;
    bool is_multicast = vb_address_is_multicast(&to->address);

    /* The frame wire also deals with what cannot be sent at all. */
    if (!(is_multicast || vb_route_is_by_roce(&to->route)) || wqe->has_left_host ||
        !vb_roce_takes_datagram(requester, wqe))
        return vb_datagram_wire.transmit(requester, wqe, has_progress_lock);
    if (!has_progress_lock)
        return VB_NEED_PROGRESS_LOCK;
    if (vb_roce_send_datagram(requester, wqe) != VB_GO_ON)
        return VB_WAIT;
    wqe->has_left_host = true;
    return is_multicast ? vb_datagram_wire.transmit(requester, wqe, true)
                        : vb_roce_finish_datagram(requester, wqe);
}

static struct vb_wire mixed_datagram_wire;

__attribute__((constructor)) static void mix_wires(void)
{
    mixed_datagram_wire = vb_datagram_wire;
    mixed_datagram_wire.transmit = transmit_either_way;
    mixed_datagram_wire.flush = vb_roce_wire.flush;
}

const struct vb_wire *vb_wire_for(const struct vb_qp_type *type, const struct vb_route *route)
{
    if (type->transport.is_datagram)
        return vb_settings()->speaks_roce ? &mixed_datagram_wire : &vb_datagram_wire;
    return type->goes_by_roce && vb_route_is_by_roce(route) ? &vb_roce_wire : &vb_frame_wire;
}
