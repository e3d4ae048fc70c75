/*
 * Assertions that work in any process and any thread of a case: a failure prints where and why,
 * and ends the process. (cmocka's own would jump back into a copy of the runner.)
 */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define KIB ((size_t)1024)
#define MIB (1024 * KIB)

/* The exit status that Meson and Automake take for a skip. */
#define SKIP_STATUS 77

/* How long to wait for something that must happen. Only a failing test waits this long. */
#define PATIENCE_MS ((int)number_from_environment("TEST_PATIENCE_MS", 15000))
/* How long to watch for something that must not happen. */
#define WATCH_MS 10

#define fail_case(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)
#define check(condition) ((condition) ? (void)0 : fail_case("%s is false", #condition))
#define check_equal(actual, expected)                                                              \
    check_equal_at(__FILE__, __LINE__, #actual, (int64_t)(actual), (int64_t)(expected))

/* For calls that give NULL and set errno. */
#define check_refused(call, error)                                                                 \
    (errno = 0, (call) ? fail_case("%s succeeded", #call) : check_equal(errno, error))

/* Makes a failure inside a helper name the line that called it too. */
#define TRACED(call) (trace_call(__FILE__, __LINE__), call)

__attribute__((noreturn, format(printf, 3, 4))) void fail_at(const char *file, int line,
                                                             const char *format, ...);
__attribute__((noreturn, format(printf, 1, 2))) void skip_case(const char *reason, ...);
void check_equal_at(const char *file, int line, const char *what, int64_t actual, int64_t expected);
void trace_call(const char *file, int line);

/* Says what this thread is doing, such as which step of a loop. Printed only on failure. */
__attribute__((format(printf, 1, 2))) void note(const char *format, ...);

uint64_t now_ms(void);
void set_nonblocking(int descriptor);
bool is_readable(int descriptor, int timeout_ms);

/* For busy waits: yields the core, and fails once PATIENCE_MS have passed since `start_ms`. */
void keep_waiting(uint64_t start_ms, const char *for_what);

#define wait_until(condition)                                                                      \
    for (uint64_t start_ = now_ms(); !(condition);)                                                \
    TRACED(keep_waiting(start_, #condition))

/* Whether the program was built with a sanitizer, so that long loops should be shorter. */
bool is_sanitized(void);

/* A number from the environment, such as a seed or a count of rounds. */
uint64_t number_from_environment(const char *variable, uint64_t fallback);
