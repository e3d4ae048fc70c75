/* Requests that break a rule: the status, state and event at each end, and what is flushed. */
#include <byteswap.h>
#include <sys/mman.h>

#include "support/support.h"

/* A region in the middle of an end's buffer, so that a stray access has somewhere to land. */
#define REGION_SIZE 8192
#define REGION_START 4096

/* Spoils an access to the region's last bytes. Returns a number that the explanation must give. */
typedef uint64_t spoiler(struct end *owner, struct ibv_sge *access);

static struct ibv_mr *register_region(struct end *owner, struct ibv_pd *pd, unsigned rights)
{
    return register_memory(pd, owner->buffer + REGION_START, REGION_SIZE, rights);
}

static uint64_t unknown_key(struct end *owner, struct ibv_sge *access)
{
    return access->lkey ^= 0x40004000;
}

static uint64_t stale_key(struct end *owner, struct ibv_sge *access)
{
    struct ibv_mr *mr = register_region(owner, owner->pd, FULL_ACCESS);

    access->lkey = mr->rkey;
    dispose(mr);
    return access->lkey;
}

static uint64_t swapped_key(struct end *owner, struct ibv_sge *access)
{
    while (bswap_32(access->lkey) == access->lkey)
        access->lkey = register_region(owner, owner->pd, FULL_ACCESS)->rkey;
    return access->lkey = bswap_32(access->lkey);
}

static uint64_t other_pd(struct end *owner, struct ibv_sge *access)
{
    return access->lkey = register_region(owner, create_pd(owner->context), FULL_ACCESS)->rkey;
}

static uint64_t past_the_end(struct end *owner, struct ibv_sge *access)
{
    access->addr += 8;
    return access->lkey;
}

static uint64_t before_the_start(struct end *owner, struct ibv_sge *access)
{
    access->addr = (uintptr_t)owner->buffer + REGION_START - 8;
    return access->lkey;
}

static uint64_t wrapping_address(struct end *owner, struct ibv_sge *access)
{
    access->addr = UINT64_MAX - 7;
    return access->lkey;
}

static uint64_t no_rights(struct end *owner, struct ibv_sge *access)
{
    return access->lkey = register_region(owner, owner->pd, 0)->rkey;
}

struct violation {
    const char *name;
    enum ibv_wr_opcode opcode;
    uint32_t length;
    spoiler *spoil;
    const char *cause;
};

static uint64_t right_missing_on_region(struct end *owner, struct ibv_sge *access)
{
    unsigned missing = right_for(((const struct violation *)case_row())->opcode);

    return access->lkey = register_region(owner, owner->pd, FULL_ACCESS & ~missing)->rkey;
}

static uint64_t right_missing_on_qp(struct end *owner, struct ibv_sge *access)
{
    owner->attr.qp_access_flags &= ~right_for(((const struct violation *)case_row())->opcode);
    check_equal(ibv_modify_qp(owner->qp, &owner->attr, IBV_QP_ACCESS_FLAGS), 0);
    return owner->qp->qp_num;
}

struct spoiled {
    struct ibv_sge access;
    uint64_t fact;
};

static struct spoiled spoil_at(struct end *owner, const struct violation *violation)
{
    struct spoiled spoiled = {0};

    connect_pair();
    on (owner) {
        struct ibv_mr *mr = register_region(owner, owner->pd, FULL_ACCESS);

        spoiled.access = (struct ibv_sge){(uintptr_t)mr->addr + REGION_SIZE - violation->length,
                                          violation->length, mr->rkey};
        spoiled.fact = violation->spoil(owner, &spoiled.access);
    }
    share(owner, &spoiled, sizeof(spoiled));
    return spoiled;
}

/* The prepared request fails even though it is unsignalled, and takes the QP with it. */
static void expect_failure(enum ibv_wc_status status)
{
    initiator->wr.send_flags = 0;
    complete(initiator, status);
    check_equal(qp_state(initiator->qp), IBV_QPS_ERR);
}

static void expect_target_failure(enum ibv_event_type type)
{
    check(expect_async_event(target->context, type).element.qp == target->qp);
    expect_state(target->qp, IBV_QPS_ERR);
    expect_id(target->cq, IBV_WC_WR_FLUSH_ERR, target->last_id);
}

#define UNKNOWN "unknown|no region|not a key|no memory region|names no|not the key"
#define STALE "stale|deregistered"
#define OTHER_PD "PD|protection domain"

static const struct violation remote_violations[] = {
    {"WRITE, unknown key", IBV_WR_RDMA_WRITE, 8, unknown_key, UNKNOWN},
    {"WRITE, stale key", IBV_WR_RDMA_WRITE, 8, stale_key, STALE},
    {"WRITE, byte-swapped key", IBV_WR_RDMA_WRITE, 8, swapped_key, "swap|byte order"},
    {"WRITE, other PD", IBV_WR_RDMA_WRITE, 8, other_pd, OTHER_PD},
    {"WRITE, past the end", IBV_WR_RDMA_WRITE, 5000, past_the_end, "8192"},
    {"WRITE, before the start", IBV_WR_RDMA_WRITE, 5000, before_the_start, "8192"},
    {"WRITE, wrapping address", IBV_WR_RDMA_WRITE, 16, wrapping_address, "8192"},
    {"WRITE, region's rights", IBV_WR_RDMA_WRITE, 8, right_missing_on_region, "REMOTE_WRITE"},
    {"WRITE, QP's rights", IBV_WR_RDMA_WRITE, 8, right_missing_on_qp, "REMOTE_WRITE"},
    {"READ, stale key", IBV_WR_RDMA_READ, 8, stale_key, STALE},
    {"READ, other PD", IBV_WR_RDMA_READ, 8, other_pd, OTHER_PD},
    {"READ, past the end", IBV_WR_RDMA_READ, 5000, past_the_end, "8192"},
    {"READ, region's rights", IBV_WR_RDMA_READ, 8, right_missing_on_region, "REMOTE_READ"},
    {"READ, QP's rights", IBV_WR_RDMA_READ, 8, right_missing_on_qp, "REMOTE_READ"},
    {"add, unknown key", IBV_WR_ATOMIC_FETCH_AND_ADD, 8, unknown_key, UNKNOWN},
    {"add, past the end", IBV_WR_ATOMIC_FETCH_AND_ADD, 8, past_the_end, "8192"},
    {"add, region's rights", IBV_WR_ATOMIC_FETCH_AND_ADD, 8, right_missing_on_region, "ATOMIC"},
    {"swap, QP's rights", IBV_WR_ATOMIC_CMP_AND_SWP, 8, right_missing_on_qp, "REMOTE_ATOMIC"},
};

static void remote_access_error(void)
{
    const struct violation *violation = case_row();
    struct spoiled spoiled = spoil_at(target, violation);

    on (target)
        post_receive(target, 0, 8);
    on (initiator) {
        fill_pattern(initiator->buffer, violation->length, 1);
        prepare(initiator, violation->opcode, violation->length);
        redirect(initiator, spoiled.access.addr, spoiled.access.lkey);
        if (is_atomic(violation->opcode))
            initiator->wr.wr.atomic.compare_add = 1;
        expect_failure(IBV_WC_REM_ACCESS_ERR);
        check_pattern(initiator->buffer, violation->length, 1);
    }
    on (target) {
        expect_target_failure(IBV_EVENT_QP_ACCESS_ERR);
        check_zeros(target->buffer, target->size);
        expect_explanation(hex(spoiled.fact), violation->cause);
    }
}

static const struct violation local_violations[] = {
    {"SEND, unknown key", IBV_WR_SEND, 8, unknown_key, UNKNOWN},
    {"SEND, stale key", IBV_WR_SEND, 8, stale_key, STALE},
    {"SEND, other PD", IBV_WR_SEND, 8, other_pd, OTHER_PD},
    {"SEND, past the end", IBV_WR_SEND, 100, past_the_end, "8192"},
    {"WRITE, before the start", IBV_WR_RDMA_WRITE, 100, before_the_start, "8192"},
    {"WRITE, wrapping address", IBV_WR_RDMA_WRITE, 16, wrapping_address, "8192"},
    {"READ, stale key", IBV_WR_RDMA_READ, 8, stale_key, STALE},
    {"READ, no LOCAL_WRITE", IBV_WR_RDMA_READ, 8, no_rights, "LOCAL_WRITE"},
    {"add, no LOCAL_WRITE", IBV_WR_ATOMIC_FETCH_AND_ADD, 8, no_rights, "LOCAL_WRITE"},
};

static void local_protection_error(void)
{
    const struct violation *violation = case_row();
    struct spoiled spoiled = spoil_at(initiator, violation);

    on (target)
        post_receive(target, 0, target->size);
    on (initiator) {
        fill_pattern(initiator->buffer, initiator->size, 1);
        prepare(initiator, violation->opcode, violation->length)->sg_list[0] = spoiled.access;
        expect_failure(IBV_WC_LOC_PROT_ERR);
        check_pattern(initiator->buffer, initiator->size, 1);
        expect_explanation(hex(initiator->qp->qp_num), hex(spoiled.fact), violation->cause);
    }
    on (target) {
        expect_no_completion(target->cq);
        check_equal(qp_state(target->qp), IBV_QPS_RTS);
        check_zeros(target->buffer, target->size);
    }
}

static const struct violation receive_violations[] = {
    {"unknown key", IBV_WR_SEND, 8, unknown_key, UNKNOWN},
    {"stale key", IBV_WR_SEND, 5000, stale_key, STALE},
    {"other PD", IBV_WR_SEND, 8, other_pd, OTHER_PD},
    {"past the end", IBV_WR_SEND, 16, past_the_end, "8192"},
    {"no LOCAL_WRITE, small", IBV_WR_SEND, 8, no_rights, "LOCAL_WRITE"},
    {"no LOCAL_WRITE, large", IBV_WR_SEND, 5000, no_rights, "LOCAL_WRITE"},
};

static void bad_receive_fails_both_ends(void)
{
    const struct violation *violation = case_row();
    struct spoiled spoiled = spoil_at(target, violation);

    on (target) {
        check_equal(try_post_receive(target, &spoiled.access, 1), 0);
        post_receive(target, 0, 8);
    }
    on (initiator) {
        fill_pattern(initiator->buffer, violation->length, 1);
        prepare(initiator, IBV_WR_SEND, violation->length);
        expect_failure(IBV_WC_REM_OP_ERR);
    }
    on (target) {
        expect_id(target->cq, IBV_WC_LOC_PROT_ERR, target->last_id - 1);
        expect_id(target->cq, IBV_WC_WR_FLUSH_ERR, target->last_id);
        check_equal(qp_state(target->qp), IBV_QPS_ERR);
        check_zeros(target->buffer, target->size);
        expect_explanation(hex(spoiled.fact), violation->cause);
    }
}

static const struct shortfall {
    const char *name;
    size_t sent;
    size_t room;
} shortfalls[] = {{"8 into 4", 8, 4}, {"1 into 0", 1, 0}, {"20,001 into 20,000", 20001, 20000}};

static void receive_too_small(void)
{
    const struct shortfall *shortfall = case_row();

    connect_pair();
    on (target) {
        post_receive(target, 0, shortfall->room);
        post_receive(target, 0, target->size);
    }
    on (initiator) {
        fill_pattern(initiator->buffer, shortfall->sent, 1);
        prepare(initiator, IBV_WR_SEND, shortfall->sent);
        expect_failure(IBV_WC_REM_INV_REQ_ERR);
    }
    on (target) {
        expect_id(target->cq, IBV_WC_LOC_LEN_ERR, target->last_id - 1);
        expect_id(target->cq, IBV_WC_WR_FLUSH_ERR, target->last_id);
        check_equal(qp_state(target->qp), IBV_QPS_ERR);
        check_zeros(target->buffer + shortfall->room, target->size - shortfall->room);
        expect_explanation("receive", decimal(shortfall->sent), decimal(shortfall->room));
    }
}

static void unaligned_atomic_is_an_invalid_request(void)
{
    connect_pair();
    on (target)
        post_receive(target, 0, 8);
    on (initiator) {
        prepare(initiator, IBV_WR_ATOMIC_FETCH_AND_ADD, 8)->wr.atomic.remote_addr += 4;
        initiator->wr.wr.atomic.compare_add = 1;
        expect_failure(IBV_WC_REM_INV_REQ_ERR);
        expect_explanation("align|multiple of 8", hex(initiator->remote.address + 4));
    }
    on (target) {
        expect_target_failure(IBV_EVENT_QP_REQ_ERR);
        check_zeros(target->buffer, 16);
    }
}

static void read_needs_responder_resources(void)
{
    target->attr.max_dest_rd_atomic = 0;
    connect_pair();
    on (initiator) {
        prepare(initiator, IBV_WR_RDMA_READ, 8);
        expect_failure(IBV_WC_REM_INV_REQ_ERR);
        expect_explanation("max_dest_rd_atomic");
    }
}

static const struct refused_write {
    const char *name;
    size_t length;
    bool qp_lacks_right; /* and otherwise the address is wrong */
    bool uses_srq;
} refused_writes[] = {
    {"outside the region", 8},
    {"outside the region, several packets", 5000},
    {"outside the region, with an SRQ", 8, false, true},
    {"the QP lacks the right", 8, true},
};

static void refused_write_with_immediate_fails_its_receive(void)
{
    const struct refused_write *row = case_row();

    require_verbatim("an adapter may find the fault before it has taken the receive");
    if (row->length > KIB)
        require_frames("only the last packet of a WRITE says that it has an immediate");
    if (row->qp_lacks_right)
        target->attr.qp_access_flags = IBV_ACCESS_REMOTE_READ;
    start_pair();
    on (target) {
        end_open_device(target);
        if (row->uses_srq)
            target->init.srq =
                keep_srq(ibv_create_srq(target->pd, &(struct ibv_srq_init_attr){.attr = {4, 1}}));
    }
    connect_pair();
    on (target) {
        post_receive(target, 0, 8);
        post_receive(target, 0, 8);
    }
    on (initiator) {
        fill_pattern(initiator->buffer, row->length, 1);
        prepare(initiator, IBV_WR_RDMA_WRITE_WITH_IMM, row->length);
        initiator->wr.wr.rdma.remote_addr -= !row->qp_lacks_right;
        expect_failure(IBV_WC_REM_ACCESS_ERR);
    }
    on (target) {
        expect_state(target->qp, IBV_QPS_ERR);
        check_zeros(target->buffer, target->size);
        expect_id(target->cq, IBV_WC_LOC_ACCESS_ERR, target->last_id - 1);
        if (!row->uses_srq)
            expect_id(target->cq, IBV_WC_WR_FLUSH_ERR, target->last_id);
        expect_no_completion(target->cq);
        expect_explanation("receive", "local access error");
    }
}

static void refused_write_with_immediate_needs_no_receive(void)
{
    require_verbatim("an adapter may look for the receive first");
    target->attr.qp_access_flags = IBV_ACCESS_REMOTE_READ;
    connect_pair();
    on (initiator) {
        prepare(initiator, IBV_WR_RDMA_WRITE_WITH_IMM, 8);
        expect_failure(IBV_WC_REM_ACCESS_ERR);
    }
    on (target) {
        expect_async_event(target->context, IBV_EVENT_QP_ACCESS_ERR);
        expect_no_completion(target->cq);
    }
}

/* The second sum wraps 32 bits. */
static const struct excess {
    const char *name;
    uint32_t piece;
} excesses[] = {{"just over 2 GiB", 128 * MIB + 1}, {"4 GiB", 256 * MIB}};

static void message_over_the_limit(void)
{
    uint32_t piece = ((const struct excess *)case_row())->piece;

    require_verbatim("other devices would pin the untouched region");
    initiator->init.cap.max_send_sge = MAX_SGES;
    connect_pair();
    on (initiator) {
        struct ibv_mr *mr = register_memory(initiator->pd, map_pages(piece, PROT_READ), piece, 0);

        prepare(initiator, IBV_WR_RDMA_WRITE, 0)->num_sge = MAX_SGES;
        for (size_t i = 0; i < MAX_SGES; i++)
            initiator->sges[i] = (struct ibv_sge){(uintptr_t)mr->addr, piece, mr->lkey};
        expect_failure(IBV_WC_LOC_LEN_ERR);
        expect_explanation(decimal((uint64_t)piece * MAX_SGES));
    }
}

static const struct culprit {
    const char *name;
    enum ibv_wc_status status;
} culprits[] = {{"local", IBV_WC_LOC_PROT_ERR}, {"remote", IBV_WC_REM_ACCESS_ERR}};

/* A send that waits for a receive holds the others back, so all are queued when one fails. */
static void requests_before_an_error_succeed_and_later_ones_flush(void)
{
    enum ibv_wc_status status = ((const struct culprit *)case_row())->status;

    connect_pair();
    on (initiator) {
        fill_pattern(initiator->buffer, 100, 1);
        post_send(initiator, IBV_WR_SEND, 0);
        post_send(initiator, IBV_WR_RDMA_WRITE, 10);
        prepare(initiator, IBV_WR_RDMA_WRITE, 100);
        if (status == IBV_WC_LOC_PROT_ERR)
            initiator->sges[0].addr--;
        else
            initiator->wr.wr.rdma.remote_addr--;
        post(initiator);
        prepare(initiator, IBV_WR_RDMA_WRITE, 100)->send_flags = 0;
        post(initiator);
        post_send(initiator, IBV_WR_RDMA_WRITE, 100);
    }
    on (target)
        post_receive(target, 0, 0);
    on (initiator) {
        expect_id(initiator->cq, IBV_WC_SUCCESS, 1);
        expect_id(initiator->cq, IBV_WC_SUCCESS, 2);
        expect_id(initiator->cq, status, 3);
        expect_id(initiator->cq, IBV_WC_WR_FLUSH_ERR, 4);
        expect_id(initiator->cq, IBV_WC_WR_FLUSH_ERR, 5);
        expect_no_completion(initiator->cq);
    }
    on (target) {
        expect_id(target->cq, IBV_WC_SUCCESS, target->last_id);
        check_pattern(target->buffer, 10, 1);
        check_zeros(target->buffer + 10, 90);
    }
}

static void moving_to_error_flushes_both_queues_in_order(void)
{
    uint64_t next[2] = {1, 2};

    connect_pair();
    on (initiator) {
        for (int i = 0; i < 10; i++) {
            post_send(initiator, IBV_WR_SEND, 8);
            post_receive(initiator, 0, 8);
        }
        move_qp(initiator->qp, IBV_QPS_ERR);
        for (int i = 0; i < 20; i++) {
            struct ibv_wc wc = expect_completion(initiator->cq, IBV_WC_WR_FLUSH_ERR);
            uint64_t *expected = &next[wc.wr_id % 2 == 0];

            check_equal(wc.qp_num, initiator->qp->qp_num);
            check_equal(wc.wr_id, *expected);
            *expected += 2;
        }
        expect_no_completion(initiator->cq);
        expect_no_async_event(initiator->context);
    }
    on (target)
        check_equal(qp_state(target->qp), IBV_QPS_RTS);
}

static void delivered_messages_are_not_flushed(void)
{
    connect_pair();
    on (target) {
        post_receive(target, 0, 8);
        post_receive(target, 8, 8);
    }
    on (initiator) {
        fill_pattern(initiator->buffer, 8, 1);
        perform(initiator, IBV_WR_SEND, 8);
    }
    on (target) {
        move_qp(target->qp, IBV_QPS_ERR);
        expect_id(target->cq, IBV_WC_SUCCESS, target->last_id - 1);
        check_pattern(target->buffer, 8, 1);
        expect_id(target->cq, IBV_WC_WR_FLUSH_ERR, target->last_id);
    }
}

static void posting_in_error_flushes_at_once(void)
{
    connect_pair();
    on (initiator) {
        move_qp(initiator->qp, IBV_QPS_ERR);
        fill_pattern(initiator->buffer, 8, 1);
        /* More than the queues hold. */
        for (int i = 0; i < 200; i++) {
            prepare(initiator, IBV_WR_RDMA_WRITE, 8)->send_flags = i % 2 ? IBV_SEND_SIGNALED : 0;
            complete(initiator, IBV_WC_WR_FLUSH_ERR);
            post_receive(initiator, 0, 8);
            expect_id(initiator->cq, IBV_WC_WR_FLUSH_ERR, initiator->last_id);
        }
        expect_no_completion(initiator->cq);
    }
    on (target)
        check_zeros(target->buffer, 8);
    reconnect_pair();
    check_transfer(IBV_WR_SEND, 8);
}

static void error_spares_other_qps(void)
{
    struct end ends[4] = {default_end(), default_end()};

    connect_ends(&ends[0], &ends[1]);
    ends[2] = end_beside(&ends[0]);
    ends[3] = end_beside(&ends[1]);
    connect_ends(&ends[2], &ends[3]);
    prepare(&ends[0], IBV_WR_RDMA_WRITE, 8)->wr.rdma.remote_addr--;
    complete(&ends[0], IBV_WC_REM_ACCESS_ERR);
    perform(&ends[2], IBV_WR_RDMA_WRITE, 8);
    perform(&ends[3], IBV_WR_RDMA_READ, 8);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        PAIR_CASE_FOR_EACH(remote_access_error, remote_violations),
        CASE_FOR_EACH(local_protection_error, local_violations),
        PAIR_CASE_FOR_EACH(bad_receive_fails_both_ends, receive_violations),
        PAIR_CASE_FOR_EACH(receive_too_small, shortfalls),
        PAIR_CASE(unaligned_atomic_is_an_invalid_request),
        CASE(read_needs_responder_resources),
        PAIR_CASE_FOR_EACH(refused_write_with_immediate_fails_its_receive, refused_writes),
        CASE(refused_write_with_immediate_needs_no_receive),
        CASE_FOR_EACH(message_over_the_limit, excesses),
        PAIR_CASE_FOR_EACH(requests_before_an_error_succeed_and_later_ones_flush, culprits),
        PAIR_CASE(moving_to_error_flushes_both_queues_in_order),
        PAIR_CASE(delivered_messages_are_not_flushed),
        PAIR_CASE(posting_in_error_flushes_at_once),
        CASE(error_spares_other_qps),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
