/* An SRD queue pair's connections: finding one for a request, and leading it to its destination. */
#include <inttypes.h>
#include <stdlib.h>

#include "adapter/address_numbers.h"
#include "base/random.h"
#include "qp/types/srd/internal.h"

/* With this many, one that is idle is turned to a new destination before another is made. */
#define CONNECTIONS_KEPT 1024
#define FIRST_DEPTH 8
#define DEEPEST_AT_REST 256

static bool takes_receive(const struct vb_wqe *wqe)
{
    return vb_wqe_traits(wqe) & VB_TAKES_RECEIVE;
}

static uint64_t key_of(const struct vb_wqe *wqe)
{
    const struct vb_destination *to = &wqe->destination;

    return vb_mix(to->address.grh.dgid.global.interface_id,
                  wqe->access_key << 32 | to->qp_number << 1 | takes_receive(wqe));
}

static bool leads_to(const struct vb_srd_connection *connection, const struct vb_wqe *wqe)
{
    const struct vb_destination *now = &connection->sender.requester.peer;
    const struct vb_destination *next = &wqe->destination;

    return now->qp_number == next->qp_number && now->route.port == next->route.port &&
           connection->sender.direct.access_key == wqe->access_key &&
           connection->is_for_receives == takes_receive(wqe) &&
           !memcmp(&now->address.grh.dgid, &next->address.grh.dgid, sizeof(union ibv_gid));
}

static struct vb_srd_connection *find(struct vb_srd *srd, const struct vb_wqe *wqe)
{
    vb_list_each (node, vb_index_bucket(&srd->by_destination, key_of(wqe))) {
        struct vb_srd_connection *connection =
            vb_container_of(node, struct vb_srd_connection, entry.node);

        if (leads_to(connection, wqe))
            return connection;
    }
    return NULL;
}

struct vb_requester *vb_srd_find_requester(struct vb_qpc *qpc, uint32_t connection)
{
    struct vb_srd_connection *found = vb_table_get(&vb_srd_of(qpc)->connections, connection);

    return found ? &found->sender.requester : NULL;
}

void vb_srd_connect(struct vb_requester *requester)
{
    struct vb_srd_connection *connection = vb_srd_connection_of(requester);

    /* Again after a NAK, since the destination may not have been ready for the last one. */
    if (connection->has_responder && connection->attempt == requester->attempt)
        return;

    struct vb_srd_hello hello = {vb_port_gid_value(requester->qpc->port, 0),
                                 (uint32_t)connection->sender.direct.access_key,
                                 vb_srd_of(requester->qpc)->takes_unsolicited_writes};

    vb_client_announce(requester, VB_FRAME_CONNECT, &hello, sizeof(hello));
    connection->has_responder = true;
    connection->attempt = requester->attempt;
}

static void disconnect(struct vb_srd_connection *connection)
{
    if (connection->has_responder)
        vb_client_announce(&connection->sender.requester, VB_FRAME_DISCONNECT, NULL, 0);
    connection->has_responder = false;
}

/* The queue pair's own requester never has a path. */
void vb_srd_reroute(struct vb_requester *requester)
{
    vb_srd_connection_of(requester)->has_responder = false;
    vb_sender_reroute(requester);
}

/* NULL if there is no memory. Holds the progress lock too. */
static struct vb_srd_connection *make(struct vb_qp *qp)
{
    static uint64_t made_count;
    struct vb_srd_connection *made =
        aligned_alloc(_Alignof(struct vb_srd_connection), sizeof(*made));
    uint32_t number;

    if (!made || vb_table_add(&vb_srd_of(&qp->qpc)->connections, made, &number)) {
        free(made);
        return NULL;
    }
    memset(made, 0, sizeof(*made));
    made->sender.direct.own_cursor = &made->cursor;
    made->sender.direct.is_allowed = qp->closure != VB_ALL_CLOSED;
    made->sender.requester = (struct vb_requester){
        .sq = {.stride = sizeof(struct vb_wqe), .stats = qp->qpc.stats},
        /* Apart from those of a connection that had its number before a reset. */
        .psn = vb_mix(0, made_count++) & VB_PSN_MASK,
        .qpc = &qp->qpc,
        .ops = &vb_srd.transport,
        .connection = number,
    };
    vb_requester_open(&made->sender.requester, qp->sender.requester.wire);
    return made;
}

static void turn_to(struct vb_srd *srd, struct vb_srd_connection *connection,
                    const struct vb_wqe *wqe)
{
    struct vb_requester *requester = &connection->sender.requester;

    disconnect(connection);
    if (connection->entry.node.linked)
        vb_index_remove(&srd->by_destination, &connection->entry);
    vb_index_add(&srd->by_destination, &connection->entry, key_of(wqe));
    requester->peer = wqe->destination;
    vb_requester_set_path(requester,
                          vb_path_to_qp(requester->peer.route.host, requester->peer.qp_number));
    vb_direct_close(&connection->sender.direct);
    connection->sender.direct.access_key = wqe->access_key;
    connection->is_for_receives = takes_receive(wqe);
    connection->has_been_answered = false;
    requester->loss[0] = '\0';
    requester->found_nobody = false;
    vb_requester_spend_loss(requester);
    requester->wire->renew(requester);
}

static bool make_room(struct vb_send_queue *queue)
{
    struct vb_send_queue grown = *queue;

    if (queue->posted - queue->completed < queue->depth)
        return true;
    grown.depth = VB_MAX(2 * queue->depth, FIRST_DEPTH);
    grown.slots = malloc((size_t)grown.depth * grown.stride);
    if (!grown.slots)
        return false;
    for (uint32_t i = queue->completed; i != queue->posted; i++)
        *vb_sq_at(&grown, i) = *vb_sq_at(queue, i);
    free(queue->slots);
    queue->slots = grown.slots;
    queue->depth = grown.depth;
    return true;
}

enum vb_step vb_srd_deal(struct vb_qp *qp, struct vb_wqe *wqe, bool has_progress_lock)
{
    struct vb_srd *srd = qp->part;
    struct vb_srd_connection *connection = find(srd, wqe);

    if (vb_unlikely(!connection)) {
        if (srd->idle.first && vb_table_count(&srd->connections) >= CONNECTIONS_KEPT)
            connection = vb_container_of(srd->idle.first, struct vb_srd_connection, idle);
        else if (!has_progress_lock)
            return VB_NEED_PROGRESS_LOCK;
        else
            connection = make(qp);
        if (connection)
            turn_to(srd, connection, wqe);
    }
    if (vb_unlikely(!connection || !make_room(&connection->sender.requester.sq))) {
        vb_qp_raise_event(&qp->qpc, IBV_EVENT_QP_FATAL);
        vb_qp_fail(qp, "there was no memory to keep track of a request");
        return VB_WAIT;
    }

    struct vb_requester *requester = &connection->sender.requester;

    *vb_sq_at(&requester->sq, requester->sq.posted) = *wqe;
    wqe->stream = (uint16_t)requester->connection;
    wqe->psn = requester->sq.posted++;
    vb_list_remove(&srd->idle, &connection->idle);
    if (!connection->due.linked)
        vb_list_append(&srd->due, &connection->due);
    return VB_GO_ON;
}

void vb_srd_rest(struct vb_srd_connection *connection)
{
    struct vb_requester *requester = &connection->sender.requester;

    if (!connection->idle.linked)
        vb_list_append(&vb_srd_of(requester->qpc)->idle, &connection->idle);
    if (vb_unlikely(requester->sq.depth > DEEPEST_AT_REST)) {
        free(requester->sq.slots);
        requester->sq.slots = NULL;
        requester->sq.depth = 0;
    }
}

void vb_srd_stop_connections(struct vb_srd *srd)
{
    for (uint32_t i = 0; i < srd->connections.end; i++) {
        struct vb_srd_connection *connection = vb_table_get(&srd->connections, i);
        struct vb_requester *requester = &connection->sender.requester;

        vb_requester_stop(requester);
        disconnect(connection);
        requester->sq.posted = requester->sq.completed;
    }
}

void vb_srd_free_connections(struct vb_srd *srd)
{
    vb_srd_stop_connections(srd);
    for (uint32_t i = 0; i < srd->connections.end; i++) {
        struct vb_srd_connection *connection = vb_table_get(&srd->connections, i);

        vb_requester_close(&connection->sender.requester);
        free(connection->sender.requester.sq.slots);
        free(connection);
    }
    vb_table_free(&srd->connections);
    vb_index_free(&srd->by_destination);
    srd->idle = srd->due = (struct vb_list){0};
}

/* Gives IBV_WC_SUCCESS, or a status with a clause. */
static enum ibv_wc_status check(const struct vb_requester *requester, const struct vb_wqe *wqe,
                                char why[VB_SENTENCE_MAX])
{
    const union ibv_gid *gid = &wqe->destination.address.grh.dgid;
    uint32_t most = vb_port_datagram_room(requester->qpc->port);

    if (!vb_operations[wqe->opcode].right && wqe->length > most) {
        vb_because(why, "it has %" PRIu64 " bytes, and a message at most %u (max_msg_sz)",
                   wqe->length, most);
        return IBV_WC_LOC_LEN_ERR;
    }
    if (vb_ahn_find(requester->qpc->domain, gid) != VB_NO_AHN)
        return IBV_WC_SUCCESS;
    vb_because(why, "its address handle, for GID %s, has been destroyed or is of another PD",
               vb_gid_text(gid));
    return IBV_WC_WR_FLUSH_ERR;
}

enum vb_step vb_srd_aim(struct vb_sender *sender, const struct vb_wqe *wqe, bool has_progress_lock)
{
    struct vb_requester *requester = &sender->requester;
    char why[VB_SENTENCE_MAX];
    enum ibv_wc_status status = check(requester, wqe, why);

    if (vb_unlikely(status))
        return vb_requester_fail_in_turn(requester, status, why);
    if (vb_requester_is_busy(requester))
        return VB_GO_ON;
    if (vb_unlikely(requester->course == VB_IN_DOUBT))
        return vb_requester_fail_in_turn(requester, IBV_WC_REM_ABORT_ERR, requester->obstacle);
    requester->sequence = VB_TO_ANNOUNCE;
    vb_traffic_aim(requester->sq.stats, requester->qpc->port, requester->peer.route.far_tag);
    /* A process that this one has met already can take the request on a direct route. */
    if (!requester->path && requester->peer.route.host == &vb_this_host) {
        if (!has_progress_lock)
            return VB_NEED_PROGRESS_LOCK;
        vb_requester_find_path(requester);
    }
    if (vb_unlikely(requester->found_nobody))
        return vb_requester_fail_in_turn(requester, IBV_WC_REM_INV_RD_REQ_ERR, requester->obstacle);
    return VB_GO_ON;
}
