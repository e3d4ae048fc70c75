/* The calls of fi_rma(3). */
#include <inttypes.h>

#include "fabric/requester.h"

/* Takes as much of the targets as the buffers have bytes. Gives how many the targets had. */
static uint64_t add_targets(struct vb_fi_operation *operation, const struct fi_msg_rma *msg)
{
    uint64_t left = operation->frame.length;
    uint64_t total = 0;

    for (size_t i = 0; i < msg->rma_iov_count; i++) {
        operation->targets[i] = msg->rma_iov[i];
        operation->targets[i].len = VB_MIN(msg->rma_iov[i].len, left);
        left -= operation->targets[i].len;
        total += VB_MIN(msg->rma_iov[i].len, VB_FI_MESSAGE_MAX + 1);
    }
    operation->frame.targets = (uint8_t)msg->rma_iov_count;
    return total;
}

/* The shorter side decides how much moves. If that is the destination, the access fails. */
static VB_COLD void fit(struct vb_fi_operation *operation, uint64_t remote, const char *call)
{
    bool writes = operation->frame.kind == VB_FI_WRITE;
    struct vb_buffers *buffers = writes ? &operation->source : &operation->result;
    uint64_t local = operation->frame.length;

    if (local > VB_FI_MESSAGE_MAX)
        return;
    if (writes == (local > remote)) {
        vb_explain("%s of %" PRIu64 " bytes was cut to the %" PRIu64 " that its destination has",
                   call, VB_MAX(local, remote), VB_MIN(local, remote));
        operation->flags |= VB_FI_CUT;
    }
    if (local > remote) {
        struct vb_buffers whole = *buffers;

        vb_buffers_slice(&whole, 0, remote, buffers);
        operation->frame.length = remote;
    }
}

static ssize_t post(struct fid_ep *ep, enum vb_fi_frame_kind kind, const struct fi_msg_rma *msg,
                    uint64_t flags)
{
    bool writes = kind == VB_FI_WRITE;
    const char *call = writes ? "a write" : "a read";
    struct vb_fi_operation operation;
    struct vb_fi_frame *frame = &operation.frame;

    vb_fi_operation_init(&operation, kind,
                         writes ? flags : flags & ~(FI_INJECT | FI_REMOTE_CQ_DATA), msg->data,
                         msg->context);

    int error = vb_fi_buffers_add(writes ? &operation.source : &operation.result, msg->msg_iov,
                                  msg->iov_count, &frame->length, call);

    if (error)
        return -error;
    if (msg->rma_iov_count > VB_FI_TARGETS_MAX || (msg->rma_iov_count && !msg->rma_iov))
        return -vb_refuse(FI_EINVAL, "%s with %zu targets at %p was refused: the limit is %d", call,
                          msg->rma_iov_count, (const void *)msg->rma_iov, VB_FI_TARGETS_MAX);

    uint64_t remote = add_targets(&operation, msg);

    if (vb_unlikely(remote != frame->length))
        fit(&operation, remote, call);
    operation.outgoing = writes ? frame->length : 0;
    return -vb_fi_transmit(vb_fi_endpoint_of(ep), msg->addr, &operation, call);
}

static ssize_t post_message(struct fid_ep *ep, enum vb_fi_frame_kind kind,
                            const struct fi_msg_rma *msg, uint64_t flags, const char *call)
{
    int error = vb_fi_check_message(msg, &flags, VB_FI_TRANSMIT_FLAGS, call);

    return error ? -error : post(ep, kind, msg, flags);
}

/* To one target, as long as the buffers. */
static ssize_t post_simple(struct fid_ep *ep, enum vb_fi_frame_kind kind, struct fi_msg_rma msg,
                           uint64_t address, uint64_t key, uint64_t flags)
{
    struct fi_rma_iov target = {address, 0, key};

    for (size_t i = 0; msg.msg_iov && i < VB_MIN(msg.iov_count, VB_FI_IOV_MAX); i++)
        target.len += msg.msg_iov[i].iov_len;
    msg.rma_iov = &target;
    msg.rma_iov_count = 1;
    return post(ep, kind, &msg, flags);
}

#define LIST(iov, count, peer, context_, data_)                                                    \
    (struct fi_msg_rma)                                                                            \
    {                                                                                              \
        iov, NULL, count, peer, .context = (context_), .data = (data_)                             \
    }
#define ONE(buffer, length, peer, context, data)                                                   \
    LIST((&(struct iovec){(void *)(buffer), length}), 1, peer, context, data)

static ssize_t read_one(struct fid_ep *ep, void *buffer, size_t length, void *desc, fi_addr_t peer,
                        uint64_t address, uint64_t key, void *context)
{
    return post_simple(ep, VB_FI_READ, ONE(buffer, length, peer, context, 0), address, key,
                       vb_fi_tx_flags(ep));
}

static ssize_t read_list(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                         fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
    return post_simple(ep, VB_FI_READ, LIST(iov, count, peer, context, 0), address, key,
                       vb_fi_tx_flags(ep));
}

static ssize_t read_message(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
    return post_message(ep, VB_FI_READ, msg, flags, "fi_readmsg");
}

static ssize_t write_one(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
                         fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
    return post_simple(ep, VB_FI_WRITE, ONE(buffer, length, peer, context, 0), address, key,
                       vb_fi_tx_flags(ep));
}

static ssize_t write_list(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                          fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
    return post_simple(ep, VB_FI_WRITE, LIST(iov, count, peer, context, 0), address, key,
                       vb_fi_tx_flags(ep));
}

static ssize_t write_message(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
    return post_message(ep, VB_FI_WRITE, msg, flags, "fi_writemsg");
}

static ssize_t inject(struct fid_ep *ep, const void *buffer, size_t length, fi_addr_t peer,
                      uint64_t address, uint64_t key)
{
    return post_simple(ep, VB_FI_WRITE, ONE(buffer, length, peer, NULL, 0), address, key,
                       VB_FI_INJECTED);
}

static ssize_t write_data(struct fid_ep *ep, const void *buffer, size_t length, void *desc,
                          uint64_t data, fi_addr_t peer, uint64_t address, uint64_t key,
                          void *context)
{
    return post_simple(ep, VB_FI_WRITE, ONE(buffer, length, peer, context, data), address, key,
                       vb_fi_tx_flags(ep) | FI_REMOTE_CQ_DATA);
}

static ssize_t inject_data(struct fid_ep *ep, const void *buffer, size_t length, uint64_t data,
                           fi_addr_t peer, uint64_t address, uint64_t key)
{
    return post_simple(ep, VB_FI_WRITE, ONE(buffer, length, peer, NULL, data), address, key,
                       VB_FI_INJECTED | FI_REMOTE_CQ_DATA);
}

struct fi_ops_rma vb_fi_rma_ops = {
    .size = sizeof(struct fi_ops_rma),
    .read = read_one,
    .readv = read_list,
    .readmsg = read_message,
    .write = write_one,
    .writev = write_list,
    .writemsg = write_message,
    .inject = inject,
    .writedata = write_data,
    .injectdata = inject_data,
};
