/* One operation between the ends of a pair, with everything about its outcome checked. */
#pragma once

#include "support/pair.h"

struct operation {
    const char *name;
    enum ibv_wr_opcode opcode;
};

/* Rows for CASE_FOR_EACH. Those that move any number of bytes come first. */
extern const struct operation rc_operations[7];
#define BULK_OPERATION_COUNT 5

struct transfer {
    enum ibv_wr_opcode opcode;
    size_t length;
    size_t local_offset;
    size_t remote_offset;
    unsigned flags;
};

/* Call it outside any `on` block. Both buffers must be all zeros, and are so again afterwards. */
#define check_transfer(...) TRACED(run_transfer((struct transfer){__VA_ARGS__}))

void run_transfer(struct transfer transfer);
