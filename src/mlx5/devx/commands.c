/* The calls that carry commands, and the table of those that the device has. */
#include <stdlib.h>

#include "mlx5/devx/command.h"
#include "raw/cq.h"
#include "raw/receives.h"
#include "region/mkey.h"

/* Of the commands that carry a context of 256 bytes or less. */
#define LONG_INPUT 272

enum {
    STATUS = FIELD(0x0, 8),
    SYNDROME = FIELD(0x20, 32),
};

/* Each command goes through one kind of call. */
enum use {
    GENERAL,
    CREATION,
    MODIFICATION,
    QUERY
};

static const struct row {
    enum opcode opcode;
    enum use use;
    const char *name;
    size_t in_size;
    enum status (*run)(const struct command *command);
} rows[] = {
    {QUERY_HCA_CAP, GENERAL, "QUERY_HCA_CAP", HEADER_SIZE, query_hca_cap},
    {QUERY_HCA_VPORT_CONTEXT, GENERAL, "QUERY_HCA_VPORT_CONTEXT", HEADER_SIZE, query_vport_context},
    {QUERY_ROCE_ADDRESS, GENERAL, "QUERY_ROCE_ADDRESS", HEADER_SIZE, query_roce_address},
    {QUERY_LAG, GENERAL, "QUERY_LAG", HEADER_SIZE, query_lag},
    {CREATE_MKEY, CREATION, "CREATE_MKEY", LONG_INPUT, create_mkey},
    {CREATE_CQ, CREATION, "CREATE_CQ", LONG_INPUT, create_cq},
    {CREATE_RMP, CREATION, "CREATE_RMP", LONG_INPUT, create_rmp},
    {CREATE_QP, CREATION, "CREATE_QP", LONG_INPUT, create_qp},
    {CREATE_DCT, CREATION, "CREATE_DCT", 80, create_dct},
    {RST2INIT_QP, MODIFICATION, "RST2INIT_QP", LONG_INPUT, modify_qp},
    {INIT2INIT_QP, MODIFICATION, "INIT2INIT_QP", LONG_INPUT, modify_qp},
    {INIT2RTR_QP, MODIFICATION, "INIT2RTR_QP", LONG_INPUT, modify_qp},
    {RTR2RTS_QP, MODIFICATION, "RTR2RTS_QP", LONG_INPUT, modify_qp},
    {RTS2RTS_QP, MODIFICATION, "RTS2RTS_QP", LONG_INPUT, modify_qp},
    {TO_ERR_QP, MODIFICATION, "2ERR_QP", HEADER_SIZE, modify_qp},
    {TO_RST_QP, MODIFICATION, "2RST_QP", HEADER_SIZE, modify_qp},
    {QUERY_QP, QUERY, "QUERY_QP", HEADER_SIZE, query_qp},
};

static uint32_t load_word(const uint8_t *bytes, uint32_t bit)
{
    __be32 word;

    memcpy(&word, bytes + bit / 32 * sizeof(word), sizeof(word));
    return be32toh(word);
}

static void store_word(uint8_t *bytes, uint32_t bit, uint32_t value)
{
    __be32 word = htobe32(value);

    memcpy(bytes + bit / 32 * sizeof(word), &word, sizeof(word));
}

uint64_t get_long(const uint8_t *bytes, uint32_t field)
{
    uint32_t bit = field >> 8;
    uint32_t width = field & UINT8_MAX;

    if (width == 64)
        return (uint64_t)load_word(bytes, bit) << 32 | load_word(bytes, bit + 32);
    return load_word(bytes, bit) << bit % 32 >> (32 - width);
}

void put(uint8_t *bytes, uint32_t field, uint64_t value)
{
    uint32_t bit = field >> 8;
    uint32_t width = field & UINT8_MAX;

    if (width == 64) {
        store_word(bytes, bit, (uint32_t)(value >> 32));
        store_word(bytes, bit + 32, (uint32_t)value);
        return;
    }

    uint32_t mask = UINT32_MAX << (32 - width) >> bit % 32;

    store_word(bytes, bit,
               (load_word(bytes, bit) & ~mask) | ((uint32_t)value << (32 - width) >> bit % 32));
}

enum status status_of(int error)
{
    switch (error) {
    case 0:
        return SUCCESS;
    case ENOENT:
        return BAD_RESOURCE;
    case ENOMEM:
        return LIMIT_EXCEEDED;
    case EIO:
        return INTERNAL_ERROR;
    default:
        return BAD_PARAMETER;
    }
}

enum status check_field(const struct command *command, const char *name, uint32_t value,
                        uint32_t most)
{
    if (value <= most)
        return SUCCESS;
    if (!most)
        return fail(command, BAD_PARAMETER, "%s is %u, which the device lacks", name, value);
    return fail(command, BAD_PARAMETER, "%s is %u, and can be at most %u", name, value, most);
}

struct ibv_pd *find_pd(const struct command *command, uint32_t number)
{
    return vb_pd_find(command->context, number)
               ?: fail(command, NULL, "pd is %u, and the context has no such PD", number);
}

struct ibv_cq *find_cq(const struct command *command, const char *field, uint32_t number)
{
    return vb_raw_cq_find(command->context, number)
               ?: fail(command, NULL, "%s is %u, and the context has no such CQ", field, number);
}

struct ibv_srq *find_srq(const struct command *command, uint32_t number)
{
    return vb_raw_srq_find(command->context, number)
               ?: fail(command, NULL, "the context has no SRQ or RMP with number %u", number);
}

static const struct row *find_row(uint32_t opcode)
{
    for (const struct row *row = rows; row < rows + VB_COUNT(rows); row++) {
        if (row->opcode == opcode)
            return row;
    }
    return NULL;
}

/* What Linux refuses before the firmware sees the command. */
static int check_call(const struct command *command, const struct row *row, enum use use,
                      const char *call)
{
    if (row && row->use != use)
        return vb_refuse(EINVAL, "%s was refused: it does not carry %s", call, row->name);
    if (row && use >= MODIFICATION &&
        (!command->qp || get(command->in, OBJECT_NUMBER) != command->qp->qp_num))
        return vb_refuse(EINVAL, "%s was refused: the qpn of %s is %#x, which is not the object's",
                         call, row->name, get(command->in, OBJECT_NUMBER));
    return vb_context_check(command->context, call);
}

static enum status dispatch(struct command *command, const struct row *row, const char *call)
{
    if (!row)
        return vb_refuse(BAD_OPERATION, "%s was refused: the device has no command %#x", call,
                         get(command->in, OPCODE));
    command->name = row->name;
    if (command->in_size < row->in_size)
        return fail(command, BAD_INPUT_LENGTH, "it has %zu bytes, and needs %zu", command->in_size,
                    row->in_size);
    return row->run(command);
}

/* Returns 0, EREMOTEIO if the output has a status, or the error that Linux gives. */
static int execute(struct command command, enum use use, void *out, size_t out_size,
                   const char *call)
{
    uint8_t output[OUTPUT_MAX] = {0};

    if (command.in_size < HEADER_SIZE || out_size < HEADER_SIZE)
        return vb_refuse(EINVAL,
                         "%s was refused: inlen is %zu and outlen %zu, and a header has %d bytes",
                         call, command.in_size, out_size, HEADER_SIZE);

    const struct row *row = find_row(get(command.in, OPCODE));
    int error = vb_unless_injected(call, check_call(&command, row, use, call));

    if (error)
        return error;
    command.out = output;

    enum status status = dispatch(&command, row, call);

    put(output, STATUS, status);
    /* The firmware's says which of its checks failed. Here the sentence does. */
    put(output, SYNDROME, status ? get(command.in, OPCODE) << 8 | status : 0);
    if (!status && command.made)
        put(output, OBJECT_NUMBER, command.made->number);
    memset(out, 0, out_size);
    memcpy(out, output, VB_MIN(out_size, sizeof(output)));
    return status ? EREMOTEIO : 0;
}

int mlx5dv_devx_general_cmd(struct ibv_context *context, const void *in, size_t inlen, void *out,
                            size_t outlen)
{
    const char *call = "mlx5dv_devx_general_cmd";

    return as_status(probe_device(call)
                         ?: execute((struct command){.context = context, in, inlen}, GENERAL, out,
                                    outlen, call));
}

struct mlx5dv_devx_obj *mlx5dv_devx_obj_create(struct ibv_context *context, const void *in,
                                               size_t inlen, void *out, size_t outlen)
{
    const char *call = "mlx5dv_devx_obj_create";
    struct mlx5dv_devx_obj *made = calloc(1, sizeof(*made));
    struct command command = {.context = context, in, inlen, .made = made};
    int error = made ? check_device(call) : vb_refuse_memory(call);

    if (!error)
        error = execute(command, CREATION, out, outlen, call);
    if (error) {
        free(made);
        errno = error;
        return NULL;
    }
    made->kind = get(in, OPCODE);
    made->context = context;
    return made;
}

static int on_object(const struct mlx5dv_devx_obj *object, enum use use, const void *in,
                     size_t inlen, void *out, size_t outlen, const char *call)
{
    int error = check_device(call);

    return as_status(
        error
            ?: execute((struct command){.context = object->context,
                                        in,
                                        inlen,
                                        .qp = object->kind == CREATE_QP ? object->qp : NULL},
                       use, out, outlen, call));
}

int mlx5dv_devx_obj_modify(struct mlx5dv_devx_obj *obj, const void *in, size_t inlen, void *out,
                           size_t outlen)
{
    return on_object(obj, MODIFICATION, in, inlen, out, outlen, "mlx5dv_devx_obj_modify");
}

int mlx5dv_devx_obj_query(struct mlx5dv_devx_obj *obj, const void *in, size_t inlen, void *out,
                          size_t outlen)
{
    return on_object(obj, QUERY, in, inlen, out, outlen, "mlx5dv_devx_obj_query");
}

static int on_qp(struct ibv_qp *qp, enum use use, const void *in, size_t inlen, void *out,
                 size_t outlen, const char *call)
{
    int error = check_device(call);

    return as_status(error
                         ?: execute((struct command){.context = qp->context, in, inlen, .qp = qp},
                                    use, out, outlen, call));
}

int mlx5dv_devx_qp_modify(struct ibv_qp *qp, const void *in, size_t inlen, void *out, size_t outlen)
{
    return on_qp(qp, MODIFICATION, in, inlen, out, outlen, "mlx5dv_devx_qp_modify");
}

int mlx5dv_devx_qp_query(struct ibv_qp *qp, const void *in, size_t inlen, void *out, size_t outlen)
{
    return on_qp(qp, QUERY, in, inlen, out, outlen, "mlx5dv_devx_qp_query");
}

static int destroy(struct mlx5dv_devx_obj *object, const char *call)
{
    switch (object->kind) {
    case CREATE_CQ:
        return ibv_destroy_cq(object->cq);
    case CREATE_RMP:
        return ibv_destroy_srq(object->srq);
    case CREATE_MKEY:
        return vb_mkey_destroy(object->mkey, call);
    default:
        return ibv_destroy_qp(object->qp);
    }
}

int mlx5dv_devx_obj_destroy(struct mlx5dv_devx_obj *obj)
{
    const char *call = "mlx5dv_devx_obj_destroy";
    int error = check_device(call) ?: vb_unless_injected(call, destroy(obj, call));

    if (error)
        return as_status(error);
    events_forget(obj);
    free(obj);
    return 0;
}
