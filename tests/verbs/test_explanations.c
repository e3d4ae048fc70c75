/* How much the device says. What it says is checked beside each fault. */
#include <stdlib.h>

#include "support/support.h"

static void provoke_remote_error(void)
{
    on (initiator) {
        prepare(initiator, IBV_WR_RDMA_WRITE, 8)->wr.rdma.remote_addr--;
        complete(initiator, IBV_WC_REM_ACCESS_ERR);
    }
    on (target)
        expect_async_event(target->context, IBV_EVENT_QP_ACCESS_ERR);
}

static void provoke_refusal(struct end *end)
{
    check_refused(ibv_reg_mr(end->pd, end->buffer, 8, IBV_ACCESS_REMOTE_WRITE), EINVAL);
}

static void failure_names_the_request(void)
{
    require_verbatim("only it explains");
    initiator->last_id = 776;
    connect_pair();
    provoke_remote_error();
    expect_relayed_explanation(hex(initiator->card.qp_num), "WRITE", decimal(777),
                               "remote access error", hex(target->card.rkey),
                               hex(target->card.address), decimal(target->size));
}

static void flushes_do_not_repeat_the_cause(void)
{
    require_verbatim("only it explains");
    connect_pair();
    provoke_remote_error();
    on (initiator) {
        size_t before = count_explanations("");

        for (int i = 0; i < 50; i++) {
            prepare(initiator, IBV_WR_SEND, 8);
            complete(initiator, IBV_WC_WR_FLUSH_ERR);
        }
        check(count_explanations("") <= before + 1);
    }
}

/* The target did nothing wrong, and would otherwise see only flushes. */
static void flush_at_the_target_names_the_first_error(void)
{
    require_verbatim("only it explains");
    connect_pair();
    on (target)
        post_receive(target, 0, 8);
    provoke_remote_error();
    on (target) {
        expect_completion(target->cq, IBV_WC_WR_FLUSH_ERR);
        expect_explanation(hex(target->card.qp_num), hex(initiator->card.qp_num),
                           hex(target->card.rkey));
    }
}

static void repeated_faults_do_not_flood(void)
{
    require_verbatim("only it explains");
    connect_pair();
    for (int i = 0; i < 100; i++) {
        provoke_remote_error();
        reconnect_pair();
        on (initiator)
            provoke_refusal(initiator);
    }
    on (initiator) {
        check(count_explanations("LOCAL_WRITE") >= 1);
        check(count_explanations("") <= 25);
        /* Another kind of fault is still heard. */
        check_equal(ibv_destroy_cq(initiator->cq), EBUSY);
        expect_explanation("CQ|completion queue");
    }
}

static void quiet_means_silent(void)
{
    check_equal(setenv("VERBATIM_QUIET", "1", 1), 0);
    require_verbatim("only it explains");
    connect_pair();
    provoke_remote_error();
    on (initiator) {
        provoke_refusal(initiator);
        check_equal(ibv_dealloc_pd(initiator->pd), EBUSY);
        expect_silence();
    }
}

/* What libfabric, UCX and NCCL try in order to learn what a device can do. */
static void capability_probes_are_silent(void)
{
    struct end end = default_end();
    struct ibv_device_attr_ex attr;
    union ibv_gid gid;

    require_verbatim("only it explains");
    end_open_device(&end);
    check_equal(ibv_query_device_ex(end.context, NULL, &attr), 0);
    for (int i = 0; i < query_port(end.context).gid_tbl_len; i++)
        check_equal(ibv_query_gid(end.context, PORT, i, &gid), 0);
    check_refused(ibv_reg_dmabuf_mr(end.pd, 0, 0, 0, -1, 0), EBADF);
    end.init.cap.max_inline_data = 1 << 20;
    check(!ibv_create_qp(end.pd, &end.init));
    end.init.cap.max_inline_data = 0;
    end.init.qp_type = IBV_QPT_RAW_PACKET;
    check_refused(ibv_create_qp(end.pd, &end.init), EOPNOTSUPP);
    expect_silence();
}

static void flush_on_request(void)
{
    require_verbatim("only it explains");
    connect_ends(initiator, target);
    post_receive(target, 0, 8);
    move_qp(target->qp, IBV_QPS_ERR);
    post_send(target, IBV_WR_SEND, 8);
    expect_completion(target->cq, IBV_WC_WR_FLUSH_ERR);
    expect_completion(target->cq, IBV_WC_WR_FLUSH_ERR);
}

static void a_flush_that_was_asked_for_is_silent(void)
{
    flush_on_request();
    expect_silence();
    /* A later one that was not asked for is heard. */
    move_qp(target->qp, IBV_QPS_RESET);
    end_raise(target, IBV_QPS_RTS);
    post_receive(target, 0, 8);
    prepare(target, IBV_WR_SEND, 8)->sg_list->lkey ^= 0xff;
    complete(target, IBV_WC_LOC_PROT_ERR);
    expect_explanation("flushed", "local protection error");
}

static void verbose_explains_that_flush_too(void)
{
    check_equal(setenv("VERBATIM_VERBOSE", "1", 1), 0);
    flush_on_request();
    expect_explanation(hex(target->qp->qp_num), "flushed", "ibv_modify_qp");
}

static void a_gid_index_out_of_the_blue_is_explained(void)
{
    struct ibv_gid_entry entry;

    require_verbatim("only it explains");

    struct ibv_context *context = open_device();

    check_equal(ibv_query_gid(context, PORT, 16, &entry.gid), -1);
    expect_explanation("ibv_query_gid was refused", "GID index", decimal(16));
    check_equal(ibv_query_gid_ex(context, PORT, 99, &entry, 0), EINVAL);
    expect_explanation("ibv_query_gid_ex", "GID index", decimal(99));
    check_equal(ibv_query_gid(context, PORT, -1, &entry.gid), -1);
    expect_explanation("GID index is -1");
}

static void walking_past_the_last_gid_is_silent(void)
{
    struct ibv_gid_entry entry;
    uint32_t found = 0;

    require_verbatim("only it explains");

    struct ibv_context *context = open_device();

    for (uint32_t i = 0; i < 256; i++)
        found += ibv_query_gid_ex(context, PORT, i, &entry, 0) == 0;
    for (int i = 0; ibv_query_gid(context, PORT, i, &entry.gid) == 0; i++)
        continue;
    check(found >= 2 && found <= 16);
    expect_silence();
}

static void a_full_queue_of_signalled_requests_is_not_called_unsignalled(void)
{
    require_verbatim("only it explains");
    connect_ends(initiator, target);
    do
        prepare(initiator, IBV_WR_RDMA_WRITE, 8);
    while (try_post(initiator) == 0);
    expect_explanation("send queue is full", "polled");
    check_equal(count_explanations("never signalled"), 0);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(failure_names_the_request),
        CASE(flushes_do_not_repeat_the_cause),
        CASE(flush_at_the_target_names_the_first_error),
        CASE(repeated_faults_do_not_flood),
        CASE(quiet_means_silent),
        CASE(capability_probes_are_silent),
        CASE(a_flush_that_was_asked_for_is_silent),
        CASE(verbose_explains_that_flush_too),
        CASE(a_gid_index_out_of_the_blue_is_explained),
        CASE(walking_past_the_last_gid_is_silent),
        CASE(a_full_queue_of_signalled_requests_is_not_called_unsignalled),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
