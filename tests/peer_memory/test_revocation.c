/* Memory that is taken back under its regions, and the other mistakes of GPU-direct code. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "memories.h"

static struct memory memory;
static uint8_t bytes[MEMORY_SIZE];

static void give_memory(struct end *end, struct memory (*make)(struct ibv_pd *pd))
{
    on (end) {
        memory = make(end->pd);
        end_use_memory(end, &memory);
    }
}

static void revoke_memory(void)
{
    check_equal(verbatim_peer_revoke(memory.client->client, memory.client->base + BOUNDARY, 1), 0);
}

static void stale_key_gives_a_remote_access_error(void)
{
    enum ibv_wr_opcode opcode = ((const struct operation *)case_row())->opcode;

    connect_pair();
    give_memory(target, make_client_memory);
    on (initiator) {
        /* So that the short cut knows the key. */
        for (int i = 0; i < 3; i++)
            perform(initiator, opcode, 8);
    }
    on (target)
        revoke_memory();
    on (initiator) {
        fill_pattern(initiator->buffer, 8, 1);
        prepare(initiator, opcode, 8);
        initiator->wr.wr.atomic.compare_add += is_atomic(opcode);
        complete(initiator, IBV_WC_REM_ACCESS_ERR);
        expect_explanation("remote access error", hex(initiator->remote.rkey), "revoked");
        check_pattern(initiator->buffer, 8, 1);
    }
    on (target) {
        memory_load(&memory, bytes);
        check_zeros(bytes, memory.mr->length);
        check_equal(memory.client->releases, 0);
        dispose(memory.mr);
        check_equal(memory.client->releases, 1);
    }
}

static void interrupt_writes(struct memory (*make)(struct ibv_pd *pd), void (*take_back)(void))
{
    static uint8_t later[MEMORY_SIZE];

    connect_pair();
    give_memory(target, make);
    if (is_here(initiator)) {
        struct ibv_wc wc = {0};

        for (uint8_t round = 1; wc.status == IBV_WC_SUCCESS; round = round % 255 + 1) {
            memset(initiator->buffer, round, initiator->size);
            post_send(initiator, IBV_WR_RDMA_WRITE, initiator->size);
            wc = next_completion(initiator->cq);
        }
        check_equal(wc.status, IBV_WC_REM_ACCESS_ERR);
    } else {
        wait_until((memory_load(&memory, bytes), bytes[0] > 20));
        take_back();
        memory_load(&memory, bytes);
    }
    on (initiator)
        expect_state(initiator->qp, IBV_QPS_ERR);
    on (target) {
        memory_load(&memory, later);
        check(memcmp(bytes, later, sizeof(later)) == 0);
    }
}

static void revocation_waits_for_writes_under_way(void)
{
    interrupt_writes(make_client_memory, revoke_memory);
}

static void deregister_memory(void)
{
    dispose(memory.mr);
}

static void dma_buf_is_left_alone_once_it_is_deregistered(void)
{
    interrupt_writes(make_mock_exported, deregister_memory);
}

static void small_message_is_placed_before_a_revocation_returns(void)
{
    connect_pair();
    give_memory(target, make_client_memory);
    on (target) {
        post_receive(target, BOUNDARY - 4, 8);
        post_receive(target, 0, 8);
    }
    on (initiator) {
        fill_pattern(initiator->buffer, 8, 1);
        perform(initiator, IBV_WR_SEND, 8);
    }
    on (target) {
        revoke_memory();
        memory_load(&memory, bytes);
        check_pattern(bytes + BOUNDARY - 4, 8, 1);
        expect_completion(target->cq, IBV_WC_SUCCESS);
    }
    on (initiator) {
        prepare(initiator, IBV_WR_SEND, 8);
        complete(initiator, IBV_WC_REM_OP_ERR);
    }
    on (target) {
        expect_completion(target->cq, IBV_WC_LOC_PROT_ERR);
        expect_explanation("receive", hex(memory.mr->lkey), "revoked");
    }
}

static int dealloc_mw(void *mw)
{
    return ibv_dealloc_mw(mw);
}

static void windows_go_with_their_region(void)
{
    connect_pair();
    give_memory(target, ((const struct memory_kind *)case_row())->make);
    on (target) {
        struct ibv_mw *mw = keep(ibv_alloc_mw(target->pd, IBV_MW_TYPE_1), dealloc_mw);
        struct ibv_mw_bind bind = {
            .send_flags = IBV_SEND_SIGNALED,
            .bind_info = {memory.mr, memory.iova + BOUNDARY - 50, 100, IBV_ACCESS_REMOTE_WRITE},
        };

        check_equal(ibv_bind_mw(target->qp, mw, &bind), 0);
        expect_completion(target->cq, IBV_WC_SUCCESS);
        target->card.address = bind.bind_info.addr;
        target->card.rkey = mw->rkey;
    }
    on (initiator) {
        fill_pattern(initiator->buffer, 100, 1);
        perform(initiator, IBV_WR_RDMA_WRITE, 100);
    }
    on (target) {
        memory_load(&memory, bytes);
        check_pattern(bytes + BOUNDARY - 50, 100, 1);
        revoke_memory();
    }
    on (initiator) {
        prepare(initiator, IBV_WR_RDMA_WRITE, 100);
        complete(initiator, IBV_WC_REM_ACCESS_ERR);
        expect_explanation(hex(initiator->remote.rkey), "revoked");
    }
}

/* The fault of a registration cache: the address comes back, and the old key must not reach it. */
static void free_while_registered_revokes_the_region(void)
{
    connect_pair();
    give_memory(target, make_scattered_memory);
    on (initiator) {
        fill_pattern(initiator->buffer, 100, 1);
        perform(initiator, IBV_WR_RDMA_WRITE, 100);
    }
    on (target) {
        dispose(memory.device);
        expect_explanation("freed while registered", hex((uintptr_t)memory.device),
                           hex(memory.mr->rkey));
        check(allocate_on_device(MEMORY_SIZE, 0) == memory.device);
    }
    on (initiator) {
        prepare(initiator, IBV_WR_RDMA_WRITE, 100);
        complete(initiator, IBV_WC_REM_ACCESS_ERR);
        expect_explanation("remote access error", hex(initiator->remote.rkey), "freed");
    }
    reconnect_pair();
    on (target) {
        prepare(target, IBV_WR_SEND, 100);
        complete(target, IBV_WC_LOC_PROT_ERR);
        expect_explanation("local protection error", hex(memory.mr->lkey), "freed");
        memory_load(&memory, bytes);
        check_zeros(bytes, memory.mr->length);
        check_equal(ibv_rereg_mr(memory.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, FULL_ACCESS),
                    0);
    }
    reconnect_pair();
    on (initiator)
        perform(initiator, IBV_WR_RDMA_WRITE, 100);
    on (target) {
        memory_load(&memory, bytes);
        check_pattern(bytes, 100, 1);
        dispose(memory.mr);
    }
}

static void exported_memory_outlives_a_free(void)
{
    connect_pair();
    on (target) {
        uint8_t *device = allocate_on_device(MEMORY_SIZE, 0);
        uint64_t offset;
        int fd;

        fill_pattern(bytes, MEMORY_SIZE, 1);
        check_equal(verbatim_accelerator_copy_in(device, bytes, MEMORY_SIZE), 0);
        check_equal(verbatim_accelerator_export(device, &fd, &offset), 0);
        end_offer(target,
                  keep_mr(ibv_reg_dmabuf_mr(target->pd, 0, MEMORY_SIZE, 0, fd, FULL_ACCESS)));
        close(fd);
        dispose(device);
    }
    on (initiator) {
        prepare(initiator, IBV_WR_RDMA_READ, 1000)->wr.rdma.remote_addr = 64 * KIB - 500;
        complete(initiator, IBV_WC_SUCCESS);
        check_pattern_from(initiator->buffer, 1000, 1, 64 * KIB - 500);
    }
    expect_silence();
}

static const struct inline_request {
    const char *name;
    enum ibv_qp_type type;
    enum ibv_wr_opcode opcode;
    uint64_t send_ops;
    int earlier; /* requests from host memory, after which the short cut is open */
} inline_requests[] = {
    {"a first SEND", IBV_QPT_RC, IBV_WR_SEND, 0, 0},
    {"a repeated WRITE", IBV_QPT_RC, IBV_WR_RDMA_WRITE, 0, 3},
    {"ibv_wr_set_inline_data", IBV_QPT_RC, IBV_WR_SEND, IBV_QP_EX_WITH_SEND, 0},
    {"a datagram", IBV_QPT_UD, IBV_WR_SEND, 0, 0},
};

static uint8_t *faulty;

static void report_fault(int signal, siginfo_t *info, void *context)
{
    _exit(info->si_addr == faulty ? SIGSEGV : EXIT_FAILURE);
}

static void post_inline_from_the_device(const struct inline_request *row)
{
    struct sigaction action = {.sa_sigaction = report_fault, .sa_flags = SA_SIGINFO};
    struct end sender = default_end();
    struct end receiver = default_end();

    sender.init.qp_type = receiver.init.qp_type = row->type;
    sender.init.cap.max_inline_data = 64;
    sender.send_ops = row->send_ops;
    connect_ends(&sender, &receiver);
    post_receive(&receiver, 0, 1000);
    faulty = allocate_on_device(100, 0);
    for (int i = 0; i < row->earlier; i++) {
        prepare(&sender, row->opcode, 24)->send_flags |= IBV_SEND_INLINE;
        complete(&sender, IBV_WC_SUCCESS);
    }
    prepare(&sender, row->opcode, 24)->send_flags |= IBV_SEND_INLINE;
    sender.sges[0].addr = (uintptr_t)faulty;
    sender.sges[0].lkey = register_memory(sender.pd, faulty, 100, FULL_ACCESS)->lkey;
    check_equal(sigaction(SIGSEGV, &action, NULL), 0);
    post(&sender);
}

static void inline_send_from_the_device_faults(void)
{
    pid_t child = fork_dependent();
    int status;

    if (child == 0) {
        post_inline_from_the_device(case_row());
        fail_case("it was posted");
    }
    check_equal(waitpid(child, &status, 0), child);
    check(WIFEXITED(status) && WEXITSTATUS(status) == SIGSEGV);
    expect_explanation("inline", "SIGSEGV", "24 bytes", "accelerator memory", "IBV_SEND_INLINE");
    check_equal(count_explanations(""), 1);
}

static void set_faults(struct exporter_faults faults)
{
    /* The sync calls are made by whichever process moves the bytes. */
    on (initiator)
        exporter_faults = faults;
    on (target)
        exporter_faults = faults;
}

static void offer_dma_buf(void)
{
    int fd = make_mock_dma_buf(MEMORY_SIZE).fd;

    end_offer(target, keep_mr(ibv_reg_dmabuf_mr(target->pd, 0, MEMORY_SIZE, 0, fd, FULL_ACCESS)));
}

static void exporter_that_denies_access_fails_the_request(void)
{
    connect_pair();
    on (target)
        offer_dma_buf();
    set_faults((struct exporter_faults){.interruptions = 3});
    on (initiator)
        perform(initiator, IBV_WR_RDMA_WRITE, 100);
    set_faults((struct exporter_faults){.sync_error = EIO});
    on (initiator) {
        prepare(initiator, IBV_WR_RDMA_WRITE, 100);
        complete(initiator, IBV_WC_REM_ACCESS_ERR);
        expect_explanation("remote access error", "DMA_BUF_IOCTL_SYNC", strerror(EIO));
    }
}

static void peer_lets_go_of_deregistered_dma_bufs(void)
{
    size_t descriptors = 0;
    struct peer child;

    require_one_host("no peer holds a dma-buf");
    connect_pair();
    for (int round = 0; round < 10; round++) {
        size_t mark = kept_so_far();

        on (target)
            offer_dma_buf();
        on (initiator) {
            for (int i = 0; i < 3; i++)
                perform(initiator, IBV_WR_RDMA_WRITE, 100);
            descriptors = round ? descriptors : count_descriptors();
            check_equal(count_descriptors(), descriptors);
        }
        on (target)
            dispose_since(mark);
    }
    on (initiator) {
        prepare(initiator, IBV_WR_RDMA_WRITE, 100);
        complete(initiator, IBV_WC_REM_ACCESS_ERR);
        if (fork_peer(&child)) {
            check_equal(count_mock_descriptors(), 0);
            finish_process();
        }
        join_child(child);
        check_equal(count_mock_descriptors(),
                    is_route_auto() && may_borrow_from(target_process().pid));
    }
}

int main(int argc, char **argv)
{
    static const struct operation one_sided[] = {{"WRITE", IBV_WR_RDMA_WRITE},
                                                 {"READ", IBV_WR_RDMA_READ},
                                                 {"fetch and add", IBV_WR_ATOMIC_FETCH_AND_ADD}};
    static const struct memory_kind of_clients[] = {{"in memfds", make_client_memory},
                                                    {"in a dma-buf", make_clients_dma_buf}};
    static const struct test_case cases[] = {
        CASE_FOR_EACH(stale_key_gives_a_remote_access_error, one_sided),
        CASE(revocation_waits_for_writes_under_way),
        CASE(small_message_is_placed_before_a_revocation_returns),
        CASE_FOR_EACH(windows_go_with_their_region, of_clients),
        PAIR_CASE(free_while_registered_revokes_the_region),
        CASE(exported_memory_outlives_a_free),
        CASE_FOR_EACH(inline_send_from_the_device_faults, inline_requests),
        CASE(exporter_that_denies_access_fails_the_request),
        CASE(peer_lets_go_of_deregistered_dma_bufs),
        CASE(dma_buf_is_left_alone_once_it_is_deregistered),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
