/* Requests that are posted to raw queues, between two processes on each route. */
#include <stdlib.h>
#include <string.h>

#include "mlx5/raw.h"

#define EXTENDED_AV_SIZE sizeof(struct mlx5_wqe_av)
#define GRH_IN_BUFFER (1U << 28)
#define QPN_MASK 0xffffff
#define SERVICE_LEVEL 5
/* What stands for the service level in a datagram's CQE on RoCE. */
#define IPV6_PACKET 1
#define IPV4_PACKET 2

static const struct transport {
    const char *name;
    enum ibv_qp_type type;
    size_t av_size;
    bool has_grh;
    bool is_roce;
} transports[] = {
    {"RC", IBV_QPT_RC},
    {"UC", IBV_QPT_UC},
    {"UD, compact", IBV_QPT_UD, COMPACT_AV_SIZE},
    {"UD, with a GRH", IBV_QPT_UD, EXTENDED_AV_SIZE, true},
    {"UD on RoCE", IBV_QPT_UD, EXTENDED_AV_SIZE, true, true},
    {"DC, compact", IBV_QPT_DRIVER, COMPACT_AV_SIZE},
    {"DC on RoCE", IBV_QPT_DRIVER, EXTENDED_AV_SIZE, true, true},
};

static void connect_by(const struct transport *transport)
{
    if (transport->is_roce)
        use_roce();
    initiator->init.qp_type = target->init.qp_type = transport->type;
    initiator->init.cap.max_send_sge = 4;
    if (transport->type == IBV_QPT_DRIVER)
        open_dc_pair(dci_attr(0, 0));
    else
        connect_pair();
    on (target)
        expose(responder);
    on (initiator) {
        struct ibv_ah_attr address = address_of(initiator->context, &initiator->remote);

        address.is_global = transport->has_grh;
        address.sl = SERVICE_LEVEL;
        expose(requester);
        if (transport->av_size)
            set_destination(requester, address,
                            transport->type == IBV_QPT_UD ? (uint64_t)QKEY << 32 : ACCESS_KEY,
                            transport->av_size);
    }
}

/* The pieces of a message. A negative length is that of an inline one. */
static const int layouts[][4] = {
    {0}, {1}, {1000}, {7, 300, 64}, {-1}, {-12}, {-13}, {-180}, {-10, 500}, {-8, -9, 10},
};

static size_t length_of(const int *layout)
{
    size_t length = 0;

    while (*layout)
        length += (size_t)abs(*layout++);
    return length;
}

static void send_message(uint8_t opcode, const int *layout, uint64_t seed)
{
    fill_pattern(initiator->buffer, length_of(layout), seed);
    build_transfer(requester, opcode, 0, 0);
    requester->wqe.control.imm = htobe32(IMMEDIATE);
    for (size_t done = 0; *layout; done += (size_t)abs(*layout++)) {
        if (*layout < 0)
            add_inline(requester, initiator->buffer + done, (size_t)abs(*layout));
        else
            add_data(requester, sge_at(initiator, done, (size_t)*layout));
    }
    check_equal(be32toh(perform_wqe(requester).ok.sop_drop_qpn),
                (uint32_t)opcode << 24 | requester->number);
}

static void check_sender(const struct transport *transport, const struct mlx5_cqe64 *cqe)
{
    uint32_t word = be32toh(cqe->flags_rqpn);

    check_equal(mlx5dv_get_cqe_format((struct mlx5_cqe64 *)cqe), 0);
    check_equal(word & QPN_MASK, target->remote.qp_num);
    check_equal(word & 3U << 28, transport->has_grh ? GRH_IN_BUFFER : 0);
    if (transport->is_roce) {
        check_equal(word >> 24 & 7, target->remote.gid.raw[0] ? IPV6_PACKET : IPV4_PACKET);
    } else {
        check_equal(word >> 24 & 0xf, SERVICE_LEVEL);
        check_equal(be16toh(cqe->slid), target->remote.lid);
    }
}

static const struct message {
    uint8_t opcode;
    uint8_t arrival; /* the opcode of its receive's CQE, or 0 */
    bool is_write;
} messages[] = {
    {MLX5_OPCODE_SEND, MLX5_CQE_RESP_SEND},
    {MLX5_OPCODE_SEND_IMM, MLX5_CQE_RESP_SEND_IMM},
    {MLX5_OPCODE_RDMA_WRITE, 0, true},
    {MLX5_OPCODE_RDMA_WRITE_IMM, MLX5_CQE_RESP_WR_IMM, true},
};

static void take_message(const struct transport *transport, const struct message *message,
                         uint16_t index, size_t length, uint64_t seed)
{
    size_t header = transport->type == IBV_QPT_UD ? GRH_SIZE : 0;
    struct cqe cqe = expect_cqe(&responder->cq, message->arrival, index);

    check_equal(be32toh(cqe.ok.byte_cnt), header + length);
    check_equal(be32toh(cqe.ok.sop_drop_qpn) & QPN_MASK, responder->number);
    if (message->opcode != MLX5_OPCODE_SEND)
        check_equal(be32toh(cqe.ok.imm_inval_pkey), IMMEDIATE);
    if (header)
        check_sender(transport, &cqe.ok);
    check_pattern(payload_of(&cqe, target->buffer + header), length, seed);
    if (responder->rq.is_linked)
        free_receive(&responder->rq, index);
}

static void pass_message(const struct transport *transport, const struct message *message,
                         const int *layout)
{
    static uint64_t seed;
    size_t length = length_of(layout);
    uint16_t index = 0;

    note("opcode %#x with %zu bytes", message->opcode, length);
    seed++;
    on (target) {
        memset(target->buffer, 0, 2 * KIB);
        if (message->arrival)
            index = post_raw_receive(responder, 0, message->is_write ? 0 : 2 * KIB);
    }
    on (initiator)
        send_message(message->opcode, layout, seed);
    on (target) {
        if (message->arrival) {
            take_message(transport, message, index, length, seed);
        } else if (length) {
            wait_until(__atomic_load_n(&target->buffer[length - 1], __ATOMIC_ACQUIRE));
            check_pattern(target->buffer, length, seed);
        }
        check_zeros(target->buffer + GRH_SIZE + length, 64);
    }
}

/* The arguments are in the order of the atomic segment. */
static const struct atomic {
    uint8_t opcode;
    size_t size;
    uint64_t arguments[4];
    uint64_t before;
    uint64_t after;
} atomics[] = {
    {MLX5_OPCODE_ATOMIC_FA, 8, {0x101}, 0xffffffff, 0x100000100},
    {MLX5_OPCODE_ATOMIC_CS, 8, {0x0102030405060708, 7}, 7, 0x0102030405060708},
    {MLX5_OPCODE_ATOMIC_CS, 8, {1, 6}, 7, 7},
    {MLX5_OPCODE_ATOMIC_MASKED_FA, 8, {1, 0}, 0xffffffff, 0x100000000},
    /* A boundary is the top bit of a field, out of which nothing carries. */
    {MLX5_OPCODE_ATOMIC_MASKED_FA, 8, {0x100000001, 0x80000000}, 0x1ffffffff, 0x200000000},
    {MLX5_OPCODE_ATOMIC_MASKED_FA, 8, {0x0ff0, UINT64_MAX}, 0xff00, 0xf0f0},
    {MLX5_OPCODE_ATOMIC_MASKED_FA, 4, {3, 0}, 0xfffffffe, 1},
    {MLX5_OPCODE_ATOMIC_MASKED_FA, 4, {0x0101, 0x80}, 0x01ff, 0x0200},
    {MLX5_OPCODE_ATOMIC_MASKED_CS, 8, {0xaabb, 0x9934, 0xff00, 0xff}, 0x500001234, 0x50000aa34},
    {MLX5_OPCODE_ATOMIC_MASKED_CS, 8, {0xaabb, 0x1235, 0xff00, 0xff}, 0x1234, 0x1234},
    {MLX5_OPCODE_ATOMIC_MASKED_CS, 4, {0xa1b2c3d4, 0, UINT32_MAX, 0}, 0x1234, 0xa1b2c3d4},
    {MLX5_OPCODE_ATOMIC_MASKED_CS, 4, {1, 2, UINT32_MAX, UINT32_MAX}, 3, 3},
};

static void build_atomic(const struct atomic *atomic, size_t offset)
{
    bool is_masked = atomic->opcode >= MLX5_OPCODE_ATOMIC_MASKED_CS;
    size_t count = atomic->opcode == MLX5_OPCODE_ATOMIC_MASKED_CS ? 4 : 2;
    uint8_t segment[32];

    for (size_t i = 0; i < count * atomic->size; i++)
        segment[i] = (uint8_t)(atomic->arguments[i / atomic->size] >>
                               8 * (atomic->size - 1 - i % atomic->size));
    start_wqe(requester, atomic->opcode, SIGNALLED);
    set_modifier(requester, !is_masked ? 0 : atomic->size == 4 ? 8 : 9);
    add_remote(requester, offset);
    add_bytes(requester, segment, count * atomic->size);
    add_data(requester, sge_at(initiator, 0, atomic->size));
}

/* The word lies between others, which must keep their values. */
static void try_atomic(const struct atomic *atomic)
{
    size_t offset = 16 - atomic->size;
    uint8_t expected[24];
    /* The capabilities promise the host's order only for a response of 8 bytes. */
    uint64_t response = atomic->size == 8 ? atomic->before : htobe32((uint32_t)atomic->before);

    note("atomic %zu", (size_t)(atomic - atomics));
    fill_pattern(expected, sizeof(expected), 1);
    memcpy(expected + offset, &atomic->before, atomic->size);
    on (target)
        memcpy(target->buffer, expected, sizeof(expected));
    on (initiator) {
        memset(initiator->buffer, 0, 16);
        build_atomic(atomic, offset);
        check_equal(be32toh(perform_wqe(requester).ok.byte_cnt), atomic->size);
        check(!memcmp(initiator->buffer, &response, atomic->size));
        check_zeros(initiator->buffer + atomic->size, 8);
    }
    memcpy(expected + offset, &atomic->after, atomic->size);
    on (target)
        check(!memcmp(target->buffer, expected, sizeof(expected)));
}

/* A fence holds the WRITE back until the READ has filled its buffer. */
static void read_and_write_back(void)
{
    const size_t length = 20000;

    on (target)
        fill_pattern(target->buffer, length, 77);
    on (initiator) {
        build_transfer(requester, MLX5_OPCODE_RDMA_READ, 0, 100);
        add_data(requester, sge_at(initiator, 100, length - 100));

        uint16_t read = write_wqe(requester);

        start_wqe(requester, MLX5_OPCODE_RDMA_WRITE, MLX5_WQE_CTRL_FENCE);
        add_remote(requester, length);
        add_data(requester, sge_at(initiator, 0, length));
        write_wqe(requester);
        start_wqe(requester, MLX5_OPCODE_NOP, SIGNALLED | MLX5_WQE_CTRL_FENCE);

        uint16_t nop = post_wqe(requester);

        check_equal(be32toh(expect_cqe(&requester->cq, MLX5_CQE_REQ, read).ok.byte_cnt), length);
        check_equal(be32toh(expect_cqe(&requester->cq, MLX5_CQE_REQ, nop).ok.sop_drop_qpn),
                    MLX5_OPCODE_NOP << 24 | requester->number);
    }
    on (target)
        check_pattern(target->buffer + length, length, 77);
}

static void every_opcode_works(void)
{
    const struct transport *transport = case_row();

    connect_by(transport);
    for (const struct message *each = messages; each < messages + COUNT_OF(messages); each++) {
        for (size_t i = 0; i < COUNT_OF(layouts); i++) {
            if (!each->is_write || transport->type != IBV_QPT_UD)
                pass_message(transport, each, layouts[i]);
        }
    }
    if (transport->type == IBV_QPT_RC || transport->type == IBV_QPT_DRIVER) {
        for (size_t i = 0; i < COUNT_OF(atomics); i++)
            try_atomic(&atomics[i]);
        read_and_write_back();
    }
    expect_silence();
}

static size_t length_in_stream(unsigned message)
{
    return 1 + message * 37 % 230;
}

/* A batch fills the ring with WQEs of one to four blocks, and only its last is signalled. */
static unsigned send_batch(unsigned first)
{
    uint16_t start = requester->posted;
    unsigned next = first;
    uint8_t bytes[256];

    for (; (uint16_t)(requester->posted - start) + 5U <= requester->dv.sq.wqe_cnt; next++) {
        fill_pattern(bytes, length_in_stream(next), next);
        start_wqe(requester, MLX5_OPCODE_SEND, 0);
        add_inline(requester, bytes, length_in_stream(next));
        write_wqe(requester);
    }
    start_wqe(requester, MLX5_OPCODE_NOP, SIGNALLED);
    perform_wqe(requester);
    return next;
}

static void the_rings_wrap(void)
{
    unsigned sent = 0;
    unsigned received = 0;

    initiator->init.cap.max_send_wr = 16;
    initiator->cq_size = 3;
    target->init.cap.max_recv_wr = 32;
    target->cq_size = 31;
    connect_raw_pair();
    on (target) {
        for (size_t i = 0; i < responder->rq.count; i++)
            post_raw_receive(responder, i * 256, 256);
    }
    while (sent < 200) {
        on (initiator)
            sent = send_batch(sent);
        share(initiator, &sent, sizeof(sent));
        on (target) {
            for (; received < sent; received++) {
                size_t offset = (size_t)(received % responder->rq.count) * 256;
                struct cqe cqe = expect_cqe(&responder->cq, MLX5_CQE_RESP_SEND, (uint16_t)received);

                check_equal(be32toh(cqe.ok.byte_cnt), length_in_stream(received));
                check_pattern(payload_of(&cqe, target->buffer + offset), length_in_stream(received),
                              received);
                post_raw_receive(responder, offset, 256);
            }
        }
    }
    expect_silence();
}

/* No doorbell tells of a receive. Behind the SEND are more WQEs than max_send_wr, as fit the ring.
 */
static void a_send_waits_for_its_receive(void)
{
    uint16_t index = 0;

    initiator->init.cap.max_inline_data = 200;
    target->init.cap.max_recv_sge = 3;
    connect_raw_pair();
    on (initiator) {
        fill_pattern(initiator->buffer, 300, 1);
        build_transfer(requester, MLX5_OPCODE_SEND, 0, 300);
        write_wqe(requester);
        check(requester->dv.sq.wqe_cnt > 2 * initiator->init.cap.max_send_wr);
        for (uint32_t i = 1; i < requester->dv.sq.wqe_cnt; i++) {
            start_wqe(requester, MLX5_OPCODE_RDMA_WRITE,
                      i + 1 == requester->dv.sq.wqe_cnt ? SIGNALLED : 0);
            add_remote(requester, 2 * KIB + i - 1);
            add_inline(requester, &(uint8_t){pattern_byte(2, i - 1)}, 1);
            index = post_wqe(requester);
        }
        expect_no_cqe(&requester->cq);
    }
    on (target) {
        const struct ibv_sge sges[] = {sge_at(target, 1000, 100), sge_at(target, 0, 500)};

        expect_cqe(&responder->cq, MLX5_CQE_RESP_SEND, post_raw_list(&responder->rq, sges, 2));
        check_pattern(target->buffer + 1000, 100, 1);
        check_pattern_from(target->buffer, 200, 1, 100);
    }
    on (initiator) {
        expect_cqe(&requester->cq, MLX5_CQE_REQ, 0);
        expect_cqe(&requester->cq, MLX5_CQE_REQ, index);
    }
    share(initiator, &index, sizeof(index));
    on (target)
        check_pattern(target->buffer + 2 * KIB, index, 2);
}

/* Each round gives the WQEs back in the opposite order. */
static void an_srq_follows_its_links(void)
{
    uint16_t indices[5] = {0};

    start_pair();
    on (target) {
        end_open_device(target);
        target->init.srq =
            keep_srq(ibv_create_srq(target->pd, &(struct ibv_srq_init_attr){.attr = {7, 1}}));
    }
    connect_raw_pair();
    for (uint64_t round = 0; round < 6; round++) {
        on (target) {
            for (size_t i = 0; i < COUNT_OF(indices); i++)
                indices[i] = post_raw_receive(responder, i * 100, 100);
        }
        on (initiator) {
            fill_pattern(initiator->buffer, 100 * COUNT_OF(indices), round);
            for (size_t i = 0; i < COUNT_OF(indices); i++) {
                build_transfer(requester, MLX5_OPCODE_SEND, i * 100, 100);
                perform_wqe(requester);
            }
        }
        on (target) {
            for (size_t i = 0; i < COUNT_OF(indices); i++)
                expect_cqe(&responder->cq, MLX5_CQE_RESP_SEND, indices[i]);
            check_pattern(target->buffer, 100 * COUNT_OF(indices), round);
            for (size_t i = COUNT_OF(indices); i-- > 0;)
                free_receive(&responder->rq, indices[i]);
        }
    }
    expect_silence();
}

static const struct failure {
    const char *name;
    uint8_t opcode;
    size_t offset;
    size_t receive_length; /* 0 if there is none */
    uint32_t receive_key_change;
    uint8_t syndrome;
    uint8_t receive_syndrome;
} failures[] = {
    {"a WRITE past the region", MLX5_OPCODE_RDMA_WRITE, 64 * KIB, 100, 0,
     MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR, MLX5_CQE_SYNDROME_WR_FLUSH_ERR},
    {"a short receive", MLX5_OPCODE_SEND, 0, 99, 0, MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR,
     MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR},
    {"a receive with a bad key", MLX5_OPCODE_SEND, 0, 100, 1, MLX5_CQE_SYNDROME_REMOTE_OP_ERR,
     MLX5_CQE_SYNDROME_LOCAL_PROT_ERR},
    {"no receive", MLX5_OPCODE_SEND, .syndrome = MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR},
};

/* A failed WQE has a CQE although it is unsignalled, and so has each that is flushed. */
static void fail_and_flush(const struct failure *failure)
{
    start_wqe(requester, failure->opcode, 0);
    if (failure->offset)
        add_remote(requester, failure->offset);
    add_data(requester, sge_at(initiator, 0, 100));
    write_wqe(requester);
    post_wqe(requester);

    struct mlx5_err_cqe cqe = expect_cqe(&requester->cq, MLX5_CQE_REQ_ERR, 0).error;

    check_equal(cqe.syndrome, failure->syndrome);
    check_equal(be32toh(cqe.s_wqe_opcode_qpn), (uint32_t)failure->opcode << 24 | requester->number);
    expect_syndrome(&requester->cq, MLX5_CQE_REQ_ERR, 1, WR_FLUSH_ERR);
    expect_syndrome(&requester->cq, MLX5_CQE_REQ_ERR, post_wqe(requester), WR_FLUSH_ERR);
    check_equal(qp_state(initiator->qp), IBV_QPS_ERR);
}

static void both_ends_get_their_syndromes(void)
{
    const struct failure *failure = case_row();

    initiator->attr.rnr_retry = 1;
    connect_raw_pair();
    on (target) {
        struct ibv_sge sge = sge_at(target, 0, failure->receive_length);

        sge.lkey ^= failure->receive_key_change;
        for (int i = 0; i < 2 && sge.length; i++)
            post_raw_list(&responder->rq, &sge, 1);
    }
    on (initiator)
        fail_and_flush(failure);
    if (!failure->receive_length)
        return;
    on (target) {
        struct mlx5_err_cqe cqe = expect_cqe(&responder->cq, MLX5_CQE_RESP_ERR, 0).error;

        check_equal(cqe.syndrome, failure->receive_syndrome);
        check_equal(be32toh(cqe.s_wqe_opcode_qpn) & QPN_MASK, responder->number);
        expect_syndrome(&responder->cq, MLX5_CQE_RESP_ERR, 1, WR_FLUSH_ERR);
    }
}

static void a_dead_peer_uses_up_the_retries(void)
{
    initiator->attr.timeout = 8;
    connect_raw_pair();
    on (initiator) {
        build_transfer(requester, MLX5_OPCODE_RDMA_WRITE, 0, 8);
        perform_wqe(requester);
        kill_target();
        expect_syndrome(&requester->cq, MLX5_CQE_REQ_ERR, post_wqe(requester),
                        TRANSPORT_RETRY_EXC_ERR);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(every_opcode_works, transports),
        PAIR_CASE(the_rings_wrap),
        PAIR_CASE(a_send_waits_for_its_receive),
        PAIR_CASE(an_srq_follows_its_links),
        CASE_FOR_EACH(both_ends_get_their_syndromes, failures),
        CASE(a_dead_peer_uses_up_the_retries),
    };

    return run_mlx5_cases(argc, argv, cases, COUNT_OF(cases));
}
