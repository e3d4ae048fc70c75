#include "wire/stalls.h"

#include <inttypes.h>

#include "link/link.h"
#include "wire/path.h"
#include "wire/requester.h"

#define LOOKS_A_SECOND 4

/* One timer serves them all, and runs only while some requester has lately used its wire. */
static struct {
    pthread_mutex_t mutex; /* taken under any other lock */
    struct vb_list requesters;
    struct vb_timer timer;
} watched;

static void forget_watched(void)
{
    vb_disown(watched);
}

/* Other waits, such as for a receive, have timers and explanations of their own. */
static bool waits_for_peer(const struct vb_requester *requester)
{
    enum ibv_qp_state state = requester->qpc->state;

    return requester->path &&
           (requester->pause == VB_NOT_PAUSED || vb_requester_is_busy(requester)) &&
           (state == IBV_QPS_RTS || state == IBV_QPS_SQD) && vb_requester_has_requests(requester);
}

/* Returns whether it had cause to. */
static bool explain(const struct vb_requester *requester)
{
    const struct vb_wqe *oldest = vb_sq_oldest(&requester->sq);
    enum vb_liveness liveness = vb_link_liveness(requester->path->link);

    /* A peer that runs is quiet too while it syncs a flush. */
    if (liveness == VB_NO_SIGN_OF_A_STOP ||
        (liveness == VB_MAY_BE_STOPPED && oldest->opcode == VB_WR_FLUSH))
        return false;
    vb_qpc_explain(requester->qpc,
                   "%s (wr_id %" PRIu64 ") has waited for a second, since %s %s: an adapter would "
                   "answer for it, but this device needs the process to run",
                   vb_opcode_name(oldest->opcode), oldest->wr_id, vb_path_peer(requester->path),
                   liveness == VB_IS_STOPPED ? "is stopped" : "is silent, and may be stopped");
    return true;
}

/* Counts looks and not time, since this process may have been stopped too. False ends the watch. */
static bool look_at(struct vb_requester *requester)
{
    struct vb_stall *stall = &requester->stall;

    if (!waits_for_peer(requester))
        return false;

    uint64_t pulse = vb_link_pulse(requester->path->link);

    if (pulse != stall->pulse || requester->sq.completed != stall->completed)
        stall->looks = 0;
    stall->pulse = pulse;
    stall->completed = requester->sq.completed;
    if (stall->looks < LOOKS_A_SECOND) {
        stall->looks++;
        return true;
    }
    /* Past the second it has been said, though more has been posted since. */
    if (stall->looks == LOOKS_A_SECOND)
        stall->looks = explain(requester) ? LOOKS_A_SECOND + 1 : 1;
    return stall->looks <= LOOKS_A_SECOND;
}

static void look_at_all(struct vb_timer *timer)
{
    pthread_mutex_lock(&watched.mutex);

    struct vb_list due = watched.requesters;

    watched.requesters = (struct vb_list){0};
    pthread_mutex_unlock(&watched.mutex);
    for (struct vb_node *node; (node = vb_list_take_first(&due));) {
        struct vb_requester *requester = vb_container_of(node, struct vb_requester, stall.node);

        vb_lock(&requester->qpc->lock);
        requester->stall.is_watched = false;
        if (look_at(requester))
            vb_stall_watch(requester);
        vb_unlock(&requester->qpc->lock);
    }
}

void vb_stall_watch(struct vb_requester *requester)
{
    vb_on_fork(forget_watched);
    requester->stall.is_watched = true;
    pthread_mutex_lock(&watched.mutex);
    if (!watched.timer.expire)
        watched.timer.expire = look_at_all;
    if (vb_list_is_empty(&watched.requesters))
        vb_timer_start(&watched.timer, VB_SECOND / LOOKS_A_SECOND);
    vb_list_append(&watched.requesters, &requester->stall.node);
    pthread_mutex_unlock(&watched.mutex);
}

void vb_stall_unwatch(struct vb_requester *requester)
{
    if (requester->stall.is_watched) {
        pthread_mutex_lock(&watched.mutex);
        vb_list_remove(&watched.requesters, &requester->stall.node);
        if (vb_list_is_empty(&watched.requesters))
            vb_timer_cancel(&watched.timer);
        pthread_mutex_unlock(&watched.mutex);
    }
    requester->stall = (struct vb_stall){0};
}
