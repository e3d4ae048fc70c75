#include "loader/paths/next.h"

#include <dlfcn.h>
#include <errno.h>

#include "base/compiler.h"

#define ROW(name, version) {#name, version},

static struct {
    const char *name;
    const char *version;
    void *_Atomic function;
} calls[VB_CALL_COUNT] = {VB_HIDDEN_CALLS(ROW)};

void *vb_next(enum vb_call call)
{
    void *function = vb_load_relaxed(&calls[call].function);

    if (function)
        return function;

    int saved_errno = errno;

    if (calls[call].version)
        function = dlvsym(RTLD_NEXT, calls[call].name, calls[call].version);
    if (!function)
        function = dlsym(RTLD_NEXT, calls[call].name);
    vb_store_relaxed(&calls[call].function, function);
    errno = saved_errno;
    return function;
}

/* open() and stat() are safe in a signal handler, and dlsym() is not. */
__attribute__((constructor)) static void find_all_early(void)
{
    for (unsigned call = 0; call < VB_CALL_COUNT; call++)
        vb_next(call);
}
