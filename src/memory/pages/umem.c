#include "memory/pages/umem.h"

#include <errno.h>

#include "base/clock.h"
#include "memory/guard.h"
#include "memory/heap.h"
#include "memory/hooks.h"
#include "memory/pages/lock.h"
#include "memory/pages/orphans.h"
#include "memory/pages/pins.h"

/* For a peer that is in the middle of using pages which we would only like to have back. */
#define UNSHARE_PATIENCE (100 * VB_MILLISECOND)

struct vb_intervals vb_umems_by_inode;

static atomic_bool some_are_in_files;
static struct vb_intervals published; /* by key */
static struct vb_list suspended;
static struct vb_list unshared;

void vb_umems_forget(void)
{
    vb_umems_by_inode = published = (struct vb_intervals){0};
    suspended = unshared = (struct vb_list){0};
    vb_umems_forget_indirect();
}

bool vb_pages_concern_files(void)
{
    return vb_load_relaxed(&some_are_in_files);
}

static bool is_intact(const struct vb_umem *umem)
{
    const struct vb_extent *first = vb_extent_in_list(umem->extents.first);

    return !first->node.next && first->state == VB_EXTENT_IN_PROGRAM &&
           first->addresses.start == first->origin;
}

static int track(struct vb_umem *umem, char why[VB_SENTENCE_MAX])
{
    uintptr_t start = vb_round_down(umem->address, vb_page_size());
    uintptr_t end = vb_round_up(umem->address + umem->length, vb_page_size());

    if (!vb_extent_add(&vb_pinned, &umem->extents, start, end, start))
        return ENOMEM;
    if (umem->inodes.end)
        vb_intervals_add(&vb_umems_by_inode, &umem->inodes);
    vb_store_relaxed(&some_are_in_files, vb_umems_by_inode.root);
    vb_holding_take(&umem->holding, umem->address, umem->length, VB_AT_REGISTRATION, why);
    return 0;
}

int vb_umem_get(uintptr_t address, size_t length, bool writable, struct vb_umem **umem,
                char why[VB_SENTENCE_MAX])
{
    struct vb_umem wanted = {.address = address, .length = length, .writable = writable};
    int saved_errno = errno;
    int error = vb_pages_validate(address, length, writable, &wanted.inodes, why);

    if (error)
        return error;
    vb_pages_lock();

    struct vb_umem *made = vb_heap_take(sizeof(*made));

    if (made)
        *made = wanted;
    error = made ? track(made, why) : ENOMEM;
    vb_pages_unlock();
    if (error) {
        vb_heap_give(made, sizeof(*made));
        vb_because(why, "there is no memory to keep track of it");
        return error;
    }
    *umem = made;
    errno = saved_errno;
    return 0;
}

static void change_index(struct vb_umem *umem, bool indirect)
{
    vb_umems_write_lock();
    vb_umem_set_indirect(umem, indirect);
    vb_umems_write_unlock();
}

static void unpublish(struct vb_umem *umem)
{
    if (!umem->key)
        return;
    if (umem->is_indirect)
        change_index(umem, false);
    vb_intervals_remove(&published, &umem->among_published);
    umem->key = 0;
}

void vb_umem_put(struct vb_umem *umem)
{
    if (!umem)
        return;

    int saved_errno = errno;

    vb_pins_look_for_gpu();
    vb_pages_lock();
    unpublish(umem);
    if (umem->inodes.end)
        vb_intervals_remove(&vb_umems_by_inode, &umem->inodes);
    vb_store_relaxed(&some_are_in_files, vb_umems_by_inode.root);
    vb_list_each (node, &umem->extents) {
        struct vb_extent was = *vb_extent_in_list(node);

        vb_extent_remove(&vb_pinned, vb_extent_in_list(node));
        if (was.state == VB_EXTENT_ORPHANED)
            vb_orphans_free(was.addresses.start, was.addresses.end);
    }
    vb_holding_drop(&umem->holding);
    vb_pages_unlock();
    vb_heap_give(umem, sizeof(*umem));
    errno = saved_errno;
}

bool vb_umem_is_shared(const struct vb_umem *umem)
{
    return umem->holding.share.run_count != 0;
}

void vb_umem_publish(struct vb_umem *umem, uint32_t key, const struct vb_key_range *range,
                     uint32_t flags)
{
    vb_pages_lock();
    umem->key = key;
    umem->among_published = (struct vb_interval){key, (uint64_t)key + 1};
    vb_intervals_add(&published, &umem->among_published);
    if (vb_umem_is_shared(umem) && vb_key_share(key, &umem->holding.share))
        flags |= VB_KEY_SHARED;
    if (!is_intact(umem))
        change_index(umem, true);
    vb_key_publish(key, range,
                   flags | VB_KEY_UMEM | (umem->is_indirect ? VB_KEY_INDIRECT : VB_KEY_PLAIN));
    vb_pages_unlock();
}

void vb_umem_retire(uint32_t key)
{
    if (!vb_key_has(vb_own_key(key), key, VB_KEY_UMEM)) {
        vb_key_retire(key);
        return;
    }
    vb_pages_lock();
    vb_key_retire(key);

    struct vb_interval *found = vb_intervals_first(&published, key, (uint64_t)key + 1);

    if (found)
        unpublish(vb_container_of(found, struct vb_umem, among_published));
    vb_pages_unlock();
}

void vb_umems_suspend(uintptr_t start, uintptr_t end, const char *call)
{
    vb_intervals_each (found, &vb_pinned, start, end) {
        struct vb_umem *umem = vb_umem_owning(vb_extent_of(found));

        if (umem->suspended.linked)
            continue;
        vb_list_append(&suspended, &umem->suspended);
        umem->may_have_changed = true;
        if (umem->key && !umem->is_indirect)
            vb_key_divert(umem->key, VB_FOR_EVER, call);
    }
    vb_umems_write_lock();
}

void vb_umems_resume(void)
{
    for (struct vb_node *node; (node = vb_list_take_first(&suspended));) {
        struct vb_umem *umem = vb_container_of(node, struct vb_umem, suspended);

        vb_extents_join(&vb_pinned, &umem->extents);
        umem->may_have_changed = !is_intact(umem);
        if (!umem->key)
            continue;
        vb_umem_set_indirect(umem, !is_intact(umem));
        if (!umem->is_indirect)
            vb_key_make_plain(umem->key);
    }
    vb_umems_write_unlock();
}

void vb_umems_pick(uintptr_t start, uintptr_t end)
{
    vb_intervals_each (found, &vb_pinned, start, end) {
        struct vb_umem *umem = vb_umem_owning(vb_extent_of(found));

        if (!umem->unshared.linked && vb_umem_is_shared(umem))
            vb_list_append(&unshared, &umem->unshared);
    }
}

static bool stop_peers_mapping(const struct vb_umem *umem)
{
    bool is_plain = umem->key && !umem->is_indirect;
    bool has_stopped = !is_plain || vb_key_divert(umem->key, UNSHARE_PATIENCE, "fork");

    if (umem->key && has_stopped)
        vb_key_unshare(umem->key);
    if (is_plain)
        vb_key_make_plain(umem->key);
    return has_stopped;
}

void vb_umems_unshare(void)
{
    vb_list_each (node, &unshared) {
        struct vb_umem *umem = vb_container_of(node, struct vb_umem, unshared);

        if (stop_peers_mapping(umem))
            vb_holding_drop(&umem->holding);
    }
}

void vb_umems_reshare(size_t most)
{
    char why[VB_SENTENCE_MAX];

    for (struct vb_node *node; (node = vb_list_take_first(&unshared));) {
        struct vb_umem *umem = vb_container_of(node, struct vb_umem, unshared);

        if (!most || vb_umem_is_shared(umem) || !is_intact(umem))
            continue;
        most--;
        vb_holding_take(&umem->holding, umem->address, umem->length, VB_WHILE_IN_USE, why);
        if (umem->key && vb_umem_is_shared(umem))
            vb_key_reshare(umem->key, &umem->holding.share);
    }
}
