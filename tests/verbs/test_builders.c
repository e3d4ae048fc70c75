/* The ibv_wr_* interface, and the two operations that only it offers. */
#include <stdlib.h>
#include <string.h>

#include "support/support.h"

/* rdma-core 39 lacks these, so they are given by value. */
#define WITH_ATOMIC_WRITE (1 << 12)
#define WC_ATOMIC_WRITE 9
#define WITH_FLUSH (1 << 11)
#define WC_FLUSH 8
#define ACCESS_FLUSH_GLOBAL (1 << 8)
#define ACCESS_FLUSH_PERSISTENT (1 << 9)
#define FLUSH_GLOBAL 1
#define FLUSH_PERSISTENT 2
#define FLUSH_RANGE 0
#define FLUSH_REGION 1

/* The members of struct ibv_qp_ex that follow wr_abort. */
struct later_builders {
    void (*atomic_write)(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, const void *value);
    void (*flush)(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, size_t length,
                  uint8_t type, uint8_t level);
};

static const struct later_builders *later_builders(const struct ibv_qp_ex *qp)
{
    return (const void *)((const char *)qp + offsetof(struct ibv_qp_ex, wr_abort) + sizeof(void *));
}

static void connect_extended(uint64_t more_ops)
{
    initiator->send_ops = RC_SEND_OPS | more_ops;
    initiator->init.cap.max_inline_data = 64;
    initiator->init.cap.max_send_sge = 2;
    connect_pair();
}

static struct ibv_qp_ex *start_batch(void)
{
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(initiator->qp);

    ibv_wr_start(qp);
    qp->wr_id = ++initiator->last_id;
    qp->wr_flags = IBV_SEND_SIGNALED;
    return qp;
}

static void every_operation_works(void)
{
    enum ibv_wr_opcode opcode = ((const struct operation *)case_row())->opcode;

    connect_extended(0);
    check_transfer(opcode, 8);
    if (is_atomic(opcode))
        return;
    check_transfer(opcode, 0);
    check_transfer(opcode, 20001, 1, 2);
    if (opcode != IBV_WR_RDMA_READ)
        check_transfer(opcode, 64, .flags = IBV_SEND_INLINE);
    /* The same QP takes ibv_post_send too. */
    initiator->send_ops = 0;
    check_transfer(opcode, 100);
}

static void lists_are_concatenated(void)
{
    connect_extended(0);
    for (unsigned flags = 0; flags <= IBV_SEND_INLINE; flags += IBV_SEND_INLINE) {
        on (initiator) {
            fill_pattern(initiator->buffer, 100, flags);
            prepare(initiator, IBV_WR_RDMA_WRITE, 13)->send_flags |= flags;
            initiator->sges[initiator->wr.num_sge++] = sge_at(initiator, 50, 40);
            complete(initiator, IBV_WC_SUCCESS);
        }
        on (target) {
            check_pattern(target->buffer, 13, flags);
            check_pattern_from(target->buffer + 13, 40, flags, 50);
            check_zeros(target->buffer + 53, 100);
        }
    }
}

static void batch_runs_in_order_with_inline_data_copied_at_once(void)
{
    connect_extended(0);
    on (initiator) {
        struct ibv_qp_ex *qp = start_batch();

        for (uint64_t i = 0; i < 20; i++) {
            fill_pattern(initiator->buffer, 64, i);
            prepare(initiator, IBV_WR_RDMA_WRITE, 64)->wr.rdma.remote_addr += 64 * i;
            initiator->wr.wr_id = i;
            initiator->wr.send_flags = IBV_SEND_INLINE | (i % 5 == 4 ? IBV_SEND_SIGNALED : 0);
            build_request(qp, &initiator->wr);
        }
        check_equal(ibv_wr_complete(qp), 0);
        for (uint64_t id = 4; id < 20; id += 5)
            expect_id(initiator->cq, IBV_WC_SUCCESS, id);
    }
    on (target) {
        for (uint64_t i = 0; i < 20; i++)
            check_pattern(target->buffer + 64 * i, 64, i);
    }
}

/* Each of these ends a batch in a way that must post none of it. */

static void abort_it(struct ibv_qp_ex *qp)
{
    ibv_wr_abort(qp);
}

static void add_inline_pieces(struct ibv_qp_ex *qp, size_t first, size_t second)
{
    struct ibv_data_buf pieces[] = {{initiator->buffer, first}, {initiator->buffer, second}};

    ibv_wr_rdma_write(qp, initiator->remote.rkey, initiator->remote.address);
    ibv_wr_set_inline_data_list(qp, COUNT_OF(pieces), pieces);
    check(ibv_wr_complete(qp) > 0);
}

static void add_too_much_inline(struct ibv_qp_ex *qp)
{
    add_inline_pieces(qp, initiator->init.cap.max_inline_data, 1);
}

static void add_inline_that_wraps(struct ibv_qp_ex *qp)
{
    require_verbatim("older providers crash");
    add_inline_pieces(qp, 16, SIZE_MAX - 7);
}

static void add_too_many_pieces(struct ibv_qp_ex *qp)
{
    prepare(initiator, IBV_WR_RDMA_WRITE, 8)->num_sge = (int)initiator->init.cap.max_send_sge + 1;
    build_request(qp, &initiator->wr);
    check(ibv_wr_complete(qp) > 0);
}

static void overfill_the_queue(struct ibv_qp_ex *qp)
{
    for (uint32_t i = 0; i < initiator->init.cap.max_send_wr; i++)
        build_request(qp, prepare(initiator, IBV_WR_RDMA_WRITE, 8));
    check(ibv_wr_complete(qp) > 0);
}

static const struct ending {
    const char *name;
    void (*end)(struct ibv_qp_ex *qp);
} endings[] = {
    {"ibv_wr_abort", abort_it},
    {"too much inline data", add_too_much_inline},
    {"inline lengths that wrap", add_inline_that_wraps},
    {"too many SGEs", add_too_many_pieces},
    {"a full queue", overfill_the_queue},
};

static void batch_is_all_or_nothing(void)
{
    connect_extended(0);
    on (initiator) {
        fill_pattern(initiator->buffer, 8, 1);
        /* A slot that leaked each time would fill the queue. */
        for (int i = 0; i < 200; i++) {
            struct ibv_qp_ex *qp = start_batch();

            build_request(qp, prepare(initiator, IBV_WR_RDMA_WRITE, 8));
            ((const struct ending *)case_row())->end(qp);
        }
        expect_no_completion(initiator->cq);
    }
    on (target)
        check_zeros(target->buffer, target->size);
    check_transfer(IBV_WR_SEND, 100);
}

static void operations_that_a_qp_cannot_do_are_refused(void)
{
    struct end end = default_end();

    end_open(&end);
    check(!ibv_qp_to_qp_ex(end.qp));

    struct ibv_qp_init_attr_ex init = {
        .send_cq = end.cq,
        .recv_cq = end.cq,
        .cap = end.init.cap,
        .qp_type = IBV_QPT_UD,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = end.pd,
        .send_ops_flags = IBV_QP_EX_WITH_RDMA_READ,
    };

    check(!ibv_create_qp_ex(end.context, &init));
    init.qp_type = IBV_QPT_RC;
    init.send_ops_flags = IBV_QP_EX_WITH_TSO;
    check(!ibv_create_qp_ex(end.context, &init));
}

static struct ibv_wc finish_batch(struct ibv_qp_ex *qp, enum ibv_wc_status status)
{
    check_equal(ibv_wr_complete(qp), 0);

    struct ibv_wc wc = expect_completion(initiator->cq, status);

    check_equal(wc.wr_id, initiator->last_id);
    return wc;
}

static struct ibv_wc write_atomically(uint64_t offset, enum ibv_wc_status status)
{
    struct ibv_qp_ex *qp = start_batch();
    uint8_t value[8];

    fill_pattern(value, sizeof(value), 1);
    later_builders(qp)->atomic_write(qp, initiator->remote.rkey, initiator->remote.address + offset,
                                     value);
    explicit_bzero(value, sizeof(value));
    return finish_batch(qp, status);
}

static void atomic_write_stores_eight_aligned_bytes(void)
{
    target->access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
    connect_extended(WITH_ATOMIC_WRITE);
    on (initiator) {
        check_equal(write_atomically(0, IBV_WC_SUCCESS).opcode, WC_ATOMIC_WRITE);
        write_atomically(12, IBV_WC_REM_INV_REQ_ERR);
    }
    reconnect_pair();
    on (initiator)
        write_atomically(target->size, IBV_WC_REM_ACCESS_ERR);
    on (target) {
        check_pattern(target->buffer, 8, 1);
        check_zeros(target->buffer + 8, target->size - 8);
    }
}

static const struct flush {
    const char *name;
    unsigned rights;
    uint8_t type;
    uint8_t level;
    size_t length;
    enum ibv_wc_status status;
} flushes[] = {
    {"a range", ACCESS_FLUSH_GLOBAL, FLUSH_GLOBAL, FLUSH_RANGE, 20000, IBV_WC_SUCCESS},
    {"the region", ACCESS_FLUSH_GLOBAL, FLUSH_GLOBAL, FLUSH_REGION, 0, IBV_WC_SUCCESS},
    {"too long", ACCESS_FLUSH_GLOBAL, FLUSH_GLOBAL, FLUSH_RANGE, MIB, IBV_WC_REM_ACCESS_ERR},
    {"no right", 0, FLUSH_GLOBAL, FLUSH_RANGE, 8, IBV_WC_REM_ACCESS_ERR},
    {"the wrong right", ACCESS_FLUSH_GLOBAL, FLUSH_PERSISTENT, FLUSH_RANGE, 8,
     IBV_WC_REM_ACCESS_ERR},
};

static void flush_follows_earlier_writes(void)
{
    const struct flush *flush = case_row();

    require_verbatim("older libraries have no slot for this builder");
    target->access |= flush->rights;
    target->attr.qp_access_flags |= ACCESS_FLUSH_GLOBAL | ACCESS_FLUSH_PERSISTENT;
    connect_extended(WITH_FLUSH);
    on (initiator) {
        fill_pattern(initiator->buffer, 20000, 1);
        prepare(initiator, IBV_WR_RDMA_WRITE, 20000)->send_flags = 0;
        post(initiator);

        struct ibv_qp_ex *qp = start_batch();

        later_builders(qp)->flush(qp, initiator->remote.rkey, initiator->remote.address,
                                  flush->length, flush->type, flush->level);

        struct ibv_wc wc = finish_batch(qp, flush->status);

        check(wc.status != IBV_WC_SUCCESS || (int)wc.opcode == WC_FLUSH);
    }
    on (target)
        check_pattern(target->buffer, 20000, 1);
}

static void flush_and_atomic_write_work_on_demand(void)
{
    const uint32_t odp_flush_and_atomic_write = 3 << 6;
    struct ibv_device_attr_ex attr;

    require_verbatim("older libraries have no slot for these builders");
    check_equal(ibv_query_device_ex(open_device(), NULL, &attr), 0);
    check_equal(attr.odp_caps.per_transport_caps.rc_odp_caps & odp_flush_and_atomic_write,
                odp_flush_and_atomic_write);
    check_equal(attr.odp_caps.per_transport_caps.uc_odp_caps & odp_flush_and_atomic_write, 0);
    target->access |= ACCESS_FLUSH_GLOBAL | IBV_ACCESS_ON_DEMAND;
    connect_extended(WITH_FLUSH | WITH_ATOMIC_WRITE);
    on (initiator) {
        write_atomically(0, IBV_WC_SUCCESS);

        struct ibv_qp_ex *qp = start_batch();

        later_builders(qp)->flush(qp, initiator->remote.rkey, initiator->remote.address, 8,
                                  FLUSH_GLOBAL, FLUSH_RANGE);
        finish_batch(qp, IBV_WC_SUCCESS);
    }
    on (target)
        check_pattern(target->buffer, 8, 1);
}

static const struct personality {
    const char *name;
    int error;
} personalities[] = {{"ib", EINVAL}, {"mlx5", 0}};

static void only_mlx5_allows_an_operation_that_was_not_named(void)
{
    const struct personality *personality = case_row();

    check_equal(setenv("VERBATIM_DEVICE", personality->name, true), 0);
    require_verbatim("others have no function in that slot");
    initiator->send_ops = IBV_QP_EX_WITH_SEND;
    connect_pair();
    on (initiator) {
        fill_pattern(initiator->buffer, 8, 1);
        prepare(initiator, IBV_WR_RDMA_WRITE, 8);
        check_equal(try_post(initiator), personality->error);
        if (personality->error)
            expect_explanation("send_ops_flags");
        else
            expect_completion(initiator->cq, IBV_WC_SUCCESS);
    }
    on (target) {
        if (!personality->error)
            check_pattern(target->buffer, 8, 1);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        PAIR_CASE_FOR_EACH(every_operation_works, rc_operations),
        CASE(lists_are_concatenated),
        CASE(flush_and_atomic_write_work_on_demand),
        CASE_FOR_EACH(only_mlx5_allows_an_operation_that_was_not_named, personalities),
        CASE(batch_runs_in_order_with_inline_data_copied_at_once),
        CASE_FOR_EACH(batch_is_all_or_nothing, endings),
        CASE(operations_that_a_qp_cannot_do_are_refused),
        PAIR_CASE(atomic_write_stores_eight_aligned_bytes),
        CASE_FOR_EACH(flush_follows_earlier_writes, flushes),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
