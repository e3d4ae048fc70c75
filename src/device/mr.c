#include "device/mr.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "device/mw.h"
#include "device/qp.h"
#include "memory/guard.h"

#define KNOWN_ACCESS                                                                               \
    (VB_KEY_RIGHTS | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB |           \
     IBV_ACCESS_OPTIONAL_RANGE)
#define WRITING_ACCESS (VB_LOCAL_WRITE | VB_MW_BIND)

_Static_assert(+VB_LOCAL_WRITE == +IBV_ACCESS_LOCAL_WRITE &&
                   +VB_REMOTE_WRITE == +IBV_ACCESS_REMOTE_WRITE &&
                   +VB_REMOTE_READ == +IBV_ACCESS_REMOTE_READ &&
                   +VB_REMOTE_ATOMIC == +IBV_ACCESS_REMOTE_ATOMIC &&
                   +VB_MW_BIND == +IBV_ACCESS_MW_BIND,
               "rights pass through unchanged");

static int check_access(unsigned access, const char *call)
{
    if (access & ~(unsigned)KNOWN_ACCESS)
        return vb_refuse(EINVAL, "%s was refused: access flags %#x are unknown", call,
                         access & ~(unsigned)KNOWN_ACCESS);
    if ((access & (VB_REMOTE_WRITE | VB_REMOTE_ATOMIC)) && !(access & VB_LOCAL_WRITE))
        return vb_refuse(EINVAL,
                         "%s was refused: IBV_ACCESS_REMOTE_%s needs IBV_ACCESS_LOCAL_WRITE", call,
                         access & VB_REMOTE_WRITE ? "WRITE" : "ATOMIC");
    if (access & VB_FLUSH_PERSISTENT)
        return vb_refuse_probe(EOPNOTSUPP, "%s was refused: persistent flushes are not supported",
                               call);
    return 0;
}

static int check_range(const struct vb_registration *wanted, const char *call)
{
    uintptr_t address = (uintptr_t)wanted->address;
    const char *fault = NULL;

    if (wanted->length == 0)
        fault = "the length is 0";
    else if (address + wanted->length < address || wanted->iova + wanted->length < wanted->iova)
        fault = "the range wraps around";
    else if (wanted->length == SIZE_MAX && !(wanted->access & IBV_ACCESS_ON_DEMAND))
        fault = "the whole address space needs IBV_ACCESS_ON_DEMAND";
    else if (wanted->length == SIZE_MAX && (wanted->access & IBV_ACCESS_HUGETLB))
        fault = "the whole address space cannot be IBV_ACCESS_HUGETLB";
    else if ((address - wanted->iova) % vb_page_size() != 0)
        fault = "the address and the iova have different offsets in their pages";
    if (!fault)
        return 0;
    return vb_refuse(EINVAL, "%s of %zu bytes at %#" PRIxPTR " (iova %#" PRIx64 ") was refused: %s",
                     call, wanted->length, address, wanted->iova, fault);
}

/* Everything that can fail. */
static int prepare(const struct vb_registration *wanted, const char *call, struct vb_share **share,
                   char why[VB_SENTENCE_MAX])
{
    int error = check_access(wanted->access, call);

    *share = NULL;
    if (!error)
        error = check_range(wanted, call);
    if (error)
        return error;
    if (wanted->access & IBV_ACCESS_ON_DEMAND) {
        snprintf(why, VB_SENTENCE_MAX, "it is paged on demand, so its pages may change");
        return 0;
    }
    error = vb_pages_acquire((uintptr_t)wanted->address, wanted->length,
                             wanted->access & WRITING_ACCESS, share, why);
    if (error)
        vb_explain("%s of %zu bytes at %#" PRIxPTR " was refused: %s", call, wanted->length,
                   (uintptr_t)wanted->address, why);
    return error;
}

static void publish(struct vb_mr *mr, const struct vb_registration *wanted, const char *why)
{
    uint32_t key = mr->ibv.lkey;
    bool shared = mr->share && vb_key_share(key, mr->share);
    struct vb_key_range range = {
        .start = wanted->access & IBV_ACCESS_ZERO_BASED ? 0 : wanted->iova,
        .length = wanted->length,
        .address = (uintptr_t)wanted->address,
        .domain = vb_pd_of(wanted->pd)->domain,
    };
    uint32_t kind = wanted->access & IBV_ACCESS_ON_DEMAND ? VB_KEY_ON_DEMAND : VB_KEY_PLAIN;

    mr->ibv = (struct ibv_mr){wanted->pd->context,
                              wanted->pd,
                              wanted->address,
                              wanted->length,
                              vb_key_index(key),
                              key,
                              key};
    mr->iova = wanted->iova;
    mr->access = wanted->access;
    mr->object.number = key;
    vb_object_use_pd(&mr->object, wanted->pd);
    vb_key_publish(key, &range,
                   (wanted->access & VB_KEY_RIGHTS) | VB_KEY_REGION |
                       (mr->is_null ? VB_KEY_NULL : kind) | (shared ? VB_KEY_SHARED : 0));
    vb_verbose("the region of %zu bytes at %#" PRIxPTR " (key %#x) %s: %s", wanted->length,
               (uintptr_t)wanted->address, key,
               shared ? "has the mapped route" : "takes the copy or message route", why);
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
    error = prepare(wanted, "ibv_reg_mr", &made->share, why);
    if (error) {
        vb_key_destroy(made->ibv.lkey);
        vb_object_free(&made->object, made);
        return error;
    }
    publish(made, wanted, why);
    *mr = &made->ibv;
    return 0;
}

int vb_mr_create_null(struct ibv_pd *pd, struct ibv_mr **mr)
{
    struct vb_registration everything = {pd, NULL, SIZE_MAX, 0, IBV_ACCESS_LOCAL_WRITE};
    struct vb_mr *made;
    int error = allocate(pd, &made);

    if (error)
        return error;
    made->is_null = true;
    publish(made, &everything, "it is a null region");
    *mr = &made->ibv;
    return 0;
}

void vb_region_revoke(uint32_t key, const char *call)
{
    vb_key_revoke(key, call);

    uint32_t receiver = vb_load_relaxed(&vb_own_key(key)->receiver);

    if (receiver)
        vb_qps_place_received(receiver);
}

static void withdraw(struct vb_mr *mr, const char *call)
{
    vb_region_revoke(mr->ibv.lkey, call);
    vb_key_retire(mr->ibv.lkey);
    vb_object_use_nothing(&mr->object);
}

int vb_mr_change(struct ibv_mr *mr, const struct vb_registration *wanted)
{
    const char *call = "ibv_rereg_mr";
    struct vb_mr *own = vb_mr_of(mr);
    struct vb_share *before = own->share;
    struct vb_share *share = NULL;
    char why[VB_SENTENCE_MAX];
    int error = vb_object_check(&own->object, call);

    if (!error && (own->is_null || wanted->pd->context != mr->context))
        error = vb_refuse(EINVAL, "%s was refused: %s", call,
                          own->is_null ? "it is a null region" : "the PD is of another context");
    if (!error)
        error = prepare(wanted, call, &share, why);
    if (!error)
        error = vb_windows_shut_out(mr->lkey, call);
    if (error) {
        if (share)
            vb_pages_release(share);
        return error;
    }
    withdraw(own, call);
    own->share = share;
    publish(own, wanted, why);
    if (before)
        vb_pages_release(before);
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
    if (own->share)
        vb_pages_release(own->share);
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
