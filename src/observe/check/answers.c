/*
 * What the program may have heard from the peer of each connection.
 *
 * Programs take an answer as proof that their message has gone, which is sound on any adapter. A
 * receive counts once it is polled. An access to memory counts as it comes, since a program can
 * watch its memory.
 */
#include "memory/guard.h"
#include "observe/check/check.h"
#include "wire/roce/opcodes.h"

/* For a peer that has lost its core in the middle of a write. */
#define PATIENCE_WITH_WRITER (100 * VB_MILLISECOND)

/* XRC and DC send on one queue pair and receive on another, and nothing says which go together. */
static _Atomic uint64_t heard_one_way;

/* `qp` may be NULL, for a number that is another process's. */
static _Atomic uint64_t *count_of(const struct vb_qp *qp)
{
    bool is_two_way =
        qp && qp->audit && qp->type->transport.partner == qp->type->transport.transport;

    return is_two_way ? &qp->audit->heard : &heard_one_way;
}

/* A direct access leaves no trace here but the PSN. Holds the queue pair's lock. */
static void notice_direct_access(const struct vb_qp *qp)
{
    struct vb_audit *audit = qp->audit;
    uint32_t psn = vb_load_acquire(qp->receiver.responder.psn);

    if (psn == audit->psn_before_frame)
        return;
    if (psn != audit->psn_after_frame)
        audit->heard++;
    audit->psn_before_frame = audit->psn_after_frame = psn;
}

uint64_t vb_check_heard(const struct vb_qp *qp)
{
    if (vb_check_goes_direct(qp))
        notice_direct_access(qp);
    return *count_of(qp);
}

/* A peer moves the PSN only after its bytes have landed. */
void vb_check_await_answer(const struct vb_qp *qp)
{
    if (vb_check_goes_direct(qp))
        vb_guards_wait(VB_TOKEN_QUEUE_PAIR, qp->qpc.number, PATIENCE_WITH_WRITER, "the checker");
}

/* A program that has both ends of a connection also learns that its own message has arrived. */
void vb_check_hear_receive(const struct vb_qp *qp, const struct ibv_wc *wc)
{
    const struct vb_qp *sender = NULL;

    ++*count_of(qp);
    if (qp && (qp->type->transport.is_datagram || qp->type->transport.transport == VB_SRD))
        sender = vb_qp_find(wc->src_qp);
    else if (qp && qp->type->transport.has_one_peer)
        sender = vb_qp_find(qp->receiver.responder.peer);
    if (sender)
        ++*count_of(sender);
}

void vb_check_hear_frame(const struct vb_frame *arriving)
{
    struct vb_qp *qp = arriving->kind == VB_FRAME_REQUEST && arriving->code < VB_WR_COUNT
                           ? vb_qp_find(arriving->target)
                           : NULL;

    if (qp && vb_operations[arriving->code].right && arriving->source != arriving->target)
        ++*count_of(qp);
    if (!qp || !qp->audit || !vb_check_goes_direct(qp))
        return;
    vb_lock(&qp->qpc.lock);
    notice_direct_access(qp);
    qp->audit->psn_after_frame =
        vb_psn_add(arriving->psn, vb_packets(arriving->length, arriving->mtu));
    vb_unlock(&qp->qpc.lock);
}

void vb_check_hear_packet(const struct vb_packet *arriving)
{
    const struct vb_qp *qp = vb_qp_find(arriving->target_qp);

    if (qp && !(vb_opcode_traits(arriving->opcode) & VB_IS_REPLY) &&
        arriving->opcode != VB_OP_CNP && vb_operations[vb_roce_work_of(arriving->opcode)].right)
        ++*count_of(qp);
}
