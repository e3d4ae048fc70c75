/* Completion queues, plain and extended, and their channels. */
#include "observe/observe.h"
#include "verbs/front.h"

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    struct ibv_comp_channel *channel;

    return as_pointer(vb_unless_injected_on(context, "ibv_create_comp_channel",
                                            vb_channel_create(context, &channel)),
                      channel);
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    return as_status(vb_unless_injected("ibv_destroy_comp_channel", vb_channel_destroy(channel)));
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
    struct vb_cq *fired;

    if (as_status(vb_unless_injected("ibv_get_cq_event", vb_channel_take(channel, &fired))))
        return -1;
    *cq = &fired->ibv;
    *cq_context = fired->ibv.cq_context;
    return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int nevents)
{
    vb_cq_acknowledge(vb_cq_of(cq), nevents);
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
    if (solicited_only && vb_personality()->has_plain_requests)
        return as_status(vb_refuse(EOPNOTSUPP, "ibv_req_notify_cq was refused: this adapter has no "
                                               "solicited events"));
    return as_status(
        vb_unless_injected("ibv_req_notify_cq", vb_cq_arm(vb_cq_of(cq), solicited_only)));
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                             struct ibv_comp_channel *channel, int comp_vector)
{
    struct ibv_cq_init_attr_ex attr = {(uint32_t)cqe, cq_context, channel, (uint32_t)comp_vector};
    struct vb_cq *cq;

    return as_pointer(
        vb_unless_injected_on(context, "ibv_create_cq",
                              vb_cq_create(context, &attr, &(struct vb_cq_options){0}, &cq)),
        &cq->ibv);
}

int ibv_resize_cq(struct ibv_cq *cq, int cqe)
{
    return as_status(make_on(cq, cq, "ibv_resize_cq", vb_cq_resize(vb_cq_of(cq), cqe)));
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
    return as_status(on_object(cq, cq, "ibv_destroy_cq", vb_cq_destroy(vb_cq_of(cq))));
}

static struct vb_cq *own(struct ibv_cq_ex *cq)
{
    return vb_cq_of(ibv_cq_ex_to_cq(cq));
}

#define READER(type, name, value)                                                                  \
    static type name(struct ibv_cq_ex *cq)                                                         \
    {                                                                                              \
        return own(cq)->value;                                                                     \
    }

READER(enum ibv_wc_opcode, read_opcode, current.opcode)
READER(uint32_t, read_vendor_err, current.vendor_err)
READER(uint32_t, read_byte_len, current.byte_len)
READER(__be32, read_imm_data, current.imm_data)
READER(uint32_t, read_qp_num, current.qp_num)
READER(uint32_t, read_src_qp, current.src_qp)
READER(unsigned, read_wc_flags, current.wc_flags)
READER(uint32_t, read_slid, current.slid)
READER(uint8_t, read_sl, current.sl)
READER(uint8_t, read_dlid_path_bits, current.dlid_path_bits)
READER(uint64_t, read_completion_ts, current_timestamp)

static uint64_t read_wallclock(struct ibv_cq_ex *cq)
{
    struct timespec wall;

    clock_gettime(CLOCK_REALTIME, &wall);
    return (uint64_t)wall.tv_sec * VB_SECOND + (uint64_t)wall.tv_nsec -
           (vb_now() - own(cq)->current_timestamp);
}

static void read_tm_info(struct ibv_cq_ex *cq, struct ibv_wc_tm_info *info)
{
    bool has_matched = own(cq)->current.wc_flags & IBV_WC_TM_MATCH;

    *info = has_matched ? own(cq)->current_detail.tagged : (struct ibv_wc_tm_info){0};
}

struct ibv_cq_ex *create_cq_with(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr,
                                 const struct vb_cq_options *options)
{
    struct vb_cq *made;

    if (as_status(vb_unless_injected_on(context, "ibv_create_cq",
                                        vb_cq_create(context, attr, options, &made))))
        return NULL;

    struct ibv_cq_ex *cq = &made->ex;

    cq->start_poll = vb_cq_start_poll;
    cq->next_poll = vb_cq_next_poll;
    cq->end_poll = vb_cq_end_poll;
    cq->read_opcode = read_opcode;
    cq->read_vendor_err = read_vendor_err;
    cq->read_byte_len = read_byte_len;
    cq->read_imm_data = read_imm_data;
    cq->read_qp_num = read_qp_num;
    cq->read_src_qp = read_src_qp;
    cq->read_wc_flags = read_wc_flags;
    cq->read_slid = read_slid;
    cq->read_sl = read_sl;
    cq->read_dlid_path_bits = read_dlid_path_bits;
    cq->read_completion_ts = read_completion_ts;
    cq->read_completion_wallclock_ns = read_wallclock;
    cq->read_tm_info = read_tm_info;
    vb_observe_cq(cq);
    return cq;
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
    return create_cq_with(context, attr, &(struct vb_cq_options){0});
}

void offer_completion_queues(struct verbs_context *verbs)
{
    verbs->context.ops.poll_cq = vb_cq_poll;
    verbs->context.ops.req_notify_cq = req_notify_cq;
    verbs->create_cq_ex = create_cq_ex;
}
