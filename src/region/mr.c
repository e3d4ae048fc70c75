#include "region/mr.h"

#include <errno.h>
#include <inttypes.h>

#include "adapter/observer.h"
#include "adapter/personality.h"
#include "base/settings.h"
#include "execute/revoke.h"
#include "execute/windows.h"
#include "memory/guard.h"
#include "region/peer_memory/adapter_memory.h"
#include "region/peer_memory/clients.h"

#define KNOWN_ACCESS                                                                               \
    (VB_KEY_RIGHTS | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB |           \
     IBV_ACCESS_OPTIONAL_RANGE)
#define BASIC_ACCESS                                                                               \
    (VB_LOCAL_WRITE | VB_REMOTE_WRITE | VB_REMOTE_READ | VB_REMOTE_ATOMIC | VB_FLUSH_GLOBAL |      \
     IBV_ACCESS_OPTIONAL_RANGE)

static const struct {
    const char *call;
    const char *noun;
    unsigned access; /* that adapters allow */
} sources[] = {
    [VB_FROM_ADDRESS] = {"ibv_reg_mr", "a region", KNOWN_ACCESS},
    [VB_FROM_DMA_BUF] = {"ibv_reg_dmabuf_mr", "a region of a dma-buf", BASIC_ACCESS},
    [VB_FROM_ADAPTER] = {"ibv_reg_dm_mr", "a region of device memory",
                         BASIC_ACCESS | IBV_ACCESS_ZERO_BASED},
    [VB_FROM_NOWHERE] = {"ibv_alloc_null_mr", "a null region", VB_LOCAL_WRITE},
};

_Static_assert(+VB_LOCAL_WRITE == +IBV_ACCESS_LOCAL_WRITE &&
                   +VB_REMOTE_WRITE == +IBV_ACCESS_REMOTE_WRITE &&
                   +VB_REMOTE_READ == +IBV_ACCESS_REMOTE_READ &&
                   +VB_REMOTE_ATOMIC == +IBV_ACCESS_REMOTE_ATOMIC &&
                   +VB_MW_BIND == +IBV_ACCESS_MW_BIND,
               "rights pass through unchanged");

const char *vb_mr_call(enum vb_source source)
{
    return sources[source].call;
}

static int check_access(unsigned access, const char *call)
{
    if (access & ~(unsigned)KNOWN_ACCESS)
        return vb_refuse(EINVAL, "%s was refused: access flags %#x are unknown", call,
                         access & ~(unsigned)KNOWN_ACCESS);
    if ((access & (VB_REMOTE_WRITE | VB_REMOTE_ATOMIC)) && !(access & VB_LOCAL_WRITE))
        return vb_refuse(EINVAL,
                         "%s was refused: IBV_ACCESS_REMOTE_%s needs IBV_ACCESS_LOCAL_WRITE", call,
                         access & VB_REMOTE_WRITE ? "WRITE" : "ATOMIC");
    return 0;
}

/* Linux refuses only a range of no pages, and one of no bytes inside a page has that page. */
static bool may_be_empty(const struct vb_registration *wanted)
{
    return vb_personality()->allows_empty_regions && wanted->source == VB_FROM_ADDRESS &&
           (uintptr_t)wanted->address % vb_page_size() != 0;
}

static int check_range(const struct vb_registration *wanted, const char *call)
{
    uintptr_t address = (uintptr_t)wanted->address;
    const char *objection = NULL;

    if (wanted->length == 0 && !may_be_empty(wanted))
        objection = "the length is 0";
    else if (address + wanted->length < address || wanted->iova + wanted->length < wanted->iova ||
             (wanted->length != SIZE_MAX && address + wanted->length > -(uintptr_t)vb_page_size()))
        objection = "the range wraps around";
    else if (wanted->length == SIZE_MAX && !(wanted->access & IBV_ACCESS_ON_DEMAND))
        objection = "the whole address space needs IBV_ACCESS_ON_DEMAND";
    else if (wanted->length == SIZE_MAX && (wanted->access & IBV_ACCESS_HUGETLB))
        objection = "the whole address space cannot be IBV_ACCESS_HUGETLB";
    else if ((address - wanted->iova) % vb_page_size() != 0)
        objection = wanted->source == VB_FROM_DMA_BUF
                        ? "the offset and the iova are at different places in their pages"
                        : "the address and the iova have different offsets in their pages";
    if (!objection)
        return 0;
    return vb_refuse(EINVAL, "%s of %zu bytes at %#" PRIxPTR " (iova %#" PRIx64 ") was refused: %s",
                     call, wanted->length, address, wanted->iova, objection);
}

static int check_dm(const struct vb_registration *wanted, const char *call)
{
    if (!(wanted->access & IBV_ACCESS_ZERO_BASED))
        return vb_refuse(EINVAL, "%s was refused: device memory needs IBV_ACCESS_ZERO_BASED", call);
    if (!vb_contexts_are_one(wanted->dm->context, wanted->pd->context))
        return vb_refuse(EINVAL, "%s was refused: the PD is of another context", call);
    return vb_object_check(&vb_dm_of(wanted->dm)->object, call);
}

/* NCCL and UCX ask with descriptor -1, and tell from the error whether dma-bufs are supported. */
static int check_dma_buf_probe(const struct vb_registration *wanted, const char *call)
{
    if (vb_settings()->hides_dmabuf)
        return wanted->fd < 0
                   ? vb_refuse_probe(EOPNOTSUPP, "%s was refused: VERBATIM_DMABUF is off", call)
                   : vb_refuse(EOPNOTSUPP, "%s was refused: VERBATIM_DMABUF is off", call);
    if (wanted->fd < 0)
        return vb_refuse_probe(EBADF, "%s was refused: the descriptor is %d", call, wanted->fd);
    return 0;
}

static int check(const struct vb_registration *wanted, const char *call)
{
    unsigned forbidden = wanted->access & ~sources[wanted->source].access;
    int error = wanted->source == VB_FROM_DMA_BUF ? check_dma_buf_probe(wanted, call) : 0;

    if (error || (error = check_access(wanted->access, call)))
        return error;
    if (forbidden)
        return vb_refuse(EINVAL, "%s was refused: %s cannot have access flags %#x", call,
                         sources[wanted->source].noun, forbidden);
    if (wanted->source == VB_FROM_ADAPTER)
        return check_dm(wanted, call);
    return wanted->source == VB_FROM_NOWHERE ? 0 : check_range(wanted, call);
}

/* Everything that can fail. */
static int prepare(const struct vb_registration *wanted, const char *call,
                   struct vb_backing *backing, char why[VB_SENTENCE_MAX])
{
    int error = check(wanted, call);

    if (error)
        return error;
    error = vb_backing_acquire(wanted, backing, why);
    if (error && wanted->source == VB_FROM_DMA_BUF)
        vb_explain("%s of %zu bytes at offset %" PRIuPTR " of descriptor %d was refused: %s", call,
                   wanted->length, (uintptr_t)wanted->address, wanted->fd, why);
    else if (error)
        vb_explain("%s of %zu bytes at %s%#" PRIxPTR " was refused: %s", call, wanted->length,
                   wanted->dm ? "offset " : "", (uintptr_t)wanted->address, why);
    return error;
}

static uint32_t kind_of(const struct vb_mr *mr)
{
    if (mr->source == VB_FROM_NOWHERE)
        return VB_KEY_NULL;
    if (mr->access & IBV_ACCESS_ON_DEMAND)
        return VB_KEY_ON_DEMAND;
    return mr->backing.dma_buf >= 0 ? VB_KEY_DMA_BUF : VB_KEY_PLAIN;
}

static void open_key(const struct vb_mr *mr)
{
    uint32_t key = mr->ibv.lkey;
    uint32_t flags = (mr->access & VB_KEY_RIGHTS) | VB_KEY_REGION;
    const struct vb_share *share = vb_backing_share(&mr->backing);
    struct vb_key_range range = {
        .start = mr->access & IBV_ACCESS_ZERO_BASED ? 0 : mr->iova,
        .length = mr->ibv.length,
        .address = mr->backing.address,
        .domain = vb_pd_of(mr->ibv.pd)->domain,
    };

    vb_own_key(key)->dma_buf = mr->backing.dma_buf;
    if (mr->access & IBV_ACCESS_RELAXED_ORDERING)
        flags |= VB_KEY_RELAXED;
    if (share && vb_key_share(key, share))
        flags |= VB_KEY_SHARED;
    if (mr->backing.umem)
        vb_umem_publish(mr->backing.umem, key, &range, flags);
    else
        vb_key_publish(key, &range, flags | kind_of(mr));
}

/* A revocation that came since the pin was mapped counts as one that followed the registration. */
static void open_pinned_key(const struct vb_mr *mr, struct vb_pin *pin)
{
    pthread_mutex_lock(&pin->mutex);
    pin->key = mr->ibv.lkey;
    if (pin->is_revoked)
        vb_key_mark_revoked(pin->key);
    else
        open_key(mr);
    pthread_mutex_unlock(&pin->mutex);
}

static void publish(struct vb_mr *mr, const struct vb_registration *wanted, const char *why)
{
    uint32_t key = mr->ibv.lkey;

    mr->ibv = (struct ibv_mr){
        .context = wanted->pd->context,
        .pd = wanted->pd,
        .addr = wanted->dm ? NULL : wanted->address,
        .length = wanted->length,
        .handle = mr->object.handle,
        .lkey = key,
        .rkey = key,
    };
    mr->iova = wanted->iova;
    mr->access = wanted->access;
    mr->source = wanted->source;
    mr->object.number = key;
    vb_object_use_pd(&mr->object, wanted->pd);
    if (wanted->dm)
        vb_object_use(&mr->object, &vb_dm_of(wanted->dm)->users);
    if (mr->backing.pin)
        open_pinned_key(mr, mr->backing.pin);
    else
        open_key(mr);
    vb_verbose("the region of %zu bytes at %#" PRIxPTR " (key %#x) %s: %s", wanted->length,
               (uintptr_t)wanted->address, key,
               vb_key_has(vb_own_key(key), key, VB_KEY_SHARED) ? "has the mapped route"
                                                               : "takes the copy or message route",
               why);
}

static int destroy(struct vb_object *object)
{
    return vb_mr_destroy(&vb_container_of(object, struct vb_mr, object)->ibv);
}

static int allocate(struct ibv_pd *pd, struct vb_mr **mr)
{
    struct vb_mr *made = vb_object_new(struct vb_mr, pd->context, VB_KIND_MR, destroy);
    int error = made ? vb_key_create(&made->ibv.lkey) : ENOMEM;

    if (error && made)
        vb_object_free(&made->object, made);
    if (!error)
        *mr = made;
    return error;
}

int vb_mr_create(const struct vb_registration *wanted, struct ibv_mr **mr)
{
    char why[VB_SENTENCE_MAX];
    struct vb_mr *made;
    int error = allocate(wanted->pd, &made);

    if (error)
        return error;
    error = prepare(wanted, sources[wanted->source].call, &made->backing, why);
    if (error) {
        vb_key_destroy(made->ibv.lkey);
        vb_object_free(&made->object, made);
        return error;
    }
    publish(made, wanted, why);
    *mr = &made->ibv;
    return 0;
}

static void withdraw(struct vb_mr *mr, const char *call)
{
    struct vb_pin *pin = mr->backing.pin;

    if (!mr->object.context->closing)
        vb_observe(key_going, mr->ibv.lkey, call);
    /* Under the mutex, so that a revocation neither returns too soon nor finds the key reused. */
    if (pin)
        pthread_mutex_lock(&pin->mutex);
    vb_region_revoke(mr->ibv.lkey, call);
    vb_umem_retire(mr->ibv.lkey);
    if (pin) {
        pin->key = 0;
        pthread_mutex_unlock(&pin->mutex);
    }
    vb_object_use_nothing(&mr->object);
}

int vb_mr_change(struct ibv_mr *mr, const struct vb_registration *wanted)
{
    const char *call = "ibv_rereg_mr";
    struct vb_mr *own = vb_mr_of(mr);
    struct vb_backing before = own->backing;
    struct vb_backing backing;
    char why[VB_SENTENCE_MAX];
    int error = vb_object_check(&own->object, call);

    if (error)
        return error;
    if (own->source != VB_FROM_ADDRESS)
        return vb_refuse(EINVAL, "%s was refused: it is %s", call, sources[own->source].noun);
    if (wanted->pd->context != mr->context)
        return vb_refuse(EINVAL, "%s was refused: the PD is of another context", call);

    struct vb_registration changed = *wanted;

    /* An adapter pins new pages before it lets the old go, and keeps those that stay. */
    changed.is_charged = before.umem && wanted->address == mr->addr && wanted->length == mr->length;
    error = prepare(&changed, call, &backing, why);
    if (error)
        return error;
    error = vb_windows_shut_out(mr->lkey, call);
    if (error) {
        vb_backing_release(&backing);
        return error;
    }
    withdraw(own, call);
    if (changed.is_charged && backing.umem) {
        backing.charge = before.charge;
        before.charge = (struct vb_charge){0};
    }
    own->backing = backing;
    publish(own, wanted, why);
    vb_backing_release(&before);
    return 0;
}

int vb_mr_destroy(struct ibv_mr *mr)
{
    const char *call = "ibv_dereg_mr";
    struct vb_mr *own = vb_mr_of(mr);
    int error = vb_object_check(&own->object, call);

    if (!error)
        error = vb_windows_shut_out(mr->lkey, call);
    if (error)
        return error;
    withdraw(own, call);
    vb_key_destroy(mr->lkey);
    vb_backing_release(&own->backing);
    vb_object_free(&own->object, own);
    return 0;
}

static int prefetch(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, const struct ibv_sge *sge)
{
    uint32_t right = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE ? VB_LOCAL_WRITE : 0;
    struct vb_access access = {sge->lkey, vb_pd_of(pd)->domain, VB_KEY_LIVE | VB_KEY_REGION | right,
                               sge->addr, sge->length};
    const struct vb_key_entry *entry = vb_own_key(sge->lkey);
    struct vb_section section = vb_section_open();
    char why[VB_SENTENCE_MAX];
    uint64_t address;
    void *memory;
    int error = 0;

    vb_section_add(&section, vb_token(vb_identity, VB_TOKEN_KEY, sge->lkey));
    vb_section_enter(&section);
    if (vb_key_has(entry, sge->lkey, VB_KEY_LIVE) &&
        !vb_key_has(entry, sge->lkey, VB_KEY_ON_DEMAND))
        error = vb_refuse(EINVAL, "ibv_advise_mr was refused: lkey %#x is not paged on demand",
                          sge->lkey);
    /* The device sees the pages that the program sees, so only faulting them in is any work. */
    else if (advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT &&
             vb_key_allows(entry, access, &address))
        error = 0;
    else if (!vb_key_resolve(&access, 0, "range", &memory, why))
        error = vb_refuse(vb_key_has(entry, sge->lkey, VB_KEY_LIVE) &&
                                  !vb_key_has(entry, sge->lkey, right)
                              ? EPERM
                              : EFAULT,
                          "ibv_advise_mr was refused: %s", why);
    vb_section_close(&section);
    return error;
}

int vb_mr_advise(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
                 const struct ibv_sge *list, uint32_t count)
{
    if (advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
        return vb_refuse_probe(EOPNOTSUPP, "ibv_advise_mr was refused: advice %d is unknown",
                               advice);
    if (flags & ~(uint32_t)IBV_ADVISE_MR_FLAG_FLUSH)
        return vb_refuse(EINVAL, "ibv_advise_mr was refused: flags %#x are unknown", flags);

    int error = vb_tables_open();

    for (uint32_t i = 0; i < count && !error; i++)
        error = prefetch(pd, advice, &list[i]);
    return error;
}
