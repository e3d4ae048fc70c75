/* Indirect keys, and the other requests that only the mlx5dv_wr_* calls can build. */
#include <string.h>

#include "mlx5/raw.h"

#define OPERATIONS                                                                                 \
    (MLX5DV_QP_EX_WITH_MR_LIST | MLX5DV_QP_EX_WITH_MR_INTERLEAVED |                                \
     MLX5DV_QP_EX_WITH_MKEY_CONFIGURE | MLX5DV_QP_EX_WITH_MEMCPY | MLX5DV_QP_EX_WITH_RAW_WQE)
#define INDIRECT MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT
#define REMOTE_INVALIDATE MLX5DV_MKEY_INIT_ATTR_FLAGS_REMOTE_INVALIDATE

static void give_builders(struct end *end)
{
    struct mlx5dv_qp_init_attr dv = {MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS,
                                     .send_ops_flags = OPERATIONS};

    end->size = 256 * KIB;
    end->init.cap.max_inline_data = 256;
    end->init.cap.max_send_sge = 2;
    end->send_ops = RC_SEND_OPS | IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_SEND_WITH_INV;
    end->qp = keep_qp(try_dv_qp(end, dv));
}

static void connect_builders(void)
{
    start_pair();
    on (initiator)
        give_builders(initiator);
    on (target)
        give_builders(target);
    connect_pair();
}

/* The two ends share a PD and a buffer, so that any key can be tried at either. */
static void connect_loop(void)
{
    explain_everything();
    give_builders(initiator);
    end_open(initiator);
    *target = end_beside(initiator);
    target->buffer = initiator->buffer;
    target->mr = initiator->mr;
    connect_ends(initiator, target);
}

static void restart_loop(void)
{
    move_qp(initiator->qp, IBV_QPS_RESET);
    move_qp(target->qp, IBV_QPS_RESET);
    connect_ends(initiator, target);
}

static int destroy_mkey(void *mkey)
{
    return mlx5dv_destroy_mkey(mkey);
}

static struct mlx5dv_mkey *create_mkey(struct ibv_pd *pd, uint16_t entries, uint32_t flags)
{
    struct mlx5dv_mkey_init_attr attr = {pd, INDIRECT | flags, entries};
    struct mlx5dv_mkey *mkey = mlx5dv_create_mkey(&attr);

    check(mkey && attr.max_entries >= entries);
    return keep(mkey, destroy_mkey);
}

static struct mlx5dv_qp_ex *start_batch(struct end *end)
{
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(end->qp);

    ibv_wr_start(qp);
    qp->wr_id = ++end->last_id;
    qp->wr_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE;
    return mlx5dv_qp_ex_from_ibv_qp_ex(qp);
}

static int end_batch(struct end *end)
{
    return ibv_wr_complete(ibv_qp_to_qp_ex(end->qp));
}

static void finish_batch(struct end *end, enum ibv_wc_status status, int opcode)
{
    check_equal(end_batch(end), 0);

    struct ibv_wc wc = expect_completion(end->cq, status);

    check_equal(wc.wr_id, end->last_id);
    if (status == IBV_WC_SUCCESS)
        check_equal(wc.opcode, opcode);
}

static void set_list(struct end *end, struct mlx5dv_mkey *mkey, unsigned access, uint16_t count,
                     struct ibv_sge *sges)
{
    mlx5dv_wr_mr_list(start_batch(end), mkey, access, count, sges);
    finish_batch(end, IBV_WC_SUCCESS, MLX5DV_WC_UMR);
}

static struct mlx5dv_mkey *mkey_over(struct end *end, struct ibv_sge sge, unsigned access)
{
    struct mlx5dv_mkey *mkey = create_mkey(end->pd, 1, 0);

    set_list(end, mkey, access, 1, &sge);
    return mkey;
}

/* Pieces of the buffer, laid end to end. Each repetition moves a piece on by its stride. */
static const struct layout {
    const char *name;
    uint32_t repeats; /* 0 for a list */
    struct piece {
        uint32_t offset, length, stride;
    } pieces[3];
} layouts[] = {
    {"list", 0, {{100000, 70000}, {7, 1}, {4000, 999}}},
    {"interleaved", 1000, {{0, 50, 64}, {200000, 1, 1}, {100001, 20, 33}}},
};
#define LAYOUT_LENGTH 71000

static struct mlx5dv_mkey *lay_out(struct end *end, const struct layout *layout)
{
    struct mlx5dv_mkey *mkey = create_mkey(end->pd, 4, 0);
    struct mlx5dv_mr_interleaved entries[3];
    struct ibv_sge sges[3];

    for (size_t i = 0; i < COUNT_OF(sges); i++) {
        struct piece piece = layout->pieces[i];

        sges[i] = sge_at(end, piece.offset, piece.length);
        entries[i] = (struct mlx5dv_mr_interleaved){sges[i].addr, piece.length,
                                                    piece.stride - piece.length, sges[i].lkey};
    }
    if (layout->repeats)
        mlx5dv_wr_mr_interleaved(start_batch(end), mkey, FULL_ACCESS, layout->repeats, 3, entries);
    else
        mlx5dv_wr_mr_list(start_batch(end), mkey, FULL_ACCESS, 3, sges);
    finish_batch(end, IBV_WC_SUCCESS, MLX5DV_WC_UMR);
    return mkey;
}

/* The buffer has the pattern where the key has its bytes from `start` on, and zeros elsewhere. */
static void check_layout(struct end *end, const struct layout *layout, size_t start, uint64_t seed)
{
    uint8_t *expected = allocate_pages(end->size);
    size_t position = 0;

    for (size_t round = 0; position < LAYOUT_LENGTH; round++) {
        for (const struct piece *piece = layout->pieces; piece < layout->pieces + 3; piece++) {
            for (size_t i = 0; i < piece->length; i++, position++)
                expected[piece->offset + round * piece->stride + i] =
                    position < start ? 0 : pattern_byte(seed, position - start);
        }
    }
    check(!memcmp(end->buffer, expected, end->size));
    dispose(expected);
}

/* The initiator's key is local, and starts at 0 as the target's does. */
static void transfer_by_keys(enum ibv_wr_opcode opcode, uint32_t lkey, size_t start)
{
    prepare(initiator, opcode, LAYOUT_LENGTH - start);
    if (lkey)
        initiator->sges[0] = (struct ibv_sge){start, initiator->sges[0].length, lkey};
    redirect(initiator, start, initiator->remote.rkey);
    complete(initiator, IBV_WC_SUCCESS);
}

static void data_follow_the_layout(void)
{
    const struct layout *layout = case_row();
    const struct layout *other = &layouts[layout == layouts];
    const size_t start = 123;
    uint32_t lkey = 0;

    connect_builders();
    on (target)
        target->card.rkey = lay_out(target, layout)->rkey;
    on (initiator) {
        fill_pattern(initiator->buffer, LAYOUT_LENGTH, 1);
        transfer_by_keys(IBV_WR_RDMA_WRITE, 0, start);
        memset(initiator->buffer, 0, initiator->size);
        lkey = lay_out(initiator, other)->lkey;
        transfer_by_keys(IBV_WR_RDMA_READ, lkey, start);
        check_layout(initiator, other, start, 1);
    }
    on (target) {
        struct ibv_sge sge = {start, LAYOUT_LENGTH - start, target->card.rkey};

        check_layout(target, layout, start, 1);
        memset(target->buffer, 0, target->size);
        check_equal(try_post_receive(target, &sge, 1), 0);
    }
    on (initiator)
        transfer_by_keys(IBV_WR_SEND, lkey, start);
    on (target) {
        check_equal(expect_completion(target->cq, IBV_WC_SUCCESS).byte_len, LAYOUT_LENGTH - start);
        check_layout(target, layout, start, 1);
    }
    expect_silence();
}

/* A short message would travel in its CQE, and an atomic by the CPU. */
static void small_requests_follow_it_too(void)
{
    connect_builders();
    on (target) {
        struct mlx5dv_mkey *mkey = create_mkey(target->pd, 3, 0);
        struct ibv_sge sges[] = {sge_at(target, 100, 3), sge_at(target, 0, 5),
                                 sge_at(target, 64, 8)};

        set_list(target, mkey, FULL_ACCESS, 3, sges);
        check_equal(try_post_receive(target, &(struct ibv_sge){0, 8, mkey->lkey}, 1), 0);
        target->card.rkey = mkey->rkey;
        target->card.address = 8;
        *(uint64_t *)(target->buffer + 64) = 40;
    }
    on (initiator) {
        fill_pattern(initiator->buffer, 8, 1);
        perform(initiator, IBV_WR_SEND, 8);

        uint32_t lkey = mkey_over(initiator, sge_at(initiator, 128, 8), FULL_ACCESS)->lkey;

        prepare(initiator, IBV_WR_ATOMIC_FETCH_AND_ADD, 8)->wr.atomic.compare_add = 2;
        initiator->sges[0] = (struct ibv_sge){0, 8, lkey};
        complete(initiator, IBV_WC_SUCCESS);
        check_equal(*(uint64_t *)(initiator->buffer + 128), 40);
    }
    on (target) {
        expect_completion(target->cq, IBV_WC_SUCCESS);
        check_pattern(target->buffer + 100, 3, 1);
        check_pattern_from(target->buffer, 5, 1, 3);
        check_equal(*(uint64_t *)(target->buffer + 64), 42);
    }
}

/* Tries 8 bytes at an offset of the key, as the rkey and then as the lkey. */
static void try_key(uint32_t key, enum ibv_wr_opcode opcode, uint64_t offset,
                    const char *remote_fact, const char *local_fact)
{
    const char *facts[] = {remote_fact, local_fact};
    const enum ibv_wc_status failures[] = {IBV_WC_REM_ACCESS_ERR, IBV_WC_LOC_PROT_ERR};

    for (size_t i = 0; i < COUNT_OF(facts); i++) {
        size_t said = facts[i] ? count_explanations(facts[i], hex(key)) : 0;

        prepare(initiator, opcode, 8);
        if (i == 0)
            redirect(initiator, offset, key);
        else
            initiator->sges[0] = (struct ibv_sge){offset, 8, key};
        post_and_await(initiator, facts[i] ? failures[i] : IBV_WC_SUCCESS);
        if (!facts[i])
            continue;
        wait_until(count_explanations(facts[i], hex(key)) > said);
        restart_loop();
    }
}

#define expect_usable(key) TRACED(try_key(key, IBV_WR_RDMA_READ, 0, NULL, NULL))
#define expect_unusable(key, fact) TRACED(try_key(key, IBV_WR_RDMA_READ, 0, fact, fact))

static void invalidate(uint32_t key, enum ibv_wr_opcode opcode, enum ibv_wc_status status)
{
    prepare(initiator, opcode, 0)->invalidate_rkey = key;
    complete(initiator, status);
}

static void a_key_works_only_while_it_is_configured(void)
{
    connect_loop();

    struct mlx5dv_mkey *mkey = create_mkey(initiator->pd, 1, 0);
    struct ibv_sge sge = sge_at(initiator, 100, 100);
    uint32_t key = mkey->lkey;

    expect_unusable(key, "free");
    set_list(initiator, mkey, FULL_ACCESS, 1, &sge);
    expect_usable(key);
    invalidate(key, IBV_WR_LOCAL_INV, IBV_WC_SUCCESS);
    expect_unusable(key, "free");
    /* The key keeps what no setter replaces. */
    mlx5dv_wr_mkey_configure(start_batch(initiator), mkey, 0, &(struct mlx5dv_mkey_conf_attr){0});
    finish_batch(initiator, IBV_WC_SUCCESS, MLX5DV_WC_UMR);
    expect_usable(key);

    struct mlx5dv_qp_ex *dv = start_batch(initiator);

    mlx5dv_wr_mkey_configure(dv, mkey, 1, &(struct mlx5dv_mkey_conf_attr){0});
    mlx5dv_wr_set_mkey_access_flags(dv, IBV_ACCESS_REMOTE_READ);
    finish_batch(initiator, IBV_WC_SUCCESS, MLX5DV_WC_UMR);
    TRACED(try_key(key, IBV_WR_RDMA_READ, 92, NULL, "IBV_ACCESS_LOCAL_WRITE"));
    TRACED(try_key(key, IBV_WR_RDMA_WRITE, 92, "IBV_ACCESS_REMOTE_WRITE", NULL));
    set_list(initiator, mkey, FULL_ACCESS, 1, &sge);
    TRACED(try_key(key, IBV_WR_RDMA_WRITE, 93, "100", "100"));
    dispose(mkey);
    expect_unusable(key, "");
}

static void a_peer_invalidates_only_a_key_that_allows_it(void)
{
    struct ibv_sge sge;
    uint32_t keys[2] = {0};

    connect_builders();
    on (target) {
        struct mlx5dv_mkey *mkey = create_mkey(target->pd, 1, REMOTE_INVALIDATE);

        sge = sge_at(target, 0, 8);
        set_list(target, mkey, FULL_ACCESS, 1, &sge);
        keys[0] = mkey->rkey;
        keys[1] = mkey_over(target, sge, FULL_ACCESS)->rkey;
        post_receive(target, 0, 8);
    }
    share(target, keys, sizeof(keys));
    on (initiator)
        invalidate(keys[0], IBV_WR_SEND_WITH_INV, IBV_WC_SUCCESS);
    on (target) {
        check_equal(expect_completion(target->cq, IBV_WC_SUCCESS).invalidated_rkey, keys[0]);
        post_receive(target, 0, 8);
    }
    on (initiator) {
        prepare(initiator, IBV_WR_SEND_WITH_INV, 0)->invalidate_rkey = keys[1];
        post(initiator);
    }
    on (target) {
        expect_completion(target->cq, IBV_WC_MW_BIND_ERR);
        expect_explanation(hex(keys[1]), "REMOTE_INVALIDATE");
    }
    reconnect_pair();
    on (initiator) {
        prepare(initiator, IBV_WR_RDMA_READ, 8);
        redirect(initiator, 0, keys[1]);
        complete(initiator, IBV_WC_SUCCESS);
        redirect(initiator, 0, keys[0]);
        complete(initiator, IBV_WC_REM_ACCESS_ERR);
    }
}

static void the_keys_under_a_key_are_checked_at_each_access(void)
{
    connect_loop();

    struct ibv_mr *mr = register_memory(initiator->pd, initiator->buffer, 16, 0);
    struct ibv_mr *foreign =
        register_memory(create_pd(initiator->context), initiator->buffer, 16, FULL_ACCESS);
    struct ibv_sge sge = {(uintptr_t)initiator->buffer, 32, mr->lkey};
    uint32_t key = mkey_over(initiator, sge, FULL_ACCESS)->lkey;

    TRACED(try_key(key, IBV_WR_RDMA_WRITE, 8, "IBV_ACCESS_LOCAL_WRITE", NULL));
    TRACED(try_key(key, IBV_WR_RDMA_READ, 9, hex(mr->lkey), hex(mr->lkey)));
    dispose(mr);
    expect_unusable(key, "deregistered");
    sge.lkey = foreign->lkey;
    expect_unusable(mkey_over(initiator, sge, FULL_ACCESS)->lkey, "protection domain");

    note("nesting");
    sge = sge_at(initiator, 0, 8);
    for (int depth = 1; depth <= 5; depth++) {
        sge = (struct ibv_sge){0, 8, mkey_over(initiator, sge, FULL_ACCESS)->lkey};
        if (depth < 5)
            expect_usable(sge.lkey);
    }
    expect_unusable(sge.lkey, "nested");
}

#define expect_refusal(error, ...)                                                                 \
    (check_equal(end_batch(initiator), error), expect_explanation(__VA_ARGS__))

static void bad_configurations_are_refused(void)
{
    connect_loop();

    struct mlx5dv_mkey *small = create_mkey(initiator->pd, 4, 0);
    struct mlx5dv_mkey *large = create_mkey(initiator->pd, 100, 0);
    struct mlx5dv_mkey_init_attr attr = {initiator->pd, MLX5DV_MKEY_INIT_ATTR_FLAGS_CRYPTO, 1};
    struct ibv_sge sges[100] = {0};
    struct mlx5dv_qp_ex *dv = start_batch(initiator);

    mlx5dv_wr_mr_list(dv, small, 0, 5, sges);
    expect_refusal(ENOMEM, "5 entries", "room for 4");
    mlx5dv_wr_mr_list(start_batch(initiator), large, 0, 100, sges);
    expect_refusal(ENOMEM, "100 entries", "max_inline_data");
    mlx5dv_wr_mr_list(start_batch(initiator), small, IBV_ACCESS_MW_BIND, 1, sges);
    expect_refusal(EINVAL, "access flags", hex(IBV_ACCESS_MW_BIND));
    start_batch(initiator);
    ibv_qp_to_qp_ex(initiator->qp)->wr_flags = 0;
    mlx5dv_wr_mr_list(dv, small, 0, 1, sges);
    expect_refusal(EOPNOTSUPP, "IBV_SEND_INLINE");
    mlx5dv_wr_mkey_configure(start_batch(initiator), small, 2, &(struct mlx5dv_mkey_conf_attr){0});
    mlx5dv_wr_set_mkey_layout_list(dv, 1, sges);
    mlx5dv_wr_set_mkey_layout_list(dv, 1, sges);
    expect_refusal(EINVAL, "layout", "twice");
    /* The provider never finishes such a WQE. */
    mlx5dv_wr_mkey_configure(start_batch(initiator), small, 2, &(struct mlx5dv_mkey_conf_attr){0});
    mlx5dv_wr_set_mkey_access_flags(dv, 0);
    expect_refusal(EINVAL, "1 more setter");
    mlx5dv_wr_mkey_configure(start_batch(initiator), small, 1, &(struct mlx5dv_mkey_conf_attr){0});
    ibv_wr_abort(ibv_qp_to_qp_ex(initiator->qp));
    mlx5dv_wr_set_mkey_access_flags(start_batch(initiator), 0);
    expect_refusal(EINVAL, "access", "announced");
    expect_no_completion(initiator->cq);

    check_refused(mlx5dv_create_mkey(&attr), EOPNOTSUPP);
    attr.pd = create_pd(initiator->context);
    mlx5dv_wr_mr_list(start_batch(initiator), create_mkey(attr.pd, 1, 0), 0, 1, sges);
    finish_batch(initiator, IBV_WC_MW_BIND_ERR, 0);
    expect_explanation("another protection domain");
    check_equal(ibv_dealloc_pd(attr.pd), EBUSY);
}

/* The count is rounded up to whole blocks, and comes back in 16 bits. */
static void the_largest_key_can_be_made(void)
{
    struct ibv_pd *pd = create_pd(open_device());

    create_mkey(pd, 65532, 0);
    check_refused(mlx5dv_create_mkey(&(struct mlx5dv_mkey_init_attr){pd, INDIRECT, 65533}), EINVAL);
    expect_explanation("mlx5dv_create_mkey", "65535");
}

static void copy(uint32_t to_key, uint64_t to, struct ibv_sge from)
{
    struct mlx5dv_qp_ex *dv = start_batch(initiator);

    ibv_qp_to_qp_ex(initiator->qp)->wr_flags = IBV_SEND_SIGNALED | IBV_SEND_FENCE;
    mlx5dv_wr_memcpy(dv, to_key, to, from.lkey, from.addr, from.length);
}

static void the_adapter_copies(void)
{
    struct mlx5dv_context limits = {.comp_mask = MLX5DV_CONTEXT_MASK_WR_MEMCPY_LENGTH};

    connect_loop();
    check_equal(mlx5dv_query_device(initiator->context, &limits), 0);

    struct ibv_mr *source = register_memory(initiator->pd, allocate_pages(MIB), MIB, 0);
    struct ibv_sge from = {(uintptr_t)source->addr, LAYOUT_LENGTH, source->lkey};
    struct ibv_sge to = sge_at(initiator, 0, 8);

    fill_pattern(source->addr, LAYOUT_LENGTH, 1);
    copy(lay_out(initiator, &layouts[1])->lkey, 0, from);
    finish_batch(initiator, IBV_WC_SUCCESS, MLX5DV_WC_MEMCPY);
    check_layout(initiator, &layouts[1], 0, 1);
    copy(to.lkey, to.addr, (struct ibv_sge){from.addr, 0, from.lkey});
    expect_refusal(EINVAL, "0 bytes");
    from.length = (uint32_t)limits.max_wr_memcpy_length + 1;
    copy(to.lkey, to.addr, from);
    expect_refusal(EINVAL, "max_wr_memcpy_length");
    copy(from.lkey, from.addr, to);
    finish_batch(initiator, IBV_WC_LOC_PROT_ERR, 0);
    expect_explanation(hex(from.lkey), "IBV_ACCESS_LOCAL_WRITE");
}

/* The WQE's own flags count, and its index is filled in. */
static void a_batch_takes_raw_wqes(void)
{
    connect_loop();
    *requester = (struct raw_end){initiator, initiator->qp->qp_num, .posted = 77};
    fill_pattern(initiator->buffer, 100, 1);

    struct mlx5dv_qp_ex *dv = start_batch(initiator);

    for (size_t i = 0; i < 2; i++) {
        start_wqe(requester, MLX5_OPCODE_RDMA_WRITE, i ? SIGNALLED : 0);
        add_remote(requester, KIB + 50 * i);
        add_inline(requester, initiator->buffer + 50 * i, 20);
        add_data(requester, sge_at(initiator, 50 * i + 20, 30));
        finish_wqe(requester);
        mlx5dv_wr_raw_wqe(dv, requester->wqe.bytes);
    }
    finish_batch(initiator, IBV_WC_SUCCESS, MLX5DV_WC_RAW_WQE);
    check_pattern(initiator->buffer + KIB, 100, 1);
    start_wqe(requester, 0x3f, 0);
    finish_wqe(requester);
    mlx5dv_wr_raw_wqe(start_batch(initiator), requester->wqe.bytes);
    finish_batch(initiator, IBV_WC_LOC_QP_OP_ERR, 0);
    expect_explanation("opcode is 0x3f");
}

static void start_umr(uint32_t key, uint8_t flags, uint64_t mask, uint16_t entries,
                      struct mlx5_wqe_mkey_context_seg context)
{
    struct mlx5_wqe_umr_ctrl_seg umr = {flags, .klm_octowords = htobe16(entries),
                                        .mkey_mask = htobe64(mask)};

    start_wqe(requester, MLX5_OPCODE_UMR, SIGNALLED);
    requester->wqe.control.imm = htobe32(key);
    add_bytes(requester, &umr, sizeof(umr));
    add_bytes(requester, &context, sizeof(context));
}

/* It gives the key local rights, and `length` bytes from 1000 on. */
static void start_layout(uint32_t key, uint64_t length)
{
    start_umr(key, MLX5_WQE_UMR_CTRL_FLAG_INLINE | MLX5_WQE_UMR_CTRL_FLAG_CHECK_FREE,
              MLX5_WQE_UMR_CTRL_MKEY_MASK_FREE | MLX5_WQE_UMR_CTRL_MKEY_MASK_LEN |
                  MLX5_WQE_UMR_CTRL_MKEY_MASK_START_ADDR |
                  MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_LOCAL_WRITE,
              4,
              (struct mlx5_wqe_mkey_context_seg){.access_flags =
                                                     MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_LOCAL_WRITE,
                                                 .start_addr = htobe64(1000),
                                                 .len = htobe64(length)});
}

static void configure_by_list(uint32_t key, struct ibv_sge sge)
{
    start_layout(key, sge.length);
    add_data(requester, sge);
    requester->wqe.size += (size_t)3 * SEGMENT_SIZE;
    perform_wqe(requester);
}

static void receive_through(uint32_t key)
{
    uint16_t index = post_raw_list(&requester->rq, &(struct ibv_sge){1000, 100, key}, 1);

    memset(initiator->buffer, 0, KIB);
    fill_pattern(initiator->buffer + KIB, 100, 1);
    start_wqe(requester, MLX5_OPCODE_SEND, 0);
    add_data(requester, sge_at(initiator, KIB, 100));
    post_wqe(requester);
    expect_cqe(&requester->cq, MLX5_CQE_RESP_SEND, index);
}

/* The first keys of a process must not be taken for MLX5_INVALID_LKEY, or for a repeat block. */
static void a_ring_takes_lists(void)
{
    uint32_t keys[6];

    end_open_device(initiator);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        keys[i] = create_mkey(initiator->pd, 4, 0)->lkey;
    connect_raw_loop();
    for (size_t i = 0; i < COUNT_OF(keys); i += 2) {
        configure_by_list(keys[i + 1], sge_at(initiator, 8 * i, 100));
        configure_by_list(keys[i], (struct ibv_sge){1000, 100, keys[i + 1]});
        receive_through(keys[i]);
        check_pattern(initiator->buffer + 8 * i, 100, 1);
    }
    expect_silence();
}

/* Each layout checks that the key is free, as the invalidation before it must have left it. */
static void a_ring_takes_repeat_blocks_and_invalidations(void)
{
    connect_raw_loop();

    uint32_t key = create_mkey(initiator->pd, 4, REMOTE_INVALIDATE)->lkey;
    struct mlx5_wqe_umr_repeat_block_seg block = {htobe32(50), htobe32(0x400), htobe32(2), 0,
                                                  htobe16(1)};
    struct mlx5_wqe_umr_repeat_ent_seg entries[3] = {
        {htobe16(64), htobe16(50), htobe32(initiator->mr->lkey), htobe64(initiator->card.address)}};

    configure_by_list(key, sge_at(initiator, 0, 100));
    start_umr(key, MLX5_WQE_UMR_CTRL_FLAG_INLINE, MLX5_WQE_UMR_CTRL_MKEY_MASK_FREE, 0,
              (struct mlx5_wqe_mkey_context_seg){MLX5_WQE_MKEY_CONTEXT_FREE});
    perform_wqe(requester);
    start_layout(key, 100);
    add_bytes(requester, &block, sizeof(block));
    add_bytes(requester, entries, sizeof(entries));
    perform_wqe(requester);
    receive_through(key);
    check_pattern_from(initiator->buffer + 64, 50, 1, 50);

    uint16_t index = post_raw_receive(requester, 0, 0);

    start_wqe(requester, MLX5_OPCODE_SEND_INVAL, 0);
    requester->wqe.control.imm = htobe32(key);
    post_wqe(requester);
    check_equal(
        be32toh(expect_cqe(&requester->cq, MLX5_CQE_RESP_SEND_INV, index).ok.imm_inval_pkey), key);
    configure_by_list(key, sge_at(initiator, 0, 100));
    expect_silence();
}

static void a_umr_heeds_whether_its_key_is_free(void)
{
    connect_raw_loop();

    uint32_t key = create_mkey(initiator->pd, 4, 0)->lkey;

    /* Its mask leaves the key free, so the next may check that. */
    start_umr(key, MLX5_WQE_UMR_CTRL_FLAG_INLINE, MLX5_WQE_UMR_CTRL_MKEY_MASK_LEN, 0,
              (struct mlx5_wqe_mkey_context_seg){0});
    perform_wqe(requester);
    configure_by_list(key, sge_at(initiator, 0, 100));
    expect_syndrome(&requester->cq, MLX5_CQE_REQ_ERR, post_wqe(requester), MW_BIND_ERR);
    expect_explanation(hex(key), "not free");
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(data_follow_the_layout, layouts),
        PAIR_CASE(small_requests_follow_it_too),
        CASE(a_key_works_only_while_it_is_configured),
        CASE(a_peer_invalidates_only_a_key_that_allows_it),
        CASE(the_keys_under_a_key_are_checked_at_each_access),
        CASE(bad_configurations_are_refused),
        CASE(the_largest_key_can_be_made),
        CASE(the_adapter_copies),
        CASE(a_batch_takes_raw_wqes),
        CASE(a_ring_takes_lists),
        CASE(a_ring_takes_repeat_blocks_and_invalidations),
        CASE(a_umr_heeds_whether_its_key_is_free),
    };

    return run_mlx5_cases(argc, argv, cases, COUNT_OF(cases));
}
