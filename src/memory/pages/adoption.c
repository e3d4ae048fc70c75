#include "memory/pages/adoption.h"

#include <errno.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "memory/arena.h"
#include "memory/pages/ledger.h"
#include "memory/pages/pins.h"
#include "memory/pages/sys.h"

#define DEFAULT_MAX_MAP_COUNT 65530
/* Where every search reads the lower mappings, few of them keep registration quick. */
#define SLOW_MAPS_BUDGET 2048
/* Smaller regions leave the last quarter of the budget to these. */
#define LARGE_REGION VB_MIB
#define MAPPINGS_PER_ADOPTION 3
#define MAPPINGS_PER_LEFTOVER 2
/* How many mappings and stretches a sweep may visit: for nothing, and for each call that asked. */
#define FREE_SWEEP_WORK 1024
#define SWEEP_WORK_PER_CALL 16
/* glibc's heaps for threads start at multiples of this. */
#define MALLOC_HEAP_ALIGNMENT (64 * VB_MIB)

static struct adoptions {
    uint64_t arena_device;
    uint64_t arena_inode; /* 0 until it is known */
    size_t budget;
    size_t leftovers; /* at most; sweeps count them again */
    struct vb_list untidy;
    size_t sweep_credit;
    size_t sweep_work; /* that of the latest */
} adoptions;

bool vb_arena_is_still_open(void)
{
    struct stat status;

    if (fstat(vb_arena_fd(), &status) != 0)
        return false;
    if (!adoptions.arena_inode && vb_arena_is_sealed(vb_arena_fd(), &(uint64_t){0})) {
        adoptions.arena_device = status.st_dev;
        adoptions.arena_inode = status.st_ino;
    }
    return status.st_dev == adoptions.arena_device && status.st_ino == adoptions.arena_inode;
}

bool vb_maps_arena(const struct vb_mapping *mapping)
{
    return (adoptions.arena_inode || vb_arena_is_still_open()) &&
           mapping->backing == VB_BACKING_FILE && mapping->device == adoptions.arena_device &&
           mapping->inode == adoptions.arena_inode;
}

bool vb_is_adopted(const struct vb_mapping *mapping)
{
    return mapping->shared && vb_maps_arena(mapping) && vb_ledger_find(mapping->offset);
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

static bool has_room(size_t length)
{
    if (!adoptions.budget) {
        uint64_t limit = DEFAULT_MAX_MAP_COUNT;

        vb_proc_number("/proc/sys/vm/max_map_count", "", &limit);
        adoptions.budget = limit / 4;
    }

    size_t budget =
        vb_maps_are_slow() ? VB_MIN(adoptions.budget, SLOW_MAPS_BUDGET) : adoptions.budget;
    size_t used = vb_ledger_mappings() + MAPPINGS_PER_LEFTOVER * adoptions.leftovers;

    return used + MAPPINGS_PER_ADOPTION <= (length < LARGE_REGION ? budget - budget / 4 : budget);
}

/* Giving back the middle of an island makes two of it. */
static bool can_afford_return(uint64_t start, uint64_t end)
{
    return has_room(end - start) || !vb_ledger_is_enclosed(start, end);
}

static bool give_back(struct vb_maps *maps, const struct vb_mapping *mapping, uint64_t start,
                      uint64_t end, const struct vb_adoption *adoption)
{
    uintptr_t address = mapping->start + (start - mapping->offset);
    struct vb_mapping part = vb_mapping_clip(mapping, address, address + (end - start));
    enum vb_move_result result = vb_move_out(maps, mapping, &part, &adoption->berth);

    adoptions.leftovers += result == VB_MOVE_LEFT_OVER;
    return result != VB_MOVE_REFUSED;
}

static void close_if_empty(struct vb_adoption *adoption)
{
    struct vb_berth berth = adoption->berth;

    if (!adoption->untidy.linked && vb_ledger_close_if_empty(adoption))
        vb_sys_munmap(berth.parking, berth.length);
}

static struct vb_adoption *untidy_owner(const struct vb_mapping *mapping)
{
    struct vb_adoption *adoption =
        vb_is_adopted(mapping) ? vb_ledger_find(mapping->offset)->adoption : NULL;

    return adoption && adoption->untidy.linked ? adoption : NULL;
}

static void sweep_mapping(struct vb_maps *maps, const struct vb_mapping *mapping, bool only_look)
{
    struct vb_adoption *adoption = untidy_owner(mapping);
    uint64_t limit = mapping->offset + vb_mapping_length(mapping);

    for (uint64_t start = mapping->offset, end;
         adoption && vb_ledger_next_unheld(&start, limit, &end); start = end) {
        adoptions.sweep_work++;
        if (only_look)
            adoption->stuck = true;
        else if (can_afford_return(start, end) && give_back(maps, mapping, start, end, adoption))
            vb_ledger_mark_gone(start, end);
    }
}

/* False if it could not see every mapping. */
static bool sweep_mappings(bool only_look)
{
    struct vb_maps maps;
    struct vb_mapping mapping = {0};
    size_t leftovers = 0;
    int error = vb_maps_open(&maps);

    while (!error && (error = vb_maps_find(&maps, mapping.end, &mapping)) == 0) {
        adoptions.sweep_work++;
        leftovers += !mapping.shared && vb_maps_arena(&mapping);
        sweep_mapping(&maps, &mapping, only_look);
    }
    vb_maps_close(&maps);
    if (error == ENOENT && only_look)
        adoptions.leftovers = leftovers;
    return error == ENOENT;
}

/* For an adoption whose unheld pages are mapped nowhere any more. */
static void discard_unheld(struct vb_adoption *adoption)
{
    uint64_t limit = vb_segment_of(adoption->segments.last)->end;

    for (uint64_t start = adoption->berth.offset, end; vb_ledger_next_unheld(&start, limit, &end);
         start = end) {
        if (vb_leftovers_stand_alone())
            vb_arena_release(start, end - start);
        vb_ledger_mark_gone(start, end);
    }
    vb_list_remove(&adoptions.untidy, &adoption->untidy);
    close_if_empty(adoption);
}

/*
 * Looks through the whole address space for pages that were not where they were adopted. Only that
 * tells munmap(2) from mremap(2). It looks again before it frees any, since they may be on the
 * move.
 */
static void sweep(void)
{
    adoptions.sweep_credit = adoptions.sweep_work = 0;
    vb_list_each (node, &adoptions.untidy)
        vb_container_of(node, struct vb_adoption, untidy)->stuck = false;
    if (!vb_arena_is_still_open() || !sweep_mappings(vb_pins_suspect() != NULL) ||
        !sweep_mappings(true))
        return;
    vb_list_each (node, &adoptions.untidy) {
        struct vb_adoption *adoption = vb_container_of(node, struct vb_adoption, untidy);

        if (!adoption->stuck)
            discard_unheld(adoption);
    }
}

/* Sweeps are spaced so that the cost of a call does not grow with the number of mappings. */
static void ask_for_sweep(size_t length)
{
    adoptions.sweep_credit += SWEEP_WORK_PER_CALL * (1 + length / (64 * VB_KIB));
    if (FREE_SWEEP_WORK + adoptions.sweep_credit >=
        VB_MAX(adoptions.sweep_work, vb_ledger_mappings()))
        sweep();
}

const char *vb_adoption_over_budget(size_t length)
{
    if (!has_room(length) && (adoptions.leftovers || !vb_list_is_empty(&adoptions.untidy)))
        ask_for_sweep(0);
    return has_room(length) ? NULL : "adopted pages already use their share of vm.max_map_count";
}

/* In the child of a fork, glibc resets a thread's malloc arena before the child has its copy. */
static bool may_start_malloc_arena(uintptr_t address)
{
    uintptr_t first_word;
    struct iovec here = {&first_word, sizeof(first_word)};
    struct iovec there = {(void *)address, sizeof(first_word)};

    if (address % MALLOC_HEAP_ALIGNMENT != 0)
        return false;
    return syscall(SYS_process_vm_readv, getpid(), &here, 1L, &there, 1L, 0L) < 0 ||
           vb_round_down(first_word, vb_page_size()) == address;
}

/* The limit may have come after the arena, and a write beyond it would raise SIGXFSZ. */
static bool has_limit_on_file_size(void)
{
    struct rlimit limit;

    return !vb_arena_has_gaps() || getrlimit(RLIMIT_FSIZE, &limit) != 0 ||
           limit.rlim_cur != RLIM_INFINITY;
}

static const char *unsuitable(const struct vb_mapping *mapping)
{
    switch (mapping->backing) {
    case VB_BACKING_MAIN_STACK:
        return "its pages are part of a stack";
    case VB_BACKING_KERNEL:
        return "its pages belong to the kernel";
    case VB_BACKING_FILE:
        if (!vb_maps_arena(mapping) || !vb_leftovers_stand_alone())
            return "its pages are a private mapping of a file, or of hugetlb pages";
        break;
    case VB_BACKING_ANONYMOUS:
        break;
    }
    if (vb_arena_open() != 0 || !vb_arena_is_still_open())
        return "there is no shared memory to move it to";
    return has_limit_on_file_size() ? "there is a limit on the size of files (ulimit -f)" : NULL;
}

/* The hold comes first: once the pages have moved, nothing may fail. */
static const char *enter_and_move(const struct vb_mapping *mapping, struct vb_berth *berth)
{
    uint64_t end = berth->offset + berth->length;
    struct vb_adoption *adoption = vb_ledger_open(berth);

    if (!adoption)
        return "there is no memory to keep track of it";

    bool held = vb_ledger_hold(berth->offset, end);
    const char *obstacle =
        held ? vb_move_in(mapping, berth) : "there is no memory to keep track of it";

    if (obstacle) {
        if (held)
            vb_ledger_drop(berth->offset, end);
        vb_ledger_mark_gone(berth->offset, end);
        vb_ledger_close_if_empty(adoption);
        return obstacle;
    }
    vb_ledger_shorten(adoption, berth->length);
    adoption->berth = *berth;
    return NULL;
}

const char *vb_adopt(const struct vb_mapping *mapping, struct vb_mapping *part)
{
    struct vb_berth berth = {.home = part->start, .length = vb_mapping_length(part)};
    const char *obstacle = unsuitable(mapping);

    if (obstacle || (obstacle = vb_adoption_over_budget(berth.length)))
        return obstacle;
    if (may_start_malloc_arena(part->start)) {
        part->end = part->start + vb_page_size();
        return "its first page holds the state of malloc";
    }
    if (vb_arena_reserve(berth.length, &berth.offset) != 0)
        return "the offsets of shared memory are used up";
    if ((obstacle = enter_and_move(mapping, &berth)))
        return obstacle;
    part->end = part->start + berth.length;
    part->offset = berth.offset;
    return NULL;
}

bool vb_adoption_hold(const struct vb_mapping *part)
{
    return !vb_is_adopted(part) ||
           vb_ledger_hold(part->offset, part->offset + vb_mapping_length(part));
}

/* Goes on past `end` for as long as the mapping does, in case it has grown. */
static bool give_back_from_home(struct vb_maps *maps, const struct vb_adoption *adoption,
                                uint64_t start, uint64_t end)
{
    const struct vb_berth *berth = &adoption->berth;
    uint64_t limit;

    vb_ledger_next_unheld(&start, UINT64_MAX, &limit);
    for (uint64_t at = start, next; at < limit; at = next) {
        uintptr_t address = berth->home + (at - berth->offset);
        struct vb_mapping mapping;

        if (vb_maps_find(maps, address, &mapping) != 0 || mapping.start > address ||
            !mapping.shared || !vb_maps_arena(&mapping) ||
            mapping.offset + (address - mapping.start) != at)
            return at >= end;
        next = VB_MIN(limit, at + (mapping.end - address));
        if (!give_back(maps, &mapping, at, next, adoption))
            return false;
    }
    return true;
}

/* Returns whether all of the unheld pages between the two offsets have gone back. */
static bool give_back_unheld(const struct vb_adoption *adoption, uint64_t at, uint64_t limit)
{
    struct vb_maps maps;
    uint64_t end;

    if (!vb_ledger_next_unheld(&at, limit, &end))
        return true;

    bool going = vb_maps_open(&maps) == 0;

    for (; going && vb_ledger_next_unheld(&at, limit, &end); at = end) {
        /* With any neighbours that could not go earlier. */
        const struct vb_segment *last = vb_ledger_find(end - 1);

        at = vb_ledger_find(at)->start;
        end = last->end;
        going = can_afford_return(at, end) && give_back_from_home(&maps, adoption, at, end);
        if (going)
            vb_ledger_mark_gone(at, end);
    }
    vb_maps_close(&maps);
    return going;
}

void vb_adoption_drop(uint64_t offset, uint64_t length)
{
    struct vb_segment *segment = vb_ledger_find(offset);

    if (!segment)
        return;

    struct vb_adoption *adoption = segment->adoption;

    vb_ledger_drop(offset, offset + length);
    if (!vb_arena_is_still_open())
        return;
    if (!give_back_unheld(adoption, offset, offset + length) && !adoption->untidy.linked)
        vb_list_append(&adoptions.untidy, &adoption->untidy);
    close_if_empty(adoption);
    if (vb_list_is_empty(&adoptions.untidy))
        return;
    if (vb_ledger_has_holds())
        ask_for_sweep(length);
    else
        sweep();
}
