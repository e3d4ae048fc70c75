/*
 * For long copies glibc uses `rep movsb`. On Zen 3 that is ten times as slow when the destination
 * lies 16 bytes further into its page than the source, which in a ring is a matter of chance. It
 * can also leave the lines that it reads in a state in which the producer overwrites them at half
 * its speed.
 */
#include "memory/relay.h"

#include "base/clock.h"

/* Shorter pieces gain little from streaming, and are too quick to time. */
#define TIMED_MIN (8 * VB_KIB)
/* A prime, so that the trial does not always fall on the same piece of a message. */
#define PIECES_PER_TRIAL 127
/* Reading the clock waits for the stores before it. */
#define PIECES_PER_TIMING 11

enum method {
    INTO_RING,
    PAST_CACHES,
    OUT_OF_RING,
};

#ifdef __x86_64__
#include <immintrin.h>

#define VECTORS __attribute__((target("avx2,prfchw")))
#define AHEAD 1024

VECTORS VB_INLINE void copy_line(enum method method, char *to, const char *from)
{
    __m256i low = _mm256_loadu_si256((const void *)from);
    __m256i high = _mm256_loadu_si256((const void *)(from + sizeof(low)));

    if (method == PAST_CACHES) {
        _mm256_stream_si256((void *)to, low);
        _mm256_stream_si256((void *)(to + sizeof(low)), high);
    } else {
        _mm256_storeu_si256((void *)to, low);
        _mm256_storeu_si256((void *)(to + sizeof(low)), high);
    }
}

/* Only the ring is fetched ahead: the lines after a program's buffer may be another thread's. */
VECTORS VB_INLINE void copy_lines(enum method method, char *to, const char *from, size_t length)
{
    size_t at = -(uintptr_t)to % VB_CACHE_LINE;

    if (at)
        copy_line(OUT_OF_RING, to, from);
    for (; at + VB_CACHE_LINE <= length; at += VB_CACHE_LINE) {
        if (method == INTO_RING)
            __builtin_prefetch(to + at + AHEAD, 1);
        else if (method == OUT_OF_RING)
            __builtin_prefetch(from + at + AHEAD);
        copy_line(method, to + at, from + at);
    }
    if (method == PAST_CACHES)
        _mm_sfence(); /* a release does not order such stores */
    if (at < length)
        copy_line(OUT_OF_RING, to + length - VB_CACHE_LINE, from + length - VB_CACHE_LINE);
}

VECTORS static void copy_with_vectors(enum method method, char *to, const char *from, size_t length)
{
    if (method == INTO_RING)
        copy_lines(INTO_RING, to, from, length);
    else if (method == PAST_CACHES)
        copy_lines(PAST_CACHES, to, from, length);
    else
        copy_lines(OUT_OF_RING, to, from, length);
}
#endif

static void copy(enum method method, char *to, const char *from, size_t length)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        copy_with_vectors(method, to, from, length);
        return;
    }
#endif
    memcpy(to, from, length);
}

/* Streaming has to win clearly, since it also makes the consumer read from memory. */
enum vb_stores vb_pace_choose(struct vb_pace *pace)
{
    uint64_t streamed = pace->costs[VB_STREAMED];
    bool pays = streamed && pace->costs[VB_CACHED] > 2 * streamed;
    bool is_trial = ++pace->pieces % PIECES_PER_TRIAL == 0;

    return pays != is_trial ? VB_STREAMED : VB_CACHED;
}

/* Interrupts and page faults only ever add time, so a cost falls at once and rises by degrees. */
void vb_pace_note(struct vb_pace *pace, enum vb_stores stores, size_t length, uint64_t nanoseconds)
{
    uint64_t before = pace->costs[stores];
    uint64_t most = before ? VB_MIN(before + before / 2 + 1, UINT32_MAX) : UINT32_MAX;

    pace->costs[stores] = (uint32_t)VB_MIN(nanoseconds * VB_MIB / length, most);
}

void vb_relay_long_in(struct vb_pace *pace, char *to, const char *from, size_t length)
{
    if (length < TIMED_MIN) {
        copy(INTO_RING, to, from, length);
        return;
    }

    enum vb_stores stores = vb_pace_choose(pace);
    bool is_timed = pace->pieces % PIECES_PER_TRIAL % PIECES_PER_TIMING == 0;
    uint64_t start = is_timed ? vb_now() : 0;

    copy(stores == VB_STREAMED ? PAST_CACHES : INTO_RING, to, from, length);
    if (is_timed)
        vb_pace_note(pace, stores, length, vb_now() - start);
}

void vb_relay_long_out(char *to, const char *from, size_t length)
{
    copy(OUT_OF_RING, to, from, length);
}

void vb_relay_gather(struct vb_pace *pace, char *to, const struct vb_buffers *buffers,
                     size_t offset, size_t length)
{
    struct vb_buffers slice;

    vb_buffers_slice(buffers, offset, length, &slice);
    for (const struct iovec *item = slice.items; item < slice.items + slice.count; item++) {
        if (item->iov_base)
            vb_relay_in(pace, to, item->iov_base, item->iov_len);
        else
            memset(to, 0, item->iov_len);
        to += item->iov_len;
    }
}

void vb_relay_scatter(const struct vb_buffers *buffers, size_t offset, const char *from,
                      size_t length)
{
    struct vb_buffers slice;

    vb_buffers_slice(buffers, offset, length, &slice);
    for (const struct iovec *item = slice.items; item < slice.items + slice.count; item++) {
        if (item->iov_base)
            vb_relay_out_in_order(item->iov_base, from, item->iov_len);
        from += item->iov_len;
    }
}
