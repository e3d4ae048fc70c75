/*
 * DEVX: the commands of the adapter's firmware. Each is translated into calls of the verbs, so the
 * objects are ordinary ones with raw queues in the program's memory. A command is input.
 */
#pragma once

#include "mlx5/front.h"

/* A field of a command, by its place and width in bits, which count from the most significant. */
#define FIELD(offset, width) ((offset) << 8 | (width))

enum status {
    SUCCESS = 0x00,
    INTERNAL_ERROR = 0x01,
    BAD_OPERATION = 0x02,
    BAD_PARAMETER = 0x03,
    BAD_RESOURCE = 0x05,
    LIMIT_EXCEEDED = 0x08,
    BAD_QP_STATE = 0x10,
    BAD_INPUT_LENGTH = 0x50,
};

enum opcode {
    QUERY_HCA_CAP = 0x100,
    CREATE_MKEY = 0x200,
    CREATE_CQ = 0x400,
    CREATE_QP = 0x500,
    RST2INIT_QP = 0x502,
    INIT2RTR_QP = 0x503,
    RTR2RTS_QP = 0x504,
    RTS2RTS_QP = 0x505,
    TO_ERR_QP = 0x507,
    TO_RST_QP = 0x50a,
    QUERY_QP = 0x50b,
    INIT2INIT_QP = 0x50e,
    CREATE_DCT = 0x710,
    QUERY_ROCE_ADDRESS = 0x760,
    QUERY_HCA_VPORT_CONTEXT = 0x762,
    QUERY_LAG = 0x842,
    CREATE_RMP = 0x90c,
};

enum {
    OPCODE = FIELD(0x0, 16),
    OP_MOD = FIELD(0x30, 16),
    OBJECT_NUMBER = FIELD(0x48, 24),
};

/* The longest output: a header, and a page of capabilities. */
#define HEADER_SIZE 16
#define OUTPUT_MAX (HEADER_SIZE + 4096)

struct mlx5dv_devx_obj {
    enum opcode kind; /* of the command that made it */
    struct ibv_context *context;
    uint32_t number;
    union {
        struct ibv_cq *cq;
        struct ibv_srq *srq;
        struct ibv_qp *qp;
        struct vb_mkey_object *mkey;
    };
    struct vb_listener listener;
    struct vb_list subscriptions; /* see events.c */
};

struct command {
    const char *name;
    struct ibv_context *context;
    const uint8_t *in; /* at least as long as its row in commands.c says */
    size_t in_size;
    uint8_t *out;                 /* OUTPUT_MAX zeroed bytes */
    struct mlx5dv_devx_obj *made; /* by a creation, which fills in its number and its object */
    struct ibv_qp *qp;            /* that it is about */
};

static inline const uint8_t *part_at(const uint8_t *bytes, size_t bit)
{
    return bytes + bit / 8;
}

/* A field has 64 bits, or lies within a big-endian word of 32. */
uint64_t get_long(const uint8_t *bytes, uint32_t field);
void put(uint8_t *bytes, uint32_t field, uint64_t value);

static inline uint32_t get(const uint8_t *bytes, uint32_t field)
{
    return (uint32_t)get_long(bytes, field);
}

/* Explains why a command fails, and has the value `status`. */
#define fail(command, status, format, ...)                                                         \
    (vb_explain("DEVX command %s was refused: " format, (command)->name, __VA_ARGS__), (status))

/* For an error that the core has explained. */
enum status status_of(int error);

/* Returns SUCCESS, or fails the command because the field called `name` is above `most`. */
enum status check_field(const struct command *command, const char *name, uint32_t value,
                        uint32_t most);

/* Each gives NULL, having explained, if the context has no such object. */
struct ibv_pd *find_pd(const struct command *command, uint32_t number);
struct ibv_cq *find_cq(const struct command *command, const char *field, uint32_t number);
struct ibv_srq *find_srq(const struct command *command, uint32_t number);

/* capabilities.c */
enum status query_hca_cap(const struct command *command);
enum status query_vport_context(const struct command *command);
enum status query_roce_address(const struct command *command);
enum status query_lag(const struct command *command);

/* queues.c */
enum status create_cq(const struct command *command);
enum status create_rmp(const struct command *command);

/* qp.c */
enum status create_qp(const struct command *command);
enum status create_dct(const struct command *command);

/* qp_states.c */
enum status modify_qp(const struct command *command);
enum status query_qp(const struct command *command);

/* memory.c */
enum status create_mkey(const struct command *command);

/* events.c: has the events of the core's object go to the subscribers of a DEVX object. */
void events_listen(struct mlx5dv_devx_obj *object, struct vb_object *source);

/* The core's object has gone. */
void events_forget(struct mlx5dv_devx_obj *object);
