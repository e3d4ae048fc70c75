#pragma once

#include "memory/keys.h"
#include "queue/receive_queue.h"

/* Ends every use of a region's key, once the bytes that were sent to it have been placed. */
static inline void vb_region_revoke(uint32_t key, const char *call)
{
    vb_key_revoke(key, call);
    vb_rqs_place_received(key);
}
