/* Memory windows, and invalidating them from either end. */
#include "support/support.h"

#define START 8192
#define LENGTH 10000
#define SEND_OPS                                                                                   \
    (RC_SEND_OPS | IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_SEND_WITH_INV)

static const struct kind {
    const char *name;
    enum ibv_mw_type type;
    uint64_t send_ops;
} kinds[] = {
    {"type 1", IBV_MW_TYPE_1, 0},
    {"type 2", IBV_MW_TYPE_2, 0},
    {"type 2, ibv_wr_*", IBV_MW_TYPE_2, SEND_OPS},
};

static const struct kind invalidatable_kinds[] = {
    {"ibv_post_send", IBV_MW_TYPE_2, 0},
    {"ibv_wr_*", IBV_MW_TYPE_2, SEND_OPS},
};

/* The target's. */
static struct ibv_mw *window;

static int destroy_window(void *mw)
{
    return ibv_dealloc_mw(mw);
}

/* The region itself gives no remote rights. */
static void connect_with_window(enum ibv_mw_type type)
{
    target->access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND;
    connect_pair();
    on (target) {
        require_feature(query_device(target->context).device_cap_flags & IBV_DEVICE_MEM_WINDOW,
                        "memory windows");
        window = keep(ibv_alloc_mw(target->pd, type), destroy_window);
        check(window->pd == target->pd && window->type == type);
    }
}

static void connect_with_kind(void)
{
    const struct kind *kind = case_row();

    initiator->send_ops = target->send_ops = kind->send_ops;
    connect_with_window(kind->type);
}

static struct ibv_mw_bind_info usual_binding(void)
{
    return (struct ibv_mw_bind_info){target->mr, (uintptr_t)target->buffer + START, LENGTH,
                                     REMOTE_ACCESS};
}

/* Puts the new key on the target's card, and returns what the verb did. */
static int post_bind(struct ibv_mw_bind_info info)
{
    struct ibv_send_wr *wr = prepare(target, IBV_WR_BIND_MW, 0);
    int error;

    if (window->type == IBV_MW_TYPE_1) {
        error =
            ibv_bind_mw(target->qp, window, &(struct ibv_mw_bind){wr->wr_id, wr->send_flags, info});
    } else {
        /* The caller chooses the low byte of a type 2 key, and keeps track of it. */
        wr->bind_mw.mw = window;
        wr->bind_mw.bind_info = info;
        wr->bind_mw.rkey = ibv_inc_rkey(window->rkey);
        error = try_post(target);
        window->rkey = wr->bind_mw.rkey;
    }
    target->card.rkey = window->rkey;
    return error;
}

static void bind_window(struct ibv_mw_bind_info info)
{
    check_equal(post_bind(info), 0);

    struct ibv_wc wc = expect_completion(target->cq, IBV_WC_SUCCESS);

    check_equal(wc.opcode, IBV_WC_BIND_MW);
    check_equal(wc.wr_id, target->last_id);
}

static void bind_as_usual(void)
{
    on (target)
        bind_window(usual_binding());
}

static void check_denied(size_t offset, size_t length)
{
    on (initiator) {
        fill_pattern(initiator->buffer, length, 1);
        prepare(initiator, IBV_WR_RDMA_WRITE, length)->wr.rdma.remote_addr += offset;
        complete(initiator, IBV_WC_REM_ACCESS_ERR);
        expect_explanation(hex(initiator->remote.rkey));
    }
    on (target)
        check_zeros(target->buffer, target->size);
}

static void window_grants_what_its_region_does_not(void)
{
    connect_with_kind();
    bind_as_usual();
    check_transfer(IBV_WR_RDMA_WRITE, LENGTH, .remote_offset = START);
    check_transfer(IBV_WR_RDMA_READ, LENGTH, .remote_offset = START);
    check_transfer(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, .remote_offset = START + LENGTH - 8);
    check_denied(START + LENGTH - 7, 8);
}

static void window_has_a_start(void)
{
    connect_with_kind();
    bind_as_usual();
    check_denied(START - 1, 8);
}

static void window_has_rights_of_its_own(void)
{
    connect_with_kind();
    on (target) {
        struct ibv_mw_bind_info info = usual_binding();

        info.mr = register_memory(target->pd, target->buffer, target->size,
                                  FULL_ACCESS | IBV_ACCESS_MW_BIND);
        info.mw_access_flags = IBV_ACCESS_REMOTE_READ;
        bind_window(info);
    }
    check_transfer(IBV_WR_RDMA_READ, 100, .remote_offset = START);
    check_denied(START, 8);
    on (target)
        dispose(window);
}

static void unbound_window_grants_nothing(void)
{
    connect_with_kind();
    on (target)
        target->card.rkey = window->rkey;
    check_denied(START, 8);
}

static void bound_window_holds_its_region(void)
{
    connect_with_kind();
    bind_as_usual();
    on (target) {
        check_equal(ibv_dereg_mr(target->mr), EBUSY);
        expect_explanation(hex(target->mr->rkey), "window");
    }
    check_transfer(IBV_WR_RDMA_WRITE, 100, .remote_offset = START);
    on (target) {
        dispose(window);
        dispose(target->mr);
    }
    check_denied(START, 8);
}

static void window_key_is_no_lkey(void)
{
    connect_with_kind();
    bind_as_usual();
    on (target) {
        prepare(target, IBV_WR_RDMA_WRITE, 8);
        target->sges[0] = (struct ibv_sge){usual_binding().addr, 8, window->rkey};
        complete(target, IBV_WC_LOC_PROT_ERR);
    }
}

static const struct bad_binding {
    const char *name;
    enum ibv_mw_type type;
    unsigned region_access;
    size_t excess;
    const char *cause;
} bad_bindings[] = {
    {"type 1, no MW_BIND", IBV_MW_TYPE_1, FULL_ACCESS, 0, "MW_BIND"},
    {"type 2, no MW_BIND", IBV_MW_TYPE_2, FULL_ACCESS, 0, "MW_BIND"},
    {"type 1, no LOCAL_WRITE", IBV_MW_TYPE_1, IBV_ACCESS_MW_BIND, 0, "LOCAL_WRITE"},
    {"type 2, no LOCAL_WRITE", IBV_MW_TYPE_2, IBV_ACCESS_MW_BIND, 0, "LOCAL_WRITE"},
    {"type 1, too long", IBV_MW_TYPE_1, FULL_ACCESS | IBV_ACCESS_MW_BIND, 1, "10000"},
    {"type 2, too long", IBV_MW_TYPE_2, FULL_ACCESS | IBV_ACCESS_MW_BIND, 1, "10000"},
};

static void bad_binding_fails(void)
{
    const struct bad_binding *bad = case_row();

    connect_with_window(bad->type);
    on (target) {
        struct ibv_mw_bind_info info = usual_binding();

        info.mr = register_memory(target->pd, target->buffer + START, LENGTH, bad->region_access);
        info.length += bad->excess;
        check_equal(post_bind(info), 0);
        expect_id(target->cq, IBV_WC_MW_BIND_ERR, target->last_id);
        check_equal(qp_state(target->qp), IBV_QPS_ERR);
        expect_explanation(bad->cause);
    }
}

static void rebinding_type_1_retires_the_old_key(void)
{
    uint32_t old_key = 0;

    connect_with_window(IBV_MW_TYPE_1);
    bind_as_usual();
    check_transfer(IBV_WR_RDMA_WRITE, 100, .remote_offset = START);
    on (target) {
        struct ibv_mw_bind_info info = usual_binding();

        old_key = window->rkey;
        info.addr -= START;
        bind_window(info);
    }
    check_transfer(IBV_WR_RDMA_WRITE, 100);
    on (target)
        target->card.rkey = old_key;
    check_denied(START, 8);
}

static void empty_binding_unbinds_type_1(void)
{
    connect_with_window(IBV_MW_TYPE_1);
    bind_as_usual();
    on (target) {
        bind_window((struct ibv_mw_bind_info){.mr = target->mr});
        dispose(target->mr);
    }
    check_denied(START, 8);
}

static void type_2_must_be_invalidated_before_rebinding(void)
{
    connect_with_window(IBV_MW_TYPE_2);
    bind_as_usual();
    on (target) {
        check_equal(post_bind(usual_binding()), 0);
        expect_completion(target->cq, IBV_WC_MW_BIND_ERR);
    }
}

static void only_type_2_is_tied_to_its_qp(void)
{
    connect_with_kind();
    bind_as_usual();
    on (target) {
        struct end inside = end_beside(target);
        struct end outside = default_end();

        connect_ends(&inside, &outside);
        prepare(&outside, IBV_WR_RDMA_READ, 8);
        redirect(&outside, usual_binding().addr, window->rkey);
        complete(&outside, window->type == IBV_MW_TYPE_1 ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
    }
}

static void zero_based_window_takes_offsets(void)
{
    connect_with_window(IBV_MW_TYPE_2);
    on (target) {
        struct ibv_mw_bind_info info = usual_binding();

        info.mw_access_flags |= IBV_ACCESS_ZERO_BASED;
        bind_window(info);
        target->card.address = -(uint64_t)START;
    }
    check_transfer(IBV_WR_RDMA_WRITE, LENGTH, .remote_offset = START);
    check_denied(START + LENGTH, 1);
}

static void invalidate_locally(void)
{
    prepare(target, IBV_WR_LOCAL_INV, 0)->invalidate_rkey = window->rkey;
    check_equal(complete(target, IBV_WC_SUCCESS).opcode, IBV_WC_LOCAL_INV);
}

static void local_invalidation_ends_access(void)
{
    connect_with_kind();
    /* More times than a key has values of its low byte. */
    for (int i = 0; i < 300; i++) {
        bind_as_usual();
        check_transfer(IBV_WR_RDMA_WRITE, 100, .remote_offset = START);
        on (target)
            invalidate_locally();
    }
    check_denied(START, 8);
}

static void remote_invalidation_ends_access(void)
{
    connect_with_kind();
    for (size_t length = 0; length < 6000; length = length * 10 + 5) {
        bind_as_usual();
        check_transfer(IBV_WR_RDMA_WRITE, 100, .remote_offset = START);
        on (target)
            post_receive(target, 0, START);
        on (initiator) {
            prepare(initiator, IBV_WR_SEND_WITH_INV, length)->invalidate_rkey = target->card.rkey;
            check_equal(complete(initiator, IBV_WC_SUCCESS).opcode, IBV_WC_SEND);
        }
        on (target) {
            struct ibv_wc wc = expect_completion(target->cq, IBV_WC_SUCCESS);

            check_equal(wc.wc_flags & (IBV_WC_WITH_INV | IBV_WC_WITH_IMM), IBV_WC_WITH_INV);
            check_equal(wc.invalidated_rkey, window->rkey);
            check_equal(wc.byte_len, length);
        }
    }
    check_denied(START, 8);
}

static void remote_invalidation_does_not_wait_for_a_poll(void)
{
    connect_with_window(IBV_MW_TYPE_2);
    bind_as_usual();
    on (target)
        post_receive(target, 0, 8);
    on (initiator) {
        prepare(initiator, IBV_WR_SEND_WITH_INV, 8)->invalidate_rkey = target->card.rkey;
        complete(initiator, IBV_WC_SUCCESS);
    }
    check_denied(START, 8);
}

static void only_its_own_qp_invalidates_a_window(void)
{
    require_verbatim("not every device checks which QP it is");
    connect_with_kind();
    bind_as_usual();
    on (target) {
        struct end inside = end_beside(target);
        struct end outside = default_end();

        inside.send_ops = target->send_ops;
        connect_ends(&inside, &outside);
        prepare(&inside, IBV_WR_LOCAL_INV, 0)->invalidate_rkey = window->rkey;
        complete(&inside, IBV_WC_MW_BIND_ERR);
        expect_explanation(hex(window->rkey), "bound to", hex(target->qp->qp_num));
    }
    check_transfer(IBV_WR_RDMA_WRITE, 100, .remote_offset = START);
}

static uint32_t no_key(void)
{
    return 0xfedc00;
}

static uint32_t regions_key(void)
{
    return target->mr->rkey;
}

static uint32_t stale_key(void)
{
    return window->rkey ^ 1;
}

static uint32_t key_of_another_qp(void)
{
    struct end inside = end_beside(target);
    struct end outside = default_end();
    struct ibv_send_wr *wr;

    invalidate_locally();
    connect_ends(&inside, &outside);
    wr = prepare(&inside, IBV_WR_BIND_MW, 0);
    wr->bind_mw.mw = window;
    wr->bind_mw.rkey = window->rkey;
    wr->bind_mw.bind_info = usual_binding();
    complete(&inside, IBV_WC_SUCCESS);
    return window->rkey;
}

static const struct bad_key {
    const char *name;
    uint32_t (*make)(void);
} bad_keys[] = {
    {"no such key", no_key},
    {"a region's", regions_key},
    {"another tag", stale_key},
    {"bound to another QP", key_of_another_qp},
};

static void bad_invalidation_fails_its_receive(void)
{
    const struct bad_key *bad = case_row();

    require_verbatim("adapters differ in the status, and in whether they send a NAK");
    connect_with_window(IBV_MW_TYPE_2);
    bind_as_usual();
    on (target) {
        target->card.rkey = bad->make();
        post_receive(target, 0, 8);
        post_receive(target, 0, 8);
    }
    on (initiator) {
        prepare(initiator, IBV_WR_SEND_WITH_INV, 8)->invalidate_rkey = initiator->remote.rkey;
        complete(initiator, IBV_WC_REM_ACCESS_ERR);
    }
    on (target) {
        expect_id(target->cq, IBV_WC_MW_BIND_ERR, target->last_id - 1);
        expect_id(target->cq, IBV_WC_WR_FLUSH_ERR, target->last_id);
        expect_explanation("receive", hex(target->card.rkey));
    }
}

static void type_1_cannot_be_invalidated(void)
{
    connect_with_window(IBV_MW_TYPE_1);
    bind_as_usual();
    on (target)
        post_receive(target, 0, 8);
    on (initiator) {
        prepare(initiator, IBV_WR_SEND_WITH_INV, 8)->invalidate_rkey = target->card.rkey;
        post(initiator);
        /* It may have been acknowledged before the key was looked at. */
        next_completion(initiator->cq);
    }
    on (target) {
        check(next_completion(target->cq).status != IBV_WC_SUCCESS);
        expect_explanation(hex(window->rkey), "type");
    }
    reconnect_pair();
    check_transfer(IBV_WR_RDMA_WRITE, 100, .remote_offset = START);
    on (target) {
        prepare(target, IBV_WR_LOCAL_INV, 0)->invalidate_rkey = window->rkey;
        post(target);
        check(next_completion(target->cq).status != IBV_WC_SUCCESS);
    }
}

/* The manual lets a key be sent on the same QP without waiting for the bind to complete. */
static void bind_keeps_its_place_in_the_queue(void)
{
    connect_with_kind();
    on (target) {
        post_send(target, IBV_WR_SEND, 0);
        check_equal(post_bind(usual_binding()), 0);
        post_send(target, IBV_WR_SEND, 0);
        expect_no_completion(target->cq);
    }
    on (initiator) {
        for (int i = 0; i < 2; i++) {
            post_receive(initiator, 0, 0);
            expect_completion(initiator->cq, IBV_WC_SUCCESS);
        }
    }
    check_transfer(IBV_WR_RDMA_WRITE, 100, .remote_offset = START);
    on (target) {
        for (uint64_t id = target->last_id - 2; id <= target->last_id; id++)
            expect_id(target->cq, IBV_WC_SUCCESS, id);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        PAIR_CASE_FOR_EACH(window_grants_what_its_region_does_not, kinds),
        CASE_FOR_EACH(window_has_a_start, kinds),
        CASE_FOR_EACH(window_has_rights_of_its_own, kinds),
        CASE_FOR_EACH(unbound_window_grants_nothing, kinds),
        CASE_FOR_EACH(bound_window_holds_its_region, kinds),
        CASE_FOR_EACH(window_key_is_no_lkey, kinds),
        CASE_FOR_EACH(bad_binding_fails, bad_bindings),
        PAIR_CASE(rebinding_type_1_retires_the_old_key),
        CASE(empty_binding_unbinds_type_1),
        CASE(type_2_must_be_invalidated_before_rebinding),
        CASE_FOR_EACH(only_type_2_is_tied_to_its_qp, kinds),
        CASE(zero_based_window_takes_offsets),
        PAIR_CASE_FOR_EACH(local_invalidation_ends_access, invalidatable_kinds),
        PAIR_CASE_FOR_EACH(remote_invalidation_ends_access, invalidatable_kinds),
        CASE(remote_invalidation_does_not_wait_for_a_poll),
        CASE_FOR_EACH(only_its_own_qp_invalidates_a_window, invalidatable_kinds),
        CASE_FOR_EACH(bad_invalidation_fails_its_receive, bad_keys),
        PAIR_CASE(type_1_cannot_be_invalidated),
        CASE_FOR_EACH(bind_keeps_its_place_in_the_queue, kinds),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
