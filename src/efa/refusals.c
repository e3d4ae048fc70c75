/* The calls that are not supported: those for an adapter's raw queues, and its counters. */
#include "loader/refusal.h"

#define VB_ADAPTER "a real Elastic Fabric Adapter"

VB_REFUSE(efadv_create_comp_cntr, VB_GIVES_NULL);
VB_REFUSE(efadv_query_cq, VB_GIVES_ERRNO);
VB_REFUSE(efadv_query_qp_wqs, VB_GIVES_ERRNO);
