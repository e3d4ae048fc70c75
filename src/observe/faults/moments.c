/* Faults that strike at a moment: when a time has come, or just before a work request is posted. */
#include "adapter/first_port.h"
#include "adapter/traffic.h"
#include "cm/cm.h"
#include "observe/faults/faults.h"

/* Under the progress lock. */
struct moment {
    bool is_armed;
    bool holds_port_down;
    struct vb_timer start;
    struct vb_timer end; /* of an outage */
};

static struct {
    struct moment all[VB_FAULTS_MAX];
} moments;

static void raise_for_port(enum ibv_event_type type)
{
    vb_raise_everywhere(
        vb_port()->device,
        (struct ibv_async_event){.element.port_num = VB_PORT_NUMBER, .event_type = type});
}

static void end_outage(struct vb_timer *timer)
{
    struct moment *moment = vb_container_of(timer, struct moment, end);

    if (moment->holds_port_down && --vb_port()->outages == 0)
        raise_for_port(IBV_EVENT_PORT_ACTIVE);
    moment->holds_port_down = false;
}

static void begin_outage(struct moment *moment, uint64_t length)
{
    if (!moment->holds_port_down && vb_port()->outages++ == 0) {
        vb_traffic(vb_port())->outages++;
        raise_for_port(IBV_EVENT_PORT_ERR);
    }
    moment->holds_port_down = true;
    moment->end.expire = end_outage;
    if (length)
        vb_timer_start(&moment->end, length);
}

static bool is_alive(const struct vb_qp *qp)
{
    return qp->state != IBV_QPS_RESET && qp->state != IBV_QPS_ERR;
}

static bool break_qp(struct vb_qp *qp, const char *cause, bool raises)
{
    vb_lock(&qp->lock);

    bool was_alive = is_alive(qp);

    if (was_alive && raises)
        vb_qp_raise(qp, IBV_EVENT_QP_FATAL);
    if (was_alive)
        vb_qp_fail(qp, cause);
    vb_unlock(&qp->lock);
    return was_alive;
}

static bool break_cq(struct vb_cq *cq)
{
    if (!cq || atomic_exchange(&cq->overrun, true))
        return false;
    vb_qps_fail_with_cq(cq, VB_INJECTED " into its CQ");
    return true;
}

static bool break_srq(struct vb_srq *srq)
{
    if (!srq || srq->is_broken)
        return false;
    srq->is_broken = true;
    vb_raise(&srq->object,
             (struct ibv_async_event){.element.srq = &srq->ibv, .event_type = IBV_EVENT_SRQ_ERR});
    vb_list_each (node, vb_qps()) {
        if (vb_qp_in_list(node)->srq == srq)
            break_qp(vb_qp_in_list(node), VB_INJECTED " into its SRQ", true);
    }
    return true;
}

/* Those of one queue pair, or with NULL of all. Returns how many. */
static unsigned break_queues(enum vb_target target, const struct vb_qp *only)
{
    unsigned count = 0;

    vb_list_each (node, vb_qps()) {
        struct vb_qp *qp = vb_qp_in_list(node);

        if (only && qp != only)
            continue;
        if (target == VB_ON_QP)
            count += break_qp(qp, VB_INJECTED, true);
        else if (target == VB_ON_SRQ)
            count += break_srq(qp->srq);
        else
            count += break_cq(qp->send_cq) + (!only && break_cq(qp->receive_cq));
    }
    return count;
}

static void lose_device(void)
{
    if (atomic_exchange(&vb_port()->device->is_lost, true))
        return;
    vb_raise_everywhere(vb_port()->device,
                        (struct ibv_async_event){.event_type = IBV_EVENT_DEVICE_FATAL});
    vb_list_each (node, vb_qps())
        break_qp(vb_qp_in_list(node), "the device has had a fatal error", false);
}

/* Holds the progress lock. `qp` is the one that is being posted to, or NULL. */
static void strike(unsigned fault, const struct vb_spec *spec, const struct vb_qp *qp)
{
    static const char *const nouns[] = {
        [VB_ON_QP] = "QP", [VB_ON_CQ] = "CQ", [VB_ON_SRQ] = "SRQ", [VB_ON_CM_IDS] = "id"};
    const struct vb_result *result = &spec->result;
    bool is_removal =
        result->target == VB_ON_CM_IDS && result->code == RDMA_CM_EVENT_DEVICE_REMOVAL;

    if (result->target == VB_ON_PORT) {
        vb_fault_note_strike(fault, "the port");
        if (result->code == IBV_EVENT_PORT_ERR)
            begin_outage(&moments.all[fault], spec->when.lasting);
        else
            raise_for_port(result->code);
    } else if (result->target == VB_ON_DEVICE || is_removal) {
        vb_fault_note_strike(fault, "the device");
        lose_device();
        if (is_removal)
            vb_cm_disturb(result->code, &spec->when);
    } else {
        unsigned count = result->target == VB_ON_CM_IDS ? vb_cm_disturb(result->code, &spec->when)
                                                        : break_queues(result->target, qp);

        if (count)
            vb_fault_note_strike(fault, "%u %s%s", count, nouns[result->target], vb_plural(count));
    }
}

static void strike_on_time(struct vb_timer *timer)
{
    unsigned fault = (unsigned)(vb_container_of(timer, struct moment, start) - moments.all);
    struct vb_spec spec;

    if (vb_fault_spec(fault, &spec))
        strike(fault, &spec, NULL);
}

/* How often a program finds its queue full depends on timing, so those posts do not count. */
static bool has_room(struct vb_qp *qp)
{
    if (qp->object.epoch != vb_epoch)
        return false;
    vb_lock(&qp->lock);

    bool has_some = qp->sq.posted - qp->sq.polled < qp->sq.depth;

    vb_unlock(&qp->lock);
    return has_some;
}

void vb_moments_count(struct vb_qp *qp)
{
    for (uint64_t due = has_room(qp) ? vb_faults_count_request(0, VB_PORT_NUMBER) : 0; due;
         due &= due - 1) {
        unsigned fault = (unsigned)__builtin_ctzll(due);
        struct vb_spec spec;

        vb_progress_lock();
        if (vb_fault_spec(fault, &spec))
            strike(fault, &spec, qp);
        vb_progress_unlock();
    }
}

static void forget_moments(void)
{
    memset(&moments, 0, sizeof(moments));
}

static void arm(unsigned fault)
{
    struct moment *moment = &moments.all[fault];
    struct vb_spec spec;

    if (moment->is_armed || !vb_fault_spec(fault, &spec) || !vb_spec_is_timed(&spec))
        return;
    moment->is_armed = true;
    moment->start.expire = strike_on_time;
    if (spec.when.after)
        vb_timer_start(&moment->start, spec.when.after);
    else
        strike(fault, &spec, NULL);
}

int vb_moments_arm(void)
{
    int error = vb_faults_on_verbs ? vb_progress_start() : 0;

    if (error || !vb_faults_on_verbs)
        return error;
    vb_on_fork(forget_moments);
    vb_progress_lock();
    for (unsigned fault = 0; fault < VB_FAULTS_MAX; fault++)
        arm(fault);
    vb_progress_unlock();
    return 0;
}

/* Under one lock with the removal, so that the next fault in that place finds it unarmed. */
void vb_moments_remove(unsigned fault)
{
    struct moment *moment = &moments.all[fault];

    vb_progress_lock();
    vb_timer_cancel(&moment->start);
    vb_timer_cancel(&moment->end);
    end_outage(&moment->end);
    moment->is_armed = false;
    vb_fault_remove(fault);
    vb_progress_unlock();
}
