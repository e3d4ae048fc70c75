#include "cli/sweep/listing.h"

#include <stdio.h>
#include <string.h>

#include "cli/json.h"

#define LINES_SHOWN 4

static bool is_json(const struct vb_sweep *sweep)
{
    return sweep->options->own[VB_OPTION_JSON];
}

static void print_heading(const struct vb_sweep *sweep)
{
    unsigned processes = vb_attempt_processes(&sweep->baseline);
    uint32_t calls = sweep->baseline.record->call_count;

    if (sweep->count == calls)
        printf("Failing each of %u control call%s in turn.\n", calls, vb_plural(calls));
    else
        printf("Failing %u of %u control calls in turn.\n", sweep->count, calls);
    for (unsigned process = 1; processes > 1 && process <= processes; process++) {
        char quoted[80];

        printf("Process %u is %s.\n", process,
               vb_quote(vb_attempt_program(&sweep->baseline, process), quoted, sizeof(quoted)));
    }
}

void vb_listing_begin(const struct vb_sweep *sweep)
{
    if (is_json(sweep))
        printf("{\"calls\": [");
    else
        print_heading(sweep);
    fflush(stdout);
}

static void print_text(const struct vb_sweep_trial *trial, const struct vb_outcome *outcome)
{
    char detail[VB_SENTENCE_MAX];

    memcpy(detail, outcome->detail, sizeof(detail));
    vb_make_printable(detail);
    printf("%-9s %-50s %s\n", vb_sweep_verdict_name(outcome->verdict), trial->fault, detail);
    if (!vb_is_bug(outcome->verdict))
        return;
    if (*outcome->place)
        printf("          the call was at %s\n", outcome->place);
    vb_output_print_last(stdout, VB_LISTING_INDENT, outcome->output, LINES_SHOWN);
}

static void print_json(const struct vb_sweep *sweep, uint32_t index)
{
    const struct vb_sweep_trial *trial = &sweep->trials[index];
    const struct vb_outcome *outcome = &sweep->outcomes[index];

    printf("%s\n  {\"call\": \"%s\", \"nth\": %u, \"process\": %u", index ? "," : "",
           trial->call->name, trial->nth, trial->process);
    vb_json_member("program", vb_attempt_program(&sweep->baseline, trial->process));
    vb_json_member("fault", trial->fault);
    vb_json_member("verdict", vb_sweep_verdict_name(outcome->verdict));
    vb_json_member("detail", outcome->detail);
    vb_json_member("at", *outcome->place ? outcome->place : NULL);
    vb_json_member("output", outcome->output);
    putchar('}');
}

void vb_listing_add(const struct vb_sweep *sweep, uint32_t index)
{
    if (is_json(sweep))
        print_json(sweep, index);
    else
        print_text(&sweep->trials[index], &sweep->outcomes[index]);
    fflush(stdout);
}

void vb_listing_end(const struct vb_sweep *sweep)
{
    if (is_json(sweep))
        printf("\n], \"totals\": {");
    for (enum vb_sweep_verdict verdict = 0; verdict < VB_SWEEP_VERDICT_COUNT; verdict++) {
        const char *name = vb_sweep_verdict_name(verdict);

        if (is_json(sweep))
            printf("%s\"%s\": %u", verdict ? ", " : "", name, sweep->totals[verdict]);
        else
            printf("%s%u %s", verdict ? ", " : "", sweep->totals[verdict], name);
    }
    puts(is_json(sweep) ? "}}" : ".");
    if (!is_json(sweep) && vb_sweep_bugs(sweep))
        puts("To see one again: verbatim run --check --fault FAULT -- PROGRAM");
}
