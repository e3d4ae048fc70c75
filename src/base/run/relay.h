/*
 * Lines on their way to the log, from processes that cannot write it: a queue in shared memory with
 * many senders and one receiver. It is a pool of slots and not a ring, so a sender that is stopped
 * or killed holds up no other.
 */
#pragma once

#include "base/compiler.h"

#define VB_RELAY_SLOTS 128
#define VB_RELAY_LINE_MAX 2544

struct vb_relay_slot {
    _Atomic uint32_t state;
    uint32_t length;
    uint64_t ticket; /* its place among all lines */
    char text[VB_RELAY_LINE_MAX];
};

/* Starts zeroed. */
struct vb_relay {
    _Atomic uint64_t tickets;
    _Atomic uint32_t bell;  /* a futex, which the receiver sleeps on */
    _Atomic uint32_t lost;  /* lines */
    atomic_bool is_stalled; /* a sender has waited in vain, so the next need not */
    struct vb_relay_slot slots[VB_RELAY_SLOTS];
};

/* Waits up to two seconds for a free slot, and otherwise counts the line as lost. */
void vb_relay_send(struct vb_relay *relay, const char *line, size_t length);

/* Appends the lines that are waiting to a file, in order. One that does not go in is lost. */
void vb_relay_drain(struct vb_relay *relay, int fd);

/* Sleeps while the bell has the value `seen`. */
void vb_relay_await(struct vb_relay *relay, uint32_t seen);

/* Ends the sleep of vb_relay_await(). */
void vb_relay_ring(struct vb_relay *relay);
