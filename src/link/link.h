/*
 * Links: ordered, reliable streams of frames between this process and another, or itself.
 *
 * A link is found by dialling a name that the other process holds, and lasts as long as both do.
 * Everything that happens by itself (frames, timers, the loss of a peer) happens under the progress
 * lock, in the service thread or in a thread that is polling.
 */
#pragma once

#include <sys/types.h>

#include "base/report.h"

/* Starts the service thread if it is not running. Everything else here needs it. */
int vb_progress_start(void);

/* Not recursive. Whoever holds it must not wait for a peer, nor register memory. */
void vb_progress_lock(void);
void vb_progress_unlock(void);

/*
 * Lets a thread that polls do the service thread's work. It holds no lock. `idle` counts its calls
 * since it last had anything to show for them; as that grows it wakes slow peers, and yields.
 * Returns whether there may be news: it acted on a frame, or time has passed.
 */
bool vb_progress_poll(unsigned idle);

/* Acts on a batch of the frames that have come, waiting for the progress lock if it must. */
void vb_progress_catch_up(void);

/* Says that the caller may stop polling and sleep, so the service thread must not count on it. */
void vb_progress_hand_over(void);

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
    VB_SPACE_COUNT,
};

struct vb_name {
    enum vb_space space;
    uint16_t number;
};

struct vb_claim;

/*
 * Takes a name, at the cost of one descriptor. Returns 0, EADDRINUSE without explaining, or another
 * error that it has explained. Both calls hold the progress lock.
 */
int vb_name_claim(struct vb_name name, struct vb_claim **claim);
void vb_name_release(struct vb_claim *claim);

struct vb_link;

/*
 * Gives a reference to a link to the holder of a name, without waiting: frames may be sent at once.
 * Holds the progress lock. On failure it prints nothing, and `why` gets a clause such as "it
 * belongs to user 0 (root), and this process to user 1000 (ann)". Returns ECONNREFUSED if nobody
 * holds the name, EACCES if another user does, or another errno value.
 */
int vb_link_dial(struct vb_name name, struct vb_link **link, char why[VB_SENTENCE_MAX]);

/*
 * Many processes can show one name without claiming it, to the peers that they have links to. The
 * second call visits one link to each process that does. Both hold the progress lock.
 */
void vb_name_show(struct vb_name name, bool shown);
void vb_name_visit(struct vb_name name, void (*visit)(struct vb_link *link, void *context),
                   void *context);

/* References keep the object, not the connection. Both calls hold the progress lock. */
struct vb_link *vb_link_get(struct vb_link *link);
void vb_link_put(struct vb_link *link);

/* NULL while the link works; afterwards a clause such as "process 4211 has exited". */
const char *vb_link_loss(const struct vb_link *link);

/* 0 if the peer is outside our PID namespace. */
pid_t vb_link_pid(const struct vb_link *link);

/*
 * The peer's memory, or NULL until it has agreed to be reached directly. It is gone once the
 * services have been told of the link's loss.
 */
struct vb_remote *vb_link_remote(const struct vb_link *link);

/*
 * Dials a name, and waits a short while for that agreement, which a stopped peer cannot give. It
 * says nothing if that fails. Holds no lock.
 */
void vb_link_meet(struct vb_name name);

enum vb_service_id {
    VB_SERVICE_TRANSPORT,
    VB_SERVICE_CM,
    VB_SERVICE_FABRIC,
    VB_SERVICE_COUNT,
};

#define VB_HEADER_SIZE 40
#define VB_PAYLOAD_MAX (64 * 1024)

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
};

/* Frames for a service that this process has not set up are dropped. Holds the progress lock. */
void vb_link_serve(enum vb_service_id id, const struct vb_service *service);

/*
 * Sends VB_HEADER_SIZE bytes and a payload, from any thread and under any lock. It never waits: if
 * the ring is full the frame is kept until there is room. Frames to a lost peer are dropped.
 */
void vb_link_send(struct vb_link *link, enum vb_service_id id, const void *header,
                  const void *payload, uint32_t length);

/*
 * The same in two steps, for a payload that is written in place. The first takes the link's lock,
 * which one of the other two releases. It gives NULL instead if the peer is lost, or if the ring is
 * full and the frame is not `urgent`.
 */
void *vb_link_reserve(struct vb_link *link, uint32_t length, bool urgent);
void vb_link_commit(struct vb_link *link, enum vb_service_id id, const void *header);
void vb_link_abandon(struct vb_link *link);

/* Whether a reservation has been refused since the services were last told of room. */
bool vb_link_is_stalled(struct vb_link *link);

/*
 * From `receive`: leaves the frame where it is, to be offered again soon. It holds up the whole
 * link. Returns false if the frame cannot wait, since the link is being lost.
 */
bool vb_link_defer(struct vb_link *link);

/* One pointer that a service may keep with a link. Holds the progress lock. */
void **vb_link_state(struct vb_link *link, enum vb_service_id id);
