/*
 * A device may take short cuts once requests repeat. So each rule is tried on a request that is
 * like a long run of good ones in all but one respect.
 */
#include <string.h>

#include "support/support.h"

#define RUN 3000
#define BATCH 50
#define LENGTH 16

/* Both regions start and end inside a page, in the middle of the buffer. */
#define REGION_START 1000
#define REGION_SIZE 30000
/* Where the run's requests read and write, in both buffers. */
#define USUAL 16384

static const struct operation repeated[] = {{"WRITE", IBV_WR_RDMA_WRITE}, {"SEND", IBV_WR_SEND}};

static void narrow_region(struct end *end)
{
    end->mr = register_memory(end->pd, end->buffer + REGION_START, REGION_SIZE, FULL_ACCESS);
    end->card.rkey = end->mr->rkey;
}

static struct ibv_send_wr *prepare_usual(enum ibv_wr_opcode opcode)
{
    prepare(initiator, opcode, LENGTH)->sg_list[0].addr += USUAL;
    initiator->wr.wr.rdma.remote_addr += USUAL;
    return &initiator->wr;
}

static void run_streak(enum ibv_wr_opcode opcode, int count)
{
    for (int done = 0; done < count; done += BATCH) {
        on (target) {
            for (int i = 0; i < BATCH && opcode == IBV_WR_SEND; i++)
                post_receive(target, USUAL, LENGTH);
        }
        on (initiator) {
            for (int i = 0; i < BATCH; i++) {
                prepare_usual(opcode);
                complete(initiator, IBV_WC_SUCCESS);
            }
        }
        on (target) {
            for (int i = 0; i < BATCH && opcode == IBV_WR_SEND; i++)
                expect_completion(target->cq, IBV_WC_SUCCESS);
        }
    }
}

/* The run carries zeros, and whatever comes after it does not. */
static void connect_and_run(enum ibv_wr_opcode opcode)
{
    initiator->attr.timeout = 8;
    initiator->init.cap.max_inline_data = 64;
    target->with_channel = true;
    connect_pair();
    on (initiator)
        narrow_region(initiator);
    on (target)
        narrow_region(target);
    run_streak(opcode, RUN);
    on (initiator) {
        fill_pattern(initiator->buffer, initiator->size, 1);
        prepare_usual(opcode);
    }
}

/* Each of these spoils the prepared request, or what it needs. */

static void deregister_source(void)
{
    on (initiator)
        dispose(initiator->mr);
}

static void leave_source(void)
{
    on (initiator)
        initiator->sges[0] = sge_at(initiator, REGION_START + REGION_SIZE - LENGTH + 1, LENGTH);
}

static void precede_source(void)
{
    on (initiator)
        initiator->sges[0] = sge_at(initiator, REGION_START - 1, LENGTH);
}

/* An inline request's key is not checked, so it must not be remembered as good. */
static void show_foreign_key_inline_first(void)
{
    on (target)
        post_receive(target, USUAL, LENGTH);
    on (initiator) {
        struct ibv_pd *other = create_pd(initiator->context);

        initiator->sges[0].lkey =
            register_memory(other, initiator->buffer, initiator->size, FULL_ACCESS)->lkey;
        memset(initiator->buffer + USUAL, 0, LENGTH);
        initiator->wr.send_flags |= IBV_SEND_INLINE;
        complete(initiator, IBV_WC_SUCCESS);
        initiator->wr.send_flags = IBV_SEND_SIGNALED;
        fill_pattern(initiator->buffer + USUAL, LENGTH, 1);
    }
}

static void deregister_destination(void)
{
    on (target)
        dispose(target->mr);
}

static void replace_destination(void)
{
    deregister_destination();
    on (target)
        register_memory(target->pd, target->buffer + REGION_START, REGION_SIZE, FULL_ACCESS);
}

static void take_rights_from_destination(void)
{
    on (target) {
        require_verbatim("other devices may lack ibv_rereg_mr");
        check_equal(ibv_rereg_mr(target->mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0), 0);
    }
}

static void leave_destination(void)
{
    on (initiator)
        initiator->wr.wr.rdma.remote_addr += REGION_START + REGION_SIZE - USUAL - LENGTH + 1;
}

static void precede_destination(void)
{
    on (initiator)
        initiator->wr.wr.rdma.remote_addr -= USUAL - REGION_START + 1;
}

static void take_rights_from_qp(void)
{
    on (target) {
        target->attr.qp_access_flags = IBV_ACCESS_REMOTE_READ;
        check_equal(ibv_modify_qp(target->qp, &target->attr, IBV_QP_ACCESS_FLAGS), 0);
    }
}

static void fail_target(void)
{
    on (target)
        move_qp(target->qp, IBV_QPS_ERR);
}

static void reset_target(void)
{
    on (target)
        move_qp(target->qp, IBV_QPS_RESET);
}

static void fail_initiator(void)
{
    on (initiator)
        move_qp(initiator->qp, IBV_QPS_ERR);
}

static void post_short_receive(void)
{
    on (target)
        post_receive(target, USUAL, 0);
}

static void post_stray_receive(void)
{
    on (target)
        post_receive(target, REGION_START + REGION_SIZE - LENGTH + 1, LENGTH);
}

static void post_receive_and_deregister(void)
{
    on (target)
        post_receive(target, USUAL, LENGTH);
    deregister_destination();
}

static const struct change {
    const char *name;
    enum ibv_wr_opcode opcode;
    void (*make)(void);
    enum ibv_wc_status status;
} changes[] = {
#define CHANGE(opcode, make, status)                                                               \
    {                                                                                              \
#opcode ", " #make, IBV_WR_##opcode, make, IBV_WC_##status                                 \
    }
    CHANGE(RDMA_WRITE, deregister_source, LOC_PROT_ERR),
    CHANGE(RDMA_WRITE, leave_source, LOC_PROT_ERR),
    CHANGE(RDMA_WRITE, precede_source, LOC_PROT_ERR),
    CHANGE(RDMA_WRITE, show_foreign_key_inline_first, LOC_PROT_ERR),
    CHANGE(RDMA_WRITE, deregister_destination, REM_ACCESS_ERR),
    CHANGE(RDMA_WRITE, replace_destination, REM_ACCESS_ERR),
    CHANGE(RDMA_WRITE, take_rights_from_destination, REM_ACCESS_ERR),
    CHANGE(RDMA_WRITE, leave_destination, REM_ACCESS_ERR),
    CHANGE(RDMA_WRITE, precede_destination, REM_ACCESS_ERR),
    CHANGE(RDMA_WRITE, take_rights_from_qp, REM_ACCESS_ERR),
    CHANGE(RDMA_WRITE, fail_target, RETRY_EXC_ERR),
    CHANGE(RDMA_WRITE, reset_target, RETRY_EXC_ERR),
    CHANGE(RDMA_WRITE, fail_initiator, WR_FLUSH_ERR),
    CHANGE(SEND, deregister_source, LOC_PROT_ERR),
    CHANGE(SEND, leave_source, LOC_PROT_ERR),
    CHANGE(SEND, show_foreign_key_inline_first, LOC_PROT_ERR),
    CHANGE(SEND, fail_target, RETRY_EXC_ERR),
    CHANGE(SEND, post_short_receive, REM_INV_REQ_ERR),
    CHANGE(SEND, post_stray_receive, REM_OP_ERR),
    CHANGE(SEND, post_receive_and_deregister, REM_OP_ERR),
};

static void rules_hold_after_a_run(void)
{
    const struct change *change = case_row();

    connect_and_run(change->opcode);
    change->make();
    on (target) {
        if (change->status == IBV_WC_LOC_PROT_ERR)
            post_receive(target, USUAL, LENGTH);
    }
    on (initiator)
        complete(initiator, change->status);
    on (target) {
        /* Small messages may be placed by the poll. */
        ibv_poll_cq(target->cq, 2, (struct ibv_wc[2]){0});
        check_zeros(target->buffer, target->size);
    }
}

static void queue_still_fills_after_a_run(void)
{
    connect_and_run(IBV_WR_RDMA_WRITE);
    on (initiator) {
        initiator->wr.send_flags = 0;
        for (uint32_t i = 0; i < initiator->init.cap.max_send_wr; i++)
            post(initiator);
        check_equal(try_post(initiator), ENOMEM);
    }
}

/* The short cut must cover no more than was checked, and what it leaves out must still work. */
static void edges_still_work_after_a_run(void)
{
    enum ibv_wr_opcode opcode = ((const struct operation *)case_row())->opcode;

    connect_and_run(opcode);
    on (initiator)
        memset(initiator->buffer, 0, initiator->size);
    target->size = REGION_START + REGION_SIZE;
    for (size_t offset = REGION_START; offset + 40 <= target->size; offset += 3088) {
        check_transfer(opcode, LENGTH, USUAL, USUAL);
        check_transfer(opcode, LENGTH, offset, offset);
        check_transfer(opcode, 40, offset, offset);
    }
    check_transfer(opcode, REGION_SIZE, REGION_START, REGION_START);
}

static void arming_works_after_a_run(void)
{
    connect_and_run(IBV_WR_SEND);
    for (int round = 0; round < 4; round++) {
        on (target) {
            post_receive(target, USUAL, LENGTH);
            check_equal(ibv_req_notify_cq(target->cq, round % 2), 0);
        }
        on (initiator) {
            prepare_usual(IBV_WR_SEND)->send_flags |= round % 2 ? IBV_SEND_SOLICITED : 0;
            complete(initiator, IBV_WC_SUCCESS);
        }
        on (target) {
            expect_cq_event(target);
            expect_completion(target->cq, IBV_WC_SUCCESS);
        }
        run_streak(IBV_WR_SEND, RUN);
    }
}

static void write_until_denied(void)
{
    enum ibv_wc_status status = IBV_WC_SUCCESS;

    fill_pattern(initiator->buffer, initiator->size, 1);
    for (uint64_t deadline = now_ms() + (uint64_t)PATIENCE_MS; status == IBV_WC_SUCCESS;) {
        check(now_ms() < deadline);
        prepare_usual(IBV_WR_RDMA_WRITE);
        post(initiator);
        status = next_completion(initiator->cq).status;
    }
    check_equal(status, IBV_WC_REM_ACCESS_ERR);
}

/* Another region keeps the pages where they are, so that a late write would show. */
static void deregistration_interrupts_a_run(void)
{
    uint64_t random = 1;

    connect_pair();
    for (int round = 0; round < 50; round++) {
        on (target)
            narrow_region(target);
        if (is_here(initiator)) {
            write_until_denied();
        } else {
            wait_until(((volatile uint8_t *)target->buffer)[USUAL] != 0);
            pause_at_random(&random, 500);
            dispose(target->mr);
            memset(target->buffer + USUAL, 0, LENGTH);
        }
        reconnect_pair();
        on (target)
            check_zeros(target->buffer, target->size);
    }
}

static void post_inline_list(uint32_t length, bool is_refused)
{
    uint32_t head = length / 3;

    fill_pattern(initiator->buffer, head, length);
    for (uint32_t i = head; i < length; i++)
        initiator->buffer[USUAL + i] = pattern_byte(length, i);
    prepare(initiator, IBV_WR_SEND, 0)->send_flags |= IBV_SEND_INLINE;
    initiator->sges[0] = sge_at(initiator, 0, head);
    initiator->sges[1] = sge_at(initiator, 0, 0);
    initiator->sges[2] = sge_at(initiator, USUAL + head, length - head);
    initiator->wr.num_sge = 3;
    check_equal(try_post(initiator) != 0, is_refused);
}

static void inline_lists_arrive_whole_after_a_run(void)
{
    static const uint32_t lengths[] = {0, 1, 17, 32, 33, 63, 64};

    initiator->init.cap.max_send_sge = 3;
    connect_and_run(IBV_WR_SEND);
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        on (target)
            post_receive(target, USUAL, REGION_SIZE / 4);
        on (initiator) {
            post_inline_list(lengths[i], false);
            expect_completion(initiator->cq, IBV_WC_SUCCESS);
        }
        on (target) {
            check_equal(expect_completion(target->cq, IBV_WC_SUCCESS).byte_len, lengths[i]);
            check_pattern(target->buffer + USUAL, lengths[i], lengths[i]);
        }
    }
    on (target)
        post_receive(target, USUAL, REGION_SIZE / 4);
    on (initiator)
        post_inline_list(initiator->init.cap.max_inline_data + 1, true);
}

#define POOL 6
#define POOL_IOVA 0x700000

/* They overlap, start inside a page, and are addressed from a number that is not their address. */
static void each_region_of_a_pool_keeps_its_own_bounds(void)
{
    uint32_t keys[POOL];

    connect_and_run(IBV_WR_RDMA_WRITE);
    for (unsigned i = 0; i < POOL; i++) {
        on (target) {
            uint8_t *start = target->buffer + REGION_START + (size_t)i * LENGTH;

            keys[i] =
                keep_mr(ibv_reg_mr_iova(target->pd, start, REGION_SIZE,
                                        POOL_IOVA + (uintptr_t)start % page_size(), FULL_ACCESS))
                    ->rkey;
        }
        share(target, &keys[i], sizeof(keys[i]));
    }
    for (unsigned i = 0; i < 3 * POOL; i++) {
        size_t offset = USUAL + (size_t)i * LENGTH;

        on (initiator) {
            fill_pattern(initiator->buffer + USUAL, LENGTH, i);
            prepare_usual(IBV_WR_RDMA_WRITE);
            redirect(initiator, POOL_IOVA + offset, keys[i % POOL]);
            complete(initiator, IBV_WC_SUCCESS);
        }
        on (target)
            check_pattern(target->buffer + offset, LENGTH, i);
    }
    on (initiator) {
        prepare_usual(IBV_WR_RDMA_WRITE);
        redirect(initiator, POOL_IOVA + REGION_START + REGION_SIZE - LENGTH + 1, keys[0]);
        complete(initiator, IBV_WC_REM_ACCESS_ERR);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        PAIR_CASE_FOR_EACH(rules_hold_after_a_run, changes),
        CASE(queue_still_fills_after_a_run),
        PAIR_CASE_FOR_EACH(edges_still_work_after_a_run, repeated),
        PAIR_CASE(arming_works_after_a_run),
        PAIR_CASE(inline_lists_arrive_whole_after_a_run),
        PAIR_CASE(each_region_of_a_pool_keeps_its_own_bounds),
        CASE(deregistration_interrupts_a_run),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
