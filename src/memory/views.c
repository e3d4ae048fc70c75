/*
 * Mappings of a peer's shared pages, one for each key in use.
 *
 * A view is only ever used under a guard that found its key live, and the owner waits for such
 * guards before it retires the key. So a view of a retired key can be unmapped at any time.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/system.h"
#include "memory/heap.h"
#include "memory/remote.h"
#include "memory/unlocked.h"

/* A quarter of the kernel's usual limit, which the program needs for itself. */
#define MAPPING_BUDGET 16384
#define RUNS_MAX 4096
#define FIRST_SWEEP 64

static const struct vb_view nothing;
const struct vb_view vb_same_addresses = {.start = 1, .length = UINT64_MAX - 1, .base = (char *)1};
static _Atomic uint32_t mappings_in_use;

/* Only this file sees what each view of a group cost. */
struct group {
    struct vb_view views[VB_VIEWS_PER_GROUP];
    uint16_t mappings[VB_VIEWS_PER_GROUP];
    int dma_bufs[VB_VIEWS_PER_GROUP]; /* for a view that is not empty: a descriptor, or -1 */
};

_Static_assert(sizeof(struct group) <= VB_HEAP_LARGEST, "a group fits the heap");

static struct group *group_at(struct vb_remote *remote, uint32_t number)
{
    return (struct group *)vb_load_relaxed(&remote->view_groups[number]);
}

/* Returns a descriptor for a run outside the arena, or -1. */
static int open_run(const struct vb_remote *remote, const struct vb_run *run, bool writable)
{
    char path[64];
    struct stat status;

    snprintf(path, sizeof(path), "/proc/%d/fd/%d", remote->guards.pid, run->fd);
    /* Look before opening: to open a device or a pipe would have effects. */
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return -1;

    int fd =
        vb_fd_make(syscall(SYS_openat, AT_FDCWD, path, (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC));

    if (fd >= 0 &&
        (fstat(fd, &status) != 0 || status.st_dev != run->device || status.st_ino != run->inode ||
         run->offset + run->length > vb_round_up((uint64_t)status.st_size, vb_page_size()))) {
        vb_fd_close(fd);
        return -1;
    }
    return fd;
}

/* At `address` if there is one. */
static char *map_run(const struct vb_remote *remote, const struct vb_run *run, bool writable,
                     char *address)
{
    bool in_arena = run->fd == VB_RUN_IN_ARENA;

    if (run->offset + run->length < run->offset ||
        (in_arena && run->offset + run->length > remote->arena_size))
        return NULL;

    int fd = in_arena ? remote->arena_fd : open_run(remote, run, writable);

    if (fd < 0)
        return NULL;

    void *mapping =
        vb_map_unlocked_at(address, run->length, writable ? PROT_READ | PROT_WRITE : PROT_READ,
                           MAP_SHARED, fd, run->offset);

    if (!in_arena)
        vb_fd_close(fd);
    return mapping;
}

static bool map_runs_at(const struct vb_remote *remote, const struct vb_key_share *share,
                        bool writable, char *base)
{
    uint64_t left = share->end - share->start;

    for (uint64_t i = 0; i < share->run_count; i++) {
        struct vb_run run;

        if (!vb_read_at(remote->arena_fd, &run, sizeof(run), share->run.offset + i * sizeof(run)) ||
            run.length > left || run.length % vb_page_size() != 0 ||
            !map_run(remote, &run, writable, base))
            return false;
        base += run.length;
        left -= run.length;
    }
    return left == 0;
}

static char *map_share(const struct vb_remote *remote, const struct vb_key_share *share,
                       bool writable)
{
    uint64_t length = share->end - share->start;

    if (share->run_count == 1)
        return share->run.length == length ? map_run(remote, &share->run, writable, NULL) : NULL;

    char *base =
        vb_map_unlocked(length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (!base)
        return NULL;
    if (map_runs_at(remote, share, writable, base))
        return base;
    munmap(base, length);
    return NULL;
}

/* From its start, as many exporters require. */
static char *map_dma_buf(const struct vb_remote *remote, const struct vb_key_share *share,
                         bool writable, int *fd)
{
    if (share->run_count != 1 || share->run.length != share->end - share->start ||
        (*fd = vb_dma_buf_borrow(remote->guards.pid, &share->run)) < 0)
        return NULL;

    char *base = vb_map_shared(*fd, 0, share->run.length, writable);

    if (!base)
        vb_dma_buf_return(*fd);
    return base;
}

/* This and what follows hold the view mutex. */
static void return_dma_buf(struct vb_remote *remote, struct group *group, uint32_t slot)
{
    uint32_t *index = remote->dma_buf_views;

    while (group_at(remote, *index / VB_VIEWS_PER_GROUP) != group ||
           *index % VB_VIEWS_PER_GROUP != slot)
        index++;
    *index = remote->dma_buf_views[--remote->dma_buf_count];
    vb_dma_buf_return(group->dma_bufs[slot]);
}

static void empty_view(struct vb_remote *remote, struct group *group, uint32_t slot)
{
    struct vb_view *view = &group->views[slot];

    vb_store_relaxed(&view->serial, 0);
    if (!view->length)
        return;
    munmap(view->base, view->length);
    view->length = 0;
    view->reach = nothing.reach;
    mappings_in_use -= group->mappings[slot];
    remote->view_count--;
    if (group->dma_bufs[slot] >= 0)
        return_dma_buf(remote, group, slot);
}

static void empty_if_stale(struct vb_remote *remote, uint32_t index)
{
    struct group *group = group_at(remote, index / VB_VIEWS_PER_GROUP);
    const struct vb_view *view = &group->views[index % VB_VIEWS_PER_GROUP];
    const struct vb_key_entry *entry = &remote->keys[index];

    if (view->length && (!(vb_load_acquire(&entry->state) & VB_KEY_HELD) ||
                         vb_load_relaxed(&entry->serial) != vb_load_relaxed(&view->serial)))
        empty_view(remote, group, index % VB_VIEWS_PER_GROUP);
}

static void sweep(struct vb_remote *remote)
{
    for (uint32_t number = 0; number < VB_COUNT(remote->view_groups); number++) {
        for (uint32_t slot = 0; group_at(remote, number) && slot < VB_VIEWS_PER_GROUP; slot++)
            empty_if_stale(remote, number * VB_VIEWS_PER_GROUP + slot);
    }
    /* Counted in attempts, so that sweeping stays cheap when every view is in use. */
    remote->makes_until_sweep = remote->view_count + FIRST_SWEEP;
}

/* Views of dma-bufs hold a device's memory, which is too scarce to wait for the next full sweep. */
static void sweep_dma_bufs(struct vb_remote *remote)
{
    for (uint32_t i = remote->dma_buf_count; i-- > 0;)
        empty_if_stale(remote, remote->dma_buf_views[i]);
}

static void find_reach(struct vb_view *view, struct vb_key_range range)
{
    uint64_t first = VB_MAX(range.address, view->start);
    uint64_t last = VB_MIN(range.address + range.length, view->start + view->length);

    view->reach.start = range.start + (first - range.address);
    view->reach.length = first < last ? last - first : 0;
    view->reach.base = vb_view_find(view, first, view->reach.length);
}

static void fill_view(struct vb_remote *remote, struct group *group, uint32_t key)
{
    const struct vb_key_entry *entry = &remote->keys[vb_key_index(key)];
    uint32_t slot = vb_key_index(key) % VB_VIEWS_PER_GROUP;
    struct vb_view *view = &group->views[slot];
    struct vb_key_share share;

    if (!vb_read_at(remote->arena_fd, &share, sizeof(share), vb_key_share_offset(key)) ||
        share.run_count == 0 || share.run_count > RUNS_MAX ||
        (entry->range.domain != VB_DEVICE_DOMAIN &&
         mappings_in_use + share.run_count > MAPPING_BUDGET))
        return;

    bool writable = vb_key_has(entry, key, VB_LOCAL_WRITE);

    group->dma_bufs[slot] = -1;
    view->base = vb_key_has(entry, key, VB_KEY_DMA_BUF)
                     ? map_dma_buf(remote, &share, writable, &group->dma_bufs[slot])
                     : map_share(remote, &share, writable);
    if (!view->base)
        return;
    if (group->dma_bufs[slot] >= 0)
        remote->dma_buf_views[remote->dma_buf_count++] = vb_key_index(key);
    view->start = share.start;
    view->length = share.end - share.start;
    find_reach(view, entry->range);
    madvise(view->base, view->length, MADV_DONTFORK);
    madvise(view->base, view->length, MADV_DONTDUMP);
    group->mappings[slot] = (uint16_t)share.run_count;
    mappings_in_use += (uint32_t)share.run_count;
    remote->view_count++;
}

static const struct vb_view *renew_view(struct vb_remote *remote, uint32_t key)
{
    uint32_t number = vb_key_index(key) / VB_VIEWS_PER_GROUP;
    uint32_t slot = vb_key_index(key) % VB_VIEWS_PER_GROUP;
    uint64_t serial = vb_load_relaxed(&remote->keys[vb_key_index(key)].serial);
    struct group *group = group_at(remote, number);

    if (!group) {
        /* Not malloc, whose lock a thread may hold while it waits for this guard. */
        group = vb_heap_take(sizeof(*group));
        if (!group)
            return &nothing;
        vb_store_release(&remote->view_groups[number], group->views);
    }
    if (vb_load_relaxed(&group->views[slot].serial) != serial) {
        empty_view(remote, group, slot);
        sweep_dma_bufs(remote);
        if (remote->makes_until_sweep-- == 0)
            sweep(remote);
        fill_view(remote, group, key);
        if (!group->views[slot].length)
            vb_verbose("the pages of key %#x could not be mapped from process %d, so they take a "
                       "slower route",
                       key, remote->guards.pid);
        vb_store_release(&group->views[slot].serial, serial);
    }
    return &group->views[slot];
}

VB_NOINLINE const struct vb_view *vb_view_make(struct vb_remote *remote, uint32_t key)
{
    /* A second mapping of our own pages would be taken for the program's. */
    if (remote->identity == vb_identity)
        return &vb_same_addresses;
    if (!vb_key_has(&remote->keys[vb_key_index(key)], key, VB_KEY_SHARED))
        return &nothing;

    int saved_errno = errno;

    pthread_mutex_lock(&remote->view_mutex);

    const struct vb_view *view = renew_view(remote, key);

    pthread_mutex_unlock(&remote->view_mutex);
    errno = saved_errno;
    return view;
}

/* The descriptor here of a key's dma-buf, or -1 if these bytes of it are not mapped. */
static int find_dma_buf(struct vb_remote *remote, uint32_t key, uint64_t address, uint64_t length)
{
    uint32_t index = vb_key_index(key);

    if (remote->identity == vb_identity)
        return vb_own_key(key)->dma_buf;
    if (!vb_view_find(vb_view(remote, key), address, length))
        return -1;
    return group_at(remote, index / VB_VIEWS_PER_GROUP)->dma_bufs[index % VB_VIEWS_PER_GROUP];
}

bool vb_view_begin_dma_buf(struct vb_remote *remote, struct vb_access access, uint64_t *address)
{
    access.flags = (access.flags & ~(uint32_t)VB_KEY_PLAIN) | VB_KEY_DMA_BUF | VB_KEY_SHARED;
    if (!vb_key_allows(&remote->keys[vb_key_index(access.key)], access, address))
        return false;

    int fd = find_dma_buf(remote, access.key, *address, access.length);

    return fd >= 0 && vb_dma_buf_begin(fd, access.flags & VB_WRITING_RIGHTS) == 0;
}

void vb_views_forget(void)
{
    vb_dma_bufs_forget();
    mappings_in_use = 0;
}

void vb_views_close(struct vb_remote *remote)
{
    for (uint32_t number = 0; number < VB_COUNT(remote->view_groups); number++) {
        struct group *group = group_at(remote, number);

        for (uint32_t slot = 0; group && slot < VB_VIEWS_PER_GROUP; slot++)
            empty_view(remote, group, slot);
        vb_heap_give(group, sizeof(*group));
    }
}
