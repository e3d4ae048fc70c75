/* Completion queues and their channels. A queue is always armed, or its event is waiting. */
#include <limits.h>

#include "rpma/objects.h"

int vb_rpma_channel_open(struct ibv_context *context, struct ibv_comp_channel **channel)
{
    *channel = attempt_new(ibv_create_comp_channel(context));
    return *channel ? 0 : provider_failed("ibv_create_comp_channel", -1);
}

int vb_rpma_channel_close(struct ibv_comp_channel *channel)
{
    int status = channel ? attempt_release(ibv_destroy_comp_channel(channel)) : 0;

    return status ? provider_failed("ibv_destroy_comp_channel", status) : 0;
}

static int arm(struct ibv_cq *cq)
{
    int status = attempt(ibv_req_notify_cq(cq, 0));

    return status ? provider_failed("ibv_req_notify_cq", status) : 0;
}

int vb_rpma_cq_open(struct rpma_cq *cq, struct ibv_context *context, uint32_t size,
                    struct ibv_comp_channel *shared)
{
    *cq =
        (struct rpma_cq){.ops = &context->ops, .channel = shared, .shares_channel = shared != NULL};

    int result = shared ? 0 : vb_rpma_channel_open(context, &cq->channel);

    if (result)
        return result;
    cq->cq = attempt_new(
        ibv_create_cq(context, size < INT_MAX ? (int)size : INT_MAX, cq, cq->channel, 0));
    if (!cq->cq)
        return fail(RPMA_E_PROVIDER, "ibv_create_cq of %u entries failed: %m", size);
    return arm(cq->cq);
}

int vb_rpma_cq_close(struct rpma_cq *cq)
{
    int status = cq->cq ? attempt_release(ibv_destroy_cq(cq->cq)) : 0;
    int result = status ? provider_failed("ibv_destroy_cq", status) : 0;

    return first_failure(result, cq->shares_channel ? 0 : vb_rpma_channel_close(cq->channel));
}

int vb_rpma_channel_wait(struct ibv_comp_channel *channel, struct rpma_cq **cq)
{
    struct ibv_cq *woken;
    void *owner;

    if (attempt(ibv_get_cq_event(channel, &woken, &owner))) {
        if (errno != EAGAIN && errno != EINTR)
            log_at(ERROR, "ibv_get_cq_event failed: %m");
        return RPMA_E_NO_COMPLETION;
    }
    ibv_ack_cq_events(woken, 1);

    int result = arm(woken);

    if (!result)
        *cq = owner;
    return result;
}

int rpma_cq_wait(struct rpma_cq *cq)
{
    if (is_missing(cq))
        return RPMA_E_INVAL;
    if (cq->shares_channel)
        return fail(RPMA_E_SHARED_CHANNEL, "the queue shares its channel: use rpma_conn_wait");
    return vb_rpma_channel_wait(cq->channel, &cq);
}

int rpma_cq_get_fd(const struct rpma_cq *cq, int *fd)
{
    if (is_missing(cq) || is_missing(fd))
        return RPMA_E_INVAL;
    *fd = cq->channel->fd;
    return 0;
}

/* A program sees the same opcode whether or not the devices had the native operation. */
static void hide_native(struct ibv_wc *wc)
{
    if (wc->status != IBV_WC_SUCCESS)
        return;
    if (unlikely((int)wc->opcode == COMPLETED_FLUSH))
        wc->opcode = IBV_WC_RDMA_READ;
    else if (unlikely((int)wc->opcode == COMPLETED_ATOMIC_WRITE))
        wc->opcode = IBV_WC_RDMA_WRITE;
}

/* Gives how many it took, or a code. */
INLINE int take(struct rpma_cq *cq, int room, struct ibv_wc *wc)
{
    int count = attempt(cq->ops->poll_cq(cq->cq, room, wc));

    if (count == 0)
        return RPMA_E_NO_COMPLETION;
    if (unlikely(count < 0))
        return fail(RPMA_E_PROVIDER, "ibv_poll_cq failed with %d", count);
    for (int i = 0; i < count && i < room; i++)
        hide_native(&wc[i]);
    return count;
}

static NOINLINE int take_and_count(struct rpma_cq *cq, int num_entries, struct ibv_wc *wc,
                                   int *num_entries_got)
{
    if (is_missing(cq) || is_missing(wc))
        return RPMA_E_INVAL;
    if (unlikely(num_entries < 1))
        return refuse("num_entries is %d", num_entries);
    if (is_missing(num_entries_got))
        return RPMA_E_INVAL;

    int count = take(cq, num_entries, wc);

    if (count < 0)
        return count;
    *num_entries_got = count;
    return 0;
}

int rpma_cq_get_wc(struct rpma_cq *cq, int num_entries, struct ibv_wc *wc, int *num_entries_got)
{
    if (unlikely(!cq || !wc || num_entries != 1 || num_entries_got))
        return take_and_count(cq, num_entries, wc, num_entries_got);

    int count = take(cq, 1, wc);

    return count < 0 ? count : 0;
}
