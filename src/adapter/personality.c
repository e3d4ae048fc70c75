#include "adapter/personality.h"

#include "base/settings.h"

/* Locally administered, so no vendor has it. */
#define OWN_IDS .vendor_id = 0x027662, .part_id = 0x7662, .part_prefix = "VBT"

/* A ConnectX-5, which programs go by to use the direct verbs. */
#define CONNECTX                                                                                   \
    .vendor_id = 0x02c9, .part_id = 0x1017, .part_prefix = "MT", .has_direct_verbs = true,         \
    .allows_empty_srq = true, .numbers_every_srq = true, .allows_undeclared_ops = true

static const struct vb_personality personalities[] = {
    [VB_DEVICE_IB] = {OWN_IDS},
    [VB_DEVICE_ROCE] = {OWN_IDS, .is_roce = true},
    [VB_DEVICE_MLX5] = {CONNECTX},
    [VB_DEVICE_MLX5_ROCE] = {CONNECTX, .is_roce = true, .has_roce_v1 = true,
                             .mtu_follows_interface = true},
};

const struct vb_personality *vb_personality(void)
{
    return &personalities[vb_settings()->device];
}
