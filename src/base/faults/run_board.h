/*
 * The board of `verbatim run --chaos` outside a cluster. Its orders never change, so it travels in
 * a variable: the time at which they were given, and then their faults, all joined by semicolons.
 */
#pragma once

#include "base/faults/board.h"

#define VB_RUN_BOARD_VARIABLE "VERBATIM_SCHEDULE"

/* Gives these faults, from now, to the programs that start next. False and errno on failure. */
bool vb_run_board_export(const struct vb_specs *faults);

/* As the variable was when the process was loaded. NULL if it was not set. */
const struct vb_board *vb_run_board(void);
