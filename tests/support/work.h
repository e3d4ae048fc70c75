/* Posting requests on an end, and waiting for what comes of them. */
#pragma once

#include "support/end.h"

#define IMMEDIATE 0x01020304

/*
 * Makes `end->wr` a signalled request with a new id, from the start of the end's buffer to the
 * start of the remote one. The case may change it, or `end->sges`, before `post`.
 */
struct ibv_send_wr *prepare(struct end *end, enum ibv_wr_opcode opcode, size_t length);
/* Points the prepared request at other remote memory, whatever its opcode. */
void redirect(struct end *end, uint64_t address, uint32_t rkey);
struct ibv_sge sge_at(const struct end *end, size_t offset, size_t length);

/* These return what the verb did, having checked `bad_wr`. */
int try_post(struct end *end);
int try_post_receive(struct end *end, struct ibv_sge *sges, int count);

/* These return the request's id. Receives go to the SRQ if the end has one. */
uint64_t post(struct end *end);
uint64_t post_send(struct end *end, enum ibv_wr_opcode opcode, size_t length);
uint64_t post_receive(struct end *end, size_t offset, size_t length);

/* Posts the prepared request, and expects it to be the next to complete, with `status`. */
#define complete(end, status) TRACED(post_and_await(end, status))
#define perform(end, opcode, length) (prepare(end, opcode, length), complete(end, IBV_WC_SUCCESS))

#define expect_completion(cq, status) TRACED(await_status(cq, status))
/* The id is taken first, so that it may be the call that posts the request. */
#define expect_id(cq, status, id)                                                                  \
    __extension__({                                                                                \
        uint64_t expected_id_ = (id);                                                              \
        check_equal(expect_completion(cq, status).wr_id, expected_id_);                            \
    })
#define expect_no_completion(cq) TRACED(watch_cq(cq))
/* Takes and acknowledges the next event on the end's channel, which must be for its CQ. */
#define expect_cq_event(end) TRACED(await_cq_event(end))
/* The event has been acknowledged already. */
#define expect_async_event(context, type) TRACED(await_async_event(context, type))
#define expect_no_async_event(context) check(!is_readable((context)->async_fd, WATCH_MS))
#define expect_state(qp, state) wait_until(qp_state(qp) == (state))

bool is_atomic(enum ibv_wr_opcode opcode);
bool consumes_receive(enum ibv_wr_opcode opcode);
/* What a one-sided operation needs of the remote region and QP. */
unsigned right_for(enum ibv_wr_opcode opcode);

struct ibv_wc next_completion(struct ibv_cq *cq);
struct ibv_wc await_status(struct ibv_cq *cq, enum ibv_wc_status status);
struct ibv_wc post_and_await(struct end *end, enum ibv_wc_status status);
void await_cq_event(const struct end *end);
void watch_cq(struct ibv_cq *cq);
struct ibv_async_event await_async_event(struct ibv_context *context, enum ibv_event_type type);
