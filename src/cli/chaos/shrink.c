/*
 * One failure proves that a set of faults can fail, but a pass proves nothing. Most failures come
 * every time, so each set gets one try at first. Only when a set that is known to fail is seen to
 * pass does the search go round again, with as many tries as that rate calls for.
 */
#include "cli/chaos/shrink.h"

#define SET_SIZE 64
/* The chance of taking a set that fails for a harmless one, which the tries are chosen for. */
#define ACCEPTED_RISK 0.05
#define LEAST_CONFIRMATIONS 3

struct entry {
    struct vb_tally tally;
    bool is_fluke; /* it failed once, and then never again */
};

struct search {
    struct vb_shrink_client *client;
    unsigned tries; /* for each set */
    unsigned reruns;
    bool is_cut_short;
    /* Each rerun adds at most its own set, and the part of that which began. */
    struct entry entries[2 * VB_SHRINK_MOST_RERUNS + 3];
    unsigned entry_count;
    /* The sets that have been the best, each within the one before it. */
    struct entry *path[SET_SIZE + 1];
    unsigned depth;
};

static struct entry *entry_for(struct search *search, vb_fault_set faults)
{
    for (unsigned i = 0; i < search->entry_count; i++) {
        if (search->entries[i].tally.faults == faults)
            return &search->entries[i];
    }
    search->entries[search->entry_count].tally.faults = faults;
    return &search->entries[search->entry_count++];
}

static struct entry *best_of(const struct search *search)
{
    return search->path[search->depth];
}

static vb_fault_set best_faults(const struct search *search)
{
    return best_of(search)->tally.faults;
}

static bool is_over(const struct search *search)
{
    return search->is_cut_short || !best_faults(search);
}

/* Returns the entry of the faults that began, if they failed, or else NULL. */
static struct entry *rerun(struct search *search, struct entry *entry)
{
    vb_fault_set begun = entry->tally.faults;
    enum vb_rerun_result result = search->reruns++ < VB_SHRINK_MOST_RERUNS
                                      ? search->client->rerun(search->client, &begun)
                                      : VB_RERUN_ABANDONED;

    search->is_cut_short = result == VB_RERUN_ABANDONED;
    entry->tally.runs += !search->is_cut_short;
    if (result != VB_RERUN_FAILS_ALIKE)
        return NULL;
    entry->tally.failures++;
    if (begun == entry->tally.faults)
        return entry;

    struct entry *part = entry_for(search, begun);

    part->tally.runs++;
    part->tally.failures++;
    part->is_fluke = false;
    return part;
}

static void note_best(struct search *search)
{
    search->client->note_best(search->client, best_faults(search));
}

/* Makes part of the best set the best, if it fails. Earlier runs of it count among the tries. */
static bool try_part(struct search *search, vb_fault_set faults)
{
    struct entry *entry = entry_for(search, faults);
    struct entry *failed = entry->tally.failures && !entry->is_fluke ? entry : NULL;

    while (!failed && entry->tally.runs < search->tries && !search->is_cut_short)
        failed = rerun(search, entry);
    if (!failed)
        return false;
    search->path[++search->depth] = failed;
    note_best(search);
    return true;
}

static vb_fault_set take_last(vb_fault_set *faults, unsigned count)
{
    vb_fault_set before = *faults;

    for (; count && *faults; count--)
        *faults &= ~((vb_fault_set)1 << (SET_SIZE - 1 - __builtin_clzll(*faults)));
    return before & ~*faults;
}

/* The later faults go first, since they cannot have prepared the ground for the earlier ones. */
static bool drop_chunks(struct search *search, unsigned size)
{
    bool has_dropped = false;

    for (vb_fault_set rest = best_faults(search); rest && !is_over(search);) {
        has_dropped |= try_part(search, best_faults(search) & ~take_last(&rest, size));
        rest &= best_faults(search);
    }
    return has_dropped;
}

static void minimise(struct search *search)
{
    for (unsigned size = SET_SIZE; !is_over(search);) {
        size = (VB_MIN(size, vb_fault_set_count(best_faults(search))) + 1) / 2;
        if (!drop_chunks(search, size) && size == 1)
            return;
    }
}

static unsigned tries_for(const struct vb_tally *tally)
{
    double miss = 1 - (double)tally->failures / tally->runs;
    double risk = miss;
    unsigned tries = 1;

    for (; risk > ACCEPTED_RISK && tries < VB_SHRINK_MOST_TRIES; tries++)
        risk *= miss;
    return tries;
}

/* Runs the best set at least so many times, and on until it has failed twice. */
static bool confirm(struct search *search, unsigned least_runs)
{
    struct entry *best = best_of(search);
    unsigned most_runs = best->tally.runs + VB_SHRINK_MOST_TRIES;

    while ((best->tally.runs < least_runs || best->tally.failures < 2) &&
           best->tally.runs < most_runs && !search->is_cut_short)
        rerun(search, best);
    return best->tally.failures >= 2;
}

/* Returns whether the search has to go round again. */
static bool review(struct search *search)
{
    /* A long result hints at passes that were mere luck, so it gets a closer look. */
    unsigned count = vb_fault_set_count(best_faults(search));
    bool is_confirmed = confirm(search, 1 + VB_MAX(count, LEAST_CONFIRMATIONS));

    if (search->is_cut_short)
        return false;
    if (!is_confirmed) {
        search->path[search->depth--]->is_fluke = true;
        note_best(search);
        return true;
    }

    unsigned tries = tries_for(&best_of(search)->tally);
    bool needs_more = tries > search->tries;

    search->tries = VB_MAX(tries, search->tries);
    return needs_more;
}

static enum vb_shrink_ending run_search(struct search *search)
{
    if (!best_faults(search) || try_part(search, 0))
        return VB_SHRUNK;
    if (!confirm(search, 0))
        return search->is_cut_short ? VB_SHRINK_CUT_SHORT : VB_SHRINK_UNREPEATABLE;
    search->tries = tries_for(&best_of(search)->tally);
    do
        minimise(search);
    while (!is_over(search) && review(search));
    return search->is_cut_short ? VB_SHRINK_CUT_SHORT : VB_SHRUNK;
}

enum vb_shrink_ending vb_shrink(struct vb_shrink_client *client, vb_fault_set faults,
                                struct vb_tally *best)
{
    struct search search = {client, .tries = 1, .entries = {{{faults, 1, 1}}}, .entry_count = 1};

    search.path[0] = search.entries;

    enum vb_shrink_ending ending = run_search(&search);

    *best = best_of(&search)->tally;
    return ending;
}
