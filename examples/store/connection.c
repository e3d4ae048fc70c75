#include "connection.h"

#include <endian.h>
#include <err.h>
#include <errno.h>
#include <poll.h>
#include <rdma/rdma_verbs.h>
#include <string.h>
#include <unistd.h>

#define PORT "7471"
/* How long a client waits for each step of connecting. */
#define PATIENCE_MS 200
#define PAUSE_AFTER_FAILURE_US 10000
/* With the default timeout of 67 ms, a request fails after 0.27 s of silence. */
#define RETRIES 3

static struct rdma_addrinfo *look_up(const char *host, int flags)
{
    struct rdma_addrinfo hints = {.ai_flags = flags, .ai_port_space = RDMA_PS_TCP};
    struct rdma_addrinfo *found;

    if (rdma_getaddrinfo(host, PORT, &hints, &found) != 0)
        errx(2, "%s has no address", host);
    return found;
}

/* With a channel of its own. It waits while the host has no device. */
static struct rdma_cm_id *create_id(void)
{
    for (;; usleep(PAUSE_AFTER_FAILURE_US)) {
        struct rdma_event_channel *channel = rdma_create_event_channel();
        struct rdma_cm_id *id;

        if (channel && rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0)
            return id;
        if (errno != ENODEV)
            err(2, "the connection manager cannot be used");
        if (channel)
            rdma_destroy_event_channel(channel);
    }
}

/* Gives an id that has a device its QP and its region. */
static bool equip(struct connection *connection, int access)
{
    struct ibv_qp_init_attr attributes = {
        .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC,
    };

    if (rdma_create_qp(connection->id, NULL, &attributes) != 0)
        return false;
    connection->mr = ibv_reg_mr(connection->id->pd, connection->buffer, connection->size,
                                IBV_ACCESS_LOCAL_WRITE | access);
    return connection->mr;
}

static void release(struct connection *connection)
{
    if (!connection->id)
        return;
    if (connection->id->qp)
        rdma_destroy_qp(connection->id);
    if (connection->mr)
        ibv_dereg_mr(connection->mr);
    rdma_destroy_id(connection->id);
    connection->id = NULL;
    connection->mr = NULL;
}

static bool accept_client(struct connection *client)
{
    if (!equip(client, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE))
        return false;

    struct region region = {htobe64((uintptr_t)client->buffer), htobe64(client->mr->rkey)};
    struct rdma_conn_param reply = {&region, sizeof(region), .responder_resources = 1};

    return rdma_accept(client->id, &reply) == 0;
}

void serve(void *memory, size_t size)
{
    struct rdma_addrinfo *everywhere = look_up("0.0.0.0", RAI_PASSIVE);
    struct rdma_cm_id *listener = create_id();
    struct connection client = {.buffer = memory, .size = size};
    struct rdma_cm_event *event;

    if (rdma_bind_addr(listener, everywhere->ai_src_addr) != 0 || rdma_listen(listener, 0) != 0)
        err(2, "port " PORT " cannot be used");
    rdma_freeaddrinfo(everywhere);
    while (rdma_get_cm_event(listener->channel, &event) == 0) {
        struct rdma_cm_id *id = event->id;
        enum rdma_cm_event_type type = event->event;

        rdma_ack_cm_event(event);
        if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
            /* Ending the old connection first keeps out whatever is still on its way there. */
            release(&client);
            client.id = id;
            if (!accept_client(&client))
                release(&client);
        } else if (id == client.id && type != RDMA_CM_EVENT_ESTABLISHED) {
            release(&client);
        }
    }
    err(2, "rdma_get_cm_event");
}

static bool await_event(struct connection *connection, enum rdma_cm_event_type expected)
{
    struct rdma_event_channel *channel = connection->id->channel;
    struct rdma_cm_event *event;

    if (poll(&(struct pollfd){channel->fd, POLLIN}, 1, PATIENCE_MS) != 1 ||
        rdma_get_cm_event(channel, &event) != 0)
        return false;

    bool is_expected = event->event == expected;

    if (is_expected && expected == RDMA_CM_EVENT_ESTABLISHED)
        memcpy(&connection->remote, event->param.conn.private_data, sizeof(connection->remote));
    rdma_ack_cm_event(event);
    return is_expected;
}

bool try_to_connect(struct connection *connection)
{
    struct rdma_addrinfo *server = look_up(connection->host, 0);
    struct rdma_conn_param request = {.initiator_depth = 1, .retry_count = RETRIES};
    struct rdma_cm_id *id = connection->id = create_id();
    bool has_connected = rdma_resolve_addr(id, NULL, server->ai_dst_addr, PATIENCE_MS) == 0 &&
                         await_event(connection, RDMA_CM_EVENT_ADDR_RESOLVED) &&
                         rdma_resolve_route(id, PATIENCE_MS) == 0 &&
                         await_event(connection, RDMA_CM_EVENT_ROUTE_RESOLVED) &&
                         equip(connection, 0) && rdma_connect(id, &request) == 0 &&
                         await_event(connection, RDMA_CM_EVENT_ESTABLISHED);

    rdma_freeaddrinfo(server);
    if (!has_connected) {
        disconnect(connection);
        usleep(PAUSE_AFTER_FAILURE_US);
    }
    return has_connected;
}

void disconnect(struct connection *connection)
{
    if (!connection->id)
        return;

    struct rdma_event_channel *channel = connection->id->channel;

    release(connection);
    rdma_destroy_event_channel(channel);
}

static bool transfer(struct connection *connection, enum ibv_wr_opcode opcode, void *part,
                     size_t size)
{
    size_t offset = (size_t)((char *)part - (char *)connection->buffer);
    struct ibv_sge sge = {(uintptr_t)part, (uint32_t)size, connection->mr->lkey};
    struct ibv_send_wr wr = {
        .sg_list = &sge,
        .num_sge = 1,
        .opcode = opcode,
        .send_flags = IBV_SEND_SIGNALED,
        .wr.rdma = {be64toh(connection->remote.address) + offset,
                    (uint32_t)be64toh(connection->remote.rkey)},
    };
    struct ibv_send_wr *bad;
    struct ibv_wc wc;

    if (ibv_post_send(connection->id->qp, &wr, &bad) == 0 &&
        rdma_get_send_comp(connection->id, &wc) == 1 && wc.status == IBV_WC_SUCCESS)
        return true;
    warnx("the connection to %s is lost", connection->host);
    disconnect(connection);
    return false;
}

bool read_remote(struct connection *connection, void *part, size_t size)
{
    return transfer(connection, IBV_WR_RDMA_READ, part, size);
}

bool write_remote(struct connection *connection, void *part, size_t size)
{
    return transfer(connection, IBV_WR_RDMA_WRITE, part, size);
}
