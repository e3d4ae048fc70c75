/*
 * Putting CQEs into a raw CQ. A burst of like ones is compressed if the CQ asked for that: it takes
 * as many entries as it has CQEs, but only the title and the arrays of mini CQEs are written.
 */
#include "packet/bth.h"
#include "raw/cq.h"

#define FORMAT_MASK (MLX5_INLINE_SCATTER_32 | MLX5_INLINE_SCATTER_64)
#define COMPRESSED FORMAT_MASK
#define MINIS_PER_ARRAY 8
#define MINIS_PER_BLOCK 7

struct mini_cqe {
    union {
        struct {
            __be16 checksum;
            __be16 stride_index;
        };
        struct {
            __be16 wqe_counter;
            uint8_t wqe_opcode;
        };
    };
    __be32 byte_count;
};

union entry {
    struct mlx5_cqe64 cqe;
    struct mini_cqe minis[MINIS_PER_ARRAY];
};

/* Of the 64 bytes that hold the CQE. */
static size_t offset_of(const struct vb_raw_cq *raw, uint32_t index)
{
    size_t place =
        raw->shape.is_collapsed ? 0 : index & ((UINT32_C(1) << raw->shape.log_count) - 1);

    return (((place + 1) << raw->shape.is_wide) - 1) * sizeof(struct mlx5_cqe64);
}

/* The lap's number, or only its lowest bit, is how the program tells that an entry is new. */
static void mark(const struct vb_raw_cq *raw, uint32_t index, struct mlx5_cqe64 *cqe)
{
    uint8_t lap = (uint8_t)(index >> raw->shape.log_count);

    cqe->op_own |= lap & MLX5_CQE_OWNER_MASK;
    if (raw->shape.compression == VB_COMPRESSED_ENHANCED)
        cqe->signature = lap;
}

static void write_whole(const struct vb_raw_cq *raw, uint32_t index, struct vb_raw_cqe *entry)
{
    size_t offset = offset_of(raw, index);

    mark(raw, index, &entry->cqe);
    if ((entry->cqe.op_own & FORMAT_MASK) == MLX5_INLINE_SCATTER_64)
        vb_area_write(&raw->entries, offset - sizeof(entry->scattered), entry, sizeof(*entry));
    else
        vb_area_write(&raw->entries, offset, &entry->cqe, sizeof(entry->cqe));
}

static bool is_request(const struct mlx5_cqe64 *cqe)
{
    return cqe->op_own >> 4 == MLX5_CQE_REQ;
}

static struct mini_cqe mini_of(const struct vb_raw_cq *raw, const struct mlx5_cqe64 *cqe)
{
    struct mini_cqe mini = {.byte_count = cqe->byte_cnt};

    if (is_request(cqe)) {
        mini.wqe_counter = cqe->wqe_counter;
        mini.wqe_opcode = (uint8_t)(be32toh(cqe->sop_drop_qpn) >> 24);
    } else if (raw->shape.has_stride_indices) {
        mini.stride_index = cqe->wqe_counter;
    }
    return mini;
}

/* Whether a CQE can be rebuilt from the one before it and its mini CQE. */
static bool follows(const struct mlx5_cqe64 *before, struct mlx5_cqe64 cqe)
{
    const __be32 number_mask = htobe32(VB_QPN_MASK);

    if (!is_request(&cqe) &&
        (uint16_t)(be16toh(cqe.wqe_counter) - be16toh(before->wqe_counter)) != 1)
        return false;
    cqe.byte_cnt = before->byte_cnt;
    cqe.wqe_counter = before->wqe_counter;
    cqe.sop_drop_qpn = (cqe.sop_drop_qpn & number_mask) | (before->sop_drop_qpn & ~number_mask);
    return !memcmp((const char *)&cqe, (const char *)before, sizeof(cqe));
}

static uint32_t measure_burst(const struct vb_raw_cq *raw, const struct vb_raw_cqe *entries,
                              uint32_t count)
{
    const struct mlx5_cqe64 *title = &entries->cqe;
    uint32_t length = 1;

    if (!raw->shape.compression || (title->op_own & FORMAT_MASK) ||
        title->op_own >> 4 >= MLX5_CQE_REQ_ERR ||
        (is_request(title) && raw->shape.compression == VB_COMPRESSED))
        return 1;
    while (length < count && follows(&entries[length - 1].cqe, entries[length].cqe))
        length++;
    return length;
}

static union entry gather(const struct vb_raw_cq *raw, const struct vb_raw_cqe *entries,
                          uint32_t count)
{
    union entry entry = {0};

    for (uint32_t i = 0; i < count; i++)
        entry.minis[i] = mini_of(raw, &entries[i].cqe);
    return entry;
}

/* The first array follows the title, and each other lies where its first CQE would. */
static void write_session(const struct vb_raw_cq *raw, uint32_t index, struct vb_raw_cqe *entries,
                          uint32_t count)
{
    for (uint32_t first = 0; first < count; first += MINIS_PER_ARRAY) {
        union entry array = gather(raw, &entries[first], VB_MIN(count - first, MINIS_PER_ARRAY));

        vb_area_write(&raw->entries, offset_of(raw, index + VB_MAX(first, 1)), &array,
                      sizeof(array));
    }
    entries->cqe.byte_cnt = htobe32(count);
    entries->cqe.op_own |= COMPRESSED;
    write_whole(raw, index, entries);
}

static void write_blocks(const struct vb_raw_cq *raw, uint32_t index, struct vb_raw_cqe *entries,
                         uint32_t count)
{
    write_whole(raw, index, entries);
    for (uint32_t first = 1; first < count; first += MINIS_PER_BLOCK) {
        uint32_t length = VB_MIN(count - first, MINIS_PER_BLOCK);
        union entry block = gather(raw, &entries[first], length);

        block.cqe.op_own = (uint8_t)((length - 1) << 4 | COMPRESSED);
        mark(raw, index + first, &block.cqe);
        vb_area_write(&raw->entries, offset_of(raw, index + first), &block, sizeof(block));
    }
}

/* Programs give each entry of a block its title's lap, so such a burst ends with the ring. */
static uint32_t room_for_burst(const struct vb_raw_cq *raw, uint32_t ahead)
{
    uint32_t size = UINT32_C(1) << raw->shape.log_count;

    return raw->shape.compression == VB_COMPRESSED_ENHANCED
               ? size - ((raw->produced + ahead) & (size - 1))
               : size;
}

void vb_cqes_write(const struct vb_raw_cq *raw, struct vb_raw_cqe *entries, uint32_t count)
{
    for (uint32_t done = 0, length; done < count; done += length) {
        length =
            measure_burst(raw, &entries[done], VB_MIN(count - done, room_for_burst(raw, done)));
        if (length == 1)
            write_whole(raw, raw->produced + done, &entries[done]);
        else if (raw->shape.compression == VB_COMPRESSED)
            write_session(raw, raw->produced + done, &entries[done], length);
        else
            write_blocks(raw, raw->produced + done, &entries[done], length);
    }
}
