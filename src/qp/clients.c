#include "qp/clients.h"

#include <stdlib.h>

#include "adapter/counters.h"

void vb_client_announce(const struct vb_requester *requester, enum vb_frame_kind kind,
                        const void *payload, uint32_t length)
{
    struct vb_frame frame = {
        .kind = kind,
        .target = requester->peer.qp_number,
        .source = requester->qpc->number,
        .srq = requester->connection,
        .slid = requester->qpc->port->lid,
        .sl = requester->peer.address.sl,
    };

    vb_frame_send(requester->path, &frame, payload, length);
}

static struct vb_client *client_at(struct vb_node *node)
{
    return vb_container_of(node, struct vb_client, node);
}

static struct vb_list *bucket_for(struct vb_clients *table, uint32_t source, uint32_t connection)
{
    return &table->buckets[(source ^ vb_block_of(source) ^ connection << 4) % VB_CLIENT_BUCKETS];
}

/* The path tells apart the queue pairs of different hosts, which may have one number. */
static struct vb_client *find(struct vb_clients *table, const struct vb_arrival *arrival)
{
    const struct vb_frame *frame = arrival->frame;

    vb_list_each (node, bucket_for(table, frame->source, frame->srq)) {
        struct vb_client *client = client_at(node);
        const struct vb_responder *responder = &client->receiver.responder;

        if (client->requester.path == arrival->path && responder->peer == frame->source &&
            responder->connection == frame->srq)
            return client;
    }
    return NULL;
}

static void drop(struct vb_client *client)
{
    struct vb_responder *responder = &client->receiver.responder;

    /* The receive has left its queue, so only a completion can give it back to the program. */
    if (responder->executor.holds_receive) {
        vb_explain("QP %#x: a receive was aborted, since QP %#x broke off the message for it",
                   responder->executor.qpc->number, responder->peer);
        vb_executor_abort_receive(&responder->executor, IBV_WC_REM_ABORT_ERR);
    }
    vb_list_remove(bucket_for(client->table, responder->peer, responder->connection),
                   &client->node);
    client->table->count--;
    vb_responder_close(responder);
    vb_path_use(&client->requester, NULL);
    free(client);
}

static void lose_requester(struct vb_path_user *user, const char *loss)
{
    struct vb_client *client = vb_container_of(user, struct vb_client, requester);
    struct vb_qpc *qpc = client->receiver.responder.executor.qpc;

    vb_lock(&qpc->lock);
    drop(client);
    vb_unlock(&qpc->lock);
}

static struct vb_client *add(struct vb_clients *table, struct vb_qpc *qpc,
                             const struct vb_arrival *connect)
{
    const struct vb_responder *own = &vb_qp_with(qpc)->receiver.responder;
    const struct vb_frame *frame = connect->frame;
    struct vb_client *made = table->count < VB_MAX_CLIENTS ? calloc(1, table->size) : NULL;

    if (!made)
        return NULL;
    made->receiver.responder = (struct vb_responder){
        .executor = {.qpc = qpc,
                     .srq = own->executor.srq,
                     .cq = own->executor.cq,
                     .write_notice = own->executor.write_notice},
        .ops = own->ops,
        .psn = &made->psn,
        .connection = frame->srq,
        .origin = own->origin,
        .was_contacted = true,
    };
    vb_responder_open(&made->receiver.responder, own->wire,
                      (struct vb_introduction){frame->source});
    if (!own->executor.srq)
        made->receiver.responder.executor.lane = own->executor.lane;
    made->table = table;
    made->requester.lose = lose_requester;
    vb_path_use(&made->requester, connect->path);
    vb_list_append(bucket_for(table, frame->source, frame->srq), &made->node);
    table->count++;
    vb_count(qpc->port, VB_COUNT_DC_CONNECTS, own->ops->transport == VB_DCT);
    return made;
}

struct vb_client *vb_clients_hear(struct vb_clients *table, struct vb_qpc *qpc,
                                  const struct vb_arrival *arrival, uint32_t length)
{
    struct vb_client *client = find(table, arrival);

    if (arrival->frame->kind == VB_FRAME_DISCONNECT) {
        if (client)
            drop(client);
        return NULL;
    }
    if (!vb_qpc_responds(qpc) || vb_qpc_is_offline(qpc) || arrival->length != length)
        return NULL;
    return client ?: add(table, qpc, arrival);
}

struct vb_responder *vb_clients_find(struct vb_clients *table, struct vb_qpc *qpc,
                                     const struct vb_arrival *request, char why[VB_SENTENCE_MAX])
{
    struct vb_responder *own = &vb_qp_with(qpc)->receiver.responder;
    bool is_partner = request->frame->transport == own->ops->partner;
    struct vb_client *client = is_partner ? find(table, request) : NULL;

    if (client)
        return &client->receiver.responder;
    vb_lock(&qpc->lock);

    bool is_open = is_partner && vb_qpc_responds(qpc) && !vb_qpc_is_offline(qpc);

    vb_unlock(&qpc->lock);
    /* Its own refuses these, as that of any queue pair does. */
    if (!is_open)
        return own;
    vb_because(why, "QP %#x has taken no connection from QP %#x: it has %u, and can have %u",
               qpc->number, request->frame->source, table->count, VB_MAX_CLIENTS);
    return NULL;
}

void vb_clients_resume(struct vb_clients *table)
{
    for (uint32_t i = 0; i < VB_CLIENT_BUCKETS; i++) {
        vb_list_each (node, &table->buckets[i])
            vb_frames_resume(&client_at(node)->receiver.responder);
    }
}

void vb_clients_drop(struct vb_clients *table)
{
    for (uint32_t i = 0; i < VB_CLIENT_BUCKETS && table->count; i++) {
        vb_list_each (node, &table->buckets[i])
            drop(client_at(node));
    }
}
