#pragma once

#include <stdbool.h>

/* Prints which routes are open on this machine and why not. Returns whether programs can run. */
bool vb_doctor(const char *folder);
