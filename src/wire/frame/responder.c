/* Executing requests that came as frames. This is the one place where a request can be refused. */
#include "wire/frame/responder.h"

#include <inttypes.h>
#include <unistd.h>

#include "adapter/counters.h"
#include "adapter/traffic.h"
#include "observe/check/check.h"
#include "observe/faults/faults.h"
#include "observe/observe.h"
#include "observe/trace/trace.h"
#include "qp/dc/dc.h"
#include "qp/xrc/xrc.h"
#include "wire/frame/lending.h"
#include "wire/path.h"

/* A piece of a request on its way through the steps below. */
struct job {
    struct vb_qp *qp;
    const struct vb_arrival *arrival;
    const struct vb_frame *frame;
    const struct vb_operation *operation;
    struct vb_srq *srq;
    uint32_t domain;
    struct vb_piece piece;
    bool is_last;
    bool is_deferred;
    enum ibv_wc_status injected; /* into its receive */
    char why[VB_SENTENCE_MAX];
};
#include "adapter/first_port.h"
#include "memory/umem.h"

#define refuse(job, refusal, ...) (vb_because((job)->why, __VA_ARGS__), (refusal))

/* Held back in case more requests of the same batch can share it. Under the progress lock. */
static struct vb_frame owed;

void vb_responder_forget(void)
{
    owed = (struct vb_frame){0};
}

void vb_responder_acknowledge(struct vb_link *link)
{
    if (owed.kind != VB_FRAME_ACK)
        return;
    if (vb_unlikely(vb_is_traced))
        vb_trace_reply(&owed, NULL, 0);
    vb_frame_send(link, &owed);
    owed.kind = VB_FRAME_REQUEST;
}

static struct vb_frame reply_to(const struct vb_frame *request, enum vb_frame_kind kind)
{
    return (struct vb_frame){
        .kind = kind,
        .target = request->source,
        .code = kind == VB_FRAME_RESPONSE ? request->code : 0,
        .source = request->target,
        .attempt = request->attempt,
        .psn = request->psn,
        .transport = request->transport,
        .mtu = request->mtu,
        .srq = request->transport == VB_DCI ? request->srq : 0,
        .length = request->length,
        .offset = request->offset,
    };
}

static void owe_acknowledgement(const struct job *job, uint32_t psn)
{
    struct vb_frame reply = reply_to(job->frame, VB_FRAME_ACK);

    if (owed.source != reply.source || owed.target != reply.target || owed.srq != reply.srq ||
        owed.attempt != reply.attempt)
        vb_responder_acknowledge(job->arrival->link);
    owed = reply;
    owed.psn = psn;
}

void vb_responder_note_contact(struct vb_qp *qp)
{
    if (!qp->responder.contacted && qp->state == IBV_QPS_RTR)
        vb_qp_raise(qp, IBV_EVENT_COMM_EST);
    qp->responder.contacted = true;
}

/* VB_TRANSPORT_COUNT for those that execute no requests. */
static enum vb_transport partner_of(enum vb_transport transport)
{
    static const enum vb_transport partners[VB_TRANSPORT_COUNT] = {
        [VB_RC] = VB_RC,
        [VB_UC] = VB_UC,
        [VB_UD] = VB_TRANSPORT_COUNT,
        [VB_XRC_SEND] = VB_TRANSPORT_COUNT,
        [VB_XRC_RECV] = VB_XRC_SEND,
        [VB_DCI] = VB_TRANSPORT_COUNT,
        [VB_DCT] = VB_DCI,
    };

    return partners[transport];
}

static enum vb_refusal check_access_key(struct job *job)
{
    const struct vb_qp *qp = job->qp;

    if (qp->dc.key == qp->dc.owner->dc.key)
        return VB_ACCEPTED;
    vb_count(vb_port(), VB_COUNT_DC_KEY_VIOLATIONS, job->frame->offset == 0);
    return refuse(job, VB_ACCESS_VIOLATION, "%#" PRIx64 " is not the access key of DCT %#x",
                  qp->dc.key, qp->number);
}

static enum vb_refusal check_connection(struct job *job)
{
    const struct vb_qp *qp = job->qp;
    const struct vb_frame *frame = job->frame;
    enum vb_transport partner = partner_of(qp->transport);

    if (vb_unlikely(vb_is_watched) && vb_port_is_down(vb_port()))
        return refuse(job, VB_NOT_READY, "the port of QP %#x is down", qp->number);
    if (qp->state == IBV_QPS_ERR)
        return refuse(job, VB_NOT_READY, "QP %#x is in the error state (ERR), since %s", qp->number,
                      qp->flush_cause);
    if (!vb_responds(qp))
        return refuse(job, VB_NOT_READY, "QP %#x is in %s, and not yet in RTR", qp->number,
                      vb_state_name(qp->state));
    if (frame->transport != partner || partner == VB_TRANSPORT_COUNT)
        return refuse(job, VB_NOT_READY, "QP %#x is of type %s, and QP %#x of type %s", qp->number,
                      vb_transport_name(qp->transport), frame->source,
                      vb_transport_name(frame->transport));
    if (frame->source != qp->attr.dest_qp_num)
        return refuse(job, VB_NOT_READY, "QP %#x is connected to another QP, %#x, and not to %#x",
                      qp->number, qp->attr.dest_qp_num, frame->source);
    if (!vb_is_reliable(qp->transport))
        return VB_ACCEPTED;
    if (!qp->site)
        return refuse(job, VB_NOT_READY,
                      "QP %#x cannot answer, since its own address vector is unreachable",
                      qp->number);

    if (frame->sets_psn && qp->transport != VB_RC)
        vb_store_relaxed(&qp->lane.cursor->psn, frame->psn);

    uint32_t expected = vb_load_relaxed(&qp->lane.cursor->psn);

    if (frame->psn != expected)
        return refuse(job, VB_NOT_READY,
                      "the PSNs differ: QP %#x expects %#x (rq_psn), and was sent %#x (sq_psn)",
                      qp->number, expected, frame->psn);
    return vb_unlikely(qp->transport == VB_DCT) ? check_access_key(job) : VB_ACCEPTED;
}

static bool continues_message(const struct job *job)
{
    const struct vb_responder *responder = &job->qp->responder;

    return responder->in_message && vb_responds(job->qp) &&
           job->frame->source == job->qp->attr.dest_qp_num && job->frame->psn == responder->psn &&
           job->frame->attempt == responder->attempt && job->frame->offset == responder->offset;
}

static enum vb_refusal check_form(struct job *job)
{
    const struct vb_frame *frame = job->frame;

    if (!vb_operation_exists(frame->code, frame->transport % VB_TRANSPORT_COUNT) ||
        (vb_operations[frame->code].traits & VB_LOCAL) || frame->length > VB_MAX_MESSAGE ||
        frame->offset > frame->length)
        return refuse(job, VB_INVALID_REQUEST, "the request was malformed");
    if (vb_unlikely(frame->doom))
        return refuse(job,
                      frame->doom == VB_ACCESS_VIOLATION || frame->doom == VB_NOT_DURABLE
                          ? frame->doom
                          : VB_INVALID_REQUEST,
                      VB_INJECTED " at QP %#x", frame->source);
    job->operation = &vb_operations[frame->code];

    uint32_t traits = job->operation->traits;
    uint32_t rest = frame->length - frame->offset;
    bool carries = traits & VB_CARRIES_DATA;

    job->piece = (struct vb_piece){frame->length, frame->offset,
                                   carries ? job->arrival->length : VB_MIN(rest, VB_PAYLOAD_MAX)};
    job->is_last = job->piece.length == rest;
    if ((carries ? !vb_arrival_fits(job->arrival, rest)
                 : job->arrival->is_part || job->arrival->length != vb_payload_size(traits, 0)) ||
        ((traits & VB_ONE_WORD) && frame->length != sizeof(uint64_t)))
        return refuse(job, VB_INVALID_REQUEST, "the request was malformed");
    if (frame->mtu != job->qp->attr.path_mtu &&
        frame->length > vb_mtu_bytes(VB_MIN((uint32_t)frame->mtu, job->qp->attr.path_mtu)))
        return refuse(job, VB_INVALID_REQUEST,
                      "its %u bytes take several packets, and path_mtu is %u at QP %#x but %u at "
                      "QP %#x",
                      frame->length, vb_mtu_bytes(frame->mtu), frame->source,
                      vb_mtu_bytes(job->qp->attr.path_mtu), job->qp->number);
    return VB_ACCEPTED;
}

static enum vb_refusal find_domain(struct job *job)
{
    job->srq = job->qp->srq;
    job->domain = job->qp->domain;
    if (vb_likely(job->qp->transport != VB_XRC_RECV))
        return VB_ACCEPTED;
    job->srq = vb_xrc_find_srq(job->qp, job->frame->srq, job->why);
    if (!job->srq)
        return VB_INVALID_REQUEST;
    job->domain = job->srq->domain;
    return VB_ACCEPTED;
}

static enum vb_refusal check_rights(struct job *job)
{
    const struct vb_qp *qp = job->qp;
    uint32_t right = job->operation->right & (VB_REMOTE_WRITE | VB_REMOTE_READ | VB_REMOTE_ATOMIC);

    if ((qp->attr.qp_access_flags & right) != right)
        return refuse(job, VB_ACCESS_VIOLATION, "QP %#x lacks %s in its qp_access_flags",
                      qp->number, vb_right_name(right));
    if ((job->operation->traits & VB_FETCHES) && qp->attr.max_dest_rd_atomic == 0)
        return refuse(job, VB_INVALID_REQUEST,
                      "QP %#x has a max_dest_rd_atomic of 0, so it serves no reads or atomics",
                      qp->number);
    if ((job->operation->traits & VB_ONE_WORD) && job->frame->address % sizeof(uint64_t) != 0)
        return refuse(job, VB_INVALID_REQUEST, "address %#" PRIx64 " is not aligned to 8 bytes",
                      job->frame->address);
    return VB_ACCEPTED;
}

static enum vb_refusal find_receive(struct job *job)
{
    struct vb_qp *qp = job->qp;

    if (!(job->operation->traits & VB_TAKES_RECEIVE))
        return VB_ACCEPTED;
    if (job->piece.offset &&
        (!qp->responder.holds_receive || qp->responder.landing.srq != job->srq))
        return refuse(job, VB_INVALID_REQUEST, "its receive went away in the middle of it");
    while (!vb_landing_find(qp, job->srq)) {
        if (!vb_is_reliable(qp->transport))
            job->is_deferred = vb_landing_defer(qp, job->arrival->link);
        else if (!vb_landing_await(qp, job->srq, job->arrival->link))
            continue;
        return refuse(job, VB_NO_RECEIVE, "QP %#x has no receive posted%s", qp->number,
                      job->srq ? " on its SRQ" : "");
    }
    if (vb_likely(!vb_faults_on_verbs) || job->piece.offset ||
        !(job->injected = vb_faults_judge_receive(qp)))
        return VB_ACCEPTED;
    return refuse(job,
                  job->injected == IBV_WC_LOC_LEN_ERR ? VB_RECEIVE_TOO_SMALL : VB_RECEIVE_UNUSABLE,
                  VB_INJECTED " at QP %#x", qp->number);
}

static enum vb_refusal fill_receive(struct job *job)
{
    const struct vb_landing *landing = &job->qp->responder.landing;
    struct vb_sges sges = vb_receive_sges(&landing->receive);

    if (job->piece.total > vb_sges_length(sges))
        return refuse(job, VB_RECEIVE_TOO_SMALL,
                      "the receive buffer is too small: the message has %u bytes, and the receive "
                      "(wr_id %" PRIu64 ") of QP %#x has room for %" PRIu64,
                      job->piece.total, landing->receive.wr_id, job->qp->number,
                      vb_sges_length(sges));
    if (vb_unlikely(vb_is_checked) && !vb_check_landing(job->qp, job->piece, job->why))
        return VB_RECEIVE_UNUSABLE;
    return vb_arrival_store(job->arrival, sges, landing->domain, &job->piece, job->why)
               ? VB_ACCEPTED
               : VB_RECEIVE_UNUSABLE;
}

static VB_NOINLINE enum vb_refusal begin_sync(struct job *job, const struct vb_access *access,
                                              void *start, bool whole)
{
    const struct vb_key_entry *entry = vb_own_key(access->key);
    struct vb_flush flush = {
        .link = job->arrival->link,
        .frame = *job->frame,
        .key_serial = vb_load_relaxed(&entry->serial),
        .region = vb_key_region(access->key),
        .address = (uintptr_t)start,
        .length = whole ? entry->range.length : access->length,
    };

    if (job->qp->responder.flush_ticket)
        return refuse(job, VB_NOT_READY, "QP %#x is busy with an earlier flush", job->qp->number);
    if (flush.length == 0)
        return VB_ACCEPTED;
    if (!vb_sync_begin(&flush, job->why))
        return VB_NOT_DURABLE;
    job->qp->responder.flush_ticket = flush.ticket;
    job->is_last = false; /* vb_responder_conclude() does the rest */
    return VB_ACCEPTED;
}

struct touch {
    struct job *job;
    struct vb_operands operands;
    char *response;
};

/* Acts on `length` contiguous bytes, which are `done` bytes into the piece. */
VB_INLINE void touch_stretch(const struct touch *touch, char *memory, size_t done, size_t length)
{
    struct job *job = touch->job;
    uint32_t traits = job->operation->traits;

    if (traits & VB_CARRIES_DATA) {
        vb_arrival_place(job->arrival, memory, done, length, &job->piece);
    } else if (traits & VB_ONE_WORD) {
        uint64_t before = vb_apply_atomic(job->frame->code, memory, touch->operands);

        memcpy(touch->response, &before, sizeof(before));
    } else {
        vb_relay_in(&job->qp->pace, touch->response + done, memory, length);
    }
}

static void visit_stretch(void *touch, char *memory, size_t done, size_t length)
{
    touch_stretch(touch, memory, done, length);
}

static VB_NOINLINE enum vb_refusal touch_indirectly(struct touch *touch, const char *registered)
{
    struct job *job = touch->job;
    struct vb_umem_range range = {vb_key_region(job->frame->key), (uintptr_t)registered,
                                  job->operation->traits & VB_ONE_WORD ? sizeof(uint64_t)
                                                                       : job->piece.length};

    return vb_umem_visit(range, job->operation->right & VB_WRITING_RIGHTS, visit_stretch, touch,
                         job->why)
               ? VB_ACCEPTED
               : VB_ACCESS_VIOLATION;
}

/* Checks the whole request each time, so that none of it is done if any of it is forbidden. */
static enum vb_refusal touch_memory(struct job *job, struct vb_operands operands, void *response)
{
    const struct vb_frame *frame = job->frame;
    struct vb_access access = {frame->key, job->domain, VB_KEY_LIVE | job->operation->right,
                               frame->address, frame->length};
    uint32_t traits = job->operation->traits;
    bool whole = operands.second >> 8 == VB_FLUSH_REGION;
    void *start;

    if (frame->code == VB_WR_FLUSH) {
        access.flags = VB_KEY_LIVE | (uint32_t)(operands.second & 3) * VB_FLUSH_GLOBAL;
        access.start = whole ? vb_own_key(frame->key)->range.start : access.start;
        access.length = whole ? 0 : operands.first;
    }
    if (!vb_key_resolve(&access, job->qp->number, job->operation->noun, &start, job->why))
        return VB_ACCESS_VIOLATION;
    if ((traits & VB_ONE_WORD) && (uintptr_t)start % sizeof(uint64_t) != 0)
        return refuse(job, VB_INVALID_REQUEST,
                      "address %#" PRIx64 " is at %p, which is not aligned to 8 bytes",
                      frame->address, start);

    char *memory = (char *)start + job->piece.offset;

    if (vb_unlikely(vb_is_checked) && !vb_check_target(frame, memory, job->piece.length, job->why))
        return VB_ACCESS_VIOLATION;
    if (vb_is_persistent_flush(frame->code, operands))
        return begin_sync(job, &access, start, whole);
    if (frame->code == VB_WR_FLUSH)
        vb_fence();
    else if (vb_unlikely(vb_key_is_indirect(frame->key)))
        return touch_indirectly(&(struct touch){job, operands, response}, memory);
    else
        touch_stretch(&(struct touch){job, operands, response}, memory, 0, job->piece.length);
    return VB_ACCEPTED;
}

static enum vb_refusal access_memory(struct job *job, void *response)
{
    struct vb_operands operands = {0};

    if (job->operation->traits & VB_OPERANDS)
        memcpy(&operands, job->arrival->payload, sizeof(operands));
    else if (job->piece.total == 0)
        return VB_ACCEPTED;

    struct vb_section section = vb_section_open();

    vb_section_add(&section, vb_token(vb_identity, VB_TOKEN_KEY, job->frame->key));
    vb_section_enter(&section);

    enum vb_refusal refusal = touch_memory(job, operands, response);

    vb_section_close(&section);
    return refusal;
}

static void move_cursor(const struct job *job)
{
    const struct vb_frame *frame = job->frame;

    /* Pairs with vb_direct_is_in_step(): an unreliable requester learns only from this that we
     * are done.
     */
    vb_store_release(&job->qp->lane.cursor->psn,
                     vb_psn_add(frame->psn, vb_packets(frame->length, frame->mtu)));
}

void vb_responder_recall(struct vb_qp *qp)
{
    if (qp->responder.borrower)
        vb_link_recall(qp->responder.borrower, &qp->responder);
    qp->responder.borrower = NULL;
}

static VB_NOINLINE bool lend_response(const struct job *job, const struct vb_frame *reply)
{
    const struct vb_frame *frame = job->frame;
    struct vb_responder *responder = &job->qp->responder;
    struct vb_access access = {frame->key, job->domain, VB_KEY_LIVE | VB_REMOTE_READ,
                               frame->address, frame->length};

    if (responder->borrower != job->arrival->link)
        vb_responder_recall(job->qp);
    if (!vb_lend_response(job->arrival->link, reply, access, job->piece, responder))
        return false;
    responder->borrower = job->arrival->link;
    vb_path_enrol(job->qp);
    if (job->is_last)
        move_cursor(job);
    return true;
}

static enum vb_refusal respond(struct job *job)
{
    struct vb_link *link = job->arrival->link;
    struct vb_frame reply = reply_to(job->frame, VB_FRAME_RESPONSE);

    vb_responder_acknowledge(link);
    vb_fence(); /* a read must not pass the writes before it */
    if (job->piece.length >= VB_LOAN_MIN && !vb_is_watched && lend_response(job, &reply))
        return VB_ACCEPTED;

    void *response = vb_link_reserve(link, job->piece.length, true);

    if (!response)
        return refuse(job, VB_NOT_READY, "the link is closed");

    enum vb_refusal refusal = access_memory(job, response);

    if (refusal) {
        vb_link_abandon(link);
        return refusal;
    }
    if (job->is_last)
        move_cursor(job);
    if (vb_unlikely(vb_is_traced))
        vb_trace_reply(&reply, response, job->piece.length);
    vb_link_commit(link, VB_SERVICE_TRANSPORT, &reply);
    return VB_ACCEPTED;
}

static enum vb_refusal complete_receive(struct job *job)
{
    const struct vb_frame *frame = job->frame;
    uint32_t traits = job->operation->traits;
    struct ibv_wc wc = job->qp->lane.common;

    if ((traits & VB_INVALIDATES) &&
        !vb_mw_invalidate(frame->immediate, job->domain, job->qp->number, job->why))
        return VB_ACCESS_VIOLATION;
    wc.opcode = job->operation->right ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV;
    wc.byte_len = frame->length;
    wc.wc_flags = (traits & VB_IMMEDIATE ? IBV_WC_WITH_IMM : 0) |
                  (traits & VB_INVALIDATES ? IBV_WC_WITH_INV : 0);
    wc.imm_data = wc.wc_flags ? frame->immediate : 0;
    vb_landing_complete(job->qp, &wc, frame->solicited);
    return VB_ACCEPTED;
}

/*
 * A thread that a receive wakes may answer at once, and programs expect a send to complete before
 * its answer arrives. So the answer must follow the acknowledgement, and on the same link of twins.
 */
static void acknowledge_before_any_answer(struct vb_qp *qp, struct vb_link *link)
{
    vb_responder_acknowledge(link);
    if (qp->transport == VB_RC && qp->site && qp->sq.completed == qp->sq.posted)
        vb_path_choose(qp, vb_path_of(link));
}

static enum vb_refusal deliver(struct job *job)
{
    bool takes_receive = job->operation->traits & VB_TAKES_RECEIVE;
    enum vb_refusal refusal = job->operation->right ? access_memory(job, NULL) : fill_receive(job);

    if (!refusal && takes_receive)
        vb_landing_take(job->qp);
    if (!refusal && takes_receive && job->is_last)
        refusal = complete_receive(job);
    if (refusal || !job->is_last)
        return refusal;
    move_cursor(job);
    if (!vb_is_reliable(job->qp->transport))
        return VB_ACCEPTED;
    owe_acknowledgement(
        job, vb_psn_add(job->frame->psn, vb_packets(job->frame->length, job->frame->mtu)));
    if (takes_receive && job->qp->responder.landing.cq->ibv.channel)
        acknowledge_before_any_answer(job->qp, job->arrival->link);
    return VB_ACCEPTED;
}

static void count_traffic(const struct job *job)
{
    uint32_t traits = job->operation->traits;
    uint32_t mtu = job->qp->attr.path_mtu;

    vb_flow_add_request(&vb_traffic(vb_port())->received, traits, job->piece.total, mtu);
    if (traits & VB_FETCHES)
        vb_flow_add_message(&vb_traffic(vb_port())->sent, job->piece.total, mtu);
}

static enum vb_refusal execute(struct job *job)
{
    struct vb_responder *responder = &job->qp->responder;
    enum vb_refusal refusal = job->frame->offset ? VB_ACCEPTED : check_connection(job);

    if (refusal)
        return refusal;
    if (vb_unlikely(!responder->contacted))
        vb_responder_note_contact(job->qp);
    responder->in_message = false;
    if ((refusal = check_form(job)) || (refusal = find_domain(job)) ||
        (refusal = check_rights(job)) || (refusal = find_receive(job)))
        return refusal;
    if (vb_unlikely(responder->borrower) && job->frame->code != IBV_WR_RDMA_READ)
        vb_responder_recall(job->qp);
    refusal = job->operation->traits & VB_FETCHES ? respond(job) : deliver(job);
    if (refusal)
        return refusal;
    if (job->is_last || responder->flush_ticket) {
        count_traffic(job);
        return VB_ACCEPTED;
    }
    responder->in_message = true;
    responder->psn = job->frame->psn;
    responder->attempt = job->frame->attempt;
    responder->offset = job->piece.offset + job->piece.length;
    return VB_ACCEPTED;
}

static const char *name_of(const struct vb_frame *frame)
{
    return frame->code < VB_WR_COUNT && vb_operations[frame->code].name
               ? vb_operations[frame->code].name
               : "request";
}

/* What a refusal does to this end. */
static void suffer(const struct job *job, enum vb_refusal refusal)
{
    static const enum ibv_event_type events[] = {
        [VB_INVALID_REQUEST] = IBV_EVENT_QP_REQ_ERR,
        [VB_ACCESS_VIOLATION] = IBV_EVENT_QP_ACCESS_ERR,
        [VB_NOT_DURABLE] = IBV_EVENT_QP_FATAL,
    };
    struct vb_qp *qp = job->qp;
    bool is_fatal = refusal < VB_COUNT(events) && events[refusal];
    char cause[VB_SENTENCE_MAX];

    if (refusal == VB_ACCESS_VIOLATION)
        vb_count_error(vb_port(), VB_COUNT_REFUSED_ACCESSES);
    if (job->injected) {
        vb_landing_fail(qp, job->injected, job->why);
    } else if (refusal == VB_RECEIVE_TOO_SMALL || refusal == VB_RECEIVE_UNUSABLE) {
        vb_landing_fail(qp,
                        refusal == VB_RECEIVE_TOO_SMALL ? IBV_WC_LOC_LEN_ERR : IBV_WC_LOC_PROT_ERR,
                        job->why);
    } else if (job->frame->transport == VB_UC) {
        vb_explain("QP %#x: %s from QP %#x was dropped: %s", job->frame->target,
                   name_of(job->frame), job->frame->source, job->why);
    } else if (is_fatal && qp->transport == VB_DCT) {
        vb_qp_explain(qp, "%s from QP %#x was refused, and the DCT goes on: %s",
                      name_of(job->frame), job->frame->source, job->why);
    } else if (is_fatal) {
        vb_because(cause, "%s from QP %#x was refused", name_of(job->frame), job->frame->source);
        vb_qp_explain(qp, "%s, which moves the QP to ERR: %s", cause, job->why);
        vb_qp_raise(qp, events[refusal]);
        vb_qp_fail(qp, cause);
    }
}

static VB_COLD void turn_down(const struct job *job, enum vb_refusal refusal)
{
    struct vb_frame reply = reply_to(job->frame, VB_FRAME_REFUSAL);

    if (job->is_deferred)
        return;
    suffer(job, refusal);
    if (job->frame->transport == VB_UC)
        return;
    reply.code = refusal;
    reply.immediate = job->qp ? job->qp->attr.min_rnr_timer : 0;
    vb_responder_acknowledge(job->arrival->link);
    if (vb_is_traced)
        vb_trace_reply(&reply, NULL, 0);
    vb_link_send(job->arrival->link, VB_SERVICE_TRANSPORT, &reply, job->why,
                 (uint32_t)strlen(job->why));
}

/* On failure the job's `why` says why. */
static struct vb_qp *find_qp(struct job *job)
{
    struct vb_qp *qp = vb_qp_find(job->frame->target);

    if (vb_likely(qp))
        return qp->transport == VB_DCT ? vb_dct_responder(qp, job->arrival, job->why) : qp;
    if (job->frame->transport == VB_XRC_SEND)
        return vb_xrc_proxy(job->arrival, &job->is_deferred, job->why);
    vb_because(job->why, "there is no QP %#x in process %d, or no longer", job->frame->target,
               getpid());
    return NULL;
}

/* The rest of a message that was refused is refused in turn. */
static enum vb_refusal admit(struct job *job)
{
    if (job->frame->offset == 0 || continues_message(job))
        return execute(job);

    enum vb_refusal refusal = check_connection(job);

    return refusal ? refusal
                   : refuse(job, VB_NOT_READY, "QP %#x missed the start", job->qp->number);
}

void vb_responder_execute(const struct vb_arrival *request)
{
    struct job job;

    job.arrival = request;
    job.frame = request->frame;
    job.is_deferred = false;
    job.injected = IBV_WC_SUCCESS;
    job.qp = find_qp(&job);
    if (job.qp)
        vb_lock(&job.qp->lock);

    enum vb_refusal refusal = job.qp ? admit(&job) : VB_NOT_READY;

    if (vb_unlikely(refusal) &&
        (refusal != VB_NOT_READY || job.frame->offset == 0 || job.frame->transport != VB_UC))
        turn_down(&job, refusal);
    if (job.qp)
        vb_unlock(&job.qp->lock);
}

static enum vb_refusal conclude(struct job *job, uint64_t ticket, const char *fault)
{
    const struct vb_frame *frame = job->frame;

    if (!job->qp || job->qp->responder.flush_ticket != ticket)
        return refuse(job, VB_NOT_READY, "QP %#x was reset or destroyed during the flush",
                      frame->target);
    job->qp->responder.flush_ticket = 0;

    enum vb_refusal refusal = check_connection(job);

    if (refusal)
        return refusal;
    if (fault)
        return refuse(job, VB_NOT_DURABLE, "%s", fault);
    move_cursor(job);
    owe_acknowledgement(job, vb_psn_add(frame->psn, vb_packets(frame->length, frame->mtu)));
    vb_responder_acknowledge(job->arrival->link);
    return VB_ACCEPTED;
}

void vb_responder_conclude(const struct vb_flush *flush, const char *fault)
{
    struct vb_arrival request = {flush->link, &flush->frame};
    struct job job = {vb_qp_find(flush->frame.target), &request, &flush->frame};

    if (job.qp && job.qp->transport == VB_DCT)
        job.qp = vb_dct_responder(job.qp, &request, job.why);
    if (job.qp)
        vb_lock(&job.qp->lock);

    enum vb_refusal refusal = conclude(&job, flush->ticket, fault);

    if (refusal)
        turn_down(&job, refusal);
    if (job.qp)
        vb_unlock(&job.qp->lock);
}

void vb_responder_hear(const struct vb_arrival *news)
{
    struct vb_qp *qp = vb_qp_find(news->frame->target);

    if (!qp || !qp->receive_cq)
        return;
    vb_lock(&qp->lock);
    if (news->frame->kind == VB_FRAME_NOTICE)
        vb_cq_notice(qp->receive_cq, news->frame->immediate);
    else if (news->frame->source == qp->attr.dest_qp_num && vb_responds(qp))
        vb_responder_note_contact(qp);
    vb_unlock(&qp->lock);
}
