/* spend write|send COUNT: small requests within one process, for callgrind to count. */
#include <stdlib.h>
#include <string.h>
#include <valgrind/callgrind.h>

#include "support/support.h"

#define REGIONS 64
#define WARMING 4096
#define PER_SIGNAL 32

static struct end sender;
static struct end receiver;
static struct ibv_mr *sources[REGIONS];
static struct ibv_mr *targets[REGIONS];

static void connect_with_regions(bool has_srq)
{
    sender = receiver = default_end();
    receiver.cq_size = 1024;
    end_open_device(&receiver);
    if (has_srq)
        receiver.init.srq =
            keep_srq(ibv_create_srq(receiver.pd, &(struct ibv_srq_init_attr){.attr = {256, 1}}));
    connect_ends(&sender, &receiver);
    for (unsigned i = 0; i < REGIONS; i++) {
        sources[i] = register_memory(sender.pd, sender.buffer + i * sizeof(uint64_t), 8, 0);
        targets[i] =
            register_memory(receiver.pd, receiver.buffer + i * sizeof(uint64_t), 8, FULL_ACCESS);
    }
}

static struct ibv_sge all_of(const struct ibv_mr *mr)
{
    return (struct ibv_sge){(uintptr_t)mr->addr, (uint32_t)mr->length, mr->lkey};
}

/* The posting thread has done all the work, so one poll finds the completion. */
static void expect_at_once(struct ibv_cq *cq)
{
    struct ibv_wc wc;

    check_equal(ibv_poll_cq(cq, 1, &wc), 1);
    check_equal(wc.status, IBV_WC_SUCCESS);
}

static void transfer_one(enum ibv_wr_opcode opcode, unsigned number)
{
    struct ibv_sge source = all_of(sources[number % REGIONS]);
    struct ibv_sge place = all_of(targets[number * 7 % REGIONS]);
    struct ibv_recv_wr receive = {.sg_list = &place, .num_sge = 1};
    struct ibv_send_wr wr = {
        .sg_list = &source,
        .num_sge = 1,
        .opcode = opcode,
        .send_flags = number % PER_SIGNAL ? 0 : IBV_SEND_SIGNALED,
        .wr.rdma = {place.addr, targets[number * 7 % REGIONS]->rkey},
    };

    if (opcode == IBV_WR_SEND)
        check_equal(ibv_post_srq_recv(receiver.init.srq, &receive, &(struct ibv_recv_wr *){0}), 0);
    check_equal(ibv_post_send(sender.qp, &wr, &(struct ibv_send_wr *){0}), 0);
    if (opcode == IBV_WR_SEND)
        expect_at_once(receiver.cq);
    if (wr.send_flags)
        expect_at_once(sender.cq);
}

int main(int argc, char **argv)
{
    check_equal(argc, 3);

    enum ibv_wr_opcode opcode = strcmp(argv[1], "send") ? IBV_WR_RDMA_WRITE : IBV_WR_SEND;
    unsigned count = (unsigned)strtoul(argv[2], NULL, 10);

    connect_with_regions(opcode == IBV_WR_SEND);
    perform(&sender, IBV_WR_RDMA_WRITE, 8);
    for (unsigned i = 0; i < WARMING + count; i++) {
        if (i == WARMING)
            CALLGRIND_TOGGLE_COLLECT;
        transfer_one(opcode, i);
    }
    CALLGRIND_TOGGLE_COLLECT;
    return 0;
}
