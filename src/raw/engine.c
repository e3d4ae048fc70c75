#include "raw/engine.h"

#include <infiniband/mlx5dv.h>

#include "base/users.h"
#include "link/progress.h"
#include "raw/cq.h"
#include "raw/qp.h"

/* It bounds the cost of a turn, however many queue pairs share a UAR. */
#define RECORDS_PER_TURN 32
/* A thread that has helped is counted on for this long, so that its doorbells do not fault. */
#define TRUST VB_MILLISECOND
/* What cannot wake the service thread is looked for at intervals that grow while it is idle. */
#define SHORTEST_INTERVAL (50 * VB_MICROSECOND)
#define LONGEST_INTERVAL (10 * VB_MILLISECOND)
#define IDLE_PER_INTERVAL 8

static struct engine {
    atomic_bool is_running;
    atomic_bool was_helped; /* since the service thread last rested */
    _Atomic uint32_t cqes;
    bool has_worked; /* since then, too */
    uint64_t helped_at;
    uint64_t worked_at;
    struct vb_list retried;
    struct vb_list refilled;
    struct vb_list starved;
    struct vb_lock starved_lock; /* the last that is taken */
    atomic_bool has_starved;
    struct vb_timer look;
} engine;

static VB_THREAD_LOCAL unsigned idle_turns;

static void forget_engine(void)
{
    vb_disown(engine);
}

/* A doorbell is the first 8 bytes of a WQE, so it names the queue pair that rang last. */
static void serve_named(const struct vb_uar *uar, uint64_t doorbell)
{
    struct vb_qp *qp = vb_qp_find((uint32_t)be64toh(doorbell) >> 8);

    if (qp && qp->raw && qp->raw->uar == uar)
        vb_raw_qp_fetch(qp->raw);
}

static bool is_rung(const struct vb_uar *uar)
{
    uint64_t rung = 0;

    for (size_t i = 0; i < VB_DOORBELL_COUNT; i++)
        rung |= vb_doorbell_peek(uar, VB_FIRST_DOORBELL + i * VB_DOORBELL_SIZE);
    return rung;
}

static VB_NOINLINE bool answer_sends(struct vb_uar *uar)
{
    for (size_t i = 0; i < VB_DOORBELL_COUNT; i++) {
        uint64_t doorbell = vb_doorbell_take(uar, VB_FIRST_DOORBELL + i * VB_DOORBELL_SIZE);

        if (doorbell && uar->qps.end > RECORDS_PER_TURN)
            serve_named(uar, doorbell);
        if (doorbell)
            uar->unread = uar->qps.end;
    }

    uint32_t count = VB_MIN(uar->unread, RECORDS_PER_TURN);

    uar->unread -= count;
    for (uint32_t i = 0; i < count; i++) {
        uar->cursor = uar->cursor + 1 < uar->qps.end ? uar->cursor + 1 : 0;

        struct vb_raw_qp *qp = vb_table_get(&uar->qps, uar->cursor);

        if (qp)
            vb_raw_qp_fetch(qp);
    }
    return count;
}

static bool serve_cqs(struct vb_uar *uar)
{
    bool has_armings = vb_doorbell_take(uar, MLX5_CQ_DOORBELL) || uar->has_armings;
    bool flowed = has_armings;

    uar->has_armings = false;
    vb_list_each (node, &uar->cqs) {
        struct vb_raw_cq *cq = vb_container_of(node, struct vb_raw_cq, in_uar);

        if (has_armings)
            vb_raw_cq_read_arming(cq);
        flowed |= vb_raw_cq_deliver(cq);
    }
    return flowed;
}

/* Those that stay empty put themselves back. */
static void feed_starved(void)
{
    vb_lock(&engine.starved_lock);
    for (struct vb_node *node; (node = vb_list_take_first(&engine.starved));)
        vb_engine_refill(vb_container_of(node, struct vb_raw_rq, starving), true);
    engine.has_starved = false;
    vb_unlock(&engine.starved_lock);
}

/* Refills come after doorbells and a turn after their cause, which keeps them off the latency. */
static bool take_turn(void)
{
    bool flowed = false;

    vb_list_each (node, &engine.retried)
        flowed |= vb_raw_qp_fetch(vb_container_of(node, struct vb_raw_qp, to_retry));
    vb_list_each (node, &vb_uars) {
        struct vb_uar *uar = vb_uar_in_list(node);

        if (uar->qps.end && (uar->unread || is_rung(uar)))
            flowed |= answer_sends(uar);
    }
    if (vb_unlikely(vb_load_relaxed(&engine.has_starved)))
        feed_starved();
    for (struct vb_node *node; (node = vb_list_take_first(&engine.refilled));)
        vb_raw_rq_refill(vb_container_of(node, struct vb_raw_rq, to_refill));
    vb_list_each (node, &vb_uars)
        flowed |= serve_cqs(vb_uar_in_list(node));
    engine.has_worked |= flowed;
    return flowed;
}

static void watch_cqs(void)
{
    vb_list_each (uar, &vb_uars) {
        vb_list_each (node, &vb_uar_in_list(uar)->cqs)
            vb_cq_watch(vb_container_of(node, struct vb_raw_cq, in_uar)->cq);
    }
}

/* Gives how soon the service thread must look again, or 0 if it will be woken. */
static uint64_t prepare_to_rest(uint64_t now)
{
    if (atomic_exchange(&engine.was_helped, false)) {
        engine.helped_at = now;
        return TRUST;
    }
    watch_cqs();
    if (now - engine.helped_at < TRUST)
        return TRUST;

    uint64_t idle = now - engine.worked_at;
    uint64_t back_off =
        VB_MIN(VB_MAX(idle / IDLE_PER_INTERVAL, SHORTEST_INTERVAL), LONGEST_INTERVAL);

    return vb_doorbells_listen() && !engine.has_starved ? 0 : back_off;
}

static void rest(void)
{
    uint64_t now = vb_now();

    if (engine.has_worked)
        engine.worked_at = now;
    engine.has_worked = false;

    uint64_t interval = prepare_to_rest(now);

    if (interval)
        vb_timer_start(&engine.look, interval);
    else
        vb_timer_cancel(&engine.look);
}

/* The service thread takes a turn after any timer, but a poller may have run this one. */
static void look(struct vb_timer *timer)
{
    vb_progress_wake_from_timer();
}

static int poll_by_verbs(struct vb_cq *cq, int room, struct ibv_wc *wcs, uint64_t *timestamp)
{
    vb_engine_help();
    return vb_raw_cq_poll(cq->raw, room, wcs, timestamp);
}

static void arm_by_verbs(struct vb_cq *cq, bool solicited_only)
{
    vb_raw_cq_arm(cq->raw, solicited_only);
    vb_engine_hand_over();
}

void vb_engine_prepare(void)
{
    static const struct vb_raw_ops ops = {
        .poll = poll_by_verbs,
        .arm = arm_by_verbs,
        .hand_over = vb_engine_hand_over,
        .qp_changing = vb_raw_qp_catch_up,
        .qp_changed = vb_raw_qp_follow_state,
        .qp_going = vb_raw_qp_close,
        .srq_going = vb_raw_srq_close,
        .cq_going = vb_raw_cq_close,
    };

    vb_on_fork(forget_engine);
    vb_raw_ops = &ops;
}

void vb_engine_review(void)
{
    static const struct vb_engine ops = {take_turn, rest};

    engine.is_running = !vb_list_is_empty(&vb_uars);
    engine.look.expire = look;
    engine.has_worked = true;
    vb_progress_set_engine(engine.is_running ? &ops : NULL);
    if (engine.is_running)
        vb_progress_wake();
    else
        vb_timer_cancel(&engine.look);
}

static void set_membership(struct vb_list *list, struct vb_node *node, bool is_member)
{
    if (!is_member)
        vb_list_remove(list, node);
    else if (!node->linked)
        vb_list_append(list, node);
}

void vb_engine_retry(struct vb_node *of_qp, bool is_wanted)
{
    set_membership(&engine.retried, of_qp, is_wanted);
}

void vb_engine_refill(struct vb_raw_rq *rq, bool is_wanted)
{
    set_membership(&engine.refilled, &rq->to_refill, is_wanted);
}

void vb_engine_watch(struct vb_raw_rq *rq, bool is_starving)
{
    vb_lock(&engine.starved_lock);
    set_membership(&engine.starved, &rq->starving, is_starving);
    engine.has_starved = !vb_list_is_empty(&engine.starved);
    vb_unlock(&engine.starved_lock);
}

void vb_engine_count(uint32_t cqes)
{
    vb_store_relaxed(&engine.cqes, vb_load_relaxed(&engine.cqes) + cqes);
}

unsigned vb_engine_help(void)
{
    if (!vb_load_acquire(&engine.is_running))
        return 0;
    if (!vb_load_relaxed(&engine.was_helped))
        vb_store_relaxed(&engine.was_helped, true);

    uint32_t before = vb_load_relaxed(&engine.cqes);

    vb_progress_poll(idle_turns++);

    uint32_t written = vb_load_relaxed(&engine.cqes) - before;

    if (written)
        idle_turns = 0;
    return written;
}

unsigned vb_engine_help_as_stranger(void)
{
    if (!vb_load_relaxed(&engine.is_running) || !vb_core_try_to_hold())
        return 0;

    unsigned written = vb_engine_help();

    vb_core_release();
    return written;
}

void vb_engine_hand_over(void)
{
    if (!vb_load_relaxed(&engine.is_running))
        return;
    vb_progress_lock();
    if (atomic_exchange(&engine.was_helped, false))
        engine.helped_at = vb_now();
    watch_cqs();
    /* There may be more than one turn takes. */
    if (take_turn())
        vb_progress_wake();
    vb_progress_unlock();
    vb_progress_hand_over();
}
