#include "memory/pages/freeze.h"

#include <errno.h>
#include <linux/userfaultfd.h>
#include <signal.h>
#include <sys/ioctl.h>

#include "base/clock.h"
#include "memory/pages/pins.h"
#include "memory/pages/sys.h"
#include "memory/pages/threads.h"

/* Threads that have just been started, or woken, get this long to fall asleep. */
#define PATIENCE (50 * VB_MILLISECOND)
#define PATIENCE_STEP (200 * VB_MICROSECOND)
/* After a wait in vain there is none for this long, so that a busy program loses little. */
#define IMPATIENCE (2 * VB_SECOND)
/* Likewise a stopped peer is waited for only one part of the time in this many. */
#define REST_PER_FAILED_HOLD 10

static const char restless_threads[] =
    "another thread is running, and only a privileged userfaultfd can hold it off";

static _Atomic(const struct vb_move_guard *) guard;

/* The rest is under the lock of the pages. */
static uint64_t impatient_until;
static uint64_t guard_rests_until;

/* It is kept between moves, because closing one takes a walk over every mapping. */
static struct faults {
    int fd;
    bool privileged;
} faults = {.fd = -1};

void vb_pages_set_guard(const struct vb_move_guard *new_guard)
{
    vb_store_release(&guard, new_guard);
}

uint64_t vb_swap_signal_mask(uint64_t mask)
{
    uint64_t old = 0;

    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, &old, sizeof(mask));
    return old;
}

static int open_faults(int flags)
{
    struct uffdio_api api = {.api = UFFD_API};
    int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | flags);

    if (fd < 0 || syscall(SYS_ioctl, fd, UFFDIO_API, &api) == 0)
        return fd;
    vb_sys_close(fd);
    return -1;
}

void vb_freeze_close_descriptor(void)
{
    vb_sys_close(faults.fd);
    faults.fd = -1;
}

/*
 * The unprivileged kind fails a system call that touches a caught page, instead of delaying it. A
 * thread that is alone uses it too if it can, because that reveals a userfaultfd of the program's.
 */
static const char *choose_faults(struct vb_freeze *freeze, const struct vb_survey *survey)
{
    if (survey->stack)
        return "its pages are part of a stack";
    if (faults.fd < 0)
        faults = (struct faults){open_faults(0), true};
    if (faults.fd < 0)
        faults = (struct faults){open_faults(UFFD_USER_MODE_ONLY), false};
    freeze->faults = faults.fd;
    if (freeze->alone)
        return NULL;
    if (freeze->faults < 0)
        return "the program has other threads, and userfaultfd, which holds them off, is blocked";
    return survey->restless && !faults.privileged ? restless_threads : NULL;
}

static const char *examine(struct vb_freeze *freeze, const struct vb_mapping *mapping,
                           uintptr_t start, uintptr_t end)
{
    int service_thread = freeze->guard ? freeze->guard->service_thread() : 0;
    uint64_t harmless = 1 + (service_thread != 0) + vb_helper_count();
    uint64_t threads;

    if (vb_proc_number(VB_PROC "status", "Threads:", &threads) != 0)
        return "/proc does not say which threads there are";

    struct vb_survey survey = vb_threads_survey(mapping, start, end, threads, service_thread);

    if (survey.tied)
        return "another thread is in a system call on its pages";
    freeze->alone = threads == harmless;
    freeze->flaw = choose_faults(freeze, &survey);
    return NULL;
}

static bool hold(const struct vb_move_guard *writers)
{
    uint64_t began = vb_now();

    if (began < guard_rests_until)
        return false;
    if (writers->hold())
        return true;
    guard_rests_until = began + REST_PER_FAILED_HOLD * (vb_now() - began);
    return false;
}

static const char *try_to_begin(struct vb_freeze *freeze, const struct vb_mapping *mapping,
                                uintptr_t start, uintptr_t end)
{
    const char *obstacle = vb_pins_suspect();

    *freeze = (struct vb_freeze){.faults = -1, .guard = vb_load_acquire(&guard)};
    if (obstacle)
        return obstacle;
    if (freeze->guard && !hold(freeze->guard))
        return "a peer has stopped in the middle of a copy";
    freeze->signal_mask = vb_swap_signal_mask(UINT64_MAX);
    obstacle = examine(freeze, mapping, start, end);
    if (obstacle)
        vb_freeze_end(freeze);
    return obstacle;
}

const char *vb_freeze_begin(struct vb_freeze *freeze, const struct vb_mapping *mapping,
                            uintptr_t start, uintptr_t end)
{
    const struct timespec step = vb_timespec(PATIENCE_STEP);
    uint64_t began = vb_now();

    for (;;) {
        const char *obstacle = try_to_begin(freeze, mapping, start, end);

        if (obstacle || freeze->flaw != restless_threads || began < impatient_until)
            return obstacle;
        if (vb_now() - began > PATIENCE) {
            impatient_until = began + IMPATIENCE;
            return NULL;
        }
        vb_freeze_end(freeze);
        syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &step, NULL);
    }
}

void vb_freeze_end(struct vb_freeze *freeze)
{
    if (freeze->tangled)
        vb_freeze_close_descriptor();
    if (freeze->guard)
        freeze->guard->release();
    vb_swap_signal_mask(freeze->signal_mask);
}

static int control(const struct vb_freeze *freeze, unsigned long request, void *argument)
{
    if (freeze->faults < 0 || syscall(SYS_ioctl, freeze->faults, request, argument) == 0)
        return 0;
    return freeze->alone && errno != EBUSY ? 0 : errno;
}

static int catch_faults(const struct vb_freeze *freeze, const struct vb_mapping *part,
                        uint64_t mode)
{
    struct uffdio_register request = {{part->start, vb_mapping_length(part)}, mode};

    return control(freeze, UFFDIO_REGISTER, &request);
}

int vb_freeze_catch_absent(const struct vb_freeze *freeze, const struct vb_mapping *part)
{
    /* The file under a private mapping may have a page where the mapping has none. */
    uint64_t minor = part->backing == VB_BACKING_FILE ? UFFDIO_REGISTER_MODE_MINOR : 0;

    return catch_faults(freeze, part, UFFDIO_REGISTER_MODE_MISSING | minor);
}

int vb_freeze_catch_holes(const struct vb_freeze *freeze, const struct vb_mapping *part)
{
    return catch_faults(freeze, part, UFFDIO_REGISTER_MODE_MISSING | UFFDIO_REGISTER_MODE_WP);
}

int vb_freeze_catch_writes(const struct vb_freeze *freeze, uintptr_t start, size_t length)
{
    struct uffdio_writeprotect request = {{start, length}, UFFDIO_WRITEPROTECT_MODE_WP};

    return control(freeze, UFFDIO_WRITEPROTECT, &request);
}

void vb_freeze_let_go(struct vb_freeze *freeze, const struct vb_mapping *part)
{
    struct uffdio_range range = {part->start, vb_mapping_length(part)};

    if (freeze->faults < 0)
        return;
    freeze->tangled |= syscall(SYS_ioctl, freeze->faults, UFFDIO_UNREGISTER, &range) != 0;
    syscall(SYS_ioctl, freeze->faults, UFFDIO_WAKE, &range);
}
