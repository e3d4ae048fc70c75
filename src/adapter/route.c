#include "adapter/route.h"

#include <pthread.h>
#include <sys/mman.h>

#include "base/fork.h"

#define BUCKETS 256
#define HOSTS_MAX 16384

struct vb_remote_host vb_this_host;

static struct hosts {
    pthread_mutex_t mutex;
    uint32_t count;
    struct vb_remote_host *buckets[BUCKETS];
} hosts;

/* Only what is set, so that a child copies no page for it. */
static void forget_hosts(void)
{
    for (uint32_t block = 0; block < VB_PATHS_PER_HOST; block++) {
        if (vb_load_relaxed(&vb_this_host.paths[block]))
            vb_store_relaxed(&vb_this_host.paths[block], NULL);
    }
    vb_disown(hosts);
}

__attribute__((constructor)) static void prepare_for_forks(void)
{
    vb_on_fork(forget_hosts);
}

static struct vb_remote_host **bucket_of(const struct vb_ends *ends)
{
    return &hosts.buckets[(ends->remote.ip[15] + 31 * ends->remote.ip[14]) % BUCKETS];
}

/* Holds the mutex. */
static struct vb_remote_host *find(const struct vb_ends *ends)
{
    struct vb_remote_host *host = *bucket_of(ends);

    while (host && memcmp(&host->ends, ends, sizeof(*ends)) != 0)
        host = host->next;
    return host;
}

/* Holds the mutex. */
static struct vb_remote_host *add(const struct vb_ends *ends)
{
    /* Few of its pages are ever touched. */
    struct vb_remote_host *host =
        hosts.count < HOSTS_MAX
            ? mmap(NULL, sizeof(*host), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
            : MAP_FAILED;

    if (host == MAP_FAILED)
        return NULL;
    host->ends = *ends;
    host->is_roce_peer = vb_host_is_roce_peer(&ends->remote);
    host->next = *bucket_of(ends);
    *bucket_of(ends) = host;
    hosts.count++;
    return host;
}

static struct vb_remote_host *host_at(const struct vb_ends *ends)
{
    pthread_mutex_lock(&hosts.mutex);

    struct vb_remote_host *host = find(ends);

    if (!host && vb_host_is_local(&ends->remote))
        host = &vb_this_host;
    else if (!host && vb_host_is_within_reach(&ends->remote))
        host = add(ends);
    pthread_mutex_unlock(&hosts.mutex);
    return host;
}

struct vb_host vb_route_local_address(const struct vb_route *route)
{
    return route->source ? vb_gid_address(&route->source->value) : route->port->address;
}

/* RoCE v1 has no IP header, so no router passes it on. */
static bool is_unroutable(const struct vb_route *route, const struct vb_host *remote)
{
    const struct vb_ends ends = {vb_route_local_address(route), *remote};

    return vb_route_is_roce_v1(route) && !vb_host_is_link_local(remote) &&
           !vb_ends_share_subnet(&ends, &route->source->netmask) && !vb_host_is_local(remote);
}

struct vb_route vb_route_find(const struct vb_device *device, const struct ibv_ah_attr *address)
{
    struct vb_route route = {vb_port_of(device, address->port_num), .far_tag = VB_ANY_PORT};
    const struct vb_port *by_gid = address->is_global ? vb_port_with_gid(&address->grh.dgid) : NULL;
    int by_lid = address->is_global ? -1 : vb_slot_with_lid(address->dlid);

    if (address->is_global &&
        !(route.source = vb_gid_at(&route.port->gids, address->grh.sgid_index)))
        return route;

    struct vb_ends ends = {vb_route_local_address(&route)};

    if (vb_address_is_multicast(address)) {
        route.host = &vb_this_host;
    } else if (by_gid || by_lid >= 0) {
        route.host = &vb_this_host;
        route.far_tag = by_gid ? by_gid->tag : (uint8_t)(by_lid + 1);
    } else if (vb_address_destination(route.port, address, &ends.remote) &&
               !is_unroutable(&route, &ends.remote)) {
        route.host = host_at(&ends);
    }
    return route;
}

void vb_route_describe_dead_end(const struct vb_route *route, const struct ibv_ah_attr *address,
                                char why[VB_SENTENCE_MAX])
{
    struct vb_host host;

    if (address->is_global && !route->source) {
        vb_because(why, "its source GID (sgid_index %u) is gone", address->grh.sgid_index);
        return;
    }
    if (address->is_global)
        vb_because(why, "its address is unreachable: GID %s is not one of this host's",
                   vb_gid_text(&address->grh.dgid));
    else
        vb_because(why, "its address is unreachable: it has LID %#x (dlid), and this host LID %#x",
                   address->dlid, route->port->lid);
    if (!vb_address_destination(route->port, address, &host))
        vb_append(why, VB_SENTENCE_MAX, ", and it names no other host");
    else if (is_unroutable(route, &host))
        vb_append(why, VB_SENTENCE_MAX,
                  ", nor in the subnet of GID %u, which is for RoCE v1 and crosses no router",
                  address->grh.sgid_index);
    else if (!vb_host_is_within_reach(&host))
        vb_append(why, VB_SENTENCE_MAX, "; to reach %s, %s", vb_host_text(&host),
                  vb_reach_advice());
    else
        vb_append(why, VB_SENTENCE_MAX, ", and there is no room for more than %u other hosts",
                  hosts.count);
}

struct vb_origin vb_route_far_end(const struct vb_route *route, const struct ibv_ah_attr *address)
{
    struct vb_origin origin = {
        .whereabouts = VB_NOWHERE,
        .is_roce_v1 = vb_route_is_roce_v1(route),
        .is_loopback = vb_address_is_loopback(address),
    };

    if (route->host == &vb_this_host) {
        origin.whereabouts = VB_ON_THIS_HOST;
        origin.tag = route->far_tag;
    } else if (route->host) {
        origin.whereabouts = VB_ON_ANOTHER_HOST;
        origin.address = route->host->ends.remote;
    }
    return origin;
}
