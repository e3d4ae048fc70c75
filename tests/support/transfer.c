#include "support/transfer.h"

#include <endian.h>
#include <string.h>

#include "support/pattern.h"
#include "support/work.h"

/* How far around the bytes to look for stray ones. */
#define MARGIN 128
#define OLD_VALUE UINT64_C(0x11223344ffffffff)
#define NEW_VALUE UINT64_C(0x8877665500000001)

const struct operation rc_operations[] = {
    {"SEND", IBV_WR_SEND},
    {"SEND with immediate", IBV_WR_SEND_WITH_IMM},
    {"WRITE", IBV_WR_RDMA_WRITE},
    {"WRITE with immediate", IBV_WR_RDMA_WRITE_WITH_IMM},
    {"READ", IBV_WR_RDMA_READ},
    {"compare and swap", IBV_WR_ATOMIC_CMP_AND_SWP},
    {"fetch and add", IBV_WR_ATOMIC_FETCH_AND_ADD},
};

static const enum ibv_wc_opcode completion_opcodes[] = {
    [IBV_WR_SEND] = IBV_WC_SEND,
    [IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
    [IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
    [IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
    [IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
    [IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
    [IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
};

static uint64_t seed;

static void check_and_clear(const struct transfer *transfer, struct end *end, size_t offset)
{
    size_t before = offset < MARGIN ? offset : MARGIN;
    size_t left = end->size - offset - transfer->length;
    uint8_t *bytes = end->buffer + offset;
    uint64_t value;

    if (is_atomic(transfer->opcode)) {
        memcpy(&value, bytes, sizeof(value));
        check_equal(value, end == initiator ? OLD_VALUE : NEW_VALUE);
    } else {
        compare_pattern(bytes, transfer->length, seed, 0);
    }
    memset(bytes, 0, transfer->length);
    compare_zeros(bytes - before, before);
    compare_zeros(bytes + transfer->length, left < MARGIN ? left : MARGIN);
}

static void ready_target(const struct transfer *transfer)
{
    uint8_t *bytes = target->buffer + transfer->remote_offset;

    if (is_atomic(transfer->opcode))
        memcpy(bytes, &(uint64_t){OLD_VALUE}, sizeof(uint64_t));
    else if (transfer->opcode == IBV_WR_RDMA_READ)
        fill_pattern(bytes, transfer->length, seed);
    else if (transfer->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
        post_receive(target, 0, 0);
    else if (consumes_receive(transfer->opcode))
        post_receive(target, transfer->remote_offset, target->size - transfer->remote_offset);
}

static void initiate(const struct transfer *transfer)
{
    struct ibv_send_wr *wr = prepare(initiator, transfer->opcode, transfer->length);
    bool fetches = transfer->opcode == IBV_WR_RDMA_READ || is_atomic(transfer->opcode);

    wr->send_flags |= transfer->flags;
    wr->sg_list[0].addr += transfer->local_offset;
    redirect(initiator, initiator->remote.address + transfer->remote_offset,
             initiator->remote.rkey);
    if (is_atomic(wr->opcode)) {
        wr->wr.atomic.compare_add =
            wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? OLD_VALUE : NEW_VALUE - OLD_VALUE;
        wr->wr.atomic.swap = NEW_VALUE;
    }
    if (!fetches)
        fill_pattern(initiator->buffer + transfer->local_offset, transfer->length, seed);

    uint64_t id = post(initiator);
    struct ibv_wc wc = await_status(initiator->init.send_cq, IBV_WC_SUCCESS);

    check_equal(wc.wr_id, id);
    check_equal(wc.qp_num, initiator->qp->qp_num);
    check_equal(wc.opcode, completion_opcodes[transfer->opcode]);
    if (fetches)
        check_equal(wc.byte_len, transfer->length);
}

static void check_receive(const struct transfer *transfer)
{
    struct ibv_wc wc = await_status(target->init.recv_cq, IBV_WC_SUCCESS);
    bool is_write = transfer->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    bool has_immediate = transfer->opcode != IBV_WR_SEND;

    check_equal(wc.wr_id, target->last_id);
    check_equal(wc.qp_num, target->qp->qp_num);
    check_equal(wc.opcode, is_write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV);
    check_equal(wc.byte_len, transfer->length);
    check_equal(wc.wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV),
                has_immediate ? IBV_WC_WITH_IMM : 0);
    if (has_immediate)
        check_equal(be32toh(wc.imm_data), IMMEDIATE);
}

/* An unreliable write completes when it leaves, not when it lands. */
static void await_last_byte(const struct transfer *transfer)
{
    const volatile uint8_t *bytes = target->buffer + transfer->remote_offset;

    wait_until(transfer->length == 0 || bytes[transfer->length - 1] != 0);
}

void run_transfer(struct transfer transfer)
{
    seed++;
    note("opcode %d, %zu bytes, offset %zu at the initiator and %zu at the target", transfer.opcode,
         transfer.length, transfer.local_offset, transfer.remote_offset);
    on (target)
        ready_target(&transfer);
    on (initiator) {
        initiate(&transfer);
        check_and_clear(&transfer, initiator, transfer.local_offset);
    }
    on (target) {
        if (consumes_receive(transfer.opcode))
            check_receive(&transfer);
        else if (target->init.qp_type == IBV_QPT_UC)
            await_last_byte(&transfer);
        check_and_clear(&transfer, target, transfer.remote_offset);
    }
    note("%s", "");
}
