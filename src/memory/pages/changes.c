/* What each call that takes pages from the program, or its access to them, means for its regions.
 */
#include <errno.h>

#include "memory/hooks.h"
#include "memory/pages/adoption.h"
#include "memory/pages/lock.h"
#include "memory/pages/orphans.h"
#include "memory/pages/sys.h"
#include "memory/pages/umem.h"
#include "memory/unlocked.h"

/* Returns errno, for leave(). */
static int enter(void)
{
    int saved_errno = errno;

    vb_pages_lock();
    return saved_errno;
}

static void leave(int saved_errno)
{
    vb_pages_unlock();
    errno = saved_errno;
}

/* The kernel refuses a range that is not. To unmap a hole changes nothing. */
static bool is_in_address_space(uintptr_t end)
{
    uintptr_t last = end - vb_page_size();

    return vb_sys_is_mapped(last, vb_page_size()) || syscall(SYS_munmap, last, vb_page_size()) == 0;
}

void vb_pages_will_unmap(uintptr_t start, uintptr_t end)
{
    if (!vb_pages_concern(start, end))
        return;

    int saved_errno = enter();

    if (is_in_address_space(end))
        vb_pages_part(start, end, VB_UNMAPPING, "munmap");
    leave(saved_errno);
}

void vb_pages_will_detach_segment(uintptr_t address)
{
    int saved_errno = errno;
    struct vb_maps maps;
    struct vb_mapping first;
    struct vb_mapping next;
    uintptr_t end = address;

    if (vb_maps_open(&maps) == 0 && vb_maps_find(&maps, address, &first) == 0 && first.shared &&
        first.offset == 0) {
        while (vb_maps_find(&maps, end, &next) == 0 && next.start == end &&
               next.inode == first.inode && next.offset == end - address)
            end = next.end;
    }
    vb_maps_close(&maps);
    vb_pages_will_unmap(address, end);
    errno = saved_errno;
}

/* The kernel goes through a range in order, and stops at the first mapping that refuses. */
static uintptr_t first_locked(uintptr_t start, uintptr_t end)
{
    if (!vb_sys_is_locked(start, end - start))
        return end;
    while (end - start > vb_page_size()) {
        uintptr_t middle = vb_round_down(start + (end - start) / 2, vb_page_size());

        *(vb_sys_is_locked(start, middle - start) ? &end : &start) = middle;
    }
    return start;
}

/* The kernel never reclaims a page that is pinned. */
static void free_lazily(uintptr_t from, uintptr_t limit)
{
    for (uint64_t start = from, end = limit; vb_intervals_uncovered(&vb_pinned, &start, &end);
         start = end, end = limit) {
        vb_pages_part(start, end, VB_DISCARDING, "madvise");
        vb_sys_madvise(start, end - start, MADV_FREE);
    }
}

/* Gives the first address of a range that the program takes for private memory, but is not. */
static uintptr_t first_adopted(uintptr_t start, uintptr_t end)
{
    struct vb_walk walk;
    struct vb_mapping part;

    for (vb_walk_begin(&walk, &vb_adopted, start, end); vb_walk_next(&walk, &part);) {
        if (vb_adoption_of(&part)) {
            end = part.start;
            break;
        }
    }
    vb_walk_end(&walk);
    return end;
}

static void keep_punched_pages(uintptr_t start, uintptr_t end)
{
    struct vb_walk walk;
    struct vb_mapping part;

    vb_umems_suspend(start, end, "madvise");
    for (vb_walk_begin(&walk, &vb_pinned, start, end); vb_walk_next(&walk, &part);) {
        if (part.shared)
            vb_orphans_copy(&part);
    }
    vb_walk_end(&walk);
    vb_umems_resume();
}

/* Shared memory cannot have the advice, so the pages go back first. */
static void make_private(uintptr_t start, uintptr_t end)
{
    vb_pages_set_forking(true);
    vb_umems_pick(start, end);
    vb_umems_unshare();
    vb_umems_reshare(0);
    vb_adoptions_sweep();
    vb_pages_set_forking(false);
}

static bool take_advice(uintptr_t start, uintptr_t end, int advice, int *result)
{
    uintptr_t refusing = advice == MADV_DONTNEED_LOCKED || advice == MADV_WIPEONFORK
                             ? end
                             : first_locked(start, end);

    switch (advice) {
    case MADV_FREE:
        free_lazily(start, refusing);
        *result = refusing < end ? EINVAL : vb_sys_is_mapped(start, end - start) ? 0 : ENOMEM;
        return true;
    case MADV_REMOVE:
        *result = EINVAL;
        if (first_adopted(start, end) < end)
            return true;
        keep_punched_pages(start, refusing);
        return false;
    case MADV_WIPEONFORK:
        make_private(start, end);
        return false;
    default:
        vb_pages_part(start, refusing, VB_DISCARDING, "madvise");
        return false;
    }
}

bool vb_advice_changes_pages(int advice)
{
    return advice == MADV_DONTNEED || advice == MADV_FREE || advice == MADV_REMOVE ||
           advice == MADV_WIPEONFORK || advice == MADV_DONTNEED_LOCKED ||
           advice == MADV_GUARD_INSTALL;
}

bool vb_pages_will_advise(uintptr_t start, uintptr_t end, int advice, int *result)
{
    if (!vb_advice_changes_pages(advice) || !vb_pages_concern(start, end))
        return false;

    int saved_errno = enter();
    /* Advice that this kernel does not know changes nothing. */
    bool is_done = vb_sys_madvise(0, 0, advice) == 0 && take_advice(start, end, advice, result);

    leave(saved_errno);
    return is_done;
}

static bool suffices(int protection, const struct vb_extent *extent)
{
    int needed = PROT_READ | (vb_umem_owning(extent)->writable ? PROT_WRITE : 0);

    return (protection & needed) == needed;
}

static bool would_change(const struct vb_extent *extent, int protection, enum vb_extent_state to)
{
    return to == VB_EXTENT_PROTECTED
               ? extent->state == VB_EXTENT_IN_PROGRAM && !suffices(protection, extent)
               : extent->state == VB_EXTENT_PROTECTED && suffices(protection, extent);
}

static void note_protection(uintptr_t start, uintptr_t end, int protection, enum vb_extent_state to)
{
    bool is_news = false;

    if (!vb_pages_concern(start, end))
        return;

    int saved_errno = enter();

    vb_intervals_each (found, &vb_pinned, start, end)
        is_news |= would_change(vb_extent_of(found), protection, to);
    if (is_news) {
        vb_umems_suspend(start, end, "mprotect");

        /* To take too much for protected only costs time. */
        bool may_change = vb_extents_cut(&vb_pinned, start, end) || to == VB_EXTENT_PROTECTED;

        vb_intervals_each (found, &vb_pinned, start, end) {
            if (may_change && would_change(vb_extent_of(found), protection, to))
                vb_extent_of(found)->state = to;
        }
        vb_umems_resume();
    }
    leave(saved_errno);
}

void vb_pages_will_protect(uintptr_t start, uintptr_t end, int protection)
{
    if (!(protection & PROT_READ) || !(protection & PROT_WRITE))
        note_protection(start, end, protection, VB_EXTENT_PROTECTED);
}

void vb_pages_did_protect(uintptr_t start, uintptr_t end, int protection)
{
    if (protection & PROT_READ)
        note_protection(start, end, protection, VB_EXTENT_IN_PROGRAM);
}

struct cut {
    uint64_t device;
    uint64_t inode;
    uint64_t offset;
    uint64_t end;
};

/* Finds a part of a umem that a cut would take. */
static bool find_cut_part(const struct vb_umem *umem, const struct cut *cut,
                          struct vb_mapping *part, bool *is_orphan)
{
    struct vb_walk walk;
    bool found = false;

    for (struct vb_node *node = umem->extents.first; node && !found; node = node->next) {
        const struct vb_extent *extent = vb_extent_in_list(node);

        if (extent->state == VB_EXTENT_LOST)
            continue;
        *is_orphan = extent->state == VB_EXTENT_ORPHANED;
        vb_walk_begin(&walk, &vb_pinned, extent->addresses.start, extent->addresses.end);
        while (!found && vb_walk_next(&walk, part))
            found = part->backing == VB_BACKING_FILE && part->device == cut->device &&
                    part->inode == cut->inode && part->offset < cut->end &&
                    part->offset + vb_mapping_length(part) > cut->offset;
        vb_walk_end(&walk);
    }
    if (found) {
        uint64_t last = VB_MIN(cut->end, part->offset + vb_mapping_length(part));
        uint64_t shift = part->start - part->offset;

        *part = vb_mapping_clip(part, VB_MAX(cut->offset, part->offset) + shift, last + shift);
    }
    return found;
}

void vb_pages_will_cut_file(dev_t device, ino_t inode, uint64_t offset, uint64_t end)
{
    struct cut cut = {device, inode, vb_round_up(offset, vb_page_size()),
                      vb_round_down(end, vb_page_size())};
    struct vb_mapping part;
    bool is_orphan;

    if (cut.offset >= cut.end)
        return;

    int saved_errno = enter();

    vb_intervals_each (found, &vb_umems_by_inode, inode, (uint64_t)inode + 1) {
        while (find_cut_part(vb_container_of(found, struct vb_umem, inodes), &cut, &part,
                             &is_orphan)) {
            vb_umems_suspend(part.start, part.end, "ftruncate");
            vb_orphans_copy(&part);
            vb_umems_resume();
            if (is_orphan)
                vb_orphans_free(part.start, part.end);
        }
    }
    leave(saved_errno);
}

/* Holds the lock. The umems of the range are suspended, and `copy` is as long as the range. */
static bool copy_registered(uintptr_t start, uintptr_t end, uintptr_t copy)
{
    struct vb_walk walk;
    struct vb_mapping part;
    bool copied = true;

    for (vb_walk_begin(&walk, &vb_pinned, start, end); copied && vb_walk_next(&walk, &part);)
        copied =
            part.backing != VB_BACKING_NONE && vb_orphans_fill(&part, copy + (part.start - start));
    vb_walk_end(&walk);
    return copied;
}

/* The pages must stay where they are until malloc has decided, so regions are given a copy. */
void vb_pages_trim(uintptr_t start, uintptr_t end, uintptr_t (*trim)(void *argument),
                   void *argument)
{
    int saved_errno = enter();
    uintptr_t copy = (uintptr_t)vb_map_unlocked(end - start, PROT_NONE,
                                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    vb_umems_suspend(start, end, "free");

    bool copied = copy && copy_registered(start, end, copy);
    uintptr_t new_end = vb_round_up(trim(argument), vb_page_size());
    uintptr_t gone = VB_MAX(start, new_end);

    for (uint64_t first = gone, last = end;
         copied && vb_intervals_covered(&vb_pinned, &first, &last); first = last, last = end)
        vb_orphans_note(first, last, copy + (first - start));
    vb_extents_lose(&vb_pinned, gone, end);
    vb_umems_resume();
    if (copy)
        vb_orphans_free(copy, copy + (end - start));
    vb_adoptions_suspect(gone, end);
    leave(saved_errno);
}

void vb_pages_did_unmap(uintptr_t start, uintptr_t end)
{
    if (!vb_pages_concern(start, end))
        return;

    int saved_errno = enter();

    vb_umems_suspend(start, end, "free");
    vb_extents_lose(&vb_pinned, start, end);
    vb_umems_resume();
    vb_adoptions_suspect(start, end);
    leave(saved_errno);
}
