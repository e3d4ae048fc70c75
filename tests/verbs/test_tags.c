/* Tag-matching SRQs. The target has one, and the initiator is a plain RC queue pair. */
#include <endian.h>
#include <infiniband/tm_types.h>

#include "faults/fixture.h"
#include "support/hosts.h"
#include "support/support.h"

#define HEADER sizeof(struct ibv_tmh)
#define REQUEST sizeof(struct request)
#define MATCHED (IBV_WC_TM_MATCH | IBV_WC_TM_DATA_VALID)
#define EXACTLY UINT64_MAX
#define CONTEXT 0x5a17
/* The initiator's buffer has messages below this, and the data of rendezvous above. */
#define DATA (32 * KIB)

struct request {
    struct ibv_tmh tag;
    struct ibv_rvh memory;
};

struct outcome {
    struct ibv_wc wc;
    struct ibv_wc_tm_info info;
};

static struct ibv_cq_ex *cq;

static struct ibv_tm_caps query_caps(struct ibv_context *context)
{
    struct ibv_device_attr_ex attr;

    check_equal(ibv_query_device_ex(context, NULL, &attr), 0);
    return attr.tm_caps;
}

static struct ibv_srq *try_srq(struct end *end, struct ibv_tm_cap cap)
{
    struct ibv_srq_init_attr_ex attr = {
        .attr = {.max_wr = 64, .max_sge = 1},
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ |
                     IBV_SRQ_INIT_ATTR_TM,
        .srq_type = IBV_SRQT_TM,
        .pd = end->pd,
        .cq = ibv_cq_ex_to_cq(cq),
        .tm_cap = cap,
    };

    return ibv_create_srq_ex(end->context, &attr);
}

/* The SRQ's CQ is `cq`. The end has another, which must stay empty. */
static void give_srq(struct end *end, struct ibv_tm_cap cap)
{
    struct ibv_cq_init_attr_ex attr = {.cqe = 1024,
                                       .wc_flags = IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_TM_INFO};

    end_open_device(end);
    require_feature(query_caps(end->context).flags & IBV_TM_CAP_RC, "tag matching");
    cq = ibv_create_cq_ex(end->context, &attr);
    keep_cq(ibv_cq_ex_to_cq(cq));
    end->init.srq = keep_srq(try_srq(end, cap));
    end->init.cap = (struct ibv_qp_cap){0};
}

static void connect_to_srq(void)
{
    start_pair();
    on (target)
        give_srq(target, (struct ibv_tm_cap){128, 1024});
    connect_pair();
}

static struct outcome next(void)
{
    wait_until(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) == 0);

    struct outcome outcome = {
        {cq->wr_id, cq->status, ibv_wc_read_opcode(cq), .byte_len = ibv_wc_read_byte_len(cq),
         .imm_data = ibv_wc_read_imm_data(cq), .wc_flags = ibv_wc_read_wc_flags(cq)}};

    ibv_wc_read_tm_info(cq, &outcome.info);
    ibv_end_poll(cq);
    return outcome;
}

#define expect_tagged(id, opcode, flags) TRACED(await_tagged(id, opcode, flags))

static struct outcome await_tagged(uint64_t id, enum ibv_wc_opcode opcode, unsigned flags)
{
    struct outcome outcome = next();

    check_equal(outcome.wc.status, IBV_WC_SUCCESS);
    check_equal(outcome.wc.wr_id, id);
    check_equal(outcome.wc.opcode, opcode);
    check_equal(outcome.wc.wc_flags, flags);
    return outcome;
}

static void expect_failure(uint64_t id, enum ibv_wc_status status)
{
    struct ibv_wc wc = next().wc;

    check_equal(wc.status, status);
    check_equal(wc.wr_id, id);
}

static int try_op(struct ibv_ops_wr *wr)
{
    struct ibv_ops_wr *bad = NULL;
    int error = ibv_post_srq_ops(target->init.srq, wr, &bad);

    check(!error || bad == wr);
    return error;
}

/* Adds a tag without a completion, whose receive has `offset` as its id. Gives its handle. */
static uint32_t add_tag(uint64_t tag, uint64_t mask, size_t offset, size_t length)
{
    struct ibv_sge sges[] = {sge_at(target, offset, length / 3),
                             sge_at(target, offset + length / 3, length - length / 3)};
    struct ibv_ops_wr wr = {.opcode = IBV_WR_TAG_ADD, .tm.add = {offset, sges, 2, tag, mask}};

    check_equal(try_op(&wr), 0);
    return wr.tm.handle;
}

/* Gives the completion of an operation that also reports how many unexpected messages were seen. */
static struct ibv_wc operate(enum ibv_ops_wr_opcode opcode, uint32_t handle, uint32_t seen)
{
    check_equal(try_op(&(struct ibv_ops_wr){
                    77, NULL, opcode, IBV_OPS_SIGNALED | IBV_OPS_TM_SYNC, {seen, handle}}),
                0);

    struct ibv_wc wc = next().wc;

    check_equal(wc.wr_id, 77);
    return wc;
}

/* The payload is a pattern whose seed is the tag. */
static void prepare_message(enum ibv_tmh_op opcode, uint64_t tag, size_t length)
{
    *(struct ibv_tmh *)initiator->buffer =
        (struct ibv_tmh){opcode, .app_ctx = htobe32(CONTEXT), .tag = htobe64(tag)};
    fill_pattern(initiator->buffer + HEADER, length, tag);
    prepare(initiator, IBV_WR_SEND, HEADER + length);
}

static void send_eagerly(uint64_t tag, size_t length)
{
    on (initiator) {
        prepare_message(IBV_TMH_EAGER, tag, length);
        complete(initiator, IBV_WC_SUCCESS);
    }
}

/* Offers `length` bytes from DATA on, in a message of `size` bytes. */
static void prepare_request(uint64_t tag, size_t length, size_t size)
{
    prepare_message(IBV_TMH_RNDV, tag, size - HEADER);
    ((struct request *)initiator->buffer)->memory =
        (struct ibv_rvh){htobe64((uintptr_t)initiator->buffer + DATA), htobe32(initiator->mr->rkey),
                         htobe32((uint32_t)length)};
}

static void an_eager_message_lands_without_its_header(void)
{
    static const size_t lengths[] = {0, 1, 1024 - HEADER, 1024 - HEADER + 1, 9000, MIB + 5};

    initiator->size = target->size = 2 * MIB;
    connect_to_srq();
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        note("%zu bytes", lengths[i]);
        on (target)
            add_tag(i, EXACTLY, 64, lengths[i]);
        send_eagerly(i, lengths[i]);
        on (target) {
            bool is_one_packet = lengths[i] + HEADER <= 1024;
            struct outcome first =
                expect_tagged(64, IBV_WC_TM_RECV, is_one_packet ? MATCHED : IBV_WC_TM_MATCH);
            struct outcome last =
                is_one_packet ? first : expect_tagged(64, IBV_WC_TM_RECV, IBV_WC_TM_DATA_VALID);

            check_equal(first.info.tag, i);
            check_equal(first.info.priv, CONTEXT);
            check_equal(last.wc.byte_len, lengths[i]);
            check_zeros(target->buffer, 64);
            check_pattern(target->buffer + 64, lengths[i], i);
            check_zeros(target->buffer + 64 + lengths[i], 64);
        }
    }
    on (target)
        expect_no_completion(target->cq);
    expect_silence();
}

static void the_oldest_tag_that_matches_is_taken(void)
{
    connect_to_srq();
    on (target) {
        add_tag(0x1235, EXACTLY, 0, 8);
        /* More masks than are hashed. */
        for (size_t i = 1; i <= 10; i++)
            add_tag(0x1234 | UINT64_C(1) << (20 + i), ~(UINT64_C(1) << (20 + i)), 8 * i, 8);
        add_tag(0, 0, 88, 8);
        add_tag(0x1234, EXACTLY, 96, 8);
    }
    for (size_t i = 1; i <= 13; i++) {
        send_eagerly(i < 13 ? 0x1234 : 0x1235, 8);
        on (target)
            expect_tagged(8 * (i % 13), IBV_WC_TM_RECV, MATCHED);
    }
}

static void other_messages_go_whole_to_plain_receives(void)
{
    static const struct {
        enum ibv_tmh_op sent;
        size_t size;
        enum ibv_wc_opcode completed;
    } rows[] = {
        {IBV_TMH_EAGER, 100, IBV_WC_TM_RECV},     {IBV_TMH_EAGER, 30000, IBV_WC_TM_RECV},
        {IBV_TMH_RNDV, REQUEST, IBV_WC_TM_RECV},  {IBV_TMH_NO_TAG, 100, IBV_WC_TM_NO_TAG},
        {IBV_TMH_FIN, REQUEST, IBV_WC_TM_NO_TAG}, {IBV_TMH_EAGER, HEADER - 1, IBV_WC_TM_NO_TAG},
        {IBV_TMH_EAGER, 0, IBV_WC_TM_NO_TAG},
    };

    connect_to_srq();
    on (target)
        add_tag(1, 1, DATA, 30000);
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        uint64_t tag = 2 * i + (rows[i].completed == IBV_WC_TM_NO_TAG);

        note("row %zu", i);
        on (target)
            post_receive(target, 0, 30000);
        on (initiator) {
            prepare_message(rows[i].sent, tag, 30000);
            perform(initiator, IBV_WR_SEND_WITH_IMM, rows[i].size);
        }
        on (target) {
            struct ibv_wc wc =
                expect_tagged(target->last_id, rows[i].completed, IBV_WC_WITH_IMM).wc;

            check_equal(wc.byte_len, rows[i].size);
            check_equal(be32toh(wc.imm_data), IMMEDIATE);
            check_equal(target->buffer[0], rows[i].sent);
            if (rows[i].size >= HEADER)
                check_pattern(target->buffer + HEADER, rows[i].size - HEADER, tag);
        }
    }
    on (target)
        check_equal(operate(IBV_WR_TAG_SYNC, 0, 3).wc_flags, 0);
}

static void a_new_tag_waits_until_every_unexpected_message_is_reported(void)
{
    uint64_t first = 0;

    connect_to_srq();
    on (target) {
        add_tag(1, EXACTLY, 0, 8);
        first = post_receive(target, 1000, 100);
        post_receive(target, 2000, 100);
    }
    send_eagerly(2, 8);
    on (target)
        add_tag(2, EXACTLY, 8, 8);
    send_eagerly(2, 8);
    send_eagerly(1, 8);
    on (target) {
        expect_tagged(first, IBV_WC_TM_RECV, 0);
        expect_tagged(first + 1, IBV_WC_TM_RECV, IBV_WC_TM_SYNC_REQ);
        expect_tagged(0, IBV_WC_TM_RECV, MATCHED);
        check_equal(operate(IBV_WR_TAG_SYNC, 0, 1).wc_flags, IBV_WC_TM_SYNC_REQ);

        struct ibv_wc wc = operate(IBV_WR_TAG_SYNC, 0, 2);

        check_equal(wc.opcode, IBV_WC_TM_SYNC);
        check_equal(wc.wc_flags, 0);
    }
    send_eagerly(2, 8);
    on (target)
        expect_tagged(8, IBV_WC_TM_RECV, MATCHED);
}

static void a_tag_can_be_deleted_until_it_has_matched(void)
{
    uint32_t spent = 0;

    connect_to_srq();
    on (target) {
        struct ibv_wc wc = operate(IBV_WR_TAG_DEL, add_tag(1, EXACTLY, 0, 8), 0);

        check_equal(wc.status, IBV_WC_SUCCESS);
        check_equal(wc.opcode, IBV_WC_TM_DEL);
        spent = add_tag(1, EXACTLY, 8, 8);
    }
    send_eagerly(1, 8);
    on (target) {
        expect_tagged(8, IBV_WC_TM_RECV, MATCHED);
        add_tag(1, EXACTLY, 16, 8);
        check_equal(operate(IBV_WR_TAG_DEL, spent, 0).status, IBV_WC_TM_ERR);
    }
    send_eagerly(1, 8);
    on (target)
        expect_tagged(16, IBV_WC_TM_RECV, MATCHED);
}

static void a_message_without_a_receive_waits_for_its_tag(void)
{
    connect_to_srq();
    on (initiator) {
        prepare_message(IBV_TMH_EAGER, 1, 8);
        post(initiator);
        expect_no_completion(initiator->cq);
    }
    on (target) {
        add_tag(1, EXACTLY, 0, 8);
        expect_tagged(0, IBV_WC_TM_RECV, MATCHED);
    }
    on (initiator)
        expect_completion(initiator->cq, IBV_WC_SUCCESS);
}

static void an_eager_message_that_is_too_long_fails_the_connection(void)
{
    connect_to_srq();
    on (target)
        add_tag(1, EXACTLY, 0, 7);
    on (initiator) {
        prepare_message(IBV_TMH_EAGER, 1, 8);
        complete(initiator, IBV_WC_REM_INV_REQ_ERR);
    }
    on (target) {
        expect_failure(0, IBV_WC_LOC_LEN_ERR);
        expect_explanation("too small", "8 bytes");
    }
}

static void an_unexpected_message_that_fails_is_not_counted(void)
{
    connect_to_srq();
    on (target)
        post_receive(target, 0, HEADER);
    on (initiator) {
        prepare_message(IBV_TMH_EAGER, 1, 8);
        complete(initiator, IBV_WC_REM_INV_REQ_ERR);
    }
    on (target) {
        expect_failure(target->last_id, IBV_WC_LOC_LEN_ERR);
        expect_state(target->qp, IBV_QPS_ERR);
        check_equal(operate(IBV_WR_TAG_SYNC, 0, 0).wc_flags, 0);
    }
}

static void a_rendezvous_is_read_and_answered(void)
{
    const size_t length = MIB + 1;

    initiator->size = target->size = 2 * MIB;
    connect_to_srq();
    on (target)
        add_tag(5, EXACTLY, 0, length + 1000);
    on (initiator) {
        uint64_t answer = post_receive(initiator, 1000, 100);

        fill_pattern(initiator->buffer + DATA, length, 9);
        prepare_request(5, length, query_caps(initiator->context).max_rndv_hdr_size);
        complete(initiator, IBV_WC_SUCCESS);

        struct ibv_wc wc = expect_completion(initiator->cq, IBV_WC_SUCCESS);

        check_equal(wc.wr_id, answer);
        check_equal(wc.byte_len, REQUEST);
        initiator->buffer[0] = IBV_TMH_FIN;
        check(!memcmp(initiator->buffer + 1000, initiator->buffer, REQUEST));
    }
    on (target) {
        check_equal(expect_tagged(0, IBV_WC_TM_RECV, IBV_WC_TM_MATCH).info.tag, 5);
        check_equal(expect_tagged(0, IBV_WC_TM_RECV, IBV_WC_TM_DATA_VALID).wc.byte_len, length);
        check_pattern(target->buffer, length, 9);
        check_zeros(target->buffer + length, 1000);
        expect_no_completion(target->cq);
    }
}

/* The answers find no receive at first, so most of the rendezvous have to wait their turn. */
static void start_many(size_t count)
{
    connect_to_srq();
    on (target) {
        for (size_t i = 0; i < count; i++)
            add_tag(i, EXACTLY, 100 * i, 100);
    }
    on (initiator) {
        fill_pattern(initiator->buffer + DATA, 100, 9);
        for (size_t i = 0; i < count; i++) {
            prepare_request(i, i, REQUEST);
            complete(initiator, IBV_WC_SUCCESS);
        }
    }
}

static void finish_many(size_t count)
{
    on (initiator) {
        for (size_t i = 0; i < count; i++) {
            post_receive(initiator, 1000, REQUEST);
            expect_completion(initiator->cq, IBV_WC_SUCCESS);
            check_equal(be64toh(((struct request *)(initiator->buffer + 1000))->tag.tag), i);
        }
    }
    on (target) {
        for (size_t done = 0; done < count;) {
            struct ibv_wc wc = next().wc;

            check_equal(wc.status, IBV_WC_SUCCESS);
            if (wc.wc_flags != IBV_WC_TM_DATA_VALID)
                continue;
            check_equal(wc.wr_id, 100 * done);
            check_pattern(target->buffer + wc.wr_id, done++, 9);
            memset(target->buffer + wc.wr_id, 0, 100);
        }
    }
}

static void any_number_of_rendezvous_can_be_under_way(void)
{
    start_many(100);
    finish_many(100);
}

static void the_checker_finds_no_fault_with_them(void)
{
    setenv("VERBATIM_CHECK", "1", 1);
    start_many(40);
    finish_many(40);
    check_equal(count_explanations("check:"), 0);
}

static void every_matched_buffer_comes_back_from_a_qp_that_fails(void)
{
    start_many(50);
    on (target) {
        bool is_back[50] = {0};

        move_qp(target->qp, IBV_QPS_ERR);
        move_qp(target->qp, IBV_QPS_RESET);
        for (size_t i = 0; i < 2 * 50; i++) {
            struct ibv_wc wc = next().wc;

            check(!is_back[wc.wr_id / 100]);
            is_back[wc.wr_id / 100] = wc.wc_flags != IBV_WC_TM_MATCH;
            if (wc.wr_id == 4900 && is_back[49])
                check_equal(wc.status, IBV_WC_WR_FLUSH_ERR);
        }
    }
}

static const struct handover {
    const char *name;
    size_t length;
    size_t size;
    size_t room;
    const char *says;
} handovers[] = {
    {"more data than room", 101, 40, 100, "101 bytes"},
    {"no room for the headers", 101, 40, 20, "room for 20"},
    {"a long request", 8, 65, 100, "max_rndv_hdr_size"},
    {"a request of many packets", 8, 20000, 15000, "max_rndv_hdr_size"},
    {"a short request", 8, 31, 100, "31 bytes"},
};

static void a_rendezvous_that_cannot_be_read_is_left_to_the_program(void)
{
    const struct handover *row = case_row();
    size_t stored = row->size < row->room ? row->size : row->room;

    connect_to_srq();
    on (target)
        add_tag(5, EXACTLY, 0, row->room);
    on (initiator) {
        prepare_request(5, row->length, row->size);
        complete(initiator, IBV_WC_SUCCESS);
    }
    on (target) {
        struct outcome outcome = next();

        check_equal(outcome.wc.status, IBV_WC_TM_RNDV_INCOMPLETE);
        check_equal(outcome.wc.byte_len, stored);
        check_equal(outcome.info.tag, 5);
        check_equal(target->buffer[0], IBV_TMH_RNDV);
        if (stored > REQUEST)
            check_pattern_from(target->buffer + REQUEST, stored - REQUEST, 5, REQUEST - HEADER);
        check_zeros(target->buffer + stored, 100);
        check_equal(qp_state(target->qp), IBV_QPS_RTS);
        expect_explanation("incomplete", row->says);
    }
}

static void a_read_that_fails_fails_the_buffer(void)
{
    connect_to_srq();
    on (target)
        add_tag(5, EXACTLY, 0, 64 * KIB);
    on (initiator) {
        prepare_request(5, 64 * KIB, REQUEST);
        post(initiator);
    }
    on (target) {
        expect_tagged(0, IBV_WC_TM_RECV, IBV_WC_TM_MATCH);
        expect_failure(0, IBV_WC_REM_ACCESS_ERR);
        expect_state(target->qp, IBV_QPS_ERR);
        expect_explanation(hex(target->qp->qp_num), "READ");
    }
}

static void faults_strike_the_read_too(void)
{
    connect_to_srq();
    on (target) {
        add_fault("read:nth=1:RETRY_EXC_ERR");
        add_tag(5, EXACTLY, 0, 8);
    }
    on (initiator) {
        prepare_request(5, 8, REQUEST);
        post(initiator);
    }
    on (target) {
        expect_tagged(0, IBV_WC_TM_RECV, IBV_WC_TM_MATCH);
        expect_failure(0, IBV_WC_RETRY_EXC_ERR);
    }
}

static void the_list_keeps_to_its_limits(void)
{
    struct ibv_ops_wr add = {.opcode = IBV_WR_TAG_ADD};
    struct ibv_ops_wr sync = {9, .opcode = IBV_WR_TAG_SYNC, .flags = IBV_OPS_SIGNALED};

    give_srq(target, (struct ibv_tm_cap){2, 3});

    struct ibv_tm_caps caps = query_caps(target->context);

    check_refused(try_srq(target, (struct ibv_tm_cap){caps.max_num_tags + 1, 1}), EINVAL);
    check_refused(try_srq(target, (struct ibv_tm_cap){1, caps.max_ops + 1}), EINVAL);
    keep_srq(try_srq(target, (struct ibv_tm_cap){caps.max_num_tags, caps.max_ops}));
    check_equal(try_op(&add), 0);
    check_equal(try_op(&add), 0);
    check_equal(try_op(&add), ENOMEM);
    expect_explanation("max_num_tags", "2");
    check_equal(try_op(&sync), 0);
    check_equal(try_op(&sync), ENOMEM);
    expect_explanation("max_ops", "3");
    expect_tagged(9, IBV_WC_TM_SYNC, 0);
    add.tm.add.num_sge = (int)caps.max_sge + 1;
    check_equal(try_op(&add), EINVAL);
    check_equal(try_op(&(struct ibv_ops_wr){.opcode = IBV_WR_TAG_DEL, .tm.handle = 9}), EINVAL);
    check_equal(try_op(&sync), 0);
}

static void a_completion_outlives_its_srq(void)
{
    give_srq(target, (struct ibv_tm_cap){1, 1});
    target->init.srq = try_srq(target, (struct ibv_tm_cap){1, 1});
    check_equal(try_op(&(struct ibv_ops_wr){9, NULL, IBV_WR_TAG_ADD, IBV_OPS_SIGNALED}), 0);
    check_equal(ibv_destroy_srq(target->init.srq), 0);
    expect_tagged(9, IBV_WC_TM_ADD, 0);
}

static void only_an_rc_qp_without_a_send_queue_can_use_it(void)
{
    struct ibv_srq_init_attr plain = {.attr = {.max_wr = 1, .max_sge = 1}};

    give_srq(target, (struct ibv_tm_cap){1, 1});
    target->init.qp_type = IBV_QPT_UD;
    check_refused(ibv_create_qp(target->pd, &target->init), EINVAL);
    target->init.qp_type = IBV_QPT_RC;
    target->init.cap.max_send_wr = 1;
    check_refused(ibv_create_qp(target->pd, &target->init), EINVAL);
    expect_explanation("max_send_wr");
    target->init.cap.max_send_wr = 0;
    connect_ends(initiator, target);
    prepare(target, IBV_WR_RDMA_WRITE, 8);
    check_equal(try_post(target), EINVAL);
    expect_explanation("send queue", "tag-matching SRQ");
    target->init.srq = keep_srq(ibv_create_srq(target->pd, &plain));
    check_equal(try_op(&(struct ibv_ops_wr){.opcode = IBV_WR_TAG_SYNC}), EINVAL);
}

static void a_connectx_does_not_offer_it(void)
{
    require_one_host("the personality is the hosts'");
    setenv("VERBATIM_DEVICE", "mlx5", 1);
    require_verbatim("it has personalities");
    end_open_device(target);
    cq = (struct ibv_cq_ex *)target->cq;
    check_equal(query_caps(target->context).max_num_tags, 0);
    check_refused(try_srq(target, (struct ibv_tm_cap){1, 1}), EOPNOTSUPP);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        PAIR_CASE(an_eager_message_lands_without_its_header),
        CASE(the_oldest_tag_that_matches_is_taken),
        PAIR_CASE(other_messages_go_whole_to_plain_receives),
        CASE(a_new_tag_waits_until_every_unexpected_message_is_reported),
        CASE(a_tag_can_be_deleted_until_it_has_matched),
        PAIR_CASE(a_message_without_a_receive_waits_for_its_tag),
        CASE(an_eager_message_that_is_too_long_fails_the_connection),
        CASE(an_unexpected_message_that_fails_is_not_counted),
        PAIR_CASE(a_rendezvous_is_read_and_answered),
        PAIR_CASE(any_number_of_rendezvous_can_be_under_way),
        CASE(the_checker_finds_no_fault_with_them),
        CASE(every_matched_buffer_comes_back_from_a_qp_that_fails),
        CASE_FOR_EACH(a_rendezvous_that_cannot_be_read_is_left_to_the_program, handovers),
        CASE(a_read_that_fails_fails_the_buffer),
        CASE(faults_strike_the_read_too),
        CASE(the_list_keeps_to_its_limits),
        CASE(a_completion_outlives_its_srq),
        CASE(only_an_rc_qp_without_a_send_queue_can_use_it),
        CASE(a_connectx_does_not_offer_it),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
