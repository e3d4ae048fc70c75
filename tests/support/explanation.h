/* What the device said on stderr, in any process of the running case. */
#pragma once

#include "support/hosts.h"

/*
 * Waits for one line that holds all the facts, in any order and letter case. A fact may list
 * alternatives, as in "exited|died", and a number matches only a whole number. Other devices
 * explain nothing, so there it checks nothing.
 */
#define expect_explanation(...) TRACED(await_explanation((const char *const[]){__VA_ARGS__, NULL}))

/* For facts that one end has from the other. A RoCE packet has no room for them. */
#define expect_relayed_explanation(...) (is_by_roce() ? (void)0 : expect_explanation(__VA_ARGS__))

/* How many lines so far hold all the facts. With "", how many lines there are. */
#define count_explanations(...) count_lines_with((const char *const[]){__VA_ARGS__, NULL})

#define expect_silence() check_equal(count_explanations(""), 0)

/* Numbers as facts. The text lasts for the next dozen calls. */
const char *hex(uint64_t number);
const char *decimal(uint64_t number);

void await_explanation(const char *const *facts);
size_t count_lines_with(const char *const *facts);

/* What the runner is made of. */
int create_capture(void);
void capture_stderr(int capture);
bool capture_holds(int capture, const char *words);
void show_capture(int capture);
