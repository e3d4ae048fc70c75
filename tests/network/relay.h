/*
 * A relay between the initiator and the target, as something on the path would be. The target
 * listens on another port, and the relay takes the usual one on its host.
 */
#pragma once

#include "network/fixture.h"

struct relay {
    /* Settings. */
    size_t corrupt_at; /* flips a bit of this byte of what the initiator sends, unless it is 0 */

    /* What the initiator has sent, as far as it fits. Read it after relay_stop(). */
    uint8_t seen[256 * 1024];
    size_t seen_length;

    int listener;
    pthread_t thread;
};

/* In the target's process, before it opens the device. */
void relay_start(struct relay *relay);
void relay_stop(struct relay *relay);
