/*
 * The race between an empty poll and ibv_req_notify_cq. A completion that comes in between raises
 * no event, so a program has to poll once more before it sleeps.
 */
#include <inttypes.h>

#include "base/system.h"
#include "observe/check/check.h"
#include "observe/check/waiting.h"

/* The longest that an arming waits for a completion to come first, as if it had lost the core. */
#define WINDOW (2 * VB_MILLISECOND)
#define NAP (50 * VB_MICROSECOND)
#define FIRST_LOOK (100 * VB_MILLISECOND)
/* A thread may poll for another that sleeps, and may be slow to get round to it. */
#define PATIENCE_WITH_OTHERS VB_SECOND

static void widen_window(const struct vb_cq *cq)
{
    struct timespec nap = vb_timespec(NAP);

    vb_progress_hand_over();
    for (uint64_t end = vb_now() + WINDOW; !vb_load_relaxed(&cq->count) && vb_now() < end;)
        syscall(SYS_nanosleep, &nap, NULL); /* which in libc is a cancellation point */
}

static bool is_program_asleep(const struct vb_cq *cq, pid_t armer, uint64_t waited)
{
    int fd = cq->ibv.channel->fd;

    return vb_thread_waits_for(armer, fd) ||
           (waited >= PATIENCE_WITH_OTHERS && !vb_thread_is_running(armer) && vb_any_waits_for(fd));
}

/* Any later completion would have ended the arming, so one that is due was there before it. */
static bool find_missed(struct vb_cq *cq, struct vb_last_arming *arming, struct ibv_wc *wc)
{
    vb_lock(&cq->lock);

    const struct vb_completion *due = vb_cq_find_due(cq);

    if (due)
        *wc = due->wc;
    *arming = cq->audit.last_arming;
    vb_unlock(&cq->lock);
    return due;
}

static void look(struct vb_timer *timer)
{
    struct vb_cq *cq = vb_container_of(timer, struct vb_cq, audit.watch);
    struct vb_last_arming arming;
    struct vb_last_arming still;
    struct ibv_wc wc;

    if (!find_missed(cq, &arming, &wc) || !arming.thread)
        return;

    uint64_t waited = vb_now() - arming.time;

    /* The program may have polled and gone to sleep since the first look at the CQ. */
    if (waited < FIRST_LOOK || !is_program_asleep(cq, arming.thread, waited) ||
        !find_missed(cq, &still, &wc) || still.time != arming.time)
        vb_timer_start(timer, VB_MAX(waited, FIRST_LOOK));
    else if (vb_finding_note(VB_RULE_MISSED_WAKEUP, arming.caller))
        vb_report_bug("the program is asleep on a CQ that held a completion (wr_id %" PRIu64
                      " of QP %#x) when it was armed, which raises no event: poll again after "
                      "ibv_req_notify_cq, which was called at %s",
                      wc.wr_id, wc.qp_num, vb_caller_text(arming.caller));
}

bool vb_check_arming(struct vb_cq *cq)
{
    struct vb_caller *caller = vb_caller();
    bool binds = vb_rule_binds(VB_RULE_MISSED_WAKEUP, caller);
    int saved_errno = errno;

    if (atomic_exchange(&cq->audit.was_found_empty, false) && binds &&
        vb_check_is_turn(caller ? &caller->visits : NULL))
        widen_window(cq);
    errno = saved_errno;
    vb_lock(&cq->lock);
    cq->audit.last_arming = (struct vb_last_arming){caller, binds ? gettid() : 0, vb_now()};
    if (!cq->audit.watch.expire)
        cq->audit.watch.expire = look;
    vb_timer_start(&cq->audit.watch, FIRST_LOOK);
    vb_unlock(&cq->lock);
    return binds;
}

void vb_check_forget_cq(struct vb_cq *cq)
{
    vb_progress_lock();
    vb_timer_cancel(&cq->audit.watch);
    vb_progress_unlock();
}
