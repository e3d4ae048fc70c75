/*
 * Links: ordered, reliable streams of frames between this process and another, or itself.
 *
 * A link is found by dialling a name that the other process holds, and lasts as long as both do.
 */
#pragma once

#include <sys/types.h>

#include "link/host.h"
#include "link/progress.h"
#include "memory/copy.h"

/* Names are unique on a host, which is a network namespace, and vanish with their process. */
enum vb_space {
    VB_SPACE_QP_BLOCKS,
    VB_SPACE_TCP_PORTS, /* the connection manager's, which are apart from the kernel's */
    VB_SPACE_UDP_PORTS,
    VB_SPACE_IB_PORTS,
    VB_SPACE_PORT_BLOCKS,  /* source ports are taken many at a time, to spare descriptors */
    VB_SPACE_MULTICASTERS, /* one for each process that uses multicast */
    VB_SPACE_GROUPS,       /* shown, and never claimed */
    VB_SPACE_SRQ_BLOCKS,
    VB_SPACE_FABRIC_PORTS,
    VB_SPACE_PROCESSES,    /* one for each process that has the secret */
    VB_SPACE_SHARED_PORTS, /* a hash of a port and an address, where processes share the port */
    VB_SPACE_COUNT,
};

struct vb_name {
    enum vb_space space;
    uint16_t number;
};

struct vb_claim;

/*
 * Takes a name, at the cost of one descriptor. Returns 0, EADDRINUSE without explaining, or another
 * error that it has explained. Holds the progress lock. A stop of the core frees all claims.
 */
int vb_name_claim(struct vb_name name, struct vb_claim **claim);

/* Holds the progress lock. */
void vb_name_release(struct vb_claim *claim);

struct vb_link;

/*
 * Gives a reference to a link to the holder of a name, without waiting: frames may be sent at once.
 * Holds the progress lock. On failure it prints nothing, and `why` gets a clause such as "it
 * belongs to user 0 (root), and this process to user 1000 (ann)". Returns ECONNREFUSED if nobody
 * holds the name, EACCES if another user does and there is no secret, or another errno value.
 */
int vb_link_dial(struct vb_name name, struct vb_link **link, char why[VB_SENTENCE_MAX]);

/*
 * As vb_link_dial(), between two addresses. NULL `ends` stand for this host. If nobody holds `name`
 * it takes the holder of `fallback`, which may be NULL. Without the secret another host gives
 * EHOSTUNREACH.
 *
 * Each pair of addresses has links of its own, which fail apart from the others. A local address
 * that cannot reach the remote one, such as loopback, counts as a wildcard.
 *
 * A link to another host or user is *far*. It has no room until it is connected, and is lost if it
 * cannot be. It then outlasts broken connections, losing nothing.
 */
int vb_link_dial_at(const struct vb_ends *ends, struct vb_name name, const struct vb_name *fallback,
                    struct vb_link **link, char why[VB_SENTENCE_MAX]);
bool vb_link_is_far(const struct vb_link *link);
bool vb_link_is_connecting(struct vb_link *link);    /* needs no lock */
bool vb_link_is_distant(const struct vb_link *link); /* it leads to another host */
bool vb_link_leads_to(const struct vb_link *link, const struct vb_host *other_host);

/*
 * Whether a link to another host comes from an address, as it is seen here or as its host sees it.
 * Holds the progress lock.
 */
bool vb_link_comes_from(const struct vb_link *link, const struct vb_host *address);

/* This host's address on a link to another host, or else the one that it goes by. */
struct vb_host vb_link_local_address(const struct vb_link *link);

/* The host at the other end, by the address that it was reached at. */
struct vb_host vb_link_host(const struct vb_link *link);

/*
 * Why a link was lost before it connected, or else 0. ENOENT: nobody holds the name. ETIMEDOUT
 * or EHOSTUNREACH: its host did not answer. Anything else: it was turned away.
 */
int vb_link_dial_error(const struct vb_link *link);

/*
 * Shows a name to the peers that this process has links to, without claiming it, as many processes
 * can. Holds the progress lock.
 */
void vb_name_show(struct vb_name name, bool shown);

/* Visits one link to each process that shows the name. Holds the progress lock. */
void vb_name_visit(struct vb_name name, void (*visit)(struct vb_link *link, void *context),
                   void *context);

/*
 * Waits a short while for links to the processes on this network segment that have made the same
 * call. Holds no lock.
 */
void vb_links_seek_other_hosts(void);

/* Waits a short while for far peers to learn what this process shows. Holds no lock. */
void vb_links_spread_names(void);

/* A reference keeps the object, not the connection. Holds the progress lock. */
struct vb_link *vb_link_get(struct vb_link *link);

/* Holds the progress lock. */
void vb_link_put(struct vb_link *link);

/* NULL while the link works; afterwards a clause such as "process 4211 has exited". */
const char *vb_link_loss(const struct vb_link *link);

/* 0 if the peer is outside our PID namespace, or is far and not in our cluster. */
pid_t vb_link_pid(const struct vb_link *link);

/* A count that changes whenever the peer's process takes or sends anything. Holds the progress
 * lock. */
uint64_t vb_link_pulse(const struct vb_link *link);

enum vb_liveness {
    VB_NO_SIGN_OF_A_STOP, /* it is this process, or the network is what keeps it quiet */
    VB_MAY_BE_STOPPED,
    VB_IS_STOPPED, /* by a signal or a debugger */
};

/* For a peer whose pulse has not changed for a while. Holds the progress lock. */
enum vb_liveness vb_link_liveness(const struct vb_link *link);

/* Words for the peer, such as "process 4211" or "process 977 on 10.0.0.2". */
const char *vb_link_peer(const struct vb_link *link);

/*
 * The peer's memory, or NULL until it has agreed to be reached directly, as a far one never
 * does. It is gone once the services have been told of the link's loss.
 */
struct vb_remote *vb_link_remote(const struct vb_link *link);

/*
 * Dials a name, and waits a short while for its holder to agree to be reached directly, which a
 * stopped one cannot. It says nothing if that fails. Holds no lock.
 */
void vb_link_meet(struct vb_name name);

enum vb_service_id {
    VB_SERVICE_TRANSPORT,
    VB_SERVICE_CM,
    VB_SERVICE_FABRIC,
    VB_SERVICE_DIRECT,
    VB_SERVICE_COUNT,
};

#define VB_HEADER_SIZE 40
#define VB_PAYLOAD_MAX (64 * 1024)

/*
 * Some of a payload. If `bytes` is NULL they are still to come, and vb_link_take() can place them.
 */
struct vb_part {
    const void *bytes;
    uint32_t offset;
    uint32_t length;
};

/* For how long a far link's host has not answered: 0 if it does, and only its process is quiet. */
struct vb_silence {
    uint64_t since;
    uint64_t length;
    bool is_refusal;    /* the host is there, and has nobody to take a connection */
    const char *clause; /* it follows the words for the peer */
};

enum vb_interest {
    VB_INDIFFERENT,
    VB_PATIENT, /* the link should be kept for longer */
    VB_WAITING, /* and an answer is overdue */
};

/* What a service does with its frames. All calls hold the progress lock. */
struct vb_service {
    /*
     * `header` is a private, 8-byte aligned copy of VB_HEADER_SIZE bytes. The peer can still change
     * `payload`, which is gone after the call.
     */
    void (*receive)(struct vb_link *link, const void *header, const void *payload, uint32_t length);
    /* After the last of several frames that arrived together. May be NULL. */
    void (*end_batch)(struct vb_link *link);
    /* Once, after the last frame. */
    void (*lose)(struct vb_link *link);
    /* When vb_link_reserve() has refused, and is worth trying again. May be NULL. */
    void (*room)(struct vb_link *link);
    /*
     * For a service that lends: a lent payload comes in parts, in order. Its first and last
     * parts have their bytes, and the last part has at least VB_TAIL.
     */
    void (*receive_part)(struct vb_link *link, const void *header, const struct vb_part *part);
    /* Now and then while a far link is silent. May be NULL. */
    enum vb_interest (*note_silence)(struct vb_link *link, const struct vb_silence *silence);
};

/* Frames for a service that this process has not set up are dropped. Holds the progress lock. */
void vb_link_serve(enum vb_service_id id, const struct vb_service *service);

/*
 * Sends VB_HEADER_SIZE bytes and a payload, from any thread and under any lock. It never waits: if
 * there is no room the frame is kept until there is. A peer that leaves 1 GiB unread is cut off.
 * Frames to a lost peer are dropped.
 */
void vb_link_send(struct vb_link *link, enum vb_service_id id, const void *header,
                  const void *payload, uint32_t length);

/*
 * Takes the link's lock, and gives room for a payload that is written in place. Gives NULL, without
 * the lock, if the peer is lost, or if there is no room and the frame is not `urgent`.
 */
void *vb_link_reserve(struct vb_link *link, uint32_t length, bool urgent);

/* Sends the frame that was reserved, and releases the link's lock. */
void vb_link_commit(struct vb_link *link, enum vb_service_id id, const void *header);

/* Drops the frame or loan that was begun, and releases the link's lock. */
void vb_link_abandon(struct vb_link *link);

/* A shorter payload is not worth lending. */
#define VB_LOAN_MIN (8 * 1024)

/* A payload that stays where it is until the peer has it. Revoking its key recalls it. */
struct vb_loan {
    const void *bytes;
    uint32_t length;
    uint32_t key;
    const void *lender;
};

/*
 * As vb_link_reserve(), for a payload that is lent. Returns false if the link takes no loans or has
 * no room. The caller checks the loan's key afterwards, and needs no guard.
 */
bool vb_link_begin_loan(struct vb_link *link, uint32_t length, bool urgent);

/* Sends the loan that was begun, and releases the link's lock. */
void vb_link_lend(struct vb_link *link, enum vb_service_id id, const void *header,
                  const struct vb_loan *loan);

/* Has the link copy what it has borrowed from `lender`, whose memory is about to change. */
void vb_link_recall(struct vb_link *link, const void *lender);

/*
 * From `receive_part`: reads a part that has no bytes into buffers of its length. Gives how many
 * had come, which may be none. The rest is offered again.
 */
uint32_t vb_link_take(struct vb_link *link, const struct vb_buffers *buffers);

/* Whether a reservation has been refused since the services were last told of room. */
bool vb_link_is_stalled(struct vb_link *link);

/*
 * From `receive`: leaves the frame where it is, to be offered again soon. It holds up the whole
 * link. Returns false if the frame cannot wait, since the link is being lost.
 */
bool vb_link_defer(struct vb_link *link);
bool vb_link_has_deferred(const struct vb_link *link); /* the frame that it has just offered */

/* One pointer that a service may keep with a link. Holds the progress lock. */
void **vb_link_state(struct vb_link *link, enum vb_service_id id);
