/* SRD, for cases that are built on support/. Each call fails the case if it fails. */
#pragma once

#include "efa/abi.h" /* the system's header may be too old for some of the flags */
#include "support/hosts.h"
#include "support/support.h"

/* As run_cases(), on the efa device. */
int run_efa_cases(int argc, char **argv, const struct test_case *cases, size_t count);

/* The same as default_end(), for an SRD queue pair. */
struct end srd_end(void);

/* Returns what the verb did. */
struct ibv_qp *try_srd(struct end *end, uint16_t flags);

/* Each opens an end, whose QP is then in RESET or in RTS. */
void create_srd(struct end *end, uint16_t flags);
void open_srd(struct end *end, uint16_t flags);

/* Takes a UD or an SRD queue pair from RESET to RTS. */
void raise_qp(struct end *end);

/* Makes the card the end's `remote`, and gives it an address handle for that. */
void aim_at(struct end *end, const struct card *card);

/* Opens the pair's ends, which are to have their settings already, and aims each at the other. */
void open_srd_pair(uint16_t flags);

/* They post the request that `prepare` made to the end's `remote`. The second returns its id. */
int try_post_srd(struct end *end);
uint64_t post_srd(struct end *end);

#define start_srd(end, opcode, length) (prepare(end, opcode, length), post_srd(end))
#define perform_srd(end, opcode, length, status)                                                   \
    (start_srd(end, opcode, length), expect_completion((end)->cq, status))
