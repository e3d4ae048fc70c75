/*
 * Registration caches still hear of the memory that malloc gives back. Those of UCX, libfabric and
 * Open MPI overwrite the first instructions of whatever dlsym() finds, and so does the one here.
 */
#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "pages/observe.h"
#include "support/support.h"

#define LENGTH (256 * KIB)

static _Atomic uintptr_t cached;

static void invalidate(void *address, size_t length)
{
    if (cached - (uintptr_t)address < length)
        cached = 0;
}

static long cache_munmap(void *address, size_t length)
{
    invalidate(address, length);
    return syscall(SYS_munmap, address, length);
}

static long cache_mremap(void *from, size_t length, size_t new_length, long flags, void *to)
{
    invalidate(from, length);
    return syscall(SYS_mremap, from, length, new_length, flags, to);
}

static long cache_madvise(void *address, size_t length, int advice)
{
    invalidate(address, length);
    return syscall(SYS_madvise, address, length, advice);
}

static void patch(void *library, const char *name, void *replacement)
{
#if defined(__x86_64__)
    /* jmp *0(%rip) */
    uint8_t code[14] = {0xff, 0x25};
#elif defined(__aarch64__)
    /* ldr x16, .+8; br x16 */
    uint8_t code[16] = {0x50, 0x00, 0x00, 0x58, 0x00, 0x02, 0x1f, 0xd6};
#else
    uint8_t code[8];

    skip_case("the test cannot patch this processor's code");
#endif
    char *function = dlsym(library, name);
    char *page = function - (uintptr_t)function % PAGE;

    if (is_sanitized())
        skip_case("the allocator is the sanitizer's");
    memcpy(code + sizeof(code) - sizeof(replacement), &replacement, sizeof(replacement));
    check_equal(mprotect(page, (size_t)(function - page) + sizeof(code), READ_WRITE | PROT_EXEC),
                0);
    memcpy(function, code, sizeof(code));
    __builtin___clear_cache(function, function + sizeof(code));
}

static void start_cache(void *library)
{
    patch(library, "munmap", cache_munmap);
    patch(library, "mremap", cache_mremap);
    patch(library, "madvise", cache_madvise);
}

static void *resized;

static void grow(void *block)
{
    resized = realloc(block, 64 * LENGTH);
    check(resized);
}

static void shrink(void *block)
{
    resized = realloc(block, 1);
    check(resized);
}

static const struct release {
    const char *name;
    size_t mapping_threshold;
    void (*release)(void *block);
    bool is_registered;
} releases[] = {
    {"free of a mapped block", LENGTH, free, true},
    {"free that trims the heap", 16 * LENGTH, free, true},
    {"realloc that grows", LENGTH, grow, true},
    {"realloc that shrinks", LENGTH, shrink, true},
    {"free of another device's block", LENGTH, free, false},
    {"realloc of another device's block", LENGTH, grow, false},
};

static void a_cache_hears_of_mallocs_own_calls(void)
{
    const struct release *row = case_row();

    require_verbatim("the cache patches too little of libc");
    start_cache(RTLD_DEFAULT);
    end_open(target);
    /* So that the device's small blocks do not come to lie above the large one. */
    dispose(register_memory(target->pd, map_untouched(PAGE), PAGE, FULL_ACCESS));
    check_equal(mallopt(M_MMAP_THRESHOLD, (int)row->mapping_threshold), 1);

    void *volatile room_for_others = malloc(LENGTH / 2);
    uint8_t *block = malloc(8 * LENGTH);

    free(room_for_others);
    cached = (uintptr_t)block + 7 * LENGTH;
    if (row->is_registered)
        register_memory(target->pd, block, 8 * LENGTH, FULL_ACCESS);
    check(cached);
    row->release(block);
    check_equal(cached, 0);
}

static atomic_bool is_done;

static void *trim_until_done(void *unused)
{
    while (!is_done)
        malloc_trim(0);
    return NULL;
}

/* malloc_trim() discards the pages of free blocks, with their arena locked. */
static void a_cache_in_libc_does_not_deadlock_fork(void)
{
    int status;

    start_cache(dlopen(LIBC_SO, RTLD_NOW));
    end_open(target);
    check_equal(mallopt(M_MMAP_THRESHOLD, 16 * LENGTH), 1);

    uint8_t *block = malloc(LENGTH);
    void *volatile above = malloc(LENGTH);

    register_memory(target->pd, block, LENGTH, FULL_ACCESS);
    free(block);

    pthread_t thread = start_thread(trim_until_done, NULL);

    /* Each trim would take the pages from the program, and leave none for the next to find. */
    for (int round = 0; round < 100; round++) {
        block = malloc(LENGTH);
        register_memory(target->pd, block, LENGTH, FULL_ACCESS);
        free(block);

        pid_t child = fork();

        if (child == 0)
            _exit(0);
        check_equal(waitpid(child, &status, 0), child);
        check_equal(status, 0);
    }
    is_done = true;
    join_thread(thread);
    free(above);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(a_cache_hears_of_mallocs_own_calls, releases),
        CASE(a_cache_in_libc_does_not_deadlock_fork),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
