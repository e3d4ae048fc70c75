/* Requests that come as frames: their sender, their sequence and their answers. */
#include <stdlib.h>
#include <unistd.h>

#include "adapter/counters.h"
#include "adapter/observer.h"
#include "adapter/traffic.h"
#include "wire/directory.h"
#include "wire/frame/backlog.h"
#include "wire/frame/lending.h"

/* A piece of a request on its way through the steps below. */
struct request {
    struct vb_frame_responder *frames; /* NULL if there is none for it */
    struct vb_qpc *qpc;
    const struct vb_arrival *arrival;
    const struct vb_frame *frame;
    struct vb_job job;
};

struct vb_pending_flush {
    struct vb_frame_responder *frames; /* NULL once that has been reset */
    struct vb_path_user requester;
    struct vb_frame frame;
};

#define refuse(request, ...) vb_job_refuse(&(request)->job, __VA_ARGS__)

/* Held back in case more requests of the same batch can share it. Under the progress lock. */
static struct vb_frame owed;

void vb_frames_forget_ack(void)
{
    owed = (struct vb_frame){0};
}

void vb_frames_acknowledge(struct vb_link *link)
{
    if (owed.kind != VB_FRAME_ACK)
        return;
    vb_observe(reply_sending, &owed, NULL, 0);
    if (!vb_ask_observers(ack_leaving, link, &owed))
        vb_link_send(link, VB_SERVICE_TRANSPORT, &owed, NULL, 0);
    owed.kind = VB_FRAME_REQUEST;
}

VB_INLINE struct vb_frame reply_to(const struct vb_frame *request, enum vb_frame_kind kind)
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
        .srq = request->transport == VB_DCI || request->transport == VB_SRD ? request->srq : 0,
        .length = request->length,
        .piece = request->piece,
    };
}

VB_INLINE uint32_t psn_after(const struct vb_frame *frame)
{
    return vb_psn_add(frame->psn, vb_packets(frame->length, frame->mtu));
}

VB_INLINE void owe_ack(const struct request *request)
{
    struct vb_frame reply = reply_to(request->frame, VB_FRAME_ACK);

    if (owed.source != reply.source || owed.target != reply.target || owed.srq != reply.srq ||
        owed.attempt != reply.attempt)
        vb_frames_acknowledge(request->arrival->path->link);
    owed = reply;
    owed.psn = psn_after(request->frame);
}

/* Pairs with vb_direct_is_in_step(): an unreliable requester learns only so that we are done. */
VB_INLINE void move_psn(const struct request *request)
{
    vb_store_release(request->frames->common.psn, psn_after(request->frame));
}

VB_INLINE bool is_at_right_port(const struct request *request)
{
    return vb_tags_match(request->frame->to_port, request->qpc->port->tag);
}

VB_INLINE bool is_from_right_address(const struct request *request)
{
    const struct vb_path *path = request->arrival->path;

    return !path ||
           vb_path_comes_from(path, request->frame->from_port, &request->frames->common.origin);
}

VB_INLINE bool is_of_right_version(const struct request *request)
{
    return request->frame->is_roce_v1 == request->frames->common.origin.is_roce_v1;
}

/* For a request whose queue pair is not there for it. Only with SRD does an adapter say so. */
static enum vb_syndrome absence(const struct request *request)
{
    return request->frame->transport == VB_SRD ? VB_NAK_NO_SUCH_QP : VB_NOT_READY;
}

static VB_COLD enum vb_syndrome refuse_stranger(struct request *request)
{
    const struct vb_qpc *qpc = request->qpc;
    const struct vb_origin *origin = &request->frames->common.origin;
    const struct vb_path *path = request->arrival->path;

    if (!is_of_right_version(request))
        return refuse(
            request, VB_NOT_READY,
            "the versions of RoCE differ: the GID (sgid_index) of QP %#x is for RoCE v%d, "
            "and that of QP %#x for RoCE v%d",
            request->frame->source, request->frame->is_roce_v1 ? 1 : 2, qpc->number,
            origin->is_roce_v1 ? 1 : 2);
    if (!is_at_right_port(request))
        return refuse(request, absence(request),
                      "QP %#x is on port %u of %s, and the request was addressed to another port",
                      qpc->number, qpc->port->number, qpc->port->device->ibv.name);
    if (origin->whereabouts == VB_ACROSS_ROCE)
        return refuse(
            request, VB_NOT_READY,
            "QP %#x reaches its peer, %s, by RoCE (--peers), and the request came from %s "
            "another way",
            qpc->number, vb_host_text(&origin->address), vb_path_peer(path));
    if (origin->whereabouts == VB_NOWHERE)
        return refuse(request, VB_NOT_READY,
                      "QP %#x cannot answer, since its own address vector is unreachable",
                      qpc->number);
    if (origin->is_loopback && path->is_distant)
        return refuse(request, VB_NOT_READY,
                      "QP %#x was given a loopback GID for its peer, and QP %#x is on another host",
                      qpc->number, request->frame->source);
    return refuse(request, VB_NOT_READY,
                  "the address vector of QP %#x names another address than the one that QP %#x of "
                  "%s sends from",
                  qpc->number, request->frame->source, vb_path_peer(path));
}

static VB_COLD enum vb_syndrome refuse_at_port(struct request *request)
{
    const struct vb_qpc *qpc = request->qpc;
    char cause[VB_SENTENCE_MAX];

    if (vb_port_is_down(qpc->port))
        return refuse(request, VB_NOT_READY, "the port of QP %#x is down%s", qpc->number,
                      vb_port_describe_outage(qpc->port, cause));
    if (!vb_qpc_is_offline(qpc))
        return refuse(request, VB_NOT_READY, "its packets have %u bytes, and at QP %#x %s",
                      vb_mtu_bytes(request->frame->mtu), qpc->number,
                      vb_port_describe_mtu(qpc->port, cause));
    vb_qpc_describe_outage(qpc, cause);
    return refuse(request, VB_NOT_READY, "at QP %#x, %s", qpc->number, cause);
}

static VB_COLD enum vb_syndrome refuse_in_state(struct request *request)
{
    const struct vb_qpc *qpc = request->qpc;

    if (qpc->state == IBV_QPS_ERR)
        return refuse(request, absence(request), "QP %#x is in the error state (ERR), since %s",
                      qpc->number, qpc->flush.cause);
    return refuse(request, absence(request), "QP %#x is in %s, and not yet in RTR", qpc->number,
                  vb_state_name(qpc->state));
}

VB_INLINE enum vb_syndrome check_sender(struct request *request)
{
    const struct vb_responder *responder = &request->frames->common;
    const struct vb_qpc *qpc = request->qpc;
    const struct vb_frame *frame = request->frame;

    if (vb_unlikely(vb_qpc_is_offline(qpc) ||
                    !vb_port_carries(qpc->port, frame->mtu, frame->length)))
        return refuse_at_port(request);
    if (vb_unlikely(vb_ask_observers(is_cut_off, request->qpc, request->arrival)))
        return refuse(request, VB_NOT_READY, "the link to QP %#x is down, since " VB_INJECTED,
                      qpc->number);
    if (vb_unlikely(!vb_qpc_responds(qpc)))
        return refuse_in_state(request);
    if (vb_unlikely(frame->transport != responder->ops->partner || !responder->ops->served_opcodes))
        return refuse(request, absence(request), "QP %#x is of type %s, and QP %#x of type %s",
                      qpc->number, vb_transport_name(responder->ops->transport), frame->source,
                      vb_transport_name(frame->transport));
    if (vb_unlikely(frame->source != responder->peer))
        return refuse(request, VB_NOT_READY,
                      "QP %#x is connected to another QP, %#x, and not to %#x", qpc->number,
                      responder->peer, frame->source);
    return vb_likely(is_at_right_port(request) && is_from_right_address(request) &&
                     is_of_right_version(request))
               ? VB_ACK
               : refuse_stranger(request);
}

/* UC takes any PSN. */
VB_INLINE enum vb_syndrome check_psn(struct request *request)
{
    const struct vb_responder *responder = &request->frames->common;
    const struct vb_transport_ops *ops = responder->ops;
    const struct vb_frame *frame = request->frame;

    if (!ops->is_reliable)
        return VB_ACK;
    if (vb_unlikely(frame->sets_psn) && ops->announces_psns)
        vb_store_relaxed(responder->psn, frame->psn);

    uint32_t expected = vb_load_relaxed(responder->psn);

    if (vb_unlikely(frame->psn != expected))
        return refuse(request, VB_NOT_READY,
                      "the PSNs differ: QP %#x expects %#x (rq_psn), and was sent %#x (sq_psn)",
                      request->qpc->number, expected, frame->psn);
    return vb_unlikely(ops->admit) ? ops->admit(&request->job, !request->arrival->offset) : VB_ACK;
}

/* The rest of a message that was refused is refused in turn. */
VB_INLINE enum vb_syndrome check_sequence(struct request *request)
{
    const struct vb_frame_responder *frames = request->frames;
    const struct vb_frame *frame = request->frame;
    uint32_t offset = request->arrival->offset;

    if (offset && offset == frames->offset && frame->psn == frames->psn &&
        frame->attempt == frames->attempt)
        return VB_ACK;

    enum vb_syndrome syndrome = check_psn(request);

    return syndrome || !offset
               ? syndrome
               : refuse(request, VB_NOT_READY, "QP %#x missed the start", request->qpc->number);
}

static VB_COLD enum vb_syndrome refuse_as_injected(struct request *request)
{
    enum vb_syndrome asked = request->frame->injected;

    return refuse(request,
                  asked == VB_NAK_REMOTE_ACCESS || asked == VB_NAK_NOT_DURABLE
                      ? asked
                      : VB_NAK_INVALID_REQUEST,
                  VB_INJECTED " at QP %#x", request->frame->source);
}

/* Describes the piece in the job. */
VB_INLINE enum vb_syndrome check_form(struct request *request)
{
    const struct vb_arrival *arrival = request->arrival;
    const struct vb_frame *frame = request->frame;
    uint32_t mtu = request->qpc->attr.path_mtu;

    if (vb_unlikely(
            !vb_opcode_is_in(vb_with_vendor_opcodes(request->frames->common.ops->served_opcodes),
                             frame->code) ||
            (vb_operations[frame->code].traits & VB_LOCAL) || frame->length > VB_MAX_MESSAGE ||
            arrival->offset > frame->length))
        return refuse(request, VB_NAK_INVALID_REQUEST, "the request was malformed");
    if (vb_unlikely(frame->injected))
        return refuse_as_injected(request);

    uint32_t traits = vb_operations[frame->code].traits;
    uint32_t rest = frame->length - arrival->offset;
    bool carries = traits & VB_CARRIES_DATA;

    request->job.piece = (struct vb_piece){
        frame->length, arrival->offset, carries ? arrival->length : VB_MIN(rest, VB_PAYLOAD_MAX)};
    request->job.is_last = request->job.piece.length == rest;
    if ((carries ? !vb_arrival_fits(arrival, rest)
                 : arrival->is_part || arrival->length != vb_payload_size(traits, 0)) ||
        ((traits & VB_ONE_WORD) && !vb_is_word_length(traits, frame->length)))
        return refuse(request, VB_NAK_INVALID_REQUEST, "the request was malformed");
    if (frame->mtu != mtu && frame->length > vb_mtu_bytes(VB_MIN((uint32_t)frame->mtu, mtu)))
        return refuse(request, VB_NAK_INVALID_REQUEST,
                      "its %u bytes take several packets, and path_mtu is %u at QP %#x but %u at "
                      "QP %#x",
                      frame->length, vb_mtu_bytes(frame->mtu), frame->source, vb_mtu_bytes(mtu),
                      request->qpc->number);
    return VB_ACK;
}

void vb_frames_recall_responses(struct vb_frame_responder *frames)
{
    if (frames->borrower.path)
        vb_link_recall(frames->borrower.path->link, frames);
    vb_path_use(&frames->borrower, NULL);
}

static VB_NOINLINE bool lend_response(const struct request *request, const struct vb_frame *reply)
{
    const struct vb_job *job = &request->job;
    struct vb_path *path = request->arrival->path;
    struct vb_access access = {job->key, job->domain, VB_KEY_LIVE | VB_REMOTE_READ, job->address,
                               job->piece.total};

    if (request->frames->borrower.path != path)
        vb_frames_recall_responses(request->frames);
    if (!vb_lend_response(path->link, reply, access, job->piece, request->frames))
        return false;
    vb_path_use(&request->frames->borrower, path);
    if (job->is_last)
        move_psn(request);
    return true;
}

static enum vb_syndrome respond(struct request *request)
{
    struct vb_link *link = request->arrival->path->link;
    struct vb_frame reply = reply_to(request->frame, VB_FRAME_RESPONSE);
    struct vb_job *job = &request->job;

    reply.immediate = request->qpc->attr.max_dest_rd_atomic;
    vb_frames_acknowledge(link);
    vb_fence(); /* a read must not pass the writes before it */
    if (job->piece.length >= VB_LOAN_MIN && !vb_has_observers() && lend_response(request, &reply))
        return VB_ACK;

    void *response = vb_link_reserve(link, job->piece.length, true);

    if (!response)
        return refuse(request, VB_NOT_READY, "the link is closed");

    enum vb_syndrome syndrome = vb_job_fetch(job, response);

    if (syndrome) {
        vb_link_abandon(link);
        return syndrome;
    }
    if (job->is_last)
        move_psn(request);
    vb_observe(reply_sending, &reply, response, job->piece.length);
    vb_link_commit(link, VB_SERVICE_TRANSPORT, &reply);
    return VB_ACK;
}

static void finish_flush(void *context, const char *failure);

static VB_NOINLINE enum vb_syndrome begin_flush(struct request *request)
{
    struct vb_frame_responder *frames = request->frames;

    if (frames->flush)
        return refuse(request, VB_NOT_READY, "QP %#x is busy with an earlier flush",
                      request->qpc->number);

    struct vb_pending_flush *flush = malloc(sizeof(*flush));

    if (!flush)
        return refuse(request, VB_NAK_NOT_DURABLE,
                      "there is no memory to keep it while it is synced");
    if (!vb_sync_begin(&request->job.flush, finish_flush, flush, request->job.why)) {
        free(flush);
        return VB_NAK_NOT_DURABLE;
    }
    *flush = (struct vb_pending_flush){frames, .frame = *request->frame};
    vb_path_use(&flush->requester, request->arrival->path);
    frames->flush = flush;
    return VB_ACK;
}

void vb_frames_abandon_flush(struct vb_frame_responder *frames)
{
    if (frames->flush)
        frames->flush->frames = NULL;
    frames->flush = NULL;
}

VB_INLINE enum vb_syndrome deliver(struct request *request)
{
    struct vb_responder *responder = &request->frames->common;
    struct vb_job *job = &request->job;
    enum vb_syndrome syndrome = vb_job_store(job);

    if (syndrome || !job->is_last)
        return syndrome;
    if (vb_unlikely(job->needs_sync))
        return begin_flush(request);
    move_psn(request);
    if (!responder->ops->is_reliable)
        return VB_ACK;
    owe_ack(request);
    /* Programs expect a send to complete before its answer arrives, so the ACK cannot wait. */
    if ((job->operation->traits & VB_TAKES_RECEIVE) &&
        (responder->executor.receive.cq->ibv.channel || responder->executor.tagging)) {
        vb_frames_acknowledge(request->arrival->path->link);
        if (responder->ops->expect_answer)
            responder->ops->expect_answer(responder, request->arrival->path);
    }
    return VB_ACK;
}

VB_INLINE void note_progress(const struct request *request)
{
    const struct vb_job *job = &request->job;
    struct vb_frame_responder *frames = request->frames;
    uint32_t traits = job->operation->traits;
    uint32_t mtu = request->qpc->attr.path_mtu;

    if (!job->is_last) {
        frames->psn = request->frame->psn;
        frames->attempt = request->frame->attempt;
        frames->offset = job->piece.offset + job->piece.length;
        return;
    }

    struct vb_traffic *traffic = vb_traffic(request->qpc->port);

    vb_flow_add_message(&traffic->received, traits & VB_CARRIES_DATA ? job->piece.total : 0, mtu);
    if (traits & VB_FETCHES)
        vb_flow_add_message(&traffic->sent, job->piece.total, mtu);
}

/* A reliable requester is told when there is a receive, unless one has come by now. */
static VB_COLD enum vb_syndrome admit_or_starve(struct request *request)
{
    enum vb_syndrome syndrome = VB_RNR_NAK;

    while (syndrome == VB_RNR_NAK &&
           !vb_frames_starve(request->frames, request->job.srq, request->arrival->path))
        syndrome = vb_job_admit(&request->job);
    return syndrome;
}

static enum vb_syndrome execute(struct request *request)
{
    struct vb_frame_responder *frames = request->frames;
    struct vb_responder *responder = &frames->common;
    enum vb_syndrome syndrome = check_sender(request);

    if (syndrome || vb_backlog_takes(frames, request->arrival) ||
        (syndrome = check_sequence(request)))
        return syndrome;
    if (vb_unlikely(!responder->was_contacted))
        vb_responder_note_contact(responder);
    frames->offset = 0;
    if ((syndrome = check_form(request)))
        return syndrome;
    syndrome = vb_job_admit(&request->job);
    if (vb_unlikely(syndrome == VB_RNR_NAK) && responder->ops->is_reliable)
        syndrome = admit_or_starve(request);
    else if (vb_unlikely(syndrome == VB_RNR_NAK) && vb_backlog_begin(frames, request->arrival))
        return VB_ACK;
    if (syndrome)
        return syndrome;
    if (vb_unlikely(frames->borrower.path) && request->frame->code != IBV_WR_RDMA_READ)
        vb_frames_recall_responses(frames);
    syndrome = request->job.operation->traits & VB_FETCHES ? respond(request) : deliver(request);
    if (!syndrome)
        note_progress(request);
    return syndrome;
}

static void send_nak(const struct request *request, enum vb_syndrome syndrome)
{
    struct vb_path *path = request->arrival->path;
    struct vb_frame nak = reply_to(request->frame, VB_FRAME_NAK);

    if (!path)
        return;
    nak.code = syndrome;
    nak.immediate = request->qpc ? request->qpc->attr.min_rnr_timer : 0;
    vb_frames_acknowledge(path->link);
    vb_observe(reply_sending, &nak, NULL, 0);
    vb_frame_send(path, &nak, request->job.why, (uint32_t)strlen(request->job.why));
}

static VB_COLD void turn_down(const struct request *request, enum vb_syndrome syndrome)
{
    const struct vb_frame *frame = request->frame;
    const struct vb_job *job = &request->job;
    bool receive_failed = vb_job_fail_receive(job, syndrome);

    if (syndrome == VB_NAK_REMOTE_ACCESS)
        vb_count_error(request->qpc->port, VB_COUNT_REFUSED_ACCESSES);
    if (frame->transport != VB_UC) {
        if (request->frames && !receive_failed)
            vb_job_fail_responder(job, syndrome);
        send_nak(request, syndrome);
    } else if (!receive_failed && (syndrome != VB_NOT_READY || !request->arrival->offset)) {
        vb_explain("QP %#x: %s from QP %#x was dropped: %s", frame->target,
                   vb_opcode_name(frame->code), frame->source, job->why);
    }
}

/* It leaves the job's clause as it is, since that is long. */
VB_INLINE void begin(struct request *request, struct vb_responder *responder,
                     const struct vb_arrival *arrival)
{
    const struct vb_frame *frame = arrival->frame;
    struct vb_job *job = &request->job;

    request->frames = responder ? vb_frame_responder_of(responder) : NULL;
    request->qpc = responder ? responder->executor.qpc : NULL;
    request->arrival = arrival;
    request->frame = frame;
    job->executor = responder ? &responder->executor : NULL;
    job->opcode = frame->code;
    job->source = frame->source;
    job->key = frame->key;
    job->immediate = frame->immediate;
    job->srq_number = frame->srq;
    job->address = frame->address;
    job->payload = vb_arrival_payload(arrival);
    job->is_solicited = frame->solicited;
    job->is_reliable = frame->transport != VB_UC;
    job->receive_status = IBV_WC_SUCCESS;
}

VB_INLINE void answer(struct request *request)
{
    enum vb_syndrome syndrome = execute(request);

    if (vb_unlikely(syndrome))
        turn_down(request, syndrome);
}

void vb_frames_execute_kept(struct vb_responder *responder, const struct vb_arrival *request)
{
    struct request kept;

    begin(&kept, responder, request);
    answer(&kept);
}

/* NULL comes with a clause, which is empty if the request has been deferred. */
VB_INLINE struct vb_responder *find_responder(const struct vb_arrival *arrival,
                                              const struct vb_frame_client *client, char *why)
{
    const struct vb_endpoint *endpoint = vb_directory_find(arrival->frame->target);
    struct vb_responder *responder = endpoint ? endpoint->responder : NULL;

    if (vb_likely(responder))
        return vb_unlikely(responder->ops->find_responder)
                   ? responder->ops->find_responder(responder->executor.qpc, arrival, why)
                   : responder;
    if (!endpoint && client && arrival->frame->transport == client->partner)
        return client->stand_in(arrival, why);
    vb_because(why, "there is no QP %#x in process %d, or no longer", arrival->frame->target,
               getpid());
    return NULL;
}

void vb_frames_execute(const struct vb_arrival *request, const struct vb_frame_client *client)
{
    struct request own;

    begin(&own, find_responder(request, client, own.job.why), request);
    if (vb_likely(own.frames)) {
        vb_lock(&own.qpc->lock);
        answer(&own);
        vb_unlock(&own.qpc->lock);
    } else if (own.job.why[0]) {
        turn_down(&own, vb_directory_find(request->frame->target) ? VB_NOT_READY : absence(&own));
    }
}

static enum vb_syndrome conclude_flush(struct request *request, const char *failure)
{
    enum vb_syndrome syndrome;

    request->frames->flush = NULL;
    if ((syndrome = check_sender(request)) || (syndrome = check_psn(request)))
        return syndrome;
    if (failure)
        return refuse(request, VB_NAK_NOT_DURABLE, "%s", failure);
    move_psn(request);
    if (request->arrival->path) {
        owe_ack(request);
        vb_frames_acknowledge(request->arrival->path->link);
    }
    return VB_ACK;
}

static void finish_flush(void *context, const char *failure)
{
    struct vb_pending_flush *flush = context;
    struct vb_arrival arrival = {flush->requester.path, &flush->frame};
    struct request request;

    begin(&request, flush->frames ? &flush->frames->common : NULL, &arrival);
    if (request.frames) {
        vb_lock(&request.qpc->lock);

        enum vb_syndrome syndrome = conclude_flush(&request, failure);

        if (syndrome)
            turn_down(&request, syndrome);
        vb_unlock(&request.qpc->lock);
    } else {
        send_nak(&request,
                 refuse(&request, VB_NOT_READY, "QP %#x was reset or destroyed during the flush",
                        flush->frame.target));
    }
    vb_path_use(&flush->requester, NULL);
    free(flush);
}
