/*
 * Cases between two kinds of device. With TEST_PEER_COMMAND set, a case's child needs other
 * libraries. So it is started anew under that command, and runs the case up to where it was forked.
 */
#pragma once

#include "support/process.h"

bool is_across_devices(void);

/* The case that this process has been started for as a child, or NULL. */
const char *resumed_case(void);

/* For fork_peer(). True if this process is that child. It skips a case that has several. */
bool resume_as_child(struct peer *parent);
__attribute__((noreturn)) void restart_as_child(struct peer parent);

/* Skips a case that has had no child. */
void require_both_devices(void);
