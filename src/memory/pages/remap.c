/* mremap(2), which takes pinned pages along, and knows nothing of mappings that adoption has cut.
 */
#include <errno.h>

#include "memory/hooks.h"
#include "memory/pages/adoption.h"
#include "memory/pages/lock.h"
#include "memory/pages/orphans.h"
#include "memory/pages/sys.h"
#include "memory/pages/umem.h"

#define KNOWN_FLAGS (MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP)
#define TO_THERE (MREMAP_MAYMOVE | MREMAP_FIXED)

static uintptr_t remap_whole(const struct vb_remap *remap)
{
    return vb_sys_mremap(remap->from, remap->length, remap->new_length, remap->flags, remap->to);
}

static uintptr_t fail(int error)
{
    errno = error;
    return VB_NO_ADDRESS;
}

/* The kernel refuses the others before it has changed anything. */
static bool is_well_formed(const struct vb_remap *remap)
{
    bool has_target = remap->flags & (MREMAP_FIXED | MREMAP_DONTUNMAP);

    if ((remap->flags & ~KNOWN_FLAGS) || remap->from % vb_page_size() || !remap->new_length ||
        remap->from + remap->length < remap->from ||
        (has_target && (!(remap->flags & MREMAP_MAYMOVE) || remap->to % vb_page_size())) ||
        ((remap->flags & MREMAP_DONTUNMAP) && remap->length != remap->new_length))
        return false;
    if ((remap->flags & MREMAP_FIXED) && remap->from + remap->length > remap->to &&
        remap->to + remap->new_length > remap->from)
        return false;
    return vb_sys_is_mapped(remap->from, vb_page_size());
}

/*
 * Whether a range is what the program takes for one anonymous mapping, but is not. Gives the last
 * piece.
 */
static bool is_in_pieces(struct vb_maps *maps, uintptr_t start, uintptr_t end,
                         struct vb_mapping *last)
{
    int protection = -1;
    bool is_plain = true;

    for (uintptr_t at = start; at < end; at = last->end) {
        if (vb_maps_find(maps, at, last) != 0 || last->start > at ||
            (protection >= 0 && last->protection != protection) ||
            (last->backing != VB_BACKING_ANONYMOUS && !vb_adoption_of(last)))
            return false;
        is_plain &= at == start && !vb_adoption_of(last);
        protection = last->protection;
        *last = vb_mapping_clip(last, at, end);
    }
    return !is_plain;
}

static bool map_growth(uintptr_t at, size_t length, int protection, int placing)
{
    return vb_sys_mmap(at, length, protection, MAP_PRIVATE | MAP_ANONYMOUS | placing, -1, 0) == at;
}

static bool grow_in_place(const struct vb_mapping *last, size_t growth)
{
    size_t length = vb_mapping_length(last);

    return vb_adoption_of(last)
               ? map_growth(last->end, growth, last->protection, MAP_FIXED_NOREPLACE)
               : vb_sys_mremap(last->start, length, length + growth, 0, 0) == last->start;
}

static bool move_piece(const struct vb_mapping *piece, uintptr_t to, size_t growth, int flags)
{
    const struct vb_adoption *adoption = vb_adoption_of(piece);
    size_t length = vb_mapping_length(piece);

    if (!adoption)
        return vb_sys_mremap(piece->start, length, length + growth, TO_THERE | flags, to) == to;
    if (growth && !map_growth(to + length, growth, piece->protection, MAP_FIXED))
        return false;
    if (!(flags & MREMAP_DONTUNMAP))
        return vb_sys_move(piece->start, to, length) == 0;
    return vb_sys_mremap(piece->start, piece->shared ? 0 : length, length,
                         TO_THERE | (piece->shared ? 0 : flags), to) == to &&
           vb_move_to_zeros(piece, &adoption->berth);
}

/* Gives how many bytes it moved. */
static size_t move_pieces(struct vb_maps *maps, const struct vb_remap *remap)
{
    uintptr_t end = remap->from + remap->length;
    uintptr_t at = remap->from;
    struct vb_mapping piece;

    for (; at < end && vb_maps_find(maps, at, &piece) == 0; at = piece.end) {
        piece = vb_mapping_clip(&piece, at, end);
        if (!move_piece(&piece, remap->to + (at - remap->from),
                        piece.end == end ? remap->new_length - remap->length : 0,
                        remap->flags & MREMAP_DONTUNMAP))
            break;
    }
    return at - remap->from;
}

static uintptr_t remap_in_pieces(struct vb_maps *maps, struct vb_remap remap,
                                 const struct vb_mapping *last)
{
    bool must_move = remap.flags & (MREMAP_FIXED | MREMAP_DONTUNMAP);

    if (!must_move && grow_in_place(last, remap.new_length - remap.length))
        return remap.from;
    if (!(remap.flags & MREMAP_MAYMOVE))
        return fail(ENOMEM);
    if (!(remap.flags & MREMAP_FIXED))
        remap.to = vb_sys_reserve(0, remap.new_length);
    if (remap.to == VB_NO_ADDRESS)
        return VB_NO_ADDRESS;

    size_t moved = move_pieces(maps, &remap);

    if (moved == remap.length)
        return remap.to;
    if (move_pieces(maps, &(struct vb_remap){remap.to, moved, moved, 0, remap.from}) == moved)
        vb_sys_munmap(remap.to, remap.new_length);
    return fail(ENOMEM);
}

static uintptr_t move_or_grow(const struct vb_remap *remap)
{
    struct vb_maps maps;
    struct vb_mapping last;
    uintptr_t result = vb_maps_open(&maps) == 0 &&
                               is_in_pieces(&maps, remap->from, remap->from + remap->length, &last)
                           ? remap_in_pieces(&maps, *remap, &last)
                           : remap_whole(remap);
    int error = errno;

    vb_maps_close(&maps);
    errno = error;
    return result;
}

static uintptr_t follow(const struct vb_remap *remap)
{
    uintptr_t end = remap->from + remap->length;
    uintptr_t result = fail(ENOMEM);

    vb_umems_suspend(remap->from, end, "mremap");
    if (vb_extents_cut(&vb_pinned, remap->from, end) &&
        vb_extents_cut(&vb_adopted, remap->from, end))
        result = move_or_grow(remap);
    if (result != VB_NO_ADDRESS && result != remap->from) {
        vb_extents_move(&vb_pinned, remap->from, end, result);
        vb_extents_move(&vb_adopted, remap->from, end, result);
    }
    vb_umems_resume();
    return result;
}

/* Holds the lock. */
static uintptr_t remap_pages(struct vb_remap remap)
{
    if (!is_well_formed(&remap))
        return remap_whole(&remap);
    /* It asks for a second mapping, which private memory cannot have. */
    if (!remap.length && vb_intervals_first(&vb_adopted, remap.from, remap.from + 1))
        return fail(EINVAL);
    if (remap.new_length < remap.length) {
        vb_pages_part(remap.from + remap.new_length, remap.from + remap.length, VB_UNMAPPING,
                      "mremap");
        if (syscall(SYS_munmap, remap.from + remap.new_length, remap.length - remap.new_length) !=
            0)
            return VB_NO_ADDRESS;
        remap.length = remap.new_length;
    }
    /* Last, so that no orphan is put in a hole of the target afterwards. */
    if (remap.flags & MREMAP_FIXED)
        vb_pages_part(remap.to, remap.to + remap.new_length, VB_UNMAPPING, "mremap");
    if (remap.length == remap.new_length && !(remap.flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)))
        return remap.from;
    return remap.length ? follow(&remap) : remap_whole(&remap);
}

uintptr_t vb_pages_remap(const struct vb_remap *remap)
{
    int error = errno;

    vb_pages_lock();

    uintptr_t result = remap_pages(*remap);

    if (result == VB_NO_ADDRESS)
        error = errno;
    vb_pages_unlock();
    errno = error;
    return result;
}
