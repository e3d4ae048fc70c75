/* RDMA netlink, spoken by hand. tests/cli/test_rdma_tool.py has what `rdma` makes of it. */
#include <fcntl.h>
#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>
#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cm/fixture.h"

#define NLDEV(command) RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_##command)
#define SEQUENCE 77

/* What fortified programs call. */
ssize_t checked_recv(int fd, void *data, size_t length, size_t room,
                     int flags) __asm__("__recv_chk");
ssize_t checked_recvfrom(int fd, void *data, size_t length, size_t room, int flags, void *address,
                         socklen_t *address_length) __asm__("__recvfrom_chk");

struct request {
    struct nlmsghdr header;
    struct {
        struct nlattr head;
        uint32_t value;
    } attributes[2];
};

struct reply {
    struct nlmsghdr header;
    union {
        int error;
        char bytes[4 * KIB];
    };
};

static const struct sockaddr_nl kernel = {AF_NETLINK};

static int open_netlink(void)
{
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_RDMA);

    check(fd >= 0);
    return fd;
}

/* For the first device, and with one more attribute. */
static struct request request_for(uint16_t type, uint16_t flags, uint16_t attribute, uint32_t value)
{
    return (struct request){
        {sizeof(struct request), type, NLM_F_REQUEST | flags, SEQUENCE},
        {{{8, RDMA_NLDEV_ATTR_DEV_INDEX}, 0}, {{8, attribute}, value}},
    };
}

static void ask(int fd, struct request request)
{
    check_equal(send(fd, &request, sizeof(request), 0), sizeof(request));
}

static struct reply next_reply(int fd)
{
    struct reply reply;
    ssize_t length = recv(fd, &reply, sizeof(reply), 0);

    check(length > 0 && length == reply.header.nlmsg_len);
    check_equal(reply.header.nlmsg_seq, SEQUENCE);
    return reply;
}

static void expect_verdict(int fd, int error)
{
    struct reply reply = next_reply(fd);

    check_equal(reply.header.nlmsg_type, NLMSG_ERROR);
    check_equal(reply.error, -error);
    check(!is_readable(fd, 0));
}

static size_t count_dump(int fd, uint16_t type)
{
    size_t count = 0;

    ask(fd, request_for(type, NLM_F_DUMP, 0, 0));
    for (; next_reply(fd).header.nlmsg_type == type; count++)
        check(is_readable(fd, 0));
    check(!is_readable(fd, 0));
    return count;
}

static void it_has_an_address_and_its_options(void)
{
    int fd = open_netlink();
    struct sockaddr_nl own = {AF_NETLINK, .nl_pid = 4321};
    socklen_t length = sizeof(own);

    check(fcntl(fd, F_GETFD) & FD_CLOEXEC);
    check_ok(setsockopt(fd, SOL_NETLINK, NETLINK_EXT_ACK, &(int){1}, sizeof(int)));
    check_ok(setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){32768}, sizeof(int)));
    check_fails(bind(fd, (struct sockaddr *)&own, 2), EINVAL);
    check_ok(bind(fd, (struct sockaddr *)&own, sizeof(own)));
    check_ok(connect(fd, (const struct sockaddr *)&kernel, sizeof(kernel)));
    own = (struct sockaddr_nl){0};
    check_ok(getsockname(fd, (struct sockaddr *)&own, &length));
    check(own.nl_family == AF_NETLINK && own.nl_pid == 4321 && length == sizeof(own));
    ask(fd, request_for(NLDEV(GET), 0, 0, 0));
    check_equal(next_reply(fd).header.nlmsg_pid, 4321);
    check_fails(recv(fd, &own, sizeof(own), 0), EAGAIN);
    check_fails(socket(AF_NETLINK, SOCK_STREAM, NETLINK_RDMA), ESOCKTNOSUPPORT);
}

static void every_call_sends_and_receives(void)
{
    int fd = open_netlink();
    struct request request = request_for(NLDEV(GET), NLM_F_ACK, 0, 0);
    struct iovec halves[] = {{&request, 5}, {(char *)&request + 5, sizeof(request) - 5}};
    struct reply reply;
    struct sockaddr_nl from = {.nl_pid = 1};
    socklen_t length = sizeof(from);
    struct msghdr message = {&from, sizeof(from), &(struct iovec){&reply, 20}, 1};

    check_equal(sendto(fd, &request, sizeof(request), 0, (const void *)&kernel, sizeof(kernel)),
                sizeof(request));
    check(recvmsg(fd, &message, MSG_PEEK | MSG_TRUNC) > 20 && (message.msg_flags & MSG_TRUNC));
    check(message.msg_namelen == sizeof(from) && memcmp(&from, &kernel, sizeof(from)) == 0);
    from.nl_pid = 1;

    ssize_t size = recvfrom(fd, &reply, sizeof(reply), 0, (struct sockaddr *)&from, &length);

    check(size > 0 && memmem(&reply, (size_t)size, "vbt0", 5) && from.nl_pid == 0);
    expect_verdict(fd, 0);
    check_equal(sendmsg(fd, &(struct msghdr){.msg_iov = halves, .msg_iovlen = 2}, 0),
                sizeof(request));
    check_equal(checked_recv(fd, &reply, sizeof(reply), sizeof(reply), 0), size);
    from.nl_pid = 1;
    check(checked_recvfrom(fd, &reply, sizeof(reply), sizeof(reply), 0, &from, &length) > 0);
    check(reply.header.nlmsg_type == NLMSG_ERROR && from.nl_pid == 0);
}

static void bad_requests_get_the_kernels_errors(void)
{
    int fd = open_netlink();
    struct request request = request_for(NLDEV(GET), 0, 0, 0);

    request.attributes[0].value = 1;
    ask(fd, request);
    expect_verdict(fd, EINVAL);
    for (uint16_t length = 0; length <= 64; length++) {
        request = request_for(NLDEV(GET), 0, 0, 0);
        request.attributes[0].head.nla_len = length == 8 ? UINT16_MAX : length;
        ask(fd, request);
        expect_verdict(fd, EINVAL);
    }
    ask(fd, request_for(NLDEV(PORT_GET), 0, RDMA_NLDEV_ATTR_PORT_INDEX, 2));
    expect_verdict(fd, EINVAL);
    ask(fd, request_for(NLDEV(RES_QP_GET), 0, RDMA_NLDEV_ATTR_RES_LQPN, 1));
    expect_verdict(fd, ENOENT);
    ask(fd, request_for(RDMA_NL_GET_TYPE(RDMA_NL_LS, 1), 0, 0, 0));
    expect_verdict(fd, EINVAL);
    ask(fd, request_for(NLDEV(DELLINK), 0, 0, 0));
    expect_verdict(fd, EOPNOTSUPP);
    expect_explanation("netlink was refused");
    request.header.nlmsg_len = 1000;
    ask(fd, request);
    request.header.nlmsg_len = 0;
    ask(fd, request);
    check(!is_readable(fd, 0));
}

static void a_dump_can_be_larger_than_the_socket(void)
{
    enter_namespaces(CLONE_NEWNET);

    int fd = open_netlink();
    struct ibv_context *context = open_device();
    size_t before = kept_so_far();

    for (int i = 0; i < 5000; i++)
        create_pd(context);
    check_equal(count_dump(fd, NLDEV(RES_PD_GET)), 5000);
    check_equal(count_dump(fd, NLDEV(RES_CTX_GET)), 1);
    dispose_since(before);
    check_equal(count_dump(fd, NLDEV(RES_PD_GET)), 0);
    dispose(context);
    check_equal(count_dump(fd, NLDEV(RES_CTX_GET)), 0);
}

static void a_child_leaves_its_parents_records_alone(void)
{
    enter_namespaces(CLONE_NEWNET);

    int fd = open_netlink();
    struct ibv_pd *pd = create_pd(open_device());
    struct peer child;

    if (fork_peer(&child)) {
        dispose(register_memory(pd, allocate_pages(KIB), KIB, FULL_ACCESS));
        create_pd(pd->context);
        check_ok(ibv_dealloc_pd(pd));
        meet(child);
        meet(child);
        finish_process();
    }
    meet(child);
    check_equal(count_dump(fd, NLDEV(RES_PD_GET)), 2);
    check_equal(count_dump(fd, NLDEV(RES_MR_GET)), 0);
    meet(child);
    join_child(child);
    check_equal(count_dump(fd, NLDEV(RES_PD_GET)), 1);
}

static void a_number_that_is_used_again_is_left_alone(void)
{
    int fd = open_netlink();
    int ends[2];
    char text[8] = "";

    ask(fd, request_for(NLDEV(GET), 0, 0, 0));
    check_ok(close(fd));
    check_ok(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends));
    check_equal(ends[0], fd);
    check_equal(send(fd, "mine", 4, 0), 4);
    check(recv(ends[1], text, sizeof(text), 0) == 4 && strcmp(text, "mine") == 0);
    check_ok(close(fd));
    check_equal(open_netlink(), fd);
    check_equal(count_dump(fd, NLDEV(PORT_GET)), 1);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(it_has_an_address_and_its_options),
        CASE(every_call_sends_and_receives),
        CASE(bad_requests_get_the_kernels_errors),
        CASE(a_dump_can_be_larger_than_the_socket),
        CASE(a_child_leaves_its_parents_records_alone),
        CASE(a_number_that_is_used_again_is_left_alone),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
