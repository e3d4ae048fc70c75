/*
 * A look at the stats of every process that this user may read, or within a cluster of that
 * cluster's. The processes take no part.
 */
#pragma once

#include <sys/types.h>

#include "cli/cq_survey.h"
#include "cli/fault_list.h"
#include "memory/stats.h"

struct vb_surveyed {
    pid_t pid;
    uint64_t identity;
    const char *personality;
    char host[16]; /* such as "h2", or empty outside a cluster */
    char name[16];
    char command[1024]; /* with spaces between its words */
    uint64_t time;      /* of the reading */
    uint32_t stats_count;
    struct vb_stats *stats; /* copies, whose texts are printable; free ones have the serial 0 */
    struct vb_cq_survey cqs;
    struct vb_fault_list faults;
};

struct vb_survey {
    size_t count;
    struct vb_surveyed *processes; /* by pid */
    struct vb_fault_list faults;   /* of the cluster that the command is in */
};

/* Returns false having said why. */
bool vb_survey_take(struct vb_survey *survey);
void vb_survey_free(struct vb_survey *survey);

struct vb_label {
    char text[96];
};

/* Its number, or the address of an endpoint. */
struct vb_label vb_stats_name(const struct vb_stats *stats);

/* Such as "vbt1:2", or "-" for an endpoint. */
struct vb_label vb_stats_port(const struct vb_stats *stats);

/* Whether any of its queue pairs is elsewhere than on vbt0:1, the only port without options. */
bool vb_uses_other_ports(const struct vb_surveyed *process);

/* Such as "0x1a002 in process 4211", or "-". */
struct vb_label vb_stats_peer(const struct vb_stats *stats);

/* Those that it has sent by, such as "mapped+copy", or "-". */
struct vb_label vb_stats_routes(const struct vb_stats *stats);

extern const char *const vb_stats_route_names[5];

/* How many requests have not completed. */
uint32_t vb_stats_sends(const struct vb_stats *stats);

/* How many receives wait for a message. */
uint32_t vb_stats_receives(const struct vb_stats *stats);
