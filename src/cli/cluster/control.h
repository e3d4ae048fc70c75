/* What other commands ask of the cluster that VERBATIM_CLUSTER names. */
#pragma once

#include "base/report.h"

#define VB_CONTROL_ITEMS_MAX 256

/* Trouble in one direction for the programs' own IP packets. Verbatim's TCP port is exempt. */
struct vb_impairment {
    uint32_t from_host;  /* 0: any */
    uint32_t to_host;    /* 0: any */
    uint32_t from_rails; /* a bit for each */
    uint32_t to_rails;   /* a bit for each */
    uint64_t begins;     /* by vb_now() */
    uint64_t ends;       /* 0: never */
    bool is_down;
    double loss;    /* from 0 to 1 */
    uint64_t delay; /* in nanoseconds */
    uint64_t rate;  /* in bits a second, for each pair of addresses; 0: no limit */
};

/* A time in which a host has no power. It boots when none covers the present. */
struct vb_outage {
    uint32_t host;   /* not 1, which runs the script */
    uint64_t begins; /* by vb_now() */
    uint64_t ends;   /* 0: never */
};

_Static_assert(sizeof(struct vb_impairment) == 64 && sizeof(struct vb_outage) == 24,
               "a new layout needs a new protocol version");

/*
 * Replaces all impairments, and returns once those that have begun are in force. The loopback kind
 * takes no notice of them. Returns 0, or an errno value that it has explained.
 */
int vb_cluster_impair(const struct vb_impairment *all, size_t count);

/*
 * Replaces all outages, and returns once the hosts are off or up as they should be by now. Returns
 * 0, or an errno value that it has explained.
 */
int vb_cluster_power(const struct vb_outage *all, size_t count);

/* Gives the number of the host that a user has named, or 0 having said what is wrong. */
unsigned vb_cluster_choose_host(const char *name);

/* In the cluster's folder. A vb_control_request and its items get a vb_control_answer. */
#define VB_CONTROL_SOCKET "control"

enum vb_control_kind {
    VB_CONTROL_IMPAIR,
    VB_CONTROL_POWER,
};

struct vb_control_request {
    uint32_t version;
    uint32_t kind;
    uint32_t count;
};

struct vb_control_answer {
    int32_t error;
    char remark[VB_SENTENCE_MAX]; /* for the user, and there may be one without an error */
};
