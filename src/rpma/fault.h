/*
 * Fault points. Every call that can fail goes through one of these. They are nothing but the call,
 * except in the tests' own build, which makes each fail in turn and checks that none was missed.
 */
#pragma once

#ifdef VB_RPMA_FAULT_POINTS

#include <stdbool.h>

struct vb_rpma_fault_point {
    const char *file;
    const char *call;
    long line;
    long strikes;
};

/* The test's. It sets errno if the call is to fail. */
bool vb_rpma_fault_strikes(struct vb_rpma_fault_point *point);

#define strikes(call)                                                                              \
    __extension__({                                                                                \
        static struct vb_rpma_fault_point point_                                                   \
            __attribute__((section("fault_points"), used, aligned(8))) = {__FILE__, call,          \
                                                                          __LINE__};               \
        vb_rpma_fault_strikes(&point_);                                                            \
    })

/* For a call that gives a pointer, and one that gives a status. */
#define attempt_new(call) (strikes(#call) ? NULL : (call))
#define attempt(call) (strikes(#call) ? -1 : (call))
/* For the release of a thing that is forgotten either way: it happens, and seems to fail. */
#define attempt_release(call) ((call) ?: -strikes(#call))

#else

#define attempt_new(call) (call)
#define attempt(call) (call)
#define attempt_release(call) (call)

#endif
