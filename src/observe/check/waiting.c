#include "observe/check/waiting.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "base/fd.h"
#include "base/system.h"
#include "memory/pages/proc.h"

/* As in the kernel. */
#define DEEPEST_EPOLL 5

struct call {
    bool is_running;
    long number; /* -1 if it is in none */
    uint64_t arguments[2];
};

static struct call call_of(pid_t thread)
{
    struct call call = {.number = -1};
    struct vb_lines lines;
    char path[64];

    snprintf(path, sizeof(path), "/proc/self/task/%d/syscall", thread);

    char *text = vb_lines_open(&lines, path) == 0 ? vb_lines_next(&lines) : NULL;

    call.is_running = text && vb_after_label(text, "running");
    if (text && !call.is_running) {
        call.number = strtol(text, &text, 10);
        for (size_t i = 0; i < VB_COUNT(call.arguments); i++)
            call.arguments[i] = strtoull(text, &text, 16);
    }
    vb_lines_close(&lines);
    return call;
}

/* Whether a descriptor is the wanted one, or an epoll instance that watches it. */
/* NOLINTNEXTLINE(misc-no-recursion): the depth is bounded. */
static bool leads_to(int fd, int wanted, unsigned depth)
{
    struct vb_lines lines;
    char path[64];
    bool found = fd == wanted;

    if (found || fd < 0 || depth == DEEPEST_EPOLL)
        return found;
    snprintf(path, sizeof(path), VB_PROC "fdinfo/%d", fd);

    bool is_open = vb_lines_open(&lines, path) == 0;

    for (const char *line; is_open && !found && (line = vb_lines_next(&lines));) {
        const char *member = vb_after_label(line, "tfd:");
        const char *events = member ? strstr(member, "events:") : NULL;

        found = events && (strtoul(events + strlen("events:"), NULL, 16) & EPOLLIN) &&
                leads_to((int)strtol(member, NULL, 10), wanted, depth + 1);
    }
    vb_lines_close(&lines);
    return found;
}

static bool poll_has(int memory, uint64_t address, uint64_t count, int wanted)
{
    struct pollfd item;

    for (uint64_t i = 0; i < count; i++) {
        if (!vb_read_at(memory, &item, sizeof(item), address + i * sizeof(item)))
            return false;
        if ((item.events & POLLIN) && leads_to(item.fd, wanted, 0))
            return true;
    }
    return false;
}

static bool select_has(int memory, uint64_t address, int count, int wanted)
{
    const int bits = 8 * sizeof(unsigned long);
    unsigned long word = 0;

    for (int fd = 0; fd < count; fd++) {
        if (fd % bits == 0 && !vb_read_at(memory, &word, sizeof(word), address + (unsigned)fd / 8))
            return false;
        if ((word >> fd % bits & 1) && leads_to(fd, wanted, 0))
            return true;
    }
    return false;
}

/* The call may have ended, and its arguments be unmapped, so they are read through `memory`. */
static bool call_has(const struct call *call, int memory, int wanted)
{
    switch (call->number) {
    case SYS_read:
        return (int)call->arguments[0] == wanted;
#ifdef SYS_poll
    case SYS_poll:
#endif
    case SYS_ppoll:
        return poll_has(memory, call->arguments[0], (uint32_t)call->arguments[1], wanted);
#ifdef SYS_select
    case SYS_select:
#endif
    case SYS_pselect6:
        return select_has(memory, call->arguments[1], (int)call->arguments[0], wanted);
#ifdef SYS_epoll_wait
    case SYS_epoll_wait:
#endif
#ifdef SYS_epoll_pwait2
    case SYS_epoll_pwait2:
#endif
    case SYS_epoll_pwait:
        return leads_to((int)call->arguments[0], wanted, 0);
    default:
        return false;
    }
}

bool vb_thread_waits_for(pid_t thread, int fd)
{
    struct call call = call_of(thread);
    int memory = vb_fd_make(syscall(SYS_openat, AT_FDCWD, VB_PROC "mem", O_RDONLY | O_CLOEXEC));
    bool waits = call_has(&call, memory, fd);

    vb_fd_close(memory);
    return waits;
}

bool vb_any_waits_for(int fd)
{
    struct vb_numbers threads;
    bool is_open = vb_numbers_open(&threads, "/proc/self/task") == 0;
    bool found = false;

    for (int thread; is_open && !found && (thread = vb_numbers_next(&threads)) >= 0;)
        found = vb_thread_waits_for(thread, fd);
    vb_numbers_close(&threads);
    return found;
}

bool vb_thread_is_running(pid_t thread)
{
    return call_of(thread).is_running;
}
