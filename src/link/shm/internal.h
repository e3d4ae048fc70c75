/* What the files of this folder share. */
#pragma once

#include "link/ring.h"
#include "link/shm/shm.h"
#include "memory/pool.h"

struct vb_shm_link {
    struct vb_link link;

    /* Sending, under the link's lock. */
    struct vb_signals *peer_signals; /* NULL until its hello */
    uint32_t index_at_peer;
    uint32_t sleep_rung;   /* the peer's sleep that we last rang to end */
    atomic_bool suspected; /* it may hold frames that nobody has been woken for */
    uint32_t suspect_position;
    uint32_t nudged_position;
    uint64_t suspect_since;
    struct vb_producer out;

    /* Receiving. */
    struct vb_consumer in; /* its ring is NULL until the hello, and again once we listen no more */
    struct vb_heat heat;
    struct vb_lease lease;
    uint32_t freed; /* room made since the last look at whether the peer waits for it */

    _Atomic(struct vb_remote *) remote;
    struct vb_descriptor socket;
    struct vb_queue_memory memory;
    struct vb_node node; /* while its socket is open */
    struct vb_timer breaking;
    struct vb_timer probe; /* until a peer that was dialled has said hello */
    uint64_t probe_interval;
};

#define vb_shm_link_of(common) vb_container_of(common, struct vb_shm_link, link)

/* Safe for any index, so a peer may name one. NULL unless it is of a link of this kind. */
static inline struct vb_shm_link *vb_shm_link_at(uint32_t index)
{
    struct vb_link *link = vb_table_get(&vb_links, index);

    return link && !link->is_far ? vb_shm_link_of(link) : NULL;
}

/* connection.c */

/* Makes a link of a connected socket, which it takes over. Prints nothing. */
int vb_shm_open(int fd, pid_t pid, struct vb_shm_link **shm);

/* Whether the peer has said hello, is alive, and shows the name. */
bool vb_shm_shows(const struct vb_shm_link *shm, struct vb_name name);

/* sending.c */

void *vb_shm_reserve(struct vb_link *link, uint32_t length, bool urgent);
void vb_shm_commit(struct vb_link *link, enum vb_service_id id, const void *header);
void vb_shm_abandon(struct vb_link *link);
bool vb_shm_flush(struct vb_link *link);

/* Tells the peer to look at the ring. Holds the link's lock. */
void vb_shm_signal(struct vb_shm_link *shm);

/* Breaks a link whose `loss` says why. Takes the link's lock. */
void vb_shm_break(struct vb_shm_link *shm);
void vb_shm_forget_suspects(void);

/* receiving.c */

/* Acts on whatever a lost peer left, and polls its ring no more. */
void vb_shm_stop_receiving(struct vb_shm_link *shm);
