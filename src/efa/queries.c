/* What the device and its objects say about themselves. */
#include <inttypes.h>

#include "adapter/address_numbers.h"
#include "efa/front.h"
#include "qp/ah.h"

/* The caller's structure may be older and shorter than ours, or newer and longer. */
static void give(void *to, size_t room, const void *from, size_t size)
{
    memset(to, 0, room);
    memcpy(to, from, VB_MIN(room, size));
}

int efadv_query_device(struct ibv_context *context, struct efadv_device_attr *attr, uint32_t size)
{
    const char *call = "efadv_query_device";

    /* Programs make this call to learn whose device they have. */
    if (!vb_personality()->has_srd)
        return as_status(vb_refuse_probe(EOPNOTSUPP, "%s needs --device efa", call));

    int error = check_call(call, size, END_OF(struct efadv_device_attr, inline_buf_size_ex));
    struct efadv_device_attr answer = {
        .max_sq_wr = vb_personality()->limits.qp_wr,
        .max_rq_wr = VB_EFA_RECEIVE_SGES,
        .max_sq_sge = (uint16_t)vb_personality()->limits.sge,
        .max_rq_sge = VB_EFA_RECEIVE_SGE,
        .inline_buf_size = VB_EFA_INLINE,
        .inline_buf_size_ex = VB_EFA_INLINE,
        .device_caps = EFADV_DEVICE_ATTR_CAPS_RDMA_READ | EFADV_DEVICE_ATTR_CAPS_RNR_RETRY |
                       EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID | EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE |
                       EFADV_DEVICE_ATTR_CAPS_UNSOLICITED_WRITE_RECV,
        .max_rdma_size = VB_EFA_RDMA_SIZE,
    };

    if (!error)
        give(attr, size, &answer, sizeof(answer));
    return as_status(error);
}

int efadv_query_ah(struct ibv_ah *ah, struct efadv_ah_attr *attr, uint32_t size)
{
    int error = check_call("efadv_query_ah", size, END_OF(struct efadv_ah_attr, ahn));

    if (error)
        return as_status(error);

    const struct vb_ah *own = vb_ah_of(ah);
    struct efadv_ah_attr answer = {.ahn = vb_ahn_find(own->domain, &own->attr.grh.dgid)};

    give(attr, size, &answer, sizeof(answer));
    return 0;
}

/* The device reaches no memory through an interconnect that has an id. */
int efadv_query_mr(struct ibv_mr *mr, struct efadv_mr_attr *attr, uint32_t size)
{
    int error = check_call("efadv_query_mr", size, sizeof(*attr));

    if (!error)
        memset(attr, 0, size);
    return as_status(error);
}

static int check_mask(const char *call, uint64_t comp_mask)
{
    return comp_mask ? vb_refuse(EINVAL, "%s was refused: comp_mask is %#" PRIx64 ", and must be 0",
                                 call, comp_mask)
                     : 0;
}

int efadv_get_max_sq_depth(struct ibv_context *context, struct efadv_sq_depth_attr *attr,
                           uint32_t size)
{
    const char *call = "efadv_get_max_sq_depth";
    const struct vb_limits *limits = &vb_personality()->limits;
    int error = check_call(call, size, sizeof(*attr));

    if (error || (error = check_mask(call, attr->comp_mask)) ||
        (error = vb_check_limit(call, "max_send_sge", attr->max_send_sge, limits->sge)) ||
        (error = vb_check_limit(call, "max_rdma_sge", attr->max_rdma_sge, VB_EFA_RDMA_SGE)) ||
        (error = vb_check_limit(call, "max_inline_data", attr->max_inline_data, VB_EFA_INLINE)))
        return -as_status(error);
    return (int)deepest_send_queue(attr->flags & EFADV_SQ_DEPTH_ATTR_INLINE_WRITE);
}

int efadv_get_max_rq_depth(struct ibv_context *context, struct efadv_rq_depth_attr *attr,
                           uint32_t size)
{
    const char *call = "efadv_get_max_rq_depth";
    int error = check_call(call, size, END_OF(struct efadv_rq_depth_attr, max_recv_sge));

    if (error || (error = check_mask(call, attr->comp_mask)) ||
        (error = vb_check_limit(call, "max_recv_sge", attr->max_recv_sge, VB_EFA_RECEIVE_SGE)))
        return -as_status(error);
    return (int)(VB_EFA_RECEIVE_SGES / VB_MAX(attr->max_recv_sge, 1));
}
