#include "wire/path.h"

#include <errno.h>
#include <stdlib.h>

#include "wire/numbers.h"

/* What a ring holds, and what keeps a network busy. */
#define NEAR_FETCH_WINDOW (7 * VB_PAYLOAD_MAX)
#define FAR_FETCH_WINDOW (32 * VB_PAYLOAD_MAX)

_Static_assert(VB_PATHS_PER_HOST == 2 * VB_BLOCK_NAMES, "a path for each block");

static struct vb_name name_of_qp(uint32_t number)
{
    return (struct vb_name){VB_SPACE_QP_BLOCKS, (uint16_t)vb_block_of(number)};
}

static struct vb_name name_of_srq(uint32_t number)
{
    return (struct vb_name){VB_SPACE_SRQ_BLOCKS, (uint16_t)vb_block_of(number)};
}

/* A process keeps its blocks while it has links, so an entry holds until its link is lost. */
static _Atomic(struct vb_path *) *entry_for(struct vb_remote_host *host, struct vb_name name)
{
    return &host->paths[(name.space == VB_SPACE_SRQ_BLOCKS) * VB_BLOCK_NAMES + name.number];
}

struct vb_path *vb_path_to_qp(struct vb_remote_host *host, uint32_t number)
{
    return vb_load_acquire(entry_for(host, name_of_qp(number)));
}

struct vb_path *vb_path_to_srq(struct vb_remote_host *host, uint32_t number)
{
    return vb_load_acquire(entry_for(host, name_of_srq(number)));
}

static VB_NOINLINE struct vb_path *create(struct vb_link *link)
{
    struct vb_path *path = calloc(1, sizeof(*path));

    if (!path)
        return NULL;
    path->link = link;
    path->is_far = vb_link_is_far(link);
    path->is_distant = vb_link_is_distant(link);
    path->fetch_window = path->is_far ? FAR_FETCH_WINDOW : NEAR_FETCH_WINDOW;
    if (path->is_distant) {
        struct vb_host local = vb_link_local_address(link);

        path->port_tag = vb_port_tag_for(&local);
    }
    return path;
}

struct vb_path *vb_path_of(struct vb_link *link)
{
    void **state = vb_link_state(link, VB_SERVICE_TRANSPORT);

    if (vb_unlikely(!*state))
        *state = create(link);
    return *state;
}

static int dial(struct vb_remote_host *host, struct vb_name name, const struct vb_name *fallback,
                struct vb_path **path, char *why)
{
    struct vb_path *found = vb_load_acquire(entry_for(host, name));
    struct vb_link *link;

    if (!found) {
        int error =
            vb_link_dial_at(host == &vb_this_host ? NULL : &host->ends, name, fallback, &link, why);

        if (error)
            return error;
        found = vb_path_of(link);
        /* The link lasts until it is lost, which is as long as the path needs it. */
        vb_link_put(link);
    }
    if (!found) {
        vb_because(why, "there is no memory for a path");
        return ENOMEM;
    }
    /* An address that has moved to this host gives a path that another table has listed. */
    if (!found->host || found->host == host) {
        found->host = host;
        vb_store_release(entry_for(host, name), found);
    }
    *path = found;
    return 0;
}

int vb_path_dial(struct vb_remote_host *host, uint32_t qp_number, struct vb_path **path,
                 char why[VB_SENTENCE_MAX])
{
    return dial(host, name_of_qp(qp_number), NULL, path, why);
}

int vb_path_dial_qp(struct vb_remote_host *host, uint32_t qp_number, struct vb_path **path,
                    char why[VB_SENTENCE_MAX])
{
    char reason[VB_SENTENCE_MAX];
    int error = vb_path_dial(host, qp_number, path, reason);

    if (error == ECONNREFUSED)
        vb_because(why, "there is no QP %#x on this host", qp_number);
    else if (error)
        vb_because(why, "QP %#x cannot be reached: %s", qp_number, reason);
    return error;
}

struct vb_path *vb_path_dial_srq(struct vb_remote_host *host, uint32_t number, uint32_t qp_number)
{
    struct vb_name fallback = name_of_qp(qp_number);
    char why[VB_SENTENCE_MAX];
    struct vb_path *path = NULL;

    /* A dial to this host fails at once, and the SRQ's name must not be kept as the fallback's. */
    if (dial(host, name_of_srq(number), host == &vb_this_host ? NULL : &fallback, &path, why))
        return vb_path_to_qp(host, qp_number);
    return path;
}

void vb_path_prepare(uint32_t qp_number)
{
    vb_link_meet(name_of_qp(qp_number));
}

void vb_path_use(struct vb_path_user *user, struct vb_path *path)
{
    if (user->path == path)
        return;
    if (user->path)
        vb_list_remove(&user->path->users, &user->node);
    if (path)
        vb_list_append(&path->users, &user->node);
    user->path = path;
}

struct vb_path *vb_path_withdraw(struct vb_link *link)
{
    struct vb_path *path = *vb_link_state(link, VB_SERVICE_TRANSPORT);
    struct vb_remote_host *host = path ? path->host : NULL;

    for (uint32_t block = 0; host && block < VB_PATHS_PER_HOST; block++) {
        if (vb_load_relaxed(&host->paths[block]) == path)
            vb_store_relaxed(&host->paths[block], NULL);
    }
    return path;
}

void vb_path_free(struct vb_path *path)
{
    for (struct vb_node *node; (node = vb_list_take_first(&path->users));) {
        struct vb_path_user *user = vb_container_of(node, struct vb_path_user, node);

        user->path = NULL;
        if (user->lose)
            user->lose(user, vb_link_loss(path->link));
    }
    *vb_link_state(path->link, VB_SERVICE_TRANSPORT) = NULL;
    free(path->gathered);
    free(path);
}

const char *vb_path_peer(const struct vb_path *path)
{
    return vb_link_peer(path->link);
}

bool vb_path_comes_from_afar(const struct vb_path *path, const struct vb_origin *origin)
{
    if (origin->whereabouts != VB_ON_ANOTHER_HOST)
        return origin->whereabouts == VB_ANYWHERE;
    /* The address may have moved to this host since the route was found. */
    return path->is_distant ? vb_link_comes_from(path->link, &origin->address)
                            : vb_host_is_local(&origin->address);
}

void vb_path_wait(struct vb_path *path, struct vb_node *waiter)
{
    pthread_mutex_lock(&path->mutex);
    if (!waiter->linked)
        vb_list_append(&path->waiting, waiter);
    pthread_mutex_unlock(&path->mutex);
}

void vb_path_stop_waiting(struct vb_path *path, struct vb_node *waiter)
{
    pthread_mutex_lock(&path->mutex);
    vb_list_remove(&path->waiting, waiter);
    pthread_mutex_unlock(&path->mutex);
}

struct vb_node *vb_path_take_waiter(struct vb_path *path)
{
    pthread_mutex_lock(&path->mutex);

    struct vb_node *node = vb_list_take_first(&path->waiting);

    pthread_mutex_unlock(&path->mutex);
    return node;
}
