#include "support/work.h"

#include <endian.h>
#include <inttypes.h>
#include <sched.h>

#include "support/builders.h"

bool is_atomic(enum ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

bool consumes_receive(enum ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM ||
           opcode == IBV_WR_SEND_WITH_INV || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

unsigned right_for(enum ibv_wr_opcode opcode)
{
    if (is_atomic(opcode))
        return IBV_ACCESS_REMOTE_ATOMIC;
    return opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
}

struct ibv_sge sge_at(const struct end *end, size_t offset, size_t length)
{
    return (struct ibv_sge){(uintptr_t)end->buffer + offset, (uint32_t)length, end->mr->lkey};
}

void redirect(struct end *end, uint64_t address, uint32_t rkey)
{
    if (is_atomic(end->wr.opcode)) {
        end->wr.wr.atomic.remote_addr = address;
        end->wr.wr.atomic.rkey = rkey;
    } else {
        end->wr.wr.rdma.remote_addr = address;
        end->wr.wr.rdma.rkey = rkey;
    }
}

struct ibv_send_wr *prepare(struct end *end, enum ibv_wr_opcode opcode, size_t length)
{
    end->sges[0] = sge_at(end, 0, length);
    end->wr = (struct ibv_send_wr){
        .wr_id = ++end->last_id,
        .sg_list = end->sges,
        .num_sge = length > 0,
        .opcode = opcode,
        .send_flags = IBV_SEND_SIGNALED,
        .imm_data = consumes_receive(opcode) ? htobe32(IMMEDIATE) : 0,
        .qp_type.xrc.remote_srqn = end->remote.srq_num,
    };
    if (end->init.qp_type == IBV_QPT_UD) {
        end->wr.wr.ud.ah = end->ah;
        end->wr.wr.ud.remote_qpn = end->remote.qp_num;
        end->wr.wr.ud.remote_qkey = QKEY;
    } else {
        redirect(end, end->remote.address, end->remote.rkey);
    }
    return &end->wr;
}

int try_post(struct end *end)
{
    if (end->send_ops)
        return post_by_builders(end->qp, &end->wr);

    struct ibv_send_wr *bad = NULL;
    int error = ibv_post_send(end->qp, &end->wr, &bad);

    check(!error || bad == &end->wr);
    return error;
}

int try_post_receive(struct end *end, struct ibv_sge *sges, int count)
{
    struct ibv_recv_wr wr = {.wr_id = ++end->last_id, .sg_list = sges, .num_sge = count};
    struct ibv_recv_wr *bad = NULL;
    int error = end->init.srq ? ibv_post_srq_recv(end->init.srq, &wr, &bad)
                              : ibv_post_recv(end->qp, &wr, &bad);

    check(!error || bad == &wr);
    return error;
}

uint64_t post(struct end *end)
{
    check_equal(try_post(end), 0);
    return end->wr.wr_id;
}

uint64_t post_send(struct end *end, enum ibv_wr_opcode opcode, size_t length)
{
    prepare(end, opcode, length);
    return post(end);
}

uint64_t post_receive(struct end *end, size_t offset, size_t length)
{
    struct ibv_sge sge = sge_at(end, offset, length);

    check_equal(try_post_receive(end, &sge, length > 0), 0);
    return end->last_id;
}

struct ibv_wc next_completion(struct ibv_cq *cq)
{
    struct ibv_wc wc;
    int count;

    for (uint64_t start = now_ms(); (count = ibv_poll_cq(cq, 1, &wc)) == 0;)
        keep_waiting(start, "a completion");
    check_equal(count, 1);
    return wc;
}

struct ibv_wc await_status(struct ibv_cq *cq, enum ibv_wc_status status)
{
    struct ibv_wc wc = next_completion(cq);

    if (wc.status != status)
        fail_case("wr_id %" PRIu64 " completed with \"%s\", not \"%s\"", wc.wr_id,
                  ibv_wc_status_str(wc.status), ibv_wc_status_str(status));
    return wc;
}

struct ibv_wc post_and_await(struct end *end, enum ibv_wc_status status)
{
    uint64_t id = post(end);
    struct ibv_wc wc = await_status(end->init.send_cq, status);

    check_equal(wc.wr_id, id);
    check_equal(wc.qp_num, end->qp->qp_num);
    return wc;
}

void watch_cq(struct ibv_cq *cq)
{
    struct ibv_wc wc = {0};

    for (uint64_t start = now_ms(), now = start; now - start <= WATCH_MS; sched_yield()) {
        now = now_ms();
        if (ibv_poll_cq(cq, 1, &wc) != 0)
            fail_case("wr_id %" PRIu64 " completed unexpectedly, with \"%s\"", wc.wr_id,
                      ibv_wc_status_str(wc.status));
    }
}

void await_cq_event(const struct end *end)
{
    struct ibv_cq *cq;
    void *cq_context;

    check(is_readable(end->channel->fd, PATIENCE_MS));
    check_equal(ibv_get_cq_event(end->channel, &cq, &cq_context), 0);
    check(cq == end->cq && cq_context == cq->cq_context);
    ibv_ack_cq_events(cq, 1);
}

struct ibv_async_event await_async_event(struct ibv_context *context, enum ibv_event_type type)
{
    struct ibv_async_event event;

    if (!is_readable(context->async_fd, PATIENCE_MS))
        fail_case("waited in vain for the event \"%s\"", ibv_event_type_str(type));
    check_equal(ibv_get_async_event(context, &event), 0);
    ibv_ack_async_event(&event);
    if (event.event_type != type)
        fail_case("the event is \"%s\", not \"%s\"", ibv_event_type_str(event.event_type),
                  ibv_event_type_str(type));
    return event;
}
