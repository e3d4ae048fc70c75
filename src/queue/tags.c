#include "queue/tags.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "link/progress.h"
#include "queue/completion.h"

#define CALL "ibv_post_srq_ops"
#define KNOWN_FLAGS (IBV_OPS_SIGNALED | IBV_OPS_TM_SYNC)

#define refuse_op(error, format, ...)                                                              \
    vb_refuse(error, CALL " of wr_id %" PRIu64 " was refused: " format, wr->wr_id, __VA_ARGS__)

struct buffer {
    struct vb_pattern pattern;
    struct vb_node node; /* while it is held, or spare */
    /* Its index, and above that a count, so that the handle of a spent one names no other. */
    uint32_t handle;
    bool is_posted;
    uint32_t count;
    uint64_t wr_id;
    struct ibv_sge sges[VB_MAX_TAG_SGE];
};

int vb_tags_create(struct vb_srq *srq, struct ibv_tm_cap cap)
{
    const char *call = "ibv_create_srq";
    int error = vb_check_limit(call, "max_num_tags", cap.max_num_tags, VB_MAX_TAGS)
                    ?: vb_check_limit(call, "max_ops", cap.max_ops, VB_MAX_TAG_OPS);

    if (error)
        return error;
    if (!cap.max_num_tags || !cap.max_ops)
        return vb_refuse(EINVAL,
                         "%s was refused: max_num_tags is %u and max_ops %u, and neither may be 0",
                         call, cap.max_num_tags, cap.max_ops);
    srq->tags = calloc(1, sizeof(*srq->tags));
    if (!srq->tags)
        return vb_refuse_memory(call);
    srq->tags->cap = cap;
    return 0;
}

void vb_tags_destroy(struct vb_srq *srq)
{
    struct vb_tags *tags = srq->tags;

    if (!tags)
        return;
    vb_cq_forget_queue(srq->cq, &tags->ops_polled);
    for (uint32_t i = 0; i < tags->buffers.end; i++)
        free(vb_table_get(&tags->buffers, i));
    vb_table_free(&tags->buffers);
    vb_patterns_free(&tags->patterns);
    free(tags);
}

static bool is_in_step(const struct vb_tags *tags)
{
    return tags->reported == vb_load_relaxed(&tags->unexpected);
}

static void release_held(struct vb_tags *tags)
{
    for (struct vb_node *node; is_in_step(tags) && (node = vb_list_take_first(&tags->held));) {
        struct vb_pattern *pattern = &vb_container_of(node, struct buffer, node)->pattern;

        vb_patterns_add(&tags->patterns, pattern,
                        vb_patterns_mask(&tags->patterns, pattern->ignore));
    }
}

static void take_off(struct vb_tags *tags, struct buffer *buffer)
{
    if (buffer->node.linked)
        vb_list_remove(&tags->held, &buffer->node);
    else
        vb_pattern_remove(&buffer->pattern);
    buffer->is_posted = false;
    vb_list_append(&tags->spare, &buffer->node);
    tags->count--;
}

bool vb_tags_take(struct vb_tags *tags, uint64_t tag, struct vb_recv_wqe *buffer)
{
    release_held(tags);

    struct vb_pattern *pattern = vb_patterns_match(&tags->patterns, tag, NULL, NULL);

    if (!pattern)
        return false;

    struct buffer *found = vb_container_of(pattern, struct buffer, pattern);

    buffer->wr_id = found->wr_id;
    buffer->count = found->count;
    memcpy(buffer->sges, found->sges, found->count * sizeof(found->sges[0]));
    take_off(tags, found);
    return true;
}

/* NULL if there is no memory. */
static struct buffer *take_spare(struct vb_tags *tags)
{
    struct vb_node *node = vb_list_take_first(&tags->spare);
    struct buffer *buffer =
        node ? vb_container_of(node, struct buffer, node) : calloc(1, sizeof(*buffer));

    if (node) {
        buffer->handle += VB_MAX_TAGS;
    } else if (buffer && vb_table_add(&tags->buffers, buffer, &buffer->handle)) {
        free(buffer);
        return NULL;
    }
    return buffer;
}

static int add(struct vb_tags *tags, struct ibv_ops_wr *wr)
{
    if ((uint32_t)wr->tm.add.num_sge > VB_MAX_TAG_SGE)
        return refuse_op(EINVAL, "it has %d SGEs, and tm_caps.max_sge is %d", wr->tm.add.num_sge,
                         VB_MAX_TAG_SGE);
    if (tags->count == tags->cap.max_num_tags)
        return refuse_op(ENOMEM, "the SRQ has %u tags, which is its max_num_tags", tags->count);

    struct buffer *buffer = take_spare(tags);

    if (!buffer)
        return vb_refuse_memory(CALL);
    buffer->pattern.tag = wr->tm.add.tag;
    buffer->pattern.ignore = ~wr->tm.add.mask;
    buffer->is_posted = true;
    buffer->wr_id = wr->tm.add.recv_wr_id;
    buffer->count = (uint32_t)wr->tm.add.num_sge;
    for (uint32_t i = 0; i < buffer->count; i++)
        buffer->sges[i] = wr->tm.add.sg_list[i];
    vb_list_append(&tags->held, &buffer->node);
    tags->count++;
    wr->tm.handle = buffer->handle;
    return 0;
}

/* A program cannot help racing with the messages, so losing is explained only on request. */
static int cancel(struct vb_tags *tags, const struct ibv_ops_wr *wr, enum ibv_wc_status *status)
{
    struct buffer *buffer = vb_table_get(&tags->buffers, wr->tm.handle % VB_MAX_TAGS);

    if (!buffer)
        return refuse_op(EINVAL, "no tag has had handle %#x", wr->tm.handle);
    if (buffer->is_posted && buffer->handle == wr->tm.handle) {
        take_off(tags, buffer);
        return 0;
    }
    vb_verbose("IBV_WR_TAG_DEL (wr_id %" PRIu64
               ") failed: the tag with handle %#x has been matched or deleted already",
               wr->wr_id, wr->tm.handle);
    *status = IBV_WC_TM_ERR;
    return 0;
}

static int check_op(const struct vb_tags *tags, const struct ibv_ops_wr *wr)
{
    if ((uint32_t)wr->opcode > IBV_WR_TAG_SYNC || (wr->flags & ~KNOWN_FLAGS))
        return refuse_op(EINVAL, "opcode %d or flags %#x is unknown", wr->opcode, wr->flags);
    if (tags->ops_posted - vb_load_acquire(&tags->ops_polled) >= tags->cap.max_ops)
        return refuse_op(ENOMEM,
                         "%u operations are outstanding (max_ops), and each is until its "
                         "completion, or a later one's, has been polled",
                         tags->cap.max_ops);
    return 0;
}

static void complete(struct vb_cq *cq, struct vb_completion made)
{
    struct vb_completion *completion = vb_completion_begin(cq);

    made.timestamp = completion->timestamp;
    *completion = made;
    vb_completion_end(cq, completion, made.wc.status != IBV_WC_SUCCESS);
}

void vb_tags_complete(struct vb_srq *srq, struct ibv_wc wc, struct ibv_wc_tm_info info)
{
    complete(srq->cq, (struct vb_completion){wc, .detail.tagged = info});
}

static int perform(struct vb_srq *srq, struct ibv_ops_wr *wr)
{
    static const enum ibv_wc_opcode completions[] = {[IBV_WR_TAG_ADD] = IBV_WC_TM_ADD,
                                                     [IBV_WR_TAG_DEL] = IBV_WC_TM_DEL,
                                                     [IBV_WR_TAG_SYNC] = IBV_WC_TM_SYNC};
    struct vb_tags *tags = srq->tags;
    struct ibv_wc wc = {.wr_id = wr->wr_id};
    int error = check_op(tags, wr);

    if (!error && wr->opcode != IBV_WR_TAG_SYNC)
        error = wr->opcode == IBV_WR_TAG_ADD ? add(tags, wr) : cancel(tags, wr, &wc.status);
    if (error)
        return error;
    if (wr->flags & IBV_OPS_TM_SYNC)
        tags->reported = wr->tm.unexpected_cnt;
    release_held(tags);
    tags->ops_posted++;
    wc.opcode = completions[wr->opcode];
    wc.wc_flags = is_in_step(tags) ? 0 : IBV_WC_TM_SYNC_REQ;
    if (wr->flags & IBV_OPS_SIGNALED)
        complete(srq->cq, (struct vb_completion){wc, &tags->ops_polled, tags->ops_posted});
    return 0;
}

int vb_tags_post(struct ibv_srq *srq, struct ibv_ops_wr *wr, struct ibv_ops_wr **bad)
{
    struct vb_srq *own = vb_srq_of(srq);
    int error = vb_object_check(&own->object, CALL);

    if (!error && !own->tags)
        error = vb_refuse(EINVAL, CALL " was refused: the SRQ is not of type IBV_SRQT_TM");
    if (!error) {
        vb_progress_lock();
        while (wr && !(error = perform(own, wr)))
            wr = wr->next;
        /* A message that waits for an untagged receive may match now. */
        vb_srq_resume_waiters(own);
        vb_progress_unlock();
    }
    if (error)
        *bad = wr;
    return error;
}
