/*
 * An RC queue pair on a tag-matching SRQ. Its send queue is the SRQ's, and hidden from the program.
 * Each rendezvous that has matched puts a READ there, and behind a fence the SEND that ends it.
 */
#include <endian.h>
#include <errno.h>
#include <stdlib.h>

#include "execute/tagging.h"
#include "qp/types/types.h"

#define DEPTH 32

/* One that has no room in the send queue yet. */
struct rendezvous {
    struct vb_node node;
    struct vb_rendezvous_header header;
    uint64_t wr_id;
    int count;
    struct ibv_sge sges[VB_MAX_TAG_SGE];
};

struct part {
    struct vb_tagging tagging;
    struct vb_list waiting;
    /* Requests start from here, so that the ACK of a rendezvous goes out before its answer. */
    struct vb_timer timer;
    struct vb_qp *qp;
};

static struct vb_executor *executor_of(struct vb_qp *qp)
{
    return &qp->receiver.responder.executor;
}

static void push(struct vb_qp *qp, const struct ibv_send_wr *wr)
{
    vb_observe(slot_needed, qp);

    struct vb_wqe *wqe = vb_sq_push(vb_qp_sq(qp), wr);

    vb_observe(wqe_posted, qp, wqe);
}

static void push_both(struct vb_qp *qp, struct rendezvous *next)
{
    const struct ibv_rvh *memory = &next->header.memory;
    struct ibv_sge header = {(uintptr_t)&next->header, sizeof(next->header)};

    next->header.tag.opcode = IBV_TMH_FIN;
    push(qp, &(struct ibv_send_wr){next->wr_id, NULL, next->sges, next->count, IBV_WR_RDMA_READ,
                                   .wr.rdma = {be64toh(memory->va), be32toh(memory->rkey)}});
    push(qp, &(struct ibv_send_wr){next->wr_id, NULL, &header, 1, IBV_WR_SEND,
                                   IBV_SEND_FENCE | IBV_SEND_INLINE});
}

static void start_waiting(struct vb_timer *timer)
{
    struct part *part = vb_container_of(timer, struct part, timer);
    struct vb_qp *qp = part->qp;
    const struct vb_send_queue *sq = vb_qp_sq(qp);

    vb_lock(&qp->qpc.lock);
    while (qp->qpc.state == IBV_QPS_RTS && sq->posted - sq->completed <= DEPTH - 2 &&
           !vb_list_is_empty(&part->waiting)) {
        struct rendezvous *next =
            vb_container_of(vb_list_take_first(&part->waiting), struct rendezvous, node);

        push_both(qp, next);
        free(next);
    }
    if (sq->sent != sq->posted)
        vb_requester_advance(&qp->sender.requester, true);
    vb_unlock(&qp->qpc.lock);
}

static void start_soon(struct part *part)
{
    if (!vb_list_is_empty(&part->waiting))
        vb_timer_start(&part->timer, 0);
}

static void fetch(struct vb_executor *executor, const struct vb_rendezvous_header *header,
                  const struct vb_recv_wqe *buffer)
{
    struct vb_qp *qp = vb_qp_with(executor->qpc);
    struct part *part = qp->part;
    struct rendezvous *made = malloc(sizeof(*made));
    uint32_t rest = be32toh(header->memory.len);

    if (!made) {
        vb_tagging_finish(executor, buffer->wr_id, 0, IBV_WC_FATAL_ERR);
        vb_qp_raise_event(&qp->qpc, IBV_EVENT_QP_FATAL);
        vb_qpc_explain(&qp->qpc, "there was no memory to keep track of %s", "a rendezvous");
        vb_qp_fail(qp, "a rendezvous failed");
        return;
    }
    *made = (struct rendezvous){.header = *header, .wr_id = buffer->wr_id};
    for (; rest; rest -= made->sges[made->count++].length) {
        made->sges[made->count] = buffer->sges[made->count];
        made->sges[made->count].length = VB_MIN(rest, buffer->sges[made->count].length);
    }
    vb_list_append(&part->waiting, &made->node);
    start_soon(part);
}

int vb_rendezvous_prepare(struct vb_qp *qp, const struct vb_qp_options *options)
{
    struct vb_send_queue *sq = vb_qp_sq(qp);

    if (qp->qpc.attr.cap.max_send_wr)
        return vb_refuse(EINVAL, "ibv_create_qp was refused: a tag-matching SRQ takes over the "
                                 "QP's send queue, so max_send_wr must be 0");

    struct part *part = qp->part = malloc(sizeof(*part));

    if (!part)
        return vb_refuse_memory("ibv_create_qp");
    *part = (struct part){.tagging.fetch = fetch, .timer.expire = start_waiting, .qp = qp};
    executor_of(qp)->tagging = &part->tagging;
    vb_sq_size(sq, &(struct ibv_qp_cap){.max_send_wr = DEPTH,
                                        .max_send_sge = VB_MAX_TAG_SGE,
                                        .max_inline_data = sizeof(struct vb_rendezvous_header)});
    sq->capacity = 0;
    sq->signals_all = false;
    return 0;
}

const char *vb_rendezvous_object(const struct vb_qp *qp, const struct ibv_send_wr *wr, bool built)
{
    return "the QP's send queue belongs to its tag-matching SRQ";
}

void vb_rendezvous_complete(struct vb_requester *requester, enum ibv_wc_status status)
{
    struct vb_qp *qp = vb_qp_with(requester->qpc);
    struct vb_send_queue *sq = &requester->sq;
    const struct vb_wqe *wqe = vb_sq_oldest(sq);

    vb_sq_retire(sq, 0, status ? 0 : (uint32_t)wqe->length);
    sq->polled = sq->signalled = sq->completed;
    /* The checker must let go of the buffer before the program hears that it is free. */
    vb_observe(slot_needed, qp);
    if (wqe->opcode == IBV_WR_RDMA_READ)
        vb_tagging_finish(executor_of(qp), wqe->wr_id, (uint32_t)wqe->length, status);
    else if (status && status != IBV_WC_WR_FLUSH_ERR)
        vb_qp_raise_event(&qp->qpc, IBV_EVENT_QP_FATAL);
    start_soon(qp->part);
}

static void flush(struct vb_qp *qp)
{
    struct vb_requester *requester = &qp->sender.requester;
    struct vb_send_queue *sq = &requester->sq;
    struct part *part = qp->part;

    vb_requester_stop(requester);
    while (sq->completed != sq->posted) {
        if (vb_sq_oldest(sq)->opcode == IBV_WR_RDMA_READ)
            vb_qpc_explain_flush(&qp->qpc, vb_sq_oldest(sq)->wr_id);
        vb_rendezvous_complete(requester, IBV_WC_WR_FLUSH_ERR);
    }
    sq->sent = sq->posted;
    for (struct vb_node *node; (node = vb_list_take_first(&part->waiting));) {
        struct rendezvous *dropped = vb_container_of(node, struct rendezvous, node);

        vb_qpc_explain_flush(&qp->qpc, dropped->wr_id);
        vb_tagging_finish(executor_of(qp), dropped->wr_id, 0, IBV_WC_WR_FLUSH_ERR);
        free(dropped);
    }
}

/* A reset drops a rendezvous as it drops any request, without a completion. */
static void drop(struct part *part)
{
    for (struct vb_node *node; (node = vb_list_take_first(&part->waiting));)
        free(vb_container_of(node, struct rendezvous, node));
    vb_timer_cancel(&part->timer);
}

void vb_rendezvous_enter(struct vb_qp *qp, enum ibv_qp_state from)
{
    enum ibv_qp_state state = qp->qpc.state;

    if (state == IBV_QPS_ERR || state == IBV_QPS_RESET)
        vb_tagging_abandon(executor_of(qp));
    if (state == IBV_QPS_ERR)
        flush(qp);
    else if (state == IBV_QPS_RESET)
        drop(qp->part);
    else
        start_soon(qp->part);
}
