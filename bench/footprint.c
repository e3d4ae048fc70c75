/*
 * Resident memory, shared pages included. Prints two numbers of bytes: what opening the device
 * adds to a process, and what each idle queue pair adds. The queue pairs are connected to another
 * process, and have been round their queues once, so that every page they can touch is counted.
 */
#include <stdio.h>

#include "side.h"

#define QP_COUNT 64
#define DEPTH 128

static uint32_t *numbers;

static void add_qp(const struct side *side)
{
    struct ibv_qp *qp = create_qp(side, DEPTH);

    numbers[side->rank] = qp->qp_num;
    meet();
    connect_qp(side, qp, numbers[!side->rank]);
    for (unsigned i = 0; i < DEPTH; i++)
        post_receive(side, qp);
    meet();
    for (unsigned i = 0; i < DEPTH; i++)
        post_send(side, qp);
    drain(side, 2 * DEPTH);
}

/* What the two processes need once, such as their link, is shared out among the queue pairs. */
static void measure(struct side *side)
{
    resident_bytes(); /* brings in the pages that measuring takes */

    long before = resident_bytes();

    open_device(side);

    long opening = resident_bytes() - before;

    create_shared_objects(side, 2 * DEPTH);
    before = resident_bytes();
    for (unsigned i = 0; i < QP_COUNT; i++)
        add_qp(side);
    meet();
    if (side->rank == 0)
        printf("%ld %ld\n", opening, (resident_bytes() - before) / QP_COUNT);
}

int main(void)
{
    numbers = shared_memory(2 * sizeof(*numbers));
    run_sides(2, measure);
    return 0;
}
