/* Faults for tests, through <verbatim/fault.h>. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <verbatim/fault.h>

#include "support/process.h"

static inline int remove_fault(void *fault)
{
    verbatim_fault_remove(fault);
    return 0;
}

/* It is kept: see process.h. */
#define add_fault(...)                                                                             \
    __extension__({                                                                                \
        struct verbatim_fault *fault_;                                                             \
        char spec_[128];                                                                           \
        snprintf(spec_, sizeof(spec_), __VA_ARGS__);                                               \
        check_equal(verbatim_fault_add(spec_, &fault_), 0);                                        \
        (struct verbatim_fault *)keep(fault_, remove_fault);                                       \
    })

/* The first line of a file of the port's. It lasts until the next call. */
static inline const char *port_file(const char *name)
{
    static char text[128];

    snprintf(text, sizeof(text), "/sys/class/infiniband/vbt0/ports/1/%s", name);

    FILE *file = fopen(text, "re");

    check(file && fgets(text, sizeof(text), file));
    fclose(file);
    return text;
}
