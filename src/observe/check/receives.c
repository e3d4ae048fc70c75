/* The buffers of posted receives. Their mutex comes before the progress lock. */
#include <inttypes.h>
#include <search.h>
#include <stdlib.h>

#include "execute/tagging.h"
#include "observe/check/check.h"
#include "packet/grh.h"

/* Of a queue that has had a receive. */
struct vb_receive_audit {
    struct vb_node node;
    const struct vb_receives *receives;
    const struct vb_qp *qp;
    struct vb_srq *srq;
    uint32_t depth;         /* for an SRQ, the greatest that it can be resized to */
    struct vb_list extents; /* the oldest first */
    uint64_t noted;         /* of a raw queue: how many receives have been looked at */
    _Atomic(struct vb_caller *) callers[];
};

/* A buffer of a receive that may have been taken since. Those in the tree do not overlap. */
struct extent {
    uint64_t start;
    uint64_t end;
    struct vb_node node;
    struct vb_receive_audit *queue;
    uint64_t index;
    uint64_t wr_id;
};

static struct {
    pthread_mutex_t mutex;
    struct vb_list queues;
    void *extents;
} posted;

static void forget_posted(void)
{
    vb_disown(posted);
}

static _Atomic(struct vb_caller *) *caller_at(struct vb_receive_audit *queue, uint64_t index)
{
    return &queue->callers[index & (queue->depth - 1)];
}

static const char *name(const struct vb_receive_audit *queue, uint64_t wr_id,
                        char text[VB_SENTENCE_MAX])
{
    vb_because(text, "a receive (wr_id %" PRIu64 ") of ", wr_id);
    vb_append(text, VB_SENTENCE_MAX, queue->qp ? "QP %#x" : "an SRQ",
              queue->qp ? queue->qp->qpc.number : 0);
    return text;
}

/* Extents that overlap are equal. */
static int compare(const void *one, const void *other)
{
    const struct extent *left = one;
    const struct extent *right = other;

    return (left->start >= right->end) - (left->end <= right->start);
}

static bool is_posted(const struct extent *extent)
{
    return extent->index >= vb_load_acquire(&extent->queue->receives->taken);
}

static void drop(struct extent *extent)
{
    tdelete(extent, &posted.extents, compare);
    vb_list_remove(&extent->queue->extents, &extent->node);
    free(extent);
}

static void trim(struct vb_receive_audit *queue, bool all)
{
    vb_list_each (node, &queue->extents) {
        struct extent *extent = vb_container_of(node, struct extent, node);

        if (!all && is_posted(extent))
            return;
        drop(extent);
    }
}

static void report(const struct extent *old, const struct extent *fresh)
{
    struct vb_caller *caller = *caller_at(fresh->queue, fresh->index);
    struct vb_caller *other = *caller_at(old->queue, old->index);
    char names[2][VB_SENTENCE_MAX];

    if (vb_rule_binds(VB_RULE_OVERLAP, other) && vb_finding_note(VB_RULE_OVERLAP, caller))
        vb_report_bug(
            "%s overlaps %s, which is still posted, in %" PRIu64 " bytes at %#" PRIx64
            "; it was posted at %s, and the other at %s",
            name(fresh->queue, fresh->wr_id, names[0]), name(old->queue, old->wr_id, names[1]),
            VB_MIN(old->end, fresh->end) - VB_MAX(old->start, fresh->start),
            VB_MAX(old->start, fresh->start), vb_caller_text(caller), vb_caller_text(other));
}

/* A program that cannot tell two receives apart, such as a benchmark, does not read them. */
static bool is_repetition(const struct extent *old, const struct extent *fresh)
{
    return old->start == fresh->start && old->end == fresh->end && old->wr_id == fresh->wr_id;
}

static void enter(const struct extent *fresh)
{
    for (struct extent **found; (found = tfind(fresh, &posted.extents, compare));) {
        if (is_posted(*found) && !is_repetition(*found, fresh))
            report(*found, fresh);
        drop(*found);
    }

    struct extent *made = malloc(sizeof(*made));

    if (made)
        *made = *fresh;
    if (made && tsearch(made, &posted.extents, compare))
        vb_list_append(&made->queue->extents, &made->node);
    else
        free(made);
}

/* Receives for datagrams often share the place for a header that nobody reads. */
static uint32_t header_of(const struct vb_receive_audit *queue, const struct ibv_recv_wr *wr)
{
    bool has_one = queue->qp ? queue->qp->type->transport.is_datagram
                             : wr->num_sge > 1 && wr->sg_list[0].length == VB_GRH_SIZE;

    return has_one ? VB_GRH_SIZE : 0;
}

static void note(struct vb_receive_audit *queue, const struct ibv_recv_wr *wr, uint64_t index)
{
    uint32_t header = header_of(queue, wr);

    trim(queue, false);
    for (const struct ibv_sge *sge = wr->sg_list; sge < wr->sg_list + wr->num_sge; sge++) {
        const struct vb_key_entry *entry = vb_own_key(sge->lkey);
        uint32_t skipped = VB_MIN(header, sge->length);
        struct vb_access access = {sge->lkey, entry->range.domain, VB_LKEY, sge->addr, sge->length};
        uint64_t address;

        header -= skipped;
        if (skipped < sge->length && vb_key_allows(entry, access, &address) &&
            !vb_key_has(entry, sge->lkey, VB_KEY_NULL) && !vb_key_is_mkey(sge->lkey))
            enter(&(struct extent){address + skipped, address + sge->length, .queue = queue, index,
                                   wr->wr_id});
    }
}

/* NULL without memory. */
static struct vb_receive_audit *audit_of(struct vb_receives *receives, const struct vb_qp *qp,
                                         struct vb_srq *srq)
{
    uint32_t depth = srq ? VB_MAX_SRQ_WR : receives->depth;
    struct vb_receive_audit *made =
        receives->audit ? NULL : calloc(1, sizeof(*made) + depth * sizeof(made->callers[0]));

    if (made) {
        *made = (struct vb_receive_audit){.receives = receives, qp, srq, depth};
        vb_list_append(&posted.queues, &made->node);
        receives->audit = made;
    }
    return receives->audit;
}

/* One at a time, so that each one's number is known. One of `qp` and `srq` is NULL. */
static int post(struct vb_receives *receives, struct vb_qp *qp, struct vb_srq *srq,
                struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    struct vb_caller *caller = vb_caller();
    int error = 0;

    vb_on_fork(forget_posted);
    pthread_mutex_lock(&posted.mutex);
    for (; wr && !error; wr = wr->next) {
        struct ibv_recv_wr single = {wr->wr_id, NULL, wr->sg_list, wr->num_sge};
        uint64_t index = receives->posted;

        error = qp ? vb_post_receive(&qp->public.qp, &single, bad)
                   : vb_srq_post(&srq->ibv, &single, bad);

        struct vb_receive_audit *queue = error ? NULL : audit_of(receives, qp, srq);

        if (error)
            *bad = wr;
        if (!queue)
            continue;
        if (qp)
            vb_check_count_receives(qp);
        *caller_at(queue, index) = caller;
        note(queue, wr, index);
    }
    pthread_mutex_unlock(&posted.mutex);
    return error;
}

int vb_check_post_receive(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    return post(&vb_qp_of(qp)->lane.receives, vb_qp_of(qp), NULL, wr, bad);
}

int vb_check_post_to_srq(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    return post(&vb_srq_of(srq)->receives, NULL, vb_srq_of(srq), wr, bad);
}

/* Holds the mutex. No call posts to a raw queue, so the one that made it stands for that. */
static void note_fetched(struct vb_receive_audit *queue, struct vb_caller *maker)
{
    const struct vb_receives *receives = queue->receives;
    struct vb_recv_wqe wqe;

    for (queue->noted = VB_MAX(queue->noted, receives->taken); queue->noted < receives->posted;
         queue->noted++) {
        vb_receives_copy(receives, queue->noted, &wqe);
        *caller_at(queue, queue->noted) = maker;
        note(queue, &(struct ibv_recv_wr){wqe.wr_id, NULL, wqe.sges, (int)wqe.count}, queue->noted);
    }
}

/* It holds the progress lock, so it cannot wait for the mutex. The next call makes up for that. */
void vb_check_fetched_receives(struct vb_qp *qp, struct vb_srq *srq)
{
    vb_on_fork(forget_posted);
    if (pthread_mutex_trylock(&posted.mutex) != 0)
        return;

    struct vb_receive_audit *queue = audit_of(srq ? &srq->receives : &qp->lane.receives, qp, srq);

    if (queue)
        note_fetched(queue, vb_holder_of(srq ? &srq->object : &qp->object));
    pthread_mutex_unlock(&posted.mutex);
}

void vb_check_forget_receives(struct vb_receives *receives)
{
    struct vb_receive_audit *queue = receives->audit;

    if (!queue)
        return;
    pthread_mutex_lock(&posted.mutex);
    trim(queue, true);
    vb_list_remove(&posted.queues, &queue->node);
    pthread_mutex_unlock(&posted.mutex);
    /* A message may be landing. */
    vb_progress_lock();
    receives->audit = NULL;
    vb_progress_unlock();
    free(queue);
}

/* An SRQ cannot be emptied, so its receives count only while something can take them. */
static bool can_receive(const struct vb_receive_audit *queue)
{
    bool can = queue->qp || queue->srq->xrcd;

    vb_progress_lock();
    for (struct vb_node *node = vb_qps()->first; node && !can; node = node->next) {
        struct vb_qp *qp = vb_qp_in_list(node);

        vb_lock(&qp->qpc.lock);
        can = qp->public.qp.srq == &queue->srq->ibv && qp->qpc.state != IBV_QPS_RESET &&
              qp->qpc.state != IBV_QPS_ERR;
        vb_unlock(&qp->qpc.lock);
    }
    vb_progress_unlock();
    return can;
}

static bool uses_key(const struct vb_receives *receives, uint64_t index, uint32_t key)
{
    struct ibv_sge sges[VB_MAX_SGE];
    uint32_t count =
        vb_receive_entry_read(vb_receives_at(receives, index), receives->max_sge, sges);

    while (count && !(sges[count - 1].lkey == key && sges[count - 1].length))
        count--;
    return count;
}

/* Gives how many posted receives use the key, and the index and the wr_id of the first. */
static unsigned count_users(const struct vb_receive_audit *queue, uint32_t key, uint64_t *first,
                            uint64_t *wr_id)
{
    const struct vb_receives *receives = queue->receives;
    unsigned count = 0;

    if (queue->srq)
        vb_lock(&queue->srq->lock);
    for (uint64_t index = receives->taken; index != receives->posted; index++) {
        if (uses_key(receives, index, key) && count++ == 0) {
            *first = index;
            *wr_id = receives->wr_ids[index & (receives->depth - 1)];
        }
    }
    if (queue->srq)
        vb_unlock(&queue->srq->lock);
    return count;
}

void vb_check_receives_use(uint32_t key, const char *call)
{
    char user[VB_SENTENCE_MAX];

    pthread_mutex_lock(&posted.mutex);
    vb_list_each (node, &posted.queues) {
        struct vb_receive_audit *queue = vb_container_of(node, struct vb_receive_audit, node);
        uint64_t first = 0;
        uint64_t wr_id = 0;
        unsigned count = count_users(queue, key, &first, &wr_id);

        if (count && can_receive(queue))
            vb_report_revocation(key, call, name(queue, wr_id, user), *caller_at(queue, first),
                                 count - 1);
    }
    pthread_mutex_unlock(&posted.mutex);
}

bool vb_check_receive(const struct vb_executor *executor, const struct vb_piece *piece,
                      char why[VB_SENTENCE_MAX])
{
    const struct vb_claimed_receive *receive = &executor->receive;
    const struct vb_receives *receives =
        receive->srq ? &receive->srq->receives : &executor->lane->receives;
    bool is_tagged = executor->tagging && executor->tagging->kind >= VB_EAGER;
    struct vb_receive_audit *queue = is_tagged ? NULL : receives->audit;
    const struct vb_buffer_user user = {
        "a receive", receive->wqe.wr_id, executor->qpc->number,
        queue ? *caller_at(queue, receives->taken - executor->holds_receive) : NULL};

    return !vb_check_mapped(vb_receive_sges(&receive->wqe), receive->domain, *piece, true, &user,
                            why);
}
