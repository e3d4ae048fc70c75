/* The connection manager picks the device and the port by address. */
#include "cm/fixture.h"
#include "devices/fixture.h"
#include "faults/fixture.h"

#define RESOLVE_MS 2000

static struct ibv_context *context_of(int device)
{
    int count;
    struct ibv_context **contexts = rdma_get_devices(&count);

    check_equal(count, DEVICE_COUNT);
    check(!contexts[DEVICE_COUNT]);

    struct ibv_context *context = contexts[device];

    rdma_free_devices(contexts);
    return context;
}

/* It lasts for the next few calls. */
static const char *ip_of(struct place place)
{
    static char texts[4][INET_ADDRSTRLEN];
    static size_t used;
    union ibv_gid gid = gid_at(context_of(place.device), place.port);

    return inet_ntop(AF_INET, gid.raw + 12, texts[used++ % COUNT_OF(texts)], INET_ADDRSTRLEN);
}

#define check_place(id, place) TRACED(compare_place(id, place))

static void compare_place(struct rdma_cm_id *id, struct place place)
{
    union ibv_gid gid = gid_at(context_of(place.device), place.port);

    check(id->verbs == context_of(place.device));
    check_equal(id->verbs->device->name[3] - '0', place.device);
    check_equal(id->port_num, place.port);
    check(id->pd && id->pd->context == id->verbs);
    check(memcmp(&id->route.addr.addr.ibaddr.sgid, &gid, sizeof(gid)) == 0);
}

static struct rdma_cm_id *bound_to(struct rdma_event_channel *channel, enum rdma_port_space space,
                                   struct place place)
{
    struct rdma_cm_id *id = create_id(channel, space);

    check_ok(rdma_bind_addr(id, at (ip_of(place), 0)));
    return id;
}

static void binding_and_resolving_pick_the_port_of_the_address(void)
{
    struct rdma_event_channel *channel = create_event_channel();

    for (struct place place = {0}; place.device < DEVICE_COUNT; place.device++) {
        for (place.port = 1; place.port <= PORT_COUNT; place.port++) {
            check_place(bound_to(channel, RDMA_PS_TCP, place), place);
            check_place(route_to(channel, RDMA_PS_TCP, ip_of(place), 7000), place);
        }
    }
    check(!listen_on(channel, RDMA_PS_TCP, "0.0.0.0")->verbs);
    check(route_to(channel, RDMA_PS_TCP, "127.9.9.9", 7000)->verbs == context_of(0));
}

static struct rdma_cm_id *route_between(struct rdma_event_channel *channel,
                                        enum rdma_port_space space, struct place from,
                                        struct place to, unsigned port)
{
    struct rdma_cm_id *id = create_id(channel, space);

    check_ok(rdma_resolve_addr(id, at (ip_of(from), 0), at (ip_of(to), port), RESOLVE_MS));
    expect_event(channel, ADDR_RESOLVED);
    check_ok(rdma_resolve_route(id, RESOLVE_MS));
    expect_event(channel, ROUTE_RESOLVED);
    return id;
}

static void check_path(const struct rdma_cm_id *id, struct place from, struct place to)
{
    const struct ibv_sa_path_rec *path = id->route.path_rec;
    union ibv_gid far_gid = gid_at(context_of(to.device), to.port);

    check_equal(ntohs(path->slid), query_port_at(context_of(from.device), from.port).lid);
    check_equal(ntohs(path->dlid), query_port_at(context_of(to.device), to.port).lid);
    check(memcmp(&path->dgid, &far_gid, sizeof(far_gid)) == 0);
}

/* Gives the client's channel. */
static struct rdma_event_channel *connect_across(struct rdma_cm_id *listener, struct place from,
                                                 struct place to)
{
    struct rdma_event_channel *channel = create_event_channel();
    struct rdma_cm_id *client = route_between(channel, RDMA_PS_TCP, from, to, port_of(listener));
    struct end near = default_end();
    struct end far = default_end();

    check_place(client, from);
    check_path(client, from, to);
    give_qp(client, &near);
    check_ok(rdma_connect(client, NULL));

    struct rdma_cm_id *server = expect_request(listener->channel).id;

    check_place(server, to);
    check_path(server, to, from);
    give_qp(server, &far);
    check_ok(rdma_accept(server, NULL));
    expect_event(channel, ESTABLISHED);
    expect_event(listener->channel, ESTABLISHED);
    check_equal(query_qp(client->qp).port_num, from.port);
    check_equal(query_qp(server->qp).ah_attr.port_num, to.port);
    post_receive(&far, 0, 8);
    perform(&near, IBV_WR_SEND, 8);
    expect_completion(far.cq, IBV_WC_SUCCESS);
    post_receive(&near, 0, 8);
    perform(&far, IBV_WR_SEND, 8);
    expect_completion(near.cq, IBV_WC_SUCCESS);
    return channel;
}

static void a_wildcard_listener_serves_every_port(void)
{
    struct rdma_cm_id *listener = listen_on(create_event_channel(), RDMA_PS_TCP, "0.0.0.0");

    for (struct place to = {0}; to.device < DEVICE_COUNT; to.device++) {
        for (to.port = 1; to.port <= PORT_COUNT; to.port++)
            connect_across(listener, (struct place){1, 2}, to);
    }
}

static void a_listener_on_one_device_does_not_serve_another(void)
{
    struct rdma_event_channel *channel = create_event_channel();
    struct rdma_cm_id *listener = listen_on(channel, RDMA_PS_TCP, ip_of((struct place){1, 1}));

    request_from(channel, ip_of((struct place){2, 1}), port_of(listener));
    expect_failure(channel, REJECTED, REJECT_NO_SERVICE);
}

/* Kept by the address of a field, as the id itself is kept already. */
static int leave_group(void *context)
{
    char *id = (char *)context - offsetof(struct rdma_cm_id, context);

    return rdma_leave_multicast((struct rdma_cm_id *)id, at ("239.76.62.1", 0));
}

static void join_group(struct rdma_cm_id *id, struct end *end)
{
    end->init.qp_type = IBV_QPT_UD;
    give_qp(id, end);
    check_ok(rdma_join_multicast(id, at ("239.76.62.1", 0), NULL));
    keep(&id->context, leave_group);

    struct rdma_ud_param group = expect_event(id->channel, MULTICAST_JOIN).ud;

    check_equal(group.ah_attr.port_num, id->port_num);
    end->ah = keep_ah(ibv_create_ah(end->pd, &group.ah_attr));
    end->remote.qp_num = group.qp_num;
}

static void a_group_spans_the_devices(void)
{
    struct rdma_event_channel *channel = create_event_channel();
    struct end sender = default_end();
    struct end receiver = default_end();

    join_group(bound_to(channel, RDMA_PS_UDP, (struct place){1, 2}), &sender);
    join_group(bound_to(channel, RDMA_PS_UDP, (struct place){2, 1}), &receiver);
    post_receive(&receiver, 0, GRH_SIZE + 8);
    fill_pattern(sender.buffer, 8, 1);
    prepare(&sender, IBV_WR_SEND, 8)->wr.ud.remote_qkey = RDMA_UDP_QKEY;
    complete(&sender, IBV_WC_SUCCESS);
    expect_completion(receiver.cq, IBV_WC_SUCCESS);
    check_pattern(receiver.buffer + GRH_SIZE, 8, 1);
}

static const struct obstacle {
    const char *fault;
    int status;
} obstacles[] = {
    {"port:device=1,port=2:down", -ENETDOWN},
    {"cm:device=1,port=2:ADDR_ERROR", -ETIMEDOUT},
};

static void resolving_fails_only_on_the_port_of_the_fault(void)
{
    const struct obstacle *row = case_row();
    struct rdma_event_channel *channel = create_event_channel();
    struct rdma_cm_id *id = create_id(channel, RDMA_PS_TCP);

    add_fault("%s", row->fault);
    route_to(channel, RDMA_PS_TCP, ip_of((struct place){1, 1}), 7000);
    route_to(channel, RDMA_PS_TCP, ip_of((struct place){2, 2}), 7000);
    check_ok(rdma_resolve_addr(id, NULL, at (ip_of((struct place){1, 2}), 7000), RESOLVE_MS));
    expect_failure(channel, ADDR_ERROR, row->status);
}

static void only_connections_on_the_device_are_cut(void)
{
    struct rdma_cm_id *listener = listen_on(create_event_channel(), RDMA_PS_TCP, "0.0.0.0");
    struct rdma_event_channel *cut =
        connect_across(listener, (struct place){1, 1}, (struct place){0, 1});
    struct rdma_event_channel *spared =
        connect_across(listener, (struct place){2, 1}, (struct place){0, 1});

    add_fault("cm:device=1:DISCONNECTED");
    expect_event(cut, DISCONNECTED);
    expect_event(listener->channel, DISCONNECTED);
    expect_no_event(spared);
}

static void only_ids_on_a_removed_device_hear_of_it(void)
{
    struct rdma_event_channel *channel = create_event_channel();
    struct rdma_cm_id *spared = bound_to(channel, RDMA_PS_TCP, (struct place){0, 2});
    struct rdma_cm_id *removed = bound_to(channel, RDMA_PS_TCP, (struct place){2, 2});

    add_fault("cm:device=2:DEVICE_REMOVAL");
    check(expect_event(channel, DEVICE_REMOVAL).id == removed);
    expect_no_event(channel);
    check_refused(ibv_alloc_pd(removed->verbs), EIO);
    create_pd(spared->verbs);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(binding_and_resolving_pick_the_port_of_the_address),
        CASE(a_wildcard_listener_serves_every_port),
        CASE(a_listener_on_one_device_does_not_serve_another),
        CASE(a_group_spans_the_devices),
        CASE_FOR_EACH(resolving_fails_only_on_the_port_of_the_fault, obstacles),
        CASE(only_connections_on_the_device_are_cut),
        CASE(only_ids_on_a_removed_device_hear_of_it),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
