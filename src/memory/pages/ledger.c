#include "memory/pages/ledger.h"

#include <search.h>
#include <stdlib.h>

/* What vb_arena_reserve() leaves unused after each range. */
#define GAP (64 * VB_GIB)

static struct ledger {
    void *segments; /* a tsearch(3) tree */
    size_t adoptions;
    size_t islands; /* unbroken stretches of pages that are not gone */
    size_t holds;
    void *inherited; /* so that leak checkers do not blame a child */
} ledger;

static int compare(const void *left_pointer, const void *right_pointer)
{
    const struct vb_segment *left = left_pointer;
    const struct vb_segment *right = right_pointer;

    if (left->end <= right->start)
        return -1;
    return right->end <= left->start ? 1 : 0;
}

struct vb_segment *vb_ledger_find(uint64_t offset)
{
    struct vb_segment key = {.start = offset, .end = offset + 1};
    struct vb_segment **found = tfind(&key, &ledger.segments, compare);

    return found ? *found : NULL;
}

static struct vb_segment *previous_of(const struct vb_segment *segment)
{
    return vb_segment_of(segment->node.previous);
}

static struct vb_segment *insert(struct vb_segment model, struct vb_node *previous)
{
    struct vb_segment *segment = malloc(sizeof(*segment));

    if (!segment)
        return NULL;
    *segment = model;
    if (!tsearch(segment, &ledger.segments, compare)) {
        free(segment);
        return NULL;
    }
    vb_list_insert_after(&segment->adoption->segments, previous, &segment->node);
    return segment;
}

static void erase(struct vb_segment *segment)
{
    tdelete(segment, &ledger.segments, compare);
    vb_list_remove(&segment->adoption->segments, &segment->node);
    free(segment);
}

struct vb_adoption *vb_ledger_open(const struct vb_berth *berth)
{
    struct vb_adoption *adoption = calloc(1, sizeof(*adoption));
    struct vb_segment all = {
        .start = berth->offset,
        .end = berth->offset + berth->length + GAP,
        .adoption = adoption,
        .gone = true,
    };

    if (!adoption || !insert(all, NULL)) {
        free(adoption);
        return NULL;
    }
    adoption->berth = *berth;
    ledger.adoptions++;
    return adoption;
}

bool vb_ledger_close_if_empty(struct vb_adoption *adoption)
{
    struct vb_segment *first = vb_segment_of(adoption->segments.first);

    if (!first->gone || vb_segment_next(first))
        return false;
    erase(first);
    free(adoption);
    ledger.adoptions--;
    return true;
}

/* Returns the segment that starts at `offset` afterwards, or NULL without memory. */
static struct vb_segment *split(struct vb_segment *segment, uint64_t offset)
{
    struct vb_segment upper = *segment;

    if (segment->start == offset)
        return segment;
    upper.start = segment->end = offset;
    upper.edges = 0;

    struct vb_segment *inserted = insert(upper, &segment->node);

    if (!inserted)
        segment->end = upper.end;
    return inserted;
}

/* Joins the segment at `offset` to the one before, if nothing tells them apart. */
static void join_at(uint64_t offset)
{
    struct vb_segment *segment = vb_ledger_find(offset);
    struct vb_segment *previous = segment ? previous_of(segment) : NULL;

    if (!previous || segment->edges || segment->gone != previous->gone)
        return;

    uint64_t end = segment->end;

    erase(segment);
    previous->end = end;
}

static bool is_present(const struct vb_segment *segment)
{
    return segment && !segment->gone;
}

static void set_gone(struct vb_segment *segment, bool gone)
{
    size_t neighbours = is_present(previous_of(segment)) + is_present(vb_segment_next(segment));

    if (segment->gone != gone)
        ledger.islands += gone ? neighbours - 1 : 1 - neighbours;
    segment->gone = gone;
}

bool vb_ledger_hold(uint64_t start, uint64_t end)
{
    struct vb_segment *first = vb_ledger_find(start);
    struct vb_segment *after = vb_ledger_find(end);

    if (!first || !after || first->adoption != after->adoption)
        return false;
    after = split(after, end);
    first = after ? split(first, start) : NULL;
    if (!first) {
        join_at(end);
        return false;
    }
    first->edges++;
    after->edges++;
    for (struct vb_segment *segment = first; segment != after; segment = vb_segment_next(segment)) {
        segment->holds++;
        set_gone(segment, false);
    }
    ledger.holds++;
    return true;
}

void vb_ledger_drop(uint64_t start, uint64_t end)
{
    struct vb_segment *segment = vb_ledger_find(start);

    segment->edges--;
    for (; segment->start < end; segment = vb_segment_next(segment))
        segment->holds--;
    segment->edges--;
    join_at(start);
    join_at(end);
    ledger.holds--;
}

void vb_ledger_shorten(struct vb_adoption *adoption, size_t length)
{
    struct vb_segment *held = vb_segment_of(adoption->segments.first);

    held->end = vb_segment_next(held)->start = held->start + length;
}

bool vb_ledger_next_unheld(uint64_t *start, uint64_t limit, uint64_t *end)
{
    struct vb_segment *segment = *start < limit ? vb_ledger_find(*start) : NULL;

    while (segment && segment->holds && segment->start < limit)
        segment = vb_segment_next(segment);
    if (!segment || segment->start >= limit)
        return false;
    *start = VB_MAX(*start, segment->start);
    for (; segment && !segment->holds && segment->start < limit; segment = vb_segment_next(segment))
        *end = VB_MIN(segment->end, limit);
    return true;
}

bool vb_ledger_is_enclosed(uint64_t start, uint64_t end)
{
    return is_present(vb_ledger_find(start - 1)) && is_present(vb_ledger_find(end));
}

void vb_ledger_mark_gone(uint64_t start, uint64_t end)
{
    for (uint64_t at = start; at < end;) {
        struct vb_segment *segment = vb_ledger_find(at);
        uint64_t next = segment->end;

        if (segment->start >= start && segment->end <= end)
            set_gone(segment, true);
        join_at(at);
        at = next;
    }
    join_at(end);
}

/* An island cuts a mapping in three, and each adoption has parked one. */
size_t vb_ledger_mappings(void)
{
    return 2 * ledger.islands + ledger.adoptions;
}

bool vb_ledger_has_holds(void)
{
    return ledger.holds != 0;
}

void vb_ledger_forget(void)
{
    ledger = (struct ledger){.inherited = ledger.segments ? ledger.segments : ledger.inherited};
}
