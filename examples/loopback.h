/* Two connected queue pairs in one process, so that an example can be about something else. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

#define BUFFER_SIZE 8192

struct end {
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct ibv_mr *mr;
    char *buffer;
};

struct loopback {
    /* Settings. With zeros it is RC, with CQs that have room for all. */
    enum ibv_qp_type type;
    int cq_size;
    unsigned access;       /* more flags for the regions */
    uint8_t max_rd_atomic; /* each end serves one READ at a time, whatever this is */

    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_ah *ah;
    struct end near;
    struct end far;
};

/* Both end the program if a call fails. The queues are 16 deep, and nothing is tried for long. */
void loopback_open(struct loopback *loop);
void loopback_close(struct loopback *loop);

/* Ends the program unless `condition` holds. */
#define must(condition) ((condition) ? (void)0 : give_up(#condition))
__attribute__((noreturn)) void give_up(const char *what);

struct request {
    struct ibv_send_wr wr;
    struct ibv_sge sge;
};

/* Signalled, from the start of the near buffer to that of the far one. */
struct request request_for(const struct loopback *loop, enum ibv_wr_opcode opcode, uint32_t length);

/* These return what the verb did. */
int post_request(const struct loopback *loop, struct request request);
int post_receive(const struct end *end, uint64_t wr_id, size_t offset, uint32_t length);

enum ibv_wc_status await_completion(const struct end *end);
