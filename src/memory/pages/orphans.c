#include "memory/pages/orphans.h"

#include "memory/pages/adoption.h"
#include "memory/pages/contents.h"
#include "memory/pages/sys.h"
#include "memory/pages/traits.h"
#include "memory/pages/umem.h"
#include "memory/unlocked.h"

#define READ_WRITE (PROT_READ | PROT_WRITE)

void vb_orphans_note(uintptr_t start, uintptr_t end, uintptr_t to)
{
    if (!vb_extents_cut(&vb_pinned, start, end)) {
        vb_extents_lose(&vb_pinned, start, end);
        vb_sys_munmap(to, end - start);
        return;
    }
    vb_sys_madvise(to, end - start, MADV_DONTFORK);
    /* A file that was opened for reading allows no more, and its regions need no more. */
    if (vb_sys_mprotect(to, end - start, READ_WRITE) != 0)
        vb_sys_mprotect(to, end - start, PROT_READ);
    vb_intervals_each (found, &vb_pinned, start, end)
        vb_extent_of(found)->state = VB_EXTENT_ORPHANED;
    vb_extents_move(&vb_pinned, start, end, to);
}

bool vb_orphans_fill(const struct vb_mapping *part, uintptr_t to)
{
    size_t length = vb_mapping_length(part);
    bool is_hidden = !(part->protection & PROT_READ);

    if (vb_sys_mprotect(to, length, READ_WRITE) != 0 ||
        (is_hidden && vb_sys_mprotect(part->start, length, PROT_READ) != 0))
        return false;

    /* Past the end of its file it would raise SIGBUS. */
    bool filled = (part->backing != VB_BACKING_FILE || vb_fault_in(part->start, length, false)) &&
                  vb_copy_touched(part, to);

    if (is_hidden)
        vb_sys_mprotect(part->start, length, part->protection);
    return filled;
}

void vb_orphans_copy(const struct vb_mapping *part)
{
    size_t length = vb_mapping_length(part);
    uintptr_t copy = (uintptr_t)vb_map_unlocked(length, PROT_NONE,
                                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (copy && vb_orphans_fill(part, copy)) {
        vb_orphans_note(part->start, part->end, copy);
        return;
    }
    vb_sys_munmap(copy, copy ? length : 0);
    vb_extents_lose(&vb_pinned, part->start, part->end);
}

/* Where the latest extent that is going piece by piece would lie as one orphan. */
static struct layout {
    uintptr_t start;
    uintptr_t end;
    uintptr_t to;
} layout;

/* Reserves addresses at which a part will join its neighbours, so that they need one mapping. */
static uintptr_t reserve_in_order(const struct vb_mapping *part)
{
    const struct vb_interval *extent = vb_intervals_first(&vb_pinned, part->start, part->end);

    if (part->start < layout.start || part->end > layout.end) {
        size_t length = extent->end - extent->start;
        bool is_piece = part->end <= extent->end && vb_mapping_length(part) < length;
        uintptr_t room = is_piece ? vb_sys_reserve(0, length) : VB_NO_ADDRESS;

        if (room == VB_NO_ADDRESS)
            return room;
        vb_sys_munmap(room, length);
        layout = (struct layout){extent->start, extent->end, room};
    }

    uintptr_t wanted = layout.to + (part->start - layout.start);
    uintptr_t given = vb_sys_reserve(wanted, vb_mapping_length(part));

    if (given != wanted)
        layout = (struct layout){0};
    return given;
}

/* The mapping stays, and still has the pages only if it is shared. */
static uintptr_t take_pages(const struct vb_mapping *part)
{
    size_t length = vb_mapping_length(part);
    size_t old_length = part->shared ? 0 : length;
    int flags = MREMAP_MAYMOVE | (part->shared ? 0 : MREMAP_DONTUNMAP);
    uintptr_t to = reserve_in_order(part);

    if (to != VB_NO_ADDRESS) {
        if (vb_sys_mremap(part->start, old_length, length, flags | MREMAP_FIXED, to) == to)
            return to;
        vb_sys_munmap(to, length);
    }
    return vb_sys_mremap(part->start, old_length, length, flags, 0);
}

/* Adopted pages stay adopted as orphans, and no other mapping of them may be left. */
static bool take_adoption_along(const struct vb_mapping *part, uintptr_t orphan)
{
    const struct vb_adoption *adoption = vb_adoption_of(part);

    if (!adoption)
        return true;
    if (!vb_extents_cut(&vb_adopted, part->start, part->end) ||
        !vb_move_to_zeros(part, &adoption->berth))
        return false;
    vb_extents_move(&vb_adopted, part->start, part->end, orphan);
    return true;
}

static void make_orphan(const struct vb_mapping *part)
{
    uintptr_t orphan = take_pages(part);

    vb_mappings_note_cut();
    if (orphan == VB_NO_ADDRESS) {
        vb_orphans_copy(part);
    } else if (take_adoption_along(part, orphan)) {
        vb_orphans_note(part->start, part->end, orphan);
    } else {
        vb_sys_munmap(orphan, vb_mapping_length(part));
        vb_extents_lose(&vb_pinned, part->start, part->end);
    }
}

static void drop_adopted(const struct vb_mapping *part)
{
    const struct vb_adoption *adoption = vb_adoption_of(part);

    if (!adoption || vb_move_to_zeros(part, &adoption->berth))
        vb_adoption_lose(part);
}

/* Locked pages cannot move. */
static void with_lock_lifted(const struct vb_mapping *part, enum vb_parting parting,
                             void (*act)(const struct vb_mapping *part))
{
    size_t length = vb_mapping_length(part);
    bool is_locked = vb_sys_is_locked(part->start, length);

    if (is_locked)
        syscall(SYS_munlock, part->start, length);
    act(part);
    if (is_locked && parting == VB_DISCARDING)
        vb_traits_lock(part, VB_LOCKED_ON_FAULT);
}

/* Shared memory keeps its pages whatever is discarded from one mapping of it. */
static bool loses_pages(const struct vb_mapping *part, enum vb_parting parting)
{
    return parting == VB_UNMAPPING || !part->shared || vb_adoption_of(part);
}

static bool is_orphan(const struct vb_mapping *part)
{
    struct vb_interval *found = vb_intervals_first(&vb_pinned, part->start, part->end);

    return vb_extent_of(found)->state == VB_EXTENT_ORPHANED;
}

/* An area that is longer than the range by the orphan's length has room for it outside. */
static bool move_outside(const struct vb_mapping *orphan, uintptr_t start, uintptr_t end)
{
    size_t length = vb_mapping_length(orphan);
    size_t spare = end - start;
    uintptr_t area = (uintptr_t)vb_map_unlocked(spare + length, PROT_NONE,
                                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    uintptr_t to = area < start ? area : area + spare;

    if (!area)
        return false;
    vb_sys_munmap(to == area ? area + length : area, spare);
    if (!vb_extents_cut(&vb_pinned, orphan->start, orphan->end) ||
        !vb_extents_cut(&vb_adopted, orphan->start, orphan->end) ||
        vb_sys_move(orphan->start, to, length) != 0) {
        vb_sys_munmap(to, length);
        return false;
    }
    vb_extents_move(&vb_pinned, orphan->start, orphan->end, to);
    vb_extents_move(&vb_adopted, orphan->start, orphan->end, to);
    return true;
}

/* The kernel puts new mappings in holes, and the program's call may cover those too. */
static void clear_of_orphans(uintptr_t start, uintptr_t end)
{
    struct vb_walk walk;
    struct vb_mapping part;

    if (!vb_intervals_first(&vb_pinned, start, end))
        return;
    for (vb_walk_begin(&walk, &vb_pinned, start, end); vb_walk_next(&walk, &part);) {
        if (is_orphan(&part) && !move_outside(&part, start, end))
            vb_extents_lose(&vb_pinned, part.start, part.end);
    }
    vb_walk_end(&walk);
}

void vb_pages_part(uintptr_t start, uintptr_t end, enum vb_parting parting, const char *call)
{
    struct vb_walk walk;
    struct vb_mapping part;

    vb_umems_suspend(start, end, call);
    for (vb_walk_begin(&walk, &vb_pinned, start, end); vb_walk_next(&walk, &part);) {
        if (is_orphan(&part))
            continue;
        if (part.backing == VB_BACKING_NONE)
            vb_extents_lose(&vb_pinned, part.start, part.end);
        else if (loses_pages(&part, parting))
            with_lock_lifted(&part, parting, make_orphan);
    }
    vb_walk_end(&walk);
    clear_of_orphans(start, end);
    vb_umems_resume();
    for (vb_walk_begin(&walk, &vb_adopted, start, end); vb_walk_next(&walk, &part);)
        with_lock_lifted(&part, parting, drop_adopted);
    vb_walk_end(&walk);
}

static void unmap_orphan(uintptr_t start, uintptr_t end)
{
    struct vb_walk walk;
    struct vb_mapping part;

    /* The addresses are kept to the end, or another thread's mapping could be unmapped there. */
    for (vb_walk_begin(&walk, &vb_adopted, start, end); vb_walk_next(&walk, &part);) {
        if (vb_sys_mmap(part.start, vb_mapping_length(&part), PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == part.start)
            vb_adoption_lose(&part);
    }
    vb_walk_end(&walk);
    vb_sys_munmap(start, end - start);
}

void vb_orphans_free(uintptr_t from, uintptr_t limit)
{
    for (uint64_t start = from, end = limit; vb_intervals_uncovered(&vb_pinned, &start, &end);
         start = end, end = limit)
        unmap_orphan(start, end);
}
