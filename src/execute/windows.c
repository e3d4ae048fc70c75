#include "execute/windows.h"

#include <errno.h>
#include <stdio.h>

#include "base/table.h"
#include "memory/keys.h"

#define REMOTE_RIGHTS (VB_REMOTE_WRITE | VB_REMOTE_READ | VB_REMOTE_ATOMIC)

/* Guards every window, and each region's count of them. Taken after a queue pair's lock. */
static struct windows {
    pthread_mutex_t mutex;
    struct vb_table table;
} windows;

static void forget_windows(void)
{
    vb_disown(windows);
}

__attribute__((constructor)) static void prepare_for_forks(void)
{
    vb_on_fork(forget_windows);
}

static int destroy(struct vb_object *object)
{
    return vb_mw_destroy(&vb_container_of(object, struct vb_mw, object)->ibv);
}

static int enlist(struct vb_mw *mw)
{
    int error = vb_key_create(&mw->key);

    if (error)
        return error;
    pthread_mutex_lock(&windows.mutex);
    error = vb_table_add(&windows.table, mw, &mw->index);
    vb_own_key(mw->key)->window = mw->index;
    pthread_mutex_unlock(&windows.mutex);
    if (!error)
        return 0;
    vb_key_destroy(mw->key);
    return vb_refuse_memory("ibv_alloc_mw");
}

int vb_mw_create(struct ibv_pd *pd, enum ibv_mw_type type, struct ibv_mw **mw)
{
    if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2)
        return vb_refuse(EINVAL, "ibv_alloc_mw was refused: the type is %d, and not 1 or 2", type);

    struct vb_mw *made = vb_object_new(struct vb_mw, pd->context, VB_KIND_MW, destroy);

    if (!made)
        return ENOMEM;
    made->ibv = (struct ibv_mw){.context = pd->context, .pd = pd, .type = type};

    int error = enlist(made);

    if (error) {
        vb_object_free(&made->object, made);
        return error;
    }
    made->ibv.rkey = made->key;
    made->ibv.handle = made->object.handle;
    vb_object_use_pd(&made->object, pd);
    *mw = &made->ibv;
    return 0;
}

/* Holds the mutex. */
static void unbind(struct vb_mw *mw, const char *call)
{
    if (!mw->region_key)
        return;
    vb_key_revoke(mw->key, call);
    vb_key_retire(mw->key);
    vb_own_key(mw->region_key)->windows--;
    mw->region_key = 0;
}

int vb_mw_destroy(struct ibv_mw *mw)
{
    struct vb_mw *own = vb_mw_of(mw);
    int error = vb_object_check(&own->object, "ibv_dealloc_mw");

    if (error)
        return error;
    pthread_mutex_lock(&windows.mutex);
    unbind(own, "ibv_dealloc_mw");
    vb_table_remove(&windows.table, own->index);
    pthread_mutex_unlock(&windows.mutex);
    vb_key_destroy(own->key);
    vb_object_free(&own->object, own);
    return 0;
}

/* By its index alone. Holds the mutex. */
static struct vb_mw *find(uint32_t key)
{
    struct vb_mw *mw = vb_table_get(&windows.table, vb_own_key(key)->window);

    return mw && vb_key_index(mw->key) == vb_key_index(key) ? mw : NULL;
}

static bool may_bind(const struct vb_mw *mw, const struct vb_bind *bind, uint32_t domain, char *why)
{
    if (!mw)
        return vb_because(why, "the window was deallocated");
    if (vb_pd_of(mw->ibv.pd)->domain != domain)
        return vb_because(why, "window %#x belongs to another protection domain than the QP",
                          mw->key);
    if (mw->ibv.type == IBV_MW_TYPE_2 && mw->region_key)
        return vb_because(why, "window %#x is of type 2 and still bound, so invalidate it first",
                          mw->key);
    if (mw->ibv.type == IBV_MW_TYPE_2 && bind->length == 0)
        return vb_because(why, "window %#x is of type 2, which cannot have a length of 0", mw->key);
    if (mw->ibv.type == IBV_MW_TYPE_1 && (bind->access & IBV_ACCESS_ZERO_BASED))
        return vb_because(why, "window %#x is of type 1, which cannot be zero-based", mw->key);
    return true;
}

static bool bind_window(struct vb_mw *mw, const struct vb_bind *bind, uint32_t domain, uint32_t qp,
                        char *why)
{
    const uint32_t tag_mask = (1 << VB_KEY_TAG_BITS) - 1;
    uint32_t needed = bind->access & (VB_REMOTE_WRITE | VB_REMOTE_ATOMIC) ? VB_LOCAL_WRITE : 0;
    struct vb_access access = {bind->region_key, domain,
                               VB_KEY_LIVE | VB_KEY_REGION | VB_MW_BIND | needed, bind->start,
                               bind->length};
    struct vb_key_entry *region = vb_own_key(bind->region_key);
    struct vb_key_range range = {
        .start = bind->access & IBV_ACCESS_ZERO_BASED ? 0 : bind->start,
        .length = bind->length,
        .domain = domain,
        .bound_qp = mw->ibv.type == IBV_MW_TYPE_2 ? qp : 0,
    };

    if (bind->length && !vb_key_allows(region, access, &range.address)) {
        vb_key_describe_refusal(&access, "window", why);
        return false;
    }
    unbind(mw, "binding a window");
    mw->key = (mw->key & ~tag_mask) | (bind->new_key & tag_mask);
    if (bind->length) {
        uint32_t kind = vb_load_relaxed(&region->state) & (VB_KEY_ON_DEMAND | VB_KEY_DMA_BUF);

        /* Nothing tells a window when its region's pages move, so it always asks. */
        if (vb_key_has(region, bind->region_key, VB_KEY_UMEM))
            kind = VB_KEY_INDIRECT;
        region->windows++;
        mw->region_key = bind->region_key;
        vb_own_key(mw->key)->region = bind->region_key;
        vb_own_key(mw->key)->dma_buf = region->dma_buf;
        vb_key_publish(mw->key, &range, (bind->access & REMOTE_RIGHTS) | kind);
    }
    return true;
}

bool vb_mw_bind(const struct vb_bind *bind, uint32_t domain, uint32_t qp, char why[VB_SENTENCE_MAX])
{
    pthread_mutex_lock(&windows.mutex);

    struct vb_mw *mw = find(bind->window_key);
    bool bound = may_bind(mw, bind, domain, why) && bind_window(mw, bind, domain, qp, why);

    pthread_mutex_unlock(&windows.mutex);
    return bound;
}

static bool may_invalidate(const struct vb_mw *mw, uint32_t key, uint32_t domain, uint32_t qp,
                           char *why)
{
    if (!mw || mw->key != key)
        return vb_because(why, "key %#x is not a window's, and only those can be invalidated", key);
    if (mw->ibv.type != IBV_MW_TYPE_2)
        return vb_because(why, "window %#x is of type 1, which cannot be invalidated", key);
    if (vb_pd_of(mw->ibv.pd)->domain != domain)
        return vb_because(why, "window %#x belongs to another protection domain than the QP", key);
    if (mw->region_key && vb_own_key(key)->range.bound_qp != qp)
        return vb_because(why,
                          "window %#x is bound to QP %#x, and can be invalidated only through that",
                          key, vb_own_key(key)->range.bound_qp);
    return true;
}

bool vb_mw_invalidate(uint32_t key, uint32_t domain, uint32_t qp, char why[VB_SENTENCE_MAX])
{
    pthread_mutex_lock(&windows.mutex);

    struct vb_mw *mw = find(key);
    bool allowed = may_invalidate(mw, key, domain, qp, why);

    if (allowed)
        unbind(mw, "invalidating a window");
    pthread_mutex_unlock(&windows.mutex);
    return allowed;
}

int vb_windows_shut_out(uint32_t region_key, const char *call)
{
    struct vb_key_entry *region = vb_own_key(region_key);

    pthread_mutex_lock(&windows.mutex);

    uint32_t count = region->windows;

    if (count == 0)
        atomic_fetch_and(&region->state, ~(uint64_t)VB_MW_BIND);
    pthread_mutex_unlock(&windows.mutex);
    if (count == 0)
        return 0;
    return vb_refuse(EBUSY, "%s was refused: region %#x still has %u memory window%s bound to it",
                     call, region_key, count, vb_plural(count));
}

void vb_windows_revoke(uint32_t region_key, const char *call)
{
    pthread_mutex_lock(&windows.mutex);
    for (uint32_t i = 0; i < windows.table.end && vb_own_key(region_key)->windows; i++) {
        struct vb_mw *mw = vb_table_get(&windows.table, i);

        if (mw && mw->region_key == region_key) {
            vb_key_mark_revoked(mw->key);
            unbind(mw, call);
        }
    }
    pthread_mutex_unlock(&windows.mutex);
}
