/* The ids that have a peer, and the ways to find one from what a message says. */
#include <errno.h>

#include "base/fork.h"
#include "base/random.h"
#include "base/table.h"
#include "cm/id.h"
#include "packet/mad.h"

#define BUCKET_COUNT 1024

static struct peers {
    struct vb_table ids; /* those that are attached to a remote */
    uint32_t serial;
    struct vb_list by_stamp[BUCKET_COUNT];
    struct vb_list by_handle[BUCKET_COUNT];
    struct vb_list by_qp[BUCKET_COUNT];
} peers;

static struct vb_list *handle_bucket(const struct vb_cm_remote *remote, uint64_t remote_handle)
{
    return &peers.by_handle[vb_mix((uintptr_t)remote, remote_handle) % BUCKET_COUNT];
}

static struct vb_list *stamp_bucket(uint64_t local_handle)
{
    return &peers.by_stamp[vb_communication_id(local_handle) % BUCKET_COUNT];
}

static struct vb_list *qp_bucket(uint32_t qp_number)
{
    return &peers.by_qp[qp_number % BUCKET_COUNT];
}

/* A handle is an index in the table, under a stamp that makes a stale handle miss. */
int vb_cm_peer_attach(struct vb_cm_id *id, struct vb_cm_remote *remote)
{
    uint32_t index;

    if (vb_table_add(&peers.ids, id, &index) != 0)
        return vb_refuse(ENOMEM, "there is no memory for another connection");
    if (!vb_cm_remote_loss(remote))
        vb_list_append(&remote->ids, &id->peer.node);
    id->peer.remote = vb_cm_remote_get(remote);
    id->peer.local_handle = (uint64_t)remote->wire->stamp(++peers.serial) << 32 | index;
    id->peer.remote_handle = 0;
    vb_list_append(stamp_bucket(id->peer.local_handle), &id->peer.by_stamp);
    return 0;
}

void vb_cm_peer_identify(struct vb_cm_id *id, uint64_t remote_handle, const struct vb_cm_body *body)
{
    id->peer.remote_handle = remote_handle;
    id->terms.remote_qp_number = body->qp_number;
    id->terms.remote_guid = body->guid;
    vb_list_append(handle_bucket(id->peer.remote, remote_handle), &id->peer.by_handle);
    if (!vb_cm_is_datagram(id))
        vb_list_append(qp_bucket(body->qp_number), &id->peer.by_qp);
}

void vb_cm_peer_detach(struct vb_cm_id *id)
{
    if (!id->peer.remote)
        return;
    vb_table_remove(&peers.ids, (uint32_t)id->peer.local_handle);
    vb_list_remove(stamp_bucket(id->peer.local_handle), &id->peer.by_stamp);
    vb_list_remove(handle_bucket(id->peer.remote, id->peer.remote_handle), &id->peer.by_handle);
    vb_list_remove(qp_bucket(id->terms.remote_qp_number), &id->peer.by_qp);
    vb_list_remove(&id->peer.remote->ids, &id->peer.node);
    vb_cm_remote_put(id->peer.remote);
    id->peer.remote = NULL;
}

struct vb_cm_id *vb_cm_find_by_stamp(const struct vb_cm_remote *remote, uint32_t stamp)
{
    vb_list_each (node, stamp_bucket((uint64_t)stamp << 32)) {
        struct vb_cm_id *id = vb_container_of(node, struct vb_cm_id, peer.by_stamp);

        if (id->peer.remote == remote && vb_communication_id(id->peer.local_handle) == stamp)
            return id;
    }
    return NULL;
}

struct vb_cm_id *vb_cm_find_by_handle(const struct vb_cm_remote *remote, uint64_t remote_handle)
{
    vb_list_each (node, handle_bucket(remote, remote_handle)) {
        struct vb_cm_id *id = vb_container_of(node, struct vb_cm_id, peer.by_handle);

        if (id->peer.remote == remote && id->peer.remote_handle == remote_handle)
            return id;
    }
    return NULL;
}

/* A GUID is made from an IP address, so hosts behind NAT can have the same one. */
static bool is_on_same_device(const struct vb_cm_id *id, const struct vb_cm_remote *remote,
                              const struct vb_cm_body *body)
{
    return id->terms.remote_guid == body->guid &&
           (id->peer.remote == remote || (!id->peer.remote->is_distant && !remote->is_distant));
}

/* The numbers of a process that has exited can be another's at once, so they do not count. */
struct vb_cm_id *vb_cm_find_by_qp(const struct vb_cm_remote *remote, const struct vb_cm_body *body)
{
    vb_list_each (node, qp_bucket(body->qp_number)) {
        struct vb_cm_id *id = vb_container_of(node, struct vb_cm_id, peer.by_qp);

        if (id->terms.remote_qp_number == body->qp_number && is_on_same_device(id, remote, body) &&
            !vb_cm_remote_loss(id->peer.remote))
            return id;
    }
    return NULL;
}

/* A peer can reach only the ids that are connected to it. */
struct vb_cm_id *vb_cm_addressee(const struct vb_cm_remote *remote,
                                 const struct vb_cm_header *header)
{
    if (header->kind == VB_CM_REQUEST || header->to == 0)
        return vb_cm_find_by_handle(remote, header->from);

    struct vb_cm_id *id = vb_table_get(&peers.ids, (uint32_t)header->to);

    return id && id->peer.remote == remote && id->peer.local_handle == header->to ? id : NULL;
}

bool vb_cm_is_connected_with(enum rdma_port_space space, const struct vb_cm_address *remote)
{
    for (uint32_t index = 0; index < peers.ids.end; index++) {
        const struct vb_cm_id *id = vb_table_get(&peers.ids, index);

        if (id && id->state == VB_CM_ESTABLISHED && id->space == space &&
            id->remote.port == remote->port && vb_cm_same_ip(&id->remote, remote))
            return true;
    }
    return false;
}

void vb_cm_peers_forget(void)
{
    vb_disown(peers);
}
