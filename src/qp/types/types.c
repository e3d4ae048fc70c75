#include "qp/types/types.h"

#include <errno.h>

#include "qp/types/dc/dc.h"
#include "qp/types/srd/srd.h"
#include "qp/types/xrc/xrc.h"

#define REFUSED "ibv_create_qp was refused: "

static const struct {
    const struct vb_qp_type *type;
    enum vb_dc_role role;
} types[] = {
    {&vb_rc},
    {&vb_uc},
    {&vb_ud},
    {&vb_xrc_sender},
    {&vb_xrc_handle},
    {&vb_dci, VB_DC_INITIATOR},
    {&vb_dct, VB_DC_TARGET},
};

static int find_beside_srd(enum ibv_qp_type verbs_type, const struct vb_qp_options *options,
                           const struct vb_qp_type **type)
{
    if (!options->is_srd && verbs_type != IBV_QPT_UD)
        return vb_refuse_probe(
            EOPNOTSUPP,
            REFUSED "--device efa has no QP type %d, but only UD, and SRD by efadv_create_qp_ex",
            verbs_type);
    *type = options->is_srd ? &vb_srd : &vb_ud;
    return 0;
}

int vb_qp_type_find(enum ibv_qp_type verbs_type, const struct vb_qp_options *options,
                    const struct vb_qp_type **type)
{
    enum vb_dc_role role = options->role;

    if (vb_personality()->has_srd)
        return find_beside_srd(verbs_type, options, type);
    for (size_t i = 0; i < VB_COUNT(types); i++) {
        if (types[i].type->verbs_type == verbs_type && types[i].role == role) {
            *type = types[i].type;
            return 0;
        }
    }
    if (role != VB_NOT_DC)
        return vb_refuse(EINVAL, REFUSED "DC needs qp_type IBV_QPT_DRIVER, and not %d", verbs_type);
    if (verbs_type == IBV_QPT_RAW_PACKET || verbs_type == IBV_QPT_DRIVER)
        return vb_refuse_probe(EOPNOTSUPP, REFUSED "QP type %d is not supported", verbs_type);
    return vb_refuse(EINVAL, REFUSED "there is no QP type %d", verbs_type);
}

uint32_t vb_qp_type_opcodes(enum ibv_qp_type verbs_type)
{
    if (verbs_type == IBV_QPT_DRIVER && vb_personality()->has_srd)
        return vb_srd.transport.opcodes;
    for (size_t i = 0; i < VB_COUNT(types); i++) {
        if (types[i].type->verbs_type == verbs_type)
            return types[i].type->transport.opcodes;
    }
    return 0;
}
