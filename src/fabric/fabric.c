#include <stdlib.h>

#include "fabric/counter.h"
#include "fabric/cq.h"
#include "fabric/eq.h"
#include "fabric/provider.h"
#include "fabric/refusals.h"

static int close_fabric(struct fid *fid)
{
    struct vb_fi_fabric *fabric = vb_container_of(fid, struct vb_fi_fabric, fid.fid);
    int error = vb_unless_injected("fi_close", vb_fi_check_unused(fabric->users, "fabric"));

    if (!error)
        vb_fi_object_free(fabric);
    return -error;
}

static struct vb_fi_wait *wait_of(struct fid *fid)
{
    switch (fid->fclass) {
    case FI_CLASS_CQ:
        return &vb_container_of(fid, struct vb_fi_cq, fid.fid)->wait;
    case FI_CLASS_CNTR:
        return &vb_container_of(fid, struct vb_fi_counter, fid.fid)->wait;
    case FI_CLASS_EQ:
        return &vb_container_of(fid, struct vb_fi_eq, fid.fid)->wait;
    default:
        return NULL;
    }
}

static int try_wait(struct fid_fabric *fabric, struct fid **fids, int count)
{
    int error = 0;

    for (int i = 0; i < count && !error; i++) {
        struct vb_fi_wait *wait = wait_of(fids[i]);

        error = wait ? vb_fi_wait_prepare(wait)
                     : vb_refuse(FI_EINVAL,
                                 "fi_trywait was refused: object %d is no queue or counter", i);
    }
    return -error;
}

static struct fi_ops base_ops = VB_FI_BASE_OPS(close_fabric, vb_fi_no_bind, vb_fi_no_control);

static struct fi_ops_fabric fabric_ops = {
    .size = sizeof(struct fi_ops_fabric),
    .domain = vb_fi_domain_open,
    .passive_ep = vb_fi_no_passive_ep,
    .eq_open = vb_fi_eq_open,
    .wait_open = vb_fi_no_wait_set,
    .trywait = try_wait,
};

int vb_fi_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
    struct vb_fi_fabric *made = vb_fi_object_new(sizeof(*made), "fi_fabric", "libfabric fabric");

    if (!made)
        return -errno;
    made->fid =
        (struct fid_fabric){{FI_CLASS_FABRIC, context, &base_ops}, &fabric_ops, attr->api_version};
    *fabric = &made->fid;
    return 0;
}
