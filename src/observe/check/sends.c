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
#include "qp/dc/dc.h"

/* Counts the receives and fetches that were polled, and what other processes did to our memory. */
static _Atomic uint64_t news;

static struct vb_audited_request *audited(const struct vb_qp *qp, uint32_t index)
{
    return &qp->audit->requests[index & (qp->sq.depth - 1)];
}

/* A DCI's channel has a copy of its owner's request. */
static struct vb_audited_request *audited_at(struct vb_qp *qp, uint32_t index)
{
    return audited(vb_owner_of(qp), qp->dc.owner ? vb_request_at(&qp->sq, index)->dc.index : index);
}

static uint32_t traits_of(const struct vb_request *request)
{
    return vb_operations[request->wr.opcode].traits;
}

static bool has_buffer(const struct vb_request *request)
{
    return request->length && request->length <= VB_MAX_MESSAGE &&
           !(request->wr.send_flags & IBV_SEND_INLINE);
}

static const char *name(const struct vb_qp *qp, const struct vb_request *request,
                        char text[VB_SENTENCE_MAX])
{
    vb_because(text, "%s (wr_id %" PRIu64 ") of QP %#x", vb_operations[request->wr.opcode].name,
               request->wr.wr_id, qp->number);
    return text;
}

static bool sum_of(const struct vb_qp *qp, const struct vb_request *request, uint64_t *sum)
{
    return vb_check_sum(vb_sges_of(&request->wr), qp->domain, (uint32_t)request->length, sum);
}

static void compare(const struct vb_qp *qp, const struct vb_request *request,
                    struct vb_audited_request *known)
{
    char user[VB_SENTENCE_MAX];
    uint64_t sum;

    if (!known->has_sum || !sum_of(qp, request, &sum) || sum == known->sum)
        return;
    /* An answer may land where its question was. */
    if (known->is_sent && vb_check_was_stored_to(vb_sges_of(&request->wr), qp->domain,
                                                 (uint32_t)request->length, known->stores))
        return;
    known->has_sum = false;
    if (vb_caller_is_news(known->caller, VB_RULE_CHANGED))
        vb_report_bug("the buffer of %s, %" PRIu64 " bytes at %#" PRIx64 ", was changed before its "
                      "completion had been polled; it was posted at %s",
                      name(qp, request, user), request->length, request->sges[0].addr,
                      vb_caller_text(known->caller));
}

static bool is_in_doubt(const struct vb_qp *qp, uint32_t index)
{
    const struct vb_audited_request *known = audited(qp, index);
    bool is_complete = index - qp->sq.completed >= qp->sq.posted - qp->sq.completed;

    if (qp->state >= IBV_QPS_SQE)
        return false;
    return known->is_sent &&
                   (is_complete || !(traits_of(vb_request_at(&qp->sq, index)) & VB_FETCHES))
               ? known->news == news
               : !is_complete;
}

/* The request may have been quicker than munmap(), which takes time to keep a region's pages. */
static bool is_still_mapped(const struct vb_qp *qp, const struct vb_request *request,
                            const struct vb_audited_request *known)
{
    uint32_t length = (uint32_t)request->length;
    const struct vb_piece whole = {.length = length, .total = length};
    char user[VB_SENTENCE_MAX];
    char why[VB_SENTENCE_MAX];

    return !has_buffer(request) ||
           vb_check_mapped(vb_sges_of(&request->wr), qp->domain, whole, false,
                           name(qp, request, user), known->caller, why);
}

static void retire_before(struct vb_qp *qp, uint32_t end, bool compares)
{
    for (uint32_t *next = &qp->audit->retired; *next != end; ++*next) {
        const struct vb_request *request = vb_request_at(&qp->sq, *next);

        if (compares && is_in_doubt(qp, *next) && is_still_mapped(qp, request, audited(qp, *next)))
            compare(qp, request, audited(qp, *next));
        vb_check_count_signal(qp, &request->wr, -1);
    }
}

void vb_check_retire(struct vb_qp *qp)
{
    retire_before(qp, vb_load_acquire(&qp->sq.polled), true);
}

void vb_check_reset(struct vb_qp *qp)
{
    retire_before(qp, qp->sq.posted, false);
}

static void take_sum(const struct vb_qp *qp, const struct vb_request *request,
                     struct vb_audited_request *known)
{
    known->has_sum = has_buffer(request) && (traits_of(request) & VB_CARRIES_DATA) &&
                     sum_of(qp, request, &known->sum);
}

/* Whether the newest request waits for a fetch, which may be going to fill its buffer. */
static bool is_behind_a_fence(const struct vb_qp *qp)
{
    bool has_fetch = false;

    for (uint32_t index = qp->sq.completed; index != qp->sq.posted; index++) {
        const struct vb_request *request = vb_request_at(&qp->sq, index);

        if (has_fetch && (request->wr.send_flags & IBV_SEND_FENCE))
            return true;
        has_fetch |= (traits_of(request) & VB_FETCHES) != 0;
    }
    return false;
}

/*
 * Requests that are posted while another is held go with it, so that a later one can race a READ.
 */
void vb_check_posted(struct vb_qp *qp, struct vb_request *request)
{
    uint32_t index = qp->sq.posted - 1;
    struct vb_audited_request *known = audited(qp, index);

    *known = (struct vb_audited_request){vb_caller()};
    if (!is_behind_a_fence(qp))
        take_sum(qp, request, known);
    if (qp->sq.sent == index)
        request->not_before =
            VB_MAX(request->not_before, vb_now()) + vb_check_hold() * VB_MICROSECOND;
    vb_check_count_signal(qp, &request->wr, 1);
}

static void note_sent(struct vb_audited_request *known)
{
    if (known->is_sent)
        return;
    known->is_sent = true;
    known->stores = vb_check_stores();
    known->news = news;
}

bool vb_check_load(struct vb_qp *qp, const struct vb_request *request, struct vb_piece piece,
                   char why[VB_SENTENCE_MAX])
{
    struct vb_audited_request *known = audited_at(qp, qp->sq.sent);
    char user[VB_SENTENCE_MAX];

    if (!vb_check_mapped(vb_sges_of(&request->wr), qp->domain, piece, false,
                         name(qp, request, user), known->caller, why))
        return false;
    if (piece.offset + piece.length == piece.total) {
        if (known->has_sum)
            compare(qp, request, known);
        else if (!known->is_sent)
            take_sum(qp, request, known);
        note_sent(known);
    }
    return true;
}

bool vb_check_response(struct vb_qp *qp, struct vb_piece piece, char why[VB_SENTENCE_MAX])
{
    const struct vb_request *request = vb_request_at(&qp->sq, qp->sq.completed);
    struct vb_audited_request *known = audited_at(qp, qp->sq.completed);
    char user[VB_SENTENCE_MAX];

    note_sent(known);
    return vb_check_mapped(vb_sges_of(&request->wr), qp->domain, piece, true,
                           name(qp, request, user), known->caller, why);
}

void vb_check_polled(const struct ibv_wc *wcs, int count)
{
    bool tells_of_peers = false;

    for (const struct ibv_wc *wc = wcs; wc < wcs + count; wc++) {
        struct vb_qp *qp = wc->opcode & IBV_WC_RECV ? NULL : vb_qp_find(wc->qp_num);

        tells_of_peers |= wc->opcode != IBV_WC_SEND && wc->opcode != IBV_WC_RDMA_WRITE;
        if (!qp || !qp->audit)
            continue;
        vb_lock(&qp->lock);
        vb_check_retire(qp);
        vb_unlock(&qp->lock);
    }
    news += tells_of_peers;
}

void vb_check_arrival(const struct vb_arrival *arrival)
{
    const struct vb_frame *frame = arrival->frame;

    if (frame->kind == VB_FRAME_REQUEST && frame->code < VB_WR_COUNT &&
        vb_operations[frame->code].right && vb_link_pid(arrival->link) != getpid())
        news++;
}

static bool uses_key(const struct vb_request *request, uint32_t key)
{
    for (int i = 0; has_buffer(request) && i < request->wr.num_sge; i++) {
        if (request->sges[i].lkey == key && request->sges[i].length)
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
        vb_lock(&qp->lock);
        vb_check_retire(qp);
        for (uint32_t index = qp->audit->retired; index != qp->sq.posted; index++) {
            if (uses_key(vb_request_at(&qp->sq, index), key) && is_in_doubt(qp, index) &&
                count++ == 0) {
                name(qp, vb_request_at(&qp->sq, index), user);
                poster = audited(qp, index)->caller;
            }
        }
        vb_unlock(&qp->lock);
    }
    if (count)
        vb_report_revocation(key, call, user, poster, count - 1);
}
