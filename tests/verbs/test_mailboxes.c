/* The mailbox allocator of <verbatim/mailbox.h>. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include <verbatim/mailbox.h>

#include "support/support.h"

#define HUGE_PAGE (2 * MIB)
#define POOL "/sys/kernel/mm/hugepages/hugepages-2048kB/"
#define THREADS 4

typedef struct verbatim_mailbox_allocator allocator_t;
typedef const struct verbatim_mailbox mailbox_t;

static struct ibv_pd *pd;

static void open_pd(void)
{
    require_verbatim("it is Verbatim's own interface");
    if (!pd)
        pd = create_pd(open_device());
}

static int destroy_allocator(void *allocator)
{
    return verbatim_mailbox_allocator_destroy(allocator);
}

static allocator_t *create(size_t page, size_t size, size_t count, unsigned flags)
{
    allocator_t *allocator = NULL;

    open_pd();
    check_equal(verbatim_mailbox_allocator_create(pd, page, size, count, flags, &allocator), 0);
    return keep(allocator, destroy_allocator);
}

static mailbox_t *take(allocator_t *allocator)
{
    mailbox_t *mailbox = NULL;

    check_equal(verbatim_mailbox_alloc(allocator, &mailbox), 0);
    return mailbox;
}

static void give(allocator_t *allocator, mailbox_t *mailbox)
{
    check_equal(verbatim_mailbox_free(allocator, mailbox), 0);
}

static uint8_t *bytes_of(mailbox_t *mailbox)
{
    return (uint8_t *)mailbox->base + mailbox->offset;
}

static enum verbatim_pages pages_of(allocator_t *allocator)
{
    enum verbatim_pages pages;

    check_equal(verbatim_mailbox_allocator_pages(allocator, &pages), 0);
    return pages;
}

/* A figure from /proc/self/smaps for the mapping at an address, in bytes. 0 if there is none. */
static size_t mapping_figure(const void *address, const char *label)
{
    FILE *smaps = fopen("/proc/self/smaps", "re");
    char line[4200];
    bool inside = false;
    size_t figure = 0;

    check(smaps);
    while (fgets(line, sizeof(line), smaps)) {
        char *rest;
        uintptr_t start = strtoull(line, &rest, 16);

        if (*rest == '-')
            inside =
                start <= (uintptr_t)address && (uintptr_t)address < strtoull(rest + 1, NULL, 16);
        else if (inside && strncmp(line, label, strlen(label)) == 0)
            figure = strtoull(line + strlen(label), NULL, 10) * KIB;
    }
    fclose(smaps);
    return figure;
}

static bool is_mapped(const void *address)
{
    return mapping_figure(address, "Size:") != 0;
}

static const struct shape {
    const char *name;
    size_t page; /* 0 for the system's */
    size_t size;
    size_t count;
} shapes[] = {
    {"one byte", 0, 1, 1},
    {"1,000 bytes", 0, 1000, 10},
    {"larger than a page", 0, 70001, 3},
    {"2 MiB pages", 2 * MIB, 1000, 2100},
    {"8 MiB pages", 8 * MIB, 4096, 2},
};

static void offsets_are_exact_and_slabs_are_added(void)
{
    static mailbox_t *mailboxes[3 * 2100];
    const struct shape *shape = case_row();
    size_t page = shape->page ? shape->page : page_size();
    size_t slab_size = (shape->size * shape->count + page - 1) / page * page;
    allocator_t *allocator = create(page, shape->size, shape->count, 0);

    for (size_t i = 0; i < 3 * shape->count; i++) {
        mailbox_t *mailbox = mailboxes[i] = take(allocator);
        mailbox_t *first = mailboxes[i - i % shape->count];

        check_equal(mailbox->slab, i / shape->count);
        check_equal(mailbox->offset, i % shape->count * shape->size);
        check(mailbox->base == first->base && mailbox->key == first->key);
        check(mailbox->slab == 0 || mailbox->key != mailboxes[0]->key);
        check_equal((uintptr_t)mailbox->base % page_size(), 0);
        check_zeros(bytes_of(mailbox), shape->size);
        fill_pattern(bytes_of(mailbox), shape->size, i);
    }
    check_equal(mapping_figure(mailboxes[0]->base, "Size:"), slab_size);
    for (size_t i = 0; i < 3 * shape->count; i++) {
        check_pattern(bytes_of(mailboxes[i]), shape->size, i);
        give(allocator, mailboxes[i]);
    }
}

static void first_slab_is_mapped_at_creation(void)
{
    dispose(create(page_size(), 64, 64, 0));

    size_t before = count_shared_mappings();
    allocator_t *allocator = create(page_size(), 64, 64, 0);

    check_equal(count_shared_mappings(), before + 1);
    give(allocator, take(allocator));
    check_equal(count_shared_mappings(), before + 1);
}

static void largest_page_size_is_a_rounding_unit(void)
{
    /* So that half a gibibyte is not really taken. */
    check_equal(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0), 0);

    allocator_t *allocator = create(512 * MIB, 1000, 1, 0);
    mailbox_t *mailbox = take(allocator);

    check_equal(mapping_figure(mailbox->base, "Size:"), 512 * MIB);
    give(allocator, mailbox);
}

static void freed_mailboxes_are_reused_before_growing(void)
{
    allocator_t *allocator = create(page_size(), 100, 2, 0);
    mailbox_t *first = take(allocator);
    mailbox_t *second = take(allocator);

    fill_pattern(bytes_of(first), 100, 1);
    give(allocator, second);
    give(allocator, first);
    check(take(allocator) == first);
    check(take(allocator) == second);
    check_pattern(bytes_of(first), 100, 1);
    give(allocator, first);
    give(allocator, second);
}

static const struct bad_shape {
    const char *name;
    size_t page;
    size_t size;
    size_t count;
    unsigned flags;
    const char *fact;
} bad_shapes[] = {
    {"no page size", 0, 64, 1, 0, "0"},
    {"a page size below the system's", 512, 64, 1, 0, "512"},
    {"a page size of 1 MiB", MIB, 64, 1, 0, "1048576"},
    {"a page size of 6 MiB", 6 * MIB, 64, 1, 0, "6291456"},
    {"a page size of 1 GiB", 1024 * MIB, 64, 1, 0, "1073741824"},
    {"no size", HUGE_PAGE, 0, 1, 0, "0"},
    {"no count", HUGE_PAGE, 64, 0, 0, "0"},
    {"a product that wraps", HUGE_PAGE, SIZE_MAX / 2 + 2, 2, 0, "2"},
    {"a size that wraps when rounded", HUGE_PAGE, SIZE_MAX, 1, 0, "1"},
    {"too many mailboxes", HUGE_PAGE, 1, (1 << 24) + 1, 0, "16777217"},
    {"an unknown flag", HUGE_PAGE, 64, 1, 0x80, "0x80"},
};

static void expect_no_allocator(struct ibv_pd *domain, const struct bad_shape *shape, int error)
{
    size_t mappings = count_shared_mappings();
    size_t descriptors = count_descriptors();
    allocator_t *allocator = (allocator_t *)&allocator;

    check_equal(verbatim_mailbox_allocator_create(domain, shape->page, shape->size, shape->count,
                                                  shape->flags, &allocator),
                error);
    check(!allocator);
    check_equal(count_shared_mappings(), mappings);
    check_equal(count_descriptors(), descriptors);
    expect_explanation(shape->fact);
}

static void bad_shapes_are_refused(void)
{
    open_pd();
    expect_no_allocator(pd, case_row(), EINVAL);
}

static void null_arguments_are_refused(void)
{
    allocator_t *allocator = create(page_size(), 64, 4, 0);
    mailbox_t *first = take(allocator);
    mailbox_t *mailbox = first;
    enum verbatim_pages pages;

    expect_no_allocator(NULL, &(struct bad_shape){"", HUGE_PAGE, 64, 1, 0, "NULL"}, EINVAL);
    check_equal(verbatim_mailbox_allocator_create(pd, HUGE_PAGE, 64, 1, 0, NULL), EINVAL);
    check_equal(verbatim_mailbox_allocator_destroy(NULL), EINVAL);
    check_equal(verbatim_mailbox_allocator_pages(NULL, &pages), EINVAL);
    check_equal(verbatim_mailbox_allocator_pages(allocator, NULL), EINVAL);
    check_equal(verbatim_mailbox_alloc(allocator, NULL), EINVAL);
    check_equal(verbatim_mailbox_alloc(NULL, &mailbox), EINVAL);
    check(!mailbox);
    check_equal(verbatim_mailbox_free(allocator, NULL), EINVAL);
    check_equal(verbatim_mailbox_free(NULL, first), EINVAL);

    mailbox = take(allocator);
    check_equal(mailbox->offset, 64);
    give(allocator, mailbox);
    give(allocator, first);
}

static void double_and_foreign_frees_change_nothing(void)
{
    allocator_t *allocator = create(page_size(), 64, 4, 0);
    allocator_t *other = create(page_size(), 64, 4, 0);
    mailbox_t *own = take(allocator);
    mailbox_t *foreign = take(other);
    struct verbatim_mailbox copy = *own;

    check_equal(verbatim_mailbox_free(allocator, foreign), EINVAL);
    check_equal(verbatim_mailbox_free(allocator, &copy), EINVAL);
    copy.slab = UINT32_MAX;
    check_equal(verbatim_mailbox_free(allocator, &copy), EINVAL);
    give(other, foreign);
    give(allocator, own);
    check_equal(verbatim_mailbox_free(allocator, own), EINVAL);

    check(take(allocator) == own);

    mailbox_t *next = take(allocator);

    check_equal(next->offset, 64);
    give(allocator, own);
    give(allocator, next);
}

static void destroying_unmaps_everything_once_all_are_back(void)
{
    allocator_t *allocator = create(page_size(), 64, 1, 0);
    mailbox_t *mailboxes[] = {take(allocator), take(allocator), take(allocator)};
    void *bases[COUNT_OF(mailboxes)];

    check_equal(ibv_dealloc_pd(pd), EBUSY);
    for (size_t i = 0; i < COUNT_OF(mailboxes); i++) {
        check_equal(verbatim_mailbox_allocator_destroy(allocator), EBUSY);
        expect_explanation("mailbox", decimal(COUNT_OF(mailboxes) - i));
        bases[i] = mailboxes[i]->base;
        check(is_mapped(bases[i]));
        give(allocator, mailboxes[i]);
    }
    dispose(allocator);
    for (size_t i = 0; i < COUNT_OF(bases); i++)
        check(!is_mapped(bases[i]));
}

/* The mailbox becomes the target's buffer, so that every operation is tried on it. */
static void check_peer_access(size_t page, enum verbatim_pages least)
{
    allocator_t *allocator = NULL;
    mailbox_t *mailboxes[4] = {NULL};
    struct ibv_mr slab;

    target->size = 20000;
    connect_pair();
    on (target) {
        pd = target->pd;
        allocator = create(page, target->size, 2, 0);
        for (size_t i = 0; i < COUNT_OF(mailboxes); i++)
            mailboxes[i] = take(allocator);
        check(mailboxes[3]->pages >= least);
        target->buffer = bytes_of(mailboxes[3]);
        slab = (struct ibv_mr){.addr = target->buffer, .lkey = mailboxes[3]->key};
        slab.rkey = slab.lkey;
        target->mr = &slab;
        end_offer(target, &slab);
    }
    for (size_t i = 0; i < COUNT_OF(rc_operations); i++)
        check_transfer(rc_operations[i].opcode, i < BULK_OPERATION_COUNT ? target->size : 8);
    on (target) {
        for (size_t i = 0; i < COUNT_OF(mailboxes); i++) {
            check_zeros(bytes_of(mailboxes[i]), target->size);
            give(allocator, mailboxes[i]);
        }
        dispose(allocator);
    }
    on (initiator) {
        prepare(initiator, IBV_WR_RDMA_WRITE, 8);
        complete(initiator, IBV_WC_REM_ACCESS_ERR);
    }
}

static void peer_reaches_a_mailbox_until_it_is_destroyed(void)
{
    check_peer_access(page_size(), VERBATIM_PAGES_PLAIN);
}

static void *churn(void *allocator)
{
    static atomic_uint seeds;
    uint64_t seed = seeds++;
    mailbox_t *held[16];

    for (int round = 0; round < 2000; round++) {
        for (size_t i = 0; i < COUNT_OF(held); i++) {
            held[i] = take(allocator);
            fill_pattern(bytes_of(held[i]), 24, seed * COUNT_OF(held) + i);
        }
        for (size_t i = 0; i < COUNT_OF(held); i++) {
            check_pattern(bytes_of(held[i]), 24, seed * COUNT_OF(held) + i);
            check(held[i]->slab < THREADS * COUNT_OF(held) / 4);
            give(allocator, held[i]);
        }
    }
    return NULL;
}

static void threads_never_get_the_same_mailbox(void)
{
    allocator_t *allocator = create(page_size(), 24, 4, 0);
    pthread_t threads[THREADS];

    for (size_t i = 0; i < THREADS; i++)
        threads[i] = start_thread(churn, allocator);
    for (size_t i = 0; i < THREADS; i++)
        join_thread(threads[i]);
}

static void child_cannot_use_its_parents_allocator(void)
{
    allocator_t *allocator = create(page_size(), 64, 4, 0);
    mailbox_t *mailbox = take(allocator);
    struct peer peer;

    if (fork_peer(&peer)) {
        check(!is_mapped(mailbox->base));
        check_equal(verbatim_mailbox_alloc(allocator, &mailbox), EIO);
        return;
    }
    give(allocator, mailbox);
}

/* 0 where the kernel has no such pool. */
static size_t read_pool(const char *path)
{
    FILE *file = fopen(path, "re");
    char line[32] = "0";

    if (file) {
        check(fgets(line, sizeof(line), file));
        fclose(file);
    }
    return strtoull(line, NULL, 10);
}

static bool resize_pool(size_t pages)
{
    FILE *file = fopen(POOL "nr_hugepages", "we");

    return file && fprintf(file, "%zu\n", pages) > 0 && fclose(file) == 0;
}

static size_t spare_hugetlb_pages(void)
{
    return read_pool(POOL "free_hugepages") - read_pool(POOL "resv_hugepages");
}

static void pages_are_what_they_are_said_to_be(void)
{
    allocator_t *allocator = create(2 * HUGE_PAGE, 64, 1, 0);
    mailbox_t *mailbox = take(allocator);

    memset(mailbox->base, 1, 2 * HUGE_PAGE);
    check_equal(pages_of(allocator), mailbox->pages);
    check_equal(mapping_figure(mailbox->base, "KernelPageSize:") >= HUGE_PAGE,
                mailbox->pages == VERBATIM_PAGES_HUGETLB);
    check_equal(mapping_figure(mailbox->base, "ShmemPmdMapped:") == 2 * HUGE_PAGE,
                mailbox->pages == VERBATIM_PAGES_TRANSPARENT_HUGE);
    give(allocator, mailbox);
    check_equal(pages_of(create(page_size(), HUGE_PAGE, 1, 0)), VERBATIM_PAGES_PLAIN);
}

static void required_huge_pages_may_be_missing(void)
{
    const struct bad_shape required = {
        "", HUGE_PAGE, 64, 1, VERBATIM_MAILBOX_REQUIRE_HUGE_PAGES, "huge pages"};

    if (spare_hugetlb_pages() > 0 || read_pool(POOL "nr_overcommit_hugepages") > 0)
        skip_case("the host has hugetlb pages to spare");
    check_equal(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0), 0);
    check_equal(pages_of(create(HUGE_PAGE, 64, 1, 0)), VERBATIM_PAGES_PLAIN);
    expect_no_allocator(pd, &required, ENOMEM);
}

static void peer_reaches_hugetlb_pages(void)
{
    check_peer_access(HUGE_PAGE, VERBATIM_PAGES_HUGETLB);
}

static void hugetlb_pages_are_taken_and_given_back(void)
{
    size_t spare = spare_hugetlb_pages();
    allocator_t *allocator = create(2 * HUGE_PAGE, 64, 1, VERBATIM_MAILBOX_REQUIRE_HUGE_PAGES);

    check_equal(pages_of(allocator), VERBATIM_PAGES_HUGETLB);
    check_equal(spare_hugetlb_pages(), spare - 2);
    dispose(allocator);
    check_equal(spare_hugetlb_pages(), spare);
    pages_are_what_they_are_said_to_be();
}

static void growth_stops_when_required_pages_run_out(void)
{
    size_t spare = spare_hugetlb_pages();

    if (spare > 16 || read_pool(POOL "nr_overcommit_hugepages") > 0)
        skip_case("the host has too many hugetlb pages to use up");
    check_equal(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0), 0);

    allocator_t *strict =
        create(HUGE_PAGE, spare * HUGE_PAGE, 1, VERBATIM_MAILBOX_REQUIRE_HUGE_PAGES);
    mailbox_t *only = take(strict);
    mailbox_t *more = only;

    check_equal(verbatim_mailbox_alloc(strict, &more), ENOMEM);
    check(!more);
    check_equal(pages_of(create(HUGE_PAGE, 64, 1, 0)), VERBATIM_PAGES_PLAIN);
    give(strict, only);
}

static const struct hugetlb_case {
    const char *name;
    void (*run)(void);
} hugetlb_cases[] = {
    {"a peer reaches them", peer_reaches_hugetlb_pages},
    {"they are taken and given back", hugetlb_pages_are_taken_and_given_back},
    {"they run out", growth_stops_when_required_pages_run_out},
};

/* Root adds a few pages to the host's pool, and takes them out however the case ends. */
static void with_hugetlb_pages(void)
{
    const size_t needed = 4;
    size_t pool = read_pool(POOL "nr_hugepages");
    bool added = spare_hugetlb_pages() < needed && resize_pool(pool + needed);
    pid_t pid = fork_dependent();
    int status;

    if (pid == 0) {
        case_set_deadline(30);
        if (spare_hugetlb_pages() < needed)
            skip_case("no hugetlb pages can be reserved");
        ((const struct hugetlb_case *)case_row())->run();
        finish_process();
    }
    check_equal(waitpid(pid, &status, 0), pid);
    check(!added || resize_pool(pool));
    _exit(WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(offsets_are_exact_and_slabs_are_added, shapes),
        CASE(first_slab_is_mapped_at_creation),
        CASE(largest_page_size_is_a_rounding_unit),
        CASE(freed_mailboxes_are_reused_before_growing),
        CASE_FOR_EACH(bad_shapes_are_refused, bad_shapes),
        CASE(null_arguments_are_refused),
        CASE(double_and_foreign_frees_change_nothing),
        CASE(destroying_unmaps_everything_once_all_are_back),
        PAIR_CASE(peer_reaches_a_mailbox_until_it_is_destroyed),
        CASE(threads_never_get_the_same_mailbox),
        CASE(child_cannot_use_its_parents_allocator),
        CASE(pages_are_what_they_are_said_to_be),
        CASE(required_huge_pages_may_be_missing),
        CASE_FOR_EACH(with_hugetlb_pages, hugetlb_cases),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
