/* The descriptors that the service thread waits for. */
#pragma once

#include <sys/epoll.h>

#include "base/compiler.h"

/* `ready` runs under the progress lock, and may also be called when the descriptor is not. */
struct vb_descriptor {
    int fd;
    bool watched;
    uint32_t index;
    void (*ready)(struct vb_descriptor *descriptor);
};

/* All but the wait hold the progress lock. They return 0 or an errno value, and print nothing. */
int vb_descriptors_open(void);

/* Those that were watched are still their owners' to close. */
void vb_descriptors_close(void);

/* On edges it also hears of room to write. */
int vb_descriptor_watch(struct vb_descriptor *descriptor, bool on_edges);
void vb_descriptor_unwatch(struct vb_descriptor *descriptor);
void vb_descriptor_close(struct vb_descriptor *descriptor);

struct vb_readiness {
    int count;
    struct epoll_event events[32];
};

/* Returns false if the program has closed our descriptor. */
bool vb_descriptors_wait(struct vb_readiness *readiness, int milliseconds);
void vb_descriptors_dispatch(const struct vb_readiness *readiness);

/* Whether a connection waits: accept(2) runs out of descriptors before it looks. */
bool vb_has_caller(int listener);

/* One message with one descriptor, which is -1 if none came. Neither waits, nor needs the lock. */
int vb_send_with_descriptor(int socket, const void *message, size_t size, int fd);
long vb_receive_with_descriptor(int socket, void *message, size_t size, int *fd);
