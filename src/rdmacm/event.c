/* Hands events to the program, first doing what each calls for in the program's own thread. */
#include <stdlib.h>

#include "base/fork.h"
#include "observe/observe.h"
#include "rdmacm/front.h"

int vb_front_open_channel(struct rdma_event_channel **result)
{
    struct rdma_event_channel *channel;
    int error = vb_cm_channel_open(&channel);

    if (error)
        return error;
    /* A trace closes when the core stops, which the ids' contexts outlast. */
    error = vb_observers_prepare();
    if (error)
        vb_cm_channel_close(channel);
    else
        *result = channel;
    return error;
}

struct rdma_event_channel *rdma_create_event_channel(void)
{
    struct rdma_event_channel *channel;

    if (rdma_seterrno(
            vb_unless_injected("rdma_create_event_channel", vb_front_open_channel(&channel))) != 0)
        return NULL;
    vb_hold(channel, "event channel", "rdma_destroy_event_channel");
    return channel;
}

void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
    vb_let_go(channel);
    vb_cm_channel_close(channel);
}

/* For a step of the library's own. Upstream's status is then -1, and the cause is in errno. */
static void fail(struct rdma_cm_event *event, enum rdma_cm_event_type type, int error)
{
    event->event = type;
    event->status = rdma_seterrno(error);
}

/* An id with a queue pair sees the outcome of the response, and not the response itself. */
static void process_response(struct rdma_cm_event *event)
{
    if (!event->id->qp)
        return;

    int error = vb_front_finish_connecting(event->id);

    if (error)
        fail(event, RDMA_CM_EVENT_CONNECT_ERROR, error);
    else
        event->event = RDMA_CM_EVENT_ESTABLISHED;
}

static void process_address(struct vb_front_id *id, struct rdma_cm_event *event)
{
    int error = vb_front_publish(id);

    if (error)
        fail(event, RDMA_CM_EVENT_ADDR_ERROR, error);
}

static void process_join(struct vb_front_id *id, struct vb_cm_event *event)
{
    int error = vb_front_finish_joining(id, event);

    if (error)
        fail(&event->visible, RDMA_CM_EVENT_MULTICAST_ERROR, error);
}

/* Returns whether the program is to see the event. */
static bool process(struct vb_cm_event *event)
{
    struct vb_front_id *id = event->owner;
    struct rdma_cm_event *visible = &event->visible;

    visible->id = &id->visible;
    switch (visible->event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        process_address(id, visible);
        break;
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        vb_front_publish(id);
        break;
    case RDMA_CM_EVENT_CONNECT_REQUEST:
        visible->listen_id = &id->visible;
        return vb_front_adopt_request(id, event->request, &visible->id) == 0;
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
        process_response(visible);
        break;
    case RDMA_CM_EVENT_ESTABLISHED:
        id->connected = visible->id->qp_type != IBV_QPT_UD;
        break;
    case RDMA_CM_EVENT_REJECTED:
        vb_front_break_qp(visible->id, "its connection was rejected");
        id->connected = false;
        return !id->failed_to_connect;
    case RDMA_CM_EVENT_DISCONNECTED:
        id->connected = false;
        return !id->failed_to_connect;
    case RDMA_CM_EVENT_MULTICAST_JOIN:
    case RDMA_CM_EVENT_MULTICAST_ERROR:
        process_join(id, event);
        break;
    default:
        break;
    }
    return true;
}

/* An event that is taken must reach the program or be acknowledged, so it cannot be cancelled. */
static bool process_or_drop(struct vb_cm_event *event)
{
    int cancel_state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);

    bool wanted = process(event);

    if (!wanted)
        vb_cm_event_acknowledge(event);
    pthread_setcancelstate(cancel_state, NULL);
    return wanted;
}

static int get_event(struct rdma_event_channel *channel, struct rdma_cm_event **result)
{
    struct vb_cm_event *event;

    if (!channel || !result)
        return vb_refuse(EINVAL, "rdma_get_cm_event was refused: %s is NULL",
                         channel ? "the place for the event" : "the channel");
    do {
        int error = vb_cm_event_take(channel, &event);

        if (error)
            return error;
    } while (!process_or_drop(event));
    *result = &event->visible;
    return 0;
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
    return rdma_seterrno(vb_unless_injected("rdma_get_cm_event", get_event(channel, event)));
}

int rdma_ack_cm_event(struct rdma_cm_event *event)
{
    if (!event)
        return rdma_seterrno(vb_refuse(EINVAL, "rdma_ack_cm_event was refused: the event is NULL"));

    struct vb_cm_event *whole = vb_container_of(event, struct vb_cm_event, visible);

    if (whole->membership && whole->epoch == vb_current_epoch())
        vb_front_acknowledge_join(whole);
    vb_cm_event_acknowledge(whole);
    return 0;
}

void vb_front_release_event(struct rdma_cm_id *id)
{
    if (id->event)
        rdma_ack_cm_event(id->event);
    id->event = NULL;
}

int vb_front_complete(struct rdma_cm_id *waiter, int error)
{
    if (error || !waiter)
        return error;
    vb_front_release_event(waiter);
    error = get_event(waiter->channel, &waiter->event);
    if (error)
        return error;
    /* The status of a failed lookup is InfiniBand's, and upstream takes it for an errno value. */
    return waiter->event->event == RDMA_CM_EVENT_REJECTED ? ECONNREFUSED
                                                          : abs(waiter->event->status);
}

int rdma_write_cm_event(struct rdma_cm_id *id, enum rdma_cm_event_type event, int status,
                        uint64_t arg)
{
    if (!id || (int)event != RDMA_CM_EVENT_USER)
        return rdma_seterrno(vb_refuse(EINVAL, "rdma_write_cm_event was refused: it needs an id "
                                               "and the type RDMA_CM_EVENT_USER"));
    return rdma_seterrno(
        vb_cm_event_write(vb_front_id(id)->core, "rdma_write_cm_event", event, status, arg));
}

const char *rdma_event_str(enum rdma_cm_event_type event)
{
    return vb_cm_event_name((int)event);
}
