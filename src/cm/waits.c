/*
 * Times the ids that wait for a peer, and sends their messages again as InfiniBand's connection
 * manager does. Thousands may wait at once and nearly all are answered in microseconds, so they
 * share one list and one slow timer.
 */
#include "base/clock.h"
#include "base/timer.h"
#include "cm/id.h"

#define TICK (100 * VB_MILLISECOND)
#define SHORTEST_TIMEWAIT 17
#define TIME_TO_LISTEN (500 * VB_MILLISECOND)

#define TIMED_STATES                                                                               \
    (VB_CM_IN(REQUEST_SENT) | VB_CM_IN(REPLY_SENT) | VB_CM_IN(DISCONNECT_SENT) | VB_CM_IN(TIMEWAIT))

static void tick(struct vb_timer *timer);

static struct waits {
    struct vb_list timed; /* oldest first */
    struct vb_list bereft;
    struct vb_timer timer;
    bool ticking;
} waits = {.timer.expire = tick};

static struct vb_cm_id *id_of(struct vb_node *node)
{
    return vb_container_of(node, struct vb_cm_id, wait.node);
}

static void keep_ticking(void)
{
    if (!waits.ticking && !(vb_list_is_empty(&waits.timed) && vb_list_is_empty(&waits.bereft))) {
        waits.ticking = true;
        vb_timer_start(&waits.timer, TICK);
    }
}

/* Linux takes 4.096 microseconds for 1/256 of a millisecond. */
static uint64_t duration(uint8_t exponent)
{
    return VB_MILLISECOND << VB_MAX(exponent - 8, 0);
}

static uint64_t interval_of(const struct vb_cm_id *id)
{
    if (id->state == VB_CM_BOUND)
        return TIME_TO_LISTEN;
    if (id->state == VB_CM_TIMEWAIT)
        return duration(VB_MAX(id->path.ack_timeout, SHORTEST_TIMEWAIT));
    if (id->is_passive || vb_cm_is_datagram(id))
        return duration(VB_CM_RESPONSE_TIME);
    return duration(VB_CM_RESPONSE_TIME) + 2 * duration(id->path.packet_lifetime);
}

static void start_waiting(struct vb_cm_id *id)
{
    id->wait.since = vb_now();
    id->wait.interval = interval_of(id);
    id->wait.due = id->wait.since + id->wait.interval;
    id->wait.resends_left = VB_CM_RESENDS;
    id->wait.explained = false;
    vb_list_append(&waits.timed, &id->wait.node);
    keep_ticking();
}

/* The values of the kernel's enum rdma_cm_state, which no header exports. */
static uint8_t kernel_state(enum vb_cm_state state)
{
    static const uint8_t unpaired[] = {
        [VB_CM_IDLE] = 0,  [VB_CM_ADDRESS_RESOLVED] = 2, [VB_CM_ROUTE_RESOLVED] = 4,
        [VB_CM_BOUND] = 7, [VB_CM_LISTENING] = 8,
    };
    const uint8_t connect = 5;
    const uint8_t disconnect = 6;

    if (state < VB_COUNT(unpaired))
        return unpaired[state];
    return state < VB_CM_DISCONNECT_RECEIVED ? connect : disconnect;
}

/* As in the kernel, an id belongs to the device of its address, and a wildcard listener to all. */
static void show(struct vb_cm_id *id)
{
    const struct vb_port *port = id->path.port;

    id->listing.device = port ? (uint8_t)port->device->index : VB_EVERY_DEVICE;

    struct vb_resource *record = port || id->state == VB_CM_LISTENING
                                     ? vb_resource_list(&id->listing, VB_RESOURCE_CM_ID)
                                     : vb_resource_of(&id->listing);

    if (!record)
        return;
    record->type = id->qp_type;
    record->state = kernel_state(id->state);
    record->port = port ? port->number : 0;
    record->cm.local = id->local;
    record->cm.remote = id->remote;
    record->cm.space = id->space;
    record->cm.qp_number = id->terms.qp_number;
}

void vb_cm_set_state(struct vb_cm_id *id, enum vb_cm_state state)
{
    vb_list_remove(&waits.timed, &id->wait.node);
    if (!id->peer.remote)
        vb_list_remove(&waits.bereft, &id->wait.bereft);
    id->state = state;
    show(id);
    if (TIMED_STATES & 1U << state)
        start_waiting(id);
}

void vb_cm_await_listening(struct vb_cm_id *id)
{
    if (!id->wait.node.linked)
        start_waiting(id);
}

/*
 * perftest's server closes its listener after one connection, and opens it again just as its client
 * connects. It counts on the time that resolving a route takes on hardware.
 */
bool vb_cm_expects_listener(struct vb_cm_id *id)
{
    if (vb_now() - id->wait.since >= TIME_TO_LISTEN ||
        !vb_cm_is_connected_with(id->space, &id->remote))
        return false;
    vb_cm_peer_detach(id);
    /* It is sent again at the next tick, which is not one of its retries. */
    id->wait.due = 0;
    id->wait.resends_left++;
    return true;
}

void vb_cm_wait_longer(struct vb_cm_id *id)
{
    uint64_t longer = duration(VB_CM_SERVICE_TIME) + duration(id->path.ack_timeout);

    if (id->wait.interval < longer) {
        id->wait.interval = longer;
        id->wait.due = vb_now() + longer;
    }
}

void vb_cm_withhold_loss(struct vb_cm_id *id)
{
    vb_list_append(&waits.bereft, &id->wait.bereft);
    keep_ticking();
}

/* The calls of the peer that would end the wait. */
static const char *awaited(const struct vb_cm_id *id)
{
    if (id->state == VB_CM_REQUEST_SENT)
        return "rdma_accept or rdma_reject";
    if (id->state == VB_CM_REPLY_SENT)
        return "rdma_get_cm_event (or, with a queue pair of its own, rdma_establish)";
    return "rdma_disconnect or rdma_destroy_id";
}

static void explain_wait(const struct vb_cm_id *id, const char *what, uint64_t waited)
{
    char why[VB_SENTENCE_MAX];

    if (vb_cm_is_cut_off(id))
        vb_because(why, "its port is down");
    else if (!id->peer.remote)
        vb_because(why, "that has not been reached");
    else
        vb_because(why, "%s has not called %s, or its port is down",
                   vb_cm_remote_name(id->peer.remote), awaited(id));
    vb_explain("the id at %s %s %u seconds for its peer %s: %s", vb_cm_address_text(&id->local),
               what, (unsigned)(waited / VB_SECOND), vb_cm_address_text(&id->remote), why);
}

static void resend(struct vb_cm_id *id, uint64_t now)
{
    if (id->wait.due && !id->wait.explained) {
        id->wait.explained = true;
        explain_wait(id, "has waited", now - id->wait.since);
    }
    id->wait.resends_left--;
    id->wait.due = now + id->wait.interval;
    if (id->state == VB_CM_DISCONNECT_SENT)
        vb_cm_send(id, VB_CM_DISCONNECT, NULL);
    else if (id->peer.remote)
        vb_cm_send_offer(id);
    else
        vb_cm_send_request(id); /* if that fails, it counts as lost */
}

static void expire(struct vb_cm_id *id, uint64_t now)
{
    if (id->state == VB_CM_BOUND) {
        vb_list_remove(&waits.timed, &id->wait.node);
        vb_cm_turn_away_held(id, VB_CM_ONLY_BOUND);
    } else if (id->state == VB_CM_TIMEWAIT) {
        vb_cm_time_out(id);
    } else if (id->wait.resends_left > 0) {
        resend(id, now);
    } else {
        explain_wait(id, "has timed out, after waiting", now - id->wait.since);
        vb_cm_time_out(id);
    }
}

static void tick(struct vb_timer *timer)
{
    uint64_t now = vb_now();

    vb_list_each (node, &waits.bereft) {
        struct vb_cm_id *id = vb_container_of(node, struct vb_cm_id, wait.bereft);

        if (!vb_cm_is_cut_off(id)) {
            vb_list_remove(&waits.bereft, node);
            vb_cm_lose_peer(id, vb_cm_remote_loss(id->peer.remote));
        }
    }
    vb_list_each (node, &waits.timed)
        if (id_of(node)->wait.due <= now)
            expire(id_of(node), now);
    waits.ticking = false;
    keep_ticking();
}

void vb_cm_waits_forget(void)
{
    waits = (struct waits){.timer.expire = tick};
}
