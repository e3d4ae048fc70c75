/* The calls of fi_msg(3) and fi_tagged(3). Descriptors are never needed, so they are ignored. */
#include <rdma/fi_tagged.h>

#include "fabric/info.h"
#include "fabric/receive.h"
#include "fabric/requester.h"

/* FI_MSG or FI_TAGGED joins the flags of each operation here. */
#define KINDS (FI_MSG | FI_TAGGED)
#define RECEIVE_FLAGS                                                                              \
    (FI_COMPLETION | FI_REMOTE_CQ_DATA | VB_FI_COMPLETION_LEVELS | VB_FI_HARMLESS_FLAGS)

/* Longer copies take whole lines without reading them, and were slower for being prepared. */
#define PREPARED_MAX 2048

struct send {
    const struct iovec *iov;
    size_t count;
    fi_addr_t destination;
    uint64_t flags;
    uint64_t tag;
    uint64_t data;
    void *context;
};

struct receive {
    const struct iovec *iov;
    size_t count;
    fi_addr_t source;
    uint64_t flags;
    uint64_t tag;
    uint64_t ignore;
    void *context;
};

static VB_NOINLINE ssize_t send_slowly(struct vb_fi_endpoint *endpoint, const struct send *send)
{
    const char *call = send->flags & FI_TAGGED ? "a tagged send" : "a send";
    struct vb_fi_operation operation;

    vb_fi_operation_init(&operation, VB_FI_MESSAGE, send->flags, send->data, send->context);

    int error =
        vb_fi_buffers_add(&operation.source, send->iov, send->count, &operation.outgoing, call);

    operation.frame.flags |= send->flags & FI_TAGGED ? VB_FI_TAGGED : 0;
    operation.frame.tag = send->tag;
    operation.frame.length = operation.outgoing;
    return -(error ? error : vb_fi_transmit(endpoint, send->destination, &operation, call));
}

/* The next message is likely to be as long, and its lines are still in the receiver's cache. */
static void prepare_for_another(const struct vb_producer *out, uint32_t length)
{
    const char *next = &out->ring->bulk[vb_ring_bulk_start(out, length) % VB_RING_BULK];

    for (uint32_t at = 0; at < length; at += VB_CACHE_LINE)
        vb_prefetch_for_write(next + at);
}

/* One frame and its completion, with nothing left to keep. Holds the domain's lock. */
VB_INLINE bool push(struct vb_fi_endpoint *endpoint, const struct send *send)
{
    struct vb_fi_requester *requester = vb_fi_requester_if_clear(endpoint, send->destination);
    uint32_t length = (uint32_t)send->iov->iov_len;
    bool has_data = send->flags & FI_REMOTE_CQ_DATA;
    void *room = requester && !vb_fi_cq_is_full(endpoint->tx.cq)
                     ? vb_ring_reserve(&requester->channel.out, length)
                     : NULL;

    if (vb_unlikely(!room))
        return false;

    struct vb_producer *out = &requester->channel.out;

    /* The slot's line is on its way here while the frame is put together. */
    vb_prefetch_for_write(&out->ring->slots[out->produced % VB_RING_SLOTS]);

    const struct vb_fi_frame frame = {
        .kind = VB_FI_MESSAGE,
        .flags = (send->flags & FI_TAGGED ? VB_FI_TAGGED : 0) | (has_data ? VB_FI_HAS_DATA : 0),
        .eager = length,
        .length = length,
        .tag = send->tag,
        .data = has_data ? send->data : 0,
    };

    vb_relay_in(&requester->channel.pace, room, send->iov->iov_base, length);
    vb_ring_push(out, VB_SERVICE_FABRIC, &frame, length);
    requester->charged += vb_fi_cost(length);
    vb_stats_add(&endpoint->stats->request_bytes, length);
    vb_fi_report(endpoint, FI_SEND | (send->flags & KINDS), send->flags, send->context, VB_FI_OK);
    vb_fi_channel_signal(&requester->channel);
    if (length > VB_RING_INLINE && length <= PREPARED_MAX)
        prepare_for_another(out, length);
    return true;
}

VB_INLINE ssize_t post_send(struct fid_ep *ep, struct send send)
{
    struct vb_fi_endpoint *endpoint = vb_fi_endpoint_of(ep);
    uint64_t caps = FI_SEND | (send.flags & KINDS);

    if (vb_likely(send.count == 1 && send.iov && send.iov->iov_len <= VB_FI_INJECT_MAX &&
                  (send.iov->iov_base || !send.iov->iov_len) &&
                  !(send.flags & (VB_FI_REMOTE_LEVELS | FI_FENCE)) &&
                  !(caps & ~endpoint->usable_caps) && !vb_load_relaxed(&vb_faults_on_fabric))) {
        int error = vb_fi_enter(endpoint->domain, "a send");

        if (vb_unlikely(error))
            return -error;

        bool pushed = push(endpoint, &send);

        vb_fi_leave(endpoint->domain);
        if (vb_likely(pushed))
            return 0;
    }

    /* Copies, so that the fast path can keep the originals in registers. */
    struct send copy = send;
    struct iovec only;

    if (send.count == 1 && send.iov) {
        only = *send.iov;
        copy.iov = &only;
    }
    return send_slowly(endpoint, &copy);
}

VB_INLINE void find_source(struct vb_fi_endpoint *endpoint, const struct receive *wish,
                           struct vb_fi_address *source)
{
    source->family = 0;
    if (wish->source == FI_ADDR_UNSPEC || !(endpoint->caps & FI_DIRECTED_RECV) ||
        (wish->flags & (FI_CLAIM | FI_PEEK)) == FI_CLAIM)
        return;

    const struct vb_fi_address *address = vb_fi_av_get(endpoint->av, wish->source);

    *source = vb_likely(address) ? *address : vb_fi_await_address(endpoint, wish->source);
}

/* Completions point into a multi-receive's buffer, so it cannot have a second. */
static VB_COLD void keep_first_buffer(struct vb_fi_receive *receive)
{
    vb_explain("a receive with FI_MULTI_RECV uses only the first of its %u buffers",
               receive->buffers.count);
    receive->buffers.count = 1;
    receive->capacity = receive->buffers.items[0].iov_len;
}

VB_INLINE int fill(struct vb_fi_endpoint *endpoint, const struct receive *wish,
                   struct vb_fi_receive *receive, const char *call)
{
    size_t count = wish->flags & (FI_PEEK | FI_DISCARD) ? 0 : wish->count;
    int error = 0;

    if (vb_likely(count == 1 && wish->iov && wish->iov->iov_base)) {
        receive->buffers.items[receive->buffers.count++] = *wish->iov;
        receive->capacity = wish->iov->iov_len;
    } else {
        error = vb_fi_buffers_add(&receive->buffers, wish->iov, count, &receive->capacity, call);
        if (!error && count > 1 && (wish->flags & FI_MULTI_RECV))
            keep_first_buffer(receive);
    }
    receive->context = wish->context;
    receive->flags = wish->flags | endpoint->rx.always;
    receive->posted.pattern.tag = wish->tag;
    receive->posted.pattern.ignore = wish->ignore;
    find_source(endpoint, wish, &receive->posted.source);
    return error;
}

/* `injected` is the error that it is to complete with, or 0. */
VB_INLINE int enlist(struct vb_fi_endpoint *endpoint, const struct receive *wish, int injected,
                     const char *call)
{
    struct vb_fi_receive *receive;
    int error = vb_fi_receive_new(endpoint, &receive);

    if (error)
        return error;
    error = fill(endpoint, wish, receive, call);
    if (error)
        vb_fi_receive_drop(endpoint, receive);
    else if (vb_unlikely(injected))
        vb_fi_receive_fail(endpoint, receive, VB_FI_INJECTED_FAULT + injected);
    else if (vb_likely(!(wish->flags & (FI_PEEK | FI_CLAIM))))
        vb_fi_receive_post(endpoint, receive);
    else if (wish->flags & FI_PEEK)
        vb_fi_receive_peek(endpoint, receive, wish->flags);
    else
        error = vb_fi_receive_claim(endpoint, receive, wish->flags);
    return error;
}

VB_INLINE ssize_t post_receive(struct fid_ep *ep, const struct receive *wish)
{
    struct vb_fi_endpoint *endpoint = vb_fi_endpoint_of(ep);
    const char *call = wish->flags & FI_TAGGED ? "a tagged receive" : "a receive";
    int error = vb_fi_check_caps(endpoint, FI_RECV | (wish->flags & KINDS), call);
    int injected = 0;

    if (vb_unlikely(vb_load_relaxed(&vb_faults_on_fabric)) && !error &&
        !(wish->flags & (FI_PEEK | FI_CLAIM)))
        injected = vb_fi_judge(FI_RECV, false).code;
    if (vb_unlikely(injected == FI_EAGAIN))
        return -FI_EAGAIN;
    if (!error)
        error = vb_fi_enter(endpoint->domain, call);
    if (error)
        return -error;
    error = enlist(endpoint, wish, injected, call);

    unsigned idle = endpoint->domain->idle_polls;

    vb_fi_leave(endpoint->domain);
    if (vb_unlikely(wish->flags & FI_PEEK))
        vb_progress_poll(idle);
    return -error;
}

static uint64_t rx_flags(struct fid_ep *ep, uint64_t kind)
{
    return (vb_fi_endpoint_of(ep)->rx.op_flags & ~(kind == FI_TAGGED ? FI_MULTI_RECV : 0)) | kind;
}

#define ONE(buffer, length) &(struct iovec){(void *)(buffer), length}, 1

static ssize_t plain_recv(struct fid_ep *ep, void *buffer, size_t length, void *desc,
                          fi_addr_t source, void *context)
{
    return post_receive(
        ep, &(struct receive){ONE(buffer, length), source, rx_flags(ep, FI_MSG), 0, 0, context});
}

static ssize_t plain_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                           fi_addr_t source, void *context)
{
    return post_receive(ep,
                        &(struct receive){iov, count, source, rx_flags(ep, FI_MSG), 0, 0, context});
}

static ssize_t plain_recvmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
    int error = vb_fi_check_message(msg, &flags, RECEIVE_FLAGS | FI_MULTI_RECV, "fi_recvmsg");

    if (error)
        return -error;
    return post_receive(ep, &(struct receive){msg->msg_iov, msg->iov_count, msg->addr,
                                              (flags & ~KINDS) | FI_MSG, 0, 0, msg->context});
}

static ssize_t plain_send(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
                          fi_addr_t destination, void *context)
{
    return post_send(ep, (struct send){ONE(buffer, length), destination,
                                       vb_fi_tx_flags(ep) | FI_MSG, 0, 0, context});
}

static ssize_t plain_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                           fi_addr_t destination, void *context)
{
    if (!count)
        return -vb_refuse(FI_EINVAL, "fi_sendv was refused: its list of buffers is empty");
    return post_send(
        ep, (struct send){iov, count, destination, vb_fi_tx_flags(ep) | FI_MSG, 0, 0, context});
}

static ssize_t plain_sendmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
    int error = vb_fi_check_message(msg, &flags, VB_FI_TRANSMIT_FLAGS, "fi_sendmsg");

    if (error)
        return -error;
    return post_send(ep, (struct send){msg->msg_iov, msg->iov_count, msg->addr,
                                       (flags & ~KINDS) | FI_MSG, 0, msg->data, msg->context});
}

static ssize_t plain_inject(struct fid_ep *ep, const void *buffer, size_t length,
                            fi_addr_t destination)
{
    return post_send(ep, (struct send){ONE(buffer, length), destination, FI_MSG | VB_FI_INJECTED});
}

static ssize_t plain_senddata(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
                              uint64_t data, fi_addr_t destination, void *context)
{
    return post_send(ep, (struct send){ONE(buffer, length), destination,
                                       vb_fi_tx_flags(ep) | FI_MSG | FI_REMOTE_CQ_DATA, 0, data,
                                       context});
}

static ssize_t plain_injectdata(struct fid_ep *ep, const void *buffer, size_t length, uint64_t data,
                                fi_addr_t destination)
{
    return post_send(ep, (struct send){ONE(buffer, length), destination,
                                       FI_MSG | FI_REMOTE_CQ_DATA | VB_FI_INJECTED, 0, data});
}

struct fi_ops_msg vb_fi_msg_ops = {
    .size = sizeof(struct fi_ops_msg),
    .recv = plain_recv,
    .recvv = plain_recvv,
    .recvmsg = plain_recvmsg,
    .send = plain_send,
    .sendv = plain_sendv,
    .sendmsg = plain_sendmsg,
    .inject = plain_inject,
    .senddata = plain_senddata,
    .injectdata = plain_injectdata,
};

static ssize_t tagged_recv(struct fid_ep *ep, void *buffer, size_t length, void *desc,
                           fi_addr_t source, uint64_t tag, uint64_t ignore, void *context)
{
    return post_receive(ep, &(struct receive){ONE(buffer, length), source, rx_flags(ep, FI_TAGGED),
                                              tag, ignore, context});
}

static ssize_t tagged_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                            fi_addr_t source, uint64_t tag, uint64_t ignore, void *context)
{
    return post_receive(
        ep, &(struct receive){iov, count, source, rx_flags(ep, FI_TAGGED), tag, ignore, context});
}

static ssize_t tagged_recvmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
    int error = vb_fi_check_message(msg, &flags, RECEIVE_FLAGS | FI_PEEK | FI_CLAIM | FI_DISCARD,
                                    "fi_trecvmsg");

    if (!error && (flags & (FI_PEEK | FI_CLAIM | FI_DISCARD)) == FI_DISCARD)
        error = vb_refuse(FI_EBADFLAGS,
                          "fi_trecvmsg was refused: FI_DISCARD needs FI_PEEK or FI_CLAIM");
    if (error)
        return -error;
    return post_receive(ep, &(struct receive){msg->msg_iov, msg->iov_count, msg->addr,
                                              (flags & ~KINDS) | FI_TAGGED, msg->tag, msg->ignore,
                                              msg->context});
}

static ssize_t tagged_send(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
                           fi_addr_t destination, uint64_t tag, void *context)
{
    return post_send(ep, (struct send){ONE(buffer, length), destination,
                                       vb_fi_tx_flags(ep) | FI_TAGGED, tag, 0, context});
}

static ssize_t tagged_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                            fi_addr_t destination, uint64_t tag, void *context)
{
    return post_send(ep, (struct send){iov, count, destination, vb_fi_tx_flags(ep) | FI_TAGGED, tag,
                                       0, context});
}

static ssize_t tagged_sendmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
    int error = vb_fi_check_message(msg, &flags, VB_FI_TRANSMIT_FLAGS, "fi_tsendmsg");

    if (error)
        return -error;
    return post_send(ep, (struct send){msg->msg_iov, msg->iov_count, msg->addr,
                                       (flags & ~KINDS) | FI_TAGGED, msg->tag, msg->data,
                                       msg->context});
}

static ssize_t tagged_inject(struct fid_ep *ep, const void *buffer, size_t length,
                             fi_addr_t destination, uint64_t tag)
{
    return post_send(
        ep, (struct send){ONE(buffer, length), destination, FI_TAGGED | VB_FI_INJECTED, tag});
}

static ssize_t tagged_senddata(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
                               uint64_t data, fi_addr_t destination, uint64_t tag, void *context)
{
    return post_send(ep, (struct send){ONE(buffer, length), destination,
                                       vb_fi_tx_flags(ep) | FI_TAGGED | FI_REMOTE_CQ_DATA, tag,
                                       data, context});
}

static ssize_t tagged_injectdata(struct fid_ep *ep, const void *buffer, size_t length,
                                 uint64_t data, fi_addr_t destination, uint64_t tag)
{
    return post_send(ep, (struct send){ONE(buffer, length), destination,
                                       FI_TAGGED | FI_REMOTE_CQ_DATA | VB_FI_INJECTED, tag, data});
}

struct fi_ops_tagged vb_fi_tagged_ops = {
    .size = sizeof(struct fi_ops_tagged),
    .recv = tagged_recv,
    .recvv = tagged_recvv,
    .recvmsg = tagged_recvmsg,
    .send = tagged_send,
    .sendv = tagged_sendv,
    .sendmsg = tagged_sendmsg,
    .inject = tagged_inject,
    .senddata = tagged_senddata,
    .injectdata = tagged_injectdata,
};
