/* Event channels, and subscriptions to the events of DEVX objects. */
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/statfs.h>

#include "base/fd.h"
#include "base/run/holdings.h"
#include "mlx5/devx/command.h"
#include "raw/engine.h"

/* An event queue entry (EQE). */
#define EQE_SIZE 64
#define CQ_OVERRUN 1

enum {
    EQE_TYPE = FIELD(0x8, 8),
    EQE_FAILED_CQN = FIELD(0x108, 24),
    EQE_CQ_SYNDROME = FIELD(0x158, 8),
    EQE_NUMBER = FIELD(0x1c8, 24),
};

enum {
    COMPLETION = 0x00,
    CQ_ERROR = 0x04
};

static const struct {
    uint16_t number;
    int type; /* the core's */
} kinds[] = {
    {COMPLETION, VB_EVENT_COMPLETION},   {0x02, IBV_EVENT_COMM_EST},
    {CQ_ERROR, IBV_EVENT_CQ_ERR},        {0x05, IBV_EVENT_QP_FATAL},
    {0x10, IBV_EVENT_QP_REQ_ERR},        {0x11, IBV_EVENT_QP_ACCESS_ERR},
    {0x12, IBV_EVENT_SRQ_ERR},           {0x13, IBV_EVENT_QP_LAST_WQE_REACHED},
    {0x14, IBV_EVENT_SRQ_LIMIT_REACHED},
};

struct channel {
    struct mlx5dv_devx_event_channel public;
    struct vb_event_queue events;
    struct vb_list subscriptions;
    bool omits_data;
    uint32_t epoch;
};

struct subscription {
    struct channel *channel;
    struct mlx5dv_devx_obj *object;
    struct vb_node in_channel;
    struct vb_node in_object;
    size_t kind;
    uint64_t cookie;
    int fd;                /* an eventfd to signal in place of the channel, or -1 */
    struct event *waiting; /* in a channel that omits data, where a second would say no more */
};

struct event {
    struct vb_event queued;
    struct subscription *subscription; /* whose `waiting` it is, or NULL */
    bool is_withdrawn;
    uint64_t cookie;
    uint8_t eqe[EQE_SIZE];
};

/* Guards all subscriptions. Only an event queue's is taken after it. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void forget_mutex(void)
{
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

static void lock(void)
{
    vb_on_fork(forget_mutex);
    pthread_mutex_lock(&mutex);
}

static void queue_event(struct subscription *subscription)
{
    uint16_t number = kinds[subscription->kind].number;
    struct event *event = calloc(1, sizeof(*event));

    if (!event) {
        vb_explain("there is no memory for DEVX event %#x, so it is lost", number);
        return;
    }
    event->cookie = subscription->cookie;
    put(event->eqe, EQE_TYPE, number);
    put(event->eqe, number == CQ_ERROR ? EQE_FAILED_CQN : EQE_NUMBER, subscription->object->number);
    if (number == CQ_ERROR)
        put(event->eqe, EQE_CQ_SYNDROME, CQ_OVERRUN);
    if (subscription->channel->omits_data) {
        event->subscription = subscription;
        subscription->waiting = event;
    }
    vb_event_queue_push(&subscription->channel->events, &event->queued);
}

static void hear(struct vb_listener *listener, int type)
{
    struct mlx5dv_devx_obj *object = vb_container_of(listener, struct mlx5dv_devx_obj, listener);

    lock();
    vb_list_each (node, &object->subscriptions) {
        struct subscription *subscription = vb_container_of(node, struct subscription, in_object);

        if (kinds[subscription->kind].type != type || subscription->waiting)
            continue;
        if (subscription->fd < 0)
            queue_event(subscription);
        else if (vb_fd_is_ours(subscription->fd))
            syscall(SYS_write, subscription->fd, &(uint64_t){1}, sizeof(uint64_t));
    }
    pthread_mutex_unlock(&mutex);
}

void events_listen(struct mlx5dv_devx_obj *object, struct vb_object *source)
{
    object->listener.hear = hear;
    source->listener = &object->listener;
}

/* Holds the mutex. */
static void unsubscribe(struct subscription *subscription)
{
    if (subscription->waiting) {
        subscription->waiting->subscription = NULL;
        subscription->waiting->is_withdrawn = true;
    }
    vb_list_remove(&subscription->channel->subscriptions, &subscription->in_channel);
    vb_list_remove(&subscription->object->subscriptions, &subscription->in_object);
    if (subscription->channel->epoch == vb_current_epoch())
        vb_fd_close(subscription->fd);
    free(subscription);
}

void events_forget(struct mlx5dv_devx_obj *object)
{
    lock();
    vb_list_each (node, &object->subscriptions)
        unsubscribe(vb_container_of(node, struct subscription, in_object));
    pthread_mutex_unlock(&mutex);
}

static int open_channel(struct channel *channel, uint32_t flags, const char *call)
{
    static const struct vb_event_kind kind = {"DEVX event"};

    if (flags & ~(uint32_t)MLX5DV_DEVX_CREATE_EVENT_CHANNEL_FLAGS_OMIT_EV_DATA)
        return vb_refuse(EINVAL, "%s was refused: flags %#x have unknown bits", call, flags);

    int error = channel ? vb_event_queue_open(&channel->events, &kind) : vb_refuse_memory(call);

    if (error)
        return error;
    channel->public.fd = channel->events.fd;
    channel->omits_data = flags;
    channel->epoch = vb_current_epoch();
    vb_hold(channel, "DEVX event channel", "mlx5dv_devx_destroy_event_channel");
    return 0;
}

struct mlx5dv_devx_event_channel *mlx5dv_devx_create_event_channel(
    struct ibv_context *context, enum mlx5dv_devx_create_event_channel_flags flags)
{
    const char *call = "mlx5dv_devx_create_event_channel";
    struct channel *made = calloc(1, sizeof(*made));
    int error = make_on(context, call, open_channel(made, flags, call));

    if (!error)
        return &made->public;
    free(made);
    errno = error;
    return NULL;
}

static struct channel *channel_of(struct mlx5dv_devx_event_channel *channel)
{
    return vb_container_of(channel, struct channel, public);
}

void mlx5dv_devx_destroy_event_channel(struct mlx5dv_devx_event_channel *event_channel)
{
    struct channel *channel = channel_of(event_channel);
    struct vb_list leftovers;

    if (as_status(check_device("mlx5dv_devx_destroy_event_channel")))
        return;
    lock();
    vb_list_each (node, &channel->subscriptions)
        unsubscribe(vb_container_of(node, struct subscription, in_channel));
    pthread_mutex_unlock(&mutex);
    vb_event_queue_close(&channel->events, &leftovers);
    vb_list_each (node, &leftovers)
        free(vb_container_of(node, struct event, queued.node));
    vb_let_go(channel);
    free(channel);
}

static int check_channel(const struct channel *channel, const char *call)
{
    return check_device(call)
               ?: channel->epoch == vb_current_epoch() ? 0
                                                       : vb_refuse_inherited(call);
}

/* VB_COUNT(kinds) if there is none. */
static size_t find_kind(uint16_t number)
{
    size_t kind = 0;

    while (kind < VB_COUNT(kinds) && kinds[kind].number != number)
        kind++;
    return kind;
}

static int check_events(const struct mlx5dv_devx_obj *object, const uint16_t *numbers, size_t count,
                        const char *call)
{
    if (!object)
        return vb_refuse(EOPNOTSUPP,
                         "%s was refused: the events of the device and its ports come only from "
                         "ibv_get_async_event",
                         call);
    for (size_t i = 0; i < count; i++) {
        if (find_kind(numbers[i]) == VB_COUNT(kinds))
            return vb_refuse(EINVAL, "%s was refused: the device raises no event %#x", call,
                             numbers[i]);
    }
    return 0;
}

static int subscribe(struct subscription wanted, const char *call)
{
    struct subscription *made = malloc(sizeof(*made));

    if (!made) {
        vb_fd_close(wanted.fd);
        return vb_refuse_memory(call);
    }
    *made = wanted;
    lock();
    vb_list_append(&made->channel->subscriptions, &made->in_channel);
    vb_list_append(&made->object->subscriptions, &made->in_object);
    pthread_mutex_unlock(&mutex);
    return 0;
}

int mlx5dv_devx_subscribe_devx_event(struct mlx5dv_devx_event_channel *event_channel,
                                     struct mlx5dv_devx_obj *obj, uint16_t events_sz,
                                     uint16_t events_num[], uint64_t cookie)
{
    const char *call = "mlx5dv_devx_subscribe_devx_event";
    struct channel *channel = channel_of(event_channel);
    size_t count = events_sz / sizeof(*events_num);
    int error = check_channel(channel, call) ?: check_events(obj, events_num, count, call);

    for (size_t i = 0; i < count && !error; i++)
        error = subscribe(
            (struct subscription){channel, obj, .kind = find_kind(events_num[i]), cookie, -1},
            call);
    return as_status(error);
}

/* Linux holds the eventfd itself, so the program may close its descriptor. */
int mlx5dv_devx_subscribe_devx_event_fd(struct mlx5dv_devx_event_channel *event_channel, int fd,
                                        struct mlx5dv_devx_obj *obj, uint16_t event_num)
{
    const char *call = "mlx5dv_devx_subscribe_devx_event_fd";
    struct channel *channel = channel_of(event_channel);
    int error = check_channel(channel, call) ?: check_events(obj, &event_num, 1, call);

    if (error)
        return as_status(error);

    struct statfs system;

    /* A write to anything else could wait. */
    if (fstatfs(fd, &system) == 0 && system.f_type != ANON_INODE_FS_MAGIC)
        return as_status(
            vb_refuse(EINVAL, "%s was refused: descriptor %d is not an eventfd", call, fd));

    int copy = vb_fd_make(fcntl(fd, F_DUPFD_CLOEXEC, 0));

    if (copy < 0)
        return as_status(vb_refuse(errno == EMFILE ? EMFILE : EBADF,
                                   "%s was refused: descriptor %d cannot be held", call, fd));
    return as_status(subscribe(
        (struct subscription){channel, obj, .kind = find_kind(event_num), .fd = copy}, call));
}

static int take_event(struct channel *channel, struct event *copy)
{
    do {
        struct vb_event *queued;
        int error = vb_event_queue_take(&channel->events, &queued);

        if (error)
            return error;

        struct event *event = vb_container_of(queued, struct event, queued);

        lock();
        if (event->subscription)
            event->subscription->waiting = NULL;
        *copy = *event;
        pthread_mutex_unlock(&mutex);
        free(event);
    } while (copy->is_withdrawn);
    return 0;
}

ssize_t mlx5dv_devx_get_event(struct mlx5dv_devx_event_channel *event_channel,
                              struct mlx5dv_devx_async_event_hdr *event_data, size_t event_resp_len)
{
    const char *call = "mlx5dv_devx_get_event";
    struct channel *channel = channel_of(event_channel);
    struct event event;

    if (as_status(check_channel(channel, call)))
        return -1;

    size_t size = sizeof(event.cookie) + (channel->omits_data ? 0 : EQE_SIZE);

    vb_engine_hand_over();
    if (as_status(
            event_resp_len < size
                ? vb_refuse(EINVAL,
                            "%s was refused: an event has %zu bytes, and there is room for %zu",
                            call, size, event_resp_len)
                : take_event(channel, &event)))
        return -1;
    event_data->cookie = event.cookie;
    memcpy(event_data->out_data, event.eqe, size - sizeof(event.cookie));
    return (ssize_t)size;
}

/* Completion vectors make no difference here, so each one's event queue is only a number. */
int mlx5dv_devx_query_eqn(struct ibv_context *context, uint32_t vector, uint32_t *eqn)
{
    const char *call = "mlx5dv_devx_query_eqn";
    int error =
        check_device(call) ?: vb_check_limit(call, "vector", vector, VB_COMPLETION_VECTORS - 1);

    if (!error)
        *eqn = vector;
    return as_status(error);
}
