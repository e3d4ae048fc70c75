#include "support/check.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static _Thread_local char current_note[200];
static _Thread_local const char *caller_file;
static _Thread_local int caller_line;

void fail_at(const char *file, int line, const char *format, ...)
{
    int error = errno;
    char message[600];
    va_list values;

    va_start(values, format);
    vsnprintf(message, sizeof(message), format, values);
    va_end(values);
    dprintf(STDERR_FILENO, "%s:%d: process %d: %s (errno: %s)\n", file, line, getpid(), message,
            strerror(error));
    if (caller_file)
        dprintf(STDERR_FILENO, "    in or after %s:%d\n", caller_file, caller_line);
    if (current_note[0])
        dprintf(STDERR_FILENO, "    with %s\n", current_note);
    _exit(EXIT_FAILURE);
}

void skip_case(const char *reason, ...)
{
    char message[200];
    va_list values;

    va_start(values, reason);
    vsnprintf(message, sizeof(message), reason, values);
    va_end(values);
    dprintf(STDOUT_FILENO, "# %s\n", message);
    _exit(SKIP_STATUS);
}

void check_equal_at(const char *file, int line, const char *what, int64_t actual, int64_t expected)
{
    if (actual != expected)
        fail_at(file, line, "%s is %" PRId64 " (0x%" PRIx64 "), not %" PRId64 " (0x%" PRIx64 ")",
                what, actual, (uint64_t)actual, expected, (uint64_t)expected);
}

void trace_call(const char *file, int line)
{
    caller_file = file;
    caller_line = line;
}

void note(const char *format, ...)
{
    va_list values;

    va_start(values, format);
    vsnprintf(current_note, sizeof(current_note), format, values);
    va_end(values);
}

uint64_t now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

void keep_waiting(uint64_t start_ms, const char *for_what)
{
    uint64_t waited = now_ms() - start_ms;

    /* The first test keeps the environment out of short waits. */
    if (waited > WATCH_MS && waited > (uint64_t)PATIENCE_MS)
        fail_case("waited %d ms in vain for %s", PATIENCE_MS, for_what);
    sched_yield();
}

void set_nonblocking(int descriptor)
{
    check_equal(fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NONBLOCK), 0);
}

bool is_readable(int descriptor, int timeout_ms)
{
    return poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, timeout_ms) == 1;
}

bool is_sanitized(void)
{
    return SANITIZED;
}

uint64_t number_from_environment(const char *variable, uint64_t fallback)
{
    const char *text = getenv(variable);
    char *end;

    if (!text || !*text)
        return fallback;
    errno = 0;

    uint64_t number = strtoull(text, &end, 0);

    if (errno || *end || *text < '0' || *text > '9')
        fail_case("%s must be a whole number, not \"%s\"", variable, text);
    return number;
}
