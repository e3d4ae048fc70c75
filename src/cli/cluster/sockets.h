/* The Unix sockets in a cluster's folder. They are streams, and all calls on them block. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Covers all that is said on them, since the command that calls may be of another release. */
#define VB_CLUSTER_PROTOCOL_VERSION 1

/* Replaces any socket at `path`. Only its owner can connect. Gives -1 and errno on failure. */
int vb_unix_listen(const char *path);

/* Gives -1 and errno on failure. */
int vb_unix_connect(const char *path);

bool vb_unix_send(int socket, const void *data, size_t size);

/* Returns false unless all of it came. */
bool vb_unix_receive(int socket, void *data, size_t size);

/* Sends a descriptor, with the number that it has here. */
bool vb_unix_send_descriptor(int socket, int fd);

/* Gives the descriptor or -1, and in `number` the number that it had. */
int vb_unix_receive_descriptor(int socket, int *number);
