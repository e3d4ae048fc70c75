/* Under tools/on_two_hosts.py, every process that a case starts is on the other host. */
#pragma once

#include "support/check.h"

bool is_between_hosts(void);

/* Skips the case there. `what` completes "between hosts, ...". */
void require_one_host(const char *what);

/* Whether those hosts speak RoCE. */
bool is_by_roce(void);

/* Skips the case there. `what` completes "by RoCE, ...". */
void require_frames(const char *what);

/* Moves the calling thread. It does nothing on one host. */
void move_to_other_host(void);

/* Runs a shell script on one of the hosts, without the device. It must succeed. */
__attribute__((format(printf, 2, 3))) void run_on_host(bool on_other_host, const char *format, ...);

/* Writes a file of /proc, or skips the case. */
void write_setting(const char *path, const char *text);

/* Becomes root of a new user namespace, with new ones of these kinds, or skips the case. */
void enter_namespaces(int kinds);
