/* The queue behind completion channels, asynchronous events and the connection manager. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/event_queue.h"
#include "support/case.h"
#include "support/process.h"

#define EVENTS 2000

static const struct vb_event_kind kind = {"test event", "an acknowledgement"};
static struct vb_event_queue queue;
static struct vb_event_source sources[2];
/* Even ones are from the first source, and odd ones from the second. */
static struct vb_event events[EVENTS];

static void push(size_t index)
{
    events[index].source = &sources[index % 2];
    vb_event_queue_push(&queue, &events[index]);
}

static void open_with(size_t count)
{
    check_equal(vb_event_queue_open(&queue, &kind), 0);
    for (size_t i = 0; i < count; i++)
        push(i);
}

static size_t take(void)
{
    struct vb_event *event;

    check_equal(vb_event_queue_take(&queue, &event), 0);
    return (size_t)(event - events);
}

static void expect_empty(void)
{
    struct vb_event *event;

    check(!is_readable(queue.fd, 0));
    set_nonblocking(queue.fd);
    check_equal(vb_event_queue_take(&queue, &event), EAGAIN);
}

static size_t withdraw(struct vb_event_source *source)
{
    struct vb_list withdrawn = {0};
    size_t count = 0;

    vb_event_queue_withdraw(&queue, source, &withdrawn);
    for (struct vb_node *node; (node = vb_list_take_first(&withdrawn)); count++)
        check(((struct vb_event *)node)->source == source);
    return count;
}

static void descriptor_is_readable_exactly_while_events_wait(void)
{
    open_with(3);
    for (size_t i = 0; i < 3; i++) {
        check(is_readable(queue.fd, 0));
        check_equal(take(), i);
    }
    expect_empty();
}

static void withdrawal_leaves_the_others_in_order(void)
{
    open_with(5);
    check_equal(withdraw(&sources[0]), 3);
    check_equal(take(), 1);
    check_equal(take(), 3);
    expect_empty();
}

static atomic_bool has_settled;

static void *settle(void *source)
{
    vb_event_queue_settle(&queue, source, "the test");
    has_settled = true;
    return NULL;
}

static void settling_waits_for_what_was_taken(void)
{
    open_with(3);
    /* Too many, which must not count towards later events. */
    vb_event_queue_acknowledge(&queue, &sources[0], 5);
    for (size_t i = 0; i < 3; i++)
        take();

    pthread_t thread = start_thread(settle, &sources[0]);

    vb_event_queue_acknowledge(&queue, &sources[0], 1);
    vb_event_queue_acknowledge(&queue, &sources[1], 1);
    poll(NULL, 0, WATCH_MS);
    check(!has_settled);
    vb_event_queue_acknowledge(&queue, &sources[0], 1);
    wait_until(has_settled);
    join_thread(thread);
}

static void *take_for_ever(void *unused)
{
    for (;;)
        take();
    return NULL;
}

static void cancelled_taker_leaves_the_queue_working(void)
{
    open_with(0);

    pthread_t thread = start_thread(take_for_ever, NULL);

    poll(NULL, 0, WATCH_MS);
    check_equal(pthread_cancel(thread), 0);
    join_thread(thread);
    push(0);
    check_equal(take(), 0);
}

static void *take_every_even_one(void *odd_ones)
{
    for (size_t expected = 0; expected < EVENTS;) {
        size_t index = take();

        if (index % 2) {
            ++*(size_t *)odd_ones;
        } else {
            check_equal(index, expected);
            expected += 2;
        }
    }
    return NULL;
}

static void each_event_is_taken_or_withdrawn(void)
{
    size_t taken = 0;
    size_t withdrawn = 0;

    open_with(0);

    pthread_t thread = start_thread(take_every_even_one, &taken);

    for (size_t i = 0; i < EVENTS; i += 2) {
        push(i + 1);
        withdrawn += withdraw(&sources[1]);
        push(i);
    }
    join_thread(thread);
    check_equal(taken + withdrawn, EVENTS / 2);
    check_equal(sources[1].taken, taken);
    check(vb_list_is_empty(&queue.events));
}

static void renewed_queue_is_apart_from_the_parents(void)
{
    struct peer peer;

    open_with(1);
    if (fork_peer(&peer)) {
        vb_event_queue_renew(&queue);
        expect_empty();
        push(1);
        finish_process();
    }
    join_child(peer);
    check_equal(take(), 0);
    expect_empty();
}

static void descriptor_is_never_writable(void)
{
    open_with(0);

    struct pollfd writable = {queue.fd, POLLOUT};

    check_equal(poll(&writable, 1, 0), 0);
    push(0);
    check_equal(poll(&writable, 1, 0), 0);
    check_equal(write(queue.fd, &(uint64_t){1}, sizeof(uint64_t)), -1);
}

static void each_event_is_an_edge(void)
{
    int watcher = epoll_create1(0);
    struct epoll_event edge = {EPOLLIN | EPOLLOUT | EPOLLET};

    open_with(0);
    check_equal(epoll_ctl(watcher, EPOLL_CTL_ADD, queue.fd, &edge), 0);
    for (size_t i = 0; i < 3; i++) {
        check_equal(epoll_wait(watcher, &edge, 1, 0), 0);
        push(i);
        check_equal(epoll_wait(watcher, &edge, 1, PATIENCE_MS), 1);
        check_equal(edge.events, EPOLLIN);
    }
}

static void *take_one(void *unused)
{
    take();
    return NULL;
}

static void a_burst_wakes_every_taker_and_leaves_the_rest_readable(void)
{
    pthread_t threads[3];

    open_with(0);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        threads[i] = start_thread(take_one, NULL);
    poll(NULL, 0, WATCH_MS);
    for (size_t i = 0; i <= COUNT_OF(threads); i++)
        push(i);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        join_thread(threads[i]);
    check(is_readable(queue.fd, PATIENCE_MS));
    check_equal(take(), COUNT_OF(threads));
    expect_empty();
}

static void forbid(unsigned call, int error)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (unsigned)error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {COUNT_OF(steps), steps};

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
        skip_case("system calls cannot be filtered");
}

/* Such as gVisor. */
static void it_works_on_a_kernel_with_fewer_calls(void)
{
    forbid(SYS_preadv2, EOPNOTSUPP);
    forbid(SYS_ioctl, ENOTTY);
    open_with(3);
    check(is_readable(queue.fd, PATIENCE_MS));
    check_equal(withdraw(&sources[1]), 1);
    check_equal(take(), 0);
    check(is_readable(queue.fd, 0));
    check_equal(withdraw(&sources[0]), 1);
    check(!is_readable(queue.fd, WATCH_MS));
    expect_empty();
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(descriptor_is_readable_exactly_while_events_wait),
        CASE(withdrawal_leaves_the_others_in_order),
        CASE(settling_waits_for_what_was_taken),
        CASE(cancelled_taker_leaves_the_queue_working),
        CASE(each_event_is_taken_or_withdrawn),
        CASE(renewed_queue_is_apart_from_the_parents),
        CASE(descriptor_is_never_writable),
        CASE(each_event_is_an_edge),
        CASE(a_burst_wakes_every_taker_and_leaves_the_rest_readable),
        CASE(it_works_on_a_kernel_with_fewer_calls),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
