/* SRD queue pairs, and CQs that say more of their receives. */
#include <inttypes.h>
#include <stdlib.h>

#include "adapter/address_numbers.h"
#include "efa/front.h"

#define CREATE_QP "efadv_create_qp_ex"
#define CREATE_CQ "efadv_create_cq"
#define QP_FLAGS (EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV | EFADV_QP_FLAGS_INLINE_WRITE)
#define WC_FLAGS (EFADV_WC_EX_WITH_SGID | EFADV_WC_EX_WITH_IS_UNSOLICITED)

struct readers {
    struct efadv_cq dv;
    const struct vb_cq *cq;
};

/* Copies a caller's structure into ours. What a newer one has beyond that must be zero. */
static int take(void *to, size_t room, const void *from, size_t size, const char *call)
{
    for (size_t i = room; i < size; i++) {
        if (((const char *)from)[i])
            return vb_refuse(EINVAL,
                             "%s was refused: byte %zu of its attributes is set, and only the "
                             "first %zu are known",
                             call, i, room);
    }
    memcpy(to, from, VB_MIN(room, size));
    return 0;
}

static int check_qp(const struct ibv_qp_init_attr_ex *attr, const struct efadv_qp_init_attr *efa,
                    const char *call)
{
    if (attr->qp_type != IBV_QPT_DRIVER)
        return vb_refuse(EINVAL, "%s was refused: qp_type is %d, and must be IBV_QPT_DRIVER", call,
                         attr->qp_type);
    if (efa->comp_mask || efa->reserved)
        return vb_refuse(EINVAL,
                         "%s was refused: comp_mask is %#" PRIx64
                         " and reserved %#x, and both must be 0",
                         call, efa->comp_mask, efa->reserved);
    if (efa->driver_qp_type != EFADV_QP_DRIVER_TYPE_SRD)
        return vb_refuse(EOPNOTSUPP, "%s was refused: there is no driver_qp_type %u", call,
                         efa->driver_qp_type);
    if ((efa->flags & ~QP_FLAGS) || (efa->wr_flags & ~(uint64_t)EFADV_WR_EX_WITH_PROCESSING_HINTS))
        return vb_refuse(EOPNOTSUPP,
                         "%s was refused: flags %#x or wr_flags %#" PRIx64 " has unknown bits",
                         call, efa->flags, efa->wr_flags);
    return vb_check_limit(call, "max_send_wr", attr->cap.max_send_wr,
                          deepest_send_queue(efa->flags & EFADV_QP_FLAGS_INLINE_WRITE));
}

static struct ibv_qp *create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
                                const struct efadv_qp_init_attr *efa, const char *call)
{
    struct vb_qp_options options = {
        .is_srd = true,
        .has_inline_writes = efa->flags & EFADV_QP_FLAGS_INLINE_WRITE,
        .takes_unsolicited_writes = efa->flags & EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV,
    };

    if (as_status(check_qp(attr, efa, call)))
        return NULL;
    return vb_context_of(context)->front->create_qp(context, attr, &options);
}

struct ibv_qp *efadv_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
                                  struct efadv_qp_init_attr *efa_attr, uint32_t size)
{
    struct efadv_qp_init_attr efa = {0};
    int error = check_call(CREATE_QP, size, END_OF(struct efadv_qp_init_attr, driver_qp_type))
                    ?: take(&efa, sizeof(efa), efa_attr, size, CREATE_QP);

    return as_status(error) ? NULL : create_qp(context, attr, &efa, CREATE_QP);
}

struct ibv_qp *efadv_create_driver_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr,
                                      uint32_t driver_qp_type)
{
    const char *call = "efadv_create_driver_qp";

    if (as_status(check_device(call)))
        return NULL;

    struct ibv_qp_init_attr_ex extended = {
        .qp_context = attr->qp_context,
        .send_cq = attr->send_cq,
        .recv_cq = attr->recv_cq,
        .srq = attr->srq,
        .cap = attr->cap,
        .qp_type = attr->qp_type,
        .sq_sig_all = attr->sq_sig_all,
        .comp_mask = IBV_QP_INIT_ATTR_PD,
        .pd = pd,
    };
    struct ibv_qp *qp =
        create_qp(pd->context, &extended, &(struct efadv_qp_init_attr){0, driver_qp_type}, call);

    if (qp)
        attr->cap = extended.cap;
    return qp;
}

/* A hint changes only how fast an adapter is. */
static void ignore_hints(struct efadv_qp *qp, uint32_t hints)
{
}

struct efadv_qp *efadv_qp_from_ibv_qp_ex(struct ibv_qp_ex *qp)
{
    static struct efadv_qp setters = {.wr_set_processing_hints = ignore_hints};

    return as_status(check_device("efadv_qp_from_ibv_qp_ex")) ? NULL : &setters;
}

static const struct vb_cq *cq_with(struct efadv_cq *dv)
{
    return vb_container_of(dv, struct readers, dv)->cq;
}

/* The adapter gives the GID only of a sender that has no number. */
static int read_sgid(struct efadv_cq *dv, union ibv_gid *sgid)
{
    const struct vb_cq *cq = cq_with(dv);

    if (cq->current.opcode != IBV_WC_RECV || cq->current.slid != VB_NO_AHN)
        return -ENOENT;
    *sgid = cq->current_detail.sender;
    return 0;
}

static bool is_unsolicited(struct efadv_cq *dv)
{
    const struct vb_cq *cq = cq_with(dv);

    return cq->current.opcode == IBV_WC_RECV_RDMA_WITH_IMM && cq->current_detail.is_unsolicited;
}

/* As with the adapter's provider, a reader that was not asked for is NULL. */
static int attach_readers(struct vb_cq *cq, uint64_t wc_flags, const char *call)
{
    struct readers *made = malloc(sizeof(*made));
    void *none = NULL;

    if (!made)
        return vb_refuse_memory(call);
    *made = (struct readers){
        .dv.wc_read_sgid = wc_flags & EFADV_WC_EX_WITH_SGID ? read_sgid : NULL,
        .dv.wc_is_unsolicited = wc_flags & EFADV_WC_EX_WITH_IS_UNSOLICITED ? is_unsolicited : NULL,
        .cq = cq,
    };
    if (!atomic_compare_exchange_strong(&cq->vendor_readers, &none, made))
        free(made);
    return 0;
}

static int check_cq(const struct efadv_cq_init_attr *efa)
{
    if (efa->comp_mask)
        return vb_refuse(EINVAL, CREATE_CQ " was refused: comp_mask is %#" PRIx64 ", and must be 0",
                         efa->comp_mask);
    if ((efa->wc_flags & ~(uint64_t)WC_FLAGS) || efa->flags)
        return vb_refuse(EOPNOTSUPP,
                         CREATE_CQ " was refused: wc_flags %#" PRIx64 " or flags %#" PRIx64
                                   " asks for something that is not supported",
                         efa->wc_flags, efa->flags);
    return 0;
}

struct ibv_cq_ex *efadv_create_cq(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr,
                                  struct efadv_cq_init_attr *efa_attr, uint32_t size)
{
    struct efadv_cq_init_attr efa = {0};
    int error = check_call(CREATE_CQ, size, END_OF(struct efadv_cq_init_attr, wc_flags))
                    ?: take(&efa, sizeof(efa), efa_attr, size, CREATE_CQ);

    if (as_status(error ?: check_cq(&efa)))
        return NULL;

    struct ibv_cq_ex *cq =
        vb_context_of(context)->front->create_cq(context, attr, &(struct vb_cq_options){0});

    if (!cq || !(error = attach_readers(vb_cq_of(ibv_cq_ex_to_cq(cq)), efa.wc_flags, CREATE_CQ)))
        return cq;
    vb_cq_destroy(vb_cq_of(ibv_cq_ex_to_cq(cq)));
    errno = error;
    return NULL;
}

/* Any extended CQ has one, however it was created. */
struct efadv_cq *efadv_cq_from_ibv_cq_ex(struct ibv_cq_ex *cq)
{
    const char *call = "efadv_cq_from_ibv_cq_ex";

    if (as_status(check_device(call)))
        return NULL;

    struct vb_cq *own = vb_cq_of(ibv_cq_ex_to_cq(cq));

    if (!own->vendor_readers && as_status(attach_readers(own, 0, call)))
        return NULL;
    return own->vendor_readers;
}
