/* Faults that strike at a moment: when a time has come, or just before a work request is posted. */
#include "adapter/hotplug.h"
#include "adapter/port_state.h"
#include "cm/cm.h"
#include "observe/faults/faults.h"

struct moment {
    bool is_armed;
    uint64_t ports_down;      /* a bit for each slot */
    uint32_t devices_removed; /* a bit for each index */
    struct vb_timer start;
    struct vb_timer end; /* of an outage or a removal */
};

/* Under the progress lock. */
static struct {
    struct moment all[VB_FAULTS_MAX];
    struct vb_timer review;
} moments;

/* What a fault is aimed at. */
struct aim {
    const struct vb_when *when;
    const struct vb_qp *qp; /* that is being posted to, or NULL */
};

static bool covers(const struct aim *aim, const struct vb_port *port)
{
    return vb_when_covers(aim->when, port->device->index, port->number);
}

/* The time of a fault on receives begins and ends by the clock. */
static void review_routes(struct vb_timer *unused)
{
    uint64_t changes_in;

    vb_faults_may_strike(VB_ON_RECEIVE, VB_NO_DEVICE, 0, &changes_in);
    moments.review.expire = review_routes;
    if (changes_in)
        vb_timer_start(&moments.review, changes_in);
    vb_qps_review_routes();
}

void vb_moments_review_soon(void)
{
    if (moments.review.expire)
        vb_timer_start(&moments.review, 0);
}

static void end_outage(struct vb_timer *timer)
{
    struct moment *moment = vb_container_of(timer, struct moment, end);
    uint64_t slots = moment->ports_down;
    uint32_t returning = moment->devices_removed;

    moment->ports_down = moment->devices_removed = 0;
    for (unsigned fault = 0; fault < VB_FAULTS_MAX; fault++)
        returning &= ~moments.all[fault].devices_removed;
    if (slots)
        vb_ports_release(slots);
    for (; returning; returning &= returning - 1)
        vb_device_restore(vb_device_at((uint32_t)__builtin_ctz(returning)));
}

static void begin_outage(struct moment *moment, uint64_t slots, uint64_t length)
{
    uint64_t more = slots & ~moment->ports_down;

    moment->ports_down |= slots;
    moment->end.expire = end_outage;
    if (length)
        vb_timer_start(&moment->end, length);
    vb_ports_hold_down(more);
}

static void strike_ports(unsigned fault, const struct vb_spec *spec, const struct aim *aim)
{
    const struct vb_port *port;
    uint64_t slots = 0;
    char which[VB_SENTENCE_MAX] = "the port";

    for (uint32_t slot = 0; (port = vb_port_at(slot)); slot++) {
        if (!covers(aim, port))
            continue;
        if (slots)
            vb_because(which, "%d ports", __builtin_popcountll(slots) + 1);
        else if (vb_port_count() > 1)
            vb_because(which, "port %u of %s", port->number, port->device->ibv.name);
        slots |= UINT64_C(1) << slot;
    }
    vb_fault_note_strike(fault, "%s", which);
    if (spec->result.code == IBV_EVENT_PORT_ERR)
        begin_outage(&moments.all[fault], slots, spec->when.lasting);
    else
        vb_ports_announce(slots, spec->result.code);
}

static bool break_cq(struct vb_cq *cq)
{
    if (!cq || !vb_cq_mark_overrun(cq))
        return false;
    vb_cq_break(cq, VB_INJECTED " into its CQ");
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
        if (vb_qp_in_list(node)->public.qp.srq == &srq->ibv)
            vb_qp_break(vb_qp_in_list(node), VB_INJECTED " into its SRQ", true);
    }
    return true;
}

/* Returns how many it broke. */
static unsigned break_queues(enum vb_target target, const struct aim *aim)
{
    unsigned count = 0;

    vb_list_each (node, vb_qps()) {
        struct vb_qp *qp = vb_qp_in_list(node);

        if ((aim->qp && qp != aim->qp) || !covers(aim, qp->qpc.port))
            continue;
        if (target == VB_ON_QP)
            count += vb_qp_break(qp, VB_INJECTED, true);
        else if (target == VB_ON_SRQ)
            count += break_srq(qp->receiver.responder.executor.srq);
        else
            count += break_cq(vb_qp_sq(qp)->cq) + (!aim->qp && break_cq(qp->lane.cq));
    }
    return count;
}

static void remove_device(struct moment *moment, struct vb_device *device, uint64_t length)
{
    moment->devices_removed |= UINT32_C(1) << device->index;
    moment->end.expire = end_outage;
    if (length)
        vb_timer_start(&moment->end, length);
    vb_device_remove(device);
}

static void strike_devices(unsigned fault, const struct vb_when *when, bool is_removal)
{
    struct vb_device *device;

    if (vb_device_count() == 1)
        vb_fault_note_strike(fault, "the device");
    else
        vb_fault_note_strike(fault, "%s",
                             when->device ? vb_device_at((uint32_t)when->device - 1)->ibv.name
                                          : "every device");
    for (uint32_t index = 0; (device = vb_device_at(index)); index++) {
        if (!vb_when_covers(when, index, (uint32_t)when->port))
            continue;
        if (is_removal)
            remove_device(&moments.all[fault], device, when->lasting);
        else
            vb_device_fail(device);
    }
}

/* Holds the progress lock. `qp` is the one that is being posted to, or NULL. */
static void strike(unsigned fault, const struct vb_spec *spec, const struct vb_qp *qp)
{
    static const char *const nouns[] = {
        [VB_ON_QP] = "QP", [VB_ON_CQ] = "CQ", [VB_ON_SRQ] = "SRQ", [VB_ON_CM_IDS] = "id"};
    const struct vb_result *result = &spec->result;
    const struct aim aim = {&spec->when, qp};
    bool is_removal = result->effect == VB_UNPLUG;

    if (result->target == VB_ON_PORT) {
        strike_ports(fault, spec, &aim);
    } else if (result->target == VB_ON_DEVICE || is_removal) {
        strike_devices(fault, &spec->when, is_removal);
    } else {
        unsigned count = result->target == VB_ON_CM_IDS ? vb_cm_disturb(result->code, &spec->when)
                                                        : break_queues(result->target, &aim);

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
static uint64_t count_request(struct vb_qp *qp)
{
    if (qp->object.epoch != vb_epoch)
        return 0;
    vb_lock(&qp->qpc.lock);

    const struct vb_send_queue *sq = vb_qp_sq(qp);
    const struct vb_port *port = qp->qpc.port;
    bool has_room = sq->posted - sq->polled < sq->capacity;

    vb_unlock(&qp->qpc.lock);
    return has_room ? vb_faults_count_request(port->device->index, port->number, &qp->qpc.draws)
                    : 0;
}

/* Holds the progress lock. */
static void strike_all(uint64_t due, struct vb_qp *qp)
{
    for (; due; due &= due - 1) {
        unsigned fault = (unsigned)__builtin_ctzll(due);
        struct vb_spec spec;

        if (vb_fault_spec(fault, &spec))
            strike(fault, &spec, qp);
    }
}

void vb_moments_count(struct vb_qp *qp)
{
    uint64_t due = count_request(qp);

    if (!due)
        return;
    vb_progress_lock();
    strike_all(due, qp);
    vb_progress_unlock();
}

void vb_moments_count_fetched(struct vb_qp *qp)
{
    if (vb_faults_count_requests)
        strike_all(count_request(qp), qp);
}

int vb_moments_post(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    for (; wr; wr = wr->next) {
        struct ibv_send_wr single;

        /* Old programs' requests end before the fields for windows. */
        memcpy(&single, wr,
               wr->opcode == IBV_WR_BIND_MW ? sizeof(single)
                                            : offsetof(struct ibv_send_wr, bind_mw));
        single.next = NULL;
        vb_moments_count(vb_qp_of(qp));

        int error = vb_post_send_observed(qp, &single, bad);

        if (error) {
            *bad = wr;
            return error;
        }
    }
    return 0;
}

static void forget_moments(void)
{
    memset(&moments, 0, sizeof(moments));
}

void vb_moments_review(void)
{
    vb_on_fork(forget_moments);
    review_routes(NULL);
}

void vb_moments_start(unsigned fault)
{
    struct moment *moment = &moments.all[fault];
    struct vb_spec spec;

    if (moment->is_armed || !vb_fault_spec(fault, &spec) || !vb_spec_is_timed(&spec))
        return;
    vb_on_fork(forget_moments);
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
    vb_progress_lock();
    for (unsigned fault = 0; fault < VB_FAULTS_MAX; fault++)
        vb_moments_start(fault);
    vb_moments_review();
    vb_progress_unlock();
    return 0;
}

void vb_moments_lift(unsigned fault)
{
    struct moment *moment = &moments.all[fault];

    vb_timer_cancel(&moment->start);
    vb_timer_cancel(&moment->end);
    moment->is_armed = false;
    vb_fault_remove(fault);
    end_outage(&moment->end);
}
