/*
 * Paths: the links that lead to other processes' queue pairs.
 *
 * A path may be used under any queue pair's lock. When its link is lost it is taken out of its
 * host's table, and freed once every requester that may know it has been locked and has let go.
 */
#pragma once

#include <pthread.h>

#include "adapter/route.h"
#include "base/list.h"
#include "memory/stats.h"

struct vb_link;

struct vb_path {
    struct vb_link *link;
    struct vb_remote_host *host; /* whose table it is in, if any */
    bool is_far;                 /* its process shares no memory with this one */
    bool is_distant;             /* it leads to another host */
    uint8_t port_tag;            /* of the port here that a distant one arrives at */
    uint32_t fetch_window;       /* for `fetching`, beyond one response for each requester */
    _Atomic uint32_t fetching;   /* bytes that its requesters have asked for */
    atomic_bool congested;       /* its ring has been full for so long that datagrams are dropped */
    char *gathered;              /* for a trace: the parts of a payload so far */
    pthread_mutex_t mutex;
    struct vb_list waiting;    /* requesters that wait for room; under the mutex */
    struct vb_list requesters; /* those that do not roam; under the progress lock */
    struct vb_list users;      /* under the progress lock */
};

/* Anything else that keeps a pointer to a path. Under the progress lock. Starts zeroed. */
struct vb_path_user {
    struct vb_node node;
    struct vb_path *path; /* NULL once that is lost */
    /* Holds only the progress lock. `loss` is such as "process 4211 has exited". May be NULL. */
    void (*lose)(struct vb_path_user *user, const char *loss);
};

/* `path` may be NULL. */
void vb_path_use(struct vb_path_user *user, struct vb_path *path);

/* The path to the holder of a QP number if one is known, or NULL. */
struct vb_path *vb_path_to_qp(struct vb_remote_host *host, uint32_t number);

/* The path to the holder of an SRQ number if one is known, or NULL. */
struct vb_path *vb_path_to_srq(struct vb_remote_host *host, uint32_t number);

/*
 * Finds or makes a path to the holder of a QP number, with the errors of vb_link_dial_at(). On
 * failure `why` gets a clause about "it". Holds the progress lock.
 */
int vb_path_dial(struct vb_remote_host *host, uint32_t qp_number, struct vb_path **path,
                 char why[VB_SENTENCE_MAX]);

/* As vb_path_dial(), with a clause that names the queue pair. */
int vb_path_dial_qp(struct vb_remote_host *host, uint32_t qp_number, struct vb_path **path,
                    char why[VB_SENTENCE_MAX]);

/* To the holder of an SRQ, or if there is none to that of the queue pair. NULL on failure. */
struct vb_path *vb_path_dial_srq(struct vb_remote_host *host, uint32_t number, uint32_t qp_number);

/* Waits a short while for a process of this host to share its memory. Holds no lock. */
void vb_path_prepare(uint32_t qp_number);

/* Makes one if the link has none. NULL if there is no memory. Holds the progress lock. */
struct vb_path *vb_path_of(struct vb_link *link);

/* For a link that is lost: gives its path, which no dial finds any more, or NULL. */
struct vb_path *vb_path_withdraw(struct vb_link *link);

/* Tells that path's users, and frees it. No requester has it. */
void vb_path_free(struct vb_path *path);

/* Words for the process at the other end, such as "process 977 on 10.0.0.2". */
const char *vb_path_peer(const struct vb_path *path);

/* Whether what arrives on a path, from the port with that tag, comes from there. */
bool vb_path_comes_from_afar(const struct vb_path *path, const struct vb_origin *origin);

VB_INLINE bool vb_path_comes_from(const struct vb_path *path, uint8_t tag,
                                  const struct vb_origin *origin)
{
    if (vb_likely(origin->whereabouts == VB_ON_THIS_HOST))
        return !path->is_distant && vb_tags_match(tag, origin->tag);
    return vb_path_comes_from_afar(path, origin);
}

void vb_path_wait(struct vb_path *path, struct vb_node *waiter);
void vb_path_stop_waiting(struct vb_path *path, struct vb_node *waiter);

/* The one that has waited longest for room, or NULL. */
struct vb_node *vb_path_take_waiter(struct vb_path *path);
