/* The few compiler and CPU facilities that every layer uses. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define VB_CACHE_LINE 64
/* Prefetchers pull lines in pairs, so words with different writers sit two lines apart. */
#define VB_OWN_LINE _Alignas(2 * VB_CACHE_LINE)

#define VB_KIB (UINT64_C(1) << 10)
#define VB_MIB (UINT64_C(1) << 20)
#define VB_GIB (UINT64_C(1) << 30)

#define vb_likely(condition) __builtin_expect(!!(condition), 1)
#define vb_unlikely(condition) __builtin_expect(!!(condition), 0)

#define VB_INLINE static inline __attribute__((always_inline))
#define VB_NOINLINE __attribute__((noinline))
#define VB_COLD __attribute__((cold, noinline))
#define VB_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
/* For variables on the data path, which must not be reached through the GOT or a call. */
#define VB_HIDDEN __attribute__((visibility("hidden")))
#define VB_THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

#define VB_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define VB_MIN(a, b) ((a) < (b) ? (a) : (b))
#define VB_MAX(a, b) ((a) > (b) ? (a) : (b))
#define vb_container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

#define vb_load_relaxed(word) atomic_load_explicit(word, memory_order_relaxed)
#define vb_load_acquire(word) atomic_load_explicit(word, memory_order_acquire)
#define vb_store_relaxed(word, value) atomic_store_explicit(word, value, memory_order_relaxed)
#define vb_store_release(word, value) atomic_store_explicit(word, value, memory_order_release)

/* Orders earlier stores before later loads: each side of a "set mine, read yours" needs one. */
VB_INLINE void vb_fence(void)
{
#if defined(__x86_64__)
    /*
     * Several times cheaper than the mfence that some compilers choose. The word is the red zone's
     * last: the least likely to be in use, and the lowest that valgrind lets a program touch.
     */
    __asm__ volatile("lock addl $0, -128(%%rsp)" ::: "memory", "cc");
#else
    atomic_thread_fence(memory_order_seq_cst);
#endif
}

VB_INLINE void vb_cpu_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Takes ownership of a cache line ahead of a store to it. */
VB_INLINE void vb_prefetch_for_write(const void *address)
{
#if defined(__x86_64__)
    __asm__("prefetchw %0" ::"m"(*(const char *)address));
#else
    __builtin_prefetch(address, 1);
#endif
}

/* `unit` is a power of two. */
static inline uint64_t vb_round_down(uint64_t value, uint64_t unit)
{
    return value & ~(unit - 1);
}

static inline uint64_t vb_round_up(uint64_t value, uint64_t unit)
{
    return vb_round_down(value + unit - 1, unit);
}

static inline bool vb_is_power_of_two(uint64_t value)
{
    return value != 0 && (value & (value - 1)) == 0;
}

/* The exponent of the smallest power of two that is at least `value`. */
static inline unsigned vb_log2_ceil(uint64_t value)
{
    return value <= 1 ? 0 : 64 - (unsigned)__builtin_clzll(value - 1);
}
