/*
 * Raw queues as a program uses them: WQEs are posted and CQEs are polled by plain stores and loads,
 * with no call into the device. Each function fails the case if it fails.
 */
#pragma once

#include "mlx5/fixture.h"

#define SEGMENT_SIZE 16
#define COMPACT_AV_SIZE 16
#define SIGNALLED MLX5_WQE_CTRL_CQ_UPDATE

/* A send WQE while it is being built. */
struct wqe {
    union {
        struct mlx5_wqe_ctrl_seg control;
        _Alignas(uint64_t) uint8_t bytes[1024];
    };
    size_t size;
};

/* An entry of 128 bytes. One of 64 is its second half. */
struct cqe {
    uint8_t scattered[64];
    union {
        struct mlx5_cqe64 ok;
        struct mlx5_err_cqe error;
        uint8_t bytes[64];
    };
};

struct raw_cq {
    struct mlx5dv_cq dv;
    uint32_t consumed;
    uint32_t sequence; /* of its next arming */
    bool counts_laps;  /* in each entry's signature, as with enhanced compression */
};

/* A queue pair's ring of receives, or an SRQ. */
struct raw_rq {
    uint8_t *entries;
    __be32 *record;
    uint32_t count;
    uint32_t stride;
    bool has_links;
    bool is_linked;
    uint16_t posted;
    uint16_t head; /* of a linked list's free WQEs */
    uint16_t tail;
};

struct raw_end {
    struct end *end;
    uint32_t number;
    struct mlx5dv_qp dv;
    uint16_t posted; /* in blocks */
    struct raw_rq rq;
    struct raw_cq cq;
    struct mlx5_wqe_av av; /* for UD and DC */
    size_t av_size;
    struct wqe wqe;
};

/* Those of `initiator` and of `target`. */
extern struct raw_end *const requester;
extern struct raw_end *const responder;

/* Exposes the queues of an end that is open. */
void expose(struct raw_end *raw);
struct raw_cq expose_cq(struct ibv_cq *cq);
struct raw_rq expose_srq(struct ibv_srq *srq);
uint32_t number_of_pd(struct ibv_pd *pd);

/* As connect_pair(), and exposes both ends. */
void connect_raw_pair(void);
/* Connects `initiator` to itself, and exposes it. */
void connect_raw_loop(void);
/* Takes that end through RESET and back to RTS. */
void restart_raw_loop(void);

/* Has the end's WQEs go to its `remote`, by an address vector of `size` bytes. */
void set_destination(struct raw_end *raw, struct ibv_ah_attr address, uint64_t key, size_t size);

/* Starts `raw->wqe` with a control segment, and the address vector if the end has one. */
void start_wqe(struct raw_end *raw, uint8_t opcode, uint8_t flags);
void set_modifier(struct raw_end *raw, uint8_t modifier);
/* Each adds whole segments. */
void add_bytes(struct raw_end *raw, const void *bytes, size_t size);
void add_remote(struct raw_end *raw, size_t offset);
void add_data(struct raw_end *raw, struct ibv_sge sge);
void add_inline(struct raw_end *raw, const void *bytes, size_t size);
/* A SEND, WRITE or READ between the same offsets of the two buffers. */
void build_transfer(struct raw_end *raw, uint8_t opcode, size_t offset, size_t length);
/* Fills in its index, QP number and size. */
void finish_wqe(struct raw_end *raw);

/* Copies the WQE into the ring as it is. Gives its index. */
uint16_t copy_wqe(struct raw_end *raw);
/* Writes the doorbell record, and then the doorbell. */
void ring(struct raw_end *raw);
/* Finishes and copies it. */
uint16_t write_wqe(struct raw_end *raw);
/* Writes it and rings. */
uint16_t post_wqe(struct raw_end *raw);

/* These give the wqe_counter that its CQE must have. */
uint16_t post_raw_list(struct raw_rq *rq, const struct ibv_sge *sges, size_t count);
uint16_t post_raw_receive(struct raw_end *raw, size_t offset, size_t length);
/* Puts a WQE at the end of a linked list. */
void free_receive(struct raw_rq *rq, uint16_t index);

uint8_t *entry_at(const struct raw_cq *cq, uint32_t index);
bool has_cqe(const struct raw_cq *cq);
/* Waits for the next entry, and leaves it there. */
struct cqe peek_cqe(const struct raw_cq *cq);
/* Moves the consumer index on, also in the record. */
void consume(struct raw_cq *cq, uint32_t count);
/* Takes the next entry, which must have the opcode and the wqe_counter. */
#define expect_cqe(cq, opcode, index) TRACED(take_cqe(cq, opcode, index))
#define expect_syndrome(cq, opcode, index, its_syndrome)                                           \
    check_equal(expect_cqe(cq, opcode, index).error.syndrome, MLX5_CQE_SYNDROME_##its_syndrome)
#define expect_no_cqe(cq) TRACED(watch_raw_cq(cq))
/* Posts the WQE, and expects it to be the next to succeed. */
#define perform_wqe(raw) expect_cqe(&(raw)->cq, MLX5_CQE_REQ, post_wqe(raw))

/* Where a message is: in its CQE, or else in `buffer`. */
const uint8_t *payload_of(const struct cqe *cqe, const uint8_t *buffer);

void arm_raw_cq(struct raw_cq *cq, bool solicited_only);

struct cqe take_cqe(struct raw_cq *cq, uint8_t opcode, uint16_t index);
void watch_raw_cq(const struct raw_cq *cq);
