/* Listening for connections. */
#include <stdlib.h>

#include "rpma/objects.h"

static void release(struct rpma_ep *ep)
{
    if (ep->events)
        rdma_destroy_event_channel(ep->events);
    free(ep);
}

static int listen_at(struct rpma_ep *ep, const char *host, const char *port)
{
    ep->events = attempt_new(rdma_create_event_channel());
    if (!ep->events)
        return provider_failed("rdma_create_event_channel", -1);

    int result = vb_rpma_bind(ep->events, host, port, &ep->id);

    if (!result && attempt(rdma_listen(ep->id, 0))) {
        result = provider_failed("rdma_listen", -1);
        vb_rpma_id_destroy(ep->id);
    }
    return result;
}

int rpma_ep_listen(struct rpma_peer *peer, const char *addr, const char *port,
                   struct rpma_ep **ep_ptr)
{
    if (is_missing(peer) || is_missing(addr) || is_missing(port) || is_missing(ep_ptr))
        return RPMA_E_INVAL;

    struct rpma_ep *ep = attempt_new(calloc(1, sizeof(*ep)));

    if (!ep)
        return out_of_memory();

    int result = listen_at(ep, addr, port);

    if (result) {
        release(ep);
        return result;
    }
    log_at(NOTICE, "listening at \"%s\", port \"%s\"", addr, port);
    ep->peer = peer;
    *ep_ptr = ep;
    return 0;
}

int rpma_ep_shutdown(struct rpma_ep **ep_ptr)
{
    if (is_missing(ep_ptr))
        return RPMA_E_INVAL;
    if (!*ep_ptr)
        return 0;
    if (attempt(rdma_destroy_id((*ep_ptr)->id)))
        return provider_failed("rdma_destroy_id", -1);
    release(*ep_ptr);
    *ep_ptr = NULL;
    return 0;
}

int rpma_ep_get_fd(const struct rpma_ep *ep, int *fd)
{
    if (is_missing(ep) || is_missing(fd))
        return RPMA_E_INVAL;
    *fd = ep->events->fd;
    return 0;
}

int rpma_ep_next_conn_req(struct rpma_ep *ep, const struct rpma_conn_cfg *cfg,
                          struct rpma_conn_req **req_ptr)
{
    struct rdma_cm_event *event;

    if (is_missing(ep) || is_missing(req_ptr))
        return RPMA_E_INVAL;

    int result = vb_rpma_event_take(ep->events, &event);

    if (result)
        return result;
    if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
        return vb_rpma_request_from_event(ep->peer, event, cfg, req_ptr);
    result = refuse("%s came instead of a request", rdma_event_str(event->event));
    rdma_ack_cm_event(event);
    return result;
}
