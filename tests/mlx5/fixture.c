#include "fixture.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int run_mlx5_cases(int argc, char **argv, const struct test_case *cases, size_t count)
{
    setenv("VERBATIM_DEVICE", "mlx5", 1);
    unsetenv("MLX5_CQE_SIZE");
    unsetenv("MLX5_SCATTER_TO_CQE");
    return run_cases(argc, argv, cases, count);
}

void use_roce(void)
{
    setenv("VERBATIM_DEVICE", "mlx5-roce", 1);
}

void explain_everything(void)
{
    setenv("VERBATIM_VERBOSE", "1", 1);
}

bool uses_lanes(void)
{
    const char *route = getenv("VERBATIM_ROUTE");

    return !route || strcmp(route, "message") != 0;
}

struct ibv_cq_ex *try_dv_cq(struct end *end, struct mlx5dv_cq_init_attr dv)
{
    if (!end->context)
        end->context = open_device();
    if (end->with_channel)
        end->channel = create_channel(end->context);

    struct ibv_cq_init_attr_ex attr = {.cqe = (uint32_t)end->cq_size, .channel = end->channel};

    return mlx5dv_create_cq(end->context, &attr, &dv);
}

void give_dv_cq(struct end *end, struct mlx5dv_cq_init_attr dv)
{
    end->cq = keep_cq(ibv_cq_ex_to_cq(try_dv_cq(end, dv)));
}

struct ibv_qp *try_dv_qp(struct end *end, struct mlx5dv_qp_init_attr dv)
{
    end_open_device(end);

    struct ibv_qp_init_attr_ex init = {
        .send_cq = end->init.send_cq,
        .recv_cq = end->init.recv_cq,
        .srq = end->init.srq,
        .cap = end->init.cap,
        .qp_type = end->init.qp_type,
        .comp_mask = IBV_QP_INIT_ATTR_PD | (end->send_ops ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
        .pd = end->pd,
        .send_ops_flags = end->send_ops,
    };

    return mlx5dv_create_qp(end->context, &init, &dv);
}

void give_dv_qp(struct end *end, uint32_t create_flags)
{
    struct mlx5dv_qp_init_attr dv = {MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS, create_flags};

    end->qp = keep_qp(try_dv_qp(end, dv));
}

struct mlx5dv_qp_init_attr dci_attr(uint8_t log_streams, uint8_t log_failures)
{
    return (struct mlx5dv_qp_init_attr){
        .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC |
                     (log_streams || log_failures ? MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS : 0),
        .dc_init_attr = {MLX5DV_DCTYPE_DCI, .dci_streams = {log_streams, log_failures}},
    };
}

struct mlx5dv_qp_init_attr dct_attr(void)
{
    return (struct mlx5dv_qp_init_attr){
        .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
        .dc_init_attr = {MLX5DV_DCTYPE_DCT, .dct_access_key = ACCESS_KEY},
    };
}

void create_dci(struct end *end, struct mlx5dv_qp_init_attr dv)
{
    end->init.qp_type = IBV_QPT_DRIVER;
    end->init.cap.max_inline_data = 64;
    end->send_ops |= RC_SEND_OPS;
    end->qp = keep_qp(try_dv_qp(end, dv));
    end_open(end);
}

void create_dct(struct end *end)
{
    struct ibv_srq_init_attr srq = {.attr = {.max_wr = 256, .max_sge = 1}};

    end_open_device(end);
    end->init.qp_type = IBV_QPT_DRIVER;
    if (!end->init.srq)
        end->init.srq = keep_srq(ibv_create_srq(end->pd, &srq));
    end->qp = keep_qp(try_dv_qp(end, dct_attr()));
    end_open(end);
    end->attr.ah_attr = address_of(end->context, &end->card);
}

int try_modify(struct end *end, enum ibv_qp_state state, int mask)
{
    end->attr.qp_state = state;
    return ibv_modify_qp(end->qp, &end->attr, IBV_QP_STATE | mask);
}

void raise_dci(struct end *end)
{
    end->attr.sq_psn = end->card.psn;
    check_equal(try_modify(end, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT), 0);
    check_equal(try_modify(end, IBV_QPS_RTR, IBV_QP_PATH_MTU), 0);
    check_equal(try_modify(end, IBV_QPS_RTS, required_mask(IBV_QPT_RC, IBV_QPS_RTS)), 0);
}

void raise_dct(struct end *end)
{
    check_equal(try_modify(end, IBV_QPS_INIT, required_mask(IBV_QPT_RC, IBV_QPS_INIT)), 0);
    check_equal(try_modify(end, IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER),
                0);
    end->card.qp_num = end->qp->qp_num;
}

void open_dci(struct end *end, struct mlx5dv_qp_init_attr dv)
{
    create_dci(end, dv);
    raise_dci(end);
}

void open_dct(struct end *end)
{
    create_dct(end);
    raise_dct(end);
}

void open_dc_pair(struct mlx5dv_qp_init_attr dv)
{
    start_pair();
    on (target)
        open_dct(target);
    on (initiator)
        open_dci(initiator, dv);
}

struct dc_address aim_at(struct end *end, const struct card *card)
{
    struct ibv_ah_attr attr = address_of(end->context, card);

    end->remote = *card;
    return (struct dc_address){keep_ah(ibv_create_ah(end->pd, &attr)), card->qp_num, ACCESS_KEY};
}

int try_post_to(struct end *end, struct dc_address to)
{
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(end->qp);

    ibv_wr_start(qp);
    build_request(qp, &end->wr);
    mlx5dv_wr_set_dc_addr_stream(mlx5dv_qp_ex_from_ibv_qp_ex(qp), to.ah, to.number, to.key,
                                 to.stream);
    return ibv_wr_complete(qp);
}

uint64_t post_to(struct end *end, struct dc_address to)
{
    check_equal(try_post_to(end, to), 0);
    return end->wr.wr_id;
}
