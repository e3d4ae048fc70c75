/*
 * Random calls on a program's memory, beside a model in which regions pin pages. After each, what
 * the program reads and what each region holds must be what the model says.
 *
 * TEST_SEED repeats a run, and TEST_ROUNDS says how many steps it takes.
 */
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "pages/circumstances.h"
#include "pages/direct_io.h"
#include "pages/observe.h"
#include "support/support.h"

#define BLOCKS 6
#define REGIONS 8
#define MOST_PAGES 72
#define LONGEST ((MOST_PAGES - 2) * PAGE)
#define FRAMES ((BLOCKS + REGIONS + 1) * MOST_PAGES)
#define FILE_SEED 77

/* Some bytes, and the model's pages under them. The first of those holds `start`. */
struct view {
    uint8_t *start;
    size_t length;
    int frames[MOST_PAGES];
};

static struct block {
    struct view view;
    bool is_mallocs;
    bool is_patched; /* with a second mapping, so mremap may not grow it */
} blocks[BLOCKS];

static struct region {
    struct view view;
    struct ibv_mr *mr;
    /* Its block is freed, and the allocator may have kept the pages. It can only be read. */
    bool is_undefined;
} regions[REGIONS];

static uint8_t *frames;
static int references[FRAMES];
static uint8_t *expected;
static uint64_t state;
static struct peer helper;
static struct end own;
static bool is_being_read_into;

static size_t below(size_t bound)
{
    return random_below(&state, bound);
}

static size_t lead_of(const struct view *view)
{
    return (uintptr_t)view->start % PAGE;
}

static size_t pages_of(const struct view *view)
{
    return view->length ? (lead_of(view) + view->length + PAGE - 1) / PAGE : 0;
}

static int new_frame(void)
{
    int frame = 0;

    while (references[frame])
        frame++;
    references[frame] = 1;
    memset(frames + frame * PAGE, 0, PAGE);
    return frame;
}

static void renew_frames(struct view *view, size_t first, size_t count)
{
    for (size_t page = first; page < first + count; page++) {
        references[view->frames[page]]--;
        view->frames[page] = new_frame();
    }
}

/* The view keeps its first byte's place in its page. */
static void resize(struct view *view, size_t length)
{
    size_t before = pages_of(view);

    view->length = length;
    for (size_t page = pages_of(view); page < before; page++)
        references[view->frames[page]]--;
    for (size_t page = before; page < pages_of(view); page++)
        view->frames[page] = new_frame();
}

static void copy_in_model(const struct view *view, size_t offset, uint8_t *bytes, size_t length,
                          bool stores)
{
    for (size_t at = lead_of(view) + offset, step; length; at += step, length -= step) {
        uint8_t *modelled = frames + view->frames[at / PAGE] * PAGE + at % PAGE;

        step = length < PAGE - at % PAGE ? length : PAGE - at % PAGE;
        memcpy(stores ? modelled : bytes, stores ? bytes : modelled, step);
        bytes += step;
    }
}

static void store_in_model(const struct view *view, size_t offset, size_t length, uint64_t seed)
{
    fill_pattern(expected, length, seed);
    copy_in_model(view, offset, expected, length, true);
}

static void compare(const struct view *view, const uint8_t *actual)
{
    copy_in_model(view, 0, expected, view->length, false);
    for (size_t at = 0; memcmp(actual, expected, view->length) != 0; at++) {
        if (actual[at] != expected[at])
            fail_case("byte %zu of %zu at %p is %#x, and should be %#x", at, view->length,
                      (void *)view->start, actual[at], expected[at]);
    }
}

static void check_blocks(void)
{
    for (struct block *block = blocks; block < blocks + BLOCKS; block++) {
        if (block->view.length)
            compare(&block->view, block->view.start);
    }
}

/* What the helper is to do with a region. It writes what it has read to the owner's own buffer. */
struct errand {
    enum ibv_wr_opcode opcode;
    uint64_t address;
    uint32_t rkey;
    size_t length; /* 0 ends it */
    uint64_t seed;
};

static void run_errands(struct peer owner)
{
    struct end end = default_end();
    struct errand errand;

    enter_circumstance(&(struct circumstance){
        .is_ordinary = ((const struct circumstance *)case_row())->is_ordinary,
        .is_filtered = ((const struct circumstance *)case_row())->is_filtered});
    end.size = LONGEST;
    end_connect(&end, owner);
    while (hear(owner, &errand, sizeof(errand)), errand.length) {
        fill_pattern(end.buffer, errand.length, errand.seed);
        prepare(&end, errand.opcode, errand.length);
        redirect(&end, errand.address, errand.rkey);
        complete(&end, IBV_WC_SUCCESS);
        if (errand.opcode == IBV_WR_RDMA_READ)
            perform(&end, IBV_WR_RDMA_WRITE, errand.length);
        meet(owner);
    }
}

static void have_helper(enum ibv_wr_opcode opcode, const struct region *region, size_t offset,
                        size_t length, uint64_t seed)
{
    struct errand errand = {opcode, (uintptr_t)region->view.start + offset, region->mr->rkey,
                            length, seed};

    tell(helper, &errand, sizeof(errand));
    meet(helper);
}

static struct ibv_sge sge_in(const struct region *region, size_t offset, size_t length)
{
    return (struct ibv_sge){(uintptr_t)region->view.start + offset, length, region->mr->lkey};
}

static void check_region(const struct region *region)
{
    size_t length = region->view.length;

    /* ASan rightly reports any copy from a block that is freed and still mapped. */
    if (region->is_undefined && is_sanitized())
        return;
    if (below(2)) {
        have_helper(IBV_WR_RDMA_READ, region, 0, length, 0);
    } else {
        prepare(&own, IBV_WR_RDMA_WRITE, length);
        own.sges[0] = sge_in(region, 0, length);
        complete(&own, IBV_WC_SUCCESS);
        perform(&own, IBV_WR_RDMA_READ, length);
    }
    if (!region->is_undefined && !is_being_read_into)
        compare(&region->view, own.buffer);
}

static size_t some_length(size_t most)
{
    return 1 + below(below(4) ? most : most < 64 ? most : 64);
}

static void send_traffic(struct block *unused)
{
    struct region *region = &regions[below(REGIONS)];

    if (!region->mr || region->is_undefined)
        return;

    size_t offset = below(region->view.length);
    size_t length = some_length(region->view.length - offset);
    uint64_t seed = below(1000);
    struct ibv_sge sge = sge_in(region, offset, length);
    bool is_send = below(2);

    if (is_send)
        check_equal(try_post_receive(&own, &sge, 1), 0);
    have_helper(is_send ? IBV_WR_SEND : IBV_WR_RDMA_WRITE, region, offset, length, seed);
    if (is_send)
        expect_completion(own.cq, IBV_WC_SUCCESS);
    store_in_model(&region->view, offset, length, seed);
}

static void write_block(struct view *view, size_t offset, size_t length)
{
    uint64_t seed = below(1000);

    fill_pattern(view->start + offset, length, seed);
    store_in_model(view, offset, length, seed);
}

static void write_locally(struct block *block)
{
    size_t offset = below(block->view.length);

    write_block(&block->view, offset, some_length(block->view.length - offset));
}

static void allocate(struct block *block)
{
    size_t length = 1 + below(LONGEST);
    bool is_zeroed = below(2);

    block->is_mallocs = below(3);
    block->is_patched = false;
    length = block->is_mallocs ? length : (length + PAGE - 1) / PAGE * PAGE;
    block->view.start = !block->is_mallocs
                            ? mmap(NULL, length, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                        : is_zeroed ? calloc(1, length)
                                    : malloc(length);
    resize(&block->view, length);
    if (block->is_mallocs && !is_zeroed)
        write_block(&block->view, 0, length);
}

static bool has_frame(const struct view *view, int frame)
{
    for (size_t page = 0; page < pages_of(view); page++) {
        if (view->frames[page] == frame)
            return true;
    }
    return false;
}

/* A region is sure of the pages that it had in a freed block only if the allocator unmapped them.
 */
static void forget_block(struct view *view)
{
    for (size_t page = 0; page < pages_of(view); page++) {
        bool is_kept = msync(view->start - lead_of(view) + page * PAGE, PAGE, MS_ASYNC) == 0;

        for (struct region *region = regions; is_kept && region < regions + REGIONS; region++)
            region->is_undefined |= has_frame(&region->view, view->frames[page]);
    }
    resize(view, 0);
}

static void release(struct block *block)
{
    if (block->is_mallocs) {
        free(block->view.start);
        forget_block(&block->view);
    } else {
        check_equal(munmap(block->view.start, block->view.length), 0);
        resize(&block->view, 0);
    }
}

static void remap(struct block *block)
{
    struct view *view = &block->view;
    size_t length = (1 + below(LONGEST / PAGE)) * PAGE;

    if (block->is_mallocs) {
        struct view old = *view;

        copy_in_model(&old, 0, expected, old.length, false);
        /* Whatever realloc does with the pages, the program cannot count on it. */
        for (size_t page = 0; page < pages_of(&old); page++) {
            for (struct region *region = regions; region < regions + REGIONS; region++)
                region->is_undefined |= has_frame(&region->view, old.frames[page]);
        }
        *view = (struct view){realloc(old.start, length)};
        resize(view, length);
        copy_in_model(view, 0, expected, old.length < length ? old.length : length, true);
        if (old.length < length)
            write_block(view, old.length, length - old.length);
        resize(&old, 0);
        return;
    }

    if (block->is_patched)
        return;

    void *to = below(3) ? NULL : mmap(NULL, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    view->start =
        mremap(view->start, view->length, length, MREMAP_MAYMOVE | (to ? MREMAP_FIXED : 0), to);
    check(view->start != MAP_FAILED);
    resize(view, length);
}

/* Some whole pages of a block, or none. */
struct pages {
    uint8_t *start;
    size_t length;
    size_t first;
};

static struct pages some_pages(const struct view *view)
{
    size_t first = lead_of(view) != 0;
    size_t end = (lead_of(view) + view->length) / PAGE;

    if (first >= end)
        return (struct pages){0};
    first += below(2) ? below(end - first) : 0;
    end -= below(2) ? below(end - first) : 0;
    return (struct pages){view->start - lead_of(view) + first * PAGE, (end - first) * PAGE, first};
}

static void discard(struct block *block)
{
    struct pages pages = some_pages(&block->view);

    if (!pages.length)
        return;
    bool maps_over = !block->is_mallocs && below(3) == 0;

    block->is_patched |= maps_over;
    if (!maps_over)
        check_equal(madvise(pages.start, pages.length, MADV_DONTNEED), 0);
    else
        check(mmap(pages.start, pages.length, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
                   -1, 0) == pages.start);
    renew_frames(&block->view, pages.first, pages.length / PAGE);
}

/* What such pages hold is open until they are written. */
static void free_lazily(struct block *block)
{
    struct pages pages = some_pages(&block->view);

    if (!pages.length)
        return;
    check_equal(madvise(pages.start, pages.length, MADV_FREE), 0);
    write_block(&block->view, (size_t)(pages.start - block->view.start), pages.length);
}

static void protect_during_traffic(struct block *block)
{
    struct pages pages = some_pages(&block->view);

    check_equal(mprotect(pages.start, pages.length, below(2) ? PROT_READ : PROT_NONE), 0);
    for (int i = 0; i < 3; i++)
        send_traffic(block);
    check_equal(mprotect(pages.start, pages.length, READ_WRITE), 0);
}

static void register_or_deregister(struct block *block)
{
    struct region *region = &regions[below(REGIONS)];

    if (region->mr) {
        check_region(region);
        check_equal(ibv_dereg_mr(region->mr), 0);
        resize(&region->view, 0);
        *region = (struct region){0};
        return;
    }

    size_t offset = below(2) ? below(block->view.length) : 0;
    size_t first = (lead_of(&block->view) + offset) / PAGE;

    region->view.start = block->view.start + offset;
    region->view.length = block->view.length - offset;
    region->view.length -= below(2) ? below(region->view.length) : 0;
    for (size_t page = 0; page < pages_of(&region->view); page++)
        references[region->view.frames[page] = block->view.frames[first + page]]++;
    region->mr = ibv_reg_mr(own.pd, region->view.start, region->view.length, FULL_ACCESS);
    check(region->mr);
}

static void read_during_registration(struct block *block)
{
    struct pages pages = some_pages(&block->view);
    int file = pages.length && below(4) == 0 ? open_direct_file(pages.length, FILE_SEED) : -1;

    if (file < 0)
        return;

    aio_context_t context = begin_direct_read(file, pages.start, pages.length);

    check_equal(close(file), 0);
    is_being_read_into = true;
    register_or_deregister(block);
    is_being_read_into = false;
    finish_direct_read(context, pages.length);
    store_in_model(&block->view, (size_t)(pages.start - block->view.start), pages.length,
                   FILE_SEED);
}

static void fork_and_scribble(struct block *unused)
{
    pid_t child = below(3) ? -1 : fork_dependent();
    int status;

    if (child == 0) {
        check_blocks();
        for (struct block *block = blocks; block < blocks + BLOCKS; block++) {
            if (block->view.length)
                memset(block->view.start, 0xee, block->view.length);
        }
        _exit(0);
    }
    if (child > 0) {
        check_equal(waitpid(child, &status, 0), child);
        check_equal(status, 0);
    }
}

static void wake_or_rest_the_thread(struct block *unused)
{
    set_thread_running(below(3) == 0);
}

#define STEP(function)                                                                             \
    {                                                                                              \
#function, function                                                                        \
    }

static const struct step {
    const char *name;
    void (*take)(struct block *block);
} steps[] = {
    STEP(register_or_deregister),
    STEP(register_or_deregister),
    STEP(register_or_deregister),
    STEP(send_traffic),
    STEP(send_traffic),
    STEP(write_locally),
    STEP(release),
    STEP(remap),
    STEP(discard),
    STEP(free_lazily),
    STEP(protect_during_traffic),
    STEP(read_during_registration),
    STEP(fork_and_scribble),
    STEP(wake_or_rest_the_thread),
};

static void memory_and_regions_match_the_model(void)
{
    uint64_t seed = number_from_environment("TEST_SEED", 1);
    uint64_t rounds = number_from_environment("TEST_ROUNDS", 500);

    case_set_deadline(60 + rounds / 20);
    state = seed * COUNT_OF(circumstances) +
            (size_t)((const struct circumstance *)case_row() - circumstances);
    frames = map_untouched(FRAMES * PAGE);
    expected = map_untouched(MOST_PAGES * PAGE);
    mallopt(M_MMAP_THRESHOLD, (int)(LONGEST / 2));
    helper = spawn(run_errands);
    enter_circumstance(case_row());
    set_thread_running(false);
    own = default_end();
    own.size = LONGEST;
    end_connect(&own, helper);
    for (uint64_t round = 0; round < rounds; round++) {
        struct block *block = &blocks[below(BLOCKS)];
        const struct step *step = &steps[below(COUNT_OF(steps))];
        const struct region *region = &regions[below(REGIONS)];

        note("TEST_SEED=%lu, step %lu: %s", seed, round,
             block->view.length ? step->name : "allocate");
        (block->view.length ? step->take : allocate)(block);
        check_blocks();
        if (region->mr)
            check_region(region);
    }
    for (struct region *region = regions; region < regions + REGIONS; region++)
        check(!region->mr || ibv_dereg_mr(region->mr) == 0);
    check_blocks();
    tell(helper, &(struct errand){0}, sizeof(struct errand));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(memory_and_regions_match_the_model, circumstances),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
