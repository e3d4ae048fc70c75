#include "mlx5/raw.h"

#include <poll.h>
#include <string.h>

#define INDEX_MASK 0xffffff

static struct raw_end ends[2];
struct raw_end *const requester = &ends[0];
struct raw_end *const responder = &ends[1];

struct raw_cq expose_cq(struct ibv_cq *cq)
{
    struct raw_cq raw = {0};

    check_equal(mlx5dv_init_obj(&(struct mlx5dv_obj){.cq = {cq, &raw.dv}}, MLX5DV_OBJ_CQ), 0);
    return raw;
}

struct raw_rq expose_srq(struct ibv_srq *srq)
{
    struct mlx5dv_srq dv = {0};

    check_equal(mlx5dv_init_obj(&(struct mlx5dv_obj){.srq = {srq, &dv}}, MLX5DV_OBJ_SRQ), 0);
    return (struct raw_rq){
        dv.buf, dv.dbrec, dv.tail + 1,       dv.stride,         true,
        true,   0,        (uint16_t)dv.head, (uint16_t)dv.tail,
    };
}

uint32_t number_of_pd(struct ibv_pd *pd)
{
    struct mlx5dv_pd dv = {0};

    check_equal(mlx5dv_init_obj(&(struct mlx5dv_obj){.pd = {pd, &dv}}, MLX5DV_OBJ_PD), 0);
    return dv.pdn;
}

/* A DCT has no queues of its own. */
void expose(struct raw_end *raw)
{
    struct end *end = raw->end ?: raw == requester ? initiator : target;
    struct mlx5dv_obj object = {.qp = {end->qp, &raw->dv}};

    raw->end = end;
    raw->number = end->qp->qp_num;
    raw->cq = expose_cq(end->cq);
    if (end->init.qp_type != IBV_QPT_DRIVER || !end->init.srq)
        check_equal(mlx5dv_init_obj(&object, MLX5DV_OBJ_QP), 0);
    raw->rq = end->init.srq ? expose_srq(end->init.srq)
                            : (struct raw_rq){raw->dv.rq.buf, &raw->dv.dbrec[MLX5_RCV_DBR],
                                              raw->dv.rq.wqe_cnt, raw->dv.rq.stride};
}

void connect_raw_pair(void)
{
    connect_pair();
    on (initiator)
        expose(requester);
    on (target)
        expose(responder);
}

void connect_raw_loop(void)
{
    end_open(initiator);
    end_aim(initiator, &initiator->card);
    expose(requester);
    end_raise(initiator, IBV_QPS_RTS);
}

void restart_raw_loop(void)
{
    move_qp(initiator->qp, IBV_QPS_RESET);
    requester->posted = requester->rq.posted = 0;
    end_raise(initiator, IBV_QPS_RTS);
}

void set_destination(struct raw_end *raw, struct ibv_ah_attr address, uint64_t key, size_t size)
{
    struct mlx5dv_ah dv = {0};
    struct mlx5dv_obj object = {.ah = {keep_ah(ibv_create_ah(raw->end->pd, &address)), &dv}};

    check_equal(mlx5dv_init_obj(&object, MLX5DV_OBJ_AH), 0);
    raw->av = *dv.av;
    raw->av.key.dc_key = htobe64(key);
    raw->av.dqp_dct =
        htobe32(raw->end->remote.qp_num | (size > COMPACT_AV_SIZE ? MLX5_EXTENDED_UD_AV : 0));
    raw->av_size = size;
}

void add_bytes(struct raw_end *raw, const void *bytes, size_t size)
{
    check(raw->wqe.size + size <= sizeof(raw->wqe.bytes));
    memcpy(raw->wqe.bytes + raw->wqe.size, bytes, size);
    raw->wqe.size += (size + SEGMENT_SIZE - 1) / SEGMENT_SIZE * SEGMENT_SIZE;
}

void start_wqe(struct raw_end *raw, uint8_t opcode, uint8_t flags)
{
    raw->wqe = (struct wqe){.size = sizeof(raw->wqe.control)};
    mlx5dv_set_ctrl_seg(&raw->wqe.control, 0, opcode, 0, 0, flags, 0, 0, 0);
    add_bytes(raw, &raw->av, raw->av_size);
}

void set_modifier(struct raw_end *raw, uint8_t modifier)
{
    raw->wqe.bytes[0] = modifier;
}

void add_remote(struct raw_end *raw, size_t offset)
{
    const struct card *remote = &raw->end->remote;
    struct mlx5_wqe_raddr_seg segment = {htobe64(remote->address + offset), htobe32(remote->rkey)};

    add_bytes(raw, &segment, sizeof(segment));
}

void add_data(struct raw_end *raw, struct ibv_sge sge)
{
    struct mlx5_wqe_data_seg segment;

    mlx5dv_set_data_seg(&segment, sge.length, sge.lkey, sge.addr);
    add_bytes(raw, &segment, sizeof(segment));
}

void add_inline(struct raw_end *raw, const void *bytes, size_t size)
{
    struct {
        __be32 count;
        uint8_t bytes[sizeof(raw->wqe.bytes)];
    } segment = {htobe32((uint32_t)size | MLX5_INLINE_SEG)};

    memcpy(segment.bytes, bytes, size);
    add_bytes(raw, &segment, sizeof(segment.count) + size);
}

void build_transfer(struct raw_end *raw, uint8_t opcode, size_t offset, size_t length)
{
    start_wqe(raw, opcode, SIGNALLED);
    if (opcode == MLX5_OPCODE_RDMA_WRITE || opcode == MLX5_OPCODE_RDMA_WRITE_IMM ||
        opcode == MLX5_OPCODE_RDMA_READ)
        add_remote(raw, offset);
    if (length)
        add_data(raw, sge_at(raw->end, offset, length));
}

void finish_wqe(struct raw_end *raw)
{
    struct mlx5_wqe_ctrl_seg *control = &raw->wqe.control;

    control->opmod_idx_opcode &= htobe32(0xff0000ff);
    control->opmod_idx_opcode |= htobe32((uint32_t)raw->posted << 8);
    control->qpn_ds = htobe32(raw->number << 8 | (uint32_t)(raw->wqe.size / SEGMENT_SIZE));
}

uint16_t copy_wqe(struct raw_end *raw)
{
    uint16_t index = raw->posted;

    for (size_t done = 0; done < raw->wqe.size; done += MLX5_SEND_WQE_BB, raw->posted++)
        memcpy((char *)raw->dv.sq.buf +
                   (size_t)(raw->posted % raw->dv.sq.wqe_cnt) * MLX5_SEND_WQE_BB,
               raw->wqe.bytes + done, MLX5_SEND_WQE_BB);
    return index;
}

static void store_record(__be32 *word, uint32_t value)
{
    __atomic_store_n(word, htobe32(value), __ATOMIC_RELEASE);
}

static void store_doorbell(void *doorbell, uint64_t value)
{
    __atomic_store_n((uint64_t *)doorbell, value, __ATOMIC_RELEASE);
}

void ring(struct raw_end *raw)
{
    uint64_t start;

    memcpy(&start, raw->wqe.bytes, sizeof(start));
    store_record(&raw->dv.dbrec[MLX5_SND_DBR], raw->posted);
    store_doorbell(raw->dv.bf.reg, start);
    raw->dv.bf.reg = (void *)((uintptr_t)raw->dv.bf.reg ^ 0x100);
}

uint16_t write_wqe(struct raw_end *raw)
{
    finish_wqe(raw);
    return copy_wqe(raw);
}

uint16_t post_wqe(struct raw_end *raw)
{
    uint16_t index = write_wqe(raw);

    ring(raw);
    return index;
}

static struct mlx5_wqe_srq_next_seg *receive_at(const struct raw_rq *rq, uint16_t index)
{
    return (void *)(rq->entries + (size_t)(index % rq->count) * rq->stride);
}

uint16_t post_raw_list(struct raw_rq *rq, const struct ibv_sge *sges, size_t count)
{
    uint16_t index = rq->is_linked ? rq->head : rq->posted;
    struct mlx5_wqe_data_seg *segments = (void *)(receive_at(rq, index) + rq->has_links);

    for (size_t i = 0; i < count; i++)
        mlx5dv_set_data_seg(&segments[i], sges[i].length, sges[i].lkey, sges[i].addr);
    if (count + rq->has_links < rq->stride / SEGMENT_SIZE)
        mlx5dv_set_data_seg(&segments[count], 0, MLX5_INVALID_LKEY, 0);
    if (rq->is_linked) {
        check(rq->head != rq->tail);
        rq->head = be16toh(receive_at(rq, index)->next_wqe_index);
    }
    store_record(rq->record, ++rq->posted);
    return index;
}

uint16_t post_raw_receive(struct raw_end *raw, size_t offset, size_t length)
{
    struct ibv_sge sge = sge_at(raw->end, offset, length);

    return post_raw_list(&raw->rq, &sge, length > 0);
}

void free_receive(struct raw_rq *rq, uint16_t index)
{
    receive_at(rq, rq->tail)->next_wqe_index = htobe16(index);
    rq->tail = index;
}

uint8_t *entry_at(const struct raw_cq *cq, uint32_t index)
{
    size_t place = index % cq->dv.cqe_cnt;

    return (uint8_t *)cq->dv.buf + (place + 1) * cq->dv.cqe_size - sizeof(struct mlx5_cqe64);
}

bool has_cqe(const struct raw_cq *cq)
{
    const uint64_t *last = (uint64_t *)(entry_at(cq, cq->consumed) + sizeof(struct mlx5_cqe64)) - 1;
    uint64_t end = be64toh(__atomic_load_n(last, __ATOMIC_ACQUIRE));
    uint8_t op_own = (uint8_t)end;
    uint8_t lap = (uint8_t)(cq->consumed / cq->dv.cqe_cnt);

    if (cq->counts_laps)
        return (uint8_t)(end >> 8) == lap;
    return op_own >> 4 != MLX5_CQE_INVALID && !((op_own ^ lap) & MLX5_CQE_OWNER_MASK);
}

struct cqe peek_cqe(const struct raw_cq *cq)
{
    struct cqe cqe = {0};

    for (uint64_t start = now_ms(); !has_cqe(cq);)
        keep_waiting(start, "a CQE");
    memcpy((char *)&cqe + sizeof(cqe) - cq->dv.cqe_size,
           entry_at(cq, cq->consumed) + sizeof(cqe.ok) - cq->dv.cqe_size, cq->dv.cqe_size);
    return cqe;
}

void consume(struct raw_cq *cq, uint32_t count)
{
    cq->consumed += count;
    store_record(&cq->dv.dbrec[0], cq->consumed & INDEX_MASK);
}

struct cqe take_cqe(struct raw_cq *cq, uint8_t opcode, uint16_t index)
{
    struct cqe cqe = peek_cqe(cq);

    consume(cq, 1);
    if (mlx5dv_get_cqe_opcode(&cqe.ok) != opcode || be16toh(cqe.ok.wqe_counter) != index)
        fail_case("the CQE has opcode %u, wqe_counter %u and syndrome %#x, not %u and %u",
                  mlx5dv_get_cqe_opcode(&cqe.ok), be16toh(cqe.ok.wqe_counter), cqe.error.syndrome,
                  opcode, index);
    return cqe;
}

void watch_raw_cq(const struct raw_cq *cq)
{
    poll(NULL, 0, WATCH_MS);
    check(!has_cqe(cq));
}

const uint8_t *payload_of(const struct cqe *cqe, const uint8_t *buffer)
{
    if (cqe->ok.op_own & MLX5_INLINE_SCATTER_32)
        return cqe->bytes;
    return cqe->ok.op_own & MLX5_INLINE_SCATTER_64 ? cqe->scattered : buffer;
}

void arm_raw_cq(struct raw_cq *cq, bool solicited_only)
{
    uint32_t word = (cq->sequence & 3) << 28 | (cq->consumed & INDEX_MASK) |
                    (solicited_only ? MLX5_CQ_DB_REQ_NOT_SOL : MLX5_CQ_DB_REQ_NOT);

    store_record(&cq->dv.dbrec[1], word);
    store_doorbell((char *)cq->dv.cq_uar + MLX5_CQ_DOORBELL,
                   htobe64((uint64_t)word << 32 | cq->dv.cqn));
}
