/* What a requester that has done the work itself still has to tell the responder's process. */
#include "wire/direct/direct.h"
#include "wire/path.h"
#include "wire/responder.h"

enum kind {
    CONTACT,    /* it has begun */
    COMPLETION, /* it has added one to a CQ that was armed */
};

struct notice {
    uint32_t kind;
    uint32_t target;
    uint32_t source;
    uint32_t arming;
    char unused[VB_HEADER_SIZE - 16];
};

static void tell_peer(const struct vb_requester *requester, enum kind kind, uint32_t arming)
{
    struct notice notice = {kind, requester->peer.qp_number, requester->qpc->number, arming};

    vb_link_send(requester->path->link, VB_SERVICE_DIRECT, &notice, NULL, 0);
}

void vb_direct_greet(const struct vb_requester *requester)
{
    tell_peer(requester, CONTACT, 0);
}

void vb_direct_notify(struct vb_direct *direct, const struct vb_requester *requester,
                      uint32_t send_flags, uint32_t arming)
{
    if (!(arming & vb_armings_answered(send_flags & IBV_SEND_SOLICITED)) ||
        arming == direct->noticed)
        return;
    direct->noticed = arming;
    tell_peer(requester, COMPLETION, arming);
}

static void hear(struct vb_link *link, const void *header, const void *payload, uint32_t length)
{
    const struct notice *notice = header;
    const struct vb_endpoint *endpoint = vb_directory_find(notice->target);
    struct vb_responder *responder = endpoint ? endpoint->responder : NULL;

    if (!responder || !responder->executor.cq || vb_link_is_far(link))
        return;

    struct vb_qpc *qpc = responder->executor.qpc;

    vb_lock(&qpc->lock);
    if (notice->kind == COMPLETION)
        vb_cq_notice(responder->executor.cq, notice->arming);
    else if (notice->source == responder->peer && vb_qpc_responds(qpc))
        vb_responder_note_contact(responder);
    vb_unlock(&qpc->lock);
}

static void keep_nothing(struct vb_link *link)
{
}

void vb_direct_serve(void)
{
    static const struct vb_service service = {.receive = hear, .lose = keep_nothing};

    vb_link_serve(VB_SERVICE_DIRECT, &service);
}
