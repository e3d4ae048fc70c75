/*
 * Times the ids that wait for a peer. Thousands may wait at once and nearly all are answered in
 * microseconds, so they share one list and one slow timer.
 */
#include "base/clock.h"
#include "base/timer.h"
#include "cm/id.h"

#define INFINIBAND_TIME(exponent) (UINT64_C(4096) << (exponent))

#define TICK (100 * VB_MILLISECOND)
/* Linux waits 4.3 s for an answer, 16 times over. */
#define PATIENCE INFINIBAND_TIME(20)
#define TIMEOUT (16 * PATIENCE)
#define TIMEWAIT INFINIBAND_TIME(17)
#define TIME_TO_LISTEN (500 * VB_MILLISECOND)

#define TIMED_STATES                                                                               \
    (VB_CM_IN(REQUEST_SENT) | VB_CM_IN(REPLY_SENT) | VB_CM_IN(DISCONNECT_SENT) | VB_CM_IN(TIMEWAIT))

static void tick(struct vb_timer *timer);

static struct waits {
    struct vb_list timed;      /* oldest first */
    struct vb_list unanswered; /* requests that have arrived, which only their senders time */
    struct vb_timer timer;
    bool ticking;
} waits = {.timer.expire = tick};

static struct vb_cm_id *id_of(struct vb_node *node)
{
    return vb_container_of(node, struct vb_cm_id, wait.node);
}

static void keep_ticking(void)
{
    if (!waits.ticking && !vb_list_is_empty(&waits.timed)) {
        waits.ticking = true;
        vb_timer_start(&waits.timer, TICK);
    }
}

static void start_waiting(struct vb_cm_id *id)
{
    id->wait.since = vb_now();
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
    vb_list_remove(id->state == VB_CM_REQUEST_RECEIVED ? &waits.unanswered : &waits.timed,
                   &id->wait.node);
    id->state = state;
    show(id);
    if (state == VB_CM_REQUEST_RECEIVED)
        vb_list_append(&waits.unanswered, &id->wait.node);
    else if (TIMED_STATES & 1U << state)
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
    return true;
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

static void check(struct vb_cm_id *id, uint64_t waited)
{
    if (id->state == VB_CM_BOUND) {
        if (waited >= TIME_TO_LISTEN) {
            vb_list_remove(&waits.timed, &id->wait.node);
            vb_cm_turn_away_held(id, VB_CM_ONLY_BOUND);
        }
    } else if (id->state == VB_CM_TIMEWAIT) {
        if (waited >= TIMEWAIT)
            vb_cm_time_out(id);
    } else if (!id->peer.remote) {
        if (vb_cm_send_request(id) != 0)
            vb_cm_handle_no_listener(id);
    } else if (waited >= TIMEOUT) {
        vb_explain("the id at %s has timed out: in %u seconds its peer %s (%s) did not "
                   "call %s",
                   vb_cm_address_text(&id->local), (unsigned)(waited / VB_SECOND),
                   vb_cm_address_text(&id->remote), vb_cm_remote_name(id->peer.remote),
                   awaited(id));
        vb_cm_time_out(id);
    } else if (waited >= PATIENCE && !id->wait.explained) {
        id->wait.explained = true;
        vb_explain("the id at %s has waited %u seconds for its peer %s (%s) to call %s",
                   vb_cm_address_text(&id->local), (unsigned)(waited / VB_SECOND),
                   vb_cm_address_text(&id->remote), vb_cm_remote_name(id->peer.remote),
                   awaited(id));
    }
}

static void tick(struct vb_timer *timer)
{
    uint64_t now = vb_now();

    vb_list_each (node, &waits.timed) {
        struct vb_cm_id *id = id_of(node);
        int64_t waited = (int64_t)(now - id->wait.since); /* a wait may begin during this walk */

        if (waited > 0)
            check(id, (uint64_t)waited);
    }
    waits.ticking = false;
    keep_ticking();
}

struct vb_cm_id *vb_cm_find_unanswered(const struct vb_cm_remote *remote, uint64_t remote_handle)
{
    vb_list_each (node, &waits.unanswered) {
        struct vb_cm_id *id = id_of(node);

        if (id->peer.remote == remote && id->peer.remote_handle == remote_handle)
            return id;
    }
    return NULL;
}

void vb_cm_waits_forget(void)
{
    waits = (struct waits){.timer.expire = tick};
}
