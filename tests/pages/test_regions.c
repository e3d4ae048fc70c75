/* Adoption as programs meet it: through the verbs, with a peer that is using the memory. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "pages/observe.h"
#include "support/support.h"

#define PAGES 16
#define LENGTH (PAGES * PAGE)

static struct ibv_mr *offer(void *address, size_t length)
{
    struct ibv_mr *mr = register_memory(target->pd, address, length, FULL_ACCESS);

    end_offer(target, mr);
    return mr;
}

static void require_mapped_route(void)
{
    require_verbatim("an adapter does not adopt pages");
    if (!is_route_auto())
        skip_case("VERBATIM_ROUTE turns adoption off");
}

static void write_pattern(size_t length, uint64_t seed)
{
    fill_pattern(initiator->buffer, length, seed);
    perform(initiator, IBV_WR_RDMA_WRITE, length);
}

/* Each word is written once, so no later write covers up one that was lost. Word 0 is the last. */
static void write_every_word(size_t count)
{
    for (size_t i = count; i-- > 0;) {
        size_t word = i * 521 % count;

        *(uint64_t *)initiator->buffer = word + 1;
        prepare(initiator, IBV_WR_RDMA_WRITE, sizeof(uint64_t));
        redirect(initiator, initiator->remote.address + word * sizeof(uint64_t),
                 initiator->remote.rkey);
        complete(initiator, IBV_WC_SUCCESS);
    }
}

static void add_or_remove_a_region(uint8_t *pages)
{
    static struct ibv_mr *regions[3];
    static uint64_t state = 1;
    struct ibv_mr **slot = &regions[random_below(&state, COUNT_OF(regions))];
    size_t first = random_below(&state, PAGES / 2);
    size_t count = 1 + random_below(&state, PAGES / 2);

    if (*slot) {
        dispose(*slot);
        *slot = NULL;
    } else {
        *slot = register_memory(target->pd, pages + first * PAGE, count * PAGE, FULL_ACCESS);
    }
}

/* Small regions and the edges of large ones take a slower route, into pages that others move. */
static const struct placement {
    const char *name;
    size_t offset; /* these two in eighths of a page */
    size_t length;
    int rounds;
} placements[] = {
    {"whole pages", 16, 64, 12},
    {"with edges", 28, 16, 40},
    {"no whole page", 33, 4, 150},
};

static void writes_survive_overlapping_regions(void)
{
    const struct placement *placement = case_row();
    size_t count = placement->length * PAGE / 8 / sizeof(uint64_t);
    uint8_t *pages = map_untouched(LENGTH);
    _Atomic uint64_t *words = (_Atomic uint64_t *)(pages + placement->offset * PAGE / 8);

    /* A userfaultfd would catch these writes too, and hide a fault in holding peers off. */
    block_call(SYS_userfaultfd, EPERM);
    connect_pair();
    on (target)
        offer(words, count * sizeof(uint64_t));
    for (int round = 0; round < placement->rounds; round++) {
        if (is_here(initiator))
            write_every_word(count);
        else
            wait_until((add_or_remove_a_region(pages), words[0] != 0));
        on (target) {
            for (size_t word = 0; word < count; word++)
                check_equal(atomic_exchange(&words[word], 0), word + 1);
        }
    }
}

static void overwrite_in_child(uint8_t *pages, uint64_t seed)
{
    struct peer child;

    if (fork_peer(&child)) {
        check_pattern(pages, LENGTH, seed);
        memset(pages, 0, LENGTH);
        _exit(0);
    }
    join_child(child);
}

static void a_region_works_on_after_a_fork(void)
{
    uint8_t *pages = map_untouched(LENGTH);

    require_verbatim("older kernels keep an adapter's pages from children");
    connect_pair();
    on (target)
        offer(pages, LENGTH);
    for (uint64_t seed = 1; seed <= 2; seed++) {
        on (initiator)
            write_pattern(LENGTH, seed);
        on (target) {
            overwrite_in_child(pages, seed);
            check_pattern(pages, LENGTH, seed);
            check_equal(is_shared(pages), is_route_auto());
        }
    }
}

static void fork_init_is_not_needed_and_hides_nothing(void)
{
    uint8_t *pages = map_pattern(LENGTH, 1);

    require_verbatim("older kernels keep an adapter's pages from children");
    check_equal(setenv("RDMAV_FORK_SAFE", "1", true), 0);
    check_equal(ibv_fork_init(), 0);
    register_memory(create_pd(open_device()), pages + PAGE / 2, LENGTH - PAGE, FULL_ACCESS);
    check_equal(ibv_is_fork_initialized(), IBV_FORK_UNNEEDED);
    overwrite_in_child(pages, 1);
    check_pattern(pages, LENGTH, 1);
}

static void memory_may_be_replaced_before_deregistration(void)
{
    uint8_t *pages = map_pattern(LENGTH, 1);
    struct ibv_mr *stale = NULL;

    connect_pair();
    on (target)
        stale = offer(pages, LENGTH);
    on (initiator)
        write_pattern(LENGTH, 2);
    on (target) {
        check(mmap(pages, LENGTH, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
              pages);
        offer(pages, LENGTH);
        dispose(stale);
        check_zeros(pages, LENGTH);
    }
    on (initiator)
        write_pattern(LENGTH, 3);
    on (target)
        check_pattern(pages, LENGTH, 3);
}

static uint8_t *with_sleeping_threads(void)
{
    start_sleeper();
    start_sleeper();
    return map_untouched(LENGTH);
}

static uint8_t *in_two_files(void)
{
    uint8_t *pages = map_untouched(LENGTH);

    for (uint8_t *half = pages; half < pages + LENGTH; half += LENGTH / 2) {
        int fd = memfd_create("half", 0);

        check_equal(ftruncate(fd, (off_t)LENGTH), 0);
        check(mmap(half, LENGTH / 2, READ_WRITE, MAP_SHARED | MAP_FIXED, fd, (off_t)PAGE) == half);
    }
    return pages;
}

static const struct memory {
    const char *name;
    uint8_t *(*make)(void);
} memories[] = {
    {"sleeping threads", with_sleeping_threads},
    {"two memfds", in_two_files},
};

/* With the copy route blocked and the target stopped, only the mapped route is left. */
static void an_ordinary_user_gets_the_mapped_route(void)
{
    uint8_t *pages = NULL;

    require_mapped_route();
    become_ordinary();
    require_userfaultfd(false);
    block_call(SYS_process_vm_writev, EPERM);
    connect_pair();
    on (target) {
        pages = ((const struct memory *)case_row())->make();
        offer(pages, LENGTH);
    }
    on (initiator) {
        stop_child(target_process());
        write_pattern(LENGTH, 4);
        resume_child(target_process());
    }
    on (target)
        check_pattern(pages, LENGTH, 4);
}

static void a_busy_program_without_userfaultfd_takes_a_slower_route(void)
{
    uint8_t *pages = map_untouched(LENGTH);
    struct writer *writer = NULL;

    block_call(SYS_userfaultfd, EPERM);
    connect_pair();
    on (target) {
        writer = start_writer(map_untouched(PAGE), PAGE);
        offer(pages, LENGTH);
        check(!is_shared(pages));
    }
    on (initiator)
        write_pattern(LENGTH, 5);
    on (target) {
        check_pattern(pages, LENGTH, 5);
        stop_writer(writer);
    }
}

static void promise_gives_a_busy_program_the_mapped_route(void)
{
    uint8_t *pages = map_untouched(LENGTH);
    struct writer *writer = NULL;

    setenv("VERBATIM_SHARE", "always", 1);
    require_mapped_route();
    block_call(SYS_userfaultfd, EPERM);
    block_call(SYS_process_vm_writev, EPERM);
    connect_pair();
    on (target) {
        writer = start_writer(map_untouched(PAGE), PAGE);
        fill_pattern(pages, LENGTH, 5);
        offer(pages, LENGTH);
        check(is_shared(pages));
        check_pattern(pages, LENGTH, 5);
    }
    on (initiator) {
        stop_child(target_process());
        write_pattern(LENGTH, 6);
        resume_child(target_process());
    }
    on (target) {
        check_pattern(pages, LENGTH, 6);
        stop_writer(writer);
    }
}

/* Whichever thread polls may place a message there, and the program has no say in when. */
static void promise_does_not_cover_the_pages_of_another_region(void)
{
    uint8_t *pages = map_pattern(LENGTH, 1);

    setenv("VERBATIM_SHARE", "always", 1);
    require_mapped_route();
    block_call(SYS_userfaultfd, EPERM);

    struct ibv_pd *pd = create_pd(open_device());
    struct writer *writer = start_writer(map_untouched(PAGE), PAGE);

    register_memory(pd, pages + PAGE - 8, 8, FULL_ACCESS);
    register_memory(pd, pages, LENGTH / 2, FULL_ACCESS);
    check(!is_shared(pages));
    /* Neighbours have only an edge in common. */
    register_memory(pd, pages + LENGTH / 2, 8, FULL_ACCESS);
    register_memory(pd, pages + LENGTH / 2 + 8, LENGTH / 2 - 8, FULL_ACCESS);
    check(is_shared(pages + LENGTH / 2 + PAGE));
    check_pattern(pages, LENGTH, 1);
    stop_writer(writer);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(writes_survive_overlapping_regions, placements),
        CASE(a_region_works_on_after_a_fork),
        CASE(fork_init_is_not_needed_and_hides_nothing),
        PAIR_CASE(memory_may_be_replaced_before_deregistration),
        CASE_FOR_EACH(an_ordinary_user_gets_the_mapped_route, memories),
        CASE(a_busy_program_without_userfaultfd_takes_a_slower_route),
        CASE(promise_gives_a_busy_program_the_mapped_route),
        CASE(promise_does_not_cover_the_pages_of_another_region),
    };

    initiator->size = LENGTH;
    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
