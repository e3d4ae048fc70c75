/* What raw queues do whatever the route: their shapes, CQEs, doorbells and malformed WQEs. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "mlx5/raw.h"
#include "support/holdings.h"

/* Long enough for the service thread to have gone to sleep. */
#define IDLE_MS 30

static bool is_power_of_two(uint32_t number)
{
    return number && !(number & (number - 1));
}

static void queues_have_the_adapters_shapes(void)
{
    const struct mlx5dv_qp *qp = &requester->dv;
    const struct mlx5dv_cq *cq = &requester->cq.dv;

    initiator->init.cap = (struct ibv_qp_cap){100, 50, 1, 3, 100};
    connect_raw_loop();
    /* Such a WQE takes three blocks. */
    check(is_power_of_two(qp->sq.wqe_cnt) && qp->sq.wqe_cnt >= 300);
    check_equal(qp->sq.stride, MLX5_SEND_WQE_BB);
    check_equal(qp->rq.wqe_cnt, 64);
    check_equal(qp->rq.stride, 4 * SEGMENT_SIZE);
    check(qp->bf.size == 0 || qp->bf.size == 256);
    check_zeros(qp->dbrec, 2 * sizeof(*qp->dbrec));
    check_equal(cq->cqe_cnt, initiator->cq->cqe + 1);
    check_equal(cq->cqe_size, 64);
    for (uint32_t i = 0; i < cq->cqe_cnt; i++)
        check_equal(entry_at(&requester->cq, i)[63] >> 4, MLX5_CQE_INVALID);

    struct raw_end again = {initiator};

    expose(&again);
    check(again.dv.sq.buf == qp->sq.buf && again.cq.dv.buf == cq->buf);
    check(expose_cq(create_cq(initiator->context, 1, NULL)).dv.cqn != cq->cqn);
    check(number_of_pd(create_pd(initiator->context)) != number_of_pd(initiator->pd));
    expect_silence();
    check_equal(mlx5dv_init_obj(&(struct mlx5dv_obj){0}, MLX5DV_OBJ_RWQ), EOPNOTSUPP);
    expect_explanation("mlx5dv_init_obj", hex(MLX5DV_OBJ_RWQ));
}

static void other_objects_have_them_too(void)
{
    end_open(initiator);

    struct ibv_ah_attr address = {
        {initiator->card.gid, 0x12345, 0, 9, 0x28}, 0x1234, 3, 0, 0, 1, PORT};
    struct mlx5dv_srq srq = {.comp_mask = MLX5DV_SRQ_MASK_SRQN};
    struct mlx5dv_dm dm = {0};
    struct mlx5dv_ah ah = {0};
    struct mlx5dv_obj objects = {
        .srq = {keep_srq(
                    ibv_create_srq(initiator->pd, &(struct ibv_srq_init_attr){.attr = {8, 1}})),
                &srq},
        .dm = {ibv_alloc_dm(initiator->context, &(struct ibv_alloc_dm_attr){128}), &dm},
        .ah = {keep_ah(ibv_create_ah(initiator->pd, &address)), &ah},
    };
    uint8_t bytes[128];

    check_equal(mlx5dv_init_obj(&objects, MLX5DV_OBJ_SRQ | MLX5DV_OBJ_DM | MLX5DV_OBJ_AH), 0);
    check(srq.head == 0 && srq.tail == 15 && srq.stride == 32);
    check_equal(srq.comp_mask, MLX5DV_SRQ_MASK_SRQN);
    check_equal(dm.length, sizeof(bytes));
    fill_pattern(dm.buf, dm.length, 1);
    check_equal(ibv_memcpy_from_dm(bytes, objects.dm.in, 0, sizeof(bytes)), 0);
    check_pattern(bytes, sizeof(bytes), 1);
    check_equal(ibv_free_dm(objects.dm.in), 0);
    check(be16toh(ah.av->rlid) == 0x1234 && ah.av->stat_rate_sl == 3);
    check(ah.av->hop_limit == 9 && ah.av->tclass == 0x28);
    check_equal(be32toh(ah.av->grh_gid_fl), 1 << 30 | 0x12345);
    check(!memcmp(ah.av->rgid, &initiator->card.gid, sizeof(ah.av->rgid)));
}

/* An unsignalled message to the loop. */
static void write_send(size_t length, uint8_t flags)
{
    start_wqe(requester, MLX5_OPCODE_SEND, flags);
    add_data(requester, sge_at(initiator, 32 * KIB, length));
    write_wqe(requester);
}

static struct cqe pass_message(size_t length, uint8_t flags)
{
    uint16_t index = post_raw_receive(requester, 0, KIB);

    fill_pattern(initiator->buffer + 32 * KIB, length, length);
    write_send(length, flags);
    ring(requester);
    return expect_cqe(&requester->cq, MLX5_CQE_RESP_SEND, index);
}

static const struct scattering {
    const char *name;
    uint16_t cqe_size;
    uint32_t flags;
    size_t longest_message;
    size_t longest_response;
} scatterings[] = {
    {"64 bytes", 64, 0, 32},
    {"128 bytes", 128, MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE, 64, 64},
    {"disabled", 128, MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE},
};

static void check_scattered(struct cqe cqe, size_t length, size_t longest)
{
    check_equal(cqe.ok.op_own & (MLX5_INLINE_SCATTER_32 | MLX5_INLINE_SCATTER_64),
                length > longest ? 0
                : length > 32    ? MLX5_INLINE_SCATTER_64
                                 : MLX5_INLINE_SCATTER_32);
    check_equal(be32toh(cqe.ok.byte_cnt), length);
    check_pattern(payload_of(&cqe, initiator->buffer), length, length);
}

static void short_data_come_in_the_cqe(void)
{
    static const size_t lengths[] = {1, 32, 33, 64, 65};
    const struct scattering *row = case_row();

    initiator->cq_size = 3;
    give_dv_cq(initiator, (struct mlx5dv_cq_init_attr){MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE,
                                                       .cqe_size = row->cqe_size});
    give_dv_qp(initiator, row->flags);
    connect_raw_loop();
    check_equal(requester->cq.dv.cqe_size, row->cqe_size);
    for (const size_t *length = lengths; length < lengths + COUNT_OF(lengths); length++) {
        note("%zu bytes", *length);
        check_scattered(pass_message(*length, 0), *length, row->longest_message);
        memset(initiator->buffer, 0, *length);
        start_wqe(requester, MLX5_OPCODE_RDMA_READ, SIGNALLED);
        add_remote(requester, 32 * KIB);
        add_data(requester, sge_at(initiator, 0, *length));
        check_scattered(perform_wqe(requester), *length, row->longest_response);
    }
}

struct mini_cqe {
    __be16 checksum;
    __be16 stride_index;
    __be32 byte_count;
};

/* Takes a CQE, or a session of them as DPDK reads it. Gives their number, and their byte counts. */
static uint32_t take_session(struct raw_cq *cq, uint16_t index, uint32_t *lengths)
{
    struct cqe title = peek_cqe(cq);
    bool is_compressed = mlx5dv_get_cqe_format(&title.ok) == 3;
    uint32_t count = is_compressed ? be32toh(title.ok.byte_cnt) : 1;

    check_equal(mlx5dv_get_cqe_opcode(&title.ok), MLX5_CQE_RESP_SEND);
    check_equal(be16toh(title.ok.wqe_counter), index);
    check(count <= 64);
    lengths[0] = be32toh(title.ok.byte_cnt);
    for (uint32_t i = 0; is_compressed && i < count; i++) {
        const struct mini_cqe *array = (void *)entry_at(cq, cq->consumed + (i < 8 ? 1 : i / 8 * 8));

        lengths[i] = be32toh(array[i % 8].byte_count);
    }
    /* What was not written would look new on the next lap. */
    for (uint32_t i = 0; is_compressed && i < count; i++)
        entry_at(cq, cq->consumed + i)[63] = MLX5_CQE_INVALID << 4;
    consume(cq, count);
    return count;
}

static void bursts_are_compressed(void)
{
    uint32_t longest = 0;

    initiator->cq_size = 63;
    give_dv_cq(initiator, (struct mlx5dv_cq_init_attr){MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE,
                                                       MLX5DV_CQE_RES_FORMAT_HASH});
    connect_raw_loop();
    for (uint32_t burst = 1; burst < 40; burst += 3) {
        uint16_t first = requester->rq.posted;
        uint32_t lengths[128];

        for (uint32_t i = 0; i < burst; i++) {
            post_raw_receive(requester, 0, KIB);
            write_send(100 + i, 0);
        }
        ring(requester);
        for (uint32_t taken = 0, count; taken < burst; taken += count) {
            count = take_session(&requester->cq, (uint16_t)(first + taken), lengths + taken);
            longest = count > longest ? count : longest;
        }
        for (uint32_t i = 0; i < burst; i++)
            check_equal(lengths[i], 100 + i);
        start_wqe(requester, MLX5_OPCODE_NOP, SIGNALLED);
        perform_wqe(requester);
    }
    check(longest > 8);
}

static void write_nops(uint32_t count, uint8_t flags)
{
    start_wqe(requester, MLX5_OPCODE_NOP, flags);
    while (count--)
        write_wqe(requester);
    ring(requester);
}

static const struct pace {
    const char *name;
    uint32_t burst;
} paces[] = {{"one by one", 1}, {"at once", 9}};

/* What was written before the overrun stays there. */
static void the_consumer_index_bounds_a_cq(void)
{
    const struct pace *pace = case_row();

    initiator->cq_size = 7;
    connect_raw_loop();
    write_nops(7, SIGNALLED);
    for (uint16_t i = 0; i < 7; i++)
        expect_cqe(&requester->cq, MLX5_CQE_REQ, i);

    struct raw_cq ahead = requester->cq;

    for (uint32_t done = 0; done < 9; done += pace->burst, ahead.consumed++) {
        write_nops(pace->burst, SIGNALLED);
        if (done < 7)
            peek_cqe(&ahead);
    }
    check(expect_async_event(initiator->context, IBV_EVENT_CQ_ERR).element.cq == initiator->cq);
    expect_explanation("CQ", "overrun");
    for (uint16_t i = 7; i < 14; i++)
        expect_cqe(&requester->cq, MLX5_CQE_REQ, i);
}

/* As UCX uses one. The indices of WQEs have 16 bits, so they come round too. */
static void a_cq_that_ignores_overruns_needs_no_index(void)
{
    struct ibv_cq_init_attr_ex attr = {.cqe = 3,
                                       .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
                                       .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN};

    initiator->context = open_device();
    initiator->cq = keep_cq(ibv_cq_ex_to_cq(mlx5dv_create_cq(initiator->context, &attr, NULL)));
    initiator->init.cap.max_send_wr = 8192;
    connect_raw_loop();
    for (int round = 0; round < 9; round++, requester->cq.consumed++) {
        write_nops(7999, 0);
        write_nops(1, SIGNALLED);
        check_equal(be16toh(peek_cqe(&requester->cq).ok.wqe_counter),
                    (uint16_t)(requester->posted - 1));
    }
    expect_silence();
}

static void expect_event(void)
{
    expect_cq_event(initiator);
    requester->cq.sequence++;
}

#define expect_no_event() check(!is_readable(initiator->channel->fd, WATCH_MS))

static void a_doorbell_arms_a_cq(void)
{
    struct raw_cq *cq = &requester->cq;

    initiator->with_channel = true;
    connect_raw_loop();
    /* Past the two bits of the sequence number. */
    for (int round = 0; round < 5; round++) {
        arm_raw_cq(cq, false);
        pass_message(8, 0);
        expect_event();
    }
    pass_message(8, 0);
    expect_no_event();

    note("a CQE that lies past the index");
    write_nops(1, SIGNALLED);
    peek_cqe(cq);
    arm_raw_cq(cq, false);
    expect_cq_event(initiator);
    consume(cq, 1);

    note("the sequence number of an arming that has been answered");
    arm_raw_cq(cq, false);
    pass_message(8, 0);
    expect_no_event();
    cq->sequence++;

    note("solicited only");
    arm_raw_cq(cq, true);

    struct cqe cqe = pass_message(8, 0);

    check(!mlx5dv_get_cqe_se(&cqe.ok));
    expect_no_event();
    cqe = pass_message(8, MLX5_WQE_CTRL_SOLICITED);
    check(mlx5dv_get_cqe_se(&cqe.ok));
    expect_event();
    arm_raw_cq(cq, true);
    post_raw_receive(requester, 0, 8);
    move_qp(initiator->qp, IBV_QPS_ERR);
    expect_event();
    expect_syndrome(cq, MLX5_CQE_RESP_ERR, requester->rq.posted - 1, WR_FLUSH_ERR);
}

/* The provider zeroes the record of a QP that it resets. */
static void a_reset_starts_the_rings_over(void)
{
    connect_raw_loop();
    for (int round = 0; round < 3; round++) {
        pass_message(100, 0);
        start_wqe(requester, MLX5_OPCODE_NOP, SIGNALLED);
        expect_cqe(&requester->cq, MLX5_CQE_REQ, post_wqe(requester));
        post_raw_receive(requester, 0, 1);
        restart_raw_loop();
        check_zeros(requester->dv.dbrec, 2 * sizeof(*requester->dv.dbrec));
    }
    expect_no_cqe(&requester->cq);
    expect_silence();
}

/* Programs expose a queue only to learn its number, or to poll a CQ by themselves. */
static void the_verbs_still_work_on_exposed_queues(void)
{
    initiator->with_channel = true;
    initiator->cq_size = 7;
    end_open(initiator);
    end_aim(initiator, &initiator->card);
    end_raise(initiator, IBV_QPS_RTS);

    uint64_t early = post_send(initiator, IBV_WR_RDMA_WRITE, 8);

    expose(requester);
    expect_id(initiator->cq, IBV_WC_SUCCESS, early);
    for (int i = 0; i < 100; i++) {
        uint64_t id = post_receive(initiator, 0, 8);

        check_equal(ibv_req_notify_cq(initiator->cq, 0), 0);
        prepare(initiator, IBV_WR_SEND, 8)->send_flags = 0;
        post(initiator);
        expect_cq_event(initiator);
        expect_id(initiator->cq, IBV_WC_SUCCESS, id);
        perform(initiator, IBV_WR_RDMA_READ, 100);
    }
    requester->cq.consumed = 201;
    post_send(initiator, IBV_WR_RDMA_READ, 100);
    check_equal(be32toh(expect_cqe(&requester->cq, MLX5_CQE_REQ, 201).ok.sop_drop_qpn),
                MLX5_OPCODE_RDMA_READ << 24 | requester->number);
    expect_silence();
}

/* A register shows only the last doorbell, and all these share one. */
static void every_queue_pair_that_rang_is_served(void)
{
    static struct end ends[70];
    static struct raw_end raws[COUNT_OF(ends)];
    uint32_t sum = 0;

    connect_raw_loop();
    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        ends[i] = end_beside(initiator);
        ends[i].buffer = initiator->buffer;
        ends[i].mr = initiator->mr;
        ends[i].init.qp_type = IBV_QPT_UD;
        end_open(raws[i].end = &ends[i]);
        end_raise(&ends[i], IBV_QPS_RTS);
        expose(&raws[i]);
        start_wqe(&raws[i], MLX5_OPCODE_NOP, SIGNALLED);
    }
    for (uint16_t round = 0; round < 3; round++) {
        for (size_t i = round; i < COUNT_OF(ends); i++) {
            post_wqe(&raws[i]);
            sum += raws[i].number;
        }
        for (size_t i = round; i < COUNT_OF(ends); i++)
            sum -= be32toh(expect_cqe(&requester->cq, MLX5_CQE_REQ, round).ok.sop_drop_qpn);
        check_equal(sum, 0);
    }
}

/* The pauses are about as long as the service thread takes to go to sleep. */
static void *ring_at_random(void *argument)
{
    struct raw_end *raw = argument;
    uint64_t state = raw->number;

    start_wqe(raw, MLX5_OPCODE_NOP, SIGNALLED);
    for (uint64_t round = number_from_environment("TEST_ROUNDS", 200); round > 0; round--) {
        pause_at_random(&state, 400);

        uint16_t index = post_wqe(raw);

        if (round % 2)
            pause_at_random(&state, 300);
        arm_raw_cq(&raw->cq, false);
        expect_cq_event(raw->end);
        raw->cq.sequence++;
        expect_cqe(&raw->cq, MLX5_CQE_REQ, index);
    }
    return NULL;
}

static void no_doorbell_is_lost_between_threads(void)
{
    initiator->with_channel = target->with_channel = true;
    connect_ends(initiator, target);
    expose(requester);
    expose(responder);

    pthread_t thread = start_thread(ring_at_random, responder);

    ring_at_random(requester);
    join_thread(thread);
}

/* As Docker's filter does. */
static void forbid_userfaultfd(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT_OF(steps), steps}))
        skip_case("the kernel takes no seccomp filter");
}

static const struct kernel {
    const char *name;
    bool refuses;
} kernels[] = {{"as it is"}, {"without userfaultfd", true}};

static void a_doorbell_is_noticed_after_a_rest(void)
{
    struct sigaction before[NSIG] = {0};
    struct sigaction after[NSIG] = {0};
    size_t descriptors = count_descriptors();

    if (((const struct kernel *)case_row())->refuses)
        forbid_userfaultfd();
    for (int signal = 1; signal < NSIG; signal++)
        sigaction(signal, NULL, &before[signal]);
    initiator->with_channel = true;
    connect_raw_loop();
    for (int round = 0; round < 2; round++) {
        poll(NULL, 0, IDLE_MS);
        write_nops(1, SIGNALLED);
        peek_cqe(&requester->cq);
        poll(NULL, 0, IDLE_MS);
        arm_raw_cq(&requester->cq, false);
        expect_event();
        consume(&requester->cq, 1);
    }
    for (int signal = 1; signal < NSIG; signal++) {
        sigaction(signal, NULL, &after[signal]);
        check(after[signal].sa_handler == before[signal].sa_handler);
    }
    expect_silence();
    dispose_since(0);
    check_equal(count_descriptors(), descriptors);
}

#define LOCAL_LENGTH MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR
#define LOCAL_PROTECTION MLX5_CQE_SYNDROME_LOCAL_PROT_ERR

/*
 * Each letter of `segments` adds one: a Remote address, Data, Inline data, an Address vector,
 * the start of an Extended one, that of a UMR with an inline list of four, or Zeros. Then the bits
 * of `change` are flipped in a word of the WQE.
 */
static const struct malformation {
    const char *fact;
    uint8_t opcode;
    const char *segments;
    size_t word;
    uint32_t change;
    uint8_t syndrome; /* 0 for a local QP operation error */
    enum ibv_qp_type type;
} malformations[] = {
    {"opcode is 0x3f", 0x3f, "D"},
    {"opcode is 0xe", MLX5_OPCODE_TSO, "D"},
    {"wqe_index is 0", MLX5_OPCODE_NOP, "", 0, 1 << 8},
    {"qpn is", MLX5_OPCODE_NOP, "", 1, 1 << 8},
    {"ds is 0", MLX5_OPCODE_NOP, "", 1, 1},
    {"ds makes it 5 blocks", MLX5_OPCODE_NOP, "", 1, 16},
    {"before its remote address", MLX5_OPCODE_RDMA_WRITE, ""},
    {"before its atomic segment", MLX5_OPCODE_ATOMIC_CS, "R"},
    {"before its inline segment", MLX5_OPCODE_SEND, "I", 4, 0x10},
    {"before its inline segment", MLX5_OPCODE_SEND, "I", 4, 0x7ffffff7},
    {"inline segment", MLX5_OPCODE_RDMA_READ, "RI"},
    {"data segments", MLX5_OPCODE_RDMA_WRITE, "RDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDDD"},
    {"opmod is 10", MLX5_OPCODE_ATOMIC_MASKED_FA, "RZD", 0, 10 << 24},
    {"byte_count", MLX5_OPCODE_ATOMIC_FA, "RZ", 0, 0, LOCAL_LENGTH},
    {"byte_count", MLX5_OPCODE_ATOMIC_FA, "RZD", 12, 12, LOCAL_LENGTH},
    {"lkey", MLX5_OPCODE_RDMA_WRITE, "RD", 9, 1, LOCAL_PROTECTION},
    /* A byte_count of 0 is 2 GiB. */
    {"2147483648", MLX5_OPCODE_RDMA_WRITE, "RD", 8, 8, LOCAL_LENGTH},
    {"before its mkey context", MLX5_OPCODE_UMR, "ZZZ"},
    {"UMR flags", MLX5_OPCODE_UMR, "ZZZZZZZ"},
    {"before its list of KLMs", MLX5_OPCODE_UMR, "UZZZZZZ"},
    {"opmod is 0", MLX5_OPCODE_MMO, "DDD"},
    {"before its DMA segments", MLX5_OPCODE_MMO, "DD", 0, 1 << 24},
    {"UC lacks", MLX5_OPCODE_RDMA_READ, "RD", .type = IBV_QPT_UC},
    {"UC lacks", MLX5_OPCODE_ATOMIC_MASKED_FA, "RZD", 0, 9 << 24, .type = IBV_QPT_UC},
    {"UD lacks", MLX5_OPCODE_RDMA_WRITE, "ARD", .type = IBV_QPT_UD},
    {"before its address vector", MLX5_OPCODE_SEND, "", .type = IBV_QPT_UD},
    {"before its extended address vector", MLX5_OPCODE_SEND, "E", .type = IBV_QPT_UD},
};

static void add_segment(char letter)
{
    const struct mlx5_wqe_av av = {
        .dqp_dct = htobe32(requester->number | (letter == 'E' ? MLX5_EXTENDED_UD_AV : 0)),
        .rlid = htobe16(initiator->card.lid)};
    const struct mlx5_wqe_umr_ctrl_seg umr = {MLX5_WQE_UMR_CTRL_FLAG_INLINE,
                                              .klm_octowords = htobe16(4)};

    if (letter == 'R')
        add_remote(requester, 0);
    else if (letter == 'D')
        add_data(requester, sge_at(initiator, 0, 8));
    else if (letter == 'I')
        add_inline(requester, "12345678", 8);
    else if (letter == 'U')
        add_bytes(requester, &umr, SEGMENT_SIZE);
    else
        add_bytes(requester, letter == 'Z' ? &(struct mlx5_wqe_av){0} : &av, SEGMENT_SIZE);
}

/* The WQE before it succeeds, and the one after it is flushed. */
static void try_malformation(const struct malformation *row)
{
    size_t said = count_explanations(row->fact);

    note("%s", row->fact);
    write_nops(1, SIGNALLED);
    start_wqe(requester, row->opcode, 0);
    for (const char *letter = row->segments; *letter; letter++)
        add_segment(*letter);
    finish_wqe(requester);
    ((__be32 *)requester->wqe.bytes)[row->word] ^= htobe32(row->change);
    copy_wqe(requester);
    ring(requester);
    expect_cqe(&requester->cq, MLX5_CQE_REQ, 0);
    check_equal(expect_cqe(&requester->cq, MLX5_CQE_REQ_ERR, 1).error.syndrome,
                row->syndrome ?: MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
    wait_until(count_explanations(row->fact) > said);
    start_wqe(requester, MLX5_OPCODE_NOP, 0);
    expect_syndrome(&requester->cq, MLX5_CQE_REQ_ERR, post_wqe(requester), WR_FLUSH_ERR);
    restart_raw_loop();
}

static const struct type {
    const char *name;
    enum ibv_qp_type type;
} types[] = {{"RC", IBV_QPT_RC}, {"UC", IBV_QPT_UC}, {"UD", IBV_QPT_UD}};

static void malformed_wqes_fail(void)
{
    explain_everything();
    initiator->init.qp_type = ((const struct type *)case_row())->type;
    connect_raw_loop();
    for (size_t i = 0; i < COUNT_OF(malformations); i++) {
        if ((malformations[i].type ?: IBV_QPT_RC) == initiator->init.qp_type)
            try_malformation(&malformations[i]);
    }
}

static void records_that_count_too_much_are_explained(void)
{
    initiator->attr.rnr_retry = 0;
    connect_raw_loop();
    requester->rq.posted = 999;
    post_raw_receive(requester, 0, 8);
    write_send(8, 0);
    ring(requester);
    expect_syndrome(&requester->cq, MLX5_CQE_REQ_ERR, 0, RNR_RETRY_EXC_ERR);
    expect_explanation("record of a receive queue", "1000", "64");
    restart_raw_loop();
    requester->posted = 5000;
    ring(requester);
    expect_syndrome(&requester->cq, MLX5_CQE_REQ_ERR, 0, LOCAL_QP_OP_ERR);
    expect_explanation("doorbell record", "5000");
}

static void a_compact_address_has_no_room_for_roce(void)
{
    use_roce();
    initiator->init.qp_type = IBV_QPT_UD;
    connect_raw_loop();
    try_malformation(&(struct malformation){"MLX5_EXTENDED_UD_AV", MLX5_OPCODE_SEND, "AD"});
    try_malformation(&(struct malformation){"grh_gid_fl is 0xff00000", MLX5_OPCODE_SEND, "EZZD", 11,
                                            0xff << 20});
}

static void faults_strike_raw_queues(void)
{
    setenv("VERBATIM_FAULT", "write:nth=2:LOC_PROT_ERR; recv:nth=2:LOC_LEN_ERR", 1);
    connect_raw_loop();
    build_transfer(requester, MLX5_OPCODE_RDMA_WRITE, 0, 8);
    perform_wqe(requester);
    expect_syndrome(&requester->cq, MLX5_CQE_REQ_ERR, post_wqe(requester), LOCAL_PROT_ERR);
    expect_explanation("fault write:nth=2", "strikes");
    restart_raw_loop();
    pass_message(8, 0);
    post_raw_receive(requester, 0, 8);
    post_wqe(requester);
    expect_syndrome(&requester->cq, MLX5_CQE_RESP_ERR, 1, LOCAL_LENGTH_ERR);
}

/* The fault holds the WRITE back, so that its buffer is surely in use. */
static void the_checker_sees_raw_queues(void)
{
    setenv("VERBATIM_CHECK", "1", 1);
    setenv("VERBATIM_FAULT", "write:nth=1:delay=100s", 1);
    connect_raw_loop();
    pass_message(100, 0);
    check_equal(count_explanations("check:"), 0);
    post_raw_receive(requester, 0, 100);
    post_raw_receive(requester, 50, 100);
    post_wqe(requester);
    expect_cqe(&requester->cq, MLX5_CQE_RESP_SEND, 1);
    expect_explanation("check:", "receive", "overlap");

    struct ibv_mr *mr = register_memory(initiator->pd, allocate_pages(64), 64, 0);

    build_transfer(requester, MLX5_OPCODE_RDMA_WRITE, 0, 0);
    add_data(requester, (struct ibv_sge){(uintptr_t)mr->addr, 64, mr->lkey});
    post_wqe(requester);
    expect_explanation("fault write", "strikes");
    dispose(mr);
    expect_explanation("check:", "deregistered", "RDMA WRITE");
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(queues_have_the_adapters_shapes),
        CASE(other_objects_have_them_too),
        CASE_FOR_EACH(short_data_come_in_the_cqe, scatterings),
        CASE(bursts_are_compressed),
        CASE_FOR_EACH(the_consumer_index_bounds_a_cq, paces),
        CASE(a_cq_that_ignores_overruns_needs_no_index),
        CASE(a_doorbell_arms_a_cq),
        CASE(a_reset_starts_the_rings_over),
        CASE(the_verbs_still_work_on_exposed_queues),
        CASE(every_queue_pair_that_rang_is_served),
        CASE(no_doorbell_is_lost_between_threads),
        CASE_FOR_EACH(a_doorbell_is_noticed_after_a_rest, kernels),
        CASE_FOR_EACH(malformed_wqes_fail, types),
        CASE(records_that_count_too_much_are_explained),
        CASE(a_compact_address_has_no_room_for_roce),
        CASE(faults_strike_raw_queues),
        CASE(the_checker_sees_raw_queues),
    };

    return run_mlx5_cases(argc, argv, cases, COUNT_OF(cases));
}
