/*
 * Far links: with the secret, a process reaches other hosts and other users over streams. This is
 * what service/ knows of them. Everything holds the progress lock unless it says otherwise.
 */
#pragma once

#include "link/hot.h"
#include "link/internal.h"

/* Reads the secret, if there is one. It holds no lock, and explains a failure. */
int vb_network_prepare(void);

/* Opens the port. `seat` is this process's name among processes. It explains a failure. */
int vb_network_start(uint16_t seat);

/* Whether the peers' hosts have all that was sent. `written` grows while frames move. */
bool vb_network_is_drained(uint64_t *written);

/* Whether a link that is still being dialled has frames to send. */
bool vb_dials_hold_frames(void);

/* Tells the peers that this process is going, and takes no new ones. */
void vb_network_say_goodbye(bool is_exit);

/* Closes every stream and socket, once the service thread has ended. */
void vb_network_close(void);

/* A link to the holder of a name by these addresses, or NULL. No `ends` means another user's. */
struct vb_link *vb_tcp_find(const struct vb_ends *ends, struct vb_name name);

/* Makes a link that will be connected or lost. Returns 0 or ENOMEM, and adds no reference. */
int vb_tcp_dial(const struct vb_ends *ends, struct vb_name name, const struct vb_name *fallback,
                struct vb_link **link, char why[VB_SENTENCE_MAX]);

/* Takes over a connection to one of our names, over which a process is handing us a socket. */
void vb_handoff_accept(int fd, bool is_other_user);

/* Tells every peer that this process shows a name, or no longer does. */
void vb_streams_show(struct vb_name name, bool shown);

/* The streams that are read at each poll. The others are found through epoll. */
extern struct vb_hot_set vb_hot_streams VB_HIDDEN;

/*
 * Acts on a batch from each hot stream, and returns how many had anything. Sets `deferred` if a
 * frame was left for later.
 */
unsigned vb_streams_receive(enum vb_reader reader, bool *deferred);

/* Needs no lock. */
bool vb_streams_exist(void);

/* Makes the streams hot that have something. */
void vb_streams_discover(void);

/* For a service thread that may sleep: it will be woken for every stream. */
void vb_streams_rest(void);
