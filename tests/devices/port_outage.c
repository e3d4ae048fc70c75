/*
 * For test_programs.py. Opens three devices, and takes the second one's port down and up. It prints
 * the QPs that connect the other two, and then waits, so that `verbatim ps` can show their routes.
 */
#include <stdio.h>
#include <unistd.h>

#include "devices/fixture.h"
#include "faults/fixture.h"

#define ROUNDS 100

static void write_both_ways(struct end *one, struct end *other)
{
    for (uint64_t round = 1; round <= ROUNDS; round++) {
        fill_pattern(one->buffer, 4096, round);
        perform(one, IBV_WR_RDMA_WRITE, 4096);
        check_pattern(other->buffer, 4096, round);
        perform(other, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
    }
}

static void fail_to_write(struct end *end)
{
    prepare(end, IBV_WR_RDMA_WRITE, 8);
    complete(end, IBV_WC_RETRY_EXC_ERR);
}

int main(void)
{
    struct end spared[2] = {default_end(), default_end()};
    struct end struck[2] = {default_end(), default_end()};

    check(geteuid() != 0);
    struck[0].attr.timeout = struck[1].attr.timeout = 8;
    connect_at(&spared[0], (struct place){0, 1}, &spared[1], (struct place){2, 1});
    connect_at(&struck[0], (struct place){0, 1}, &struck[1], (struct place){1, 1});
    write_both_ways(&spared[0], &spared[1]);
    write_both_ways(&struck[0], &struck[1]);

    struct verbatim_fault *outage = add_fault("port:device=1:down");

    expect_async_event(struck[1].context, IBV_EVENT_PORT_ERR);
    fail_to_write(&struck[1]);
    fail_to_write(&struck[0]);
    write_both_ways(&spared[0], &spared[1]);

    dispose(outage);
    expect_async_event(struck[1].context, IBV_EVENT_PORT_ACTIVE);
    write_both_ways(&spared[0], &spared[1]);
    reconnect(&struck[0], &struck[1]);
    write_both_ways(&struck[0], &struck[1]);
    expect_no_async_event(spared[0].context);
    expect_no_async_event(spared[1].context);

    printf("spared %u %u\n", spared[0].qp->qp_num, spared[1].qp->qp_num);
    fflush(stdout);
    sleep(60);
    return 0;
}
