/* Another process's memory: its tables, views of its shared pages, and the kernel's copy. */
#pragma once

#include <pthread.h>

#include "memory/copy.h"
#include "memory/dma_buf.h"
#include "memory/guard.h"
#include "memory/keys.h"

#define VB_VIEWS_PER_GROUP 512

/* The owner's addresses from `start` on, mapped here. Empty if they could not be. */
struct vb_view {
    _Atomic uint64_t serial; /* of the key that the rest is for */
    uint64_t start;
    uint64_t length;
    char *base;
    /* The part of the key's range that is mapped, by the addresses that requests give. */
    struct {
        uint64_t start;
        uint64_t length;
        char *base;
    } reach;
};

/* The view that a process has of itself. */
extern const struct vb_view vb_same_addresses VB_HIDDEN;

enum vb_copy_route {
    VB_COPY_UNTRIED,
    VB_COPY_OPEN,
    VB_COPY_CLOSED,
};

struct vb_remote {
    uint64_t identity;
    const struct vb_key_entry *keys;
    struct vb_guards guards; /* with its presence and its pid, which is 0 outside our namespace */
    char *tables;
    int arena_fd;
    uint64_t arena_size;
    _Atomic enum vb_copy_route copy_route;

    pthread_mutex_t view_mutex;
    uint32_t view_count;
    uint32_t makes_until_sweep;
    _Atomic(struct vb_view *) view_groups[VB_KEY_COUNT / VB_VIEWS_PER_GROUP];
    uint32_t dma_buf_count;
    uint32_t dma_buf_views[VB_MOST_BORROWED]; /* the indices of those that hold a dma-buf */
};

/* Names a place in the device's own memory to a peer. */
struct vb_place {
    uint64_t address;
    uint32_t key;
    uint32_t reserved;
};

/*
 * Takes over the descriptor, also on failure. Returns 0, EPROTO or mmap's error. Holds the progress
 * lock.
 */
int vb_remote_open(int arena_fd, int pid, struct vb_remote **remote);

/* Nothing may be using the remote. Holds the progress lock. */
void vb_remote_close(struct vb_remote *remote);

/* Maps a place, for as long as the remote is open. NULL if it is not what it claims to be. */
void *vb_remote_place(struct vb_remote *remote, struct vb_place place, size_t length);

const struct vb_view *vb_view_make(struct vb_remote *remote, uint32_t key);
void vb_views_close(struct vb_remote *remote);
void vb_views_forget(void); /* in the child of a fork, which has none of the mappings */

/* NULL unless it has been made. The caller's guard holds the key, and has seen that it is live. */
VB_INLINE const struct vb_view *vb_view_if_made(const struct vb_remote *remote, uint32_t key)
{
    uint32_t index = vb_key_index(key);
    /* Each acquire pairs with a release in views.c. */
    const struct vb_view *group = vb_load_acquire(&remote->view_groups[index / VB_VIEWS_PER_GROUP]);

    if (vb_likely(group && vb_load_acquire(&group[index % VB_VIEWS_PER_GROUP].serial) ==
                               vb_load_relaxed(&vb_key_in(remote->keys, key)->serial)))
        return &group[index % VB_VIEWS_PER_GROUP];
    return NULL;
}

/* As vb_view_if_made(), but never NULL. */
VB_INLINE const struct vb_view *vb_view(struct vb_remote *remote, uint32_t key)
{
    return vb_view_if_made(remote, key) ?: vb_view_make(remote, key);
}

/*
 * Checks an access, and gives where its bytes are here. NULL if it is refused, or if they are not
 * all in a view that has been made. The caller's guard holds the key.
 */
VB_INLINE char *vb_remote_reach(const struct vb_remote *remote, struct vb_access access)
{
    const struct vb_key_entry *entry = vb_key_in(remote->keys, access.key);
    uint64_t address;

    if (remote->identity == vb_identity)
        return vb_key_allows(entry, access, &address) ? (char *)address : NULL;
    if (vb_unlikely(!vb_key_has(entry, access.key, access.flags) ||
                    entry->range.domain != access.domain))
        return NULL;

    const struct vb_view *view = vb_view_if_made(remote, access.key);

    if (vb_unlikely(!view))
        return NULL;

    uint64_t offset = access.start - view->reach.start;

    return vb_fits(offset, access.length, view->reach.length) ? view->reach.base + offset : NULL;
}

/* Where the owner's bytes are here, or NULL unless all of them are mapped. */
VB_INLINE char *vb_view_find(const struct vb_view *view, uint64_t address, uint64_t length)
{
    uint64_t offset = address - view->start;

    return offset < view->length && length <= view->length - offset ? view->base + offset : NULL;
}

/*
 * What vb_key_allows() does for a plain key, for one of a kernel dma-buf: true only if the bytes
 * are in its view, and the exporter has let the access begin. The caller's section holds the key.
 */
bool vb_view_begin_dma_buf(struct vb_remote *remote, struct vb_access access, uint64_t *address);

/* Bytes of the owner's that a key has been seen to allow. */
struct vb_span {
    uint32_t key;
    uint32_t length;
    uint64_t address;
};

enum vb_direction {
    VB_TO_REMOTE,
    VB_FROM_REMOTE,
};

/*
 * Copies between spans and buffers, which have bases and at least as many bytes: through views
 * where it can, and through the kernel elsewhere. The section holds every key. Returns false if no
 * route is open, in which case some bytes may have moved, but not the last.
 */
bool vb_remote_transfer(struct vb_remote *remote, struct vb_section *section,
                        enum vb_direction direction, const struct vb_span *spans,
                        uint32_t span_count, const struct vb_buffers *buffers);
