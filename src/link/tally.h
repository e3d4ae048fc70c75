/* Tallies: whether any process of this user on the host still has a share in some thing. */
#pragma once

#include "base/compiler.h"

#define VB_TALLY_SEATS 512

/*
 * Takes a seat at the tally of `name`, and says whether any other is taken. Returns 0, EUSERS if
 * all are, or the error of a socket. It prints nothing.
 */
int vb_tally_join(const char *name, int *seat, bool *had_company);
void vb_tally_leave(int seat);
