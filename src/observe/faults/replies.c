/*
 * Replies on a faulty link. Their requester keeps them until they are due.
 *
 * A responder never answers twice. So a reply that is lost is kept too, and each time that an
 * adapter would have sent the request again, it has another chance. Everything holds the progress
 * lock.
 */
#include <stdlib.h>

#include "base/random.h"
#include "observe/faults/faults.h"
#include "wire/directory.h"
#include "wire/frame/requester.h"

#define BUCKETS 256

struct held_reply {
    struct vb_node node;
    struct vb_passage passage;
    bool is_dated; /* its passage counts from when its request left */
    struct vb_frame frame;
    struct vb_arrival arrival;
    char payload[];
};

/* A requester that has replies held, or awaits one over a link that is down. It may be gone. */
struct waiter {
    struct vb_node node;
    uint32_t qp_number;
    uint32_t connection;
    struct vb_list held;
    struct vb_timer timer;
    uint64_t timeout_at; /* 0 unless a try is going unanswered */
    uint32_t draws;      /* since the last request was completed */
    uint32_t completed;
};

/* What is to become of the first reply. */
enum turn {
    DELIVER,
    DISCARD,
    LOOK_AGAIN,
    WAIT,
    FORGET_WAITER,
};

static struct {
    unsigned count;
    struct vb_list buckets[BUCKETS];
} waiters;

static void forget_waiters(void)
{
    vb_disown(waiters);
}

static struct vb_requester *find_requester(uint32_t qp_number, uint32_t connection)
{
    const struct vb_endpoint *endpoint = vb_directory_find(qp_number);
    struct vb_requester *requester = endpoint ? endpoint->requester : NULL;

    if (requester && requester->ops->find_requester)
        requester = requester->ops->find_requester(requester->qpc, connection);
    return requester && requester->wire == &vb_frame_wire && requester->ops->is_reliable ? requester
                                                                                         : NULL;
}

static bool faults_of(const struct vb_requester *requester, struct vb_link_faults *faults)
{
    return vb_link_faults_on(&requester->peer.route, &requester->peer.address, faults);
}

static struct held_reply *reply_at(struct vb_node *node)
{
    return node ? vb_container_of(node, struct held_reply, node) : NULL;
}

static bool acknowledges(const struct vb_frame *frame)
{
    return frame->kind >= VB_FRAME_ACK && frame->kind <= VB_FRAME_NAK;
}

/*
 * The way back counts from when the request left, and not from when this process came to read the
 * reply. So a completion is always due before any answer that the peer's program sends.
 */
static void date(const struct vb_send_queue *sq, struct held_reply *reply)
{
    uint64_t left = 0;

    for (uint32_t index = sq->completed; acknowledges(&reply->frame) && index != sq->sent;
         index++) {
        const struct vb_wqe *wqe = vb_sq_at(sq, index);
        bool is_named = wqe->psn == reply->frame.psn;

        if (!is_named || reply->frame.kind != VB_FRAME_ACK)
            left = wqe->passage.until;
        if (is_named)
            break;
    }
    if (left)
        reply->passage.since = VB_MIN(reply->passage.since, left);
    reply->is_dated = true;
}

static uint64_t draw_for(struct waiter *waiter, const struct vb_requester *requester)
{
    if (waiter->completed != requester->sq.completed)
        waiter->draws = 0;
    waiter->completed = requester->sq.completed;
    return ~vb_mix(vb_draw_for(requester->qpc->draws.place, waiter->completed), waiter->draws++);
}

/* Whether losing it costs nothing: nobody waits for it, or the next says as much. */
static bool is_dispensable(const struct vb_requester *requester, const struct held_reply *reply)
{
    const struct held_reply *next = reply_at(reply->node.next);

    return !vb_requester_is_busy(requester) || !acknowledges(&reply->frame) ||
           reply->frame.attempt != requester->attempt ||
           (reply->frame.kind == VB_FRAME_ACK && next && acknowledges(&next->frame));
}

static enum turn go_unanswered(struct waiter *waiter, struct vb_requester *requester,
                               const struct vb_link_faults *faults, uint64_t *until)
{
    struct held_reply *first = reply_at(waiter->held.first);

    if (!waiter->timeout_at)
        waiter->timeout_at = vb_now() + vb_retries_patience(requester);
    *until = waiter->timeout_at;
    if (vb_now() < waiter->timeout_at)
        return WAIT;
    waiter->timeout_at = 0;
    if (first)
        first->passage.is_lost = false;
    vb_because(requester->obstacle, "%s, since " VB_INJECTED,
               faults->out.down_since    ? "the link to its peer is down"
               : faults->back.down_since ? "the link from its peer is down"
                                         : "the link has lost its reply");
    if (!vb_retries_count(requester))
        vb_requester_advance(requester, true);
    return LOOK_AGAIN;
}

/* Holds the requester's lock too. */
static enum turn judge(struct waiter *waiter, struct vb_requester *requester, uint64_t *until)
{
    struct held_reply *first = reply_at(waiter->held.first);
    struct vb_link_faults faults;

    faults_of(requester, &faults);
    if (!first)
        return vb_requester_is_busy(requester) && vb_link_cut_since(&faults)
                   ? go_unanswered(waiter, requester, &faults, until)
                   : FORGET_WAITER;
    if (!first->is_dated)
        date(&requester->sq, first);
    if (!faults.back.down_since) {
        uint32_t bytes = first->frame.kind == VB_FRAME_RESPONSE ? first->arrival.length : 0;

        *until = vb_way_due(&faults.back, &first->passage, bytes);
        if (vb_now() < *until)
            return WAIT;
        first->passage.is_lost =
            faults.back.losses &&
            (first->passage.is_lost || vb_way_loses(&faults.back, draw_for(waiter, requester)));
        if (!first->passage.is_lost)
            return DELIVER;
    }
    return is_dispensable(requester, first) ? DISCARD
                                            : go_unanswered(waiter, requester, &faults, until);
}

static enum turn take_turn(struct waiter *waiter, uint64_t *until)
{
    struct vb_requester *requester = find_requester(waiter->qp_number, waiter->connection);

    if (!requester)
        return vb_list_is_empty(&waiter->held) ? FORGET_WAITER : DISCARD;
    vb_lock(&requester->qpc->lock);

    enum turn turn = judge(waiter, requester, until);

    vb_unlock(&requester->qpc->lock);
    return turn;
}

static void release(struct waiter *waiter, struct held_reply *reply, bool delivers)
{
    vb_list_remove(&waiter->held, &reply->node);
    if (delivers) {
        waiter->timeout_at = 0;
        vb_frames_take_reply(&reply->arrival);
    }
    free(reply);
}

static struct vb_list *bucket_of(uint32_t qp_number)
{
    return &waiters.buckets[vb_mix(0, qp_number) % BUCKETS];
}

/* It may free the waiter. */
static void advance(struct waiter *waiter)
{
    uint64_t until = 0;
    enum turn turn;

    while ((turn = take_turn(waiter, &until)) < WAIT) {
        if (turn != LOOK_AGAIN)
            release(waiter, reply_at(waiter->held.first), turn == DELIVER);
    }
    if (turn == WAIT) {
        vb_timer_start(&waiter->timer, until - VB_MIN(until, vb_now()));
        return;
    }
    vb_timer_cancel(&waiter->timer);
    vb_list_remove(bucket_of(waiter->qp_number), &waiter->node);
    waiters.count--;
    free(waiter);
}

static void advance_on_time(struct vb_timer *timer)
{
    advance(vb_container_of(timer, struct waiter, timer));
}

static struct waiter *find_waiter(uint32_t qp_number, uint32_t connection)
{
    vb_list_each (node, bucket_of(qp_number)) {
        struct waiter *waiter = vb_container_of(node, struct waiter, node);

        if (waiter->qp_number == qp_number && waiter->connection == connection)
            return waiter;
    }
    return NULL;
}

/* NULL without memory, and then the fault spares the requester. */
static struct waiter *waiter_for(const struct vb_requester *requester)
{
    struct waiter *waiter = find_waiter(requester->qpc->number, requester->connection);

    if (waiter || !(waiter = malloc(sizeof(*waiter))))
        return waiter;
    *waiter = (struct waiter){.qp_number = requester->qpc->number,
                              .connection = requester->connection,
                              .timer.expire = advance_on_time};
    vb_on_fork(forget_waiters);
    vb_list_append(bucket_of(waiter->qp_number), &waiter->node);
    waiters.count++;
    return waiter;
}

/* As faults_of(), and it takes the requester's lock itself. */
static bool look_up(const struct vb_requester *requester, struct vb_link_faults *faults)
{
    vb_lock(&requester->qpc->lock);

    bool has_faults = faults_of(requester, faults);

    vb_unlock(&requester->qpc->lock);
    return has_faults;
}

/* A reply must not overtake those that are held, so without memory it holds up its path. */
static bool hold(struct waiter *waiter, const struct vb_arrival *arrival)
{
    struct held_reply *reply = malloc(sizeof(*reply) + arrival->length);

    if (!reply)
        return vb_arrival_defer(arrival);
    *reply = (struct held_reply){
        .passage.since = vb_now(), .frame = *arrival->frame, .arrival = *arrival};
    reply->arrival.frame = &reply->frame;
    reply->arrival.payload = reply->payload;
    if (arrival->length)
        memcpy(reply->payload, arrival->payload, arrival->length);
    vb_list_append(&waiter->held, &reply->node);
    advance(waiter);
    return true;
}

bool vb_replies_intercept(const struct vb_arrival *arrival)
{
    const struct vb_frame *frame = arrival->frame;
    struct vb_link_faults faults;
    struct waiter *waiter;

    /* A completion that is due comes before the answer to its message. */
    if (frame->kind == VB_FRAME_REQUEST && waiters.count &&
        (waiter = find_waiter(frame->target, 0)))
        advance(waiter);
    if (!vb_links_have_faults || frame->kind < VB_FRAME_ACK || frame->kind > VB_FRAME_RESUME)
        return false;

    struct vb_requester *requester = find_requester(frame->target, frame->srq);

    if (!requester ||
        !(find_waiter(frame->target, requester->connection) || look_up(requester, &faults)))
        return false;
    if (arrival->is_part && !arrival->payload)
        return true;
    waiter = waiter_for(requester);
    return waiter && hold(waiter, arrival);
}

static void each_waiter(void (*visit)(struct waiter *waiter, const struct vb_path *path),
                        const struct vb_path *path)
{
    for (unsigned bucket = 0; waiters.count && bucket < BUCKETS; bucket++) {
        vb_list_each (node, &waiters.buckets[bucket])
            visit(vb_container_of(node, struct waiter, node), path);
    }
}

static bool is_cut_off(const struct waiter *waiter)
{
    struct vb_requester *requester = find_requester(waiter->qp_number, waiter->connection);
    struct vb_link_faults faults;

    return !requester || (look_up(requester, &faults) && faults.back.down_since);
}

static void release_from(struct waiter *waiter, const struct vb_path *path)
{
    bool delivers = !is_cut_off(waiter);

    vb_list_each (node, &waiter->held) {
        if (reply_at(node)->arrival.path == path)
            release(waiter, reply_at(node), delivers);
    }
    advance(waiter);
}

/* What a peer sent before it exited still counts. It comes early, since its path is going. */
void vb_replies_lose_path(const struct vb_path *path)
{
    each_waiter(release_from, path);
}

static void reconsider(struct waiter *waiter, const struct vb_path *unused)
{
    advance(waiter);
}

/* A peer that is stopped sends no reply to hold, and its requester must time out all the same. */
void vb_replies_review(void)
{
    vb_list_each (node, vb_requesters()) {
        struct vb_requester *requester = vb_container_of(node, struct vb_requester, node);
        struct vb_link_faults faults;

        if (vb_links_have_faults && look_up(requester, &faults) && vb_link_cut_since(&faults))
            waiter_for(requester);
    }
    each_waiter(reconsider, NULL);
}
