/* Running a command on one of the cluster's hosts. */
#pragma once

/* In the cluster's PATH, for launchers that want one word in place of ssh. */
#define VB_ON_ALIAS "verbatim-on"

/* `verbatim on`, with the arguments after that word. Gives the exit status. */
int vb_on(char **arguments);

/*
 * Runs the command, or with none a shell, and passes signals on until it has ended. Gives a wait
 * status, and leaves those signals blocked.
 */
int vb_run_on(unsigned host, char **arguments);
