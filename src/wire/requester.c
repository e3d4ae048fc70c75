#include "wire/requester.h"

#include <errno.h>
#include <inttypes.h>

#include "adapter/counters.h"
#include "base/run/run.h"
#include "wire/path.h"

/* Under the progress lock. */
static struct {
    struct vb_list all;
    struct vb_list roaming;
} requesters;

static void forget_requesters(void)
{
    vb_disown(requesters);
}

const struct vb_list *vb_requesters(void)
{
    return &requesters.all;
}

const struct vb_list *vb_roaming_requesters(void)
{
    return &requesters.roaming;
}

void vb_requester_open(struct vb_requester *requester, const struct vb_wire *wire)
{
    vb_on_fork(forget_requesters);
    requester->wire = wire;
    requester->sequence = VB_AT_START;
    requester->loss[0] = '\0';
    vb_list_append(&requesters.all, &requester->node);
    if (requester->ops->roams)
        vb_list_append(&requesters.roaming, &requester->in_company);
    wire->open(requester);
}

void vb_requester_close(struct vb_requester *requester)
{
    vb_requester_stop(requester);
    vb_stall_unwatch(requester);
    vb_requester_set_path(requester, NULL);
    vb_list_remove(&requesters.all, &requester->node);
    vb_list_remove(&requesters.roaming, &requester->in_company);
    vb_sq_clear(&requester->sq);
    requester->wire = NULL;
    requester->psn = 0;
    requester->peer = (struct vb_destination){0};
}

void vb_requester_set_path(struct vb_requester *requester, struct vb_path *path)
{
    struct vb_path *old = requester->path;

    if (old == path)
        return;
    if (requester->waits_on)
        vb_path_stop_waiting(requester->waits_on, &requester->waiting);
    requester->waits_on = NULL;
    if (old && !requester->ops->roams)
        vb_list_remove(&old->requesters, &requester->in_company);
    if (path && !requester->ops->roams)
        vb_list_append(&path->requesters, &requester->in_company);
    requester->path = path;
    requester->ops->reroute(requester);
}

void vb_requester_describe_outage(struct vb_requester *requester)
{
    const struct vb_remote_host *host = requester->peer.route.host;

    vb_qpc_describe_outage(requester->qpc, requester->obstacle);
    if (requester->ops->has_one_peer && host && host != &vb_this_host)
        vb_append(requester->obstacle, sizeof(requester->obstacle), ", so %s is out of reach",
                  vb_host_text(&host->ends.remote));
}

bool vb_requester_find_path(struct vb_requester *requester)
{
    const struct vb_destination *peer = &requester->peer;
    struct vb_path *path;

    if (!peer->route.host) {
        vb_route_describe_dead_end(&peer->route, &peer->address, requester->obstacle);
        return false;
    }

    int error = vb_path_dial_qp(peer->route.host, peer->qp_number, &path, requester->obstacle);

    requester->found_nobody = error == ECONNREFUSED;
    if (!error) {
        vb_requester_set_path(requester, path);
        return true;
    }
    if (requester->loss[0])
        vb_because(requester->obstacle, "QP %#x is gone: %s", peer->qp_number, requester->loss);
    else
        vb_address_blame_loopback(&peer->address, requester->obstacle);
    return false;
}

static void tell_of_loss(const struct vb_list *company, const struct vb_path *path)
{
    vb_list_each (node, company) {
        struct vb_requester *requester = vb_container_of(node, struct vb_requester, in_company);

        vb_lock(&requester->qpc->lock);
        if (requester->path == path)
            requester->wire->lose_path(requester);
        vb_unlock(&requester->qpc->lock);
    }
}

void vb_requesters_lose(struct vb_path *path)
{
    tell_of_loss(&path->requesters, path);
    tell_of_loss(&requesters.roaming, path);
}

void vb_requester_pause(struct vb_requester *requester, enum vb_pause reason, uint64_t nanoseconds)
{
    requester->pause = reason;
    vb_timer_start(&requester->timer, nanoseconds);
}

void vb_requester_end_pause(struct vb_requester *requester)
{
    vb_timer_cancel(&requester->timer);
    requester->pause = VB_NOT_PAUSED;
}

void vb_requesters_reconsider(void)
{
    vb_list_each (node, &requesters.all) {
        struct vb_requester *requester = vb_container_of(node, struct vb_requester, node);

        vb_lock(&requester->qpc->lock);
        if (requester->pause == VB_PAUSED_ON_PURPOSE)
            vb_requester_end_pause(requester);
        if (requester->pause == VB_NOT_PAUSED && requester->sq.sent != requester->sq.posted)
            vb_requester_advance(requester, true);
        vb_unlock(&requester->qpc->lock);
    }
}

void vb_requester_stop(struct vb_requester *requester)
{
    if (requester->wire)
        requester->wire->go_back(requester);
    vb_requester_end_pause(requester);
    requester->course = VB_ON_COURSE;
    requester->qpc->attr.sq_draining = false;
}

enum vb_step vb_requester_succeed(struct vb_requester *requester)
{
    requester->sq.sent++;
    vb_note_traffic();
    requester->ops->complete(requester, IBV_WC_SUCCESS);
    return VB_GO_ON;
}

static void count_failure(const struct vb_port *port, enum ibv_wc_status status)
{
    vb_count_error(port, VB_COUNT_REQUEST_ERRORS);
    if (status == IBV_WC_WR_FLUSH_ERR)
        vb_count_error(port, VB_COUNT_REQUEST_FLUSHES);
    else if (status == IBV_WC_REM_ACCESS_ERR)
        vb_count_error(port, VB_COUNT_REQUEST_ACCESS_ERRORS);
    else if (status == IBV_WC_REM_INV_REQ_ERR)
        vb_count_error(port, VB_COUNT_INVALID_REQUESTS);
    else if (status == IBV_WC_RNR_RETRY_EXC_ERR)
        vb_count_error(port, VB_COUNT_RNR_FAILURES);
}

VB_COLD void vb_requester_fail(struct vb_requester *requester, enum ibv_wc_status status,
                               const char *why)
{
    /* One allowance each, so that a flood of one failure does not hide another. */
    static struct vb_allowance allowances[IBV_WC_GENERAL_ERR + 1];
    const struct vb_wqe *wqe = vb_sq_oldest(&requester->sq);
    struct vb_qpc *qpc = requester->qpc;
    char cause[VB_SENTENCE_MAX];

    if (requester->ops->judge)
        status = requester->ops->judge(requester, status);
    vb_because(cause, "%s (wr_id %" PRIu64 ") failed with %s", vb_opcode_name(wqe->opcode),
               wqe->wr_id, vb_status_phrase(status));
    /* This is how a program that has limited SRD's retries learns to back off. */
    if (status == IBV_WC_RNR_RETRY_EXC_ERR && requester->ops->transport == VB_SRD)
        vb_verbose("QP %#x: %s: %s", qpc->number, cause, why);
    else
        vb_explain_within(&allowances[status], "QP %#x: %s: %s", qpc->number, cause, why);
    vb_stats_say(qpc->stats->error, "%s: %s", cause, why);
    count_failure(qpc->port, status);
    vb_requester_stop(requester);
    requester->ops->complete(requester, status);
    requester->sq.sent = requester->sq.completed;
    requester->ops->fail_requester(requester, cause);
}

VB_COLD enum vb_step vb_requester_fail_in_turn(struct vb_requester *requester,
                                               enum ibv_wc_status status, const char *why)
{
    if (!vb_sq_has_in_flight(&requester->sq))
        vb_requester_fail(requester, status, why);
    return VB_WAIT;
}

void vb_requester_flush(struct vb_requester *requester)
{
    struct vb_send_queue *sq = &requester->sq;

    if (requester->wire && requester->wire->settle)
        requester->wire->settle(requester);
    vb_requester_stop(requester);
    while (sq->completed != sq->posted) {
        vb_qpc_explain_flush(requester->qpc, vb_sq_oldest(sq)->wr_id);
        count_failure(requester->qpc->port, IBV_WC_WR_FLUSH_ERR);
        vb_sq_complete(sq, vb_sq_oldest(sq), IBV_WC_WR_FLUSH_ERR);
    }
    sq->sent = sq->posted;
}
