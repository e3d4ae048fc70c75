/* What it costs to end one thing does not grow with the things that it does not concern. */
#include <stdlib.h>

#include "cm/fixture.h"
#include "guest/fixture.h"

#define FEW 500
#define MANY 16000
#define PEERS 20
/* With a walk over the others the ratio is ten times this. */
#define MOST_RATIO 4

/* Each gives the CPU time that FEW things, or PEERS peers, took to end among `count`. */

static uint64_t destroy_ids_with_events(size_t count)
{
    static struct rdma_cm_id *ids[MANY];
    struct rdma_event_channel *channel = create_event_channel();

    for (size_t i = 0; i < count; i++) {
        check_ok(rdma_create_id(channel, &ids[i], NULL, RDMA_PS_TCP));
        check_ok(rdma_resolve_addr(ids[i], NULL, at(LOOPBACK, 7471), PATIENCE_MS));
    }

    uint64_t start = cpu_us();

    for (size_t i = 0; i < FEW; i++)
        check_ok(rdma_destroy_id(ids[--count]));

    uint64_t cost = cpu_us() - start;

    while (count)
        check_ok(rdma_destroy_id(ids[--count]));
    expect_no_event(channel);
    return cost;
}

static struct ibv_qp *qps[MANY];

static void make_qps(struct end *base, size_t count)
{
    base->init.cap = (struct ibv_qp_cap){1, 1, 1, 1};
    end_open(base);
    for (size_t i = 0; i < count; i++) {
        struct end end = *base;

        end.qp = qps[i] = ibv_create_qp(base->pd, &base->init);
        check(end.qp);
        end_aim(&end, &base->card);
        end_raise(&end, IBV_QPS_RTS);
    }
}

static uint64_t destroy_qps(size_t first, size_t end)
{
    uint64_t start = cpu_us();

    while (end > first)
        check_equal(ibv_destroy_qp(qps[--end]), 0);
    return cpu_us() - start;
}

static uint64_t destroy_qps_with_events(size_t count)
{
    struct ibv_qp_attr drain = {.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1};
    struct end base = default_end();

    make_qps(&base, count);
    for (size_t i = 0; i < count; i++)
        check_equal(ibv_modify_qp(qps[i], &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY), 0);
    check(is_readable(base.context->async_fd, PATIENCE_MS));

    uint64_t cost = destroy_qps(count - FEW, count);

    destroy_qps(0, count - FEW);
    return cost;
}

static void connect_and_stay(struct peer parent)
{
    struct end end = default_end();

    end_connect(&end, parent);
    meet(parent);
}

static uint64_t lose_peers(size_t count)
{
    struct end base = default_end();
    struct peer peers[PEERS];

    for (size_t i = 0; i < PEERS; i++)
        peers[i] = spawn(connect_and_stay);
    make_qps(&base, count);
    for (size_t i = 0; i < PEERS; i++) {
        struct end end = end_beside(&base);

        end_connect(&end, peers[i]);
    }

    uint64_t start = cpu_us();

    for (size_t i = 0; i < PEERS; i++) {
        meet(peers[i]);
        join_child(peers[i]);
    }

    uint64_t cost = cpu_us() - start;

    destroy_qps(0, count);
    return cost;
}

static const struct ending {
    const char *name;
    uint64_t (*measure)(size_t count);
} endings[] = {
    {"ids whose events wait", destroy_ids_with_events},
    {"QPs whose events wait", destroy_qps_with_events},
    {"peers", lose_peers},
};

static uint64_t measure(size_t count)
{
    size_t mark = kept_so_far();
    uint64_t cost = ((const struct ending *)case_row())->measure(count);

    dispose_since(mark);
    return cost;
}

static void cost_does_not_grow(void)
{
    if (is_sanitized())
        skip_case("it measures time");
    /* A load on the machine can spoil a trial, but cannot hide growth. */
    for (int trial = 1;; trial++) {
        uint64_t few = measure(FEW);
        uint64_t many = measure(MANY);

        note("%lu us among %d, and %lu us among %d", few, FEW, many, MANY);
        if (many < MOST_RATIO * few)
            return;
        check(trial < 3);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {CASE_FOR_EACH(cost_does_not_grow, endings)};

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
