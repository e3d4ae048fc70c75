/* Peers that speak another protocol, another version of ours, or ours wrongly. */
#include "cm/rsockets/fixture.h"
#include "rdmacm/rsocket/protocol.h"

static const struct stranger {
    const char *name;
    char magic[4];
    uint32_t version;
    uint32_t ring_size;
    const char *fact;
} strangers[] = {
    {"rdma-core's", {1}, 0, 0, "rdma-core's own library"},
    {"a later version", {'V', 'B', 'R', 'S'}, 2, 4096, "speaks version 2"},
    {"no ring", {'V', 'B', 'R', 'S'}, 1, 0, "ring of 0 bytes"},
};

static const struct stranger sound = {"sound", {'V', 'B', 'R', 'S'}, 1, 4096};

static struct rdma_conn_param *terms_of(const struct stranger *stranger)
{
    static struct vb_rs_hello hello;
    struct rdma_conn_param *terms = bare_terms();

    hello = (struct vb_rs_hello){.version = htobe32(stranger->version),
                                 .ring_size = htobe32(stranger->ring_size),
                                 .credits = htobe32(VB_RS_MIN_QUEUE)};
    memcpy(hello.magic, stranger->magic, sizeof(hello.magic));
    terms->private_data = &hello;
    terms->private_data_len = sizeof(hello);
    return terms;
}

static void a_listener_rejects_a_stranger_and_goes_on(void)
{
    const struct stranger *stranger = case_row();
    struct rdma_event_channel *channel = create_event_channel();
    int listener = open_listener(LOOPBACK, NULL);
    struct rdma_cm_id *id = route_to(channel, RDMA_PS_TCP, LOOPBACK, local_port(listener));

    check_ok(rdma_connect(id, terms_of(stranger)));

    struct event event = expect_failure(channel, REJECTED, REJECT_BY_CONSUMER);

    check(!memcmp(event.data, "VBRS\0\0\0\1", 8));
    expect_explanation("rsocket rejected", decimal(port_of(id)), stranger->fact);
    check_equal(events_now(listener, POLLIN), 0);

    int client = open_client(LOOPBACK, local_port(listener), NULL);

    check_peer(accept_one(listener), LOOPBACK, local_port(client));
}

static int start_connecting(struct rdma_event_channel *channel, struct rdma_cm_id **request)
{
    unsigned port = port_of(listen_on(channel, RDMA_PS_TCP, LOOPBACK));
    int fd = open_socket(LOOPBACK, SOCK_STREAM | SOCK_NONBLOCK);

    check_fails(rconnect(fd, AT(LOOPBACK, port)), EINPROGRESS);
    *request = expect_request(channel).id;
    return fd;
}

static void a_client_leaves_a_stranger_that_accepts(void)
{
    const struct stranger *stranger = case_row();
    struct rdma_cm_id *request;
    int fd = start_connecting(create_event_channel(), &request);

    check_ok(rdma_accept(request, terms_of(stranger)));
    check(await_events(fd, POLLOUT) & POLLERR);
    check_equal(get_option(fd, SOL_SOCKET, SO_ERROR), ECONNREFUSED);
    expect_explanation("rconnect gave up", stranger->fact);
}

static void a_client_says_which_version_rejected_it(void)
{
    struct rdma_cm_id *request;
    int fd = start_connecting(create_event_channel(), &request);
    struct rdma_conn_param *terms = terms_of(&strangers[1]);

    check_ok(rdma_reject(request, terms->private_data, terms->private_data_len));
    check(await_events(fd, POLLOUT) & POLLERR);
    expect_explanation("rconnect was refused", "speaks version 2", "this is version 1");
}

static void a_client_guesses_why_it_was_rejected_without_a_word(void)
{
    struct rdma_cm_id *request;
    int fd = start_connecting(create_event_channel(), &request);

    check_ok(rdma_reject(request, NULL, 0));
    check(await_events(fd, POLLOUT) & POLLERR);
    expect_explanation("rconnect was refused", "rdma-core's own library");
}

static void a_datagram_socket_rejects_a_strangers_lookup(void)
{
    struct rdma_event_channel *channel = create_event_channel();
    int fd = open_bound(LOOPBACK, SOCK_DGRAM, NULL);
    struct rdma_cm_id *id = route_to(channel, RDMA_PS_UDP, LOOPBACK, local_port(fd));

    check_ok(rdma_connect(id, terms_of(&strangers[1])));
    expect_failure(channel, UNREACHABLE, LOOKUP_REJECTED);
    expect_explanation("datagram rsocket rejected", "speaks version 2");
}

static const struct violation {
    const char *name;
    uint32_t message;
    uint32_t count;
} violations[] = {
    {"more data than the ring holds", VB_RS_DATA, 4097},
    {"a mapping past the table", VB_RS_MAPPING, 0},
    {"a window past the ring", VB_RS_WINDOW, 1},
    {"more credits than receives", VB_RS_CREDITS, 1},
    {"an unknown message", 7, 0},
};

static void a_message_that_breaks_the_protocol_resets_the_stream(void)
{
    const struct violation *violation = case_row();
    struct rdma_event_channel *channel = create_event_channel();
    int listener = open_listener(LOOPBACK, shrink_queues);
    struct rdma_cm_id *id = route_to(channel, RDMA_PS_TCP, LOOPBACK, local_port(listener));
    uint32_t immediate = violation->message << VB_RS_COUNT_BITS | violation->count;
    struct ibv_send_wr request = {.opcode = IBV_WR_SEND_WITH_IMM, .imm_data = htobe32(immediate)};
    struct ibv_send_wr *refused;
    struct end end = default_end();

    give_qp(id, &end);
    check_ok(rdma_connect(id, terms_of(&sound)));
    expect_event(channel, ESTABLISHED);

    int fd = accept_one(listener);

    check_equal(ibv_post_send(id->qp, &request, &refused), 0);
    check_fails(rrecv(fd, &(char){0}, 1, 0), EPROTO);
    expect_explanation("was reset", "protocol does not allow", hex(immediate));
    expect_event(channel, DISCONNECTED);
    check_ok(rclose(fd));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(a_listener_rejects_a_stranger_and_goes_on, strangers),
        CASE_FOR_EACH(a_client_leaves_a_stranger_that_accepts, strangers),
        CASE(a_client_says_which_version_rejected_it),
        CASE(a_client_guesses_why_it_was_rejected_without_a_word),
        CASE(a_datagram_socket_rejects_a_strangers_lookup),
        CASE_FOR_EACH(a_message_that_breaks_the_protocol_resets_the_stream, violations),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
