/* What the cluster's own processes do to themselves, and to their descendants. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* Whether the pids in /proc are those of our own PID namespace. All that follows relies on it. */
bool vb_proc_is_ours(void);

/*
 * Replaces the name and the command line that ps(1) shows. Whoever kills the command by either then
 * spares those that clean up after it. The arguments of main() are lost.
 */
void vb_process_rename(const char *name);

/* Lists the open descriptors, for the caller to free. NULL and errno on failure. */
int *vb_process_list_descriptors(size_t *count);

void vb_process_close_all_but(const int *kept, size_t count);

/*
 * Reaps a child that has ended, and logs it if it crashed. Gives its pid, or 0 if there is none.
 * `status` may be NULL.
 */
pid_t vb_child_reap(int *status);

void vb_descendants_signal(int signal_number);

/*
 * For a subreaper. Kills and reaps its descendants until none is left, other than the `spared`
 * children and theirs. Parents go first, so that none sees its child die.
 */
void vb_descendants_kill(const pid_t *spared, size_t count);
