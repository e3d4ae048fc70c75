#pragma once

#include "cli/options.h"

/* `verbatim report`: makes one HTML page of the logs that the operands name. */
int vb_report(const struct vb_options *options);
