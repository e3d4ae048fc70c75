/* What rdma-core's librspreload needs of us, in a process that has it. */
#pragma once

#include <stdbool.h>

/* librspreload offers us every socket of the process, and gives the kernel those that we refuse. */
bool vb_rs_is_preloaded(void);

/* Gives a new socket's descriptor a number that librspreload can work with. It may be -1. */
int vb_rs_renumber(int fd);
