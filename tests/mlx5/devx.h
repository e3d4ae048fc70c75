/* Queues that are made by DEVX commands. A function that gives no error fails the case instead. */
#pragma once

#include "mlx5/commands.h"
#include "mlx5/raw.h"

/* Every queue pair has it. */
#define USER_INDEX 0xabcdef

/* The queues of `requester` or of `responder`, which share a context, a PD and a buffer. */
struct side {
    struct raw_end *raw;
    struct numbers numbers;
    uint8_t *memory;
    struct mlx5dv_devx_umem *umem;
    struct mlx5dv_devx_uar *uar;
    struct mlx5dv_devx_obj *cq;
    struct mlx5dv_devx_obj *rmp;
    struct mlx5dv_devx_obj *qp;
};

extern struct side near, far;

/* The output of the last command. */
extern uint8_t out[16 + 4096];

/* Opens `initiator`, on a context with DEVX. */
void open_context(void);
/* Gives a side its umem and its UAR. */
void open_side(struct side *side);
void open_sides(void);

struct mlx5dv_devx_obj *try_create(const struct command *command);
/* The object is kept. */
struct mlx5dv_devx_obj *create(const struct command *command, uint32_t *number);

/* Each also sets up the side's raw end. A queue pair gets a CQ, unless the side has one. */
void make_cq(struct side *side, struct command command);
void make_rmp(struct side *side, struct command command);
void make_qp(struct side *side, uint8_t service);

/* A transition towards the other side, or towards this one if that has no queue pair. */
struct command step_of(const struct side *side, uint16_t opcode);
int try_modify_by(const struct side *side, struct command command);
void step(const struct side *side, uint16_t opcode);
/* From RESET to RTS. */
void raise_side(const struct side *side);
/* Gives both sides an RC queue pair in RTS. */
void connect_sides(void);

/* A field of the queue pair's context. */
uint64_t query(const struct side *side, uint32_t field);
