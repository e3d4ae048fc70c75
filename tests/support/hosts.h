/* Under tools/on_two_hosts.py, every process that a case starts is on the other host. */
#pragma once

#include "support/check.h"

bool is_between_hosts(void);

/* Skips the case there. `what` completes "between hosts, ...". */
void require_one_host(const char *what);

/* Moves the calling thread. It does nothing on one host. */
void move_to_other_host(void);

/* Writes a file of /proc, or skips the case. */
void write_setting(const char *path, const char *text);

/* Becomes root of a new user namespace, with new ones of these kinds, or skips the case. */
void enter_namespaces(int kinds);
