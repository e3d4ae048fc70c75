#include "fixture.h"

#include <stdlib.h>

#define SRD_SEND_OPS                                                                               \
    (RC_SEND_OPS & ~(IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD))

static void make_srd(struct end *end)
{
    end->init.qp_type = IBV_QPT_DRIVER;
    end->send_ops = SRD_SEND_OPS;
    end->access &= ~(unsigned)IBV_ACCESS_REMOTE_ATOMIC;
}

int run_efa_cases(int argc, char **argv, const struct test_case *cases, size_t count)
{
    setenv("VERBATIM_DEVICE", "efa", 1);
    make_srd(initiator);
    make_srd(target);
    return run_cases(argc, argv, cases, count);
}

struct end srd_end(void)
{
    struct end end = default_end();

    make_srd(&end);
    return end;
}

struct ibv_qp *try_srd(struct end *end, uint16_t flags)
{
    end_open_device(end);

    struct efadv_qp_init_attr efa = {.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD, .flags = flags};
    struct ibv_qp_init_attr_ex init = {
        .send_cq = end->init.send_cq,
        .recv_cq = end->init.recv_cq,
        .cap = end->init.cap,
        .qp_type = end->init.qp_type,
        .comp_mask = IBV_QP_INIT_ATTR_PD | (end->send_ops ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
        .pd = end->pd,
        .send_ops_flags = end->send_ops,
    };
    struct ibv_qp *qp = efadv_create_qp_ex(end->context, &init, &efa, sizeof(efa));

    if (qp)
        end->init.cap = init.cap;
    return qp;
}

void create_srd(struct end *end, uint16_t flags)
{
    end->qp = keep_qp(try_srd(end, flags));
    end_open(end);
}

void raise_qp(struct end *end)
{
    for (enum ibv_qp_state next = IBV_QPS_INIT; next <= IBV_QPS_RTS; next++) {
        bool has_retries = next == IBV_QPS_RTS && end->init.qp_type == IBV_QPT_DRIVER;
        int mask = required_mask(IBV_QPT_UD, next) | (has_retries ? IBV_QP_RNR_RETRY : 0);

        end->attr.qp_state = next;
        check_equal(ibv_modify_qp(end->qp, &end->attr, mask), 0);
    }
}

void open_srd(struct end *end, uint16_t flags)
{
    create_srd(end, flags);
    raise_qp(end);
}

void aim_at(struct end *end, const struct card *card)
{
    struct ibv_ah_attr attr = {.grh.dgid = card->gid, .is_global = 1, .port_num = PORT};

    end->remote = *card;
    end->ah = keep_ah(ibv_create_ah(end->pd, &attr));
}

void open_srd_pair(uint16_t flags)
{
    start_pair();
    on (target)
        open_srd(target, flags);
    on (initiator) {
        open_srd(initiator, flags);
        aim_at(initiator, &initiator->remote);
    }
    on (target)
        aim_at(target, &target->remote);
}

int try_post_srd(struct end *end)
{
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(end->qp);

    ibv_wr_start(qp);
    build_request(qp, &end->wr);
    ibv_wr_set_ud_addr(qp, end->ah, end->remote.qp_num, end->attr.qkey);
    return ibv_wr_complete(qp);
}

uint64_t post_srd(struct end *end)
{
    check_equal(try_post_srd(end), 0);
    return end->wr.wr_id;
}
