/*
 * The device's limits. Past one, a call fails at once. Where struct vb_limits has one too, that is
 * what ibv_query_device reports, and this is the most that any personality has.
 */
#pragma once

#include "base/compiler.h"

#define VB_MAX_QP 65536
#define VB_MAX_QP_WR 32768
#define VB_MAX_SGE 32
#define VB_MAX_RD_ATOMIC 16
/* What a queue pair can follow a RoCE peer to. It is Soft-RoCE's limit. */
#define VB_ROCE_MAX_RD_ATOMIC 128
#define VB_MAX_CQ 131072
#define VB_MAX_CQE ((1 << 22) - 1)
#define VB_MAX_MR 500000
#define VB_MAX_MW 500000
#define VB_MAX_DM_SIZE (256 * VB_KIB)
#define VB_MAX_AH (1 << 24)
#define VB_MAX_SRQ 65536
#define VB_MAX_SRQ_WR 32768
#define VB_ACK_DELAY 15 /* 4.096 microseconds times two to this power */
#define VB_MAX_MULTICAST_GROUPS 8192
#define VB_MAX_MULTICAST_QPS 248
#define VB_MAX_PD 1048576
#define VB_MAX_MESSAGE (UINT32_C(1) << 31)
#define VB_COMPLETION_VECTORS 16
#define VB_MAX_CLIENTS 65536 /* of one DCT or SRD queue pair */

/* Those of an Elastic Fabric Adapter that only the efadv calls report. */
#define VB_EFA_LEAST_SEND_WR 32
#define VB_EFA_RECEIVE_SGE 3
#define VB_EFA_RECEIVE_SGES 32768 /* in a whole queue */
#define VB_EFA_RDMA_SGE 1
#define VB_EFA_INLINE 32
#define VB_EFA_RDMA_SIZE (UINT32_C(1) << 30)

/* Those of the direct verbs. */
#define VB_LONGEST_BURST 64 /* of compressed completions, with its title */
#define VB_MAX_LOG_STREAMS 4
#define VB_MAX_LOG_FAILED_STREAMS 4
/* A raw WQE is done under the progress lock, so a longer one goes as frames. */
#define VB_LONGEST_RAW_COPY (4 * VB_MIB)
#define VB_MAX_UAR 4096
#define VB_MAX_MEMCPY (64 * VB_MIB)
