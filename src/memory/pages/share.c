#include "memory/pages/share.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/fork.h"
#include "base/settings.h"
#include "memory/arena.h"
#include "memory/heap.h"
#include "memory/pages/adoption.h"
#include "memory/pages/children.h"
#include "memory/pages/extents.h"
#include "memory/pages/files.h"
#include "memory/pages/lock.h"
#include "memory/pages/pins.h"
#include "memory/pages/validate.h"

/* Each run is a mapping in every peer that uses the region. */
#define MAX_RUNS 1024

static const char no_memory[] = "there is no memory to keep track of it";

_Static_assert(MAX_RUNS * sizeof(struct vb_run) <= VB_HEAP_LARGEST, "the runs fit the heap");

/* On malloc's heap, so that a child can tell it for its parent's. */
struct acquisition {
    struct vb_holding holding;
    uint32_t epoch;
};

/* A share has no gaps, so of the stretches that can be shared the longest is kept. */
struct search {
    struct vb_holding best;
    struct vb_holding current;
    const char *obstacle; /* the first */
    bool is_left_alone;
};

static size_t length_of(const struct vb_holding *holding)
{
    return holding->share.end - holding->share.start;
}

/* The array doubles, so its size follows from the count. */
static size_t size_of_runs(size_t count)
{
    return sizeof(struct vb_run) << vb_log2_ceil(count);
}

static void drop_runs(struct vb_holding *holding)
{
    struct vb_holding dropped = *holding;

    *holding = (struct vb_holding){0};
    for (uint32_t i = 0; i < dropped.share.run_count; i++) {
        const struct vb_run *run = &dropped.share.runs[i];

        if (run->fd == VB_RUN_IN_ARENA)
            vb_adoption_drop(dropped.arena, run->offset, run->length);
        else
            vb_file_drop(run->fd);
    }
    vb_heap_give((void *)dropped.share.runs, size_of_runs(dropped.share.run_count));
}

/* Gives an array with room for one more run: the share's own, or a new one. NULL without memory. */
static struct vb_run *room_for_run(const struct vb_share *share)
{
    size_t count = share->run_count;

    return count && !vb_is_power_of_two(count) ? (struct vb_run *)share->runs
                                               : vb_heap_take(size_of_runs(count + 1));
}

static void append_run(struct vb_share *share, struct vb_run *runs, struct vb_run run)
{
    if (share->runs && runs != share->runs) {
        memcpy(runs, share->runs, share->run_count * sizeof(run));
        vb_heap_give((void *)share->runs, size_of_runs(share->run_count));
    }
    runs[share->run_count++] = run;
    share->runs = runs;
}

/* Any thread that polls or posts may do the device's work there, whatever the user promised. */
static bool is_in_several_regions(const struct vb_mapping *part)
{
    const struct vb_list *owner = NULL;

    vb_intervals_each (addresses, &vb_pinned, part->start, part->end) {
        if (owner && owner != vb_extent_of(addresses)->owner)
            return true;
        owner = vb_extent_of(addresses)->owner;
    }
    return false;
}

static const char *hold(const struct vb_mapping *mapping, struct vb_mapping *part,
                        bool is_left_alone, int *fd)
{
    *fd = VB_RUN_IN_ARENA;
    if (!mapping->shared)
        return vb_adopt(mapping, part, is_left_alone && !is_in_several_regions(part));
    if (vb_maps_arena(mapping))
        return vb_adoption_hold(part) ? NULL : no_memory;
    if (vb_adoption_of(mapping))
        return "its pages were adopted before the device was last closed, and could not go back";
    return vb_file_hold(mapping, part, fd);
}

/* May move the end of `part` down to what it has dealt with. */
static const char *add_run(struct search *search, const struct vb_mapping *mapping,
                           struct vb_mapping *part)
{
    struct vb_holding *holding = &search->current;
    struct vb_share *share = &holding->share;

    if (share->run_count == MAX_RUNS)
        return "it spans more than 1024 mappings";

    struct vb_run *runs = room_for_run(share);
    int fd;
    const char *obstacle = runs ? hold(mapping, part, search->is_left_alone, &fd) : no_memory;

    if (obstacle) {
        if (runs != share->runs)
            vb_heap_give(runs, size_of_runs(share->run_count + 1));
        return obstacle;
    }
    if (share->run_count == 0)
        share->start = part->start;
    share->end = part->end;
    holding->moved |= !mapping->shared;
    holding->arena = vb_arena_inode();
    append_run(share, runs,
               (struct vb_run){
                   .offset = part->offset,
                   .length = vb_mapping_length(part),
                   .device = fd == VB_RUN_IN_ARENA ? 0 : part->device,
                   .inode = fd == VB_RUN_IN_ARENA ? 0 : part->inode,
                   .fd = fd,
               });
    return NULL;
}

static void end_stretch(struct search *search, const char *obstacle)
{
    if (length_of(&search->current) > length_of(&search->best)) {
        drop_runs(&search->best);
        search->best = search->current;
        search->current = (struct vb_holding){0};
    }
    drop_runs(&search->current);
    if (!search->obstacle)
        search->obstacle = obstacle;
}

static bool can_improve(const struct search *search, size_t remaining)
{
    return remaining && length_of(&search->current) + remaining > length_of(&search->best);
}

static void search_range(struct search *search, uintptr_t at, uintptr_t end)
{
    struct vb_maps maps;
    struct vb_mapping mapping;
    int error = vb_maps_open(&maps);

    while (!error && can_improve(search, end - at)) {
        error = vb_maps_find(&maps, at, &mapping);
        if (error || mapping.start > at) {
            error = EFAULT;
            break;
        }

        struct vb_mapping part = vb_mapping_clip(&mapping, at, end);
        const char *obstacle = add_run(search, &mapping, &part);

        if (obstacle)
            end_stretch(search, obstacle);
        /* A sweep or another thread may change what lies ahead. */
        if (obstacle || !mapping.shared) {
            vb_pages_yield();
            vb_maps_refresh(&maps);
        }
        at = part.end;
    }
    vb_maps_close(&maps);
    end_stretch(search, error ? "its mappings cannot be read from /proc" : NULL);
}

static void describe(const struct search *search, char why[VB_SENTENCE_MAX])
{
    const struct vb_holding *best = &search->best;

    if (length_of(best) == 0) {
        snprintf(why, VB_SENTENCE_MAX, "%s", search->obstacle);
        return;
    }
    snprintf(why, VB_SENTENCE_MAX, "%zu bytes at 0x%" PRIxPTR " %s", length_of(best),
             best->share.start, best->moved ? "were adopted" : "are shared memory already");
    if (search->obstacle)
        vb_append(why, VB_SENTENCE_MAX, ", and for the rest %s", search->obstacle);
}

static void share_pages(struct vb_holding *holding, uintptr_t start, uintptr_t end,
                        enum vb_occasion occasion, char *why)
{
    /* Where looking is slow, a flood of regions that cannot be adopted must not pay for it. */
    struct search search = {
        .obstacle = vb_maps_are_slow() ? vb_adoption_over_budget(end - start) : NULL,
        .is_left_alone = occasion == VB_AT_REGISTRATION && vb_settings()->shares_always,
    };

    if (!search.obstacle)
        search_range(&search, start, end);
    describe(&search, why);
    *holding = search.best;
    vb_pages_settle_descriptors();
}

void vb_holding_take(struct vb_holding *holding, uintptr_t address, size_t length,
                     enum vb_occasion occasion, char why[VB_SENTENCE_MAX])
{
    uintptr_t start = vb_round_up(address, vb_page_size());
    uintptr_t end = vb_round_down(address + length, vb_page_size());

    if (vb_settings()->route != VB_ROUTE_MAPPED)
        snprintf(why, VB_SENTENCE_MAX, "VERBATIM_ROUTE rules out the mapped route");
    else if (length == 0 || start >= end)
        snprintf(why, VB_SENTENCE_MAX, "it holds no whole page");
    else
        share_pages(holding, start, end, occasion, why);
}

void vb_holding_drop(struct vb_holding *holding)
{
    if (!holding->share.run_count)
        return;
    drop_runs(holding);
    vb_pages_settle_descriptors();
}

int vb_pages_validate(uintptr_t address, size_t length, bool writable, struct vb_interval *inodes,
                      char why[VB_SENTENCE_MAX])
{
    /* Before the lock is taken, since reading settings and looking for a GPU may wait for malloc.
     */
    vb_settings();
    vb_pins_look_for_gpu();
    if (vb_range_inspect(address, length, writable, inodes, why) == 0)
        return 0;
    /* A mapping that another thread is moving can look like a hole. */
    vb_pages_lock();

    int error = vb_range_inspect(address, length, writable, inodes, why);

    vb_pages_unlock();
    return error;
}

int vb_pages_acquire(uintptr_t address, size_t length, bool writable, struct vb_share **share,
                     char why[VB_SENTENCE_MAX])
{
    int saved_errno = errno;
    int error = vb_pages_validate(address, length, writable, &(struct vb_interval){0}, why);
    struct acquisition *made = error ? NULL : malloc(sizeof(*made));
    struct vb_holding holding = {0};

    *share = NULL;
    if (error)
        return error;
    snprintf(why, VB_SENTENCE_MAX, "%s", no_memory);
    if (made) {
        vb_pages_lock();
        vb_holding_take(&holding, address, length, VB_AT_REGISTRATION, why);
        vb_pages_unlock();
    }
    if (holding.share.run_count) {
        *made = (struct acquisition){holding, vb_epoch};
        *share = &made->holding.share;
    } else {
        free(made);
    }
    errno = saved_errno;
    return 0;
}

void vb_pages_release(struct vb_share *released)
{
    if (!released)
        return;

    struct acquisition *acquisition = vb_container_of(released, struct acquisition, holding.share);
    int saved_errno = errno;

    if (acquisition->epoch == vb_epoch) {
        vb_pins_look_for_gpu();
        vb_pages_lock();
        vb_holding_drop(&acquisition->holding);
        vb_pages_unlock();
    }
    free(acquisition);
    errno = saved_errno;
}
