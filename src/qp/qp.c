/* Making and destroying queue pairs, and finding them by number. */
#include "qp/qp.h"

#include <errno.h>
#include <stdlib.h>

#include "adapter/traffic.h"
#include "base/settings.h"
#include "base/users.h"
#include "observe/check/check.h"
#include "observe/observe.h"
#include "qp/dc/dc.h"
#include "qp/xrc/xrc.h"
#include "wire/frame/multicast.h"
#include "wire/frame/requester.h"
#include "wire/numbers.h"
#include "wire/path.h"

#define KNOWN_MASKS                                                                                \
    (IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS |                 \
     IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
#define CALL "ibv_create_qp"

static struct vb_numbers numbers;
static struct vb_list all;

static void forget_qps(void)
{
    vb_disown(numbers);
    vb_disown(all);
}

static void close_numbers(void)
{
    vb_numbers_free(&numbers);
}

struct vb_qp *vb_qp_find(uint32_t number)
{
    return vb_numbers_find(&numbers, number);
}

const struct vb_list *vb_qps(void)
{
    return &all;
}

void vb_qps_add(struct vb_qp *qp)
{
    vb_on_fork(forget_qps);
    vb_on_stop(VB_STOP_MEMORY, close_numbers);
    vb_list_append(&all, &qp->node);
    vb_path_enrol(qp);
}

void vb_qps_remove(struct vb_qp *qp)
{
    vb_list_remove(&all, &qp->node);
    vb_path_enrol(qp);
}

/* VB_TRANSPORT_COUNT if there is none. Of the driver's two types it gives the first. */
static enum vb_transport transport_of(enum ibv_qp_type type)
{
    static const enum ibv_qp_type types[VB_TRANSPORT_COUNT] = {
        IBV_QPT_RC,       IBV_QPT_UC,     IBV_QPT_UD,    IBV_QPT_XRC_SEND,
        IBV_QPT_XRC_RECV, IBV_QPT_DRIVER, IBV_QPT_DRIVER};
    unsigned transport = 0;

    while (transport < VB_TRANSPORT_COUNT && types[transport] != type)
        transport++;
    return transport;
}

bool vb_qp_type_has_opcode(enum ibv_qp_type type, uint32_t opcode)
{
    return vb_operation_exists(opcode, transport_of(type));
}

static int check_type(enum ibv_qp_type type, enum vb_dc_role role)
{
    if (role != VB_NOT_DC && type != IBV_QPT_DRIVER)
        return vb_refuse(EINVAL, CALL " was refused: DC needs qp_type IBV_QPT_DRIVER, and not %d",
                         type);
    if (type == IBV_QPT_RAW_PACKET || (type == IBV_QPT_DRIVER && role == VB_NOT_DC))
        return vb_refuse_probe(EOPNOTSUPP, CALL " was refused: QP type %d is not supported", type);
    if (transport_of(type) == VB_TRANSPORT_COUNT)
        return vb_refuse(EINVAL, CALL " was refused: there is no QP type %d", type);
    return 0;
}

static bool has_receive_side(enum vb_transport transport)
{
    return transport != VB_XRC_SEND && transport != VB_XRC_RECV && transport != VB_DCI;
}

static int check_caps(const struct ibv_qp_init_attr_ex *attr, enum vb_transport transport)
{
    const struct ibv_qp_cap *cap = &attr->cap;
    bool receives = has_receive_side(transport) && !attr->srq;
    int error = vb_check_limit(CALL, "max_send_wr", cap->max_send_wr, VB_MAX_QP_WR);

    if (!error)
        error = vb_check_limit(CALL, "max_send_sge", cap->max_send_sge, VB_MAX_SGE);
    if (!error && receives)
        error = vb_check_limit(CALL, "max_recv_wr", cap->max_recv_wr, VB_MAX_QP_WR);
    if (!error && receives)
        error = vb_check_limit(CALL, "max_recv_sge", cap->max_recv_sge, VB_MAX_SGE);
    /* No query gives this limit, so programs find it by trying. */
    if (!error && cap->max_inline_data > VB_MAX_INLINE)
        error = vb_refuse_probe(EINVAL,
                                CALL " was refused: max_inline_data is %u, and can be at most %u",
                                cap->max_inline_data, VB_MAX_INLINE);
    return error;
}

static int check_cq(struct ibv_context *context, struct ibv_cq *cq, const char *field)
{
    if (!cq || cq->context != context)
        return vb_refuse(EINVAL, CALL " was refused: %s is %s", field,
                         cq ? "of another context" : "NULL");
    return vb_object_check(&vb_cq_of(cq)->object, CALL);
}

static int check_objects(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr,
                         enum vb_transport transport)
{
    if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) || !attr->pd || attr->pd->context != context)
        return vb_refuse(EINVAL, CALL " was refused: it was given no PD of this context");

    int error = check_cq(context, attr->send_cq, "send_cq");

    if (error || !has_receive_side(transport))
        return error;
    if (transport == VB_DCT && !attr->srq)
        return vb_refuse(EINVAL, CALL " was refused: a DCT needs an SRQ");
    error = check_cq(context, attr->recv_cq, "recv_cq");
    if (error || !attr->srq)
        return error;
    if (attr->srq->context != context || vb_srq_of(attr->srq)->xrcd)
        return vb_refuse(EINVAL, CALL " was refused: the SRQ is for XRC, or of another context");
    return vb_object_check(&vb_srq_of(attr->srq)->object, CALL);
}

static uint32_t create_flags_of(const struct ibv_qp_init_attr_ex *attr)
{
    return attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS ? attr->create_flags : 0;
}

static int check_extensions(const struct ibv_qp_init_attr_ex *attr, enum vb_transport transport)
{
    uint32_t allowed_flags = transport == VB_UD ? IBV_QP_CREATE_BLOCK_SELF_MCAST_LB : 0;

    if ((attr->comp_mask & ~(uint32_t)KNOWN_MASKS) || (create_flags_of(attr) & ~allowed_flags))
        return vb_refuse_probe(EOPNOTSUPP,
                               CALL " was refused: comp_mask %#x or create_flags %#x asks for "
                                    "something that is not supported",
                               attr->comp_mask, create_flags_of(attr));
    return 0;
}

static uint32_t depth_for(uint32_t wanted)
{
    return wanted ? UINT32_C(1) << vb_log2_ceil(wanted) : 0;
}

static struct ibv_qp_cap grant(const struct vb_qp *qp, const struct ibv_qp_cap *wanted)
{
    struct ibv_qp_cap cap = {
        .max_send_wr = qp->transport == VB_DCT ? 0 : depth_for(wanted->max_send_wr),
        .max_send_sge = VB_MAX(wanted->max_send_sge, 1),
    };

    /* Adapters let inline data use the room of the list, and programs lean on that. */
    cap.max_inline_data = (uint32_t)vb_round_up(
        VB_MAX(wanted->max_inline_data, cap.max_send_sge * sizeof(struct ibv_sge)),
        sizeof(struct ibv_sge));
    if (qp->receive_cq && !qp->srq) {
        cap.max_recv_wr = depth_for(wanted->max_recv_wr);
        cap.max_recv_sge = VB_MAX(wanted->max_recv_sge, 1);
    }
    return cap;
}

static int make_send_queue(struct vb_qp *qp)
{
    qp->sq.depth = qp->attr.cap.max_send_wr;
    qp->sq.stride = (uint32_t)(sizeof(struct vb_request) + sizeof(struct ibv_sge) +
                               qp->attr.cap.max_inline_data);
    if (qp->sq.depth == 0)
        return 0;

    int error = vb_private_memory_take(qp->public.qp.pd, VB_KIND_QP,
                                       (size_t)qp->sq.depth * qp->sq.stride, &qp->request_memory);

    qp->sq.requests = qp->request_memory.address;
    return error;
}

static int make_receive_queue(struct vb_qp *qp)
{
    struct vb_lane *lane = &qp->lane;
    struct vb_receives *receives = &lane->receives;

    receives->depth = qp->attr.cap.max_recv_wr;
    receives->ring_size = vb_receives_ring_size(receives->depth);
    receives->max_sge = qp->attr.cap.max_recv_sge;
    receives->stride = vb_receive_stride(receives->max_sge);

    int error = vb_queue_memory_take(
        vb_queues_size(receives->ring_size, receives->max_sge, lane->format), &qp->queue_memory);

    lane->cursor = qp->queue_memory.address;
    if (error || receives->depth == 0)
        return error;
    receives->entries = vb_receives_after(lane->cursor, receives->ring_size, lane->format);
    error = vb_private_memory_take(qp->public.qp.pd, VB_KIND_QP, receives->depth * sizeof(uint64_t),
                                   &qp->wr_id_memory);
    receives->wr_ids = qp->wr_id_memory.address;
    if (error || qp->transport == VB_UD || vb_settings()->route == VB_ROUTE_MESSAGE)
        return error;
    lane->domain = qp->domain;
    return vb_lane_add(qp->receive_cq, lane);
}

static void take_stats(struct vb_qp *qp)
{
    struct vb_stats *stats = qp->stats = qp->lane.stats = vb_stats_take();

    stats->number = qp->number;
    stats->send_depth = qp->sq.depth;
    stats->receive_depth = qp->lane.receives.depth;
    vb_stats_say(stats->type, "%s", vb_transport_name(qp->transport));
    vb_resource_list(&qp->object.listing, VB_RESOURCE_QP);
    vb_qp_show(qp);
}

/* Holds the progress lock. */
static int enlist(struct vb_qp *qp)
{
    struct vb_qp_directory *directory = vb_directory_of(vb_tables);

    vb_paths_serve();

    int error = vb_numbers_take(&numbers, VB_SPACE_QP_BLOCKS, qp, &qp->number);

    if (error)
        return error;

    uint8_t row = numbers.row_of_block[vb_block_of(qp->number)];

    vb_store_release(&directory->rows[vb_block_of(qp->number)], row);
    qp->record = &directory->records[row - 1][qp->number % VB_BLOCK_SIZE];
    /* As on adapters, the program learns a DCT's number only at RTR. */
    qp->public.qp.qp_num = qp->transport == VB_DCT ? 0 : qp->number;
    qp->public.qp.handle = qp->number;
    qp->flush_timer.expire = vb_qp_flush_later;
    take_stats(qp);
    vb_requester_init(qp);
    vb_qps_add(qp);
    return 0;
}

static void free_shared_queues(struct vb_qp *qp)
{
    if (qp->lane.entries)
        vb_lane_remove(qp->receive_cq, &qp->lane);
    vb_queue_memory_give(&qp->queue_memory);
}

/* Holds no lock, since it may call the program's allocator. */
static void free_private_queues(struct vb_qp *qp)
{
    vb_private_memory_give(&qp->wr_id_memory);
    vb_private_memory_give(&qp->request_memory);
    free(qp->dc.initiator);
    free(qp->dc.target);
}

int vb_qp_bring_up(struct vb_qp *qp)
{
    int error = vb_progress_start();

    if (!error && vb_is_watched)
        error = vb_watch_renew();
    if (!error)
        error = make_send_queue(qp);
    if (!error)
        error = make_receive_queue(qp);
    if (!error) {
        vb_progress_lock();
        error = enlist(qp);
        vb_progress_unlock();
    }
    if (error) {
        free_shared_queues(qp);
        free_private_queues(qp);
    }
    return error;
}

void vb_qp_take_down(struct vb_qp *qp)
{
    vb_qp_reset(qp);
    vb_qps_remove(qp);
    vb_numbers_give(&numbers, qp->number);
    free_shared_queues(qp);
    vb_traffic_retire_stats(qp->stats);
    vb_resource_unlist(&qp->object.listing);
}

/* `sign` is 1 for a queue pair that comes, and -1 for one that goes. */
static void promise_completions(const struct vb_qp *qp, int64_t sign)
{
    if (qp->send_cq)
        vb_cq_promise(qp->send_cq, sign * qp->sq.depth);
    if (qp->receive_cq)
        vb_cq_promise(qp->receive_cq, sign * qp->attr.cap.max_recv_wr);
}

static void use_objects(struct vb_qp *qp)
{
    qp->object.number = qp->number;
    vb_object_use_pd(&qp->object, qp->public.qp.pd);
    vb_object_use(&qp->object, &qp->send_cq->users);
    if (qp->receive_cq)
        vb_object_use(&qp->object, &qp->receive_cq->users);
    if (qp->srq)
        vb_object_use(&qp->object, &qp->srq->users);
    promise_completions(qp, 1);
}

static int destroy(struct vb_object *object)
{
    return vb_qp_destroy(vb_container_of(object, struct vb_qp, object));
}

struct vb_qp *vb_qp_new(struct ibv_context *context, enum ibv_qp_type type, void *qp_context)
{
    struct vb_qp *made = vb_object_new(struct vb_qp, context, VB_KIND_QP, destroy);

    if (made)
        made->public.qp =
            (struct ibv_qp){.context = context, .qp_context = qp_context, .qp_type = type};
    return made;
}

static void fill_in(struct vb_qp *qp, const struct ibv_qp_init_attr_ex *attr,
                    const struct vb_qp_options *options)
{
    struct ibv_qp *public = &qp->public.qp;

    public->pd = attr->pd;
    public->send_cq = attr->send_cq;
    qp->send_cq = vb_cq_of(attr->send_cq);
    if (has_receive_side(qp->transport)) {
        public->recv_cq = attr->recv_cq;
        public->srq = attr->srq;
        qp->receive_cq = vb_cq_of(attr->recv_cq);
        qp->srq = attr->srq ? vb_srq_of(attr->srq) : NULL;
        qp->lane.format = qp->receive_cq->format | vb_format_of_qp(options);
    }
    qp->domain = vb_pd_of(attr->pd)->domain;
    qp->signals_all = attr->sq_sig_all;
    qp->create_flags = create_flags_of(attr);
    qp->attr.cap = grant(qp, &attr->cap);
}

int vb_qp_create(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
                 const struct vb_qp_options *options, struct vb_qp **qp)
{
    enum vb_transport transport =
        options->role == VB_DC_TARGET ? VB_DCT : transport_of(attr->qp_type);
    int error = check_type(attr->qp_type, options->role);

    if (!error)
        error = check_extensions(attr, transport);
    if (!error && transport == VB_XRC_RECV)
        return vb_xrc_qp_create(context, attr, qp);
    if (!error)
        error = check_objects(context, attr, transport);
    if (!error)
        error = check_caps(attr, transport);
    if (error)
        return error;

    struct vb_qp *made = vb_qp_new(context, attr->qp_type, attr->qp_context);

    if (!made)
        return ENOMEM;
    made->transport = transport;
    fill_in(made, attr, options);
    error = vb_is_checked ? vb_check_create(made, &attr->cap) : 0;
    if (!error && vb_is_dc(transport))
        error = transport == VB_DCI ? vb_dci_create(made, options) : vb_dct_create(made, options);
    if (!error)
        error = vb_qp_bring_up(made);
    if (error) {
        free(made->audit);
        vb_object_free(&made->object, made);
        return error;
    }
    use_objects(made);
    vb_lock(&made->lock);
    vb_qp_show(made); /* only now is its PD sure to be listed */
    vb_unlock(&made->lock);
    attr->cap = made->attr.cap;
    *qp = made;
    return 0;
}

int vb_qp_destroy(struct vb_qp *qp)
{
    const char *call = "ibv_destroy_qp";
    int error = vb_object_check(&qp->object, call);

    if (!error && qp->groups)
        error = vb_multicast_release(qp);
    if (error)
        return error;
    if (qp->transport == VB_XRC_RECV) {
        vb_xrc_qp_close(qp);
    } else {
        vb_qp_shut_out_peers(qp, VB_FOR_EVER, call);
        vb_check_forget_receives(&qp->lane.receives);
        vb_progress_lock();
        vb_qp_take_down(qp);
        vb_progress_unlock();
        vb_check_destroy(qp);
        free_private_queues(qp);
        promise_completions(qp, -1);
    }
    vb_object_settle(&qp->object, call);
    free(qp->builder);
    free(qp->vendor_builder);
    vb_object_free(&qp->object, qp);
    return 0;
}

/* A poller that is placing bytes holds the CQ's lock, and moves on only when it has done. */
static void place_received(struct vb_qp *qp)
{
    if (qp && vb_lane_has_entry(&qp->lane))
        vb_lane_empty(qp->receive_cq, &qp->lane, false);
}

void vb_qps_place_received(uint32_t number)
{
    vb_progress_lock();
    if (number != VB_MANY_RECEIVERS) {
        place_received(vb_qp_find(number));
    } else {
        vb_list_each (node, &all)
            place_received(vb_qp_in_list(node));
    }
    vb_progress_unlock();
}
