/* One end of a connection: a queue pair, with a completion queue and a registered buffer. */
#pragma once

#include "support/objects.h"
#include "support/process.h"

#define MAX_SGES 16
#define GRH_SIZE 40
#define QKEY 0x1badcafe

/* What the other end needs to know. */
struct card {
    union ibv_gid gid;
    uint16_t lid;
    uint32_t qp_num;
    uint32_t srq_num; /* for XRC */
    uint32_t psn;
    uint64_t address;
    uint32_t rkey;
};

struct end {
    /* Settings, which a case may change before the step that uses them. */
    struct ibv_qp_init_attr init;
    struct ibv_qp_attr attr;
    uint64_t send_ops; /* if not 0, the QP is extended and requests are posted by ibv_wr_* */
    int cq_size;
    bool with_channel;
    size_t size;
    unsigned access;

    /* end_open makes those that the case has not supplied. */
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    uint8_t *buffer;
    struct ibv_mr *mr;
    struct ibv_qp *qp;

    struct card card;
    struct card remote;
    struct ibv_ah *ah; /* where datagrams go */

    /* The request that `prepare` made (see work.h). */
    struct ibv_send_wr wr;
    struct ibv_sge sges[MAX_SGES + 1];
    uint64_t last_id;
};

/* RC, 64 KiB with every right, 64 requests deep, and retries that outlast any test. */
struct end default_end(void);
/* The same, sharing the device, PD and CQ of an end that is open. */
struct end end_beside(const struct end *other);

/* Makes the context, PD, channel and CQ. */
void end_open_device(struct end *end);
/* Makes those and the rest, and fills in the card. The QP is in RESET. */
void end_open(struct end *end);
/* Puts a region on the card, in place of the end's own. */
void end_offer(struct end *end, const struct ibv_mr *mr);

/* The address of the port on a card, with a GRH where the link layer needs one. */
struct ibv_ah_attr address_of(struct ibv_context *context, const struct card *card);
/* What must be given to move a QP of this type up to INIT, RTR or RTS. */
int required_mask(enum ibv_qp_type type, enum ibv_qp_state state);

/* Points `attr` at the end on the card. */
void end_aim(struct end *end, const struct card *remote);
/* Takes the QP up through the states to `state`, with `attr`. */
void end_raise(struct end *end, enum ibv_qp_state state);
/* Opens the end and connects it to the peer's. Returns when both are in RTS. */
void end_connect(struct end *end, struct peer peer);
/* The same for two ends in this process. */
void connect_ends(struct end *one, struct end *other);
