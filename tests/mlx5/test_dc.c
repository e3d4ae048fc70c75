/* The dynamically connected transport: operations, many to many, failures and states. */
#include <endian.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "adapter/abi.h"
#include "fixture.h"

/* Several frames, and more than a ring holds. */
#define LARGE (MIB + 3)

static void check_receive(enum ibv_wr_opcode opcode, size_t length)
{
    struct ibv_wc wc = expect_completion(target->cq, IBV_WC_SUCCESS);

    check_equal(wc.wr_id, target->last_id);
    check_equal(wc.byte_len, length);
    check_equal(wc.qp_num, target->qp->qp_num);
    check_equal(wc.src_qp, target->remote.qp_num);
    check_equal(wc.slid, target->remote.lid);
    check_equal(wc.imm_data, opcode == IBV_WR_SEND ? 0 : htobe32(IMMEDIATE));
}

static void move_bytes(struct dc_address to, enum ibv_wr_opcode opcode, size_t length, int flags)
{
    struct end *from = opcode == IBV_WR_RDMA_READ ? target : initiator;
    struct end *into = opcode == IBV_WR_RDMA_READ ? initiator : target;

    note("opcode %d, %zu bytes", opcode, length);
    on (from)
        fill_pattern(from->buffer, length, opcode + length);
    on (target) {
        if (consumes_receive(opcode))
            post_receive(target, 0, length);
    }
    on (initiator) {
        prepare(initiator, opcode, length)->send_flags |= flags;
        post_to(initiator, to);
        expect_id(initiator->cq, IBV_WC_SUCCESS, initiator->last_id);
    }
    on (target) {
        if (consumes_receive(opcode))
            check_receive(opcode, length);
    }
    on (into)
        check_pattern(into->buffer, length, opcode + length);
}

static struct dc_address open_and_aim(void)
{
    struct dc_address to = {0};

    open_dc_pair(dci_attr(0, 0));
    on (initiator)
        to = aim_at(initiator, &initiator->remote);
    return to;
}

static void sends_writes_and_reads_move_their_bytes(void)
{
    initiator->size = target->size = 2 * MIB;

    struct dc_address to = open_and_aim();

    for (size_t i = 0; i < BULK_OPERATION_COUNT; i++) {
        move_bytes(to, rc_operations[i].opcode, 0, 0);
        move_bytes(to, rc_operations[i].opcode, 1025, 0);
        if (rc_operations[i].opcode != IBV_WR_RDMA_READ)
            move_bytes(to, rc_operations[i].opcode, 60, IBV_SEND_INLINE);
        if (!case_is_in_one_process())
            move_bytes(to, rc_operations[i].opcode, LARGE, 0);
    }
    on (initiator)
        check_equal(hw_counter("dci_target_changes"), 1);
    on (target)
        check_equal(hw_counter("rx_dct_connect"), 1);
    expect_silence();
}

static uint64_t apply(struct dc_address to, enum ibv_wr_opcode opcode, uint64_t first,
                      uint64_t swap)
{
    prepare(initiator, opcode, 8);
    initiator->wr.wr.atomic.compare_add = first;
    initiator->wr.wr.atomic.swap = swap;
    post_to(initiator, to);
    expect_completion(initiator->cq, IBV_WC_SUCCESS);
    return *(uint64_t *)initiator->buffer;
}

static void atomics_work_on_memory_that_is_paged_on_demand_or_not(void)
{
    if (case_is_in_one_process())
        initiator->access = target->access = FULL_ACCESS | IBV_ACCESS_ON_DEMAND;

    struct dc_address to = open_and_aim();

    on (initiator) {
        check_equal(apply(to, IBV_WR_ATOMIC_FETCH_AND_ADD, 5, 0), 0);
        check_equal(apply(to, IBV_WR_ATOMIC_CMP_AND_SWP, 4, 8), 5);
        check_equal(apply(to, IBV_WR_ATOMIC_CMP_AND_SWP, 5, 9), 5);
        check_equal(hw_counter("dci_requests"), 3);
    }
    on (target)
        check_equal(*(uint64_t *)target->buffer, 9);
}

static void a_write_needs_no_help_from_its_target(void)
{
    require_one_host("only the target can touch its memory");

    struct dc_address to = open_and_aim();

    on (initiator) {
        perform_at(initiator, to, IBV_WR_RDMA_WRITE, 8, IBV_WC_SUCCESS);
        if (is_route_auto())
            stop_child(target_process());
        fill_pattern(initiator->buffer, 5000, 1);
        perform_at(initiator, to, IBV_WR_RDMA_WRITE, 5000, IBV_WC_SUCCESS);
        if (is_route_auto())
            resume_child(target_process());
    }
    on (target)
        check_pattern(target->buffer, 5000, 1);
}

#define ACCESS_FLUSH_PERSISTENT (1 << 9)

/* It is answered later, by another thread, which has to find the responder again. */
static void a_persistent_flush_is_answered(void)
{
    initiator->send_ops = VB_QP_EX_WITH_FLUSH;
    target->access |= ACCESS_FLUSH_PERSISTENT;
    start_pair();
    on (target) {
        FILE *file = tmpfile();

        check(file && ftruncate(fileno(file), (off_t)target->size) == 0);
        target->buffer =
            mmap(NULL, target->size, PROT_READ | PROT_WRITE, MAP_SHARED, fileno(file), 0);
        check(target->buffer != MAP_FAILED);
        fclose(file);
    }

    struct dc_address to = open_and_aim();

    on (initiator) {
        struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(initiator->qp);

        for (qp->wr_id = 0; qp->wr_id < 2; qp->wr_id++) {
            ibv_wr_start(qp);
            qp->wr_flags = IBV_SEND_SIGNALED;
            ((struct vb_qp_ex *)qp)
                ->wr_flush(qp, initiator->remote.rkey, initiator->remote.address, 8,
                           VB_PLACEMENT_PERSISTENT, VB_FLUSH_RANGE);
            mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(qp), to.ah, to.number, to.key);
            check_equal(ibv_wr_complete(qp), 0);
            expect_id(initiator->cq, IBV_WC_SUCCESS, qp->wr_id);
        }
    }
    expect_silence();
}

#define PEERS 3
#define ROUNDS 20

/* Each SEND follows a WRITE of the same number, which must be there by the time it arrives. */
static void counting_target(struct peer parent)
{
    struct end end = default_end();

    open_dct(&end);
    for (size_t i = 0; i < ROUNDS; i++)
        post_receive(&end, 4096 + i * 8, 8);
    tell(parent, &end.card, sizeof(end.card));

    uint64_t rank = hear_number(parent);

    for (size_t i = 0; i < ROUNDS; i++) {
        expect_completion(end.cq, IBV_WC_SUCCESS);
        check_pattern(end.buffer + 4096 + i * 8, 8, rank * ROUNDS + i);
        check_pattern(end.buffer + i * 8, 8, rank * ROUNDS + i);
    }
    meet(parent);
}

static void one_initiator_addresses_a_target_in_each_request(void)
{
    struct peer peers[PEERS];
    struct card cards[PEERS];
    struct dc_address to[PEERS];
    struct end end = default_end();

    for (size_t i = 0; i < PEERS; i++)
        peers[i] = spawn(counting_target);
    end.init.cap.max_send_wr = 2 * PEERS * ROUNDS;
    open_dci(&end, dci_attr(0, 0));
    for (size_t i = 0; i < PEERS; i++) {
        hear(peers[i], &cards[i], sizeof(cards[i]));
        tell_number(peers[i], i);
    }
    for (size_t i = 0; i < 2 * PEERS * ROUNDS; i++) {
        size_t rank = i / 2 % PEERS;
        size_t round = i / 2 / PEERS;

        to[rank] = aim_at(&end, &cards[rank]);
        fill_pattern(end.buffer, 8, rank * ROUNDS + round);
        prepare(&end, i % 2 ? IBV_WR_SEND : IBV_WR_RDMA_WRITE, 8)->send_flags |= IBV_SEND_INLINE;
        redirect(&end, cards[rank].address + round * 8, cards[rank].rkey);
        post_to(&end, to[rank]);
        dispose(to[rank].ah);
    }
    for (uint64_t id = 1; id <= end.last_id; id++)
        expect_id(end.cq, IBV_WC_SUCCESS, id);
    check_equal(hw_counter("dci_target_changes"), PEERS * ROUNDS);
    for (size_t i = 0; i < PEERS; i++)
        meet(peers[i]);
}

#define MESSAGES 4
#define MESSAGE (300 * KIB)

static void sender_of_large_messages(struct peer parent)
{
    struct end end = default_end();
    struct card card;

    end.size = MESSAGE;
    open_dci(&end, dci_attr(0, 0));
    fill_pattern(end.buffer, MESSAGE, end.card.qp_num);
    hear(parent, &card, sizeof(card));

    struct dc_address to = aim_at(&end, &card);

    for (size_t i = 0; i < MESSAGES; i++) {
        prepare(&end, IBV_WR_SEND, MESSAGE);
        post_to(&end, to);
    }
    for (size_t i = 0; i < MESSAGES; i++)
        expect_completion(end.cq, IBV_WC_SUCCESS);
}

/* Receives come late and two at a time, so that the senders both interleave and wait. */
static void one_target_keeps_its_initiators_apart(void)
{
    struct peer peers[PEERS];
    struct end end = default_end();

    for (size_t i = 0; i < PEERS; i++)
        peers[i] = spawn(sender_of_large_messages);
    end.size = 2 * MESSAGE;
    open_dct(&end);
    for (size_t i = 0; i < PEERS; i++)
        tell(peers[i], &end.card, sizeof(end.card));
    for (size_t i = 0; i < PEERS * MESSAGES; i++) {
        if (i % 2 == 0) {
            post_receive(&end, 0, MESSAGE);
            post_receive(&end, MESSAGE, MESSAGE);
        }

        struct ibv_wc wc = expect_completion(end.cq, IBV_WC_SUCCESS);

        check_pattern(end.buffer + (wc.wr_id - 1) % 2 * MESSAGE, MESSAGE, wc.src_qp);
    }
    for (size_t i = 0; i < PEERS; i++)
        join_child(peers[i]);
    check_equal(hw_counter("rx_dct_connect"), PEERS);
}

enum mistake {
    WRONG_ACCESS_KEY,
    WRONG_RKEY,
    WRONG_LKEY,
    NO_RIGHT,
    NO_RECEIVE,
    SMALL_RECEIVE,
    NO_SUCH_TARGET,
    NOT_A_TARGET,
    NO_SUCH_PORT,
};

static const struct failure {
    const char *name;
    enum mistake mistake;
    enum ibv_wr_opcode opcode;
    enum ibv_wc_status status;
    const char *fact;
} failures[] = {
    {"access key", WRONG_ACCESS_KEY, IBV_WR_RDMA_WRITE, IBV_WC_REM_ACCESS_ERR, "access key"},
    {"rkey", WRONG_RKEY, IBV_WR_RDMA_WRITE, IBV_WC_REM_ACCESS_ERR, "rkey"},
    {"lkey", WRONG_LKEY, IBV_WR_RDMA_WRITE, IBV_WC_LOC_PROT_ERR, "lkey"},
    {"right", NO_RIGHT, IBV_WR_RDMA_READ, IBV_WC_REM_ACCESS_ERR, "qp_access_flags"},
    {"no receive", NO_RECEIVE, IBV_WR_SEND, IBV_WC_RNR_RETRY_EXC_ERR, "on its SRQ"},
    {"small receive", SMALL_RECEIVE, IBV_WR_SEND, IBV_WC_REM_INV_REQ_ERR, "too small"},
    {"no target", NO_SUCH_TARGET, IBV_WR_RDMA_WRITE, IBV_WC_RETRY_EXC_ERR, "no QP"},
    {"a DCI", NOT_A_TARGET, IBV_WR_RDMA_WRITE, IBV_WC_RETRY_EXC_ERR, "of type DCI"},
    {"no port", NO_SUCH_PORT, IBV_WR_RDMA_WRITE, IBV_WC_RETRY_EXC_ERR, "LID"},
};

static void post_mistaken(const struct failure *row, struct dc_address to)
{
    struct card elsewhere = initiator->remote;

    elsewhere.lid = 0xbfff;
    prepare(initiator, row->opcode, 8);
    to.key ^= row->mistake == WRONG_ACCESS_KEY ? UINT64_C(1) << 63 : 0;
    to.number ^= row->mistake == NO_SUCH_TARGET ? 0x800 : 0;
    if (row->mistake == NOT_A_TARGET)
        to = aim_at(initiator, &initiator->card);
    to.ah = row->mistake == NO_SUCH_PORT ? aim_at(initiator, &elsewhere).ah : to.ah;
    initiator->wr.wr.rdma.rkey ^= row->mistake == WRONG_RKEY;
    initiator->sges[0].lkey ^= row->mistake == WRONG_LKEY;
    post_to(initiator, to);
}

static void a_failure_ends_the_initiator_and_spares_the_target(void)
{
    const struct failure *row = case_row();

    target->attr.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    initiator->attr.timeout = initiator->attr.retry_cnt = initiator->attr.rnr_retry = 1;

    struct dc_address to = open_and_aim();

    on (target) {
        if (row->mistake == SMALL_RECEIVE)
            post_receive(target, 0, 4);
    }
    on (initiator) {
        perform_at(initiator, to, IBV_WR_RDMA_WRITE, 8, IBV_WC_SUCCESS);
        fill_pattern(initiator->buffer, 8, 1);

        struct card remote = initiator->remote;

        post_mistaken(row, to);
        initiator->remote = remote;
        prepare(initiator, IBV_WR_RDMA_WRITE, 8);
        post_to(initiator, to);
        expect_id(initiator->cq, row->status, initiator->last_id - 1);
        expect_id(initiator->cq, IBV_WC_WR_FLUSH_ERR, initiator->last_id);
        check_equal(qp_state(initiator->qp), IBV_QPS_ERR);
        expect_explanation("failed with", row->fact);
        move_qp(initiator->qp, IBV_QPS_RESET);
        raise_dci(initiator);
    }
    on (target) {
        if (row->mistake == SMALL_RECEIVE)
            expect_completion(target->cq, IBV_WC_LOC_LEN_ERR);
        check_zeros(target->buffer, 8);
        check_equal(qp_state(target->qp), IBV_QPS_RTR);
        check_equal(hw_counter("rx_dct_key_violations"), row->mistake == WRONG_ACCESS_KEY);
    }
    move_bytes(to, IBV_WR_SEND, 8, 0);
}

static void a_target_that_has_gone_is_named(void)
{
    initiator->attr.timeout = initiator->attr.retry_cnt = 1;

    struct dc_address to = open_and_aim();

    on (initiator) {
        perform_at(initiator, to, IBV_WR_RDMA_WRITE, 8, IBV_WC_SUCCESS);
        prepare(initiator, IBV_WR_SEND, 8);
        post_to(initiator, to);
        kill_target();
        expect_completion(initiator->cq, IBV_WC_RETRY_EXC_ERR);
        expect_explanation("retries exceeded",
                           is_between_hosts() ? "exited|no process" : hex(to.number));
    }
}

static void a_destroyed_target_takes_no_more(void)
{
    initiator->attr.timeout = initiator->attr.retry_cnt = 1;

    struct dc_address to = open_and_aim();

    move_bytes(to, IBV_WR_SEND, 8, 0);
    move_bytes(to, IBV_WR_RDMA_WRITE, 8, 0);
    on (target)
        dispose(target->qp);
    on (initiator)
        perform_at(initiator, to, IBV_WR_RDMA_WRITE, 8, IBV_WC_RETRY_EXC_ERR);
}

/* Its parent stops the target before the long message, which is thus certain to be cut short. */
static void breaker_off(struct peer parent)
{
    struct end end = default_end();
    struct card card;

    end.size = 4 * MIB;
    open_dci(&end, dci_attr(0, 0));
    hear(parent, &card, sizeof(card));

    struct dc_address to = aim_at(&end, &card);

    perform_at(&end, to, IBV_WR_RDMA_WRITE, 8, IBV_WC_SUCCESS);
    meet(parent);
    meet(parent);
    prepare(&end, IBV_WR_SEND, end.size);
    post_to(&end, to);
    meet(parent);
    meet(parent);
    move_qp(end.qp, IBV_QPS_ERR);
    meet(parent);
    meet(parent);
}

static void abandoned_target(struct peer parent)
{
    struct end end = default_end();

    end.size = 4 * MIB;
    open_dct(&end);
    post_receive(&end, 0, end.size);
    tell(parent, &end.card, sizeof(end.card));
    expect_id(end.cq, IBV_WC_REM_ABORT_ERR, end.last_id);
    check_equal(qp_state(end.qp), IBV_QPS_RTR);
}

static const struct ending {
    const char *name;
    bool kills;
} endings[] = {{"killed", true}, {"moved to ERR", false}};

static void a_message_that_is_broken_off_gives_its_receive_back(void)
{
    bool kills = ((const struct ending *)case_row())->kills;
    struct peer receiver = spawn(abandoned_target);
    struct peer sender = spawn(breaker_off);
    struct card card;

    hear(receiver, &card, sizeof(card));
    tell(sender, &card, sizeof(card));
    meet(sender);
    stop_child(receiver);
    meet(sender);
    meet(sender);
    if (kills) {
        kill_child(sender);
    } else {
        meet(sender);
        meet(sender);
    }
    resume_child(receiver);
    join_child(receiver);
    expect_explanation("aborted", "broke off");
    if (!kills)
        meet(sender);
}

static void each_type_has_the_transitions_of_an_adapter(void)
{
    struct end dct = default_end();
    struct end dci = default_end();

    create_dct(&dct);
    check_equal(dct.qp->qp_num, 0);
    check_equal(try_modify(&dct, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT), EINVAL);
    expect_explanation("DCT", "missing IBV_QP_ACCESS_FLAGS");
    raise_dct(&dct);
    check(dct.qp->qp_num != 0);
    check_equal(try_modify(&dct, IBV_QPS_RTS, 0), EINVAL);
    check_equal(try_modify(&dct, IBV_QPS_ERR, 0), EINVAL);
    expect_explanation("a DCT has no transition from RTR to ERR");
    check_equal(ibv_destroy_srq(dct.init.srq), EBUSY);

    create_dci(&dci, dci_attr(0, 0));
    check_equal(try_modify(&dci, IBV_QPS_INIT, required_mask(IBV_QPT_RC, IBV_QPS_INIT)), EINVAL);
    expect_explanation("DCI", "must not have IBV_QP_ACCESS_FLAGS");
    raise_dci(&dci);
    check_equal(try_modify(&dci, IBV_QPS_SQD, 0), EINVAL);
    check_equal(try_modify(&dci, IBV_QPS_RTS, IBV_QP_MIN_RNR_TIMER), 0);
}

static void a_request_without_a_target_is_refused(void)
{
    struct end end = default_end();
    struct ibv_send_wr *bad;

    open_dci(&end, dci_attr(0, 0));

    struct dc_address to = aim_at(&end, &end.card);

    prepare(&end, IBV_WR_SEND, 8);
    check_equal(ibv_post_send(end.qp, &end.wr, &bad), EINVAL);
    expect_explanation("ibv_post_send", "ibv_wr_start");
    check_equal(post_by_builders(end.qp, &end.wr), EINVAL);
    check_equal(try_post_to(&end, (struct dc_address){to.ah, 0}), EINVAL);
    check_equal(try_post_to(&end, (struct dc_address){NULL, to.number}), EINVAL);
    check_equal(count_explanations("mlx5dv_wr_set_dc_addr"), 3);
    check_equal(try_post_receive(&end, NULL, 0), EINVAL);
    check_equal(hw_counter("dci_requests"), 0);
}

static void an_address_maps_to_a_qp_that_exists(void)
{
    struct end end = default_end();

    open_dci(&end, dci_attr(0, 0));

    struct ibv_ah *ah = aim_at(&end, &end.card).ah;

    check_equal(mlx5dv_map_ah_to_qp(ah, end.qp->qp_num), 0);
    check_equal(mlx5dv_map_ah_to_qp(ah, end.qp->qp_num | 1 << 24), EINVAL);
    check_equal(mlx5dv_map_ah_to_qp(ah, end.qp->qp_num ^ 1), EINVAL);
    expect_explanation("no QP", hex(end.qp->qp_num ^ 1));
    check_equal(hw_counter("ah_mappings"), 1);
}

static void a_reserved_number_is_its_contexts_until_it_is_released(void)
{
    struct end end = default_end();
    uint32_t numbers[2];

    end_open(&end);
    check_equal(mlx5dv_reserved_qpn_alloc(end.context, &numbers[0]), 0);
    check_equal(mlx5dv_reserved_qpn_alloc(end.context, &numbers[1]), 0); /* left to the closing */
    check(numbers[0] != numbers[1] && numbers[0] != end.qp->qp_num);
    check_equal(mlx5dv_reserved_qpn_dealloc(end.context, end.qp->qp_num), EINVAL);
    check_equal(mlx5dv_reserved_qpn_dealloc(open_device(), numbers[0]), EINVAL);
    check_equal(mlx5dv_reserved_qpn_dealloc(end.context, numbers[0]), 0);
    check_equal(mlx5dv_reserved_qpn_dealloc(end.context, numbers[0]), EINVAL);
    expect_explanation(hex(numbers[0]), "not reserved");
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        PAIR_CASE(sends_writes_and_reads_move_their_bytes),
        PAIR_CASE(atomics_work_on_memory_that_is_paged_on_demand_or_not),
        CASE(a_write_needs_no_help_from_its_target),
        CASE(a_persistent_flush_is_answered),
        CASE(one_initiator_addresses_a_target_in_each_request),
        CASE(one_target_keeps_its_initiators_apart),
        CASE_FOR_EACH(a_failure_ends_the_initiator_and_spares_the_target, failures),
        CASE(a_target_that_has_gone_is_named),
        CASE(a_destroyed_target_takes_no_more),
        CASE_FOR_EACH(a_message_that_is_broken_off_gives_its_receive_back, endings),
        CASE(each_type_has_the_transitions_of_an_adapter),
        CASE(a_request_without_a_target_is_refused),
        CASE(an_address_maps_to_a_qp_that_exists),
        CASE(a_reserved_number_is_its_contexts_until_it_is_released),
    };

    return run_mlx5_cases(argc, argv, cases, COUNT_OF(cases));
}
