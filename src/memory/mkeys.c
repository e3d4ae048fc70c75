#include "memory/mkeys.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/fork.h"
#include "base/table.h"
#include "base/users.h"
#include "memory/guard.h"

#define TAG_MASK ((UINT32_C(1) << VB_KEY_TAG_BITS) - 1)

/* Each access holds the lock for reading, outside any guard. It is taken after a queue pair's. */
static struct mkeys {
    pthread_rwlock_t lock;
    struct vb_table table;
} mkeys;

static void forget_mkeys(void)
{
    vb_disown(mkeys);
}

static void free_table(void)
{
    vb_table_free(&mkeys.table);
}

/* By its index alone. Holds the lock. */
static struct vb_mkey *find(uint32_t key)
{
    struct vb_mkey *mkey = vb_table_get(&mkeys.table, vb_own_key(key)->window);

    return mkey && mkey->key >> VB_KEY_TAG_BITS == key >> VB_KEY_TAG_BITS ? mkey : NULL;
}

static bool is_free(const struct vb_mkey *mkey)
{
    return !vb_key_has(vb_own_key(mkey->key), mkey->key, VB_KEY_LIVE);
}

static void make_free(const struct vb_mkey *mkey)
{
    vb_key_revoke(mkey->key, "changing an mkey");
    vb_key_retire(mkey->key);
}

static void lay_out(struct vb_mkey *mkey, const struct vb_mkey_change *change)
{
    uint64_t end = 0;

    for (uint32_t i = 0; i < change->count; i++) {
        mkey->entries[i] = change->entries[i];
        mkey->ends[i] = end += change->entries[i].length;
    }
    mkey->count = change->count;
    mkey->repeats = change->repeats;
}

/* Holds the lock for writing. The entries fit. */
static void apply(struct vb_mkey *mkey, const struct vb_mkey_change *change)
{
    bool ends_free = change->makes_free || (change->stays_free && is_free(mkey));

    make_free(mkey);
    mkey->key = (mkey->key & ~TAG_MASK) | (change->key & TAG_MASK);
    if (change->parts & VB_MKEY_RIGHTS)
        mkey->rights = change->rights;
    if (change->parts & VB_MKEY_START)
        mkey->start = change->start;
    if (change->parts & VB_MKEY_LENGTH)
        mkey->length = change->length;
    if (change->parts & VB_MKEY_LAYOUT)
        lay_out(mkey, change);
    if (ends_free)
        vb_store_relaxed(&vb_own_key(mkey->key)->state, (uint64_t)mkey->key << 32 | VB_KEY_MKEY);
    else
        vb_key_publish(mkey->key,
                       &(struct vb_key_range){mkey->start, mkey->length, .domain = mkey->domain},
                       mkey->rights | VB_KEY_REGION | VB_KEY_INDIRECT | VB_KEY_MKEY);
}

static int enlist(struct vb_mkey *mkey, const struct vb_mkey_change *first)
{
    vb_on_fork(forget_mkeys);
    vb_on_stop(VB_STOP_MEMORY, free_table);
    pthread_rwlock_wrlock(&mkeys.lock);

    int error = vb_table_add(&mkeys.table, mkey, &mkey->index);

    if (!error) {
        vb_own_key(mkey->key)->window = mkey->index;
        apply(mkey, first);
    }
    pthread_rwlock_unlock(&mkeys.lock);
    return error;
}

int vb_mkey_open(struct vb_mkey *mkey, const struct vb_mkey_change *first, const char *call)
{
    if (mkey->capacity > VB_MAX_MKEY_ENTRIES || first->count > mkey->capacity)
        return vb_refuse(EINVAL,
                         "%s was refused: the mkey is to have %u entries in room for %u, and there "
                         "can be room for at most %u",
                         call, first->count, mkey->capacity, VB_MAX_MKEY_ENTRIES);

    int error = vb_key_create(&mkey->key);

    if (error)
        return error;
    mkey->entries = calloc(mkey->capacity + 1, sizeof(*mkey->entries) + sizeof(*mkey->ends));
    if (mkey->entries) {
        mkey->ends = (uint64_t *)&mkey->entries[mkey->capacity];
        if (enlist(mkey, first) == 0)
            return 0;
    }
    free(mkey->entries);
    vb_key_destroy(mkey->key);
    return vb_refuse(ENOMEM, "%s was refused: the process is out of memory", call);
}

void vb_mkey_close(struct vb_mkey *mkey)
{
    pthread_rwlock_wrlock(&mkeys.lock);
    make_free(mkey);
    vb_table_remove(&mkeys.table, mkey->index);
    pthread_rwlock_unlock(&mkeys.lock);
    vb_key_destroy(mkey->key);
    free(mkey->entries);
}

static bool is_in_reach(const struct vb_mkey *mkey, uint32_t key, uint32_t domain, char *why)
{
    if (!mkey)
        return vb_because(why, "key %#x is not an mkey's, or that has been destroyed", key);
    return mkey->domain == domain ||
           vb_because(why, "mkey %#x belongs to another protection domain than the QP", key);
}

static bool may_change(const struct vb_mkey *mkey, const struct vb_mkey_change *change, char *why)
{
    if (!mkey->takes_umrs)
        return vb_because(why, "mkey %#x was created without umr_en", mkey->key);
    if (change->must_be_free && !is_free(mkey))
        return vb_because(why, "it has CHECK_FREE, and mkey %#x is not free", mkey->key);
    return change->count <= mkey->capacity ||
           vb_because(why, "it has %u entries, and mkey %#x has room for %u", change->count,
                      mkey->key, mkey->capacity);
}

bool vb_mkey_change(const struct vb_mkey_change *change, uint32_t domain, char why[VB_SENTENCE_MAX])
{
    pthread_rwlock_wrlock(&mkeys.lock);

    struct vb_mkey *mkey = find(change->key);
    bool allowed = is_in_reach(mkey, change->key, domain, why) && may_change(mkey, change, why);

    if (allowed)
        apply(mkey, change);
    pthread_rwlock_unlock(&mkeys.lock);
    return allowed;
}

static bool may_invalidate(const struct vb_mkey *mkey, bool is_remote, char *why)
{
    if (!is_remote)
        return may_change(mkey, &(struct vb_mkey_change){0}, why);
    return mkey->peers_invalidate ||
           vb_because(why,
                      "mkey %#x was created without MLX5DV_MKEY_INIT_ATTR_FLAGS_REMOTE_INVALIDATE",
                      mkey->key);
}

bool vb_mkey_invalidate(uint32_t key, uint32_t domain, bool is_remote, char why[VB_SENTENCE_MAX])
{
    pthread_rwlock_wrlock(&mkeys.lock);

    struct vb_mkey *mkey = find(key);
    bool allowed = is_in_reach(mkey, key, domain, why) && may_invalidate(mkey, is_remote, why);

    if (allowed)
        make_free(mkey);
    pthread_rwlock_unlock(&mkeys.lock);
    return allowed;
}

/* A visit on its way down through the keys. */
struct walk {
    const struct vb_mkey_visit *visit;
    size_t done;
    char *why;
};

static void visit_stretch(void *context, char *memory, size_t done, size_t length)
{
    const struct walk *walk = context;

    walk->visit->visitor(walk->visit->context, memory, walk->done + done, length);
}

static bool is_fit(const struct walk *walk, const struct vb_access *access, const void *memory)
{
    if (!memory)
        return vb_because(walk->why, "lkey %#x is a null region's", access->key);
    if (walk->visit->is_one_word &&
        (access->length != walk->visit->length || (uintptr_t)memory % access->length != 0))
        return vb_because(walk->why, "the word at %p is split between entries, or not aligned",
                          memory);
    return true;
}

static bool visit_region(struct walk *walk, const struct vb_access *access)
{
    struct vb_section section = vb_section_open();
    void *memory;

    vb_section_add(&section, vb_token(vb_identity, VB_TOKEN_KEY, access->key));
    vb_section_enter(&section);

    bool reached =
        vb_key_resolve(access, 0, walk->visit->noun, &memory, walk->why) &&
        is_fit(walk, access, memory) &&
        vb_umem_visit((struct vb_umem_range){access->key, (uintptr_t)memory, access->length},
                      access->flags & VB_LOCAL_WRITE, visit_stretch, walk, walk->why);

    vb_section_close(&section);
    walk->done += access->length;
    return reached;
}

/* Gives what lies together from `offset` on, up to `length`. False past the last entry. */
static bool translate(const struct vb_mkey *mkey, uint64_t offset, uint64_t length,
                      struct vb_access *access)
{
    uint64_t block = mkey->count ? mkey->ends[mkey->count - 1] : 0;
    uint32_t low = 0;

    if (!block || offset / block >= mkey->repeats)
        return false;

    uint64_t within = offset % block;

    for (uint32_t high = mkey->count - 1; low < high;) {
        uint32_t middle = (low + high) / 2;

        if (mkey->ends[middle] > within)
            high = middle;
        else
            low = middle + 1;
    }

    const struct vb_mkey_entry *entry = &mkey->entries[low];
    uint64_t rest = mkey->ends[low] - within;

    access->key = entry->key;
    access->start = entry->address + offset / block * entry->stride + (entry->length - rest);
    access->length = VB_MIN(rest, length);
    return true;
}

/* Visits `length` bytes from `skipped` on, of an access through an mkey. Holds the lock. */
/* NOLINTNEXTLINE(misc-no-recursion): `depth` bounds it. */
static bool descend(struct walk *walk, const struct vb_access *access, uint64_t skipped,
                    uint64_t length, unsigned depth)
{
    const struct vb_mkey *mkey = find(access->key);
    uint64_t first;

    if (!mkey || !vb_key_allows(vb_own_key(access->key), *access, &first)) {
        vb_key_describe_refusal(access, walk->visit->noun, walk->why);
        return false;
    }
    if (depth > VB_MAX_MKEY_DEPTH)
        return vb_because(walk->why, "mkeys are nested more than %d deep", VB_MAX_MKEY_DEPTH);

    uint32_t right = access->flags & VB_WRITING_RIGHTS ? VB_LOCAL_WRITE : 0;
    struct vb_access part = {.domain = access->domain, VB_KEY_LIVE | VB_KEY_REGION | right};

    for (uint64_t done = 0; done < length; done += part.length) {
        if (!translate(mkey, first + skipped + done, length - done, &part))
            return vb_because(walk->why, "byte %" PRIu64 " of mkey %#x is past its last entry",
                              first + skipped + done, mkey->key);
        if (vb_key_is_mkey(part.key) ? descend(walk, &part, 0, part.length, depth + 1)
                                     : visit_region(walk, &part))
            continue;
        vb_append(walk->why, VB_SENTENCE_MAX, ", under mkey %#x", mkey->key);
        return false;
    }
    return true;
}

bool vb_mkey_visit(const struct vb_mkey_visit *visit, char why[VB_SENTENCE_MAX])
{
    pthread_rwlock_rdlock(&mkeys.lock);

    bool reached =
        descend(&(struct walk){visit, 0, why}, &visit->access, visit->offset, visit->length, 1);

    pthread_rwlock_unlock(&mkeys.lock);
    return reached;
}
