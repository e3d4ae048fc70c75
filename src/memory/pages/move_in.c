#include "memory/pages/move.h"

#include <errno.h>

#include "memory/arena.h"
#include "memory/pages/contents.h"
#include "memory/pages/freeze.h"
#include "memory/pages/lock.h"
#include "memory/pages/sys.h"
#include "memory/pages/traits.h"

#define HUGE_PAGE (2 * VB_MIB)
/* More than a move ever adds, with what mremap(2) wants to spare. */
#define SPARE_MAPPINGS 16

static const char no_resources[] =
    "there are not enough memory, mappings or descriptors to move it";

/* It lives on the stack: while the range is empty, no other memory can be trusted. */
struct move {
    const struct vb_mapping *mapping;
    struct vb_mapping whole;
    struct vb_freeze freeze;
    struct vb_copier copier;
    uint64_t offset;
    uintptr_t parking;
    uintptr_t staging; /* the new mapping, until it takes the place of the old */
    unsigned advice;
    size_t moved;
};

/* Undoing a step needs mappings too, so none may start close to vm.max_map_count. */
static bool has_spare_mappings(void)
{
    size_t page_size = vb_page_size();
    uintptr_t probe = vb_sys_reserve(0, SPARE_MAPPINGS * page_size);
    bool spare = probe != VB_NO_ADDRESS;

    for (size_t page = 1; spare && page < SPARE_MAPPINGS; page += 2)
        spare = vb_sys_mprotect(probe + page * page_size, page_size, PROT_READ) == 0;
    if (probe != VB_NO_ADDRESS)
        vb_sys_munmap(probe, SPARE_MAPPINGS * page_size);
    return spare;
}

/* It only fails if other threads have just used up the spare mappings. To give up loses data. */
static void put_back(uintptr_t from, const struct vb_mapping *part)
{
    while (vb_sys_move(from, part->start, vb_mapping_length(part)) != 0)
        syscall(SYS_sched_yield);
}

/*
 * With no userfaultfd, another process that read the empty part would get zeros. Its copy had
 * better fail, and be tried again.
 */
static void set_hidden(const struct move *move, const struct vb_mapping *part, uintptr_t at,
                       bool hidden)
{
    if (move->freeze.faults < 0)
        vb_sys_mprotect(at, vb_mapping_length(part), hidden ? PROT_NONE : part->protection);
}

/* On success the part is empty, and whoever touches it waits until it is let go. */
static const char *take_away(struct move *move, const struct vb_mapping *part, uintptr_t to)
{
    int error = vb_freeze_catch_absent(&move->freeze, part);

    if (error == EBUSY)
        return "the program handles its page faults with userfaultfd";
    if (error)
        return "the program has other threads, and userfaultfd cannot hold them off here";
    set_hidden(move, part, part->start, true);
    if (vb_sys_move_pages(part->start, to, vb_mapping_length(part)) == 0) {
        set_hidden(move, part, to, false);
        return NULL;
    }
    error = errno;
    set_hidden(move, part, part->start, false);
    vb_freeze_let_go(&move->freeze, part);
    if (error == EPERM)
        return "its mapping is sealed";
    return error == EINVAL ? "this kernel cannot move its pages (MREMAP_DONTUNMAP)" : no_resources;
}

/* A page that visits the window leaves an empty mapping of its kind behind. */
static const char *leave_sample(struct move *move, uintptr_t window)
{
    uintptr_t start = move->whole.start;
    struct vb_mapping page = vb_mapping_clip(&move->whole, start, start + move->copier.page_size);
    const char *obstacle = take_away(move, &page, window);

    if (obstacle)
        return obstacle;
    if (vb_sys_move_pages(window, start, move->copier.page_size) != 0) {
        put_back(window, &page);
        obstacle = no_resources;
    }
    vb_freeze_let_go(&move->freeze, &page);
    return obstacle;
}

static const char *learn_advice(struct move *move)
{
    uintptr_t window = vb_traits_open_window();
    struct vb_traits traits = {0};

    if (window == VB_NO_ADDRESS)
        return no_resources;

    const char *obstacle = leave_sample(move, window);

    if (!obstacle && !vb_traits_read(window, &traits))
        obstacle = "/proc does not show the properties of its mapping";
    if (!obstacle && traits.unkeepable)
        obstacle = "its mapping has a property that shared memory would lose, such as "
                   "MADV_WIPEONFORK or a protection key";
    vb_traits_close_window(window);
    move->advice = traits.advice;
    return obstacle;
}

/* At the same place within a huge page as its home, so that huge pages survive the way back. */
static uintptr_t reserve_parking(uintptr_t home, size_t length)
{
    size_t slack = length >= HUGE_PAGE ? HUGE_PAGE : 0;
    uintptr_t area = vb_sys_reserve(0, length + slack);

    if (area == VB_NO_ADDRESS || !slack)
        return area;

    size_t lead = (home - area) % HUGE_PAGE;

    vb_sys_munmap(area, lead);
    vb_sys_munmap(area + lead + length, slack - lead);
    return area + lead;
}

static uintptr_t map_staging(const struct move *move)
{
    size_t length = vb_mapping_length(&move->whole);
    /* Without access at first, or mlockall(MCL_FUTURE) would fill it. */
    uintptr_t staging =
        vb_sys_mmap(0, length, PROT_NONE, MAP_SHARED, move->copier.arena, move->offset);

    if (staging == VB_NO_ADDRESS)
        return staging;
    syscall(SYS_munlock, staging, length);
    if (vb_sys_mprotect(staging, length, move->whole.protection) == 0 &&
        vb_traits_advise(staging, length, 0, move->advice) &&
        vb_traits_copy_numa_policy(move->whole.start, staging, length))
        return staging;
    vb_sys_munmap(staging, length);
    return VB_NO_ADDRESS;
}

/* Fills the staging from pages that have been taken away, and puts it in their place. */
static const char *replace(struct move *move, const struct vb_mapping *part, uintptr_t parked)
{
    size_t length = vb_mapping_length(part);
    struct vb_mapping view = {
        .start = move->staging + move->moved,
        .end = move->staging + move->moved + length,
        .offset = move->offset + move->moved,
    };
    const char *obstacle = vb_freeze_recheck(&move->freeze);

    if (!obstacle && vb_copier_store(&move->copier, parked, &view) &&
        vb_sys_move(view.start, part->start, length) == 0)
        return NULL;
    if (vb_sys_move_pages(parked, part->start, length) != 0)
        put_back(parked, part);
    vb_arena_release(view.offset, length);
    return obstacle ? obstacle : "its pages could not be copied to shared memory";
}

static const char *prepare(struct move *move)
{
    size_t length = vb_mapping_length(&move->whole);

    if (!has_spare_mappings())
        return no_resources;
    /* A mapping that never had a page would forget its place while it is parked. */
    vb_sys_madvise(move->whole.start, move->copier.page_size, MADV_POPULATE_WRITE);

    const char *obstacle = learn_advice(move);

    if (obstacle)
        return obstacle;
    move->parking = reserve_parking(move->whole.start, length);
    if (move->parking != VB_NO_ADDRESS)
        move->staging = map_staging(move);
    return move->staging == VB_NO_ADDRESS ? no_resources : NULL;
}

static const char *move_part(struct move *move, const struct vb_mapping *part)
{
    size_t length = vb_mapping_length(part);
    const char *obstacle = move->moved ? NULL : prepare(move);
    uintptr_t parked = move->parking + move->moved;

    if (obstacle || (obstacle = take_away(move, part, parked)))
        return obstacle;
    obstacle = replace(move, part, parked);
    vb_freeze_let_go(&move->freeze, part);
    if (obstacle)
        return obstacle;
    vb_sys_madvise(parked, length, MADV_DONTNEED);
    vb_sys_madvise(parked, length, MADV_DONTFORK);
    move->moved += length;
    return NULL;
}

/* Each step has a freeze of its own, so that the device and the program go on in between. */
static const char *take_step(struct move *move)
{
    uintptr_t start = move->whole.start + move->moved;
    struct vb_mapping part =
        vb_mapping_clip(&move->whole, start, vb_round_down(start + VB_MOVE_STEP, HUGE_PAGE));
    const char *obstacle =
        vb_freeze_begin(&move->freeze, move->mapping, &part, vb_mapping_length(&move->whole));
    enum vb_locking locking;

    if (obstacle)
        return obstacle;
    if (move->freeze.flaw) {
        obstacle = move->freeze.flaw;
    } else if (vb_traits_unlock(&part, &locking)) {
        obstacle = move_part(move, &part);
        vb_traits_lock(&part, locking);
    } else {
        obstacle = "it is locked in memory, and could not be locked again (ulimit -l)";
    }
    vb_freeze_end(&move->freeze);
    return obstacle;
}

/* Not after every step, since each stop makes a run, and a region can have only so many. */
static bool should_stop(const struct move *move)
{
    return move->moved >= VB_MAX(VB_MOVE_STEP, vb_mapping_length(&move->whole) / 128) &&
           vb_pages_are_urgent();
}

const char *vb_move_in(const struct vb_mapping *mapping, struct vb_berth *berth, bool is_left_alone)
{
    struct move move = {
        .freeze.is_left_alone = is_left_alone,
        .mapping = mapping,
        .whole = vb_mapping_clip(mapping, berth->home, berth->home + berth->length),
        .offset = berth->offset,
        .parking = VB_NO_ADDRESS,
        .staging = VB_NO_ADDRESS,
    };
    const char *obstacle = NULL;

    if (!vb_copier_open_for_storing(&move.copier))
        return "/proc does not show which of its pages are swapped out";
    while (!obstacle && move.moved < berth->length && !should_stop(&move))
        obstacle = take_step(&move);
    vb_copier_close(&move.copier);
    if (move.parking != VB_NO_ADDRESS)
        vb_sys_munmap(move.parking + move.moved, berth->length - move.moved);
    if (move.staging != VB_NO_ADDRESS)
        vb_sys_munmap(move.staging + move.moved, berth->length - move.moved);
    berth->length = move.moved;
    berth->parking = move.parking;
    berth->advice = move.advice;
    return move.moved ? NULL : obstacle;
}
