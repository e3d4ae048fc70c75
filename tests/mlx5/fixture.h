/* The direct verbs, for cases that are built on support/. Each call fails the case if it fails. */
#pragma once

#include <infiniband/mlx5dv.h>

#include "support/hosts.h"
#include "support/support.h"

#define ACCESS_KEY UINT64_C(0xfeedface12345678)

/* As run_cases(), on the mlx5 device. */
int run_mlx5_cases(int argc, char **argv, const struct test_case *cases, size_t count);

/* Has the case run on mlx5-roce. Call it before the device is used. */
void use_roce(void);

/* Keeps like explanations from being held back. Call it before the device is used. */
void explain_everything(void);

/* Whether senders write completions themselves, which is where lanes have their formats. */
bool uses_lanes(void);

/* These three return what the verb did. */
struct ibv_cq_ex *try_dv_cq(struct end *end, struct mlx5dv_cq_init_attr dv);
struct ibv_qp *try_dv_qp(struct end *end, struct mlx5dv_qp_init_attr dv);
int try_modify(struct end *end, enum ibv_qp_state state, int mask);

/* Each gives an end the object, before end_open. */
void give_dv_cq(struct end *end, struct mlx5dv_cq_init_attr dv);
void give_dv_qp(struct end *end, uint32_t create_flags);

struct mlx5dv_qp_init_attr dci_attr(uint8_t log_streams, uint8_t log_failures);
struct mlx5dv_qp_init_attr dct_attr(void);

/* Each opens an end, with its QP in RESET. A DCT gets an SRQ, unless it has one. */
void create_dci(struct end *end, struct mlx5dv_qp_init_attr dv);
void create_dct(struct end *end);
/* To RTS, and to RTR. */
void raise_dci(struct end *end);
void raise_dct(struct end *end);
/* Both steps. */
void open_dci(struct end *end, struct mlx5dv_qp_init_attr dv);
void open_dct(struct end *end);

/* Makes the pair's target a DCT, and its initiator a DCI. */
void open_dc_pair(struct mlx5dv_qp_init_attr dv);

/* Where a request goes. */
struct dc_address {
    struct ibv_ah *ah;
    uint32_t number;
    uint64_t key;
    uint16_t stream;
};

/* Also makes the card the end's `remote`. */
struct dc_address aim_at(struct end *end, const struct card *card);

/* They post the request that `prepare` made. The second returns its id. */
int try_post_to(struct end *end, struct dc_address to);
uint64_t post_to(struct end *end, struct dc_address to);

#define perform_at(end, to, opcode, length, status)                                                \
    (prepare(end, opcode, length), post_to(end, to), expect_id((end)->cq, status, (end)->wr.wr_id))
