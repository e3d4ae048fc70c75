/* One process of a benchmark that uses the verbs itself. Every failure ends the process. */
#pragma once

#include <infiniband/verbs.h>

#include "base/compiler.h"

#define MESSAGE_SIZE 8

struct side {
    unsigned rank;
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_cq *cq;
    struct ibv_mr *mr; /* a message in, and one out */
    uint16_t lid;
};

void *need(void *object, const char *call);
void must(int error, const char *call);

/* Shared pages included. */
long resident_bytes(void);

/* Zeroed memory that the processes of a later run_sides() all see. */
void *shared_memory(size_t size);

/* Runs `work` in that many children, and waits for them. */
void run_sides(unsigned count, void (*work)(struct side *side));

/* Pins the calling thread. */
void pin_to(const char *core);

/* Waits for all the others. */
void meet(void);

void open_device(struct side *side);
void create_shared_objects(struct side *side, int cq_size);
struct ibv_qp *create_qp(const struct side *side, uint32_t depth);
struct ibv_qp *create_quiet_qp(const struct side *side, uint32_t depth); /* it signals on request */
void connect_qp(const struct side *side, struct ibv_qp *qp, uint32_t peer);

void post_receive(const struct side *side, struct ibv_qp *qp);
void post_send(const struct side *side, struct ibv_qp *qp);
void drain(const struct side *side, unsigned completions);
