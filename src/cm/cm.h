/*
 * The connection manager, as librdmacm's front sees it. It plays the kernel's part: it owns ports,
 * talks to peers and queues events, and never touches a queue pair. The front moves queue pairs in
 * the program's thread, with the attributes that vb_cm_qp_attributes() gives.
 *
 * Any thread may call anything here, holding no lock.
 */
#pragma once

#include <rdma/rdma_cma.h>

#include "adapter/port.h"
#include "base/event_queue.h"
#include "base/faults/spec.h"
#include "packet/cm_message.h"

/* Newer than the oldest headers that we build with. They came with RAI_SA. */
#ifndef RAI_SA
#define RDMA_CM_EVENT_ADDRINFO_RESOLVED 16
#define RDMA_CM_EVENT_ADDRINFO_ERROR 17
#define RDMA_CM_EVENT_USER 18
#endif

struct vb_cm_id;

struct vb_cm_event {
    struct rdma_cm_event visible; /* the front fills in `id` and `listen_id` */
    void *owner;                  /* of the id that the event counts against */
    struct vb_cm_id *request;     /* a new id, to be adopted or destroyed */
    const void *membership;       /* as given to vb_cm_join() */
    struct vb_event queued;
    struct vb_event_queue *queue;
    uint32_t epoch;
    bool is_logged; /* it is posted again when its id migrates */
    _Alignas(8) uint8_t private_data[VB_CM_PRIVATE_DATA_MAX];
};

/* Such as "RDMA_CM_EVENT_ESTABLISHED". */
const char *vb_cm_event_name(int type);

int vb_cm_channel_open(struct rdma_event_channel **channel);

/* Ids that are still on the channel lose their ports and connections, but can be destroyed. */
void vb_cm_channel_close(struct rdma_event_channel *channel);

/* Waits unless the channel is non-blocking. A cancellation point. */
int vb_cm_event_take(struct rdma_event_channel *channel, struct vb_cm_event **event);

/* Frees the event. */
void vb_cm_event_acknowledge(struct vb_cm_event *event);

/* Queues an event that means nothing to the protocol. */
int vb_cm_event_write(struct vb_cm_id *id, const char *call, int type, int status, uint64_t value);

int vb_cm_id_create(struct rdma_event_channel *channel, enum rdma_port_space space,
                    enum ibv_qp_type qp_type, void *owner, struct vb_cm_id **id);

/* Takes over the id of a connection request, which makes room in the listener's backlog. */
void vb_cm_id_adopt(struct vb_cm_id *id, struct rdma_event_channel *channel, void *owner);

/* Waits until the events that were taken for the id are acknowledged. */
void vb_cm_id_destroy(struct vb_cm_id *id);

/* Begins a move to another channel, and waits until the events that were taken are acknowledged. */
int vb_cm_id_leave_channel(struct vb_cm_id *id, struct rdma_event_channel *next);

/* Ends the move, and queues the id's waiting events on its new channel. */
void vb_cm_id_enter_channel(struct vb_cm_id *id, struct rdma_event_channel *next);

int vb_cm_set_option(struct vb_cm_id *id, int level, int name, const void *value, size_t size);

/* What rdma_cm_id shows of the id's addresses and path. */
struct vb_cm_description {
    struct rdma_addr addresses;
    struct ibv_sa_path_rec path;
    const struct vb_port *port; /* NULL until it has an address other than the wildcard */
    bool has_path;
};

void vb_cm_describe(struct vb_cm_id *id, struct vb_cm_description *description);

int vb_cm_bind(struct vb_cm_id *id, const struct vb_cm_address *address);
int vb_cm_listen(struct vb_cm_id *id, int backlog);
int vb_cm_check_listening(struct vb_cm_id *id);

/*
 * `source` may be NULL. If the call succeeds, `shown` has the destination before any thread can
 * take the event.
 */
int vb_cm_resolve_address(struct vb_cm_id *id, const struct vb_cm_address *source,
                          const struct vb_cm_address *destination, struct sockaddr_storage *shown);
int vb_cm_resolve_route(struct vb_cm_id *id);

/* One side's terms for a connection. */
struct vb_cm_offer {
    struct rdma_conn_param param;
    struct ibv_ece ece;
};

int vb_cm_connect(struct vb_cm_id *id, const struct vb_cm_offer *offer);

/*
 * Settles the terms of a request, with which the front can make the queue pair ready. `moves_qp`
 * says that it will, which only an unanswered request allows.
 */
int vb_cm_prepare_accept(struct vb_cm_id *id, const struct vb_cm_offer *offer, bool moves_qp);

/* Sends the reply, after vb_cm_prepare_accept(). If it fails, the peer has been rejected. */
int vb_cm_accept(struct vb_cm_id *id, const struct vb_cm_offer *offer);

int vb_cm_reject(struct vb_cm_id *id, bool over_ece, const void *private_data, uint8_t length);

/* Answers RDMA_CM_EVENT_CONNECT_RESPONSE. */
int vb_cm_establish(struct vb_cm_id *id);

int vb_cm_notify(struct vb_cm_id *id, enum ibv_event_type event);
int vb_cm_disconnect(struct vb_cm_id *id);
int vb_cm_remote_ece(struct vb_cm_id *id, struct ibv_ece *ece);

/*
 * For an injected fault, under the progress lock: gives DISCONNECTED, ADDR_CHANGE or DEVICE_REMOVAL
 * to each id that can have it, on the devices and ports that `when` covers. Returns their number.
 */
unsigned vb_cm_disturb(int type, const struct vb_when *when);

/* Gives DEVICE_REMOVAL to the ids of a device that has been removed. Holds the progress lock. */
void vb_cm_lose_device(const struct vb_device *device);

/* The attributes that take the id's queue pair to `state`. Refusals name `call`. */
int vb_cm_qp_attributes(struct vb_cm_id *id, const char *call, enum ibv_qp_state state,
                        struct ibv_qp_attr *attr, int *mask);

/* `membership` comes back in the event, and names the join to vb_cm_cancel_join(). */
int vb_cm_join(struct vb_cm_id *id, const struct vb_cm_address *group, const void *membership,
               void *context);
void vb_cm_cancel_join(struct vb_cm_id *id, const void *membership);
