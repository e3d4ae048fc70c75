#include "memory/unlocked.h"

#include <errno.h>

#include "memory/arena.h"
#include "memory/hooks.h"
#include "memory/pages/sys.h"

/* No call reads the flag, but a new mapping shows it. */
bool vb_future_is_locked(void)
{
    uintptr_t probe = vb_sys_reserve(0, vb_page_size());

    if (probe == VB_NO_ADDRESS)
        return false;

    bool locked = vb_sys_is_locked(probe, vb_page_size());

    vb_sys_munmap(probe, vb_page_size());
    return locked;
}

/* A mapping that has been unlocked stays so when it grows. */
static uintptr_t grow_from_a_page(uintptr_t address, size_t length, int protection, int flags,
                                  int fd, uint64_t offset)
{
    uintptr_t seed = vb_sys_mmap(0, vb_page_size(), PROT_NONE, flags, fd, offset);

    if (seed == VB_NO_ADDRESS)
        return seed;
    syscall(SYS_munlock, seed, vb_page_size());

    uintptr_t grown = vb_sys_mprotect(seed, vb_page_size(), protection) != 0
                          ? VB_NO_ADDRESS
                          : vb_sys_mremap(seed, vb_page_size(), length,
                                          MREMAP_MAYMOVE | (address ? MREMAP_FIXED : 0), address);

    if (grown == VB_NO_ADDRESS)
        vb_sys_munmap(seed, vb_page_size());
    return grown;
}

void *vb_map_unlocked_at(void *address, size_t length, int protection, int flags, int fd,
                         uint64_t offset)
{
    int saved_errno = errno;

    vb_hooks_bypassed++;

    uintptr_t mapping = vb_future_is_locked() ? grow_from_a_page((uintptr_t)address, length,
                                                                 protection, flags, fd, offset)
                                              : VB_NO_ADDRESS;

    /* The mappings that cannot grow, those of hugetlb pages and of devices, are never locked. */
    if (mapping == VB_NO_ADDRESS)
        mapping = vb_sys_mmap((uintptr_t)address, length, protection,
                              flags | (address ? MAP_FIXED : 0), fd, offset);
    vb_hooks_bypassed--;
    if (mapping == VB_NO_ADDRESS)
        return NULL;
    errno = saved_errno;
    return (void *)mapping;
}

void *vb_map_unlocked(size_t length, int protection, int flags, int fd, uint64_t offset)
{
    return vb_map_unlocked_at(NULL, length, protection, flags, fd, offset);
}
