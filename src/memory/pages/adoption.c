#include "memory/pages/adoption.h"

#include <sys/resource.h>

#include "memory/arena.h"
#include "memory/hooks.h"
#include "memory/pages/extents.h"
#include "memory/pages/lock.h"
#include "memory/pages/malloc_heaps.h"
#include "memory/pages/sys.h"

#define DEFAULT_MAX_MAP_COUNT 65530
/* Where every search reads the lower mappings, few of them keep registration quick. */
#define SLOW_MAPS_BUDGET 2048
/* Smaller regions leave the last quarter of the budget to these. */
#define LARGE_REGION VB_MIB
#define MAPPINGS_PER_ADOPTION 3
/* How many mappings and stretches a sweep may visit: for nothing, and for each call that asked. */
#define FREE_SWEEP_WORK 256
#define SWEEP_WORK_PER_CALL 16

/* Pages count as gone from the start in the gap, which a mapping may have grown into. */
#define MAYBE_SHARED (1U << VB_PAGES_ADOPTED | 1U << VB_PAGES_GONE)
#define NOT_GONE (~(1U << VB_PAGES_GONE))

static const char no_memory[] = "there is no memory to keep track of it";

static struct adoptions {
    size_t budget;
    struct vb_list untidy;
    size_t sweep_credit;
    size_t sweep_work;  /* that of the latest */
    bool has_stubborns; /* the latest sweep with nothing held left some pages */
} adoptions;

bool vb_pages_have_arena(void)
{
    return vb_arena_fd() >= 0;
}

bool vb_maps_arena(const struct vb_mapping *mapping)
{
    return mapping->backing == VB_BACKING_ARENA && mapping->inode == vb_arena_inode();
}

struct vb_adoption *vb_adoption_of(const struct vb_mapping *mapping)
{
    return mapping->backing == VB_BACKING_ARENA ? vb_ledger_find(mapping->inode, mapping->offset)
                                                : NULL;
}

bool vb_adoptions_exist(void)
{
    return vb_ledger_mappings() != 0;
}

void vb_adoptions_forget(void)
{
    adoptions = (struct adoptions){0};
    vb_ledger_forget();
}

/* Pages that outlast their arena stay where they are, and the kernel frees them with the file. */
static bool is_in_open_arena(const struct vb_adoption *adoption)
{
    return adoption->inode == vb_arena_inode();
}

static bool has_room(size_t length)
{
    if (!adoptions.budget) {
        uint64_t limit = DEFAULT_MAX_MAP_COUNT;

        vb_proc_number("/proc/sys/vm/max_map_count", "", &limit);
        adoptions.budget = limit / 4;
    }

    size_t budget =
        vb_maps_are_slow() ? VB_MIN(adoptions.budget, SLOW_MAPS_BUDGET) : adoptions.budget;

    return vb_ledger_mappings() + MAPPINGS_PER_ADOPTION <=
           (length < LARGE_REGION ? budget - budget / 4 : budget);
}

/* Giving back the middle of an island makes two of it. */
static bool can_afford_return(const struct vb_adoption *adoption, uint64_t start, uint64_t end)
{
    return has_room(end - start) || !vb_ledger_is_enclosed(adoption, start, end);
}

static void mark_untidy(struct vb_adoption *adoption)
{
    if (!adoption->untidy.linked)
        vb_list_append(&adoptions.untidy, &adoption->untidy);
}

/* Gives back one step's worth of a mapping from offset `start` on, and moves `end` down to that. */
static bool give_back(struct vb_maps *maps, const struct vb_mapping *mapping,
                      struct vb_adoption *adoption, uint64_t start, uint64_t *end)
{
    uintptr_t address = mapping->start + (start - mapping->offset);
    struct vb_mapping part = vb_mapping_clip(mapping, address, address + (*end - start));
    enum vb_move_result result = vb_move_out(maps, mapping, &part, &adoption->berth);

    *end = start + vb_mapping_length(&part);
    if (result == VB_MOVE_REFUSED)
        return false;
    vb_ledger_mark(adoption, start, *end,
                   result == VB_MOVE_RESTORED ? VB_PAGES_GONE : VB_PAGES_LEFT_OVER);
    if (result == VB_MOVE_LEFT_OVER)
        mark_untidy(adoption);
    return true;
}

/* Frees the memory of the unheld pages of a range that are in one of `states`. */
static void release_unheld(struct vb_adoption *adoption, unsigned states, uint64_t start,
                           uint64_t limit, enum vb_page_state afterwards)
{
    for (uint64_t end = limit; vb_ledger_next_unheld(adoption, states, &start, &end);
         start = end, end = limit) {
        if (is_in_open_arena(adoption))
            vb_arena_release(start, end - start);
        vb_ledger_mark(adoption, start, end, afterwards);
    }
}

static void close_if_empty(struct vb_adoption *adoption)
{
    uint64_t offset = adoption->offsets.start;

    if (adoption->visitors || !vb_ledger_is_empty(adoption))
        return;
    vb_list_remove(&adoptions.untidy, &adoption->untidy);
    vb_list_each (node, &adoption->extents)
        vb_extent_remove(&vb_adopted, vb_extent_in_list(node));
    vb_sys_munmap(adoption->berth.parking, adoption->berth.length);
    if (is_in_open_arena(adoption) && !adoption->inherited)
        vb_arena_free(offset, adoption->offsets.end - offset - VB_ARENA_GAP);
    vb_ledger_close(adoption);
}

/* Returns false if pages that could not go back now may be able to later. */
static bool sweep_mapping(struct vb_maps *maps, const struct vb_mapping *mapping, bool only_look)
{
    struct vb_adoption *adoption = vb_adoption_of(mapping);
    uint64_t limit = mapping->offset + vb_mapping_length(mapping);

    if (!adoption || !adoption->untidy.linked)
        return true;
    adoption->stuck |= only_look && !mapping->shared;
    for (uint64_t start = mapping->offset, end = limit;
         mapping->shared && vb_ledger_next_unheld(adoption, MAYBE_SHARED, &start, &end);
         start = end, end = limit) {
        adoptions.sweep_work++;
        if (only_look)
            adoption->stuck = true;
        else if (is_in_open_arena(adoption) && can_afford_return(adoption, start, end) &&
                 !give_back(maps, mapping, adoption, start, &end))
            return false;
    }
    return true;
}

/* False if it could not see every mapping. */
static bool sweep_mappings(bool only_look)
{
    struct vb_maps maps;
    struct vb_mapping mapping = {0};
    int error = vb_maps_open(&maps);
    unsigned refusals = 0;

    while (!error && (error = vb_maps_find(&maps, mapping.end, &mapping)) == 0) {
        adoptions.sweep_work++;
        /* A refusal is dear, and its cause is mostly the whole process's. */
        refusals += !sweep_mapping(&maps, &mapping, only_look || refusals > 2);
    }
    vb_maps_close(&maps);
    return error == ENOENT;
}

/*
 * Looks through the whole address space for pages that were not where they were adopted. Only that
 * tells munmap(2) from mremap(2), where the hooks saw neither. It looks again before it frees any,
 * since they may be on the move.
 */
void vb_adoptions_sweep(void)
{
    adoptions.sweep_credit = adoptions.sweep_work = 0;
    vb_list_each (node, &adoptions.untidy)
        vb_container_of(node, struct vb_adoption, untidy)->stuck = false;
    if (vb_list_is_empty(&adoptions.untidy) || !sweep_mappings(false) || !sweep_mappings(true))
        return;
    vb_list_each (node, &adoptions.untidy) {
        struct vb_adoption *adoption = vb_container_of(node, struct vb_adoption, untidy);
        const struct vb_interval *all = &adoption->offsets;

        /* To touch a new page of a leftover makes one in the arena too, which nothing reads. */
        release_unheld(adoption, 1U << VB_PAGES_LEFT_OVER, all->start, all->end,
                       VB_PAGES_LEFT_OVER);
        if (adoption->stuck)
            continue;
        release_unheld(adoption, NOT_GONE, all->start, all->end, VB_PAGES_GONE);
        vb_list_remove(&adoptions.untidy, node);
        close_if_empty(adoption);
    }
}

/* Sweeps are spaced so that the cost of a call does not grow with the number of mappings. */
static void ask_for_sweep(size_t length)
{
    adoptions.sweep_credit += SWEEP_WORK_PER_CALL * (1 + length / (64 * VB_KIB));
    if (FREE_SWEEP_WORK + adoptions.sweep_credit >=
        VB_MAX(adoptions.sweep_work, vb_ledger_mappings()))
        vb_adoptions_sweep();
}

void vb_adoptions_suspect(uintptr_t start, uintptr_t end)
{
    vb_intervals_each (found, &vb_adopted, start, end)
        mark_untidy(vb_adoption_owning(vb_extent_of(found)->owner));
}

const char *vb_adoption_over_budget(size_t length)
{
    if (!has_room(length) && !vb_list_is_empty(&adoptions.untidy))
        ask_for_sweep(0);
    return has_room(length) ? NULL : "adopted pages already use their share of vm.max_map_count";
}

/* The limit may have come after the arena, and a write beyond it would raise SIGXFSZ. */
static bool has_limit_on_file_size(void)
{
    struct rlimit limit;

    return !vb_arena_has_gaps() || getrlimit(RLIMIT_FSIZE, &limit) != 0 ||
           limit.rlim_cur != RLIM_INFINITY;
}

static bool is_leftover(const struct vb_mapping *part)
{
    const struct vb_adoption *adoption = vb_adoption_of(part);
    uint64_t start = part->offset;
    uint64_t end = start + vb_mapping_length(part);

    return adoption && vb_ledger_next_unheld(adoption, 1U << VB_PAGES_LEFT_OVER, &start, &end) &&
           end - start == vb_mapping_length(part);
}

static const char *unsuitable(const struct vb_mapping *part)
{
    if (part->backing == VB_BACKING_MAIN_STACK)
        return "its pages are part of a stack";
    if (part->backing == VB_BACKING_KERNEL)
        return "its pages belong to the kernel";
    if (part->backing != VB_BACKING_ANONYMOUS && !is_leftover(part))
        return "its pages are a private mapping of a file, or of hugetlb pages";
    if (!vb_hooks_are_loaded)
        return "libverbatim-hooks.so is not preloaded, so madvise and munmap would go unseen";
    if (vb_arena_open() != 0 || !vb_arena_inode())
        return "there is no shared memory to move it to";
    return has_limit_on_file_size() ? "there is a limit on the size of files (ulimit -f)" : NULL;
}

/* The records come first: once the pages have moved, nothing may fail. */
static const char *enter_and_move(const struct vb_mapping *mapping, struct vb_adoption *adoption,
                                  struct vb_berth *berth, bool is_left_alone)
{
    uint64_t end = berth->offset + berth->length;
    struct vb_extent *extent = vb_extent_add(&vb_adopted, &adoption->extents, berth->home,
                                             berth->home + berth->length, berth->offset);
    bool held = extent && vb_ledger_hold(adoption, berth->offset, end);
    const char *obstacle = held ? vb_move_in(mapping, berth, is_left_alone) : no_memory;

    if (obstacle) {
        if (held)
            vb_ledger_drop(adoption, berth->offset, end);
        vb_ledger_mark(adoption, berth->offset, end, VB_PAGES_GONE);
        close_if_empty(adoption);
        return obstacle;
    }
    vb_ledger_settle(adoption, berth);
    vb_extent_resize(&vb_adopted, extent, berth->length);
    vb_mappings_note_cut();
    return NULL;
}

const char *vb_adopt(const struct vb_mapping *mapping, struct vb_mapping *part, bool is_left_alone)
{
    struct vb_berth berth = {.home = part->start,
                             .length = vb_mapping_length(part),
                             .was_leftover = part->backing == VB_BACKING_ARENA};
    const char *obstacle = unsuitable(part);

    if (obstacle || (obstacle = vb_adoption_over_budget(berth.length)))
        return obstacle;
    if (vb_starts_malloc_arena(part)) {
        part->end = part->start + vb_page_size();
        return "its first page holds the state of malloc";
    }
    if (vb_arena_reserve(berth.length, &berth.offset) != 0)
        return "the offsets of shared memory are used up";

    struct vb_adoption *adoption = vb_ledger_open(&berth, vb_arena_inode());
    const struct vb_adoption *earlier = vb_adoption_of(part);

    if (!adoption) {
        vb_arena_free(berth.offset, berth.length);
        return no_memory;
    }
    adoption->in_heap = earlier ? earlier->in_heap : vb_is_in_malloc_heap(part);
    if ((obstacle = enter_and_move(mapping, adoption, &berth, is_left_alone)))
        return obstacle;
    part->end = part->start + berth.length;
    part->offset = berth.offset;
    return NULL;
}

bool vb_adoption_hold(const struct vb_mapping *part)
{
    struct vb_adoption *adoption = vb_adoption_of(part);

    return !adoption ||
           vb_ledger_hold(adoption, part->offset, part->offset + vb_mapping_length(part));
}

/* Where the pages at an offset were last seen. */
static uintptr_t address_of(struct vb_adoption *adoption, uint64_t offset)
{
    vb_list_each (node, &adoption->extents) {
        const struct vb_extent *extent = vb_extent_in_list(node);

        if (offset - extent->origin < vb_extent_length(extent))
            return extent->addresses.start + (offset - extent->origin);
    }
    return adoption->berth.home + (offset - adoption->berth.offset);
}

static bool find_mapping(struct vb_maps *maps, struct vb_adoption *adoption, uint64_t offset,
                         struct vb_mapping *mapping)
{
    uintptr_t address = address_of(adoption, offset);

    vb_maps_refresh(maps);
    return vb_maps_find(maps, address, mapping) == 0 && mapping->start <= address &&
           mapping->shared && vb_adoption_of(mapping) == adoption &&
           mapping->offset + (address - mapping->start) == offset;
}

/* Takes one step with the unheld pages from `start` on, and says where it ended. */
static bool give_back_step(struct vb_maps *maps, struct vb_adoption *adoption, uint64_t start,
                           uint64_t *end)
{
    struct vb_mapping mapping;

    /* As far as the mapping goes, in case it has grown. */
    *end = adoption->offsets.end;
    vb_ledger_next_unheld(adoption, MAYBE_SHARED, &start, end);
    if (!find_mapping(maps, adoption, start, &mapping))
        return false;
    *end = VB_MIN(*end, mapping.offset + vb_mapping_length(&mapping));
    return can_afford_return(adoption, start, *end) &&
           give_back(maps, &mapping, adoption, start, end);
}

/* Returns whether all of the unheld pages between the two offsets have gone back. */
static bool give_back_unheld(struct vb_adoption *adoption, uint64_t start, uint64_t limit)
{
    const unsigned adopted = 1U << VB_PAGES_ADOPTED;
    struct vb_maps maps;
    uint64_t end = limit;

    if (!vb_ledger_next_unheld(adoption, adopted, &start, &end))
        return true;

    bool going = vb_maps_open(&maps) == 0 && is_in_open_arena(adoption);

    adoption->visitors++;
    for (; going && vb_ledger_next_unheld(adoption, adopted, &start, &end);
         start = end, end = limit) {
        /* With any neighbours that could not go earlier. */
        limit = VB_MAX(limit, vb_ledger_segment(adoption, end - 1)->offsets.end);
        start = vb_ledger_segment(adoption, start)->offsets.start;
        going = give_back_step(&maps, adoption, start, &end);
        vb_pages_yield();
    }
    adoption->visitors--;
    vb_maps_close(&maps);
    return going;
}

void vb_adoption_drop(uint64_t inode, uint64_t offset, uint64_t length)
{
    struct vb_adoption *adoption = vb_ledger_find(inode, offset);

    if (!adoption)
        return;
    vb_ledger_drop(adoption, offset, offset + length);
    release_unheld(adoption, 1U << VB_PAGES_UNMAPPED, offset, offset + length, VB_PAGES_GONE);
    if (!give_back_unheld(adoption, offset, offset + length))
        mark_untidy(adoption);
    close_if_empty(adoption);
    if (vb_ledger_has_holds() || adoptions.has_stubborns)
        ask_for_sweep(length);
    else
        vb_adoptions_sweep();
    if (!vb_ledger_has_holds())
        adoptions.has_stubborns = !vb_list_is_empty(&adoptions.untidy);
}

void vb_adoption_lose(const struct vb_mapping *part)
{
    struct vb_adoption *adoption = vb_adoption_of(part);
    uint64_t end = part->offset + vb_mapping_length(part);

    if (vb_extents_cut(&vb_adopted, part->start, part->end)) {
        for (struct vb_interval *found;
             (found = vb_intervals_first(&vb_adopted, part->start, part->end));)
            vb_extent_remove(&vb_adopted, vb_extent_of(found));
    }
    if (!adoption)
        return;
    vb_ledger_mark(adoption, part->offset, end, VB_PAGES_UNMAPPED);
    release_unheld(adoption, NOT_GONE, part->offset, end, VB_PAGES_GONE);
    close_if_empty(adoption);
}
