/* rpoll, rselect and repoll, and what else ends a wait. */
#include <dlfcn.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "cm/rsockets/fixture.h"

/* The system's library and headers may be too old to have these. */
static int (*set_create)(int flags);
static int (*set_control)(int set, int operation, int fd, struct epoll_event *event);
static int (*set_wait)(int set, struct epoll_event *events, int room, int timeout);

static int open_set(void)
{
    set_create = dlsym(RTLD_DEFAULT, "repoll_create");
    set_control = dlsym(RTLD_DEFAULT, "repoll_ctl");
    set_wait = dlsym(RTLD_DEFAULT, "repoll_wait");
    check(set_create && set_control && set_wait);

    int set = set_create(EPOLL_CLOEXEC);

    check(set >= 0);
    return set;
}

static int control(int set, int operation, int fd, uint32_t events)
{
    return set_control(set, operation, fd, &(struct epoll_event){events, {.fd = fd}});
}

/* -1 if there is none. */
static int next_readable(int set, int timeout)
{
    struct epoll_event event = {.data.fd = -1};

    if (set_wait(set, &event, 1, timeout) != 0)
        check_equal(event.events, EPOLLIN);
    return event.data.fd;
}

static void rpoll_mixes_rsockets_with_other_descriptors(void)
{
    struct ends ends = open_ends(NULL);
    int other = eventfd(0, 0);
    struct pollfd fds[40];
    uint64_t start = now_ms();

    for (size_t i = 0; i < COUNT_OF(fds); i++)
        fds[i] = (struct pollfd){(int[]){-1, ends.client, other, ends.server}[i % 4], POLLIN, -1};
    check_equal(rpoll(fds, COUNT_OF(fds), WATCH_MS), 0);
    check(now_ms() - start >= WATCH_MS);
    send_text(ends.client, "x");
    check_equal(rpoll(fds, COUNT_OF(fds), PATIENCE_MS), 10);
    check_ok(eventfd_write(other, 1));
    check_equal(rpoll(fds, COUNT_OF(fds), 0), 20);
    for (size_t i = 0; i < COUNT_OF(fds); i++)
        check_equal(fds[i].revents, i % 4 < 2 ? 0 : POLLIN);
    check_ok(rclose(ends.server));
    check_equal(events_now(ends.server, POLLIN), POLLNVAL);
    check_equal(rpoll(NULL, 0, 1), 0);
}

static void rselect_counts_each_set(void)
{
    struct ends ends = open_ends(NULL);
    int other = eventfd(1, 0);
    fd_set sets[3];

    send_text(ends.client, "x");
    check_equal(await_events(ends.server, POLLIN), POLLIN);
    for (size_t i = 0; i < COUNT_OF(sets); i++) {
        FD_ZERO(&sets[i]);
        FD_SET(ends.client, &sets[i]);
        FD_SET(ends.server, &sets[i]);
    }
    FD_SET(other, &sets[0]);
    check_equal(rselect(FD_SETSIZE, &sets[0], &sets[1], &sets[2], NULL), 4);
    check(FD_ISSET(ends.server, &sets[0]) && FD_ISSET(other, &sets[0]));
    check(FD_ISSET(ends.client, &sets[1]) && FD_ISSET(ends.server, &sets[1]));
    check(!FD_ISSET(ends.client, &sets[0]) && !FD_ISSET(ends.server, &sets[2]));

    /* A hang-up is no exception. */
    uint64_t start = now_ms();

    check_ok(rshutdown(ends.client, SHUT_RDWR));
    FD_SET(ends.client, &sets[2]);
    check_equal(rselect(FD_SETSIZE, NULL, NULL, &sets[2], &(struct timeval){0, 1000L * WATCH_MS}),
                0);
    check(now_ms() - start >= WATCH_MS && !FD_ISSET(ends.client, &sets[2]));
    close(other);
    check_fails(rselect(FD_SETSIZE, &sets[0], NULL, NULL, NULL), EBADF);
    check_fails(rselect(-1, NULL, NULL, NULL, NULL), EINVAL);
}

static void *poll_both(void *argument)
{
    struct pollfd *fds = argument;

    check_equal(rpoll(fds, 2, -1), 1);
    return NULL;
}

static void every_sleeper_is_woken_by_either_kind(void)
{
    struct ends ends = open_ends(NULL);
    int other = eventfd(0, 0);
    struct pollfd fds[3][2];
    pthread_t threads[COUNT_OF(fds)];

    for (int cause = 0; cause < 2; cause++) {
        for (size_t i = 0; i < COUNT_OF(fds); i++) {
            fds[i][0] = (struct pollfd){cause ? ends.client : ends.server, POLLIN};
            fds[i][1] = (struct pollfd){other, POLLIN};
            threads[i] = start_sleeper(poll_both, fds[i]);
        }
        check_ok(cause ? eventfd_write(other, 1) : rsend(ends.client, "x", 1, 0) != 1);
        for (size_t i = 0; i < COUNT_OF(fds); i++) {
            join_thread(threads[i]);
            check_equal(fds[i][cause].revents, POLLIN);
        }
    }
}

static void repoll_has_levels_edges_and_single_shots(void)
{
    struct ends ends = open_ends(NULL);
    int set = open_set();

    check_ok(control(set, EPOLL_CTL_ADD, ends.server, EPOLLIN));
    check_fails(control(set, EPOLL_CTL_ADD, ends.server, EPOLLIN), EEXIST);
    check_fails(control(set, EPOLL_CTL_MOD, ends.client, EPOLLIN), ENOENT);
    check_equal(next_readable(set, WATCH_MS), -1);
    send_text(ends.client, "x");
    check_equal(next_readable(set, -1), ends.server);
    check_equal(next_readable(set, 0), ends.server);

    check_ok(control(set, EPOLL_CTL_MOD, ends.server, EPOLLIN | EPOLLET));
    check_equal(next_readable(set, 0), ends.server);
    check_equal(next_readable(set, WATCH_MS), -1);
    send_text(ends.client, "x");
    check_equal(next_readable(set, -1), ends.server);

    check_ok(control(set, EPOLL_CTL_MOD, ends.server, EPOLLIN | EPOLLONESHOT));
    check_equal(next_readable(set, 0), ends.server);
    check_equal(next_readable(set, 0), -1);
    check_ok(control(set, EPOLL_CTL_MOD, ends.server, EPOLLIN));
    check_ok(control(set, EPOLL_CTL_DEL, ends.server, 0));
    check_equal(next_readable(set, 0), -1);

    check_ok(control(set, EPOLL_CTL_ADD, ends.server, EPOLLIN));
    check_ok(rclose(ends.server));
    check_equal(next_readable(set, 0), -1);
    check_fails(set_wait(set, &(struct epoll_event){0}, 0, 0), EINVAL);
    check_fails(control(ends.client, EPOLL_CTL_ADD, set, EPOLLIN), EBADF);
    check_ok(rclose(set));
}

static void repoll_starves_no_member(void)
{
    struct ends ends = open_ends(NULL);
    const int members[] = {ends.client, ends.server, eventfd(1, 0)};
    int set = open_set();
    fd_set seen;

    send_text(ends.client, "x");
    send_text(ends.server, "x");
    for (size_t i = 0; i < COUNT_OF(members); i++) {
        check_equal(await_events(members[i], POLLIN), POLLIN);
        check_ok(control(set, EPOLL_CTL_ADD, members[i], EPOLLIN));
    }
    FD_ZERO(&seen);
    for (int i = 0; i < 4; i++) {
        int fd = next_readable(set, -1);

        FD_SET(fd, &seen);
    }
    for (size_t i = 0; i < COUNT_OF(members); i++)
        check(FD_ISSET(members[i], &seen));
}

static void *await_member(void *argument)
{
    int *fd = argument;

    *fd = next_readable(*fd, -1);
    return NULL;
}

static void a_member_that_is_added_wakes_a_sleeper(void)
{
    struct ends ends = open_ends(NULL);
    int set = open_set();
    int result = set;
    pthread_t thread = start_sleeper(await_member, &result);

    send_text(ends.client, "x");
    check_ok(control(set, EPOLL_CTL_ADD, ends.server, EPOLLIN));
    join_thread(thread);
    check_equal(result, ends.server);
}

/* A blocking call in another thread. */
struct call {
    int fd;
    ssize_t result;
    int error;
    atomic_bool has_returned;
};

static void *receive_or_accept(void *argument)
{
    struct call *call = argument;

    call->result = get_option(call->fd, SOL_SOCKET, SO_ACCEPTCONN)
                       ? raccept(call->fd, NULL, NULL)
                       : rrecv(call->fd, &(char){0}, 1, 0);
    call->error = call->result < 0 ? errno : 0;
    call->has_returned = true;
    return NULL;
}

static void closing_or_shutting_down_ends_a_wait(void)
{
    struct ends ends = open_ends(NULL);
    struct call calls[] = {{ends.client},
                           {open_listener(LOOPBACK, NULL)},
                           {open_bound(LOOPBACK, SOCK_DGRAM, NULL)},
                           {ends.server}};
    const int errors[] = {0, EINVAL, 0, EBADF};

    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        pthread_t thread = start_sleeper(receive_or_accept, &calls[i]);

        if (errors[i] == EBADF)
            check_ok(rclose(calls[i].fd));
        else
            rshutdown(calls[i].fd, SHUT_RD);
        join_thread(thread);
        check_equal(calls[i].result, errors[i] ? -1 : 0);
        check_equal(calls[i].error, errors[i]);
    }
}

static atomic_int signals;

static void count_signal(int number)
{
    signals++;
}

static void a_signal_interrupts_unless_it_restarts(void)
{
    struct ends ends = open_ends(NULL);
    struct call call = {ends.server};
    pthread_t thread = start_sleeper(receive_or_accept, &call);

    check_ok(sigaction(SIGUSR1, &(struct sigaction){{count_signal}, .sa_flags = SA_RESTART}, NULL));
    check_ok(pthread_kill(thread, SIGUSR1));
    wait_until(signals == 1);
    usleep(1000 * WATCH_MS);
    check(!call.has_returned);
    check_ok(sigaction(SIGUSR1, &(struct sigaction){{count_signal}}, NULL));
    wait_until(call.has_returned || pthread_kill(thread, SIGUSR1) != 0);
    join_thread(thread);
    check_equal(call.error, EINTR);
}

static void a_cancelled_reader_leaves_the_socket_sound(void)
{
    if (is_sanitized())
        skip_case("ASan takes the frames that a cancellation unwinds for live ones");

    struct ends ends = open_ends(NULL);
    struct call call = {ends.server};
    size_t descriptors = count_descriptors();
    pthread_t thread = start_sleeper(receive_or_accept, &call);

    check_ok(pthread_cancel(thread));
    join_thread(thread);
    check(!call.has_returned);
    check_equal(count_descriptors(), descriptors);
    send_text(ends.client, "sound");
    expect_text(ends.server, "sound");
}

static void timeouts_end_a_wait(void)
{
    const struct timeval time = {0, 1000L * WATCH_MS};
    struct ends ends = open_ends(shrink_queues);
    static char bytes[8 * KIB];
    uint64_t start = now_ms();

    check_ok(rsetsockopt(ends.client, SOL_SOCKET, SO_RCVTIMEO, &time, sizeof(time)));
    check_ok(rsetsockopt(ends.client, SOL_SOCKET, SO_SNDTIMEO, &time, sizeof(time)));
    check_fails(rrecv(ends.client, bytes, 1, 0), EAGAIN);
    fill_stream(ends.client);
    check_fails(rsend(ends.client, bytes, sizeof(bytes), 0), EAGAIN);
    check(now_ms() - start >= 2 * (uint64_t)WATCH_MS);
}

static void *send_soon(void *argument)
{
    usleep(2000 * WATCH_MS);
    send_text(*(int *)argument, "late");
    return NULL;
}

static void waiting_needs_no_spare_descriptor(void)
{
    struct ends ends = open_ends(NULL);
    struct rlimit limit;
    int spare;

    send_text(ends.client, "first");
    expect_text(ends.server, "first");
    check_ok(getrlimit(RLIMIT_NOFILE, &limit));
    check_ok(close(spare = eventfd(0, 0)));
    check_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)spare, limit.rlim_max}));
    check_fails(rsocket(AF_INET, SOCK_STREAM, 0), EMFILE);

    pthread_t thread = start_thread(send_soon, &ends.client);

    expect_text(ends.server, "late");
    join_thread(thread);
    check_ok(setrlimit(RLIMIT_NOFILE, &limit));
}

static void a_sleeper_uses_no_processor(void)
{
    struct ends ends = open_ends(NULL);
    struct rusage before;
    struct rusage after;

    check_equal(events_within(ends.server, POLLIN, 10 * WATCH_MS), 0);
    check_ok(getrusage(RUSAGE_THREAD, &before));

    clock_t start = clock();

    check_equal(events_within(ends.server, POLLIN, 200), 0);
    check_ok(getrusage(RUSAGE_THREAD, &after));
    check(clock() - start < CLOCKS_PER_SEC / 50);
    check(after.ru_nvcsw - before.ru_nvcsw < 5);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(rpoll_mixes_rsockets_with_other_descriptors),
        CASE(rselect_counts_each_set),
        CASE(every_sleeper_is_woken_by_either_kind),
        CASE(repoll_has_levels_edges_and_single_shots),
        CASE(repoll_starves_no_member),
        CASE(a_member_that_is_added_wakes_a_sleeper),
        CASE(closing_or_shutting_down_ends_a_wait),
        CASE(a_signal_interrupts_unless_it_restarts),
        CASE(a_cancelled_reader_leaves_the_socket_sound),
        CASE(timeouts_end_a_wait),
        CASE(waiting_needs_no_spare_descriptor),
        CASE(a_sleeper_uses_no_processor),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
