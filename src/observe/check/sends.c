/*
 * The buffers of a send queue, which are the device's until a completion has been polled.
 *
 * Programs also take an answer as proof that their message has gone, which is sound on any adapter.
 * So once a request has been sent, its buffer is held against the program only while that has heard
 * nothing since.
 */
#include <inttypes.h>
#include <unistd.h>

#include "observe/check/check.h"

/* Counts the receives and fetches that were polled, and what other processes did to our memory. */
static _Atomic uint64_t heard;

static struct vb_audited_request *audited(const struct vb_qp *qp, uint32_t index)
{
    return &qp->audit->requests[index & (vb_qp_sq(qp)->depth - 1)];
}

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
    if (vb_caller_is_news(known->caller, VB_RULE_CHANGED))
        vb_report_bug("the buffer of %s, %" PRIu64 " bytes at %#" PRIx64 ", was changed before its "
                      "completion had been polled; it was posted at %s",
                      name(qp, wqe, user), wqe->length, wqe->sges.items[0].addr,
                      vb_caller_text(known->caller));
}

static bool is_in_doubt(const struct vb_qp *qp, uint32_t index)
{
    const struct vb_audited_request *known = audited(qp, index);
    bool is_complete =
        index - vb_qp_sq(qp)->completed >= vb_qp_sq(qp)->posted - vb_qp_sq(qp)->completed;

    if (qp->qpc.state >= IBV_QPS_SQE)
        return false;
    return known->is_sent &&
                   (is_complete || !(vb_wqe_traits(vb_sq_at(vb_qp_sq(qp), index)) & VB_FETCHES))
               ? known->heard == heard
               : !is_complete;
}

/* The request may have been quicker than munmap(), which takes time to keep a region's pages. */
static bool is_still_mapped(const struct vb_qp *qp, const struct vb_wqe *wqe,
                            const struct vb_audited_request *known)
{
    uint32_t length = (uint32_t)wqe->length;
    const struct vb_piece whole = {.length = length, .total = length};
    char user[VB_SENTENCE_MAX];
    char why[VB_SENTENCE_MAX];

    return !has_buffer(wqe) || vb_check_mapped(wqe->sges, qp->qpc.domain, whole, false,
                                               name(qp, wqe, user), known->caller, why);
}

static void retire_before(struct vb_qp *qp, uint32_t end, bool compares)
{
    for (uint32_t *next = &qp->audit->retired; *next != end; ++*next) {
        const struct vb_wqe *wqe = vb_sq_at(vb_qp_sq(qp), *next);

        if (compares && is_in_doubt(qp, *next) && is_still_mapped(qp, wqe, audited(qp, *next)))
            compare(qp, wqe, audited(qp, *next));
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

/* Whether the newest request waits for a fetch, which may be going to fill its buffer. */
static bool is_behind_a_fence(const struct vb_qp *qp)
{
    bool has_fetch = false;

    for (uint32_t index = vb_qp_sq(qp)->completed; index != vb_qp_sq(qp)->posted; index++) {
        const struct vb_wqe *wqe = vb_sq_at(vb_qp_sq(qp), index);

        if (has_fetch && (wqe->flags & IBV_SEND_FENCE))
            return true;
        has_fetch |= (vb_wqe_traits(wqe) & VB_FETCHES) != 0;
    }
    return false;
}

/*
 * Requests that are posted while another is held go with it, so that a later one can race a READ.
 */
void vb_check_posted(struct vb_qp *qp, struct vb_wqe *wqe)
{
    uint32_t index = vb_qp_sq(qp)->posted - 1;
    struct vb_audited_request *known = audited(qp, index);

    *known = (struct vb_audited_request){vb_caller()};
    if (!is_behind_a_fence(qp))
        take_sum(qp, wqe, known);
    if (vb_qp_sq(qp)->sent == index)
        wqe->not_before = VB_MAX(wqe->not_before, vb_now()) + vb_check_hold() * VB_MICROSECOND;
    vb_check_count_signal(qp, wqe, 1);
}

static void note_sent(struct vb_audited_request *known)
{
    if (known->is_sent)
        return;
    known->is_sent = true;
    known->stores = vb_check_stores();
    known->heard = heard;
}

bool vb_check_load(struct vb_requester *requester, const struct vb_wqe *wqe,
                   const struct vb_piece *piece, char why[VB_SENTENCE_MAX])
{
    const struct vb_qp *qp = vb_qp_with(requester->qpc);
    struct vb_audited_request *known = audited(qp, wqe->index);
    char user[VB_SENTENCE_MAX];

    if (!vb_check_mapped(wqe->sges, qp->qpc.domain, *piece, false, name(qp, wqe, user),
                         known->caller, why))
        return true;
    if (piece->offset + piece->length == piece->total) {
        if (known->has_sum)
            compare(qp, wqe, known);
        else if (!known->is_sent)
            take_sum(qp, wqe, known);
        note_sent(known);
    }
    return false;
}

bool vb_check_response(struct vb_requester *requester, const struct vb_piece *piece,
                       char why[VB_SENTENCE_MAX])
{
    const struct vb_qp *qp = vb_qp_with(requester->qpc);
    const struct vb_wqe *wqe = vb_sq_oldest(&requester->sq);
    struct vb_audited_request *known = audited(qp, wqe->index);
    char user[VB_SENTENCE_MAX];

    note_sent(known);
    return !vb_check_mapped(wqe->sges, qp->qpc.domain, *piece, true, name(qp, wqe, user),
                            known->caller, why);
}

void vb_check_polled(const struct ibv_wc *wcs, int count)
{
    bool tells_of_peers = false;

    for (const struct ibv_wc *wc = wcs; wc < wcs + count; wc++) {
        struct vb_qp *qp = wc->opcode & IBV_WC_RECV ? NULL : vb_qp_find(wc->qp_num);

        tells_of_peers |= wc->opcode != IBV_WC_SEND && wc->opcode != IBV_WC_RDMA_WRITE;
        if (!qp || !qp->audit)
            continue;
        vb_lock(&qp->qpc.lock);
        vb_check_retire(qp);
        vb_unlock(&qp->qpc.lock);
    }
    heard += tells_of_peers;
}

bool vb_check_arrival(const struct vb_arrival *arrival)
{
    const struct vb_frame *frame = arrival->frame;

    if (frame->kind == VB_FRAME_REQUEST && frame->code < VB_WR_COUNT &&
        vb_operations[frame->code].right && vb_link_pid(arrival->path->link) != getpid())
        heard++;
    return false;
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
                count++ == 0) {
                name(qp, vb_sq_at(vb_qp_sq(qp), index), user);
                poster = audited(qp, index)->caller;
            }
        }
        vb_unlock(&qp->qpc.lock);
    }
    if (count)
        vb_report_revocation(key, call, user, poster, count - 1);
}
