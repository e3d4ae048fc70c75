#include "execute/datagram.h"

#include <inttypes.h>

#include "adapter/observer.h"
#include "packet/grh.h"

static bool is_welcome(const struct vb_qpc *qpc, const struct vb_datagram *datagram, char *why)
{
    if (!vb_qpc_responds(qpc))
        return vb_because(why, "the QP is in %s", vb_state_name(qpc->state));
    if (datagram->qkey == qpc->attr.qkey)
        return true;
    vb_port_at(qpc->port->slot)->qkey_violations++;
    return vb_because(why, "it has qkey %#x, and the QP has qkey %#x", datagram->qkey,
                      qpc->attr.qkey);
}

static bool find_room(struct vb_executor *executor, uint32_t length, char *why)
{
    if (!vb_executor_find_receive(executor, executor->srq))
        return vb_because(why, "no receive is posted");

    const struct vb_recv_wqe *wqe = &executor->receive.wqe;
    uint64_t room = vb_sges_length(vb_receive_sges(wqe));

    return room >= VB_GRH_SIZE + length ||
           vb_because(why,
                      "its %u bytes and the 40-byte header need %u, and the receive (wr_id %" PRIu64
                      ") has room for %" PRIu64,
                      length, VB_GRH_SIZE + length, wqe->wr_id, room);
}

static void complete(struct vb_executor *executor, const struct vb_datagram *datagram)
{
    struct ibv_wc common = {
        .opcode = IBV_WC_RECV,
        .qp_num = executor->qpc->number,
        .src_qp = datagram->source,
        .wc_flags = datagram->has_grh ? IBV_WC_GRH : 0,
        .slid = datagram->slid,
        .sl = datagram->has_grh && vb_personality()->is_roce ? vb_roce_packet_type(datagram->bytes)
                                                             : datagram->sl,
    };
    struct vb_cqe cqe = {VB_GRH_SIZE + datagram->length,
                         (datagram->has_immediate ? VB_CQE_IMMEDIATE : 0) |
                             (datagram->is_solicited ? VB_CQE_SOLICITED : 0),
                         datagram->immediate};

    if (datagram->has_grh && vb_personality()->numbers_addresses) {
        union ibv_gid sender;

        memcpy(&sender, datagram->bytes + offsetof(struct ibv_grh, sgid), sizeof(sender));
        vb_executor_name_sender(executor, &sender, &common);
    }
    vb_executor_take_receive(executor);
    vb_executor_complete_receive(executor, &common, &cqe);
}

void vb_datagram_deliver(struct vb_executor *executor, const struct vb_datagram *datagram)
{
    const struct vb_claimed_receive *receive = &executor->receive;
    uint32_t skipped = datagram->has_grh ? 0 : VB_GRH_SIZE;
    struct vb_piece piece = {VB_GRH_SIZE + datagram->length, skipped,
                             VB_GRH_SIZE + datagram->length - skipped};
    char why[VB_SENTENCE_MAX];
    enum ibv_wc_status status;

    if (!is_welcome(executor->qpc, datagram, why) || !find_room(executor, datagram->length, why))
        vb_qpc_explain(executor->qpc, "a datagram from QP %#x was dropped: %s", datagram->source,
                       why);
    else if ((status = vb_ask_observers(receive_found, executor)))
        vb_executor_fail_receive(executor, status, VB_INJECTED);
    else if (vb_ask_observers(receive_filling, executor, &piece, why) ||
             !vb_sges_store(vb_receive_sges(&receive->wqe), receive->domain, piece, datagram->bytes,
                            why))
        vb_executor_fail_receive(executor, IBV_WC_LOC_PROT_ERR, why);
    else
        complete(executor, datagram);
}
