#include "support/xrc.h"

#include <fcntl.h>

#include "support/support.h"

int close_domain(void *xrcd)
{
    return ibv_close_xrcd(xrcd);
}

struct ibv_xrcd *try_domain(struct ibv_context *context, int file, int flags)
{
    struct ibv_xrcd_init_attr init = {
        .comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
        .fd = file,
        .oflags = flags,
    };

    require_feature(query_device(context).device_cap_flags & IBV_DEVICE_XRC, "XRC");
    return ibv_open_xrcd(context, &init);
}

struct ibv_xrcd *open_domain(struct end *end, int file)
{
    end_open_device(end);
    return keep(try_domain(end->context, file, O_CREAT), close_domain);
}

void give_srq(struct end *end, struct ibv_xrcd *xrcd)
{
    struct ibv_srq_init_attr_ex init = {
        .attr = {.max_wr = 8, .max_sge = 1},
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
                     IBV_SRQ_INIT_ATTR_CQ,
        .srq_type = IBV_SRQT_XRC,
        .pd = end->pd,
        .xrcd = xrcd,
        .cq = end->cq,
    };

    end->init.srq = keep_srq(ibv_create_srq_ex(end->context, &init));
    check_equal(ibv_get_srq_num(end->init.srq, &end->card.srq_num), 0);
    end->buffer = allocate_pages(end->size);
    end->mr = register_memory(end->pd, end->buffer, end->size, FULL_ACCESS);
    end_offer(end, end->mr);
}

struct ibv_xrcd *connect_xrc_pair(int file)
{
    struct ibv_qp_init_attr_ex init = {
        .qp_type = IBV_QPT_XRC_RECV,
        .comp_mask = IBV_QP_INIT_ATTR_XRCD,
    };

    initiator->init.qp_type = IBV_QPT_XRC_SEND;
    initiator->init.cap.max_recv_wr = initiator->init.cap.max_recv_sge = 0;
    target->init.qp_type = IBV_QPT_XRC_RECV;
    start_pair();
    on (target) {
        init.xrcd = open_domain(target, file);
        give_srq(target, init.xrcd);
        target->qp = keep_qp(ibv_create_qp_ex(target->context, &init));
    }
    connect_pair();
    return init.xrcd;
}
