/*
 * Multicast groups, whose GIDs are IP multicast addresses. Each process has a socket of its own for
 * each, so the kernel gives it a copy, and leaves the group when it dies.
 */
#include <errno.h>
#include <stdlib.h>

#include "base/fd.h"
#include "base/fork.h"
#include "link/descriptors.h"
#include "wire/multicast.h"
#include "wire/roce/internal.h"
#include "wire/roce/sockets.h"

#define BATCH 32

struct membership {
    struct vb_node node;
    union ibv_gid gid;
    struct vb_descriptor socket;
};

static struct vb_list memberships;

static void forget_memberships(void)
{
    vb_disown(memberships);
}

static struct membership *membership_at(struct vb_node *node)
{
    return vb_container_of(node, struct membership, node);
}

static void read_group(struct vb_descriptor *socket)
{
    vb_roce_inbox_read(socket->fd, VB_OWN_DOOR, BATCH);
    vb_roce_settle();
}

/* NULL and errno if it cannot be made. */
static struct membership *find_or_add(const union ibv_gid *gid, uint32_t interface)
{
    const struct vb_host group = vb_gid_address(gid);

    vb_list_each (node, &memberships) {
        if (memcmp(&membership_at(node)->gid, gid, sizeof(*gid)) == 0)
            return membership_at(node);
    }

    struct membership *made = malloc(sizeof(*made));

    if (!made)
        return NULL;
    *made = (struct membership){
        .gid = *gid, .socket = {vb_udp_open(&group, interface, VB_ROCE_PORT), .ready = read_group}};
    if (made->socket.fd < 0 || (errno = vb_descriptor_register(&made->socket, false))) {
        vb_fd_close(made->socket.fd);
        free(made);
        return NULL;
    }
    vb_on_fork(forget_memberships);
    vb_list_append(&memberships, &made->node);
    return made;
}

int vb_roce_join_group(const struct vb_port *port, const union ibv_gid *gid)
{
    const struct vb_host group = vb_gid_address(gid);

    if (!vb_settings()->speaks_roce || vb_host_is_loopback(&port->address))
        return 0;

    const struct membership *membership = find_or_add(gid, port->interface_index);
    int error =
        membership ? vb_udp_join(membership->socket.fd, &group, port->interface_index) : errno;

    if (membership && (!error || error == EADDRINUSE))
        return 0;
    errno = error;
    return vb_refuse(error, "ibv_attach_mcast was refused: group %s cannot be joined by RoCE: %m",
                     vb_gid_text(gid));
}

static void leave(struct membership *membership)
{
    vb_list_remove(&memberships, &membership->node);
    vb_descriptor_close(&membership->socket);
    free(membership);
}

void vb_roce_leave_empty_groups(void)
{
    vb_list_each (node, &memberships) {
        if (!vb_multicast_find(&membership_at(node)->gid))
            leave(membership_at(node));
    }
}

void vb_roce_groups_close(void)
{
    vb_list_each (node, &memberships)
        leave(membership_at(node));
}
