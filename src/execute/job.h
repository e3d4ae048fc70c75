/*
 * Executing a piece of a request: rights, keys and placement. Whichever wire has brought it, this
 * is the one place that can refuse it. Everything here holds the progress lock and the QPC's.
 */
#pragma once

#include "execute/durability/syncs.h"
#include "execute/executor.h"
#include "execute/payload.h"

/* What the AETH of an answer would say, in more detail. */
enum vb_syndrome {
    VB_ACK,
    VB_NOT_READY, /* where an adapter would say nothing */
    VB_RNR_NAK,
    VB_NAK_INVALID_REQUEST,
    VB_NAK_REMOTE_ACCESS,
    VB_NAK_RECEIVE_TOO_SMALL,
    VB_NAK_RECEIVE_UNUSABLE,
    VB_NAK_NOT_DURABLE,
    /* Only SRD has these. */
    VB_NAK_NO_SUCH_QP,
    VB_NAK_UNKNOWN_PEER,
    VB_SYNDROME_COUNT,
};

struct vb_job {
    /* The wire fills in these. */
    struct vb_executor *executor;
    uint32_t opcode;
    uint32_t source; /* the requester's QP number */
    uint32_t key;
    uint32_t immediate;
    uint32_t srq_number;
    uint64_t address;
    struct vb_piece piece;
    struct vb_payload payload; /* the data, or the operands */
    bool is_last;
    bool is_solicited;
    bool is_reliable;
    /* SUCCESS, which a step changes if its refusal fails the receive. */
    enum ibv_wc_status receive_status;

    /* The steps fill in these. */
    const struct vb_operation *operation;
    struct vb_srq *srq;
    uint32_t domain;
    bool needs_sync; /* it is done once `flush` has been synced */
    struct vb_flush_range flush;
    char why[VB_SENTENCE_MAX];
};

/* Gives a job a clause that says why, and has the value `syndrome`. */
#define vb_job_refuse(job, syndrome, ...) (vb_because((job)->why, __VA_ARGS__), (syndrome))

/* Checks the queue pair's rights, and finds the receive if it needs one. It may be repeated. */
enum vb_syndrome vb_job_admit(struct vb_job *job);

/* Does a job that has been admitted and fetches nothing. */
enum vb_syndrome vb_job_store(struct vb_job *job);

/* What those two do for a SEND, for execute/tagging.c. `common` stands in for the executor's. */
enum vb_syndrome vb_job_find_receive(struct vb_job *job);
enum vb_syndrome vb_job_receive(struct vb_job *job, const struct ibv_wc *common);

/* Does one that fetches. `response` has room for the piece. */
enum vb_syndrome vb_job_fetch(struct vb_job *job, void *response);

/* Fails the receive of a job that was refused, if that is to blame. Returns whether it was. */
bool vb_job_fail_receive(const struct vb_job *job, enum vb_syndrome syndrome);

/* Does to a reliable queue pair what any other refusal does to it. */
void vb_job_fail_responder(const struct vb_job *job, enum vb_syndrome syndrome);
