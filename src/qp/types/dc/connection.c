/* One of a DCI's connections: turning from target to target, and connecting to them. */
#include "adapter/counters.h"
#include "qp/clients.h"
#include "qp/types/dc/initiator.h"

void vb_dc_count_overlap(struct vb_requester *requester)
{
    const struct vb_dci *dci = vb_dci_of(requester->qpc);
    bool overlaps = false;

    for (uint32_t i = 0; i < dci->connection_count && !overlaps; i++)
        overlaps = i != requester->connection &&
                   vb_requester_is_busy(&dci->connections[i].sender.requester);
    vb_count(requester->qpc->port, VB_COUNT_STREAM_OVERLAPS, overlaps);
}

void vb_dc_connect(struct vb_requester *requester)
{
    struct vb_dc_connection *connection = vb_dc_connection_of(requester);
    const uint64_t *access_key = &connection->sender.direct.access_key;

    /* Again after a NAK, since the target may not have been ready for the last one. */
    if (connection->has_responder && connection->attempt == requester->attempt)
        return;
    vb_client_announce(requester, VB_FRAME_CONNECT, access_key, sizeof(*access_key));
    connection->has_responder = true;
    connection->attempt = requester->attempt;
}

void vb_dc_disconnect(struct vb_dc_connection *connection)
{
    if (connection->has_responder)
        vb_client_announce(&connection->sender.requester, VB_FRAME_DISCONNECT, NULL, 0);
    connection->has_responder = false;
}

/* The DCI's own requester never has a path. */
void vb_dc_reroute(struct vb_requester *requester)
{
    vb_dc_connection_of(requester)->has_responder = false;
    vb_sender_reroute(requester);
}

static bool leads_to(const struct vb_sender *sender, const struct vb_wqe *wqe)
{
    const struct ibv_ah_attr *now = &sender->requester.peer.address;
    const struct ibv_ah_attr *next = &wqe->destination.address;

    return sender->requester.peer.qp_number == wqe->destination.qp_number &&
           sender->direct.access_key == wqe->access_key && now->dlid == next->dlid &&
           now->sl == next->sl && now->is_global == next->is_global &&
           (!now->is_global || (now->grh.sgid_index == next->grh.sgid_index &&
                                !memcmp(&now->grh.dgid, &next->grh.dgid, sizeof(now->grh.dgid))));
}

static void turn_to(struct vb_dc_connection *connection, const struct vb_wqe *wqe)
{
    struct vb_requester *requester = &connection->sender.requester;
    struct vb_destination *peer = &requester->peer;

    vb_dc_disconnect(connection);
    *peer = wqe->destination;
    if (vb_address_is_multicast(&peer->address))
        peer->route.host = NULL;
    vb_requester_set_path(
        requester, peer->route.host ? vb_path_to_qp(peer->route.host, peer->qp_number) : NULL);
    vb_direct_close(&connection->sender.direct);
    connection->sender.direct.access_key = wqe->access_key;
    requester->loss[0] = '\0';
    vb_requester_spend_loss(requester);
    requester->wire->renew(requester);
    vb_count(requester->qpc->port, VB_COUNT_DC_TURNS, 1);
}

enum vb_step vb_dc_aim(struct vb_sender *sender, const struct vb_wqe *wqe, bool has_progress_lock)
{
    struct vb_requester *requester = &sender->requester;
    struct vb_dc_connection *connection = vb_dc_connection_of(requester);
    bool stays = leads_to(sender, wqe);

    /* What follows a failed request may have been executed, so it must be of the same stream. */
    if (vb_requester_is_busy(requester))
        return stays && connection->stream == wqe->stream ? VB_GO_ON : VB_WAIT;
    connection->stream = wqe->stream;
    requester->sequence = VB_TO_ANNOUNCE;
    if (!stays)
        turn_to(connection, wqe);
    vb_traffic_aim(requester->sq.stats, requester->qpc->port, requester->peer.route.far_tag);
    /* A process that this one has met already can take the request on a direct route. */
    if (requester->path || requester->peer.route.host != &vb_this_host ||
        vb_requester_will_lose_try(requester))
        return VB_GO_ON;
    if (has_progress_lock)
        vb_requester_find_path(requester);
    return has_progress_lock ? VB_GO_ON : VB_NEED_PROGRESS_LOCK;
}

void vb_dc_complete(struct vb_requester *requester, enum ibv_wc_status status)
{
    *vb_dci_status(requester->qpc, vb_sq_oldest(&requester->sq)) = (uint8_t)status;
    requester->sq.completed++;
}

/* What else fails is decided when the request's turn to complete has come. */
void vb_dc_halt(struct vb_requester *requester, const char *cause)
{
    requester->pause = VB_HALTED;
    vb_dc_disconnect(vb_dc_connection_of(requester));
}

void vb_dc_recover(struct vb_dc_connection *connection, uint16_t stream)
{
    struct vb_requester *requester = &connection->sender.requester;
    struct vb_send_queue *sq = &requester->sq;
    uint32_t kept = sq->completed;

    for (uint32_t i = sq->completed; i != sq->posted; i++) {
        const struct vb_wqe *wqe = vb_sq_at(sq, i);

        if (wqe->stream == stream)
            *vb_dci_status(requester->qpc, wqe) = IBV_WC_WR_FLUSH_ERR;
        else
            *vb_sq_at(sq, kept++) = *wqe;
    }
    sq->posted = kept;
    requester->pause = VB_NOT_PAUSED;
    requester->wire->renew(requester);
    /* Pieces of the failed request may still be on their way. */
    requester->course = VB_GOING_BACK;
}
