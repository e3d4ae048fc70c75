/* A completion queue's life: creation, resizing, overrun and destruction. */
#include "queue/cq.h"

#include <errno.h>
#include <stdlib.h>

#include "adapter/observer.h"
#include "link/progress.h"

#define KNOWN_MASKS (IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD)
#define KNOWN_FLAGS (IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN)
#define TIMESTAMPS                                                                                 \
    (IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)

_Atomic(const struct vb_raw_ops *) vb_raw_ops;

int vb_cq_most_entries(void)
{
    return (int)(vb_personality()->limits.cqes ?: VB_MAX_CQE);
}

static int check_size(int size, const char *call)
{
    int most = vb_cq_most_entries();

    if (size >= 1 && size <= most)
        return 0;
    return vb_refuse(EINVAL, "%s was refused: a CQ holds 1 to %d completions (max_cqe), and not %d",
                     call, most, size);
}

/* One less than a power of two, as on adapters, and programs do lean on the difference. */
static uint32_t capacity_for(int size)
{
    return (UINT32_C(1) << vb_log2_ceil((uint64_t)size + 1)) - 1;
}

static int check_attributes(const struct ibv_cq_init_attr_ex *attr, uint32_t flags)
{
    const char *call = "ibv_create_cq";
    bool is_basic = vb_personality()->lacks_extensions;
    uint64_t fields = IBV_WC_STANDARD_FLAGS | (is_basic ? 0 : TIMESTAMPS) |
                      (vb_personality()->has_tag_matching ? IBV_WC_EX_WITH_TM_INFO : 0);
    uint32_t unknown =
        flags & ~(uint32_t)(is_basic ? IBV_CREATE_CQ_ATTR_SINGLE_THREADED : KNOWN_FLAGS);

    if (attr->comp_mask & ~(uint32_t)KNOWN_MASKS)
        return vb_refuse(EINVAL, "%s was refused: comp_mask %#x has unknown bits", call,
                         attr->comp_mask);
    if (unknown)
        return vb_refuse_probe(vb_personality()->errnos.unknown_cq_flags,
                               "%s was refused: flags %#x are not supported", call, unknown);
    if (attr->wc_flags & ~fields)
        return vb_refuse_probe(EOPNOTSUPP, "%s was refused: it has flags that are not supported",
                               call);
    if ((attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) &&
        (!attr->parent_domain || !vb_pd_of(attr->parent_domain)->parent.pd))
        return vb_refuse(EINVAL, "%s was refused: parent_domain is not a parent domain", call);

    int error = check_size((int)attr->cqe, call);

    return error
               ? error
               : vb_check_limit(call, "comp_vector", attr->comp_vector, VB_COMPLETION_VECTORS - 1);
}

static int take_ring(const struct vb_cq *cq, uint32_t capacity, struct vb_private_memory *memory)
{
    return vb_private_memory_take(cq->parent_domain, VB_KIND_CQ,
                                  ((size_t)capacity + 1) * sizeof(struct vb_completion), memory);
}

static void release(struct vb_cq *cq)
{
    vb_cq_leave_channel(cq);
    vb_private_memory_give(&cq->ring_memory);
    vb_queue_memory_give(&cq->page_memory);
    vb_table_free(&cq->lanes);
    free(cq->vendor_readers);
    vb_object_free(&cq->object, cq);
}

static struct vb_feeder *feeder_of(struct vb_node *node)
{
    return vb_container_of(node, struct vb_feeder, node);
}

void vb_cq_break(struct vb_cq *cq, const char *cause)
{
    vb_raise(&cq->object,
             (struct ibv_async_event){.element.cq = &cq->ibv, .event_type = IBV_EVENT_CQ_ERR});
    vb_list_each (node, &cq->feeders)
        feeder_of(node)->fail(feeder_of(node), cause);
}

static void report_overrun(struct vb_timer *timer)
{
    struct vb_cq *cq = vb_container_of(timer, struct vb_cq, aftermath);
    char feeders[VB_SENTENCE_MAX / 2] = "";
    unsigned count = 0;

    vb_list_each (node, &cq->feeders) {
        const struct vb_feeder *feeder = feeder_of(node);

        if (++count <= 4)
            vb_append(feeders, sizeof(feeders), "%sQP %#x (%u sends, %u receives)",
                      count > 1 ? ", " : ": ", feeder->qp_number, feeder->sends,
                      feeder->srq_capacity ? *feeder->srq_capacity : feeder->receives);
    }
    vb_explain("a CQ was overrun: it holds %d completions, and is fed by %u QP%s%s%s",
               __atomic_load_n(&cq->ibv.cqe, __ATOMIC_RELAXED), count, vb_plural(count), feeders,
               count > 4 ? " and others" : "");
    vb_cq_break(cq, "its CQ was overrun");
}

static void show(struct vb_resource *record, const struct vb_cq *cq)
{
    if (!record)
        return;
    record->cq.size = cq->mask;
    record->cq.page_key = cq->page_memory.place.key;
    record->cq.page = cq->page_memory.place.address;
}

static int destroy(struct vb_object *object)
{
    return vb_cq_destroy(vb_container_of(object, struct vb_cq, object));
}

int vb_cq_create(struct ibv_context *context, const struct ibv_cq_init_attr_ex *attr,
                 const struct vb_cq_options *options, struct vb_cq **cq)
{
    uint32_t flags = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? attr->flags : 0;
    int error = check_attributes(attr, flags);
    uint16_t format;

    if (!error)
        error = vb_format_of_cq(options, &format);
    if (error)
        return error;

    struct vb_cq *made = vb_object_new(struct vb_cq, context, VB_KIND_CQ, destroy);

    if (!made)
        return ENOMEM;
    made->limit = made->mask = capacity_for((int)attr->cqe);
    made->ibv.context = context;
    made->ibv.cq_context = attr->cq_context;
    made->ibv.handle = made->object.handle;
    made->ibv.cqe = (int)made->mask;
    made->format = format;
    made->wants_timestamps = attr->wc_flags & TIMESTAMPS;
    made->ignores_overrun = flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
    made->aftermath.expire = report_overrun;
    if (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) {
        made->parent_domain = attr->parent_domain;
        vb_object_use_pd(&made->object, made->parent_domain);
    }
    error = vb_cq_join_channel(made, attr->channel);
    if (!error)
        error = take_ring(made, made->mask, &made->ring_memory);
    if (!error)
        error = vb_queue_memory_take(sizeof(struct vb_cq_page), &made->page_memory);
    if (error) {
        release(made);
        return error;
    }
    made->ring = made->ring_memory.address;
    made->page = made->page_memory.address;
    show(vb_object_list(&made->object, VB_RESOURCE_CQ, &made->users), made);
    *cq = made;
    return 0;
}

int vb_cq_destroy(struct vb_cq *cq)
{
    const char *call = "ibv_destroy_cq";
    int error = vb_object_check(&cq->object, call);

    if (!error)
        error = vb_users_check(&cq->users, call, "CQ");
    if (error)
        return error;
    if (cq->raw)
        vb_raw_ops->cq_going(cq);
    if (cq->overrun) {
        vb_progress_lock();
        vb_timer_cancel(&cq->aftermath);
        vb_progress_unlock();
    }
    vb_observe(cq_going, cq);
    vb_object_settle(&cq->object, call);
    release(cq);
    return 0;
}

/* Holds the lock. Leaves the old ring in `memory`. */
static int move_to(struct vb_cq *cq, int size, struct vb_private_memory *memory)
{
    struct vb_private_memory old = cq->ring_memory;
    struct vb_completion *ring = memory->address;

    if (cq->count > (uint32_t)size)
        return vb_refuse(EINVAL,
                         "ibv_resize_cq was refused: the CQ holds %u completion%s, which is more "
                         "than %d",
                         cq->count, vb_plural(cq->count), size);
    for (uint32_t i = 0; i < cq->count; i++)
        ring[i] = cq->ring[(cq->first + i) & cq->mask];
    cq->ring_memory = *memory;
    cq->ring = ring;
    cq->first = 0;
    cq->limit = cq->mask = capacity_for(size);
    if (cq->overrun)
        cq->limit = 0;
    __atomic_store_n(&cq->ibv.cqe, (int)cq->mask, __ATOMIC_RELAXED);
    show(vb_resource_of(&cq->object.listing), cq);
    *memory = old;
    return 0;
}

int vb_cq_resize(struct vb_cq *cq, int size)
{
    struct vb_private_memory memory;
    int error = vb_object_check(&cq->object, "ibv_resize_cq");

    if (!error && cq->raw)
        error = vb_refuse(EBUSY, "ibv_resize_cq was refused: mlx5dv_init_obj has given the program "
                                 "the CQ's buffer");
    if (!error)
        error = check_size(size, "ibv_resize_cq");
    if (!error)
        error = take_ring(cq, capacity_for(size), &memory);
    if (error)
        return error;
    vb_lock(&cq->lock);
    vb_cq_gather_lanes(cq);
    error = move_to(cq, size, &memory);
    vb_unlock(&cq->lock);
    vb_private_memory_give(&memory);
    return error;
}

static void promise(struct vb_cq *cq, int64_t completions)
{
    vb_lock(&cq->lock);
    cq->promised += completions;
    vb_unlock(&cq->lock);
}

/* Gives how many more completions the CQ can get from SRQs. */
static int64_t add_srq_lane(struct vb_cq *cq, const struct vb_feeder *feeder)
{
    uint32_t counted =
        cq->srqs.latest == (uintptr_t)feeder->srq_capacity ? cq->srqs.latest_capacity : 0;

    cq->srqs.latest = (uintptr_t)feeder->srq_capacity;
    cq->srqs.latest_capacity = VB_MAX(counted, *feeder->srq_capacity);

    int64_t more = cq->srqs.latest_capacity - counted;

    cq->srqs.promised += more;
    cq->srqs.lanes++;
    return more;
}

/* Gives how many fewer. */
static int64_t remove_srq_lane(struct vb_cq *cq)
{
    if (--cq->srqs.lanes)
        return 0;

    int64_t fewer = cq->srqs.promised;

    memset(&cq->srqs, 0, sizeof(cq->srqs));
    return fewer;
}

void vb_cq_add_feeder(struct vb_cq *cq, struct vb_feeder *feeder)
{
    int64_t shared = feeder->has_srq_lane ? add_srq_lane(cq, feeder) : 0;

    vb_list_append(&cq->feeders, &feeder->node);
    promise(cq, shared + feeder->sends + feeder->receives);
}

void vb_cq_remove_feeder(struct vb_cq *cq, struct vb_feeder *feeder)
{
    int64_t shared = feeder->has_srq_lane ? remove_srq_lane(cq) : 0;

    vb_list_remove(&cq->feeders, &feeder->node);
    promise(cq, -(shared + feeder->sends + feeder->receives));
}

void vb_cq_purge(struct vb_cq *cq, uint32_t qp_number)
{
    uint32_t kept = 0;

    vb_lock(&cq->lock);
    for (uint32_t i = 0; i < vb_load_relaxed(&cq->count); i++) {
        const struct vb_completion *completion = &cq->ring[(cq->first + i) & cq->mask];

        if (completion->wc.qp_num != qp_number || vb_wc_is_of_tags(&completion->wc))
            cq->ring[(cq->first + kept++) & cq->mask] = *completion;
    }
    vb_cq_set_count(cq, kept);
    vb_unlock(&cq->lock);
}

void vb_cq_forget_queue(struct vb_cq *cq, const _Atomic uint32_t *polled)
{
    vb_lock(&cq->lock);
    for (uint32_t i = 0; i < vb_load_relaxed(&cq->count); i++) {
        struct vb_completion *completion = &cq->ring[(cq->first + i) & cq->mask];

        if (completion->frees == polled)
            completion->frees = NULL;
    }
    vb_unlock(&cq->lock);
}

VB_COLD struct vb_completion *vb_cq_overflow(struct vb_cq *cq)
{
    /* The ring has one more place than the CQ's capacity. */
    struct vb_completion *spare = &cq->ring[(cq->first + cq->mask) & cq->mask];

    if (cq->ignores_overrun) {
        cq->first++;
    } else if (vb_cq_mark_overrun(cq)) {
        /* The locks that are held here rule out touching the queue pairs. */
        vb_timer_start(&cq->aftermath, 0);
    }
    return spare;
}
