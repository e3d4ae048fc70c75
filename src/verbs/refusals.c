/*
 * The exported calls that the device does not support. Inlined ones find no entry, and refuse too.
 */
#include "loader/refusal.h"

#define VB_ADAPTER "an adapter with that feature"

VB_REFUSE_PROBE(ibv_query_ece, VB_GIVES_ERRNO);
VB_REFUSE_PROBE(ibv_set_ece, VB_GIVES_ERRNO);
VB_REFUSE_PROBE(ibv_alloc_dmah, VB_GIVES_NULL);
VB_REFUSE_PROBE(_ibv_query_comp_cntr_caps, VB_GIVES_ERRNO);

VB_REFUSE(ibv_create_comp_cntr, VB_GIVES_NULL);
VB_REFUSE(ibv_dealloc_dmah, VB_GIVES_ERRNO);
VB_REFUSE(ibv_destroy_comp_cntr, VB_GIVES_ERRNO);
VB_REFUSE(ibv_dm_export_dmabuf_fd, VB_GIVES_MINUS_ONE);
VB_REFUSE(ibv_inc_comp_cntr, VB_GIVES_ERRNO);
VB_REFUSE(ibv_inc_err_comp_cntr, VB_GIVES_ERRNO);
VB_REFUSE(ibv_qp_attach_comp_cntr, VB_GIVES_ERRNO);
VB_REFUSE(ibv_read_comp_cntr, VB_GIVES_ERRNO);
VB_REFUSE(ibv_read_err_comp_cntr, VB_GIVES_ERRNO);
VB_REFUSE(ibv_resolve_eth_l2_from_gid, VB_GIVES_MINUS_ERRNO);
VB_REFUSE(ibv_set_comp_cntr, VB_GIVES_ERRNO);
VB_REFUSE(ibv_set_err_comp_cntr, VB_GIVES_ERRNO);
