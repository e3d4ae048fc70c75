/* A socket's id in the connection manager, and the hello that starts every exchange there. */
#include "base/run/holdings.h"
#include "rdmacm/rsocket/socket.h"

int vb_rs_create_id(struct vb_rs_socket *socket)
{
    enum rdma_port_space space = socket->type == SOCK_STREAM ? RDMA_PS_TCP : RDMA_PS_UDP;

    return vb_rs_check(rdma_create_id(vb_rs_event_channel(), &socket->id, socket, space));
}

/* No fault is injected here: the id would go on raising events, and nobody could try again. */
void vb_rs_discard_id(struct rdma_cm_id *id)
{
    vb_own_work_begin();
    if (id)
        rdma_destroy_id(id);
    vb_own_work_end();
}

void vb_rs_destroy_id(struct vb_rs_socket *socket)
{
    vb_rs_discard_id(socket->id);
    socket->id = NULL;
    socket->id_serial++;
}

static int set_flag(struct rdma_cm_id *id, int option, int value)
{
    return vb_rs_check(rdma_set_option(id, RDMA_OPTION_ID, option, &value, sizeof(value)));
}

int vb_rs_bind(struct vb_rs_socket *socket, const union vb_rs_address *address)
{
    union vb_rs_address wanted = *address;
    int error = socket->id ? 0 : vb_rs_create_id(socket);

    if (!error && socket->options.reuses_address)
        error = set_flag(socket->id, RDMA_OPTION_ID_REUSEADDR, true);
    if (!error && wanted.any.sa_family == AF_INET6)
        error = set_flag(socket->id, RDMA_OPTION_ID_AFONLY, socket->options.is_v6_only);
    if (!error)
        error = vb_rs_check(rdma_bind_addr(socket->id, &wanted.any));
    if (error)
        return error;
    socket->is_bound = true;
    socket->local = vb_rs_address_of(rdma_get_local_addr(socket->id));
    socket->binding = socket->local;
    return 0;
}

int vb_rs_bind_anywhere(struct vb_rs_socket *socket)
{
    union vb_rs_address wildcard = {.ipv6.sin6_family = (sa_family_t)socket->family};

    return socket->is_bound ? 0 : vb_rs_bind(socket, &wildcard);
}

int vb_rs_import_peer(const struct vb_rs_socket *socket, const char *call,
                      const struct sockaddr *given, socklen_t length, union vb_rs_address *peer)
{
    int error = vb_rs_address_import(call, socket->family, given, length, peer);

    if (error || peer->any.sa_family == socket->family || !socket->options.is_v6_only)
        return error;
    return vb_refuse(ENETUNREACH, "%s was refused: %s is of IPv4, and rsocket %d has IPV6_V6ONLY",
                     call, vb_rs_address_text(given).text, socket->fd);
}

struct vb_rs_hello vb_rs_hello(void)
{
    struct vb_rs_hello hello = {.version = htobe32(VB_RS_VERSION)};

    memcpy(hello.magic, VB_RS_MAGIC, sizeof(hello.magic));
    return hello;
}

/* The hello tells a peer of another version why. */
void vb_rs_say_no(struct rdma_cm_id *request)
{
    struct vb_rs_hello hello = vb_rs_hello();

    rdma_reject(request, &hello, sizeof(hello));
}

void vb_rs_reject(struct rdma_cm_id *request)
{
    vb_rs_say_no(request);
    vb_rs_discard_id(request);
}

bool vb_rs_understands(const struct vb_rs_hello *hello, const char *subject,
                       const struct sockaddr *peer)
{
    bool is_ours = memcmp(hello->magic, VB_RS_MAGIC, sizeof(hello->magic)) == 0;

    if (is_ours && be32toh(hello->version) == VB_RS_VERSION)
        return true;
    if (is_ours)
        vb_explain("%s %s: it speaks version %u of Verbatim's rsocket protocol, and this is "
                   "version %d",
                   subject, vb_rs_address_text(peer).text, be32toh(hello->version), VB_RS_VERSION);
    else
        vb_explain("%s %s: it did not name Verbatim's rsocket protocol, so it is no rsocket, or "
                   "one of rdma-core's own library, whose protocol differs",
                   subject, vb_rs_address_text(peer).text);
    return false;
}
