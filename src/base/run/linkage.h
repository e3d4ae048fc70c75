#pragma once

#include <stdbool.h>

/*
 * Whether the program, or a library that it has loaded, is linked with one for RDMA. Verbatim's own
 * do not count, since they are preloaded into every program.
 */
bool vb_program_links_rdma(void);
