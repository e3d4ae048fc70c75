#include "raw/decode.h"

#include <stdarg.h>
#include <stdio.h>

#include "raw/address.h"

/* The small fence waits only for UMRs, which are done before the next WQE starts. */
#define FENCES 0xc0
#define SHORT_WORD_MODIFIER 8
#define LONG_WORD_MODIFIER 9
#define DMA_MODIFIER 1
#define REPEAT_BLOCK 0x400 /* where a list has its first key */

/* A WQE, as far as it has been read. The functions that take one return false on a rejection. */
struct reader {
    const struct vb_qp *qp;
    struct vb_vendor_request *request;
    const struct mlx5_wqe_ctrl_seg *control;
    size_t size;
    size_t done;
};

bool vb_wqe_reject(struct vb_vendor_request *request, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(request->malformation.why, sizeof(request->malformation.why), format, arguments);
    va_end(arguments);
    request->malformation.status = IBV_WC_LOC_QP_OP_ERR;
    request->wr.qp_type.xrc.remote_srqn = 0;
    vb_vendor_describe(request, VB_WR_MALFORMED, sizeof(request->malformation));
    return false;
}

/* Gives the next `size` bytes, or NULL. */
static const void *take(struct reader *reader, size_t size, const char *name)
{
    const char *segment = reader->request->wqe + reader->done;

    if (vb_unlikely(size > reader->size - reader->done)) {
        vb_wqe_reject(reader->request, "its ds is %zu, so it ends before its %s does",
                      reader->size / VB_SEGMENT_SIZE, name);
        return NULL;
    }
    reader->done += size;
    return segment;
}

static uint8_t modifier_of(const struct reader *reader)
{
    return (uint8_t)(be32toh(reader->control->opmod_idx_opcode) >> 24);
}

static bool read_av(struct reader *reader, struct mlx5_wqe_av *av)
{
    const struct mlx5_wqe_av *start = take(reader, VB_COMPACT_AV_SIZE, "address vector");

    if (!start)
        return false;

    bool is_extended = be32toh(start->dqp_dct) & MLX5_EXTENDED_UD_AV;

    if (is_extended && !take(reader, sizeof(*av) - VB_COMPACT_AV_SIZE, "extended address vector"))
        return false;
    if (!is_extended && vb_personality()->is_roce)
        return vb_wqe_reject(reader->request, "its dqp_dct lacks MLX5_EXTENDED_UD_AV, and only an "
                                              "extended address vector has room for a GID");
    memcpy(av, start, is_extended ? sizeof(*av) : VB_COMPACT_AV_SIZE);
    return true;
}

static bool read_destination(struct reader *reader)
{
    struct vb_vendor_request *request = reader->request;
    const struct vb_port *port = reader->qp->qpc.port;
    struct mlx5_wqe_av av = {0};

    if (!read_av(reader, &av))
        return false;
    request->ah.attr = vb_av_decode(&av, (uint8_t)port->number);
    if (vb_address_check(port->device, &request->ah.attr, "the address vector of a WQE") != 0)
        return vb_wqe_reject(request,
                             "the port cannot use its address vector, whose grh_gid_fl is %#x",
                             be32toh(av.grh_gid_fl));
    request->ah.route = vb_route_find(port->device, &request->ah.attr);

    uint32_t number = be32toh(av.dqp_dct) & VB_QPN_MASK;

    if (reader->qp->type->transport.is_datagram) {
        request->wr.wr.ud.ah = &request->ah.ibv;
        request->wr.wr.ud.remote_qpn = number;
        request->wr.wr.ud.remote_qkey = be32toh(av.key.qkey.qkey);
        return true;
    }
    request->wr.qp_type.xrc.remote_srqn = number;
    request->dc.ah = &request->ah.ibv;
    request->dc.access_key = be64toh(av.key.dc_key);
    return true;
}

/* What the queue pair's type puts between the control segment and the rest. */
static bool read_transport(struct reader *reader)
{
    enum vb_transport transport = reader->qp->type->transport.transport;

    if (transport == VB_UD || transport == VB_DCI)
        return read_destination(reader);
    if (transport != VB_XRC_SEND)
        return true;

    const __be32 *number = take(reader, VB_SEGMENT_SIZE, "XRC segment");

    if (number)
        reader->request->wr.qp_type.xrc.remote_srqn = be32toh(*number) & VB_QPN_MASK;
    return number;
}

static bool read_remote_address(struct reader *reader, bool is_atomic)
{
    const struct mlx5_wqe_raddr_seg *segment = take(reader, sizeof(*segment), "remote address");
    struct ibv_send_wr *wr = &reader->request->wr;

    if (!segment)
        return false;
    wr->wr.rdma.remote_addr = be64toh(segment->raddr);
    *(is_atomic ? &wr->wr.atomic.rkey : &wr->wr.rdma.rkey) = be32toh(segment->rkey);
    return true;
}

/* Gives the bytes of the word, or 0. */
static uint32_t word_size_of(const struct reader *reader, uint32_t traits)
{
    uint8_t modifier = modifier_of(reader);

    if (!(traits & VB_MASKED) || modifier == LONG_WORD_MODIFIER)
        return sizeof(uint64_t);
    if (modifier == SHORT_WORD_MODIFIER)
        return sizeof(uint32_t);
    return vb_wqe_reject(
        reader->request,
        "its opmod is %u, and that of a masked atomic is %d for 4 bytes or %d for 8", modifier,
        SHORT_WORD_MODIFIER, LONG_WORD_MODIFIER);
}

static uint64_t argument_at(const void *arguments, uint32_t size, size_t index)
{
    return size == sizeof(uint64_t) ? be64toh(((const __be64 *)arguments)[index])
                                    : be32toh(((const __be32 *)arguments)[index]);
}

/* An addition has its addend and its field boundaries. A swap has two values, and their masks. */
static bool read_operands(struct reader *reader, uint32_t size)
{
    struct vb_vendor_request *request = reader->request;
    uint32_t opcode = request->wr.opcode;
    bool swaps = vb_operations[opcode].completion == IBV_WC_COMP_SWAP;
    size_t count = opcode == VB_WR_MASKED_CMP_SWAP ? 4 : 2;
    const void *arguments = take(reader, VB_MAX(count * size, VB_SEGMENT_SIZE), "atomic segment");

    if (!arguments)
        return false;
    request->wr.wr.atomic.compare_add = argument_at(arguments, size, swaps);
    request->wr.wr.atomic.swap = swaps ? argument_at(arguments, size, 0) : 0;
    request->masks = (struct vb_operands){argument_at(arguments, size, count - 1),
                                          argument_at(arguments, size, count - 2)};
    return true;
}

/* An inline element has the lkey 0, which is no key's. */
static bool read_element(struct reader *reader, struct ibv_sge *sge)
{
    const struct mlx5_wqe_data_seg *segment = (const void *)(reader->request->wqe + reader->done);
    uint32_t count = be32toh(segment->byte_count);

    if (!(count & MLX5_INLINE_SEG)) {
        reader->done += sizeof(*segment);
        *sge = vb_sge_decode(segment);
        sge->lkey = sge->lkey ?: MLX5_INVALID_LKEY;
        return true;
    }
    *sge = (struct ibv_sge){(uintptr_t)segment + sizeof(count), count & ~(uint32_t)MLX5_INLINE_SEG};
    return take(reader, vb_round_up(sizeof(count) + (uint64_t)sge->length, VB_SEGMENT_SIZE),
                "inline segment");
}

static bool read_list(struct reader *reader, uint32_t traits)
{
    struct vb_vendor_request *request = reader->request;
    int inline_count = 0;

    while (reader->done < reader->size) {
        struct ibv_sge sge;

        if (!read_element(reader, &sge))
            return false;
        if (vb_unlikely(request->wr.num_sge == VB_MAX_SGE))
            return vb_wqe_reject(request, "it has more than %d data segments", VB_MAX_SGE);
        request->sges[request->wr.num_sge++] = sge;
        inline_count += !sge.lkey;
    }
    if (vb_unlikely(inline_count && (traits & VB_FETCHES)))
        return vb_wqe_reject(request, "it has an inline segment, where a response cannot go");
    if (inline_count)
        request->wr.send_flags |=
            inline_count == request->wr.num_sge ? IBV_SEND_INLINE : VB_SEND_MIXED;
    return true;
}

static bool read_atomic(struct reader *reader, uint32_t traits)
{
    struct vb_vendor_request *request = reader->request;
    uint32_t size = word_size_of(reader, traits);

    if (!size || !read_operands(reader, size) || !read_list(reader, traits))
        return false;
    if (request->wr.num_sge != 1 || request->sges->length < size) {
        vb_wqe_reject(request, "an atomic operation needs one data segment with a byte_count of %u",
                      size);
        request->malformation.status = IBV_WC_LOC_LEN_ERR;
        return false;
    }
    request->sges->length = size;
    return true;
}

static bool read_transfer(struct reader *reader, uint32_t opcode)
{
    const struct vb_operation *operation = &vb_operations[opcode];
    const struct vb_transport_ops *transport = &reader->qp->type->transport;
    struct ibv_send_wr *wr = &reader->request->wr;
    bool is_atomic = operation->traits & VB_OPERANDS;

    if (vb_unlikely(!vb_opcode_is_in(vb_with_vendor_opcodes(transport->opcodes), opcode)))
        return vb_wqe_reject(reader->request, "its opcode is that of %s, which %s lacks",
                             operation->name, vb_transport_name(transport->transport));
    wr->opcode = opcode;
    wr->imm_data =
        operation->traits & VB_INVALIDATES ? be32toh(reader->control->imm) : reader->control->imm;
    if (!read_transport(reader) || (operation->right && !read_remote_address(reader, is_atomic)))
        return false;
    return is_atomic ? read_atomic(reader, operation->traits)
                     : read_list(reader, operation->traits);
}

static uint32_t rights_in(uint8_t flags)
{
    return (flags & MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_LOCAL_WRITE ? VB_LOCAL_WRITE : 0) |
           (flags & MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_READ ? VB_REMOTE_READ : 0) |
           (flags & MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_WRITE ? VB_REMOTE_WRITE : 0) |
           (flags & MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_ATOMIC ? VB_REMOTE_ATOMIC : 0);
}

static bool read_repeat_block(struct reader *reader,
                              const struct mlx5_wqe_umr_repeat_block_seg *block, size_t room,
                              struct vb_mkey_change *change)
{
    change->repeats = be32toh(block->repeat_count);
    change->count = be16toh(block->num_ent);
    if (change->count >= room)
        return vb_wqe_reject(reader->request, "its num_ent is %u, and its klm_octowords only %zu",
                             change->count, room);
    for (uint32_t i = 0; i < change->count; i++) {
        const struct mlx5_wqe_umr_repeat_ent_seg *entry = (const void *)(block + 1 + i);

        change->entries[i] = (struct vb_mkey_entry){be64toh(entry->va), be16toh(entry->byte_count),
                                                    be16toh(entry->stride), be32toh(entry->memkey)};
    }
    return true;
}

/* Entries of zeros fill a list up to a whole block. */
static bool read_layout(struct reader *reader, size_t room, struct vb_mkey_change *change)
{
    const struct mlx5_wqe_umr_klm_seg *list = take(reader, room * sizeof(*list), "list of KLMs");

    if (!list)
        return false;
    change->parts |= VB_MKEY_LAYOUT;
    if (be32toh(list->mkey) == REPEAT_BLOCK)
        return read_repeat_block(reader, (const void *)list, room, change);
    change->repeats = 1;
    for (; change->count < room && list->mkey; list++)
        change->entries[change->count++] = (struct vb_mkey_entry){
            be64toh(list->address), be32toh(list->byte_count), .key = be32toh(list->mkey)};
    return true;
}

static uint32_t parts_in(uint64_t mask)
{
    const uint64_t rights = MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_LOCAL_WRITE |
                            MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_READ |
                            MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_WRITE |
                            MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_ATOMIC;

    return (mask & rights ? VB_MKEY_RIGHTS : 0) |
           (mask & MLX5_WQE_UMR_CTRL_MKEY_MASK_START_ADDR ? VB_MKEY_START : 0) |
           (mask & MLX5_WQE_UMR_CTRL_MKEY_MASK_LEN ? VB_MKEY_LENGTH : 0);
}

static bool read_umr(struct reader *reader)
{
    struct vb_vendor_request *request = reader->request;
    const struct mlx5_wqe_umr_ctrl_seg *umr = take(reader, sizeof(*umr), "UMR control segment");
    const struct mlx5_wqe_mkey_context_seg *mkey =
        umr ? take(reader, sizeof(*mkey), "mkey context") : NULL;

    if (!mkey)
        return false;

    struct vb_mkey_change *change = vb_vendor_umr(request);
    uint64_t mask = be64toh(umr->mkey_mask);
    uint32_t key = be32toh(reader->control->imm);
    bool sets_state = mask & MLX5_WQE_UMR_CTRL_MKEY_MASK_FREE;
    bool frees = sets_state && (mkey->free & MLX5_WQE_MKEY_CONTEXT_FREE);

    if (frees && vb_opcode_is_in(reader->qp->type->transport.opcodes, IBV_WR_LOCAL_INV)) {
        request->wr.opcode = IBV_WR_LOCAL_INV;
        request->wr.invalidate_rkey = key;
        return true;
    }
    if (!(umr->flags & MLX5_WQE_UMR_CTRL_FLAG_INLINE) || umr->bsf_octowords)
        return vb_wqe_reject(request,
                             "its UMR flags are %#x and its bsf_octowords %u: only inline "
                             "lists with no offset, signature or crypto are supported",
                             umr->flags, be16toh(umr->bsf_octowords));
    if (mask & MLX5_WQE_UMR_CTRL_MKEY_MASK_MKEY)
        key = (key & ~(uint32_t)UINT8_MAX) | (be32toh(mkey->qpn_mkey) & UINT8_MAX);
    *change = (struct vb_mkey_change){
        key,
        parts_in(mask),
        rights_in(mkey->access_flags),
        .makes_free = frees,
        .stays_free = !sets_state,
        .must_be_free = umr->flags & MLX5_WQE_UMR_CTRL_FLAG_CHECK_FREE,
        .start = be64toh(mkey->start_addr),
        .length = be64toh(mkey->len),
    };
    if (umr->klm_octowords && !read_layout(reader, be16toh(umr->klm_octowords), change))
        return false;
    vb_vendor_describe(request, VB_WR_CHANGE_MKEY,
                       sizeof(*change) + change->count * sizeof(*change->entries));
    return true;
}

static bool read_memcpy(struct reader *reader)
{
    struct vb_vendor_request *request = reader->request;
    /* Its metadata, the source and the destination. */
    const struct mlx5_wqe_data_seg *segments = take(reader, 3 * sizeof(*segments), "DMA segments");

    if (!segments)
        return false;

    struct vb_memcpy copy = {vb_sge_decode(&segments[2]), vb_sge_decode(&segments[1])};

    if (modifier_of(reader) != DMA_MODIFIER ||
        copy.from.length > VB_MIN(copy.to.length, VB_MAX_MEMCPY))
        return vb_wqe_reject(request,
                             "its opmod is %u and its byte_counts are %u and %u: an MMO is a "
                             "copy (%d) of at most %u bytes, into as many",
                             modifier_of(reader), copy.from.length, copy.to.length, DMA_MODIFIER,
                             (unsigned)VB_MAX_MEMCPY);
    request->copy = copy;
    vb_vendor_describe(request, VB_WR_MEMCPY, sizeof(copy));
    return true;
}

/* A DCI's names the target and the stream whose requests it waits for. */
static bool read_nop(struct reader *reader)
{
    reader->request->wr.opcode = (enum ibv_wr_opcode)VB_WR_NOP;
    return reader->qp->type->transport.transport != VB_DCI || reader->done == reader->size ||
           read_destination(reader);
}

static bool read_body(struct reader *reader, uint8_t opcode)
{
    switch (opcode) {
    case MLX5_OPCODE_NOP:
        return read_nop(reader);
    case MLX5_OPCODE_SEND:
        return read_transfer(reader, IBV_WR_SEND);
    case MLX5_OPCODE_SEND_IMM:
        return read_transfer(reader, IBV_WR_SEND_WITH_IMM);
    case MLX5_OPCODE_SEND_INVAL:
        return read_transfer(reader, IBV_WR_SEND_WITH_INV);
    case MLX5_OPCODE_RDMA_WRITE:
        return read_transfer(reader, IBV_WR_RDMA_WRITE);
    case MLX5_OPCODE_RDMA_WRITE_IMM:
        return read_transfer(reader, IBV_WR_RDMA_WRITE_WITH_IMM);
    case MLX5_OPCODE_RDMA_READ:
        return read_transfer(reader, IBV_WR_RDMA_READ);
    case MLX5_OPCODE_ATOMIC_CS:
        return read_transfer(reader, IBV_WR_ATOMIC_CMP_AND_SWP);
    case MLX5_OPCODE_ATOMIC_FA:
        return read_transfer(reader, IBV_WR_ATOMIC_FETCH_AND_ADD);
    case MLX5_OPCODE_ATOMIC_MASKED_CS:
        return read_transfer(reader, VB_WR_MASKED_CMP_SWAP);
    case MLX5_OPCODE_ATOMIC_MASKED_FA:
        return read_transfer(reader, VB_WR_MASKED_FETCH_ADD);
    case MLX5_OPCODE_UMR:
        return read_umr(reader);
    case MLX5_OPCODE_MMO:
        return read_memcpy(reader);
    default:
        return vb_wqe_reject(reader->request, "its opcode is %#x, which the device lacks", opcode);
    }
}

void vb_wqe_decode(const struct vb_qp *qp, struct vb_vendor_request *request)
{
    const struct mlx5_wqe_ctrl_seg *control = (const void *)request->wqe;
    struct reader reader = {qp, request, control, vb_wqe_size(control)};
    uint32_t number = be32toh(control->qpn_ds) >> 8;

    request->wr.sg_list = request->sges;
    request->wr.num_sge = 0;
    request->wr.send_flags |=
        (control->fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE ? IBV_SEND_SIGNALED : 0) |
        (control->fm_ce_se & MLX5_WQE_CTRL_SOLICITED ? IBV_SEND_SOLICITED : 0) |
        (control->fm_ce_se & FENCES ? IBV_SEND_FENCE : 0);
    request->wr.wr = (__typeof__(request->wr.wr)){.atomic = {0}};
    request->wr.imm_data = 0;
    request->wr.qp_type.xrc.remote_srqn = 0;
    request->dc.stream = be16toh(control->dci_stream_channel_id);
    if (vb_unlikely(number != qp->qpc.number))
        vb_wqe_reject(request, "its qpn is %#x", number);
    else if (take(&reader, sizeof(*control), "control segment"))
        read_body(&reader, (uint8_t)be32toh(control->opmod_idx_opcode));
}
