#include "region/mkey.h"

static int destroy(struct vb_object *object)
{
    return vb_mkey_destroy(vb_container_of(object, struct vb_mkey_object, object),
                           "ibv_close_device");
}

int vb_mkey_create(struct ibv_pd *pd, const struct vb_mkey *wanted,
                   const struct vb_mkey_change *first, const char *call,
                   struct vb_mkey_object **mkey)
{
    struct vb_mkey_object *made =
        vb_object_new(struct vb_mkey_object, pd->context, VB_KIND_MKEY, destroy);

    if (!made)
        return ENOMEM;
    made->mkey = *wanted;
    made->mkey.domain = vb_pd_of(pd)->domain;

    int error = vb_mkey_open(&made->mkey, first, call);

    if (error) {
        vb_object_free(&made->object, made);
        return error;
    }
    made->keys[0] = made->keys[1] = made->object.number = made->mkey.key;
    vb_object_use_pd(&made->object, pd);
    *mkey = made;
    return 0;
}

int vb_mkey_destroy(struct vb_mkey_object *mkey, const char *call)
{
    int error = vb_object_check(&mkey->object, call);

    if (error)
        return error;
    vb_mkey_close(&mkey->mkey);
    vb_object_free(&mkey->object, mkey);
    return 0;
}
