/* XRC domains. Two are the same if they were opened on the same file and device. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/random.h"
#include "link/tally.h"
#include "qp/types/xrc/xrc.h"

#define REQUIRED_MASKS (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS)
#define REFUSED "ibv_open_xrcd was refused: "

static int check_flags(int flags, bool existed)
{
    if (existed && (flags & O_EXCL))
        return vb_refuse(EINVAL, REFUSED "the domain exists already, and the flags have O_EXCL");
    if (!existed && !(flags & O_CREAT))
        return vb_refuse(EAGAIN, REFUSED "there is no such domain yet, and the flags lack O_CREAT");
    return 0;
}

static int join_file(struct vb_xrcd *xrcd, int fd, int flags)
{
    struct stat status;
    char name[64];
    bool existed = false;

    if (fstat(fd, &status) != 0)
        return vb_refuse(errno, REFUSED "descriptor %d: %m", fd);
    /* Linux's numbers for file systems leave the high bits free. */
    xrcd->identity = (struct vb_xrc_identity){
        status.st_dev ^ (uint64_t)vb_device_of(xrcd->ibv.context)->index << 56, status.st_ino};
    snprintf(name, sizeof(name), "xrcd/%" PRIx64 "/%" PRIx64, xrcd->identity.device,
             xrcd->identity.inode);
    errno = vb_tally_join(name, &xrcd->seat, &existed);
    if (errno)
        return vb_refuse(errno, REFUSED "a domain can be open %d times at once: %m",
                         VB_TALLY_SEATS);

    int error = check_flags(flags, existed);

    if (error)
        vb_tally_leave(xrcd->seat);
    return error;
}

static int join(struct vb_xrcd *xrcd, const struct ibv_xrcd_init_attr *attr)
{
    if (attr->comp_mask != REQUIRED_MASKS)
        return vb_refuse(EINVAL,
                         REFUSED "comp_mask is %#x, and must name the descriptor and the flags",
                         attr->comp_mask);
    if (attr->fd == -1) {
        xrcd->identity = (struct vb_xrc_identity){UINT64_MAX, vb_random()};
        xrcd->seat = -1;
        return check_flags(attr->oflags, false);
    }
    vb_progress_lock();

    int error = join_file(xrcd, attr->fd, attr->oflags);

    vb_progress_unlock();
    return error;
}

static int destroy(struct vb_object *object)
{
    return vb_xrcd_close(&vb_container_of(object, struct vb_xrcd, object)->ibv);
}

int vb_xrcd_open(struct ibv_context *context, const struct ibv_xrcd_init_attr *attr,
                 struct ibv_xrcd **xrcd)
{
    struct vb_xrcd *made = vb_object_new(struct vb_xrcd, context, VB_KIND_XRCD, destroy);

    if (!made)
        return ENOMEM;
    made->ibv.context = context;

    int error = join(made, attr);

    if (error) {
        vb_object_free(&made->object, made);
        return error;
    }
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
    if (own->seat >= 0)
        vb_tally_leave(own->seat);
    vb_progress_unlock();
    vb_object_free(&own->object, own);
    return 0;
}
