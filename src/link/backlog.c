/* The urgent frames that a link keeps until it has room for them. */
#include <stdlib.h>

#include "link/internal.h"

static size_t size_of(uint32_t length)
{
    return sizeof(struct vb_kept_frame) + length;
}

/*
 * To stop reading from the peer instead would deadlock two honest ones, each with replies for the
 * other behind the other's requests.
 */
static void *make_room(struct vb_link *link)
{
    bool is_full = link->backlog_size + size_of(link->open_length) > VB_BACKLOG_MAX;
    const char *clause = is_full ? VB_BACKLOG_IS_FULL : VB_BACKLOG_HAS_NO_MEMORY;

    link->open_kept = is_full ? NULL : malloc(size_of(link->open_length));
    if (link->open_kept)
        return link->open_kept->payload;
    vb_explain("a connection was closed: %s %s", link->peer, clause);
    vb_link_break(link, clause);
    return NULL;
}

void *vb_backlog_reserve(struct vb_link *link, bool urgent)
{
    void *payload = urgent && !link->closed ? make_room(link) : NULL;

    if (!payload)
        vb_unlock(&link->lock);
    return payload;
}

void vb_backlog_commit(struct vb_link *link, enum vb_service_id id, const void *header)
{
    struct vb_kept_frame *frame = link->open_kept;

    memcpy(frame->header, header, VB_HEADER_SIZE);
    frame->length = link->open_length;
    frame->service = (uint8_t)id;
    vb_list_append(&link->backlog, &frame->node);
    link->backlog_size += size_of(frame->length);
    link->open_kept = NULL;
}

void vb_backlog_abandon(struct vb_link *link)
{
    free(link->open_kept);
    link->open_kept = NULL;
}

const struct vb_kept_frame *vb_backlog_first(const struct vb_link *link)
{
    struct vb_node *node = link->backlog.first;

    return node ? vb_container_of(node, struct vb_kept_frame, node) : NULL;
}

void vb_backlog_pop(struct vb_link *link)
{
    struct vb_kept_frame *frame =
        vb_container_of(vb_list_take_first(&link->backlog), struct vb_kept_frame, node);

    link->backlog_size -= size_of(frame->length);
    free(frame);
}

void vb_link_close(struct vb_link *link)
{
    link->closed = true;
    while (!vb_list_is_empty(&link->backlog))
        vb_backlog_pop(link);
}

void vb_link_break(struct vb_link *link, const char *clause)
{
    if (link->closed)
        return;
    link->break_clause = clause;
    vb_link_close(link);
    link->ops->hang_up(link);
}

bool vb_link_has_backlog(struct vb_link *link)
{
    vb_lock(&link->lock);

    bool has_some = !vb_list_is_empty(&link->backlog);

    vb_unlock(&link->lock);
    return has_some;
}
