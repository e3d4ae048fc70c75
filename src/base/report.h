/*
 * What Verbatim says on stderr: one sentence a line, with the real values. The prefix and the full
 * stop are added here. Each sentence also goes to the log, which neither --quiet nor a rate limit
 * holds back. Nothing in this file changes errno, allocates or takes a lock.
 *
 * Functions of the core return 0 or a positive errno value. The function that finds an error
 * explains it; its callers only pass the number on.
 */
#pragma once

#include "base/log.h"

#define VB_SENTENCE_MAX 400

/* The rate limit of one kind of message. Starts zeroed. */
struct vb_allowance {
    _Atomic uint64_t spent_until;
};

/* Explains a failure, unless --quiet. Each place gets a few lines, and then one now and again. */
#define vb_explain(...)                                                                            \
    __extension__({                                                                                \
        static struct vb_allowance allowance_;                                                     \
        vb_explain_within(&allowance_, __VA_ARGS__);                                               \
    })

/* Explains a refusal, and has the value `error`. */
#define vb_refuse(error, ...) (vb_explain(__VA_ARGS__), (error))

/* As vb_refuse(), but only under --verbose: programs provoke it to learn what the device has. */
#define vb_refuse_probe(error, ...) (vb_verbose(__VA_ARGS__), (error))

/* As vb_explain(), with an allowance of the caller's. */
#define vb_explain_within(allowance, ...)                                                          \
    vb_explain_logged_as(VB_LOG_EXPLANATION, NULL, allowance, __VA_ARGS__)

VB_COLD VB_PRINTF(4) void vb_explain_logged_as(enum vb_log_kind kind, const char *subject,
                                               struct vb_allowance *allowance, const char *format,
                                               ...);

/* Prints only under --verbose. */
VB_COLD VB_PRINTF(1) void vb_verbose(const char *format, ...);

/* Prints whatever the settings are. */
#define vb_print(...) vb_print_logged_as(VB_LOG_NOTE, __VA_ARGS__)

VB_COLD VB_PRINTF(2) void vb_print_logged_as(enum vb_log_kind kind, const char *format, ...);

/* As vb_print(), for a text of several lines that has its own ending. */
VB_COLD VB_PRINTF(1) void vb_print_as_it_is(const char *format, ...);

/* Replaces the control characters in another process's text, before it goes to a terminal. */
void vb_make_printable(char *text);

/* Writes a clause, for a caller to put in its own sentence. Returns false. */
VB_COLD VB_PRINTF(2) bool vb_because(char why[VB_SENTENCE_MAX], const char *format, ...);

/* Adds to the string in `text`, cutting it short at `size`. */
VB_PRINTF(3) void vb_append(char *text, size_t size, const char *format, ...);

/* Puts a user's text in quotes, with control characters escaped. Returns `quoted` (size >= 16). */
const char *vb_quote(const char *text, char *quoted, size_t size);

static inline const char *vb_plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}
