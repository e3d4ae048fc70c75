/* A profiler's preload, which wraps a call that we wrap too. */
#include <dlfcn.h>
#include <stdio.h>
#include <uct/api/uct.h>

ucs_status_t uct_worker_create(ucs_async_context_t *async, ucs_thread_mode_t thread_mode,
                               uct_worker_h *worker_p)
{
    __typeof__(uct_worker_create) *next = dlsym(RTLD_NEXT, "uct_worker_create");

    puts("traced");
    return next(async, thread_mode, worker_p);
}
