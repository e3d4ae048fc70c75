/*
 * Random registrations, deregistrations and changes of mapping, against the model of an adapter:
 * a region names the pages that were there when it was registered, wherever they go afterwards.
 * PAGE_MODEL_STEPS and PAGE_MODEL_SEED ask for longer or other runs.
 */
#include <string.h>

#include "pages/fixture.h"

#define SLOTS 24
#define REGIONS 5

struct page {
    uint64_t identity;
    uint64_t value;
    bool read_only;
};

struct region {
    struct vb_share *share;
    size_t count;
    uint64_t identities[SLOTS];
};

static uint8_t *memory;
static struct page pages[SLOTS];
static struct region regions[REGIONS];
static uint64_t state;
static uint64_t counter;
static bool guard_refuses;

static volatile uint64_t *word_at(uint8_t *base, size_t slot)
{
    return (uint64_t *)(base + slot * PAGE);
}

static void map_fresh(size_t slot)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;

    check(mmap(memory + slot * PAGE, PAGE, READ_WRITE, flags, -1, 0) != MAP_FAILED);
    pages[slot] = (struct page){++counter};
}

static void replace_a_page(void)
{
    map_fresh(random_below(&state, SLOTS));
}

static void move_a_page(void)
{
    size_t from = random_below(&state, SLOTS);
    size_t to = (from + 1 + random_below(&state, SLOTS - 1)) % SLOTS;

    check(mremap(memory + from * PAGE, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED,
                 memory + to * PAGE) != MAP_FAILED);
    pages[to] = pages[from];
    map_fresh(from);
}

static void protect_a_page(void)
{
    size_t slot = random_below(&state, SLOTS);

    pages[slot].read_only ^= true;
    check_equal(
        mprotect(memory + slot * PAGE, PAGE, pages[slot].read_only ? PROT_READ : READ_WRITE), 0);
}

static void write_locally(void)
{
    size_t slot = random_below(&state, SLOTS);

    if (!pages[slot].read_only)
        *word_at(memory, slot) = pages[slot].value = ++counter;
}

static void write_remotely(void)
{
    const struct region *region = &regions[random_below(&state, REGIONS)];

    if (!region->share)
        return;

    uint8_t *view = map_as_peer(region->share);

    for (size_t i = 0; i < region->count; i++) {
        *word_at(view, i) = ++counter;
        for (size_t slot = 0; slot < SLOTS; slot++) {
            if (pages[slot].identity == region->identities[i])
                pages[slot].value = counter;
        }
    }
    unmap_as_peer(view, region->share);
}

static void change_a_region(void)
{
    struct region *region = &regions[random_below(&state, REGIONS)];
    size_t first = random_below(&state, SLOTS);

    if (region->share) {
        vb_pages_release(region->share);
        *region = (struct region){0};
        return;
    }
    region->share =
        acquire(memory + first * PAGE, (1 + random_below(&state, SLOTS - first)) * PAGE);
    if (!region->share)
        return;
    first = (region->share->start - (uintptr_t)memory) / PAGE;
    region->count = (region->share->end - region->share->start) / PAGE;
    for (size_t i = 0; i < region->count; i++)
        region->identities[i] = pages[first + i].identity;
}

static void stop_or_resume_a_peer(void)
{
    guard_refuses = !guard_refuses && random_below(&state, 2);
}

static bool hold(bool (*is_urgent)(void))
{
    return !guard_refuses;
}

static void release(void)
{
}

static int service_thread(void)
{
    return 0;
}

/* Some pages are left unread, so that they stay untouched. */
static void check_values(void)
{
    for (size_t slot = 0; slot < SLOTS; slot++) {
        if (pages[slot].value || slot % 2)
            check_equal(*word_at(memory, slot), pages[slot].value);
    }
}

static void scribble(struct peer parent)
{
    check_values();
    check_equal(mprotect(memory, SLOTS * PAGE, READ_WRITE), 0);
    memset(memory, 0xff, SLOTS * PAGE);
    _exit(0);
}

static void fork_now_and_then(void)
{
    if (random_below(&state, 8) == 0)
        join_child(spawn(scribble));
}

static bool all_return(void)
{
    vb_pages_release(acquire(memory, PAGE));
    return count_shared_mappings() == 0;
}

static void regions_follow_their_pages(void)
{
    static const struct vb_move_guard guard = {hold, release, service_thread};
    static void (*const steps[])(void) = {
        change_a_region, change_a_region, change_a_region, write_locally,         write_remotely,
        replace_a_page,  move_a_page,     protect_a_page,  stop_or_resume_a_peer, fork_now_and_then,
    };
    uint64_t seed = number_from_environment("PAGE_MODEL_SEED", 1);
    uint64_t count = number_from_environment("PAGE_MODEL_STEPS", 1000);

    enter_setting();
    vb_pages_set_guard(&guard);
    state = seed;
    memory = map_untouched(SLOTS * PAGE);
    for (size_t slot = 0; slot < SLOTS; slot++)
        map_fresh(slot);
    for (uint64_t step = 0; step < count; step++) {
        note("step %zu of seed %zu", (size_t)step, (size_t)seed);
        steps[random_below(&state, COUNT_OF(steps))]();
        check_values();
    }
    guard_refuses = false;
    for (size_t i = 0; i < REGIONS; i++)
        vb_pages_release(regions[i].share);
    wait_until(all_return());
    check_values();
    /* To read a hole in a leftover makes a page in the arena, which a later sweep frees. */
    wait_until(all_return() && arena_bytes() == 0);
    for (size_t slot = 0; slot < SLOTS; slot++)
        check_equal(has_flag(memory + slot * PAGE, "wr"), !pages[slot].read_only);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {CASE_FOR_EACH(regions_follow_their_pages, settings)};

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
