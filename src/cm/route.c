/* Binding an id to an address and so to a port, and finding the path of its destination. */
#include <errno.h>

#include "base/settings.h"
#include "cm/id.h"

#define HOP_LIMIT 64
#define SELECT_EXACTLY 2
/* 4.096 microseconds times two to this power; the default ACK timeout allows for a round trip. */
#define PACKET_LIFETIME 13

/* It may have to ask the kernel, so it is called without the lock. */
static bool is_ours(const struct vb_cm_address *address)
{
    return vb_cm_is_wildcard(address) || vb_gid_is_local(&address->ip);
}

static int check_source(const char *call, const struct vb_cm_address *address)
{
    if (!is_ours(address))
        return vb_refuse(EADDRNOTAVAIL, "%s was refused: %s is not an address of this host", call,
                         vb_cm_address_text(address));
    if (!vb_cm_is_wildcard(address) && vb_cm_port_at(address)->device->is_removed)
        return vb_refuse(ENODEV, "%s was refused: the device of %s, %s, has been removed", call,
                         vb_cm_address_text(address), vb_cm_port_at(address)->device->ibv.name);
    return 0;
}

static int bind_id(struct vb_cm_id *id, const char *call, const struct vb_cm_address *address,
                   bool may_listen)
{
    int error = vb_cm_port_bind(id, call, address, may_listen);

    if (error)
        return error;
    vb_cm_path_start(id, false);
    vb_cm_set_state(id, VB_CM_BOUND);
    return 0;
}

int vb_cm_bind(struct vb_cm_id *id, const struct vb_cm_address *address)
{
    int error = check_source("rdma_bind_addr", address);

    if (!error)
        error = vb_cm_enter(id, "rdma_bind_addr", VB_CM_IN(IDLE), "has no address yet");
    return error ? error : vb_cm_leave(bind_id(id, "rdma_bind_addr", address, true));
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
        bool is_link_local = address.ip.raw[0] == 0xfe;

        if (vb_cm_is_ipv4(&address.ip) == (family == AF_INET) && !is_link_local &&
            vb_gid_at(&port->gids, index))
            return address;
    }
    return vb_cm_loopback(family);
}

/* What the kernel's routes say of a destination. */
struct route {
    int error;
    bool is_distant;
    struct vb_cm_address source;
};

/* It may have to ask the kernel, so it is called without the lock. */
static struct route route_to(const struct vb_cm_address *destination)
{
    struct vb_host host = vb_gid_address(&destination->ip);
    struct route route = {.source = *destination};

    if (vb_cm_is_multicast(destination)) {
        route.source = default_source(destination->family);
    } else if (destination->family == AF_INET && vb_cm_is_loopback(destination) &&
               !vb_port_with_gid(&destination->ip)) {
        route.source = vb_cm_loopback(AF_INET);
    } else if (!is_ours(destination)) {
        route.is_distant = true;
        route.error = vb_settings()->secret_file ? vb_host_source_for(&host, &host) : EHOSTUNREACH;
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

static int fail_to_resolve(struct vb_cm_id *id, const struct vb_cm_address *destination, int error)
{
    id->remote = *destination; /* programs print it */
    errno = error;
    if (vb_settings()->secret_file)
        vb_explain("rdma_resolve_addr failed: there is no route to %s: %m",
                   vb_cm_address_text(destination));
    else
        vb_explain("rdma_resolve_addr failed: %s is not an address of this host, and to reach "
                   "another, " VB_SECRET_ADVICE,
                   vb_cm_address_text(destination));
    return vb_cm_report(id, RDMA_CM_EVENT_ADDR_ERROR, -error);
}

static int resolve_bound(struct vb_cm_id *id, struct vb_cm_address destination, struct route route)
{
    const struct vb_port *port = id->path.port ?: vb_cm_port_at(&route.source);
    int failure;
    int status;

    if (route.error)
        return fail_to_resolve(id, &destination, route.error);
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

/* An id that is already bound keeps its address, whatever `source` says. */
static int resolve_address(struct vb_cm_id *id, const struct vb_cm_address *source,
                           const struct vb_cm_address *destination, struct route route)
{
    struct vb_cm_address wildcard = vb_cm_wildcard(destination->family);

    if (id->state == VB_CM_BOUND)
        source = &id->local;
    else if (!source)
        source = &wildcard;
    if (source->family != destination->family)
        return vb_refuse(EINVAL,
                         "rdma_resolve_addr was refused: the source %s and the destination %s are "
                         "of different families",
                         vb_cm_address_text(source), vb_cm_address_text(destination));

    int error = id->state == VB_CM_IDLE ? bind_id(id, "rdma_resolve_addr", source, false) : 0;

    return error ? error : resolve_bound(id, *destination, route);
}

int vb_cm_resolve_address(struct vb_cm_id *id, const struct vb_cm_address *source,
                          const struct vb_cm_address *destination)
{
    struct vb_cm_address target = *destination;

    if (vb_cm_is_wildcard(&target))
        target.ip = vb_cm_loopback(target.family).ip;

    struct route route = route_to(&target);
    int error = source ? check_source("rdma_resolve_addr", source) : 0;

    if (!error)
        error = vb_cm_enter(id, "rdma_resolve_addr", VB_CM_IN(IDLE) | VB_CM_IN(BOUND),
                            "is new or only bound");
    return error ? error : vb_cm_leave(resolve_address(id, source, &target, route));
}

int vb_cm_route_finish(struct vb_cm_id *id)
{
    int error;
    int failure;
    int status;

    if (vb_cm_step_fails(id->path.port, VB_CM_RESOLVING_ROUTE, &failure, &status))
        return vb_cm_report(id, failure, status);
    if (vb_cm_is_multicast(&id->remote)) {
        vb_explain("rdma_resolve_route failed: %s is a multicast group, which is joined with "
                   "rdma_join_multicast and has no route",
                   vb_cm_address_text(&id->remote));
        return vb_cm_report(id, RDMA_CM_EVENT_ROUTE_ERROR, -EINVAL);
    }
    error = vb_cm_report(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
    if (!error)
        vb_cm_set_state(id, VB_CM_ROUTE_RESOLVED);
    return error;
}

int vb_cm_resolve_route(struct vb_cm_id *id)
{
    int error = vb_cm_enter(id, "rdma_resolve_route", VB_CM_IN(ADDRESS_RESOLVED),
                            "has just resolved an address");

    return error ? error : vb_cm_leave(vb_cm_route_finish(id));
}

/* Always global: RoCE requires that, and on InfiniBand a GID reaches wherever a LID does. */
struct ibv_ah_attr vb_cm_address_vector(const struct vb_cm_path *path)
{
    return (struct ibv_ah_attr){
        .grh.dgid = path->remote_gid,
        .grh.sgid_index = path->gid_index,
        .grh.hop_limit = HOP_LIMIT,
        .grh.traffic_class = path->traffic_class,
        .dlid = path->remote_lid,
        .sl = path->service_level,
        .is_global = true,
        .port_num = path->port->number,
    };
}

static struct ibv_sa_path_rec path_record(const struct vb_cm_path *path)
{
    return (struct ibv_sa_path_rec){
        .dgid = path->remote_gid,
        .sgid = vb_port_gid_value(path->port, path->gid_index),
        .dlid = htons(path->remote_lid),
        .slid = htons(path->port->lid),
        .hop_limit = HOP_LIMIT,
        .traffic_class = path->traffic_class,
        .reversible = true,
        .numb_path = 1,
        .pkey = htons(VB_DEFAULT_PKEY),
        .sl = path->service_level,
        .mtu_selector = SELECT_EXACTLY,
        .mtu = path->mtu,
        .rate_selector = SELECT_EXACTLY,
        .rate = IBV_RATE_200_GBPS,
        .packet_life_time_selector = SELECT_EXACTLY,
        .packet_life_time = PACKET_LIFETIME,
    };
}

void vb_cm_describe(struct vb_cm_id *id, struct vb_cm_description *description)
{
    vb_progress_lock();
    *description = (struct vb_cm_description){
        .port = id->path.port,
        .has_path = id->state >= VB_CM_ROUTE_RESOLVED,
    };
    if (id->path.port)
        description->path = path_record(&id->path);
    vb_cm_address_export(&id->local, &description->addresses.src_storage);
    vb_cm_address_export(&id->remote, &description->addresses.dst_storage);
    vb_progress_unlock();

    if (description->port)
        description->addresses.addr.ibaddr = (struct rdma_ib_addr){
            .sgid = description->path.sgid,
            .dgid = description->path.dgid,
            .pkey = description->path.pkey,
        };
}
