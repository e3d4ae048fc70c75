/* A device that is removed, and comes back. */
#include <dirent.h>
#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>
#include <stdlib.h>
#include <unistd.h>

#include "faults/fixture.h"
#include "host/fixture.h"

#define REMOVAL "cm:now:DEVICE_REMOVAL"

/* The names that ibv_get_device_list gives, with a space after each. */
static const char *listed(void)
{
    static char names[64];
    int count;
    struct ibv_device **devices = ibv_get_device_list(&count);
    size_t length = 0;

    check(devices && !devices[count]);
    *names = '\0';
    for (int i = 0; i < count; i++)
        length += (size_t)snprintf(names + length, sizeof(names) - length, "%s ", devices[i]->name);
    ibv_free_device_list(devices);
    return names;
}

static int count_named(const char *path, const char *prefix)
{
    DIR *folder = opendir(path);
    int count = 0;

    check(folder);
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += !strncmp(entry->d_name, prefix, strlen(prefix));
    closedir(folder);
    return count;
}

static int count_contexts(void)
{
    int count;
    struct ibv_context **contexts = rdma_get_devices(&count);

    check(contexts && !contexts[count]);
    rdma_free_devices(contexts);
    return count;
}

static int count_in_netlink(void)
{
    const struct nlmsghdr request = {sizeof(request),
                                     RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET),
                                     NLM_F_REQUEST | NLM_F_DUMP};
    _Alignas(struct nlmsghdr) char answer[8192];
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_RDMA);
    struct nlmsghdr header = {0};
    int count = 0;

    check_equal(send(fd, &request, sizeof(request), 0), sizeof(request));
    while (header.nlmsg_type != NLMSG_DONE) {
        ssize_t length = recv(fd, answer, sizeof(answer), 0);

        check(length > 0);
        for (size_t at = 0; at < (size_t)length; at += NLMSG_ALIGN(header.nlmsg_len)) {
            memcpy(&header, answer + at, sizeof(header));
            check(header.nlmsg_type != NLMSG_ERROR);
            count += header.nlmsg_type != NLMSG_DONE;
        }
    }
    close(fd);
    return count;
}

static void check_everywhere(const char *names, int count)
{
    bool has_first = strstr(names, "vbt0");

    check_text(listed(), names);
    check_equal(count_contexts(), count);
    check_equal(count_in_netlink(), count);
    check_equal(count_named("/sys/class/infiniband", "vbt"), count);
    check_equal(count_named("/sys/class/infiniband_verbs", "uverbs"), count);
    check_equal(count_named("/dev/infiniband", "uverbs"), count);
    check_equal(access("/dev/infiniband/uverbs0", F_OK) == 0, has_first);
    check_equal(access("/sys/class/infiniband/vbt0", F_OK) == 0, has_first);
    check_equal(line_of("/sys/class/infiniband/vbt0/ports/1/state") != NULL, has_first);
}

static void a_lone_device_leaves_and_returns(void)
{
    struct ibv_device *device = open_device()->device;
    struct verbatim_fault *fault = add_fault(REMOVAL);

    TRACED(check_everywhere("", 0));
    check_refused(ibv_open_device(device), ENODEV);
    dispose(fault);
    TRACED(check_everywhere("vbt0 ", 1));
}

static void the_others_stay(void)
{
    struct end ends[] = {default_end(), default_end()};

    setenv("VERBATIM_DEVICES", "3", true);

    struct verbatim_fault *fault = add_fault("cm:device=0:DEVICE_REMOVAL");

    TRACED(check_everywhere("vbt1 vbt2 ", 2));
    connect_ends(&ends[0], &ends[1]);
    perform(ends, IBV_WR_RDMA_WRITE, 8);
    create_id(create_event_channel(), RDMA_PS_TCP);
    dispose(fault);
    TRACED(check_everywhere("vbt0 vbt1 vbt2 ", 3));
    perform(ends, IBV_WR_RDMA_WRITE, 8);
}

static void check_is_dead(struct end *end)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RESET};
    struct ibv_device_attr device;
    struct ibv_port_attr port;
    struct ibv_async_event event;
    union ibv_gid gid;

    check_equal(ibv_query_device(end->context, &device), EIO);
    check_equal(ibv_query_port(end->context, PORT, &port), EIO);
    check_fails(ibv_query_gid(end->context, PORT, 0, &gid), EIO);
    check_equal(ibv_modify_qp(end->qp, &attr, IBV_QP_STATE), EIO);
    check_refused(ibv_alloc_pd(end->context), EIO);
    check_refused(ibv_reg_mr(end->pd, end->buffer, 8, 0), EIO);
    check_refused(ibv_create_qp(end->pd, &end->init), EIO);
    check_fails(ibv_get_async_event(end->context, &event), EIO);
}

/* Its objects are destroyed when the case ends, which must succeed. */
static void an_open_context_stays_dead(void)
{
    struct end old[] = {default_end(), default_end()};
    struct end new[] = {default_end(), default_end()};

    connect_ends(&old[0], &old[1]);
    post_receive(old, 0, 8);

    struct verbatim_fault *fault = add_fault(REMOVAL);

    expect_async_event(old->context, IBV_EVENT_DEVICE_FATAL);
    expect_completion(old->cq, IBV_WC_WR_FLUSH_ERR);
    TRACED(check_is_dead(old));
    expect_explanation("ibv_query_port", "vbt0", "removed");

    dispose(fault);
    connect_ends(&new[0], &new[1]);
    perform(new, IBV_WR_RDMA_WRITE, 8);
    add_fault("port:now:LID_CHANGE");
    TRACED(check_is_dead(old));
}

static void *await_cq_failure(void *channel)
{
    struct ibv_cq *cq;
    void *context;

    check_fails(ibv_get_cq_event(channel, &cq, &context), EIO);
    return NULL;
}

static void threads_that_wait_for_completions_wake(void)
{
    struct end end = default_end();

    end.with_channel = true;
    end_open(&end);

    pthread_t threads[] = {start_thread(await_cq_failure, end.channel),
                           start_thread(await_cq_failure, end.channel)};

    add_fault("cm:after=10ms:DEVICE_REMOVAL");
    join_thread(threads[0]);
    join_thread(threads[1]);
    check(is_readable(end.channel->fd, 0));
}

static void ids_find_no_device_until_it_is_back(void)
{
    struct rdma_event_channel *channel = create_event_channel();
    struct rdma_cm_id *anywhere = listen_on(channel, RDMA_PS_TCP, "0.0.0.0");
    struct rdma_cm_id *bound = listen_on(channel, RDMA_PS_TCP, LOOPBACK);
    struct ibv_context *old = bound->verbs;
    struct verbatim_fault *fault = add_fault(REMOVAL);

    check(expect_event(channel, DEVICE_REMOVAL).id == bound);
    expect_no_event(channel);
    dispose(bound);
    check_fails(rdma_bind_addr(create_id(channel, RDMA_PS_TCP), at (LOOPBACK, 0)), ENODEV);
    check_ok(rdma_resolve_addr(create_id(channel, RDMA_PS_TCP), NULL, at (LOOPBACK, 1), 1000));
    expect_failure(channel, ADDR_ERROR, -ENODEV);

    dispose(fault);
    request_from(create_event_channel(), LOOPBACK, port_of(anywhere));

    struct ibv_context *new = expect_request(channel).id->verbs;

    check(new != old);
    create_pd(new);
}

static void a_fault_with_a_length_brings_it_back(void)
{
    struct ibv_context *context = open_device();
    uint64_t start = now_ms();

    add_fault("cm:for=30ms:DEVICE_REMOVAL");
    expect_async_event(context, IBV_EVENT_DEVICE_FATAL);
    wait_until(*listed());
    check(now_ms() - start >= 30);
    create_pd(open_device());
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(a_lone_device_leaves_and_returns),    CASE(the_others_stay),
        CASE(an_open_context_stays_dead),          CASE(threads_that_wait_for_completions_wake),
        CASE(ids_find_no_device_until_it_is_back), CASE(a_fault_with_a_length_brings_it_back),
    };

    setenv("VERBATIM_DEVICE", "ib", true);
    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
