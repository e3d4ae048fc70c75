/* Importing the PDs, regions and device memory of a context in this process. */
#include "adapter/imports.h"

#include "region/mr.h"
#include "region/peer_memory/adapter_memory.h"
#include "verbs/front.h"

#define structure_of(kind, found) vb_container_of(found, struct vb_##kind, object)

/* Returns 0 or an errno value. `alias` gets the object of a `struct vb_KIND`. */
#define import(kind, KIND, context, handle, alias, call)                                           \
    vb_unless_injected_on(                                                                         \
        context, call,                                                                             \
        vb_alias_create(context, KIND, handle, sizeof(struct vb_##kind), alias, call))

struct ibv_pd *ibv_import_pd(struct ibv_context *context, uint32_t pd_handle)
{
    struct vb_object *alias;

    if (as_status(import(pd, VB_KIND_PD, context, pd_handle, &alias, "ibv_import_pd")))
        return NULL;

    struct vb_pd *original = structure_of(pd, alias->sharing.original);
    struct vb_pd *pd = structure_of(pd, alias);

    pd->ibv = (struct ibv_pd){context, pd_handle};
    pd->domain = original->domain;
    pd->parent.pd = &original->ibv;
    return &pd->ibv;
}

void ibv_unimport_pd(struct ibv_pd *pd)
{
    vb_object_unimport(&vb_pd_of(pd)->object);
}

struct ibv_mr *ibv_import_mr(struct ibv_pd *pd, uint32_t mr_handle)
{
    struct vb_object *alias;

    if (as_status(import(mr, VB_KIND_MR, pd->context, mr_handle, &alias, "ibv_import_mr")))
        return NULL;

    const struct vb_mr *original = structure_of(mr, alias->sharing.original);
    struct vb_mr *mr = structure_of(mr, alias);

    mr->ibv = (struct ibv_mr){pd->context,          pd,        NULL,
                              original->ibv.length, mr_handle, original->ibv.lkey,
                              original->ibv.rkey};
    mr->access = original->access;
    return &mr->ibv;
}

void ibv_unimport_mr(struct ibv_mr *mr)
{
    vb_object_unimport(&vb_mr_of(mr)->object);
}

struct ibv_dm *original_dm(struct ibv_dm *dm)
{
    return &structure_of(dm, vb_original(&vb_dm_of(dm)->object))->ibv;
}

static int check_alias(struct ibv_dm *dm, const char *call)
{
    return look_up(dm, dm, call) ?: vb_object_check_open(&vb_dm_of(dm)->object, call);
}

static int copy_in(struct ibv_dm *dm, uint64_t offset, const void *host, size_t length)
{
    return check_alias(dm, "ibv_memcpy_to_dm")
               ?: ibv_memcpy_to_dm(original_dm(dm), offset, host, length);
}

static int copy_out(void *host, struct ibv_dm *dm, uint64_t offset, size_t length)
{
    return check_alias(dm, "ibv_memcpy_from_dm")
               ?: ibv_memcpy_from_dm(host, original_dm(dm), offset, length);
}

struct ibv_dm *ibv_import_dm(struct ibv_context *context, uint32_t dm_handle)
{
    struct vb_object *alias;

    if (as_status(import(dm, VB_KIND_DM, context, dm_handle, &alias, "ibv_import_dm")))
        return NULL;

    struct ibv_dm *dm = &structure_of(dm, alias)->ibv;

    *dm = (struct ibv_dm){context, copy_in, copy_out, IBV_DM_MASK_HANDLE, dm_handle};
    return dm;
}

void ibv_unimport_dm(struct ibv_dm *dm)
{
    vb_object_unimport(&vb_dm_of(dm)->object);
}
