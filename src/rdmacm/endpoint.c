/* Endpoints: synchronous ids that are set up in one call. */
#include "rdmacm/front.h"

#define RESOLVE_TIMEOUT_MS 2000

static int set_up_passive(struct rdma_cm_id *id, const struct rdma_addrinfo *info,
                          struct ibv_pd *pd, const struct ibv_qp_init_attr *attr)
{
    struct vb_front_id *endpoint = vb_front_id(id);

    if (rdma_bind_addr(id, info->ai_src_addr) != 0)
        return vb_front_errno();
    if (pd)
        id->pd = pd;
    if (attr) {
        endpoint->has_qp_template = true;
        endpoint->qp_template = *attr;
        endpoint->qp_template.qp_type = id->qp_type;
    }
    return 0;
}

static int find_route(struct rdma_cm_id *id, const struct rdma_addrinfo *info)
{
    if (info->ai_route_len == 0)
        return rdma_resolve_route(id, RESOLVE_TIMEOUT_MS) == 0 ? 0 : vb_front_errno();
    return vb_front_complete(id, vb_cm_set_option(vb_front_id(id)->core, RDMA_OPTION_IB,
                                                  RDMA_OPTION_IB_PATH, info->ai_route,
                                                  info->ai_route_len));
}

static int set_up_active(struct rdma_cm_id *id, const struct rdma_addrinfo *info, struct ibv_pd *pd,
                         struct ibv_qp_init_attr *attr)
{
    if (info->ai_connect_len > 0)
        return vb_refuse(EOPNOTSUPP,
                         "rdma_create_ep was refused: ai_connect has %zu bytes, and is for AF_IB, "
                         "which is not supported",
                         info->ai_connect_len);
    if (rdma_resolve_addr(id, info->ai_src_len ? info->ai_src_addr : NULL, info->ai_dst_addr,
                          RESOLVE_TIMEOUT_MS) != 0)
        return vb_front_errno();

    int error = find_route(id, info);

    if (error || !attr)
        return error;
    attr->qp_type = id->qp_type;
    return rdma_create_qp(id, pd, attr) == 0 ? 0 : vb_front_errno();
}

/* An address that was made by hand may leave the type to follow from the port space. */
static enum ibv_qp_type qp_type_of(const struct rdma_addrinfo *info)
{
    if (info->ai_qp_type)
        return info->ai_qp_type;
    return info->ai_port_space == RDMA_PS_UDP ? IBV_QPT_UD : IBV_QPT_RC;
}

int rdma_create_ep(struct rdma_cm_id **id, struct rdma_addrinfo *res, struct ibv_pd *pd,
                   struct ibv_qp_init_attr *qp_init_attr)
{
    struct rdma_cm_id *endpoint;

    if (!id || !res)
        return rdma_seterrno(
            vb_refuse(EINVAL, "rdma_create_ep was refused: %s is NULL", id ? "res" : "id"));

    int error =
        vb_unless_injected("rdma_create_ep", vb_front_create_id(NULL, NULL, res->ai_port_space,
                                                                qp_type_of(res), &endpoint));

    if (error)
        return rdma_seterrno(error);
    error = res->ai_flags & RAI_PASSIVE ? set_up_passive(endpoint, res, pd, qp_init_attr)
                                        : set_up_active(endpoint, res, pd, qp_init_attr);
    if (error)
        rdma_destroy_ep(endpoint);
    else
        *id = endpoint;
    return rdma_seterrno(error);
}

void rdma_destroy_ep(struct rdma_cm_id *id)
{
    if (id->qp)
        rdma_destroy_qp(id);
    if (id->srq)
        rdma_destroy_srq(id);
    rdma_destroy_id(id);
}

static int get_request(struct vb_front_id *listener, struct rdma_cm_id **result)
{
    struct rdma_cm_id *listen = &listener->visible;

    if (!listener->synchronous)
        return vb_refuse(EINVAL, "rdma_get_request was refused: the id has an event channel, so "
                                 "its requests come from rdma_get_cm_event");

    int error = vb_front_complete(listen, vb_cm_check_listening(listener->core));

    if (error)
        return error;
    if (listen->event->event != RDMA_CM_EVENT_CONNECT_REQUEST)
        return vb_refuse(EINVAL, "rdma_get_request failed: the listener's next event was %s",
                         rdma_event_str(listen->event->event));

    struct rdma_cm_id *id = listen->event->id;
    struct ibv_qp_init_attr attr = listener->qp_template;

    id->event = listen->event;
    listen->event = NULL;
    if (listener->has_qp_template && rdma_create_qp(id, listen->pd, &attr) != 0) {
        error = vb_front_errno();
        rdma_destroy_id(id);
        return error;
    }
    *result = id;
    return 0;
}

int rdma_get_request(struct rdma_cm_id *listen, struct rdma_cm_id **id)
{
    return rdma_seterrno(
        vb_unless_injected("rdma_get_request", get_request(vb_front_id(listen), id)));
}
