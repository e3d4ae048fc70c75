/* From a host and a port to a connection manager id, and to its device. */
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#include "rpma/objects.h"

#define LAST_PORT 65535

/* getaddrinfo() would take any number, and keep its low bits. */
static bool is_out_of_range(const char *port)
{
    char *end;
    long number = strtol(port, &end, 10);

    return !*end && (number < 0 || number > LAST_PORT);
}

static int look_up(const char *host, const char *port, int flags, struct rdma_addrinfo **found)
{
    struct rdma_addrinfo hints = {
        .ai_flags = flags, .ai_qp_type = IBV_QPT_RC, .ai_port_space = RDMA_PS_TCP};

    if (port && is_out_of_range(port))
        return refuse("port \"%s\" is not between 0 and %d", port, LAST_PORT);

    int status = attempt(rdma_getaddrinfo(host, port, &hints, found));

    if (status == 0)
        return 0;
    return fail(RPMA_E_PROVIDER, "\"%s\", port \"%s\", could not be looked up: %s", host,
                port ? port : "", status < -1 ? gai_strerror(status) : strerror(errno));
}

static int place(struct rdma_cm_id *id, const struct rdma_addrinfo *found, bool is_local,
                 int timeout_ms)
{
    return is_local
               ? attempt(rdma_bind_addr(id, found->ai_src_addr))
               : attempt(rdma_resolve_addr(id, found->ai_src_addr, found->ai_dst_addr, timeout_ms));
}

static int create_id(struct rdma_event_channel *events, const char *host, const char *port,
                     bool is_local, int timeout_ms, struct rdma_cm_id **id)
{
    struct rdma_addrinfo *found;
    struct rdma_cm_id *made;
    int result = look_up(host, port, is_local ? RAI_PASSIVE : 0, &found);

    if (result)
        return result;
    if (attempt(rdma_create_id(events, &made, NULL, RDMA_PS_TCP))) {
        result = provider_failed("rdma_create_id", -1);
    } else if (place(made, found, is_local, timeout_ms)) {
        result = fail(RPMA_E_PROVIDER, "no RDMA device could %s \"%s\", port \"%s\": %m",
                      is_local ? "bind to" : "reach", host, port ? port : "");
        vb_rpma_id_destroy(made);
    } else {
        *id = made;
    }
    rdma_freeaddrinfo(found);
    return result;
}

int vb_rpma_bind(struct rdma_event_channel *events, const char *host, const char *port,
                 struct rdma_cm_id **id)
{
    return create_id(events, host, port, true, 0, id);
}

int vb_rpma_resolve(const char *host, const char *port, int timeout_ms, struct rdma_cm_id **id)
{
    return create_id(NULL, host, port, false, timeout_ms, id);
}

int vb_rpma_id_destroy(struct rdma_cm_id *id)
{
    return id && attempt_release(rdma_destroy_id(id)) ? provider_failed("rdma_destroy_id", -1) : 0;
}

int rpma_utils_get_ibv_context(const char *addr, enum rpma_util_ibv_context_type type,
                               struct ibv_context **ibv_ctx_ptr)
{
    struct rdma_cm_id *id;

    if (is_missing(addr) || is_missing(ibv_ctx_ptr))
        return RPMA_E_INVAL;
    if (type != RPMA_UTIL_IBV_CONTEXT_LOCAL && type != RPMA_UTIL_IBV_CONTEXT_REMOTE)
        return refuse("there is no type %d", type);

    int result = create_id(NULL, addr, NULL, type == RPMA_UTIL_IBV_CONTEXT_LOCAL,
                           RPMA_DEFAULT_TIMEOUT_MS, &id);

    if (result)
        return result;

    struct ibv_context *context = id->verbs;

    result = vb_rpma_id_destroy(id);
    if (!result && !context)
        result = fail(RPMA_E_PROVIDER, "\"%s\" is not the address of one RDMA device", addr);
    if (!result)
        *ibv_ctx_ptr = context;
    return result;
}
