#include "base/run/run.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/run/holdings.h"
#include "base/settings.h"
#include "base/system.h"

/* The exit status that Meson and Automake take for a skip. */
#define SKIPPED 77

atomic_bool vb_has_had_traffic;

static struct {
    pid_t pid; /* that has joined */
    unsigned ordinal;
    struct vb_run_process *entry;
    _Atomic unsigned findings;
    unsigned (*report_unfired)(void);
} own;

#define each_run(run)                                                                              \
    vb_each_record (run)                                                                           \
        if (!(run)->has_ended)

bool vb_run_is_named(void)
{
    each_run (run)
        return true;
    return false;
}

/* NULL in a program without AddressSanitizer. */
int __asan_report_present(void) __attribute__((weak)); /* NOLINT(bugprone-reserved-identifier) */

static void note_fatal_signal(int number)
{
    if (own.entry && own.pid == getpid()) {
        own.entry->has_sanitizer_report = __asan_report_present && __asan_report_present();
        own.entry->fatal_signal = number;
    }
    raise(number);
}

/* The sweep cannot see the status of a grandchild. This is the library's only signal handler. */
static void catch_fatal_signals(void)
{
    static const int fatal[] = {SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL, SIGTRAP};
    const struct sigaction noting = {.sa_handler = note_fatal_signal, .sa_flags = SA_RESETHAND};

    for (size_t i = 0; i < VB_COUNT(fatal); i++) {
        struct sigaction old;

        if (sigaction(fatal[i], NULL, &old) == 0 && old.sa_handler == SIG_DFL)
            sigaction(fatal[i], &noting, NULL);
    }
}

static void enter_sweep(struct vb_run_record *run)
{
    own.entry = own.ordinal <= VB_RUN_PROCESSES ? &run->processes[own.ordinal - 1] : NULL;
    if (!own.entry)
        return;
    snprintf(own.entry->name, sizeof(own.entry->name), "%s", program_invocation_short_name);
    own.entry->pid = own.pid;
    catch_fatal_signals();
}

/* A sweep numbers the processes, whatever runs lie within it. */
static struct vb_run_record *numbering_run(void)
{
    vb_each_record (run) {
        if (run->is_sweep)
            return run;
    }
    each_run (run)
        return run;
    return NULL;
}

static void log_start(void)
{
    char words[VB_SENTENCE_MAX];
    int fd = vb_fd_make(syscall(SYS_openat, AT_FDCWD, "/proc/self/cmdline", O_RDONLY | O_CLOEXEC));
    long length = syscall(SYS_read, fd, words, sizeof(words));

    vb_fd_close(fd);
    for (long i = 0; i < length; i++)
        words[i] = words[i] ?: ' ';
    vb_log(VB_LOG_START, "%.*s", (int)VB_MAX(length - 1, 0), words);
}

void vb_run_join(unsigned (*report_unfired)(void))
{
    struct vb_run_record *numbering = numbering_run();

    own.report_unfired = report_unfired;
    own.pid = getpid();
    own.findings = 0;
    own.ordinal = 1;
    each_run (run) {
        unsigned ordinal = ++run->process_count;

        own.ordinal = run == numbering ? ordinal : own.ordinal;
    }
    if (numbering && numbering->is_sweep)
        enter_sweep(numbering);
    vb_records_note_user();
    if (vb_log_is_on())
        log_start();
}

bool vb_run_is_sweep(void)
{
    return own.entry;
}

unsigned vb_run_ordinal(void)
{
    return own.ordinal;
}

static _Atomic uint64_t *counts_of(struct vb_run_record *run, const char *text, uint32_t *next)
{
    while (*next < VB_MIN(run->fault_count, VB_RUN_FAULTS)) {
        if (strncmp(run->faults[(*next)++].text, text, VB_RUN_FAULT_TEXT) == 0)
            return run->faults[*next - 1].counts;
    }
    return NULL;
}

bool vb_run_has_fault(const char *text)
{
    each_run (run) {
        if (counts_of(run, text, &(uint32_t){0}))
            return true;
    }
    return false;
}

void vb_run_count_fault(const char *text, enum vb_fault_count count)
{
    each_run (run) {
        uint32_t next = 0;

        for (_Atomic uint64_t *counts; (counts = counts_of(run, text, &next));)
            counts[count]++;
    }
}

void vb_run_note_call(unsigned subject)
{
    struct vb_run_record *run = numbering_run();
    uint32_t place = run->call_count++;

    if (place < VB_RUN_CALLS)
        run->calls[place] = (struct vb_run_call){(uint16_t)own.ordinal, (uint16_t)subject};
}

void vb_run_note_strike(const char *place)
{
    snprintf(numbering_run()->struck_at, VB_SENTENCE_MAX, "%s", place);
}

void vb_run_note_leftover(const char *noun)
{
    for (size_t i = 0; own.entry && i < VB_RUN_KINDS; i++) {
        struct vb_leftovers *kind = &own.entry->leftovers[i];

        if (!kind->count)
            snprintf(kind->noun, sizeof(kind->noun), "%s", noun);
        if (strncmp(kind->noun, noun, sizeof(kind->noun)) == 0) {
            kind->count++;
            return;
        }
    }
}

void vb_report_bug(const char *format, ...)
{
    char sentence[4 * VB_SENTENCE_MAX];
    va_list values;

    va_start(values, format);
    vsnprintf(sentence, sizeof(sentence), format, values);
    va_end(values);
    vb_print_logged_as(VB_LOG_REPORT, "check: %s", sentence);
    own.findings++;
    each_run (run)
        run->findings++;
}

void vb_note_first_traffic(void)
{
    each_run (run)
        run->has_traffic = true;
    vb_has_had_traffic = true;
}

int vb_ending_judge(const struct vb_ending *ending, int status)
{
    if (ending->lacks_traffic)
        vb_print_logged_as(VB_LOG_REPORT,
                           "no work request completed, and --require-traffic needs one");
    if (ending->lacks_traffic && (status == 0 || status == SKIPPED))
        return ending->error_status ? ending->error_status : EXIT_FAILURE;
    if (!ending->problems || !ending->error_status)
        return status;
    vb_print("%u problem%s found, so the exit status is %d (--error-exitcode)", ending->problems,
             ending->problems == 1 ? " was" : "s were", ending->error_status);
    return ending->error_status;
}

/* After the program's own exit handlers, and those of the libraries that use this one. */
__attribute__((destructor)) static void leave(void)
{
    if (!own.pid || own.pid != getpid())
        return;
    vb_holdings_report();

    unsigned unfired = own.report_unfired();

    if (own.entry)
        own.entry->has_exited = true;
    each_run (run)
        run->findings += unfired;
    vb_log(VB_LOG_EXIT, "the process exits");
    if (vb_run_is_named())
        return;

    struct vb_ending ending = {own.findings + unfired,
                               vb_settings()->requires_traffic && !vb_has_had_traffic,
                               vb_settings()->error_status};
    int status = vb_ending_judge(&ending, 0);

    if (status) {
        fflush(NULL);
        _exit(status);
    }
}
