#include "cli/cq_survey.h"

#include <stdlib.h>

#include "adapter/limits.h"
#include "base/system.h"
#include "memory/keys.h"
#include "queue/receives.h"

#define WIDEST_ENTRY_SHIFT 7

/* A process's records, which are input. */
struct source {
    const struct vb_resident *resident;
    const struct vb_resource *records;
    uint32_t record_count;
    const struct vb_stats *stats;
    uint32_t stats_count;
};

/* Where queue memory lies in the arena, or 0. */
static uint64_t offset_of(const struct source *source, uint32_t key, uint64_t address)
{
    struct vb_key_share share;

    if (!address ||
        !vb_read_at(source->resident->arena, &share, sizeof(share), vb_key_share_offset(key)) ||
        share.run_count != 1 || address < share.start || address >= share.end)
        return 0;
    return share.run.offset + (address - share.start);
}

static uint32_t read_word(const struct source *source, uint64_t offset)
{
    uint32_t word;

    return vb_read_at(source->resident->arena, &word, sizeof(word), offset) ? word : 0;
}

static struct vb_surveyed_cq read_cq(const struct source *source, const struct vb_resource *record)
{
    struct vb_surveyed_cq cq = {record->id, record->cq.size};
    uint64_t page = offset_of(source, record->cq.page_key, record->cq.page);

    if (!page)
        return cq;

    uint32_t arming = read_word(source, page + offsetof(struct vb_cq_page, arming));

    cq.held = read_word(source, page + offsetof(struct vb_cq_page, held));
    cq.armed = arming & VB_ARMED_FOR_ANY ? "any" : arming & VB_ARMED ? "solicited" : NULL;
    return cq;
}

/* Peers leave completions in a QP's lane, and its CQ finds them only when it is polled. */
static uint32_t count_in_lane(const struct source *source, const struct vb_resource *record)
{
    const struct vb_lane_view *lane = &record->qp.lane;
    uint64_t marks = offset_of(source, lane->key, lane->marks);
    uint32_t count = 0;

    if (!marks || lane->stats >= source->stats_count || lane->mark_shift > WIDEST_ENTRY_SHIFT ||
        lane->ring_order > vb_log2_ceil(vb_receives_ring_size(VB_MAX_QP_WR)))
        return 0;

    uint32_t ring_size = 1U << lane->ring_order;
    uint64_t cursor = marks - sizeof(struct vb_cursor);
    uint32_t index = lane->has_srq ? read_word(source, cursor + offsetof(struct vb_cursor, read))
                                   : (uint32_t)source->stats[lane->stats].receives + lane->dropped;

    for (; count < ring_size; index++, count++) {
        uint64_t place = index & (ring_size - 1);

        if (read_word(source, marks + (place << lane->mark_shift)) != index + 1)
            break;
    }
    return count;
}

static int compare_ids(const void *id, const void *cq)
{
    uint32_t other = ((const struct vb_surveyed_cq *)cq)->id;

    return (*(const uint32_t *)id > other) - (*(const uint32_t *)id < other);
}

static struct vb_surveyed_cq *find(const struct vb_cq_survey *survey, uint32_t id)
{
    return bsearch(&id, survey->cqs, survey->count, sizeof(*survey->cqs), compare_ids);
}

/* Before the CQs have room for the numbers, it only counts them. */
static void list_qps(const struct source *source, struct vb_cq_survey *survey)
{
    for (const struct vb_resource *record = source->records;
         record < source->records + source->record_count; record++) {
        if (record->kind != VB_RESOURCE_QP)
            continue;

        struct vb_surveyed_cq *cqs[] = {find(survey, record->qp.send_cq),
                                        find(survey, record->qp.receive_cq)};

        for (size_t i = cqs[0] == cqs[1]; i < VB_COUNT(cqs); i++) {
            if (cqs[i] && cqs[i]->qps)
                cqs[i]->qps[cqs[i]->qp_count] = record->qp.number;
            if (cqs[i])
                cqs[i]->qp_count++;
        }
        if (cqs[1] && cqs[1]->qps)
            cqs[1]->held += count_in_lane(source, record);
    }
}

static void fill(const struct source *source, struct vb_cq_survey *survey)
{
    uint32_t *room = survey->numbers;

    for (uint32_t i = 0; i < source->record_count; i++) {
        if (source->records[i].kind == VB_RESOURCE_CQ)
            survey->cqs[survey->count++] = read_cq(source, &source->records[i]);
    }
    list_qps(source, survey);
    for (struct vb_surveyed_cq *cq = survey->cqs; cq < survey->cqs + survey->count; cq++) {
        cq->qps = room;
        room += cq->qp_count;
        cq->qp_count = 0;
    }
    list_qps(source, survey);
}

bool vb_cq_survey_take(const struct vb_resident *resident, const struct vb_stats *stats,
                       uint32_t stats_count, struct vb_cq_survey *survey)
{
    uint32_t count;
    struct vb_resource *records = vb_resident_resources(resident, &count);

    *survey = (struct vb_cq_survey){.cqs = calloc(count + 1, sizeof(*survey->cqs)),
                                    .numbers = calloc(count + 1, 2 * sizeof(uint32_t))};

    bool has_memory = records && survey->cqs && survey->numbers;

    if (has_memory)
        fill(&(struct source){resident, records, count, stats, stats_count}, survey);
    else
        vb_cq_survey_free(survey);
    free(records);
    return has_memory;
}

void vb_cq_survey_free(struct vb_cq_survey *survey)
{
    free(survey->cqs);
    free(survey->numbers);
    *survey = (struct vb_cq_survey){0};
}
