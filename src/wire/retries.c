#include "wire/retries.h"

#include <inttypes.h>

#include "adapter/counters.h"

/* Adapters have a shortest time-out too, and programs that ask for less lean on it. */
#define SHORTEST_TIMEOUT (500 * VB_MICROSECOND)

uint64_t vb_rnr_delay(uint32_t code)
{
    /* In tens of microseconds: 1, 2, 3, 4, 6, 8, 12 and so on, with 0 coming after 31. */
    uint32_t step = code % 32 ? code % 32 : 32;
    uint64_t tens = step == 1 ? 1 : (uint64_t)(2 + step % 2) << (step / 2 - 1);

    return tens * 10 * VB_MICROSECOND;
}

uint64_t vb_ack_timeout(const struct ibv_qp_attr *attr)
{
    return VB_MAX(UINT64_C(4096) << attr->timeout, SHORTEST_TIMEOUT);
}

void vb_retries_explain_stall(struct vb_requester *requester, const char *setting)
{
    const struct vb_wqe *oldest = vb_sq_oldest(&requester->sq);
    uint64_t now = vb_now();

    if (!requester->stuck_since)
        requester->stuck_since = now;
    if (now - requester->stuck_since < VB_SECOND ||
        requester->explained_stall == requester->stuck_since)
        return;
    requester->explained_stall = requester->stuck_since;
    vb_qpc_explain(requester->qpc,
                   "%s (wr_id %" PRIu64 ") has waited for a second, and with %s it waits for "
                   "ever: %s",
                   vb_opcode_name(oldest->opcode), oldest->wr_id, setting, requester->obstacle);
}

void vb_retries_time_out(struct vb_requester *requester)
{
    const struct vb_qpc *qpc = requester->qpc;

    if (qpc->attr.timeout) {
        requester->timeouts++;
        vb_count_error(qpc->port, VB_COUNT_TIMEOUTS);
        vb_requester_pause(requester, VB_PAUSED_FOR_RETRY, vb_ack_timeout(&qpc->attr));
    } else if (requester->loss[0]) {
        vb_requester_fail(requester, IBV_WC_RETRY_EXC_ERR, requester->obstacle);
    } else {
        vb_retries_explain_stall(requester, "timeout 0");
        vb_requester_pause(requester, VB_PAUSED_FOR_RETRY, VB_UNHURRIED);
    }
}

uint64_t vb_retries_patience(const struct vb_requester *requester)
{
    return requester->qpc->attr.timeout ? vb_ack_timeout(&requester->qpc->attr) : VB_UNHURRIED;
}

bool vb_retries_count(struct vb_requester *requester)
{
    const struct vb_qpc *qpc = requester->qpc;

    if (!qpc->attr.timeout) {
        vb_retries_explain_stall(requester, "timeout 0");
        return true;
    }
    vb_count_error(qpc->port, VB_COUNT_TIMEOUTS);
    if (++requester->timeouts <= qpc->attr.retry_cnt)
        return true;
    vb_requester_fail(requester, IBV_WC_RETRY_EXC_ERR, requester->obstacle);
    return false;
}

VB_COLD enum vb_step vb_retries_lose_try(struct vb_requester *requester, struct vb_wqe *wqe)
{
    struct vb_qpc *qpc = requester->qpc;

    if (requester->ops->is_reliable) {
        vb_retries_time_out(requester);
        return VB_WAIT;
    }
    vb_qpc_explain(qpc, "%s (wr_id %" PRIu64 ") was dropped: %s", vb_opcode_name(wqe->opcode),
                   wqe->wr_id, requester->obstacle);
    requester->psn = vb_psn_add(
        requester->psn,
        requester->ops->is_datagram ? 1 : vb_packets((uint32_t)wqe->length, qpc->attr.path_mtu));
    return vb_requester_succeed(requester);
}

void vb_retries_end_pause(struct vb_timer *timer)
{
    struct vb_requester *requester = vb_container_of(timer, struct vb_requester, timer);
    struct vb_qpc *qpc = requester->qpc;

    vb_lock(&qpc->lock);
    if (requester->pause == VB_PAUSED_FOR_RETRY && requester->timeouts > qpc->attr.retry_cnt)
        vb_requester_fail(requester, IBV_WC_RETRY_EXC_ERR, requester->obstacle);
    if (requester->pause != VB_HALTED)
        requester->pause = VB_NOT_PAUSED;
    vb_requester_advance(requester, true);
    vb_unlock(&qpc->lock);
}

void vb_retries_fail_without_receive(struct vb_requester *requester, uint32_t timer_code)
{
    vb_append(requester->obstacle, sizeof(requester->obstacle),
              " (rnr_retry is %u, and its min_rnr_timer %u)", requester->qpc->attr.rnr_retry,
              timer_code % 32);
    vb_requester_fail(requester, IBV_WC_RNR_RETRY_EXC_ERR, requester->obstacle);
}
