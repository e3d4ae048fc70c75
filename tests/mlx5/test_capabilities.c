/* What the mlx5 device says of itself, and what it refuses. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "fixture.h"

#define DC_READ_LIMITS (1 << 14)

static int close_device(void *context)
{
    return ibv_close_device(context);
}

static void it_is_a_connectx_5(void)
{
    struct ibv_context *plain = open_device();

    check(mlx5dv_is_supported(plain->device));
    check_refused(mlx5dv_open_device(plain->device, &(struct mlx5dv_context_attr){2}), EINVAL);

    struct ibv_context *direct =
        mlx5dv_open_device(plain->device, &(struct mlx5dv_context_attr){MLX5DV_CONTEXT_FLAGS_DEVX});

    check(direct);
    keep(direct, close_device);
    check_equal(query_device(direct).vendor_id, 0x02c9);
    check_equal(query_device(direct).vendor_part_id, 0x1017);
}

static void other_devices_ignore_the_variables_and_name_the_setting(void)
{
    setenv("VERBATIM_DEVICE", "ib", 1);
    setenv("MLX5_CQE_SIZE", "100", 1);

    struct end end = default_end();

    end_open(&end);
    check(!mlx5dv_is_supported(end.context->device));
    check(query_device(end.context).vendor_id != 0x02c9);
    check_refused(try_dv_cq(&end, (struct mlx5dv_cq_init_attr){0}), EOPNOTSUPP);
    expect_explanation("mlx5dv_create_cq", "--device mlx5");
}

static void only_what_works_is_reported(void)
{
    union {
        struct mlx5dv_context dv;
        uint64_t words[25]; /* as long as in rdma-core 65 */
    } answer = {.dv.comp_mask = UINT64_MAX};

    check_equal(mlx5dv_query_device(open_device(), &answer.dv), 0);
    check_equal(answer.dv.comp_mask, MLX5DV_CONTEXT_MASK_CQE_COMPRESION |
                                         MLX5DV_CONTEXT_MASK_DC_ODP_CAPS |
                                         MLX5DV_CONTEXT_MASK_DCI_STREAMS |
                                         MLX5DV_CONTEXT_MASK_WR_MEMCPY_LENGTH | DC_READ_LIMITS);
    check_equal(answer.dv.max_wr_memcpy_length, 64 * MIB);
    check_equal(answer.dv.flags,
                MLX5DV_CONTEXT_FLAGS_CQE_128B_COMP | MLX5DV_CONTEXT_FLAGS_CQE_128B_PAD);
    check_equal(answer.dv.cqe_comp_caps.max_num, 64);
    check_equal(answer.dv.cqe_comp_caps.supported_format, 7);
    check_equal(answer.dv.dci_streams_caps.max_log_num_concurent, 4);
    check_equal(answer.dv.dci_streams_caps.max_log_num_errored, 4);
    check_equal(answer.dv.dc_odp_caps, 0x3f & ~IBV_ODP_SUPPORT_RECV);
    check_equal(answer.words[19], 16);
    check_equal(answer.words[20], 16);
}

static void a_query_writes_no_further_than_it_was_asked(void)
{
    struct mlx5dv_context answer;
    size_t end = offsetof(struct mlx5dv_context, sw_parsing_caps);

    fill_pattern(&answer, sizeof(answer), 1);
    answer.comp_mask = MLX5DV_CONTEXT_MASK_CQE_COMPRESION;
    check_equal(mlx5dv_query_device(open_device(), &answer), 0);
    check_pattern_from((char *)&answer + end, sizeof(answer) - end, 1, end);
}

static uint64_t wall_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static void the_clock_converts_to_the_time_of_day(void)
{
    struct ibv_context *context = open_device();
    struct ibv_values_ex values = {IBV_VALUES_MASK_RAW_CLOCK};
    struct mlx5dv_clock_info clock;
    uint64_t before = wall_ns();

    check_equal(mlx5dv_get_clock_info(context, &clock), 0);
    check_equal(ibv_query_rt_values_ex(context, &values), 0);

    uint64_t converted = mlx5dv_ts_to_ns(&clock, (uint64_t)values.raw_clock.tv_nsec);

    check(before <= converted && converted <= wall_ns());
}

static void device_memory_is_that_of_the_verbs(void)
{
    struct ibv_context *context = open_device();
    struct ibv_alloc_dm_attr attr = {.length = 64};
    struct mlx5dv_alloc_dm_attr steering = {MLX5DV_DM_TYPE_STEERING_SW_ICM};
    struct ibv_dm *dm = mlx5dv_alloc_dm(context, &attr, &(struct mlx5dv_alloc_dm_attr){0});
    char text[8] = "";

    check(dm);
    check_equal(ibv_memcpy_to_dm(dm, 8, "adapter", sizeof(text)), 0);
    check_equal(ibv_memcpy_from_dm(text, dm, 8, sizeof(text)), 0);
    check(!strcmp(text, "adapter"));
    check_equal(ibv_free_dm(dm), 0);
    check_refused(mlx5dv_alloc_dm(context, &attr, &steering), EOPNOTSUPP);
}

#define SIZE MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE
#define FLAGS MLX5DV_CQ_INIT_ATTR_MASK_FLAGS
#define COMPRESSED MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE

static const struct bad_cq {
    const char *name;
    struct mlx5dv_cq_init_attr dv;
    const char *variable;
    const char *fact;
} bad_cqs[] = {
    {"size 100", {SIZE, .cqe_size = 100}, NULL, "cqe_size is 100"},
    {"size 0", {SIZE}, NULL, "cqe_size is 0"},
    {"variable 32", {0}, "32", "MLX5_CQE_SIZE"},
    {"variable 64x", {0}, "64x", "64x"},
    {"empty variable", {0}, "", "MLX5_CQE_SIZE"},
    {"padded 64", {SIZE | FLAGS, .flags = 1, .cqe_size = 64}, "128", "padding"},
    {"padded by default", {FLAGS, .flags = 1}, NULL, "padding"},
    {"two formats", {COMPRESSED, 3}, NULL, "exactly one"},
    {"no format", {COMPRESSED}, NULL, "exactly one"},
    {"unknown format", {COMPRESSED, 8}, NULL, "exactly one"},
    {"unknown flag", {FLAGS, .flags = 2}, NULL, "unknown bits"},
    {"unknown mask", {8}, NULL, "unknown bits"},
};

static void a_bad_cq_is_refused(void)
{
    const struct bad_cq *row = case_row();
    struct end end = default_end();

    if (row->variable)
        setenv("MLX5_CQE_SIZE", row->variable, 1);
    check_refused(try_dv_cq(&end, row->dv), EINVAL);
    expect_explanation(row->fact);
}

static void the_size_variable_is_read_at_each_creation(void)
{
    struct end end = default_end();

    end_open_device(&end);
    setenv("MLX5_CQE_SIZE", "100", 1);
    check_refused(ibv_create_cq(end.context, 1, NULL, NULL, 0), EINVAL);
    give_dv_cq(&end, (struct mlx5dv_cq_init_attr){SIZE, .cqe_size = 64});
    setenv("MLX5_CQE_SIZE", "128", 1);
    give_dv_cq(&end, (struct mlx5dv_cq_init_attr){FLAGS, .flags = 1});
}

#define CREATE_FLAGS MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS
#define DC MLX5DV_QP_INIT_ATTR_MASK_DC
#define STREAMS MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS
#define DCI MLX5DV_DCTYPE_DCI
#define DCT MLX5DV_DCTYPE_DCT

static const struct bad_qp {
    const char *name;
    enum ibv_qp_type type;
    struct mlx5dv_qp_init_attr dv;
    const char *fact; /* NULL for what is not supported, which programs try in order to fall back */
} bad_qps[] = {
    {"both scatter flags", IBV_QPT_RC, {CREATE_FLAGS, 0x18}, "both allow and disable"},
    {"unknown mask", IBV_QPT_RC, {0x100}, "unknown bits"},
    {"DC of type RC", IBV_QPT_RC, {DC, 0, {DCI}}, "IBV_QPT_DRIVER"},
    {"no such DC type", IBV_QPT_DRIVER, {DC, 0, {3}}, "dc_type 3"},
    {"DCT without an SRQ", IBV_QPT_DRIVER, {DC, 0, {DCT}}, "needs an SRQ"},
    {"DCT with streams", IBV_QPT_DRIVER, {DC | STREAMS, 0, {DCT}}, "only a DCI"},
    {"32 streams", IBV_QPT_DRIVER, {DC | STREAMS, 0, {DCI, .dci_streams = {5}}}, "concurent is 5"},
    {"32 errors", IBV_QPT_DRIVER, {DC | STREAMS, 0, {DCI, .dci_streams = {1, 5}}}, "errored is 5"},
    {"a driver's type but not DC", IBV_QPT_DRIVER, {0}},
    {"raw packets", IBV_QPT_RAW_PACKET, {0}},
    {"tunnels", IBV_QPT_RC, {CREATE_FLAGS, MLX5DV_QP_CREATE_TUNNEL_OFFLOADS}},
    {"unknown builders",
     IBV_QPT_RC,
     {MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS, .send_ops_flags = 0x100}},
};

static void a_bad_qp_is_refused(void)
{
    const struct bad_qp *row = case_row();
    struct end end = default_end();

    end.init.qp_type = row->type;
    check_refused(try_dv_qp(&end, row->dv), row->fact ? EINVAL : EOPNOTSUPP);
    if (row->fact)
        expect_explanation(row->fact);
    else
        expect_silence();
}

static void what_needs_the_hardware_is_not_supported(void)
{
    struct end end = default_end();

    end.send_ops = RC_SEND_OPS;
    end_open(&end);
    check_refused(mlx5dv_dr_domain_create(end.context, MLX5DV_DR_DOMAIN_TYPE_NIC_RX), EOPNOTSUPP);
    expect_explanation("mlx5dv_dr_domain_create", "a real mlx5 adapter");
    check_refused(mlx5dv_dek_create(end.context, &(struct mlx5dv_dek_init_attr){0}), EOPNOTSUPP);
    prepare(&end, IBV_WR_SEND, 8);
    check_equal(try_post_to(&end, (struct dc_address){0}), EINVAL);
    expect_explanation("DC address", "type RC");
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(it_is_a_connectx_5),
        CASE(other_devices_ignore_the_variables_and_name_the_setting),
        CASE(only_what_works_is_reported),
        CASE(a_query_writes_no_further_than_it_was_asked),
        CASE(the_clock_converts_to_the_time_of_day),
        CASE(device_memory_is_that_of_the_verbs),
        CASE_FOR_EACH(a_bad_cq_is_refused, bad_cqs),
        CASE(the_size_variable_is_read_at_each_creation),
        CASE_FOR_EACH(a_bad_qp_is_refused, bad_qps),
        CASE(what_needs_the_hardware_is_not_supported),
    };

    return run_mlx5_cases(argc, argv, cases, COUNT_OF(cases));
}
