#include "execute/qpc.h"

#include <inttypes.h>
#include <stdio.h>

void vb_qpc_note_cause(struct vb_qpc *qpc, const char *cause)
{
    snprintf(qpc->flush.cause, sizeof(qpc->flush.cause), "%s", cause);
    qpc->flush.was_asked_for = false;
}

void vb_qpc_explain_flush(struct vb_qpc *qpc, uint64_t wr_id)
{
    char sentence[VB_SENTENCE_MAX];

    if (qpc->flush.is_explained)
        return;
    qpc->flush.is_explained = true;
    vb_because(sentence,
               "QP %#x: its work requests are being flushed, from wr_id %" PRIu64 " on, since %s",
               qpc->number, wr_id, qpc->flush.cause);
    if (qpc->flush.was_asked_for)
        vb_verbose("%s", sentence);
    else
        vb_explain("%s", sentence);
}

void vb_qpc_describe_outage(const struct vb_qpc *qpc, char why[VB_SENTENCE_MAX])
{
    char cause[VB_SENTENCE_MAX];

    if (qpc->gid && !vb_port_is_down(qpc->port))
        vb_gid_describe_loss(qpc->gid, why);
    else
        vb_because(why, "the port is down%s", vb_port_describe_outage(qpc->port, cause));
}
