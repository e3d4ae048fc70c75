/* Making and destroying queue pairs, and finding them by number. */
#include "qp/qp.h"

#include <errno.h>
#include <stdlib.h>

#include "adapter/hotplug.h"
#include "adapter/port_state.h"
#include "qp/caps.h"
#include "qp/vendor.h"
#include "wire/multicast.h"

#define KNOWN_MASKS                                                                                \
    (IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS |                 \
     IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
#define CALL "ibv_create_qp"

/* Under the progress lock. */
static struct vb_list all;
static uint32_t made_count;

static void forget_qps(void)
{
    vb_disown(all);
    made_count = 0;
}

struct vb_qp *vb_qp_find(uint32_t number)
{
    struct vb_endpoint *endpoint = vb_directory_find(number);

    return endpoint && endpoint->responder ? vb_container_of(endpoint, struct vb_qp, endpoint)
                                           : NULL;
}

const struct vb_list *vb_qps(void)
{
    return &all;
}

static int check_cq(struct ibv_context *context, struct ibv_cq *cq, const char *field)
{
    if (!cq || cq->context != context)
        return vb_refuse(EINVAL, CALL " was refused: %s is %s", field,
                         cq ? "of another context" : "NULL");
    return vb_object_check(&vb_cq_of(cq)->object, CALL);
}

static int check_objects(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr,
                         const struct vb_qp_type *type)
{
    if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) || !attr->pd || attr->pd->context != context)
        return vb_refuse(EINVAL, CALL " was refused: it was given no PD of this context");

    int error = check_cq(context, attr->send_cq, "send_cq");

    if (error || !type->has_receives)
        return error;
    if (type->needs_srq && !attr->srq)
        return vb_refuse(EINVAL, CALL " was refused: a %s needs an SRQ",
                         vb_transport_name(type->transport.transport));
    error = check_cq(context, attr->recv_cq, "recv_cq");
    if (error || !attr->srq)
        return error;
    if (attr->srq->context != context || vb_srq_of(attr->srq)->xrcd)
        return vb_refuse(EINVAL, CALL " was refused: the SRQ is for XRC, or of another context");
    if (vb_srq_of(attr->srq)->tags && !type->for_tags)
        return vb_refuse(EINVAL, CALL " was refused: tag matching is for RC, and not for %s",
                         vb_transport_name(type->transport.transport));
    return vb_object_check(&vb_srq_of(attr->srq)->object, CALL);
}

static uint32_t create_flags_of(const struct ibv_qp_init_attr_ex *attr)
{
    return attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS ? attr->create_flags : 0;
}

static int check_extensions(const struct ibv_qp_init_attr_ex *attr, const struct vb_qp_type *type)
{
    if ((attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) && vb_personality()->lacks_extensions)
        return vb_refuse_probe(EOPNOTSUPP, CALL " was refused: this adapter has no create_flags");
    if (create_flags_of(attr) && !type->transport.is_datagram && type->verbs_type != IBV_QPT_DRIVER)
        return vb_refuse(EINVAL, CALL " was refused: create_flags is %#x, and %s has none",
                         create_flags_of(attr), vb_transport_name(type->transport.transport));
    if ((attr->comp_mask & ~(uint32_t)KNOWN_MASKS) || (create_flags_of(attr) & ~type->create_flags))
        return vb_refuse_probe(EOPNOTSUPP,
                               CALL " was refused: comp_mask %#x or create_flags %#x asks for "
                                    "something that is not supported",
                               attr->comp_mask, create_flags_of(attr));
    return 0;
}

static int make_queues(struct vb_qp *qp)
{
    const struct ibv_qp_cap *cap = &qp->qpc.attr.cap;
    struct vb_send_queue *sq = vb_qp_sq(qp);
    struct ibv_pd *pd = qp->public.qp.pd;
    struct vb_srq *srq = qp->receiver.responder.executor.srq;
    bool is_shared = qp->type->shares_receives && vb_settings()->route != VB_ROUTE_MESSAGE;
    int error = 0;

    if (sq->depth)
        error = vb_private_memory_take(pd, VB_KIND_QP, (size_t)sq->depth * sq->stride,
                                       &qp->slot_memory);
    sq->slots = qp->slot_memory.address;
    if (!error)
        error = srq && is_shared
                    ? vb_rq_create_for_srq(&qp->lane, srq)
                    : vb_rq_create(&qp->lane, pd, cap->max_recv_wr, cap->max_recv_sge, is_shared);
    if (!error)
        qp->receiver.responder.psn = &qp->lane.cursor->psn;
    return error;
}

/* Holds no lock, since it may call the program's allocator. */
static void free_private_memory(struct vb_qp *qp)
{
    vb_rq_free(&qp->lane);
    vb_private_memory_give(&qp->slot_memory);
    vb_qp_free_wide_slots(qp);
    free(qp->part);
}

static void take_stats(struct vb_qp *qp)
{
    struct vb_stats *stats = vb_stats_take();

    qp->qpc.stats = qp->lane.stats = vb_qp_sq(qp)->stats = stats;
    stats->number = qp->qpc.number;
    stats->send_depth = vb_qp_sq(qp)->capacity;
    stats->receive_depth = qp->lane.receives.depth;
    vb_stats_say(stats->type, "%s", vb_transport_name(qp->type->transport.transport));
    vb_traffic_aim(stats, qp->qpc.port, VB_ANY_PORT);
    vb_resource_list(&qp->object.listing, VB_RESOURCE_QP);
    vb_qp_show(qp);
}

static void fail_with_cq(struct vb_feeder *feeder, const char *cause)
{
    vb_qp_break(vb_container_of(feeder, struct vb_qp_feeder, feeder)->qp, cause, true);
}

static void feed(struct vb_qp *qp, struct vb_qp_feeder *own, struct vb_cq *cq)
{
    const struct vb_srq *srq = qp->receiver.responder.executor.srq;

    *own = (struct vb_qp_feeder){{.qp_number = qp->qpc.number, .fail = fail_with_cq}, cq, qp};
    if (cq == vb_qp_sq(qp)->cq)
        own->feeder.sends = vb_qp_sq(qp)->capacity;
    if (cq == qp->lane.cq) {
        own->feeder.receives = qp->lane.receives.depth;
        own->feeder.srq_capacity = srq ? &srq->capacity : NULL;
        own->feeder.has_srq_lane = qp->lane.srq;
    }
    vb_cq_add_feeder(cq, &own->feeder);
}

/* Holds the progress lock. */
static int enlist(struct vb_qp *qp)
{
    struct vb_cq *send_cq = vb_qp_sq(qp)->cq;

    vb_frames_serve();
    vb_direct_serve();

    int error = vb_directory_add(&qp->endpoint, &qp->qpc.number);

    if (error)
        return error;
    qp->public.qp.qp_num = vb_qp_sq(qp)->qp_number = qp->qpc.number;
    take_stats(qp);
    if (send_cq)
        feed(qp, &qp->feeders[0], send_cq);
    if (qp->lane.cq && qp->lane.cq != send_cq)
        feed(qp, &qp->feeders[1], qp->lane.cq);
    vb_on_fork(forget_qps);
    vb_list_append(&all, &qp->node);
    qp->qpc.draws.place = made_count++;
    if (qp->type->enter)
        qp->type->enter(qp, IBV_QPS_RESET);
    return 0;
}

/* `asked` is NULL for one that is no object of a program's. */
static void break_qps_of(const struct vb_device *device)
{
    vb_list_each (node, vb_qps()) {
        if (vb_qp_in_list(node)->qpc.port->device == device)
            vb_qp_break(vb_qp_in_list(node),
                        device->is_removed ? "the device has been removed"
                                           : "the device has had a fatal error",
                        false);
    }
}

static int bring_up(struct vb_qp *qp, const struct ibv_qp_cap *asked,
                    const struct vb_qp_options *options)
{
    int error = vb_ask_observers(core_starting);

    if (!error && qp->type->prepare)
        error = qp->type->prepare(qp, options);
    if (!error && asked)
        error = vb_ask_observers(qp_creating, qp, asked);
    if (!error)
        error = vb_progress_start() ?: vb_roce_start();
    if (!error) {
        vb_on_ports_change(vb_qps_review_routes);
        vb_on_device_loss(VB_LOSS_OF_QPS, break_qps_of);
        vb_ports_follow_interfaces();
        error = make_queues(qp);
    }
    if (!error && options->takes_vendor_requests) {
        error = vb_qp_widen(qp, CALL);
    }
    vb_progress_lock();
    if (!error)
        error = enlist(qp);
    if (error)
        vb_rq_close(&qp->lane);
    vb_progress_unlock();
    if (error) {
        vb_observe(qp_destroyed, qp);
        free_private_memory(qp);
    }
    return error;
}

/* Holds the progress lock. */
static void take_down(struct vb_qp *qp)
{
    vb_qp_reset(qp);
    for (size_t i = 0; i < VB_COUNT(qp->feeders); i++) {
        if (qp->feeders[i].cq)
            vb_cq_remove_feeder(qp->feeders[i].cq, &qp->feeders[i].feeder);
    }
    vb_list_remove(&all, &qp->node);
    vb_directory_remove(qp->qpc.number);
    vb_rq_close(&qp->lane);
    vb_traffic_retire_stats(qp->qpc.stats);
    vb_resource_unlist(&qp->object.listing);
}

/* Until INIT it counts as being on its device's first port. */
static void assemble(struct vb_qp *qp, const struct vb_device *device,
                     const struct vb_qp_type *type)
{
    struct vb_requester *requester = &qp->sender.requester;
    struct vb_responder *responder = &qp->receiver.responder;

    qp->type = type;
    qp->qpc.ops = &type->transport.qpc;
    qp->qpc.port = qp->lane.port = vb_port_of(device, 1);
    qp->qpc.stats = &vb_spare_stats;
    requester->qpc = responder->executor.qpc = &qp->qpc;
    requester->ops = responder->ops = &type->transport;
    responder->executor.lane = &qp->lane;
    qp->endpoint = (struct vb_endpoint){requester, responder};
}

int vb_qp_create_bare(const struct vb_device *device, const struct vb_qp_type *type,
                      struct vb_qp **qp)
{
    struct vb_qp *made = calloc(1, sizeof(*made));

    if (!made)
        return vb_refuse_memory(CALL);
    made->object.listing.device = (uint8_t)device->index;
    assemble(made, device, type);

    int error = bring_up(made, NULL, &(struct vb_qp_options){0});

    if (error)
        free(made);
    else
        *qp = made;
    return error;
}

void vb_qp_destroy_bare(struct vb_qp *qp)
{
    take_down(qp);
    free_private_memory(qp);
    free(qp);
}

static int destroy(struct vb_object *object)
{
    return vb_qp_destroy(vb_container_of(object, struct vb_qp, object));
}

struct vb_qp *vb_qp_new(struct ibv_context *context, const struct vb_qp_type *type,
                        void *qp_context)
{
    struct vb_qp *made = vb_object_new(struct vb_qp, context, VB_KIND_QP, destroy);

    if (!made)
        return NULL;
    made->public.qp = (struct ibv_qp){
        .context = context,
        .qp_context = qp_context,
        .handle = made->object.handle,
        .qp_type = type->verbs_type,
    };
    assemble(made, vb_device_of(context), type);
    return made;
}

static void fill_in(struct vb_qp *qp, const struct ibv_qp_init_attr_ex *attr,
                    const struct ibv_qp_cap *granted, const struct vb_qp_options *options)
{
    struct vb_responder *responder = &qp->receiver.responder;
    struct ibv_qp *public = &qp->public.qp;

    qp->options = *options;
    qp->block_count = vb_caps_count_blocks(qp->type, attr, granted);
    public->pd = attr->pd;
    public->send_cq = attr->send_cq;
    vb_qp_sq(qp)->cq = vb_cq_of(attr->send_cq);
    vb_qp_sq(qp)->signals_all = attr->sq_sig_all;
    if (qp->type->has_receives) {
        public->recv_cq = attr->recv_cq;
        public->srq = attr->srq;
        responder->executor.cq = qp->lane.cq = vb_cq_of(attr->recv_cq);
        responder->executor.srq = attr->srq ? vb_srq_of(attr->srq) : NULL;
        qp->lane.format = qp->lane.cq->format | vb_format_of_qp(options);
    }
    responder->skips_own_multicasts = create_flags_of(attr) & IBV_QP_CREATE_BLOCK_SELF_MCAST_LB;
    qp->qpc.domain = qp->lane.domain = vb_pd_of(attr->pd)->domain;
    qp->qpc.attr.cap = *granted;
    vb_sq_size(vb_qp_sq(qp), granted);
}

static void use_objects(struct vb_qp *qp)
{
    const struct ibv_qp *public = &qp->public.qp;

    qp->object.number = qp->qpc.number;
    vb_object_use_pd(&qp->object, public->pd);
    vb_object_use(&qp->object, &vb_cq_of(public->send_cq)->users);
    if (public->recv_cq)
        vb_object_use(&qp->object, &vb_cq_of(public->recv_cq)->users);
    if (public->srq)
        vb_object_use(&qp->object, &vb_srq_of(public->srq)->users);
    vb_lock(&qp->qpc.lock);
    vb_qp_show(qp); /* only now is its PD sure to be listed */
    vb_unlock(&qp->qpc.lock);
}

int vb_qp_create(struct ibv_context *context, const struct vb_qp_type *type,
                 struct ibv_qp_init_attr_ex *attr, const struct vb_qp_options *options,
                 struct vb_qp **qp)
{
    struct ibv_qp_cap granted;
    int error = check_extensions(attr, type);

    if (!error && type->create)
        return type->create(context, attr, qp);
    if (error || (error = check_objects(context, attr, type)) ||
        (error = vb_caps_grant(type, attr, &granted)))
        return error;
    if (type->for_tags && attr->srq && vb_srq_of(attr->srq)->tags)
        type = type->for_tags;

    struct vb_qp *made = vb_qp_new(context, type, attr->qp_context);

    if (!made)
        return ENOMEM;
    fill_in(made, attr, &granted, options);
    error = bring_up(made, &attr->cap, options);
    if (error) {
        vb_object_free(&made->object, made);
        return error;
    }
    use_objects(made);
    attr->cap = granted;
    *qp = made;
    return 0;
}

static void close_here(struct vb_qp *qp)
{
    vb_qp_shut_out_peers(qp, VB_FOR_EVER, "ibv_destroy_qp");
    if (vb_raw_ops)
        vb_raw_ops->qp_going(qp);
    vb_observe(receives_going, &qp->lane.receives);
    vb_progress_lock();
    take_down(qp);
    vb_progress_unlock();
    vb_observe(qp_destroyed, qp);
    free_private_memory(qp);
}

int vb_qp_destroy(struct vb_qp *qp)
{
    const char *call = "ibv_destroy_qp";
    int error = vb_object_check(&qp->object, call);
    uint32_t groups = qp->receiver.responder.groups;

    if (error)
        return error;
    if (groups && !qp->object.context->closing)
        return vb_refuse(EBUSY,
                         "QP %#x: %s was refused: the QP is still attached to %u multicast group%s",
                         qp->qpc.number, call, groups, vb_plural(groups));
    if (groups) {
        vb_multicast_leave_all(&qp->receiver.responder);
        vb_progress_lock();
        vb_roce_leave_empty_groups();
        vb_progress_unlock();
    }
    (qp->type->close ?: close_here)(qp);
    vb_log_about(VB_LOG_STATE, "DESTROYED", "QP %#x is destroyed", qp->qpc.number);
    vb_object_settle(&qp->object, call);
    free(qp->builder);
    free(qp->vendor_builder);
    vb_object_free(&qp->object, qp);
    return 0;
}
