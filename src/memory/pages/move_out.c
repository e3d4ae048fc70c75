#include "memory/pages/move.h"

#include <errno.h>

#include "memory/arena.h"
#include "memory/pages/contents.h"
#include "memory/pages/freeze.h"
#include "memory/pages/sys.h"
#include "memory/pages/traits.h"

#define READ_WRITE (PROT_READ | PROT_WRITE)

/* It lives on the stack: no other memory may be written while the range is frozen. */
struct move {
    struct vb_mapping rest; /* what is still shared */
    struct vb_maps *maps;
    struct vb_freeze freeze;
    struct vb_copier copier;
    unsigned advice;
    bool program_handles_faults;
};

static bool leftover_reads_arena; /* under the lock of the pages */

bool vb_leftovers_stand_alone(void)
{
    return !leftover_reads_arena;
}

static uintptr_t address_of(const struct vb_mapping *part, const struct vb_data *data)
{
    return part->start + (data->offset - part->offset);
}

/* Other threads may unmap a range whose region is on its way out, and map something else there. */
static bool is_unchanged(const struct move *move, const struct vb_mapping *part)
{
    struct vb_mapping now;

    if (move->freeze.alone)
        return true;
    for (uintptr_t at = part->start; at < part->end; at = now.end) {
        if (vb_maps_find(move->maps, at, &now) != 0 || now.start > at || !now.shared ||
            now.device != part->device || now.inode != part->inode ||
            now.offset - now.start != part->offset - part->start ||
            now.protection != part->protection)
            return false;
    }
    return true;
}

/* Without access at first, or mlockall(MCL_FUTURE) would fill it. A descriptor of -1: anonymous. */
static uintptr_t map_private(size_t length, int fd, uint64_t offset)
{
    int flags = MAP_PRIVATE | MAP_NORESERVE | (fd < 0 ? MAP_ANONYMOUS : 0);
    uintptr_t mapping = vb_sys_mmap(0, length, PROT_NONE, flags, fd, offset);

    if (mapping != VB_NO_ADDRESS)
        syscall(SYS_munlock, mapping, length);
    return mapping;
}

static bool fill(const struct move *move, const struct vb_mapping *part, uintptr_t staging)
{
    size_t length = vb_mapping_length(part);
    struct vb_data data = {0};
    int error;

    if (vb_sys_mprotect(staging, length, READ_WRITE) != 0)
        return false;
    while ((error = vb_copier_next_data(&move->copier, part, &data)) == 0) {
        uintptr_t address = address_of(part, &data);

        if (vb_freeze_catch_writes(&move->freeze, address, data.length) != 0 ||
            !vb_copier_load(&move->copier, &data, staging + (address - part->start)))
            return false;
    }
    return error == ENXIO && vb_sys_mprotect(staging, length, part->protection) == 0;
}

/* The staging stays mapped, so that nothing else can take addresses that will be unmapped later. */
static bool replace(const struct move *move, const struct vb_mapping *part, uintptr_t staging)
{
    size_t length = vb_mapping_length(part);

    if (!is_unchanged(move, part))
        return false;
    if (vb_sys_move_pages(staging, part->start, length) == 0)
        return true;
    /* The kernel clears the way before it finds that it cannot commit the memory. */
    vb_sys_mmap(part->start, length, part->protection, MAP_SHARED | MAP_FIXED_NOREPLACE,
                move->copier.arena, part->offset);
    return false;
}

/* The advice is given at home, so that the parked mapping is not cut up. */
static bool restore_step(struct move *move, uintptr_t staging, unsigned its_advice)
{
    struct vb_mapping *rest = &move->rest;
    struct vb_mapping part = vb_mapping_clip(rest, rest->start, rest->start + VB_MOVE_STEP);
    int error = vb_freeze_catch_holes(&move->freeze, &part);

    move->program_handles_faults = error == EBUSY;
    if (error)
        return false;

    bool restored = fill(move, &part, staging) && replace(move, &part, staging);

    vb_freeze_let_go(&move->freeze, &part);
    if (!restored) {
        vb_sys_madvise(staging, vb_mapping_length(&part), MADV_DONTNEED);
        return false;
    }
    vb_traits_advise(part.start, vb_mapping_length(&part), its_advice, move->advice);
    vb_arena_release(part.offset, vb_mapping_length(&part));
    *rest = vb_mapping_clip(rest, part.end, rest->end);
    return true;
}

static bool restore_from(struct move *move, uintptr_t staging, unsigned its_advice)
{
    uintptr_t start = move->rest.start;
    bool going = true;

    while (going && move->rest.start < move->rest.end)
        going = restore_step(move, staging + (move->rest.start - start), its_advice);
    return going;
}

static bool restore_parked(struct move *move, const struct vb_berth *berth)
{
    size_t length = vb_mapping_length(&move->rest);
    uintptr_t parked = berth->parking + (move->rest.offset - berth->offset);

    /* An mlockall(2) since the adoption has locked and filled the parked mapping too. */
    syscall(SYS_munlock, parked, length);
    vb_sys_madvise(parked, length, MADV_DONTNEED);
    return restore_from(move, parked, berth->advice | VB_TRAIT_NOT_IN_CHILDREN);
}

/* For a mapping that mremap(2) has grown beyond what was parked. */
static bool restore_afresh(struct move *move)
{
    size_t length = vb_mapping_length(&move->rest);
    uintptr_t staging = map_private(length, -1, 0);

    if (staging == VB_NO_ADDRESS)
        return false;

    bool restored = restore_from(move, staging, 0);

    vb_sys_munmap(staging, length);
    return restored;
}

static bool restore(struct move *move, const struct vb_berth *berth)
{
    uint64_t end = move->rest.offset + vb_mapping_length(&move->rest);

    return end <= berth->offset + berth->length ? restore_parked(move, berth)
                                                : restore_afresh(move);
}

/* Has the kernel copy each page as if it were written, and frees the arena's. */
static bool force_copies(const struct move *move)
{
    struct vb_data data = {0};
    int error;

    while ((error = vb_copier_next_data(&move->copier, &move->rest, &data)) == 0) {
        if (vb_sys_madvise(address_of(&move->rest, &data), data.length, MADV_POPULATE_WRITE) != 0)
            return false;
        vb_arena_release(data.offset, data.length);
    }
    return error == ENXIO;
}

/* Needs no freeze: a write lands in the arena before the switch, or in a copy of it afterwards. */
static bool leave_over(const struct move *move)
{
    const struct vb_mapping *rest = &move->rest;
    size_t length = vb_mapping_length(rest);

    if (vb_sys_madvise(0, 0, MADV_POPULATE_WRITE) != 0)
        return false;

    uintptr_t staging = map_private(length, move->copier.arena, rest->offset);

    if (staging == VB_NO_ADDRESS)
        return false;
    if (vb_sys_mprotect(staging, length, rest->protection | READ_WRITE) != 0 ||
        !vb_traits_advise(staging, length, 0, move->advice) || !is_unchanged(move, rest) ||
        vb_sys_move(staging, rest->start, length) != 0) {
        vb_sys_munmap(staging, length);
        return false;
    }
    if (!force_copies(move))
        leftover_reads_arena = true;
    if ((rest->protection & READ_WRITE) != READ_WRITE)
        vb_sys_mprotect(rest->start, length, rest->protection);
    return true;
}

/* The program may have changed it since the adoption. False if it cannot be kept. */
static bool learn_advice(struct move *move, const struct vb_berth *berth)
{
    struct vb_traits traits;

    if (!vb_traits_of_shared(move->rest.start, &traits) || traits.unkeepable)
        return false;
    move->advice = traits.advice;
    if (vb_pages_are_kept_from_children() && !(berth->advice & VB_TRAIT_NOT_IN_CHILDREN))
        move->advice &= ~VB_TRAIT_NOT_IN_CHILDREN;
    return true;
}

static enum vb_move_result move_unlocked(struct move *move, const struct vb_berth *berth)
{
    if (!learn_advice(move, berth))
        return VB_MOVE_REFUSED;
    if (!move->freeze.flaw && restore(move, berth))
        return VB_MOVE_RESTORED;
    return !move->program_handles_faults && leave_over(move) ? VB_MOVE_LEFT_OVER : VB_MOVE_REFUSED;
}

enum vb_move_result vb_move_out(struct vb_maps *maps, const struct vb_mapping *mapping,
                                const struct vb_mapping *part, const struct vb_berth *berth)
{
    struct move move = {.rest = *part, .maps = maps, .copier = vb_copier_for_loading()};
    enum vb_move_result result = VB_MOVE_REFUSED;
    enum vb_locking locking;

    if (vb_freeze_begin(&move.freeze, mapping, part->start, part->end) != NULL)
        return result;
    if (is_unchanged(&move, part) && vb_traits_unlock(part, &locking)) {
        result = move_unlocked(&move, berth);
        vb_traits_lock(part, locking);
    }
    vb_freeze_end(&move.freeze);
    return result;
}

bool vb_move_to_copy(const struct vb_mapping *mapping)
{
    struct move move = {.freeze = {.alone = true, .faults = -1}, .copier = vb_copier_for_loading()};
    size_t length = vb_mapping_length(mapping);
    uintptr_t staging = map_private(length, -1, 0);
    struct vb_traits traits;

    if (staging == VB_NO_ADDRESS)
        return false;
    if (vb_traits_of_shared(mapping->start, &traits))
        vb_traits_advise(staging, length, 0, traits.advice);
    vb_traits_copy_numa_policy(mapping->start, staging, length);
    if (fill(&move, mapping, staging) && vb_sys_move(staging, mapping->start, length) == 0)
        return true;
    vb_sys_munmap(staging, length);
    return false;
}
