/*
 * Constants that some of libfabric's headers lack or warn of. One build serves programs of every
 * release, so the provider must know them all.
 */
#pragma once

#include <rdma/fi_domain.h>

/* Dropped in 1.21. */
#define VB_FI_PROV_SPECIFIC (1U << 31)

/* Deprecated in 2.0. */
#define VB_FI_MR_BASIC (1 << 0)
#define VB_FI_MR_SCALABLE (1 << 1)
#define VB_FI_REG_MR (UINT64_C(1) << 59)

/* Added after 1.11. */
#define VB_FI_INT128 ((enum fi_datatype)14)
#define VB_FI_UINT128 ((enum fi_datatype)15)
#define VB_FI_MR_DMABUF (UINT64_C(1) << 40)
#define VB_FI_AV_USER_ID (UINT64_C(1) << 41)
#define VB_FI_FIREWALL_ADDR (UINT64_C(1) << 42)
#define VB_FI_SOCKADDR_IP 17
#define VB_FI_CNTR_EVENTS_BYTES ((enum fi_cntr_events)1)
#define VB_FI_OPT_MAX_MSG_SIZE 12
