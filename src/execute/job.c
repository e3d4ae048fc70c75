#include "execute/job.h"

#include <inttypes.h>

#include "adapter/observer.h"
#include "execute/tagging.h"
#include "execute/windows.h"
#include "memory/mkeys.h"

static enum vb_syndrome blame_receive(struct vb_job *job, enum vb_syndrome syndrome,
                                      enum ibv_wc_status status)
{
    job->receive_status = status;
    return syndrome;
}

/* A reliable WRITE with immediate spends a receive on its refusal, if one is posted. */
static VB_COLD enum vb_syndrome blame_access(struct vb_job *job, enum vb_syndrome syndrome)
{
    if (syndrome == VB_NAK_REMOTE_ACCESS && job->is_reliable &&
        (job->operation->traits & VB_TAKES_RECEIVE) &&
        job->executor->write_notice == VB_RECEIVE_AT_START &&
        vb_executor_find_receive(job->executor, job->srq))
        return blame_receive(job, syndrome, IBV_WC_LOC_ACCESS_ERR);
    return syndrome;
}

static enum vb_syndrome find_domain(struct vb_job *job)
{
    struct vb_qpc *qpc = job->executor->qpc;

    job->srq = job->executor->srq;
    job->domain = qpc->domain;
    if (vb_likely(!qpc->ops->find_srq))
        return VB_ACK;
    job->srq = qpc->ops->find_srq(qpc, job->srq_number, job->why);
    if (!job->srq)
        return VB_NAK_INVALID_REQUEST;
    job->domain = job->srq->domain;
    return VB_ACK;
}

/* Of a request with VB_ONE_WORD. */
static uint32_t word_size(const struct vb_job *job)
{
    return job->operation->traits & VB_MASKED ? job->piece.total : sizeof(uint64_t);
}

static enum vb_syndrome check_rights(struct vb_job *job)
{
    const struct vb_qpc *qpc = job->executor->qpc;
    uint32_t right = job->operation->right & (VB_REMOTE_WRITE | VB_REMOTE_READ | VB_REMOTE_ATOMIC);

    if ((qpc->attr.qp_access_flags & right) != right)
        return vb_job_refuse(job, VB_NAK_REMOTE_ACCESS, "QP %#x lacks %s in its qp_access_flags",
                             qpc->number, vb_right_name(right));
    if ((job->operation->traits & VB_FETCHES) && qpc->attr.max_dest_rd_atomic == 0)
        return vb_job_refuse(
            job, VB_NAK_INVALID_REQUEST,
            "QP %#x has a max_dest_rd_atomic of 0, so it serves no reads or atomics", qpc->number);
    if ((job->operation->traits & VB_ONE_WORD) && job->address % word_size(job) != 0)
        return vb_job_refuse(job, VB_NAK_INVALID_REQUEST,
                             "address %#" PRIx64 " is not aligned to %u bytes", job->address,
                             word_size(job));
    return VB_ACK;
}

VB_INLINE enum vb_syndrome find_receive(struct vb_job *job)
{
    struct vb_executor *executor = job->executor;
    /* On RoCE only the last packet of a WRITE shows that it has an immediate. */
    bool has_begun = job->piece.offset && (executor->holds_receive || !job->operation->right);

    if (has_begun && (!executor->holds_receive || executor->receive.srq != job->srq))
        return vb_job_refuse(job, VB_NAK_INVALID_REQUEST,
                             "its receive went away in the middle of it");
    if (!vb_executor_find_receive(executor, job->srq))
        return vb_job_refuse(job, VB_RNR_NAK, "QP %#x has no receive posted%s",
                             executor->qpc->number, job->srq ? " on its SRQ" : "");
    if (has_begun || !(job->receive_status = vb_ask_observers(receive_found, executor)))
        return VB_ACK;
    return vb_job_refuse(job,
                         job->receive_status == IBV_WC_LOC_LEN_ERR ? VB_NAK_RECEIVE_TOO_SMALL
                                                                   : VB_NAK_RECEIVE_UNUSABLE,
                         VB_INJECTED " at QP %#x", executor->qpc->number);
}

enum vb_syndrome vb_job_find_receive(struct vb_job *job)
{
    return find_receive(job);
}

static bool is_plain_write_so_far(const struct vb_job *job)
{
    enum vb_write_notice notice = job->executor->write_notice;

    return vb_unlikely(notice != VB_RECEIVE_AT_START) &&
           job->opcode == IBV_WR_RDMA_WRITE_WITH_IMM && (notice == VB_NO_RECEIVE || !job->is_last);
}

enum vb_syndrome vb_job_admit(struct vb_job *job)
{
    enum vb_syndrome syndrome;

    job->operation = &vb_operations[is_plain_write_so_far(job) ? IBV_WR_RDMA_WRITE : job->opcode];
    job->needs_sync = false;
    if ((syndrome = find_domain(job)) || (syndrome = check_rights(job)))
        return blame_access(job, syndrome);
    if (!(job->operation->traits & VB_TAKES_RECEIVE))
        return VB_ACK;
    return vb_unlikely(job->executor->tagging) && !job->operation->right ? vb_tagging_admit(job)
                                                                         : find_receive(job);
}

VB_INLINE enum vb_syndrome fill_receive(struct vb_job *job)
{
    const struct vb_claimed_receive *receive = &job->executor->receive;
    struct vb_sges sges = vb_receive_sges(&receive->wqe);

    if (job->piece.total > vb_sges_length(sges)) {
        vb_because(job->why,
                   "the receive buffer is too small: the message has %u bytes, and the receive "
                   "(wr_id %" PRIu64 ") of QP %#x has room for %" PRIu64,
                   job->piece.total, receive->wqe.wr_id, job->executor->qpc->number,
                   vb_sges_length(sges));
        return blame_receive(job, VB_NAK_RECEIVE_TOO_SMALL, IBV_WC_LOC_LEN_ERR);
    }
    if (vb_ask_observers(receive_filling, job->executor, &job->piece, job->why) ||
        !vb_payload_store(&job->payload, sges, receive->domain, &job->piece, job->why))
        return blame_receive(job, VB_NAK_RECEIVE_UNUSABLE, IBV_WC_LOC_PROT_ERR);
    return VB_ACK;
}

struct touch {
    struct vb_job *job;
    struct vb_operands operands;
    char *response; /* NULL for a write */
    size_t skipped; /* bytes at the start of a write, which an observer stores */
};

/* Acts on `length` contiguous bytes, which are `done` bytes into the piece. */
VB_INLINE void touch_stretch(const struct touch *touch, char *memory, size_t done, size_t length)
{
    struct vb_job *job = touch->job;

    if (!touch->response) {
        vb_payload_place(&job->payload, memory, touch->skipped + done, length, &job->piece);
    } else if (vb_unlikely(job->operation->traits & VB_MASKED)) {
        vb_apply_masked_atomic(job->opcode, memory, word_size(job), job->payload.bytes,
                               touch->response);
    } else if (job->operation->traits & VB_ONE_WORD) {
        uint64_t before = vb_apply_atomic(job->opcode, memory, touch->operands);

        memcpy(touch->response, &before, sizeof(before));
    } else {
        vb_relay_in(&job->executor->pace, touch->response + done, memory, length);
    }
}

static void visit_stretch(void *touch, char *memory, size_t done, size_t length)
{
    touch_stretch(touch, memory, done, length);
}

static VB_NOINLINE enum vb_syndrome touch_indirectly(struct touch *touch, const char *registered)
{
    struct vb_job *job = touch->job;
    struct vb_umem_range range = {
        vb_key_region(job->key), (uintptr_t)registered + touch->skipped,
        job->operation->traits & VB_ONE_WORD ? word_size(job) : job->piece.length - touch->skipped};

    return vb_umem_visit(range, job->operation->right & VB_WRITING_RIGHTS, visit_stretch, touch,
                         job->why)
               ? VB_ACK
               : VB_NAK_REMOTE_ACCESS;
}

static VB_NOINLINE enum vb_syndrome touch_observed(struct touch *touch, char *memory)
{
    struct vb_job *job = touch->job;

    if (vb_ask_observers(memory_touching, job, memory, job->why))
        return VB_NAK_REMOTE_ACCESS;
    touch->skipped = vb_ask_observers(write_landing, job, memory);
    if (touch->skipped && touch->skipped == job->piece.length)
        return VB_ACK;
    if (vb_key_is_indirect(job->key))
        return touch_indirectly(touch, memory);
    touch_stretch(touch, memory + touch->skipped, 0, job->piece.length - touch->skipped);
    return VB_ACK;
}

static VB_NOINLINE enum vb_syndrome flush_memory(struct vb_job *job, struct vb_operands operands)
{
    const struct vb_key_entry *entry = vb_own_key(job->key);
    bool whole = operands.second >> 8 == VB_FLUSH_REGION;
    struct vb_access access = {
        job->key, job->domain, VB_KEY_LIVE | (uint32_t)(operands.second & 3) * VB_FLUSH_GLOBAL,
        whole ? entry->range.start : job->address, whole ? 0 : operands.first};
    void *start;

    if (!vb_key_resolve(&access, job->executor->qpc->number, job->operation->noun, &start,
                        job->why))
        return VB_NAK_REMOTE_ACCESS;
    job->flush = (struct vb_flush_range){
        .key = job->key,
        .region = vb_key_region(job->key),
        .key_serial = vb_load_relaxed(&entry->serial),
        .address = (uintptr_t)start,
        .length = whole ? entry->range.length : access.length,
    };
    job->needs_sync = vb_is_persistent_flush(job->opcode, &operands) && job->flush.length;
    vb_fence();
    return VB_ACK;
}

/* Checks the whole request each time, so that none of it is done if any of it is forbidden. */
static enum vb_syndrome touch_memory(struct vb_job *job, struct vb_operands operands,
                                     void *response)
{
    struct vb_access access = {job->key, job->domain, VB_KEY_LIVE | job->operation->right,
                               job->address, job->piece.total};
    void *start;

    if (!vb_key_resolve(&access, job->executor->qpc->number, job->operation->noun, &start,
                        job->why))
        return VB_NAK_REMOTE_ACCESS;
    if ((job->operation->traits & VB_ONE_WORD) && (uintptr_t)start % word_size(job) != 0)
        return vb_job_refuse(job, VB_NAK_INVALID_REQUEST,
                             "address %#" PRIx64 " is at %p, which is not aligned to %u bytes",
                             job->address, start, word_size(job));

    char *memory = (char *)start + job->piece.offset;

    if (vb_has_observers())
        return touch_observed(&(struct touch){job, operands, response}, memory);
    if (vb_unlikely(vb_key_is_indirect(job->key)))
        return touch_indirectly(&(struct touch){job, operands, response}, memory);
    touch_stretch(&(struct touch){job, operands, response}, memory, 0, job->piece.length);
    return VB_ACK;
}

static VB_NOINLINE enum vb_syndrome touch_through_mkey(struct touch *touch)
{
    struct vb_job *job = touch->job;
    const struct vb_mkey_visit visit = {
        .access = {job->key, job->domain, VB_KEY_LIVE | job->operation->right, job->address,
                   job->piece.total},
        .offset = job->piece.offset,
        .length = job->piece.length,
        .is_one_word = job->operation->traits & VB_ONE_WORD,
        .noun = job->operation->noun,
        .visitor = visit_stretch,
        .context = touch,
    };

    return vb_mkey_visit(&visit, job->why) ? VB_ACK : VB_NAK_REMOTE_ACCESS;
}

static enum vb_syndrome access_memory(struct vb_job *job, void *response)
{
    struct vb_operands operands = {0};

    if (job->operation->traits & VB_OPERANDS)
        memcpy(&operands, job->payload.bytes, sizeof(operands));
    else if (job->piece.total == 0)
        return VB_ACK;
    if (vb_unlikely(vb_key_is_mkey(job->key)) && job->opcode != VB_WR_FLUSH)
        return touch_through_mkey(&(struct touch){job, operands, response});

    struct vb_section section = vb_section_open();

    vb_section_add(&section, vb_token(vb_identity, VB_TOKEN_KEY, job->key));
    vb_section_enter(&section);

    enum vb_syndrome syndrome = vb_unlikely(job->opcode == VB_WR_FLUSH)
                                    ? flush_memory(job, operands)
                                    : touch_memory(job, operands, response);

    vb_section_close(&section);
    return syndrome;
}

enum vb_syndrome vb_job_fetch(struct vb_job *job, void *response)
{
    return access_memory(job, response);
}

VB_INLINE enum vb_syndrome complete_receive(struct vb_job *job, const struct ibv_wc *common)
{
    struct vb_executor *executor = job->executor;
    const struct vb_operation *operation = job->operation;
    struct vb_cqe cqe = {job->piece.total,
                         (operation->traits & VB_IMMEDIATE ? VB_CQE_IMMEDIATE : 0) |
                             (operation->right ? VB_CQE_WRITE : 0) |
                             (job->is_solicited ? VB_CQE_SOLICITED : 0),
                         job->immediate};

    if (vb_likely(!(operation->traits & VB_INVALIDATES))) {
        vb_executor_complete_receive(executor, common, &cqe);
        return VB_ACK;
    }
    if (vb_key_is_mkey(job->immediate)
            ? !vb_mkey_invalidate(job->immediate, job->domain, true, job->why)
            : !vb_mw_invalidate(job->immediate, job->domain, executor->qpc->number, job->why))
        return blame_receive(
            job, vb_personality()->omits_invalidation_nak ? VB_NOT_READY : VB_NAK_REMOTE_ACCESS,
            IBV_WC_MW_BIND_ERR);

    struct ibv_wc invalidating = *common;

    invalidating.wc_flags |= IBV_WC_WITH_INV;
    invalidating.invalidated_rkey = job->immediate;
    vb_executor_complete_receive(executor, &invalidating, &cqe);
    return VB_ACK;
}

static VB_NOINLINE void complete_unsolicited(const struct vb_job *job)
{
    struct vb_executor *executor = job->executor;
    struct vb_cqe cqe = {job->piece.total, VB_CQE_IMMEDIATE | VB_CQE_WRITE, job->immediate};

    executor->receive = (struct vb_claimed_receive){executor->cq, .detail.is_unsolicited = true};
    vb_executor_complete_receive(executor, &executor->common, &cqe);
}

enum vb_syndrome vb_job_receive(struct vb_job *job, const struct ibv_wc *common)
{
    return fill_receive(job) ?: job->is_last ? complete_receive(job, common) : VB_ACK;
}

enum vb_syndrome vb_job_store(struct vb_job *job)
{
    if (!job->operation->right && vb_unlikely(job->executor->tagging))
        return vb_tagging_store(job);

    enum vb_syndrome syndrome =
        job->operation->right ? access_memory(job, NULL) : fill_receive(job);

    if (vb_unlikely(syndrome))
        return blame_access(job, syndrome);
    if (!(job->operation->traits & VB_TAKES_RECEIVE)) {
        if (vb_unlikely(job->opcode == IBV_WR_RDMA_WRITE_WITH_IMM) && job->is_last)
            complete_unsolicited(job);
        return VB_ACK;
    }
    vb_executor_take_receive(job->executor);
    return job->is_last ? complete_receive(job, &job->executor->common) : VB_ACK;
}

bool vb_job_fail_receive(const struct vb_job *job, enum vb_syndrome syndrome)
{
    if (!job->receive_status)
        return false;

    struct vb_qpc *qpc = job->executor->qpc;

    if (syndrome == VB_NAK_REMOTE_ACCESS && qpc->ops->fail)
        qpc->ops->raise(qpc, IBV_EVENT_QP_ACCESS_ERR);
    vb_executor_fail_receive(job->executor, job->receive_status, job->why);
    return true;
}

void vb_job_fail_responder(const struct vb_job *job, enum vb_syndrome syndrome)
{
    static const enum ibv_event_type events[VB_SYNDROME_COUNT] = {
        [VB_NAK_INVALID_REQUEST] = IBV_EVENT_QP_REQ_ERR,
        [VB_NAK_REMOTE_ACCESS] = IBV_EVENT_QP_ACCESS_ERR,
        [VB_NAK_NOT_DURABLE] = IBV_EVENT_QP_FATAL,
    };
    struct vb_qpc *qpc = job->executor->qpc;
    char cause[VB_SENTENCE_MAX];

    if (!events[syndrome])
        return;
    vb_because(cause, "%s from QP %#x was refused", vb_opcode_name(job->opcode), job->source);
    if (!qpc->ops->fail) {
        vb_qpc_explain(qpc, "%s, and the %s goes on: %s", cause, qpc->stats->type, job->why);
        return;
    }
    vb_qpc_explain(qpc, "%s, which moves the QP to ERR: %s", cause, job->why);
    qpc->ops->raise(qpc, events[syndrome]);
    qpc->ops->fail(qpc, cause);
}
