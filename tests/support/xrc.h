/* XRC domains, and a pair that is connected through one. */
#pragma once

#include "support/end.h"

/* `file` may be -1. The first skips the case on a device without XRC, and the second keeps it. */
struct ibv_xrcd *try_domain(struct ibv_context *context, int file, int flags);
struct ibv_xrcd *open_domain(struct end *end, int file);
int close_domain(void *xrcd);

/* Gives the end an SRQ in the domain, and a buffer. */
void give_srq(struct end *end, struct ibv_xrcd *xrcd);

/* As connect_pair(). Gives the target's domain. */
struct ibv_xrcd *connect_xrc_pair(int file);
