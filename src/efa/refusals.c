/* libefa.so.1: says that the device is not an Elastic Fabric Adapter, whatever is asked. */
#include "loader/refusal.h"

#define VB_ADAPTER "an Elastic Fabric Adapter"

VB_REFUSE_PROBE(efadv_query_device, VB_GIVES_ERRNO);

VB_REFUSE(efadv_cq_from_ibv_cq_ex, VB_GIVES_NULL);
VB_REFUSE(efadv_create_comp_cntr, VB_GIVES_NULL);
VB_REFUSE(efadv_create_cq, VB_GIVES_NULL);
VB_REFUSE(efadv_create_driver_qp, VB_GIVES_NULL);
VB_REFUSE(efadv_create_qp_ex, VB_GIVES_NULL);
VB_REFUSE(efadv_get_max_rq_depth, VB_GIVES_MINUS_ERRNO);
VB_REFUSE(efadv_get_max_sq_depth, VB_GIVES_MINUS_ERRNO);
VB_REFUSE(efadv_qp_from_ibv_qp_ex, VB_GIVES_NULL);
VB_REFUSE(efadv_query_ah, VB_GIVES_ERRNO);
VB_REFUSE(efadv_query_cq, VB_GIVES_ERRNO);
VB_REFUSE(efadv_query_mr, VB_GIVES_ERRNO);
VB_REFUSE(efadv_query_qp_wqs, VB_GIVES_ERRNO);
