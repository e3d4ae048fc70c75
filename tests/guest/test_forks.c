/* fork() while other threads are in the device, with every allocator and with handlers that lock.
 */
#include <dlfcn.h>
#include <pty.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cm/fixture.h"
#include "guest/fixture.h"

#define STORM_MS 400
#define STORM_WORD "--storm"
#define NOBODYS_ADDRESS "203.0.113.77"

static pthread_mutex_t program_mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool is_over;
static struct end end;

static void lock_program(void)
{
    pthread_mutex_lock(&program_mutex);
}

static void unlock_program(void)
{
    pthread_mutex_unlock(&program_mutex);
}

/* A new thread has nothing cached, so each of its allocations takes the allocator's lock. */
static void *make_objects(void *unused)
{
    struct ibv_qp_init_attr init = {.send_cq = end.cq, .recv_cq = end.cq, .qp_type = IBV_QPT_RC};
    void *buffer = malloc(64 * KIB);
    struct ibv_mr *mr = ibv_reg_mr(end.pd, buffer, 64 * KIB, FULL_ACCESS);
    struct ibv_qp *qp = ibv_create_qp(end.pd, &init);
    struct rdma_cm_id *id;

    check(mr && qp);
    check_ok(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
    check_ok(rdma_bind_addr(id, at(LOOPBACK, 0)));
    check_ok(rdma_listen(id, 1));
    check_ok(rdma_destroy_id(id));
    check_equal(ibv_destroy_qp(qp), 0);
    check_equal(ibv_dereg_mr(mr), 0);
    free(buffer);
    return NULL;
}

static void *keep_making_objects(void *unused)
{
    for (unsigned round = 0; !is_over; round++) {
        if (round % 2)
            lock_program();
        join_thread(start_thread(make_objects, NULL));
        if (round % 2)
            unlock_program();
    }
    return NULL;
}

/* To refuse an address, the device has to list those of the host's interfaces. */
static void *keep_listing_addresses(void *unused)
{
    struct rdma_cm_id *id;

    check_ok(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
    while (!is_over)
        check_equal(rdma_bind_addr(id, at(NOBODYS_ADDRESS, 0)), -1);
    check_ok(rdma_destroy_id(id));
    return NULL;
}

/* To refuse a page that is not there, it looks through the loader's list for a GPU's runtime. */
static void *keep_listing_libraries(void *unused)
{
    while (!is_over)
        check_refused(ibv_reg_mr(end.pd, (void *)page_size(), 8, 0), EFAULT);
    return NULL;
}

static void keep_connecting(struct peer parent)
{
    unsigned port = (unsigned)hear_number(parent);

    while (!has_spoken(parent)) {
        size_t mark = kept_so_far();

        request_from(create_event_channel(), parent_ip(), port);
        usleep(2000);
        dispose_since(mark);
    }
    meet(parent);
}

static size_t count_sockets(void)
{
    size_t count = 0;
    int type;

    for (int fd = 0; fd < 256; fd++)
        count += getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof(type)}) == 0;
    return count;
}

/* Whatever the parent's threads were doing, the child has a device and none of their sockets. */
static void be_child(unsigned round, size_t sockets)
{
    struct end one = {0};
    struct end other = default_end();

    check_equal(count_sockets(), sockets);
    if (round % 4 == 0) {
        one = other;
        one.context = end.context;
        connect_ends(&one, &other);
        perform(&one, IBV_WR_RDMA_WRITE, KIB);
    }
    if (round % 4 == 1)
        check_equal(ibv_close_device(end.context), 0);
    _exit(round % 4 == 2 ? daemon(1, 1) : 0);
}

static void fork_in_a_storm(void)
{
    struct peer client = spawn(keep_connecting);
    size_t sockets = count_sockets();

    check_equal(pthread_atfork(lock_program, unlock_program, unlock_program), 0);
    end = default_end();
    end_open(&end);
    tell_number(client, port_of(listen_on(create_event_channel(), RDMA_PS_TCP, parent_ip())));

    pthread_t threads[] = {start_thread(keep_making_objects, NULL),
                           start_thread(keep_listing_addresses, NULL),
                           start_thread(keep_listing_libraries, NULL)};
    uint64_t start = now_ms();

    for (unsigned round = 0; round < 8 || now_ms() - start < STORM_MS; round++) {
        int terminal = -1;
        pid_t child = round % 8 == 7 ? forkpty(&terminal, NULL, NULL, NULL) : fork();

        check(child >= 0);
        if (child == 0)
            be_child(round, sockets);
        check_equal(await_exit(child), 0);
        close(terminal);
    }
    is_over = true;
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        join_thread(threads[i]);
    meet(client);
}

static const struct allocator {
    const char *name;
    const char *library;
    const char *symbol;
} allocators[] = {
    {"glibc"},
    {"jemalloc", "libjemalloc.so.2", "mallctl"},
    {"tcmalloc", "libtcmalloc_minimal.so.4", "tc_malloc"},
};

static void fork_never_deadlocks(void)
{
    const struct allocator *allocator = case_row();
    char *preloads;

    if (is_sanitized())
        skip_case("the sanitizer's allocator is not safe to fork among threads");
    case_set_deadline(20);
    if (!allocator->library) {
        fork_in_a_storm();
        return;
    }
    check(asprintf(&preloads, "%s:%s", allocator->library, getenv("LD_PRELOAD") ?: "") > 0);
    setenv("LD_PRELOAD", preloads, true);
    execl("/proc/self/exe", "test_forks", STORM_WORD, allocator->symbol, NULL);
    fail_case("cannot execute itself: %s", strerror(errno));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {CASE_FOR_EACH(fork_never_deadlocks, allocators)};

    if (argc == 3 && strcmp(argv[1], STORM_WORD) == 0) {
        if (!dlsym(RTLD_DEFAULT, argv[2]))
            skip_case("that allocator is not installed");
        fork_in_a_storm();
        finish_process();
    }
    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
