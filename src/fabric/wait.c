#include "fabric/wait.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/system.h"
#include "fabric/progress.h"
#include "fabric/refusals.h"

/* About what it costs to sleep and be woken. */
#define SPIN (40 * VB_MICROSECOND)
#define NEVER UINT64_MAX

int vb_fi_wait_open(struct vb_fi_wait *wait, enum fi_wait_obj kind, const char *call)
{
    wait->fd = -1;
    if (kind == FI_WAIT_NONE || kind == FI_WAIT_YIELD)
        return 0;
    if (kind != FI_WAIT_FD && kind != FI_WAIT_POLLFD && kind != FI_WAIT_UNSPEC)
        return vb_refuse_probe(FI_ENOSYS, "%s was refused: wait object %d is not supported", call,
                               kind);
    wait->is_list = kind == FI_WAIT_POLLFD;
    wait->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return wait->fd >= 0 ? 0 : vb_refuse(errno, "%s was refused: eventfd: %m", call);
}

void vb_fi_wait_close(struct vb_fi_wait *wait)
{
    if (wait->exported && wait->domain)
        wait->domain->exported_descriptors--;
    if (wait->fd >= 0)
        vb_close(wait->fd);
}

void vb_fi_wait_wake_listeners(struct vb_fi_wait *wait)
{
    uint64_t one = 1;

    if (wait->exported && !wait->readable)
        wait->readable = syscall(SYS_write, wait->fd, &one, sizeof(one)) > 0;
    if (wait->listeners > wait->exported) {
        wait->wakings++;
        syscall(SYS_futex, &wait->wakings, FUTEX_WAKE_PRIVATE, INT_MAX);
    }
}

void vb_fi_wait_drain(struct vb_fi_wait *wait)
{
    uint64_t count;

    syscall(SYS_read, wait->fd, &count, sizeof(count));
    wait->readable = false;
}

static int enter(struct vb_fi_wait *wait, const char *call)
{
    if (wait->domain)
        return vb_fi_enter(wait->domain, call);
    vb_lock(wait->lock);
    return 0;
}

static int export_descriptor(struct vb_fi_wait *wait, int *fd)
{
    int error = wait->fd < 0 ? vb_refuse(FI_ENODATA, "FI_GETWAIT was refused: the object was "
                                                     "opened without FI_WAIT_FD")
                             : enter(wait, "fi_control");

    if (error)
        return error;
    if (!wait->exported) {
        wait->exported = true;
        wait->listeners++;
        if (wait->domain) {
            wait->domain->exported_descriptors++;
            vb_fi_park(wait->domain);
        }
        if (wait->has_news(wait))
            vb_fi_wait_wake(wait);
    }
    vb_unlock(wait->lock);
    *fd = wait->fd;
    return 0;
}

/* The list never changes. */
static int export_list(struct vb_fi_wait *wait, struct fi_wait_pollfd *list)
{
    bool fits = list->nfds >= 1;

    list->change_index = list->nfds = 1;
    if (!fits)
        return FI_ETOOSMALL;
    list->fd[0] = (struct pollfd){.fd = -1, .events = POLLIN};
    return export_descriptor(wait, &list->fd[0].fd);
}

int vb_fi_wait_control(struct vb_fi_wait *wait, int command, void *argument)
{
    if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
        return -vb_fi_no_control(NULL, command, argument);
    if (!argument)
        return vb_refuse(FI_EINVAL, "fi_control was refused: its argument is NULL");
    if (command == FI_GETWAIT)
        return wait->is_list ? export_list(wait, argument) : export_descriptor(wait, argument);
    *(enum fi_wait_obj *)argument = wait->fd < 0    ? FI_WAIT_NONE
                                    : wait->is_list ? FI_WAIT_POLLFD
                                                    : FI_WAIT_FD;
    return 0;
}

int vb_fi_wait_prepare(struct vb_fi_wait *wait)
{
    int error = wait->fd < 0 ? vb_refuse(FI_EINVAL, "fi_trywait was refused: an object was opened "
                                                    "without FI_WAIT_FD")
                             : enter(wait, "fi_trywait");

    if (error)
        return error;
    if (wait->domain)
        vb_fi_park(wait->domain);

    bool news = wait->has_news(wait);

    if (!news)
        vb_fi_wait_clear(wait);
    vb_unlock(wait->lock);
    if (!news && wait->domain)
        vb_progress_hand_over();
    return news ? FI_EAGAIN : 0;
}

static void spin_once(struct vb_fi_wait *wait)
{
    unsigned idle = vb_fi_poll(wait->domain);

    vb_unlock(wait->lock);
    vb_progress_poll(idle);
    vb_lock(wait->lock);
}

/* Returns false if a signal has ended the wait. */
static bool sleep_once(struct vb_fi_wait *wait, uint64_t deadline)
{
    struct vb_fi_domain *domain = wait->domain;
    struct timespec until = vb_timespec(deadline);
    uint32_t wakings = wait->wakings;

    /* Parking makes progress too, and any news from that changes `wakings`. */
    wait->listeners++;
    if (domain) {
        domain->sleepers++;
        vb_fi_park(domain);
    }
    vb_unlock(wait->lock);
    if (domain)
        vb_progress_hand_over();

    /* Always with a deadline: without one, SA_RESTART would hide the signal. */
    bool interrupted = syscall(SYS_futex, &wait->wakings, FUTEX_WAIT_BITSET_PRIVATE, wakings,
                               &until, NULL, FUTEX_BITSET_MATCH_ANY) != 0 &&
                       errno == EINTR;

    vb_lock(wait->lock);
    wait->listeners--;
    if (domain)
        domain->sleepers--;
    return !interrupted || wait->outlasts_signals;
}

bool vb_fi_wait_until(struct vb_fi_wait *wait, bool (*is_over)(void *argument), void *argument,
                      int milliseconds)
{
    if (is_over(argument))
        return true;

    uint64_t now = vb_now();
    uint64_t deadline = milliseconds < 0 ? NEVER : now + (uint64_t)milliseconds * VB_MILLISECOND;
    uint64_t last_busy = now;

    do {
        if (wait->domain && now - last_busy < SPIN)
            spin_once(wait);
        else if (!sleep_once(wait, deadline))
            deadline = now;
        if (is_over(argument))
            return true;
        now = vb_now();
        if (wait->domain && !wait->domain->idle_polls)
            last_busy = now;
    } while (now < deadline);
    return false;
}
