/*
 * The buffers of a send queue, which are the device's until a completion has been polled.
 *
 * Once a request has been sent, its buffer is held against the program only until an answer comes.
 */
#include <inttypes.h>

#include "observe/check/check.h"

static bool has_buffer(const struct vb_wqe *wqe)
{
    return wqe->length && wqe->length <= VB_MAX_MESSAGE && !(wqe->flags & IBV_SEND_INLINE);
}

static const char *name(const struct vb_qp *qp, const struct vb_wqe *wqe,
                        char text[VB_SENTENCE_MAX])
{
    vb_because(text, "%s (wr_id %" PRIu64 ") of QP %#x", vb_operations[wqe->opcode].name,
               wqe->wr_id, qp->qpc.number);
    return text;
}

static bool sum_of(const struct vb_qp *qp, const struct vb_wqe *wqe, uint64_t *sum)
{
    return vb_check_sum(wqe->sges, qp->qpc.domain, (uint32_t)wqe->length, sum);
}

static void compare(const struct vb_qp *qp, const struct vb_wqe *wqe,
                    struct vb_audited_request *known)
{
    char user[VB_SENTENCE_MAX];
    uint64_t sum;

    if (!known->has_sum || !sum_of(qp, wqe, &sum) || sum == known->sum)
        return;
    /* An answer may land where its question was. */
    if (known->is_sent &&
        vb_check_was_stored_to(wqe->sges, qp->qpc.domain, (uint32_t)wqe->length, known->stores))
        return;
    known->has_sum = false;
    if (vb_finding_note(VB_RULE_CHANGED, known->caller))
        vb_report_bug("the buffer of %s, %" PRIu64 " bytes at %#" PRIx64 ", was changed before its "
                      "completion had been polled; it was posted at %s",
                      name(qp, wqe, user), wqe->length, wqe->sges.items[0].addr,
                      vb_caller_text(known->caller));
}

static bool is_in_doubt(const struct vb_qp *qp, uint32_t index)
{
    const struct vb_audited_request *known = vb_audited(qp, index);
    bool is_complete =
        index - vb_qp_sq(qp)->completed >= vb_qp_sq(qp)->posted - vb_qp_sq(qp)->completed;

    if (qp->qpc.state >= IBV_QPS_SQE)
        return false;
    return known->is_sent &&
                   (is_complete || !(vb_wqe_traits(vb_sq_at(vb_qp_sq(qp), index)) & VB_FETCHES))
               ? known->heard == vb_check_heard(qp)
               : !is_complete;
}

static bool is_mapped(const struct vb_qp *qp, const struct vb_wqe *wqe, struct vb_piece piece,
                      bool writes, char why[VB_SENTENCE_MAX])
{
    const struct vb_audited_request *known = vb_audited(qp, wqe->index);
    const struct vb_buffer_user user = {vb_operations[wqe->opcode].name, wqe->wr_id, qp->qpc.number,
                                        known->caller, known->was_intact};

    return vb_check_mapped(wqe->sges, qp->qpc.domain, piece, writes, &user, why);
}

/* The request may have been quicker than munmap(), which takes time to keep a region's pages. */
static bool is_still_mapped(const struct vb_qp *qp, const struct vb_wqe *wqe)
{
    uint32_t length = (uint32_t)wqe->length;
    char why[VB_SENTENCE_MAX];

    return !has_buffer(wqe) ||
           is_mapped(qp, wqe, (struct vb_piece){.length = length, .total = length}, false, why);
}

/* Before a report, which is worth the wait for an answer that is half written. */
static bool is_surely_in_doubt(const struct vb_qp *qp, uint32_t index)
{
    vb_check_await_answer(qp);
    return is_in_doubt(qp, index);
}

/* Whether the request's buffer is other than it was posted. */
static bool has_changed(const struct vb_qp *qp, const struct vb_wqe *wqe)
{
    const struct vb_audited_request *known = vb_audited(qp, wqe->index);
    uint64_t sum;

    if (known->has_sum)
        return !sum_of(qp, wqe, &sum) || sum != known->sum;
    return has_buffer(wqe) && !vb_check_is_intact(wqe->sges, qp->qpc.domain, (uint32_t)wqe->length);
}

static void retire_before(struct vb_qp *qp, uint32_t end, bool compares)
{
    for (uint32_t *next = &qp->audit->retired; *next != end; ++*next) {
        const struct vb_wqe *wqe = vb_sq_at(vb_qp_sq(qp), *next);

        if (compares && is_in_doubt(qp, *next) && has_changed(qp, wqe) &&
            is_surely_in_doubt(qp, *next) && is_still_mapped(qp, wqe))
            compare(qp, wqe, vb_audited(qp, *next));
        vb_check_count_signal(qp, wqe, -1);
    }
}

/* Has a last look at the requests whose completions have been polled, before their slots go. */
void vb_check_retire(struct vb_qp *qp)
{
    if (qp->audit)
        retire_before(qp, vb_load_acquire(&vb_qp_sq(qp)->polled), true);
}

void vb_check_reset(struct vb_qp *qp)
{
    if (qp->audit)
        retire_before(qp, vb_qp_sq(qp)->posted, false);
}

static void take_sum(const struct vb_qp *qp, const struct vb_wqe *wqe,
                     struct vb_audited_request *known)
{
    known->has_sum =
        has_buffer(wqe) && (vb_wqe_traits(wqe) & VB_CARRIES_DATA) && sum_of(qp, wqe, &known->sum);
}

/* No call posts to a raw queue, so the one that made it has to stand for its requests. */
static struct vb_caller *poster_to(const struct vb_qp *qp)
{
    return qp->raw ? vb_holder_of(&qp->object) : vb_caller();
}

/*
 * Requests that are posted while another is held go with it, so that a later one can race a READ.
 * But SRD lets them overtake it, so there each is held for a time of its own, or none is.
 */
static void hold_back(const struct vb_qp *qp, struct vb_wqe *wqe, struct vb_audited_request *known)
{
    bool is_srd = qp->type->transport.transport == VB_SRD;

    known->is_late = vb_rule_is_on(is_srd ? VB_RULE_SRD_ORDER : VB_RULE_DELAYS) &&
                     vb_check_is_turn(known->caller ? &known->caller->visits : NULL);
    if (known->is_late && (is_srd || vb_qp_sq(qp)->sent == wqe->index))
        wqe->not_before = VB_MAX(wqe->not_before, vb_now()) +
                          (is_srd ? vb_check_detour() : vb_check_hold()) * VB_MICROSECOND;
}

void vb_check_posted(struct vb_qp *qp, struct vb_wqe *wqe)
{
    struct vb_audited_request *known = vb_audited(qp, wqe->index);

    *known = (struct vb_audited_request){poster_to(qp)};
    known->was_intact =
        has_buffer(wqe) && vb_check_is_intact(wqe->sges, qp->qpc.domain, (uint32_t)wqe->length);
    if (!vb_check_count_fetch(qp, wqe))
        take_sum(qp, wqe, known);
    hold_back(qp, wqe, known);
    vb_check_count_signal(qp, wqe, 1);
}

void vb_check_swap(struct vb_qp *qp, uint32_t one, uint32_t other)
{
    struct vb_audited_request held = *vb_audited(qp, one);

    *vb_audited(qp, one) = *vb_audited(qp, other);
    *vb_audited(qp, other) = held;
}

static void note_sent(const struct vb_qp *qp, struct vb_audited_request *known)
{
    if (known->is_sent)
        return;
    known->is_sent = true;
    known->stores = vb_check_stores();
    known->heard = vb_check_heard(qp);
}

bool vb_check_load(struct vb_requester *requester, const struct vb_wqe *wqe,
                   const struct vb_piece *piece, char why[VB_SENTENCE_MAX])
{
    const struct vb_qp *qp = vb_qp_with(requester->qpc);
    struct vb_audited_request *known = vb_audited(qp, wqe->index);

    if (!is_mapped(qp, wqe, *piece, false, why))
        return true;
    if (piece->offset + piece->length == piece->total) {
        if (known->has_sum)
            compare(qp, wqe, known);
        else if (!known->is_sent)
            take_sum(qp, wqe, known);
        note_sent(qp, known);
    }
    return false;
}

/*
 * A program that spins on its memory leaves frames to the service thread, which may have to win a
 * core for each. So a WRITE that is not held back goes direct, if it can.
 */
enum vb_fate vb_check_start(struct vb_requester *requester, struct vb_wqe *wqe)
{
    const struct vb_qp *qp = vb_qp_with(requester->qpc);
    struct vb_audited_request *known = vb_audited(qp, wqe->index);

    /* Its own write would pass for an answer. */
    if (wqe->opcode != IBV_WR_RDMA_WRITE || known->is_late || !vb_check_goes_direct(qp) ||
        requester->peer.qp_number == qp->qpc.number || !vb_sender_of(requester)->direct.is_allowed)
        return VB_NEEDS_WIRE;
    if (has_buffer(wqe) && (!known->has_sum || has_changed(qp, wqe)))
        return VB_NEEDS_WIRE;
    note_sent(qp, known);
    return VB_PROCEEDS;
}

bool vb_check_response(struct vb_requester *requester, const struct vb_piece *piece,
                       uint32_t resources, char why[VB_SENTENCE_MAX])
{
    const struct vb_qp *qp = vb_qp_with(requester->qpc);
    const struct vb_wqe *wqe = vb_sq_oldest(&requester->sq);

    note_sent(qp, vb_audited(qp, wqe->index));
    vb_check_read_depth(qp, wqe, resources);
    return !is_mapped(qp, wqe, *piece, true, why);
}

void vb_check_polled(const struct ibv_wc *wcs, int count)
{
    for (const struct ibv_wc *wc = wcs; wc < wcs + count; wc++) {
        struct vb_qp *qp = vb_qp_find(wc->qp_num);

        if (wc->status != IBV_WC_SUCCESS) {
            vb_check_land();
        } else if (vb_wc_is_receive(wc)) {
            vb_check_hear_receive(qp, wc);
            continue;
        }
        if (!qp || !qp->audit)
            continue;
        vb_lock(&qp->qpc.lock);
        vb_check_retire(qp);
        vb_unlock(&qp->qpc.lock);
    }
}

static bool uses_key(const struct vb_wqe *wqe, uint32_t key)
{
    for (uint32_t i = 0; has_buffer(wqe) && i < wqe->sges.count; i++) {
        if (wqe->sges.items[i].lkey == key && wqe->sges.items[i].length)
            return true;
    }
    return false;
}

void vb_check_sends_use(uint32_t key, const char *call)
{
    char user[VB_SENTENCE_MAX];
    struct vb_caller *poster = NULL;
    unsigned count = 0;

    vb_list_each (node, vb_qps()) {
        struct vb_qp *qp = vb_qp_in_list(node);

        if (!qp->audit)
            continue;
        vb_lock(&qp->qpc.lock);
        vb_check_retire(qp);
        for (uint32_t index = qp->audit->retired; index != vb_qp_sq(qp)->posted; index++) {
            if (uses_key(vb_sq_at(vb_qp_sq(qp), index), key) && is_in_doubt(qp, index) &&
                is_surely_in_doubt(qp, index) && count++ == 0) {
                name(qp, vb_sq_at(vb_qp_sq(qp), index), user);
                poster = vb_audited(qp, index)->caller;
            }
        }
        vb_unlock(&qp->qpc.lock);
    }
    if (count)
        vb_report_revocation(key, call, user, poster, count - 1);
}
