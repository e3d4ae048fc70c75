/*
 * A test program is a table of cases. Each is a cmocka test that runs in fresh processes under a
 * deadline, with stderr captured and shown only if it fails.
 *
 *     int main(int argc, char **argv)
 *     {
 *         static const struct test_case cases[] = {CASE(one_thing), CASE_FOR_EACH(other, rows)};
 *
 *         return run_cases(argc, argv, cases, COUNT_OF(cases));
 *     }
 *
 * Arguments pick cases by name, with * and ? as wildcards. TEST_SHOW_STDERR=1 shows all stderr.
 */
#pragma once

#include "support/check.h"

struct test_case {
    const char *name;
    void (*run)(void);
    bool in_both_layouts;
    const void *rows; /* each starts with its name, a const char * */
    size_t row_size;
    size_t row_count;
};

/* clang-format off */
#define CASE(function) {#function, function, false}
#define CASE_FOR_EACH(function, rows)                                                              \
    {#function, function, false, rows, sizeof((rows)[0]), COUNT_OF(rows)}

/* For cases built on pair.h: run with the two ends in two processes, and again in one thread. */
#define PAIR_CASE(function) {#function, function, true}
#define PAIR_CASE_FOR_EACH(function, rows)                                                         \
    {#function, function, true, rows, sizeof((rows)[0]), COUNT_OF(rows)}
/* clang-format on */

/* Returns the program's exit status. */
int run_cases(int argc, char **argv, const struct test_case *cases, size_t count);

const char *case_name(void);
const void *case_row(void);
bool case_is_in_one_process(void);

/* Gives the running case this long from now, instead of the default minute. */
void case_set_deadline(unsigned seconds);
