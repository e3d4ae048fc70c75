/* The direct verbs that need the hardware: flow steering, crypto, signatures and the like. */
#include <string.h>

#include "loader/refusal.h"

#define VB_ADAPTER "a real mlx5 adapter"

VB_REFUSE_PROBE(mlx5dv_get_data_direct_sysfs_path, VB_GIVES_ERRNO);
VB_REFUSE_PROBE(mlx5dv_get_vfio_device_list, VB_GIVES_NULL);
VB_REFUSE_PROBE(mlx5dv_query_qp_lag_port, VB_GIVES_ERRNO);
VB_REFUSE_PROBE(mlx5dv_reg_dmabuf_mr, VB_GIVES_NULL);

VB_REFUSE(mlx5dv_alloc_var, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_create_flow, VB_GIVES_NULL);
VB_REFUSE(__mlx5dv_create_flow, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_create_flow_action_esp, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_create_flow_action_modify_header, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_create_flow_action_packet_reformat, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_create_flow_matcher, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_create_steering_anchor, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_create_wq, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_crypto_login, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_crypto_login_create, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_crypto_login_destroy, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_crypto_login_query, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_crypto_login_query_state, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_crypto_logout, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_dek_create, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_dek_destroy, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_dek_query, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_destroy_flow_matcher, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_destroy_steering_anchor, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_devx_alloc_msi_vector, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_devx_cq_modify, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_devx_cq_query, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_devx_create_cmd_comp, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_devx_create_eq, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_devx_destroy_cmd_comp, VB_GIVES_NOTHING);
VB_REFUSE(mlx5dv_devx_destroy_eq, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_devx_free_msi_vector, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_devx_get_async_cmd_comp, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_devx_ind_tbl_modify, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_devx_ind_tbl_query, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_devx_obj_export, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_devx_obj_import, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_devx_obj_query_async, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_devx_obj_unimport, VB_GIVES_NOTHING);
VB_REFUSE(mlx5dv_devx_srq_modify, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_devx_srq_query, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_devx_uar_export_dmabuf_fd, VB_GIVES_MINUS_ONE);
VB_REFUSE(mlx5dv_devx_umem_export, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_devx_umem_import, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_devx_umem_unimport, VB_GIVES_NOTHING);
VB_REFUSE(mlx5dv_devx_wq_modify, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_devx_wq_query, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_dm_map_op_addr, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_dr_action_create_aso, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_dr_action_create_default_miss, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_dr_action_create_dest_array, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_dr_action_create_dest_devx_tir, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_dr_action_create_dest_ib_port, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_dr_action_create_dest_ibv_qp, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_dr_action_create_dest_root_table, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_dr_action_create_dest_table, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_dr_action_create_dest_vport, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_dr_action_create_drop, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_dr_action_create_flow_counter, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_dr_action_create_flow_meter, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_dr_action_create_flow_sampler, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_dr_action_create_modify_header, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_dr_action_create_packet_reformat, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_dr_action_create_pop_vlan, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_dr_action_create_push_vlan, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_dr_action_create_tag, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_dr_action_destroy, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_dr_action_modify_aso, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_dr_action_modify_flow_meter, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_dr_aso_other_domain_link, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_dr_aso_other_domain_unlink, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_dr_domain_allow_duplicate_rules, VB_GIVES_NOTHING);
VB_REFUSE(mlx5dv_dr_domain_create, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_dr_domain_destroy, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_dr_domain_set_reclaim_device_memory, VB_GIVES_NOTHING);
VB_REFUSE(mlx5dv_dr_domain_sync, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_dr_matcher_create, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_dr_matcher_destroy, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_dr_matcher_set_layout, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_dr_rule_create, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_dr_rule_destroy, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_dr_table_create, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_dr_table_destroy, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_dump_dr_domain, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_dump_dr_matcher, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_dump_dr_rule, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_dump_dr_table, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_free_var, VB_GIVES_NOTHING);
VB_REFUSE(_mlx5dv_mkey_check, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_modify_qp_lag_port, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_modify_qp_sched_elem, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_modify_qp_udp_sport, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_pp_alloc, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_pp_free, VB_GIVES_NOTHING);
VB_REFUSE(mlx5dv_qp_cancel_posted_send_wrs, VB_GIVES_MINUS_ERRNO);
VB_REFUSE(mlx5dv_sched_leaf_create, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_sched_leaf_destroy, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_sched_leaf_modify, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_sched_node_create, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_sched_node_destroy, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_sched_node_modify, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_set_context_attr, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_var_export, VB_GIVES_ERRNO);
VB_REFUSE(mlx5dv_var_import, VB_GIVES_NULL);
VB_REFUSE(mlx5dv_var_unimport, VB_GIVES_NOTHING);
VB_REFUSE(mlx5dv_vfio_get_events_fd, VB_GIVES_MINUS_ONE);
VB_REFUSE(mlx5dv_vfio_process_events, VB_GIVES_ERRNO);

/* It cannot fail. No object can be exported, so every size is zero. */
void _mlx5dv_get_export_sizes(void *sizes, size_t length);

void _mlx5dv_get_export_sizes(void *sizes, size_t length)
{
    memset(sizes, 0, length);
}
