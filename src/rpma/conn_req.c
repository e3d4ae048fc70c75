/* Requests for a connection. One has all that its connection will need, so connecting only asks. */
#include <stdlib.h>

#include "rpma/objects.h"

#define MOST_RETRIES 7 /* for a missing receive, that means for ever */

_Static_assert(offsetof(struct rpma_conn_req, conn) == 0, "a request is freed as its connection");

/* With a channel of its own from the start, its events never reach the listener. */
static int equip(struct rpma_conn *conn, const struct rpma_peer *peer,
                 const struct rpma_conn_cfg *cfg)
{
    conn->events = attempt_new(rdma_create_event_channel());
    if (!conn->events)
        return provider_failed("rdma_create_event_channel", -1);
    if (attempt(rdma_migrate_id(conn->id, conn->events)))
        return provider_failed("rdma_migrate_id", -1);
    return vb_rpma_queues_open(conn, peer, cfg);
}

static int reject(struct rdma_cm_id *id)
{
    return attempt_release(rdma_reject(id, NULL, 0)) ? provider_failed("rdma_reject", -1) : 0;
}

static int destroy(struct rpma_conn_req *request)
{
    int result = request->is_incoming ? reject(request->conn.id) : 0;

    return first_failure(result, vb_rpma_conn_destroy(&request->conn));
}

static int hand_out(struct rpma_conn_req *request, int result, struct rpma_conn_req **output)
{
    if (result)
        destroy(request);
    else
        *output = request;
    return result;
}

int rpma_conn_req_new(struct rpma_peer *peer, const char *addr, const char *port,
                      const struct rpma_conn_cfg *cfg, struct rpma_conn_req **req_ptr)
{
    if (is_missing(peer) || is_missing(addr) || is_missing(port) || is_missing(req_ptr))
        return RPMA_E_INVAL;
    cfg = cfg ? cfg : &vb_rpma_default_conn_cfg;

    struct rpma_conn_req *request = attempt_new(calloc(1, sizeof(*request)));

    if (!request)
        return out_of_memory();

    int result = vb_rpma_resolve(addr, port, cfg->timeout_ms, &request->conn.id);

    if (!result && attempt(rdma_resolve_route(request->conn.id, cfg->timeout_ms)))
        result = fail(RPMA_E_PROVIDER, "there is no route to \"%s\": %m", addr);
    if (!result)
        result = equip(&request->conn, peer, cfg);
    return hand_out(request, result, req_ptr);
}

int vb_rpma_request_from_event(struct rpma_peer *peer, struct rdma_cm_event *event,
                               const struct rpma_conn_cfg *cfg, struct rpma_conn_req **request)
{
    struct rpma_conn_req *made = attempt_new(calloc(1, sizeof(*made)));
    struct rdma_cm_id *id = event->id;

    if (made)
        vb_rpma_conn_keep_private_data(&made->conn, event);

    int result =
        attempt_release(rdma_ack_cm_event(event)) ? provider_failed("rdma_ack_cm_event", -1) : 0;

    if (!made) {
        reject(id);
        vb_rpma_id_destroy(id);
        return out_of_memory();
    }
    made->is_incoming = true;
    made->conn.id = id;
    if (!result)
        result = equip(&made->conn, peer, cfg ? cfg : &vb_rpma_default_conn_cfg);
    return hand_out(made, result, request);
}

int rpma_conn_req_delete(struct rpma_conn_req **req_ptr)
{
    if (is_missing(req_ptr))
        return RPMA_E_INVAL;

    struct rpma_conn_req *request = *req_ptr;

    *req_ptr = NULL;
    return request ? destroy(request) : 0;
}

int rpma_conn_req_get_private_data(const struct rpma_conn_req *req,
                                   struct rpma_conn_private_data *pdata)
{
    if (is_missing(req) || is_missing(pdata))
        return RPMA_E_INVAL;
    return rpma_conn_get_private_data(&req->conn, pdata);
}

int rpma_conn_req_recv(struct rpma_conn_req *req, struct rpma_mr_local *dst, size_t offset,
                       size_t len, const void *op_context)
{
    if (is_missing(req) || is_missing(dst))
        return RPMA_E_INVAL;
    return rpma_recv(&req->conn, dst, offset, len, op_context);
}

static int send_terms(struct rpma_conn_req *request, const struct rpma_conn_private_data *pdata)
{
    struct rdma_cm_id *id = request->conn.id;
    struct rdma_conn_param terms = {
        .private_data = pdata ? pdata->ptr : NULL,
        .private_data_len = pdata ? pdata->len : 0,
        .responder_resources = RDMA_MAX_RESP_RES,
        .initiator_depth = RDMA_MAX_INIT_DEPTH,
        .flow_control = 1,
        .retry_count = MOST_RETRIES,
        .rnr_retry_count = MOST_RETRIES,
    };

    if (pdata && (!pdata->ptr || !pdata->len))
        return refuse("the private data is %u bytes at %p", pdata->len, pdata->ptr);
    if (request->is_incoming ? attempt(rdma_accept(id, &terms)) : attempt(rdma_connect(id, &terms)))
        return fail(RPMA_E_PROVIDER, "%s, with %u bytes of private data, failed: %m",
                    request->is_incoming ? "rdma_accept" : "rdma_connect", terms.private_data_len);
    return 0;
}

int rpma_conn_req_connect(struct rpma_conn_req **req_ptr,
                          const struct rpma_conn_private_data *pdata, struct rpma_conn **conn_ptr)
{
    if (is_missing(req_ptr) || is_missing(*req_ptr))
        return RPMA_E_INVAL;

    struct rpma_conn_req *request = *req_ptr;
    int result = is_missing(conn_ptr) ? RPMA_E_INVAL : send_terms(request, pdata);

    *req_ptr = NULL;
    if (result)
        destroy(request);
    else
        *conn_ptr = &request->conn;
    return result;
}
