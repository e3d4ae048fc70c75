#include "loader/interpose.h"

#include <dlfcn.h>
#include <errno.h>
#include <gnu/libc-version.h>

extern struct vb_next first_next[] __asm__("__start_vb_nexts") VB_HIDDEN;
extern struct vb_next after_nexts[] __asm__("__stop_vb_nexts") VB_HIDDEN;

/* Searches nest: dlsym() may call malloc, and an allocator that starts up reads files. */
struct search {
    const char *name;
    const struct search *outer;
};

static VB_THREAD_LOCAL const struct search *volatile innermost;

/* By address, since strcmp() may be that of a sanitizer which is not ready. */
static bool is_being_found(const char *name)
{
    for (const struct search *search = innermost; search; search = search->outer) {
        if (search->name == name)
            return true;
    }
    return false;
}

void *vb_next_find(struct vb_next *next)
{
    const struct search search = {next->name, innermost};
    int saved_errno = errno;
    void *function = NULL;

    if (is_being_found(next->name))
        return NULL;
    innermost = &search;
    if (next->version)
        function = dlvsym(RTLD_NEXT, next->name, next->version);
    if (!function)
        function = dlsym(RTLD_NEXT, next->name);
    /* The program must not find our failure when it asks about its own. */
    if (!function)
        dlerror();
    innermost = search.outer;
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
