/*
 * Links within one host and one user: a pair of rings, each in its producer's memory, and a Unix
 * socket that carries the hello, wakes the peer and tells of its death.
 *
 * Everything holds the progress lock unless it says otherwise.
 */
#pragma once

#include "link/hot.h"
#include "link/internal.h"

/* A link that leads to the holder of a name, or NULL. */
struct vb_link *vb_shm_find(struct vb_name name);

/* Makes a link to the holder of a name. Returns as vb_link_dial() does, but adds no reference. */
int vb_shm_dial(struct vb_name name, struct vb_link **link, char why[VB_SENTENCE_MAX]);

/* Takes over a connection to one of our names, and explains if no link comes of it. */
void vb_shm_accept(int fd);

/* Closes every link, once the service thread has ended. */
void vb_shm_close(void);

extern struct vb_hot_set vb_hot_rings VB_HIDDEN;

/* Whether vb_shm_receive() has anything to look at. Needs no lock. */
VB_INLINE bool vb_shm_is_active(void)
{
    return vb_hot_count(&vb_hot_rings) || vb_ready_any(&vb_signals_of(vb_tables)->links);
}

/*
 * Acts on a batch of frames from each ring that has some, and returns how many there were. Sets
 * `deferred` if one was left for later.
 */
unsigned vb_shm_receive(bool *deferred);

/* For a service thread that may sleep: producers will fence, and so see that they must ring. */
void vb_shm_rest(void);

/* Whether vb_shm_nudge() has anything to look at. Needs no lock. */
bool vb_shm_has_suspects(void);

/* Wakes the peers that counted on a polling thread which has not come. */
void vb_shm_nudge(void);
