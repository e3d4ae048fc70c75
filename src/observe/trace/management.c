/* Records the connection manager's messages, as management datagrams. */
#include "cm/id.h"
#include "observe/trace/trace.h"
#include "packet/mad.h"

void vb_trace_cm(const struct vb_link *link, bool is_sent, const struct vb_cm_id *id,
                 const struct vb_cm_header *header, const struct vb_cm_body *body)
{
    uint8_t bytes[VB_MAD_SIZE];
    struct vb_host ends[2] = {vb_host_own(), vb_link_host(link)};

    if ((id ? id->qp_type : body->qp_type) == IBV_QPT_UD ||
        (!is_sent && vb_trace_is_shared_with(link)))
        return;
    if (id || header->kind == VB_CM_REQUEST) {
        ends[0] = vb_gid_address(id ? &id->local.ip : &body->destination.ip);
        ends[1] = vb_gid_address(id ? &id->remote.ip : &body->source.ip);
    }

    bool is_answer = header->kind == VB_CM_REPLY || header->kind == VB_CM_REJECT ||
                     header->kind == VB_CM_DISCONNECT_REPLY || header->kind == VB_CM_RECEIPT;
    struct vb_mad mad = {*header, *body, is_answer ? header->to : header->from};

    if (id)
        mad.receiving_qp = is_sent ? id->terms.remote_qp_number : id->terms.qp_number;

    struct vb_packet packet = vb_mad_write(&mad, bytes);

    packet.envelope = (struct vb_envelope){ends[!is_sent], ends[is_sent],
                                           .source_port = vb_source_port_of(VB_MANAGEMENT_QP)};
    vb_trace_lock();
    vb_trace_add(&packet);
    vb_trace_unlock();
}
