/* The slow half of checking an access: special kinds of key, and saying what was wrong. */
#include <byteswap.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>

#include "memory/advice.h"
#include "memory/dma_buf.h"
#include "memory/keys.h"
#include "memory/pages/validate.h"

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

static const struct {
    uint32_t flag;
    const char *name;
} rights[] = {
    {VB_LOCAL_WRITE, "IBV_ACCESS_LOCAL_WRITE"},
    {VB_REMOTE_WRITE, "IBV_ACCESS_REMOTE_WRITE"},
    {VB_REMOTE_READ, "IBV_ACCESS_REMOTE_READ"},
    {VB_REMOTE_ATOMIC, "IBV_ACCESS_REMOTE_ATOMIC"},
    {VB_MW_BIND, "IBV_ACCESS_MW_BIND"},
    {VB_FLUSH_GLOBAL, "IBV_ACCESS_FLUSH_GLOBAL"},
    {VB_FLUSH_PERSISTENT, "IBV_ACCESS_FLUSH_PERSISTENT"},
};

static void describe_dead_key(uint32_t key, char *why)
{
    const struct vb_key_entry *entry = vb_own_key(key);
    uint64_t state = vb_load_acquire(&entry->state);
    uint32_t swapped = bswap_32(key);

    if (vb_key_has(vb_own_key(swapped), swapped, VB_KEY_LIVE))
        vb_append(why, VB_SENTENCE_MAX, "is unknown, but is %#x with its bytes swapped", swapped);
    else if (state >> 32 == key && (state & VB_KEY_REVOKED))
        vb_append(why, VB_SENTENCE_MAX,
                  "is stale: its peer memory was freed or revoked while it was registered");
    else if (state >> 32 == key && (state & VB_KEY_MKEY))
        vb_append(why, VB_SENTENCE_MAX, "is an mkey that is free, or has been destroyed");
    else if (state >> 32 == key && (state & VB_KEY_REGION))
        vb_append(why, VB_SENTENCE_MAX, "is stale: its region was deregistered");
    else if (key && state >> 32 == key)
        vb_append(why, VB_SENTENCE_MAX, "is stale: its window is not bound");
    else if (state && state >> (32 + VB_KEY_TAG_BITS) == key >> VB_KEY_TAG_BITS)
        vb_append(why, VB_SENTENCE_MAX, "is unknown or stale: the key in its place is %#" PRIx64,
                  state >> 32);
    else
        vb_append(why, VB_SENTENCE_MAX, "is unknown: no region or window has that key");
}

static void describe_bounds(const struct vb_key_range *range, const struct vb_access *access,
                            const char *noun, char *why)
{
    uint64_t offset = access->start - range->start;

    vb_append(why, VB_SENTENCE_MAX, "covers %" PRIu64 " bytes at %#" PRIx64 ", and the %s ",
              range->length, range->start, noun);
    if (access->start < range->start)
        vb_append(why, VB_SENTENCE_MAX, "starts %" PRIu64 " byte%s before that, at %#" PRIx64,
                  -offset, vb_plural(-offset), access->start);
    else if (offset > range->length)
        vb_append(why, VB_SENTENCE_MAX, "starts %" PRIu64 " byte%s past that, at %#" PRIx64,
                  offset - range->length, vb_plural(offset - range->length), access->start);
    else
        vb_append(why, VB_SENTENCE_MAX, "ends %" PRIu64 " byte%s past that",
                  access->length - (range->length - offset),
                  vb_plural(access->length - (range->length - offset)));
}

const char *vb_right_name(uint32_t flags)
{
    for (size_t i = 0; i < VB_COUNT(rights); i++) {
        if (flags & rights[i].flag)
            return rights[i].name;
    }
    return NULL;
}

static void name_key(const struct vb_access *access, char *why)
{
    vb_because(why, "%ckey %#x ", access->flags & VB_KEY_REGION ? 'l' : 'r', access->key);
}

void vb_key_describe_refusal(const struct vb_access *access, const char *noun,
                             char why[VB_SENTENCE_MAX])
{
    const struct vb_key_entry *entry = vb_own_key(access->key);
    const char *right = vb_right_name(access->flags & ~(uint32_t)vb_load_relaxed(&entry->state));

    name_key(access, why);
    if (!vb_key_has(entry, access->key, VB_KEY_LIVE))
        describe_dead_key(access->key, why);
    else if (!vb_key_has(entry, access->key, access->flags & VB_KEY_REGION))
        vb_append(why, VB_SENTENCE_MAX, "is a window's, which only peers can use");
    else if (entry->range.domain != access->domain)
        vb_append(why, VB_SENTENCE_MAX,
                  "belongs to another protection domain (PD %u, and the queue to PD %u)",
                  entry->range.domain, access->domain);
    else if (right)
        vb_append(why, VB_SENTENCE_MAX, "was registered without %s", right);
    else
        describe_bounds(&entry->range, access, noun, why);
}

static VB_COLD bool is_usable(uint64_t address, uint64_t length, bool writable)
{
    char why[VB_SENTENCE_MAX];

    return vb_range_validate(address, length, writable, why) == 0;
}

bool vb_fault_in(uint64_t address, uint64_t length, bool writable)
{
    uint64_t first = vb_round_down(address, vb_page_size());
    int advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
    int saved_errno = errno;
    bool present = madvise((void *)first, address + length - first, advice) == 0;

    /* Kernels before 5.14 lack the advice, and can only say whether the range is mapped. */
    if (!present && errno == EINVAL && madvise(NULL, 0, advice) != 0)
        present = madvise((void *)first, address + length - first, MADV_WILLNEED) == 0;
    else if (!vb_advice_is_heeded())
        present = is_usable(address, length, writable);
    errno = saved_errno;
    return present;
}

/* Readies the memory behind a key that allows the access. */
static bool ready_memory(const struct vb_access *access, uint64_t address, char *why)
{
    const struct vb_key_entry *entry = vb_own_key(access->key);
    bool writes = access->flags & VB_WRITING_RIGHTS;
    int error = vb_key_has(entry, access->key, VB_KEY_DMA_BUF)
                    ? vb_dma_buf_begin(entry->dma_buf, writes)
                    : 0;

    if (!error && (!vb_key_has(entry, access->key, VB_KEY_ON_DEMAND) ||
                   vb_fault_in(address, access->length, writes)))
        return true;
    name_key(access, why);
    if (error)
        vb_append(why, VB_SENTENCE_MAX,
                  "is a dma-buf's, whose exporter denied the CPU access: DMA_BUF_IOCTL_SYNC: %s",
                  strerror(error));
    else
        vb_append(why, VB_SENTENCE_MAX,
                  "is paged on demand, and the %" PRIu64 " bytes at %#" PRIx64 " are not mapped%s",
                  access->length, address, writes ? " and writable" : " and readable");
    return false;
}

bool vb_key_resolve(const struct vb_access *access, uint32_t qp, const char *noun, void **memory,
                    char why[VB_SENTENCE_MAX])
{
    const struct vb_key_entry *entry = vb_own_key(access->key);
    uint64_t address;

    if (!vb_key_allows(entry, *access, &address)) {
        vb_key_describe_refusal(access, noun, why);
        return false;
    }
    if (entry->range.bound_qp && entry->range.bound_qp != qp) {
        name_key(access, why);
        vb_append(why, VB_SENTENCE_MAX, "is a window bound to QP %#x, and was used through QP %#x",
                  entry->range.bound_qp, qp);
        return false;
    }
    if (!vb_key_has(entry, access->key, VB_KEY_PLAIN) && !ready_memory(access, address, why))
        return false;
    *memory = vb_key_has(entry, access->key, VB_KEY_NULL) ? NULL : (void *)address;
    return true;
}
