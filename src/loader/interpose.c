#include "loader/interpose.h"

#include <dlfcn.h>
#include <errno.h>
#include <gnu/libc-version.h>

extern struct vb_next first_next[] __asm__("__start_vb_nexts") VB_HIDDEN;
extern struct vb_next after_nexts[] __asm__("__stop_vb_nexts") VB_HIDDEN;

void *vb_next_find(struct vb_next *next)
{
    static VB_THREAD_LOCAL volatile bool is_finding;
    int saved_errno = errno;
    void *function = NULL;

    if (is_finding)
        return NULL;
    is_finding = true;
    if (next->version)
        function = dlvsym(RTLD_NEXT, next->name, next->version);
    if (!function)
        function = dlsym(RTLD_NEXT, next->name);
    /* The program must not find our failure when it asks about its own. */
    if (!function)
        dlerror();
    is_finding = false;
    vb_store_relaxed(&next->function, function);
    errno = saved_errno;
    return function;
}

/* Most of the calls are safe in a signal handler, and dlsym() is not. */
__attribute__((constructor)) static void find_all_early(void)
{
    for (struct vb_next *next = first_next; next < after_nexts; next++)
        vb_next_find(next);
}

bool vb_is_libcs(void *function)
{
    Dl_info its;
    Dl_info libcs;

    return dladdr(function, &its) && dladdr(gnu_get_libc_version(), &libcs) &&
           its.dli_fbase == libcs.dli_fbase;
}
