/*
 * A libFuzzer target for DEVX commands, linked with the built libraries.
 *
 * An input is a list of steps. Each picks a good command, and has a count of changes: two bytes for
 * a place, and the bits to flip there. A place past the end shortens the command instead. The
 * result must agree with the status, and what is made must be destroyed again without a trace.
 */
#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "mlx5/commands.h"

#define require(condition) ((condition) ? (void)0 : abort())

#define MOST_STEPS 8

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const uint16_t opcodes[] = {
    CREATE_CQ,   CREATE_RMP,    CREATE_QP,          CREATE_DCT,
    CREATE_MKEY, RST2INIT_QP,   INIT2INIT_QP,       INIT2RTR_QP,
    RTR2RTS_QP,  RTS2RTS_QP,    TO_ERR_QP,          TO_RST_QP,
    QUERY_QP,    QUERY_HCA_CAP, QUERY_ROCE_ADDRESS, QUERY_HCA_VPORT_CONTEXT,
};

static struct ibv_context *context;
static struct ibv_mr *mr;
static void *memory;
static struct numbers lasting;
static struct mlx5dv_devx_uar *uar;
static struct path path;

/* Of one input. */
struct run {
    struct numbers numbers;
    struct mlx5dv_devx_obj *qp; /* the latest */
    struct mlx5dv_devx_obj *objects[MOST_STEPS];
    size_t count;
};

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    setenv("VERBATIM_DEVICE", "mlx5", 1);

    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_port_attr port;
    struct mlx5dv_pd pd;
    struct mlx5dv_cq cq;

    context = ibv_open_device(devices[0]);
    ibv_free_device_list(devices);
    memory = aligned_alloc(4096, UMEM_SIZE);
    mr = ibv_reg_mr(ibv_alloc_pd(context), memory, UMEM_SIZE, 0);
    uar = mlx5dv_devx_alloc_uar(context, 0);
    require(mr && uar && ibv_query_port(context, 1, &port) == 0);

    struct mlx5dv_obj objects = {.cq = {ibv_create_cq(context, 64, NULL, NULL, 0), &cq},
                                 .pd = {mr->pd, &pd}};

    require(mlx5dv_init_obj(&objects, MLX5DV_OBJ_CQ | MLX5DV_OBJ_PD) == 0);
    lasting = (struct numbers){pd.pdn, .uar = uar->page_id, .cq = cq.cqn};
    path.lid = port.lid;
    return 0;
}

static struct command good_command(const struct run *run, uint16_t opcode)
{
    const struct ibv_sge entries[2] = {{(uintptr_t)memory, 8, mr->lkey}};

    switch (opcode) {
    case CREATE_CQ:
        return cq_command(&run->numbers);
    case CREATE_RMP:
        return rmp_command(&run->numbers);
    case CREATE_QP:
        return qp_command(&run->numbers, RC_SERVICE);
    case CREATE_DCT:
        return dct_command(&run->numbers, 1);
    case CREATE_MKEY:
        return mkey_command(&run->numbers, KLM_MODE, 0, entries, VB_COUNT(entries));
    default:
        return opcode >> 8 == CREATE_QP >> 8 ? step_command(&run->numbers, opcode, &path)
                                             : bare_command(opcode);
    }
}

static int create(struct run *run, const uint8_t *in, size_t size, uint8_t *out)
{
    struct mlx5dv_devx_obj *made = mlx5dv_devx_obj_create(context, in, size, out, 16);

    if (!made)
        return errno;

    uint32_t number = (uint32_t)get_field(out, NUMBER);
    uint64_t opcode = get_field(in, OPCODE);

    run->objects[run->count++] = made;
    if (opcode == CREATE_CQ)
        run->numbers.cq = number;
    if (opcode == CREATE_RMP)
        run->numbers.rmp = number;
    if (opcode == CREATE_QP) {
        run->numbers.qp = number;
        run->qp = made;
    }
    return 0;
}

/* The command is copied to where a sanitizer sees its end. */
static void carry_out(struct run *run, uint16_t opcode, struct command *command)
{
    bool is_about_qp = opcode > CREATE_QP && opcode <= INIT2INIT_QP && run->qp;
    uint8_t *in = malloc(command->size);
    uint8_t out[272] = {0};
    int error;

    /* No QP is ever aimed at another process. */
    if (is_about_qp)
        set_field(command->in, REMOTE_QPN, run->numbers.qp);
    memcpy(in, command->in, command->size);
    if (is_about_qp && opcode == QUERY_QP)
        error = mlx5dv_devx_obj_query(run->qp, in, command->size, out, sizeof(out));
    else if (is_about_qp)
        error = mlx5dv_devx_obj_modify(run->qp, in, command->size, out, sizeof(out));
    else if (opcode == QUERY_HCA_CAP || opcode >> 4 == QUERY_ROCE_ADDRESS >> 4)
        error = mlx5dv_devx_general_cmd(context, in, command->size, out, sizeof(out));
    else
        error = create(run, in, command->size, out);
    require(get_field(out, STATUS) ? error == EREMOTEIO : error == 0 || error == EINVAL);
    free(in);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct mlx5dv_devx_umem *umem =
        mlx5dv_devx_umem_reg(context, memset(memory, 0, UMEM_SIZE), UMEM_SIZE, 0);
    struct run run = {lasting};
    const uint8_t *end = data + size;

    require(umem);
    run.numbers.umem = umem->umem_id;
    for (size_t step = 0; step < MOST_STEPS && end - data >= 2; step++) {
        uint16_t opcode = opcodes[*data++ % VB_COUNT(opcodes)];
        struct command command = good_command(&run, opcode);

        for (unsigned changes = *data++ % 8; changes && end - data >= 3; changes--, data += 3) {
            size_t place = (size_t)(data[0] << 8 | data[1]) % sizeof(command.in);

            if (place < command.size)
                command.in[place] ^= data[2];
            else if (data[2] >= 0xf0)
                command.size = place % (command.size + 1);
        }
        carry_out(&run, opcode, &command);
    }
    while (run.count)
        require(mlx5dv_devx_obj_destroy(run.objects[--run.count]) == 0);
    require(mlx5dv_devx_umem_dereg(umem) == 0);
    return 0;
}
