/* The capabilities and flags that the provider has. */
#pragma once

#include "fabric/abi.h"

#define VB_FI_MESSAGE_CAPS (FI_MSG | FI_TAGGED)
#define VB_FI_MEMORY_CAPS (FI_RMA | FI_ATOMIC)

/* No region is persistent, so to commit is to deliver. */
#define VB_FI_REMOTE_LEVELS (FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | FI_COMMIT_COMPLETE)
#define VB_FI_COMPLETION_LEVELS (FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | VB_FI_REMOTE_LEVELS)
#define VB_FI_TX_OP_FLAGS (FI_COMPLETION | FI_INJECT | VB_FI_COMPLETION_LEVELS)
#define VB_FI_RX_OP_FLAGS (FI_COMPLETION | FI_MULTI_RECV)

/* Given only on request, because the target must then execute every access. */
#define VB_FI_ORDERS_AFTER_SENDS (FI_ORDER_RAS | FI_ORDER_WAS)

/* What FI_MR_BASIC has been called since libfabric 1.5. */
#define VB_FI_MR_BASIC_BITS (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)

/* Adds what `caps` implies by leaving it out. Gives 0 if the type of endpoint lacks any of it. */
uint64_t vb_fi_caps_complete(enum fi_ep_type type, uint64_t caps);
