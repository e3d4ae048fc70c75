/* Datagram rsockets. */
#include "cm/rsockets/fixture.h"

#define HEADER_SIZE 20

/* The child has the bound socket, and the parent one that is not bound. */
struct meeting {
    bool is_server;
    struct peer peer;
    int fd;
    const char *ip;
    unsigned port;
};

static struct meeting start(const char *ip, void (*set_up)(int fd))
{
    struct meeting meeting = {.ip = server_ip(ip)};

    meeting.is_server = fork_peer(&meeting.peer);
    if (meeting.is_server) {
        meeting.fd = open_bound(meeting.ip, SOCK_DGRAM, set_up);
        meeting.port = local_port(meeting.fd);
        tell_number(meeting.peer, meeting.port);
    } else {
        meeting.fd = open_socket(meeting.ip, SOCK_DGRAM);
        meeting.port = (unsigned)hear_number(meeting.peer);
    }
    return meeting;
}

static void send_to(int fd, const char *text, const char *ip, unsigned port)
{
    check_equal(rsendto(fd, text, strlen(text), 0, AT(ip, port)), strlen(text));
}

static void echo(int fd)
{
    char bytes[4096];
    struct sockaddr_storage sender;
    socklen_t size = sizeof(sender);
    ssize_t length = rrecvfrom(fd, bytes, sizeof(bytes), 0, (struct sockaddr *)&sender, &size);

    check(length >= 0);
    check_equal(rsendto(fd, bytes, (size_t)length, 0, (struct sockaddr *)&sender, size), length);
}

static size_t longest_datagram(void)
{
    struct ibv_context **contexts = rdma_get_devices(NULL);
    struct ibv_port_attr port;

    check(contexts);
    check_equal(ibv_query_port(contexts[0], 1, &port), 0);
    rdma_free_devices(contexts);
    return ((size_t)128 << port.active_mtu) - HEADER_SIZE;
}

static const struct family {
    const char *name;
    const char *ip;
} families[] = {{"IPv4", LOOPBACK}, {"IPv6", "::1"}};

static void datagrams_keep_their_size_and_name_their_sender(void)
{
    struct meeting meeting = start(((const struct family *)case_row())->ip, NULL);
    const size_t longest = longest_datagram();
    const size_t lengths[] = {1, 0, 500, longest};
    uint8_t bytes[4096];
    struct sockaddr_storage sender;

    for (size_t i = 0; i < COUNT_OF(lengths) && meeting.is_server; i++)
        echo(meeting.fd);
    for (size_t i = 0; i < COUNT_OF(lengths) && !meeting.is_server; i++) {
        fill_pattern(bytes, lengths[i], i);
        check_equal(rsendto(meeting.fd, bytes, lengths[i], 0, AT(meeting.ip, meeting.port)),
                    lengths[i]);
        memset(bytes, 0, sizeof(bytes));
        check_equal(rrecvfrom(meeting.fd, bytes, sizeof(bytes), 0, (struct sockaddr *)&sender,
                              &(socklen_t){sizeof(sender)}),
                    lengths[i]);
        check_pattern(bytes, lengths[i], i);
        check_address((struct sockaddr *)&sender, meeting.ip, meeting.port);
    }
    check_fails(rsendto(meeting.fd, bytes, longest + 1, 0, AT(meeting.ip, meeting.port)), EMSGSIZE);
    expect_explanation("rsendto", decimal(longest + 1), decimal(longest));
    check_ok(rclose(meeting.fd));
}

static void a_burst_before_the_lookup_arrives_in_order_after_rclose(void)
{
    const uint32_t count = 200;
    struct meeting meeting = start(LOOPBACK, NULL);
    uint32_t got;

    if (!meeting.is_server) {
        set_option(meeting.fd, SOL_RDMA, RDMA_SQSIZE, SMALLEST);
        for (uint32_t i = 0; i < count; i++)
            check_equal(rsendto(meeting.fd, &i, sizeof(i), 0, AT(meeting.ip, meeting.port)),
                        sizeof(i));
        check_ok(rclose(meeting.fd));
    }
    meet(meeting.peer);
    for (uint32_t i = 0; i < count && meeting.is_server; i++) {
        check_equal(await_events(meeting.fd, POLLIN), POLLIN);
        check_equal(rread(meeting.fd, &got, sizeof(got)), sizeof(got));
        check_equal(got, i);
    }
}

static void a_short_buffer_cuts_a_datagram_and_peeking_keeps_it(void)
{
    struct meeting meeting = start(LOOPBACK, NULL);
    char got[8] = "";
    struct iovec parts[] = {{got, 1}, {got + 1, 2}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = COUNT_OF(parts)};

    if (!meeting.is_server) {
        meet(meeting.peer);
        send_to(meeting.fd, "abcdef", meeting.ip, meeting.port);
        send_to(meeting.fd, "next", meeting.ip, meeting.port);
        return;
    }
    check_fails(rrecv(meeting.fd, got, 1, MSG_DONTWAIT), EAGAIN);
    check_equal(events_now(meeting.fd, POLLIN | POLLOUT), POLLOUT);
    meet(meeting.peer);
    check_equal(rrecv(meeting.fd, NULL, 0, MSG_PEEK | MSG_TRUNC), 6);
    check_equal(rrecvmsg(meeting.fd, &message, 0), 3);
    check(!strcmp(got, "abc"));
    check_equal(message.msg_flags, MSG_TRUNC);
    check_equal(rrecv(meeting.fd, got, sizeof(got), MSG_WAITALL), 4);
}

static void a_connected_socket_hears_only_its_peer(void)
{
    int first = open_bound(LOOPBACK, SOCK_DGRAM, NULL);
    int second = open_socket(LOOPBACK, SOCK_DGRAM);
    int stranger = open_socket(LOOPBACK, SOCK_DGRAM);

    check_fails(rsend(second, "x", 1, 0), EDESTADDRREQ);
    check_ok(rconnect(second, AT(LOOPBACK, local_port(first))));
    check_peer(second, LOOPBACK, local_port(first));
    check_local(second, LOOPBACK, local_port(second));
    send_to(stranger, "stranger", LOOPBACK, local_port(second));
    check_ok(rclose(stranger));
    send_text(second, "hello");
    echo(first);
    expect_text(second, "hello");

    check_ok(rconnect(second, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr)));
    stranger = open_socket(LOOPBACK, SOCK_DGRAM);
    send_to(stranger, "anyone", LOOPBACK, local_port(second));
    expect_text(second, "anyone");
}

static void only_a_connected_socket_hears_that_nobody_is_there(void)
{
    int gone = open_bound(LOOPBACK, SOCK_DGRAM, NULL);
    int fd = open_socket(LOOPBACK, SOCK_DGRAM);
    int unconnected = open_socket(LOOPBACK, SOCK_DGRAM);
    unsigned port = local_port(gone);

    check_ok(rbind(fd, AT(LOOPBACK, 0)));
    check_ok(rbind(unconnected, AT(LOOPBACK, 0)));
    check_ok(rclose(gone));
    send_to(unconnected, "x", LOOPBACK, port);
    check_ok(rconnect(fd, AT(LOOPBACK, port)));
    send_text(fd, "x");
    check_fails(rrecv(fd, &(char){0}, 1, 0), ECONNREFUSED);
    check_equal(get_option(fd, SOL_SOCKET, SO_ERROR), 0);
    check_equal(events_within(unconnected, POLLIN, WATCH_MS), 0);
}

static void a_new_socket_on_an_old_port_is_found(void)
{
    int server = open_bound(LOOPBACK, SOCK_DGRAM, NULL);
    int client = open_bound(LOOPBACK, SOCK_DGRAM, NULL);
    unsigned port = local_port(server);

    send_to(client, "old", LOOPBACK, port);
    expect_text(server, "old");

    /* At once, if it speaks first. */
    check_ok(rclose(server));
    server = open_socket(LOOPBACK, SOCK_DGRAM);
    check_ok(rbind(server, AT(LOOPBACK, port)));
    send_to(server, "hello", LOOPBACK, local_port(client));
    echo(client);
    expect_text(server, "hello");

    check_ok(rclose(server));
    server = open_socket(LOOPBACK, SOCK_DGRAM);
    check_ok(rbind(server, AT(LOOPBACK, port)));
    usleep(1010 * 1000);
    send_to(client, "new", LOOPBACK, port);
    expect_text(server, "new");
}

static void an_ipv6_wildcard_takes_ipv4_too(void)
{
    int server = open_socket("::", SOCK_DGRAM);
    int client = open_socket(LOOPBACK, SOCK_DGRAM);
    struct sockaddr_in6 sender;

    set_option(server, IPPROTO_IPV6, IPV6_V6ONLY, false);
    check_ok(rbind(server, AT("::", 0)));
    send_to(client, "four", LOOPBACK, local_port(server));
    check_equal(rrecvfrom(server, &(char){0}, 1, MSG_PEEK, (struct sockaddr *)&sender,
                          &(socklen_t){sizeof(sender)}),
                1);
    check_address((struct sockaddr *)&sender, "::ffff:" LOOPBACK, local_port(client));
    echo(server);
    expect_text(client, "four");
}

static void *take_one(void *argument)
{
    expect_text(*(int *)argument, "one");
    return NULL;
}

static void each_sleeping_reader_gets_a_datagram(void)
{
    int server = open_bound(LOOPBACK, SOCK_DGRAM, NULL);
    int client = open_socket(LOOPBACK, SOCK_DGRAM);
    pthread_t readers[3];

    for (size_t i = 0; i < COUNT_OF(readers); i++)
        readers[i] = start_sleeper(take_one, &server);
    for (size_t i = 0; i < COUNT_OF(readers); i++)
        send_to(client, "one", LOOPBACK, local_port(server));
    for (size_t i = 0; i < COUNT_OF(readers); i++)
        join_thread(readers[i]);
}

static void what_a_full_socket_cannot_hold_is_dropped(void)
{
    int server = open_bound(LOOPBACK, SOCK_DGRAM, shrink_queues);
    int client = open_socket(LOOPBACK, SOCK_DGRAM);
    uint32_t got;

    check_ok(rconnect(client, AT(LOOPBACK, local_port(server))));
    for (uint32_t i = 0; i < 40; i++)
        check_equal(rsend(client, &i, sizeof(i), 0), sizeof(i));
    expect_explanation("datagram", "dropped");
    for (uint32_t i = 0; i < 16; i++) {
        check_equal(rread(server, &got, sizeof(got)), sizeof(got));
        check_equal(got, i);
    }
    send_text(client, "last");
    do
        check_equal(rread(server, &got, sizeof(got)), sizeof(got));
    while (memcmp(&got, "last", sizeof(got)) != 0);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(datagrams_keep_their_size_and_name_their_sender, families),
        CASE(a_burst_before_the_lookup_arrives_in_order_after_rclose),
        CASE(a_short_buffer_cuts_a_datagram_and_peeking_keeps_it),
        CASE(a_connected_socket_hears_only_its_peer),
        CASE(only_a_connected_socket_hears_that_nobody_is_there),
        CASE(a_new_socket_on_an_old_port_is_found),
        CASE(an_ipv6_wildcard_takes_ipv4_too),
        CASE(each_sleeping_reader_gets_a_datagram),
        CASE(what_a_full_socket_cannot_hold_is_dropped),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
