#include "queue/operations.h"

#include "memory/keys.h"

#define SEND (VB_CARRIES_DATA | VB_TAKES_RECEIVE)
#define ATOMIC (VB_FETCHES | VB_OPERANDS | VB_ONE_WORD)
#define MASKED (ATOMIC | VB_MASKED | VB_VENDOR | VB_BUILDER_ONLY)
/* Its inline data says what to do. */
#define DESCRIBED (VB_LOCAL | VB_VENDOR | VB_CARRIES_DATA)

const struct vb_operation vb_operations[VB_WR_COUNT] = {
    [IBV_WR_SEND] = {"SEND", "message", SEND, 0, IBV_WC_SEND},
    [IBV_WR_SEND_WITH_IMM] = {"SEND with immediate", "message", SEND | VB_IMMEDIATE, 0,
                              IBV_WC_SEND},
    [IBV_WR_SEND_WITH_INV] = {"SEND with invalidate", "message", SEND | VB_INVALIDATES, 0,
                              IBV_WC_SEND},
    [IBV_WR_RDMA_WRITE] = {"RDMA WRITE", "write", VB_CARRIES_DATA, VB_REMOTE_WRITE,
                           IBV_WC_RDMA_WRITE},
    [IBV_WR_RDMA_WRITE_WITH_IMM] = {"RDMA WRITE with immediate", "write", SEND | VB_IMMEDIATE,
                                    VB_REMOTE_WRITE, IBV_WC_RDMA_WRITE},
    [IBV_WR_RDMA_READ] = {"RDMA READ", "read", VB_FETCHES, VB_REMOTE_READ, IBV_WC_RDMA_READ},
    [IBV_WR_ATOMIC_CMP_AND_SWP] = {"atomic COMPARE AND SWAP", "atomic", ATOMIC, VB_REMOTE_ATOMIC,
                                   IBV_WC_COMP_SWAP},
    [IBV_WR_ATOMIC_FETCH_AND_ADD] = {"atomic FETCH AND ADD", "atomic", ATOMIC, VB_REMOTE_ATOMIC,
                                     IBV_WC_FETCH_ADD},
    [VB_WR_ATOMIC_WRITE] = {"ATOMIC WRITE", "write", VB_CARRIES_DATA | VB_ONE_WORD, VB_REMOTE_WRITE,
                            VB_WC_ATOMIC_WRITE},
    [VB_WR_FLUSH] = {"FLUSH", "flush", VB_OPERANDS | VB_BUILDER_ONLY, VB_FLUSH_GLOBAL, VB_WC_FLUSH},
    [IBV_WR_LOCAL_INV] = {"LOCAL INVALIDATE", "", VB_LOCAL, 0, IBV_WC_LOCAL_INV},
    [IBV_WR_BIND_MW] = {"BIND WINDOW", "", VB_LOCAL, 0, IBV_WC_BIND_MW},
    [VB_WR_MASKED_CMP_SWAP] = {"masked atomic COMPARE AND SWAP", "atomic", MASKED, VB_REMOTE_ATOMIC,
                               IBV_WC_COMP_SWAP},
    [VB_WR_MASKED_FETCH_ADD] = {"masked atomic FETCH AND ADD", "atomic", MASKED, VB_REMOTE_ATOMIC,
                                IBV_WC_FETCH_ADD},
    [VB_WR_NOP] = {"NOP", "", VB_LOCAL | VB_VENDOR, 0, IBV_WC_DRIVER2},
    [VB_WR_CHANGE_MKEY] = {"UMR", "", DESCRIBED, 0, IBV_WC_DRIVER1},
    [VB_WR_MEMCPY] = {"MEMCPY", "", DESCRIBED, 0, IBV_WC_DRIVER3},
    [VB_WR_MALFORMED] = {"a malformed WQE", "", DESCRIBED, 0, IBV_WC_DRIVER2},
    [VB_WR_RAW] = {.completion = IBV_WC_DRIVER2},
};

/* The mask of an addition has the top bit of each field, out of which nothing is carried. */
static uint64_t masked_result(uint32_t opcode, uint64_t before, const struct vb_operands given[2])
{
    const struct vb_operands operands = given[0];
    const struct vb_operands masks = given[1];

    if (opcode == VB_WR_MASKED_FETCH_ADD)
        return ((before & ~masks.first) + (operands.first & ~masks.first)) ^
               ((before ^ operands.first) & masks.first);
    if ((before ^ operands.first) & masks.first)
        return before;
    return (before & ~masks.second) | (operands.second & masks.second);
}

void vb_apply_masked_atomic(uint32_t opcode, void *word, size_t length, const void *arguments,
                            void *response)
{
    struct vb_operands given[2];

    memcpy(given, arguments, sizeof(given));
    if (length == sizeof(uint64_t)) {
        uint64_t before = atomic_load((_Atomic uint64_t *)word);

        while (!atomic_compare_exchange_weak((_Atomic uint64_t *)word, &before,
                                             masked_result(opcode, before, given)))
            continue;
        memcpy(response, &before, sizeof(before));
        return;
    }

    uint32_t before = atomic_load((_Atomic uint32_t *)word);

    while (!atomic_compare_exchange_weak((_Atomic uint32_t *)word, &before,
                                         (uint32_t)masked_result(opcode, before, given)))
        continue;
    /* A ConnectX puts only responses of 8 bytes in the host's order. */
    before = htobe32(before);
    memcpy(response, &before, sizeof(before));
}

const char *vb_opcode_name(uint32_t opcode)
{
    return opcode < VB_WR_COUNT && vb_operations[opcode].name ? vb_operations[opcode].name
                                                              : "request";
}

const char *vb_state_name(uint32_t state)
{
    static const char *const names[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};

    return state < VB_COUNT(names) ? names[state] : "an unknown state";
}

const char *vb_status_phrase(enum ibv_wc_status status)
{
    static const char *const phrases[] = {
        [IBV_WC_LOC_LEN_ERR] = "a local length error",
        [IBV_WC_LOC_QP_OP_ERR] = "a local QP operation error",
        [IBV_WC_LOC_PROT_ERR] = "a local protection error",
        [IBV_WC_MW_BIND_ERR] = "a memory window bind error",
        [IBV_WC_BAD_RESP_ERR] = "a bad response",
        [IBV_WC_REM_INV_REQ_ERR] = "a remote invalid request error",
        [IBV_WC_REM_ACCESS_ERR] = "a remote access error",
        [IBV_WC_REM_OP_ERR] = "a remote operation error",
        [IBV_WC_RETRY_EXC_ERR] = "transport retries exceeded",
        [IBV_WC_RNR_RETRY_EXC_ERR] = "RNR retries exceeded",
        [IBV_WC_WR_FLUSH_ERR] = "a flush error",
        [IBV_WC_LOC_ACCESS_ERR] = "a local access error",
        [IBV_WC_REM_INV_RD_REQ_ERR] = "a bad destination QP",
        [IBV_WC_REM_ABORT_ERR] = "a remote abort",
        [IBV_WC_FATAL_ERR] = "a fatal error",
        [IBV_WC_RESP_TIMEOUT_ERR] = "a response time-out",
    };

    return status < VB_COUNT(phrases) && phrases[status] ? phrases[status] : "an error";
}
