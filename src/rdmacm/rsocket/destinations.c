/*
 * Which queue pair has each address. Nothing tells a sender that a socket has closed and another
 * has its port, so what it knows is checked again while it is in use, and expires when it is not.
 */
#include <search.h>
#include <stdlib.h>

#include "rdmacm/rsocket/datagrams.h"

#define FRESH_TIME (500 * VB_MILLISECOND)
#define VALID_TIME VB_SECOND

static int compare(const void *first, const void *second)
{
    return vb_rs_address_compare(first, second);
}

static struct vb_rs_destination *find(const struct vb_rs_datagrams *datagrams,
                                      const union vb_rs_address *address)
{
    struct vb_rs_destination **entry = tfind(address, &datagrams->destinations, compare);

    return entry ? *entry : NULL;
}

static void forget_target(struct vb_rs_destination *destination)
{
    vb_rs_target_release(destination->target);
    destination->target = NULL;
}

static void end_lookup(struct vb_rs_datagrams *datagrams, struct vb_rs_destination *destination)
{
    vb_rs_discard_id(destination->lookup);
    destination->lookup = NULL;
    vb_list_remove(&datagrams->lookups, &destination->in_lookup);
}

static void discard(struct vb_rs_datagrams *datagrams, struct vb_rs_destination *destination)
{
    end_lookup(datagrams, destination);
    forget_target(destination);
    tdelete(destination, &datagrams->destinations, compare);
    vb_list_remove(&datagrams->by_age, &destination->by_age);
    free(destination);
}

void vb_rs_destinations_destroy(struct vb_rs_datagrams *datagrams)
{
    vb_list_each (node, &datagrams->by_age)
        discard(datagrams, vb_container_of(node, struct vb_rs_destination, by_age));
}

static void discard_expired(struct vb_rs_datagrams *datagrams, uint64_t now)
{
    vb_list_each (node, &datagrams->by_age) {
        struct vb_rs_destination *old = vb_container_of(node, struct vb_rs_destination, by_age);

        if (old->lookup || old->in_holding.linked)
            continue;
        if (now - old->found_at < VALID_TIME)
            return;
        discard(datagrams, old);
    }
}

static struct vb_rs_destination *add(struct vb_rs_datagrams *datagrams,
                                     const union vb_rs_address *address, uint64_t now)
{
    struct vb_rs_destination *destination = calloc(1, sizeof(*destination));

    if (!destination)
        return NULL;
    discard_expired(datagrams, now);
    destination->address = *address;
    if (!tsearch(destination, &datagrams->destinations, compare)) {
        free(destination);
        return NULL;
    }
    vb_list_append(&datagrams->by_age, &destination->by_age);
    return destination;
}

int vb_rs_resolve(const struct vb_rs_socket *socket, struct rdma_cm_id *id,
                  union vb_rs_address destination)
{
    union vb_rs_address source = socket->binding;
    struct sockaddr *chosen = vb_rs_address_is_wildcard(&source) ? NULL : &source.any;

    source.ipv4.sin_port = 0;
    return vb_rs_check(rdma_resolve_addr(id, chosen, &destination.any, VB_RS_RESOLVE_MS));
}

static int start_lookup(struct vb_rs_socket *socket, struct vb_rs_destination *destination)
{
    int error = vb_rs_check(
        rdma_create_id(vb_rs_event_channel(), &destination->lookup, socket, RDMA_PS_UDP));

    if (!error)
        error = vb_rs_resolve(socket, destination->lookup, destination->address);
    if (error)
        end_lookup(socket->datagrams, destination);
    else
        vb_list_append(&socket->datagrams->lookups, &destination->in_lookup);
    return error;
}

int vb_rs_destination_for(struct vb_rs_socket *socket, const union vb_rs_address *address,
                          struct vb_rs_destination **result)
{
    uint64_t now = vb_now();
    struct vb_rs_destination *destination =
        find(socket->datagrams, address) ?: add(socket->datagrams, address, now);

    if (!destination)
        return vb_refuse(ENOMEM, "there is no memory for a datagram's destination");
    *result = destination;
    if (now - destination->found_at >= VALID_TIME)
        forget_target(destination);
    if (destination->lookup || (destination->target && now - destination->found_at < FRESH_TIME))
        return 0;
    return start_lookup(socket, destination);
}

void vb_rs_destinations_note(struct vb_rs_datagrams *datagrams, const union vb_rs_address *address,
                             uint32_t qp_num)
{
    struct vb_rs_destination *destination = find(datagrams, address);

    /* What is held for it would be lost, with no lookup to wait for. */
    if (destination && destination->target && destination->target->qp_num != qp_num &&
        !destination->in_holding.linked)
        forget_target(destination);
}

static int make_target(struct vb_rs_socket *socket, struct vb_rs_destination *destination,
                       struct rdma_ud_param found)
{
    union vb_rs_address source = vb_rs_address_of(rdma_get_local_addr(destination->lookup));
    struct vb_rs_endpoint *endpoint;
    int error = vb_rs_endpoint_for(socket, destination->lookup, &endpoint);

    if (error)
        return error;

    struct vb_rs_target *target = malloc(sizeof(*target));

    if (!target)
        return vb_refuse(ENOMEM, "there is no memory for a datagram's destination");
    *target = (struct vb_rs_target){
        .endpoint = endpoint,
        .ah = ibv_create_ah(endpoint->pd, &found.ah_attr),
        .qp_num = found.qp_num,
        .qkey = found.qkey,
        .header = {htobe16(VB_RS_VERSION), socket->binding.ipv4.sin_port,
                   vb_rs_address_as_ipv6(&source)},
        .users = 1,
    };
    if (!target->ah) {
        free(target);
        return vb_rs_errno();
    }
    destination->target = target;
    return 0;
}

static int ask(struct rdma_cm_id *lookup)
{
    struct vb_rs_hello hello = vb_rs_hello();
    struct rdma_conn_param param = {.private_data = &hello, .private_data_len = sizeof(hello)};

    return vb_rs_check(rdma_connect(lookup, &param));
}

/* Takes the next step of a lookup. Gives EINPROGRESS unless it was the last. */
static int advance(struct vb_rs_socket *socket, struct vb_rs_destination *destination,
                   const struct vb_rs_event *event)
{
    const char *subject = "an rsocket's datagrams cannot go to";

    switch (event->type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        return vb_rs_check(rdma_resolve_route(event->id, VB_RS_RESOLVE_MS)) ?: EINPROGRESS;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return ask(event->id) ?: EINPROGRESS;
    case RDMA_CM_EVENT_ESTABLISHED:
        if (!vb_rs_understands(&event->hello, subject, &destination->address.any))
            return ECONNREFUSED;
        forget_target(destination);
        return make_target(socket, destination, event->found);
    default:
        if (event->hello.version)
            vb_rs_understands(&event->hello, subject, &destination->address.any);
        return event->status < -1 ? -event->status : ECONNREFUSED;
    }
}

static void conclude(struct vb_rs_socket *socket, struct vb_rs_destination *destination, int error)
{
    struct vb_rs_datagrams *datagrams = socket->datagrams;

    end_lookup(datagrams, destination);
    destination->found_at = vb_now();
    vb_list_remove(&datagrams->by_age, &destination->by_age);
    vb_list_append(&datagrams->by_age, &destination->by_age);
    if (!error)
        return;
    forget_target(destination);
    /* As with ICMP, only a connected socket hears of it. */
    if (socket->state == VB_RS_CONNECTED && compare(&socket->peer, destination) == 0)
        socket->error = error;
}

void vb_rs_destinations_handle(struct vb_rs_socket *socket, const struct vb_rs_event *event)
{
    vb_list_each (node, &socket->datagrams->lookups) {
        struct vb_rs_destination *destination =
            vb_container_of(node, struct vb_rs_destination, in_lookup);

        if (destination->lookup != event->id)
            continue;

        int error = advance(socket, destination, event);

        if (error != EINPROGRESS)
            conclude(socket, destination, error);
        return;
    }
}
