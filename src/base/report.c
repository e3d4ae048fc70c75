#include "base/report.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/settings.h"

#define BURST 5
#define INTERVAL (30 * VB_SECOND)

/* Where a sentence goes. */
struct outlet {
    enum vb_log_kind kind;
    const char *subject;
    const char *ending; /* of the line on stderr; NULL if there is to be none */
};

__attribute__((format(printf, 2, 0))) static void say(struct outlet outlet, const char *format,
                                                      va_list values)
{
    char line[4 * VB_SENTENCE_MAX] = "verbatim: ";
    size_t used = strlen(line);
    int saved_errno = errno;

    vsnprintf(line + used, sizeof(line) - used - strlen(outlet.ending ?: ""), format, values);
    vb_log_sentence(outlet.kind, outlet.subject, line + used);
    if (outlet.ending) {
        vb_append(line, sizeof(line), "%s", outlet.ending);
        /* One call keeps the line whole among processes. write(3) is a cancellation point. */
        syscall(SYS_write, STDERR_FILENO, line, strlen(line));
    }
    errno = saved_errno;
}

/* Returns how many lines the allowance had left, and spends one. */
static unsigned spend(struct vb_allowance *allowance)
{
    uint64_t now = vb_now();
    uint64_t seen = vb_load_relaxed(&allowance->spent_until);
    uint64_t start;

    do {
        start = VB_MAX(seen, now);
        if (start - now > (BURST - 1) * INTERVAL)
            return 0;
    } while (!atomic_compare_exchange_weak(&allowance->spent_until, &seen, start + INTERVAL));
    return BURST - (unsigned)((start - now + INTERVAL - 1) / INTERVAL);
}

static const char *ending_within(struct vb_allowance *allowance)
{
    unsigned left = vb_settings()->quiet ? 0 : vb_settings()->verbose ? BURST : spend(allowance);

    if (left == 0)
        return NULL;
    return left == 1 ? ". (More like this are held back; --verbose shows them all.)\n" : ".\n";
}

void vb_explain_logged_as(enum vb_log_kind kind, const char *subject,
                          struct vb_allowance *allowance, const char *format, ...)
{
    struct outlet outlet = {kind, subject, ending_within(allowance)};
    va_list values;

    if (!outlet.ending && !vb_log_is_on())
        return;
    va_start(values, format);
    say(outlet, format, values);
    va_end(values);
}

void vb_verbose(const char *format, ...)
{
    va_list values;

    if (!vb_settings()->verbose)
        return;
    va_start(values, format);
    say((struct outlet){VB_LOG_NOTE, .ending = ".\n"}, format, values);
    va_end(values);
}

void vb_print_logged_as(enum vb_log_kind kind, const char *format, ...)
{
    va_list values;

    va_start(values, format);
    say((struct outlet){kind, .ending = ".\n"}, format, values);
    va_end(values);
}

void vb_print_as_it_is(const char *format, ...)
{
    va_list values;

    va_start(values, format);
    say((struct outlet){VB_LOG_NOTE, .ending = ""}, format, values);
    va_end(values);
}

void vb_make_printable(char *text)
{
    for (; *text; text++) {
        if (*text < ' ' || *text > '~')
            *text = '?';
    }
}

bool vb_because(char why[VB_SENTENCE_MAX], const char *format, ...)
{
    va_list values;

    va_start(values, format);
    vsnprintf(why, VB_SENTENCE_MAX, format, values);
    va_end(values);
    return false;
}

void vb_append(char *text, size_t size, const char *format, ...)
{
    size_t used = strnlen(text, size);
    va_list values;

    va_start(values, format);
    vsnprintf(text + used, size - used, format, values);
    va_end(values);
}

const char *vb_quote(const char *text, char *quoted, size_t size)
{
    const size_t longest_ending = sizeof("\\xff\"...");

    snprintf(quoted, size, "\"");
    for (; *text && strlen(quoted) + longest_ending <= size; text++) {
        unsigned char byte = (unsigned char)*text;

        if (byte < ' ' || byte == 0x7f)
            vb_append(quoted, size, "\\x%02x", byte);
        else
            vb_append(quoted, size, "%s%c", byte == '"' || byte == '\\' ? "\\" : "", byte);
    }
    vb_append(quoted, size, *text ? "\"..." : "\"");
    return quoted;
}
