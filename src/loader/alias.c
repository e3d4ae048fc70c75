/*
 * Some programs ask dlopen() for "libibverbs.so", without the version. Preloaded under that soname,
 * this library answers before the system's, and dlsym() goes on to the library that it depends on.
 */
#include <infiniband/verbs.h>

/* The linker would drop a dependency that nothing refers to. */
__attribute__((used)) static int (*const keep_dependency)(void) = ibv_fork_init;
