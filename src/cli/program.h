/* Starting the user's program, in place of the command or under it. */
#pragma once

#include <signal.h>
#include <stdbool.h>

#include "cli/status.h"

/* Gives an exit status. */
typedef int vb_substitute(char **arguments);

/* Has the next program that is started, in either way, be a call of this instead. */
void vb_program_substitute(vb_substitute *function);

/* Returns only if it cannot, having said why. */
enum vb_status vb_program_become(char **arguments);

/* For sigwaitinfo(2): blocks SIGCHLD, and the signals that ask something and are not ignored. */
void vb_program_hold_signals(sigset_t *held);

/*
 * Starts it in a child, with the signals as they were before that. It dies with the command. With
 * an `output` other than -1 it writes there, reads nothing, and leads a new process group.
 */
enum vb_status vb_program_start(char **arguments, int output, pid_t *child);

/*
 * Whether a signal with that si_code has gone to our whole process group. A terminal's do, but it
 * tells only the leader of a session that it has hung up.
 */
bool vb_signal_is_from_terminal(int number, int code);

/* Ends the command by a signal, as if it had not been held. */
__attribute__((noreturn)) void vb_die_of(int signal_number);

/* Gives the exit status in a wait status, or dies of its signal. */
int vb_end_like(int wait_status);
