/* For libraries that stand in for libc's functions, and pass the calls on. */
#pragma once

#include "base/compiler.h"

_Static_assert(sizeof(long) == 8, "each call and its 64-bit form are taken to be the same");

/* Under a name of its own in C, since libc's headers rename, inline and annotate the real one. */
#define DECLARE(type, name, ...) type our_##name(__VA_ARGS__) __asm__(#name)

#define DEFINE(type, name, ...)                                                                    \
    DECLARE(type, name, __VA_ARGS__);                                                              \
    type our_##name(__VA_ARGS__)

#define ALIAS(other, name)                                                                         \
    extern __typeof__(our_##name) our_##other __asm__(#other) __attribute__((alias(#name)))

/* A definition that ours hides: libc's, or that of a library which comes after us. */
struct vb_next {
    _Alignas(32) const char *name;
    const char *version; /* to prefer, since dlsym() in older glibcs gives the oldest */
    void *_Atomic function;
};

/* NULL if there is none, or if dlsym() calls the very function that it is looking for. */
VB_HIDDEN void *vb_next_find(struct vb_next *next);

/* The section lets all of them be found at load time. */
#define NEXT_VERSION(name, version)                                                                \
    __extension__({                                                                                \
        static struct vb_next next_ __attribute__((section("vb_nexts"), used)) = {#name, version}; \
        void *found_ = vb_load_relaxed(&next_.function);                                           \
        (__typeof__(our_##name) *)(vb_likely(found_) ? found_ : vb_next_find(&next_));             \
    })

#define NEXT(name) NEXT_VERSION(name, NULL)

/* Whether a function is libc's own, and not another allocator's or a sanitizer's. */
VB_HIDDEN bool vb_is_libcs(void *function);
