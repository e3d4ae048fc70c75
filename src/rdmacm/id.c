/* Making, addressing, moving and destroying ids. */
#include <stdlib.h>

#include "rdmacm/front.h"

static void free_id(struct vb_front_id *id)
{
    if (id->synchronous)
        vb_cm_channel_close(id->visible.channel);
    vb_front_forget_groups(id);
    rdma_freeaddrinfo(atomic_load(&id->resolved));
    free(id);
}

static int allocate_id(struct rdma_cm_id visible, struct vb_front_id **result)
{
    int error = vb_front_prepare();

    if (error)
        return error;

    struct vb_front_id *id = malloc(sizeof(*id));

    if (!id)
        return vb_refuse(ENOMEM, "there is no memory for a connection manager id");
    *id = (struct vb_front_id){
        .visible = visible,
        .synchronous = !visible.channel,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .join_acknowledged = PTHREAD_COND_INITIALIZER,
    };
    error = id->synchronous ? vb_front_open_channel(&id->visible.channel) : 0;
    if (error)
        free(id);
    else
        *result = id;
    return error;
}

int vb_front_create_id(struct rdma_event_channel *channel, void *context,
                       enum rdma_port_space space, enum ibv_qp_type qp_type,
                       struct rdma_cm_id **result)
{
    struct rdma_cm_id visible = {
        .channel = channel, .context = context, .ps = space, .qp_type = qp_type};
    struct vb_front_id *id;

    if (!result)
        return vb_refuse(EINVAL, "an id cannot be made: the place for it is NULL");

    int error = allocate_id(visible, &id);

    if (error)
        return error;
    error = vb_cm_id_create(id->visible.channel, space, qp_type, id, &id->core);
    if (error)
        free_id(id);
    else
        *result = &id->visible;
    return error;
}

int vb_front_adopt_request(struct vb_front_id *listener, struct vb_cm_id *request,
                           struct rdma_cm_id **result)
{
    struct rdma_cm_id visible = {
        .channel = listener->synchronous ? NULL : listener->visible.channel,
        .context = listener->visible.context,
        .ps = listener->visible.ps,
        .qp_type = listener->visible.qp_type,
    };
    struct vb_front_id *id;
    int error = allocate_id(visible, &id);

    if (error) {
        vb_cm_id_destroy(request);
        return error;
    }
    id->core = request;
    vb_cm_id_adopt(request, id->visible.channel, id);
    error = vb_front_publish(id);
    if (error) {
        vb_cm_id_destroy(request);
        free_id(id);
        return error;
    }
    *result = &id->visible;
    return 0;
}

int vb_front_publish(struct vb_front_id *id)
{
    struct rdma_cm_id *visible = &id->visible;
    struct vb_cm_description description;

    vb_cm_describe(id->core, &description);
    visible->route.addr = description.addresses;
    if (description.port && !visible->verbs) {
        int error = vb_front_device(description.port->device->index, &id->device);

        if (error)
            return error;
        visible->verbs = id->device->context;
        visible->pd = id->device->pd;
        visible->port_num = description.port->number;
    }
    if (description.has_path) {
        id->path = description.path;
        visible->route.path_rec = &id->path;
        visible->route.num_paths = 1;
    }
    return 0;
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
                   enum rdma_port_space ps)
{
    enum ibv_qp_type qp_type = ps == RDMA_PS_UDP ? IBV_QPT_UD : IBV_QPT_RC;

    return rdma_seterrno(vb_unless_injected("rdma_create_id",
                                            vb_front_create_id(channel, context, ps, qp_type, id)));
}

/* Never looks at id->qp: programs destroy the queue pair with ibv_destroy_qp and leave it there. */
int rdma_destroy_id(struct rdma_cm_id *id)
{
    int error = vb_inject("rdma_destroy_id");

    if (error)
        return rdma_seterrno(error);
    vb_front_release_event(id);
    vb_cm_id_destroy(vb_front_id(id)->core);
    free_id(vb_front_id(id));
    return 0;
}

static int migrate(struct vb_front_id *id, struct rdma_event_channel *channel)
{
    bool synchronous = !channel;

    if (synchronous && id->synchronous)
        return vb_refuse(EINVAL, "rdma_migrate_id was refused: the id is synchronous already");

    int error = synchronous ? vb_front_open_channel(&channel) : 0;

    if (error)
        return error;
    if (id->synchronous)
        vb_front_release_event(&id->visible);
    error = vb_cm_id_leave_channel(id->core, channel);
    if (error) {
        if (synchronous)
            vb_cm_channel_close(channel);
        return error;
    }

    /* No event of the id is out or can be taken now, so nothing reads these as they change. */
    struct rdma_event_channel *own_channel = id->synchronous ? id->visible.channel : NULL;

    id->visible.channel = channel;
    id->synchronous = synchronous;
    vb_cm_id_enter_channel(id->core, channel);
    if (own_channel && own_channel != channel)
        vb_cm_channel_close(own_channel);
    return 0;
}

int rdma_migrate_id(struct rdma_cm_id *id, struct rdma_event_channel *channel)
{
    return rdma_seterrno(vb_unless_injected("rdma_migrate_id", migrate(vb_front_id(id), channel)));
}

int rdma_set_option(struct rdma_cm_id *id, int level, int optname, void *optval, size_t optlen)
{
    return rdma_seterrno(
        vb_unless_injected("rdma_set_option", vb_cm_set_option(vb_front_id(id)->core, level,
                                                               optname, optval, optlen)));
}

int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *addr)
{
    struct vb_cm_address address;
    int error = vb_unless_injected("rdma_bind_addr",
                                   vb_cm_address_import("rdma_bind_addr", addr, &address));

    if (!error)
        error = vb_cm_bind(vb_front_id(id)->core, &address);
    if (!error)
        error = vb_front_publish(vb_front_id(id));
    return rdma_seterrno(error);
}

int rdma_listen(struct rdma_cm_id *id, int backlog)
{
    bool was_bound = id->route.addr.src_addr.sa_family != AF_UNSPEC;
    int error = vb_unless_injected("rdma_listen", vb_cm_listen(vb_front_id(id)->core, backlog));

    if (!error && !was_bound)
        error = vb_front_publish(vb_front_id(id));
    return rdma_seterrno(error);
}

/* Resolving only asks the kernel's routes, so it never times out. */
int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *src_addr, struct sockaddr *dst_addr,
                      int timeout_ms)
{
    struct rdma_cm_id *waiter = vb_front_waiter(id);
    struct vb_cm_address source;
    struct vb_cm_address destination;
    int error = vb_unless_injected(
        "rdma_resolve_addr", vb_cm_address_import("rdma_resolve_addr", dst_addr, &destination));

    if (!error && src_addr)
        error = vb_cm_address_import("rdma_resolve_addr", src_addr, &source);
    if (!error)
        error = vb_cm_resolve_address(vb_front_id(id)->core, src_addr ? &source : NULL,
                                      &destination, &id->route.addr.dst_storage);
    return rdma_seterrno(vb_front_complete(waiter, error));
}

static int check_route_query(const struct rdma_cm_id *id, int timeout_ms)
{
    if (timeout_ms == 0)
        return vb_refuse(EINVAL, "rdma_resolve_route was refused: timeout_ms is 0");
    /* Upstream's library crashes here. */
    if (!id->verbs)
        return vb_refuse(EINVAL, "rdma_resolve_route was refused: the id has no device until its "
                                 "RDMA_CM_EVENT_ADDR_RESOLVED has been taken");
    return 0;
}

int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms)
{
    struct rdma_cm_id *waiter = vb_front_waiter(id);
    int error = vb_unless_injected("rdma_resolve_route", check_route_query(id, timeout_ms));

    if (!error)
        error = vb_cm_resolve_route(vb_front_id(id)->core);
    return rdma_seterrno(vb_front_complete(waiter, error));
}

static __be16 port_of(const struct sockaddr_in *ipv4, const struct sockaddr_in6 *ipv6)
{
    if (ipv4->sin_family == AF_INET)
        return ipv4->sin_port;
    return ipv6->sin6_family == AF_INET6 ? ipv6->sin6_port : 0;
}

__be16 rdma_get_src_port(struct rdma_cm_id *id)
{
    return port_of(&id->route.addr.src_sin, &id->route.addr.src_sin6);
}

__be16 rdma_get_dst_port(struct rdma_cm_id *id)
{
    return port_of(&id->route.addr.dst_sin, &id->route.addr.dst_sin6);
}
