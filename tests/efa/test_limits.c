/* What the efa device says of itself, that it keeps to that, and what it lacks. */
#include <dlfcn.h>
#include <stdlib.h>

#include "fixture.h"

static struct efadv_device_attr query_efa(struct ibv_context *context)
{
    struct efadv_device_attr attr;

    check_equal(efadv_query_device(context, &attr, sizeof(attr)), 0);
    return attr;
}

static void it_is_an_amazon_adapter_without_lids(void)
{
    struct ibv_context *context = open_device();

    check_equal(query_device(context).vendor_id, 0x1d0f);
    check_equal(query_device(context).vendor_part_id, 0xefa0);
    check_equal(query_device(context).atomic_cap, IBV_ATOMIC_NONE);
    check_equal(query_device(context).max_srq, 0);
    check_equal(query_port(context).link_layer, IBV_LINK_LAYER_UNSPECIFIED);
    check_equal(query_port(context).gid_tbl_len, 1);
    check_equal(query_port(context).lid, 0);
}

static void other_devices_say_that_they_are_not(void)
{
    struct efadv_device_attr attr;

    setenv("VERBATIM_DEVICE", "roce", 1);
    check_equal(efadv_query_device(open_device(), &attr, sizeof(attr)), EOPNOTSUPP);
    expect_silence();

    struct end end = srd_end();

    check_refused(try_srd(&end, 0), EOPNOTSUPP);
    expect_explanation("efadv_create_qp_ex", "--device efa");
}

static void a_query_fills_only_the_callers_structure(void)
{
    struct ibv_context *context = open_device();
    const size_t old_size = offsetof(struct efadv_device_attr, device_caps);
    struct efadv_device_attr attrs[2];

    memset(attrs, 0xff, sizeof(attrs));
    check_equal(efadv_query_device(context, attrs, old_size), 0);
    check_equal(attrs[0].inline_buf_size, 32);
    check_equal(attrs[0].device_caps, UINT32_MAX);
    check_equal(efadv_query_device(context, attrs, sizeof(attrs)), 0);
    check_zeros(&attrs[1], sizeof(attrs[1]));
    check_equal(efadv_query_device(context, attrs, 8), EINVAL);
}

static void queues_can_be_as_large_as_it_says_and_no_larger(void)
{
    struct end end = srd_end();

    end_open_device(&end);

    struct efadv_device_attr efa = query_efa(end.context);
    const struct ibv_qp_cap most = {efa.max_sq_wr, efa.max_rq_wr / efa.max_rq_sge, efa.max_sq_sge,
                                    efa.max_rq_sge, efa.inline_buf_size};
    uint32_t *caps[] = {&end.init.cap.max_send_wr, &end.init.cap.max_recv_wr,
                        &end.init.cap.max_send_sge, &end.init.cap.max_recv_sge,
                        &end.init.cap.max_inline_data};

    for (size_t i = 0; i < COUNT_OF(caps); i++) {
        note("cap %zu", i);
        end.init.cap = most;
        ++*caps[i];
        check_refused(try_srd(&end, 0), EINVAL);
    }
    end.init.cap = most;
    keep_qp(try_srd(&end, 0));
}

/* The system's libefa may be too old to link these with. */
static void the_depth_queries_agree_with_creation(void)
{
    __typeof__(&efadv_get_max_sq_depth) sq_depth = dlsym(RTLD_DEFAULT, "efadv_get_max_sq_depth");
    __typeof__(&efadv_get_max_rq_depth) rq_depth = dlsym(RTLD_DEFAULT, "efadv_get_max_rq_depth");
    struct efadv_sq_depth_attr sq = {.flags = EFADV_SQ_DEPTH_ATTR_INLINE_WRITE};
    struct efadv_rq_depth_attr rq = {.max_recv_sge = 2};
    struct end end = srd_end();

    end_open_device(&end);
    end.init.cap.max_send_wr = (uint32_t)sq_depth(end.context, &sq, sizeof(sq)) + 1;
    end.init.cap.max_recv_wr = (uint32_t)rq_depth(end.context, &rq, sizeof(rq));
    end.init.cap.max_recv_sge = 2;
    check_refused(try_srd(&end, EFADV_QP_FLAGS_INLINE_WRITE), EINVAL);
    end.init.cap.max_send_wr--;
    keep_qp(try_srd(&end, EFADV_QP_FLAGS_INLINE_WRITE));
    rq.max_recv_sge = 4;
    check_equal(rq_depth(end.context, &rq, sizeof(rq)), -EINVAL);
}

static void there_are_max_qp_numbers_of_16_bits(void)
{
    struct end end = srd_end();

    end_open_device(&end);
    for (int i = 0; i < query_device(end.context).max_qp; i++)
        check(keep_qp(try_srd(&end, 0))->qp_num <= UINT16_MAX);
    check_refused(try_srd(&end, 0), ENOMEM);
}

static void what_the_adapter_lacks_is_refused(void)
{
    struct end end = srd_end();
    struct ibv_srq_init_attr srq = {.attr = {.max_wr = 1, .max_sge = 1}};

    create_srd(&end, 0);
    end.init.qp_type = IBV_QPT_RC;
    check_refused(ibv_create_qp(end.pd, &end.init), EOPNOTSUPP);
    check_refused(ibv_reg_mr(end.pd, end.buffer, 8, FULL_ACCESS), EOPNOTSUPP);
    check_refused(ibv_create_srq(end.pd, &srq), EOPNOTSUPP);
    expect_explanation("ibv_create_srq", "efa");
    check_refused(ibv_alloc_mw(end.pd, IBV_MW_TYPE_1), EOPNOTSUPP);
    check_equal(ibv_resize_cq(end.cq, 512), EOPNOTSUPP);
    end.init.qp_type = IBV_QPT_DRIVER;
    end.send_ops |= IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    check_refused(try_srd(&end, 0), EOPNOTSUPP);
}

static void refuse_post(struct end *end, const char *says)
{
    check_equal(try_post_srd(end), EINVAL);
    expect_explanation(hex(end->qp->qp_num), says);
}

static void only_plain_requests_can_be_posted(void)
{
    struct end end = srd_end();

    setenv("VERBATIM_VERBOSE", "1", 1);
    end.init.cap.max_send_sge = 2;
    end.init.cap.max_inline_data = 32;
    open_srd(&end, 0);
    aim_at(&end, &end.card);
    prepare(&end, IBV_WR_SEND, 8)->send_flags = 0;
    refuse_post(&end, "IBV_SEND_SIGNALED");
    prepare(&end, IBV_WR_SEND, 8)->send_flags |= IBV_SEND_FENCE;
    refuse_post(&end, "flag");
    prepare(&end, IBV_WR_RDMA_WRITE, 8)->send_flags |= IBV_SEND_INLINE;
    refuse_post(&end, "EFADV_QP_FLAGS_INLINE_WRITE");
    prepare(&end, IBV_WR_RDMA_READ, 8)->num_sge = 2;
    end.sges[1] = end.sges[0];
    refuse_post(&end, "max_sge_rd");
    prepare(&end, IBV_WR_RDMA_WRITE, 8);
    check_equal(try_post(&end), EINVAL);
    expect_explanation("no address handle");
    end.send_ops = 0;
    check_equal(try_post(&end), EINVAL);
    expect_explanation("ibv_wr_start");
    expect_no_completion(end.cq);
}

static void handles_for_one_gid_share_a_number(void)
{
    struct end end = srd_end();
    struct efadv_ah_attr attrs[3];

    setenv("VERBATIM_PORTS", "2", 1);
    open_srd(&end, 0);
    for (size_t i = 0; i < COUNT_OF(attrs); i++) {
        struct card card = end.card;

        check_equal(ibv_query_gid(end.context, i < 2 ? 1 : 2, 0, &card.gid), 0);
        aim_at(&end, &card);
        check_equal(efadv_query_ah(end.ah, &attrs[i], sizeof(attrs[i])), 0);
    }
    check_equal(attrs[0].ahn, attrs[1].ahn);
    check(attrs[0].ahn != attrs[2].ahn);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(it_is_an_amazon_adapter_without_lids),
        CASE(other_devices_say_that_they_are_not),
        CASE(a_query_fills_only_the_callers_structure),
        CASE(queues_can_be_as_large_as_it_says_and_no_larger),
        CASE(the_depth_queries_agree_with_creation),
        CASE(there_are_max_qp_numbers_of_16_bits),
        CASE(what_the_adapter_lacks_is_refused),
        CASE(only_plain_requests_can_be_posted),
        CASE(handles_for_one_gid_share_a_number),
    };

    return run_efa_cases(argc, argv, cases, COUNT_OF(cases));
}
