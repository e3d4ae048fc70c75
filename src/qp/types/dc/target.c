/* A DCT: a responder for each connection to it. Both its lock and the progress lock guard those. */
#include <inttypes.h>
#include <stdlib.h>

#include "adapter/counters.h"
#include "qp/types/dc/dc.h"

#define BUCKETS 256

struct connection {
    struct vb_receiver receiver;
    _Atomic uint32_t psn;
    uint64_t access_key; /* that it was offered */
    struct vb_node node;
    struct vb_path_user initiator;
};

struct dct {
    uint64_t access_key;
    uint32_t count;
    struct vb_list buckets[BUCKETS];
};

static struct dct *dct_of(const struct vb_qpc *qpc)
{
    return vb_qp_with(qpc)->part;
}

static int prepare(struct vb_qp *qp, const struct vb_qp_options *options)
{
    struct dct *dct = qp->part = calloc(1, sizeof(*dct));

    if (!dct)
        return vb_refuse_memory("mlx5dv_create_qp");
    dct->access_key = options->access_key;
    return 0;
}

static struct connection *connection_at(struct vb_node *node)
{
    return vb_container_of(node, struct connection, node);
}

static struct vb_list *bucket_for(struct dct *dct, uint32_t source, uint32_t connection)
{
    return &dct->buckets[(source ^ source >> VB_BLOCK_BITS ^ connection << 4) % BUCKETS];
}

/* The path tells apart the queue pairs of different hosts, which may have one number. */
static struct connection *find(struct dct *dct, const struct vb_arrival *arrival)
{
    const struct vb_frame *frame = arrival->frame;

    vb_list_each (node, bucket_for(dct, frame->source, frame->srq)) {
        struct connection *connection = connection_at(node);
        const struct vb_responder *responder = &connection->receiver.responder;

        if (connection->initiator.path == arrival->path && responder->peer == frame->source &&
            responder->connection == frame->srq)
            return connection;
    }
    return NULL;
}

static void drop(struct connection *connection)
{
    struct vb_responder *responder = &connection->receiver.responder;
    struct vb_qpc *qpc = responder->executor.qpc;

    /* The receive has left the SRQ, so only a completion can give it back to the program. */
    if (responder->executor.holds_receive) {
        vb_explain("QP %#x: a receive was aborted, since QP %#x broke off the message for it",
                   qpc->number, responder->peer);
        vb_executor_abort_receive(&responder->executor, IBV_WC_REM_ABORT_ERR);
    }
    vb_list_remove(bucket_for(dct_of(qpc), responder->peer, responder->connection),
                   &connection->node);
    dct_of(qpc)->count--;
    vb_responder_close(responder);
    vb_path_use(&connection->initiator, NULL);
    free(connection);
}

static void lose_initiator(struct vb_path_user *user, const char *loss)
{
    struct connection *connection = vb_container_of(user, struct connection, initiator);
    struct vb_qpc *qpc = connection->receiver.responder.executor.qpc;

    vb_lock(&qpc->lock);
    drop(connection);
    vb_unlock(&qpc->lock);
}

static struct connection *add(struct vb_qpc *qpc, const struct vb_arrival *connect)
{
    const struct vb_responder *own = &vb_qp_with(qpc)->receiver.responder;
    const struct vb_frame *frame = connect->frame;
    struct dct *dct = dct_of(qpc);
    struct connection *made = dct->count < VB_MAX_DC_CONNECTIONS ? calloc(1, sizeof(*made)) : NULL;

    if (!made)
        return NULL;
    made->receiver.responder = (struct vb_responder){
        .executor = {.qpc = qpc, .srq = own->executor.srq, .cq = own->executor.cq},
        .ops = own->ops,
        .psn = &made->psn,
        .connection = frame->srq,
        .origin = own->origin,
        .was_contacted = true,
    };
    vb_responder_open(&made->receiver.responder, own->wire,
                      (struct vb_introduction){frame->source});
    made->initiator.lose = lose_initiator;
    vb_path_use(&made->initiator, connect->path);
    vb_list_append(bucket_for(dct, frame->source, frame->srq), &made->node);
    dct->count++;
    vb_count(qpc->port, VB_COUNT_DC_CONNECTS, 1);
    return made;
}

/* A connection that cannot be made is not answered: the request that follows it is refused. */
static void hear(struct vb_qpc *qpc, const struct vb_arrival *arrival)
{
    struct connection *connection = find(dct_of(qpc), arrival);

    if (arrival->frame->kind == VB_FRAME_DISCONNECT) {
        if (connection)
            drop(connection);
        return;
    }
    if (!vb_qpc_responds(qpc) || vb_qpc_is_offline(qpc) ||
        arrival->length != sizeof(connection->access_key) ||
        (!connection && !(connection = add(qpc, arrival))))
        return;
    memcpy(&connection->access_key, arrival->payload, sizeof(connection->access_key));
    connection->receiver.responder.executor.common.slid = arrival->frame->slid;
    connection->receiver.responder.executor.common.sl = arrival->frame->sl;
}

/* A DCT changes its state only under the progress lock. */
static struct vb_responder *find_responder(struct vb_qpc *qpc, const struct vb_arrival *request,
                                           char why[VB_SENTENCE_MAX])
{
    /* Its own refuses these, as that of any queue pair does. */
    if (!vb_qpc_responds(qpc) || vb_qpc_is_offline(qpc) || request->frame->transport != VB_DCI)
        return &vb_qp_with(qpc)->receiver.responder;

    struct connection *connection = find(dct_of(qpc), request);

    if (connection)
        return &connection->receiver.responder;
    vb_because(why, "QP %#x has taken no connection from QP %#x: it has %u, and can have %u",
               qpc->number, request->frame->source, dct_of(qpc)->count, VB_MAX_DC_CONNECTIONS);
    return NULL;
}

static enum vb_syndrome check_access_key(struct vb_job *job, bool is_first_piece)
{
    const struct connection *connection =
        vb_container_of(job->executor, struct connection, receiver.responder.executor);
    const struct vb_qpc *qpc = job->executor->qpc;

    if (connection->access_key == dct_of(qpc)->access_key)
        return VB_ACK;
    vb_count(qpc->port, VB_COUNT_DC_KEY_VIOLATIONS, is_first_piece);
    return vb_job_refuse(job, VB_NAK_REMOTE_ACCESS, "%#" PRIx64 " is not the access key of DCT %#x",
                         connection->access_key, qpc->number);
}

static void drop_all(struct dct *dct)
{
    for (uint32_t i = 0; i < BUCKETS && dct->count; i++) {
        vb_list_each (node, &dct->buckets[i])
            drop(connection_at(node));
    }
}

/* As on adapters, the program learns its number only at RTR. It has no peer of its own. */
static void enter(struct vb_qp *qp, enum ibv_qp_state from)
{
    if (qp->qpc.state == IBV_QPS_RESET) {
        drop_all(qp->part);
        qp->public.qp.qp_num = 0;
    } else if (qp->qpc.state == IBV_QPS_RTR) {
        qp->qpc.attr.max_dest_rd_atomic = VB_MAX_RD_ATOMIC;
        qp->receiver.responder.origin.whereabouts = VB_ANYWHERE;
        qp->receiver.responder.was_contacted = true;
        qp->public.qp.qp_num = qp->qpc.number;
    }
}

static bool offer(const struct vb_qp *qp, enum vb_closure closure, struct vb_terms *terms)
{
    terms->access_key = dct_of(&qp->qpc)->access_key;
    return closure != VB_ALL_CLOSED;
}

/* It stays in RTR until it is destroyed. */
static bool only_goes_up_to_rtr(enum ibv_qp_state from, enum ibv_qp_state to)
{
    return to == from + 1 && to <= IBV_QPS_RTR;
}

const struct vb_qp_type vb_dct = {
    .transport =
        {
            .qpc = {vb_qp_raise_event},
            .transport = VB_DCT,
            .partner = VB_DCI,
            .served_opcodes = VB_RELIABLE_OPCODES,
            .is_reliable = true,
            .announces_psns = true,
            .advance = vb_sender_advance,
            .find_responder = find_responder,
            .admit = check_access_key,
            .hear = hear,
        },
    .verbs_type = IBV_QPT_DRIVER,
    .has_receives = true,
    .needs_srq = true,
    .rules =
        {
            .masks =
                {
                    [VB_RESET_TO_INIT] = {VB_QP_PLACE | IBV_QP_ACCESS_FLAGS},
                    [VB_INIT_TO_RTR] = {IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER},
                },
            .allows = only_goes_up_to_rtr,
        },
    .prepare = prepare,
    .enter = enter,
    .offer = offer,
};
