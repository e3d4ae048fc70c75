/* The interval tree gives what a search of every interval would. */
#include "memory/intervals.h"
#include "support/case.h"
#include "support/pattern.h"

#define COUNT 200
#define SPACE 1000

static struct vb_interval all[COUNT];
static struct vb_intervals tree;

static bool is_covered(uint64_t point)
{
    for (size_t i = 0; i < COUNT; i++) {
        if (all[i].start <= point && point < all[i].end)
            return true;
    }
    return false;
}

static void check_overlaps(uint64_t start, uint64_t end)
{
    size_t left = 0;
    uint64_t last_start = 0;

    for (size_t i = 0; i < COUNT; i++)
        left += all[i].start < end && all[i].end > start;
    vb_intervals_each (found, &tree, start, end) {
        check(found->start < end && found->end > start && found->start >= last_start);
        last_start = found->start;
        left--;
    }
    check_equal(left, 0);
}

static void check_first_stretch(uint64_t start, uint64_t end, bool covered)
{
    uint64_t first = start;

    while (first < end && is_covered(first) != covered)
        first++;

    uint64_t last = first;

    while (last < end && is_covered(last) == covered)
        last++;
    check_equal((covered ? vb_intervals_covered : vb_intervals_uncovered)(&tree, &start, &end),
                first < last);
    check(first == last || (start == first && end == last));
}

static void searches_agree_with_brute_force(void)
{
    uint64_t state = 1;

    for (int step = 0; step < 5000; step++) {
        struct vb_interval *interval = &all[random_below(&state, COUNT)];
        uint64_t start = random_below(&state, SPACE);
        uint64_t end = start + 1 + random_below(&state, 50);

        check_overlaps(start, end);
        check_first_stretch(start, end, true);
        check_first_stretch(start, end, false);
        if (interval->end) {
            vb_intervals_remove(&tree, interval);
            *interval = (struct vb_interval){0};
        } else {
            *interval = (struct vb_interval){start, start + 1 + random_below(&state, 12)};
            vb_intervals_add(&tree, interval);
        }
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {CASE(searches_agree_with_brute_force)};

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
