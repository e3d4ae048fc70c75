/* What the direct verbs and the MLX5_* variables may ask of a CQ or a queue pair. */
#pragma once

#include "adapter/personality.h"
#include "queue/operations.h"

/* Asks for nothing when zeroed. */
struct vb_cq_options {
    bool has_entry_size;
    bool is_padded;
    uint16_t entry_size;
    uint16_t compression; /* one bit of VB_FORMAT_COMPRESSED */
};

enum vb_scattering {
    VB_SCATTER_BY_DEFAULT,
    VB_SCATTER_ALWAYS,
    VB_SCATTER_NEVER,
};

enum vb_dc_role {
    VB_NOT_DC,
    VB_DC_INITIATOR,
    VB_DC_TARGET,
};

/* Asks for nothing when zeroed. */
struct vb_qp_options {
    enum vb_scattering scattering;
    enum vb_dc_role role;
    uint64_t access_key; /* of a target */
    /* Of an initiator: how many streams can be under way, and how many failed ones end it. */
    uint8_t log_streams;
    uint8_t log_failures;
    bool takes_vendor_requests; /* from the mlx5dv_wr_* calls */
    /* Of SRD. */
    bool is_srd;
    bool has_inline_writes;
    bool takes_unsolicited_writes;
};

/* Gives bits of enum vb_lane_format. Returns 0, or EINVAL having explained. */
int vb_format_of_cq(const struct vb_cq_options *options, uint16_t *format);

/* Gives the bits that a queue pair adds to those of its CQ. */
uint16_t vb_format_of_qp(const struct vb_qp_options *options);
