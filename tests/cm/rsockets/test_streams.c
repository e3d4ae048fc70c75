/* Streams between two processes: their data, their ends, and riowrite. */
#include <stdlib.h>

#include "cm/rsockets/fixture.h"

static void odd_sizes(int fd)
{
    set_option(fd, SOL_SOCKET, SO_SNDBUF, 5003);
    set_option(fd, SOL_SOCKET, SO_RCVBUF, 70001);
    set_option(fd, SOL_RDMA, RDMA_RQSIZE, 19);
    set_option(fd, SOL_RDMA, RDMA_INLINE, 0);
}

static const struct shape {
    const char *name;
    const char *ip;
    void (*set_up)(int fd);
    size_t length;
    size_t largest;
} shapes[] = {
    {"defaults", LOOPBACK, NULL, 2 * MIB, MIB},
    {"IPv6", "::1", NULL, 100 * KIB, 64 * KIB},
    {"the smallest queues", LOOPBACK, shrink_queues, 100 * KIB, 16 * KIB},
    {"small messages in the smallest queues", LOOPBACK, shrink_queues, 10 * KIB, 100},
    {"odd sizes", LOOPBACK, odd_sizes, 400 * KIB, 100 * KIB},
};

static void *write_shape(void *argument)
{
    const struct shape *shape = case_row();
    const struct party *party = argument;

    send_pattern(party->fd, shape->length, 1 + party->is_server, shape->largest);
    check_ok(rshutdown(party->fd, SHUT_WR));
    return NULL;
}

static void a_reader_and_a_writer_share_each_end(void)
{
    const struct shape *shape = case_row();
    struct party party = connect_parties(shape->ip, shape->set_up);
    pthread_t writer = start_thread(write_shape, &party);

    receive_pattern(party.fd, shape->length, 1 + !party.is_server, shape->largest);
    expect_end(party.fd);
    join_thread(writer);
    check_ok(rclose(party.fd));
    meet(party.peer);
    expect_silence();
}

static void few_receives(int fd)
{
    set_option(fd, SOL_RDMA, RDMA_RQSIZE, SMALLEST);
}

static void small_writes_do_not_wait_for_the_reader(void)
{
    struct party party = connect_parties(LOOPBACK, few_receives);

    if (party.is_server)
        send_pattern(party.fd, 500, 1, 1);
    meet(party.peer);
    if (!party.is_server)
        receive_pattern(party.fd, 500, 1, 500);
}

static void a_full_stream_takes_more_once_it_is_read(void)
{
    struct party party = connect_parties(LOOPBACK, shrink_queues);

    if (party.is_server) {
        receive_pattern(party.fd, hear_number(party.peer), 1, KIB);
        expect_text(party.fd, "more");
        return;
    }

    size_t length = fill_stream(party.fd);

    check_equal(length, 4 * KIB);
    check_equal(events_within(party.fd, POLLOUT, WATCH_MS), 0);
    tell_number(party.peer, length);
    check_equal(await_events(party.fd, POLLOUT), POLLOUT);
    send_text(party.fd, "more");
}

static void peeking_leaves_the_bytes_and_waitall_waits(void)
{
    struct party party = connect_parties(LOOPBACK, NULL);
    char got[16] = "";

    if (party.is_server) {
        meet(party.peer);
        send_text(party.fd, "abc");
        meet(party.peer);
        usleep(1000 * WATCH_MS);
        send_text(party.fd, "def");
        usleep(1000 * WATCH_MS);
        send_text(party.fd, "ghi");
        check_ok(rclose(party.fd));
        return;
    }
    check_fails(rrecv(party.fd, got, sizeof(got), MSG_DONTWAIT), EAGAIN);
    check_equal(rrecv(party.fd, got, 0, 0), 0);
    meet(party.peer);
    check_equal(rrecv(party.fd, got, sizeof(got), MSG_PEEK), 3);
    check_equal(rrecv(party.fd, got, 6, MSG_PEEK | MSG_WAITALL | MSG_DONTWAIT), 3);
    meet(party.peer);
    check_equal(rrecv(party.fd, got, 5, MSG_PEEK | MSG_WAITALL), 5);
    check(!strcmp(got, "abcde"));
    expect_text(party.fd, "abcdefg");
    check_equal(rrecv(party.fd, got, sizeof(got), MSG_WAITALL), 2);
    check(!memcmp(got, "hi", 2));
    expect_end(party.fd);
}

static void vectors_are_gathered_and_scattered(void)
{
    static uint8_t bytes[100 * KIB];
    struct party party = connect_parties(LOOPBACK, odd_sizes);
    size_t cut = party.is_server ? 7 : 40 * KIB;
    struct iovec parts[] = {
        {NULL, 0}, {bytes, cut}, {bytes, 0}, {bytes + cut, sizeof(bytes) - cut}};
    struct sockaddr_in name;
    struct msghdr message = {&name, sizeof(name), parts, COUNT_OF(parts), .msg_flags = -1};

    if (party.is_server) {
        fill_pattern(bytes, sizeof(bytes), 1);
        check_equal(rwritev(party.fd, parts, COUNT_OF(parts)), sizeof(bytes));
        check_equal(rsendmsg(party.fd, &message, MSG_NOSIGNAL), sizeof(bytes));
        check_equal(rwrite(party.fd, bytes, 0), 0);
        return;
    }
    check_equal(rrecvmsg(party.fd, &message, MSG_WAITALL), sizeof(bytes));
    check_pattern(bytes, sizeof(bytes), 1);
    check_equal(message.msg_namelen, 0);
    check_equal(message.msg_flags, 0);
    memset(bytes, 0, sizeof(bytes));

    ssize_t first = rreadv(party.fd, parts, COUNT_OF(parts));

    check(first > 0);
    for (ssize_t done = first, got; done < (ssize_t)sizeof(bytes); done += got)
        check((got = rread(party.fd, bytes + done, sizeof(bytes) - (size_t)done)) > 0);
    check_pattern(bytes, sizeof(bytes), 1);
}

static void each_direction_ends_by_itself(void)
{
    const short all = POLLIN | POLLRDHUP;
    struct party party = connect_parties(LOOPBACK, NULL);

    if (party.is_server) {
        check_equal(await_events(party.fd, POLLRDHUP), POLLRDHUP);
        expect_text(party.fd, "question");
        expect_end(party.fd);
        check_equal(events_now(party.fd, all), all);
        send_text(party.fd, "answer");
        check_ok(rshutdown(party.fd, SHUT_WR));
        check_equal(events_now(party.fd, all), all | POLLHUP);
        return;
    }
    send_text(party.fd, "question");
    check_ok(rshutdown(party.fd, SHUT_WR));
    check_fails(rsend(party.fd, "x", 1, 0), EPIPE);
    expect_text(party.fd, "answer");
    expect_end(party.fd);
}

static void close_socket(struct party party)
{
    check_ok(rclose(party.fd));
}

static void abort_socket(struct party party)
{
    check_ok(rsetsockopt(party.fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
                         sizeof(struct linger)));
    meet(party.peer);
    check_ok(rclose(party.fd));
}

static void just_exit(struct party party)
{
}

static void await_death(struct party party)
{
    meet(party.peer);
    pause();
}

static const struct ending {
    const char *name;
    void (*end)(struct party party);
    int error;
} endings[] = {
    {"rclose", close_socket},
    {"exit", just_exit},
    {"SO_LINGER of 0", abort_socket, ECONNRESET},
    {"a kill", await_death, ECONNRESET},
};

static void what_came_is_read_before_the_end(void)
{
    const struct ending *ending = case_row();

    if (ending->end == await_death)
        require_frames("nothing tells of a peer's death");

    struct party party = connect_parties(LOOPBACK, NULL);
    static char peeked[200 * KIB];

    if (party.is_server) {
        send_pattern(party.fd, sizeof(peeked), 1, 64 * KIB);
        ending->end(party);
        return;
    }
    if (ending->error) {
        check_equal(rrecv(party.fd, peeked, sizeof(peeked), MSG_PEEK | MSG_WAITALL),
                    sizeof(peeked));
        meet(party.peer);
    }
    if (ending->end == await_death)
        kill_child(party.peer);
    else
        join_child(party.peer);
    check_equal(await_events(party.fd, POLLRDHUP),
                POLLRDHUP | (ending->error ? POLLERR | POLLHUP : 0));
    receive_pattern(party.fd, sizeof(peeked), 1, 64 * KIB);
    if (ending->error)
        check_fails(rrecv(party.fd, peeked, 1, 0), ending->error);
    expect_end(party.fd);
    if (ending->error)
        check_fails(rsend(party.fd, "x", 1, 0), EPIPE);
    check_ok(rclose(party.fd));
}

static void *write_until_it_fails(void *argument)
{
    int fd = *(int *)argument;

    errno = 0;
    check_equal(rsend(fd, "x", 1, 0), -1);
    check(errno == ECONNRESET || errno == EPIPE);
    return NULL;
}

static void *read_until_it_fails(void *argument)
{
    ssize_t got = rrecv(*(int *)argument, &(char){0}, 1, 0);

    check(got == 0 || (got == -1 && errno == ECONNRESET));
    return NULL;
}

static void a_death_wakes_the_reader_and_the_writer(void)
{
    require_frames("nothing tells of a peer's death");

    struct party party = connect_parties(LOOPBACK, shrink_queues);

    if (party.is_server)
        await_death(party);
    meet(party.peer);
    fill_stream(party.fd);

    pthread_t writer = start_sleeper(write_until_it_fails, &party.fd);
    pthread_t reader = start_sleeper(read_until_it_fails, &party.fd);

    kill_child(party.peer);
    join_thread(writer);
    join_thread(reader);
    check_ok(rclose(party.fd));
}

static void writing_to_a_closed_peer_fails(void)
{
    struct party party = connect_parties(LOOPBACK, NULL);

    if (party.is_server)
        check_ok(rclose(party.fd));
    meet(party.peer);
    if (!party.is_server) {
        wait_until(rsend(party.fd, "x", 1, 0) == -1);
        check_equal(errno, EPIPE);
        expect_end(party.fd);
    }
    meet(party.peer);
}

static void two_mappings(int fd)
{
    shrink_queues(fd);
    set_option(fd, SOL_RDMA, RDMA_IOMAPSIZE, 2);
}

static uint8_t first[50 * KIB];
static uint8_t second[300];

static void offer_mappings(struct party party)
{
    static uint8_t third[10];

    check_equal(riomap(party.fd, first, sizeof(first), PROT_WRITE, 0, 1000), 1000);
    check_fails(riomap(party.fd, third, sizeof(third), PROT_WRITE, 0, 991), EINVAL);
    expect_explanation("riomap", "991", "overlap", "1000");
    check_equal(riomap(party.fd, second, sizeof(second), PROT_WRITE, 0, 1000 + sizeof(first)),
                1000 + sizeof(first));
    check_fails(riomap(party.fd, third, sizeof(third), PROT_WRITE, 0, 0), ENOMEM);
    expect_explanation("riomap", "2 mappings", "RDMA_IOMAPSIZE");
    send_text(party.fd, "mapped");
    expect_text(party.fd, "written");
    check_pattern(first, sizeof(first), 1);
    check_pattern_from(second, sizeof(second), 1, sizeof(first));

    check_fails(riounmap(party.fd, first, 1), EINVAL);
    check_ok(riounmap(party.fd, first, sizeof(first)));

    off_t offset = riomap(party.fd, third, sizeof(third), PROT_WRITE, 0, -1);

    check(offset >= 0);
    check_equal(rsend(party.fd, &offset, sizeof(offset), 0), sizeof(offset));
    expect_text(party.fd, "written");
    check(!memcmp(third, "\0\0\0abc\0\0\0", sizeof(third)));
}

static void riowrite_reaches_what_the_peer_has_mapped(void)
{
    static uint8_t bytes[sizeof(first) + sizeof(second) + 1];
    struct party party = connect_parties(LOOPBACK, two_mappings);
    off_t offset;

    if (party.is_server) {
        offer_mappings(party);
        return;
    }
    fill_pattern(bytes, sizeof(bytes), 1);
    check(riomap(party.fd, bytes, sizeof(bytes), PROT_NONE, 0, -1) >= 0);
    expect_text(party.fd, "mapped");
    check_fails(riowrite(party.fd, bytes, 1, 999, 0), EINVAL);
    expect_explanation("riowrite", "999", "mapped nothing");
    check_equal(riowrite(party.fd, bytes, sizeof(bytes), 1000, 0), sizeof(bytes) - 1);
    memset(bytes, 0, sizeof(bytes));
    check_ok(riounmap(party.fd, bytes, sizeof(bytes)));
    send_text(party.fd, "written");

    check_equal(rrecv(party.fd, &offset, sizeof(offset), MSG_WAITALL), sizeof(offset));
    check_fails(riowrite(party.fd, bytes, 1, 1000, 0), EINVAL);
    check_equal(riowrite(party.fd, "abc", 3, offset + 3, 0), 3);
    send_text(party.fd, "written");
    expect_end(party.fd);
}

static void many_mappings(int fd)
{
    shrink_queues(fd);
    set_option(fd, SOL_RDMA, RDMA_IOMAPSIZE, 50);
}

static void mappings_beyond_the_credits_come_before_later_data(void)
{
    struct party party = connect_parties(LOOPBACK, many_mappings);
    static uint8_t bytes[50];

    if (party.is_server) {
        for (size_t i = 0; i < sizeof(bytes); i++)
            check_equal(riomap(party.fd, bytes + i, 1, PROT_WRITE, 0, (off_t)i), i);
        send_text(party.fd, "mapped");
        expect_text(party.fd, "written");
        check_pattern(bytes, sizeof(bytes), 1);
        return;
    }
    fill_pattern(bytes, sizeof(bytes), 1);
    expect_text(party.fd, "mapped");
    check_equal(riowrite(party.fd, bytes, sizeof(bytes), 0, 0), sizeof(bytes));
    send_text(party.fd, "written");
    expect_end(party.fd);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(a_reader_and_a_writer_share_each_end, shapes),
        CASE(small_writes_do_not_wait_for_the_reader),
        CASE(a_full_stream_takes_more_once_it_is_read),
        CASE(peeking_leaves_the_bytes_and_waitall_waits),
        CASE(vectors_are_gathered_and_scattered),
        CASE(each_direction_ends_by_itself),
        CASE_FOR_EACH(what_came_is_read_before_the_end, endings),
        CASE(a_death_wakes_the_reader_and_the_writer),
        CASE(writing_to_a_closed_peer_fails),
        CASE(riowrite_reaches_what_the_peer_has_mapped),
        CASE(mappings_beyond_the_credits_come_before_later_data),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
