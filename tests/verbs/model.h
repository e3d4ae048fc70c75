/*
 * What two hosts with a few RC connections and regions must do, worked out one request at a time.
 * It is plain data and calls no verb.
 */
#pragma once

#include "support/objects.h"

#define CONNECTIONS 3
#define REGIONS 4
#define DEPTH 8
#define LONGEST 9000

/*
 * A host's memory. Requests send from the first part, which never changes; reads, writes and
 * atomics change the second; each receive has a slot of its own in the third. So the outcome does
 * not depend on when a device chooses to fetch or place the bytes.
 */
#define WORK_START (32 * KIB)
#define SLOTS_START (96 * KIB)
#define MEMORY_SIZE (SLOTS_START + (size_t)CONNECTIONS * DEPTH * LONGEST)

struct region {
    bool live;
    uint64_t serial; /* of this registration */
    size_t start;
    size_t length;
    unsigned rights;
};

/* Memory named through one registration of a region. */
struct access {
    size_t region;
    uint64_t serial;
    size_t offset;
    size_t length;
};

struct request {
    uint64_t id;
    enum ibv_wr_opcode opcode;
    bool signalled;
    struct access local;
    struct access remote;
    uint64_t compare_add;
    uint64_t swap;
};

struct queue {
    struct request entries[DEPTH];
    size_t count;
};

struct model_qp {
    bool failed;
    struct queue sends;
    struct queue receives;
};

struct outcome {
    struct request request;
    enum ibv_wc_status status;
    size_t length; /* of a message */
};

/* The completions that a CQ must give next. */
struct outcomes {
    struct outcome entries[DEPTH];
    size_t count;
};

struct host {
    uint8_t memory[MEMORY_SIZE];
    struct region regions[REGIONS];
    struct model_qp qps[CONNECTIONS];
    struct outcomes sent;
    struct outcomes received;
};

bool model_allows(const struct host *host, struct access access, unsigned rights);

/* Moves a QP to the error state, and flushes it. */
void model_fail(struct host *host, size_t connection);

/* Executes requests in both directions until none can go on. */
void model_settle(struct host hosts[2], size_t connection);
