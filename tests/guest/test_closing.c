/* After the last close nothing of the device is left, and it can be opened again. */
#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include "cm/fixture.h"
#include "guest/fixture.h"

#define CYCLES 100

static void talk_to_self(void)
{
    struct end one = default_end();

    end_open(&one);

    struct end other = end_beside(&one);

    connect_ends(&one, &other);
    fill_pattern(one.buffer, one.size, 1);
    perform(&one, IBV_WR_RDMA_WRITE, one.size);
    check_pattern(other.buffer, one.size, 1);
}

static void answer_traffic(struct peer peer)
{
    struct traffic flow = new_traffic(default_end());
    struct traffic *flows[] = {&flow};

    end_connect(&flow.end, peer);
    traffic_start(&flow);
    traffic_advance(flows, 1, 20);
    meet(peer);
}

static void talk_to_peer(void)
{
    struct peer peer = spawn(traffic_partner);

    answer_traffic(peer);
    join_child(peer);
}

static void join_group(void)
{
    const union ibv_gid group = {.raw = {0xff, 0x12, [15] = 1}};
    struct end end = default_end();

    end.init.qp_type = IBV_QPT_UD;
    end_open(&end);
    check_equal(ibv_attach_mcast(end.qp, &group, 0xc001), 0);
    check_equal(ibv_detach_mcast(end.qp, &group, 0xc001), 0);
}

static void use_device_memory(void)
{
    struct ibv_dm *memory = ibv_alloc_dm(open_device(), &(struct ibv_alloc_dm_attr){.length = 8});
    char back[8];

    check(memory);
    check_equal(ibv_memcpy_to_dm(memory, 0, "written", sizeof(back)), 0);
    check_equal(ibv_memcpy_from_dm(back, memory, 0, sizeof(back)), 0);
    check(strcmp(back, "written") == 0);
    check_equal(ibv_free_dm(memory), 0);
}

static void leave_objects_to_the_close(void)
{
    size_t mark = kept_so_far();
    struct end end = default_end();

    end.context = open_device();
    end_open(&end);
    forget(end.qp);
    forget(end.mr);
    forget(end.cq);
    forget(end.pd);
    dispose(end.context);
    dispose_since(mark);
}

static void connect_by_manager(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    connect_sides(&side);
    exchange_messages(&side);
    meet(side.peer);
    if (side.is_server)
        finish_process();
    join_child(side.peer);
}

static void use_managers_context(void)
{
    struct ibv_context **list = rdma_get_devices(NULL);

    check(list);
    create_cq(list[0], 1, NULL);
    rdma_free_devices(list);
}

static void list_managers_devices(void)
{
    rdma_free_devices(rdma_get_devices(NULL));
}

static const struct use {
    const char *name;
    void (*run)(void);
    size_t descriptors_kept;
} uses[] = {
    {"a connection to itself", talk_to_self},
    {"a connection to a peer", talk_to_peer},
    {"multicast", join_group},
    {"device memory", use_device_memory},
    {"objects left to the close", leave_objects_to_the_close},
    /* As upstream's, it keeps a context open. */
    {"the connection manager", connect_by_manager, 2},
    {"its context", use_managers_context, 2},
    {"its list of devices", list_managers_devices, 2},
};

static void use_and_close(void (*run)(void))
{
    size_t mark = kept_so_far();

    run();
    dispose_since(mark);
}

static void every_descriptor_may_be_closed_and_reused(void)
{
    const struct use *use = case_row();
    struct footprint before = take_footprint();

    note_descriptors();
    use_and_close(use->run);
    before.descriptors += use->descriptors_kept;
    expect_footprint(before);
    close_all_and_reuse();
    expect_files_unharmed();
    use_and_close(use->run);
    use_and_close(talk_to_self);
    expect_files_unharmed();
}

static void make_queue_pair(void)
{
    struct end end = default_end();

    end_open_device(&end);
    end.init.send_cq = end.init.recv_cq = end.cq;
    create_qp(end.pd, &end.init);
}

static void fork_spares_files_that_replaced_an_open_devices(void)
{
    note_descriptors();
    make_queue_pair();
    close_all_and_reuse();
    expect_files_unharmed();
    _exit(0);
}

static void cycles_leave_nothing(void)
{
    use_and_close(talk_to_self);

    struct footprint before = take_footprint();
    size_t heap = mallinfo2().uordblks;

    for (int i = 0; i < CYCLES; i++)
        use_and_close(talk_to_self);
    expect_footprint(before);
    /* malloc's caches count as used, so this cannot ask for no growth at all. */
    check(mallinfo2().uordblks < heap + CYCLES * KIB / 2);
}

static void receive_and_close_again_and_again(struct peer parent)
{
    for (int i = 0; i < CYCLES / 4; i++) {
        size_t mark = kept_so_far();
        struct end end = default_end();

        end_connect(&end, parent);
        post_receive(&end, 0, 8);
        meet(parent);
        expect_completion(end.cq, IBV_WC_SUCCESS);
        dispose_since(mark);
    }
}

static void message_is_acknowledged_before_the_close(void)
{
    struct peer child = spawn(receive_and_close_again_and_again);
    struct end base = default_end();

    end_open(&base);

    size_t descriptors = count_descriptors();

    for (int i = 0; i < CYCLES / 4; i++) {
        struct end end = end_beside(&base);

        end_connect(&end, child);
        meet(child);
        perform(&end, IBV_WR_SEND, 8);
    }
    join_child(child);
    /* Shared pages may hold a few. */
    wait_until(count_descriptors() <= descriptors + 3);
}

static pthread_barrier_t turn;
static struct end *current;

static void *write_in_each_turn(void *unused)
{
    for (int i = 0; i < 3; i++) {
        pthread_barrier_wait(&turn);
        for (int j = 0; j < 1000; j++)
            perform(current, IBV_WR_RDMA_WRITE, 8);
        pthread_barrier_wait(&turn);
    }
    pthread_barrier_wait(&turn);
    return NULL;
}

static void thread_outlives_the_devices_that_it_used(void)
{
    pthread_barrier_init(&turn, NULL, 2);

    pthread_t thread = start_thread(write_in_each_turn, NULL);

    for (int i = 0; i < 3; i++) {
        size_t mark = kept_so_far();
        struct end one = default_end();
        struct end other = default_end();

        connect_ends(&one, &other);
        current = &one;
        pthread_barrier_wait(&turn);
        pthread_barrier_wait(&turn);
        dispose_since(mark);
    }
    pthread_barrier_wait(&turn);
    join_thread(thread);
}

/* The harness keeps objects for one thread only. */
static void *open_and_close(void *unused)
{
    struct ibv_device **list = ibv_get_device_list(NULL);

    for (int i = 0; i < CYCLES; i++) {
        struct ibv_context *context = ibv_open_device(list[0]);
        struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
        struct ibv_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC};

        check(ibv_create_qp(ibv_alloc_pd(context), &init));
        check_equal(ibv_poll_cq(cq, 1, &(struct ibv_wc){0}), 0);
        check_equal(ibv_close_device(context), 0);
        usleep((unsigned)i % 7 * 100);
    }
    ibv_free_device_list(list);
    return NULL;
}

static void opening_may_race_with_the_last_close(void)
{
    struct footprint before = take_footprint();
    pthread_t threads[3];

    for (size_t i = 0; i < COUNT_OF(threads); i++)
        threads[i] = start_thread(open_and_close, NULL);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        join_thread(threads[i]);
    expect_footprint(before);
}

static void standard_streams_stay_free(void)
{
    close(STDIN_FILENO);
    close(STDOUT_FILENO);
    make_queue_pair();
    check_equal(open("/dev/null", O_RDWR), STDIN_FILENO);
    check_equal(dup(STDIN_FILENO), STDOUT_FILENO);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(every_descriptor_may_be_closed_and_reused, uses),
        CASE(fork_spares_files_that_replaced_an_open_devices),
        CASE(cycles_leave_nothing),
        CASE(message_is_acknowledged_before_the_close),
        CASE(thread_outlives_the_devices_that_it_used),
        CASE(opening_may_race_with_the_last_close),
        CASE(standard_streams_stay_free),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
