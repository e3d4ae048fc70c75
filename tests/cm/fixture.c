#include "cm/fixture.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define RESOLVE_MS 2000
#define MESSAGE_SIZE 1000

union address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

const char *stand_in(const char *ip)
{
    static _Thread_local char text[INET_ADDRSTRLEN];

    if (!getenv("TEST_STAND_INS"))
        return ip;
    if (strncmp(ip, "127.", strlen("127.")) != 0)
        return strcmp(ip, "::1") == 0 ? "2001:db8::1" : ip;
    snprintf(text, sizeof(text), "192.0.2%s", strrchr(ip, '.'));
    return text;
}

struct sockaddr *at(const char *ip, unsigned port)
{
    static _Thread_local union address addresses[4];
    static _Thread_local size_t used;
    union address *address = &addresses[used++ % COUNT_OF(addresses)];

    ip = stand_in(ip);
    if (strchr(ip, ':')) {
        address->ipv6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
        check_equal(inet_pton(AF_INET6, ip, &address->ipv6.sin6_addr), 1);
    } else {
        address->ipv4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
        check_equal(inet_pton(AF_INET, ip, &address->ipv4.sin_addr), 1);
    }
    return &address->any;
}

void compare_address(const struct sockaddr *address, const char *ip, unsigned port)
{
    const struct sockaddr *expected = at(ip, port);
    size_t size =
        expected->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);

    check(address);
    check_equal(address->sa_family, expected->sa_family);
    if (memcmp(address, expected, size) != 0)
        fail_case("the address is not %s with port %u", ip, port);
}

unsigned port_of(struct rdma_cm_id *id)
{
    return ntohs(rdma_get_src_port(id));
}

static int destroy_channel(void *channel)
{
    rdma_destroy_event_channel(channel);
    return 0;
}

static int destroy_id(void *id)
{
    return rdma_destroy_id(id);
}

/* Kept by the address of the id's field, as the id itself is kept already. */
static int destroy_qp(void *field)
{
    rdma_destroy_qp((struct rdma_cm_id *)((char *)field - offsetof(struct rdma_cm_id, qp)));
    return 0;
}

struct rdma_event_channel *create_event_channel(void)
{
    return keep(rdma_create_event_channel(), destroy_channel);
}

struct rdma_cm_id *keep_id(struct rdma_cm_id *id)
{
    return keep(id, destroy_id);
}

struct rdma_cm_id *create_id(struct rdma_event_channel *channel, enum rdma_port_space space)
{
    struct rdma_cm_id *id;

    check_ok(rdma_create_id(channel, &id, NULL, space));
    return keep_id(id);
}

void set_flag(struct rdma_cm_id *id, int option, int value)
{
    check_ok(rdma_set_option(id, RDMA_OPTION_ID, option, &value, sizeof(value)));
}

struct rdma_cm_id *bound_id(enum rdma_port_space space, const char *ip, unsigned port)
{
    struct rdma_cm_id *id = create_id(NULL, space);

    check_ok(rdma_bind_addr(id, at(ip, port)));
    return id;
}

bool is_on_roce(const struct rdma_cm_id *id)
{
    return query_port(id->verbs).link_layer == IBV_LINK_LAYER_ETHERNET;
}

struct rdma_cm_id *listen_on(struct rdma_event_channel *channel, enum rdma_port_space space,
                             const char *ip)
{
    struct rdma_cm_id *id = create_id(channel, space);

    check_ok(rdma_bind_addr(id, at(ip, 0)));
    check_ok(rdma_listen(id, 0));
    return id;
}

struct rdma_cm_id *route_to(struct rdma_event_channel *channel, enum rdma_port_space space,
                            const char *ip, unsigned port)
{
    struct rdma_cm_id *id = create_id(NULL, space);

    /* Synchronously, so as not to meet the events of the channel's other ids. */
    check_ok(rdma_resolve_addr(id, NULL, at(ip, port), RESOLVE_MS));
    check_ok(rdma_resolve_route(id, RESOLVE_MS));
    if (channel)
        check_ok(rdma_migrate_id(id, channel));
    return id;
}

struct rdma_conn_param *bare_terms(void)
{
    static _Thread_local struct rdma_conn_param terms;
    static atomic_uint used;

    /* A number that has a connection already is stale, whichever process of the host gives it. */
    terms = (struct rdma_conn_param){.qp_num = (getpid() % 0x7ff + 1) << 13 | used++ % (1 << 13)};
    return &terms;
}

struct rdma_cm_id *request_from(struct rdma_event_channel *channel, const char *ip, unsigned port)
{
    struct rdma_cm_id *id = route_to(channel, RDMA_PS_TCP, ip, port);

    check_ok(rdma_connect(id, bare_terms()));
    return id;
}

struct rdma_cm_event *next_event(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
    for (;;) {
        struct rdma_cm_event *event;

        if (!is_readable(channel->fd, PATIENCE_MS))
            fail_case("%s did not come", rdma_event_str(type));
        check_ok(rdma_get_cm_event(channel, &event));
        if (event->event == type)
            return event;
        if (event->event != RDMA_CM_EVENT_TIMEWAIT_EXIT)
            fail_case("%s (status %d) came in place of %s", rdma_event_str(event->event),
                      event->status, rdma_event_str(type));
        check_ok(rdma_ack_cm_event(event));
    }
}

struct event await_event(struct rdma_event_channel *channel, enum rdma_cm_event_type type,
                         int status)
{
    struct rdma_cm_event *event = next_event(channel, type);
    struct event copy = {event->id, event->listen_id, event->param.conn, event->param.ud};

    check_equal(event->status, status);
    if (copy.conn.private_data_len > 0)
        memcpy(copy.data, copy.conn.private_data, copy.conn.private_data_len);
    check_ok(rdma_ack_cm_event(event));
    return copy;
}

struct event await_request(struct rdma_event_channel *channel)
{
    struct event event = await_event(channel, RDMA_CM_EVENT_CONNECT_REQUEST, 0);

    keep_id(event.id);
    return event;
}

void give_memory(struct rdma_cm_id *id, struct end *end)
{
    end->context = id->verbs;
    if (!end->pd)
        end->pd = id->pd;
    end_open_device(end);
    end->buffer = allocate_pages(end->size);
    end->mr = register_memory(end->pd, end->buffer, end->size, end->access);
    end_offer(end, end->mr);
}

void give_qp(struct rdma_cm_id *id, struct end *end)
{
    give_memory(id, end);
    end->init.qp_type = id->qp_type;
    check_ok(rdma_create_qp(id, end->pd, &end->init));
    keep(&id->qp, destroy_qp);
    end->qp = id->qp;
    end->card.qp_num = id->qp->qp_num;
}

struct ibv_qp_attr query_qp(struct ibv_qp *qp)
{
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init;

    check_equal(ibv_query_qp(qp, &attr, (IBV_QP_DEST_QPN << 1) - 1, &init), 0);
    return attr;
}

const char *server_ip(const char *ip)
{
    if (is_between_hosts() && !strcmp(ip, LOOPBACK))
        return getenv("TEST_OTHER_ADDRESS");
    if (is_between_hosts() && !strcmp(ip, "::1"))
        return getenv("TEST_OTHER_ADDRESS6");
    require_one_host("no process can be reached at a loopback address");
    return ip;
}

const char *parent_ip(void)
{
    return is_between_hosts() ? getenv("RDMA_ADDR") : LOOPBACK;
}

struct side start_sides(enum rdma_port_space space, const char *ip)
{
    struct side side = {.end = default_end()};

    ip = server_ip(ip);
    side.is_server = fork_peer(&side.peer);
    side.channel = create_event_channel();
    if (side.is_server) {
        side.listener = listen_on(side.channel, space, ip);
        tell_number(side.peer, port_of(side.listener));
    } else {
        side.id = route_to(side.channel, space, ip, hear_number(side.peer));
    }
    return side;
}

struct event take_request(struct side *server)
{
    struct event event = expect_request(server->channel);

    check(event.listen_id == server->listener);
    server->id = event.id;
    give_qp(server->id, &server->end);
    return event;
}

void connect_sides(struct side *side)
{
    struct rdma_conn_param terms = {
        .private_data = &side->end.card,
        .private_data_len = sizeof(side->end.card),
        .responder_resources = RDMA_MAX_RESP_RES,
        .initiator_depth = RDMA_MAX_INIT_DEPTH,
        .retry_count = 7,
        .rnr_retry_count = 7,
    };
    struct event news;

    if (side->is_server) {
        news = take_request(side);
        check_ok(rdma_accept(side->id, &terms));
        expect_event(side->channel, ESTABLISHED);
    } else {
        give_qp(side->id, &side->end);
        check_ok(rdma_connect(side->id, &terms));
        news = expect_event(side->channel, ESTABLISHED);
    }
    memcpy(&side->end.remote, news.data, sizeof(side->end.remote));
    meet(side->peer);
}

void exchange_messages(struct side *side)
{
    struct end *end = &side->end;

    for (uint64_t turn = 0; turn < 2; turn++) {
        if (side->is_server == turn) {
            fill_pattern(end->buffer, MESSAGE_SIZE, turn);
            meet(side->peer);
            perform(end, IBV_WR_SEND, MESSAGE_SIZE);
        } else {
            post_receive(end, 0, MESSAGE_SIZE);
            meet(side->peer);
            check_equal(expect_completion(end->cq, IBV_WC_SUCCESS).byte_len, MESSAGE_SIZE);
            check_pattern(end->buffer, MESSAGE_SIZE, turn);
        }
    }
    meet(side->peer);
}
