#include "support/builders.h"

#include "support/end.h"

static void build_operation(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
    switch (wr->opcode) {
    case IBV_WR_SEND:
        ibv_wr_send(qp);
        break;
    case IBV_WR_SEND_WITH_IMM:
        ibv_wr_send_imm(qp, wr->imm_data);
        break;
    case IBV_WR_SEND_WITH_INV:
        ibv_wr_send_inv(qp, wr->invalidate_rkey);
        break;
    case IBV_WR_RDMA_WRITE:
        ibv_wr_rdma_write(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
        break;
    case IBV_WR_RDMA_WRITE_WITH_IMM:
        ibv_wr_rdma_write_imm(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr, wr->imm_data);
        break;
    case IBV_WR_RDMA_READ:
        ibv_wr_rdma_read(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
        break;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
        ibv_wr_atomic_cmp_swp(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
                              wr->wr.atomic.compare_add, wr->wr.atomic.swap);
        break;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
        ibv_wr_atomic_fetch_add(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
                                wr->wr.atomic.compare_add);
        break;
    case IBV_WR_BIND_MW:
        ibv_wr_bind_mw(qp, wr->bind_mw.mw, wr->bind_mw.rkey, &wr->bind_mw.bind_info);
        break;
    case IBV_WR_LOCAL_INV:
        ibv_wr_local_inv(qp, wr->invalidate_rkey);
        break;
    default:
        fail_case("there is no builder for opcode %d", wr->opcode);
    }
}

static void set_inline_data(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
    struct ibv_data_buf pieces[MAX_SGES];

    for (int i = 0; i < wr->num_sge; i++)
        pieces[i] = (struct ibv_data_buf){(void *)wr->sg_list[i].addr, wr->sg_list[i].length};
    if (wr->num_sge == 1)
        ibv_wr_set_inline_data(qp, pieces[0].addr, pieces[0].length);
    else
        ibv_wr_set_inline_data_list(qp, (size_t)wr->num_sge, pieces);
}

void build_request(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
    qp->wr_id = wr->wr_id;
    qp->wr_flags = wr->send_flags & ~(unsigned)IBV_SEND_INLINE;
    build_operation(qp, wr);
    if (wr->opcode == IBV_WR_BIND_MW || wr->opcode == IBV_WR_LOCAL_INV)
        return;
    if (qp->qp_base.qp_type == IBV_QPT_UD)
        ibv_wr_set_ud_addr(qp, wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
    if (qp->qp_base.qp_type == IBV_QPT_XRC_SEND)
        ibv_wr_set_xrc_srqn(qp, wr->qp_type.xrc.remote_srqn);
    if (wr->send_flags & IBV_SEND_INLINE)
        set_inline_data(qp, wr);
    else if (wr->num_sge == 1)
        ibv_wr_set_sge(qp, wr->sg_list->lkey, wr->sg_list->addr, wr->sg_list->length);
    else
        ibv_wr_set_sge_list(qp, (size_t)wr->num_sge, wr->sg_list);
}

int post_by_builders(struct ibv_qp *qp, const struct ibv_send_wr *wr)
{
    struct ibv_qp_ex *extended = ibv_qp_to_qp_ex(qp);

    check(extended);
    ibv_wr_start(extended);
    build_request(extended, wr);
    return ibv_wr_complete(extended);
}
