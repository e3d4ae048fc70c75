#include "device/xrc.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/random.h"

#define XRCD_MASKS (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS)
#define OPEN_MASKS (IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE)

/* Under the progress lock. */
static struct vb_list domains;

static void forget_domains(void)
{
    domains = (struct vb_list){0};
}

static bool same(const struct vb_xrc_identity *a, const struct vb_xrc_identity *b)
{
    return a->device == b->device && a->inode == b->inode;
}

static bool exists(const struct vb_xrc_identity *identity)
{
    vb_list_each (node, &domains) {
        if (same(&vb_container_of(node, struct vb_xrcd, node)->identity, identity))
            return true;
    }
    return false;
}

static int identify(struct vb_xrcd *xrcd, const struct ibv_xrcd_init_attr *attr)
{
    struct stat status;

    if ((attr->comp_mask & XRCD_MASKS) != XRCD_MASKS ||
        attr->comp_mask >= IBV_XRCD_INIT_ATTR_RESERVED)
        return vb_refuse(
            EINVAL,
            "ibv_open_xrcd was refused: comp_mask is %#x, and must name the descriptor "
            "and the flags",
            attr->comp_mask);
    if (attr->fd == -1) {
        xrcd->identity = (struct vb_xrc_identity){UINT64_MAX, vb_random()};
        return 0;
    }
    if (fstat(attr->fd, &status) != 0)
        return vb_refuse(errno, "ibv_open_xrcd was refused: descriptor %d: %m", attr->fd);
    xrcd->identity = (struct vb_xrc_identity){status.st_dev, status.st_ino};
    return 0;
}

static int enlist(struct vb_xrcd *xrcd, int flags)
{
    if (exists(&xrcd->identity) ? (flags & O_EXCL) : !(flags & O_CREAT))
        return vb_refuse(flags & O_CREAT ? EINVAL : EAGAIN, "ibv_open_xrcd was refused: %s",
                         exists(&xrcd->identity)
                             ? "the domain exists already, and the flags have O_EXCL"
                             : "there is no such domain yet, and the flags lack O_CREAT");
    vb_list_append(&domains, &xrcd->node);
    return 0;
}

static int destroy(struct vb_object *object)
{
    return vb_xrcd_close(&vb_container_of(object, struct vb_xrcd, object)->ibv);
}

int vb_xrcd_open(struct ibv_context *context, const struct ibv_xrcd_init_attr *attr,
                 struct ibv_xrcd **xrcd)
{
    static const struct vb_fork_hooks hooks = {.child = forget_domains};
    struct vb_xrcd *made = vb_object_new(struct vb_xrcd, context, VB_KIND_XRCD, destroy);

    if (!made)
        return ENOMEM;

    int error = identify(made, attr);

    if (!error) {
        vb_fork_watch(VB_FORK_XRC, &hooks);
        vb_progress_lock();
        error = enlist(made, attr->oflags);
        vb_progress_unlock();
    }
    if (error) {
        vb_object_free(&made->object, made);
        return error;
    }
    made->ibv.context = context;
    *xrcd = &made->ibv;
    return 0;
}

int vb_xrcd_close(struct ibv_xrcd *xrcd)
{
    struct vb_xrcd *own = vb_xrcd_of(xrcd);
    int error = vb_object_check(&own->object, "ibv_close_xrcd");

    if (!error)
        error = vb_users_check(&own->users, "ibv_close_xrcd", "XRC domain");
    if (error)
        return error;
    vb_progress_lock();
    vb_list_remove(&domains, &own->node);
    vb_progress_unlock();
    vb_object_free(&own->object, own);
    return 0;
}

/* Holds the progress lock. */
static void grasp(struct vb_qp *handle, struct vb_qp *target, struct ibv_xrcd *xrcd)
{
    handle->target = target;
    handle->transport = VB_XRC_RECV;
    handle->xrcd = xrcd;
    handle->public.qp.qp_num = target->number;
    handle->public.qp.handle = target->number;
    vb_object_use(&handle->object, &vb_xrcd_of(xrcd)->users);
    vb_lock(&target->lock);
    handle->public.qp.state = target->state;
    vb_list_append(&target->handles, &handle->node);
    vb_unlock(&target->lock);
}

static int create_target(struct ibv_xrcd *xrcd, struct vb_qp **target)
{
    struct vb_qp *made = calloc(1, sizeof(*made));

    if (!made)
        return vb_refuse_memory("ibv_create_qp");
    made->transport = VB_XRC_RECV;
    made->xrc_domain = vb_xrcd_of(xrcd)->identity;

    int error = vb_qp_bring_up(made);

    if (error)
        free(made);
    else
        *target = made;
    return error;
}

int vb_xrc_qp_create(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr,
                     struct vb_qp **handle)
{
    if (!(attr->comp_mask & IBV_QP_INIT_ATTR_XRCD) || !attr->xrcd)
        return vb_refuse(EINVAL,
                         "ibv_create_qp was refused: an XRC receive QP needs an XRC domain");

    struct vb_qp *made = vb_qp_new(context, IBV_QPT_XRC_RECV, attr->qp_context);
    struct vb_qp *target = NULL;
    int error = made ? create_target(attr->xrcd, &target) : ENOMEM;

    if (error && made)
        vb_object_free(&made->object, made);
    if (error)
        return error;
    vb_progress_lock();
    grasp(made, target, attr->xrcd);
    vb_progress_unlock();
    *handle = made;
    return 0;
}

static int open_target(struct vb_qp *handle, const struct ibv_qp_open_attr *attr)
{
    struct vb_qp *target = vb_qp_find(attr->qp_num);

    if (!target || target->number != attr->qp_num || vb_list_is_empty(&target->handles) ||
        !same(&target->xrc_domain, &vb_xrcd_of(attr->xrcd)->identity))
        return vb_refuse(EINVAL,
                         "ibv_open_qp was refused: this process has no XRC receive QP %#x in that "
                         "domain",
                         attr->qp_num);
    grasp(handle, target, attr->xrcd);
    return 0;
}

int vb_xrc_qp_open(struct ibv_context *context, const struct ibv_qp_open_attr *attr,
                   struct vb_qp **handle)
{
    if ((attr->comp_mask & OPEN_MASKS) != OPEN_MASKS ||
        attr->comp_mask >= IBV_QP_OPEN_ATTR_RESERVED || !attr->xrcd ||
        attr->qp_type != IBV_QPT_XRC_RECV)
        return vb_refuse(EINVAL,
                         "ibv_open_qp was refused: it needs a number, an XRC domain and the "
                         "type IBV_QPT_XRC_RECV");

    struct vb_qp *made =
        vb_qp_new(context, IBV_QPT_XRC_RECV,
                  attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT ? attr->qp_context : NULL);

    if (!made)
        return ENOMEM;
    vb_progress_lock();

    int error = open_target(made, attr);

    vb_progress_unlock();
    if (error)
        vb_object_free(&made->object, made);
    else
        *handle = made;
    return error;
}

void vb_xrc_qp_close(struct vb_qp *handle)
{
    struct vb_qp *target = handle->target;

    vb_progress_lock();
    vb_lock(&target->lock);
    vb_list_remove(&target->handles, &handle->node);

    bool was_last = vb_list_is_empty(&target->handles);

    vb_unlock(&target->lock);
    vb_progress_unlock();
    if (was_last) {
        vb_qp_take_down(target);
        free(target);
    }
}

struct vb_srq *vb_xrc_find_srq(const struct vb_qp *qp, uint32_t number, char why[VB_SENTENCE_MAX])
{
    struct vb_srq *srq = vb_srq_find(number);

    if (srq && same(&vb_xrcd_of(srq->xrcd)->identity, &qp->xrc_domain))
        return srq;
    if (srq)
        vb_fault(why, "SRQ %#x is in another XRC domain than QP %#x", number, qp->number);
    else
        vb_fault(why, "the process of QP %#x has no SRQ %#x (remote_srqn)", qp->number, number);
    return NULL;
}
