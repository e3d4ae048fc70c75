/*
 * A peer that is killed at any instruction neither hangs nor corrupts the survivor.
 *
 * The survivor takes one connection after another from victims, which an executioner starts and
 * kills. Meanwhile a feeder keeps up traffic of its own into the same completion queue.
 */
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <string.h>

#include "support/support.h"

#define WARM_UP_ROUNDS 10

static uint64_t rounds;
static struct sockaddr_in address = {.sin_family = AF_INET};

/* Takes the next event, and the card in it if `card` is not NULL. Returns its id. */
static struct rdma_cm_id *expect_cm_event(struct rdma_event_channel *channel,
                                          enum rdma_cm_event_type type, struct card *card)
{
    struct rdma_cm_event *event;

    if (!is_readable(channel->fd, PATIENCE_MS))
        fail_case("waited in vain for %s", rdma_event_str(type));
    check_equal(rdma_get_cm_event(channel, &event), 0);
    check_equal(event->event, type);

    struct rdma_cm_id *id = event->id;

    if (card)
        memcpy(card, event->param.conn.private_data, sizeof(*card));
    check_equal(rdma_ack_cm_event(event), 0);
    return id;
}

/* Gives the id a QP, and returns what to connect or accept with. */
static struct rdma_conn_param equip(struct rdma_cm_id *id, struct end *end)
{
    uint8_t one_millisecond = 8;

    check_equal(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &one_millisecond,
                                sizeof(one_millisecond)),
                0);
    end->context = id->verbs;
    end_open_device(end);
    check_equal(rdma_create_qp(id, end->pd, &end->init), 0);
    end->qp = id->qp;
    end_open(end);
    return (struct rdma_conn_param){
        .private_data = &end->card,
        .private_data_len = sizeof(end->card),
        .responder_resources = 1,
        .initiator_depth = 1,
        .retry_count = 1,
        .rnr_retry_count = 7,
    };
}

static void be_victim(struct peer executioner)
{
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct traffic flow = new_traffic(default_end());
    struct rdma_cm_id *id;

    check(channel);
    check_equal(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP), 0);
    check_equal(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, PATIENCE_MS), 0);
    expect_cm_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED, NULL);
    check_equal(rdma_resolve_route(id, PATIENCE_MS), 0);
    expect_cm_event(channel, RDMA_CM_EVENT_ROUTE_RESOLVED, NULL);

    struct rdma_conn_param parameters = equip(id, &flow.end);

    check_equal(rdma_connect(id, &parameters), 0);
    expect_cm_event(channel, RDMA_CM_EVENT_ESTABLISHED, &flow.end.remote);
    traffic_start(&flow);
    traffic_run_until_told(&flow, executioner);
}

/* It never opens the device, so each victim is a fresh process. */
static void be_executioner(struct peer survivor)
{
    uint64_t random = number_from_environment("TEST_SEED", 1);

    hear(survivor, &address, sizeof(address));
    for (uint64_t round = 0; round < rounds; round++) {
        struct peer victim = spawn(be_victim);

        hear_number(survivor);
        pause_at_random(&random, is_by_roce() ? 20000 : 1000);
        /* Some die stopped, with whatever they held at that moment. */
        if (round % 4 == 0)
            stop_child(victim);
        kill_child(victim);
        hear_number(survivor);
    }
}

static struct rdma_cm_id *listen_anywhere(struct rdma_event_channel *channel)
{
    const char *host = getenv("RDMA_ADDR");
    struct rdma_cm_id *listener;

    check_equal(inet_pton(AF_INET, host ? host : "127.0.0.1", &address.sin_addr), 1);
    check_equal(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP), 0);
    check_equal(rdma_bind_addr(listener, (struct sockaddr *)&address), 0);
    check_equal(rdma_listen(listener, 1), 0);
    address.sin_port = rdma_get_src_port(listener);
    return listener;
}

static uint64_t outlive_victim(struct rdma_event_channel *channel, struct traffic *steady,
                               struct peer executioner)
{
    size_t mark = kept_so_far();
    struct traffic doomed = new_traffic(end_beside(&steady->end));
    struct traffic *flows[] = {steady, &doomed};
    struct rdma_cm_id *id =
        expect_cm_event(channel, RDMA_CM_EVENT_CONNECT_REQUEST, &doomed.end.remote);
    struct rdma_conn_param parameters = equip(id, &doomed.end);

    check_equal(rdma_accept(id, &parameters), 0);
    expect_cm_event(channel, RDMA_CM_EVENT_ESTABLISHED, NULL);
    traffic_start(&doomed);
    tell_number(executioner, 0);
    wait_until((traffic_poll(flows, 2), doomed.failure && doomed.receives_posted == 0));
    /* A kernel may take a dying process's regions away before its QPs. */
    if (is_verbatim())
        check_equal(doomed.failure, IBV_WC_RETRY_EXC_ERR);
    /* By RoCE, nothing speaks for a process that was killed. */
    if (!is_by_roce())
        check(expect_cm_event(channel, RDMA_CM_EVENT_DISCONNECTED, NULL) == id);
    traffic_check_guard(&doomed);

    rdma_destroy_qp(id);
    check_equal(rdma_destroy_id(id), 0);
    dispose_since(mark);
    tell_number(executioner, 0);
    traffic_advance(flows, 1, 2);
    /* By RoCE, a victim whose first SEND beat the receives waits out an RNR timer of 655 ms. */
    return is_by_roce() ? doomed.completed : doomed.received;
}

static void random_kills_never_harm_the_survivor(void)
{
    /* Between hosts it takes half a second to tell a death from a reset. */
    rounds = number_from_environment("TEST_ROUNDS", is_between_hosts() ? 8
                                                    : is_sanitized()   ? 100
                                                                       : 1000);

    struct peer executioner = spawn(be_executioner);
    struct peer feeder = spawn(traffic_partner);
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct traffic steady = new_traffic(default_end());
    size_t descriptors = SIZE_MAX / 2;
    size_t mappings = SIZE_MAX / 2;
    uint64_t messages = 0;

    check(channel);

    struct rdma_cm_id *listener = listen_anywhere(channel);
    struct ibv_context **contexts = rdma_get_devices(NULL);

    check(contexts);
    steady.end.context = contexts[0];
    end_connect(&steady.end, feeder);
    traffic_start(&steady);
    tell(executioner, &address, sizeof(address));
    for (uint64_t round = 0; round < rounds; round++) {
        case_set_deadline(60);
        note("round %ju", (uintmax_t)round);
        messages += outlive_victim(channel, &steady, executioner);
        if (round == WARM_UP_ROUNDS) {
            descriptors = count_descriptors();
            mappings = count_shared_mappings();
        }
    }
    /* Otherwise the kills did not come under traffic. */
    check(messages >= rounds);
    /* A few may come and go with the last victim. A leak would be one a round. */
    wait_until(count_descriptors() <= descriptors + 8);
    wait_until(count_shared_mappings() <= mappings + 8);
    traffic_check_guard(&steady);
    meet(feeder);
    check_equal(rdma_destroy_id(listener), 0);
    rdma_destroy_event_channel(channel);
    rdma_free_devices(contexts);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(random_kills_never_harm_the_survivor),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
