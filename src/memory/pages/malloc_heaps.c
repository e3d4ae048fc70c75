#include "memory/pages/malloc_heaps.h"

#include "memory/arena.h"
#include "memory/hooks.h"
#include "memory/pages/sys.h"

/* A heap for threads begins with the address of its arena, which follows the first such heap's. */
__attribute__((no_sanitize("address", "thread"))) static uintptr_t arena_named_at(uintptr_t heap)
{
    uintptr_t arena = *(const volatile uintptr_t *)heap;
    uintptr_t offset = arena % VB_MALLOC_HEAP_ALIGNMENT;

    return offset && offset < vb_page_size() ? arena : 0;
}

bool vb_starts_malloc_arena(const struct vb_mapping *part)
{
    return part->start % VB_MALLOC_HEAP_ALIGNMENT == 0 &&
           vb_round_down(arena_named_at(part->start), vb_page_size()) == part->start;
}

/* Reads through the kernel: the page is not the region's, so another thread may unmap it. */
static bool starts_heap(uintptr_t address)
{
    uintptr_t arena = 0;
    uint8_t resident = 0;
    int ends[2];

    /* Nor may it be one that the program's own userfaultfd has yet to supply. */
    if (syscall(SYS_mincore, address, vb_page_size(), &resident) != 0 || !(resident & 1) ||
        pipe2(ends, O_CLOEXEC) != 0)
        return false;
    if (syscall(SYS_write, ends[1], address, sizeof(arena)) == sizeof(arena))
        syscall(SYS_read, ends[0], &arena, sizeof(arena));
    vb_sys_close(ends[0]);
    vb_sys_close(ends[1]);
    return arena_named_at((uintptr_t)&arena);
}

bool vb_is_in_malloc_heap(const struct vb_mapping *part)
{
    return part->is_heap || starts_heap(vb_round_down(part->start, VB_MALLOC_HEAP_ALIGNMENT));
}
