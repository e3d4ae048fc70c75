/* Reaching the pages of umems whose keys are indirect. */
#include <inttypes.h>

#include "base/barrier.h"
#include "base/system.h"
#include "memory/hooks.h"
#include "memory/pages/sys.h"
#include "memory/pages/umem.h"
#include "memory/relay.h"

#define BOUNCE_SIZE 4096

/* The lock prefers its one writer, who holds the lock of the pages too. */
static struct indirect {
    _Atomic uint32_t readers;
    atomic_bool is_written;
    uint64_t changes;
    struct vb_intervals by_key;
} indirect;

void vb_umems_forget_indirect(void)
{
    indirect = (struct indirect){0};
}

uint64_t vb_umems_read_lock(void)
{
    unsigned round = 0;

    vb_hooks_bypassed++;
    for (indirect.readers++; indirect.is_written; indirect.readers++) {
        indirect.readers--;
        while (indirect.is_written)
            vb_back_off(&round);
    }
    return indirect.changes;
}

void vb_umems_read_unlock(void)
{
    indirect.readers--;
    vb_hooks_bypassed--;
}

void vb_umems_write_lock(void)
{
    unsigned round = 0;

    indirect.is_written = true;
    while (indirect.readers)
        vb_back_off(&round);
}

void vb_umems_write_unlock(void)
{
    indirect.is_written = false;
}

void vb_umem_set_indirect(struct vb_umem *umem, bool is_indirect)
{
    if (umem->is_indirect == is_indirect)
        return;
    umem->is_indirect = is_indirect;
    if (!is_indirect) {
        vb_intervals_remove(&indirect.by_key, &umem->by_key);
        return;
    }
    umem->by_key = (struct vb_interval){umem->key, (uint64_t)umem->key + 1};
    vb_intervals_add(&indirect.by_key, &umem->by_key);
    indirect.changes++;
}

/* Holds the read lock. */
static const struct vb_umem *find(uint32_t key)
{
    struct vb_interval *found = vb_intervals_first(&indirect.by_key, key, (uint64_t)key + 1);

    return found ? vb_container_of(found, struct vb_umem, by_key) : NULL;
}

bool vb_umem_is_indirect(uint32_t key)
{
    vb_umems_read_lock();

    bool found = find(key);

    vb_umems_read_unlock();
    return found;
}

struct visit {
    bool writes;
    vb_umem_visitor *visitor;
    void *context;
    size_t done;
};

/* A second mapping of shared pages has a protection of its own. */
static bool visit_alias(const struct visit *visit, uintptr_t address, size_t length)
{
    uintptr_t page = vb_round_down(address, vb_page_size());
    uintptr_t alias = vb_sys_alias(page, vb_page_size());

    if (alias == VB_NO_ADDRESS)
        return false;

    bool is_open =
        vb_sys_mprotect(alias, vb_page_size(), PROT_READ | (visit->writes ? PROT_WRITE : 0)) == 0;

    if (is_open)
        visit->visitor(visit->context, (char *)alias + (address - page), visit->done, length);
    vb_sys_munmap(alias, vb_page_size());
    return is_open;
}

/* The kernel lets a debugger past the protection of private pages. */
static bool visit_as_debugger(const struct visit *visit, uintptr_t address, size_t length)
{
    _Alignas(uint64_t) char bounce[BOUNCE_SIZE];
    char *bytes = bounce + address % BOUNCE_SIZE;
    int memory = vb_sys_open(VB_PROC "mem", O_RDWR);
    bool going = vb_read_at(memory, bytes, length, address);

    if (going)
        visit->visitor(visit->context, bytes, visit->done, length);
    going = going && (!visit->writes || vb_write_at(memory, bytes, length, address));
    vb_sys_close(memory);
    return going;
}

/* Visits as much of a range as it can in one go, and gives how much that was. */
static size_t visit_some(const struct visit *visit, const struct vb_extent *extent,
                         uint64_t registered, size_t length)
{
    uintptr_t address = extent->addresses.start + (registered - extent->origin);

    length = VB_MIN(length, extent->addresses.end - address);
    if (extent->state == VB_EXTENT_LOST)
        return 0;
    if (extent->state != VB_EXTENT_PROTECTED) {
        visit->visitor(visit->context, (char *)address, visit->done, length);
        return length;
    }
    length = VB_MIN(length, BOUNCE_SIZE - address % BOUNCE_SIZE);
    return visit_alias(visit, address, length) || visit_as_debugger(visit, address, length) ? length
                                                                                            : 0;
}

/* From `extent` on. The umem has the address. */
static const struct vb_extent *extent_at(struct vb_node *node, uint64_t registered)
{
    while (registered - vb_extent_in_list(node)->origin >=
           vb_extent_length(vb_extent_in_list(node)))
        node = node->next;
    return vb_extent_in_list(node);
}

static bool visit_extents(struct visit *visit, const struct vb_umem *umem,
                          struct vb_umem_range range, char *why)
{
    const struct vb_extent *extent = vb_extent_in_list(umem->extents.first);

    while (visit->done < range.length) {
        uint64_t registered = range.address + visit->done;

        extent = extent_at((struct vb_node *)&extent->node, registered);

        size_t length = visit_some(visit, extent, registered, range.length - visit->done);

        if (!length)
            return vb_because(why, "key %#x covers %#" PRIx64 ", which the program has %s",
                              range.key, registered,
                              extent->state == VB_EXTENT_LOST
                                  ? "freed or unmapped, and whose page could not be kept"
                                  : "protected, and whose page cannot be reached in spite of that");
        visit->done += length;
    }
    return true;
}

bool vb_umem_visit(struct vb_umem_range range, bool writes, vb_umem_visitor *visitor, void *context,
                   char why[VB_SENTENCE_MAX])
{
    struct visit visit = {writes, visitor, context};
    int saved_errno = errno;
    bool reached = true;

    vb_umems_read_lock();

    const struct vb_umem *umem = find(range.key);

    if (umem)
        reached = visit_extents(&visit, umem, range, why);
    else
        visitor(context, (char *)range.address, 0, range.length);
    vb_umems_read_unlock();
    errno = saved_errno;
    return reached;
}

static void store_stretch(void *from, char *memory, size_t done, size_t length)
{
    vb_relay_out_in_order(memory, (const char *)from + done, length);
}

bool vb_umem_store(struct vb_umem_range range, const void *from, char why[VB_SENTENCE_MAX])
{
    return vb_umem_visit(range, true, store_stretch, (void *)from, why);
}

static void load_stretch(void *to, char *memory, size_t done, size_t length)
{
    memcpy((char *)to + done, memory, length);
}

bool vb_umem_load(struct vb_umem_range range, void *to, char why[VB_SENTENCE_MAX])
{
    return vb_umem_visit(range, false, load_stretch, to, why);
}

/* Holds the read lock. Shortens `length` to the end of the extent, and gives that. */
static const struct vb_extent *locate(const struct vb_umem *umem, uint64_t *address, size_t *length)
{
    const struct vb_extent *extent = extent_at(umem->extents.first, *address);

    *address = extent->addresses.start + (*address - extent->origin);
    *length = VB_MIN(*length, extent->addresses.end - *address);
    return extent;
}

uintptr_t vb_umem_locate(struct vb_umem_range *range)
{
    uint64_t address = range->address;

    vb_umems_read_lock();

    const struct vb_umem *umem = find(range->key);

    if (umem && (address - umem->address >= umem->length ||
                 locate(umem, &address, &range->length)->state == VB_EXTENT_LOST))
        address = 0;
    vb_umems_read_unlock();
    return address;
}

bool vb_umem_is_stale(struct vb_umem_range range)
{
    bool is_stale = false;

    vb_umems_read_lock();

    const struct vb_umem *umem = find(range.key);

    for (struct vb_node *node = umem ? umem->extents.first : NULL; node && !is_stale;
         node = node->next) {
        const struct vb_extent *extent = vb_extent_in_list(node);

        is_stale = extent->origin < range.address + range.length &&
                   extent->origin + vb_extent_length(extent) > range.address &&
                   (extent->state == VB_EXTENT_ORPHANED || extent->state == VB_EXTENT_LOST ||
                    extent->addresses.start != extent->origin);
    }
    vb_umems_read_unlock();
    return is_stale;
}

uintptr_t vb_umem_find(const struct vb_umem *umem, uint64_t address, size_t length)
{
    size_t together = length;

    if (vb_likely(!vb_load_relaxed(&umem->may_have_changed)) || !length)
        return address;
    vb_umems_read_lock();

    enum vb_extent_state state = locate(umem, &address, &together)->state;

    vb_umems_read_unlock();
    return together == length && state != VB_EXTENT_LOST && state != VB_EXTENT_PROTECTED ? address
                                                                                         : 0;
}
