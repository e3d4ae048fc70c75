#include "fabric/region.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/settings.h"
#include "fabric/abi.h"
#include "fabric/eq.h"
#include "fabric/refusals.h"
#include "memory/pages/validate.h"

#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)

struct vb_fi_region *vb_fi_region_find(struct vb_fi_domain *domain, uint64_t key)
{
    struct vb_entry *entry = vb_index_find(&domain->regions, key);

    return entry ? vb_container_of(entry, struct vb_fi_region, entry) : NULL;
}

static VB_COLD enum vb_fi_fault refuse_access(const struct vb_fi_region *region,
                                              const struct fi_rma_iov *target, uint64_t rights,
                                              enum vb_fi_fault fault)
{
    char why[VB_SENTENCE_MAX];

    if (fault == VB_FI_BAD_KEY)
        vb_because(why, "no region has that key");
    else if (fault == VB_FI_FORBIDDEN)
        vb_because(why, "the region lacks FI_REMOTE_%s",
                   rights & ~region->access & FI_REMOTE_WRITE ? "WRITE" : "READ");
    else if (fault == VB_FI_OUT_OF_BOUNDS)
        vb_because(why, "the region has %" PRIu64 " bytes from %#" PRIx64, region->range.length,
                   region->range.start);
    else
        vb_because(why, "that memory is not mapped, or lacks the protection");
    vb_explain("a peer's access to %zu bytes at %#" PRIx64 " with key %#" PRIx64 " failed: %s",
               target->len, target->addr, target->key, why);
    return fault;
}

enum vb_fi_fault vb_fi_region_resolve(struct vb_fi_domain *domain, const struct fi_rma_iov *target,
                                      uint64_t rights, char **bytes)
{
    struct vb_fi_region *found = vb_fi_region_find(domain, target->key);

    if (!found)
        return refuse_access(NULL, target, rights, VB_FI_BAD_KEY);
    if (rights & ~found->access)
        return refuse_access(found, target, rights, VB_FI_FORBIDDEN);
    if (!vb_range_covers(&found->range, target->addr, target->len))
        return refuse_access(found, target, rights, VB_FI_OUT_OF_BOUNDS);

    uint64_t address = found->range.address + (target->addr - found->range.start);

    if (found->umem ? !(address = vb_umem_find(found->umem, address, target->len))
                    : found->on_demand && target->len &&
                          !vb_fault_in(address, target->len, rights & FI_REMOTE_WRITE))
        return refuse_access(found, target, rights, VB_FI_UNMAPPED);
    *bytes = (char *)address;
    return VB_FI_OK;
}

static bool is_shared(const struct vb_fi_region *region)
{
    return region->umem && vb_umem_is_shared(region->umem);
}

/* Without a key the target does all the work, which is also faster than the kernel's copy. */
static void open_direct_route(struct vb_fi_region *region)
{
    uint32_t rights = (region->access & FI_REMOTE_READ ? VB_REMOTE_READ : 0) |
                      (region->access & FI_REMOTE_WRITE ? VB_REMOTE_WRITE | VB_LOCAL_WRITE : 0);
    uint32_t key;

    if ((!is_shared(region) && vb_settings()->route != VB_ROUTE_COPY) || vb_key_create(&key) != 0)
        return;
    if (region->umem)
        vb_umem_publish(region->umem, key, &region->range, rights);
    else
        vb_key_publish(key, &region->range, rights | VB_KEY_PLAIN);
    region->direct_key = key;
}

/* Holds no lock, since it may wait for a peer. */
static void close_direct_route(uint32_t key, const char *call)
{
    if (!key)
        return;
    vb_key_revoke(key, call);
    vb_umem_retire(key);
    vb_key_destroy(key);
}

/* Gives 0 once no region from bucket `*place` on has one. */
static uint32_t take_direct_key(struct vb_fi_domain *domain, size_t *place)
{
    for (; *place < vb_index_size(&domain->regions); ++*place) {
        vb_list_each (node, vb_index_at(&domain->regions, *place)) {
            struct vb_fi_region *region = vb_container_of(node, struct vb_fi_region, entry.node);
            uint32_t key = region->direct_key;

            region->direct_key = 0;
            if (key)
                return key;
        }
    }
    return 0;
}

void vb_fi_regions_close_direct_routes(struct vb_fi_domain *domain, const char *call)
{
    /* The index may grow meanwhile, which moves entries only to later buckets. */
    size_t place = 0;

    while (vb_fi_enter(domain, call) == 0) {
        uint32_t key = take_direct_key(domain, &place);

        vb_fi_leave(domain);
        if (!key)
            break;
        close_direct_route(key, call);
    }
}

static void destroy(struct vb_fi_region *region)
{
    close_direct_route(region->direct_key, "fi_close");
    vb_umem_put(region->umem);
    vb_memlock_refund(region->charge);
    if (region->counter)
        region->counter->users--;
    vb_fi_object_free(region);
}

static int close_region(struct fid *fid)
{
    struct vb_fi_region *region = vb_container_of(fid, struct vb_fi_region, fid.fid);
    struct vb_fi_domain *domain = region->domain;
    int error = vb_unless_injected("fi_close", vb_fi_enter(domain, "fi_close"));

    if (error)
        return -error;
    if (region->entry.node.linked)
        vb_index_remove(&domain->regions, &region->entry);
    vb_fi_leave(domain);
    destroy(region);
    domain->users--;
    return 0;
}

static int bind_region(struct fid *fid, struct fid *other, uint64_t flags)
{
    struct vb_fi_region *region = vb_container_of(fid, struct vb_fi_region, fid.fid);

    /* A region serves every endpoint of its domain. */
    if (other && other->fclass == FI_CLASS_EP)
        return 0;

    struct vb_fi_counter *counter = other ? vb_fi_counter_from(other, region->domain) : NULL;

    if (!counter || region->counter || flags != FI_REMOTE_WRITE)
        return -vb_refuse(FI_EINVAL, "fi_mr_bind was refused: a region takes one counter of its "
                                     "domain, with FI_REMOTE_WRITE");

    int error = vb_fi_enter(region->domain, "fi_mr_bind");

    if (error)
        return -error;

    /* Only the target can count. */
    uint32_t key = region->direct_key;

    region->direct_key = 0;
    region->counter = counter;
    counter->users++;
    vb_fi_leave(region->domain);
    close_direct_route(key, "fi_mr_bind");
    return 0;
}

static int control(struct fid *fid, int command, void *argument)
{
    return command == FI_ENABLE ? 0 : vb_fi_no_control(fid, command, argument);
}

static struct fi_ops base_ops = VB_FI_BASE_OPS(close_region, bind_region, control);

/* Only under FI_MR_ALLOCATED does a program promise to keep the same pages under a region. */
static void prepare_for_peers(struct vb_fi_region *region)
{
    const struct vb_key_range *range = &region->range;
    bool writable = region->access & FI_REMOTE_WRITE;
    char why[VB_SENTENCE_MAX];

    if (!range->length) {
        vb_because(why, "it is empty");
    } else if (!(region->domain->mr_mode & FI_MR_ALLOCATED)) {
        region->on_demand = vb_range_validate(range->address, range->length, writable, why) != 0;
        vb_because(why, "the domain lacks FI_MR_ALLOCATED, so its pages may change");
    } else if (vb_umem_get(range->address, range->length, writable, &region->umem, why)) {
        region->on_demand = true;
        vb_explain("accesses to the region of %" PRIu64 " bytes at %#" PRIx64 " may fail: %s",
                   range->length, range->address, why);
    }
    if (!region->on_demand)
        open_direct_route(region);
    vb_verbose("the region of %" PRIu64 " bytes at %#" PRIx64 " %s: %s", range->length,
               range->address,
               is_shared(region) ? "has the mapped route" : "is not mapped by peers", why);
}

/* Providers for adapters pin a region's pages, and say so with FI_MR_ALLOCATED. */
static int charge(struct vb_fi_region *region)
{
    const struct vb_key_range *range = &region->range;
    char why[VB_SENTENCE_MAX];

    if (!(region->domain->mr_mode & FI_MR_ALLOCATED))
        return 0;

    int error = vb_memlock_charge(range->address, range->length, &region->charge, why);

    if (!error && (region->access & (FI_REMOTE_WRITE | FI_READ | FI_RECV)))
        error = vb_memlock_check_files(range->address, range->length, why);
    return error
               ? vb_refuse(error, "fi_mr_reg of %" PRIu64 " bytes at %#" PRIx64 " was refused: %s",
                           range->length, range->address, why)
               : 0;
}

static int enlist(struct vb_fi_region *region, uint64_t key)
{
    static _Atomic uint64_t last_key;
    struct vb_fi_domain *domain = region->domain;
    int error = vb_fi_enter(domain, "fi_mr_reg");

    if (error)
        return error;
    region->fid.key = domain->mr_mode & FI_MR_PROV_KEY ? ++last_key : key;
    /* A region that no peer may use needs no key of its own. */
    if ((region->access & REMOTE_ACCESS) && vb_fi_region_find(domain, region->fid.key))
        error = vb_refuse(FI_ENOKEY, "fi_mr_reg was refused: key %#" PRIx64 " is in use", key);
    else if (region->access & REMOTE_ACCESS)
        vb_index_add(&domain->regions, &region->entry, region->fid.key);
    vb_fi_leave(domain);
    return error;
}

/* As in libfabric's own providers, the offset and any other access bits and flags mean nothing. */
static int check(const struct iovec *iov, size_t count, uint64_t access, uint64_t flags)
{
    if (flags & VB_FI_MR_DMABUF)
        return vb_refuse(FI_EBADFLAGS, "fi_mr_regattr was refused: FI_MR_DMABUF needs FI_HMEM");
    if (count && !iov)
        return vb_refuse(FI_EINVAL, "fi_mr_regv was refused: its list of buffers is NULL");
    if (count > 1 && (access & REMOTE_ACCESS))
        vb_explain("peers reach only the first of a region's %zu buffers: the limit is 1", count);
    return 0;
}

static int register_vector(struct fid *fid, const struct iovec *iov, size_t count, uint64_t access,
                           uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **mr,
                           void *context)
{
    struct vb_fi_domain *domain = vb_container_of(fid, struct vb_fi_domain, fid.fid);
    int error = domain->epoch == vb_epoch ? check(iov, count, access, flags)
                                          : vb_refuse_inherited("fi_mr_reg");
    struct vb_fi_region *made =
        error ? NULL : vb_fi_object_new(sizeof(*made), "fi_mr_reg", "libfabric region");

    if (!made)
        return error ? -error : -errno;
    made->fid = (struct fid_mr){{FI_CLASS_MR, context, &base_ops}, made};
    made->domain = domain;
    made->access = access;
    made->range.domain = VB_FI_KEY_DOMAIN;
    made->range.address = count ? (uintptr_t)iov->iov_base : 0;
    made->range.length = count ? VB_MIN(iov->iov_len, UINT64_MAX - made->range.address) : 0;
    made->range.start = domain->mr_mode & FI_MR_VIRT_ADDR ? made->range.address : 0;
    error = charge(made);
    if (!error && (access & REMOTE_ACCESS) && made->range.length)
        prepare_for_peers(made);
    if (!error)
        error = enlist(made, key);
    if (error) {
        destroy(made);
        return -error;
    }
    vb_memlock_confirm(made->charge);
    domain->users++;
    if (domain->registers_by_event)
        error = vb_fi_eq_report(domain->eq, FI_MR_COMPLETE,
                                (struct fi_eq_entry){&made->fid.fid, context}, VB_FI_OK);
    if (error)
        close_region(&made->fid.fid);
    else
        *mr = &made->fid;
    return -error;
}

static int register_buffer(struct fid *fid, const void *buffer, size_t length, uint64_t access,
                           uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **mr,
                           void *context)
{
    struct iovec iov = {(void *)buffer, length};

    return register_vector(fid, &iov, 1, access, offset, key, flags, mr, context);
}

/* `iface` counts only with FI_HMEM, which is not offered. */
static int register_attr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
                         struct fid_mr **mr)
{
    if (!attr)
        return -vb_refuse(FI_EINVAL, "fi_mr_regattr was refused: its attributes are NULL");
    return register_vector(fid, attr->mr_iov, attr->iov_count, attr->access, attr->offset,
                           attr->requested_key, flags, mr, attr->context);
}

struct fi_ops_mr vb_fi_region_ops = {
    sizeof(struct fi_ops_mr),
    register_buffer,
    register_vector,
    register_attr,
};
