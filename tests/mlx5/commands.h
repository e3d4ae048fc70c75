/* DEVX commands, laid out as in the adapter's manual. They are only built here, never sent. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

/* A field's first bit and its width. Bits count from the most significant of the first byte. */
#define AT(bit, width) ((bit) << 8 | (width))

enum {
    QUERY_HCA_CAP = 0x100,
    CREATE_MKEY = 0x200,
    CREATE_CQ = 0x400,
    CREATE_QP = 0x500,
    RST2INIT_QP = 0x502,
    INIT2RTR_QP = 0x503,
    RTR2RTS_QP = 0x504,
    RTS2RTS_QP = 0x505,
    TO_ERR_QP = 0x507,
    TO_RST_QP = 0x50a,
    QUERY_QP = 0x50b,
    INIT2INIT_QP = 0x50e,
    CREATE_DCT = 0x710,
    QUERY_ROCE_ADDRESS = 0x760,
    QUERY_HCA_VPORT_CONTEXT = 0x762,
    CREATE_RMP = 0x90c,
};

enum {
    OPCODE = AT(0, 16),
    OP_MOD = AT(0x30, 16),
    STATUS = AT(0, 8),
    SYNDROME = AT(0x20, 32),
    NUMBER = AT(0x48, 24),

    CQE_SZ = AT(0x88, 3),
    CQ_COLLAPSED = AT(0x8b, 1),
    CQE_COMP_EN = AT(0x91, 1),
    CQE_COMP_LAYOUT = AT(0x9e, 2),
    CQ_DBR_UMEM_ID = AT(0xa0, 32),
    LOG_CQ_SIZE = AT(0xe3, 5),
    CQ_UAR_PAGE = AT(0xe8, 24),
    CQ_DBR_ADDR = AT(0x240, 64),
    CQ_UMEM_OFFSET = AT(0x280, 64),
    CQ_UMEM_ID = AT(0x2c0, 32),

    OPT_PARAM_MASK = AT(0x80, 32),
    QP_STATE = AT(0xc0, 4),
    QP_ST = AT(0xc8, 8),
    QP_PD = AT(0xe8, 24),
    QP_MTU = AT(0x100, 3),
    LOG_RQ_SIZE = AT(0x109, 4),
    LOG_RQ_STRIDE = AT(0x10d, 3),
    LOG_SQ_SIZE = AT(0x111, 4),
    QP_UAR_PAGE = AT(0x128, 24),
    QP_USER_INDEX = AT(0x148, 24),
    REMOTE_QPN = AT(0x168, 24),
    PATH_RLID = AT(0x1b0, 16),
    PATH_PORT = AT(0x2a8, 8),
    RETRY_COUNT = AT(0x44d, 3),
    CQN_SND = AT(0x4a8, 24),
    QP_RWE = AT(0x551, 1),
    CQN_RCV = AT(0x5a8, 24),
    QP_DBR_ADDR = AT(0x5c0, 64),
    RQ_TYPE = AT(0x625, 3),
    QP_RMPN = AT(0x628, 24),
    QP_CS_RES = AT(0x6f8, 8),
    WQ_UMEM_OFFSET = AT(0x800, 64),

    RMP_STATE = AT(0x108, 4),
    RMP_BASIC_CYCLIC = AT(0x120, 1),
    RMP_WQ_TYPE = AT(0x280, 4),
    RMP_LWM = AT(0x2b0, 16),
    RMP_LOG_STRIDE = AT(0x38c, 4),
    RMP_LOG_SIZE = AT(0x39b, 5),

    DCT_USER_INDEX = AT(0xa8, 24),
    DCT_RMPN = AT(0x128, 24),
    DCT_MTU = AT(0x1c5, 3),
    DCT_PORT = AT(0x1c8, 8),

    MKEY_FREE = AT(0x81, 1),
    MKEY_ACCESS_MODE = AT(0x96, 2),
    MKEY_PD = AT(0xe8, 24),
    MKEY_ROOM = AT(0x220, 32),
    MKEY_LOG_ENTITY_SIZE = AT(0x25b, 5),
    MKEY_COUNT = AT(0x300, 32),
};

enum {
    RC_SERVICE = 0,
    UC_SERVICE = 1,
    UD_SERVICE = 2,
    DCI_SERVICE = 5
};

enum {
    KLM_MODE = 2,
    KSM_MODE = 3
};

/* Every queue has 16 entries, and a receive has room for one segment. */
#define QUEUE_LENGTH 16
/* In a umem of this size: where each queue starts, and where its record is. */
#define UMEM_SIZE 16384
#define CQ_OFFSET 0
#define QP_OFFSET 4096
#define RMP_OFFSET 8192
#define RECORD_OFFSET(queue_offset) ((queue_offset) + 4032)

#define MKEY_TAG 0x42

struct command {
    uint8_t in[512];
    size_t size;
};

/* The numbers of what commands refer to. */
struct numbers {
    uint32_t pd;
    uint32_t umem;
    uint32_t uar;
    uint32_t cq;
    uint32_t rmp; /* 0 if the queue pair has a receive queue of its own */
    uint32_t qp;
};

/* The other end of a connection. */
struct path {
    uint32_t qp;
    uint16_t lid;
    union ibv_gid gid;
    uint8_t gid_index;
};

void set_field(void *bytes, uint32_t field, uint64_t value);
uint64_t get_field(const void *bytes, uint32_t field);

/* A command that is only a header. */
struct command bare_command(uint16_t opcode);
struct command cq_command(const struct numbers *numbers);
/* Its receive pool is a linked list. */
struct command rmp_command(const struct numbers *numbers);
struct command qp_command(const struct numbers *numbers, uint8_t service);
struct command dct_command(const struct numbers *numbers, uint64_t access_key);
/* A transition or a query. A transition gives every right, and 0 for each PSN. */
struct command step_command(const struct numbers *numbers, uint16_t opcode,
                            const struct path *path);
/* A key with every right, over the entries from `start` on. */
struct command mkey_command(const struct numbers *numbers, uint8_t mode, uint64_t start,
                            const struct ibv_sge *entries, size_t count);
