/* The memory of requests: whether it is still there, and what has become of its contents. */
#include <inttypes.h>

#include "base/random.h"
#include "memory/umem.h"
#include "observe/check/check.h"

/* The device's own latest stores, for which the program is not to be blamed. */
static struct {
    struct {
        _Atomic uintptr_t start;
        _Atomic uintptr_t end;
    } latest[256];
    _Atomic uint64_t count; /* it rises under the progress lock */
} stores;

static void note_store(struct iovec buffer)
{
    size_t place = stores.count % VB_COUNT(stores.latest);

    stores.latest[place].start = (uintptr_t)buffer.iov_base;
    stores.latest[place].end = (uintptr_t)buffer.iov_base + buffer.iov_len;
    stores.count++;
}

uint64_t vb_check_stores(void)
{
    return stores.count;
}

bool vb_check_was_stored_to(struct vb_sges sges, uint32_t domain, uint32_t length, uint64_t since)
{
    struct vb_buffers buffers;

    if (!vb_sges_resolve(sges, domain, VB_LKEY, length, &buffers, NULL))
        return true;
    for (uint64_t store = since; store != stores.count && store - since < VB_COUNT(stores.latest);
         store++) {
        size_t place = store % VB_COUNT(stores.latest);

        for (const struct iovec *item = buffers.items; item < buffers.items + buffers.count;
             item++) {
            if (stores.latest[place].start < (uintptr_t)item->iov_base + item->iov_len &&
                stores.latest[place].end > (uintptr_t)item->iov_base)
                return true;
        }
    }
    return stores.count - since >= VB_COUNT(stores.latest);
}

void vb_report_revocation(uint32_t key, const char *call, const char *user,
                          struct vb_caller *poster, unsigned others)
{
    struct vb_caller *caller = vb_caller();
    char rest[64] = "";

    if (others)
        vb_append(rest, sizeof(rest), " and %u other%s", others, vb_plural(others));
    if (vb_rule_binds(VB_RULE_DEREGISTERED, poster) &&
        vb_finding_note(VB_RULE_DEREGISTERED, caller))
        vb_report_bug("the region with key %#x was deregistered while %s%s still used it; %s was "
                      "called at %s, and the request posted at %s",
                      key, user, rest, call, vb_caller_text(caller), vb_caller_text(poster));
}

void vb_check_revocation(uint32_t key, const char *call)
{
    vb_progress_lock();
    vb_check_stop_relaxing(key);
    vb_check_sends_use(key, call);
    vb_progress_unlock();
    vb_check_receives_use(key, call);
}

/* For a list of plain or indirect keys, gives the addresses that the program knows. */
static bool resolve_as_registered(struct vb_sges sges, uint32_t domain, bool writes,
                                  uint32_t length, struct vb_buffers *buffers)
{
    char why[VB_SENTENCE_MAX];

    for (const struct ibv_sge *sge = sges.items; sge < sges.items + sges.count; sge++) {
        if (sge->length && !vb_key_has(vb_own_key(sge->lkey), sge->lkey, VB_KEY_UMEM) &&
            !vb_key_has(vb_own_key(sge->lkey), sge->lkey, VB_KEY_PLAIN))
            return false;
    }
    return vb_sges_resolve(sges, domain, VB_LKEY | (writes ? VB_LOCAL_WRITE : 0), length, buffers,
                           why);
}

/* The region keeps its pages, but a program that lets go of them in mid-request has a bug. */
static bool is_mapped(struct iovec buffer, bool writes)
{
    if (writes)
        note_store(buffer);
    return vb_fault_in((uintptr_t)buffer.iov_base, buffer.iov_len, writes);
}

/* Gives the index of the first buffer that is not mapped, or their count. */
static uint32_t find_unmapped(const struct vb_buffers *buffers, bool writes)
{
    uint32_t index = 0;

    while (index < buffers->count && is_mapped(buffers->items[index], writes))
        index++;
    return index;
}

static bool refuse_unmapped(struct iovec buffer, char *why)
{
    return vb_because(why, "the %zu bytes at %p are registered, and no longer mapped",
                      buffer.iov_len, buffer.iov_base);
}

static bool is_stale(uint32_t region, struct iovec buffer)
{
    return vb_key_is_indirect(region) && vb_umem_is_stale((struct vb_umem_range){
                                             region, (uintptr_t)buffer.iov_base, buffer.iov_len});
}

/* The request goes on, with the pages that the program has lost, as it would on an adapter. */
static void report_stale(uint32_t region, struct iovec buffer, const char *user,
                         struct vb_caller *poster)
{
    struct vb_caller *maker = vb_maker_of(VB_KIND_MR, region);

    if ((poster && !vb_rule_binds(VB_RULE_STALE, poster)) || !vb_finding_note(VB_RULE_STALE, maker))
        return;
    vb_report_bug(
        "the %zu bytes at %p were unmapped or purged after they were registered, so %s "
        "used the old pages of key %#x and not the program's; the region came from %s%s%s",
        buffer.iov_len, buffer.iov_base, user, region, vb_caller_text(maker),
        poster ? ", and the request was posted at " : "", poster ? vb_caller_text(poster) : "");
}

/* Gives the key of the list's first stale buffer, or 0. `buffers` are the list's. */
static uint32_t find_stale(struct vb_sges sges, const struct vb_buffers *buffers,
                           struct iovec *stale)
{
    const struct ibv_sge *sge = sges.items;

    for (uint32_t i = 0; i < buffers->count; i++, sge++) {
        while (!sge->length)
            sge++;
        *stale = buffers->items[i];
        if (is_stale(sge->lkey, *stale))
            return sge->lkey;
    }
    return 0;
}

bool vb_check_is_intact(struct vb_sges sges, uint32_t domain, uint32_t length)
{
    struct vb_buffers buffers;

    return vb_sges_are_direct(sges) ||
           !resolve_as_registered(sges, domain, false, length, &buffers) ||
           !find_stale(sges, &buffers, &(struct iovec){0});
}

static const char *name(const struct vb_buffer_user *user, char text[VB_SENTENCE_MAX])
{
    vb_because(text, "%s (wr_id %" PRIu64 ") of QP %#x", user->noun, user->wr_id, user->qp_number);
    return text;
}

static bool judge_unmapped(struct iovec buffer, const struct vb_buffer_user *user, char *why)
{
    char text[VB_SENTENCE_MAX];

    if (!vb_rule_binds(VB_RULE_UNMAPPED, user->poster))
        return true;
    if (vb_finding_note(VB_RULE_UNMAPPED, user->poster))
        vb_report_bug("the %zu bytes at %p were unmapped while %s used them; it was posted at %s",
                      buffer.iov_len, buffer.iov_base, name(user, text),
                      vb_caller_text(user->poster));
    return refuse_unmapped(buffer, why);
}

bool vb_check_mapped(struct vb_sges sges, uint32_t domain, struct vb_piece piece, bool writes,
                     const struct vb_buffer_user *user, char why[VB_SENTENCE_MAX])
{
    struct vb_buffers buffers;
    struct vb_buffers slice;
    struct iovec stale;
    char text[VB_SENTENCE_MAX];

    if (piece.total > vb_sges_length(sges) ||
        !resolve_as_registered(sges, domain, writes, piece.total, &buffers))
        return true;
    vb_buffers_slice(&buffers, piece.offset, piece.length, &slice);

    uint32_t index = find_unmapped(&slice, writes);

    if (index < slice.count)
        return judge_unmapped(slice.items[index], user, why);

    bool is_last = piece.offset + piece.length == piece.total;
    uint32_t key = is_last ? find_stale(sges, &buffers, &stale) : 0;

    /* Whether another mapping has taken the addresses by now is a matter of chance. */
    if (key && user->was_intact)
        return judge_unmapped(stale, user, why);
    if (key)
        report_stale(key, stale, name(user, text), user->poster);
    return true;
}

bool vb_check_target(const struct vb_job *job, const void *memory, char why[VB_SENTENCE_MAX])
{
    const struct vb_key_entry *entry = vb_own_key(job->key);
    const struct iovec buffer = {(void *)memory, job->piece.length};
    uint32_t region = vb_key_region(job->key);
    char user[VB_SENTENCE_MAX];

    if (!buffer.iov_len || !vb_key_has(entry, job->key, VB_KEY_LIVE) ||
        vb_key_has(entry, job->key, VB_KEY_DMA_BUF) || vb_key_has(entry, job->key, VB_KEY_NULL))
        return false;
    if (is_mapped(buffer, job->operation->right & VB_WRITING_RIGHTS)) {
        if (is_stale(region, buffer)) {
            vb_because(user, "a peer's %s", job->operation->name);
            report_stale(region, buffer, user, NULL);
        }
        return false;
    }

    struct vb_caller *holder = vb_maker_of(VB_KIND_MR, region);

    if (!vb_rule_binds(VB_RULE_UNMAPPED, holder))
        return false;
    if (vb_finding_note(VB_RULE_UNMAPPED, holder))
        vb_report_bug("the %zu bytes at %p were unmapped while a peer's %s used them, through rkey "
                      "%#x; that came from %s",
                      buffer.iov_len, memory, job->operation->name, job->key,
                      vb_caller_text(holder));
    return !refuse_unmapped(buffer, why);
}

static uint64_t add_up(uint64_t sum, const char *bytes, size_t length)
{
    uint64_t word;

    for (; length >= sizeof(word); length -= sizeof(word), bytes += sizeof(word)) {
        memcpy(&word, bytes, sizeof(word));
        sum = (sum << 29 | sum >> 35) * UINT64_C(0x9e3779b97f4a7c15) + word;
    }
    word = 0;
    memcpy(&word, bytes, length);
    return vb_mix(sum, word);
}

bool vb_check_sum(struct vb_sges sges, uint32_t domain, uint32_t length, uint64_t *sum)
{
    struct vb_section section = vb_section_open();
    struct vb_buffers buffers;

    vb_sges_guard(sges, vb_identity, &section);
    vb_section_enter(&section);

    bool is_readable = vb_sges_resolve(sges, domain, VB_LKEY, length, &buffers, NULL) &&
                       find_unmapped(&buffers, false) == buffers.count;

    *sum = 0;
    for (uint32_t i = 0; is_readable && i < buffers.count; i++)
        *sum = add_up(*sum, buffers.items[i].iov_base, buffers.items[i].iov_len);
    vb_section_close(&section);
    return is_readable;
}
