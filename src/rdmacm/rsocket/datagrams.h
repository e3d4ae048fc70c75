/*
 * Datagram sockets. Each listens in RDMA_PS_UDP, and answers lookups with a UD queue pair. A sender
 * holds its datagrams back while it looks their destination up, as IP does for ARP.
 */
#pragma once

#include "rdmacm/rsocket/socket.h"

/* A queue pair that has been looked up. The datagrams on their way there keep it. */
struct vb_rs_target {
    struct vb_rs_endpoint *endpoint;
    struct ibv_ah *ah;
    uint32_t qp_num;
    uint32_t qkey;
    struct vb_rs_header header;
    unsigned users;
};

/* A socket's queue pair on one port. What has not been read stays in its receive CQ. */
struct vb_rs_endpoint {
    struct vb_node node;
    struct ibv_pd *pd;
    uint8_t port_num;
    struct ibv_qp *qp;
    struct vb_rs_cq send_cq;
    struct vb_rs_cq receive_cq;
    struct vb_rs_buffer buffer; /* a slot for each send, and then for each receive */
    uint32_t mtu;
    uint32_t slot_count;
    uint32_t free_slots;
    uint32_t next_slot;
    bool has_next;
    struct ibv_wc next;             /* the oldest datagram */
    union vb_rs_address sender;     /* of that one */
    struct vb_rs_target *targets[]; /* of the send in each slot */
};

struct vb_rs_destination {
    union vb_rs_address address; /* first, since it is the key of the tree */
    struct vb_node by_age;
    struct vb_node in_lookup;
    struct vb_node in_holding;
    struct rdma_cm_id *lookup;
    struct vb_rs_target *target; /* NULL unless it is known */
    uint64_t found_at;
    struct vb_list held; /* datagrams */
};

struct vb_rs_datagrams {
    size_t longest; /* that any port can send */
    struct vb_list endpoints;
    void *destinations; /* a tree of tsearch(3) */
    struct vb_list by_age;
    struct vb_list lookups;
    struct vb_list holding; /* the destinations that have datagrams held */
    size_t held_size;
};

/* datagrams.c */

int vb_rs_datagrams_create(struct vb_rs_socket *socket);

/* A NULL address stands for any. */
int vb_rs_datagrams_bind(struct vb_rs_socket *socket, const union vb_rs_address *address);

/* A NULL peer dissolves the association. */
int vb_rs_datagrams_connect(struct vb_rs_socket *socket, const union vb_rs_address *peer);

/* endpoints.c */

/* Of all the ports of all devices, in bytes. */
int vb_rs_largest_mtu(uint32_t *mtu);

/* The socket's endpoint on the id's port, which is made if need be. */
int vb_rs_endpoint_for(struct vb_rs_socket *socket, const struct rdma_cm_id *id,
                       struct vb_rs_endpoint **endpoint);
void vb_rs_endpoint_destroy(struct vb_rs_endpoint *endpoint);

/* Returns whether any had completed. */
bool vb_rs_endpoint_take_sends(struct vb_rs_socket *socket, struct vb_rs_endpoint *endpoint);

/* Returns whether a receive had completed, which may have failed. */
bool vb_rs_endpoint_take_next(struct vb_rs_socket *socket, struct vb_rs_endpoint *endpoint);

/* The next datagram, from its header on. `*length` may be less than a header. */
const char *vb_rs_endpoint_next(const struct vb_rs_endpoint *endpoint, size_t *length);
void vb_rs_endpoint_drop_next(struct vb_rs_socket *socket, struct vb_rs_endpoint *endpoint);

/* Sends all the bytes as one datagram. Gives EAGAIN if the queue is full. */
int vb_rs_endpoint_send(struct vb_rs_socket *socket, struct vb_rs_target *target,
                        struct vb_rs_cursor *bytes);

/* It may be NULL. */
void vb_rs_target_release(struct vb_rs_target *target);

/* destinations.c */

/* Finds or adds it, and starts a lookup if what is known of it is missing or old. */
int vb_rs_destination_for(struct vb_rs_socket *socket, const union vb_rs_address *address,
                          struct vb_rs_destination **destination);

/* Acts on an event of a lookup. */
void vb_rs_destinations_handle(struct vb_rs_socket *socket, const struct vb_rs_event *event);

/* A datagram has come from there. If its queue pair is not the one that is known, that has gone. */
void vb_rs_destinations_note(struct vb_rs_datagrams *datagrams, const union vb_rs_address *address,
                             uint32_t qp_num);

void vb_rs_destinations_destroy(struct vb_rs_datagrams *datagrams);

/* Gives the id the socket's own address, if it has one, and starts to resolve the destination. */
int vb_rs_resolve(const struct vb_rs_socket *socket, struct rdma_cm_id *id,
                  union vb_rs_address destination);
