#include "cli/sweep/junit.h"

#include <string.h>

#include "base/clock.h"
#include "base/utf8.h"

#define REPLACEMENT_CHARACTER "\xef\xbf\xbd"

/* XML has no way to write most control characters, U+FFFE or U+FFFF. */
static bool is_allowed(const unsigned char *character, int length)
{
    if (length == 1)
        return *character >= ' ' || *character == '\n' || *character == '\t';
    return length && !(character[0] == 0xef && character[1] == 0xbf && character[2] >= 0xbe);
}

static void write_text(FILE *file, const char *text)
{
    while (*text) {
        int length = vb_utf8_length((const unsigned char *)text);

        if (strchr("<>&\"\r", *text))
            fprintf(file, "&#%d;", *text);
        else if (is_allowed((const unsigned char *)text, length))
            fwrite(text, 1, (size_t)length, file);
        else
            fputs(REPLACEMENT_CHARACTER, file);
        text += length ?: 1;
    }
}

static void write_attribute(FILE *file, const char *name, const char *text)
{
    fprintf(file, " %s=\"", name);
    write_text(file, text);
    fputc('"', file);
}

struct counts {
    unsigned tests;
    unsigned failures;
    unsigned errors;
    unsigned skipped;
    uint64_t duration;
};

static void open_suite(FILE *file, const struct vb_sweep *sweep, struct counts counts)
{
    fputs("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n", file);
    fputs("  <testsuite name=\"verbatim sweep of ", file);
    write_text(file, basename(sweep->options->operands[0]));
    fprintf(file, "\" tests=\"%u\" failures=\"%u\" errors=\"%u\" skipped=\"%u\" time=\"%.3f\">\n",
            counts.tests, counts.failures, counts.errors, counts.skipped,
            (double)counts.duration / VB_SECOND);
}

static void close_suite(FILE *file)
{
    fputs("  </testsuite>\n</testsuites>\n", file);
}

static void open_case(FILE *file, const char *program, const char *name, uint64_t duration)
{
    fputs("    <testcase", file);
    write_attribute(file, "classname", program);
    write_attribute(file, "name", name);
    fprintf(file, " time=\"%.3f\">\n", (double)duration / VB_SECOND);
}

static void close_case(FILE *file, const char *output)
{
    if (*output) {
        fputs("      <system-out>", file);
        write_text(file, output);
        fputs("</system-out>\n", file);
    }
    fputs("    </testcase>\n", file);
}

static void write_failure(FILE *file, const struct vb_sweep_trial *trial,
                          const struct vb_outcome *outcome)
{
    fprintf(file, "      <failure type=\"%s\"", vb_sweep_verdict_name(outcome->verdict));
    write_attribute(file, "message", outcome->detail);
    fputc('>', file);
    write_text(file, outcome->detail);
    if (*outcome->place) {
        fputs("\nThe call was at ", file);
        write_text(file, outcome->place);
    }
    fprintf(file, "\nTo see it again: verbatim run --check --fault %s -- PROGRAM</failure>\n",
            trial->fault);
}

static bool is_skipped(const struct vb_outcome *outcome)
{
    return !outcome->is_known || outcome->verdict == VB_UNREACHED;
}

static void write_case(FILE *file, const struct vb_sweep *sweep, uint32_t index)
{
    const struct vb_sweep_trial *trial = &sweep->trials[index];
    const struct vb_outcome *outcome = &sweep->outcomes[index];

    open_case(file, vb_attempt_program(&sweep->baseline, trial->process), trial->fault,
              outcome->duration);
    if (is_skipped(outcome)) {
        fputs("      <skipped", file);
        write_attribute(file, "message",
                        outcome->is_known ? outcome->detail : "the sweep ended before this");
        fputs("/>\n", file);
    } else if (vb_is_bug(outcome->verdict)) {
        write_failure(file, trial, outcome);
    }
    close_case(file, outcome->is_known && outcome->verdict != VB_HANDLED ? outcome->output : "");
}

void vb_junit_write(FILE *file, const struct vb_sweep *sweep)
{
    struct counts counts = {sweep->count};

    for (const struct vb_outcome *outcome = sweep->outcomes;
         outcome < sweep->outcomes + sweep->count; outcome++) {
        counts.skipped += is_skipped(outcome);
        counts.failures += !is_skipped(outcome) && vb_is_bug(outcome->verdict);
        counts.duration += outcome->duration;
    }
    open_suite(file, sweep, counts);
    for (uint32_t index = 0; index < sweep->count; index++)
        write_case(file, sweep, index);
    close_suite(file);
}

void vb_junit_write_refusal(FILE *file, const struct vb_sweep *sweep, const char *why)
{
    uint64_t duration = sweep->baseline.duration;

    open_suite(file, sweep, (struct counts){1, .errors = 1, .duration = duration});
    open_case(file, basename(sweep->options->operands[0]), "with no call failing", duration);
    fputs("      <error", file);
    write_attribute(file, "message", why);
    fputs("/>\n", file);
    close_case(file, sweep->baseline.output);
    close_suite(file);
}
