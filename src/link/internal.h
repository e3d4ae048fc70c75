/*
 * What the files of this layer share. Everything holds the progress lock unless it says otherwise.
 */
#pragma once

#include "base/lock.h"
#include "base/timer.h"
#include "link/descriptors.h"
#include "link/ready.h"
#include "link/ring.h"
#include "memory/pool.h"

/* Follows the words for a peer. It may well have gone on to exit. */
#define VB_HAS_CLOSED "has exited, or closed the device"

/* Where peers tell a process that its links have something. */
struct vb_signals {
    /*
     * 0 while the links will be looked at unasked. Otherwise it numbers the service thread's sleep.
     */
    VB_OWN_LINE _Atomic uint32_t sleep;
    struct vb_ready_set links;
};

_Static_assert(sizeof(struct vb_signals) == 768, "shared layout");

static inline struct vb_signals *vb_signals_of(char *tables)
{
    return (struct vb_signals *)(tables + VB_AT_SIGNALS);
}

/* What a far link has in place of rings and a socket. */
struct vb_far {
    struct vb_stream *stream; /* from when it is connected until it is closed; under both locks */
    uint16_t channel;
    struct vb_node node;
    struct vb_host host;
    bool is_distant;
    bool was_connected;
    int error;
};

struct vb_link {
    /* Sending, under `lock`. Taken after a queue pair's, and before a guard. */
    struct vb_lock lock;
    bool closed;
    bool is_far;
    struct vb_parcel *open_parcel; /* what was reserved, if it was not in the ring */
    uint32_t open_length;
    struct vb_list outbox;
    struct vb_signals *peer_signals; /* NULL until its hello */
    uint32_t index_at_peer;
    uint32_t sleep_rung; /* the peer's sleep that we last rang to end */
    atomic_bool stalled;
    atomic_bool suspected; /* it may hold frames that nobody has been woken for */
    uint32_t suspect_position;
    uint32_t nudged_position;
    uint64_t suspect_since;
    struct vb_producer out;

    /* Receiving. */
    struct vb_consumer in; /* its ring is NULL until the hello, and again once we listen no more */
    bool hot;
    bool deferred;
    bool draining;
    unsigned idle_polls;
    struct vb_lease lease;
    uint32_t freed; /* room made since the last look at whether the peer waits for it */
    void *states[VB_SERVICE_COUNT];

    _Atomic(struct vb_remote *) remote;
    struct vb_descriptor socket;
    struct vb_queue_memory memory;
    uint32_t index;
    uint64_t serial;
    uint32_t references;
    pid_t pid;
    bool was_awaited;
    bool was_dialled;
    struct vb_name dialled;
    struct vb_node node; /* while its socket is open */
    struct vb_timer breaking;
    struct vb_timer probe; /* until a peer that was dialled has said hello */
    uint64_t probe_interval;
    atomic_bool lost;
    char loss[240];
    char peer[80];
    struct vb_far far;
};

/* The links that are not lost. */
extern struct vb_table vb_links VB_HIDDEN;
extern const struct vb_service *vb_services[VB_SERVICE_COUNT] VB_HIDDEN;

/* Makes a link of a connected socket, which it takes over. Prints nothing. */
int vb_link_open(int fd, pid_t pid, struct vb_link **link);

/* These give a link with one reference, or NULL. The second's peer is here if `host` is NULL. */
struct vb_link *vb_link_new(void);
struct vb_link *vb_link_new_far(const struct vb_host *host);

/* Gives a far link its stream, and that the frames which have waited for it. */
void vb_link_attach(struct vb_link *link, struct vb_stream *stream, uint16_t channel);

/*
 * Tells the services. The second also drops that reference, and `clause` follows the peer's name.
 */
void vb_link_lose(struct vb_link *link);
void vb_link_end_far(struct vb_link *link, int error, const char *clause);

/* Tells the services, and gives the greatest interest that any has. */
enum vb_interest vb_link_report(struct vb_link *link, const struct vb_silence *silence);

/* Connects to the holder of a name, to make a link or as a courier. Returns 0 or an errno value. */
int vb_name_connect(struct vb_name name, bool as_courier, int *fd);
void vb_names_each_shown(void (*visit)(struct vb_name name, void *context), void *context);

/* Sends no more, and has the link lost soon. Under the link's lock. */
void vb_link_break(struct vb_link *link);

/* Tells the peer to look at the link. Under the link's lock. */
void vb_link_signal(struct vb_link *link);

/* Sends what waited for room, and tells the services if there is room left. */
void vb_link_resume(struct vb_link *link);
void vb_link_stop_sending(struct vb_link *link);
bool vb_link_has_parcels(struct vb_link *link);

/* Whether vb_links_nudge() has anything to look at. Needs no lock. */
bool vb_links_are_suspect(void);

/* Wakes the peers that counted on a polling thread which has not come. */
void vb_links_nudge(void);

/* Whether vb_links_receive() has anything to look at. Needs no lock. */
bool vb_links_are_active(void);

enum vb_reader {
    VB_POLLER, /* a thread of the program, which is likely to come again at once */
    VB_HELPER,
};

/* Acts on a batch of frames from each link that has some. Returns how many there were. */
unsigned vb_links_receive(enum vb_reader reader);
void vb_link_end_batch(struct vb_link *link);

/* For a service thread that has asked to be rung. */
void vb_links_end_leases(void);

/* Whether frames were left for later by the last vb_links_receive(). */
bool vb_links_were_deferred(void);

/* Acts on whatever a lost peer left, and stops watching its ring. */
void vb_link_stop_receiving(struct vb_link *link);

/* Once the service thread has ended, these close every link within this host, and every name. */
void vb_links_close(void);
void vb_names_close(void);

/* Shows diallers the user that this process has now, if that has changed. */
void vb_names_follow_user(void);

/* departure.c. Only the step holds the lock, and only the service thread takes it. */
void vb_departure_ask(void);
void vb_departure_step(bool is_exit);
bool vb_departure_is_under_way(void);
bool vb_departure_is_over(void);
void vb_departure_reset(void);

/* Wakes the service thread, and waits for as long as it gets on with the departure. */
void vb_departure_watch(void);

/* In the child of a fork. */
void vb_links_forget_activity(void);
void vb_links_forget_suspects(void);
