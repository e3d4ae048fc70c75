/*
 * The service thread would be woken by every packet, and take the core from the thread that is
 * about to read it. So while pollers keep up and that thread only naps, it does not wait for the
 * socket.
 */
#include "link/source.h"

#include <errno.h>

#include "base/fork.h"
#include "link/internal.h"

#define BATCHES_TO_TRUST 16
#define LOOKS_TO_COOL 4096

atomic_bool vb_source_is_open;
atomic_bool vb_source_is_hot;

static struct {
    const struct vb_source_ops *ops;
    struct vb_descriptor descriptor;
    struct vb_timer alarm;
    uint32_t polled_batches; /* in a row */
    uint32_t idle_looks;
    bool is_left_to_pollers;
} source;

static void forget_source(void)
{
    vb_disown(source);
    vb_source_is_open = vb_source_is_hot = false;
}

void vb_source_warm(void)
{
    source.idle_looks = 0;
    if (!vb_load_relaxed(&vb_source_is_hot))
        vb_store_relaxed(&vb_source_is_hot, true);
}

static void note_readiness(struct vb_descriptor *descriptor)
{
    vb_source_warm();
}

/* The alarm is only there to wake the service thread. */
static void just_wake(struct vb_timer *alarm)
{
}

int vb_source_open(int fd, const struct vb_source_ops *ops)
{
    vb_on_fork(forget_source);
    source.ops = ops;
    source.descriptor = (struct vb_descriptor){.fd = fd, .ready = note_readiness};
    source.alarm.expire = just_wake;

    int error = vb_descriptor_register(&source.descriptor, false);

    vb_source_is_open = !error;
    return error;
}

void vb_source_close(void)
{
    vb_descriptor_unregister(&source.descriptor);
    vb_timer_cancel(&source.alarm);
    memset(&source, 0, sizeof(source));
    vb_source_is_open = vb_source_is_hot = false;
}

static void leave_to_pollers(bool is_left)
{
    if (vb_likely(source.is_left_to_pollers == is_left))
        return;
    source.is_left_to_pollers = is_left;
    vb_descriptor_mute(&source.descriptor, is_left);
}

static void note_batch(bool is_poller)
{
    vb_source_warm();
    source.polled_batches = is_poller ? source.polled_batches + 1 : 0;
    if (source.polled_batches % BATCHES_TO_TRUST == BATCHES_TO_TRUST - 1 && !vb_service_is_near())
        vb_timer_start(&source.alarm, 0);
}

bool vb_source_receive(bool is_poller)
{
    int saved_errno = errno;
    bool has_flowed = source.ops && source.ops->receive(is_poller && source.is_left_to_pollers);

    if (has_flowed) {
        note_batch(is_poller);
    } else if (++source.idle_looks >= LOOKS_TO_COOL) {
        vb_store_relaxed(&vb_source_is_hot, false);
        source.polled_batches = 0;
    }
    if (source.is_left_to_pollers && !vb_service_is_near())
        vb_source_rest();
    else
        leave_to_pollers(source.polled_batches >= BATCHES_TO_TRUST && vb_service_is_near());
    errno = saved_errno;
    return has_flowed;
}

void vb_source_rest(void)
{
    if (!source.ops)
        return;
    leave_to_pollers(false);
    source.ops->settle();
}

void vb_source_depart(void)
{
    if (source.ops)
        source.ops->depart();
}
