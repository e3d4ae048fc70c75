/* A DCT, which serves any initiator that has its key. */
#include <inttypes.h>
#include <stdlib.h>

#include "adapter/counters.h"
#include "qp/clients.h"
#include "qp/types/dc/dc.h"

struct connection {
    struct vb_client client;
    uint64_t access_key; /* that it was offered */
};

struct dct {
    uint64_t access_key;
    struct vb_clients connections;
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
    dct->connections.size = sizeof(struct connection);
    return 0;
}

static void hear(struct vb_qpc *qpc, const struct vb_arrival *arrival)
{
    struct vb_client *client =
        vb_clients_hear(&dct_of(qpc)->connections, qpc, arrival, sizeof(uint64_t));

    if (!client)
        return;
    memcpy(&vb_container_of(client, struct connection, client)->access_key, arrival->payload,
           sizeof(uint64_t));
    client->receiver.responder.executor.common.slid = arrival->frame->slid;
    client->receiver.responder.executor.common.sl = arrival->frame->sl;
}

static struct vb_responder *find_responder(struct vb_qpc *qpc, const struct vb_arrival *request,
                                           char why[VB_SENTENCE_MAX])
{
    return vb_clients_find(&dct_of(qpc)->connections, qpc, request, why);
}

static enum vb_syndrome check_access_key(struct vb_job *job, bool is_first_piece)
{
    const struct connection *connection =
        vb_container_of(vb_client_of(job->executor), struct connection, client);
    const struct vb_qpc *qpc = job->executor->qpc;

    if (connection->access_key == dct_of(qpc)->access_key)
        return VB_ACK;
    vb_count(qpc->port, VB_COUNT_DC_KEY_VIOLATIONS, is_first_piece);
    return vb_job_refuse(job, VB_NAK_REMOTE_ACCESS, "%#" PRIx64 " is not the access key of DCT %#x",
                         connection->access_key, qpc->number);
}

/* As on adapters, the program learns its number only at RTR. It has no peer of its own. */
static void enter(struct vb_qp *qp, enum ibv_qp_state from)
{
    if (qp->qpc.state == IBV_QPS_RESET) {
        vb_clients_drop(&dct_of(&qp->qpc)->connections);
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
