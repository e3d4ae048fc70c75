/* The files in a port's `counters` and `hw_counters`. */
#pragma once

#include "adapter/port.h"

bool vb_counter_file_exists(const char *last_name);

/* The file exists. Returns 0 or an errno value. */
int vb_counter_file_read(const struct vb_port *port, const char *last_name, uint64_t *value);
