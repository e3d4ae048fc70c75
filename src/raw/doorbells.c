/*
 * Noticing a doorbell, which is a plain store.
 *
 * Before the service thread sleeps it write-protects each UAR with userfaultfd, and looks at the
 * registers once more. The next store then waits in the kernel until the thread has woken. Where
 * the kernel refuses that, the thread looks at intervals that grow with the time it has been idle.
 */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>

#include "base/clock.h"
#include "base/fd.h"
#include "link/descriptors.h"
#include "link/progress.h"
#include "raw/uar.h"

/* For a thread that has been woken to make its store, before the page is protected again. */
#define GRACE (200 * VB_MICROSECOND)

static struct vb_descriptor faults = {.fd = -1};

static void forget_faults(void)
{
    faults = (struct vb_descriptor){.fd = -1};
}

static struct uffdio_range range_of(const struct vb_uar *uar)
{
    return (struct uffdio_range){(uintptr_t)uar->page, vb_page_size()};
}

static bool command(unsigned long request, void *argument)
{
    int saved_errno = errno;
    bool is_done =
        vb_fd_is_ours(faults.fd) && syscall(SYS_ioctl, faults.fd, request, argument) == 0;

    errno = saved_errno;
    return is_done;
}

/* Taking the protection away also wakes the threads that wait for that. */
static void set_protection(struct vb_uar *uar, bool is_protected)
{
    struct uffdio_writeprotect change = {range_of(uar),
                                         is_protected ? UFFDIO_WRITEPROTECT_MODE_WP : 0};

    uar->is_protected = command(UFFDIO_WRITEPROTECT, &change) && is_protected;
}

/* The record is written before the doorbell, so the work can begin ahead of the store. */
static void wake(uintptr_t address)
{
    vb_list_each (node, &vb_uars) {
        struct vb_uar *uar = vb_uar_in_list(node);

        if (address - (uintptr_t)uar->page >= vb_page_size())
            continue;
        set_protection(uar, false);
        uar->unread = uar->qps.end;
        uar->has_armings = true;
        uar->woken_at = vb_now();
    }
}

static void take_faults(struct vb_descriptor *unused)
{
    struct uffd_msg messages[8];
    long length =
        vb_fd_is_ours(faults.fd) ? syscall(SYS_read, faults.fd, messages, sizeof(messages)) : 0;

    for (long i = 0; i < length / (long)sizeof(*messages); i++)
        wake(messages[i].arg.pagefault.address);
}

static void open_faults(void)
{
    struct uffdio_api api = {UFFD_API, UFFD_FEATURE_PAGEFAULT_FLAG_WP};
    int saved_errno = errno;

    vb_on_fork(forget_faults);
    faults.fd = vb_fd_make(syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY));
    faults.ready = take_faults;
    if (!command(UFFDIO_API, &api) || vb_descriptor_register(&faults, false) != 0) {
        vb_fd_close(faults.fd);
        faults.fd = -1;
    }
    errno = saved_errno;
}

void vb_doorbells_add(struct vb_uar *uar)
{
    if (!vb_uars.first->next)
        open_faults();
    uar->is_watched =
        command(UFFDIO_REGISTER, &(struct uffdio_register){range_of(uar), UFFDIO_REGISTER_MODE_WP});
    if (!uar->is_watched)
        vb_verbose("doorbells are polled for, since userfaultfd cannot write-protect their page");
}

void vb_doorbells_remove(struct vb_uar *uar)
{
    struct uffdio_range range = range_of(uar);

    if (uar->is_watched) {
        set_protection(uar, false);
        command(UFFDIO_UNREGISTER, &range);
    }
    if (vb_list_is_empty(&vb_uars) && faults.fd >= 0) {
        vb_descriptor_close(&faults);
        faults.fd = -1;
    }
}

uint64_t vb_doorbell_clear(struct vb_uar *uar, size_t offset)
{
    /* The store got in just ahead of the protection. Ours would wait for the lock that we hold. */
    if (vb_unlikely(uar->is_protected)) {
        set_protection(uar, false);
        vb_progress_wake();
    }
    uar->woken_at = 0;
    return atomic_exchange((_Atomic uint64_t *)(uar->page + offset), 0);
}

bool vb_doorbells_listen(void)
{
    bool hears_all = true;

    vb_list_each (node, &vb_uars) {
        struct vb_uar *uar = vb_uar_in_list(node);

        if (uar->is_watched && !uar->is_protected && vb_now() - uar->woken_at >= GRACE)
            set_protection(uar, true);
        hears_all &= uar->is_protected;
    }
    return hears_all;
}
