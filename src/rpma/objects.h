/* The library's objects, and the calls between its files. Those return 0 or an RPMA_E_* code. */
#pragma once

#include <rdma/rdma_cma.h>
#include <stdatomic.h>

#include "rpma/abi.h"
#include "rpma/fault.h"
#include "rpma/log.h"

#define INLINE static inline __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))

#define FLUSH_USAGES (RPMA_MR_USAGE_FLUSH_TYPE_VISIBILITY | RPMA_MR_USAGE_FLUSH_TYPE_PERSISTENT)

/* Operations that only some devices have. Each is used only if both ends have it. */
enum native {
    NATIVE_FLUSH = 1 << 0,
    NATIVE_ATOMIC_WRITE = 1 << 1,
    NATIVE_ALL = NATIVE_FLUSH | NATIVE_ATOMIC_WRITE,
};

struct rpma_peer {
    struct ibv_pd *pd;
    unsigned natives;
    bool pages_on_demand;
};

struct rpma_peer_cfg {
    atomic_bool is_durable;
};

/* A region, as requests name it. */
struct extent {
    uint64_t address;
    uint64_t size;
    uint32_t key;
};

static inline bool covers(const struct extent *extent, size_t offset, size_t length)
{
    return offset <= extent->size && length <= extent->size - offset;
}

struct rpma_mr_local {
    struct extent extent;
    struct ibv_mr *mr;
    uint8_t usage;
    uint8_t natives;
    bool is_pinned;
};

struct rpma_mr_remote {
    struct extent extent;
    uint8_t usage;
    uint8_t natives;
};

/* One that does not exist has no `cq`. */
struct rpma_cq {
    struct ibv_cq *cq;
    const struct ibv_context_ops *ops; /* its context's, a load nearer; a fault may change them */
    struct ibv_comp_channel *channel;
    bool shares_channel;
};

struct rpma_srq_cfg {
    _Atomic uint32_t rq_size;
    _Atomic uint32_t rcq_size;
};

struct rpma_srq {
    struct ibv_srq *srq;
    struct rpma_cq rcq;
};

struct rpma_conn_cfg {
    _Atomic int timeout_ms;
    _Atomic uint32_t cq_size;
    _Atomic uint32_t rcq_size;
    _Atomic uint32_t sq_size;
    _Atomic uint32_t rq_size;
    atomic_bool shares_channel;
    struct rpma_srq *_Atomic srq;
};

/* Whatever has not been made yet is NULL, so one function undoes any part of the making. */
struct rpma_conn {
    struct ibv_qp *qp;
    const struct ibv_context_ops *ops; /* its context's */
    struct ibv_qp_ex *builder;         /* if it has any natives */
    unsigned natives;
    atomic_bool peer_is_durable;
    atomic_bool has_warned;
    struct rpma_cq cq;
    struct rpma_cq rcq;
    struct ibv_comp_channel *shared_channel;
    struct ibv_mr *sink; /* for the reads that stand in for flushes */
    struct rdma_cm_id *id;
    struct rdma_event_channel *events;
    uint8_t private_length;
    _Alignas(max_align_t) char private_data[UINT8_MAX];
};

/* It becomes its connection where it stands. */
struct rpma_conn_req {
    struct rpma_conn conn;
    bool is_incoming;
};

struct rpma_ep {
    struct rpma_peer *peer;
    struct rdma_cm_id *id;
    struct rdma_event_channel *events;
};

extern const struct rpma_conn_cfg vb_rpma_default_conn_cfg;
extern const struct rpma_srq_cfg vb_rpma_default_srq_cfg;

/* Gives a new, bound id. `port` may be NULL, and so may `events`, which makes it synchronous. */
int vb_rpma_bind(struct rdma_event_channel *events, const char *host, const char *port,
                 struct rdma_cm_id **id);
/* Gives a new id whose route is resolved. */
int vb_rpma_resolve(const char *host, const char *port, int timeout_ms, struct rdma_cm_id **id);
int vb_rpma_id_destroy(struct rdma_cm_id *id);

/* RPMA_E_NO_EVENT if the channel does not block, and has none. */
int vb_rpma_event_take(struct rdma_event_channel *events, struct rdma_cm_event **event);

int vb_rpma_register(const struct rpma_peer *peer, void *address, size_t size, int usage,
                     struct rpma_mr_local *local);

/* It gets a channel of its own if `shared` is NULL. Closing is allowed either way. */
int vb_rpma_cq_open(struct rpma_cq *cq, struct ibv_context *context, uint32_t size,
                    struct ibv_comp_channel *shared);
int vb_rpma_cq_close(struct rpma_cq *cq);
int vb_rpma_channel_open(struct ibv_context *context, struct ibv_comp_channel **channel);
int vb_rpma_channel_close(struct ibv_comp_channel *channel);

/* Waits for news of one of the channel's queues, and asks for its next. */
int vb_rpma_channel_wait(struct ibv_comp_channel *channel, struct rpma_cq **cq);

/* All that a connection with an id needs to carry data. Closing is allowed either way. */
int vb_rpma_queues_open(struct rpma_conn *conn, const struct rpma_peer *peer,
                        const struct rpma_conn_cfg *cfg);
int vb_rpma_queues_close(struct rpma_conn *conn);

/* Takes over the event and its id, whatever the result. */
int vb_rpma_request_from_event(struct rpma_peer *peer, struct rdma_cm_event *event,
                               const struct rpma_conn_cfg *cfg, struct rpma_conn_req **request);

void vb_rpma_conn_keep_private_data(struct rpma_conn *conn, const struct rdma_cm_event *event);
int vb_rpma_conn_destroy(struct rpma_conn *conn);

/* Whether all of a range is mapped for writing and within its files, and some of it is shared. */
bool vb_rpma_is_shared_file(const void *address, size_t size);
