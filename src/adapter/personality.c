#include "adapter/personality.h"

#include <errno.h>

#include "adapter/limits.h"
#include "base/settings.h"

/* clang-format off */

/* What the specification says, and no more. The ids are locally administered: no vendor has them. */
#define PLAIN                                                                                      \
    .vendor_id = 0x027662, .pci_vendor = VB_NO_PCI_VENDOR, .part_id = 0x7662,                      \
    .part_prefix = "VBT",                                                                          \
    .has_tag_matching = true,                                                                      \
    .limits = {                                                                                    \
        .qp_wr = VB_MAX_QP_WR,                                                                     \
        .sge = 16,                                                                                 \
        .srq_wr = VB_MAX_SRQ_WR,                                                                   \
        .srq_sge = 16,                                                                             \
        .message = VB_MAX_MESSAGE,                                                                 \
        .multicast_qps = VB_MAX_MULTICAST_QPS,                                                     \
        .window = UINT64_MAX,                                                                      \
    },                                                                                             \
    .errnos = {                                                                                    \
        .oversized_request = EINVAL,                                                               \
        .receive_past_srq = EINVAL,                                                                \
        .unknown_cq_flags = EOPNOTSUPP,                                                            \
    }

/*
 * A ConnectX-5, whose ids programs go by to use the direct verbs. Its syndromes are undocumented,
 * and some statuses have several: these are the ones that its users report most.
 */
#define CONNECTX                                                                                   \
    .vendor_id = 0x02c9, .pci_vendor = 0x15b3, .part_id = 0x1017, .part_prefix = "MT",             \
    .limits = {                                                                                    \
        .qp_wr = 8192,                                                                             \
        .sge = 30,                                                                                 \
        .srq_wr = 32767,                                                                           \
        .srq_sge = 31,                                                                             \
        .message = UINT32_C(1) << 30,                                                              \
        .multicast_qps = 240,                                                                      \
        .window = UINT64_C(1) << 31,                                                               \
    },                                                                                             \
    .errnos = {                                                                                    \
        .oversized_request = ENOMEM,                                                               \
        .receive_past_srq = ENOMEM,                                                                \
        .unknown_cq_flags = EINVAL,                                                                \
    },                                                                                             \
    .syndromes.of_request = {                                                                      \
        [IBV_WC_LOC_LEN_ERR] = 0x69,                                                               \
        [IBV_WC_LOC_QP_OP_ERR] = 0x68,                                                             \
        [IBV_WC_LOC_PROT_ERR] = 0x52,                                                              \
        [IBV_WC_WR_FLUSH_ERR] = 0xf9,                                                              \
        [IBV_WC_MW_BIND_ERR] = 0x78,                                                               \
        [IBV_WC_REM_INV_REQ_ERR] = 0x8a,                                                           \
        [IBV_WC_REM_ACCESS_ERR] = 0x88,                                                            \
        [IBV_WC_REM_OP_ERR] = 0x89,                                                                \
        [IBV_WC_RETRY_EXC_ERR] = 0x81,                                                             \
        [IBV_WC_RNR_RETRY_EXC_ERR] = 0x87,                                                         \
    },                                                                                             \
    .syndromes.of_receive = {                                                                      \
        [IBV_WC_LOC_LEN_ERR] = 0xd7,                                                               \
        [IBV_WC_LOC_PROT_ERR] = 0x33,                                                              \
        [IBV_WC_WR_FLUSH_ERR] = 0xf9,                                                              \
        [IBV_WC_REM_ABORT_ERR] = 0x99,                                                             \
    },                                                                                             \
    .has_direct_verbs = true,                                                                      \
    .allows_empty_srq = true,                                                                      \
    .allows_empty_regions = true,                                                                  \
    .numbers_every_srq = true,                                                                     \
    .allows_undeclared_ops = true,                                                                 \
    .sizes_queues_in_bytes = true,                                                                 \
    .keeps_spare_srq_slot = true,                                                                  \
    .lacks_srq_resizing = true,                                                                    \
    .lacks_sqd = true,                                                                             \
    .rounds_read_depths = true, .keeps_read_limit = true,                                                                    \
    .takes_early_posts = true,                                                                     \
    .takes_foreign_opcodes = true,                                                                 \
    .fails_long_datagrams = true,                                                                  \
    .checks_binds_early = true,                                                                    \
    .omits_invalidation_nak = true,                                                                \
    .omits_failed_opcode = true

/* An Elastic Fabric Adapter. See docs/efa.md for why it has the first generation's id. */
#define EFA                                                                                        \
    .vendor_id = 0x1d0f, .pci_vendor = 0x1d0f, .part_id = 0xefa0, .part_prefix = "EFA",              \
    .limits = {                                                                                    \
        .qp_wr = 4096,                                                                             \
        .sge = 2,                                                                                  \
        .message = 8928,                                                                           \
        .qps = 256,                                                                                \
        .cqs = 512,                                                                                \
        .cqes = 1 << 20,                                                                           \
        .regions = 1 << 18,                                                                        \
        .pds = 256,                                                                                \
        .address_handles = 32768,                                                                  \
    },                                                                                             \
    .errnos = {                                                                                    \
        .oversized_request = EINVAL,                                                               \
        .unknown_cq_flags = EOPNOTSUPP,                                                            \
    },                                                                                             \
    .syndromes.of_request = {                                                                      \
        [IBV_WC_WR_FLUSH_ERR] = 1,                                                                 \
        [IBV_WC_LOC_QP_OP_ERR] = 2,                                                                \
        [IBV_WC_LOC_PROT_ERR] = 5,                                                                 \
        [IBV_WC_LOC_LEN_ERR] = 6,                                                                  \
        [IBV_WC_REM_ACCESS_ERR] = 7,                                                               \
        [IBV_WC_REM_ABORT_ERR] = 8,                                                                \
        [IBV_WC_REM_INV_RD_REQ_ERR] = 9,                                                           \
        [IBV_WC_RNR_RETRY_EXC_ERR] = 10,                                                           \
        [IBV_WC_REM_INV_REQ_ERR] = 11,                                                             \
        [IBV_WC_BAD_RESP_ERR] = 12,                                                                \
        [IBV_WC_RESP_TIMEOUT_ERR] = 13,                                                            \
        [IBV_WC_REM_OP_ERR] = 14,                                                                  \
    },                                                                                             \
    .syndromes.of_receive = {                                                                      \
        [IBV_WC_WR_FLUSH_ERR] = 1,                                                                 \
        [IBV_WC_LOC_PROT_ERR] = 5,                                                                 \
        [IBV_WC_LOC_LEN_ERR] = 6,                                                                  \
    },                                                                                             \
    .missing_calls = missing_from_efa,                                                             \
    .fails_long_datagrams = true,                                                                  \
    .has_srd = true,                                                                               \
    .vouches_for_opcodes = true,                                                                   \
    .has_only_gids = true,                                                                         \
    .has_short_numbers = true,                                                                     \
    .numbers_addresses = true,                                                                     \
    .has_plain_requests = true,                                                                    \
    .lacks_extensions = true,                                                                      \
    .writes_in_any_order = true

/* clang-format on */

static const char *const missing_from_efa[] = {
    "ibv_alloc_dm",
    "ibv_alloc_mw",
    "ibv_alloc_null_mr",
    "ibv_attach_mcast",
    "ibv_create_srq",
    "ibv_import_device",
    "ibv_import_dm",
    "ibv_import_mr",
    "ibv_import_pd",
    "ibv_open_qp",
    "ibv_open_xrcd",
    "ibv_rereg_mr",
    "ibv_resize_cq",
    "rdma_accept",
    "rdma_connect",
    "rdma_create_qp",
    "rdma_create_srq",
    "rdma_join_multicast",
    NULL,
};

static const struct vb_personality personalities[] = {
    [VB_DEVICE_IB] = {PLAIN},
    [VB_DEVICE_ROCE] = {PLAIN, .is_roce = true},
    [VB_DEVICE_MLX5] = {CONNECTX},
    [VB_DEVICE_MLX5_ROCE] = {CONNECTX, .is_roce = true, .has_roce_v1 = true,
                             .mtu_follows_interface = true},
    [VB_DEVICE_EFA] = {EFA},
};

const struct vb_personality *vb_personality(void)
{
    return &personalities[vb_settings()->device];
}
