/*
 * Reading the arenas of the processes whose descriptors this user may open in /proc. They take no
 * part, and may be stopped. What they wrote is input.
 */
#pragma once

#include <sys/types.h>

#include "adapter/counters.h"
#include "adapter/resources.h"
#include "adapter/traffic.h"

struct vb_resident {
    pid_t pid;
    int arena; /* open during the visit */
    struct vb_presence presence;
};

/* Returns 0 to go on, or an errno value. */
typedef int vb_census_visit(const struct vb_resident *resident, void *context);

/* Visits them by pid. Returns 0 or the first error. */
int vb_census_take(vb_census_visit *visit, void *context);

/* Visits only those that `is_chosen` accepts, and spares the search of the others' descriptors. */
int vb_census_of_some(bool (*is_chosen)(pid_t pid, void *context), vb_census_visit *visit,
                      void *context);

/* Visits only those on our host, which share our devices. */
int vb_census_of_host(vb_census_visit *visit, void *context);

/* Reads a file in the process's folder of /proc, and gives its length. */
size_t vb_resident_text(pid_t pid, const char *file, char *text, size_t size);

/* Gives copies that the caller frees, or NULL without memory. */
struct vb_stats *vb_resident_stats(const struct vb_resident *resident, uint32_t *count);

/* All zeros if it cannot be read. */
struct vb_resource_summary vb_resident_summary(const struct vb_resident *resident);

/* Gives copies that the caller frees, free records among them, or NULL without memory. */
struct vb_resource *vb_resident_resources(const struct vb_resident *resident, uint32_t *count);

/* A port's traffic, summed over the host's processes. Returns 0 or an errno value. */
int vb_census_of_traffic(const struct vb_port *port, struct vb_traffic *total);

/* Each counter of a port, summed over the host's processes. Returns 0 or an errno value. */
int vb_census_of_counters(const struct vb_port *port, uint64_t totals[VB_COUNTER_COUNT]);
