/*
 * The ibv_wr_* calls. They build a list of ordinary requests, which is posted whole or not at all.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "qp/types/srd/srd.h"
#include "qp/types/types.h"
#include "qp/vendor.h"
#include "verbs/front.h"

/* Inline data follows the first element of the list, in place of the others. */
struct draft {
    union {
        struct ibv_send_wr wr;
        struct vb_dc_wr dc;
        struct vb_srd_wr srd;
    };
    struct ibv_sge sges[];
};

_Static_assert(offsetof(struct draft, sges) == offsetof(struct vb_vendor_request, sges),
               "a vendor's request is a long draft");

struct builder {
    int error;
    uint32_t count;
    uint32_t stride;
    uint64_t operations;
    struct draft *last;
    /* One more than the queue holds, for the requests of a batch that has failed. */
    _Alignas(struct draft) char drafts[];
};

static const uint64_t operation_bits[VB_WR_COUNT] = {
    [IBV_WR_RDMA_WRITE] = IBV_QP_EX_WITH_RDMA_WRITE,
    [IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM,
    [IBV_WR_SEND] = IBV_QP_EX_WITH_SEND,
    [IBV_WR_SEND_WITH_IMM] = IBV_QP_EX_WITH_SEND_WITH_IMM,
    [IBV_WR_RDMA_READ] = IBV_QP_EX_WITH_RDMA_READ,
    [IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP,
    [IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD,
    [IBV_WR_LOCAL_INV] = IBV_QP_EX_WITH_LOCAL_INV,
    [IBV_WR_BIND_MW] = IBV_QP_EX_WITH_BIND_MW,
    [IBV_WR_SEND_WITH_INV] = IBV_QP_EX_WITH_SEND_WITH_INV,
    [VB_WR_FLUSH] = VB_QP_EX_WITH_FLUSH,
    [VB_WR_ATOMIC_WRITE] = VB_QP_EX_WITH_ATOMIC_WRITE,
};

static struct vb_qp *own(struct ibv_qp_ex *qp)
{
    return vb_qp_of(&qp->qp_base);
}

static struct builder *builder_of(struct ibv_qp_ex *qp)
{
    return own(qp)->builder;
}

#define spoil(qp, code, format, ...)                                                               \
    do {                                                                                           \
        if (!builder_of(qp)->error)                                                                \
            builder_of(qp)->error =                                                                \
                vb_refuse(code, "QP %#x: the batch with wr_id %" PRIu64 " was refused: " format,   \
                          (qp)->qp_base.qp_num, (qp)->wr_id, __VA_ARGS__);                         \
    } while (0)

static struct draft *draft_at(struct builder *builder, uint32_t index)
{
    return (struct draft *)(builder->drafts + (size_t)index * builder->stride);
}

static void start(struct ibv_qp_ex *qp)
{
    struct builder *builder = builder_of(qp);

    vb_qp_begin_batch(own(qp));
    builder->error = 0;
    builder->count = 0;
    builder->last = draft_at(builder, vb_qp_sq(own(qp))->capacity);
}

static int complete(struct ibv_qp_ex *qp)
{
    struct builder *builder = builder_of(qp);
    int error = builder->error;

    builder->last->wr.next = NULL;

    int posted =
        vb_qp_end_batch(own(qp), error || !builder->count ? NULL : &draft_at(builder, 0)->wr);

    return error ? error : posted;
}

static void abandon(struct ibv_qp_ex *qp)
{
    vb_qp_end_batch(own(qp), NULL);
}

static VB_COLD void refuse_operation(struct ibv_qp_ex *qp, uint32_t opcode)
{
    if (builder_of(qp)->count == vb_qp_sq(own(qp))->capacity)
        spoil(qp, ENOMEM, "it has more requests than the send queue's %u slots",
              vb_qp_sq(own(qp))->capacity);
    else
        spoil(qp, EINVAL, "the QP's send_ops_flags lack %#" PRIx64, operation_bits[opcode]);
}

VB_INLINE struct ibv_send_wr *add(struct ibv_qp_ex *qp, uint32_t opcode)
{
    struct builder *builder = builder_of(qp);
    struct draft *draft = draft_at(builder, builder->count);

    if (vb_likely(builder->count < vb_qp_sq(own(qp))->capacity &&
                  (builder->operations & operation_bits[opcode])))
        builder->count++;
    else
        refuse_operation(qp, opcode);
    builder->last->wr.next = &draft->wr;
    builder->last = draft;
    draft->wr.wr_id = qp->wr_id;
    draft->wr.sg_list = draft->sges;
    draft->wr.num_sge = 0;
    draft->wr.opcode = opcode;
    draft->wr.send_flags = qp->wr_flags & ~(unsigned)IBV_SEND_INLINE;
    draft->wr.wr.ud.ah = NULL;
    draft->wr.qp_type.xrc.remote_srqn = 0;
    return &draft->wr;
}

VB_INLINE struct ibv_send_wr *add_rdma(struct ibv_qp_ex *qp, uint32_t opcode, uint32_t rkey,
                                       uint64_t address)
{
    struct ibv_send_wr *wr = add(qp, opcode);

    wr->wr.rdma.remote_addr = address;
    wr->wr.rdma.rkey = rkey;
    return wr;
}

static void add_with_operands(struct ibv_qp_ex *qp, uint32_t opcode, uint32_t rkey,
                              uint64_t address, struct vb_operands operands)
{
    struct ibv_send_wr *wr = add(qp, opcode);

    wr->wr.atomic.remote_addr = address;
    wr->wr.atomic.compare_add = operands.first;
    wr->wr.atomic.swap = operands.second;
    wr->wr.atomic.rkey = rkey;
}

static void add_send(struct ibv_qp_ex *qp)
{
    add(qp, IBV_WR_SEND);
}

static void add_send_imm(struct ibv_qp_ex *qp, __be32 immediate)
{
    add(qp, IBV_WR_SEND_WITH_IMM)->imm_data = immediate;
}

static void add_send_inv(struct ibv_qp_ex *qp, uint32_t rkey)
{
    add(qp, IBV_WR_SEND_WITH_INV)->invalidate_rkey = rkey;
}

static void add_local_inv(struct ibv_qp_ex *qp, uint32_t rkey)
{
    add(qp, IBV_WR_LOCAL_INV)->invalidate_rkey = rkey;
}

static void add_read(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address)
{
    add_rdma(qp, IBV_WR_RDMA_READ, rkey, address);
}

static void add_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address)
{
    add_rdma(qp, IBV_WR_RDMA_WRITE, rkey, address);
}

static void add_write_imm(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, __be32 immediate)
{
    add_rdma(qp, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, address)->imm_data = immediate;
}

static void add_compare_swap(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address,
                             uint64_t compare, uint64_t swap)
{
    add_with_operands(qp, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, address,
                      (struct vb_operands){compare, swap});
}

static void add_fetch_add(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, uint64_t addend)
{
    add_with_operands(qp, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, address, (struct vb_operands){addend});
}

static void add_flush(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, size_t length,
                      uint8_t placement, uint8_t selectivity)
{
    add_with_operands(qp, VB_WR_FLUSH, rkey, address,
                      (struct vb_operands){length, vb_flush_kind(placement, selectivity)});
    if (placement == 0 || placement > (VB_PLACEMENT_GLOBAL | VB_PLACEMENT_PERSISTENT) ||
        selectivity > VB_FLUSH_REGION)
        spoil(qp, EINVAL, "there is no flush of type %u and level %u", placement, selectivity);
}

static void add_bind(struct ibv_qp_ex *qp, struct ibv_mw *mw, uint32_t rkey,
                     const struct ibv_mw_bind_info *info)
{
    struct ibv_send_wr *wr = add(qp, IBV_WR_BIND_MW);

    wr->bind_mw.mw = mw;
    wr->bind_mw.rkey = rkey;
    wr->bind_mw.bind_info = *info;
}

static void set_ud_addr(struct ibv_qp_ex *qp, struct ibv_ah *ah, uint32_t number, uint32_t qkey)
{
    struct ibv_send_wr *wr = &builder_of(qp)->last->wr;

    wr->wr.ud.ah = ah;
    wr->wr.ud.remote_qpn = number;
    wr->wr.ud.remote_qkey = qkey;
}

static void set_srd_addr(struct ibv_qp_ex *qp, struct ibv_ah *ah, uint32_t number, uint32_t qkey)
{
    struct vb_srd_wr *request = &builder_of(qp)->last->srd;

    request->wr.qp_type.xrc.remote_srqn = VB_SRD_HAS_ADDRESS;
    request->address = (struct vb_srd_address){ah, number, qkey};
}

static void set_xrc_srqn(struct ibv_qp_ex *qp, uint32_t number)
{
    builder_of(qp)->last->wr.qp_type.xrc.remote_srqn = number;
}

void builder_set_dc_address(struct ibv_qp_ex *qp, struct ibv_ah *ah, uint32_t target, uint64_t key,
                            uint16_t stream)
{
    struct vb_dc_wr *request = &builder_of(qp)->last->dc;

    if (vb_unlikely(own(qp)->type->transport.transport != VB_DCI))
        spoil(qp, EINVAL, "it has a DC address, and the QP is of type %s",
              vb_transport_name(own(qp)->type->transport.transport));
    request->wr.qp_type.xrc.remote_srqn = target & VB_QPN_MASK;
    request->ah = ah;
    request->access_key = key;
    request->stream = stream;
}

void builder_refuse(struct ibv_qp_ex *qp, int error, const char *clause)
{
    spoil(qp, error, "%s", clause);
}

struct vb_vendor_request *builder_add_request(struct ibv_qp_ex *qp, uint32_t opcode)
{
    /* Every type has SEND, and a ConnectX lets a queue pair use all that its type has. */
    struct ibv_send_wr *wr = add(qp, IBV_WR_SEND);

    wr->opcode = opcode;
    return (struct vb_vendor_request *)wr;
}

static void set_sge(struct ibv_qp_ex *qp, uint32_t lkey, uint64_t address, uint32_t length)
{
    struct draft *draft = builder_of(qp)->last;

    draft->sges[0] = (struct ibv_sge){address, length, lkey};
    draft->wr.num_sge = 1;
}

static void set_sge_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_sge *list)
{
    struct draft *draft = builder_of(qp)->last;
    uint32_t limit = own(qp)->qpc.attr.cap.max_send_sge;

    if (vb_unlikely(count > limit)) {
        spoil(qp, vb_personality()->errnos.oversized_request,
              "it has %zu SGEs, and the QP's max_send_sge is %u", count, limit);
        return;
    }
    for (size_t i = 0; i < count; i++)
        draft->sges[i] = list[i];
    draft->wr.num_sge = (int)count;
}

static void set_inline_data_list(struct ibv_qp_ex *qp, size_t count,
                                 const struct ibv_data_buf *list)
{
    struct draft *draft = builder_of(qp)->last;
    uint32_t limit = own(qp)->qpc.attr.cap.max_inline_data;
    char *data = (char *)&draft->sges[1];
    uint32_t length = 0;

    for (size_t i = 0; i < count; i++) {
        if (vb_unlikely(list[i].length > limit - length)) {
            spoil(qp, vb_personality()->errnos.oversized_request,
                  "it has %zu bytes inline after %u others, and the QP's max_inline_data is %u",
                  list[i].length, length, limit);
            return;
        }
        vb_check_inline_source((uintptr_t)list[i].addr, list[i].length);
        if (list[i].length)
            memcpy(data + length, list[i].addr, list[i].length);
        length += (uint32_t)list[i].length;
    }
    set_sge(qp, 0, (uintptr_t)data, length);
    draft->wr.send_flags |= IBV_SEND_INLINE;
}

static void set_inline_data(struct ibv_qp_ex *qp, void *address, size_t length)
{
    set_inline_data_list(qp, 1, &(struct ibv_data_buf){address, length});
}

static void add_atomic_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address,
                             const void *value)
{
    add_rdma(qp, VB_WR_ATOMIC_WRITE, rkey, address);
    set_inline_data(qp, (void *)value, sizeof(uint64_t));
}

static uint64_t operations_of(enum ibv_qp_type type)
{
    uint64_t operations = 0;

    for (uint32_t opcode = 0; opcode < VB_WR_COUNT; opcode++) {
        if (vb_opcode_is_in(vb_qp_type_opcodes(type), opcode))
            operations |= operation_bits[opcode];
    }
    return operations;
}

int builder_check(enum ibv_qp_type type, uint64_t operations)
{
    operations &= ~operations_of(type);
    if (!operations)
        return 0;
    return vb_refuse_probe(EOPNOTSUPP,
                           "ibv_create_qp was refused: QP type %d lacks send_ops_flags %#" PRIx64,
                           type, operations);
}

int builder_attach(struct vb_qp *qp, uint64_t operations)
{
    struct ibv_qp_ex *ex = &qp->public.ex;
    uint32_t stride = qp->options.takes_vendor_requests
                          ? sizeof(struct vb_vendor_request)
                          : (uint32_t)sizeof(struct draft) + vb_list_room(&qp->qpc.attr.cap);
    struct builder *builder =
        malloc(sizeof(*builder) + ((size_t)vb_qp_sq(qp)->capacity + 1) * stride);

    if (!builder)
        return vb_refuse_memory("ibv_create_qp");
    if (vb_personality()->allows_undeclared_ops)
        operations = operations_of(qp->public.qp.qp_type);
    *builder = (struct builder){.stride = stride, .operations = operations};
    qp->builder = builder;
    ex->wr_start = start;
    ex->wr_complete = complete;
    ex->wr_abort = abandon;
    ex->wr_send = add_send;
    ex->wr_send_imm = add_send_imm;
    ex->wr_send_inv = add_send_inv;
    ex->wr_local_inv = add_local_inv;
    ex->wr_rdma_read = add_read;
    ex->wr_rdma_write = add_write;
    ex->wr_rdma_write_imm = add_write_imm;
    ex->wr_atomic_cmp_swp = add_compare_swap;
    ex->wr_atomic_fetch_add = add_fetch_add;
    ex->wr_bind_mw = add_bind;
    ex->wr_set_ud_addr = qp->type == &vb_srd ? set_srd_addr : set_ud_addr;
    ex->wr_set_xrc_srqn = set_xrc_srqn;
    ex->wr_set_sge = set_sge;
    ex->wr_set_sge_list = set_sge_list;
    ex->wr_set_inline_data = set_inline_data;
    ex->wr_set_inline_data_list = set_inline_data_list;
    qp->public.wr_atomic_write = add_atomic_write;
    qp->public.wr_flush = add_flush;
    return 0;
}
