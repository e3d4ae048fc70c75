/*
 * What the files of librdmacm share. Functions here return 0 or a positive errno value, which the
 * exported ones turn into -1 and errno with rdma_seterrno().
 */
#pragma once

#include <pthread.h>
#include <rdma/rdma_verbs.h>

#include "adapter/context.h"
#include "adapter/device.h"
#include "base/run/holdings.h"
#include "cm/cm.h"

/* Newer than the oldest headers that we build with. */
#ifndef RAI_SA
#define RAI_SA 0x10

int rdma_resolve_addrinfo(struct rdma_cm_id *id, const char *node, const char *service,
                          const struct rdma_addrinfo *hints);
int rdma_query_addrinfo(struct rdma_cm_id *id, struct rdma_addrinfo **info);
int rdma_write_cm_event(struct rdma_cm_id *id, enum rdma_cm_event_type event, int status,
                        uint64_t arg);
#endif

/* The context that all ids on a device share. It stays open for the life of the process. */
struct vb_front_device {
    struct ibv_context *context;
    struct ibv_pd *pd;
    _Atomic(struct ibv_xrcd *) xrcd;
    uint32_t epoch;
    struct vb_front_device *parents; /* the one from before fork(), which old ids still name */
};

struct vb_front_id {
    struct rdma_cm_id visible;
    struct vb_cm_id *core;
    struct vb_front_device *device; /* NULL until it has one */
    struct ibv_sa_path_rec path;
    struct ibv_ece ece;
    bool synchronous;              /* the channel is its own, and calls wait for their events */
    atomic_bool connected;         /* so an event will mark the end of the connection */
    atomic_bool failed_to_connect; /* RDMA_CM_EVENT_CONNECT_ERROR stands for all that follows */

    /* Of a passive endpoint: what rdma_get_request makes each queue pair from. */
    bool has_qp_template;
    struct ibv_qp_init_attr qp_template;

    _Atomic(struct rdma_addrinfo *) resolved;

    pthread_mutex_t mutex; /* guards the memberships */
    pthread_cond_t join_acknowledged;
    struct vb_list memberships;
};

static inline struct vb_front_id *vb_front_id(struct rdma_cm_id *id)
{
    return vb_container_of(id, struct vb_front_id, visible);
}

/* The error of a verb that returned NULL. */
static inline int vb_front_errno(void)
{
    int error = errno;

    return error ? error : EIO;
}

/* device.c */

/* Opens the device with that index, if it is not open yet. */
int vb_front_device(uint32_t index, struct vb_front_device **device);

/* Before an id is made. As upstream does, it fails unless a device can be opened, or once was. */
int vb_front_prepare(void);

int vb_front_default_xrcd(struct vb_front_device *device, struct ibv_xrcd **xrcd);

/* id.c */

/* A NULL `channel` makes a synchronous id. */
int vb_front_create_id(struct rdma_event_channel *channel, void *context,
                       enum rdma_port_space space, enum ibv_qp_type qp_type,
                       struct rdma_cm_id **id);
int vb_front_adopt_request(struct vb_front_id *listener, struct vb_cm_id *request,
                           struct rdma_cm_id **id);

/* Brings the addresses, the path and the device in the visible id up to date. It may have to open
 * the device. */
int vb_front_publish(struct vb_front_id *id);

/* event.c */

int vb_front_open_channel(struct rdma_event_channel **channel);

/*
 * The id if it is synchronous, or else NULL. Ask before causing an event: from then on another
 * thread may take the event and destroy an asynchronous id.
 */
static inline struct rdma_cm_id *vb_front_waiter(struct rdma_cm_id *id)
{
    return vb_front_id(id)->synchronous ? id : NULL;
}

/* Ends a call that causes an event. Unless there is an `error`, a `waiter` waits for the event. */
int vb_front_complete(struct rdma_cm_id *waiter, int error);
void vb_front_release_event(struct rdma_cm_id *id);

/* connection.c */

/* Connects the id's queue pair on its peer's response. */
int vb_front_finish_connecting(struct rdma_cm_id *id);

/* queues.c: these do nothing for an id without a queue pair */
int vb_front_connect_qp(struct rdma_cm_id *id, const char *call);
int vb_front_disconnect_qp(struct rdma_cm_id *id);

/* `cause` completes "its work requests are being flushed, since". */
int vb_front_break_qp(struct rdma_cm_id *id, const char *cause);

/* multicast.c */
int vb_front_finish_joining(struct vb_front_id *id, const struct vb_cm_event *event);
void vb_front_acknowledge_join(const struct vb_cm_event *event);
void vb_front_forget_groups(struct vb_front_id *id);
