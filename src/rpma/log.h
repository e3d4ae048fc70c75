/*
 * Saying why a call failed. The function that finds a fault logs it; its callers pass the code on.
 */
#pragma once

#include <errno.h>
#include <librpma.h>

#define unlikely(condition) __builtin_expect(!!(condition), 0)

/* Leaves errno alone. */
__attribute__((cold, format(printf, 5, 6))) void vb_rpma_log(enum rpma_log_level level,
                                                             const char *file, int line,
                                                             const char *function,
                                                             const char *format, ...);

#define log_at(level, ...)                                                                         \
    vb_rpma_log(RPMA_LOG_LEVEL_##level, __FILE__, __LINE__, __func__, __VA_ARGS__)

/* These have the value of the code. */
#define fail(code, ...) (log_at(ERROR, __VA_ARGS__), (code))
#define refuse(...) fail(RPMA_E_INVAL, __VA_ARGS__)
#define out_of_memory() fail(RPMA_E_NOMEM, "there is no memory")

/* Verbs return an errno value, and the rest return -1 or NULL and set errno. */
#define provider_failed(call, status)                                                              \
    (errno = (status) > 0 ? (status) : errno, fail(RPMA_E_PROVIDER, "%s failed: %m", call))

/* Whether an argument is NULL, which it logs by name. */
#define is_missing(pointer) (unlikely(!(pointer)) && (log_at(ERROR, "%s is NULL", #pointer), true))

/* For going on after a failure. */
static inline int first_failure(int earlier, int later)
{
    return earlier ? earlier : later;
}
