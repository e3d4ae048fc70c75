/* What an SRD queue pair asks of those who send to it. */
#include "adapter/address_numbers.h"
#include "qp/types/srd/internal.h"

struct client {
    struct vb_client common;
    struct vb_srd_hello hello;
};

void vb_srd_prepare_clients(struct vb_clients *clients)
{
    clients->size = sizeof(struct client);
}

void vb_srd_hear(struct vb_qpc *qpc, const struct vb_arrival *arrival)
{
    struct vb_client *client =
        vb_clients_hear(&vb_srd_of(qpc)->clients, qpc, arrival, sizeof(struct vb_srd_hello));

    if (client)
        memcpy(&vb_container_of(client, struct client, common)->hello, arrival->payload,
               sizeof(struct vb_srd_hello));
}

struct vb_responder *vb_srd_find_responder(struct vb_qpc *qpc, const struct vb_arrival *request,
                                           char why[VB_SENTENCE_MAX])
{
    return vb_clients_find(&vb_srd_of(qpc)->clients, qpc, request, why);
}

void vb_srd_resume(struct vb_qpc *qpc)
{
    vb_clients_resume(&vb_srd_of(qpc)->clients);
}

enum vb_syndrome vb_srd_admit(struct vb_job *job, bool is_first_piece)
{
    struct vb_executor *executor = job->executor;
    const struct vb_qpc *qpc = executor->qpc;
    const struct vb_srd_hello *hello =
        &vb_container_of(vb_client_of(executor), struct client, common)->hello;
    bool is_unsolicited = vb_srd_of(qpc)->takes_unsolicited_writes;

    if (hello->qkey != qpc->attr.qkey)
        return vb_job_refuse(job, VB_NAK_NO_SUCH_QP, "it has qkey %#x, and QP %#x has qkey %#x",
                             hello->qkey, qpc->number, qpc->attr.qkey);
    vb_executor_name_sender(executor, &hello->sender, &executor->common);
    if (vb_opcode_is_in(VB_DATAGRAM_OPCODES, job->opcode))
        return VB_ACK;
    executor->receive.detail.is_unsolicited = false;
    if (executor->common.slid == VB_NO_AHN)
        return vb_job_refuse(job, VB_NAK_UNKNOWN_PEER,
                             "the PD of QP %#x has no address handle for GID %s, and serves RDMA "
                             "only to those that it has one for",
                             qpc->number, vb_gid_text(&hello->sender));
    if (job->opcode == IBV_WR_RDMA_WRITE_WITH_IMM &&
        !!hello->takes_unsolicited_writes != is_unsolicited)
        return vb_job_refuse(
            job, VB_NAK_INVALID_REQUEST,
            "QP %#x has EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV, and QP %#x does not",
            is_unsolicited ? qpc->number : job->source, is_unsolicited ? job->source : qpc->number);
    return VB_ACK;
}

/* Only WRITEs and READs go direct, and only from the ports that its PD has handles for. */
bool vb_srd_offer(const struct vb_qp *qp, enum vb_closure closure, struct vb_terms *terms)
{
    terms->access_key = qp->qpc.attr.qkey;
    terms->strangers = UINT32_MAX;
    for (uint32_t slot = 0; slot < vb_port_count(); slot++) {
        union ibv_gid gid = vb_port_gid_value(vb_port_at(slot), 0);

        if (vb_ahn_find(qp->qpc.domain, &gid) != VB_NO_AHN)
            terms->strangers &= ~(UINT32_C(1) << slot);
    }
    return closure != VB_ALL_CLOSED;
}
