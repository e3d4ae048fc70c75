/* Where in the program a call came from. */
#pragma once

#include "base/report.h"
#include "base/run/locations.h"

/* Our own libraries account for up to a dozen. */
#define VB_CALLER_FRAMES 20

/* A stack of return addresses. Equal stacks are one caller, which lasts as long as the process. */
struct vb_caller {
    void *frames[VB_CALLER_FRAMES];
    uint32_t slots[VB_CALLER_FRAMES]; /* where each lay on the stack, in words */
    _Atomic uint32_t visits;          /* for the checker, which delays the first ones */
    /* Sets of rules, for findings.c. */
    _Atomic uint32_t judged;
    _Atomic uint32_t suppressed;
    _Atomic uint32_t reported;
};

/* Loads the unwinder, which must not happen under the device's locks. */
void vb_callers_prepare(void);

/* The calling thread's stack, or NULL without memory. Every function of a caller takes NULL. */
struct vb_caller *vb_caller(void);

/* As vb_locations_find(). */
struct vb_locations *vb_caller_locate(const struct vb_caller *caller, unsigned enough);

struct vb_caller_text {
    char text[VB_SENTENCE_MAX];
};

/*
 * Such as "send_one (ping.c:31), called from main (ping.c:60)". It runs addr2line, and without that
 * or debug information gives "ping+0x12f4". The string lasts until the end of the statement.
 */
#define vb_caller_text(caller) (vb_caller_format(caller).text)

struct vb_caller_text vb_caller_format(const struct vb_caller *caller);
