/*
 * The checker, which docs/checker.md describes. It runs work late, and reports the mistakes that a
 * device hides by being quick.
 */
#pragma once

#include "base/run/holdings.h"
#include "base/run/run.h"
#include "qp/post.h"

/* Each is reported once for each place in the program. */
enum vb_rule {
    VB_RULE_CHANGED,
    VB_RULE_DEREGISTERED,
    VB_RULE_UNMAPPED,
    VB_RULE_OVERLAP,
};

/* What is known of a request in the slot with the same number. */
struct vb_audited_request {
    struct vb_caller *caller;
    uint64_t sum;
    uint64_t stores; /* how many the device had made when it was sent */
    uint64_t heard;  /* how much the program had heard when it was sent */
    bool has_sum;
    bool is_sent;
};

/* Of a queue pair that the program made. Under its lock. */
struct vb_audit {
    struct ibv_qp_cap asked;
    bool is_counted;   /* against its CQs */
    bool has_received; /* under the mutex of receives.c */
    uint32_t retired;  /* the requests before this one are the program's again */
    struct vb_audited_request requests[];
};

extern const struct vb_observer vb_checker VB_HIDDEN;

/* Its hooks, which adapter/observer.h describes. */
int vb_check_create(struct vb_qp *qp, const struct ibv_qp_cap *asked);
void vb_check_leave_reset(struct vb_qp *qp);
void vb_check_destroy(struct vb_qp *qp);
void vb_check_forget_receives(struct vb_receives *receives);
void vb_check_revocation(uint32_t key, const char *call);
void vb_check_reset(struct vb_qp *qp);
void vb_check_retire(struct vb_qp *qp);
void vb_check_posted(struct vb_qp *qp, struct vb_wqe *wqe);
bool vb_check_load(struct vb_requester *requester, const struct vb_wqe *wqe,
                   const struct vb_piece *piece, char why[VB_SENTENCE_MAX]);
bool vb_check_response(struct vb_requester *requester, const struct vb_piece *piece,
                       char why[VB_SENTENCE_MAX]);
uint32_t vb_check_lag(void);
bool vb_check_receive(const struct vb_executor *executor, const struct vb_piece *piece,
                      char why[VB_SENTENCE_MAX]);
bool vb_check_target(const struct vb_job *job, const void *memory, char why[VB_SENTENCE_MAX]);
bool vb_check_arrival(const struct vb_arrival *arrival);

/* The calls that programs get in place of the usual ones. */
int vb_check_post_receive(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
int vb_check_post_to_srq(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
int vb_check_poll(struct ibv_cq *cq, int room, struct ibv_wc *wcs);
int vb_check_start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr);
int vb_check_next_poll(struct ibv_cq_ex *cq);

/* A receive has been posted. Holds no lock of a queue. */
void vb_check_count_receives(struct vb_qp *qp);

/* A request has been posted, or with -1 retired. Holds the queue pair's lock. */
void vb_check_count_signal(struct vb_qp *qp, const struct vb_wqe *wqe, int change);

/* Holds the progress lock. */
void vb_check_polled(const struct ibv_wc *wcs, int count);

/* Reports the requests that still use a key. Holds the progress lock. */
void vb_check_sends_use(uint32_t key, const char *call);

/* Reports the receives that still use a key. Holds no lock. */
void vb_check_receives_use(uint32_t key, const char *call);

/* `user` is such as "SEND (wr_id 7) of QP 0x1a02". `others` counts the key's other users. */
void vb_report_revocation(uint32_t key, const char *call, const char *user,
                          struct vb_caller *poster, unsigned others);

/*
 * Whether the memory of a piece is still mapped. A list that is wrong in another way passes, since
 * the device will say so. `user` and `poster` are for the report.
 */
bool vb_check_mapped(struct vb_sges sges, uint32_t domain, struct vb_piece piece, bool writes,
                     const char *user, struct vb_caller *poster, char why[VB_SENTENCE_MAX]);

/* How many stores the device has made to the program's memory. */
uint64_t vb_check_stores(void);

/* Whether one of those since that count was to a list's memory. It answers true in doubt. */
bool vb_check_was_stored_to(struct vb_sges sges, uint32_t domain, uint32_t length, uint64_t since);

/* Returns false if the bytes cannot be read. */
bool vb_check_sum(struct vb_sges sges, uint32_t domain, uint32_t length, uint64_t *sum);

/* How long to hold a request back, in microseconds. */
uint32_t vb_check_hold(void);
