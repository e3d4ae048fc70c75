/* The names and numbers of things. Scripts match these strings, so they are the customary ones. */
#include "adapter/abi.h"
#include "verbs/private.h"

#define NAME_IN(table, index) name_in(table, VB_COUNT(table), (int)(index))

static const char *name_in(const char *const *table, size_t size, int index)
{
    return index >= 0 && (size_t)index < size && table[index] ? table[index] : "unknown";
}

const char *ibv_node_type_str(enum ibv_node_type node_type)
{
    static const char *const names[] = {
        [IBV_NODE_CA] = "InfiniBand channel adapter",
        [IBV_NODE_SWITCH] = "InfiniBand switch",
        [IBV_NODE_ROUTER] = "InfiniBand router",
        [IBV_NODE_RNIC] = "iWARP NIC",
        [IBV_NODE_USNIC] = "usNIC",
        [IBV_NODE_USNIC_UDP] = "usNIC UDP",
        [IBV_NODE_UNSPECIFIED] = "unspecified",
    };

    return NAME_IN(names, node_type);
}

const char *ibv_port_state_str(enum ibv_port_state port_state)
{
    static const char *const names[] = {
        [IBV_PORT_NOP] = "no state change (NOP)",
        [IBV_PORT_DOWN] = "down",
        [IBV_PORT_INIT] = "init",
        [IBV_PORT_ARMED] = "armed",
        [IBV_PORT_ACTIVE] = "active",
        [IBV_PORT_ACTIVE_DEFER] = "active defer",
    };

    return NAME_IN(names, port_state);
}

const char *ibv_event_type_str(enum ibv_event_type event)
{
    static const char *const names[] = {
        [IBV_EVENT_CQ_ERR] = "CQ error",
        [IBV_EVENT_QP_FATAL] = "local work queue catastrophic error",
        [IBV_EVENT_QP_REQ_ERR] = "invalid request local work queue error",
        [IBV_EVENT_QP_ACCESS_ERR] = "local access violation work queue error",
        [IBV_EVENT_COMM_EST] = "communication established",
        [IBV_EVENT_SQ_DRAINED] = "send queue drained",
        [IBV_EVENT_PATH_MIG] = "path migrated",
        [IBV_EVENT_PATH_MIG_ERR] = "path migration request error",
        [IBV_EVENT_DEVICE_FATAL] = "local catastrophic error",
        [IBV_EVENT_PORT_ACTIVE] = "port active",
        [IBV_EVENT_PORT_ERR] = "port error",
        [IBV_EVENT_LID_CHANGE] = "LID change",
        [IBV_EVENT_PKEY_CHANGE] = "P_Key change",
        [IBV_EVENT_SM_CHANGE] = "SM change",
        [IBV_EVENT_SRQ_ERR] = "SRQ catastrophic error",
        [IBV_EVENT_SRQ_LIMIT_REACHED] = "SRQ limit reached",
        [IBV_EVENT_QP_LAST_WQE_REACHED] = "last WQE reached",
        [IBV_EVENT_CLIENT_REREGISTER] = "client reregistration",
        [IBV_EVENT_GID_CHANGE] = "GID table change",
        [IBV_EVENT_WQ_FATAL] = "WQ fatal",
        [VB_EVENT_DEVICE_SPEED_CHANGE] = "Device link speed change",
    };

    return NAME_IN(names, event);
}

const char *ibv_wc_status_str(enum ibv_wc_status status)
{
    static const char *const names[] = {
        [IBV_WC_SUCCESS] = "success",
        [IBV_WC_LOC_LEN_ERR] = "local length error",
        [IBV_WC_LOC_QP_OP_ERR] = "local QP operation error",
        [IBV_WC_LOC_EEC_OP_ERR] = "local EE context operation error",
        [IBV_WC_LOC_PROT_ERR] = "local protection error",
        [IBV_WC_WR_FLUSH_ERR] = "Work Request Flushed Error",
        [IBV_WC_MW_BIND_ERR] = "memory management operation error",
        [IBV_WC_BAD_RESP_ERR] = "bad response error",
        [IBV_WC_LOC_ACCESS_ERR] = "local access error",
        [IBV_WC_REM_INV_REQ_ERR] = "remote invalid request error",
        [IBV_WC_REM_ACCESS_ERR] = "remote access error",
        [IBV_WC_REM_OP_ERR] = "remote operation error",
        [IBV_WC_RETRY_EXC_ERR] = "transport retry counter exceeded",
        [IBV_WC_RNR_RETRY_EXC_ERR] = "RNR retry counter exceeded",
        [IBV_WC_LOC_RDD_VIOL_ERR] = "local RDD violation error",
        [IBV_WC_REM_INV_RD_REQ_ERR] = "remote invalid RD request",
        [IBV_WC_REM_ABORT_ERR] = "aborted error",
        [IBV_WC_INV_EECN_ERR] = "invalid EE context number",
        [IBV_WC_INV_EEC_STATE_ERR] = "invalid EE context state",
        [IBV_WC_FATAL_ERR] = "fatal error",
        [IBV_WC_RESP_TIMEOUT_ERR] = "response timeout error",
        [IBV_WC_GENERAL_ERR] = "general error",
        [IBV_WC_TM_ERR] = "TM error",
        [IBV_WC_TM_RNDV_INCOMPLETE] = "TM software rendezvous",
    };

    return NAME_IN(names, status);
}

static const char *wr_opcode_str(enum ibv_wr_opcode opcode)
{
    static const char *const names[] = {
        [IBV_WR_RDMA_WRITE] = "rdma-write",
        [IBV_WR_RDMA_WRITE_WITH_IMM] = "rdma-write-with-imm",
        [IBV_WR_SEND] = "send",
        [IBV_WR_SEND_WITH_IMM] = "send-with-imm",
        [IBV_WR_RDMA_READ] = "rdma-read",
        [IBV_WR_ATOMIC_CMP_AND_SWP] = "atomic-cmp-and-swp",
        [IBV_WR_ATOMIC_FETCH_AND_ADD] = "atomic-fetch-and-add",
        [IBV_WR_LOCAL_INV] = "local-inv",
        [IBV_WR_BIND_MW] = "bind-mw",
        [IBV_WR_SEND_WITH_INV] = "send-with-inv",
        [IBV_WR_TSO] = "tso",
        [IBV_WR_DRIVER1] = "driver1",
        [VB_WR_FLUSH] = "flush",
        [VB_WR_ATOMIC_WRITE] = "atomic-write",
    };

    return NAME_IN(names, opcode);
}

VB_EXPORT_PRIVATELY(wr_opcode_str)

enum column {
    MULTIPLE, /* of 2.5 Gb/s; the rates of FDR and EDR have none */
    MEGABITS,
};

/* In the order of enum ibv_rate, which starts at 2. */
static const int rates[][2] = {
    {-1, -1},     {-1, -1},      {1, 2500},     {4, 10000},    {12, 30000},
    {2, 5000},    {8, 20000},    {16, 40000},   {24, 60000},   {32, 80000},
    {48, 120000}, {-1, 14062},   {-1, 56250},   {-1, 112500},  {-1, 168750},
    {-1, 25781},  {-1, 103125},  {-1, 206250},  {-1, 309375},  {11, 28125},
    {20, 53125},  {160, 425000}, {240, 637500}, {320, 850000}, {480, 1275000},
};

static int value_of(enum ibv_rate rate, enum column column)
{
    return (size_t)rate < VB_COUNT(rates) ? rates[rate][column] : -1;
}

static enum ibv_rate rate_with(int value, enum column column)
{
    for (size_t rate = 0; value > 0 && rate < VB_COUNT(rates); rate++) {
        if (rates[rate][column] == value)
            return (enum ibv_rate)rate;
    }
    return IBV_RATE_MAX;
}

int ibv_rate_to_mult(enum ibv_rate rate)
{
    return value_of(rate, MULTIPLE);
}

int ibv_rate_to_mbps(enum ibv_rate rate)
{
    return value_of(rate, MEGABITS);
}

enum ibv_rate mult_to_ibv_rate(int mult)
{
    return rate_with(mult, MULTIPLE);
}

enum ibv_rate mbps_to_ibv_rate(int mbps)
{
    return rate_with(mbps, MEGABITS);
}
