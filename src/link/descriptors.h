/*
 * The descriptors that the service thread waits for. Everything holds the progress lock unless it
 * says otherwise, and prints nothing.
 */
#pragma once

#include <sys/epoll.h>

#include "base/compiler.h"

/* `ready` runs under the progress lock, and may also be called when the descriptor is not. */
struct vb_descriptor {
    int fd;
    bool is_registered;
    uint32_t index;
    void (*ready)(struct vb_descriptor *descriptor);
};

/* Returns 0 or an errno value. */
int vb_descriptors_open(void);

/* Descriptors that were registered are still their owners' to close. */
void vb_descriptors_close(void);

/* Returns 0 or an errno value. With `on_edges` it also hears of room to write. */
int vb_descriptor_register(struct vb_descriptor *descriptor, bool on_edges);
void vb_descriptor_unregister(struct vb_descriptor *descriptor);
void vb_descriptor_close(struct vb_descriptor *descriptor);

/* Stops waiting for one that is registered without edges, or begins again. It cannot fail. */
void vb_descriptor_mute(struct vb_descriptor *descriptor, bool is_muted);

struct vb_readiness {
    int count;
    struct epoll_event events[32];
};

/* Holds no lock. Returns false if the program has closed our descriptor. */
bool vb_descriptors_wait(struct vb_readiness *readiness, int milliseconds);
void vb_descriptors_dispatch(const struct vb_readiness *readiness);

/* Whether a connection waits: accept(2) runs out of descriptors before it looks. */
bool vb_has_caller(int listener);

/* Sends one message with one descriptor. It never waits, and needs no lock. */
int vb_send_with_descriptor(int socket, const void *message, size_t size, int fd);

/* Receives one message. `fd` is -1 if no descriptor came. It never waits, and needs no lock. */
long vb_receive_with_descriptor(int socket, void *message, size_t size, int *fd);

/* As vb_receive_with_descriptor(), but the message stays, and `fd` is a copy. */
long vb_peek_with_descriptor(int socket, void *message, size_t size, int *fd);
