#include "queue/srq.h"

#include <errno.h>
#include <inttypes.h>

#include "adapter/observer.h"
#include "link/progress.h"
#include "queue/tags.h"

#define LAST_NOMINAL_NUMBER 4095
#define XRC_MASKS (IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ)
#define TAG_MASKS (IBV_SRQ_INIT_ATTR_TM | IBV_SRQ_INIT_ATTR_CQ)
#define KNOWN_MASKS (IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | XRC_MASKS | TAG_MASKS)

static enum ibv_srq_type type_of(const struct ibv_srq_init_attr_ex *attr)
{
    return attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE ? attr->srq_type : IBV_SRQT_BASIC;
}

static int check_for_tags(const struct ibv_context *context,
                          const struct ibv_srq_init_attr_ex *attr, const char *call)
{
    if (!vb_personality()->has_tag_matching)
        return vb_refuse_probe(EOPNOTSUPP, "%s was refused: tag matching needs --device ib or roce",
                               call);
    if ((attr->comp_mask & TAG_MASKS) != TAG_MASKS || !attr->cq || attr->cq->context != context)
        return vb_refuse(
            EINVAL, "%s was refused: a tag-matching SRQ needs tm_cap, and a CQ of this context",
            call);
    return 0;
}

static int check_attributes(const struct ibv_context *context,
                            const struct ibv_srq_init_attr_ex *attr)
{
    const char *call = "ibv_create_srq";
    int error = type_of(attr) == IBV_SRQT_TM ? check_for_tags(context, attr, call) : 0;

    if (error)
        return error;
    if ((attr->comp_mask & ~(uint32_t)KNOWN_MASKS) || type_of(attr) > IBV_SRQT_TM)
        return vb_refuse_probe(EOPNOTSUPP,
                               "%s was refused: comp_mask %#x or srq_type %d is unknown", call,
                               attr->comp_mask, type_of(attr));
    if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_PD) || !attr->pd || attr->pd->context != context)
        return vb_refuse(EINVAL, "%s was refused: it was given no PD of this context", call);
    if (type_of(attr) == IBV_SRQT_XRC &&
        ((attr->comp_mask & XRC_MASKS) != XRC_MASKS || !attr->xrcd || !attr->cq))
        return vb_refuse(EINVAL, "%s was refused: an XRC SRQ needs an XRC domain and a CQ", call);
    if (type_of(attr) == IBV_SRQT_XRC &&
        (attr->xrcd->context != context || attr->cq->context != context))
        return vb_refuse(EINVAL, "%s was refused: the XRC domain or the CQ is of another context",
                         call);
    if (attr->attr.max_wr == 0 && !vb_personality()->allows_empty_srq)
        return vb_refuse(EINVAL, "%s was refused: max_wr is 0", call);
    error = vb_check_limit(call, "max_wr", attr->attr.max_wr, vb_personality()->limits.srq_wr);
    if (!error && type_of(attr) != IBV_SRQT_BASIC)
        error = vb_object_check(&vb_cq_of(attr->cq)->object, call);
    return error ? error
                 : vb_check_limit(call, "max_sge", attr->attr.max_sge,
                                  vb_personality()->limits.srq_sge);
}

/* What an SRQ gets of slots, or of SGEs in each, where a spare one makes up the power of two. */
static uint32_t all_but_spare(uint32_t wanted)
{
    return (UINT32_C(1) << vb_log2_ceil(VB_MAX(wanted, 1) + 1)) - 1;
}

static uint32_t capacity_for(uint32_t max_wr)
{
    return vb_personality()->keeps_spare_srq_slot ? all_but_spare(max_wr)
                                                  : UINT32_C(1) << vb_log2_ceil(max_wr);
}

/* The ring also has the receives that peers have claimed, until their completions are read. */
static uint32_t depth_for(uint32_t max_wr)
{
    return vb_receives_ring_size(UINT32_C(1) << vb_log2_ceil(capacity_for(max_wr)));
}

static int take_memory(const struct vb_srq *srq, uint32_t depth, struct vb_srq_memory *memory)
{
    int error = vb_queue_memory_take((size_t)depth * srq->receives.stride, &memory->entries);

    return error ? error
                 : vb_private_memory_take(srq->ibv.pd, VB_KIND_SRQ, depth * sizeof(uint64_t),
                                          &memory->wr_ids);
}

static void give_memory(struct vb_srq_memory *memory)
{
    vb_queue_memory_give(&memory->entries);
    vb_private_memory_give(&memory->wr_ids);
}

static void give_up_next(struct vb_srq *srq)
{
    uint64_t position = vb_load_relaxed(&srq->receives.taken);

    vb_store_release(&vb_receives_at(&srq->receives, position)->sequence, 0);
    vb_store_release(&srq->receives.taken, position + 1);
    srq->offer.holds_next = false;
}

/* Moves the receives that are posted to a ring in `memory`, and leaves there what is to be freed.
 */
static void move_to(struct vb_srq *srq, uint32_t max_wr, struct vb_srq_memory *memory)
{
    struct vb_receives *receives = &srq->receives;
    uint32_t depth = depth_for(max_wr);
    uint64_t first = receives->taken;
    struct vb_receives moved = {memory->entries.address,
                                memory->wr_ids.address,
                                receives->stride,
                                depth,
                                depth,
                                receives->max_sge,
                                first};
    struct vb_srq_memory old_memory = srq->memory;

    for (struct vb_recv_wqe wqe; vb_srq_peek(srq, &wqe); give_up_next(srq))
        vb_receives_post(&moved, &(struct ibv_recv_wr){wqe.wr_id, NULL, wqe.sges, (int)wqe.count},
                         false);
    srq->memory = *memory;
    /* Peers may yet complete what they have claimed of the old ring. */
    *memory = srq->offer.is_open ? (struct vb_srq_memory){0} : old_memory;
    if (srq->offer.is_open)
        srq->offer.retired = old_memory;
    srq->offer.is_open = false;
    srq->asked_depth = max_wr;
    srq->capacity = capacity_for(max_wr);
    receives->depth = receives->ring_size = depth;
    receives->entries = moved.entries;
    receives->wr_ids = moved.wr_ids;
    receives->taken = first;
    receives->posted = moved.posted;
}

static int make_ring(struct vb_srq *srq, const struct ibv_srq_attr *wanted)
{
    struct vb_srq_memory memory = {0};

    srq->receives.max_sge = vb_personality()->keeps_spare_srq_slot ? all_but_spare(wanted->max_sge)
                                                                   : VB_MAX(wanted->max_sge, 1);
    srq->receives.stride = vb_receive_stride(srq->receives.max_sge);

    int error = take_memory(srq, depth_for(wanted->max_wr), &memory);

    if (!error)
        move_to(srq, wanted->max_wr, &memory);
    give_memory(&memory);
    return error;
}

/* How many SRQs have each. */
static _Atomic uint32_t nominal_uses[LAST_NOMINAL_NUMBER + 1];

/* For DC and DEVX. No XRC SRQ has one this low, and two share one only when all are in use. */
static uint32_t take_nominal_number(void)
{
    static _Atomic uint32_t created;

    for (uint32_t tries = 0;; tries++) {
        uint32_t number = 1 + created++ % LAST_NOMINAL_NUMBER;

        if (!nominal_uses[number]++ || tries == LAST_NOMINAL_NUMBER)
            return number;
        nominal_uses[number]--;
    }
}

static void list(struct vb_srq *srq)
{
    struct vb_resource *record = vb_resource_list(&srq->object.listing, VB_RESOURCE_SRQ);

    if (!record)
        return;
    record->type = srq->xrcd ? IBV_SRQT_XRC : srq->tags ? IBV_SRQT_TM : IBV_SRQT_BASIC;
    record->parent = vb_pd_id(srq->ibv.pd);
    record->srq_cq = srq->cq ? vb_resource_id(&srq->cq->object.listing) : 0;
}

static void release(struct vb_srq *srq)
{
    if (srq->number && srq->number <= LAST_NOMINAL_NUMBER)
        nominal_uses[srq->number]--;
    vb_tags_destroy(srq);
    give_memory(&srq->memory);
    give_memory(&srq->offer.retired);
    vb_queue_memory_give(&srq->offer.memory);
    vb_object_free(&srq->object, srq);
}

static int destroy(struct vb_object *object)
{
    return vb_srq_destroy(vb_container_of(object, struct vb_srq, object));
}

int vb_srq_create(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr,
                  struct ibv_srq **srq)
{
    int error = check_attributes(context, attr);

    if (error)
        return error;

    struct vb_srq *made = vb_object_new(struct vb_srq, context, VB_KIND_SRQ, destroy);

    if (!made)
        return ENOMEM;
    made->ibv.context = context;
    made->ibv.srq_context = attr->srq_context;
    made->ibv.pd = attr->pd;
    made->ibv.handle = made->object.handle;
    made->domain = vb_pd_of(attr->pd)->domain;
    vb_object_use_pd(&made->object, attr->pd);
    error = make_ring(made, &attr->attr);
    if (type_of(attr) != IBV_SRQT_BASIC) {
        made->xrcd = type_of(attr) == IBV_SRQT_XRC ? attr->xrcd : NULL;
        made->cq = vb_cq_of(attr->cq);
        vb_object_use(&made->object, &made->cq->users);
    } else if (vb_personality()->numbers_every_srq) {
        made->number = take_nominal_number();
    }
    if (!error && type_of(attr) == IBV_SRQT_TM)
        error = vb_tags_create(made, attr->tm_cap);
    if (error) {
        release(made);
        return error;
    }
    attr->attr.max_wr = made->capacity;
    attr->attr.max_sge = made->receives.max_sge;
    list(made);
    *srq = &made->ibv;
    return 0;
}

int vb_srq_destroy(struct vb_srq *srq)
{
    const char *call = "ibv_destroy_srq";
    int error = vb_object_check(&srq->object, call);

    if (!error)
        error = vb_users_check(&srq->users, call, "SRQ");
    if (error)
        return error;
    if (srq->leave_domain)
        srq->leave_domain(srq);
    if (srq->receives.source)
        vb_raw_ops->srq_going(srq);
    vb_observe(receives_going, &srq->receives);
    vb_object_settle(&srq->object, call);
    release(srq);
    return 0;
}

/* Exact unless peers take receives too. */
static uint64_t count_own(const struct vb_srq *srq)
{
    return vb_load_relaxed(&srq->receives.posted) - vb_load_acquire(&srq->receives.taken);
}

/* Holds the lock. */
static int check_resizing(const struct vb_srq *srq, const struct ibv_srq_attr *attr, int mask)
{
    uint64_t held = srq->offer.is_open ? vb_srq_offer_count(srq) : count_own(srq);

    if (held > attr->max_wr)
        return vb_refuse(EINVAL,
                         "ibv_modify_srq was refused: the SRQ holds %" PRIu64
                         " receives, which is more than max_wr %u",
                         held, attr->max_wr);
    return vb_check_limit("ibv_modify_srq", "srq_limit",
                          mask & IBV_SRQ_LIMIT ? attr->srq_limit : srq->limit,
                          capacity_for(attr->max_wr));
}

static int resize(struct vb_srq *srq, struct ibv_srq_attr *attr, int mask)
{
    struct vb_srq_memory memory = {0};
    int error = attr->max_wr ? vb_check_limit("ibv_modify_srq", "max_wr", attr->max_wr,
                                              vb_personality()->limits.srq_wr)
                             : vb_refuse(EINVAL, "ibv_modify_srq was refused: max_wr is 0");

    if (!error)
        error = take_memory(srq, depth_for(attr->max_wr), &memory);
    if (!error) {
        vb_progress_lock();
        vb_lock(&srq->lock);
        error = check_resizing(srq, attr, mask);
        if (!error)
            move_to(srq, attr->max_wr, &memory);
        vb_unlock(&srq->lock);
        vb_progress_unlock();
    }
    give_memory(&memory);
    if (!error)
        attr->max_wr = capacity_for(attr->max_wr);
    return error;
}

static int set_limit(struct vb_srq *srq, uint32_t limit)
{
    vb_lock(&srq->lock);

    int error = vb_check_limit("ibv_modify_srq", "srq_limit", limit, srq->capacity);

    if (!error)
        srq->limit = limit;
    if (srq->offer.is_open)
        vb_srq_offer_show_limit(srq);
    vb_unlock(&srq->lock);
    return error;
}

int vb_srq_modify(struct vb_srq *srq, struct ibv_srq_attr *attr, int mask)
{
    const char *call = "ibv_modify_srq";
    int error = vb_object_check(&srq->object, call);

    if (!error && (mask & ~(IBV_SRQ_LIMIT | IBV_SRQ_MAX_WR)))
        error = vb_refuse(EINVAL, "%s was refused: mask %#x has unknown bits", call, mask);
    if (!error && (mask & IBV_SRQ_MAX_WR) && vb_personality()->lacks_srq_resizing)
        error = vb_refuse(EINVAL, "%s was refused: the device lacks IBV_DEVICE_SRQ_RESIZE", call);
    if (!error && (mask & IBV_SRQ_MAX_WR))
        error = resize(srq, attr, mask);
    return error || !(mask & IBV_SRQ_LIMIT) ? error : set_limit(srq, attr->srq_limit);
}

int vb_srq_query(struct vb_srq *srq, struct ibv_srq_attr *attr)
{
    int error = vb_object_check(&srq->object, "ibv_query_srq");

    if (error)
        return error;
    vb_lock(&srq->lock);
    *attr = (struct ibv_srq_attr){srq->capacity, srq->receives.max_sge, srq->limit};
    vb_unlock(&srq->lock);
    return 0;
}

VB_INLINE enum vb_srq_room try_to_post(struct vb_srq *srq, const struct ibv_recv_wr *wr)
{
    if (srq->offer.is_open)
        return vb_srq_offer_post(srq, wr);
    if (vb_unlikely(count_own(srq) == srq->capacity))
        return VB_SRQ_IS_FULL;
    vb_receives_post(&srq->receives, wr, false);
    return VB_SRQ_HAS_ROOM;
}

static VB_COLD int post_without_room(struct vb_srq *srq, const struct ibv_recv_wr *wr,
                                     enum vb_srq_room room)
{
    if (room == VB_SRQ_IS_CLOGGED) {
        vb_unlock(&srq->lock);
        vb_srq_empty_lanes(srq);
        vb_lock(&srq->lock);
        room = try_to_post(srq, wr);
    }
    if (room == VB_SRQ_HAS_ROOM)
        return 0;
    return vb_refuse(ENOMEM, "ibv_post_srq_recv was refused: the SRQ is full, with %u receives%s",
                     srq->capacity,
                     room == VB_SRQ_IS_CLOGGED ? " that messages have begun to fill" : "");
}

/* Holds the lock, but may let go of it for a while. */
VB_INLINE int post(struct vb_srq *srq, const struct ibv_recv_wr *wr)
{
    if (vb_unlikely((uint32_t)wr->num_sge > srq->receives.max_sge))
        return vb_refuse(EINVAL,
                         "ibv_post_srq_recv was refused: the request has %d SGEs, and the SRQ was "
                         "created with max_sge %u",
                         wr->num_sge, srq->receives.max_sge);

    enum vb_srq_room room = try_to_post(srq, wr);

    return vb_likely(room == VB_SRQ_HAS_ROOM) ? 0 : post_without_room(srq, wr, room);
}

int vb_srq_post(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    struct vb_srq *own = vb_srq_of(srq);
    int error = vb_object_check(&own->object, "ibv_post_srq_recv");
    bool awaited = false;

    if (vb_likely(!error)) {
        vb_lock(&own->lock);
        for (; wr && !(error = post(own, wr)); wr = wr->next) {
            awaited |= own->is_awaited;
            own->is_awaited = false;
        }
        vb_unlock(&own->lock);
    }
    if (vb_unlikely(awaited)) {
        vb_progress_lock();
        vb_srq_resume_waiters(own);
        vb_progress_unlock();
    }
    if (error)
        *bad = wr;
    return error;
}

bool vb_srq_try_to_post(struct vb_srq *srq, const struct ibv_recv_wr *wr)
{
    return try_to_post(srq, wr) == VB_SRQ_HAS_ROOM;
}

VB_INLINE bool peek(struct vb_srq *srq, struct vb_recv_wqe *receive)
{
    return (!srq->offer.is_open || vb_srq_offer_claim_next(srq)) &&
           vb_receives_peek(&srq->receives, receive);
}

bool vb_srq_peek(struct vb_srq *srq, struct vb_recv_wqe *receive)
{
    return vb_likely(peek(srq, receive)) ||
           (vb_receives_refill(&srq->receives) && peek(srq, receive));
}

static VB_NOINLINE void check_limit(struct vb_srq *srq)
{
    vb_receives_refill(&srq->receives);

    bool has_skips = srq->offer.is_open && vb_load_relaxed(&srq->offer.skips);
    uint64_t held = has_skips ? vb_srq_offer_count(srq) : count_own(srq);

    if (held >= vb_load_relaxed(&srq->limit))
        return;
    vb_lock(&srq->lock);

    bool is_reached = held < srq->limit;

    if (is_reached)
        srq->limit = 0;
    if (srq->offer.is_open)
        vb_srq_offer_show_limit(srq);
    vb_unlock(&srq->lock);
    if (is_reached)
        vb_raise(&srq->object, (struct ibv_async_event){.element.srq = &srq->ibv,
                                                        .event_type = IBV_EVENT_SRQ_LIMIT_REACHED});
}

void vb_srq_take(struct vb_srq *srq)
{
    give_up_next(srq);
    if (vb_unlikely(vb_load_relaxed(&srq->limit)))
        check_limit(srq);
}

void vb_srq_stop_waiting(struct vb_srq_waiter *waiter)
{
    if (waiter->srq)
        vb_list_remove(&waiter->srq->waiters, &waiter->node);
    waiter->srq = NULL;
}

void vb_srq_resume_waiters(struct vb_srq *srq)
{
    const struct vb_node *last = srq->waiters.last;

    /* One that goes on waiting is added at the end. */
    for (struct vb_node *node = NULL; node != last && (node = srq->waiters.first);) {
        struct vb_srq_waiter *waiter = vb_container_of(node, struct vb_srq_waiter, node);

        vb_srq_stop_waiting(waiter);
        waiter->resume(waiter);
    }
}

bool vb_srq_await(struct vb_srq *srq, struct vb_srq_waiter *waiter)
{
    vb_lock(&srq->lock);

    bool empty = vb_load_relaxed(&srq->receives.posted) == vb_load_relaxed(&srq->receives.taken);

    srq->is_awaited |= empty;
    vb_unlock(&srq->lock);
    if (empty) {
        vb_srq_stop_waiting(waiter);
        waiter->srq = srq;
        vb_list_append(&srq->waiters, &waiter->node);
    }
    return empty;
}
