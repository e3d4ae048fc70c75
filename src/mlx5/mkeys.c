/* Indirect keys: making one, and the mlx5dv_wr_* calls that configure it. */
#include <inttypes.h>

#include "mlx5/builder.h"
#include "region/mkey.h"

#define SUPPORTED_FLAGS                                                                            \
    (MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT | MLX5DV_MKEY_INIT_ATTR_FLAGS_UPDATE_TAG |               \
     MLX5DV_MKEY_INIT_ATTR_FLAGS_REMOTE_INVALIDATE)
#define RIGHTS (VB_LOCAL_WRITE | VB_REMOTE_WRITE | VB_REMOTE_READ | VB_REMOTE_ATOMIC)
#define ENTRIES_PER_BLOCK 4

static struct vb_mkey_object *object_of(struct mlx5dv_mkey *mkey)
{
    return (struct vb_mkey_object *)mkey;
}

static int create(struct mlx5dv_mkey_init_attr *attr, const char *call,
                  struct vb_mkey_object **made)
{
    const struct vb_mkey wanted = {
        .capacity = (uint32_t)vb_round_up(attr->max_entries, ENTRIES_PER_BLOCK),
        .takes_umrs = true,
        .peers_invalidate = attr->create_flags & MLX5DV_MKEY_INIT_ATTR_FLAGS_REMOTE_INVALIDATE,
    };

    if (!attr->create_flags || (attr->create_flags & ~(uint32_t)SUPPORTED_FLAGS))
        return vb_refuse(EOPNOTSUPP,
                         "%s was refused: create_flags is %#x, and an mkey here is indirect, with "
                         "no signatures or crypto",
                         call, attr->create_flags);

    int error =
        vb_mkey_create(attr->pd, &wanted, &(struct vb_mkey_change){.makes_free = true}, call, made);

    if (!error)
        attr->max_entries = (uint16_t)wanted.capacity;
    return error;
}

struct mlx5dv_mkey *mlx5dv_create_mkey(struct mlx5dv_mkey_init_attr *mkey_init_attr)
{
    const char *call = "mlx5dv_create_mkey";
    struct vb_mkey_object *made = NULL;
    int error = check_device(call);

    if (!error)
        error = make_on(mkey_init_attr->pd->context, call, create(mkey_init_attr, call, &made));
    return as_status(error) ? NULL : (struct mlx5dv_mkey *)made;
}

int mlx5dv_destroy_mkey(struct mlx5dv_mkey *mkey)
{
    const char *call = "mlx5dv_destroy_mkey";

    return as_status(check_device(call) ?: vb_mkey_destroy(object_of(mkey), call));
}

static void finish_setter(struct builder *builder)
{
    const struct vb_mkey_change *change = vb_vendor_umr(builder->umr);

    vb_vendor_describe(builder->umr, VB_WR_CHANGE_MKEY,
                       sizeof(*change) + change->count * sizeof(*change->entries));
    if (builder->setters-- == 0)
        builder->umr = NULL;
}

void end_umr(struct builder *builder)
{
    if (builder->umr)
        builder_spoil(builder, EINVAL, "mlx5dv_wr_mkey_configure announced %u more setter%s",
                      builder->setters + 1, vb_plural(builder->setters + 1));
}

static void configure(struct mlx5dv_qp_ex *dv, struct mlx5dv_mkey *mkey, uint8_t setters,
                      struct mlx5dv_mkey_conf_attr *attr)
{
    struct builder *builder = builder_of(dv);

    end_umr(builder);
    if (!(builder->qp->wr_flags & IBV_SEND_INLINE)) {
        builder_spoil(builder, EOPNOTSUPP, "it configures an mkey without IBV_SEND_INLINE");
    } else if (attr->comp_mask ||
               (attr->conf_flags & ~(uint32_t)MLX5DV_MKEY_CONF_FLAG_RESET_SIG_ATTR)) {
        builder_spoil(builder, EOPNOTSUPP,
                      "conf_flags %#x or comp_mask %#" PRIx64 " has unknown bits", attr->conf_flags,
                      attr->comp_mask);
    } else {
        builder->umr = builder->front->add_request(builder->qp, VB_WR_CHANGE_MKEY);
        builder->setters = setters;
        builder->capacity = object_of(mkey)->mkey.capacity;
        *vb_vendor_umr(builder->umr) = (struct vb_mkey_change){mkey->lkey};
        finish_setter(builder);
    }
}

/* Gives the UMR that is being built, or NULL if it cannot have that part. */
static struct vb_mkey_change *begin_setter(struct builder *builder, enum vb_mkey_part part)
{
    struct vb_mkey_change *change = builder->umr ? vb_vendor_umr(builder->umr) : NULL;

    if (change && !(change->parts & part)) {
        change->parts |= part;
        return change;
    }
    builder_spoil(builder, EINVAL,
                  "an mkey's %s is set twice, or by more setters than "
                  "mlx5dv_wr_mkey_configure announced",
                  part == VB_MKEY_RIGHTS ? "access" : "layout");
    return NULL;
}

static void set_access_flags(struct mlx5dv_qp_ex *dv, uint32_t access_flags)
{
    struct builder *builder = builder_of(dv);
    struct vb_mkey_change *change = begin_setter(builder, VB_MKEY_RIGHTS);

    if (!change)
        return;
    change->rights = access_flags;
    finish_setter(builder);
    if (access_flags & ~(uint32_t)RIGHTS)
        builder_spoil(builder, EINVAL, "an mkey cannot have access flags %#x",
                      access_flags & ~(uint32_t)RIGHTS);
}

/* The entries are inline in the adapter's WQE, after `headers` more of their size. */
static struct vb_mkey_change *begin_layout(struct builder *builder, uint32_t count,
                                           uint32_t headers)
{
    uint32_t max_inline = vb_qp_of(&builder->qp->qp_base)->qpc.attr.cap.max_inline_data;
    uint32_t room = (max_inline + (uint32_t)sizeof(struct mlx5_wqe_inl_data_seg)) /
                        (uint32_t)sizeof(struct mlx5_wqe_umr_klm_seg) -
                    headers;
    struct vb_mkey_change *change = begin_setter(builder, VB_MKEY_LAYOUT);

    if (!change)
        return NULL;
    if (count <= VB_MIN(VB_MIN(room, builder->capacity), VB_MAX_UMR_ENTRIES)) {
        change->parts |= VB_MKEY_LENGTH;
        change->count = count;
        return change;
    }
    builder_spoil(builder, ENOMEM,
                  "it gives an mkey %u entries: that has room for %u, the QP's max_inline_data of "
                  "%u for %u, and a WQE for %d",
                  count, builder->capacity, max_inline, room, VB_MAX_UMR_ENTRIES);
    return NULL;
}

static void set_layout_list(struct mlx5dv_qp_ex *dv, uint16_t count, const struct ibv_sge *sges)
{
    struct vb_mkey_change *change = begin_layout(builder_of(dv), count, 0);

    if (!change)
        return;
    change->repeats = 1;
    for (uint32_t i = 0; i < count; i++) {
        change->entries[i] =
            (struct vb_mkey_entry){sges[i].addr, sges[i].length, .key = sges[i].lkey};
        change->length += sges[i].length;
    }
    finish_setter(builder_of(dv));
}

static void set_layout_interleaved(struct mlx5dv_qp_ex *dv, uint32_t repeats, uint16_t count,
                                   const struct mlx5dv_mr_interleaved *data)
{
    struct vb_mkey_change *change = begin_layout(builder_of(dv), count, 1);
    uint64_t widest = 0;

    if (!change)
        return;
    change->repeats = repeats;
    for (uint32_t i = 0; i < count; i++) {
        uint64_t stride = (uint64_t)data[i].bytes_count + data[i].bytes_skip;

        change->entries[i] = (struct vb_mkey_entry){data[i].addr, data[i].bytes_count,
                                                    (uint32_t)stride, data[i].lkey};
        change->length += (uint64_t)data[i].bytes_count * repeats;
        widest = VB_MAX(widest, stride);
    }
    finish_setter(builder_of(dv));
    if (widest > UINT16_MAX)
        builder_spoil(builder_of(dv), EINVAL,
                      "an entry's bytes_count and bytes_skip add up to %" PRIu64
                      ", and the adapter keeps 16 bits of that",
                      widest);
}

static void add_list(struct mlx5dv_qp_ex *dv, struct mlx5dv_mkey *mkey, uint32_t access_flags,
                     uint16_t count, struct ibv_sge *sges)
{
    configure(dv, mkey, 2, &(struct mlx5dv_mkey_conf_attr){0});
    set_access_flags(dv, access_flags);
    set_layout_list(dv, count, sges);
}

static void add_interleaved(struct mlx5dv_qp_ex *dv, struct mlx5dv_mkey *mkey,
                            uint32_t access_flags, uint32_t repeats, uint16_t count,
                            struct mlx5dv_mr_interleaved *data)
{
    configure(dv, mkey, 2, &(struct mlx5dv_mkey_conf_attr){0});
    set_access_flags(dv, access_flags);
    set_layout_interleaved(dv, repeats, count, data);
}

void offer_mkey_calls(struct mlx5dv_qp_ex *dv)
{
    dv->wr_mkey_configure = configure;
    dv->wr_set_mkey_access_flags = set_access_flags;
    dv->wr_set_mkey_layout_list = set_layout_list;
    dv->wr_set_mkey_layout_interleaved = set_layout_interleaved;
    dv->wr_mr_list = add_list;
    dv->wr_mr_interleaved = add_interleaved;
}
