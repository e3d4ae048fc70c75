/* Names and services, looked up by the C library. */
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#include "rdmacm/front.h"

static int check_hints(const char *node, const char *service, const struct rdma_addrinfo *hints)
{
    if (!node && !service && !hints)
        return vb_refuse(EINVAL, "no address can be looked up: node, service and hints are NULL");
    if (hints && hints->ai_flags & RAI_SA)
        return vb_refuse(EOPNOTSUPP, "no address can be looked up with RAI_SA: there is no subnet "
                                     "administrator to ask");
    if (hints && hints->ai_family == AF_IB && hints->ai_flags & RAI_FAMILY)
        return vb_refuse(EOPNOTSUPP, "no address can be looked up in AF_IB: only AF_INET and "
                                     "AF_INET6 are supported");
    return 0;
}

/* Where the QP type and the port space contradict each other, getaddrinfo() refuses. */
static struct addrinfo socket_hints(const struct rdma_addrinfo *hints)
{
    struct addrinfo result = {.ai_family = hints->ai_family == AF_IB ? 0 : hints->ai_family};

    if (hints->ai_flags & RAI_PASSIVE)
        result.ai_flags |= AI_PASSIVE;
    if (hints->ai_flags & RAI_NUMERICHOST)
        result.ai_flags |= AI_NUMERICHOST;
    if (hints->ai_qp_type)
        result.ai_socktype = hints->ai_qp_type == IBV_QPT_UD ? SOCK_DGRAM : SOCK_STREAM;
    if (hints->ai_port_space == RDMA_PS_TCP)
        result.ai_protocol = IPPROTO_TCP;
    if (hints->ai_port_space == RDMA_PS_UDP || hints->ai_port_space == RDMA_PS_IPOIB)
        result.ai_protocol = IPPROTO_UDP;
    return result;
}

/* Leaves an address that is already set. Returns 0 or an EAI_ code. */
static int set_address(struct sockaddr **address, socklen_t *length, const struct sockaddr *value,
                       socklen_t value_length)
{
    if (*address || !value || value_length == 0)
        return 0;
    *address = malloc(value_length);
    if (!*address)
        return EAI_MEMORY;
    memcpy(*address, value, value_length);
    *length = value_length;
    return 0;
}

static int look_up(const char *node, const char *service, const struct rdma_addrinfo *hints,
                   struct rdma_addrinfo *info)
{
    struct addrinfo wanted = socket_hints(hints);
    struct addrinfo *found;
    int code = getaddrinfo(node, service, &wanted, &found);

    if (code)
        return code;

    bool is_datagram = found->ai_socktype == SOCK_DGRAM;

    info->ai_flags &= RAI_PASSIVE;
    info->ai_family = found->ai_family;
    if (!info->ai_qp_type)
        info->ai_qp_type = is_datagram ? IBV_QPT_UD : IBV_QPT_RC;
    if (!info->ai_port_space)
        info->ai_port_space = is_datagram ? RDMA_PS_UDP : RDMA_PS_TCP;
    if (info->ai_flags & RAI_PASSIVE)
        code =
            set_address(&info->ai_src_addr, &info->ai_src_len, found->ai_addr, found->ai_addrlen);
    else
        code =
            set_address(&info->ai_dst_addr, &info->ai_dst_len, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    return code;
}

/* Programs add to a result, and count on their additions being freed with it. */
static void free_info(struct rdma_addrinfo *info)
{
    free(info->ai_src_addr);
    free(info->ai_dst_addr);
    free(info->ai_src_canonname);
    free(info->ai_dst_canonname);
    free(info->ai_route);
    free(info->ai_connect);
    free(info);
}

static int translate(const char *node, const char *service, const struct rdma_addrinfo *hints,
                     struct rdma_addrinfo **result)
{
    static const struct rdma_addrinfo no_hints;
    struct rdma_addrinfo *info = malloc(sizeof(*info));

    if (!info)
        return EAI_MEMORY;
    if (!hints)
        hints = &no_hints;
    *info = (struct rdma_addrinfo){
        .ai_flags = hints->ai_flags,
        .ai_family = hints->ai_family,
        .ai_qp_type = hints->ai_qp_type,
        .ai_port_space = hints->ai_port_space,
    };

    int code = node || service ? look_up(node, service, hints, info)
                               : set_address(&info->ai_dst_addr, &info->ai_dst_len,
                                             hints->ai_dst_addr, hints->ai_dst_len);

    if (!code)
        code = set_address(&info->ai_src_addr, &info->ai_src_len, hints->ai_src_addr,
                           hints->ai_src_len);
    if (code)
        free_info(info);
    else
        *result = info;
    return code;
}

int rdma_getaddrinfo(const char *node, const char *service, const struct rdma_addrinfo *hints,
                     struct rdma_addrinfo **res)
{
    int error = vb_unless_injected("rdma_getaddrinfo", check_hints(node, service, hints));

    return error ? rdma_seterrno(error) : translate(node, service, hints, res);
}

void rdma_freeaddrinfo(struct rdma_addrinfo *res)
{
    while (res) {
        struct rdma_addrinfo *next = res->ai_next;

        free_info(res);
        res = next;
    }
}

/* A name that is not found gives no event. Upstream then leaves the EAI_ code in errno. */
static int resolve(struct vb_front_id *id, const char *node, const char *service,
                   const struct rdma_addrinfo *hints)
{
    const char *call = "rdma_resolve_addrinfo";
    struct rdma_addrinfo *none = NULL;
    struct rdma_addrinfo *info;
    char quoted[2][80];
    int code = translate(node, service, hints, &info);

    if (code)
        return vb_refuse(code, "%s failed for node %s and service %s: %s", call,
                         node ? vb_quote(node, quoted[0], sizeof(quoted[0])) : "NULL",
                         service ? vb_quote(service, quoted[1], sizeof(quoted[1])) : "NULL",
                         gai_strerror(code));
    if (!atomic_compare_exchange_strong(&id->resolved, &none, info)) {
        free_info(info);
        return vb_refuse(EBUSY, "%s was refused: rdma_query_addrinfo has not taken the last result",
                         call);
    }
    return vb_cm_event_write(id->core, call, RDMA_CM_EVENT_ADDRINFO_RESOLVED, 0, 0);
}

int rdma_resolve_addrinfo(struct rdma_cm_id *id, const char *node, const char *service,
                          const struct rdma_addrinfo *hints)
{
    if (!id)
        return rdma_seterrno(vb_refuse(EINVAL, "rdma_resolve_addrinfo was refused: id is NULL"));

    struct rdma_cm_id *waiter = vb_front_waiter(id);
    int error = check_hints(node, service, hints);

    if (!error)
        error = resolve(vb_front_id(id), node, service, hints);
    return rdma_seterrno(vb_front_complete(waiter, error));
}

int rdma_query_addrinfo(struct rdma_cm_id *id, struct rdma_addrinfo **info)
{
    if (!id || !info)
        return rdma_seterrno(
            vb_refuse(EINVAL, "rdma_query_addrinfo was refused: %s is NULL", id ? "info" : "id"));

    struct rdma_addrinfo *resolved = atomic_exchange(&vb_front_id(id)->resolved, NULL);

    if (!resolved)
        return rdma_seterrno(vb_refuse(ENOENT, "rdma_query_addrinfo was refused: the id holds no "
                                               "result of rdma_resolve_addrinfo"));
    *info = resolved;
    return 0;
}
