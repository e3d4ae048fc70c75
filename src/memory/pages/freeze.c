#include "memory/pages/freeze.h"

#include <errno.h>
#include <linux/userfaultfd.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "base/clock.h"
#include "base/fd.h"
#include "memory/pages/ledger.h"
#include "memory/pages/lock.h"
#include "memory/pages/sys.h"
#include "memory/pages/threads.h"
#include "memory/sleepers.h"

/* Threads that have just been started, or woken, get this long to fall asleep. */
#define PATIENCE (50 * VB_MILLISECOND)
#define PATIENCE_STEP (200 * VB_MICROSECOND)
/* After a wait in vain there is none for this long, so that a busy program loses little. */
#define IMPATIENCE (2 * VB_SECOND)
/* A stopped peer is waited for only one part of the time in this many. */
#define REST_PER_FAILED_HOLD 10
/* How many threads are worth a look: for any move, and for each MiB of it. */
#define FREE_THREADS 32
#define THREADS_PER_MIB 64
/* Each step looks again, while the device is held. */
#define MOST_WORTH (32 * VB_MIB)

static const char restless_threads[] =
    "another thread is running or could wake, and only a "
    "privileged userfaultfd can hold it off (see --share always)";

static _Atomic(const struct vb_move_guard *) guard;

/* Every variable of this file but `guard` is under the lock of the pages. */
static uint64_t impatient_until;
static uint64_t guard_rests_until;
static uint64_t others_aio;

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
    int fd = vb_fd_lift((int)syscall(SYS_userfaultfd, O_CLOEXEC | flags));

    vb_fd_tag(fd);
    if (fd < 0 || syscall(SYS_ioctl, fd, UFFDIO_API, &api) == 0)
        return fd;
    vb_sys_close(fd);
    return -1;
}

void vb_freeze_close_descriptor(void)
{
    vb_fd_close(faults.fd);
    faults.fd = -1;
}

/*
 * The unprivileged kind fails a system call that touches a caught page, instead of delaying it, so
 * it is only a net under the safepoints. A thread that is alone uses it too if it can, because that
 * reveals a userfaultfd of the program's.
 */
static void open_best_faults(void)
{
    if (!vb_fd_is_ours(faults.fd))
        faults = (struct faults){open_faults(0), true};
    if (faults.fd < 0)
        faults = (struct faults){open_faults(UFFD_USER_MODE_ONLY), false};
}

static const char *find_flaw(const struct vb_freeze *freeze, const struct vb_survey *survey)
{
    if (survey->stack)
        return "its pages are part of a stack";
    if (freeze->alone || freeze->is_left_alone)
        return NULL;
    if (freeze->faults < 0)
        return "the program has other threads, and userfaultfd, which holds them off, is blocked "
               "(see --share always)";
    return survey->restless && !faults.privileged ? restless_threads : NULL;
}

struct status {
    uint64_t threads;
    uint64_t pinned;
    uint64_t caught_signals;
};

static struct status read_status(void)
{
    struct status status = {0};
    struct vb_lines lines;
    const char *value;

    if (vb_lines_open(&lines, VB_PROC "status") != 0)
        return status;
    for (const char *line; (line = vb_lines_next(&lines));) {
        if ((value = vb_after_label(line, "VmPin:")))
            status.pinned = strtoull(value, NULL, 10);
        else if ((value = vb_after_label(line, "Threads:")))
            status.threads = strtoull(value, NULL, 10);
        else if ((value = vb_after_label(line, "SigCgt:")))
            status.caught_signals = strtoull(value, NULL, 16);
    }
    vb_lines_close(&lines);
    return status;
}

uint64_t vb_thread_count(void)
{
    return read_status().threads;
}

static const char *judge_status(const struct status *status, size_t worth)
{
    if (vb_pins_gpu_runtime())
        return "a GPU runtime is loaded, and may have pinned them";
    if (!status->threads)
        return "/proc does not say which threads there are";
    if (status->pinned)
        return "the process has pinned pages (VmPin)";
    if (status->threads > FREE_THREADS + THREADS_PER_MIB * worth / VB_MIB)
        return "to look at so many threads would cost more than the pages do";
    return NULL;
}

static const char *examine(struct vb_freeze *freeze, const struct vb_mapping *mapping,
                           const struct vb_mapping *part, const struct status *status)
{
    int service_thread = freeze->guard ? freeze->guard->service_thread() : 0;
    uint64_t threads = vb_thread_count();

    freeze->alone = threads == 1 + (service_thread != 0) + vb_helper_count();

    struct vb_survey survey =
        vb_threads_survey(mapping, part->start, part->end, threads, service_thread);

    /* One look is no snapshot: a thread may wake another that it has passed, and fall asleep. */
    if (!freeze->alone && !survey.restless &&
        (vb_sleepers_hold_handlers(status->caught_signals) || survey.time_used)) {
        uint64_t time_used = survey.time_used;

        survey = vb_threads_survey(mapping, part->start, part->end, threads, service_thread);
        survey.restless |= survey.time_used != time_used;
    }
    if (survey.tied)
        return "another thread is in a system call on its pages";
    open_best_faults();
    freeze->faults = faults.fd;
    freeze->threads_run = !freeze->alone && survey.restless;
    freeze->flaw = find_flaw(freeze, &survey);
    return freeze->threads_run ? NULL : vb_pins_of_io(&freeze->io, false);
}

const char *vb_freeze_recheck(struct vb_freeze *freeze)
{
    return freeze->threads_run ? vb_pins_of_io(&freeze->io, true) : NULL;
}

static bool hold(const struct vb_move_guard *writers)
{
    uint64_t began = vb_now();

    if (began < guard_rests_until)
        return false;
    if (writers->hold(vb_pages_are_urgent))
        return true;
    guard_rests_until = began + REST_PER_FAILED_HOLD * VB_MIN(vb_now() - began, PATIENCE);
    return false;
}

static const char *try_to_begin(struct vb_freeze *freeze, const struct vb_mapping *mapping,
                                const struct vb_mapping *part, size_t worth)
{
    struct status status = read_status();
    const char *obstacle = judge_status(&status, worth);

    *freeze = (struct vb_freeze){
        .is_left_alone = freeze->is_left_alone,
        .faults = -1,
        .io = {worth, vb_ledger_mappings(), others_aio},
        .guard = vb_load_acquire(&guard),
    };
    if (obstacle)
        return obstacle;
    if (freeze->guard && !hold(freeze->guard))
        return "a peer has stopped in the middle of a copy, or the device is held up";
    freeze->signal_mask = vb_swap_signal_mask(UINT64_MAX);
    vb_sleepers_hold();
    obstacle = examine(freeze, mapping, part, &status);
    if (obstacle)
        vb_freeze_end(freeze);
    return obstacle;
}

const char *vb_freeze_begin(struct vb_freeze *freeze, const struct vb_mapping *mapping,
                            const struct vb_mapping *part, size_t worth)
{
    const struct timespec step = vb_timespec(PATIENCE_STEP);
    uint64_t began = vb_now();

    for (;;) {
        const char *obstacle = try_to_begin(freeze, mapping, part, VB_MIN(worth, MOST_WORTH));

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
    others_aio = freeze->io.others_aio;
    vb_sleepers_release();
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
    uint64_t minor = part->backing == VB_BACKING_ARENA ? UFFDIO_REGISTER_MODE_MINOR : 0;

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
