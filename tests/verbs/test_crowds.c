/* Thousands of queue pairs and regions, and dozens of processes, under a low limit on files. */
#include <sys/resource.h>

#include "support/support.h"

#define QP_COUNT 5000
#define REGION_COUNT 5000
#define PROCESS_COUNT 40

static void allow_few_files(void)
{
    check_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){256, 256}), 0);
}

static void thousands_of_qps_feed_one_cq(void)
{
    static struct end ends[QP_COUNT];
    struct end base = default_end();
    struct peer peer;

    allow_few_files();

    bool sends = fork_peer(&peer);

    base.cq_size = QP_COUNT;
    base.size = QP_COUNT * sizeof(uint64_t);
    base.init.cap.max_send_wr = base.init.cap.max_recv_wr = 1;
    end_open(&base);
    for (size_t i = 0; i < QP_COUNT; i++) {
        ends[i] = base;
        ends[i].qp = NULL;
        end_connect(&ends[i], peer);
    }
    for (uint64_t round = 0; round < 3; round++) {
        for (size_t i = 0; i < QP_COUNT && !sends; i++) {
            ends[i].last_id = i - 1;
            post_receive(&ends[i], i * 8, 8);
        }
        meet(peer);
        for (size_t i = 0; i < QP_COUNT && sends; i++) {
            fill_pattern(base.buffer, 8, round + i);
            perform(&ends[i], IBV_WR_SEND, 8);
        }
        for (size_t i = 0; i < QP_COUNT && !sends; i++) {
            struct ibv_wc wc = expect_completion(base.cq, IBV_WC_SUCCESS);

            check(wc.wr_id < QP_COUNT && wc.qp_num == ends[wc.wr_id].qp->qp_num);
            check_pattern(base.buffer + wc.wr_id * 8, 8, round + wc.wr_id);
        }
    }
    meet(peer);
}

static void thousands_of_regions_are_each_reachable(void)
{
    static uint32_t keys[REGION_COUNT];
    const size_t page = page_size();
    uint8_t *pages = NULL;

    allow_few_files();
    connect_pair();
    on (target) {
        pages = allocate_pages(REGION_COUNT * page);
        target->card.address = (uintptr_t)pages;
        for (size_t i = 0; i < REGION_COUNT; i++)
            keys[i] = register_memory(target->pd, pages + i * page, page, FULL_ACCESS)->rkey;
    }
    share(target, keys, sizeof(keys));
    on (initiator) {
        for (size_t i = 0; i < REGION_COUNT; i++) {
            fill_pattern(initiator->buffer, 100, i);
            prepare(initiator, IBV_WR_RDMA_WRITE, 100);
            redirect(initiator, initiator->remote.address + i * page, keys[i]);
            complete(initiator, IBV_WC_SUCCESS);
        }
    }
    on (target) {
        for (size_t i = 0; i < REGION_COUNT; i++)
            check_pattern(pages + i * page, 100, i);
    }
}

static void dozens_of_processes_feed_one_cq(void)
{
    static struct traffic flows[PROCESS_COUNT];
    struct traffic *order[PROCESS_COUNT];
    struct peer peers[PROCESS_COUNT];
    size_t count = is_sanitized() ? PROCESS_COUNT / 4 : PROCESS_COUNT;
    struct end base = default_end();

    allow_few_files();
    for (size_t i = 0; i < count; i++)
        peers[i] = spawn(traffic_partner);
    end_open_device(&base);
    for (size_t i = 0; i < count; i++) {
        flows[i] = new_traffic(end_beside(&base));
        order[i] = &flows[i];
        end_connect(&flows[i].end, peers[i]);
    }
    for (size_t i = 0; i < count; i++)
        traffic_start(&flows[i]);
    /* Each comes first in turn, so none may be starved. */
    for (size_t i = 0; i < count; i++) {
        order[i] = order[0];
        order[0] = &flows[i];
        traffic_advance(order, count, 3);
    }
    for (size_t i = 0; i < count; i++)
        tell(peers[i], "", 1);
    for (size_t i = 0; i < count; i++)
        hear(peers[i], &(char){0}, 1);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(thousands_of_qps_feed_one_cq),
        CASE(thousands_of_regions_are_each_reachable),
        CASE(dozens_of_processes_feed_one_cq),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
