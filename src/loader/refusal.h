/*
 * For the libraries that stand in for a vendor's. Programs link them and bind every symbol at load
 * time, so each call must exist, and fail in the way that its callers test for.
 */
#pragma once

#include <errno.h>
#include <sys/types.h>

#include "base/report.h"

/* The conventions, each a type and a value. All of them also set errno. */
#define VB_GIVES_ERRNO int, EOPNOTSUPP
#define VB_GIVES_MINUS_ERRNO int, -EOPNOTSUPP
#define VB_GIVES_MINUS_ONE ssize_t, -1
#define VB_GIVES_NULL void *, NULL
#define VB_GIVES_ZERO uint8_t, 0
#define VB_GIVES_FALSE bool, false
#define VB_GIVES_NOTHING void,

/*
 * Defines a call that refuses. It reads no argument, so one definition suits the prototype of every
 * release. The file names the adapter that is needed in VB_ADAPTER.
 */
#define VB_REFUSE(name, convention) VB_REFUSAL(vb_refuse, name, convention)

/* As VB_REFUSE(), for a call that programs make to learn whose device they have. */
#define VB_REFUSE_PROBE(name, convention) VB_REFUSAL(vb_refuse_probe, name, convention)

#define VB_REFUSAL(refuse, name, type, value)                                                      \
    type name(void);                                                                               \
    type name(void)                                                                                \
    {                                                                                              \
        errno = refuse(EOPNOTSUPP, "%s needs %s, which this device is not", #name, VB_ADAPTER);    \
        return value;                                                                              \
    }                                                                                              \
    type name(void)
