#include "support/case.h"

#include <fnmatch.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "support/across.h"
#include "support/explanation.h"
#include "support/hosts.h"
#include "support/process.h"

#define DEADLINE_SECONDS 60
#define MAX_RUNS 1024

/* One case, with one of its rows, in one layout. */
struct run {
    char name[160];
    void (*function)(void);
    const void *row;
    bool in_one_process;
};

static struct run runs[MAX_RUNS];
static struct CMUnitTest tests[MAX_RUNS];
static size_t run_count;
static const struct run *current;

/* cmocka's handlers for these would resume the runner's loop in a child, and hide a sanitizer's. */
static const int caught[] = {SIGFPE, SIGILL, SIGSEGV, SIGBUS, SIGSYS};
static struct sigaction first_handlers[COUNT_OF(caught)];

const char *case_name(void)
{
    return current->name;
}

const void *case_row(void)
{
    return current->row;
}

bool case_is_in_one_process(void)
{
    return current->in_one_process;
}

void case_set_deadline(unsigned seconds)
{
    alarm(seconds);
}

static int run_in_child(int capture)
{
    pid_t pid = fork_dependent();
    int status;

    if (pid == 0) {
        for (size_t i = 0; i < COUNT_OF(caught); i++)
            sigaction(caught[i], &first_handlers[i], NULL);
        capture_stderr(capture);
        case_set_deadline(DEADLINE_SECONDS);
        current->function();
        require_both_devices();
        finish_process();
    }
    check_equal(waitpid(pid, &status, 0), pid);
    return status;
}

static void run_one(void **state)
{
    int capture = create_capture();

    current = *state;

    int status = run_in_child(capture);
    bool skipped = WIFEXITED(status) && WEXITSTATUS(status) == SKIP_STATUS;
    /* A process that was to be killed anyway cannot report through its exit status. */
    bool unclean = capture_holds(capture, "Sanitizer") || capture_holds(capture, "runtime error");

    if ((status != 0 && !skipped) || unclean || number_from_environment("TEST_SHOW_STDERR", 0))
        show_capture(capture);
    close(capture);
    if (WIFSIGNALED(status))
        fail_msg("%s",
                 WTERMSIG(status) == SIGALRM ? "Missed its deadline" : strsignal(WTERMSIG(status)));
    else if (unclean)
        fail_msg("%s", "A sanitizer found a fault");
    else if (skipped)
        skip();
    else if (status != 0)
        fail_msg("Exit status %d", WEXITSTATUS(status));
}

static bool is_picked(const char *name, char **patterns)
{
    if (resumed_case())
        return strcmp(name, resumed_case()) == 0;
    for (char **pattern = patterns; *pattern; pattern++) {
        if (fnmatch(*pattern, name, 0) == 0)
            return true;
    }
    return !*patterns;
}

static void add_run(const struct test_case *test, const void *row, bool in_one_process,
                    char **patterns)
{
    check(run_count < MAX_RUNS);

    struct run *run = &runs[run_count];

    *run = (struct run){.function = test->run, .row = row, .in_one_process = in_one_process};
    snprintf(run->name, sizeof(run->name), "%s%s%s%s", test->name, row ? ": " : "",
             row ? *(const char *const *)row : "", in_one_process ? " (one process)" : "");
    if (is_picked(run->name, patterns))
        tests[run_count++] =
            (struct CMUnitTest){.name = run->name, .test_func = run_one, .initial_state = run};
}

static void add_runs(const struct test_case *test, char **patterns)
{
    for (size_t i = 0; i < (test->rows ? test->row_count : 1); i++) {
        const void *row = test->rows ? (const char *)test->rows + i * test->row_size : NULL;

        add_run(test, row, false, patterns);
        if (test->in_both_layouts && !is_between_hosts())
            add_run(test, row, true, patterns);
    }
}

int run_cases(int argc, char **argv, const struct test_case *cases, size_t count)
{
    for (size_t i = 0; i < count; i++)
        add_runs(&cases[i], argv + 1);
    if (run_count == 0) {
        fprintf(stderr, "%s: no case matches \"%s\"\n", argv[0], argv[argc - 1]);
        return 2;
    }
    if (resumed_case()) {
        current = &runs[0];
        current->function();
        finish_process();
    }
    for (size_t i = 0; i < COUNT_OF(caught); i++)
        sigaction(caught[i], NULL, &first_handlers[i]);
    /* Cases check what is said by default. */
    unsetenv("VERBATIM_QUIET");
    unsetenv("VERBATIM_VERBOSE");
    return _cmocka_run_group_tests(argv[0], tests, run_count, NULL, NULL) ? 1 : 0;
}
