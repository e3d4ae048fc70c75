#include "mlx5/devx.h"

#include <string.h>
#include <sys/mman.h>

struct side near, far;
uint8_t out[16 + 4096];

static int deregister(void *umem)
{
    return mlx5dv_devx_umem_dereg(umem);
}

static int free_uar(void *uar)
{
    mlx5dv_devx_free_uar(uar);
    return 0;
}

static int destroy_object(void *object)
{
    return mlx5dv_devx_obj_destroy(object);
}

static int close_context(void *context)
{
    return ibv_close_device(context);
}

void open_context(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);

    initiator->context =
        mlx5dv_open_device(devices[0], &(struct mlx5dv_context_attr){MLX5DV_CONTEXT_FLAGS_DEVX});
    ibv_free_device_list(devices);
    check(initiator->context);
    keep(initiator->context, close_context);
    end_open(initiator);
    initiator->remote = initiator->card;
}

void open_side(struct side *side)
{
    if (!initiator->context)
        open_context();
    side->raw = side == &near ? requester : responder;
    side->raw->end = initiator;
    side->memory = map_pages(UMEM_SIZE, PROT_READ | PROT_WRITE);
    side->umem =
        mlx5dv_devx_umem_reg(initiator->context, side->memory, UMEM_SIZE, IBV_ACCESS_LOCAL_WRITE);
    side->uar = mlx5dv_devx_alloc_uar(initiator->context, MLX5DV_UAR_ALLOC_TYPE_NC);
    check(side->umem && side->uar);
    keep(side->umem, deregister);
    keep(side->uar, free_uar);
    side->numbers =
        (struct numbers){number_of_pd(initiator->pd), side->umem->umem_id, side->uar->page_id};
}

struct mlx5dv_devx_obj *try_create(const struct command *command)
{
    return mlx5dv_devx_obj_create(initiator->context, command->in, command->size, out, 16);
}

struct mlx5dv_devx_obj *create(const struct command *command, uint32_t *number)
{
    struct mlx5dv_devx_obj *object = try_create(command);

    check(object && get_field(out, STATUS) == 0);
    *number = (uint32_t)get_field(out, NUMBER);
    return keep(object, destroy_object);
}

static __be32 *record_of(const struct side *side, size_t queue_offset)
{
    return (__be32 *)(side->memory + RECORD_OFFSET(queue_offset));
}

void make_cq(struct side *side, struct command command)
{
    struct raw_cq *cq = &side->raw->cq;

    *cq = (struct raw_cq){{side->memory + CQ_OFFSET, record_of(side, CQ_OFFSET), QUEUE_LENGTH,
                           64U << get_field(command.in, CQE_SZ), side->uar->base_addr},
                          .counts_laps = get_field(command.in, CQE_COMP_LAYOUT)};
    memset(cq->dv.buf, 0xff, (size_t)cq->dv.cqe_cnt * cq->dv.cqe_size);
    side->cq = create(&command, &side->numbers.cq);
    cq->dv.cqn = side->numbers.cq;
}

void make_rmp(struct side *side, struct command command)
{
    struct raw_rq *rq = &side->raw->rq;

    *rq = (struct raw_rq){side->memory + RMP_OFFSET,
                          record_of(side, RMP_OFFSET),
                          QUEUE_LENGTH,
                          1U << get_field(command.in, RMP_LOG_STRIDE),
                          !get_field(command.in, RMP_BASIC_CYCLIC),
                          !get_field(command.in, RMP_WQ_TYPE)};
    /* The list runs backwards from the first. */
    for (uint16_t i = QUEUE_LENGTH - 1; rq->is_linked && i > 0; i--)
        free_receive(rq, i);
    side->rmp = create(&command, &side->numbers.rmp);
}

/* The send queue follows the receive queue. */
void make_qp(struct side *side, uint8_t service)
{
    struct raw_end *raw = side->raw;

    if (!side->cq)
        make_cq(side, cq_command(&side->numbers));

    struct command command = qp_command(&side->numbers, service);
    uint8_t *start = side->memory + QP_OFFSET;

    raw->dv = (struct mlx5dv_qp){
        record_of(side, QP_OFFSET), {start, QUEUE_LENGTH}, .bf.reg = side->uar->reg_addr};
    if (service == DCI_SERVICE) {
        set_field(command.in, RQ_TYPE, 3);
    } else if (!side->rmp) {
        raw->rq = (struct raw_rq){start, raw->dv.dbrec, QUEUE_LENGTH, SEGMENT_SIZE};
        raw->dv.sq.buf = start + (size_t)QUEUE_LENGTH * SEGMENT_SIZE;
    }
    set_field(command.in, QP_USER_INDEX, USER_INDEX);
    side->qp = create(&command, &side->numbers.qp);
    raw->number = side->numbers.qp;
}

struct command step_of(const struct side *side, uint16_t opcode)
{
    const struct path path = {(side == &near && far.qp ? &far : &near)->numbers.qp,
                              initiator->card.lid, initiator->card.gid,
                              gid_index(initiator->context)};

    return step_command(&side->numbers, opcode, &path);
}

int try_modify_by(const struct side *side, struct command command)
{
    return mlx5dv_devx_obj_modify(side->qp, command.in, command.size, out, 16);
}

void step(const struct side *side, uint16_t opcode)
{
    check_equal(try_modify_by(side, step_of(side, opcode)), 0);
}

void raise_side(const struct side *side)
{
    for (int opcode = RST2INIT_QP; opcode <= RTR2RTS_QP; opcode++)
        step(side, (uint16_t)opcode);
}

uint64_t query(const struct side *side, uint32_t field)
{
    struct command command = step_of(side, QUERY_QP);

    check_equal(mlx5dv_devx_obj_query(side->qp, command.in, command.size, out, 272), 0);
    return get_field(out, field);
}

void open_sides(void)
{
    open_side(&near);
    open_side(&far);
}

void connect_sides(void)
{
    make_qp(&near, RC_SERVICE);
    make_qp(&far, RC_SERVICE);
    raise_side(&near);
    raise_side(&far);
}
