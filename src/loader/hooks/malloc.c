/*
 * glibc's malloc gives memory back by calls of its own, which no hook sees. So these work out from
 * a block's header what freeing it will unmap. Other allocators call munmap() and madvise().
 */
#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "loader/hooks/hooks.h"
#include "loader/interpose.h"

/* What lies before each block. */
struct chunk {
    size_t previous_size; /* if that one is free. For a mapped chunk, how far into its mapping. */
    size_t size;          /* with the flags */
};

enum {
    PREVIOUS_IN_USE = 1,
    IS_MAPPED = 2,
    IN_THREAD_HEAP = 4,
    FLAGS = 7,
};

/* What starts each heap for threads. */
struct thread_heap {
    void *arena;
    struct thread_heap *previous;
    size_t size;
};

/* A free chunk keeps links after its header. */
#define FREE_CHUNK_HEAD 48
/* A smaller chunk goes to the thread's cache if that has room, and joins no neighbour there. */
#define LARGEST_CACHED 1040
/* M_TRIM_THRESHOLD, unless the program has lowered it. */
#define LEAST_TRIMMED (128 * VB_KIB)

extern void *current_break __asm__("__curbrk");

void our_free(void *block) __asm__("free");
void *our_realloc(void *block, size_t size) __asm__("realloc");
/* Only for NEXT(). The names may lead to a wrapper of the program's, whose blocks are its own. */
void *our_malloc(size_t size);
size_t our_malloc_usable_size(void *block);

VB_THREAD_LOCAL unsigned vb_malloc_depth;

static bool malloc_is_glibcs;
/* The threshold only rises, so a free top of up to this size is not trimmed. */
static _Atomic size_t largest_untrimmed = LEAST_TRIMMED - 1;

__attribute__((constructor)) static void identify_malloc(void)
{
    malloc_is_glibcs = vb_is_libcs(NEXT(free));
}

VB_INLINE bool applies_to(const void *block)
{
    return vb_unlikely(vb_hooks_apply() || vb_load_relaxed(&vb_hooks_are_patched)) &&
           !vb_hooks_bypassed && block && malloc_is_glibcs;
}

/* Returns whether anyone has to know that a range may go: we or a registration cache. */
static bool warn_of(uintptr_t start, uintptr_t end)
{
    bool matters =
        start < end && (vb_load_relaxed(&vb_hooks_are_patched) || vb_pages_concern(start, end));

    if (matters)
        vb_tell_caches(start, end);
    return matters;
}

static void free_in_glibc(void *block)
{
    vb_malloc_depth++;
    NEXT(free)(block);
    vb_malloc_depth--;
}

static void *realloc_in_glibc(void *block, size_t size)
{
    vb_malloc_depth++;
    block = NEXT(realloc)(block, size);
    vb_malloc_depth--;
    return block;
}

static const struct chunk *chunk_of(const void *block)
{
    return (const struct chunk *)block - 1;
}

static uintptr_t end_of(const struct chunk *chunk)
{
    return (uintptr_t)chunk + (chunk->size & ~(size_t)FLAGS);
}

static uintptr_t mapping_of(const struct chunk *chunk)
{
    return (uintptr_t)chunk - chunk->previous_size;
}

/* NULL for the main heap. */
static const struct thread_heap *heap_of(const struct chunk *chunk)
{
    return chunk->size & IN_THREAD_HEAP
               ? (const void *)vb_round_down((uintptr_t)chunk, VB_MALLOC_HEAP_ALIGNMENT)
               : NULL;
}

static uintptr_t end_of_heap(const struct thread_heap *heap)
{
    return heap ? (uintptr_t)heap + *(const volatile size_t *)&heap->size
                : (uintptr_t)current_break;
}

/* Where the free chunk would start that this one becomes part of. */
static uintptr_t start_when_free(const struct chunk *chunk)
{
    return chunk->size & PREVIOUS_IN_USE ? (uintptr_t)chunk : mapping_of(chunk);
}

/* The pages that a heap may lose. */
struct top {
    uintptr_t start;
    uintptr_t end;
};

/* A heap shrinks when the part of a chunk from `start` on is freed, and joins the one at its top.
 */
static struct top top_at_risk(const struct chunk *chunk, uintptr_t start)
{
    const struct thread_heap *heap = heap_of(chunk);
    uintptr_t end = end_of_heap(heap);

    if (end_of((const struct chunk *)end_of(chunk)) != end)
        return (struct top){0};
    /* An empty heap goes whole, whatever the threshold. */
    if (heap && heap->previous && start - (uintptr_t)heap < (size_t)getpagesize())
        return (struct top){(uintptr_t)heap, vb_page_up(end)};
    return end - start > largest_untrimmed
               ? (struct top){vb_page_up(start + FREE_CHUNK_HEAD), vb_page_up(end)}
               : (struct top){0};
}

struct release {
    void *block;
    size_t kept; /* of its bytes */
    const struct thread_heap *heap;
    uintptr_t end; /* of the heap, afterwards */
};

static uintptr_t release_at_top(void *argument)
{
    struct release *release = argument;
    const struct thread_heap *heap = release->heap;

    if (release->kept)
        release->block = realloc_in_glibc(release->block, release->kept);
    else
        free_in_glibc(release->block);
    release->end =
        heap && syscall(SYS_msync, heap, 1L, MS_ASYNC) != 0 ? (uintptr_t)heap : end_of_heap(heap);
    return release->end;
}

static void note_trim_since(uintptr_t old_break)
{
    uintptr_t new_break = (uintptr_t)current_break;

    if (vb_unlikely(new_break < old_break) && warn_of(vb_page_up(new_break), vb_page_up(old_break)))
        vb_pages_did_unmap(vb_page_up(new_break), vb_page_up(old_break));
}

static bool has_regions(struct top top)
{
    return top.end && vb_pages_concern(top.start, top.end);
}

/* Makes room in the cache first, which is cheaper than to copy the pages that a trim might take. */
static void free_to_cache(void *block)
{
    uintptr_t old_break = (uintptr_t)current_break;
    int saved_errno = errno;
    void *other = NEXT(malloc)(NEXT(malloc_usable_size)(block));

    errno = saved_errno;
    free_in_glibc(block);
    free_in_glibc(other);
    note_trim_since(old_break);
}

static void trim_among_regions(struct top top, uintptr_t (*trim)(void *argument), void *argument)
{
    if (has_regions(top))
        vb_pages_trim(top.start, top.end, trim, argument);
    else
        trim(argument);
}

static bool free_if_it_may_trim(void *block)
{
    const struct chunk *chunk = chunk_of(block);
    uintptr_t start = start_when_free(chunk);
    struct top top = top_at_risk(chunk, start);

    if (!top.end)
        return false;
    if (end_of(chunk) - (uintptr_t)chunk <= LARGEST_CACHED) {
        bool is_needed = has_regions(top);

        if (is_needed)
            free_to_cache(block);
        return is_needed;
    }
    if (!warn_of(top.start, top.end))
        return false;

    struct release release = {block, 0, heap_of(chunk)};
    uintptr_t end = end_of_heap(release.heap);

    trim_among_regions(top, release_at_top, &release);
    if (release.end == end && top.start > start)
        largest_untrimmed = end - start;
    return true;
}

/* The header goes with them, and malloc has yet to read it. */
static void leave_pages_to_regions(struct chunk *chunk)
{
    struct chunk header = *chunk;

    if (!warn_of(mapping_of(chunk), end_of(chunk)))
        return;
    vb_pages_will_unmap(mapping_of(chunk), end_of(chunk));
    *chunk = header;
}

static VB_NOINLINE void free_among_regions(void *block)
{
    const struct chunk *chunk = chunk_of(block);
    uintptr_t old_break = (uintptr_t)current_break;

    if (chunk->size & IS_MAPPED)
        leave_pages_to_regions((struct chunk *)chunk);
    else if (free_if_it_may_trim(block))
        return;
    free_in_glibc(block);
    note_trim_since(old_break);
}

void our_free(void *block)
{
    if (applies_to(block)) {
        free_among_regions(block);
        return;
    }

    __typeof__(our_free) *next = NEXT(free);

    if (vb_likely(next))
        next(block);
}

/* Where the mapping of a mapped block ends, once it has this size. */
static uintptr_t end_of_mapping_for(const void *block, size_t size)
{
    size_t chunk_size = VB_MAX(vb_round_up(size + sizeof(size_t), sizeof(struct chunk)), 32);

    return vb_page_up((uintptr_t)chunk_of(block) + chunk_size + sizeof(size_t));
}

/* Whether glibc might move the block's pages, or free them and trim the heap, without a word. */
static bool grows_under_a_region(void *block, size_t size)
{
    const struct chunk *chunk = chunk_of(block);

    if (size <= NEXT(malloc_usable_size)(block))
        return false;
    if (chunk->size & IS_MAPPED)
        return vb_pages_concern(mapping_of(chunk), end_of(chunk));

    uintptr_t start = vb_page_up((uintptr_t)block);
    uintptr_t end = vb_round_down(end_of(chunk), (uintptr_t)getpagesize());

    return (start < end && vb_pages_concern(start, end)) ||
           has_regions(top_at_risk(chunk, start_when_free(chunk)));
}

/* Returns false if the block is large enough, and glibc would grow its mapping all the same. */
static bool prepare_to_remap(void *block, size_t size)
{
    const struct chunk *chunk = chunk_of(block);

    if (size > NEXT(malloc_usable_size)(block)) {
        warn_of(mapping_of(chunk), end_of(chunk));
        return true;
    }

    uintptr_t end = end_of_mapping_for(block, size);

    if (warn_of(end, end_of(chunk)))
        vb_pages_will_unmap(end, end_of(chunk));
    return end <= end_of(chunk);
}

static void *resize_on_heap(void *block, size_t size)
{
    const struct chunk *chunk = chunk_of(block);
    bool shrinks = size < NEXT(malloc_usable_size)(block);
    struct top top = shrinks ? top_at_risk(chunk, (uintptr_t)block + size) : (struct top){0};
    struct release release = {block, size, heap_of(chunk)};
    uintptr_t old_break = (uintptr_t)current_break;

    /* So little is not worth the risk. */
    if (top.end && end_of(chunk) - ((uintptr_t)block + size) <= LARGEST_CACHED)
        return block;
    if (warn_of(top.start, top.end)) {
        trim_among_regions(top, release_at_top, &release);
        return release.block;
    }
    block = realloc_in_glibc(block, size);
    note_trim_since(old_break);
    return block;
}

void *our_realloc(void *block, size_t size)
{
    if (!applies_to(block))
        return NEXT(realloc)(block, size);
    if (size == 0) {
        free_among_regions(block);
        return NULL;
    }
    if (grows_under_a_region(block, size)) {
        void *grown = NEXT(malloc)(size);

        if (grown) {
            memcpy(grown, block, NEXT(malloc_usable_size)(block));
            free_among_regions(block);
        }
        return grown;
    }
    if (!(chunk_of(block)->size & IS_MAPPED))
        return resize_on_heap(block, size);
    return prepare_to_remap(block, size) ? realloc_in_glibc(block, size) : block;
}

int our_malloc_trim(size_t pad) __asm__("malloc_trim");

struct trimming {
    size_t pad;
    int result;
};

static uintptr_t trim_main_heap(void *argument)
{
    struct trimming *trimming = argument;

    vb_malloc_depth++;
    trimming->result = NEXT(malloc_trim)(trimming->pad);
    vb_malloc_depth--;
    return (uintptr_t)current_break;
}

int our_malloc_trim(size_t pad)
{
    struct trimming trimming = {pad};

    if (!applies_to(&trimming))
        return NEXT(malloc_trim)(pad);

    uintptr_t end = vb_page_up((uintptr_t)current_break);
    uintptr_t start = vb_page_up((uintptr_t)current_break - mallinfo2().keepcost + FREE_CHUNK_HEAD);

    warn_of(start, end);
    trim_among_regions((struct top){start, end}, trim_main_heap, &trimming);
    note_trim_since(VB_MIN(start, end));
    return trimming.result;
}
