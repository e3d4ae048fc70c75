/* Who a program runs as, and with what beside it. That decides whether its pages can be shared. */
#pragma once

#include "support/check.h"

struct circumstance {
    const char *name;
    bool is_ordinary;
    bool is_filtered; /* as by Docker's default profile */
    bool has_running_thread;
};

extern const struct circumstance circumstances[6];

void enter_circumstance(const struct circumstance *circumstance);

/* Has the thread of a circumstance run or sleep. It starts running. */
void set_thread_running(bool running);
