/* Stream sockets. protocol.h says how they work. */
#pragma once

#include "rdmacm/rsocket/socket.h"

/* One of riomap's. */
struct vb_rs_local_mapping {
    struct ibv_mr *mr; /* NULL if the entry is free */
    uint64_t offset;
    bool is_news; /* the peer has yet to hear of it */
};

/* Requests are copied here, so that a call can return before they complete. */
struct vb_rs_staging {
    char *bytes;
    uint32_t size;
    uint32_t next;
    uint32_t used;
};

struct vb_rs_stream {
    struct ibv_qp *qp;
    struct vb_rs_cq send_cq;
    struct vb_rs_cq receive_cq;
    struct vb_rs_buffer ring;
    struct vb_rs_buffer own; /* the staging area, and then the buffers of the receives */
    bool is_broken;          /* nothing more can be sent or can arrive */

    uint32_t ring_size;
    uint32_t read_at;
    uint32_t unread;
    uint32_t receive_count; /* without those that are kept for updates */
    uint32_t owed_window;
    uint32_t owed_credits;
    bool peer_has_ended;

    struct vb_rs_staging staging;
    uint32_t inline_size;
    uint32_t slot_count; /* of the send queue */
    uint32_t free_slots;
    uint32_t write_at;
    uint32_t window;
    uint32_t credits;
    bool has_sent_end;

    struct {
        uint64_t ring;
        uint32_t ring_size;
        uint32_t rkey;
        uint32_t credits;
    } peer;

    uint32_t mapping_count; /* of each table */
    uint32_t mapping_news;
    struct vb_rs_local_mapping *mappings;
    struct vb_rs_mapping *peer_mappings;
    struct vb_list private_mappings; /* those that the peer cannot write */
};

extern const struct vb_rs_kind vb_rs_stream_kind;

/* handshake.c */

/* Starts to connect an idle socket. */
int vb_rs_stream_connect(struct vb_rs_socket *socket, const union vb_rs_address *peer);

/* Accepts the request of the socket's id. */
int vb_rs_stream_accept(struct vb_rs_socket *socket, const struct vb_rs_hello *hello);

/* Whether a peer's hello is of our version, and within its limits. It explains if not. */
bool vb_rs_stream_can_meet(const struct vb_rs_hello *hello, const char *subject,
                           const struct sockaddr *peer);

void vb_rs_stream_handle(struct vb_rs_socket *socket, const struct vb_rs_event *event);
void vb_rs_stream_destroy(struct vb_rs_socket *socket);

/* listener.c */

int vb_rs_listen(struct vb_rs_socket *socket, int backlog);

/* Gives the oldest connection of the backlog that is made, or NULL. */
struct vb_rs_socket *vb_rs_listener_take(struct vb_rs_socket *socket);

/* stream.c */

int vb_rs_stream_post_receive(struct vb_rs_stream *stream, uint64_t index);

/* Takes what has come, and sends what is owed. */
void vb_rs_stream_progress(struct vb_rs_socket *socket);

/* Ends the connection. What has come can still be read, and then `error` is given. */
void vb_rs_stream_break(struct vb_rs_socket *socket, int error);

/* 0 if the program may send, and otherwise what its call gives. */
int vb_rs_stream_check_sending(struct vb_rs_socket *socket, const char *call);

/* Writes up to `length` bytes to the peer's memory, unannounced. Returns how many. */
uint32_t vb_rs_stream_write(struct vb_rs_socket *socket, struct vb_rs_cursor *bytes,
                            uint64_t length, uint64_t address, uint32_t rkey);

/* mappings.c */

int vb_rs_map(struct vb_rs_socket *socket, void *buffer, size_t length, int protection,
              off_t *offset);
int vb_rs_unmap(struct vb_rs_socket *socket, void *buffer, size_t length);

/* As a kind's `send`, for riowrite. */
int vb_rs_write_mapped(struct vb_rs_socket *socket, struct vb_rs_transfer *transfer);

/* There is news of a mapping. Gives its index, and counts it as told. */
uint32_t vb_rs_mappings_take_news(struct vb_rs_stream *stream, struct vb_rs_mapping *news);

void vb_rs_mappings_destroy(struct vb_rs_stream *stream);
