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
    expect_explanation(hex(initiator->card.qp_num), "WRITE", decimal(777), "remote access error",
                       hex(target->card.rkey), hex(target->card.address), decimal(target->size));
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

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(failure_names_the_request),
        CASE(flushes_do_not_repeat_the_cause),
        CASE(flush_at_the_target_names_the_first_error),
        CASE(repeated_faults_do_not_flood),
        CASE(quiet_means_silent),
        CASE(capability_probes_are_silent),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
