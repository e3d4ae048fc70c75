/* Choosing the wire to another connection manager, and calling it. */
#include "cm/links.h"
#include "cm/roce.h"
#include "wire/roce/roce.h"

int vb_cm_wire_start(void)
{
    return vb_cm_links_start() ?: vb_roce_start();
}

/* The messages go the way that the queue pairs' traffic will. */
int vb_cm_wire_dial(const struct vb_ends *ends, const struct vb_cm_service *service,
                    struct vb_cm_remote **remote, char why[VB_SENTENCE_MAX])
{
    bool is_by_roce = service->qp_type != IBV_QPT_XRC_SEND && vb_host_is_roce_peer(&ends->remote) &&
                      !vb_host_is_local(&ends->remote);

    return is_by_roce ? vb_cm_roce_dial(ends, service->address.scope, remote, why)
                      : vb_cm_links_dial(ends, service, remote, why);
}

void vb_cm_wire_send(struct vb_cm_remote *remote, const struct vb_cm_id *id,
                     const struct vb_cm_header *header, const struct vb_cm_body *body)
{
    remote->wire->send(remote, id, header, body);
}

struct vb_cm_remote *vb_cm_remote_get(struct vb_cm_remote *remote)
{
    remote->wire->get(remote);
    return remote;
}

void vb_cm_remote_put(struct vb_cm_remote *remote)
{
    remote->wire->put(remote);
}

const char *vb_cm_remote_name(const struct vb_cm_remote *remote)
{
    return remote->wire->name(remote);
}

const char *vb_cm_remote_loss(const struct vb_cm_remote *remote)
{
    return remote->wire->loss(remote);
}
