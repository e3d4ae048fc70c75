#include "memory/pages/threads.h"

#include <errno.h>
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "base/clock.h"
#include "memory/pages.h"
#include "memory/pages/sys.h"
#include "memory/sleepers.h"

/* More than glibc's thread block, where the kernel writes whenever it preempts the thread. */
#define THREAD_BLOCK_SIZE 2560
/* The most that any other argument of a call at a safepoint points to. */
#define SHORT_BUFFER sizeof(fd_set)

struct inquiry {
    const struct vb_mapping *mapping;
    uintptr_t start;
    uintptr_t end;
    struct vb_survey survey;
};

struct call {
    long number;
    uintptr_t arguments[6];
    uintptr_t stack_pointer;
};

/* Calls that sleep with a long buffer, and which arguments give it. Vectors are not followed. */
static const struct buffer_call {
    long number;
    unsigned address;
    unsigned count;
    size_t unit;
} buffer_calls[] = {
    {SYS_read, 1, 2, 1},
    {SYS_pread64, 1, 2, 1},
    {SYS_recvfrom, 1, 2, 1},
    {SYS_write, 1, 2, 1},
    {SYS_pwrite64, 1, 2, 1},
    {SYS_sendto, 1, 2, 1},
    {SYS_epoll_pwait, 1, 2, sizeof(struct epoll_event)},
    {SYS_ppoll, 0, 1, sizeof(struct pollfd)},
#ifdef SYS_poll
    {SYS_epoll_wait, 1, 2, sizeof(struct epoll_event)},
    {SYS_poll, 0, 1, sizeof(struct pollfd)},
#endif
};

static struct {
    _Atomic uint32_t count;
    _Atomic int ids[VB_MOST_HELPER_THREADS];
} helpers;

void vb_pages_enlist_helper(void)
{
    helpers.ids[helpers.count++] = (int)syscall(SYS_gettid);
}

void vb_pages_forget_helpers(void)
{
    memset(&helpers, 0, sizeof(helpers));
}

uint32_t vb_helper_count(void)
{
    return helpers.count;
}

static bool is_helper(int thread)
{
    for (uint32_t i = 0; i < helpers.count; i++) {
        if (helpers.ids[i] == thread)
            return true;
    }
    return false;
}

static bool overlaps(const struct inquiry *inquiry, uintptr_t address, size_t length)
{
    return address < inquiry->end &&
           (address >= inquiry->start || length > inquiry->start - address);
}

/* A stack may reach down to the start of its mapping. What lies above it may be a neighbour. */
static void note_stack(struct inquiry *inquiry, uintptr_t address)
{
    inquiry->survey.stack |= address >= inquiry->start && address < inquiry->mapping->end;
}

/* glibc keeps the list of robust futexes in the thread block. 0 if it is not known. */
static uintptr_t thread_block(int thread)
{
    uintptr_t head = 0;
    size_t size;

    return syscall(SYS_get_robust_list, thread, &head, &size) == 0 ? head : 0;
}

/* Unlike the others, the main thread has its block and its errno away from its stack. */
static void note_main_block(struct inquiry *inquiry, uintptr_t block)
{
    uintptr_t self = (uintptr_t)pthread_self();
    uintptr_t low = VB_MIN(self, (uintptr_t)&errno);
    uintptr_t high = VB_MAX(self + THREAD_BLOCK_SIZE, (uintptr_t)(&errno + 1));
    uintptr_t shift = block - thread_block(0);

    inquiry->survey.stack |= overlaps(inquiry, low + shift, high - low);
}

static void note_block(struct inquiry *inquiry, int thread)
{
    if (thread == getpid())
        note_main_block(inquiry, thread_block(thread));
    else
        note_stack(inquiry, thread_block(thread));
}

static const char *read_about(int thread, const char *file, struct vb_lines *lines)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/self/task/%d/%s", thread, file);

    const char *line = vb_lines_open(lines, path) == 0 ? vb_lines_next(lines) : NULL;

    vb_lines_close(lines);
    return line;
}

/* The letter that ps(1) shows. */
static char state_of(int thread)
{
    struct vb_lines lines;
    const char *line = read_about(thread, "stat", &lines);
    const char *name_end = line ? strrchr(line, ')') : NULL;

    if (!name_end || !name_end[1])
        return 'R';
    return name_end[2];
}

/* False if the thread is in no call, or the process may not look, as after setuid(2). */
static bool call_of(int thread, struct call *call, bool *running)
{
    struct vb_lines lines;
    const char *line = read_about(thread, "syscall", &lines);
    char *rest;

    *running = line && vb_after_label(line, "running");
    if (!line || *running || (call->number = strtol(line, &rest, 10)) < 0)
        return false;
    for (size_t i = 0; i < VB_COUNT(call->arguments); i++)
        call->arguments[i] = strtoull(rest, &rest, 16);
    call->stack_pointer = strtoull(rest, NULL, 16);
    return true;
}

static bool has_buffer_in_range(const struct inquiry *inquiry, const struct call *call)
{
    for (size_t i = 0; i < VB_COUNT(buffer_calls); i++) {
        const struct buffer_call *known = &buffer_calls[i];

        if (known->number == call->number)
            return overlaps(inquiry, call->arguments[known->address],
                            call->arguments[known->count] * known->unit);
    }
    for (size_t i = 0; i < VB_COUNT(call->arguments); i++) {
        if (overlaps(inquiry, call->arguments[i], SHORT_BUFFER))
            return true;
    }
    return false;
}

/* Such a futex is known by its page, so a waiter would miss every wake-up after a move. */
static bool waits_on_shared_futex(const struct inquiry *inquiry, const struct call *call)
{
    return call->number == SYS_futex && !(call->arguments[1] & FUTEX_PRIVATE_FLAG) &&
           overlaps(inquiry, call->arguments[0], sizeof(uint32_t));
}

/* pthread_join() waits on a shared futex, for as long as it holds the id of one of our threads. */
static bool is_join(const struct call *call)
{
    return (int)call->arguments[2] > 0 &&
           syscall(SYS_tgkill, getpid(), (int)call->arguments[2], 0) == 0;
}

/* Whether only a signal, or another of our threads, can end a call. */
static bool is_dormant(const struct call *call)
{
    int command = (int)call->arguments[1] & FUTEX_CMD_MASK;

    if (call->number == SYS_futex)
        return (command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET) && !call->arguments[3] &&
               ((call->arguments[1] & FUTEX_PRIVATE_FLAG) || is_join(call));
    return call->number == SYS_rt_sigsuspend;
}

static uint64_t time_used_by(int thread)
{
    /* The kernel's name for the thread's clock, as pthread_getcpuclockid() makes it. */
    clockid_t clock = (clockid_t)(~(unsigned)thread << 3 | 6);
    struct timespec used = {0};

    syscall(SYS_clock_gettime, clock, &used);
    return (uint64_t)used.tv_sec * VB_SECOND + (uint64_t)used.tv_nsec;
}

static void note_activity(struct inquiry *inquiry, int thread)
{
    struct vb_survey *survey = &inquiry->survey;
    uint32_t mark = vb_load_acquire(vb_sleep_mark_of((uint32_t)thread));
    bool is_marked = (mark & ~VB_SLEEP_HAS_BUFFER) == (uint32_t)thread;
    char state = state_of(thread);
    bool running = state == 'R';
    struct call call;

    if (state == 'Z') /* a main thread that has exited */
        return;
    if (!running && call_of(thread, &call, &running)) {
        bool has_buffer = has_buffer_in_range(inquiry, &call);

        note_stack(inquiry, call.stack_pointer);
        survey->restless |= has_buffer || !(is_marked || is_dormant(&call));
        survey->tied |= waits_on_shared_futex(inquiry, &call) || (has_buffer && state == 'D');
    } else {
        survey->restless |= !is_marked || (mark & VB_SLEEP_HAS_BUFFER);
    }
    survey->restless |= running || state != 'S';
    if (!is_marked)
        survey->time_used += time_used_by(thread);
}

struct vb_survey vb_threads_survey(const struct vb_mapping *mapping, uintptr_t start, uintptr_t end,
                                   uint64_t count, int ignored)
{
    struct inquiry inquiry = {mapping, start, end};
    int self = (int)syscall(SYS_gettid);
    struct vb_numbers threads;

    note_stack(&inquiry, (uintptr_t)__builtin_frame_address(0));
    note_block(&inquiry, self);
    if (count <= 1)
        return inquiry.survey;
    if (vb_numbers_open(&threads, "/proc/self/task") != 0)
        return (struct vb_survey){.tied = true};
    for (int thread; (thread = vb_numbers_next(&threads)) >= 0; count--) {
        note_block(&inquiry, thread);
        if (thread != self && thread != ignored && !is_helper(thread))
            note_activity(&inquiry, thread);
    }
    vb_numbers_close(&threads);
    inquiry.survey.restless |= count != 0; /* threads are coming or going */
    return inquiry.survey;
}
