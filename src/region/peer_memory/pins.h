/*
 * The life of a pin: taken from a client, mapped, perhaps revoked, and released.
 *
 * A pin is on its client's list before the client is asked for the pages, so a revocation cannot
 * miss one that is still being made. Each later step looks under the pin's mutex whether one came.
 */
#pragma once

#include "base/report.h"
#include "region/peer_memory/clients.h"

/* Gives NULL if no client claims the range. On failure `why` gets a clause, as in what follows. */
int vb_pin_take(uintptr_t address, size_t length, struct vb_pin **pin, char why[VB_SENTENCE_MAX]);

/* Maps its runs into its aperture, unless they are there already. ESTALE if it was revoked. */
int vb_pin_map(struct vb_pin *pin, bool writable, char why[VB_SENTENCE_MAX]);

/* Holds the pin's mutex. Returns 0, or ESTALE if it was revoked. */
int vb_pin_check(const struct vb_pin *pin, char why[VB_SENTENCE_MAX]);

/* No key may lead to it any more. */
void vb_pin_release(struct vb_pin *pin);

struct vb_revocation {
    const char *call;
    uint32_t regions; /* that it ended */
    uint32_t key;     /* of one of them */
};

void vb_pins_revoke(struct verbatim_peer_client *client, uintptr_t address, size_t length,
                    struct vb_revocation *revocation);
