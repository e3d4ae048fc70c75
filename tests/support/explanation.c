#include "support/explanation.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/objects.h"

#define PREFIX "verbatim: "

int create_capture(void)
{
    int capture = memfd_create("stderr", MFD_CLOEXEC);

    check(capture >= 0);
    check_equal(fcntl(capture, F_SETFL, O_APPEND), 0);
    return capture;
}

void capture_stderr(int capture)
{
    check_equal(dup2(capture, STDERR_FILENO), STDERR_FILENO);
    close(capture);
}

static char *read_capture(int capture)
{
    struct stat status;

    check_equal(fstat(capture, &status), 0);

    char *text = calloc((size_t)status.st_size + 1, 1);

    check(text);
    check_equal(pread(capture, text, (size_t)status.st_size, 0), status.st_size);
    return text;
}

bool capture_holds(int capture, const char *words)
{
    char *text = read_capture(capture);
    bool found = strstr(text, words) != NULL;

    free(text);
    return found;
}

void show_capture(int capture)
{
    char *text = read_capture(capture);

    fflush(stdout);
    fputs(text, stderr);
    free(text);
}

static const char *number_text(uint64_t number, bool in_hex)
{
    static char texts[16][24];
    static size_t used;
    char *text = texts[used++ % COUNT_OF(texts)];

    snprintf(text, sizeof(texts[0]), in_hex ? "0x%" PRIx64 : "%" PRIu64, number);
    return text;
}

const char *hex(uint64_t number)
{
    return number_text(number, true);
}

const char *decimal(uint64_t number)
{
    return number_text(number, false);
}

/* `line` has a prefix, so there is always a character before a number. */
static bool has_phrase(const char *line, const char *phrase, size_t length)
{
    bool is_number = isdigit((unsigned char)phrase[0]);

    for (const char *at = line + strlen(PREFIX); *at; at++) {
        if (strncasecmp(at, phrase, length) != 0)
            continue;
        if (!is_number || (!isalnum((unsigned char)at[-1]) && !isalnum((unsigned char)at[length])))
            return true;
    }
    return false;
}

static bool has_fact(const char *line, const char *fact)
{
    for (;;) {
        size_t length = strcspn(fact, "|");

        if (has_phrase(line, fact, length))
            return true;
        if (!fact[length])
            return false;
        fact += length + 1;
    }
}

static bool explains(const char *line, const char *const *facts)
{
    if (strncmp(line, PREFIX, strlen(PREFIX)) != 0)
        return false;
    while (*facts && has_fact(line, *facts))
        facts++;
    return !*facts;
}

size_t count_lines_with(const char *const *facts)
{
    char *text = read_capture(STDERR_FILENO);
    size_t count = 0;

    for (char *rest = text; rest;)
        count += explains(strsep(&rest, "\n"), facts);
    free(text);
    return count;
}

void await_explanation(const char *const *facts)
{
    char wanted[400] = "an explanation with";

    if (!is_verbatim())
        return;
    for (const char *const *fact = facts; *fact; fact++)
        snprintf(wanted + strlen(wanted), sizeof(wanted) - strlen(wanted), " \"%s\"", *fact);
    for (uint64_t start = now_ms(); count_lines_with(facts) == 0;)
        keep_waiting(start, wanted);
}
