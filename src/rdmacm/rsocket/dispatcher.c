/*
 * The thread that takes the events of every socket's ids and CQs. It runs while there is a socket.
 *
 * It acknowledges each event before it takes the socket's lock, so ids and CQs can be destroyed
 * under that lock. The socket may then be in another life, or none.
 */
#include <fcntl.h>
#include <signal.h>
#include <sys/eventfd.h>

#include "base/fd.h"
#include "base/run/holdings.h"
#include "rdmacm/rsocket/socket.h"

/* There is one for each device, and for each time that a device has been removed and come back. */
#define MAX_CHANNELS 256

static struct {
    pthread_mutex_t mutex; /* guards the users, and the adding of channels */
    unsigned users;
    pthread_t thread;
    atomic_bool is_stopping;
    int wake_fd;
    struct rdma_event_channel *events;
    struct ibv_comp_channel *channels[MAX_CHANNELS];
    atomic_size_t channel_count;
} dispatcher;

static void forget(void)
{
    vb_disown(dispatcher);
}

static struct vb_rs_event copy_of(const struct rdma_cm_event *event)
{
    struct vb_rs_event copy = {.type = event->event, .status = event->status, .id = event->id};
    const void *data = event->param.conn.private_data;
    size_t length = event->param.conn.private_data_len;

    if (event->id->ps == RDMA_PS_UDP) {
        copy.found = event->param.ud;
        copy.found.private_data = NULL;
        data = event->param.ud.private_data;
        length = event->param.ud.private_data_len;
    }
    if (data)
        memcpy(&copy.hello, data, VB_MIN(length, sizeof(copy.hello)));
    return copy;
}

static void tell_acceptor(struct vb_rs_socket *acceptor)
{
    vb_rs_lock(acceptor);
    if (acceptor->state == VB_RS_LISTENING)
        vb_rs_notify(acceptor, acceptor->kind->poll(acceptor));
    vb_rs_unlock(acceptor);
}

static void dispatch_event(struct rdma_cm_event *original)
{
    struct vb_rs_socket *socket = original->id->context;
    struct vb_rs_event event = copy_of(original);
    struct vb_rs_socket *acceptor = NULL;
    unsigned serial = socket->id_serial;

    rdma_ack_cm_event(original);
    vb_rs_lock(socket);
    if (socket->id_serial == serial) {
        socket->kind->handle(socket, &event);
        if (socket->state != VB_RS_CONNECTING) {
            acceptor = socket->acceptor;
            socket->acceptor = NULL;
        }
    } else if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) {
        vb_rs_reject(event.id);
    }
    vb_rs_unlock(socket);
    if (acceptor)
        tell_acceptor(acceptor);
}

static void dispatch_completions(struct ibv_cq *ibv, struct vb_rs_cq *cq)
{
    struct vb_rs_socket *socket = cq->socket;

    cq->arming = VB_RS_UNARMED;
    ibv_ack_cq_events(ibv, 1);
    vb_rs_lock(socket);
    if (socket->state >= VB_RS_CLOSING && socket->kind && socket->kind->arm) {
        socket->kind->poll(socket);
        socket->kind->arm(socket);
    }
    vb_rs_unlock(socket);
}

/* Returns false once the channel's device has been removed, which leaves it readable for ever. */
static bool serve_channel(struct ibv_comp_channel *channel)
{
    struct ibv_cq *cq;
    void *context;

    if (ibv_get_cq_event(channel, &cq, &context) != 0)
        return errno != EIO;
    dispatch_completions(cq, context);
    return true;
}

static void *dispatch(void *unused)
{
    struct pollfd fds[2 + MAX_CHANNELS] = {{dispatcher.wake_fd, POLLIN},
                                           {dispatcher.events->fd, POLLIN}};
    struct pollfd *channel_fds = fds + 2;
    struct rdma_cm_event *event;
    eventfd_t ignored;

    for (size_t count = 0; !dispatcher.is_stopping;) {
        for (; count < dispatcher.channel_count; count++)
            channel_fds[count] = (struct pollfd){dispatcher.channels[count]->fd, POLLIN};
        if (ppoll(fds, 2 + count, NULL, NULL) <= 0)
            continue;
        if (!vb_fd_is_ours(dispatcher.wake_fd)) {
            vb_explain("rsockets have stopped, since the program closed their descriptors");
            break;
        }
        if (fds[0].revents)
            eventfd_read(dispatcher.wake_fd, &ignored);
        if (fds[1].revents && rdma_get_cm_event(dispatcher.events, &event) == 0)
            dispatch_event(event);
        for (size_t i = 0; i < count; i++) {
            if (channel_fds[i].revents && !serve_channel(dispatcher.channels[i]))
                channel_fds[i].fd = -1;
        }
    }
    return NULL;
}

static int start_thread(void)
{
    sigset_t all;
    sigset_t before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);

    int error = pthread_create(&dispatcher.thread, NULL, dispatch, NULL);

    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        return vb_refuse(error, "the thread for rsockets could not be started: %s",
                         strerror(error));
    pthread_setname_np(dispatcher.thread, "vb-rsockets");
    return 0;
}

static void close_channels(void)
{
    vb_own_work_begin();
    while (dispatcher.channel_count)
        ibv_destroy_comp_channel(dispatcher.channels[--dispatcher.channel_count]);
    vb_fd_close(dispatcher.wake_fd);
    rdma_destroy_event_channel(dispatcher.events);
    vb_own_work_end();
}

static int start(void)
{
    dispatcher.events = rdma_create_event_channel();
    if (!dispatcher.events)
        return vb_rs_errno();
    fcntl(dispatcher.events->fd, F_SETFL, O_NONBLOCK);
    dispatcher.is_stopping = false;
    dispatcher.wake_fd = vb_fd_make(eventfd(0, EFD_CLOEXEC));

    int error = dispatcher.wake_fd >= 0
                    ? start_thread()
                    : vb_refuse(vb_rs_errno(), "no descriptor could be made for rsockets: %m");

    if (error)
        close_channels();
    return error;
}

int vb_rs_dispatcher_hold(void)
{
    vb_on_fork(forget);
    pthread_mutex_lock(&dispatcher.mutex);

    int error = dispatcher.users ? 0 : start();

    if (!error)
        dispatcher.users++;
    pthread_mutex_unlock(&dispatcher.mutex);
    return error;
}

/* The thread takes the mutex only on behalf of an open socket, so it can be joined under it. */
void vb_rs_dispatcher_release(void)
{
    pthread_mutex_lock(&dispatcher.mutex);
    /* If the program has closed our descriptors, their numbers may be its own by now. */
    if (dispatcher.users > 1) {
        dispatcher.users--;
    } else if (vb_fd_is_ours(dispatcher.wake_fd)) {
        dispatcher.users = 0;
        dispatcher.is_stopping = true;
        eventfd_write(dispatcher.wake_fd, 1);
        pthread_join(dispatcher.thread, NULL);
        close_channels();
    }
    pthread_mutex_unlock(&dispatcher.mutex);
}

struct rdma_event_channel *vb_rs_event_channel(void)
{
    return dispatcher.events;
}

/* Holds the mutex. */
static int find_channel(struct ibv_context *context, struct ibv_comp_channel **channel)
{
    for (size_t i = 0; i < dispatcher.channel_count; i++) {
        *channel = dispatcher.channels[i];
        if ((*channel)->context == context)
            return 0;
    }
    if (dispatcher.channel_count == MAX_CHANNELS)
        return vb_refuse(ENOBUFS, "rsockets have used %d devices since none was open",
                         MAX_CHANNELS);
    *channel = ibv_create_comp_channel(context);
    if (!*channel)
        return vb_rs_errno();
    fcntl((*channel)->fd, F_SETFL, O_NONBLOCK);
    dispatcher.channels[dispatcher.channel_count] = *channel;
    dispatcher.channel_count++;
    eventfd_write(dispatcher.wake_fd, 1);
    return 0;
}

int vb_rs_cq_create(struct vb_rs_cq *cq, struct vb_rs_socket *socket, struct ibv_context *context,
                    uint32_t depth)
{
    struct ibv_comp_channel *channel;

    pthread_mutex_lock(&dispatcher.mutex);

    int error = find_channel(context, &channel);

    pthread_mutex_unlock(&dispatcher.mutex);
    if (error)
        return error;
    cq->socket = socket;
    cq->ibv = ibv_create_cq(context, (int)depth, cq, channel, 0);
    return cq->ibv ? 0 : vb_rs_errno();
}

void vb_rs_cq_destroy(struct vb_rs_cq *cq)
{
    if (cq->ibv)
        ibv_destroy_cq(cq->ibv);
}

/* The note comes first, since the dispatcher may take the event and clear it at once. */
bool vb_rs_cq_arm(struct vb_rs_cq *cq, enum vb_rs_arming arming)
{
    if (cq->arming >= arming)
        return false;
    cq->arming = arming;
    /* No fault is injected here, since a socket that is not armed would hang. */
    vb_own_work_begin();
    ibv_req_notify_cq(cq->ibv, arming == VB_RS_ARMED_FOR_SOLICITED);
    vb_own_work_end();
    return true;
}
