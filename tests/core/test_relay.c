/* Copying into rings and out of them. */
#include "memory/relay.h"
#include "support/case.h"
#include "support/pattern.h"

#define SIZE (16 * VB_KIB)

static _Alignas(VB_CACHE_LINE) char source[SIZE];
static _Alignas(VB_CACHE_LINE) char target[SIZE];

static void copy_in_cached(void *to, const void *from, size_t length)
{
    vb_relay_in(&(struct vb_pace){0}, to, from, length);
}

static void copy_in_streamed(void *to, const void *from, size_t length)
{
    vb_relay_in(&(struct vb_pace){.costs = {[VB_CACHED] = 9, [VB_STREAMED] = 1}}, to, from, length);
}

static void copy_out(void *to, const void *from, size_t length)
{
    vb_relay_out(to, from, length);
}

static void copy_out_in_order(void *to, const void *from, size_t length)
{
    vb_relay_out_in_order(to, from, length);
}

static const struct way {
    const char *name;
    void (*copy)(void *to, const void *from, size_t length);
} ways[] = {
    {"in, cached", copy_in_cached},
    {"in, streamed", copy_in_streamed},
    {"out", copy_out},
    {"out, in order", copy_out_in_order},
};

static void copies_are_exact_at_any_alignment(void)
{
    static const size_t lengths[] = {0, 1, 32, 33, 2048, 2049, 2056, 2057, 8192, 8255};
    const struct way *way = case_row();

    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        for (size_t offset = 0; offset <= VB_CACHE_LINE; offset++) {
            way->copy(target + offset, source + offset % 7, lengths[i]);
            check_zeros(target, offset);
            check_pattern_from(target + offset, lengths[i], 1, offset % 7);
            check_zeros(target + offset + lengths[i], VB_CACHE_LINE);
            memset(target + offset, 0, lengths[i]);
        }
    }
}

static void a_buffer_without_a_base_reads_as_zeros(void)
{
    struct vb_buffers buffers = {3, {{source, 3000}, {NULL, 3000}, {source + 3000, 3000}}};

    fill_pattern(target, 8000, 2);
    vb_relay_gather(&(struct vb_pace){0}, target, &buffers, 500, 8000);
    check_pattern_from(target, 2500, 1, 500);
    check_zeros(target + 2500, 3000);
    check_pattern_from(target + 5500, 2500, 1, 3000);
    check_zeros(target + 8000, SIZE - 8000);
}

static void a_buffer_without_a_base_swallows_its_bytes(void)
{
    struct vb_buffers buffers = {3, {{target, 3000}, {NULL, 3000}, {target + 3000, 3000}}};

    vb_relay_scatter(&buffers, 500, source, 8000);
    check_zeros(target, 500);
    check_pattern(target + 500, 2500, 1);
    check_pattern_from(target + 3000, 2500, 1, 5500);
    check_zeros(target + 5500, SIZE - 5500);
}

/* Gives how many of 1,000 pieces are streamed. Every tenth is held up, as by an interrupt. */
static int count_streamed(struct vb_pace *pace, uint64_t cached_time, uint64_t streamed_time)
{
    int count = 0;

    for (int piece = 0; piece < 1000; piece++) {
        enum vb_stores stores = vb_pace_choose(pace);
        uint64_t time = stores == VB_STREAMED ? streamed_time : cached_time;

        vb_pace_note(pace, stores, 32 * VB_KIB, piece % 10 ? time : 100 * time);
        count += stores == VB_STREAMED;
    }
    return count;
}

static void stores_follow_the_placement_of_the_cores(void)
{
    struct vb_pace pace = {0};

    check_equal(count_streamed(&pace, 1300, 1400), 7);
    check(count_streamed(&pace, 6000, 1400) > 980);
    check(count_streamed(&pace, 1300, 1400) < 140);
    check_equal(count_streamed(&pace, 1300, 1400), 8);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(copies_are_exact_at_any_alignment, ways),
        CASE(a_buffer_without_a_base_reads_as_zeros),
        CASE(a_buffer_without_a_base_swallows_its_bytes),
        CASE(stores_follow_the_placement_of_the_cores),
    };

    fill_pattern(source, sizeof(source), 1);
    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
