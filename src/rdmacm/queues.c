/* The queue pair, shared receive queue and completion queues that belong to an id. */
#include <string.h>

#include "qp/qp.h"
#include "rdmacm/front.h"

int rdma_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *qp_attr, int *qp_attr_mask)
{
    return rdma_seterrno(vb_unless_injected(
        "rdma_init_qp_attr", vb_cm_qp_attributes(vb_front_id(id)->core, "rdma_init_qp_attr",
                                                 qp_attr->qp_state, qp_attr, qp_attr_mask)));
}

static int move_qp(struct rdma_cm_id *id, const char *call, struct ibv_qp *qp,
                   enum ibv_qp_state state)
{
    struct ibv_qp_attr attr;
    int mask;

    return vb_cm_qp_attributes(vb_front_id(id)->core, call, state, &attr, &mask)
               ?: ibv_modify_qp(qp, &attr, mask);
}

/* A datagram queue pair needs no peer, so it is ready at once. */
static int start_qp(struct rdma_cm_id *id, struct ibv_qp *qp)
{
    int error = move_qp(id, "rdma_create_qp", qp, IBV_QPS_INIT);

    if (error || id->qp_type != IBV_QPT_UD)
        return error;
    return ibv_modify_qp(qp, &(struct ibv_qp_attr){IBV_QPS_RTR}, IBV_QP_STATE)
               ?: ibv_modify_qp(qp, &(struct ibv_qp_attr){IBV_QPS_RTS},
                                IBV_QP_STATE | IBV_QP_SQ_PSN);
}

/* INIT comes again because the access flags depend on what the peer asked for. */
int vb_front_connect_qp(struct rdma_cm_id *id, const char *call)
{
    int error = 0;

    for (enum ibv_qp_state state = IBV_QPS_INIT; id->qp && state <= IBV_QPS_RTS && !error; state++)
        error = move_qp(id, call, id->qp, state);
    return error;
}

static int move_to_error(struct rdma_cm_id *id, const char *cause, bool was_asked_for)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_ERR};

    if (!id->qp)
        return 0;
    vb_qp_blame(id->qp, cause, was_asked_for);
    return ibv_modify_qp(id->qp, &attr, IBV_QP_STATE);
}

int vb_front_break_qp(struct rdma_cm_id *id, const char *cause)
{
    return move_to_error(id, cause, false);
}

int vb_front_disconnect_qp(struct rdma_cm_id *id)
{
    return move_to_error(id, "rdma_disconnect was called", true);
}

/* Gives `wanted` the id's own queue, which is made now if need be, unless it has one already. */
static int provide_cq(struct rdma_cm_id *id, uint32_t depth, struct ibv_cq **wanted,
                      struct ibv_cq **own, struct ibv_comp_channel **channel)
{
    if (*wanted)
        return 0;
    if (!*own && depth > 0) {
        *channel = ibv_create_comp_channel(id->verbs);
        if (!*channel)
            return vb_front_errno();
        *own = ibv_create_cq(id->verbs, (int)depth, id, *channel, 0);
        if (!*own)
            return vb_front_errno();
    }
    *wanted = *own;
    return 0;
}

/*
 * rdma_create_qp writes the queues that it made into the attributes, so a program that uses those
 * again shares the queues with other ids. Such a queue cannot be destroyed, and keeps its channel.
 */
static void destroy_cq(struct ibv_cq *cq, struct ibv_comp_channel *channel)
{
    if ((!cq || ibv_destroy_cq(cq) == 0) && channel)
        ibv_destroy_comp_channel(channel);
}

/* A program may have put one queue, or one channel, in both places. */
static void destroy_unused_cqs(struct rdma_cm_id *id)
{
    if (id->qp || (id->srq && id->qp_type == IBV_QPT_XRC_RECV))
        return;
    destroy_cq(id->send_cq == id->recv_cq ? NULL : id->send_cq,
               id->send_cq_channel == id->recv_cq_channel ? NULL : id->send_cq_channel);
    destroy_cq(id->recv_cq, id->recv_cq_channel);
    id->send_cq = id->recv_cq = NULL;
    id->send_cq_channel = id->recv_cq_channel = NULL;
}

static int check_device(const struct rdma_cm_id *id, const char *call, const struct ibv_pd *pd)
{
    if (!id->verbs)
        return vb_refuse(EINVAL,
                         "%s was refused: the id has no device until it is bound to an address "
                         "other than the wildcard, or has got RDMA_CM_EVENT_ADDR_RESOLVED",
                         call);
    if (pd && pd->context != id->verbs)
        return vb_refuse(EINVAL,
                         "%s was refused: the protection domain is of context %p, and id->verbs "
                         "is %p",
                         call, (void *)pd->context, (void *)id->verbs);
    return 0;
}

static int check_qp_request(const struct rdma_cm_id *id, const struct ibv_qp_init_attr_ex *attr)
{
    if (id->qp)
        return vb_refuse(EINVAL, "rdma_create_qp was refused: the id has a queue pair already");
    if ((id->send_cq && attr->send_cq && id->send_cq != attr->send_cq) ||
        (id->recv_cq && attr->recv_cq && id->recv_cq != attr->recv_cq))
        return vb_refuse(EINVAL, "rdma_create_qp was refused: the id has a completion queue "
                                 "already, and the attributes name another");
    return check_device(id, "rdma_create_qp",
                        attr->comp_mask & IBV_QP_INIT_ATTR_PD ? attr->pd : NULL);
}

static int fill_qp_defaults(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *attr)
{
    int error = 0;

    if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) || !attr->pd)
        attr->pd = id->pd;
    attr->comp_mask |= IBV_QP_INIT_ATTR_PD;
    if (!attr->srq)
        attr->srq = id->srq;
    if (id->qp_type == IBV_QPT_XRC_RECV) {
        if (!(attr->comp_mask & IBV_QP_INIT_ATTR_XRCD) || !attr->xrcd)
            error = vb_front_default_xrcd(vb_front_id(id)->device, &attr->xrcd);
        attr->comp_mask |= IBV_QP_INIT_ATTR_XRCD;
    }
    if (!error)
        error = provide_cq(id, attr->cap.max_send_wr, &attr->send_cq, &id->send_cq,
                           &id->send_cq_channel);
    if (!error)
        error = provide_cq(id, attr->cap.max_recv_wr, &attr->recv_cq, &id->recv_cq,
                           &id->recv_cq_channel);
    return error;
}

static int make_qp(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *attr)
{
    struct ibv_qp *qp = ibv_create_qp_ex(id->verbs, attr);

    if (!qp)
        return vb_front_errno();

    int error = start_qp(id, qp);

    if (error) {
        ibv_destroy_qp(qp);
        return error;
    }
    id->qp = qp;
    id->pd = attr->pd;
    return 0;
}

static int create_qp(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *attr)
{
    struct ibv_cq *given_send_cq = attr->send_cq;
    struct ibv_cq *given_recv_cq = attr->recv_cq;
    int error = vb_unless_injected_on(id->verbs, "rdma_create_qp", check_qp_request(id, attr));

    if (error)
        return error;
    error = fill_qp_defaults(id, attr);
    if (!error)
        error = make_qp(id, attr);
    if (error) {
        /* Programs try again with smaller sizes, and must not find queues that are gone. */
        attr->send_cq = given_send_cq;
        attr->recv_cq = given_recv_cq;
        destroy_unused_cqs(id);
    }
    return error;
}

int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *qp_init_attr)
{
    return rdma_seterrno(create_qp(id, qp_init_attr));
}

int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    /* The extended attributes begin with the plain ones. */
    const size_t plain_size = offsetof(struct ibv_qp_init_attr_ex, comp_mask);
    struct ibv_qp_init_attr_ex attr = {.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd};

    memcpy(&attr, qp_init_attr, plain_size);

    int error = create_qp(id, &attr);

    if (!error)
        memcpy(qp_init_attr, &attr, plain_size);
    return rdma_seterrno(error);
}

/* As upstream's does, it lets go of a queue pair that is still in a group, and so leaks it. */
void rdma_destroy_qp(struct rdma_cm_id *id)
{
    if (id->qp)
        ibv_destroy_qp(id->qp);
    id->qp = NULL;
    destroy_unused_cqs(id);
}

static int fill_xrc_srq_defaults(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr)
{
    int error = 0;

    if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_XRCD) || !attr->xrcd)
        error = vb_front_default_xrcd(vb_front_id(id)->device, &attr->xrcd);
    if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_CQ))
        attr->cq = NULL;
    if (!error)
        error = provide_cq(id, attr->attr.max_wr, &attr->cq, &id->recv_cq, &id->recv_cq_channel);
    attr->comp_mask |= IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
    return error;
}

static int make_srq(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr)
{
    int error = attr->srq_type == IBV_SRQT_XRC ? fill_xrc_srq_defaults(id, attr) : 0;

    if (error)
        return error;
    id->srq = ibv_create_srq_ex(id->verbs, attr);
    return id->srq ? 0 : vb_front_errno();
}

static int create_srq(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr)
{
    if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE))
        return vb_refuse(EINVAL,
                         "rdma_create_srq_ex was refused: comp_mask %#x lacks "
                         "IBV_SRQ_INIT_ATTR_TYPE",
                         attr->comp_mask);
    if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_PD) || !attr->pd)
        attr->pd = id->pd;
    attr->comp_mask |= IBV_SRQ_INIT_ATTR_PD;

    struct ibv_cq *given_cq = attr->comp_mask & IBV_SRQ_INIT_ATTR_CQ ? attr->cq : NULL;
    int error = vb_unless_injected_on(id->verbs, "rdma_create_srq",
                                      check_device(id, "rdma_create_srq", attr->pd));

    if (error)
        return error;
    error = make_srq(id, attr);
    if (error) {
        attr->cq = given_cq;
        destroy_unused_cqs(id);
    }
    return error;
}

int rdma_create_srq_ex(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr)
{
    return rdma_seterrno(create_srq(id, attr));
}

int rdma_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
    struct ibv_srq_init_attr_ex extended = {
        .srq_context = attr->srq_context,
        .attr = attr->attr,
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
        .srq_type = id->qp_type == IBV_QPT_XRC_RECV ? IBV_SRQT_XRC : IBV_SRQT_BASIC,
        .pd = pd,
    };
    int error = create_srq(id, &extended);

    if (!error)
        attr->attr = extended.attr;
    return rdma_seterrno(error);
}

/* One that a queue pair still uses stays with the id, and rdma_destroy_ep can try again. */
void rdma_destroy_srq(struct rdma_cm_id *id)
{
    if (id->srq && ibv_destroy_srq(id->srq) != 0)
        return;
    id->srq = NULL;
    destroy_unused_cqs(id);
}
