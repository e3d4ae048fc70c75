#include "memory/pages/extents.h"

#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>

#include "memory/heap.h"
#include "memory/hooks.h"
#include "memory/pages/ledger.h"

atomic_bool vb_hooks_are_loaded;
atomic_bool vb_hooks_are_needed;
struct vb_intervals vb_pinned;
struct vb_intervals vb_adopted;

/*
 * Lets a call that does not concern us find that out while pages move. Writers take both locks.
 * Readers never wait for each other, since a garbage collector may have stopped one with a signal.
 */
static pthread_rwlock_t index_lock = PTHREAD_RWLOCK_INITIALIZER;

static void begin_change(void)
{
    pthread_rwlock_wrlock(&index_lock);
}

static void end_change(void)
{
    vb_store_relaxed(&vb_hooks_are_needed, vb_pinned.root || vb_adopted.root);
    pthread_rwlock_unlock(&index_lock);
}

bool vb_pages_concern(uintptr_t start, uintptr_t end)
{
    vb_hooks_bypassed++;
    pthread_rwlock_rdlock(&index_lock);

    bool found =
        vb_intervals_first(&vb_pinned, start, end) || vb_intervals_first(&vb_adopted, start, end);

    pthread_rwlock_unlock(&index_lock);
    vb_hooks_bypassed--;
    return found;
}

static atomic_bool mappings_may_be_cut;

void vb_mappings_note_cut(void)
{
    vb_store_relaxed(&mappings_may_be_cut, true);
}

bool vb_mappings_may_be_cut(void)
{
    return vb_load_relaxed(&mappings_may_be_cut);
}

void vb_extents_forget(void)
{
    index_lock = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
    vb_pinned = vb_adopted = (struct vb_intervals){0};
    vb_store_relaxed(&vb_hooks_are_needed, false);
}

static struct vb_extent *insert(struct vb_intervals *index, const struct vb_extent *model,
                                struct vb_node *previous)
{
    struct vb_extent *extent = vb_heap_take(sizeof(*extent));

    if (!extent)
        return NULL;
    *extent = *model;
    vb_list_insert_after(extent->owner, previous, &extent->node);
    begin_change();
    vb_intervals_add(index, &extent->addresses);
    end_change();
    return extent;
}

struct vb_extent *vb_extent_add(struct vb_intervals *index, struct vb_list *owner, uintptr_t start,
                                uintptr_t end, uint64_t origin)
{
    return insert(index, &(struct vb_extent){{start, end}, origin, .owner = owner}, owner->last);
}

void vb_extent_resize(struct vb_intervals *index, struct vb_extent *extent, size_t length)
{
    uint64_t start = extent->addresses.start;

    begin_change();
    vb_intervals_change(index, &extent->addresses, start, start + length);
    end_change();
}

static void unindex(struct vb_intervals *index, struct vb_extent *extent)
{
    begin_change();
    if (extent->state != VB_EXTENT_LOST)
        vb_intervals_remove(index, &extent->addresses);
    extent->state = VB_EXTENT_LOST;
    end_change();
}

void vb_extent_remove(struct vb_intervals *index, struct vb_extent *extent)
{
    unindex(index, extent);
    vb_list_remove(extent->owner, &extent->node);
    vb_heap_give(extent, sizeof(*extent));
}

static bool cut_at(struct vb_intervals *index, uintptr_t address)
{
    for (struct vb_interval *found;
         (found = vb_intervals_first(index, address, address + 1)) && found->start < address;) {
        struct vb_extent *lower = vb_extent_of(found);
        struct vb_extent upper = *lower;

        upper.addresses.start = address;
        upper.origin += address - found->start;
        if (!insert(index, &upper, &lower->node))
            return false;
        vb_extent_resize(index, lower, address - found->start);
    }
    return true;
}

bool vb_extents_cut(struct vb_intervals *index, uintptr_t start, uintptr_t end)
{
    return cut_at(index, start) && cut_at(index, end);
}

void vb_extents_move(struct vb_intervals *index, uintptr_t start, uintptr_t end, uintptr_t to)
{
    begin_change();
    for (struct vb_interval *found; (found = vb_intervals_first(index, start, end));)
        vb_intervals_change(index, found, to + (found->start - start), to + (found->end - start));
    end_change();
}

void vb_extents_lose(struct vb_intervals *index, uintptr_t start, uintptr_t end)
{
    if (start < end)
        vb_extents_cut(index, start, end);
    for (struct vb_interval *found; (found = vb_intervals_first(index, start, end));)
        unindex(index, vb_extent_of(found));
}

static bool continues(const struct vb_extent *lower, const struct vb_extent *upper)
{
    return lower->state == upper->state && lower->state != VB_EXTENT_LOST &&
           lower->addresses.end == upper->addresses.start &&
           lower->origin + vb_extent_length(lower) == upper->origin;
}

void vb_extents_join(struct vb_intervals *index, struct vb_list *owner)
{
    vb_list_each (node, owner) {
        struct vb_extent *upper = vb_extent_in_list(node);
        struct vb_extent *lower = node->previous ? vb_extent_in_list(node->previous) : NULL;

        if (!lower || !continues(lower, upper))
            continue;
        vb_extent_resize(index, lower, vb_extent_length(lower) + vb_extent_length(upper));
        vb_extent_remove(index, upper);
    }
}

void vb_walk_begin(struct vb_walk *walk, const struct vb_intervals *index, uintptr_t start,
                   uintptr_t end)
{
    walk->index = index;
    walk->at = start;
    walk->end = end;
    walk->is_blind = vb_maps_open(&walk->maps) != 0;
}

/* After chroot(2), or with no descriptor to spare. It takes the pages to be writable. */
static struct vb_mapping guess_mapping(uint64_t start, uint64_t end)
{
    struct vb_mapping mapping = {start, end, PROT_READ | PROT_WRITE};
    struct vb_interval *found = vb_intervals_first(&vb_adopted, start, end);

    if (!found)
        return mapping;
    mapping.end = VB_MIN(end, found->start > start ? found->start : found->end);
    if (found->start > start)
        return mapping;

    const struct vb_extent *extent = vb_extent_of(found);
    const struct vb_adoption *adoption = vb_adoption_owning(extent->owner);
    uint64_t offset = extent->origin + (start - found->start);
    const struct vb_segment *segment = vb_ledger_segment(adoption, offset);

    mapping.end = VB_MIN(mapping.end, start + (segment->offsets.end - offset));
    if (segment->state == VB_PAGES_GONE)
        return mapping;
    mapping.shared = segment->state == VB_PAGES_ADOPTED;
    mapping.backing = VB_BACKING_ARENA;
    mapping.offset = offset;
    mapping.inode = adoption->inode;
    return mapping;
}

bool vb_walk_next(struct vb_walk *walk, struct vb_mapping *part)
{
    uint64_t start = walk->at;
    uint64_t end = walk->end;
    int error = EIO;

    if (!vb_intervals_covered(walk->index, &start, &end))
        return false;
    if (!walk->is_blind)
        error = vb_maps_find(&walk->maps, start, part);
    if (error == ENOENT || (!error && part->start > start))
        *part = (struct vb_mapping){start, error ? end : part->start, .backing = VB_BACKING_NONE};
    else if (error)
        *part = guess_mapping(start, end);
    *part = vb_mapping_clip(part, start, end);
    walk->at = part->end;
    return true;
}

void vb_walk_end(struct vb_walk *walk)
{
    vb_maps_close(&walk->maps);
}
