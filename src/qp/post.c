/* What is refused at once, what is finished at once, and what is kept for later. */
#include "qp/post.h"

#include <errno.h>
#include <inttypes.h>

#include "qp/vendor.h"
#include "wire/direct/shortcut.h"

#define GATHERED_MAX 256

#define refuse_request(error, format, ...)                                                         \
    vb_refuse(error, "QP %#x: %s of wr_id %" PRIu64 " was refused: " format, qp->public.qp.qp_num, \
              call, wr->wr_id, __VA_ARGS__)

static VB_COLD int refuse_full(const struct vb_qp *qp, const struct ibv_send_wr *wr,
                               const char *call)
{
    uint32_t unsignalled = vb_sq_count_unsignalled(vb_qp_sq(qp));
    char clause[VB_SENTENCE_MAX] = "";

    if (unsignalled == 1)
        vb_because(clause, ", and the last request was never signalled");
    else if (unsignalled)
        vb_because(clause, ", and the last %u requests were never signalled", unsignalled);
    return refuse_request(ENOMEM,
                          "the send queue is full: its %u slots come free only as completions are "
                          "polled%s",
                          vb_qp_sq(qp)->capacity, clause);
}

static int check_bind(const struct vb_qp *qp, const struct ibv_send_wr *wr, bool built,
                      const char *call)
{
    const struct ibv_mw *mw = wr->bind_mw.mw;
    uint64_t longest = vb_personality()->limits.window;

    if (!mw)
        return refuse_request(EINVAL, "it has no %s", "window");
    if (mw->type == IBV_MW_TYPE_1 && !built)
        return refuse_request(EINVAL, "window %#x is of type 1, which ibv_bind_mw binds", mw->rkey);
    if (wr->bind_mw.bind_info.length > longest)
        return refuse_request(EOPNOTSUPP,
                              "it binds %" PRIu64 " bytes, and a window has at most %" PRIu64,
                              wr->bind_mw.bind_info.length, longest);
    return 0;
}

/* For the requests that need more than their list to be looked at. */
static VB_NOINLINE int check_unusual(const struct vb_qp *qp, const struct ibv_send_wr *wr,
                                     bool built, const char *call)
{
    const struct vb_operation *operation = &vb_operations[wr->opcode];

    if ((operation->traits & VB_BUILDER_ONLY) && !built)
        return refuse_request(EINVAL, "a %s is posted through ibv_wr_start", operation->name);
    if ((wr->send_flags & IBV_SEND_INLINE) && (operation->traits & VB_FETCHES))
        return refuse_request(EINVAL, "%s cannot be inline", operation->name);
    return wr->opcode == IBV_WR_BIND_MW ? check_bind(qp, wr, built, call) : 0;
}

/* The checks that do not depend on the queue pair's type. `ahead` is as in check_send(). */
VB_INLINE int check_request(const struct vb_qp *qp, const struct ibv_send_wr *wr, uint32_t ahead,
                            bool built, const char *call)
{
    const struct vb_send_queue *sq = vb_qp_sq(qp);

    if (vb_unlikely(sq->posted + ahead - vb_load_acquire(&sq->polled) >= sq->capacity))
        return refuse_full(qp, wr, call);
    /* The SGE of a builder's inline data is the builder's own. */
    if (vb_unlikely((uint32_t)wr->num_sge > qp->qpc.attr.cap.max_send_sge) &&
        vb_opcode_has_list(wr->opcode) && !(built && (wr->send_flags & IBV_SEND_INLINE)))
        return refuse_request(vb_personality()->errnos.oversized_request,
                              "it has %d SGEs, and the QP's max_send_sge is %u", wr->num_sge,
                              qp->qpc.attr.cap.max_send_sge);
    if (vb_unlikely(!(vb_operations[wr->opcode].traits & VB_CARRIES_DATA)))
        return check_unusual(qp, wr, built, call);
    if ((wr->send_flags & IBV_SEND_INLINE) &&
        vb_unlikely(vb_sges_length(vb_sges_of(wr)) > sq->max_inline))
        return refuse_request(vb_personality()->errnos.oversized_request,
                              "it has %" PRIu64 " bytes inline, and the QP's max_inline_data is %u",
                              vb_sges_length(vb_sges_of(wr)), sq->max_inline);
    return 0;
}

/* The provider goes by the state that the program last set or queried. */
const char *vb_check_plain_request(const struct vb_qp *qp, const struct ibv_send_wr *wr)
{
    if (qp->public.qp.state == IBV_QPS_ERR || qp->public.qp.state == IBV_QPS_SQE)
        return "the QP is in an error state, in which this adapter takes no requests";
    if (!(wr->send_flags & IBV_SEND_SIGNALED) && !vb_qp_sq(qp)->signals_all)
        return "this adapter needs IBV_SEND_SIGNALED on every request, or sq_sig_all";
    if (wr->send_flags & ~(unsigned)(IBV_SEND_SIGNALED | IBV_SEND_INLINE))
        return "this adapter has no send_flags but IBV_SEND_SIGNALED and IBV_SEND_INLINE";
    return NULL;
}

/* Whether the specification lets the queue pair take such a request in its state. */
VB_INLINE bool is_proper(const struct vb_qp *qp, const struct ibv_send_wr *wr)
{
    return qp->qpc.state >= IBV_QPS_RTS && vb_opcode_is_in(qp->type->transport.opcodes, wr->opcode);
}

static VB_COLD int refuse_improper(const struct vb_qp *qp, const struct ibv_send_wr *wr,
                                   const char *call)
{
    if (qp->qpc.state < IBV_QPS_RTS)
        return refuse_request(EINVAL, "the QP is in %s, and sends only from RTS on",
                              vb_state_name(qp->qpc.state));
    return refuse_request(EINVAL, "%s has no opcode %d",
                          vb_transport_name(qp->type->transport.transport), wr->opcode);
}

/* Whether it is a vendor's request that goes with the queue pair's type. Only we can number one. */
static bool is_vendors(const struct vb_qp *qp, const struct ibv_send_wr *wr)
{
    return qp->qpc.state >= IBV_QPS_RTS &&
           vb_opcode_is_in(vb_with_vendor_opcodes(qp->type->transport.opcodes), wr->opcode);
}

/* The vendor's front has checked the rest. */
static VB_COLD int check_improper(const struct vb_qp *qp, const struct ibv_send_wr *wr,
                                  uint32_t ahead, bool built, const char *call)
{
    const struct vb_send_queue *sq = vb_qp_sq(qp);

    if (!built || !is_vendors(qp, wr))
        return refuse_improper(qp, wr, call);
    return sq->posted + ahead - sq->polled < sq->capacity ? 0 : refuse_full(qp, wr, call);
}

/* `ahead` counts the requests of the same batch that come before it. */
VB_INLINE int check_send(const struct vb_qp *qp, const struct ibv_send_wr *wr, uint32_t ahead,
                         bool built, const char *call)
{
    const char *objection;

    if (vb_unlikely(!is_proper(qp, wr)))
        return check_improper(qp, wr, ahead, built, call);
    if (vb_unlikely(qp->type->check_request) &&
        (objection = qp->type->check_request(qp, wr, built)))
        return refuse_request(EINVAL, "%s", objection);
    return check_request(qp, wr, ahead, built, call);
}

static VB_COLD void read_vendors(const struct vb_qp *qp, struct vb_wqe *wqe,
                                 const struct ibv_send_wr *wr)
{
    if (vb_wqe_traits(wqe) & VB_MASKED)
        wqe->masks = ((const struct vb_vendor_request *)wr)->masks;
    if (qp->type->read_request && !qp->type->transport.is_datagram)
        qp->type->read_request(wqe, wr);
}

static VB_NOINLINE void enqueue(struct vb_qp *qp, const struct ibv_send_wr *wr)
{
    vb_observe(slot_needed, qp);

    struct vb_wqe *wqe = vb_sq_push(vb_qp_sq(qp), wr);

    if (qp->type->read_request && is_proper(qp, wr))
        qp->type->read_request(wqe, wr);
    else if (vb_unlikely(vb_wqe_traits(wqe) & VB_VENDOR))
        read_vendors(qp, wqe, wr);
    vb_observe(wqe_posted, qp, wqe);
}

/* The usual request is finished here, and never enters the send queue. */
static VB_NOINLINE bool finish_at_once(struct vb_qp *qp, const struct ibv_send_wr *wr)
{
    struct vb_send_queue *sq = vb_qp_sq(qp);
    struct vb_wqe wqe;

    vb_wqe_read(&wqe, wr);
    if (wqe.length > sq->max_length ||
        !vb_direct_execute(&qp->sender.direct, &qp->sender.requester, &wqe))
        return false;
    sq->sent = ++sq->posted;
    vb_sq_complete(sq, &wqe, IBV_WC_SUCCESS);
    return true;
}

VB_INLINE void submit(struct vb_qp *qp, const struct ibv_send_wr *wr, bool must_queue)
{
    const struct vb_send_queue *sq = vb_qp_sq(qp);

    if (must_queue || !qp->sender.direct.is_allowed || sq->completed != sq->posted ||
        qp->qpc.state != IBV_QPS_RTS || !finish_at_once(qp, wr))
        enqueue(qp, wr);
}

static VB_NOINLINE void advance_and_unlock(struct vb_qp *qp)
{
    bool finished = vb_requester_advance(&qp->sender.requester, false);

    vb_unlock(&qp->qpc.lock);
    if (finished)
        return;
    vb_progress_lock();
    vb_lock(&qp->qpc.lock);
    vb_requester_advance(&qp->sender.requester, true);
    vb_unlock(&qp->qpc.lock);
    vb_progress_unlock();
}

VB_INLINE void finish_posting(struct vb_qp *qp)
{
    if (vb_likely(vb_qp_sq(qp)->sent == vb_qp_sq(qp)->posted))
        vb_unlock(&qp->qpc.lock);
    else
        advance_and_unlock(qp);
}

/*
 * The checker refuses them, since a provider may. So does a queue pair with the ibv_wr_* calls, as
 * rdma-core's own tests expect of it.
 */
static bool takes_early_posts(const struct vb_qp *qp)
{
    return vb_personality()->takes_early_posts && !vb_settings()->checks && !qp->builder;
}

/* Whether the provider would pass a request to the adapter without a look at its opcode. */
static bool passes_unseen(const struct vb_qp *qp, const struct ibv_send_wr *wr)
{
    return wr->opcode <= IBV_WR_SEND_WITH_INV && qp->type->has_send_queue &&
           qp->type->verbs_type != IBV_QPT_DRIVER;
}

/* Some providers leave these checks to the adapter. */
static VB_COLD int post_improper(struct vb_qp *qp, const struct ibv_send_wr *wr, const char *call)
{
    bool is_early = qp->qpc.state < IBV_QPS_RTS;

    if (!passes_unseen(qp, wr) ||
        !(is_early ? takes_early_posts(qp) : vb_personality()->takes_foreign_opcodes))
        return refuse_improper(qp, wr, call);

    int error = check_request(qp, wr, 0, false, call);

    if (!error && is_early)
        vb_qpc_explain(&qp->qpc,
                       "%s (wr_id %" PRIu64 ") was dropped, and will never complete: the QP is in "
                       "%s, and sends only from RTS on",
                       vb_opcode_name(wr->opcode), wr->wr_id, vb_state_name(qp->qpc.state));
    else if (!error)
        enqueue(qp, wr);
    return error;
}

VB_INLINE int post_request(struct vb_qp *qp, const struct ibv_send_wr *wr, bool must_queue)
{
    if (vb_unlikely(!is_proper(qp, wr)))
        return post_improper(qp, wr, "ibv_post_send");

    int error = check_send(qp, wr, 0, false, "ibv_post_send");

    if (vb_likely(!error))
        submit(qp, wr, must_queue);
    return error;
}

/* Posts the rest of a list in full, and releases the lock. */
static VB_NOINLINE int post_rest(struct vb_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad,
                                 bool must_queue)
{
    int error = 0;

    while (wr && !(error = post_request(qp, wr, must_queue)))
        wr = wr->next;
    finish_posting(qp);
    if (error)
        *bad = wr;
    return error;
}

VB_INLINE bool take_short_cut(struct vb_qp *qp, const struct ibv_send_wr *wr, uint32_t opcode)
{
    return vb_likely(qp->qpc.state == IBV_QPS_RTS) &&
           vb_shortcut(&qp->sender.direct, &qp->sender.requester, wr, opcode);
}

/* Takes the short cut for as long as it leads anywhere, and releases the lock. */
static VB_NOINLINE int post_list(struct vb_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    for (; wr; wr = wr->next) {
        if (vb_unlikely(!take_short_cut(qp, wr, wr->opcode)))
            return post_rest(qp, wr, bad, false);
    }
    vb_unlock(&qp->qpc.lock);
    return 0;
}

/* Releases the lock. A copy for each opcode has registers enough. */
VB_INLINE int post_one(struct vb_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad,
                       uint32_t opcode)
{
    if (vb_unlikely(!take_short_cut(qp, wr, opcode)))
        return post_rest(qp, wr, bad, false);
    vb_unlock(&qp->qpc.lock);
    return 0;
}

static VB_NOINLINE int post_one_write(struct vb_qp *qp, struct ibv_send_wr *wr,
                                      struct ibv_send_wr **bad)
{
    return post_one(qp, wr, bad, IBV_WR_RDMA_WRITE);
}

static VB_NOINLINE int post_one_send(struct vb_qp *qp, struct ibv_send_wr *wr,
                                     struct ibv_send_wr **bad)
{
    return post_one(qp, wr, bad, IBV_WR_SEND);
}

/* UCX sends a header and its payload so. They take the short cut as one buffer. */
static VB_NOINLINE int post_inline_list(struct vb_qp *qp, struct ibv_send_wr *wr,
                                        struct ibv_send_wr **bad)
{
    char bytes[GATHERED_MAX];
    struct ibv_sge whole = {(uintptr_t)bytes};
    bool fits = (uint32_t)wr->num_sge <= qp->qpc.attr.cap.max_send_sge;

    for (const struct ibv_sge *sge = wr->sg_list; fits && sge < wr->sg_list + wr->num_sge; sge++) {
        fits = sge->length <= sizeof(bytes) - whole.length && !vb_is_device_address(sge->addr);
        if (fits)
            vb_relay_short(bytes + whole.length, (const void *)sge->addr, sge->length);
        whole.length += sge->length;
    }

    struct ibv_send_wr joined = {wr->wr_id, NULL, &whole, 1, IBV_WR_SEND, wr->send_flags};

    if (!fits || !take_short_cut(qp, &joined, IBV_WR_SEND))
        return post_rest(qp, wr, bad, false);
    vb_unlock(&qp->qpc.lock);
    return 0;
}

/* Releases the lock. */
VB_INLINE int post_under_lock(struct vb_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    if (wr && !wr->next && wr->opcode == IBV_WR_RDMA_WRITE)
        return post_one_write(qp, wr, bad);
    if (wr && !wr->next && wr->opcode == IBV_WR_SEND)
        return wr->num_sge > 1 && (wr->send_flags & IBV_SEND_INLINE) && qp->sender.direct.cuts_sends
                   ? post_inline_list(qp, wr, bad)
                   : post_one_send(qp, wr, bad);
    return post_list(qp, wr, bad);
}

static VB_NOINLINE int post_unfavoured(struct vb_qp *qp, struct ibv_send_wr *wr,
                                       struct ibv_send_wr **bad)
{
    if (vb_unlikely(qp->object.epoch != vb_epoch)) {
        *bad = wr;
        return vb_object_refuse(&qp->object, "ibv_post_send");
    }
    vb_lock_slowly(&qp->qpc.lock);
    return post_under_lock(qp, wr, bad);
}

int vb_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    struct vb_qp *own = vb_qp_of(qp);

    return vb_likely(own->object.epoch == vb_epoch && vb_lock_as_favoured(&own->qpc.lock))
               ? post_under_lock(own, wr, bad)
               : post_unfavoured(own, wr, bad);
}

int vb_post_send_observed(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    struct vb_qp *own = vb_qp_of(qp);

    if (own->object.epoch != vb_epoch || !vb_ask_observers(wants_requests, own))
        return vb_post_send(qp, wr, bad);
    vb_lock(&own->qpc.lock);
    return post_rest(own, wr, bad, true);
}

void vb_post_fetched(struct vb_qp *qp, const struct ibv_send_wr *wr)
{
    bool must_queue = !is_proper(qp, wr) || (wr->send_flags & VB_SEND_MIXED) ||
                      vb_sges_length(vb_sges_of(wr)) > VB_LONGEST_RAW_COPY ||
                      vb_ask_observers(wants_requests, qp);

    if (must_queue || !take_short_cut(qp, wr, wr->opcode))
        submit(qp, wr, must_queue);
    if (vb_qp_sq(qp)->sent != vb_qp_sq(qp)->posted)
        vb_requester_advance(&qp->sender.requester, true);
}

VB_INLINE int post_batch(struct vb_qp *qp, const struct ibv_send_wr *list, const char *call,
                         bool must_queue)
{
    int error = vb_object_check(&qp->object, call);
    uint32_t ahead = 0;

    if (vb_unlikely(error))
        return error;
    vb_lock(&qp->qpc.lock);
    /* A batch of one needs no look ahead. */
    for (const struct ibv_send_wr *wr = list; list->next && wr && !error; wr = wr->next)
        error = check_send(qp, wr, ahead++, true, call);
    for (const struct ibv_send_wr *wr = list; wr && !error; wr = wr->next) {
        if ((must_queue || vb_unlikely(!take_short_cut(qp, wr, wr->opcode))) &&
            !(error = check_send(qp, wr, 0, true, call)))
            submit(qp, wr, must_queue);
    }
    finish_posting(qp);
    return error;
}

VB_NOINLINE int vb_post_batch(struct vb_qp *qp, const struct ibv_send_wr *list, const char *call)
{
    return post_batch(qp, list, call,
                      qp->options.takes_vendor_requests ||
                          (qp->object.epoch == vb_epoch && vb_ask_observers(wants_requests, qp)));
}

void vb_qp_begin_batch(struct vb_qp *qp)
{
    vb_lock(&qp->batch_lock);
}

static VB_NOINLINE int post_observed_batch(struct vb_qp *qp, const struct ibv_send_wr *list)
{
    return vb_ask_observers(batch_posting, qp, list) ?: vb_post_batch(qp, list, "ibv_wr_complete");
}

int vb_qp_end_batch(struct vb_qp *qp, const struct ibv_send_wr *list)
{
    int error = 0;

    if (vb_likely(list))
        error = vb_has_observers() || vb_unlikely(qp->options.takes_vendor_requests)
                    ? post_observed_batch(qp, list)
                    : post_batch(qp, list, "ibv_wr_complete", false);
    vb_unlock(&qp->batch_lock);
    return error;
}

/* For a receive that is out of the ordinary. Returns 0 if it may be posted all the same. */
static VB_COLD int check_receive(const struct vb_qp *qp, const struct ibv_recv_wr *wr,
                                 uint32_t held)
{
    const struct vb_receives *receives = &qp->lane.receives;
    const char *call = "ibv_post_recv";

    if (qp->public.qp.srq)
        return refuse_request(vb_personality()->errnos.receive_past_srq, "the QP %s",
                              "takes its receives from an SRQ");
    if (!qp->lane.cq)
        return refuse_request(EINVAL, "the QP %s", "has no receive queue");
    if (qp->qpc.state == IBV_QPS_RESET && !takes_early_posts(qp))
        return refuse_request(EINVAL, "the QP is in %s, and takes receives only from INIT on",
                              vb_state_name(qp->qpc.state));
    if (held >= receives->depth)
        return refuse_request(ENOMEM,
                              "the receive queue is full: its %u slots come free only as "
                              "completions are polled",
                              receives->depth);
    if ((uint32_t)wr->num_sge > receives->max_sge)
        return refuse_request(EINVAL, "it has %d SGEs, and the QP's max_recv_sge is %u",
                              wr->num_sge, receives->max_sge);
    vb_explain("QP %#x: a receive (wr_id %" PRIu64
               ") was posted in RESET, which not every provider allows",
               qp->qpc.number, wr->wr_id);
    return 0;
}

/* One with no receive queue of its own has a depth of 0. */
VB_INLINE int post_receives(struct vb_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    const struct vb_receives *receives = &qp->lane.receives;
    int error;

    for (; wr; wr = wr->next) {
        uint32_t held = vb_rq_held(&qp->lane);

        if (vb_unlikely(qp->qpc.state == IBV_QPS_RESET || held >= receives->depth ||
                        (uint32_t)wr->num_sge > receives->max_sge) &&
            (error = check_receive(qp, wr, held))) {
            *bad = wr;
            return error;
        }
        vb_rq_post(&qp->lane, wr, held);
    }
    return 0;
}

/* For a queue pair in ERR, or one at which a message waits. Releases the lock. */
static VB_NOINLINE int post_receives_and_follow_up(struct vb_qp *qp, struct ibv_recv_wr *wr,
                                                   struct ibv_recv_wr **bad)
{
    if (wr && qp->public.qp.state == IBV_QPS_ERR && vb_personality()->has_plain_requests) {
        const char *call = "ibv_post_recv";

        vb_unlock(&qp->qpc.lock);
        *bad = wr;
        return refuse_request(EINVAL, "the QP is in %s, in which this adapter takes no receives",
                              "ERR");
    }
    /* An unreliable message must not get a receive that was posted after its time. */
    if (qp->lane.is_awaited && !qp->type->transport.is_reliable) {
        vb_unlock(&qp->qpc.lock);
        vb_responder_resume(&qp->receiver.responder);
        vb_lock(&qp->qpc.lock);
    }

    int error = post_receives(qp, wr, bad);
    bool was_awaited = qp->lane.is_awaited;

    qp->lane.is_awaited = false;
    if (qp->qpc.state == IBV_QPS_ERR)
        vb_qp_flush_receives(qp);
    vb_unlock(&qp->qpc.lock);
    if (was_awaited)
        vb_responder_resume(&qp->receiver.responder);
    return error;
}

int vb_post_receive(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    struct vb_qp *own = vb_qp_of(qp);
    int error = vb_object_check(&own->object, "ibv_post_recv");

    if (vb_unlikely(error)) {
        *bad = wr;
        return error;
    }
    vb_lock(&own->qpc.lock);
    if (vb_unlikely(own->lane.is_awaited || own->qpc.state == IBV_QPS_ERR))
        return post_receives_and_follow_up(own, wr, bad);
    error = post_receives(own, wr, bad);
    vb_unlock(&own->qpc.lock);
    return error;
}
