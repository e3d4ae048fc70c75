/* What programs do, and adapters let them. Each case names one that does it. */
#include <sys/mman.h>
#include <unistd.h>

#include "cm/fixture.h"

#define ROUND_TRIPS 200

static void mooncake_and_spdk_ask_for_relaxed_ordering(void)
{
    initiator->access = target->access = FULL_ACCESS | IBV_ACCESS_RELAXED_ORDERING;
    connect_pair();
    check_transfer(IBV_WR_RDMA_WRITE, 16 * KIB);
    check_transfer(IBV_WR_RDMA_READ, 16 * KIB);
}

static void rust_bindings_send_128_bytes_inline(void)
{
    initiator->init.cap.max_inline_data = 128;
    connect_pair();
    check_transfer(IBV_WR_SEND, 128, .flags = IBV_SEND_INLINE);
}

static void gloo_gives_out_an_lkey_as_an_rkey(void)
{
    connect_pair();
    on (target)
        target->card.rkey = target->mr->lkey;
    check_transfer(IBV_WR_RDMA_WRITE, KIB);
}

static void gloo_takes_a_readable_channel_to_have_an_event(void)
{
    target->with_channel = true;
    connect_pair();
    for (int i = 0; i < 20; i++) {
        on (target) {
            set_nonblocking(target->channel->fd);
            post_receive(target, 0, 8);
            post_receive(target, 0, 8);
            check_ok(ibv_req_notify_cq(target->cq, 0));
            check(!is_readable(target->channel->fd, 0));
        }
        on (initiator) {
            perform(initiator, IBV_WR_SEND, 8);
            perform(initiator, IBV_WR_SEND, 8);
        }
        on (target) {
            expect_cq_event(target);
            expect_completion(target->cq, IBV_WC_SUCCESS);
            expect_completion(target->cq, IBV_WC_SUCCESS);
            check(!is_readable(target->channel->fd, 0));
        }
    }
}

static struct ibv_wc sleep_for_completion(struct end *end)
{
    struct ibv_wc wc;

    for (;;) {
        check_ok(ibv_req_notify_cq(end->cq, 0));
        if (ibv_poll_cq(end->cq, 1, &wc) == 1)
            break;
        expect_cq_event(end);
    }
    check_equal(wc.status, IBV_WC_SUCCESS);
    return wc;
}

/* With -e its two CQs share a channel, and it takes the first event after a send for the send's. */
static void perftest_expects_a_send_to_complete_before_its_answer(void)
{
    initiator->with_channel = target->with_channel = true;
    connect_pair();

    struct end *end = is_here(initiator) ? initiator : target;

    on (target)
        post_receive(target, 0, 8);
    for (int i = 0; i < ROUND_TRIPS; i++) {
        if (end == target)
            check_equal(sleep_for_completion(end).opcode, IBV_WC_RECV);
        post_receive(end, 0, 8);
        post_send(end, IBV_WR_SEND, 8);
        check_equal(sleep_for_completion(end).opcode, IBV_WC_SEND);
        if (end == initiator)
            check_equal(sleep_for_completion(end).opcode, IBV_WC_RECV);
    }
    on (initiator)
        expect_silence();
}

/* Each piece of the range is a file of its own, with no name and no descriptor left. */
static uint8_t *map_unlinked_files(size_t count, size_t each)
{
    uint8_t *range = map_pages(count * each, PROT_NONE);

    for (size_t i = 0; i < count; i++) {
        int file = memfd_create("piece", 0);

        check_ok(ftruncate(file, (off_t)each));
        check(mmap(range + i * each, each, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file,
                   0) != MAP_FAILED);
        close(file);
    }
    return range;
}

static void spdk_registers_many_unlinked_files_as_one_region(void)
{
    const size_t files = 64;
    const size_t length = files * 2 * page_size();

    initiator->size = length;
    connect_pair();
    on (target) {
        target->buffer = map_unlinked_files(files, length / files);
        target->size = length;
        target->mr = register_memory(target->pd, target->buffer, length, FULL_ACCESS);
        end_offer(target, target->mr);
    }
    for (size_t i = 0; i < BULK_OPERATION_COUNT; i++)
        check_transfer(rc_operations[i].opcode, length - 2, .remote_offset = 1);
}

static void fio_connects_with_ten_retries(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);

    if (side.is_server) {
        check_equal(take_request(&side).conn.retry_count, 7);
        check_ok(rdma_accept(side.id, &(struct rdma_conn_param){0}));
    } else {
        give_qp(side.id, &side.end);
        check_ok(rdma_connect(side.id, &(struct rdma_conn_param){.retry_count = 10}));
    }
    expect_event(side.channel, ESTABLISHED);
    check_equal(query_qp(side.id->qp).retry_cnt, 7);
    meet(side.peer);
}

static void valkey_acknowledges_more_events_than_it_got(void)
{
    initiator->with_channel = true;
    connect_pair();
    on (initiator) {
        check_ok(ibv_req_notify_cq(initiator->cq, 0));
        perform(initiator, IBV_WR_RDMA_WRITE, 8);
        expect_cq_event(initiator);
        ibv_ack_cq_events(initiator->cq, 3);
        dispose(initiator->qp);
        dispose(initiator->cq);
    }
}

static void valkey_tears_down_in_the_wrong_order(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);
    struct end *end = &side.end;

    end->with_channel = true;
    connect_sides(&side);
    exchange_messages(&side);
    if (side.is_server) {
        check_equal(ibv_destroy_cq(end->cq), EBUSY);
        check_equal(ibv_destroy_comp_channel(end->channel), EBUSY);
        check_equal(ibv_dealloc_pd(end->pd), EBUSY);
        forget(&side.id->qp);
        check_ok(ibv_destroy_qp(side.id->qp));
        dispose(side.id); /* with `qp` dangling */
    } else {
        expect_event(side.channel, DISCONNECTED);
    }
    meet(side.peer);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(mooncake_and_spdk_ask_for_relaxed_ordering),
        CASE(rust_bindings_send_128_bytes_inline),
        CASE(gloo_gives_out_an_lkey_as_an_rkey),
        CASE(gloo_takes_a_readable_channel_to_have_an_event),
        CASE(perftest_expects_a_send_to_complete_before_its_answer),
        CASE(spdk_registers_many_unlinked_files_as_one_region),
        CASE(fio_connects_with_ten_retries),
        CASE(valkey_acknowledges_more_events_than_it_got),
        CASE(valkey_tears_down_in_the_wrong_order),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
