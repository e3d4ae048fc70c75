/* Delivering a datagram to a receive. Holds the progress lock and the QPC's. */
#pragma once

#include "execute/executor.h"

struct vb_datagram {
    uint32_t source; /* the sender's QP number */
    uint32_t qkey;
    uint32_t length;
    __be32 immediate;
    uint16_t slid;
    uint8_t sl;
    bool has_grh;
    bool has_immediate;
    bool is_solicited;
    const char *bytes; /* the GRH, if it has one, and then `length` more */
};

/* One that cannot be delivered is dropped, with an explanation. */
void vb_datagram_deliver(struct vb_executor *executor, const struct vb_datagram *datagram);
