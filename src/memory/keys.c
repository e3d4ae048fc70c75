#include "memory/keys.h"

#include <errno.h>
#include <pthread.h>
#include <sys/resource.h>

#include "base/fork.h"
#include "base/system.h"
#include "base/users.h"
#include "memory/guard.h"

#define TAG_MASK ((UINT32_C(1) << VB_KEY_TAG_BITS) - 1)
/* An index rests behind this many others, so that a stale key is still known for what it is. */
#define RESTING 1024

static struct keys {
    pthread_mutex_t mutex;
    uint32_t used; /* index 0 never is, so no key is 0 */
    uint32_t first_vacant;
    uint32_t last_vacant;
    uint32_t vacant_count;
    _Atomic uint64_t serial;
} keys;

static void forget_keys(void)
{
    keys = (struct keys){0};
}

/* Serials go on, since records of failed syncs outlive the table. */
static void start_over(void)
{
    keys = (struct keys){.serial = keys.serial};
}

static struct vb_key_entry *entry_at(uint32_t index)
{
    return vb_own_key(index << VB_KEY_TAG_BITS);
}

/* The top is never zeros, since the keys 0x100 and 0x400 mean other things in mlx5's WQEs. */
static uint32_t fresh_key(uint32_t index)
{
    uint32_t salt = (uint32_t)vb_identity & ~(((VB_KEY_COUNT - 1) << VB_KEY_TAG_BITS));

    if (salt <= TAG_MASK)
        salt |= VB_KEY_COUNT << VB_KEY_TAG_BITS;
    return salt | index << VB_KEY_TAG_BITS;
}

/* Holds the mutex. */
static uint32_t reuse_key(void)
{
    struct vb_key_entry *entry = entry_at(keys.first_vacant);
    uint32_t last = (uint32_t)(vb_load_relaxed(&entry->state) >> 32);

    keys.first_vacant = entry->next_vacant;
    keys.vacant_count--;
    return (last & ~TAG_MASK) | ((last + 1) & TAG_MASK);
}

int vb_key_create(uint32_t *key)
{
    int error = vb_tables_open();

    if (error)
        return error;
    vb_on_fork(forget_keys);
    vb_on_stop(VB_STOP_MEMORY, start_over);
    pthread_mutex_lock(&keys.mutex);

    bool fresh_left = keys.used + 1 < VB_KEY_COUNT;

    if (keys.vacant_count > (fresh_left ? RESTING : 0))
        *key = reuse_key();
    else if (fresh_left)
        *key = fresh_key(++keys.used);
    else
        error = vb_refuse(ENOMEM, "all %u memory keys are in use", keys.used);
    pthread_mutex_unlock(&keys.mutex);
    if (error)
        return error;
    vb_own_key(*key)->windows = 0;
    vb_store_relaxed(&vb_own_key(*key)->receiver, 0);
    vb_store_relaxed(&vb_own_key(*key)->state, (uint64_t)*key << 32);
    return 0;
}

void vb_key_destroy(uint32_t key)
{
    uint32_t index = vb_key_index(key);

    pthread_mutex_lock(&keys.mutex);
    if (keys.vacant_count++ == 0)
        keys.first_vacant = index;
    else
        entry_at(keys.last_vacant)->next_vacant = index;
    keys.last_vacant = index;
    pthread_mutex_unlock(&keys.mutex);
}

bool vb_key_share(uint32_t key, const struct vb_share *share)
{
    struct vb_key_share record = {share->start, share->end, share->run_count, share->runs[0]};
    struct rlimit limit;
    bool written = true;

    /*
     * The program may have lowered it since the arena was made, and a write past it raises SIGXFSZ.
     */
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 ||
        (share->run_count > 1 ? limit.rlim_cur != RLIM_INFINITY
                              : limit.rlim_cur < VB_ARENA_FIXED_SIZE))
        return false;
    if (share->run_count > 1) {
        size_t size = share->run_count * sizeof(struct vb_run);

        record.run = (struct vb_run){.length = vb_round_up(size, vb_page_size())};
        if (vb_arena_reserve(record.run.length, &record.run.offset) != 0)
            return false;
        written = vb_write_at(vb_arena_fd(), share->runs, size, record.run.offset);
    }
    if (written && vb_write_at(vb_arena_fd(), &record, sizeof(record), vb_key_share_offset(key)))
        return true;
    if (share->run_count > 1)
        vb_arena_free(record.run.offset, record.run.length);
    return false;
}

static void withdraw_share(uint32_t key)
{
    struct vb_key_share record;

    if (vb_read_at(vb_arena_fd(), &record, sizeof(record), vb_key_share_offset(key)) &&
        record.run_count > 1)
        vb_arena_free(record.run.offset, record.run.length);
}

static void renew_serial(uint32_t key)
{
    vb_store_relaxed(&vb_own_key(key)->serial, atomic_fetch_add(&keys.serial, 1) + 1);
}

void vb_key_publish(uint32_t key, const struct vb_key_range *range, uint32_t flags)
{
    struct vb_key_entry *entry = vb_own_key(key);

    entry->range = *range;
    renew_serial(key);
    vb_store_release(&entry->state, (uint64_t)key << 32 | flags | VB_KEY_LIVE | VB_KEY_HELD);
}

uint64_t vb_key_last_serial(void)
{
    return atomic_load(&keys.serial);
}

static _Atomic(void (*)(uint32_t key)) recaller;

void vb_keys_set_recaller(void (*recall)(uint32_t key))
{
    recaller = recall;
}

void vb_key_revoke(uint32_t key, const char *call)
{
    /* A peer may hold the token of another kind of key, but only to find that it is no use. */
    if (atomic_fetch_and(&vb_own_key(key)->state, ~(uint64_t)VB_KEY_LIVE) &
        (VB_KEY_PLAIN | VB_KEY_SHARED))
        vb_guards_wait(VB_TOKEN_KEY, key, VB_FOR_EVER, call);
    else
        vb_guards_wait_here(VB_TOKEN_KEY, key, call);
    if (recaller)
        recaller(key);
}

void vb_key_retire(uint32_t key)
{
    uint64_t flags = VB_KEY_HELD | VB_KEY_SHARED;

    if (atomic_fetch_and(&vb_own_key(key)->state, ~flags) & VB_KEY_SHARED)
        withdraw_share(key);
}

/* In one step, since a key that is neither plain nor indirect would be taken to name addresses. */
static void change_kind(uint32_t key, uint64_t kind)
{
    _Atomic uint64_t *state = &vb_own_key(key)->state;
    uint64_t kinds = VB_KEY_PLAIN | VB_KEY_INDIRECT;
    uint64_t old = vb_load_relaxed(state);

    while (!atomic_compare_exchange_weak(state, &old, (old & ~kinds) | kind))
        continue;
}

bool vb_key_divert(uint32_t key, uint64_t patience, const char *call)
{
    change_kind(key, VB_KEY_INDIRECT);
    if (!vb_guards_wait(VB_TOKEN_KEY, key, patience, call))
        return false;
    if (vb_load_relaxed(&vb_own_key(key)->receiver))
        vb_guards_wait_for_placing();
    return true;
}

void vb_key_make_plain(uint32_t key)
{
    change_kind(key, VB_KEY_PLAIN);
}

void vb_key_unshare(uint32_t key)
{
    if (atomic_fetch_and(&vb_own_key(key)->state, ~(uint64_t)VB_KEY_SHARED) & VB_KEY_SHARED)
        withdraw_share(key);
    renew_serial(key);
}

void vb_key_reshare(uint32_t key, const struct vb_share *share)
{
    if (vb_key_share(key, share))
        atomic_fetch_or(&vb_own_key(key)->state, VB_KEY_SHARED);
}
