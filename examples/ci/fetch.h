#pragma once

#include <infiniband/verbs.h>

/* Reads remote memory into `buffer`. Returns 0 or an errno value, and leaves nothing registered. */
int fetch(struct ibv_qp *qp, void *buffer, uint32_t length, uint64_t address, uint32_t rkey);
