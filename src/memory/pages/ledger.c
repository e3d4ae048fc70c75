#include "memory/pages/ledger.h"

#include "memory/arena.h"
#include "memory/heap.h"

struct vb_intervals vb_parked;

static struct ledger {
    struct vb_intervals adoptions;
    size_t count;
    size_t islands; /* unbroken stretches of pages that are not gone */
    size_t holds;
} ledger;

static struct vb_segment *segment_of(struct vb_interval *offsets)
{
    return offsets ? vb_container_of(offsets, struct vb_segment, offsets) : NULL;
}

struct vb_adoption *vb_ledger_find(uint64_t inode, uint64_t offset)
{
    vb_intervals_each (found, &ledger.adoptions, offset, offset + 1) {
        struct vb_adoption *adoption = vb_container_of(found, struct vb_adoption, offsets);

        if (adoption->inode == inode)
            return adoption;
    }
    return NULL;
}

struct vb_segment *vb_ledger_segment(const struct vb_adoption *adoption, uint64_t offset)
{
    return segment_of(vb_intervals_first(&adoption->segments, offset, offset + 1));
}

static struct vb_segment *insert(struct vb_adoption *adoption, struct vb_segment model)
{
    struct vb_segment *segment = vb_heap_take(sizeof(*segment));

    if (segment) {
        *segment = model;
        vb_intervals_add(&adoption->segments, &segment->offsets);
    }
    return segment;
}

static void erase(struct vb_adoption *adoption, struct vb_segment *segment)
{
    vb_intervals_remove(&adoption->segments, &segment->offsets);
    vb_heap_give(segment, sizeof(*segment));
}

static void set_end(struct vb_adoption *adoption, struct vb_segment *segment, uint64_t end)
{
    vb_intervals_change(&adoption->segments, &segment->offsets, segment->offsets.start, end);
}

struct vb_adoption *vb_ledger_open(const struct vb_berth *berth, uint64_t inode)
{
    struct vb_adoption *adoption = vb_heap_take(sizeof(*adoption));
    struct vb_interval all = {berth->offset, berth->offset + berth->length + VB_ARENA_GAP};

    if (!adoption || !insert(adoption, (struct vb_segment){all})) {
        vb_heap_give(adoption, sizeof(*adoption));
        return NULL;
    }
    adoption->offsets = all;
    adoption->inode = inode;
    vb_intervals_add(&ledger.adoptions, &adoption->offsets);
    ledger.count++;
    return adoption;
}

void vb_ledger_settle(struct vb_adoption *adoption, const struct vb_berth *berth)
{
    struct vb_segment *held = vb_ledger_segment(adoption, berth->offset);
    struct vb_segment *rest = vb_ledger_segment(adoption, held->offsets.end);

    set_end(adoption, held, berth->offset + berth->length);
    vb_intervals_change(&adoption->segments, &rest->offsets, held->offsets.end, rest->offsets.end);
    adoption->berth = *berth;
    adoption->parking = (struct vb_interval){berth->parking, berth->parking + berth->length};
    vb_intervals_add(&vb_parked, &adoption->parking);
}

bool vb_ledger_is_empty(const struct vb_adoption *adoption)
{
    const struct vb_segment *first = vb_ledger_segment(adoption, adoption->offsets.start);

    return first->state == VB_PAGES_GONE && first->offsets.end == adoption->offsets.end;
}

void vb_ledger_close(struct vb_adoption *adoption)
{
    erase(adoption, segment_of(adoption->segments.root));
    if (adoption->berth.length)
        vb_intervals_remove(&vb_parked, &adoption->parking);
    vb_intervals_remove(&ledger.adoptions, &adoption->offsets);
    vb_heap_give(adoption, sizeof(*adoption));
    ledger.count--;
}

/* Returns the segment that starts at `offset` afterwards, or NULL. */
static struct vb_segment *split_at(struct vb_adoption *adoption, uint64_t offset)
{
    struct vb_segment *segment = vb_ledger_segment(adoption, offset);

    if (!segment || segment->offsets.start == offset)
        return segment;

    struct vb_segment *upper = insert(
        adoption,
        (struct vb_segment){{offset, segment->offsets.end}, segment->holds, 0, segment->state});

    if (upper)
        set_end(adoption, segment, offset);
    return upper;
}

/* Joins the segment that starts at `offset` to the one before, if nothing tells them apart. */
static void join_at(struct vb_adoption *adoption, uint64_t offset)
{
    struct vb_segment *segment = vb_ledger_segment(adoption, offset);
    struct vb_segment *previous = vb_ledger_segment(adoption, offset - 1);

    if (!segment || !previous || segment == previous || segment->edges ||
        segment->state != previous->state)
        return;

    uint64_t end = segment->offsets.end;

    erase(adoption, segment);
    set_end(adoption, previous, end);
}

static bool is_present(const struct vb_adoption *adoption, uint64_t offset)
{
    const struct vb_segment *segment = vb_ledger_segment(adoption, offset);

    return segment && segment->state != VB_PAGES_GONE;
}

static void set_state(struct vb_adoption *adoption, struct vb_segment *segment,
                      enum vb_page_state state)
{
    size_t neighbours = is_present(adoption, segment->offsets.start - 1) +
                        is_present(adoption, segment->offsets.end);
    bool goes = state == VB_PAGES_GONE;

    if ((segment->state == VB_PAGES_GONE) != goes)
        ledger.islands += goes ? neighbours - 1 : 1 - neighbours;
    segment->state = state;
}

bool vb_ledger_hold(struct vb_adoption *adoption, uint64_t start, uint64_t end)
{
    struct vb_segment *after = split_at(adoption, end);
    struct vb_segment *first = after ? split_at(adoption, start) : NULL;

    if (!first) {
        join_at(adoption, end);
        return false;
    }
    first->edges++;
    after->edges++;
    vb_intervals_each (found, &adoption->segments, start, end) {
        segment_of(found)->holds++;
        set_state(adoption, segment_of(found), VB_PAGES_ADOPTED);
    }
    ledger.holds++;
    return true;
}

void vb_ledger_drop(struct vb_adoption *adoption, uint64_t start, uint64_t end)
{
    vb_intervals_each (found, &adoption->segments, start, end)
        segment_of(found)->holds--;
    vb_ledger_segment(adoption, start)->edges--;
    vb_ledger_segment(adoption, end)->edges--;
    join_at(adoption, start);
    join_at(adoption, end);
    ledger.holds--;
}

bool vb_ledger_next_unheld(const struct vb_adoption *adoption, unsigned states, uint64_t *start,
                           uint64_t *end)
{
    uint64_t from = *start;
    uint64_t limit = *end;
    bool has_begun = false;

    vb_intervals_each (found, &adoption->segments, from, limit) {
        const struct vb_segment *segment = segment_of(found);

        if (segment->holds || !(states & 1U << segment->state)) {
            if (has_begun)
                break;
            continue;
        }
        if (!has_begun)
            *start = VB_MAX(from, found->start);
        *end = VB_MIN(found->end, limit);
        has_begun = true;
    }
    return has_begun;
}

bool vb_ledger_is_enclosed(const struct vb_adoption *adoption, uint64_t start, uint64_t end)
{
    return is_present(adoption, start - 1) && is_present(adoption, end);
}

void vb_ledger_mark(struct vb_adoption *adoption, uint64_t start, uint64_t end,
                    enum vb_page_state state)
{
    split_at(adoption, start);
    split_at(adoption, end);
    for (uint64_t at = start, next; at < VB_MIN(end, adoption->offsets.end); at = next) {
        struct vb_segment *segment = vb_ledger_segment(adoption, at);

        next = segment->offsets.end;
        if (segment->offsets.start >= start && next <= end)
            set_state(adoption, segment, state);
        join_at(adoption, at);
    }
    join_at(adoption, end);
}

/* An island cuts a mapping in three, and each adoption has parked one. */
size_t vb_ledger_mappings(void)
{
    return 2 * ledger.islands + ledger.count;
}

bool vb_ledger_has_holds(void)
{
    return ledger.holds != 0;
}

void vb_ledger_forget(void)
{
    ledger = (struct ledger){0};
    vb_parked = (struct vb_intervals){0};
}
