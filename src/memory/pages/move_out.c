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
    struct vb_mapping part;
    struct vb_maps *maps;
    struct vb_freeze freeze;
    struct vb_copier copier;
    unsigned advice;
    bool must_stay;
};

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

static bool catch_writes(const struct move *move)
{
    struct vb_data data = {0};
    int error;

    while ((error = vb_copier_next_data(&move->copier, &move->part, &data)) == 0) {
        if (vb_freeze_catch_writes(&move->freeze, address_of(&move->part, &data), data.length) != 0)
            return false;
    }
    return error == ENXIO;
}

static bool fill(const struct move *move, uintptr_t staging)
{
    const struct vb_mapping *part = &move->part;
    size_t length = vb_mapping_length(part);
    struct vb_data data = {0};
    int error;

    if (vb_sys_mprotect(staging, length, READ_WRITE) != 0)
        return false;
    while ((error = vb_copier_next_data(&move->copier, part, &data)) == 0) {
        if (!vb_copier_load(&move->copier, &data, staging + (data.offset - part->offset)))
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
static bool restore_from(struct move *move, uintptr_t staging, unsigned its_advice)
{
    const struct vb_mapping *part = &move->part;
    size_t length = vb_mapping_length(part);
    int error = vb_freeze_catch_holes(&move->freeze, part);

    move->must_stay = error == EBUSY; /* the program handles its page faults */
    if (error)
        return false;

    bool restored = catch_writes(move) && !(move->must_stay = vb_freeze_recheck(&move->freeze)) &&
                    fill(move, staging) && replace(move, part, staging);

    vb_freeze_let_go(&move->freeze, part);
    if (!restored) {
        vb_sys_madvise(staging, length, MADV_DONTNEED);
        return false;
    }
    vb_traits_advise(part->start, length, its_advice, move->advice);
    vb_arena_release(part->offset, length);
    return true;
}

static bool is_parked(const struct vb_mapping *part, const struct vb_berth *berth)
{
    return part->offset + vb_mapping_length(part) <= berth->offset + berth->length;
}

/* An mlockall(2) that we did not see has locked and filled the parked mapping too. */
static uintptr_t clear_parking(const struct vb_mapping *part, const struct vb_berth *berth)
{
    uintptr_t parked = berth->parking + (part->offset - berth->offset);

    syscall(SYS_munlock, parked, vb_mapping_length(part));
    vb_sys_madvise(parked, vb_mapping_length(part), MADV_DONTNEED);
    return parked;
}

/* For a mapping that mremap(2) has grown beyond what was parked. */
static bool restore_afresh(struct move *move)
{
    size_t length = vb_mapping_length(&move->part);
    uintptr_t staging = map_private(length, -1, 0);

    if (staging == VB_NO_ADDRESS)
        return false;

    bool restored = restore_from(move, staging, 0);

    vb_sys_munmap(staging, length);
    return restored;
}

static bool restore(struct move *move, const struct vb_berth *berth)
{
    return is_parked(&move->part, berth) ? restore_from(move, clear_parking(&move->part, berth),
                                                        berth->advice | VB_TRAIT_NOT_IN_CHILDREN)
                                         : restore_afresh(move);
}

/* Has the kernel copy each page as if it were written, and frees the arena's. */
static bool force_copies(const struct move *move)
{
    struct vb_data data = {0};
    int error;

    while ((error = vb_copier_next_data(&move->copier, &move->part, &data)) == 0) {
        if (vb_sys_madvise(address_of(&move->part, &data), data.length, MADV_POPULATE_WRITE) != 0)
            return false;
        vb_arena_release(data.offset, data.length);
    }
    return error == ENXIO;
}

/*
 * Needs no freeze: a write lands in the arena before the switch, or in a copy of it afterwards. A
 * read that began just before the switch lands in the arena, so then the mapping goes on using
 * that.
 */
static bool leave_over(struct move *move)
{
    const struct vb_mapping *part = &move->part;
    size_t length = vb_mapping_length(part);

    if (vb_sys_madvise(0, 0, MADV_POPULATE_WRITE) != 0 || vb_freeze_recheck(&move->freeze))
        return false;

    uintptr_t staging = map_private(length, move->copier.arena, part->offset);

    if (staging == VB_NO_ADDRESS)
        return false;
    if (vb_sys_mprotect(staging, length, part->protection | READ_WRITE) != 0 ||
        !vb_traits_advise(staging, length, 0, move->advice) || !is_unchanged(move, part) ||
        vb_sys_move(staging, part->start, length) != 0) {
        vb_sys_munmap(staging, length);
        return false;
    }

    bool stands_alone = !vb_freeze_recheck(&move->freeze) && force_copies(move);

    if ((part->protection & READ_WRITE) != READ_WRITE)
        vb_sys_mprotect(part->start, length, part->protection);
    return stands_alone;
}

static enum vb_move_result move_unlocked(struct move *move, const struct vb_berth *berth)
{
    struct vb_traits traits;

    /* The program may have changed them since the adoption. */
    if (!vb_traits_of_shared(move->part.start, &traits) || traits.unkeepable)
        return VB_MOVE_REFUSED;
    move->advice = traits.advice;
    if (!move->freeze.flaw && restore(move, berth))
        return VB_MOVE_RESTORED;
    return !move->must_stay && leave_over(move) ? VB_MOVE_LEFT_OVER : VB_MOVE_REFUSED;
}

enum vb_move_result vb_move_out(struct vb_maps *maps, const struct vb_mapping *mapping,
                                struct vb_mapping *part, const struct vb_berth *berth)
{
    size_t worth = vb_mapping_length(part);
    enum vb_move_result result = VB_MOVE_REFUSED;
    enum vb_locking locking;

    /* A short last step could not afford to look about. */
    if (worth > VB_MOVE_STEP + VB_MOVE_STEP / 2)
        *part = vb_mapping_clip(part, part->start, part->start + VB_MOVE_STEP);

    struct move move = {.part = *part, .maps = maps, .copier = vb_copier_for_loading()};

    if (vb_freeze_begin(&move.freeze, mapping, part, worth) != NULL)
        return result;
    if (is_unchanged(&move, part) && vb_traits_unlock(part, &locking)) {
        result = move_unlocked(&move, berth);
        vb_traits_lock(part, locking);
    }
    vb_freeze_end(&move.freeze);
    return result;
}

/* Leftovers do not show theirs, so they are taken to have what they had when they were adopted. */
static unsigned advice_of(const struct vb_mapping *mapping, unsigned otherwise)
{
    struct vb_traits traits;

    return mapping->shared && vb_traits_of_shared(mapping->start, &traits) ? traits.advice
                                                                           : otherwise;
}

/* Untouched memory that could take the place of a mapping. */
static uintptr_t map_like(const struct vb_mapping *mapping, unsigned advice)
{
    size_t length = vb_mapping_length(mapping);
    uintptr_t staging = map_private(length, -1, 0);

    if (staging != VB_NO_ADDRESS) {
        vb_traits_advise(staging, length, 0, advice);
        vb_traits_copy_numa_policy(mapping->start, staging, length);
    }
    return staging;
}

static bool fill_through_mapping(const struct vb_mapping *mapping, uintptr_t staging)
{
    size_t length = vb_mapping_length(mapping);

    return vb_sys_mprotect(mapping->start, length, PROT_READ) == 0 &&
           vb_sys_mprotect(staging, length, READ_WRITE) == 0 && vb_copy_touched(mapping, staging) &&
           vb_sys_mprotect(staging, length, mapping->protection) == 0;
}

static bool take_place(uintptr_t staging, const struct vb_mapping *part, bool is_ready)
{
    if (is_ready && vb_sys_move(staging, part->start, vb_mapping_length(part)) == 0)
        return true;
    vb_sys_munmap(staging, vb_mapping_length(part));
    return false;
}

bool vb_move_to_copy(const struct vb_mapping *mapping)
{
    struct move move = {.part = *mapping, .copier = vb_copier_for_loading()};
    bool has_file = mapping->shared && mapping->inode == vb_arena_inode();
    uintptr_t staging = map_like(mapping, advice_of(mapping, 0));

    return staging != VB_NO_ADDRESS &&
           take_place(staging, mapping,
                      has_file ? fill(&move, staging) : fill_through_mapping(mapping, staging));
}

bool vb_move_to_zeros(const struct vb_mapping *part, const struct vb_berth *berth)
{
    size_t length = vb_mapping_length(part);
    unsigned advice = advice_of(part, berth->advice);

    if (is_parked(part, berth) && !berth->was_leftover) {
        uintptr_t parked = clear_parking(part, berth);

        if (vb_sys_mprotect(parked, length, part->protection) == 0 &&
            vb_sys_move_pages(parked, part->start, length) == 0) {
            vb_traits_advise(part->start, length, berth->advice | VB_TRAIT_NOT_IN_CHILDREN, advice);
            return true;
        }
    }

    uintptr_t staging = map_like(part, advice);

    return staging != VB_NO_ADDRESS &&
           take_place(staging, part, vb_sys_mprotect(staging, length, part->protection) == 0);
}
