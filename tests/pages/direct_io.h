/* Reads that a disk makes straight into a program's pages. */
#pragma once

#include <linux/aio_abi.h>

#include "support/check.h"

/* A file that holds a pattern, open with O_DIRECT, or -1 if the disk has no such reads. */
int open_direct_file(size_t length, uint64_t seed);

/* Reads from the start of the file, without waiting. */
aio_context_t begin_direct_read(int file, void *buffer, size_t length);
void finish_direct_read(aio_context_t context, size_t length);
