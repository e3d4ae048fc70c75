/*
 * Makes the core's fork handlers the innermost. Allocators register theirs before any constructor
 * has run, and pthread_atfork() is linked into each caller as a call of this function.
 */
#include "base/fork.h"

#include <dlfcn.h>

typedef int registrar(void (*prepare)(void), void (*parent)(void), void (*child)(void), void *dso);

registrar __register_atfork; /* NOLINT(bugprone-reserved-identifier) */

int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void), void *dso)
{
    static _Atomic(registrar *) next;

    /* Once, since a later caller may hold a lock that a thread in the loader is waiting for. */
    if (!next)
        next = (registrar *)dlsym(RTLD_NEXT, "__register_atfork");
    vb_fork_install();
    return next(prepare, parent, child, dso);
}
