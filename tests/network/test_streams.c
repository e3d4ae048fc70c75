/* What shares a stream, what it keeps, and what it borrows. */
#include <malloc.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "cm/fixture.h"
#include "network/fixture.h"

/* More than a socket's buffers take, so that some is still lent while the peer is stopped. */
#define LONG_MESSAGE (4 * MIB - 64 * KIB)

static void check_one_connection(struct peer peer)
{
    meet(peer);
    wait_until(count_tcp_sockets(TCP_ESTABLISHED) == 1);
    check_equal(count_tcp_sockets(TCP_LISTEN), 1);
    meet(peer);
}

/* Both ends dial at once, and under several names before they know whose those are. */
static void two_processes_have_one_connection(void)
{
    struct side side = start_sides(RDMA_PS_TCP, LOOPBACK);
    struct end ends[8];

    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        ends[i] = default_end();
        end_connect(&ends[i], side.peer);
    }
    connect_sides(&side);
    exchange_messages(&side);
    for (size_t i = 0; i < COUNT_OF(ends); i++)
        perform(&ends[i], IBV_WR_RDMA_WRITE, 8);
    check_one_connection(side.peer);
}

static void write_and_exit(struct peer parent)
{
    struct end end = default_end();

    end_connect(&end, parent);
    perform(&end, IBV_WR_RDMA_WRITE, 8);
    check_one_connection(parent);
}

static void dials_that_cross_end_in_one_stream(void)
{
    for (int round = 0; round < 30; round++) {
        struct peer peer = spawn(write_and_exit);
        size_t mark = kept_so_far();

        write_and_exit(peer);
        join_child(peer);
        dispose_since(mark);
    }
    expect_silence();
}

static void peers_on_one_host_still_share_memory(void)
{
    unsetenv("TEST_OTHER_HOST");
    connect_pair();
    on (initiator) {
        stop_child(target_process());
        perform(initiator, IBV_WR_RDMA_WRITE, initiator->size);
        resume_child(target_process());
        check_equal(count_tcp_sockets(TCP_ESTABLISHED), 0);
    }
}

static void send_completes_only_once_it_is_accepted(void)
{
    connect_pair();
    check_transfer(IBV_WR_SEND, 8);
    on (target)
        post_receive(target, 0, 8);
    on (initiator) {
        stop_child(target_process());
        post_send(initiator, IBV_WR_SEND, 8);
        sleep_ms(100);
        expect_no_completion(initiator->cq);
        resume_child(target_process());
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
    }
}

static const struct obstruction {
    const char *name;
    enum ibv_wr_opcode opcode;
} obstructions[] = {
    {"long writes", IBV_WR_RDMA_WRITE},
    {"long reads", IBV_WR_RDMA_READ},
    {"sends that find no receive", IBV_WR_SEND},
};

static void one_qp_does_not_stall_another(void)
{
    struct end bulky = default_end();
    struct end brisk = default_end();
    struct peer peer;
    bool is_target = fork_peer(&peer);
    struct ibv_wc wc;

    bulky.size = 8 * MIB;
    end_connect(&bulky, peer);
    end_connect(&brisk, peer);
    if (!is_target) {
        perform(&brisk, IBV_WR_RDMA_WRITE, 8);
        stop_child(peer);
        /* Half a gibibyte, of which only the last request is signalled. */
        for (uint32_t left = bulky.init.cap.max_send_wr; left--;) {
            prepare(&bulky, ((const struct obstruction *)case_row())->opcode, bulky.size);
            bulky.wr.send_flags = left ? 0 : IBV_SEND_SIGNALED;
            post(&bulky);
        }
        post_send(&brisk, IBV_WR_RDMA_WRITE, 8);
        resume_child(peer);
        expect_completion(brisk.cq, IBV_WC_SUCCESS);
        check_equal(ibv_poll_cq(bulky.cq, 1, &wc), 0);
        move_qp(bulky.qp, IBV_QPS_RESET);
    }
    meet(peer);
}

static void read_until_told(struct end *readers, size_t count, struct peer peer)
{
    size_t outstanding = 2 * count;

    for (size_t i = 0; i < outstanding; i++) {
        prepare(&readers[i % count], IBV_WR_RDMA_READ, MIB)->wr_id = i % count;
        post(&readers[i % count]);
    }
    meet(peer);
    for (; outstanding; outstanding--) {
        uint64_t i = expect_completion(readers->cq, IBV_WC_SUCCESS).wr_id;

        if (has_spoken(peer))
            continue;
        prepare(&readers[i], IBV_WR_RDMA_READ, MIB)->wr_id = i;
        post(&readers[i]);
        outstanding++;
    }
}

/* The responses to so many are more than the window, at every moment. */
static void peer_that_reads_without_pause_leaves_a_turn(void)
{
    static struct end readers[128];
    struct end writer = default_end();
    struct peer peer;
    bool is_read = fork_peer(&peer);

    end_connect(&writer, peer);
    for (size_t i = 0; i < COUNT_OF(readers); i++) {
        readers[i] = i ? end_beside(readers) : default_end();
        readers[i].size = MIB;
        readers[i].cq_size = 2 * COUNT_OF(readers);
        readers[i].buffer = readers->buffer;
        readers[i].mr = readers->mr;
        end_connect(&readers[i], peer);
    }
    if (is_read) {
        meet(peer);
        for (int i = 0; i < 5; i++)
            perform(&writer, IBV_WR_RDMA_WRITE, writer.size);
        tell_number(peer, 0);
    } else {
        read_until_told(readers, COUNT_OF(readers), peer);
        hear_number(peer);
    }
    meet(peer);
}

static size_t heap_in_use(void)
{
    struct mallinfo2 info = mallinfo2();

    return info.uordblks + info.hblkhd;
}

static void stopped_peer_is_sent_only_so_much(void)
{
    const struct sealing *row = case_row();

    if (is_sanitized())
        skip_case("a sanitizer's heap cannot be measured");
    choose_sealing(row);
    initiator->size = target->size = 4 * MIB;
    connect_pair();
    check_transfer(IBV_WR_RDMA_WRITE, 8);
    on (initiator) {
        size_t before = heap_in_use();

        stop_child(target_process());
        for (int i = 0; i < 32; i++)
            post_send(initiator, IBV_WR_RDMA_WRITE, initiator->size);
        expect_no_completion(initiator->cq);
        /* A plain stream copies none of it. */
        check(heap_in_use() < before + (row->is_encrypted ? 6 * MIB : 256 * KIB));
        resume_child(target_process());
        for (int i = 0; i < 32; i++)
            expect_completion(initiator->cq, IBV_WC_SUCCESS);
    }
}

static void deregister(struct end *end)
{
    dispose(end->mr);
}

static void fail_qp(struct end *end)
{
    move_qp(end->qp, IBV_QPS_ERR);
    expect_completion(end->cq, IBV_WC_WR_FLUSH_ERR);
}

static void destroy_qp(struct end *end)
{
    dispose(end->qp);
}

static const struct ending {
    const char *name;
    void (*give_back)(struct end *end);
} endings[] = {{"deregistered", deregister}, {"flushed", fail_qp}, {"destroyed", destroy_qp}};

/* The reset makes sure that the socket has none of it, and the stream must send it all again. */
static void buffer_that_is_given_back_is_read_no_more(void)
{
    initiator->size = target->size = LONG_MESSAGE;
    connect_pair();
    check_transfer(IBV_WR_RDMA_WRITE, 8);
    on (initiator) {
        fill_pattern(initiator->buffer, LONG_MESSAGE, 1);
        stop_child(target_process());
        post_send(initiator, IBV_WR_RDMA_WRITE, LONG_MESSAGE);
        ((const struct ending *)case_row())->give_back(initiator);
        fill_pattern(initiator->buffer, LONG_MESSAGE, 2);
        wait_until(reset_connection());
        resume_child(target_process());
    }
    on (target) {
        wait_until(__atomic_load_n(&target->buffer[LONG_MESSAGE - 1], __ATOMIC_ACQUIRE));
        check_pattern(target->buffer, LONG_MESSAGE, 1);
    }
}

static void write_does_not_change_the_read_before_it(void)
{
    const size_t half = MIB;

    initiator->size = target->size = 2 * half;
    connect_pair();
    for (uint64_t round = 0; round < 20; round++) {
        on (target)
            fill_pattern(target->buffer, half, round);
        on (initiator) {
            post_send(initiator, IBV_WR_RDMA_READ, half);
            prepare(initiator, IBV_WR_RDMA_WRITE, 8)->sg_list->addr += half;
            initiator->wr.wr.rdma.remote_addr += half - 8;
            post(initiator);
            expect_completion(initiator->cq, IBV_WC_SUCCESS);
            expect_completion(initiator->cq, IBV_WC_SUCCESS);
            check_pattern(initiator->buffer, half, round);
        }
    }
}

/* Registration caches unmap first, and deregister when they hear of it. */
static void region_may_be_unmapped_once_it_has_been_read(void)
{
    initiator->size = target->size = 64 * KIB;
    start_pair();
    on (target)
        target->buffer = map_pages(target->size, PROT_READ | PROT_WRITE);
    connect_pair();
    on (initiator)
        perform(initiator, IBV_WR_RDMA_READ, initiator->size);
    on (target) {
        check_equal(munmap(target->buffer, target->size), 0);
        dispose(target->mr);
        wait_until(reset_connection());
    }
    on (initiator)
        perform(initiator, IBV_WR_RDMA_WRITE, 0);
}

/* Neither the frames that follow a burst nor an acknowledgement may wait for another call. */
static void nothing_that_is_held_back_needs_the_program(void)
{
    connect_pair();
    for (uint8_t round = 1; round <= 40; round++) {
        struct end *sender = round % 2 ? initiator : target;
        struct end *receiver = round % 2 ? target : initiator;

        if (is_here(receiver)) {
            post_receive(receiver, 0, 8);
            while (expect_completion(receiver->cq, IBV_WC_SUCCESS).opcode != IBV_WC_RECV)
                continue;
        } else {
            post_send(sender, IBV_WR_SEND, 8);
        }
    }
    on (target)
        expect_completion(target->cq, IBV_WC_SUCCESS);
    on (initiator) {
        for (uint8_t i = 1; i <= 20; i++) {
            initiator->buffer[i] = i;
            prepare(initiator, IBV_WR_RDMA_WRITE, 1)->sg_list->addr += i;
            initiator->wr.wr.rdma.remote_addr += KIB;
            post(initiator);
        }
    }
    on (target)
        wait_until(__atomic_load_n(&target->buffer[KIB], __ATOMIC_ACQUIRE) == 20);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(two_processes_have_one_connection),
        CASE(dials_that_cross_end_in_one_stream),
        CASE(peers_on_one_host_still_share_memory),
        CASE(send_completes_only_once_it_is_accepted),
        CASE_FOR_EACH(one_qp_does_not_stall_another, obstructions),
        CASE(peer_that_reads_without_pause_leaves_a_turn),
        CASE_FOR_EACH(stopped_peer_is_sent_only_so_much, sealings),
        CASE_FOR_EACH(buffer_that_is_given_back_is_read_no_more, endings),
        CASE(write_does_not_change_the_read_before_it),
        CASE(region_may_be_unmapped_once_it_has_been_read),
        CASE(nothing_that_is_held_back_needs_the_program),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
