/* Names, which are abstract Unix sockets, and the record of those that a process shows its peers.
 */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "link/link.h"

#define VB_NAME_SOCKET_TYPE (SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC)

/* The length of the address of a socket that has not been bound. */
#define VB_UNBOUND sizeof(sa_family_t)

/* What a connection to a name is for. The holder tells by whether the dialler's socket is bound. */
enum vb_purpose {
    VB_FOR_LINK,
    VB_FOR_HANDOFF, /* to pass it a socket that leads to another host or user */
};

static inline bool vb_names_equal(struct vb_name one, struct vb_name other)
{
    return one.space == other.space && one.number == other.number;
}

/* Gives the length. */
socklen_t vb_name_address(struct vb_name name, struct sockaddr_un *address);

/* Connects to the holder of a name. Returns 0 or an errno value. */
int vb_name_connect(struct vb_name name, enum vb_purpose purpose, int *fd);

/* Finds who is at the other end of such a connection, and returns whether it is this user. */
bool vb_peer_is_own_user(int fd, struct ucred *peer);

/* Changes this process's record. */
void vb_name_record(struct vb_name name, bool shown);

/* Reads the record in the tables of any process. */
bool vb_name_is_shown(char *tables, struct vb_name name);

void vb_names_each_shown(void (*visit)(struct vb_name name, void *context), void *context);
