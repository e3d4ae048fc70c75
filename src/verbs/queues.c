/* Queue pairs, shared receive queues, XRC domains, address handles and multicast. */
#include "qp/ah.h"
#include "qp/types/types.h"
#include "qp/types/xrc/xrc.h"
#include "queue/tags.h"
#include "verbs/front.h"

/* Only the members that the type reads need hold a pointer. */
static int look_up_parts(const struct vb_qp_type *type, const struct ibv_qp_init_attr_ex *attr)
{
    const char *call = "ibv_create_qp";

    if (type->create || !(attr->comp_mask & IBV_QP_INIT_ATTR_PD))
        return 0;

    int error = look_up(pd, attr->pd, call) ?: look_up(cq, attr->send_cq, call);

    if (error || !type->has_receives)
        return error;
    return look_up(cq, attr->recv_cq, call) ?: look_up(srq, attr->srq, call);
}

static int create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
                     const struct vb_qp_options *options, struct vb_qp **qp)
{
    const struct vb_qp_type *type;
    int error = vb_qp_type_find(attr->qp_type, options, &type);

    return error ?: look_up_parts(type, attr) ?: vb_qp_create(context, type, attr, options, qp);
}

static int create_with_builder(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
                               const struct vb_qp_options *options, struct vb_qp **qp)
{
    int error = builder_check(attr->qp_type, attr->send_ops_flags);

    if (!error)
        error = create_qp(context, attr, options, qp);
    if (error)
        return error;
    error = builder_attach(*qp, attr->send_ops_flags);
    if (error)
        vb_qp_destroy(*qp);
    return error;
}

struct ibv_qp *create_qp_with(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
                              const struct vb_qp_options *options)
{
    struct vb_qp *qp;

    if (as_status(vb_unless_injected_on(context, "ibv_create_qp", 0)))
        return NULL;
    return as_pointer(attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS
                          ? create_with_builder(context, attr, options, &qp)
                          : create_qp(context, attr, options, &qp),
                      &qp->public.qp);
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
    return create_qp_with(context, attr, &(struct vb_qp_options){0});
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    struct ibv_qp_init_attr_ex attr = {
        .qp_context = qp_init_attr->qp_context,
        .send_cq = qp_init_attr->send_cq,
        .recv_cq = qp_init_attr->recv_cq,
        .srq = qp_init_attr->srq,
        .cap = qp_init_attr->cap,
        .qp_type = qp_init_attr->qp_type,
        .sq_sig_all = qp_init_attr->sq_sig_all,
        .comp_mask = IBV_QP_INIT_ATTR_PD,
        .pd = pd,
    };
    struct ibv_qp *qp = create_qp_ex(pd->context, &attr);

    if (qp)
        qp_init_attr->cap = attr.cap;
    return qp;
}

static struct ibv_qp *open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
    struct vb_qp *qp;

    return as_pointer(
        vb_unless_injected_on(context, "ibv_open_qp", vb_xrc_qp_open(context, attr, &qp)),
        &qp->public.qp);
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
    return vb_qp_of(qp)->builder ? &vb_qp_of(qp)->public.ex : NULL;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
    return as_status(
        on_live_object(qp, qp, "ibv_modify_qp", vb_qp_modify(vb_qp_of(qp), attr, attr_mask)));
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
                 struct ibv_qp_init_attr *init_attr)
{
    struct ibv_qp_attr answer;
    int error = on_object(qp, qp, "ibv_query_qp", vb_qp_query(vb_qp_of(qp), &answer, init_attr));

    /* Old programs' structures end before the rate limit. */
    if (!error)
        memcpy(attr, &answer,
               attr_mask & IBV_QP_RATE_LIMIT ? sizeof(answer)
                                             : offsetof(struct ibv_qp_attr, rate_limit));
    return as_status(error);
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    return as_status(on_object(qp, qp, "ibv_destroy_qp", vb_qp_destroy(vb_qp_of(qp))));
}

static int create_srq(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr,
                      struct ibv_srq **srq)
{
    struct ibv_pd *pd = attr->comp_mask & IBV_SRQ_INIT_ATTR_PD ? attr->pd : NULL;
    struct ibv_cq *cq = attr->comp_mask & IBV_SRQ_INIT_ATTR_CQ ? attr->cq : NULL;
    int error = look_up(pd, pd, "ibv_create_srq") ?: look_up(cq, cq, "ibv_create_srq");

    if (!error)
        error = vb_srq_create(context, attr, srq);
    return error || !vb_srq_of(*srq)->xrcd ? error : vb_xrc_srq_join(vb_srq_of(*srq));
}

static struct ibv_srq *create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr)
{
    struct ibv_srq *srq;

    return as_pointer(
        vb_unless_injected_on(context, "ibv_create_srq", create_srq(context, attr, &srq)), srq);
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
    struct ibv_srq_init_attr_ex attr = {
        .srq_context = srq_init_attr->srq_context,
        .attr = srq_init_attr->attr,
        .comp_mask = IBV_SRQ_INIT_ATTR_PD,
        .pd = pd,
    };
    struct ibv_srq *srq = create_srq_ex(pd->context, &attr);

    if (srq)
        srq_init_attr->attr = attr.attr;
    return srq;
}

int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr, int srq_attr_mask)
{
    return as_status(on_live_object(srq, srq, "ibv_modify_srq",
                                    vb_srq_modify(vb_srq_of(srq), srq_attr, srq_attr_mask)));
}

int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr)
{
    return as_status(
        on_live_object(srq, srq, "ibv_query_srq", vb_srq_query(vb_srq_of(srq), srq_attr)));
}

static int get_srq_num(struct ibv_srq *srq, uint32_t *number)
{
    if (!vb_srq_of(srq)->number)
        return as_status(vb_refuse_probe(EOPNOTSUPP, "only an XRC SRQ has a number"));
    *number = vb_srq_of(srq)->number;
    return 0;
}

static int post_srq_ops(struct ibv_srq *srq, struct ibv_ops_wr *wr, struct ibv_ops_wr **bad)
{
    int error = vb_inject("ibv_post_srq_ops");

    if (error)
        *bad = wr;
    return as_status(error ?: vb_tags_post(srq, wr, bad));
}

int ibv_destroy_srq(struct ibv_srq *srq)
{
    return as_status(on_object(srq, srq, "ibv_destroy_srq", vb_srq_destroy(vb_srq_of(srq))));
}

static struct ibv_xrcd *open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr)
{
    struct ibv_xrcd *xrcd;

    return as_pointer(
        vb_unless_injected_on(context, "ibv_open_xrcd", vb_xrcd_open(context, attr, &xrcd)), xrcd);
}

static int close_xrcd(struct ibv_xrcd *xrcd)
{
    return as_status(vb_unless_injected("ibv_close_xrcd", vb_xrcd_close(xrcd)));
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
    struct ibv_ah *ah;

    return as_pointer(make_on(pd, pd, "ibv_create_ah", vb_ah_create(pd, attr, &ah)), ah);
}

int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port_num, struct ibv_wc *wc,
                        struct ibv_grh *grh, struct ibv_ah_attr *ah_attr)
{
    return as_minus_one(vb_address_of_sender(context, port_num, wc, grh, ah_attr));
}

struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc, struct ibv_grh *grh,
                                     uint8_t port_num)
{
    struct ibv_ah_attr attr;

    return as_pointer(vb_address_of_sender(pd->context, port_num, wc, grh, &attr),
                      ibv_create_ah(pd, &attr));
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
    return as_status(on_object(ah, ah, "ibv_destroy_ah", vb_ah_destroy(ah)));
}

int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
    return as_status(make_on(qp, qp, "ibv_attach_mcast", vb_ud_attach(vb_qp_of(qp), gid, lid)));
}

int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
    return as_status(on_object(qp, qp, "ibv_detach_mcast", vb_ud_detach(vb_qp_of(qp), gid, lid)));
}

void offer_queues(struct verbs_context *verbs)
{
    verbs->context.ops.post_send = vb_post_send;
    verbs->context.ops.post_recv = vb_post_receive;
    verbs->context.ops.post_srq_recv = vb_srq_post;
    verbs->create_qp_ex = create_qp_ex;
    verbs->open_qp = open_qp;
    verbs->create_srq_ex = create_srq_ex;
    verbs->post_srq_ops = post_srq_ops;
    verbs->get_srq_num = get_srq_num;
    verbs->open_xrcd = open_xrcd;
    verbs->close_xrcd = close_xrcd;
}
