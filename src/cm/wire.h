/*
 * What carries the connection manager's messages. The states know a wire only by this interface,
 * which links.c and roce.c implement. A wire may lose or repeat a message, since the states send
 * again what is not answered. It says so if it learns that the other end is lost.
 *
 * Every function here holds the progress lock unless it says otherwise.
 */
#pragma once

#include <rdma/rdma_cma.h>

#include "base/list.h"
#include "link/host.h"
#include "packet/cm_message.h"

struct vb_cm_id;

struct vb_cm_remote;

/* The functions of these names below say what each does. */
struct vb_cm_wire {
    void (*send)(struct vb_cm_remote *remote, const struct vb_cm_id *id,
                 const struct vb_cm_header *header, const struct vb_cm_body *body);
    void (*get)(struct vb_cm_remote *remote);
    void (*put)(struct vb_cm_remote *remote);
    const char *(*name)(const struct vb_cm_remote *remote);
    const char *(*loss)(const struct vb_cm_remote *remote);
    /* Makes the high half of a handle, which is never 0, from a serial number. */
    uint32_t (*stamp)(uint32_t serial);
};

/* Another connection manager, or this one, as one wire reaches it. */
struct vb_cm_remote {
    const struct vb_cm_wire *wire;
    struct vb_list ids; /* those that are attached to it, until it is lost */
    bool is_distant;    /* it is on another host */
    bool has_spoken;
};

/* Starts receiving. It takes the lock itself. Returns 0 or an error that it has explained. */
int vb_cm_wire_start(void);

/* The listener that a request is for. */
struct vb_cm_service {
    enum rdma_port_space space;
    struct vb_cm_address address;
    enum ibv_qp_type qp_type;
    bool is_shared; /* look for a claim of the address, and not for that of the whole port */
};

/*
 * Gives a reference to whoever has a service at `ends->remote`, without waiting. On failure it
 * prints nothing, and `why` gets a clause. Returns ECONNREFUSED if nobody has the port, EACCES if
 * its holder may not be reached, or another errno value.
 */
int vb_cm_wire_dial(const struct vb_ends *ends, const struct vb_cm_service *service,
                    struct vb_cm_remote **remote, char why[VB_SENTENCE_MAX]);

/* `id` is the sender, or NULL. `body` is not sent with the kinds that have none. */
void vb_cm_wire_send(struct vb_cm_remote *remote, const struct vb_cm_id *id,
                     const struct vb_cm_header *header, const struct vb_cm_body *body);

/* A reference keeps the object, and not the connection. */
struct vb_cm_remote *vb_cm_remote_get(struct vb_cm_remote *remote);
void vb_cm_remote_put(struct vb_cm_remote *remote);

/* Words for it, such as "process 977 on 10.0.0.2". */
const char *vb_cm_remote_name(const struct vb_cm_remote *remote);

/* NULL while it can be reached; afterwards a clause such as "process 4211 has exited". */
const char *vb_cm_remote_loss(const struct vb_cm_remote *remote);

/* The port numbers that the connection manager picks are claimed in blocks. */
#define VB_CM_FIRST_PICKED 32768
#define VB_CM_BLOCK_SIZE 64

struct vb_claim;

/*
 * Takes a port number from the host, so that requests for it come here. Returns 0, EADDRINUSE
 * without explaining, or another error that it has explained.
 */
int vb_cm_wire_claim_port(enum rdma_port_space space, uint16_t number, struct vb_claim **claim);

/* As vb_cm_wire_claim_port(), for one address or wildcard on a port that another process has. */
int vb_cm_wire_claim_address(enum rdma_port_space space, const struct vb_cm_address *address,
                             struct vb_claim **claim);

/* As vb_cm_wire_claim_port(), for the block that begins at `first`, in every port space. */
int vb_cm_wire_claim_block(uint16_t first, struct vb_claim **claim);

void vb_cm_wire_release(struct vb_claim *claim);

/* What a wire calls. */

/* Whether a message is of this version, and has values that the states can use. */
bool vb_cm_message_is_sound(const struct vb_cm_header *header, const struct vb_cm_body *body);

/* The id that a message is for, or NULL. */
struct vb_cm_id *vb_cm_addressee(const struct vb_cm_remote *remote,
                                 const struct vb_cm_header *header);

/* The id whose handle has that high half, or NULL. */
struct vb_cm_id *vb_cm_find_by_stamp(const struct vb_cm_remote *remote, uint32_t stamp);

void vb_cm_on_message(struct vb_cm_remote *remote, const struct vb_cm_header *header,
                      const struct vb_cm_body *body);

/* For a message that is not sound, or whose body of `length` bytes is of the wrong size. */
void vb_cm_on_bad_message(struct vb_cm_remote *remote, const struct vb_cm_header *header,
                          uint32_t length);

/*
 * After the last message. `dial_error` is 0 if it was ever reached, ENOENT if nobody has the port,
 * ETIMEDOUT or EHOSTUNREACH if its host did not answer, and anything else if it refused us.
 */
void vb_cm_on_loss(struct vb_cm_remote *remote, int dial_error);

/* Now and then while its host does not answer. */
void vb_cm_on_silence(struct vb_cm_remote *remote);
