/* The replies behind `rdma resource`. */
#include <errno.h>
#include <stdlib.h>

#include "adapter/census.h"
#include "loader/netlink/nldev.h"

/* Of an SRQ's QP numbers. More would not fit in the page that readers give a reply. */
#define MOST_USERS 256

/* The objects of one process. */
struct holder {
    pid_t pid;
    const struct vb_resource *records;
    uint32_t count;
};

static void put_id(struct vb_exchange *exchange, uint16_t type, uint32_t id)
{
    if (id)
        vb_put_u32(exchange, type, id);
}

static void put_pd(struct vb_exchange *exchange, const struct vb_resource *pd)
{
    vb_put_u64(exchange, RDMA_NLDEV_ATTR_RES_USECNT, pd->users);
    put_id(exchange, RDMA_NLDEV_ATTR_RES_CTXN, pd->parent);
}

static void put_cq(struct vb_exchange *exchange, const struct vb_resource *cq)
{
    vb_put_u32(exchange, RDMA_NLDEV_ATTR_RES_CQE, cq->cq.size);
    vb_put_u64(exchange, RDMA_NLDEV_ATTR_RES_USECNT, cq->users);
    put_id(exchange, RDMA_NLDEV_ATTR_RES_CTXN, cq->parent);
}

static void put_qp(struct vb_exchange *exchange, const struct vb_resource *qp)
{
    if (qp->type == IBV_QPT_RC || qp->type == IBV_QPT_UC) {
        vb_put_u32(exchange, RDMA_NLDEV_ATTR_RES_RQPN, qp->qp.peer_number);
        vb_put_u32(exchange, RDMA_NLDEV_ATTR_RES_RQ_PSN, qp->qp.receive_psn);
    }
    vb_put_u32(exchange, RDMA_NLDEV_ATTR_RES_SQ_PSN, qp->qp.send_psn);
    vb_put_u8(exchange, RDMA_NLDEV_ATTR_RES_TYPE, qp->type);
    vb_put_u8(exchange, RDMA_NLDEV_ATTR_RES_STATE, qp->state);
    put_id(exchange, RDMA_NLDEV_ATTR_RES_PDN, qp->parent);
}

static void put_address(struct vb_exchange *exchange, uint16_t type,
                        const struct vb_cm_address *address)
{
    struct sockaddr_storage storage;

    vb_cm_address_export(address, &storage);
    if (storage.ss_family)
        vb_put(exchange, type, &storage, sizeof(storage));
}

static void put_cm_id(struct vb_exchange *exchange, const struct vb_resource *id)
{
    if (id->cm.qp_number) {
        vb_put_u32(exchange, RDMA_NLDEV_ATTR_RES_LQPN, id->cm.qp_number);
        vb_put_u8(exchange, RDMA_NLDEV_ATTR_RES_TYPE, id->type);
    }
    vb_put_u32(exchange, RDMA_NLDEV_ATTR_RES_PS, id->cm.space);
    vb_put_u8(exchange, RDMA_NLDEV_ATTR_RES_STATE, id->state);
    put_address(exchange, RDMA_NLDEV_ATTR_RES_SRC_ADDR, &id->cm.local);
    put_address(exchange, RDMA_NLDEV_ATTR_RES_DST_ADDR, &id->cm.remote);
}

/* The kernel shows keys only to an administrator. Whoever can read these can read the key table. */
static void put_mr(struct vb_exchange *exchange, const struct vb_resource *mr)
{
    vb_put_u32(exchange, RDMA_NLDEV_ATTR_RES_RKEY, mr->mr.key);
    vb_put_u32(exchange, RDMA_NLDEV_ATTR_RES_LKEY, mr->mr.key);
    vb_put_u64(exchange, RDMA_NLDEV_ATTR_RES_IOVA, mr->mr.iova);
    vb_put_u64(exchange, RDMA_NLDEV_ATTR_RES_MRLEN, mr->mr.length);
    put_id(exchange, RDMA_NLDEV_ATTR_RES_PDN, mr->parent);
}

static void put_srq(struct vb_exchange *exchange, const struct vb_resource *srq)
{
    vb_put_u8(exchange, RDMA_NLDEV_ATTR_RES_TYPE, srq->type);
    put_id(exchange, RDMA_NLDEV_ATTR_RES_PDN, srq->parent);
    put_id(exchange, RDMA_NLDEV_ATTR_RES_CQN, srq->srq_cq);
}

#define ATTRIBUTES(name)                                                                           \
    RDMA_NLDEV_CMD_RES_##name##_GET, RDMA_NLDEV_ATTR_RES_##name, RDMA_NLDEV_ATTR_RES_##name##_ENTRY

static const struct kind {
    const char *name;
    uint16_t command;
    uint16_t table;
    uint16_t entry;
    uint16_t id;
    void (*put)(struct vb_exchange *exchange, const struct vb_resource *record);
} kinds[VB_RESOURCE_KIND_COUNT] = {
    [VB_RESOURCE_PD] = {"pd", ATTRIBUTES(PD), RDMA_NLDEV_ATTR_RES_PDN, put_pd},
    [VB_RESOURCE_CQ] = {"cq", ATTRIBUTES(CQ), RDMA_NLDEV_ATTR_RES_CQN, put_cq},
    [VB_RESOURCE_QP] = {"qp", ATTRIBUTES(QP), RDMA_NLDEV_ATTR_RES_LQPN, put_qp},
    [VB_RESOURCE_CM_ID] = {"cm_id", ATTRIBUTES(CM_ID), RDMA_NLDEV_ATTR_RES_CM_IDN, put_cm_id},
    [VB_RESOURCE_MR] = {"mr", ATTRIBUTES(MR), RDMA_NLDEV_ATTR_RES_MRN, put_mr},
    [VB_RESOURCE_CONTEXT] = {"ctx", ATTRIBUTES(CTX), RDMA_NLDEV_ATTR_RES_CTXN},
    [VB_RESOURCE_SRQ] = {"srq", ATTRIBUTES(SRQ), RDMA_NLDEV_ATTR_RES_SRQN, put_srq},
};

enum vb_resource_kind vb_nldev_kind_of(uint32_t command)
{
    for (unsigned kind = VB_RESOURCE_PD; kind < VB_RESOURCE_KIND_COUNT; kind++) {
        if (kinds[kind].command == command)
            return kind;
    }
    return VB_NO_RESOURCE;
}

struct totals {
    uint32_t device;
    uint64_t counts[VB_RESOURCE_KIND_COUNT];
};

static int add_counts(const struct vb_resident *resident, void *context)
{
    struct totals *totals = context;
    struct vb_resource_summary summary = vb_resident_summary(resident);

    for (unsigned kind = 0; kind < VB_RESOURCE_KIND_COUNT; kind++)
        totals->counts[kind] +=
            (uint64_t)summary.counts[totals->device][kind] + summary.counts[VB_EVERY_DEVICE][kind];
    return 0;
}

int vb_nldev_summarise(struct vb_exchange *exchange, const struct vb_facts *facts)
{
    struct totals totals = {facts->device_index};
    int error = vb_census_of_host(add_counts, &totals);

    if (error)
        return error;

    size_t start = vb_nldev_begin(exchange, facts);
    size_t table = vb_nest_begin(exchange, RDMA_NLDEV_ATTR_RES_SUMMARY);

    for (unsigned kind = VB_RESOURCE_PD; kind < VB_RESOURCE_KIND_COUNT; kind++) {
        size_t entry = vb_nest_begin(exchange, RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY);

        vb_put_text(exchange, RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_NAME, kinds[kind].name);
        vb_put_u64(exchange, RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_CURR, totals.counts[kind]);
        vb_nest_end(exchange, entry);
    }
    vb_nest_end(exchange, table);
    vb_reply_end(exchange, start);
    return 0;
}

/* One by one, since `rdma` cuts a range of long numbers short. */
static void put_users_of_srq(struct vb_exchange *exchange, const struct holder *holder, uint32_t id)
{
    size_t table = vb_nest_begin(exchange, RDMA_NLDEV_ATTR_RES_QP);

    for (uint32_t i = 0, users = 0; i < holder->count && users < MOST_USERS; i++) {
        if (holder->records[i].kind != VB_RESOURCE_QP || holder->records[i].qp.srq != id)
            continue;

        size_t entry = vb_nest_begin(exchange, RDMA_NLDEV_ATTR_RES_QP_ENTRY);

        vb_put_u32(exchange, RDMA_NLDEV_ATTR_RES_LQPN, holder->records[i].qp.number);
        vb_nest_end(exchange, entry);
        users++;
    }
    vb_nest_end(exchange, table);
}

struct search {
    struct vb_exchange *exchange;
    const struct vb_facts *facts;
    enum vb_resource_kind kind;
    uint32_t id; /* 0 in a dump */
    bool has_found;
};

static uint32_t id_of(const struct vb_resource *record)
{
    return record->kind == VB_RESOURCE_QP ? record->qp.number : record->id;
}

static bool is_wanted(const struct search *search, const struct vb_resource *record)
{
    bool has_port = search->kind == VB_RESOURCE_QP || search->kind == VB_RESOURCE_CM_ID;
    uint32_t port = search->facts->port_number;

    return record->kind == search->kind &&
           (record->device == search->facts->device_index || record->device == VB_EVERY_DEVICE) &&
           (!has_port || !port || port == record->port) &&
           (!search->id || search->id == id_of(record));
}

static void put_object(struct vb_exchange *exchange, const struct holder *holder,
                       const struct vb_resource *record)
{
    const struct kind *kind = &kinds[record->kind];

    put_id(exchange, RDMA_NLDEV_ATTR_PORT_INDEX, record->port);
    vb_put_u32(exchange, kind->id, id_of(record));
    if (kind->put)
        kind->put(exchange, record);
    if (record->kind == VB_RESOURCE_SRQ)
        put_users_of_srq(exchange, holder, record->id);
    vb_put_u32(exchange, RDMA_NLDEV_ATTR_RES_PID, (uint32_t)holder->pid);
}

static void reply_with(const struct search *search, const struct holder *holder,
                       const struct vb_resource *record)
{
    struct vb_exchange *exchange = search->exchange;
    size_t start = vb_nldev_begin(exchange, search->facts);

    if (vb_is_dump(exchange)) {
        size_t table = vb_nest_begin(exchange, kinds[search->kind].table);
        size_t entry = vb_nest_begin(exchange, kinds[search->kind].entry);

        put_object(exchange, holder, record);
        vb_nest_end(exchange, entry);
        vb_nest_end(exchange, table);
    } else {
        put_object(exchange, holder, record);
    }
    vb_reply_end(exchange, start);
}

static int search_process(const struct vb_resident *resident, void *context)
{
    struct search *search = context;
    struct holder holder = {resident->pid};
    struct vb_resource *records = vb_resident_resources(resident, &holder.count);

    if (!records)
        return ENOMEM;
    holder.records = records;
    for (uint32_t i = 0; i < holder.count; i++) {
        if (is_wanted(search, &records[i])) {
            reply_with(search, &holder, &records[i]);
            search->has_found = true;
        }
    }
    free(records);
    return 0;
}

int vb_nldev_list(struct vb_exchange *exchange, const struct vb_facts *facts,
                  enum vb_resource_kind kind)
{
    struct search search = {exchange, facts, kind};

    if (vb_is_dump(exchange))
        return vb_census_of_host(search_process, &search);
    if (!vb_request_u32(exchange, kinds[kind].id, &search.id))
        return EINVAL;

    int error = search.id ? vb_census_of_host(search_process, &search) : 0;

    return error || search.has_found ? error : ENOENT;
}
