/*
 * What both kinds of link have in common. shm/ and tcp/ build on this, and service/ on those two.
 * Everything holds the progress lock unless it says otherwise.
 */
#pragma once

#include "base/lock.h"
#include "base/table.h"
#include "base/timer.h"
#include "link/descriptors.h"
#include "link/link.h"
#include "link/ready.h"
#include "memory/tables.h"

/* Follows the words for a peer. It may well have gone on to exit. */
#define VB_HAS_CLOSED "has exited, or closed the device"

/*
 * The most that is kept for a peer that does not take its frames. Requests wait in their queues, so
 * only replies count: this is a full READ response for each of 16,384 queue pairs.
 */
#define VB_BACKLOG_MAX VB_GIB
#define VB_BACKLOG_IS_FULL "was cut off, since it has left 1 GiB of frames unread"
#define VB_BACKLOG_HAS_NO_MEMORY "was cut off, since there is no memory for more frames to it"

/* Where peers tell a process that its links have something. */
struct vb_signals {
    /*
     * 0 while the links will be looked at unasked. Otherwise it numbers the service thread's sleep.
     */
    VB_OWN_LINE _Atomic uint32_t sleep;
    struct vb_ready_set links;
};

_Static_assert(sizeof(struct vb_signals) == 768, "shared layout");
_Static_assert(VB_AT_SIGNALS + sizeof(struct vb_signals) <= VB_AT_PEERS_LEASE, "they fit");

static inline struct vb_signals *vb_signals_of(char *tables)
{
    return (struct vb_signals *)(tables + VB_AT_SIGNALS);
}

/* Whether the service thread will look at the links again within a few milliseconds. */
static inline bool vb_service_is_near(void)
{
    return !vb_load_relaxed(&vb_signals_of(vb_tables)->sleep);
}

enum vb_reader {
    VB_POLLER, /* a thread of the program, which is likely to come again at once */
    VB_HELPER,
};

/* What one kind of link does. */
struct vb_link_ops {
    /* Does vb_link_reserve(). */
    void *(*reserve)(struct vb_link *link, uint32_t length, bool urgent);
    /* Does vb_link_commit(). */
    void (*commit)(struct vb_link *link, enum vb_service_id id, const void *header);
    /* Does vb_link_abandon(). */
    void (*abandon)(struct vb_link *link);
    /* Sends what it can of the backlog, and returns whether there is room left. Under `lock`. */
    bool (*flush)(struct vb_link *link);
    /* Has the link lost soon, now that vb_link_break() has closed it. Under `lock`. */
    void (*hang_up)(struct vb_link *link);
    /* Whether the peer shows the name, and no other link to that process is preferred. */
    bool (*speaks_for)(const struct vb_link *link, struct vb_name name);
    /* Does vb_link_pulse(). */
    uint64_t (*pulse)(const struct vb_link *link);
    /* Does vb_link_liveness(). */
    enum vb_liveness (*liveness)(const struct vb_link *link);
};

/* The first member of its kind's structure, with which it is freed. */
struct vb_link {
    const struct vb_link_ops *ops;
    bool is_far;

    /* Sending, under `lock`. Taken after a queue pair's, and before a guard. */
    struct vb_lock lock;
    bool closed;
    atomic_bool stalled;
    uint32_t open_length;
    struct vb_kept_frame *open_kept; /* what was reserved, if it goes to the backlog */
    struct vb_list backlog;
    uint64_t backlog_size;
    const char *break_clause;

    /* Receiving. */
    bool deferred;
    bool draining;
    void *states[VB_SERVICE_COUNT];

    uint32_t index;
    uint32_t references;
    uint64_t serial;
    pid_t pid;
    bool was_awaited;
    bool was_dialled;
    struct vb_name dialled;
    int dial_error;
    atomic_bool lost;
    char loss[240];
    char peer[80];
};

/* link.c */

/* The links that are not lost. */
extern struct vb_table vb_links VB_HIDDEN;
extern const struct vb_service *vb_services[VB_SERVICE_COUNT] VB_HIDDEN;

/* Allocates a kind's structure of `size` bytes, with one reference. NULL if there is no memory. */
struct vb_link *vb_link_new(size_t size, const struct vb_link_ops *ops);

/* Frees a new link that no service has seen. */
void vb_link_discard(struct vb_link *link);

/*
 * Tells the services that a closed link is lost. `clause` follows the words for the peer, unless
 * the link has a reason already.
 */
void vb_link_lose(struct vb_link *link, const char *clause);

/* Tells the services of a silence, and gives the greatest interest that any has. */
enum vb_interest vb_link_report(struct vb_link *link, const struct vb_silence *silence);

/* Sends what waited for room, and tells the services if there is room left. */
void vb_link_resume(struct vb_link *link);

void vb_link_end_batch(struct vb_link *link);

/* Whether the link was dialled under this name. */
bool vb_link_was_dialled_as(const struct vb_link *link, struct vb_name name);

/* backlog.c. All of it holds the link's lock. */

/* An urgent frame that found no room. */
struct vb_kept_frame {
    struct vb_node node;
    uint64_t header[VB_HEADER_SIZE / sizeof(uint64_t)];
    uint32_t length;
    uint8_t service;
    _Alignas(uint64_t) char payload[];
};

/*
 * Ends a reservation that found no room. An urgent frame gets room in the backlog. Otherwise, or if
 * the backlog is full and the link is broken for it, this releases the lock and gives NULL.
 */
void *vb_backlog_reserve(struct vb_link *link, bool urgent);
void vb_backlog_commit(struct vb_link *link, enum vb_service_id id, const void *header);
void vb_backlog_abandon(struct vb_link *link);

/* NULL if the backlog is empty. */
const struct vb_kept_frame *vb_backlog_first(const struct vb_link *link);
void vb_backlog_pop(struct vb_link *link);

/* Sends no more, and has the link lost soon. `clause` may be NULL if `loss` is filled in. */
void vb_link_break(struct vb_link *link, const char *clause);

/* Sends no more, and drops the backlog. */
void vb_link_close(struct vb_link *link);

/* Takes the link's lock itself. */
bool vb_link_has_backlog(struct vb_link *link);

/* lock.c */

extern struct vb_progress_lock {
    struct vb_lock lock;
    _Atomic uint32_t waiters; /* threads that poll stand back for them */
} vb_progress_state VB_HIDDEN;

VB_INLINE bool vb_progress_trylock(void)
{
    return vb_likely(!vb_load_relaxed(&vb_progress_state.waiters)) &&
           vb_trylock(&vb_progress_state.lock);
}

/* How long a move of pages waits for those who are ahead of it. */
#define VB_MOVE_PATIENCE (20 * VB_MILLISECOND)

/* Waits for up to a second, or less once `is_urgent` says so. Returns whether it has the lock. */
bool vb_progress_lock_for_a_move(bool (*is_urgent)(void));
