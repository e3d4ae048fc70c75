/* What the provider promises in fi_info, and the bounds behind it. */
#pragma once

#include "base/compiler.h"

#define VB_FI_IOV_MAX 8
#define VB_FI_TARGETS_MAX 4
#define VB_FI_INJECT_MAX 4096
#define VB_FI_ATOMIC_MAX (16 * VB_KIB)
#define VB_FI_MESSAGE_MAX (UINT64_C(1) << 46)
#define VB_FI_DATAGRAM_MAX (64 * VB_KIB)
#define VB_FI_MIN_MULTI_RECV 64

/* What is reported. Programs size their own pools by it, so it is far below what is enforced. */
#define VB_FI_QUEUE_SIZE 16384
#define VB_FI_OPERATIONS_MAX 65536         /* unfinished, from one endpoint to one peer */
#define VB_FI_RECEIVES_MAX (1024 * 1024UL) /* posted at one endpoint */
#define VB_FI_CQ_FULL (1024 * 1024UL)      /* unread completions at which posting stops */
#define VB_FI_ENDPOINTS_MAX 16384

/* How much of a message may travel before its receive is known to be there. */
#define VB_FI_EAGER_MAX (64 * VB_KIB)
/* What a receiver may have to keep for one sender, and what each message adds to its bytes. */
#define VB_FI_BUDGET (64 * VB_MIB)
#define VB_FI_ENVELOPE_COST 512

static inline uint64_t vb_fi_cost(uint64_t eager)
{
    return VB_FI_ENVELOPE_COST + eager;
}
