#include "memory/pages.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/fork.h"
#include "base/settings.h"
#include "memory/arena.h"
#include "memory/pages/adoption.h"
#include "memory/pages/children.h"
#include "memory/pages/files.h"
#include "memory/pages/validate.h"

/* Each run is a mapping in every peer that uses the region. */
#define MAX_RUNS 1024

static const char no_memory[] = "there is no memory to keep track of it";

struct share {
    struct vb_share public;
    struct vb_run *runs;
    uint32_t epoch;
    bool moved; /* whether it adopted any page itself */
};

/* A share has no gaps, so of the stretches that can be shared the longest is kept. */
struct search {
    struct share best;
    struct share current;
    const char *obstacle; /* the first */
};

static size_t length_of(const struct share *share)
{
    return share->public.end - share->public.start;
}

static void drop_runs(struct share *share)
{
    for (uint32_t i = 0; i < share->public.run_count; i++) {
        const struct vb_run *run = &share->runs[i];

        if (run->fd == VB_RUN_IN_ARENA)
            vb_adoption_drop(run->offset, run->length);
        else
            vb_file_drop(run->fd);
    }
    free(share->runs);
    *share = (struct share){0};
}

/* The array doubles, so its size follows from the count. */
static const char *make_room_for_run(struct share *share)
{
    size_t count = share->public.run_count;

    if (count == MAX_RUNS)
        return "it spans more than 1024 mappings";
    if (count != 0 && !vb_is_power_of_two(count))
        return NULL;

    struct vb_run *runs = realloc(share->runs, VB_MAX(1, 2 * count) * sizeof(*runs));

    if (!runs)
        return no_memory;
    share->public.runs = share->runs = runs;
    return NULL;
}

static const char *hold(const struct vb_mapping *mapping, struct vb_mapping *part, int *fd)
{
    *fd = VB_RUN_IN_ARENA;
    if (!mapping->shared)
        return vb_adopt(mapping, part);
    if (vb_maps_arena(mapping))
        return vb_adoption_hold(part) ? NULL : no_memory;
    return vb_file_hold(mapping, part, fd);
}

/* May move the end of `part` down to what it has dealt with. */
static const char *add_run(struct share *share, const struct vb_mapping *mapping,
                           struct vb_mapping *part)
{
    const char *obstacle = make_room_for_run(share);
    int fd;

    if (obstacle || (obstacle = hold(mapping, part, &fd)))
        return obstacle;
    if (share->public.run_count == 0)
        share->public.start = part->start;
    share->public.end = part->end;
    share->moved |= !mapping->shared;
    share->runs[share->public.run_count++] = (struct vb_run){
        .offset = part->offset,
        .length = vb_mapping_length(part),
        .device = fd == VB_RUN_IN_ARENA ? 0 : part->device,
        .inode = fd == VB_RUN_IN_ARENA ? 0 : part->inode,
        .fd = fd,
    };
    return NULL;
}

static void end_stretch(struct search *search, const char *obstacle)
{
    if (length_of(&search->current) > length_of(&search->best)) {
        drop_runs(&search->best);
        search->best = search->current;
        search->current = (struct share){0};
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
        const char *obstacle = add_run(&search->current, &mapping, &part);

        if (obstacle)
            end_stretch(search, obstacle);
        /* Either may have set off a sweep, and that may have given back what lies ahead. */
        if (obstacle || !mapping.shared)
            vb_maps_refresh(&maps);
        at = part.end;
    }
    vb_maps_close(&maps);
    end_stretch(search, error ? "its mappings cannot be read from /proc" : NULL);
}

static void describe(const struct search *search, char why[VB_SENTENCE_MAX])
{
    const struct share *best = &search->best;

    if (length_of(best) == 0) {
        snprintf(why, VB_SENTENCE_MAX, "%s", search->obstacle);
        return;
    }
    snprintf(why, VB_SENTENCE_MAX, "%zu bytes at 0x%" PRIxPTR " %s", length_of(best),
             best->public.start, best->moved ? "were adopted" : "are shared memory already");
    if (search->obstacle)
        vb_append(why, VB_SENTENCE_MAX, ", and for the rest %s", search->obstacle);
}

static struct vb_share *share_pages(uintptr_t start, uintptr_t end, char why[VB_SENTENCE_MAX])
{
    struct share *share = malloc(sizeof(*share));
    struct search search = {.obstacle = share ? NULL : no_memory};

    vb_pages_lock();
    /* Where looking is slow, a flood of regions that cannot be adopted must not pay for it. */
    if (share && vb_maps_are_slow())
        search.obstacle = vb_adoption_over_budget(end - start);
    if (share && !search.obstacle)
        search_range(&search, start, end);
    vb_pages_unlock();
    describe(&search, why);
    if (!share || length_of(&search.best) == 0) {
        free(share);
        return NULL;
    }
    *share = search.best;
    share->epoch = vb_epoch;
    return &share->public;
}

/* A mapping that another thread is moving can look like a hole, so a refusal is checked again. */
static int validate(uintptr_t address, size_t length, bool writable, char why[VB_SENTENCE_MAX])
{
    if (vb_range_validate(address, length, writable, why) == 0)
        return 0;
    vb_pages_lock();

    int error = vb_range_validate(address, length, writable, why);

    vb_pages_unlock();
    return error;
}

int vb_pages_acquire(uintptr_t address, size_t length, bool writable, struct vb_share **share,
                     char why[VB_SENTENCE_MAX])
{
    int saved_errno = errno;
    int error = validate(address, length, writable, why);
    uintptr_t start = vb_round_up(address, vb_page_size());
    uintptr_t end = vb_round_down(address + length, vb_page_size());

    *share = NULL;
    if (error)
        return error;
    if (vb_settings()->route != VB_ROUTE_MAPPED)
        snprintf(why, VB_SENTENCE_MAX, "VERBATIM_ROUTE rules out the mapped route");
    else if (length == 0 || start >= end)
        snprintf(why, VB_SENTENCE_MAX, "it holds no whole page");
    else
        *share = share_pages(start, end, why);
    errno = saved_errno;
    return 0;
}

void vb_pages_release(struct vb_share *released)
{
    if (!released)
        return;

    struct share *share = vb_container_of(released, struct share, public);
    int saved_errno = errno;

    if (share->epoch == vb_epoch) {
        vb_pages_lock();
        drop_runs(share);
        vb_pages_unlock();
    }
    free(share->runs);
    free(share);
    errno = saved_errno;
}
