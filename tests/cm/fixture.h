/* Channels, ids and connections for tests. What a call here makes is kept (see process.h). */
#pragma once

#include <arpa/inet.h>
#include <rdma/rdma_verbs.h>
#include <string.h>

#include "support/support.h"

#define LOOPBACK "127.0.0.1"

/* InfiniBand's reasons. */
#define REJECT_TIMEOUT 4
#define REJECT_NO_SERVICE 8
#define REJECT_STALE 10
#define REJECT_BY_CONSUMER 28

#define check_ok(call)                                                                             \
    (errno = 0, (call) ? fail_case("%s failed: %s", #call, strerror(errno)) : (void)0)
#define check_fails(call, error) (errno = 0, check_equal(call, -1), check_equal(errno, error))

/* The statuses of a datagram lookup that fails. */
#define LOOKUP_UNSUPPORTED 1
#define LOOKUP_REJECTED 2

/*
 * To Verbatim a loopback address is one of the adapter's, and to Linux it is a wildcard. So with
 * TEST_STAND_INS set, 192.0.2.N stands in for 127.x.y.N and 2001:db8::1 for ::1.
 */
const char *stand_in(const char *ip);

/* The address of stand_in(ip). It lasts for the next few calls. */
struct sockaddr *at(const char *ip, unsigned port);
#define check_address(address, ip, port) TRACED(compare_address(address, ip, port))
unsigned port_of(struct rdma_cm_id *id);

struct rdma_event_channel *create_event_channel(void);
struct rdma_cm_id *create_id(struct rdma_event_channel *channel, enum rdma_port_space space);
struct rdma_cm_id *keep_id(struct rdma_cm_id *id);
void set_flag(struct rdma_cm_id *id, int option, int value);

struct rdma_cm_id *bound_id(enum rdma_port_space space, const char *ip, unsigned port);
bool is_on_roce(const struct rdma_cm_id *id);

/* On a port of the device's choice. */
struct rdma_cm_id *listen_on(struct rdma_event_channel *channel, enum rdma_port_space space,
                             const char *ip);
struct rdma_cm_id *route_to(struct rdma_event_channel *channel, enum rdma_port_space space,
                            const char *ip, unsigned port);

/* Terms for an id without a queue pair, for cases that move no data. Each has a new QP number. */
struct rdma_conn_param *bare_terms(void);
/* Sends a request with those terms. */
struct rdma_cm_id *request_from(struct rdma_event_channel *channel, const char *ip, unsigned port);

/* A copy of an event that has been acknowledged. */
struct event {
    struct rdma_cm_id *id;
    struct rdma_cm_id *listen_id;
    struct rdma_conn_param conn;
    struct rdma_ud_param ud;
    uint8_t data[256];
};

/* TIMEWAIT_EXIT comes when it will, so these pass over it unless it is expected. */
#define expect_event(channel, type) TRACED(await_event(channel, RDMA_CM_EVENT_##type, 0))
#define expect_failure(channel, type, status)                                                      \
    TRACED(await_event(channel, RDMA_CM_EVENT_##type, status))
#define expect_no_event(channel) check(!is_readable((channel)->fd, WATCH_MS))
/* Leaves the event for the case to acknowledge. */
#define take_event(channel, type) TRACED(next_event(channel, RDMA_CM_EVENT_##type))
/* Keeps the new id. */
#define expect_request(channel) TRACED(await_request(channel))

/* Opens the end on the id's device, with a queue pair that belongs to the id. */
void give_qp(struct rdma_cm_id *id, struct end *end);
/* The end's buffer and region, without the queue pair. */
void give_memory(struct rdma_cm_id *id, struct end *end);
struct ibv_qp_attr query_qp(struct ibv_qp *qp);

/* One of the two processes of a case. The server is the child. */
struct side {
    bool is_server;
    struct peer peer;
    struct rdma_event_channel *channel;
    struct rdma_cm_id *listener;
    struct rdma_cm_id *id; /* the client has one from the start, with a route to the listener */
    struct end end;
};

/* What stands for a loopback address when the child is on another host. */
const char *server_ip(const char *ip);
const char *parent_ip(void);

struct side start_sides(enum rdma_port_space space, const char *ip);

/* Takes the server's next request, and gives its id a queue pair. */
struct event take_request(struct side *server);

/* Connects queue pairs on default terms. Each end learns the other's card from private data. */
void connect_sides(struct side *side);

/* Sends one message each way. */
void exchange_messages(struct side *side);

void compare_address(const struct sockaddr *address, const char *ip, unsigned port);
struct rdma_cm_event *next_event(struct rdma_event_channel *channel, enum rdma_cm_event_type type);
struct event await_event(struct rdma_event_channel *channel, enum rdma_cm_event_type type,
                         int status);
struct event await_request(struct rdma_event_channel *channel);
