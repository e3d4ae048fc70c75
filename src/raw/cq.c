#include "raw/cq.h"

#include <stdlib.h>

#include "adapter/observer.h"
#include "base/users.h"
#include "link/progress.h"
#include "raw/engine.h"

/* The words of its doorbell record. */
enum {
    CONSUMER_WORD,
    ARMING_WORD
};

#define INDEX_MASK 0xffffff
#define SEQUENCE_SHIFT 28
/*
 * Left in place of an arming that has been read. A register shows only its last doorbell, and the
 * first arming of a CQ may be all zeros.
 */
#define NO_ARMING UINT32_MAX

/* By number less 1, under the progress lock. */
static struct vb_table cqs;

static void forget_cqs(void)
{
    vb_disown(cqs);
}

static void free_table(void)
{
    vb_table_free(&cqs);
}

static uint32_t count_of(const struct vb_raw_cq *raw)
{
    return UINT32_C(1) << raw->shape.log_count;
}

/* How far one index of 24 bits is past another, which may be negative. */
static int32_t lead(uint32_t index, uint32_t other)
{
    return (int32_t)((index - other) << 8) >> 8;
}

static void fire(struct vb_raw_cq *raw)
{
    raw->arming = 0;
    raw->is_answered = true;
    vb_cq_notify(raw->cq);
}

/* What lies past the consumer's index answers an arming at once. */
static void arm(struct vb_raw_cq *raw, bool solicited_only, uint32_t consumed)
{
    raw->arming |= solicited_only ? VB_ARMED_FOR_SOLICITED : VB_ARMED_FOR_ANY;
    if (lead(solicited_only ? raw->solicited : raw->produced, consumed) > 0)
        fire(raw);
}

void vb_raw_cq_read_arming(struct vb_raw_cq *raw)
{
    if (vb_record_load(&raw->record, ARMING_WORD) == NO_ARMING)
        return;

    uint32_t word = vb_record_swap(&raw->record, ARMING_WORD, NO_ARMING);
    uint8_t sequence = word >> SEQUENCE_SHIFT & 3;

    if (raw->is_answered && sequence == raw->sequence)
        return;
    raw->sequence = sequence;
    raw->is_answered = false;
    arm(raw, word & MLX5_CQ_DB_REQ_NOT_SOL, word & INDEX_MASK);
}

/* How many of `wanted` more CQEs fit. */
static uint32_t find_room(struct vb_raw_cq *raw, uint32_t wanted)
{
    if (raw->cq->ignores_overrun ||
        ((raw->produced + wanted - raw->consumed) & INDEX_MASK) <= count_of(raw))
        return wanted;
    raw->consumed = vb_record_load(&raw->record, CONSUMER_WORD);

    uint32_t held = (raw->produced - raw->consumed) & INDEX_MASK;

    return VB_MIN(wanted, count_of(raw) - VB_MIN(held, count_of(raw)));
}

static VB_COLD void overrun(struct vb_raw_cq *raw)
{
    raw->is_overrun = true;
    if (!vb_cq_mark_overrun(raw->cq))
        return;
    vb_explain("CQ %u was overrun: it has %u entries, %u CQEs have been written, and the consumer "
               "index in its doorbell record is %u",
               raw->number, count_of(raw), raw->produced, raw->consumed & INDEX_MASK);
    vb_cq_break(raw->cq, "its CQ was overrun");
}

/* Gives the kinds of arming that they answer. */
static uint32_t note_written(struct vb_raw_cq *raw, const struct vb_completion *completions,
                             uint32_t count)
{
    uint32_t answered = 0;

    for (const struct vb_completion *each = completions; each < completions + count; each++) {
        if (raw->wcs)
            raw->wcs[raw->produced & (count_of(raw) - 1)] =
                (struct vb_raw_wc){each->wc, each->timestamp};
        raw->produced++;
        answered |= each->answers;
        if (each->answers & VB_ARMED_FOR_SOLICITED)
            raw->solicited = raw->produced;
        vb_observe(cqe_written, &each->wc);
    }
    /* Or it would come round again, and seem to be ahead. */
    if (raw->produced - raw->solicited > count_of(raw))
        raw->solicited = raw->produced - count_of(raw);
    vb_engine_count(count);
    return answered;
}

static VB_NOINLINE void write_all(struct vb_raw_cq *raw, struct vb_completion *completions,
                                  uint32_t count)
{
    struct vb_raw_cqe entries[VB_CQES_PER_TURN];
    uint32_t fitting = raw->is_overrun ? 0 : find_room(raw, count);
    uint64_t now = vb_now();

    for (uint32_t i = 0; i < fitting; i++) {
        if (!raw->cq->wants_timestamps)
            completions[i].timestamp = now;
        vb_cqe_encode(raw, &completions[i], &entries[i]);
    }
    vb_cqes_write(raw, entries, fitting);
    if (note_written(raw, completions, fitting) & raw->arming)
        fire(raw);
    if (vb_unlikely(fitting < count))
        overrun(raw);
}

uint32_t vb_raw_cq_deliver(struct vb_raw_cq *raw)
{
    struct vb_completion completions[VB_CQES_PER_TURN];
    uint32_t count = vb_cq_drain(raw->cq, VB_CQES_PER_TURN, completions);

    if (count)
        write_all(raw, completions, count);
    return count;
}

int vb_raw_cq_poll(struct vb_raw_cq *raw, int room, struct ibv_wc *wcs, uint64_t *timestamp)
{
    int taken = 0;

    vb_progress_lock();
    if (raw->produced - raw->polled > count_of(raw))
        raw->polled = raw->produced - count_of(raw);
    for (; taken < room && raw->polled != raw->produced; taken++) {
        const struct vb_raw_wc *kept = &raw->wcs[raw->polled++ & (count_of(raw) - 1)];

        wcs[taken] = kept->wc;
        if (timestamp)
            *timestamp = kept->timestamp;
    }
    if (taken)
        vb_record_swap(&raw->record, CONSUMER_WORD, raw->polled & INDEX_MASK);
    vb_progress_unlock();
    return taken || !raw->cq->overrun ? taken : -EOVERFLOW;
}

void vb_raw_cq_arm(struct vb_raw_cq *raw, bool solicited_only)
{
    vb_progress_lock();
    arm(raw, solicited_only, vb_record_load(&raw->record, CONSUMER_WORD));
    vb_progress_unlock();
}

static struct vb_raw_cq_shape shape_of(const struct vb_cq *cq)
{
    return (struct vb_raw_cq_shape){
        .log_count = (uint8_t)vb_log2_ceil(cq->mask + 1),
        .is_wide = cq->format & VB_FORMAT_WIDE,
        .has_stride_indices = cq->format & VB_FORMAT_STRIDE,
        .compression = cq->format & VB_FORMAT_COMPRESSED ? VB_COMPRESSED : VB_UNCOMPRESSED,
    };
}

static int prepare_for_verbs(struct vb_raw_cq *raw, size_t entry_size)
{
    for (size_t i = 1; i <= count_of(raw); i++)
        raw->entries.bytes[i * entry_size - 1] = (char)(MLX5_CQE_INVALID << 4);
    raw->wcs = malloc(count_of(raw) * sizeof(*raw->wcs));
    return raw->wcs ? 0 : vb_refuse_memory("mlx5dv_init_obj");
}

static int open_parts(struct vb_raw_cq *raw, const struct vb_raw_cq_plan *plan)
{
    struct ibv_context *context = raw->cq->ibv.context;
    size_t entry_size = sizeof(struct mlx5_cqe64) << raw->shape.is_wide;
    int error = vb_area_open(&raw->entries, context, plan ? &plan->entries : NULL,
                             count_of(raw) * entry_size, "the buffer of a CQ")
                    ?: vb_area_open(&raw->record, context, plan ? &plan->record : NULL,
                                    VB_RECORD_SIZE, "the doorbell record of a CQ");

    if (!error && !plan)
        error = prepare_for_verbs(raw, entry_size);
    return error ?: vb_uar_hold(context, plan ? plan->uar : VB_DEVICE_UAR, &raw->uar);
}

static void release(struct vb_raw_cq *raw)
{
    vb_uar_release(raw->uar);
    vb_area_close(&raw->entries);
    vb_area_close(&raw->record);
    free(raw->wcs);
    free(raw);
}

/* Holds the progress lock. */
static int attach(struct vb_raw_cq *raw)
{
    uint32_t index;

    if (vb_table_add(&cqs, raw, &index) != 0)
        return vb_refuse_memory("a raw CQ");
    raw->number = index + 1;
    vb_record_swap(&raw->record, ARMING_WORD, NO_ARMING);
    vb_list_append(&raw->uar->cqs, &raw->in_uar);
    raw->arming = vb_cq_make_raw(raw->cq, raw);
    vb_progress_wake();
    return 0;
}

int vb_raw_cq_open(struct vb_cq *cq, const struct vb_raw_cq_plan *plan, struct vb_raw_cq **raw)
{
    int error = vb_object_check(&cq->object, "mlx5dv_init_obj");

    *raw = cq->raw;
    if (error || *raw)
        return error;

    struct vb_raw_cq *made = calloc(1, sizeof(*made));

    if (!made)
        return vb_refuse_memory("a raw CQ");
    *made = (struct vb_raw_cq){cq, plan ? plan->shape : shape_of(cq)};
    vb_engine_prepare();
    vb_on_fork(forget_cqs);
    vb_on_stop(VB_STOP_MEMORY, free_table);
    error = open_parts(made, plan);
    vb_progress_lock();
    if (!error && !cq->raw)
        error = attach(made);
    *raw = cq->raw;
    vb_progress_unlock();
    if (*raw != made)
        release(made);
    return error;
}

void vb_raw_cq_close(struct vb_cq *cq)
{
    struct vb_raw_cq *raw = cq->raw;

    vb_progress_lock();
    vb_list_remove(&raw->uar->cqs, &raw->in_uar);
    vb_table_remove(&cqs, raw->number - 1);
    vb_progress_unlock();
    release(raw);
}

struct ibv_cq *vb_raw_cq_find(struct ibv_context *context, uint32_t number)
{
    vb_progress_lock();

    const struct vb_raw_cq *raw = vb_table_get(&cqs, number - 1);
    struct ibv_cq *found = raw && raw->cq->ibv.context == context ? &raw->cq->ibv : NULL;

    vb_progress_unlock();
    return found;
}
