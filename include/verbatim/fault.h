/*
 * Faults on demand, from inside a test: what `verbatim run --fault` does, at the very line where it
 * is wanted. Link with -lverbatim, and run under `verbatim run`. All calls are safe from many
 * threads. A child of fork() keeps the faults, and counts for them from the start.
 *
 *     struct verbatim_fault *fault;
 *
 *     verbatim_fault_add("ibv_reg_mr:nth=2:ENOMEM", &fault);
 *     assert(make_two_buffers() == -1);
 *     assert(verbatim_fault_fired(fault) == 1);
 *     verbatim_fault_remove(fault);
 */
#ifndef VERBATIM_FAULT_H
#define VERBATIM_FAULT_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct verbatim_fault;

/*
 * Adds a fault, WHAT:WHEN:RESULT, to this process. Its counts and times start now, and one that is
 * due now, such as "port:now:down", has struck when this returns. `fault` may be NULL.
 *
 * Returns 0, or an error that it explains on stderr, with the handle set to NULL. EINVAL: the spec
 * is wrong. ENOSPC: there are 64 faults already.
 */
int verbatim_fault_add(const char *spec, struct verbatim_fault **fault);

/* How many times it has struck. */
uint64_t verbatim_fault_fired(const struct verbatim_fault *fault);

/*
 * Ends a fault and its handle. A port that it took down comes back, and other damage stays. One
 * that is never removed and never fires is reported at exit. NULL is ignored.
 */
void verbatim_fault_remove(struct verbatim_fault *fault);

/* As --seed, from now on. */
void verbatim_fault_seed(uint64_t seed);

#ifdef __cplusplus
}
#endif

#endif
