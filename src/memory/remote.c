#include "memory/remote.h"
#include "base/fd.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

static int map_tables(struct vb_remote *remote, int pid)
{
    if (!vb_arena_is_sealed(remote->arena_fd, &remote->arena_size) ||
        remote->arena_size < VB_ARENA_FIXED_SIZE)
        return EPROTO;
    remote->tables = vb_map_shared(remote->arena_fd, 0, VB_TABLES_SIZE, false);
    if (!remote->tables)
        return errno;
    madvise(remote->tables, VB_TABLES_SIZE, MADV_NOHUGEPAGE);
    if (mprotect(remote->tables, VB_AT_PRESENCE, PROT_READ | PROT_WRITE) != 0)
        return errno;
    remote->keys = (const struct vb_key_entry *)(remote->tables + VB_AT_KEYS);
    remote->guards = (struct vb_guards){
        .presence = (const struct vb_presence *)(remote->tables + VB_AT_PRESENCE),
        .table = (const struct vb_guard *)(remote->tables + VB_AT_GUARDS),
        .pid = pid,
    };
    remote->identity = remote->guards.presence->identity;
    return 0;
}

int vb_remote_open(int arena_fd, int pid, struct vb_remote **remote)
{
    struct vb_remote *made = calloc(1, sizeof(*made));

    if (!made) {
        vb_fd_close(arena_fd);
        return ENOMEM;
    }
    made->arena_fd = vb_fd_keep(arena_fd);

    int error = map_tables(made, pid);

    if (error) {
        vb_remote_close(made);
        return error;
    }
    vb_guards_add_peer(&made->guards);
    *remote = made;
    return 0;
}

void vb_remote_close(struct vb_remote *remote)
{
    if (remote->tables) {
        vb_guards_remove_peer(&remote->guards);
        munmap(remote->tables, VB_TABLES_SIZE);
    }
    vb_views_close(remote);
    vb_fd_close(remote->arena_fd);
    free(remote);
}

void *vb_remote_place(struct vb_remote *remote, struct vb_place place, size_t length)
{
    struct vb_access access = {
        .key = place.key,
        .domain = VB_DEVICE_DOMAIN,
        .flags = VB_KEY_LIVE | VB_LOCAL_WRITE,
        .start = place.address,
        .length = length,
    };
    uint64_t address;

    /* No guard is needed: the device never takes such a key back. */
    if (!vb_key_allows(&remote->keys[vb_key_index(place.key)], access, &address))
        return NULL;

    char *memory = vb_view_find(vb_view(remote, place.key), address, length);

    return (uintptr_t)memory % ((size_t)2 * VB_CACHE_LINE) == 0 ? memory : NULL;
}
