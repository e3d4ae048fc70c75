/* A key names pages, not addresses: a region keeps its own whatever the program does with them. */
#include <fcntl.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/shm.h>

#include "pages/circumstances.h"
#include "pages/observe.h"
#include "support/support.h"

#define LENGTH (256 * KIB)
/* The region starts and ends inside pages. */
#define MARGIN 100
#define REGION (LENGTH - 2 * MARGIN)

static uint8_t *map_fixed(void *address, size_t length)
{
    check(mmap(address, length, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
          address);
    return address;
}

static uint8_t *private_pages(void)
{
    return map_untouched(LENGTH);
}

static uint8_t *locked_pages(void)
{
    uint8_t *pages = map_untouched(LENGTH);

    if (syscall(SYS_mlock, pages, LENGTH) != 0)
        skip_case("so much cannot be locked");
    return pages;
}

static int file;

static uint8_t *map_file(int sharing)
{
    file = memfd_create("file", 0);
    check_equal(ftruncate(file, LENGTH), 0);
    return mmap(map_untouched(LENGTH), LENGTH, READ_WRITE, sharing | MAP_FIXED, file, 0);
}

static uint8_t *shared_file(void)
{
    return map_file(MAP_SHARED);
}

static uint8_t *private_file(void)
{
    return map_file(MAP_PRIVATE);
}

static uint8_t *segment(void)
{
    int id = shmget(IPC_PRIVATE, LENGTH, 0600);

    if (id < 0)
        skip_case("there is no System V shared memory");

    void *pages = shmat(id, NULL, 0);

    check_equal(shmctl(id, IPC_RMID, NULL), 0);
    return pages;
}

static void require_glibc_malloc(size_t mapping_threshold)
{
    if (is_sanitized() || strstr(getenv("LD_PRELOAD") ?: "", "malloc"))
        skip_case("the allocator is not glibc's");
    check_equal(mallopt(M_MMAP_THRESHOLD, (int)mapping_threshold), 1);
}

/* Takes some of the heap for good, so that later blocks go elsewhere. */
static void use_up_heap(size_t size)
{
    static void *volatile taken;

    taken = malloc(size);
    check(taken);
}

static uint8_t *mapped_block(void)
{
    require_glibc_malloc(LENGTH / 2);
    use_up_heap(mallinfo2().keepcost); /* or the heap's top would be used first */
    return malloc(LENGTH);
}

#define SMALL_BLOCK 1000

static uint8_t *padding;
static uint8_t *small_block;

static int free_kept(void *block)
{
    free(block);
    return 0;
}

/* Far enough above the last block in use for all of it to be trimmed. */
static uint8_t *allocate_at_top(bool above_small_block)
{
    require_glibc_malloc(16 * MIB);

    void *volatile room_for_others = malloc(MIB / 2);

    keep(malloc(MIB), free_kept);
    padding = malloc(MIB);
    while (above_small_block && small_block < padding)
        check(small_block = malloc(SMALL_BLOCK));

    uint8_t *block = malloc(4 * LENGTH);

    free(room_for_others);
    return block;
}

static uint8_t *block_at_top(void)
{
    return allocate_at_top(false);
}

static uint8_t *block_above_a_small_one(void)
{
    return allocate_at_top(true);
}

static void *fill_a_heap(void *result)
{
    uint8_t *first = malloc(LENGTH);
    uint8_t *block = first;

    while ((uintptr_t)block / (64 * MIB) == (uintptr_t)first / (64 * MIB)) {
        padding = block;
        block = malloc(LENGTH);
        check(block);
    }
    *(uint8_t **)result = block;
    return NULL;
}

/* First a larger block shows that so little is not trimmed. */
static uint8_t *block_alone_in_a_heap(void)
{
    uint8_t *block = block_at_top();
    struct ibv_mr *mr = register_memory(target->pd, block, LENGTH, FULL_ACCESS);

    check_equal(mallopt(M_TRIM_THRESHOLD, 64 * MIB), 1);
    free(block);
    dispose(mr);
    join_thread(start_thread(fill_a_heap, &block));
    return block;
}

static uint8_t *pages_at_break(void)
{
    check_equal(brk((void *)(((uintptr_t)sbrk(0) + PAGE - 1) / PAGE * PAGE)), 0);
    return sbrk(LENGTH);
}

/* Each gives the program's new memory at those addresses, if it has any. */

static uint8_t *unmap(uint8_t *pages)
{
    check_equal(munmap(pages, LENGTH), 0);
    return NULL;
}

static uint8_t *unmap_and_reuse(uint8_t *pages)
{
    unmap(pages);
    return map_fixed(pages, LENGTH);
}

static uint8_t *unmap_by_number(uint8_t *pages)
{
    check_equal(syscall(SYS_munmap, pages, LENGTH), 0);
    return map_fixed(pages, LENGTH);
}

/* The hole has room for the rest, and is the kernel's first choice once the others are full. */
static uint8_t *make_hole(uint8_t *pages)
{
    check_equal(munmap(pages, LENGTH / 2), 0);
    for (int i = 0; i < 1000 && map_pages(LENGTH / 2, PROT_NONE) != pages; i++)
        continue;
    check_equal(munmap(pages, LENGTH / 2), 0);
    return pages;
}

static uint8_t *unmap_over_a_hole(uint8_t *pages)
{
    return unmap_and_reuse(make_hole(pages));
}

static uint8_t *discard_over_a_hole(uint8_t *pages)
{
    check_refused(madvise(make_hole(pages), LENGTH, MADV_DONTNEED) == 0, ENOMEM);
    return map_fixed(pages, LENGTH / 2);
}

static uint8_t *map_over(uint8_t *pages)
{
    return map_fixed(pages, LENGTH);
}

static uint8_t *remap_over(uint8_t *pages)
{
    return mremap(map_untouched(LENGTH), LENGTH, LENGTH, MREMAP_MAYMOVE | MREMAP_FIXED, pages);
}

static uint8_t *discard(uint8_t *pages)
{
    check_equal(madvise(pages, LENGTH, MADV_DONTNEED), 0);
    return pages;
}

static uint8_t *discard_page_by_page(uint8_t *pages)
{
    for (size_t i = 0; i < LENGTH / PAGE; i++)
        check_equal(madvise(pages + i * 7 % (LENGTH / PAGE) * PAGE, PAGE, MADV_DONTNEED), 0);
    return pages;
}

static uint8_t *punch(uint8_t *pages)
{
    check_equal(madvise(pages, LENGTH, MADV_REMOVE), 0);
    return pages;
}

static uint8_t *punch_file(uint8_t *pages)
{
    check_equal(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, LENGTH), 0);
    return pages;
}

static uint8_t *truncate_file(uint8_t *pages)
{
    check_equal(ftruncate(file, 0), 0);
    return NULL;
}

static uint8_t *punch_file_by_number(uint8_t *pages)
{
    check_equal(
        syscall(SYS_fallocate, file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0L, LENGTH), 0);
    return pages;
}

static uint8_t *truncate_file_by_number(uint8_t *pages)
{
    check_equal(syscall(SYS_ftruncate, file, 0L), 0);
    return NULL;
}

static uint8_t *unmap_and_truncate(uint8_t *pages)
{
    return unmap(pages) ?: truncate_file(pages);
}

static uint8_t *detach(uint8_t *pages)
{
    check_equal(shmdt(pages), 0);
    return map_fixed(pages, LENGTH);
}

static uint8_t *detach_by_number(uint8_t *pages)
{
    check_equal(syscall(SYS_shmdt, pages), 0);
    return map_fixed(pages, LENGTH);
}

static uint8_t *attach_over(uint8_t *pages)
{
    int id = shmget(IPC_PRIVATE, LENGTH, 0600);

    check(shmat(id, pages + 1, SHM_REMAP | SHM_RND) == pages);
    check_equal(shmctl(id, IPC_RMID, NULL), 0);
    return pages;
}

static uint8_t *free_block(uint8_t *block)
{
    free(block);
    return calloc(1, LENGTH);
}

static uint8_t *grow_block(uint8_t *block)
{
    uint8_t *grown = realloc(block, 64 * LENGTH);

    check_pattern(grown + MARGIN, REGION, 1);
    free(grown);
    return calloc(1, LENGTH);
}

/* glibc wants a page more for that, and the page after the block is taken. */
static uint8_t *claim_usable_size(uint8_t *block)
{
    return free_block(realloc(block, malloc_usable_size(block)));
}

static uint8_t *free_and_trim(uint8_t *block)
{
    uintptr_t address = (uintptr_t)block;

    free(padding);
    free(block);
    check((uintptr_t)sbrk(0) < address);
    use_up_heap(MIB);
    return calloc(1, LENGTH);
}

/* The block is free at the top of the heap, and goes when the one below it is resized. */
static uint8_t *trim_by_realloc(uint8_t *block, size_t size)
{
    uintptr_t address = (uintptr_t)block;

    check_equal(mallopt(M_TRIM_THRESHOLD, 3 * MIB / 2), 1);
    free(block);
    check((uintptr_t)sbrk(0) > address);
    padding = realloc(padding, size);
    check(padding);
    check((uintptr_t)sbrk(0) < address);
    return NULL;
}

static uint8_t *shrink_neighbour(uint8_t *block)
{
    return trim_by_realloc(block, 1);
}

static uint8_t *move_neighbour(uint8_t *block)
{
    return trim_by_realloc(block, 32 * MIB);
}

/* A small block joins the top of the heap only if the thread's cache for its size is full. */
static uint8_t *free_small_neighbour(uint8_t *block)
{
    void *fillers[8];

    for (size_t i = 0; i < COUNT_OF(fillers); i++)
        fillers[i] = malloc(SMALL_BLOCK);
    check_equal(mallopt(M_TRIM_THRESHOLD, 3 * MIB / 2), 1);
    free(block);
    free(padding);
    for (size_t i = 0; i < COUNT_OF(fillers); i++)
        free(fillers[i]);
    free(small_block);
    return NULL;
}

static uint8_t *trim_later(uint8_t *block)
{
    uintptr_t address = (uintptr_t)block;

    check_equal(mallopt(M_TRIM_THRESHOLD, 64 * MIB), 1);
    free(padding);
    free(block);
    check_equal(malloc_trim(0), 1);
    check((uintptr_t)sbrk(0) < address);
    return NULL;
}

/* glibc keeps the heap unless the one before it has room to spare. */
static uint8_t *free_with_its_heap(uint8_t *block)
{
    void *volatile page = (void *)((uintptr_t)block / PAGE * PAGE);

    free(padding);
    free(block);
    check(!is_mapped(page));
    return NULL;
}

static uint8_t *lower_break(uint8_t *pages)
{
    check_equal(brk(pages), 0);
    return sbrk(LENGTH);
}

static uint8_t *lower_break_by_number(uint8_t *pages)
{
    check_equal(syscall(SYS_brk, pages), (uintptr_t)pages);
    check_equal(syscall(SYS_brk, pages + LENGTH), (uintptr_t)pages + LENGTH);
    return pages;
}

static const struct parting {
    const char *name;
    uint8_t *(*make)(void);
    uint8_t *(*part)(uint8_t *memory);
} partings[] = {
    {"munmap", private_pages, unmap},
    {"munmap and mmap", private_pages, unmap_and_reuse},
    {"munmap by syscall()", private_pages, unmap_by_number},
    {"munmap when locked", locked_pages, unmap_and_reuse},
    {"MAP_FIXED", private_pages, map_over},
    {"MREMAP_FIXED", private_pages, remap_over},
    {"MADV_DONTNEED", private_pages, discard},
    {"MADV_DONTNEED page by page", private_pages, discard_page_by_page},
    {"MADV_DONTNEED on a private file", private_file, discard},
    {"munmap of a shared file", shared_file, unmap_and_reuse},
    {"MADV_REMOVE", shared_file, punch},
    {"a hole in the file", shared_file, punch_file},
    {"ftruncate", shared_file, truncate_file},
    {"munmap and ftruncate", shared_file, unmap_and_truncate},
    {"shmdt", segment, detach},
    {"free", mapped_block, free_block},
    {"realloc", mapped_block, grow_block},
    {"free that trims the heap", block_at_top, free_and_trim},
    {"malloc_trim", block_at_top, trim_later},
    {"brk", pages_at_break, lower_break},
    {"munmap over a hole", private_pages, unmap_over_a_hole},
    {"MADV_DONTNEED over a hole", private_pages, discard_over_a_hole},
    {"a hole in the file by syscall()", shared_file, punch_file_by_number},
    {"ftruncate by syscall()", shared_file, truncate_file_by_number},
    {"shmdt by syscall()", segment, detach_by_number},
    {"brk by syscall()", pages_at_break, lower_break_by_number},
    {"shmat that rounds its address", segment, attach_over},
    {"realloc to the usable size", mapped_block, claim_usable_size},
    {"realloc that shrinks and trims", block_at_top, shrink_neighbour},
    {"realloc that moves and trims", block_at_top, move_neighbour},
    {"free of a small block at the top", block_above_a_small_one, free_small_neighbour},
    {"free that deletes a thread's heap", block_alone_in_a_heap, free_with_its_heap},
};

static struct ibv_mr *region;

static uint8_t *offer(uint8_t *memory)
{
    check(memory && memory != MAP_FAILED);
    fill_pattern(memory + MARGIN, REGION, 1);
    region = register_memory(target->pd, memory + MARGIN, REGION, FULL_ACCESS | IBV_ACCESS_MW_BIND);
    end_offer(target, region);
    return memory;
}

static void expect_in_region(uint64_t seed)
{
    memset(initiator->buffer, 0, REGION);
    perform(initiator, IBV_WR_RDMA_READ, REGION);
    check_pattern(initiator->buffer, REGION, seed);
}

static void write_region(uint64_t seed)
{
    fill_pattern(initiator->buffer, REGION, seed);
    perform(initiator, IBV_WR_RDMA_WRITE, REGION);
}

static void send_into_region(size_t length, uint64_t seed)
{
    on (target)
        check_equal(
            try_post_receive(target,
                             &(struct ibv_sge){(uintptr_t)region->addr, REGION, region->lkey}, 1),
            0);
    on (initiator) {
        fill_pattern(initiator->buffer, length, seed);
        perform(initiator, IBV_WR_SEND, length);
    }
    on (target)
        expect_completion(target->cq, IBV_WC_SUCCESS);
}

static void expect_owner_to_read(uint64_t seed)
{
    on (target) {
        prepare(target, IBV_WR_RDMA_WRITE, REGION);
        target->sges[0] = (struct ibv_sge){(uintptr_t)region->addr, REGION, region->lkey};
        complete(target, IBV_WC_SUCCESS);
    }
    on (initiator)
        check_pattern(initiator->buffer, REGION, seed);
}

/* The region holds pattern 1, and ends with pattern 3. */
static void use_region_every_way(void)
{
    on (initiator) {
        expect_in_region(1);
        write_region(2);
        expect_in_region(2);
    }
    expect_owner_to_read(2);
    send_into_region(REGION, 4);
    on (initiator)
        expect_in_region(4);
    on (initiator)
        write_region(3);
}

static void check_parting(const struct parting *parting)
{
    uint8_t *memory = NULL;

    on (target)
        memory = offer(parting->make());
    on (initiator)
        write_region(1); /* so that it has mapped what it can */
    on (target)
        memory = parting->part(memory);
    use_region_every_way();
    on (target) {
        if (memory)
            check_zeros(memory, LENGTH);
        dispose(region);
        if (memory)
            check_zeros(memory, LENGTH);
    }
}

static void a_region_keeps_its_pages(void)
{
    connect_pair();
    /* The service thread's first malloc must not take over the arena of a case's own thread. */
    on (initiator)
        perform(initiator, IBV_WR_RDMA_WRITE, 8);
    check_parting(case_row());
}

static void whether_or_not_they_can_be_shared(void)
{
    start_pair();
    enter_circumstance(case_row());
    connect_pair();
    for (const struct parting *parting = partings; parting < partings + 10; parting++) {
        note("%s", parting->name);
        if (parting->make != locked_pages)
            check_parting(parting);
    }
}

static void the_rest_stays_the_programs(void)
{
    uint8_t *pages = NULL;

    connect_pair();
    on (target) {
        pages = offer(private_pages());
        check_equal(munmap(pages + 2 * PAGE, PAGE), 0);
        check_equal(madvise(pages + LENGTH - PAGE, PAGE, MADV_DONTNEED), 0);
    }
    use_region_every_way();
    on (target) {
        check_pattern(pages + MARGIN, 2 * PAGE - MARGIN, 3);
        check_pattern_from(pages + 3 * PAGE, LENGTH - 4 * PAGE, 3, 3 * PAGE - MARGIN);
        check_zeros(pages + LENGTH - PAGE, PAGE);
    }
}

static void a_region_follows_mremap(void)
{
    uint8_t *pages = NULL;

    start_pair();
    enter_circumstance(case_row());
    connect_pair();
    on (target) {
        uint8_t *old = offer(private_pages());

        pages = mremap(old, LENGTH, 3 * LENGTH, MREMAP_MAYMOVE);
        check(pages != MAP_FAILED && pages != old);
    }
    use_region_every_way();
    on (target) {
        check_pattern(pages + MARGIN, REGION, 3);
        check_zeros(pages + LENGTH, 2 * LENGTH);
        dispose(region);
        pages = mremap(pages, 3 * LENGTH, 64 * LENGTH, MREMAP_MAYMOVE);
        check(pages != MAP_FAILED);
        check_pattern(pages + MARGIN, REGION, 3);
    }
}

static const struct protection {
    const char *name;
    int protection;
    uint8_t *(*make)(void);
} protections[] = {
    {"read-only", PROT_READ, private_pages},
    {"no access", PROT_NONE, private_pages},
    {"no access to a file", PROT_NONE, shared_file},
};

static void protection_does_not_stop_the_device(void)
{
    const struct protection *row = case_row();
    uint8_t *pages = NULL;

    connect_pair();
    on (target)
        check_equal(mprotect(pages = offer(row->make()), LENGTH, row->protection), 0);
    use_region_every_way();
    on (target) {
        check_equal(mprotect(pages, LENGTH, READ_WRITE), 0);
        check_pattern(pages + MARGIN, REGION, 3);
    }
}

static void calls_that_change_nothing_part_no_pages(void)
{
    uint8_t *pages = NULL;

    connect_pair();
    on (target) {
        pages = offer(private_pages());
        check_equal(madvise(pages, LENGTH, MADV_FREE), 0);
        check_refused(madvise(pages, LENGTH, MADV_REMOVE) == 0, EINVAL);
        check_refused(munmap(pages + 1, PAGE) == 0, EINVAL);
        check_refused(mmap(pages, LENGTH, PROT_READ, MAP_SHARED | MAP_FIXED, -1, 0) != MAP_FAILED,
                      EBADF);
        check_refused(syscall(SYS_munmap, pages, (size_t)1 << 60) == 0, EINVAL);
        check_refused(
            mmap(pages, LENGTH, PROT_READ, MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED, EINVAL);
        check_refused(mremap(pages, LENGTH, 2 * LENGTH, 0) != MAP_FAILED, ENOMEM);
        check_refused(mremap(pages + PAGE, 0, PAGE, MREMAP_MAYMOVE) != MAP_FAILED, EINVAL);
        if (syscall(SYS_mlock, pages, 2 * PAGE) == 0)
            check_refused(madvise(pages, LENGTH, MADV_DONTNEED) == 0, EINVAL);
    }
    use_region_every_way();
    on (target)
        check_pattern(pages + MARGIN, REGION, 3);
}

static void atomics_and_short_sends_reach_the_old_pages(void)
{
    uint8_t *pages = NULL;
    uint64_t word;

    connect_pair();
    on (target) {
        pages = offer(private_pages());
        *(uint64_t *)(pages + PAGE) = 40;
        check_equal(try_post_receive(
                        target, &(struct ibv_sge){(uintptr_t)region->addr, 8, region->lkey}, 1),
                    0);
    }
    on (initiator) {
        fill_pattern(initiator->buffer, 8, 5);
        perform(initiator, IBV_WR_SEND, 8);
    }
    on (target) {
        unmap_and_reuse(pages);
        expect_completion(target->cq, IBV_WC_SUCCESS);
    }
    on (initiator) {
        prepare(initiator, IBV_WR_ATOMIC_FETCH_AND_ADD, 8)->wr.atomic.compare_add = 2;
        redirect(initiator, initiator->remote.address - MARGIN + PAGE, initiator->remote.rkey);
        complete(initiator, IBV_WC_SUCCESS);
        perform(initiator, IBV_WR_RDMA_READ, 2 * PAGE);
        check_pattern(initiator->buffer, 8, 5);
        memcpy(&word, initiator->buffer + PAGE - MARGIN, sizeof(word));
        check_equal(word, 42);
    }
    on (target)
        check_zeros(pages, LENGTH);
}

static int deallocate_window(void *window)
{
    return ibv_dealloc_mw(window);
}

static void a_window_goes_with_its_region(void)
{
    uint8_t *pages = NULL;

    connect_pair();
    on (target) {
        struct ibv_mw *window = ibv_alloc_mw(target->pd, IBV_MW_TYPE_1);

        pages = offer(private_pages());
        keep(window, deallocate_window);
        check_equal(
            ibv_bind_mw(target->qp, window,
                        &(struct ibv_mw_bind){
                            .send_flags = IBV_SEND_SIGNALED,
                            .bind_info = {region, (uintptr_t)region->addr, REGION, REMOTE_ACCESS},
                        }),
            0);
        expect_completion(target->cq, IBV_WC_SUCCESS);
        target->card.rkey = window->rkey;
        discard_page_by_page(pages);
    }
    use_region_every_way();
    on (target)
        check_zeros(pages, LENGTH);
}

/* The old pages go with the last region on them, even one that had only an edge there. */
static void overlapping_regions_keep_the_same_pages(void)
{
    struct ibv_mr *around = NULL;

    connect_pair();
    on (target) {
        uint8_t *pages = private_pages();

        around = register_memory(target->pd, pages, LENGTH, FULL_ACCESS);
        unmap_and_reuse(offer(pages));
        end_offer(target, around);
        target->card.address += MARGIN;
    }
    on (initiator)
        write_region(6);
    on (target) {
        end_offer(target, region);
        dispose(around);
    }
    on (initiator)
        expect_in_region(6);
}

/* Between hosts the bytes are written to the socket from where they lie, some time after the post.
 */
static void a_send_may_outlast_its_buffer(void)
{
    size_t length = 16 * MIB;

    initiator->size = length;
    connect_pair();
    on (initiator)
        post_receive(initiator, 0, length);
    on (target) {
        uint8_t *pages = map_pattern(length, 7);

        region = register_memory(target->pd, pages, length, 0);
        prepare(target, IBV_WR_SEND, 1);
        target->sges[0] = (struct ibv_sge){(uintptr_t)pages, length, region->lkey};
        post(target);
        map_fixed(pages, length);
        expect_completion(target->cq, IBV_WC_SUCCESS);
    }
    on (initiator) {
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
        check_pattern(initiator->buffer, length, 7);
    }
}

static void writes_under_way_never_reach_the_new_memory(void)
{
    uint8_t *pages = NULL;

    connect_pair();
    for (int round = 0; round < 20; round++) {
        on (target)
            pages = offer(private_pages());
        for (int i = 0; is_here(initiator) && i < 20; i++)
            write_region(2);
        if (is_here(target)) {
            check(pages);
            wait_until(*(volatile uint8_t *)&pages[MARGIN] == pattern_byte(2, 0));
            (round % 2 ? discard : map_over)(pages);
        }
        on (initiator)
            expect_in_region(2);
        on (target) {
            check_zeros(pages, LENGTH);
            dispose(region);
        }
    }
}

static int open_again(int fd, int flags)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    return open(path, flags);
}

static void pages_that_cannot_be_kept_give_an_error(void)
{
    require_verbatim("an adapter always keeps them");
    connect_pair();
    on (target) {
        uint8_t *pages = offer(shared_file());

        /* No second mapping can be made, and a copy would raise SIGBUS. */
        check_equal(close(open_again(file, O_RDWR | O_TRUNC)), 0);
        block_call(SYS_mremap, ENOMEM);
        unmap(pages);
    }
    on (initiator) {
        prepare(initiator, IBV_WR_RDMA_WRITE, 8);
        complete(initiator, IBV_WC_REM_ACCESS_ERR);
        expect_explanation("freed or unmapped", "could not be kept");
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        PAIR_CASE_FOR_EACH(a_region_keeps_its_pages, partings),
        CASE_FOR_EACH(whether_or_not_they_can_be_shared, circumstances),
        PAIR_CASE(the_rest_stays_the_programs),
        CASE_FOR_EACH(a_region_follows_mremap, circumstances),
        PAIR_CASE_FOR_EACH(protection_does_not_stop_the_device, protections),
        PAIR_CASE(calls_that_change_nothing_part_no_pages),
        PAIR_CASE(atomics_and_short_sends_reach_the_old_pages),
        PAIR_CASE(a_window_goes_with_its_region),
        PAIR_CASE(overlapping_regions_keep_the_same_pages),
        CASE(a_send_may_outlast_its_buffer),
        CASE(writes_under_way_never_reach_the_new_memory),
        CASE(pages_that_cannot_be_kept_give_an_error),
    };

    initiator->size = LENGTH;
    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
