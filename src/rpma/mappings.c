/* Telling a file that the kernel will not pin from a bad address, since both give EFAULT. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "rpma/objects.h"

/* Linux has it since 5.14, and refuses such files only since 6.5. */
#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif

/* A page past the end of its file is mapped, and no access to it can work. */
static bool is_past_file(uintptr_t address)
{
    uintptr_t page = address - address % (uintptr_t)sysconf(_SC_PAGESIZE);

    return madvise((void *)page, 1, MADV_POPULATE_READ) != 0 && errno == EFAULT;
}

bool vb_rpma_is_shared_file(const void *address, size_t size)
{
    FILE *maps = fopen("/proc/thread-self/maps", "re");
    uintptr_t next = (uintptr_t)address;
    uintptr_t end = next + size;
    bool is_shared = false;
    char *line = NULL;
    size_t room = 0;

    if (!maps)
        return false;
    /* Each line begins as "7f10-7f20 rw-s". */
    while (next < end && getline(&line, &room, maps) > 0) {
        char *rest;
        uintptr_t start = strtoumax(line, &rest, 16);
        uintptr_t stop = strtoumax(rest + 1, &rest, 16);

        if (stop <= next)
            continue;
        if (start > next || strncmp(rest, " rw", 3) != 0 ||
            is_past_file((stop < end ? stop : end) - 1))
            break;
        is_shared |= rest[4] == 's';
        next = stop;
    }
    free(line);
    fclose(maps);
    return is_shared && next >= end;
}
