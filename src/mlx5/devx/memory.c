/* User memory, UARs and indirect keys. */
#include <inttypes.h>
#include <stdlib.h>

#include "mlx5/devx/command.h"
#include "raw/area.h"
#include "raw/uar.h"
#include "region/mkey.h"

#define UMEM_ACCESS                                                                                \
    (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |                   \
     IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_OPTIONAL_RANGE)
/* MLX5DV_UAR_ALLOC_TYPE_NC_DEDICATED, which older headers lack. */
#define DEDICATED_UAR (UINT32_C(1) << 31)

/* Of CREATE_MKEY, with the key's context in it, and then its entries. */
enum {
    INPUT_MKEY_INDEX = FIELD(0x48, 24),
    MKC = 0x80,
    MKEY_FREE = FIELD(MKC + 0x1, 1),
    ACCESS_MODE_HIGH = FIELD(MKC + 0x3, 3),
    UMR_EN = FIELD(MKC + 0x10, 1),
    MKEY_A = FIELD(MKC + 0x11, 1),
    MKEY_RW = FIELD(MKC + 0x12, 1),
    MKEY_RR = FIELD(MKC + 0x13, 1),
    MKEY_LW = FIELD(MKC + 0x14, 1),
    ACCESS_MODE_LOW = FIELD(MKC + 0x16, 2),
    MKEY_TAG = FIELD(MKC + 0x38, 8),
    LENGTH64 = FIELD(MKC + 0x60, 1),
    BSF_EN = FIELD(MKC + 0x61, 1),
    EN_RINVAL = FIELD(MKC + 0x67, 1),
    MKEY_PD = FIELD(MKC + 0x68, 24),
    START_ADDR = FIELD(MKC + 0x80, 64),
    MKEY_LEN = FIELD(MKC + 0xc0, 64),
    TRANSLATIONS_OCTWORD_SIZE = FIELD(MKC + 0x1a0, 32),
    LOG_ENTITY_SIZE = FIELD(MKC + 0x1db, 5),
    TRANSLATIONS_OCTWORD_ACTUAL_SIZE = FIELD(0x300, 32),
    KLMS = 0x880,
    KLM_BYTE_COUNT = FIELD(0x0, 32),
    KLM_MKEY = FIELD(0x20, 32),
    KLM_ADDRESS = FIELD(0x40, 64),
    KLM_BITS = 0x80,
};

/* Each entry has a length of its own, or all have the same. */
enum {
    KLM_MODE = 2,
    KSM_MODE = 3
};

static int register_memory(struct ibv_context *context, const struct mlx5dv_devx_umem_in *in,
                           const char *call, struct vb_user_memory **memory)
{
    if (in->comp_mask)
        return vb_refuse(EOPNOTSUPP,
                         "%s was refused: comp_mask is %#" PRIx64
                         ", and queues cannot be in a dma-buf",
                         call, in->comp_mask);
    if ((in->access & ~(uint32_t)UMEM_ACCESS) || !(in->pgsz_bitmap & (2 * vb_page_size() - 1)))
        return vb_refuse(EINVAL,
                         "%s was refused: access %#x has unknown bits, or pgsz_bitmap %#" PRIx64
                         " no page as small as the system's",
                         call, in->access, in->pgsz_bitmap);
    return vb_user_memory_create(context, in->addr, in->size, memory);
}

static struct mlx5dv_devx_umem *make_umem(struct ibv_context *context,
                                          const struct mlx5dv_devx_umem_in *in)
{
    const char *call = "mlx5dv_devx_umem_reg";
    struct vb_user_memory *made = NULL;

    return as_status(make_on(context, call, register_memory(context, in, call, &made)))
               ? NULL
               : (struct mlx5dv_devx_umem *)made;
}

struct mlx5dv_devx_umem *mlx5dv_devx_umem_reg_ex(struct ibv_context *ctx,
                                                 struct mlx5dv_devx_umem_in *umem_in)
{
    return make_umem(ctx, umem_in);
}

struct mlx5dv_devx_umem *mlx5dv_devx_umem_reg(struct ibv_context *ctx, void *addr, size_t size,
                                              uint32_t access)
{
    return make_umem(ctx, &(struct mlx5dv_devx_umem_in){addr, size, access, UINT64_MAX});
}

int mlx5dv_devx_umem_dereg(struct mlx5dv_devx_umem *umem)
{
    return as_status(check_device("mlx5dv_devx_umem_dereg")
                         ?: vb_user_memory_destroy((struct vb_user_memory *)umem));
}

struct uar {
    struct mlx5dv_devx_uar public;
    struct vb_uar *own;
};

static int allocate_uar(struct ibv_context *context, uint32_t flags, const char *call,
                        struct uar *uar)
{
    if (flags != MLX5DV_UAR_ALLOC_TYPE_BF && flags != MLX5DV_UAR_ALLOC_TYPE_NC &&
        flags != DEDICATED_UAR)
        return vb_refuse(EOPNOTSUPP, "%s was refused: there is no UAR of type %#x", call, flags);

    int error = uar ? vb_uar_create(context, &uar->own) : vb_refuse_memory(call);

    if (!error)
        uar->public = (struct mlx5dv_devx_uar){uar->own->page + VB_FIRST_DOORBELL, uar->own->page,
                                               uar->own->id};
    return error;
}

struct mlx5dv_devx_uar *mlx5dv_devx_alloc_uar(struct ibv_context *context, uint32_t flags)
{
    const char *call = "mlx5dv_devx_alloc_uar";
    struct uar *made = malloc(sizeof(*made));
    int error = make_on(context, call, allocate_uar(context, flags, call, made));

    if (!error)
        return &made->public;
    free(made);
    errno = error;
    return NULL;
}

void mlx5dv_devx_free_uar(struct mlx5dv_devx_uar *devx_uar)
{
    if (as_status(check_device("mlx5dv_devx_free_uar")))
        return;
    vb_uar_destroy(((struct uar *)devx_uar)->own);
    free(devx_uar);
}

static enum status check_mkey(const struct command *command, uint32_t mode, uint32_t count)
{
    const uint8_t *in = command->in;

    if (mode != KLM_MODE && mode != KSM_MODE)
        return fail(command, BAD_PARAMETER,
                    "access_mode is %u, and only KLM (%d) and KSM (%d) are supported", mode,
                    KLM_MODE, KSM_MODE);
    if (count > (command->in_size - KLMS / 8) / (KLM_BITS / 8))
        return fail(command, BAD_INPUT_LENGTH, "its %zu bytes have no room for %u entries",
                    command->in_size, count);
    return check_field(command, "translations_octword_actual_size", count, VB_MAX_MKEY_ENTRIES)
               ?: check_field(command, "input_mkey_index", get(in, INPUT_MKEY_INDEX), 0)
               ?: check_field(command, "length64", get(in, LENGTH64), 0)
               ?: check_field(command, "bsf_en", get(in, BSF_EN), 0);
}

static void read_mkey(const uint8_t *in, uint32_t mode, uint32_t count,
                      struct vb_mkey_change *first)
{
    *first = (struct vb_mkey_change){
        .key = get(in, MKEY_TAG),
        .parts = VB_MKEY_RIGHTS | VB_MKEY_LAYOUT | VB_MKEY_START | VB_MKEY_LENGTH,
        .rights =
            (get(in, MKEY_LW) ? VB_LOCAL_WRITE : 0) | (get(in, MKEY_RW) ? VB_REMOTE_WRITE : 0) |
            (get(in, MKEY_RR) ? VB_REMOTE_READ : 0) | (get(in, MKEY_A) ? VB_REMOTE_ATOMIC : 0),
        .repeats = 1,
        .count = count,
        .makes_free = get(in, MKEY_FREE),
        .start = get_long(in, START_ADDR),
        .length = get_long(in, MKEY_LEN),
    };
    for (size_t i = 0; i < count; i++) {
        const uint8_t *entry = part_at(in, KLMS + i * KLM_BITS);

        first->entries[i] = (struct vb_mkey_entry){
            .address = get_long(entry, KLM_ADDRESS),
            .length = mode == KSM_MODE ? UINT32_C(1) << get(in, LOG_ENTITY_SIZE)
                                       : get(entry, KLM_BYTE_COUNT),
            .key = get(entry, KLM_MKEY),
        };
    }
}

enum status create_mkey(const struct command *command)
{
    const uint8_t *in = command->in;
    uint32_t mode = get(in, ACCESS_MODE_HIGH) << 2 | get(in, ACCESS_MODE_LOW);
    uint32_t count = get(in, TRANSLATIONS_OCTWORD_ACTUAL_SIZE);
    enum status status = check_mkey(command, mode, count);
    struct ibv_pd *pd = status ? NULL : find_pd(command, get(in, MKEY_PD));

    if (!pd)
        return status ?: BAD_RESOURCE;

    const struct vb_mkey wanted = {
        .capacity = get(in, TRANSLATIONS_OCTWORD_SIZE), get(in, UMR_EN), get(in, EN_RINVAL)};
    struct vb_mkey_change *first = malloc(sizeof(*first) + count * sizeof(*first->entries));

    if (!first)
        return status_of(vb_refuse_memory(command->name));
    read_mkey(in, mode, count, first);
    status = status_of(vb_mkey_create(pd, &wanted, first, command->name, &command->made->mkey));
    free(first);
    if (!status)
        command->made->number = command->made->mkey->mkey.key >> VB_KEY_TAG_BITS;
    return status;
}
