/* Connections: their events, their parts and their end. */
#include <stdlib.h>
#include <string.h>

#include "rpma/objects.h"

int vb_rpma_event_take(struct rdma_event_channel *events, struct rdma_cm_event **event)
{
    if (attempt(rdma_get_cm_event(events, event)) == 0)
        return 0;
    if (errno == EAGAIN || errno == ENODATA)
        return RPMA_E_NO_EVENT;
    return provider_failed("rdma_get_cm_event", -1);
}

void vb_rpma_conn_keep_private_data(struct rpma_conn *conn, const struct rdma_cm_event *event)
{
    const struct rdma_conn_param *terms = &event->param.conn;

    if (!terms->private_data || !terms->private_data_len || conn->private_length)
        return;
    memcpy(conn->private_data, terms->private_data, terms->private_data_len);
    conn->private_length = terms->private_data_len;
}

static enum rpma_conn_event meaning_of(enum rdma_cm_event_type type)
{
    switch (type) {
    case RDMA_CM_EVENT_ESTABLISHED:
        return RPMA_CONN_ESTABLISHED;
    case RDMA_CM_EVENT_DISCONNECTED:
    case RDMA_CM_EVENT_TIMEWAIT_EXIT:
        return RPMA_CONN_CLOSED;
    case RDMA_CM_EVENT_CONNECT_ERROR:
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
        return RPMA_CONN_LOST;
    case RDMA_CM_EVENT_REJECTED:
        return RPMA_CONN_REJECTED;
    case RDMA_CM_EVENT_UNREACHABLE:
        return RPMA_CONN_UNREACHABLE;
    default:
        return RPMA_CONN_UNDEFINED;
    }
}

int rpma_conn_next_event(struct rpma_conn *conn, enum rpma_conn_event *event)
{
    struct rdma_cm_event *taken;

    if (is_missing(conn) || is_missing(event))
        return RPMA_E_INVAL;

    int result = vb_rpma_event_take(conn->events, &taken);

    if (result)
        return result;

    enum rdma_cm_event_type type = taken->event;

    log_at(NOTICE, "QP %#x: %s, status %d", conn->qp->qp_num, rdma_event_str(type), taken->status);
    if (type == RDMA_CM_EVENT_ESTABLISHED)
        vb_rpma_conn_keep_private_data(conn, taken);
    if (attempt_release(rdma_ack_cm_event(taken)))
        return provider_failed("rdma_ack_cm_event", -1);
    if (meaning_of(type) == RPMA_CONN_UNDEFINED)
        return fail(RPMA_E_UNKNOWN, "%s was not expected", rdma_event_str(type));
    *event = meaning_of(type);
    return 0;
}

int rpma_conn_get_event_fd(const struct rpma_conn *conn, int *fd)
{
    if (is_missing(conn) || is_missing(fd))
        return RPMA_E_INVAL;
    *fd = conn->events->fd;
    return 0;
}

int rpma_conn_get_private_data(const struct rpma_conn *conn, struct rpma_conn_private_data *pdata)
{
    if (is_missing(conn) || is_missing(pdata))
        return RPMA_E_INVAL;
    pdata->ptr = conn->private_length ? (void *)conn->private_data : NULL;
    pdata->len = conn->private_length;
    return 0;
}

int rpma_conn_apply_remote_peer_cfg(struct rpma_conn *conn, const struct rpma_peer_cfg *pcfg)
{
    if (is_missing(conn) || is_missing(pcfg))
        return RPMA_E_INVAL;
    conn->peer_is_durable = pcfg->is_durable;
    return 0;
}

int rpma_conn_get_qp_num(const struct rpma_conn *conn, uint32_t *qp_num)
{
    if (is_missing(conn) || is_missing(qp_num))
        return RPMA_E_INVAL;
    *qp_num = conn->qp->qp_num;
    return 0;
}

int rpma_conn_get_cq(const struct rpma_conn *conn, struct rpma_cq **cq_ptr)
{
    if (is_missing(conn) || is_missing(cq_ptr))
        return RPMA_E_INVAL;
    *cq_ptr = (struct rpma_cq *)&conn->cq;
    return 0;
}

int rpma_conn_get_rcq(const struct rpma_conn *conn, struct rpma_cq **rcq_ptr)
{
    if (is_missing(conn) || is_missing(rcq_ptr))
        return RPMA_E_INVAL;
    *rcq_ptr = conn->rcq.cq ? (struct rpma_cq *)&conn->rcq : NULL;
    return 0;
}

#define refuse_unshared()                                                                          \
    fail(RPMA_E_NOT_SHARED_CHNL, "the connection's queues do not share a completion channel")

int rpma_conn_get_compl_fd(const struct rpma_conn *conn, int *fd)
{
    if (is_missing(conn) || is_missing(fd))
        return RPMA_E_INVAL;
    if (!conn->shared_channel)
        return refuse_unshared();
    *fd = conn->shared_channel->fd;
    return 0;
}

int rpma_conn_wait(struct rpma_conn *conn, int flags, struct rpma_cq **cq, bool *is_rcq)
{
    if (is_missing(conn) || is_missing(cq))
        return RPMA_E_INVAL;
    if (!conn->shared_channel)
        return refuse_unshared();

    int result = vb_rpma_channel_wait(conn->shared_channel, cq);

    if (!result && is_rcq)
        *is_rcq = *cq == &conn->rcq;
    return result;
}

int rpma_conn_disconnect(struct rpma_conn *conn)
{
    if (is_missing(conn))
        return RPMA_E_INVAL;
    log_at(NOTICE, "QP %#x: disconnecting", conn->qp->qp_num);
    return attempt(rdma_disconnect(conn->id)) ? provider_failed("rdma_disconnect", -1) : 0;
}

int vb_rpma_conn_destroy(struct rpma_conn *conn)
{
    int result = vb_rpma_queues_close(conn);

    result = first_failure(result, vb_rpma_id_destroy(conn->id));
    if (conn->events)
        rdma_destroy_event_channel(conn->events);
    free(conn);
    return result;
}

int rpma_conn_delete(struct rpma_conn **conn_ptr)
{
    if (is_missing(conn_ptr))
        return RPMA_E_INVAL;

    struct rpma_conn *conn = *conn_ptr;

    *conn_ptr = NULL;
    return conn ? vb_rpma_conn_destroy(conn) : 0;
}
