#include "execute/tagging.h"

#include <endian.h>
#include <inttypes.h>

#define TAG_HEADER ((uint32_t)sizeof(struct ibv_tmh))

/* Whether enough of the message's start has come to tell what it is. */
static bool gather(struct vb_tagging *tagging, const struct vb_job *job)
{
    const struct vb_piece *piece = &job->piece;

    if (!job->payload.bytes)
        return false;
    tagging->kept = piece->offset;
    memcpy(tagging->start + piece->offset, job->payload.bytes,
           VB_MIN(piece->length, sizeof(tagging->start) - piece->offset));
    return job->is_last || piece->offset + piece->length > sizeof(tagging->start);
}

static bool can_fetch(const struct vb_job *job, char why[VB_SENTENCE_MAX])
{
    const struct vb_executor *executor = job->executor;
    uint64_t room = vb_sges_length(vb_receive_sges(&executor->receive.wqe));
    uint32_t length = be32toh(executor->tagging->header.memory.len);

    if (!job->is_last || job->piece.total > VB_MAX_RENDEZVOUS_HEADER)
        return vb_because(why, "its request has more than %d bytes (max_rndv_hdr_size)",
                          VB_MAX_RENDEZVOUS_HEADER);
    if (job->piece.total < sizeof(struct vb_rendezvous_header))
        return vb_because(why, "its request has %u bytes, and its headers need %zu",
                          job->piece.total, sizeof(struct vb_rendezvous_header));
    if (length > room)
        return vb_because(why, "it has %u bytes, and the buffer room for %" PRIu64, length, room);
    if (job->srq->domain != executor->qpc->domain)
        return vb_because(why, "the SRQ and the QP are of different PDs");
    return true;
}

/* Gives the executor the buffer that the message matches, if there is one. */
static enum vb_tagging_kind match(struct vb_job *job)
{
    struct vb_executor *executor = job->executor;
    struct vb_claimed_receive *receive = &executor->receive;
    const struct ibv_tmh *header = &executor->tagging->header.tag;
    char why[VB_SENTENCE_MAX];

    if (job->piece.total < TAG_HEADER ||
        (header->opcode != IBV_TMH_EAGER && header->opcode != IBV_TMH_RNDV))
        return VB_UNTAGGED;
    if (!vb_tags_take(job->srq->tags, be64toh(header->tag), &receive->wqe))
        return VB_UNEXPECTED;
    executor->holds_receive = true;
    receive->srq = job->srq;
    receive->cq = job->srq->cq;
    receive->domain = job->srq->domain;
    receive->frees = NULL;
    receive->detail.tagged =
        (struct ibv_wc_tm_info){be64toh(header->tag), be32toh(header->app_ctx)};
    if (header->opcode == IBV_TMH_EAGER)
        return VB_EAGER;
    if (can_fetch(job, why))
        return VB_RENDEZVOUS;
    vb_explain("QP %#x: the rendezvous for tag %#" PRIx64 " (wr_id %" PRIu64
               ") is incomplete, and left to the program: %s",
               executor->qpc->number, receive->detail.tagged.tag, receive->wqe.wr_id, why);
    return VB_HANDED_OVER;
}

static enum vb_syndrome decide(struct vb_job *job)
{
    struct vb_executor *executor = job->executor;
    uint32_t offset = job->piece.offset;

    if (executor->holds_receive)
        vb_executor_abort_receive(executor, IBV_WC_REM_ABORT_ERR);

    enum vb_tagging_kind kind = match(job);

    /* For its receive, the message begins here. */
    job->piece.offset = 0;

    enum vb_syndrome syndrome = vb_job_find_receive(job);

    job->piece.offset = offset;
    if (syndrome)
        return syndrome;
    vb_executor_take_receive(executor);
    job->srq->tags->unexpected += kind == VB_UNEXPECTED;
    executor->tagging->kind = kind;
    executor->tagging->match_is_signalled = false;
    return VB_ACK;
}

/* A message that is sent again keeps the buffer that it got the first time. */
enum vb_syndrome vb_tagging_admit(struct vb_job *job)
{
    struct vb_tagging *tagging = job->executor->tagging;

    if (!job->executor->holds_receive)
        vb_tagging_abandon(job->executor);
    if (tagging->kind != VB_UNDECIDED)
        return VB_ACK;
    if (job->piece.offset > sizeof(tagging->start))
        return vb_job_refuse(job, VB_NAK_INVALID_REQUEST,
                             "its receive went away in the middle of it");
    return gather(tagging, job) ? decide(job) : VB_ACK;
}

void vb_tagging_abandon(struct vb_executor *executor)
{
    executor->srq->tags->unexpected -= executor->tagging->kind == VB_UNEXPECTED;
    executor->tagging->kind = VB_UNDECIDED;
}

/* What the completion of the message says. */
static struct ibv_wc describe(const struct vb_executor *executor)
{
    const struct vb_tagging *tagging = executor->tagging;
    struct ibv_wc wc = executor->common;

    wc.opcode = tagging->kind == VB_UNTAGGED ? IBV_WC_TM_NO_TAG : IBV_WC_TM_RECV;
    if (tagging->kind == VB_UNEXPECTED && !vb_list_is_empty(&executor->srq->tags->held))
        wc.wc_flags |= IBV_WC_TM_SYNC_REQ;
    if (tagging->kind >= VB_EAGER && !tagging->match_is_signalled)
        wc.wc_flags |= IBV_WC_TM_MATCH;
    if (tagging->kind == VB_EAGER || tagging->kind == VB_HANDED_OVER)
        wc.wc_flags |= IBV_WC_TM_DATA_VALID;
    if (tagging->kind == VB_HANDED_OVER)
        wc.status = IBV_WC_TM_RNDV_INCOMPLETE;
    return wc;
}

/* A message of several packets is matched before its data is there. */
static void signal_match(const struct vb_job *job)
{
    const struct vb_executor *executor = job->executor;
    struct ibv_wc wc = executor->common;

    if (executor->tagging->kind != VB_EAGER || executor->tagging->match_is_signalled ||
        (job->is_last && job->piece.total <= vb_mtu_bytes(executor->qpc->attr.path_mtu)))
        return;
    wc.wr_id = executor->receive.wqe.wr_id;
    wc.opcode = IBV_WC_TM_RECV;
    wc.wc_flags |= IBV_WC_TM_MATCH;
    vb_tags_complete(job->srq, wc, executor->receive.detail.tagged);
    executor->tagging->match_is_signalled = true;
}

/* Stores those bytes of the job's piece that belong in the buffer. */
static enum vb_syndrome store_part(struct vb_job *job)
{
    struct vb_executor *executor = job->executor;
    enum vb_tagging_kind kind = executor->tagging->kind;
    const struct vb_piece whole = job->piece;
    const void *bytes = job->payload.bytes;
    uint64_t room = vb_sges_length(vb_receive_sges(&executor->receive.wqe));
    uint32_t first = kind == VB_EAGER ? TAG_HEADER : 0;
    uint32_t end = kind == VB_RENDEZVOUS    ? 0
                   : kind == VB_HANDED_OVER ? (uint32_t)VB_MIN(whole.total, room)
                                            : whole.total;
    uint32_t from = VB_MIN(VB_MAX(whole.offset, first), end);
    uint32_t to = VB_MAX(VB_MIN(whole.offset + whole.length, end), from);
    bool is_cut = from != whole.offset || to - from != whole.length;

    /* Bytes that are not read here come again, in a buffer of the wire's. */
    if (is_cut && !bytes) {
        job->piece.length = 0;
        return VB_ACK;
    }
    if (is_cut && to > from)
        job->payload.bytes = (const char *)bytes + (from - whole.offset);
    job->piece = (struct vb_piece){end - first, from - first, to - from};

    struct ibv_wc common = describe(executor);
    enum vb_syndrome syndrome = vb_job_receive(job, &common);

    job->piece =
        (struct vb_piece){whole.total, whole.offset, is_cut ? whole.length : job->piece.length};
    job->payload.bytes = bytes;
    return syndrome;
}

/* The pieces that came before the kind was known. */
static enum vb_syndrome store_kept(struct vb_job *job)
{
    struct vb_tagging *tagging = job->executor->tagging;
    const struct vb_piece piece = job->piece;
    const void *bytes = job->payload.bytes;
    bool is_last = job->is_last;

    job->piece = (struct vb_piece){piece.total, 0, tagging->kept};
    job->payload.bytes = tagging->start;
    job->is_last = false;
    tagging->kept = 0;

    enum vb_syndrome syndrome = store_part(job);

    job->piece = piece;
    job->payload.bytes = bytes;
    job->is_last = is_last;
    return syndrome;
}

enum vb_syndrome vb_tagging_store(struct vb_job *job)
{
    struct vb_executor *executor = job->executor;
    struct vb_tagging *tagging = executor->tagging;
    enum vb_tagging_kind kind = tagging->kind;

    if (kind == VB_UNDECIDED) {
        if (!job->payload.bytes)
            job->piece.length = 0;
        return VB_ACK;
    }
    signal_match(job);

    enum vb_syndrome syndrome = (tagging->kept ? store_kept(job) : VB_ACK) ?: store_part(job);

    if (syndrome || !job->is_last)
        return syndrome;
    tagging->kind = VB_UNDECIDED;
    if (kind == VB_RENDEZVOUS)
        tagging->fetch(executor, &tagging->header, &executor->receive.wqe);
    return VB_ACK;
}

void vb_tagging_finish(const struct vb_executor *executor, uint64_t wr_id, uint32_t length,
                       enum ibv_wc_status status)
{
    struct ibv_wc wc = executor->common;

    wc.wr_id = wr_id;
    wc.status = status;
    wc.opcode = IBV_WC_TM_RECV;
    wc.byte_len = status ? 0 : length;
    wc.wc_flags |= status ? 0 : IBV_WC_TM_DATA_VALID;
    vb_tags_complete(executor->srq, wc, (struct ibv_wc_tm_info){0});
}
