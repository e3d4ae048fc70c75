/* The command's own exit statuses. From 125 up they are those of env(1) and the shells. */
#pragma once

enum vb_status {
    VB_STATUS_OK = 0,
    VB_STATUS_UNHEALTHY = 1,
    VB_STATUS_USAGE = 2,
    VB_STATUS_TIMED_OUT = 124, /* as timeout(1) has it */
    VB_STATUS_FAILED = 125,
    VB_STATUS_CANNOT_RUN = 126,
    VB_STATUS_NOT_FOUND = 127,
    VB_STATUS_HOST_IS_DOWN = 255, /* as with ssh */
};
