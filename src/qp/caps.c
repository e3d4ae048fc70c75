#include "qp/caps.h"

#include <errno.h>

#define CALL "ibv_create_qp"
#define SGE_SIZE ((uint32_t)sizeof(struct ibv_sge))
#define PLAIN_MAX_INLINE 256

/* A ConnectX's queues, in bytes. A WQE is a whole number of basic blocks. */
#define BASIC_BLOCK 64
#define LARGEST_WQE 1024
#define LARGEST_SEND_QUEUE (32768 * BASIC_BLOCK)
#define INLINE_HEADER 4

#define RDMA_OPS                                                                                   \
    (IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ)
#define ATOMIC_OPS (IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD)
#define WINDOW_OPS (IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV)

static uint32_t power_of_two(uint32_t least)
{
    return least ? UINT32_C(1) << vb_log2_ceil(least) : 0;
}

/* No query gives this limit, so programs find it by trying. */
static int check_inline(uint32_t wanted, uint32_t limit)
{
    if (wanted <= limit)
        return 0;
    return vb_refuse_probe(
        EINVAL, CALL " was refused: max_inline_data is %u, and can be at most %u", wanted, limit);
}

static int grant_sends_in_slots(const struct ibv_qp_cap *wanted, struct ibv_qp_cap *cap)
{
    int error = vb_check_limit(CALL, "max_send_wr", wanted->max_send_wr, VB_MAX_QP_WR)
                    ?: check_inline(wanted->max_inline_data, PLAIN_MAX_INLINE);

    if (error)
        return error;
    cap->max_send_wr = power_of_two(wanted->max_send_wr);
    cap->max_send_sge = VB_MAX(wanted->max_send_sge, 1);
    /* Adapters let inline data use the room of the list, and programs lean on that. */
    cap->max_inline_data = (uint32_t)vb_round_up(
        VB_MAX(wanted->max_inline_data, cap->max_send_sge * SGE_SIZE), SGE_SIZE);
    return 0;
}

/* The bytes of a WQE before its list: those of the largest operation, and of its address. */
static uint32_t wqe_overhead(const struct vb_qp_type *type, const struct ibv_qp_init_attr_ex *attr)
{
    static const uint8_t address_sizes[VB_TRANSPORT_COUNT] = {
        [VB_UD] = 48, [VB_DCI] = 48, [VB_XRC_SEND] = 16};
    uint64_t operations = type->transport.is_datagram ? 0 : UINT64_MAX;
    uint32_t size = 16;

    if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
        operations = attr->send_ops_flags;
    if (operations & WINDOW_OPS)
        size = 192;
    else if (operations & ATOMIC_OPS)
        size = 48;
    else if (operations & RDMA_OPS)
        size = 32;
    return size + address_sizes[type->transport.transport];
}

/* So the depth that can be had falls as the list or the inline data grows. */
static int grant_sends_in_bytes(const struct ibv_qp_cap *wanted, uint32_t overhead,
                                struct ibv_qp_cap *cap)
{
    int error = check_inline(wanted->max_inline_data, LARGEST_WQE - overhead - INLINE_HEADER);

    if (error)
        return error;

    uint32_t body =
        VB_MAX(wanted->max_send_sge * SGE_SIZE, INLINE_HEADER + wanted->max_inline_data);
    uint32_t size = (uint32_t)vb_round_up(overhead + body, BASIC_BLOCK);

    if (wanted->max_send_wr > LARGEST_SEND_QUEUE / size)
        return vb_refuse(EINVAL,
                         CALL " was refused: max_send_wr is %u, and can be at most %u, since with "
                              "max_send_sge %u and max_inline_data %u each request takes %u of the "
                              "send queue's %u bytes",
                         wanted->max_send_wr, LARGEST_SEND_QUEUE / size, wanted->max_send_sge,
                         wanted->max_inline_data, size, LARGEST_SEND_QUEUE);
    cap->max_send_wr = power_of_two(wanted->max_send_wr * size) / size;
    cap->max_send_sge = wanted->max_send_sge;
    cap->max_inline_data = size - overhead - INLINE_HEADER;
    return 0;
}

static int grant_sends(const struct vb_qp_type *type, const struct ibv_qp_init_attr_ex *attr,
                       struct ibv_qp_cap *cap)
{
    const struct vb_personality *personality = vb_personality();
    int error =
        vb_check_limit(CALL, "max_send_sge", attr->cap.max_send_sge, personality->limits.sge);

    if (error)
        return error;
    return personality->sizes_queues_in_bytes
               ? grant_sends_in_bytes(&attr->cap, wqe_overhead(type, attr), cap)
               : grant_sends_in_slots(&attr->cap, cap);
}

static int grant_receives(const struct ibv_qp_cap *wanted, struct ibv_qp_cap *cap)
{
    const struct vb_personality *personality = vb_personality();
    int error =
        vb_check_limit(CALL, "max_recv_wr", wanted->max_recv_wr, VB_MAX_QP_WR)
            ?: vb_check_limit(CALL, "max_recv_sge", wanted->max_recv_sge, personality->limits.sge);

    if (error)
        return error;
    cap->max_recv_wr = power_of_two(wanted->max_recv_wr);
    cap->max_recv_sge = VB_MAX(wanted->max_recv_sge, 1);
    if (personality->sizes_queues_in_bytes && cap->max_recv_wr) {
        uint32_t shift = vb_log2_ceil(cap->max_recv_sge);

        cap->max_recv_wr = VB_MAX(cap->max_recv_wr, BASIC_BLOCK / SGE_SIZE >> shift);
        cap->max_recv_sge = VB_MIN(UINT32_C(1) << shift, personality->limits.sge);
    }
    return 0;
}

/* An Elastic Fabric Adapter counts a receive queue in SGEs. */
static int grant_for_efa(const struct ibv_qp_cap *wanted, struct ibv_qp_cap *granted)
{
    const struct vb_limits *limits = &vb_personality()->limits;
    uint32_t receive_sge = VB_MAX(wanted->max_recv_sge, 1);
    int error = vb_check_limit(CALL, "max_send_sge", wanted->max_send_sge, limits->sge);

    if (error || (error = vb_check_limit(CALL, "max_recv_sge", receive_sge, VB_EFA_RECEIVE_SGE)) ||
        (error = vb_check_limit(CALL, "max_send_wr", wanted->max_send_wr, limits->qp_wr)) ||
        (error = vb_check_limit(CALL, "max_recv_wr", wanted->max_recv_wr,
                                VB_EFA_RECEIVE_SGES / receive_sge)) ||
        (error = check_inline(wanted->max_inline_data, VB_EFA_INLINE)))
        return error;
    *granted = (struct ibv_qp_cap){
        .max_send_wr = power_of_two(VB_MAX(wanted->max_send_wr, VB_EFA_LEAST_SEND_WR)),
        .max_recv_wr = power_of_two(wanted->max_recv_wr),
        .max_send_sge = VB_MAX(wanted->max_send_sge, 1),
        .max_recv_sge = receive_sge,
        .max_inline_data = wanted->max_inline_data,
    };
    return 0;
}

int vb_caps_grant(const struct vb_qp_type *type, const struct ibv_qp_init_attr_ex *attr,
                  struct ibv_qp_cap *granted)
{
    if (vb_personality()->has_srd)
        return grant_for_efa(&attr->cap, granted);

    struct ibv_qp_cap cap = {0};
    int error = grant_sends(type, attr, &cap);

    if (!type->has_send_queue)
        cap.max_send_wr = 0;
    if (!error && type->has_receives && !attr->srq)
        error = grant_receives(&attr->cap, &cap);
    if (!error)
        *granted = cap;
    return error;
}

uint32_t vb_caps_count_blocks(const struct vb_qp_type *type, const struct ibv_qp_init_attr_ex *attr,
                              const struct ibv_qp_cap *granted)
{
    uint32_t size = wqe_overhead(type, attr) + INLINE_HEADER + granted->max_inline_data;

    return power_of_two(granted->max_send_wr * size) / BASIC_BLOCK;
}
