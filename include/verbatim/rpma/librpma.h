/*
 * librpma 1.3, as Verbatim implements it: reading, writing and flushing another process's memory.
 *
 * A call returns 0 or one of the negative RPMA_E_* codes, and logs the cause of a failure. It sets
 * its outputs only on success. Any call may return these, which are not repeated below:
 *
 *     RPMA_E_INVAL     a pointer is NULL that may not be, or a value is out of range
 *     RPMA_E_NOMEM     memory ran out
 *     RPMA_E_PROVIDER  a call to libibverbs or librdmacm failed
 *
 * A call that ends an object takes the address of the pointer to it, and sets that pointer to NULL.
 * If it is NULL already, the call succeeds. Unless its comment says otherwise, the object is gone
 * even when the call fails.
 *
 * Threads may share a peer, a region and a configuration. They may post to a connection and poll
 * its queues at once, but only one may take its events.
 */
#ifndef LIBRPMA_H
#define LIBRPMA_H 1

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Results */

#define RPMA_W_WAIT_FOR_COMPLETION (1) /* never returned */

#define RPMA_E_UNKNOWN (-100000)
#define RPMA_E_NOSUPP (-100001)
#define RPMA_E_PROVIDER (-100002)
#define RPMA_E_NOMEM (-100003)
#define RPMA_E_INVAL (-100004)
#define RPMA_E_NO_COMPLETION (-100005)
#define RPMA_E_NO_EVENT (-100006)
#define RPMA_E_AGAIN (-100007) /* never returned */
#define RPMA_E_SHARED_CHANNEL (-100008)
#define RPMA_E_NOT_SHARED_CHNL (-100009)

/* Never NULL. */
const char *rpma_err_2str(int ret);

struct rpma_conn;
struct rpma_conn_cfg;
struct rpma_conn_req;
struct rpma_cq;
struct rpma_ep;
struct rpma_mr_local;
struct rpma_mr_remote;
struct rpma_peer;
struct rpma_peer_cfg;
struct rpma_srq;
struct rpma_srq_cfg;

/* Devices */

#define RPMA_DEFAULT_TIMEOUT_MS 1000

enum rpma_util_ibv_context_type {
    RPMA_UTIL_IBV_CONTEXT_LOCAL,  /* the device that has the address */
    RPMA_UTIL_IBV_CONTEXT_REMOTE, /* the device that reaches it */
};

/* `addr` is a host name, or an IPv4 or IPv6 address. The context is librdmacm's: never close it. */
int rpma_utils_get_ibv_context(const char *addr, enum rpma_util_ibv_context_type type,
                               struct ibv_context **ibv_ctx_ptr);

/* Whether reliable connections can read and write regions that are paged on demand. */
int rpma_utils_ibv_context_is_odp_capable(struct ibv_context *ibv_ctx, int *is_odp_capable);

/* Peers. One owns the regions, endpoints and connections that may be used together. */

/* RPMA_E_UNKNOWN: the device refused, and gave no reason. */
int rpma_peer_new(struct ibv_context *ibv_ctx, struct rpma_peer **peer_ptr);

/* Fails, and keeps the peer, while a region, connection or shared receive queue uses it. */
int rpma_peer_delete(struct rpma_peer **peer_ptr);

/*
 * What a server declares about itself: whether a persistent flush makes its memory durable. That is
 * false until it is set.
 */

int rpma_peer_cfg_new(struct rpma_peer_cfg **pcfg_ptr);
int rpma_peer_cfg_delete(struct rpma_peer_cfg **pcfg_ptr);
int rpma_peer_cfg_set_direct_write_to_pmem(struct rpma_peer_cfg *pcfg, bool supported);
int rpma_peer_cfg_get_direct_write_to_pmem(const struct rpma_peer_cfg *pcfg, bool *supported);

/* A descriptor is the declaration as bytes to send. It needs no alignment. */
int rpma_peer_cfg_get_descriptor_size(const struct rpma_peer_cfg *pcfg, size_t *desc_size);
int rpma_peer_cfg_get_descriptor(const struct rpma_peer_cfg *pcfg, void *desc);

/* RPMA_E_INVAL: it is too short, or garbled. */
int rpma_peer_cfg_from_descriptor(const void *desc, size_t desc_size,
                                  struct rpma_peer_cfg **pcfg_ptr);

/* Regions */

#define RPMA_MR_USAGE_READ_SRC (1 << 0)  /* the other side reads it */
#define RPMA_MR_USAGE_READ_DST (1 << 1)  /* this side reads into it */
#define RPMA_MR_USAGE_WRITE_SRC (1 << 2) /* this side writes from it */
#define RPMA_MR_USAGE_WRITE_DST (1 << 3) /* the other side writes to it */
/* The other side flushes it. Either of these also lets that side read it. */
#define RPMA_MR_USAGE_FLUSH_TYPE_VISIBILITY (1 << 4)
#define RPMA_MR_USAGE_FLUSH_TYPE_PERSISTENT (1 << 5)
#define RPMA_MR_USAGE_SEND (1 << 6)
#define RPMA_MR_USAGE_RECV (1 << 7)

/* `usage` is one or more of those. */
int rpma_mr_reg(struct rpma_peer *peer, void *ptr, size_t size, int usage,
                struct rpma_mr_local **mr_ptr);

/* Keeps the region if it fails. */
int rpma_mr_dereg(struct rpma_mr_local **mr_ptr);

int rpma_mr_get_ptr(const struct rpma_mr_local *mr, void **ptr);
int rpma_mr_get_size(const struct rpma_mr_local *mr, size_t *size);

/*
 * `advice` and `flags` are those of ibv_advise_mr(3). A region that could be pinned has nothing to
 * prefetch, and the call succeeds. RPMA_E_NOSUPP: the device does not take that advice.
 */
int rpma_mr_advise(struct rpma_mr_local *mr, size_t offset, size_t len, int advice, uint32_t flags);

/*
 * A descriptor is what the other side needs to use a region, as bytes to send. It needs no
 * alignment. It is neither secret nor signed, so send it over a channel that you trust.
 */
int rpma_mr_get_descriptor_size(const struct rpma_mr_local *mr, size_t *desc_size);
int rpma_mr_get_descriptor(const struct rpma_mr_local *mr, void *desc);

/*
 * `desc_size` is the size that the sender was given, or more: anything less may cost the region its
 * durable flush. RPMA_E_INVAL: it is too short. RPMA_E_NOSUPP: it is garbled.
 */
int rpma_mr_remote_from_descriptor(const void *desc, size_t desc_size,
                                   struct rpma_mr_remote **mr_ptr);
int rpma_mr_remote_delete(struct rpma_mr_remote **mr_ptr);
int rpma_mr_remote_get_size(const struct rpma_mr_remote *mr, size_t *size);

/* Gives the RPMA_MR_USAGE_FLUSH_TYPE_* bits that it was registered with. */
int rpma_mr_remote_get_flush_type(const struct rpma_mr_remote *mr, int *flush_type);

/* The settings of a connection. They are copied when it is requested. */

int rpma_conn_cfg_new(struct rpma_conn_cfg **cfg_ptr);
int rpma_conn_cfg_delete(struct rpma_conn_cfg **cfg_ptr);

/* For resolving the address, and again for the route. RPMA_DEFAULT_TIMEOUT_MS at first. */
int rpma_conn_cfg_set_timeout(struct rpma_conn_cfg *cfg, int timeout_ms);
int rpma_conn_cfg_get_timeout(const struct rpma_conn_cfg *cfg, int *timeout_ms);

/* The completion, send and receive queues. 10 entries each at first. */
int rpma_conn_cfg_set_cq_size(struct rpma_conn_cfg *cfg, uint32_t cq_size);
int rpma_conn_cfg_get_cq_size(const struct rpma_conn_cfg *cfg, uint32_t *cq_size);
int rpma_conn_cfg_set_sq_size(struct rpma_conn_cfg *cfg, uint32_t sq_size);
int rpma_conn_cfg_get_sq_size(const struct rpma_conn_cfg *cfg, uint32_t *sq_size);
int rpma_conn_cfg_set_rq_size(struct rpma_conn_cfg *cfg, uint32_t rq_size);
int rpma_conn_cfg_get_rq_size(const struct rpma_conn_cfg *cfg, uint32_t *rq_size);

/* A completion queue apart for receives. With 0, as at first, they complete in the main one. */
int rpma_conn_cfg_set_rcq_size(struct rpma_conn_cfg *cfg, uint32_t rcq_size);
int rpma_conn_cfg_get_rcq_size(const struct rpma_conn_cfg *cfg, uint32_t *rcq_size);

/* Whether both completion queues are waited for at once, by rpma_conn_wait(). False at first. */
int rpma_conn_cfg_set_compl_channel(struct rpma_conn_cfg *cfg, bool shared);
int rpma_conn_cfg_get_compl_channel(const struct rpma_conn_cfg *cfg, bool *shared);

/*
 * Where receives come from; NULL, as at first, for the connection's own queue. One that has its own
 * completion queue overrides the rcq size, and cannot go with a shared completion channel.
 */
int rpma_conn_cfg_set_srq(struct rpma_conn_cfg *cfg, struct rpma_srq *srq);
int rpma_conn_cfg_get_srq(const struct rpma_conn_cfg *cfg, struct rpma_srq **srq_ptr);

/* Shared receive queues */

/* Both sizes are 100 at first. With an rcq size of 0, receives complete in their connections. */
int rpma_srq_cfg_new(struct rpma_srq_cfg **cfg_ptr);
int rpma_srq_cfg_delete(struct rpma_srq_cfg **cfg_ptr);
int rpma_srq_cfg_set_rq_size(struct rpma_srq_cfg *cfg, uint32_t rq_size);
int rpma_srq_cfg_get_rq_size(const struct rpma_srq_cfg *cfg, uint32_t *rq_size);
int rpma_srq_cfg_set_rcq_size(struct rpma_srq_cfg *cfg, uint32_t rcq_size);
int rpma_srq_cfg_get_rcq_size(const struct rpma_srq_cfg *cfg, uint32_t *rcq_size);

/* `cfg` may be NULL. */
int rpma_srq_new(struct rpma_peer *peer, struct rpma_srq_cfg *cfg, struct rpma_srq **srq_ptr);

/* Delete its connections first. */
int rpma_srq_delete(struct rpma_srq **srq_ptr);

/* Gives NULL if it has no completion queue. */
int rpma_srq_get_rcq(const struct rpma_srq *srq, struct rpma_cq **rcq_ptr);

/* Listening */

int rpma_ep_listen(struct rpma_peer *peer, const char *addr, const char *port,
                   struct rpma_ep **ep_ptr);

/* Its requests and connections live on. Keeps the endpoint if it fails. */
int rpma_ep_shutdown(struct rpma_ep **ep_ptr);

/* Readable when a request has come. */
int rpma_ep_get_fd(const struct rpma_ep *ep, int *fd);

/*
 * Waits for a request. `cfg` may be NULL. RPMA_E_NO_EVENT: there is none, and the descriptor was
 * made non-blocking. RPMA_E_INVAL: something else came, such as the removal of the device.
 */
int rpma_ep_next_conn_req(struct rpma_ep *ep, const struct rpma_conn_cfg *cfg,
                          struct rpma_conn_req **req_ptr);

/* Requests for a connection, outgoing and incoming */

/*
 * Bytes that go with a request (at most 56 on InfiniBand and RoCE) or with its acceptance (196).
 * They may arrive padded with zeros.
 */
struct rpma_conn_private_data {
    void *ptr;
    uint8_t len;
};

/* Finds the route, and sends nothing yet. `cfg` may be NULL. */
int rpma_conn_req_new(struct rpma_peer *peer, const char *addr, const char *port,
                      const struct rpma_conn_cfg *cfg, struct rpma_conn_req **req_ptr);

/* Rejects an incoming one. */
int rpma_conn_req_delete(struct rpma_conn_req **req_ptr);

/* What came with an incoming one. The bytes last as long as it, or the connection it becomes. */
int rpma_conn_req_get_private_data(const struct rpma_conn_req *req,
                                   struct rpma_conn_private_data *pdata);

/* As rpma_recv(), for a message that may come as soon as there is a connection. `dst` is needed. */
int rpma_conn_req_recv(struct rpma_conn_req *req, struct rpma_mr_local *dst, size_t offset,
                       size_t len, const void *op_context);

/*
 * Sends or accepts the request, and ends it whatever the result. `pdata` may be NULL, but not
 * empty. The connection's first event says how it went.
 */
int rpma_conn_req_connect(struct rpma_conn_req **req_ptr,
                          const struct rpma_conn_private_data *pdata, struct rpma_conn **conn_ptr);

/* Connections */

enum rpma_conn_event {
    RPMA_CONN_UNDEFINED = -1,
    RPMA_CONN_ESTABLISHED,
    RPMA_CONN_CLOSED, /* by either side, or by the other side's death */
    RPMA_CONN_LOST,   /* the handshake failed, or the device was removed */
    RPMA_CONN_REJECTED,
    RPMA_CONN_UNREACHABLE,
};

/* Never NULL. */
const char *rpma_utils_conn_event_2str(enum rpma_conn_event conn_event);

/*
 * Waits for an event. RPMA_E_NO_EVENT: there is none, and the descriptor was made non-blocking.
 * RPMA_E_UNKNOWN: one came that is none of the above.
 */
int rpma_conn_next_event(struct rpma_conn *conn, enum rpma_conn_event *event);
int rpma_conn_get_event_fd(const struct rpma_conn *conn, int *fd);

/* What the other side gave. A client has it from RPMA_CONN_ESTABLISHED on. */
int rpma_conn_get_private_data(const struct rpma_conn *conn, struct rpma_conn_private_data *pdata);

/* Takes the other side's declaration, without which no persistent flush is sent. */
int rpma_conn_apply_remote_peer_cfg(struct rpma_conn *conn, const struct rpma_peer_cfg *pcfg);

/* The number in its completions. */
int rpma_conn_get_qp_num(const struct rpma_conn *conn, uint32_t *qp_num);

/* The queues belong to the connection. The second gives NULL if it has none apart for receives. */
int rpma_conn_get_cq(const struct rpma_conn *conn, struct rpma_cq **cq_ptr);
int rpma_conn_get_rcq(const struct rpma_conn *conn, struct rpma_cq **rcq_ptr);

/* Both sides call it: one to begin, and the other after RPMA_CONN_CLOSED. */
int rpma_conn_disconnect(struct rpma_conn *conn);
int rpma_conn_delete(struct rpma_conn **conn_ptr);

/*
 * Operations
 *
 * Each only starts the work. `op_context` comes back as the wr_id of its completion. A failed one
 * breaks the connection. A place in the send queue comes free when its own completion, or a later
 * one, has been taken. Ranges must lie inside their regions, and be shorter than 4 GiB.
 *
 * For an operation of no bytes, the regions may be NULL and the offsets 0.
 */

#define RPMA_F_COMPLETION_ON_ERROR (1 << 0)
#define RPMA_F_COMPLETION_ALWAYS (1 << 1 | RPMA_F_COMPLETION_ON_ERROR)

int rpma_read(struct rpma_conn *conn, struct rpma_mr_local *dst, size_t dst_offset,
              const struct rpma_mr_remote *src, size_t src_offset, size_t len, int flags,
              const void *op_context);

int rpma_write(struct rpma_conn *conn, struct rpma_mr_remote *dst, size_t dst_offset,
               const struct rpma_mr_local *src, size_t src_offset, size_t len, int flags,
               const void *op_context);

/* Also completes a receive on the other side, where `imm` is ntohl(wc.imm_data). */
int rpma_write_with_imm(struct rpma_conn *conn, struct rpma_mr_remote *dst, size_t dst_offset,
                        const struct rpma_mr_local *src, size_t src_offset, size_t len, int flags,
                        uint32_t imm, const void *op_context);

#define RPMA_ATOMIC_WRITE_ALIGNMENT 8

/*
 * Stores 8 aligned bytes at once, after earlier reads and flushes have finished. `src` need not be
 * registered, and is copied before the call returns. It completes as IBV_WC_RDMA_WRITE.
 */
int rpma_atomic_write(struct rpma_conn *conn, struct rpma_mr_remote *dst, size_t dst_offset,
                      const char src[8], int flags, const void *op_context);

enum rpma_flush_type {
    RPMA_FLUSH_TYPE_PERSISTENT, /* they will outlast a power cut */
    RPMA_FLUSH_TYPE_VISIBILITY, /* the other side can see them */
};

/*
 * Completes, as IBV_WC_RDMA_READ, when that holds for earlier writes to the range, which may be of
 * any length. RPMA_E_NOSUPP: the region was not registered for that type, or it is persistent and
 * rpma_conn_apply_remote_peer_cfg() has not allowed it.
 */
int rpma_flush(struct rpma_conn *conn, struct rpma_mr_remote *dst, size_t dst_offset, size_t len,
               enum rpma_flush_type type, int flags, const void *op_context);

/* A message waits for the other side to post a receive. */
int rpma_send(struct rpma_conn *conn, const struct rpma_mr_local *src, size_t offset, size_t len,
              int flags, const void *op_context);
int rpma_send_with_imm(struct rpma_conn *conn, const struct rpma_mr_local *src, size_t offset,
                       size_t len, int flags, uint32_t imm, const void *op_context);

/* A receive always completes. Count on no order among the buffers. */
int rpma_recv(struct rpma_conn *conn, struct rpma_mr_local *dst, size_t offset, size_t len,
              const void *op_context);
int rpma_srq_recv(struct rpma_srq *srq, struct rpma_mr_local *dst, size_t offset, size_t len,
                  const void *op_context);

/* Completions */

/*
 * Takes up to `num_entries` without waiting. `num_entries_got` may be NULL if that is 1. Look at
 * each one's status. RPMA_E_NO_COMPLETION: there is none.
 */
int rpma_cq_get_wc(struct rpma_cq *cq, int num_entries, struct ibv_wc *wc, int *num_entries_got);

/*
 * Sleeps until a completion has been added since the last wait. It may have been taken already, and
 * there may be several, so take all that there are before waiting again.
 *
 * RPMA_E_NO_COMPLETION: a signal came, or the descriptor was made non-blocking and there is no
 * news. RPMA_E_SHARED_CHANNEL: use rpma_conn_wait().
 */
int rpma_cq_wait(struct rpma_cq *cq);

/* Readable when rpma_cq_wait() would not sleep. */
int rpma_cq_get_fd(const struct rpma_cq *cq, int *fd);

/*
 * The same for both queues of a connection, giving the one with news. `flags` is ignored, and
 * `is_rcq` may be NULL. RPMA_E_NOT_SHARED_CHNL: rpma_conn_cfg_set_compl_channel() did not ask.
 */
int rpma_conn_wait(struct rpma_conn *conn, int flags, struct rpma_cq **cq, bool *is_rcq);
int rpma_conn_get_compl_fd(const struct rpma_conn *conn, int *fd);

/* Logging */

enum rpma_log_level {
    RPMA_LOG_DISABLED = -1,
    RPMA_LOG_LEVEL_FATAL,
    RPMA_LOG_LEVEL_ERROR,   /* why a call failed */
    RPMA_LOG_LEVEL_WARNING, /* a call succeeded, but may not do what was meant */
    RPMA_LOG_LEVEL_NOTICE,  /* the life of connections */
    RPMA_LOG_LEVEL_INFO,
    RPMA_LOG_LEVEL_DEBUG,
};

enum rpma_log_threshold {
    /* The last level that is logged at all: RPMA_LOG_LEVEL_WARNING at first. */
    RPMA_LOG_THRESHOLD,
    /* The last that the default function copies to stderr: RPMA_LOG_DISABLED at first. */
    RPMA_LOG_THRESHOLD_AUX,
    RPMA_LOG_THRESHOLD_MAX,
};

int rpma_log_set_threshold(enum rpma_log_threshold threshold, enum rpma_log_level level);
int rpma_log_get_threshold(enum rpma_log_threshold threshold, enum rpma_log_level *level);

/* Any thread may call it. The format is printf's, and ends with a newline. */
typedef void rpma_log_function(enum rpma_log_level level, const char *file_name, const int line_no,
                               const char *function_name, const char *message_format, ...);

/* The default function writes to syslog(3). */
#define RPMA_LOG_USE_DEFAULT_FUNCTION (NULL)

int rpma_log_set_function(rpma_log_function *log_function);

#ifdef __cplusplus
}
#endif

#endif
