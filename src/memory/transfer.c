/* Copies that a single view does not cover: several buffers, edges of regions, the copy route. */
#include <errno.h>

#include "base/settings.h"
#include "memory/remote.h"

/* The kernel moves a little under 2 GiB in one call. */
#define KERNEL_STEP VB_GIB

/* Part of a span that takes one route. */
struct piece {
    char *mapped;
    uint64_t address;
    uint64_t length;
};

struct plan {
    bool needs_kernel;
    uint32_t count;
    struct piece pieces[3 * VB_BUFFERS_MAX];
};

static void add_piece(struct plan *plan, char *mapped, uint64_t address, uint64_t length)
{
    if (length == 0)
        return;
    plan->pieces[plan->count++] = (struct piece){mapped, address, length};
    plan->needs_kernel |= !mapped;
}

static void add_span(struct plan *plan, struct vb_remote *remote, const struct vb_span *span)
{
    uint64_t end = span->address + span->length;
    const struct vb_view *view =
        vb_settings()->route == VB_ROUTE_MAPPED ? vb_view(remote, span->key) : NULL;
    uint64_t first = view ? VB_MAX(span->address, view->start) : 0;
    uint64_t last = view ? VB_MIN(end, view->start + view->length) : 0;

    if (first >= last) {
        add_piece(plan, NULL, span->address, span->length);
        return;
    }
    add_piece(plan, NULL, span->address, first - span->address);
    add_piece(plan, vb_view_find(view, first, last - first), first, last - first);
    add_piece(plan, NULL, last, end - last);
}

/* Reading the peer's identity shows both that the kernel allows it and that the pid is right. */
static enum vb_copy_route try_copy_route(const struct vb_remote *remote)
{
    uint64_t seen = 0;
    struct iovec here = {&seen, sizeof(seen)};
    struct iovec there = {(void *)remote->guards.presence->identity_address, sizeof(seen)};

    errno = 0;
    if (process_vm_readv(remote->guards.pid, &here, 1, &there, 1, 0) == sizeof(seen) &&
        seen == remote->identity)
        return VB_COPY_OPEN;
    vb_verbose("the copy route to process %d is closed: process_vm_readv: %m", remote->guards.pid);
    return VB_COPY_CLOSED;
}

static bool enter_copy_route(struct vb_remote *remote, struct vb_section *section)
{
    if (vb_load_relaxed(&remote->copy_route) == VB_COPY_UNTRIED)
        vb_store_relaxed(&remote->copy_route, try_copy_route(remote));
    if (vb_load_relaxed(&remote->copy_route) != VB_COPY_OPEN)
        return false;
    vb_section_add(section, vb_token(remote->identity, VB_TOKEN_COPY_ROUTE, 0));
    vb_section_enter_with(section, remote->guards.presence);
    return !vb_load_acquire(&remote->guards.presence->moving);
}

static bool kernel_step(struct vb_remote *remote, enum vb_direction direction, uint64_t address,
                        const struct vb_buffers *slice, uint64_t length)
{
    /* The kernel finishes each of its vectors before it starts the next. */
    uint64_t body = length > VB_TAIL ? length - VB_TAIL : 0;
    struct iovec there[] = {{(void *)address, body}, {(void *)(address + body), length - body}};
    ssize_t moved;

    /* A pid is reused only after its owner's life has been marked as over. */
    if (!vb_is_alive(remote->guards.presence))
        return false;
    if (direction == VB_TO_REMOTE) {
        moved = process_vm_writev(remote->guards.pid, slice->items, slice->count, there, 2, 0);
    } else {
        there[0].iov_len = length;
        moved = process_vm_readv(remote->guards.pid, slice->items, slice->count, there, 1, 0);
    }
    if (moved < 0 && (errno == EPERM || errno == ENOSYS))
        vb_store_relaxed(&remote->copy_route, VB_COPY_CLOSED);
    return moved == (ssize_t)length && vb_is_alive(remote->guards.presence);
}

static bool copy_by_kernel(struct vb_remote *remote, enum vb_direction direction,
                           const struct piece *piece, const struct vb_buffers *buffers,
                           uint64_t offset)
{
    for (uint64_t done = 0; done < piece->length; done += KERNEL_STEP) {
        uint64_t length = VB_MIN(piece->length - done, KERNEL_STEP);
        struct vb_buffers slice;

        vb_buffers_slice(buffers, offset + done, length, &slice);
        if (!kernel_step(remote, direction, piece->address + done, &slice, length))
            return false;
    }
    return true;
}

bool vb_remote_transfer(struct vb_remote *remote, struct vb_section *section,
                        enum vb_direction direction, const struct vb_span *spans,
                        uint32_t span_count, const struct vb_buffers *buffers)
{
    int saved_errno = errno;
    struct plan plan;
    uint64_t offset = 0;

    plan.needs_kernel = false;
    plan.count = 0;
    for (uint32_t i = 0; i < span_count; i++)
        add_span(&plan, remote, &spans[i]);

    bool going = !plan.needs_kernel || enter_copy_route(remote, section);

    for (const struct piece *piece = plan.pieces; going && piece < plan.pieces + plan.count;
         piece++) {
        if (!piece->mapped)
            going = copy_by_kernel(remote, direction, piece, buffers, offset);
        else if (direction == VB_TO_REMOTE)
            vb_gather(piece->mapped, buffers, offset, piece->length);
        else
            vb_scatter(buffers, offset, piece->mapped, piece->length);
        offset += piece->length;
    }
    errno = saved_errno;
    return going;
}
