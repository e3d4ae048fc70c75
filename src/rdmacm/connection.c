/* Connecting and disconnecting, with the id's queue pair kept in step. */
#include "rdmacm/front.h"

static int make_offer(struct rdma_cm_id *id, bool is_accepting, const struct rdma_conn_param *param,
                      struct vb_cm_offer *offer)
{
    static const struct rdma_conn_param defaults = {
        .responder_resources = RDMA_MAX_RESP_RES,
        .initiator_depth = RDMA_MAX_INIT_DEPTH,
        .retry_count = 7,
        .rnr_retry_count = 7,
    };

    *offer = (struct vb_cm_offer){param ? *param : defaults, vb_front_id(id)->ece};
    if (id->qp) {
        offer->param.qp_num = id->qp->qp_num;
        offer->param.srq = id->qp->srq != NULL;
    } else if (!param && (is_accepting || id->ps == RDMA_PS_TCP)) {
        return vb_refuse(EINVAL,
                         "%s was refused: the id has no queue pair, and there is no conn_param to "
                         "give the number of one",
                         is_accepting ? "rdma_accept" : "rdma_connect");
    }
    return 0;
}

int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
    struct rdma_cm_id *waiter = vb_front_waiter(id);
    struct vb_cm_offer offer;
    int error =
        vb_unless_injected_on(id->verbs, "rdma_connect", make_offer(id, false, conn_param, &offer));

    if (!error)
        error = vb_cm_connect(vb_front_id(id)->core, &offer);
    return rdma_seterrno(vb_front_complete(waiter, error));
}

static int establish(struct vb_front_id *id)
{
    /* Set first: the event that clears it may reach another thread at any time after. */
    bool was_connected = atomic_exchange(&id->connected, true);
    int error = vb_cm_establish(id->core);

    if (error)
        id->connected = was_connected;
    return error;
}

/* As on hardware, the peer hears of a failure only when the id is destroyed. */
int vb_front_finish_connecting(struct rdma_cm_id *id)
{
    int error = vb_front_connect_qp(id, "connecting a queue pair") ?: establish(vb_front_id(id));

    if (error) {
        vb_front_id(id)->failed_to_connect = true;
        vb_front_break_qp(id, "it could not be connected to the peer that accepted it");
    }
    return error;
}

int rdma_establish(struct rdma_cm_id *id)
{
    if (id->qp)
        return rdma_seterrno(vb_refuse(EINVAL,
                                       "rdma_establish was refused: the id has queue pair %#x, so "
                                       "it establishes the connection by itself",
                                       id->qp->qp_num));

    return rdma_seterrno(vb_unless_injected("rdma_establish", establish(vb_front_id(id))));
}

static int accept_request(struct rdma_cm_id *id, const struct rdma_conn_param *param)
{
    struct vb_cm_id *core = vb_front_id(id)->core;
    struct rdma_cm_id *waiter = vb_front_waiter(id);
    bool is_datagram = id->qp_type == IBV_QPT_UD;
    struct vb_cm_offer offer;
    int error = make_offer(id, true, param, &offer);

    if (!error)
        error = vb_cm_prepare_accept(core, &offer, id->qp && !is_datagram);
    if (!error && !is_datagram)
        error = vb_front_connect_qp(id, "rdma_accept");
    if (error)
        return error;
    error = vb_cm_accept(core, &offer);
    if (error)
        vb_front_break_qp(id, "rdma_accept was refused");
    if (error || !waiter)
        return error;
    vb_front_release_event(waiter);
    return is_datagram ? 0 : vb_front_complete(waiter, 0);
}

int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
    return rdma_seterrno(
        vb_unless_injected_on(id->verbs, "rdma_accept", accept_request(id, conn_param)));
}

int rdma_reject(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len)
{
    return rdma_seterrno(vb_unless_injected(
        "rdma_reject", vb_cm_reject(vb_front_id(id)->core, false, private_data, private_data_len)));
}

int rdma_reject_ece(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len)
{
    return rdma_seterrno(vb_unless_injected(
        "rdma_reject", vb_cm_reject(vb_front_id(id)->core, true, private_data, private_data_len)));
}

int rdma_notify(struct rdma_cm_id *id, enum ibv_event_type event)
{
    return rdma_seterrno(
        vb_unless_injected("rdma_notify", vb_cm_notify(vb_front_id(id)->core, event)));
}

int rdma_disconnect(struct rdma_cm_id *id)
{
    struct rdma_cm_id *waiter = vb_front_id(id)->connected ? vb_front_waiter(id) : NULL;
    int error = vb_unless_injected("rdma_disconnect", vb_front_disconnect_qp(id));

    if (!error)
        error = vb_cm_disconnect(vb_front_id(id)->core);
    return rdma_seterrno(vb_front_complete(waiter, error));
}

/* The device has no options of its own to negotiate, but carries those of an external QP. */
int rdma_set_local_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
    if (!id || id->qp || !ece || ece->vendor_id == 0 || ece->comp_mask != 0)
        return rdma_seterrno(
            vb_refuse(EINVAL, "rdma_set_local_ece was refused: it needs an id without a queue "
                              "pair, and options with a vendor_id and a comp_mask of 0"));
    vb_front_id(id)->ece = *ece;
    return 0;
}

int rdma_get_remote_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
    if (!id || id->qp || !ece)
        return rdma_seterrno(vb_refuse(EINVAL,
                                       "rdma_get_remote_ece was refused: it needs an id without a "
                                       "queue pair, and a place for the options"));
    return rdma_seterrno(vb_cm_remote_ece(vb_front_id(id)->core, ece));
}
