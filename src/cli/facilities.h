/* Trials of what the routes need from the kernel, one thing at a time. */
#pragma once

#include "cli/trial.h"

enum vb_company {
    VB_NO_OTHER_THREAD,
    VB_SLEEPING_THREAD,
    VB_RUNNING_THREAD,
};

struct vb_finding vb_try_shared_memory(void);
struct vb_finding vb_try_abstract_sockets(void);
struct vb_finding vb_try_copying(void);
struct vb_finding vb_try_adoption(enum vb_company company);
