/* Domains, regions, windows and the adapter's own memory. */
#include "execute/windows.h"
#include "region/mr.h"
#include "region/peer_memory/adapter_memory.h"
#include "verbs/buffers.h"
#include "verbs/front.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    struct ibv_pd *pd;

    return as_pointer(vb_unless_injected_on(context, "ibv_alloc_pd", vb_pd_create(context, &pd)),
                      pd);
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    return as_status(destroy_shared(pd, pd, "ibv_dealloc_pd"));
}

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
                                          struct ibv_parent_domain_init_attr *attr)
{
    struct ibv_pd *pd;

    return as_pointer(vb_unless_injected_on(context, "ibv_alloc_parent_domain",
                                            look_up(pd, attr->pd, "ibv_alloc_parent_domain")
                                                ?: vb_parent_domain_create(context, attr, &pd)),
                      pd);
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
    struct ibv_td *td;

    return as_pointer(
        vb_unless_injected_on(context, "ibv_alloc_td", vb_td_create(context, attr, &td)), td);
}

static int dealloc_td(struct ibv_td *td)
{
    return as_status(vb_unless_injected("ibv_dealloc_td", vb_td_destroy(td)));
}

static struct ibv_mr *listed(struct ibv_mr *mr)
{
    struct vb_resource *record = vb_resource_list(&vb_mr_of(mr)->object.listing, VB_RESOURCE_MR);

    if (record) {
        record->parent = vb_pd_id(mr->pd);
        record->mr.iova = vb_mr_of(mr)->iova;
        record->mr.length = mr->length;
        record->mr.key = mr->lkey;
    }
    return mr;
}

static int check_extensions(unsigned access, const char *call)
{
    unsigned extended = access & ~(unsigned)(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                             IBV_ACCESS_REMOTE_READ | IBV_ACCESS_OPTIONAL_RANGE);

    if (!extended || !vb_personality()->lacks_extensions)
        return 0;
    return vb_refuse_probe(EOPNOTSUPP, "%s was refused: this adapter lacks access flags %#x", call,
                           extended);
}

static struct ibv_mr *create_region(struct vb_registration wanted)
{
    const char *call = vb_mr_call(wanted.source);
    struct ibv_mr *mr;

    if (vb_personality()->writes_in_any_order)
        wanted.access |= IBV_ACCESS_RELAXED_ORDERING;
    return as_pointer(make_on(pd, wanted.pd, call,
                              check_extensions(wanted.access, call) ?: vb_mr_create(&wanted, &mr)),
                      listed(mr));
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned int access)
{
    return create_region((struct vb_registration){pd, addr, length, iova, access});
}

struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                               int access)
{
    return ibv_reg_mr_iova2(pd, addr, length, iova, (unsigned)access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, (unsigned)access);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
                                 int fd, int access)
{
    return create_region((struct vb_registration){pd, (void *)offset, length, iova,
                                                  (unsigned)access, VB_FROM_DMA_BUF, fd});
}

/* Upstream's ibv_mr_init_attr. An older one ends sooner, and has no bit for what it lacks. */
struct region_attributes {
    size_t length;
    int access;
    uint64_t comp_mask;
    uint64_t iova;
    void *addr;
    int fd;
    uint64_t fd_offset;
    void *dmah;
    struct ibv_buf *buf;
};

enum {
    REGION_HAS_IOVA = 1 << 0,
    REGION_HAS_ADDRESS = 1 << 1,
    REGION_HAS_FD = 1 << 2,
    REGION_HAS_FD_OFFSET = 1 << 3,
    REGION_HAS_BUFFER = 1 << 5,
};

struct ibv_mr *reg_mr_ex(struct ibv_pd *pd, const struct region_attributes *attr)
    EXPORTED_AS(ibv_reg_mr_ex);

struct ibv_mr *reg_mr_ex(struct ibv_pd *pd, const struct region_attributes *attr)
{
    if (attr->comp_mask == (REGION_HAS_FD | REGION_HAS_FD_OFFSET | REGION_HAS_IOVA))
        return ibv_reg_dmabuf_mr(pd, attr->fd_offset, attr->length, attr->iova, attr->fd,
                                 attr->access);
    if ((attr->comp_mask & ~(uint64_t)(REGION_HAS_IOVA | REGION_HAS_BUFFER)) !=
        REGION_HAS_ADDRESS) {
        errno = vb_refuse_probe(
            EOPNOTSUPP, "ibv_reg_mr_ex was refused: it takes an address, perhaps with an "
                        "iova and a buffer, or else a descriptor with an offset and an iova");
        return NULL;
    }
    if ((attr->comp_mask & REGION_HAS_BUFFER) &&
        as_status(buffer_check(attr->buf, pd, attr->addr, attr->length, "ibv_reg_mr_ex")))
        return NULL;
    return ibv_reg_mr_iova2(pd, attr->addr, attr->length,
                            attr->comp_mask & REGION_HAS_IOVA ? attr->iova : (uintptr_t)attr->addr,
                            (unsigned)attr->access);
}

static struct ibv_mr *alloc_null_mr(struct ibv_pd *pd)
{
    return create_region(
        (struct vb_registration){pd, NULL, SIZE_MAX, 0, IBV_ACCESS_LOCAL_WRITE, VB_FROM_NOWHERE});
}

static struct ibv_dm *alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr)
{
    struct ibv_dm *dm;

    return as_pointer(
        vb_unless_injected_on(context, "ibv_alloc_dm", vb_dm_create(context, attr, &dm)), dm);
}

static int free_dm(struct ibv_dm *dm)
{
    return as_status(destroy_shared(dm, dm, "ibv_free_dm"));
}

static struct ibv_mr *reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset,
                                size_t length, unsigned access)
{
    if (as_status(look_up(dm, dm, "ibv_reg_dm_mr")))
        return NULL;
    return create_region((struct vb_registration){pd, (void *)offset, length, 0, access,
                                                  VB_FROM_ADAPTER, .dm = original_dm(dm)});
}

/* What libibverbs checks before it asks the kernel. */
static int check_change(const struct vb_mr *mr, int flags, const struct vb_registration *given)
{
    const char *fault = NULL;

    if (mr->object.sharing.original)
        fault = "the region is imported";
    else if (mr->source == VB_FROM_DMA_BUF || mr->source == VB_FROM_NOWHERE)
        fault = "the region is a dma-buf's or a null region";
    else if (flags & ~IBV_REREG_MR_FLAGS_SUPPORTED)
        fault = "its flags name an unknown change";
    else if ((flags & IBV_REREG_MR_CHANGE_PD) && !given->pd)
        fault = "the new PD is NULL";
    else if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) && (!given->address || !given->length))
        fault = "the new address is NULL, or the length is 0";
    else if (given->access && !(flags & IBV_REREG_MR_CHANGE_ACCESS))
        fault = "it has access flags, and lacks IBV_REREG_MR_CHANGE_ACCESS";
    return fault ? vb_refuse(EINVAL, "ibv_rereg_mr was refused: %s", fault) : 0;
}

static int change_region(struct ibv_mr *mr, int flags, const struct vb_registration *given)
{
    const char *call = "ibv_rereg_mr";
    struct vb_registration wanted = {mr->pd, mr->addr, mr->length, vb_mr_of(mr)->iova,
                                     vb_mr_of(mr)->access};

    if (flags == 0)
        return vb_refuse(EINVAL, "%s was refused: its flags name no change", call);
    if (flags & IBV_REREG_MR_CHANGE_TRANSLATION)
        wanted = (struct vb_registration){mr->pd, given->address, given->length, given->iova,
                                          wanted.access};
    if (flags & IBV_REREG_MR_CHANGE_PD)
        wanted.pd = given->pd;
    if (flags & IBV_REREG_MR_CHANGE_ACCESS)
        wanted.access = given->access;
    return look_up(mr, mr, call) ?: look_up(pd, wanted.pd, call) ?: vb_mr_change(mr, &wanted);
}

/* After IBV_REREG_MR_ERR_CMD a program may only deregister the region, though here it is intact. */
int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length,
                 int access)
{
    struct vb_registration given = {pd, addr, length, (uintptr_t)addr, (unsigned)access};

    if (as_status(vb_unless_injected_on(mr->context, "ibv_rereg_mr",
                                        check_change(vb_mr_of(mr), flags, &given))))
        return IBV_REREG_MR_ERR_INPUT;
    if (as_status(change_region(mr, flags, &given)))
        return IBV_REREG_MR_ERR_CMD;
    listed(mr);
    return 0;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    return as_status(destroy_shared(mr, mr, "ibv_dereg_mr"));
}

static int advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
                     struct ibv_sge *list, uint32_t count)
{
    return as_status(
        on_live_object(pd, pd, "ibv_advise_mr", vb_mr_advise(pd, advice, flags, list, count)));
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
    struct ibv_mw *mw;

    return as_pointer(make_on(pd, pd, "ibv_alloc_mw", vb_mw_create(pd, type, &mw)), mw);
}

static int dealloc_mw(struct ibv_mw *mw)
{
    return as_status(on_object(mw, mw, "ibv_dealloc_mw", vb_mw_destroy(mw)));
}

static int check_bind(const struct ibv_mw_bind_info *info)
{
    const struct vb_mr *mr = info->mr ? vb_mr_of(info->mr) : NULL;

    if (!vb_personality()->checks_binds_early)
        return 0;
    if ((info->mw_access_flags | (mr ? mr->access : 0)) & IBV_ACCESS_ZERO_BASED)
        return vb_refuse(
            EINVAL,
            "ibv_bind_mw was refused: neither a window of type 1 nor its region can be zero-based");
    if (mr && mr->source != VB_FROM_ADDRESS)
        return vb_refuse(EOPNOTSUPP,
                         "ibv_bind_mw was refused: the region is a dma-buf's or a null region");
    return 0;
}

static int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
    struct ibv_send_wr wr = {
        .wr_id = bind->wr_id,
        .opcode = IBV_WR_BIND_MW,
        .send_flags = bind->send_flags,
        .bind_mw = {mw, ibv_inc_rkey(mw->rkey), bind->bind_info},
    };
    int error =
        vb_unless_injected("ibv_bind_mw", check_bind(&bind->bind_info)
                                              ?: vb_post_batch(vb_qp_of(qp), &wr, "ibv_bind_mw"));

    if (!error)
        mw->rkey = wr.bind_mw.rkey;
    return as_status(error);
}

void offer_memory(struct verbs_context *verbs)
{
    verbs->context.ops.alloc_mw = alloc_mw;
    verbs->context.ops.bind_mw = bind_mw;
    verbs->context.ops.dealloc_mw = dealloc_mw;
    verbs->advise_mr = advise_mr;
    verbs->alloc_dm = alloc_dm;
    verbs->free_dm = free_dm;
    verbs->reg_dm_mr = reg_dm_mr;
    verbs->alloc_null_mr = alloc_null_mr;
    verbs->alloc_parent_domain = alloc_parent_domain;
    verbs->alloc_td = alloc_td;
    verbs->dealloc_td = dealloc_td;
}
