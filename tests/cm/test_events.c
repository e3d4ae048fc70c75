/* Channels: their descriptors, acknowledgements, migration, threads and fork. */
#include <dlfcn.h>
#include <netdb.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cm/fixture.h"

/* From headers newer than the oldest that we build with. */
#define EVENT_ADDRINFO_RESOLVED 16
#define EVENT_USER 18
#define HINT_SUBNET_ADMINISTRATOR 0x10

static struct rdma_cm_id *id_with_an_event(struct rdma_event_channel *channel)
{
    struct rdma_cm_id *id = create_id(channel, RDMA_PS_TCP);

    /* Linux queues the event a little later, so the order of several would be a race. */
    check_ok(rdma_resolve_addr(id, NULL, at(LOOPBACK, 7), 1000));
    if (!is_verbatim())
        usleep(200 * 1000);
    return id;
}

static void the_descriptor_is_readable_while_an_event_waits(void)
{
    struct rdma_event_channel *channel = create_event_channel();
    struct rdma_cm_event *event;

    set_nonblocking(channel->fd);
    check_fails(rdma_get_cm_event(channel, &event), EAGAIN);

    struct rdma_cm_id *first = id_with_an_event(channel);
    struct rdma_cm_id *destroyed = id_with_an_event(channel);
    struct rdma_cm_id *last = id_with_an_event(channel);

    dispose(destroyed);
    check(expect_event(channel, ADDR_RESOLVED).id == first);
    check(expect_event(channel, ADDR_RESOLVED).id == last);
    expect_no_event(channel);
    check_fails(rdma_get_cm_event(channel, &event), EAGAIN);
    expect_silence();

    check_fails(rdma_get_cm_event(channel, NULL), EINVAL);
    check_fails(rdma_ack_cm_event(NULL), EINVAL);
}

static struct rdma_event_channel *next_channel;
static atomic_bool returned;

static void *destroy(void *id)
{
    check_ok(rdma_destroy_id(id));
    returned = true;
    return NULL;
}

static void *migrate(void *id)
{
    check_ok(rdma_migrate_id(id, next_channel));
    returned = true;
    return NULL;
}

static const struct waiter {
    const char *name;
    void *(*call)(void *id);
} waiters[] = {{"rdma_destroy_id", destroy}, {"rdma_migrate_id", migrate}};

static void a_call_waits_for_unacknowledged_events(void)
{
    const struct waiter *row = case_row();
    struct rdma_event_channel *channel = create_event_channel();

    next_channel = create_event_channel();

    struct rdma_cm_id *id = id_with_an_event(channel);
    struct rdma_cm_event *event = take_event(channel, ADDR_RESOLVED);

    if (row->call == destroy)
        forget(id);

    pthread_t thread = start_thread(row->call, id);

    expect_explanation(row->name, "1", "rdma_ack_cm_event");
    check(!returned);
    check_ok(rdma_ack_cm_event(event));
    join_thread(thread);
}

static void a_request_counts_against_its_listener_alone(void)
{
    struct rdma_event_channel *channel = create_event_channel();
    struct rdma_event_channel *other = create_event_channel();
    struct rdma_cm_id *listener = listen_on(channel, RDMA_PS_TCP, LOOPBACK);

    request_from(channel, LOOPBACK, port_of(listener));

    struct rdma_cm_event *event = take_event(channel, CONNECT_REQUEST);

    check_ok(rdma_migrate_id(event->id, other));
    check_ok(rdma_destroy_id(event->id));
    check_ok(rdma_ack_cm_event(event));
    expect_failure(channel, REJECTED, REJECT_BY_CONSUMER);
}

static void waiting_events_move_with_their_id(void)
{
    struct rdma_event_channel *from = create_event_channel();
    struct rdma_event_channel *to = create_event_channel();
    struct rdma_cm_id *moves = id_with_an_event(from);
    struct rdma_cm_id *stays = id_with_an_event(from);

    check_ok(rdma_migrate_id(moves, to));
    check(moves->channel == to);
    check(expect_event(to, ADDR_RESOLVED).id == moves);
    check_ok(rdma_resolve_route(moves, 1000));
    check(expect_event(to, ROUTE_RESOLVED).id == moves);
    check(expect_event(from, ADDR_RESOLVED).id == stays);
    expect_no_event(from);
    expect_no_event(to);

    check_ok(rdma_migrate_id(stays, NULL));
    check_ok(rdma_resolve_route(stays, 1000));
    check_equal(stays->event->event, RDMA_CM_EVENT_ROUTE_RESOLVED);
    check_fails(rdma_migrate_id(stays, NULL), EINVAL);
}

static void waiting_requests_move_with_their_listener(void)
{
    struct rdma_event_channel *from = create_event_channel();
    struct rdma_event_channel *to = create_event_channel();
    struct rdma_cm_id *listener = listen_on(from, RDMA_PS_TCP, LOOPBACK);
    struct rdma_cm_id *client = request_from(from, LOOPBACK, port_of(listener));

    check(is_readable(from->fd, PATIENCE_MS));
    check_ok(rdma_migrate_id(listener, to));

    struct rdma_cm_id *server = expect_request(to).id;

    check(server->channel == to);
    check_ok(rdma_accept(server, bare_terms()));
    expect_event(from, CONNECT_RESPONSE);
    check_ok(rdma_establish(client));
    check(expect_event(to, ESTABLISHED).id == server);
}

static void destroying_a_channel_closes_its_ids(void)
{
    require_verbatim("elsewhere the channel's memory is gone");

    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    connect_sides(&side);
    if (side.is_server) {
        dispose(side.channel);
        check_ok(
            rdma_bind_addr(create_id(NULL, RDMA_PS_TCP), at(LOOPBACK, port_of(side.listener))));
        check_fails(rdma_listen(side.listener, 1), EINVAL);
        expect_explanation("rdma_listen", "its event channel");
    } else {
        expect_event(side.channel, DISCONNECTED);
    }
    meet(side.peer);
}

static _Atomic pid_t sleeper;

static void *wait_to_be_interrupted(void *channel)
{
    struct rdma_cm_event *event;

    sleeper = gettid();
    check_fails(rdma_get_cm_event(channel, &event), EINTR);
    return NULL;
}

static bool sleeper_is_in(int system_call)
{
    char path[64];
    char call[32] = "";
    char expected[32];

    if (!sleeper)
        return false;
    snprintf(path, sizeof(path), "/proc/self/task/%d/syscall", sleeper);
    snprintf(expected, sizeof(expected), "%d ", system_call);

    FILE *file = fopen(path, "re");

    if (!file)
        skip_case("%s cannot be read", path);
    check(fgets(call, sizeof(call), file));
    fclose(file);
    return strncmp(call, expected, strlen(expected)) == 0;
}

static void ignore_signal(int number)
{
}

static const struct wakening {
    const char *name;
    bool cancels;
} wakenings[] = {{"signal", false}, {"cancellation", true}};

/* As rping does when it ends. */
static void a_channel_can_be_destroyed_under_a_waiting_thread(void)
{
    const struct wakening *row = case_row();

    bool is_ours = is_verbatim();

    dispose(create_event_channel());

    size_t descriptors = count_descriptors();
    struct rdma_event_channel *channel = create_event_channel();
    pthread_t thread = start_thread(wait_to_be_interrupted, channel);

    check_ok(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore_signal}, NULL));
    wait_until(sleeper_is_in(is_ours ? SYS_read : SYS_write));
    dispose(channel);
    check_equal(row->cancels ? pthread_cancel(thread) : pthread_kill(thread, SIGUSR1), 0);
    join_thread(thread);
    check_equal(count_descriptors(), descriptors);
}

/* As rping does when its event thread loses the core after the last acknowledgement. */
static void a_thread_that_comes_after_the_destruction_waits_too(void)
{
    const struct wakening *row = case_row();
    struct rdma_event_channel *channel = create_event_channel();

    require_verbatim("elsewhere the channel's memory is gone");
    dispose(channel);
    check_ok(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore_signal}, NULL));

    pthread_t thread = start_thread(wait_to_be_interrupted, channel);

    wait_until(sleeper_is_in(SYS_futex));
    check_equal(row->cancels ? pthread_cancel(thread) : pthread_kill(thread, SIGUSR1), 0);
    join_thread(thread);
}

static void *find_it_destroyed(void *channel)
{
    struct rdma_cm_event *event;

    check_fails(rdma_get_cm_event(channel, &event), EBADF);
    return NULL;
}

static void a_call_that_could_not_have_been_waiting_is_refused(void)
{
    struct rdma_event_channel *blocking = create_event_channel();
    struct rdma_event_channel *polled = create_event_channel();

    require_verbatim("elsewhere the channel's memory is gone");
    set_nonblocking(polled->fd);
    dispose(polled);
    dispose(blocking);
    join_thread(start_thread(find_it_destroyed, polled));
    find_it_destroyed(blocking);
    expect_explanation("rdma_get_cm_event", "has been destroyed");
}

static void a_child_of_fork_starts_afresh_and_leaves_the_parent_s_ids_alone(void)
{
    struct rdma_event_channel *channel = create_event_channel();
    struct rdma_cm_id *listener = listen_on(channel, RDMA_PS_TCP, LOOPBACK);
    struct side side = {.end = default_end()};
    struct rdma_cm_event *event;

    require_verbatim("elsewhere the child shares the parent's descriptor");
    side.is_server = !fork_peer(&side.peer);
    if (side.is_server) {
        side.channel = channel;
        side.listener = listener;
    } else {
        unsigned port = port_of(listener);

        check_fails(rdma_get_cm_event(channel, &event), EIO);
        check_fails(rdma_disconnect(listener), EIO);
        expect_explanation("rdma_disconnect", "fork");
        check_ok(rdma_destroy_id(listener));
        rdma_destroy_event_channel(channel);
        side.channel = create_event_channel();
        side.id = route_to(side.channel, RDMA_PS_TCP, LOOPBACK, port);
    }
    connect_sides(&side);
    exchange_messages(&side);
}

static void *newer_call(const char *name)
{
    void *function = dlvsym(RTLD_DEFAULT, name, "RDMACM_1.4");

    require_feature(function, name);
    return function;
}

static void a_program_can_write_events_of_its_own(void)
{
    int (*write_event)(struct rdma_cm_id *, int, int, uint64_t) = newer_call("rdma_write_cm_event");
    struct rdma_event_channel *channel = create_event_channel();
    struct rdma_cm_id *id = create_id(channel, RDMA_PS_TCP);
    uint64_t argument;

    check_fails(write_event(id, RDMA_CM_EVENT_ESTABLISHED, 0, 0), EINVAL);
    check_ok(write_event(id, EVENT_USER, -5, 0x1122334455667788));

    struct rdma_cm_event *event = next_event(channel, EVENT_USER);

    memcpy(&argument, &event->param, sizeof(argument));
    check(event->id == id);
    check_equal(event->status, -5);
    check_equal(argument, 0x1122334455667788);
    check_ok(rdma_ack_cm_event(event));
}

static void names_can_be_resolved_with_an_event(void)
{
    int (*resolve)(struct rdma_cm_id *, const char *, const char *, const struct rdma_addrinfo *) =
        newer_call("rdma_resolve_addrinfo");
    int (*query)(struct rdma_cm_id *, struct rdma_addrinfo **) = newer_call("rdma_query_addrinfo");
    struct rdma_event_channel *channel = create_event_channel();
    struct rdma_cm_id *id = create_id(channel, RDMA_PS_TCP);
    struct rdma_addrinfo hints = {.ai_flags = RAI_NUMERICHOST};
    struct rdma_addrinfo *info;

    check_fails(resolve(id, "two\nlines", "9", &hints), EAI_NONAME);
    expect_no_event(channel);
    expect_explanation("rdma_resolve_addrinfo", "\"two\\x0alines\"");
    check_fails(query(id, &info), ENOENT);

    check_ok(resolve(id, LOOPBACK, "9", &hints));
    await_event(channel, EVENT_ADDRINFO_RESOLVED, 0);
    check_fails(resolve(id, LOOPBACK, "10", &hints), EBUSY);
    check_ok(query(id, &info));
    check_address(info->ai_dst_addr, LOOPBACK, 9);
    rdma_freeaddrinfo(info);

    hints.ai_flags = HINT_SUBNET_ADMINISTRATOR;
    check_fails(resolve(id, NULL, "9", &hints), EOPNOTSUPP);
}

static void events_have_names(void)
{
    check(strcmp(rdma_event_str(RDMA_CM_EVENT_ADDR_RESOLVED), "RDMA_CM_EVENT_ADDR_RESOLVED") == 0);
    check(strcmp(rdma_event_str(RDMA_CM_EVENT_TIMEWAIT_EXIT), "RDMA_CM_EVENT_TIMEWAIT_EXIT") == 0);
    check(strcmp(rdma_event_str(-1), "UNKNOWN EVENT") == 0);
    for (int type = 0; type <= (is_verbatim() ? EVENT_USER : RDMA_CM_EVENT_TIMEWAIT_EXIT); type++)
        check(strncmp(rdma_event_str(type), "RDMA_CM_EVENT_", strlen("RDMA_CM_EVENT_")) == 0);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(the_descriptor_is_readable_while_an_event_waits),
        CASE_FOR_EACH(a_call_waits_for_unacknowledged_events, waiters),
        CASE(a_request_counts_against_its_listener_alone),
        CASE(waiting_events_move_with_their_id),
        CASE(waiting_requests_move_with_their_listener),
        CASE(destroying_a_channel_closes_its_ids),
        CASE_FOR_EACH(a_channel_can_be_destroyed_under_a_waiting_thread, wakenings),
        CASE_FOR_EACH(a_thread_that_comes_after_the_destruction_waits_too, wakenings),
        CASE(a_call_that_could_not_have_been_waiting_is_refused),
        CASE(a_child_of_fork_starts_afresh_and_leaves_the_parent_s_ids_alone),
        CASE(a_program_can_write_events_of_its_own),
        CASE(names_can_be_resolved_with_an_event),
        CASE(events_have_names),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
