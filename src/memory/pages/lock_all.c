/* mlockall(2) without the device's own mappings, which are large and sparse. */
#include <errno.h>

#include "memory/hooks.h"
#include "memory/pages/adoption.h"
#include "memory/pages/lock.h"
#include "memory/pages/sys.h"
#include "memory/unlocked.h"

typedef void mapping_action(const struct vb_mapping *part, void *context);

static bool is_the_programs(const struct vb_mapping *mapping)
{
    return mapping->backing != VB_BACKING_KERNEL &&
           (mapping->backing != VB_BACKING_ARENA || vb_adoption_of(mapping));
}

static bool for_each_of_the_programs(mapping_action *act, void *context)
{
    struct vb_maps maps;
    struct vb_mapping mapping = {0};
    int error = vb_maps_open(&maps);

    while (!error && (error = vb_maps_find(&maps, mapping.end, &mapping)) == 0) {
        for (uint64_t start = mapping.start, end = mapping.end;
             is_the_programs(&mapping) && vb_intervals_uncovered(&vb_parked, &start, &end);
             start = end, end = mapping.end) {
            struct vb_mapping part = vb_mapping_clip(&mapping, start, end);

            act(&part, context);
        }
    }
    vb_maps_close(&maps);
    return error == ENOENT;
}

/* Addresses that are only reserved do not count, since malloc reserves 64 MiB for our thread. */
static void add_unlocked(const struct vb_mapping *part, void *total)
{
    if (part->protection != PROT_NONE && !vb_sys_is_locked(part->start, vb_mapping_length(part)))
        *(size_t *)total += vb_mapping_length(part);
}

/* The kernel knows the limit, and who is exempt from it. */
static bool may_lock(size_t length)
{
    void *probe = length ? vb_map_unlocked(length, PROT_NONE,
                                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
                         : NULL;

    if (!probe)
        return !length;

    int error = syscall(SYS_mlock2, probe, length, MLOCK_ONFAULT) == 0 ? 0 : errno;

    vb_sys_munmap((uintptr_t)probe, length);
    errno = error;
    return !error;
}

struct pass {
    bool is_for_reserved;
    int flags;
};

/* As the kernel does, it passes over pages that cannot be filled. */
static void lock_part(const struct vb_mapping *part, void *context)
{
    const struct pass *pass = context;

    if ((part->protection == PROT_NONE) == pass->is_for_reserved)
        syscall(SYS_mlock2, part->start, vb_mapping_length(part), pass->flags);
}

/* Holds the lock. */
static long lock_current(int flags)
{
    int mode = flags & MCL_ONFAULT ? MLOCK_ONFAULT : 0;
    size_t total = 0;

    if (!for_each_of_the_programs(add_unlocked, &total))
        return syscall(SYS_mlockall, flags);
    if (!may_lock(total))
        return -1;
    /* Only this takes back an earlier MCL_FUTURE. */
    if (!(flags & MCL_FUTURE) && vb_future_is_locked())
        syscall(SYS_munlockall);
    for_each_of_the_programs(lock_part, &(struct pass){false, mode});
    for_each_of_the_programs(lock_part, &(struct pass){true, mode});
    return flags & MCL_FUTURE ? syscall(SYS_mlockall, flags & ~MCL_CURRENT) : 0;
}

int vb_pages_lock_all(int flags)
{
    int error = errno;

    vb_pages_lock();

    long result = lock_current(flags);

    if (result != 0)
        error = errno;
    vb_pages_unlock();
    errno = error;
    return (int)result;
}
