#include "mlx5/commands.h"

#include <string.h>

#define LOG_QUEUE_LENGTH 4
#define HEADER_SIZE 16
#define LONG_SIZE 272

void set_field(void *bytes, uint32_t field, uint64_t value)
{
    for (uint32_t bit = (field >> 8) + (field & 0xff); bit-- > field >> 8; value >>= 1) {
        uint8_t *byte = (uint8_t *)bytes + bit / 8;
        uint8_t mask = (uint8_t)(0x80 >> bit % 8);

        *byte = (uint8_t)(value & 1 ? *byte | mask : *byte & ~mask);
    }
}

uint64_t get_field(const void *bytes, uint32_t field)
{
    uint64_t value = 0;

    for (uint32_t bit = field >> 8; bit < (field >> 8) + (field & 0xff); bit++)
        value = value << 1 | (((const uint8_t *)bytes)[bit / 8] >> (7 - bit % 8) & 1);
    return value;
}

struct setting {
    uint32_t field;
    uint64_t value;
};

/* The list ends with a field of 0. */
static struct command build(uint16_t opcode, size_t size, const struct setting *settings)
{
    struct command command = {.size = size};

    set_field(command.in, OPCODE, opcode);
    for (; settings->field; settings++)
        set_field(command.in, settings->field, settings->value);
    return command;
}

struct command bare_command(uint16_t opcode)
{
    return build(opcode, HEADER_SIZE, &(struct setting){0});
}

struct command cq_command(const struct numbers *numbers)
{
    const struct setting settings[] = {
        {LOG_CQ_SIZE, LOG_QUEUE_LENGTH},
        {CQ_UAR_PAGE, numbers->uar},
        {AT(0x86, 1), 1}, /* dbr_umem_valid */
        {CQ_DBR_UMEM_ID, numbers->umem},
        {CQ_DBR_ADDR, RECORD_OFFSET(CQ_OFFSET)},
        {AT(0x2e0, 1), 1}, /* cq_umem_valid */
        {CQ_UMEM_ID, numbers->umem},
        {CQ_UMEM_OFFSET, CQ_OFFSET},
        {0},
    };

    return build(CREATE_CQ, LONG_SIZE, settings);
}

struct command rmp_command(const struct numbers *numbers)
{
    const struct setting settings[] = {
        {RMP_STATE, 1},
        {RMP_LOG_STRIDE, 5},
        {RMP_LOG_SIZE, LOG_QUEUE_LENGTH},
        {AT(0x2c8, 24), numbers->pd},
        {AT(0x300, 64), RECORD_OFFSET(RMP_OFFSET)},
        {AT(0x3a0, 2), 3},              /* dbr_umem_valid and wq_umem_valid */
        {AT(0x3c0, 32), numbers->umem}, /* dbr_umem_id */
        {AT(0x3e0, 32), numbers->umem}, /* wq_umem_id */
        {AT(0x400, 64), RMP_OFFSET},
        {0},
    };

    return build(CREATE_RMP, LONG_SIZE, settings);
}

struct command qp_command(const struct numbers *numbers, uint8_t service)
{
    const struct setting settings[] = {
        {QP_ST, service},
        {AT(0xd3, 2), 3}, /* pm_state: migrated */
        {QP_PD, numbers->pd},
        {QP_UAR_PAGE, numbers->uar},
        {CQN_SND, numbers->cq},
        {CQN_RCV, numbers->cq},
        {LOG_SQ_SIZE, LOG_QUEUE_LENGTH},
        {LOG_RQ_SIZE, numbers->rmp ? 0 : LOG_QUEUE_LENGTH},
        {RQ_TYPE, numbers->rmp != 0},
        {QP_RMPN, numbers->rmp},
        {QP_DBR_ADDR, RECORD_OFFSET(QP_OFFSET)},
        {AT(0x743, 1), 1},              /* dbr_umem_valid */
        {AT(0x7e0, 32), numbers->umem}, /* dbr_umem_id */
        {WQ_UMEM_OFFSET, QP_OFFSET},
        {AT(0x840, 32), numbers->umem}, /* wq_umem_id */
        {AT(0x860, 1), 1},              /* wq_umem_valid */
        {0},
    };

    return build(CREATE_QP, LONG_SIZE, settings);
}

struct command dct_command(const struct numbers *numbers, uint64_t access_key)
{
    const struct setting settings[] = {
        {AT(0xc8, 24), numbers->cq},
        {AT(0xec, 3), 7},  /* rre, rwe and rae */
        {AT(0x113, 5), 1}, /* min_rnr_nak */
        {DCT_RMPN, numbers->rmp},
        {AT(0x148, 24), numbers->pd},
        {AT(0x180, 64), access_key},
        {DCT_MTU, IBV_MTU_1024},
        {DCT_PORT, 1},
        {0},
    };

    return build(CREATE_DCT, 176, settings);
}

struct command step_command(const struct numbers *numbers, uint16_t opcode, const struct path *path)
{
    const struct setting settings[] = {
        {NUMBER, numbers->qp},
        {QP_MTU, IBV_MTU_1024},
        {AT(0x103, 5), 30}, /* log_msg_max */
        {REMOTE_QPN, path->qp},
        {PATH_RLID, path->lid},
        {AT(0x1c0, 5), 18}, /* ack_timeout */
        {AT(0x1c8, 8), path->gid_index},
        {AT(0x1d8, 8), 1}, /* hop_limit */
        {PATH_PORT, 1},
        {AT(0x448, 3), 2}, /* log_sra_max */
        {RETRY_COUNT, 6},
        {AT(0x450, 3), 7}, /* rnr_retry */
        {AT(0x548, 3), 2}, /* log_rra_max */
        {AT(0x550, 3), 7}, /* rre, rwe and rae */
        {AT(0x563, 5), 1}, /* min_rnr_nak */
        {0},
    };
    bool has_context = opcode != TO_ERR_QP && opcode != TO_RST_QP && opcode != QUERY_QP;
    struct command command = build(opcode, has_context ? LONG_SIZE : HEADER_SIZE, settings);

    memcpy(command.in + 0x200 / 8, &path->gid, sizeof(path->gid));
    return command;
}

struct command mkey_command(const struct numbers *numbers, uint8_t mode, uint64_t start,
                            const struct ibv_sge *entries, size_t count)
{
    const struct setting settings[] = {
        {AT(0x90, 6), 0x3f}, /* umr_en, a, rw, rr, lw and lr */
        {MKEY_ACCESS_MODE, mode},
        {AT(0xa0, 24), 0xffffff}, /* qpn: any */
        {AT(0xb8, 8), MKEY_TAG},
        {MKEY_PD, numbers->pd},
        {AT(0x100, 64), start},
        {MKEY_ROOM, (count + 3) / 4 * 4},
        {MKEY_LOG_ENTITY_SIZE, mode == KSM_MODE ? (unsigned)__builtin_ctz(entries->length) : 0},
        {MKEY_COUNT, count},
        {0},
    };
    struct command command = build(CREATE_MKEY, LONG_SIZE + 16 * count, settings);
    uint64_t length = 0;

    for (size_t i = 0; i < count; i++) {
        uint8_t *entry = command.in + LONG_SIZE + 16 * i;

        set_field(entry, AT(0, 32), mode == KSM_MODE ? 0 : entries[i].length);
        set_field(entry, AT(0x20, 32), entries[i].lkey);
        set_field(entry, AT(0x40, 64), entries[i].addr);
        length += entries[i].length;
    }
    set_field(command.in, AT(0x140, 64), length);
    return command;
}
