/*
 * A host is a child of the keeper, and all its descendants. As a subreaper it keeps daemons among
 * those. It starts a session for each `verbatim on`, and otherwise sleeps.
 */
#pragma once

#include <signal.h>

#include "base/report.h"

/*
 * Makes a host kill its processes, remove the cluster's folder and end. The keeper sends it, or the
 * kernel when the keeper dies.
 */
#define VB_HOST_CLEAN_UP SIGHUP

/* What a new process tells the one that started it. */
struct vb_boot_report {
    bool is_up;
    char why[VB_SENTENCE_MAX];
};

/*
 * For a new child of the keeper, with all signals blocked. It writes a vb_boot_report to `report`.
 * It keeps `lifeline` open until it has ended, and cleans up if the keeper dies.
 */
_Noreturn void vb_host_serve(unsigned number, int report, int lifeline);
