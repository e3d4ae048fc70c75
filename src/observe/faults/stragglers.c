/* Datagrams that are reordered. The receiver keeps them, so that their senders need not wait. */
#include <stdlib.h>

#include "observe/faults/faults.h"
#include "wire/frame/datagram.h"

/* For another datagram to come, after which it is only late. */
#define PATIENCE (100 * VB_MILLISECOND)

struct vb_straggler {
    struct vb_timer timer;
    struct vb_qp *qp;
    struct vb_frame frame;
    char payload[];
};

void vb_straggler_drop(struct vb_qp *qp)
{
    if (!qp->responder.straggler)
        return;
    vb_timer_cancel(&qp->responder.straggler->timer);
    free(qp->responder.straggler);
    qp->responder.straggler = NULL;
}

static void release(struct vb_qp *qp)
{
    const struct vb_straggler *straggler = qp->responder.straggler;

    if (straggler)
        vb_datagram_deliver(qp, &straggler->frame, straggler->payload);
    vb_straggler_drop(qp);
}

static void give_up(struct vb_timer *timer)
{
    struct vb_qp *qp = vb_container_of(timer, struct vb_straggler, timer)->qp;

    vb_lock(&qp->lock);
    release(qp);
    vb_unlock(&qp->lock);
}

void vb_straggler_pass(struct vb_qp *qp, const struct vb_frame *frame, const char *payload,
                       uint32_t size)
{
    struct vb_straggler *kept = qp->responder.straggler ? NULL : malloc(sizeof(*kept) + size);

    if (!kept) {
        vb_datagram_deliver(qp, frame, payload);
        release(qp);
        return;
    }
    *kept = (struct vb_straggler){{.expire = give_up}, qp, *frame};
    memcpy(kept->payload, payload, size);
    qp->responder.straggler = kept;
    vb_timer_start(&kept->timer, PATIENCE);
}
