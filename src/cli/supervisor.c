#include "cli/supervisor.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/faults/plan.h"
#include "base/random.h"
#include "base/run/run.h"
#include "cli/log_file.h"
#include "cli/orphans.h"
#include "cli/program.h"
#include "cli/recorder.h"
#include "cli/waiting.h"

/* What this command answers for. Within another run, that is only what its own options ask. */
struct duties {
    const struct vb_specs *faults; /* may be NULL */
    bool checks;
    bool requires_traffic;
    int error_status;
    bool has_chosen_seed;
};

static uint64_t asked(const struct vb_options *options, enum vb_setting_id id)
{
    return options->values[id] || !vb_run_is_named() ? vb_options_value(options, id) : 0;
}

bool vb_choose_seed(const struct vb_options *options)
{
    const char *variable = vb_setting_table[VB_SETTING_SEED].variable;
    const char *given = getenv(variable);
    bool is_needed = vb_options_value(options, VB_SETTING_CHECK);
    char seed[24];

    for (unsigned i = 0; i < options->faults.count; i++)
        is_needed |= options->faults.items[i].when.chance != 0;
    if (!is_needed || (given && *given))
        return false;
    snprintf(seed, sizeof(seed), "%" PRIu64, vb_seed());
    return setenv(variable, seed, true) == 0;
}

static unsigned report_unfired(const struct vb_waiting *run, const struct vb_specs *faults)
{
    const struct vb_run_record *record = run->file->record;
    unsigned count = 0;

    for (unsigned i = 0; faults && i < faults->count; i++) {
        if (record->faults[i].counts[VB_FIRED])
            continue;
        if (run->is_complete)
            vb_fault_report_unfired(&faults->items[i], record->faults[i].counts[VB_SEEN]);
        else
            vb_print_logged_as(VB_LOG_REPORT, "fault %s has not fired so far",
                               faults->items[i].text);
        count++;
    }
    return count;
}

/* Says what is wrong, and gives the command's own ending in the form of waitpid(2). */
static int judge(const struct vb_waiting *run, const struct duties *duties)
{
    const struct vb_run_record *record = run->file->record;

    if (run->interruption && !run->is_complete)
        return W_EXITCODE(0, run->interruption);

    struct vb_ending ending = {record->findings + report_unfired(run, duties->faults),
                               duties->requires_traffic && !record->has_traffic,
                               duties->error_status};

    if (duties->has_chosen_seed && run->status && record->process_count)
        vb_print("--seed %" PRIu64 " repeats the random choices of this run", vb_seed());
    if (WIFSIGNALED(run->status))
        return run->status;
    return W_EXITCODE(vb_ending_judge(&ending, WEXITSTATUS(run->status)), 0);
}

static void list_faults(struct vb_run_record *record, const struct vb_specs *faults)
{
    for (; faults && record->fault_count < faults->count; record->fault_count++)
        memcpy(record->faults[record->fault_count].text, faults->items[record->fault_count].text,
               VB_SPEC_MAX);
}

static int supervise(const struct vb_options *options, const struct duties *duties)
{
    struct vb_recorder recorder;
    struct vb_waiting run = {
        &recorder.file,
        .linger = options->own[VB_OPTION_LINGER],
        .status_is_at_stake = duties->error_status || duties->requires_traffic,
    };

    if (!vb_recorder_start(&recorder, options))
        return VB_STATUS_FAILED;
    list_faults(recorder.file.record, duties->faults);
    vb_program_hold_signals(&run.held);
    vb_orphans_adopt();
    vb_log_run(options->operands);

    enum vb_status started = vb_program_start(options->operands, -1, &run.program);

    if (started == VB_STATUS_OK) {
        vb_recorder_note_program(&recorder, run.program);
        vb_wait_for_run(&run);
    }

    int ending = started == VB_STATUS_OK ? judge(&run, duties) : W_EXITCODE((int)started, 0);

    vb_log_verdict(ending);
    if (started != VB_STATUS_OK || run.is_complete)
        vb_recorder_dismiss(&recorder);
    if (WIFSIGNALED(ending))
        vb_die_of(WTERMSIG(ending));
    return WEXITSTATUS(ending);
}

int vb_run(const struct vb_options *options)
{
    bool has_faults = options->faults.count && (options->has_own_faults || !vb_run_is_named());
    struct duties duties = {
        has_faults ? &options->faults : NULL,
        asked(options, VB_SETTING_CHECK),
        asked(options, VB_SETTING_REQUIRE_TRAFFIC),
        (int)asked(options, VB_SETTING_ERROR_EXITCODE),
    };

    if (!duties.faults && !duties.checks && !duties.requires_traffic && !duties.error_status &&
        options->log_fd < 0 && !options->own[VB_OPTION_LINGER])
        return (int)vb_program_become(options->operands);
    duties.has_chosen_seed = vb_choose_seed(options);
    return supervise(options, &duties);
}
