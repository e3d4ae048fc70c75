/*
 * What the rest of the link layer knows of the network. With a key, a process reaches other hosts
 * and other users over streams. Everything holds the progress lock unless it says otherwise.
 */
#pragma once

#include "link/internal.h"

/* Reads the key, if there is one. It holds no lock, and explains a failure. */
int vb_network_prepare(void);

/* Opens the port, if there is a key. It explains a failure. */
int vb_network_start(void);

/* Whether the peers' hosts have all that was sent. `written` grows while frames move. */
bool vb_network_is_drained(uint64_t *written);
bool vb_dials_hold_frames(void);

/* Tells the peers that this process is going, and takes no new ones. */
void vb_network_say_goodbye(bool is_exit);

/* Once the service thread has ended. */
void vb_network_close(void);

/* Finds a stream for a link that has none yet, or has the link lost. Returns 0 or ENOMEM. */
int vb_dial_for_link(struct vb_link *link, const struct vb_name *fallback);

/* Takes over a connection to one of our names, over which a process is handing us a socket. */
void vb_answer_courier(int fd, bool is_other_user);

bool vb_stream_is_connected(const struct vb_stream *stream);
bool vb_stream_shows(const struct vb_stream *stream, struct vb_name name);
void vb_streams_show(struct vb_name name, bool shown);

/*
 * These are the halves of their namesakes in link.h. They hold the link's lock, and the first takes
 * the stream's too if it succeeds.
 */
void *vb_stream_reserve(struct vb_link *link, uint32_t length, bool urgent, bool for_loan);
void vb_stream_commit(struct vb_link *link, enum vb_service_id id, const void *header,
                      const struct vb_loan *loan);
void vb_stream_abandon(struct vb_stream *stream);
void vb_stream_recall(struct vb_stream *stream, const void *lender);

/* How many streams are read at each poll. The others are found through epoll. */
extern _Atomic uint32_t vb_active_streams VB_HIDDEN;

/* Acts on a batch from each active stream. Returns how many had anything. */
unsigned vb_streams_receive(enum vb_reader reader, bool *deferred);

/* Needs no lock. */
bool vb_streams_exist(void);

/* Makes the streams active that have something. */
void vb_streams_discover(void);

/* For a service thread that may sleep: it will be woken for every stream. */
void vb_streams_rest(void);
