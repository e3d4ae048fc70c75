/* The wire that carries messages as management datagrams, by RoCE. See cm/wire.h. */
#pragma once

#include "cm/wire.h"
#include "packet/mad.h"

/* `interface` is for a link-local address. */
int vb_cm_roce_dial(const struct vb_ends *ends, uint32_t interface, struct vb_cm_remote **remote,
                    char why[VB_SENTENCE_MAX]);

/* A request that has come to another process of this host, which has not read it. */
struct vb_cm_relayed {
    struct vb_envelope envelope;
    uint8_t bytes[VB_MAD_AT + VB_MAD_SIZE + VB_ICRC_SIZE];
};

_Static_assert(sizeof(struct vb_cm_relayed) == 324, "a new layout needs a new VB_CM_VERSION");

void vb_cm_roce_take_relayed(const struct vb_cm_relayed *relayed);
