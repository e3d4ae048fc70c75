/* Event channels, and the events on them. */
#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/users.h"
#include "cm/id.h"

#define ORPHANED "was closed along with its event channel"

/* The channels that were closed last, which are kept for threads that come too late. */
static struct {
    struct vb_cm_channel *channels[64];
    unsigned next;
} retired;

static struct vb_cm_channel *channel_of(struct rdma_event_channel *visible)
{
    return vb_container_of(visible, struct vb_cm_channel, visible);
}

static struct vb_cm_event *event_of(struct vb_node *node)
{
    return vb_container_of(node, struct vb_cm_event, queued.node);
}

static int open_channel(struct rdma_event_channel **result)
{
    static const struct vb_event_kind kind = {"connection manager event", "rdma_ack_cm_event"};
    int error = vb_cm_start();

    if (error)
        return error;

    struct vb_cm_channel *channel = calloc(1, sizeof(*channel));

    if (!channel)
        return vb_refuse(ENOMEM, "there is no memory for an event channel");
    error = vb_event_queue_open(&channel->queue, &kind);
    if (error) {
        free(channel);
        return error;
    }
    channel->visible.fd = channel->queue.fd;
    channel->epoch = vb_epoch;
    channel->users = 1;
    *result = &channel->visible;
    return 0;
}

int vb_cm_channel_open(struct rdma_event_channel **result)
{
    vb_core_hold();

    int error = open_channel(result);

    if (error)
        vb_core_release();
    return error;
}

static void retire_if_unused(struct vb_cm_channel *channel)
{
    if (!channel->closed || !vb_list_is_empty(&channel->ids))
        return;

    struct vb_cm_channel **place = &retired.channels[retired.next++ % VB_COUNT(retired.channels)];

    free(*place);
    *place = channel;
}

void vb_cm_channels_forget(void)
{
    vb_disown(retired);
}

static bool start_using(struct vb_cm_channel *channel)
{
    unsigned users = channel->users;

    while (users && !atomic_compare_exchange_weak(&channel->users, &users, users + 1))
        ;
    return users;
}

/* Programs close a channel under a thread that waits on it, which the kernel allows. */
static void stop_using(void *argument)
{
    struct vb_cm_channel *channel = argument;
    struct vb_list none;

    if (atomic_fetch_sub(&channel->users, 1) != 1)
        return;
    vb_event_queue_close(&channel->queue, &none);
    vb_progress_lock();
    channel->closed = true;
    retire_if_unused(channel);
    vb_progress_unlock();
    vb_core_release();
}

void vb_cm_channel_close(struct rdma_event_channel *visible)
{
    struct vb_cm_channel *channel = channel_of(visible);

    if (channel->epoch != vb_epoch) {
        close(channel->queue.fd);
        free(channel);
        return;
    }
    vb_progress_lock();
    channel->closing = true;
    channel->closer = pthread_self();
    channel->was_blocking = !(fcntl(channel->queue.fd, F_GETFL) & O_NONBLOCK);
    vb_list_each (node, &channel->ids)
        vb_cm_abandon(vb_container_of(node, struct vb_cm_id, events.node), ORPHANED);
    vb_progress_unlock();
    stop_using(channel);
}

void vb_cm_channel_add(struct rdma_event_channel *visible, struct vb_cm_id *id)
{
    id->events.channel = channel_of(visible);
    vb_list_append(&id->events.channel->ids, &id->events.node);
    /* One thread took a request just as another destroyed the channel. */
    if (id->events.channel->closing)
        vb_cm_abandon(id, ORPHANED);
}

void vb_cm_channel_remove(struct vb_cm_id *id)
{
    vb_list_remove(&id->events.channel->ids, &id->events.node);
    retire_if_unused(id->events.channel);
    id->events.channel = NULL;
}

struct vb_cm_event *vb_cm_event_new(int type, int status)
{
    struct vb_cm_event *event = calloc(1, sizeof(*event));

    if (!event) {
        vb_explain("there is no memory for a connection manager event of type %d", type);
        return NULL;
    }
    event->visible.event = type;
    event->visible.status = status;
    event->epoch = vb_epoch;
    return event;
}

void vb_cm_event_attach(struct vb_cm_event *event, const struct vb_cm_id *id, enum vb_cm_kind kind,
                        const struct vb_cm_body *body)
{
    uint8_t size = vb_cm_private_data_size(kind, id->qp_type);

    memcpy(event->private_data, body->private_data, size);
    /* `conn` and `ud` begin alike. */
    event->visible.param.conn.private_data = event->private_data;
    event->visible.param.conn.private_data_len = size;
}

static void drop(struct vb_cm_event *event)
{
    if (event->request)
        vb_cm_discard(event->request);
    free(event);
}

void vb_cm_event_post(struct vb_cm_id *id, struct vb_cm_event *event)
{
    if (!id->events.abandoned)
        vb_cm_log_event(event->request ?: id, event);
    if (id->events.abandoned) {
        drop(event);
    } else if (id->events.migrating) {
        vb_list_append(&id->events.parked, &event->queued.node);
    } else {
        event->owner = id->owner;
        event->queue = &id->events.channel->queue;
        event->queued.source = &id->events.source;
        vb_event_queue_push(event->queue, &event->queued);
    }
}

int vb_cm_report(struct vb_cm_id *id, int type, int status)
{
    struct vb_cm_event *event = vb_cm_event_new(type, status);

    if (!event)
        return ENOMEM;
    vb_cm_event_post(id, event);
    return 0;
}

static int write_event(struct vb_cm_id *id, int type, int status, uint64_t value)
{
    struct vb_cm_event *event = vb_cm_event_new(type, status);

    if (!event)
        return ENOMEM;
    /* Newer headers call it param.arg. */
    memcpy(&event->visible.param, &value, sizeof(value));
    vb_cm_event_post(id, event);
    return 0;
}

int vb_cm_event_write(struct vb_cm_id *id, const char *call, int type, int status, uint64_t value)
{
    int error = vb_cm_enter(id, call, VB_CM_ANY_STATE, NULL);

    return error ? error : vb_cm_leave(write_event(id, type, status, value));
}

static void park_events(struct vb_cm_id *id)
{
    vb_event_queue_withdraw(&id->events.channel->queue, &id->events.source, &id->events.parked);
}

static struct vb_list take_parked(struct vb_cm_id *id)
{
    struct vb_list parked = id->events.parked;

    id->events.parked = (struct vb_list){0};
    return parked;
}

static void repost_events(struct vb_cm_id *id)
{
    struct vb_list parked = take_parked(id);

    for (struct vb_node *node; (node = vb_list_take_first(&parked));)
        vb_cm_event_post(id, event_of(node));
}

void vb_cm_events_drop(struct vb_cm_id *id, const void *membership)
{
    park_events(id);

    struct vb_list parked = take_parked(id);

    for (struct vb_node *node; (node = vb_list_take_first(&parked));) {
        if (!membership || event_of(node)->membership == membership)
            drop(event_of(node));
        else
            vb_cm_event_post(id, event_of(node));
    }
}

int vb_cm_id_leave_channel(struct vb_cm_id *id, struct rdma_event_channel *next)
{
    if (id->epoch != vb_epoch || channel_of(next)->epoch != vb_epoch)
        return vb_refuse_inherited("rdma_migrate_id");

    vb_progress_lock();
    id->events.migrating = true;
    park_events(id);
    vb_progress_unlock();

    /* The old queue's mutex guards the id's counts until the last event has come back. */
    vb_event_queue_settle(&id->events.channel->queue, &id->events.source, "rdma_migrate_id");
    return 0;
}

void vb_cm_id_enter_channel(struct vb_cm_id *id, struct rdma_event_channel *next)
{
    vb_progress_lock();
    vb_cm_channel_remove(id);
    vb_cm_channel_add(next, id);
    id->events.migrating = false;
    repost_events(id);
    vb_progress_unlock();
}

/*
 * A program such as rping destroys the channel while its event thread is on the way back to it. An
 * adapter takes so long to destroy things that the thread is waiting by then, so it waits here too.
 */
static VB_COLD int come_too_late(const struct vb_cm_channel *channel)
{
    sem_t never;

    if (!channel->was_blocking || pthread_equal(channel->closer, pthread_self()))
        return vb_refuse(EBADF, "rdma_get_cm_event was refused: the channel has been destroyed");
    vb_verbose("rdma_get_cm_event waits for ever, since another thread has destroyed the channel");
    sem_init(&never, false, 0);
    sem_wait(&never);
    return errno;
}

int vb_cm_event_take(struct rdma_event_channel *visible, struct vb_cm_event **event)
{
    struct vb_cm_channel *channel = channel_of(visible);
    struct vb_event *queued;
    int error;

    if (channel->epoch != vb_epoch)
        return vb_refuse_inherited("rdma_get_cm_event");
    if (!start_using(channel))
        return come_too_late(channel);
    pthread_cleanup_push(stop_using, channel);
    error = vb_event_queue_take(&channel->queue, &queued);
    pthread_cleanup_pop(true);
    if (!error)
        *event = event_of(&queued->node);
    return error;
}

void vb_cm_event_acknowledge(struct vb_cm_event *event)
{
    if (event->epoch == vb_epoch)
        vb_event_queue_acknowledge(event->queue, event->queued.source, 1);
    free(event);
}
