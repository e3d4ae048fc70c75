/* What the CQs of another process hold, as its arena shows it. */
#pragma once

#include "adapter/census.h"

struct vb_surveyed_cq {
    uint32_t id; /* as `rdma resource` has it */
    uint32_t size;
    uint32_t held;     /* completions that have not been polled */
    const char *armed; /* "any", "solicited" or NULL */
    uint32_t qp_count;
    uint32_t *qps; /* the numbers of those that complete on it */
};

struct vb_cq_survey {
    uint32_t count;
    struct vb_surveyed_cq *cqs; /* by id */
    uint32_t *numbers;          /* that their `qps` point into */
};

/* `stats` are the process's. Returns false without memory. */
bool vb_cq_survey_take(const struct vb_resident *resident, const struct vb_stats *stats,
                       uint32_t stats_count, struct vb_cq_survey *survey);
void vb_cq_survey_free(struct vb_cq_survey *survey);
