/* The fields of a queue pair's context. It is at the same place in every command that has one. */
#pragma once

#include "mlx5/devx/command.h"

enum {
    OPT_PARAM_MASK = FIELD(0x80, 32),
    QPC = 0xc0,
    QP_STATE = FIELD(QPC + 0x0, 4),
    SERVICE_TYPE = FIELD(QPC + 0x8, 8),
    QP_WQ_SIGNATURE = FIELD(QPC + 0x20, 1),
    QP_PD = FIELD(QPC + 0x28, 24),
    QP_MTU = FIELD(QPC + 0x40, 3),
    LOG_RQ_SIZE = FIELD(QPC + 0x49, 4),
    LOG_RQ_STRIDE = FIELD(QPC + 0x4d, 3),
    NO_SQ = FIELD(QPC + 0x50, 1),
    LOG_SQ_SIZE = FIELD(QPC + 0x51, 4),
    QP_UAR_PAGE = FIELD(QPC + 0x68, 24),
    SEND_DBR_MODE = FIELD(QPC + 0x80, 2),
    QP_USER_INDEX = FIELD(QPC + 0x88, 24),
    REMOTE_QPN = FIELD(QPC + 0xa8, 24),

    PATH = QPC + 0xc0,
    PKEY_INDEX = FIELD(PATH + 0x10, 16),
    PATH_GRH = FIELD(PATH + 0x28, 1),
    PATH_MLID = FIELD(PATH + 0x29, 7),
    PATH_RLID = FIELD(PATH + 0x30, 16),
    ACK_TIMEOUT = FIELD(PATH + 0x40, 5),
    SRC_ADDR_INDEX = FIELD(PATH + 0x48, 8),
    PATH_HOP_LIMIT = FIELD(PATH + 0x58, 8),
    PATH_TCLASS = FIELD(PATH + 0x64, 8),
    PATH_FLOW_LABEL = FIELD(PATH + 0x6c, 20),
    PATH_RGID = PATH + 0x80,
    PATH_DSCP = FIELD(PATH + 0x10a, 6),
    ETH_PRIO = FIELD(PATH + 0x121, 3),
    PATH_SL = FIELD(PATH + 0x124, 4),
    VHCA_PORT_NUM = FIELD(PATH + 0x128, 8),

    LOG_SRA_MAX = FIELD(QPC + 0x388, 3),
    RETRY_COUNT = FIELD(QPC + 0x38d, 3),
    RNR_RETRY = FIELD(QPC + 0x390, 3),
    NEXT_SEND_PSN = FIELD(QPC + 0x3c8, 24),
    LOG_NUM_DCI_STREAM_CHANNELS = FIELD(QPC + 0x3e4, 4),
    CQN_SND = FIELD(QPC + 0x3e8, 24),
    LOG_NUM_DCI_ERRORED_STREAMS = FIELD(QPC + 0x404, 4),
    LOG_RRA_MAX = FIELD(QPC + 0x488, 3),
    QP_RIGHTS = FIELD(QPC + 0x490, 3), /* rre, rwe and rae */
    QP_MIN_RNR_NAK = FIELD(QPC + 0x4a3, 5),
    NEXT_RCV_PSN = FIELD(QPC + 0x4a8, 24),
    CQN_RCV = FIELD(QPC + 0x4e8, 24),
    QP_DBR_ADDR = FIELD(QPC + 0x500, 64),
    Q_KEY = FIELD(QPC + 0x540, 32),
    RQ_TYPE = FIELD(QPC + 0x565, 3),
    SRQN_RMPN = FIELD(QPC + 0x568, 24),
    CS_REQ = FIELD(QPC + 0x630, 8),
    QP_CS_RES = FIELD(QPC + 0x638, 8),
    QP_DBR_UMEM_ID = FIELD(QPC + 0x720, 32),
};

enum service_type {
    ST_RC = 0,
    ST_UC = 1,
    ST_UD = 2,
    ST_XRC = 3,
    ST_DCI = 5
};

enum {
    RRE = 4,
    RWE = 2,
    RAE = 1
};

static inline unsigned access_flags_of(uint32_t rights)
{
    return (rights & RRE ? IBV_ACCESS_REMOTE_READ : 0) |
           (rights & RWE ? IBV_ACCESS_REMOTE_WRITE : 0) |
           (rights & RAE ? IBV_ACCESS_REMOTE_ATOMIC : 0);
}
