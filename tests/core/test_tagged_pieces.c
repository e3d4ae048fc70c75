/* A stream may cut a tagged message anywhere, even in its header. These cases play the wire. */
#include <endian.h>

#include "execute/tagging.h"
#include "qp/qp.h"
#include "support/support.h"

#define HEADER sizeof(struct ibv_tmh)
#define SIZE 150
#define TAG 7

static uint8_t message[SIZE];

static void connect_to_srq(void)
{
    end_open_device(target);

    struct ibv_srq_init_attr_ex attr = {
        .attr = {.max_wr = 4, .max_sge = 1},
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ |
                     IBV_SRQ_INIT_ATTR_TM,
        .srq_type = IBV_SRQT_TM,
        .pd = target->pd,
        .cq = target->cq,
        .tm_cap = {1, VB_MAX_TAG_OPS},
    };

    target->init.srq = keep_srq(ibv_create_srq_ex(target->context, &attr));
    target->init.cap = (struct ibv_qp_cap){0};
    connect_ends(initiator, target);
}

static uint32_t read_message(void *offset, const struct vb_buffers *buffers)
{
    uint32_t length = 0;

    for (uint32_t i = 0; i < buffers->count; length += (uint32_t)buffers->items[i++].iov_len)
        memcpy(buffers->items[i].iov_base, message + *(uint32_t *)offset + length,
               buffers->items[i].iov_len);
    return length;
}

/* Gives how many bytes the executor took. */
static uint32_t offer(uint32_t offset, uint32_t length, bool has_come)
{
    struct vb_qp *qp = vb_qp_of(target->qp);
    struct vb_job job = {
        .executor = &qp->receiver.responder.executor,
        .opcode = IBV_WR_SEND,
        .piece = {SIZE, offset, length},
        .payload = {has_come ? message + offset : NULL, read_message, &offset},
        .is_last = offset + length == SIZE,
        .is_reliable = true,
    };

    vb_progress_lock();
    vb_lock(&qp->qpc.lock);

    enum vb_syndrome syndrome = vb_job_admit(&job) ?: vb_job_store(&job);

    vb_unlock(&qp->qpc.lock);
    vb_progress_unlock();
    check_equal(syndrome, VB_ACK);
    return job.piece.length;
}

/* Each piece but the last is first offered to be read in place. */
static void deliver(uint32_t step, uint32_t end)
{
    for (uint32_t offset = 0, length; offset < end; offset += length) {
        length = VB_MIN(step, end - offset);
        if (offset + length == SIZE || offer(offset, length, false) == 0)
            check_equal(offer(offset, length, true), length);
    }
}

static const struct kind {
    const char *name;
    enum ibv_tmh_op opcode;
    bool is_expected;
    size_t skipped;
    size_t stored;
    enum ibv_wc_status status;
} kinds[] = {
    {"eager", IBV_TMH_EAGER, true, HEADER, SIZE - HEADER},
    {"unexpected", IBV_TMH_EAGER, false, 0, SIZE},
    {"no tag", IBV_TMH_NO_TAG, false, 0, SIZE},
    {"handed over", IBV_TMH_RNDV, true, 0, 100, IBV_WC_TM_RNDV_INCOMPLETE},
};

static void post_buffer(const struct kind *row)
{
    struct ibv_sge sge = sge_at(target, 0, row->stored);
    struct ibv_ops_wr add = {.opcode = IBV_WR_TAG_ADD, .tm.add = {1, &sge, 1, TAG, UINT64_MAX}};
    struct ibv_ops_wr *bad;

    memset(target->buffer, 0, 2 * SIZE);
    if (row->is_expected)
        check_equal(ibv_post_srq_ops(target->init.srq, &add, &bad), 0);
    else
        post_receive(target, 0, row->stored);
}

static void a_message_is_whole_however_it_was_cut(void)
{
    const struct kind *row = case_row();

    connect_to_srq();
    fill_pattern(message, SIZE, 1);
    memcpy(message, &(struct ibv_tmh){row->opcode, .tag = htobe64(TAG)}, HEADER);
    for (uint32_t step = 1; step <= SIZE; step++) {
        note("pieces of %u bytes", step);
        post_buffer(row);
        /* A first try that breaks off, as when a link is lost. */
        deliver(step, SIZE - step);
        deliver(step, SIZE);

        struct ibv_wc wc = expect_completion(target->cq, row->status);

        if (wc.wc_flags == IBV_WC_TM_MATCH)
            wc = expect_completion(target->cq, row->status);
        check_equal(wc.byte_len, row->stored);
        check(!memcmp(target->buffer, message + row->skipped, row->stored));
        check_zeros(target->buffer + row->stored, SIZE);
    }
    check_equal(vb_srq_of(target->init.srq)->tags->unexpected,
                row->opcode == IBV_TMH_EAGER && !row->is_expected ? SIZE : 0);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_FOR_EACH(a_message_is_whole_however_it_was_cut, kinds),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
