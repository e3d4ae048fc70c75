#include "queue/operations.h"

#include "memory/keys.h"

#define SEND (VB_CARRIES_DATA | VB_TAKES_RECEIVE)
#define ATOMIC (VB_FETCHES | VB_OPERANDS | VB_ONE_WORD)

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
};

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
