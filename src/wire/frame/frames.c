#include "wire/frame/frames.h"

uint32_t vb_arrival_read(void *path, const struct vb_buffers *buffers)
{
    return vb_link_take(((struct vb_path *)path)->link, buffers);
}

void vb_frame_send(const struct vb_path *path, const struct vb_frame *frame, const void *payload,
                   uint32_t length)
{
    if (path)
        vb_link_send(path->link, VB_SERVICE_TRANSPORT, frame, payload, length);
}

bool vb_arrival_defer(const struct vb_arrival *arrival)
{
    return vb_link_defer(arrival->path->link);
}
