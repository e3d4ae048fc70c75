/* Names, connecting and accepting, options, bad arguments, and what a process keeps. */
#include <fcntl.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <verbatim/fault.h>

#include "cm/rsockets/fixture.h"

static void both_ends_know_both_names(void)
{
    int listener = open_listener("0.0.0.0", NULL);
    unsigned port = local_port(listener);
    int client = open_socket(LOOPBACK, SOCK_STREAM);
    struct sockaddr_in peer;
    socklen_t size = sizeof(peer);

    check_local(client, "0.0.0.0", 0);
    check_fails(rgetpeername(client, (struct sockaddr *)&peer, &size), ENOTCONN);
    check_ok(rbind(client, AT("127.0.0.5", 0)));
    check_ok(rconnect(client, AT(LOOPBACK, port)));

    int server = raccept(listener, (struct sockaddr *)&peer, &size);

    check_address((struct sockaddr *)&peer, "127.0.0.5", local_port(client));
    check_peer(server, "127.0.0.5", local_port(client));
    check_local(server, LOOPBACK, port);
    check_peer(client, LOOPBACK, port);

    /* librspreload learns a socket's family in this way. */
    size = 0;
    check_ok(rgetsockname(client, NULL, &size));
    check_equal(size, sizeof(peer));
}

static void allow_ipv4(int fd)
{
    set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, false);
}

static void forbid_ipv4(int fd)
{
    set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, true);
}

static void ipv6_sockets_reach_ipv4_unless_told_not_to(void)
{
    const char *mapped = "::ffff:" LOOPBACK;
    int listener = open_listener("::", allow_ipv4);
    int client = open_client(LOOPBACK, local_port(listener), NULL);

    check_peer(accept_one(listener), mapped, local_port(client));

    client = open_bound("::", SOCK_STREAM, allow_ipv4);

    unsigned port = local_port(client);

    check_ok(rconnect(client, AT(mapped, local_port(listener))));
    check_local(client, mapped, port);
    check_peer(accept_one(listener), mapped, port);

    client = open_bound("::", SOCK_STREAM, forbid_ipv4);
    check_fails(rconnect(client, AT(mapped, local_port(listener))), ENETUNREACH);
    check_ok(rlisten(client, 1));
    check_fails(rconnect(open_socket(LOOPBACK, SOCK_STREAM), AT(LOOPBACK, local_port(client))),
                ECONNREFUSED);
}

static void connecting_and_accepting_need_not_block(void)
{
    int listener = open_listener(LOOPBACK, make_nonblocking);
    int client = open_socket(LOOPBACK, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC);
    unsigned port = local_port(listener);

    check_equal(rfcntl(client, F_GETFL), O_RDWR | O_NONBLOCK);
    check_equal(rfcntl(client, F_GETFD), FD_CLOEXEC);
    check_fails(raccept(listener, NULL, NULL), EAGAIN);
    check_equal(events_now(listener, POLLIN), 0);
    check_fails(rconnect(client, AT(LOOPBACK, port)), EINPROGRESS);
    check_equal(await_events(client, POLLIN | POLLOUT), POLLOUT);
    check_equal(get_option(client, SOL_SOCKET, SO_ERROR), 0);
    check_ok(rconnect(client, AT(LOOPBACK, port)));
    check_fails(rconnect(client, AT(LOOPBACK, port)), EISCONN);
    send_text(client, "early");
    check_equal(await_events(listener, POLLIN), POLLIN);

    int server = accept_one(listener);

    check_equal(rfcntl(server, F_GETFL), O_RDWR);
    expect_text(server, "early");
}

static void a_refused_socket_can_try_again(void)
{
    int listener = open_listener(LOOPBACK, NULL);
    int client = open_bound(LOOPBACK, SOCK_STREAM, NULL);
    int gone = open_listener(LOOPBACK, NULL);
    unsigned own_port = local_port(client);
    unsigned port = local_port(gone);

    check_ok(rclose(gone));
    check_fails(rconnect(client, AT(LOOPBACK, port)), ECONNREFUSED);
    make_nonblocking(client);
    check_fails(rconnect(client, AT(LOOPBACK, port)), EINPROGRESS);
    check_equal(await_events(client, POLLOUT), POLLOUT | POLLERR | POLLHUP);
    check_equal(get_option(client, SOL_SOCKET, SO_ERROR), ECONNREFUSED);
    check_equal(get_option(client, SOL_SOCKET, SO_ERROR), 0);
    check_ok(rfcntl(client, F_SETFL, 0));
    check_ok(rconnect(client, AT(LOOPBACK, local_port(listener))));
    check_peer(accept_one(listener), LOOPBACK, own_port);
}

static void requests_beyond_the_backlog_wait_their_turn(void)
{
    int listener = open_listener(LOOPBACK, shrink_queues);
    unsigned port = local_port(listener);

    check_ok(rlisten(listener, 0));

    int first = open_client(LOOPBACK, port, NULL);
    int second = open_socket(LOOPBACK, SOCK_STREAM | SOCK_NONBLOCK);
    int third = open_socket(LOOPBACK, SOCK_STREAM | SOCK_NONBLOCK);

    check_fails(rconnect(second, AT(LOOPBACK, port)), EINPROGRESS);
    check_equal(events_within(second, POLLOUT, 5 * WATCH_MS), 0);
    check_fails(rconnect(second, AT(LOOPBACK, port)), EALREADY);
    check_fails(rsend(second, "x", 1, 0), EAGAIN);
    check_peer(accept_one(listener), LOOPBACK, local_port(first));
    check_equal(await_events(second, POLLOUT), POLLOUT);

    check_fails(rconnect(third, AT(LOOPBACK, port)), EINPROGRESS);
    check_equal(await_events(listener, POLLIN), POLLIN);
    check_ok(rclose(listener));
    check(await_events(second, POLLIN) & POLLERR);
    check_equal(get_option(second, SOL_SOCKET, SO_ERROR), ECONNRESET);
    check(await_events(third, POLLOUT) & POLLERR);
    check_equal(get_option(third, SOL_SOCKET, SO_ERROR), ECONNREFUSED);
    send_text(first, "still there");
}

static void options_are_kept_clamped_and_inherited(void)
{
    int listener = open_listener(LOOPBACK, shrink_queues);

    set_option(listener, IPPROTO_TCP, TCP_NODELAY, 7);
    set_option(listener, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(listener, SOL_RDMA, RDMA_INLINE, INT_MAX);
    check_equal(get_option(listener, SOL_SOCKET, SO_ACCEPTCONN), 1);
    open_client(LOOPBACK, local_port(listener), NULL);

    int fd = accept_one(listener);
    struct tcp_info info;

    check_equal(get_option(fd, IPPROTO_TCP, TCP_NODELAY), 1);
    check_equal(get_option(fd, SOL_SOCKET, SO_KEEPALIVE), 1);
    check_equal(get_option(fd, SOL_RDMA, RDMA_INLINE), 256);
    check_equal(get_option(fd, SOL_RDMA, RDMA_SQSIZE), 16);
    check_equal(get_option(fd, SOL_SOCKET, SO_TYPE), SOCK_STREAM);
    check_equal(get_option(fd, IPPROTO_TCP, TCP_MAXSEG), 4096);
    check_ok(rgetsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)}));
    check_equal(info.tcpi_state, TCP_ESTABLISHED);

    set_option(fd, SOL_SOCKET, SO_RCVBUF, MIB);
    check_equal(get_option(fd, SOL_SOCKET, SO_RCVBUF), 4 * KIB);
    check_fails(rsetsockopt(fd, SOL_RDMA, RDMA_SQSIZE, &(int){64}, sizeof(int)), EISCONN);
    check_fails(rsetsockopt(fd, SOL_SOCKET, SO_BROADCAST, &(int){1}, sizeof(int)), ENOPROTOOPT);
    check_fails(rsetsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){1}, sizeof(int)), ENOPROTOOPT);
    check_fails(rsetsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){-1}, sizeof(int)), EINVAL);
    check_fails(rsetsockopt(fd, SOL_SOCKET, SO_LINGER, &(int){1}, sizeof(int)), EINVAL);
    expect_explanation("SO_LINGER", "optlen is 4", "8");
}

static void a_route_can_be_read_and_given(void)
{
    int listener = open_listener(LOOPBACK, NULL);
    int fd = open_client(LOOPBACK, local_port(listener), NULL);
    struct ibv_path_data route;
    socklen_t size = sizeof(route);

    check_ok(rgetsockopt(fd, SOL_RDMA, RDMA_ROUTE, &route, &size));
    check_equal(size, sizeof(route));
    check_fails(rsetsockopt(fd, SOL_RDMA, RDMA_ROUTE, &route, size), EINVAL);
    route.path.mtu = IBV_MTU_512;
    fd = open_socket(LOOPBACK, SOCK_STREAM);
    check_ok(rsetsockopt(fd, SOL_RDMA, RDMA_ROUTE, &route, size));
    check_ok(rconnect(fd, AT(LOOPBACK, local_port(listener))));
    check_equal(get_option(fd, IPPROTO_TCP, TCP_MAXSEG), 512);
}

static void reuse_address(int fd)
{
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, true);
}

static void a_port_is_shared_only_with_so_reuseaddr(void)
{
    unsigned port = local_port(open_bound(LOOPBACK, SOCK_STREAM, reuse_address));
    int fd = open_socket(LOOPBACK, SOCK_STREAM);

    check_ok(rbind(open_socket(LOOPBACK, SOCK_DGRAM), AT(LOOPBACK, port)));
    check_fails(rbind(fd, AT(LOOPBACK, port)), EADDRINUSE);
    reuse_address(fd);
    check_ok(rbind(fd, AT(LOOPBACK, port)));
    check_fails(rbind(fd, AT(LOOPBACK, 0)), EINVAL);
}

static void write_default(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CREAT, 0644);

    check_equal(write(fd, text, strlen(text)), strlen(text));
    close(fd);
}

static void an_administrator_sets_the_defaults(void)
{
    enter_namespaces(CLONE_NEWNS);
    check_ok(mount("none", "/etc", "tmpfs", 0, NULL));
    check_ok(mkdir("/etc/rdma", 0755));
    check_ok(mkdir("/etc/rdma/rsocket", 0755));
    write_default("/etc/rdma/rsocket/mem_default", "1000000\n");
    write_default("/etc/rdma/rsocket/sqsize_default", "99999999999");
    write_default("/etc/rdma/rsocket/inline_default", "1k\n");

    int fd = open_socket(LOOPBACK, SOCK_STREAM);

    check_equal(get_option(fd, SOL_SOCKET, SO_RCVBUF), 1000000);
    check_equal(get_option(fd, SOL_RDMA, RDMA_SQSIZE), 4096);
    check_equal(get_option(fd, SOL_RDMA, RDMA_INLINE), 64);
    expect_explanation("inline_default", "ignored");
    check_ok(umount("/etc"));
}

static void bad_arguments_are_refused(void)
{
    struct ends ends = open_ends(NULL);
    int idle = open_socket(LOOPBACK, SOCK_STREAM);
    char byte = 0;

    check_fails(rsocket(AF_UNIX, SOCK_STREAM, 0), EOPNOTSUPP);
    check_fails(rsocket(AF_INET, SOCK_RAW, 0), EOPNOTSUPP);
    check_fails(rsocket(AF_INET, SOCK_STREAM, IPPROTO_UDP), EOPNOTSUPP);
    check_fails(rsend(STDERR_FILENO, &byte, 1, 0), EBADF);
    expect_explanation("rsend", "descriptor 2", "not an open rsocket");
    check_fails(rclose(-1), EBADF);
    check_fails(rclose(INT_MAX), EBADF);
    check_fails(rbind(idle, AT("::1", 0)), EAFNOSUPPORT);
    check_fails(rbind(idle, at(LOOPBACK, 0), 8), EINVAL);
    check_fails(rconnect(idle, NULL, 16), EFAULT);
    check_fails(raccept(idle, NULL, NULL), EINVAL);
    check_fails(rrecv(idle, &byte, 1, 0), ENOTCONN);
    check_fails(rsend(idle, &byte, 1, 0), ENOTCONN);
    check_fails(rshutdown(idle, SHUT_RD), ENOTCONN);
    check_fails(riomap(idle, &byte, 1, PROT_WRITE, 0, 0), ENOTCONN);
    check_fails(rlisten(open_socket(LOOPBACK, SOCK_DGRAM), 1), EOPNOTSUPP);
    check_fails(rlisten(ends.client, 1), EINVAL);
    check_fails(rshutdown(ends.client, 9), EINVAL);
    check_fails(rsend(ends.client, &byte, 1, MSG_OOB), EOPNOTSUPP);
    check_fails(rsend(ends.client, NULL, 1, 0), EFAULT);
    check_fails(rwritev(ends.client, &(struct iovec){&byte, 1}, -1), EINVAL);
    check_fails(rsendmsg(ends.client, &(struct msghdr){.msg_controllen = 16}, 0), EOPNOTSUPP);
    check_fails(rfcntl(ends.client, F_DUPFD, 0), EOPNOTSUPP);
    check_fails(riomap(ends.client, &byte, 1, PROT_READ, 0, 0), EINVAL);
    check_fails(riomap(ends.client, &byte, 1, PROT_WRITE, 0, 0), ENOMEM);
    send_text(ends.client, "unharmed");
    expect_text(ends.server, "unharmed");
    check_ok(rclose(idle));
    check_fails(rclose(idle), EBADF);
}

static void a_child_can_only_close_its_parents_sockets(void)
{
    struct ends ends = open_ends(NULL);
    struct peer peer;

    if (fork_peer(&peer)) {
        check_fails(rsend(ends.client, "x", 1, 0), EIO);
        expect_explanation("rsend", "before fork");
        check_equal(await_events(ends.server, POLLIN), POLLNVAL);
        check_ok(dup2(open("/dev/null", O_RDONLY), ends.server) < 0);
        check_equal(events_now(ends.server, POLLIN), POLLIN);
        check_ok(rclose(ends.client));
        check_fails(fcntl(ends.client, F_GETFD), EBADF);
        ends = open_ends(NULL);
        send_text(ends.client, "own");
        expect_text(ends.server, "own");
        return;
    }
    join_child(peer);
    send_text(ends.client, "parent");
    expect_text(ends.server, "parent");
    check_equal(events_now(ends.client, POLLIN), 0);
}

static const struct fault {
    const char *name;
    const char *rule;
} faults[] = {
    {"a request fails", "write:nth=1:RETRY_EXC_ERR"},
    {"the device is removed", "device:now:unplugged"},
};

static void a_fault_of_the_device_resets_both_ends(void)
{
    const struct fault *fault = case_row();
    struct ends ends = open_ends(NULL);
    char got[8];

    send_text(ends.client, "first");
    expect_text(ends.server, "first");
    check_equal(verbatim_fault_add(fault->rule, NULL), 0);
    if (rsend(ends.client, "x", 1, 0) == 1)
        check_equal(rrecv(ends.client, got, sizeof(got), 0), -1);
    check_equal(errno, ECONNRESET);
    check_equal(events_now(ends.client, 0), POLLHUP);
    check_equal(await_events(ends.server, 0), POLLERR | POLLHUP);
    check_equal(get_option(ends.server, SOL_SOCKET, SO_ERROR), ECONNRESET);
    check_ok(rclose(ends.client));
    check_ok(rclose(ends.server));
}

static void use_and_close(void)
{
    struct ends ends = open_ends(NULL);
    int fd = open_bound(LOOPBACK, SOCK_DGRAM, NULL);

    check_equal(rsendto(fd, "self", 4, 0, AT(LOOPBACK, local_port(fd))), 4);
    expect_text(fd, "self");
    check_equal(events_within(ends.client, POLLIN, 1), 0);
    check_ok(rclose(ends.client));
    check_ok(rclose(ends.server));
    check_ok(rclose(fd));
}

/* librdmacm keeps its context, so the first round is not counted. */
static void the_last_close_leaves_nothing(void)
{
    size_t threads = count_threads();
    size_t mappings = count_shared_mappings();

    use_and_close();

    size_t descriptors = count_descriptors();

    use_and_close();
    wait_until(count_threads() == threads);
    check_equal(count_descriptors(), descriptors);
    check_equal(count_shared_mappings(), mappings);
    expect_silence();
}

/* Of the processor, for so many connections, which stay open. */
static clock_t time_to_connect(int listener, int count)
{
    clock_t start = clock();

    for (int i = 0; i < count; i++) {
        open_client(LOOPBACK, local_port(listener), shrink_queues);
        accept_one(listener);
    }
    return clock() - start;
}

static void a_connection_costs_no_more_beside_many(void)
{
    int listener = open_listener(LOOPBACK, shrink_queues);
    clock_t early = time_to_connect(listener, 30);

    time_to_connect(listener, 200);
    check(time_to_connect(listener, 30) < 4 * early);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(both_ends_know_both_names),
        CASE(ipv6_sockets_reach_ipv4_unless_told_not_to),
        CASE(connecting_and_accepting_need_not_block),
        CASE(a_refused_socket_can_try_again),
        CASE(requests_beyond_the_backlog_wait_their_turn),
        CASE(options_are_kept_clamped_and_inherited),
        CASE(a_route_can_be_read_and_given),
        CASE(a_port_is_shared_only_with_so_reuseaddr),
        CASE(an_administrator_sets_the_defaults),
        CASE(bad_arguments_are_refused),
        CASE(a_child_can_only_close_its_parents_sockets),
        CASE_FOR_EACH(a_fault_of_the_device_resets_both_ends, faults),
        CASE(the_last_close_leaves_nothing),
        CASE(a_connection_costs_no_more_beside_many),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
