/* The connection manager and a port that is down, in real time: a message is repeated after 4 s. */
#include "cm/fixture.h"
#include "faults/fixture.h"

#define QUIET_MS 250

/* Each of the ids loses the message that it is named for. */
enum loss {
    REQUEST,
    REPLY,
    READY,
    DISCONNECT,
    LOOKUP,
    LOSS_COUNT,
};

/* Each id has a channel of its own, and so has each listener. */
static struct rdma_cm_id *ids[LOSS_COUNT];

static enum rdma_port_space space_of(enum loss loss)
{
    return loss == LOOKUP ? RDMA_PS_UDP : RDMA_PS_TCP;
}

static void prepare_server(struct peer client, enum loss loss)
{
    struct rdma_event_channel *channel = create_event_channel();

    ids[loss] = listen_on(channel, space_of(loss), server_ip(LOOPBACK));
    tell_number(client, port_of(ids[loss]));
    if (loss == REQUEST || loss == LOOKUP)
        return;
    ids[loss] = expect_request(channel).id;
    if (loss != REPLY)
        check_ok(rdma_accept(ids[loss], bare_terms()));
    if (loss == DISCONNECT)
        expect_event(channel, ESTABLISHED);
}

static void prepare_client(struct peer server, enum loss loss)
{
    struct rdma_event_channel *channel = create_event_channel();

    ids[loss] = route_to(channel, space_of(loss), server_ip(LOOPBACK), hear_number(server));
    if (loss == REQUEST || loss == LOOKUP)
        return;
    check_ok(rdma_connect(ids[loss], bare_terms()));
    if (loss != REPLY)
        expect_event(channel, CONNECT_RESPONSE);
    if (loss == DISCONNECT)
        check_ok(rdma_establish(ids[loss]));
}

static void speak(bool is_server)
{
    if (is_server) {
        check_ok(rdma_accept(ids[REPLY], bare_terms()));
        return;
    }
    check_ok(rdma_connect(ids[REQUEST], bare_terms()));
    check_ok(rdma_establish(ids[READY]));
    check_ok(rdma_disconnect(ids[DISCONNECT]));
    check_ok(rdma_connect(ids[LOOKUP], NULL));
}

static void hear_at_last(bool is_server)
{
    if (is_server) {
        check_ok(rdma_accept(expect_request(ids[REQUEST]->channel).id, bare_terms()));
        check_ok(rdma_accept(expect_request(ids[LOOKUP]->channel).id, bare_terms()));
        expect_event(ids[READY]->channel, ESTABLISHED);
        expect_event(ids[DISCONNECT]->channel, DISCONNECTED);
        check_ok(rdma_disconnect(ids[DISCONNECT]));
    } else {
        expect_event(ids[REQUEST]->channel, CONNECT_RESPONSE);
        expect_event(ids[REPLY]->channel, CONNECT_RESPONSE);
        expect_event(ids[DISCONNECT]->channel, DISCONNECTED);
        expect_event(ids[LOOKUP]->channel, ESTABLISHED);
    }
}

static const struct outage {
    const char *name;
    bool is_at_server;
} outages[] = {{"at the server", true}, {"at the client", false}};

static void nothing_crosses_and_everything_comes_again(void)
{
    const struct outage *row = case_row();
    struct peer peer;
    bool is_server = fork_peer(&peer);

    for (enum loss loss = 0; loss < LOSS_COUNT; loss++)
        (is_server ? prepare_server : prepare_client)(peer, loss);
    meet(peer);

    struct verbatim_fault *fault =
        is_server == row->is_at_server ? add_fault("port:now:down") : NULL;

    meet(peer);
    speak(is_server);
    meet(peer);
    for (enum loss loss = 0; loss < LOSS_COUNT; loss++)
        check(!is_readable(ids[loss]->channel->fd, loss == 0 ? QUIET_MS : 0));
    meet(peer);
    if (fault)
        dispose(fault);
    hear_at_last(is_server);
    expect_explanation("connection request", "was lost", "port is down");
    meet(peer);
}

static void a_death_is_not_heard_of_while_the_port_is_down(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    connect_sides(&side);
    if (side.is_server)
        meet(side.peer);

    struct verbatim_fault *fault = add_fault("port:now:down");

    kill_child(side.peer);
    check(!is_readable(side.channel->fd, QUIET_MS));
    dispose(fault);
    expect_event(side.channel, DISCONNECTED);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(nothing_crosses_and_everything_comes_again, outages),
        CASE(a_death_is_not_heard_of_while_the_port_is_down),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
