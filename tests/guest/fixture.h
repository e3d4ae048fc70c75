/* What daemons do to their process. */
#pragma once

#include "support/holdings.h"
#include "support/process.h"

struct footprint {
    size_t descriptors;
    size_t threads;
    size_t shared_mappings;
};

struct footprint take_footprint(void);
void expect_footprint(struct footprint expected);

/* Which descriptors are open, so that later ones can be told from the harness's. */
void note_descriptors(void);

/* Closes those that were opened since, and fills the numbers with files of the program's own. */
void close_all_and_reuse(void);

/* Checks that those files are open and untouched, here and in a child. */
void expect_files_unharmed(void);

/* Lowers the limit on descriptors so that only that many more can be opened, and restores it. */
void leave_descriptors(int count);
void restore_descriptors(void);

/* That this process has used. */
uint64_t cpu_us(void);

/* Waits for a child of fork_dependent() to exit, and gives its status. */
int await_exit(pid_t child);
