/* Binding an id to an address and so to a port, and finding the path of its destination. */
#include <errno.h>

#include "adapter/personality.h"
#include "base/cluster.h"
#include "base/fd.h"
#include "cm/id.h"
#include "link/interfaces.h"

/* An IPv4 address that is mapped into IPv6 is no interface's, and has no route. */
static bool is_mapped(const struct vb_cm_address *address)
{
    return address->family == AF_INET6 && vb_cm_is_ipv4(&address->ip);
}

/* It may have to ask the kernel, so it is called without the lock. */
static bool is_ours(const struct vb_cm_address *address)
{
    return vb_cm_is_wildcard(address) || (!is_mapped(address) && vb_gid_is_local(&address->ip));
}

/* The error of binding to an address. It is called without the lock, and explains nothing. */
static int judge_source(const struct vb_cm_address *address)
{
    char name[IF_NAMESIZE];

    if (vb_cm_is_link_local(address) && !address->scope)
        return EINVAL;
    if (vb_cm_is_link_local(address) &&
        !(vb_interface_name(address->scope, name) && is_ours(address)))
        return ENODEV;
    if (!is_ours(address))
        return EADDRNOTAVAIL;
    return !vb_cm_is_wildcard(address) && vb_cm_port_at(address)->device->is_removed ? ENODEV : 0;
}

static int refuse_source(const char *call, const struct vb_cm_address *address, int error)
{
    if (error == EINVAL)
        return vb_refuse(error, "%s was refused: %s is link-local, and its sin6_scope_id is 0",
                         call, vb_cm_address_text(address));
    if (error == ENODEV && vb_cm_port_at(address)->device->is_removed)
        return vb_refuse(error, "%s was refused: the device of %s, %s, has been removed", call,
                         vb_cm_address_text(address), vb_cm_port_at(address)->device->ibv.name);
    if (error == ENODEV)
        return vb_refuse(error, "%s was refused: %s is not an address of interface %u", call,
                         vb_cm_address_text(address), address->scope);
    return vb_refuse(error, "%s was refused: %s is not an address of this host", call,
                     vb_cm_address_text(address));
}

/* The setting net.ipv6.bindv6only, which a new socket shows. */
static bool is_ipv6_kept_apart(void)
{
    int fd = vb_fd_make(socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    int is_set = 0;

    getsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &is_set, &(socklen_t){sizeof(is_set)});
    vb_fd_close(fd);
    return is_set;
}

/*
 * Linux gives an id at localhost no device. Only then does libfabric's verbs provider look for the
 * host's addresses, and not tell its peers 127.0.0.1. Outside a cluster, servers expect a device.
 */
static bool is_without_device(const struct vb_cm_address *address)
{
    struct vb_cm_address localhost = vb_cm_loopback(address->family);

    return vb_cluster() && vb_cluster()->host && vb_cm_same_ip(address, &localhost);
}

int vb_cm_bind_id(struct vb_cm_id *id, const char *call, const struct vb_cm_address *address,
                  bool may_listen)
{
    if (!id->options.has_chosen_family)
        id->options.has_one_family = address->family == AF_INET || is_ipv6_kept_apart();

    int error = vb_cm_port_bind(id, call, address, may_listen);

    if (error)
        return error;
    if (!is_without_device(address))
        vb_cm_path_start(id, false);
    vb_cm_set_state(id, VB_CM_BOUND);
    return 0;
}

int vb_cm_bind(struct vb_cm_id *id, const struct vb_cm_address *address)
{
    const char *call = "rdma_bind_addr";
    int source_error = judge_source(address);
    int error = vb_cm_enter(id, call, VB_CM_IN(IDLE), "has no address yet");

    if (error)
        return error;
    return vb_cm_leave(source_error ? refuse_source(call, address, source_error)
                                    : vb_cm_bind_id(id, call, address, true));
}

struct vb_port *vb_cm_port_at(const struct vb_cm_address *address)
{
    return vb_port_with_gid(&address->ip) ?: vb_port_at(0);
}

void vb_cm_path_start(struct vb_cm_id *id, bool is_distant)
{
    if (vb_cm_is_wildcard(&id->local))
        return;
    /* The other host takes frames only from this address, so a GID must stand for exactly it. */
    if (is_distant)
        vb_port_learn_gid(&id->local.ip, id->path.port);
    id->path.port = id->path.port ?: vb_cm_port_at(&id->local);
    vb_cm_path_find_gid(id);
}

void vb_cm_path_find_gid(struct vb_cm_id *id)
{
    id->path.gid_index = vb_port_choose_gid(id->path.port, &id->local.ip, false);
}

struct vb_ends vb_cm_ends(const struct vb_cm_id *id)
{
    union ibv_gid source = vb_port_gid_value(id->path.port, id->path.gid_index);

    return (struct vb_ends){vb_gid_address(&source), vb_gid_address(&id->remote.ip)};
}

/* An address of the first port to send from, when the destination suggests none. */
static struct vb_cm_address default_source(uint16_t family)
{
    const struct vb_port *port = vb_port_at(0);

    for (uint32_t index = 0; index < VB_GID_TABLE_MAX; index++) {
        struct vb_cm_address address = {.ip = vb_port_gid_value(port, index), .family = family};

        if (vb_cm_is_ipv4(&address.ip) == (family == AF_INET) && !vb_cm_is_link_local(&address) &&
            vb_gid_at(&port->gids, index))
            return address;
    }
    return vb_cm_loopback(family);
}

/* What the kernel's routes say of a destination. */
struct route {
    int error;
    bool is_distant;
    bool is_within_reach; /* if it is distant */
    struct vb_cm_address source;
};

/* It may have to ask the kernel, so it is called without the lock. */
static struct route route_to(const struct vb_cm_address *destination)
{
    struct vb_host host = vb_gid_address(&destination->ip);
    struct route route = {.source = *destination};

    if (is_mapped(destination)) {
        route.error = ENETUNREACH;
    } else if (vb_cm_is_multicast(destination)) {
        route.source = default_source(destination->family);
    } else if (destination->family == AF_INET && vb_cm_is_loopback(destination) &&
               !vb_port_with_gid(&destination->ip)) {
        route.source = vb_cm_loopback(AF_INET);
    } else if (!is_ours(destination)) {
        route.is_distant = true;
        route.is_within_reach = vb_host_is_within_reach(&host);
        route.error = route.is_within_reach ? vb_host_source_for(&host, &host) : 0;
        memcpy(&route.source.ip, &host, sizeof(host));
    }
    return route;
}

static void aim_at(struct vb_cm_id *id, const struct vb_cm_address *destination, struct route route)
{
    struct vb_host host = vb_gid_address(&destination->ip);

    if (vb_cm_is_wildcard(&id->local)) {
        route.source.port = id->local.port;
        id->local = route.source;
    }
    vb_cm_port_update(id, false);
    vb_cm_path_start(id, route.is_distant);
    id->remote = *destination;
    id->path.mtu = vb_port_mtu(id->path.port);
    if (route.is_distant) {
        id->path.remote_gid = destination->ip;
        id->path.remote_lid = vb_port_lid_of(id->path.port, &host);
    } else {
        const struct vb_port *far_port = vb_cm_port_at(destination);

        id->path.remote_gid =
            vb_port_gid_value(far_port, vb_port_choose_gid(far_port, &destination->ip, false));
        id->path.remote_lid = far_port->lid;
    }
}

/* On hardware a host that does not answer is an event too. */
static int fail_out_of_reach(struct vb_cm_id *id, const struct vb_cm_address *destination)
{
    id->remote = *destination; /* programs print it */
    vb_explain("rdma_resolve_addr failed: %s is not an address of this host, and to reach "
               "another, %s",
               vb_cm_address_text(destination), vb_reach_advice());
    return vb_cm_report(id, RDMA_CM_EVENT_ADDR_ERROR, -EHOSTUNREACH);
}

static int resolve_bound(struct vb_cm_id *id, struct vb_cm_address destination, struct route route)
{
    const struct vb_port *port = id->path.port ?: vb_cm_port_at(&route.source);
    int failure;
    int status;

    if (route.error) {
        errno = route.error;
        return vb_refuse(route.error, "rdma_resolve_addr was refused: there is no route to %s: %m",
                         vb_cm_address_text(&destination));
    }
    if (route.is_distant && !route.is_within_reach)
        return fail_out_of_reach(id, &destination);
    if (vb_cm_step_fails(port, VB_CM_RESOLVING_ADDRESS, &failure, &status)) {
        id->remote = destination;
        return vb_cm_report(id, failure, status);
    }

    int error = vb_cm_report(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0);

    if (error)
        return error;
    aim_at(id, &destination, route);
    vb_cm_turn_away_held(id, VB_CM_NO_LISTENER);
    vb_cm_set_state(id, VB_CM_ADDRESS_RESOLVED);
    return 0;
}

/* As in Linux, a new id stays bound to its source even if the families differ. */
static int resolve_address(struct vb_cm_id *id, const struct vb_cm_address *source,
                           const struct vb_cm_address *destination, struct route route)
{
    int error = id->state == VB_CM_IDLE ? vb_cm_bind_id(id, "rdma_resolve_addr", source, false) : 0;

    if (error)
        return error;
    if (id->local.family != destination->family)
        return vb_refuse(EINVAL,
                         "rdma_resolve_addr was refused: the source %s and the destination %s are "
                         "of different families",
                         vb_cm_address_text(&id->local), vb_cm_address_text(destination));
    return resolve_bound(id, *destination, route);
}

/* An id that is already bound keeps its address, whatever `source` says. */
int vb_cm_resolve_address(struct vb_cm_id *id, const struct vb_cm_address *source,
                          const struct vb_cm_address *destination, struct sockaddr_storage *shown)
{
    const char *call = "rdma_resolve_addr";
    const struct vb_cm_address wildcard = vb_cm_wildcard(destination->family);
    struct vb_cm_address target = *destination;

    if (vb_cm_is_wildcard(&target))
        target.ip = vb_cm_loopback(target.family).ip;

    struct route route = route_to(&target);
    int source_error = source ? judge_source(source) : 0;
    int error = vb_cm_enter(id, call, VB_CM_IN(IDLE) | VB_CM_IN(BOUND), "is new or only bound");

    if (error)
        return error;
    if (source_error && id->state == VB_CM_IDLE)
        error = refuse_source(call, source, source_error);
    else
        error = resolve_address(id, source ?: &wildcard, &target, route);
    /* The thread that takes the event needs the lock before it can touch the id. */
    if (!error)
        vb_cm_address_export(destination, shown);
    return vb_cm_leave(error);
}

int vb_cm_route_finish(struct vb_cm_id *id, const struct ibv_path_record *given)
{
    int failure;
    int status;

    if (vb_cm_step_fails(id->path.port, VB_CM_RESOLVING_ROUTE, &failure, &status))
        return vb_cm_report(id, failure, status);
    /* On RoCE there is no subnet administrator to object. */
    if (vb_cm_is_multicast(&id->remote) && !vb_personality()->is_roce) {
        vb_explain("rdma_resolve_route failed: %s is a multicast group, which is joined with "
                   "rdma_join_multicast and has no route",
                   vb_cm_address_text(&id->remote));
        return vb_cm_report(id, RDMA_CM_EVENT_ROUTE_ERROR, -EINVAL);
    }

    int error = vb_cm_report(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);

    if (error)
        return error;
    if (given)
        vb_cm_path_follow(id, given);
    else
        vb_cm_path_choose(id);
    vb_cm_set_state(id, VB_CM_ROUTE_RESOLVED);
    return 0;
}

int vb_cm_resolve_route(struct vb_cm_id *id)
{
    int error = vb_cm_enter(id, "rdma_resolve_route", VB_CM_IN(ADDRESS_RESOLVED),
                            "has just resolved an address");

    return error ? error : vb_cm_leave(vb_cm_route_finish(id, NULL));
}
