/* The processes that a program leaves behind, which the command adopts as its own children. */
#pragma once

#include <signal.h>
#include <stddef.h>
#include <sys/types.h>

/*
 * Makes the command a subreaper. The children that it has by now are never taken for orphans: they
 * are its own helpers, or were started by whoever became this command.
 */
void vb_orphans_adopt(void);

/* Gives up to `room` of the other children, living or not yet reaped, and returns how many. */
size_t vb_orphans_list(pid_t *pids, size_t room);

/*
 * Ends and reaps those children, and the ones that they leave in turn. Each gets SIGTERM, and
 * SIGKILL if it is still there after two seconds.
 */
void vb_orphans_end(void);

struct vb_process_name {
    char text[32];
};

/* In printable characters, and "?" if it is not known. It lasts until the end of the statement. */
#define vb_process_name(pid) (vb_process_name_read(pid).text)

struct vb_process_name vb_process_name_read(pid_t pid);

/* Logs that a child was killed. It must not have been reaped yet, or it has no name. */
void vb_log_death(const siginfo_t *death);
