#include "loopback.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define DEPTH 16
#define QKEY 0x11111111
#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)

void give_up(const char *what)
{
    fprintf(stderr, "failed: %s\n", what);
    exit(EXIT_FAILURE);
}

static void open_end(const struct loopback *loop, struct end *end)
{
    end->cq = ibv_create_cq(loop->context, loop->cq_size, NULL, loop->channel, 0);
    end->buffer =
        mmap(NULL, BUFFER_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    must(end->cq && end->buffer != MAP_FAILED);
    end->mr = ibv_reg_mr(loop->pd, end->buffer, BUFFER_SIZE,
                         IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS | loop->access);
    end->qp = ibv_create_qp(loop->pd, &(struct ibv_qp_init_attr){.send_cq = end->cq,
                                                                 .recv_cq = end->cq,
                                                                 .cap = {DEPTH, DEPTH, 1, 1},
                                                                 .qp_type = loop->type});
    must(end->mr && end->qp);
}

static void connect_end(const struct loopback *loop, struct ibv_qp *qp, uint32_t peer,
                        struct ibv_ah_attr address)
{
    static const int connected[] = {
        [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        [IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
        [IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                        IBV_QP_MAX_QP_RD_ATOMIC,
    };
    static const int datagram[] = {
        [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
        [IBV_QPS_RTS] = IBV_QP_SQ_PSN,
    };
    struct ibv_qp_attr attr = {
        .port_num = 1,
        .qkey = QKEY,
        .qp_access_flags = REMOTE_ACCESS,
        .ah_attr = address,
        .path_mtu = IBV_MTU_1024,
        .dest_qp_num = peer,
        .max_rd_atomic = loop->max_rd_atomic ? loop->max_rd_atomic : 1,
        .max_dest_rd_atomic = 1,
        .min_rnr_timer = 12,
        .rnr_retry = 3,
        .timeout = 10,
        .retry_cnt = 3,
    };

    for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++) {
        int mask = (qp->qp_type == IBV_QPT_UD ? datagram : connected)[attr.qp_state];

        must(ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask) == 0);
    }
}

void loopback_open(struct loopback *loop)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_ah_attr address = {.is_global = 1, .port_num = 1, .grh.hop_limit = 1};
    struct ibv_port_attr port;

    must(devices && devices[0]);
    loop->type = loop->type ? loop->type : IBV_QPT_RC;
    loop->cq_size = loop->cq_size ? loop->cq_size : 2 * DEPTH;
    loop->context = ibv_open_device(devices[0]);
    ibv_free_device_list(devices);
    must(loop->context && ibv_query_port(loop->context, 1, &port) == 0 &&
         ibv_query_gid(loop->context, 1, 0, &address.grh.dgid) == 0);
    address.dlid = port.lid;
    must((loop->pd = ibv_alloc_pd(loop->context)));
    must((loop->channel = ibv_create_comp_channel(loop->context)));
    must((loop->ah = ibv_create_ah(loop->pd, &address)));
    open_end(loop, &loop->near);
    open_end(loop, &loop->far);
    connect_end(loop, loop->near.qp, loop->far.qp->qp_num, address);
    connect_end(loop, loop->far.qp, loop->near.qp->qp_num, address);
}

static void close_end(const struct end *end)
{
    must(ibv_destroy_qp(end->qp) == 0 && ibv_destroy_cq(end->cq) == 0);
    must(!end->mr || ibv_dereg_mr(end->mr) == 0);
    if (end->buffer)
        munmap(end->buffer, BUFFER_SIZE);
}

void loopback_close(struct loopback *loop)
{
    close_end(&loop->near);
    close_end(&loop->far);
    must(ibv_destroy_ah(loop->ah) == 0 && ibv_destroy_comp_channel(loop->channel) == 0);
    must(ibv_dealloc_pd(loop->pd) == 0 && ibv_close_device(loop->context) == 0);
}

struct request request_for(const struct loopback *loop, enum ibv_wr_opcode opcode, uint32_t length)
{
    struct request request = {
        .wr = {.wr_id = 7, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED},
        .sge = {(uintptr_t)loop->near.buffer, length, loop->near.mr->lkey},
    };

    if (loop->type == IBV_QPT_UD) {
        request.wr.wr.ud.ah = loop->ah;
        request.wr.wr.ud.remote_qpn = loop->far.qp->qp_num;
        request.wr.wr.ud.remote_qkey = QKEY;
    } else {
        request.wr.wr.rdma.remote_addr = (uintptr_t)loop->far.buffer;
        request.wr.wr.rdma.rkey = loop->far.mr->rkey;
    }
    return request;
}

int post_request(const struct loopback *loop, struct request request)
{
    struct ibv_send_wr *bad;

    request.wr.sg_list = &request.sge;
    return ibv_post_send(loop->near.qp, &request.wr, &bad);
}

int post_receive(const struct end *end, uint64_t wr_id, size_t offset, uint32_t length)
{
    struct ibv_sge sge = {(uintptr_t)end->buffer + offset, length, end->mr->lkey};
    struct ibv_recv_wr wr = {.wr_id = wr_id, .sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr *bad;

    return ibv_post_recv(end->qp, &wr, &bad);
}

enum ibv_wc_status await_completion(const struct end *end)
{
    struct ibv_wc wc;
    int count;

    while ((count = ibv_poll_cq(end->cq, 1, &wc)) == 0)
        ;
    must(count == 1);
    return wc.status;
}
