/*
 * A SEND to a tag-matching SRQ: its header says which buffer it gets, and what goes there. From
 * then on that buffer is the executor's receive, like any other. The locks are a job's.
 */
#pragma once

#include <infiniband/tm_types.h>

#include "execute/job.h"
#include "queue/tags.h"

struct vb_rendezvous_header {
    struct ibv_tmh tag;
    struct ibv_rvh memory;
};

/* What a message is, once its header has come. */
enum vb_tagging_kind {
    VB_UNDECIDED,
    VB_UNTAGGED,
    VB_UNEXPECTED,
    VB_EAGER,
    VB_RENDEZVOUS,
    VB_HANDED_OVER, /* a rendezvous that has matched, and that the program must carry out */
};

/* An executor's, for the message that is arriving. */
struct vb_tagging {
    enum vb_tagging_kind kind;
    bool match_is_signalled;
    uint32_t kept; /* of `start`, the bytes that came in pieces before the kind was known */
    union {
        struct vb_rendezvous_header header;
        uint8_t start[VB_MAX_RENDEZVOUS_HEADER];
    };
    /* Reads the message into the buffer later, and answers it. */
    void (*fetch)(struct vb_executor *executor, const struct vb_rendezvous_header *header,
                  const struct vb_recv_wqe *buffer);
};

/* They stand in for vb_job_find_receive() and vb_job_receive(). */
enum vb_syndrome vb_tagging_admit(struct vb_job *job);
enum vb_syndrome vb_tagging_store(struct vb_job *job);

/* The message will never be finished. Holds the QPC's lock. */
void vb_tagging_abandon(struct vb_executor *executor);

/* The last completion of a rendezvous, whose read has ended with `status`. Holds the QPC's lock. */
void vb_tagging_finish(const struct vb_executor *executor, uint64_t wr_id, uint32_t length,
                       enum ibv_wc_status status);
