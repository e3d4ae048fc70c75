#include "cli/audience.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "adapter/census.h"
#include "base/clock.h"
#include "base/system.h"

#define MAPPED_SIZE (VB_AT_FAULTS - VB_AT_PRESENCE + sizeof(struct vb_fault_page))
#define FIRST_NAP (20 * VB_MICROSECOND)
#define LONGEST_NAP VB_MILLISECOND
#define STAT_SIZE 128
#define PATIENCE (5 * VB_SECOND)

struct search {
    const struct vb_choice *choice;
    uint64_t generation; /* of the cluster's board that is awaited, or 0 to write to theirs */
    uid_t user;
    struct vb_audience *audience;
    bool is_run[VB_CHOSEN_PIDS_MAX]; /* for each of the pids */
};

/* Gives what follows a process's name in a stat file of /proc: its state, then its parent. */
static const char *read_stat(pid_t pid, const char *file, char text[STAT_SIZE])
{
    vb_resident_text(pid, file, text, STAT_SIZE);

    const char *end_of_name = strrchr(text, ')');

    return end_of_name && strlen(end_of_name) > 3 ? end_of_name + 2 : NULL;
}

/* A `verbatim run` that stays as its program's parent is what the user's $! names. */
static bool is_a_run(pid_t pid)
{
    return vb_process_is_program(pid, "verbatim");
}

static bool stands_for(pid_t named, bool is_run, pid_t pid)
{
    char text[STAT_SIZE];

    for (const char *fields;
         is_run && pid > 1 && pid != named && (fields = read_stat(pid, "stat", text));)
        pid = (pid_t)strtol(fields + 1, NULL, 10);
    return pid == named;
}

static bool is_named(const struct search *search, pid_t pid)
{
    for (unsigned i = 0; i < search->choice->pid_count; i++) {
        if (stands_for(search->choice->pids[i], search->is_run[i], pid))
            return true;
    }
    return false;
}

static bool is_own(const struct search *search, pid_t pid)
{
    char path[32];
    struct stat status;

    snprintf(path, sizeof(path), "/proc/%d", pid);
    return stat(path, &status) == 0 && status.st_uid == search->user;
}

/* It spares a search of the whole machine. A daemon that has given up root cannot sign the board.
 */
static bool may_be_in_cluster(const struct search *search, pid_t pid)
{
    const struct vb_cluster_board *cluster = vb_cluster_board(false);

    if (search->generation &&
        cluster->receipts[pid % VB_RECEIPTS] == vb_receipt(pid, search->generation))
        return false;
    return (cluster->members[pid % VB_PIDS / 64] >> pid % 64 & 1) ||
           (search->user == 0 && !is_own(search, pid));
}

/* Root may read everyone's processes, but outside a cluster it must name another user's. */
static bool may_be_chosen(pid_t pid, void *context)
{
    const struct vb_choice *choice = ((const struct search *)context)->choice;

    if (choice->pid_count ? !is_named(context, pid)
        : vb_cluster()    ? !may_be_in_cluster(context, pid)
                          : !is_own(context, pid))
        return false;
    return !choice->program || vb_process_is_program(pid, choice->program);
}

/* A lock of flock(2) lasts as long as a mapping of its file does. */
static char *map_arena(const struct vb_resident *resident, bool writes)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/self/fd/%d", resident->arena);

    int fd = open(path, (writes ? O_RDWR : O_RDONLY) | O_CLOEXEC);
    char *mapped = fd < 0 || (writes && flock(fd, LOCK_EX) != 0)
                       ? MAP_FAILED
                       : mmap(NULL, MAPPED_SIZE, PROT_READ | (writes ? PROT_WRITE : 0), MAP_SHARED,
                              fd, VB_AT_PRESENCE);
    int error = errno;

    if (fd >= 0)
        close(fd);
    errno = error;
    return mapped == MAP_FAILED ? NULL : mapped;
}

static bool belongs(const struct vb_resident *resident, const struct vb_choice *choice)
{
    uint32_t version;
    uint64_t size;

    if (!choice->pid_count && vb_cluster() && resident->presence.cluster != vb_cluster()->id)
        return false;
    return vb_arena_is_sealed(resident->arena, &size) && size >= VB_TABLES_SIZE &&
           vb_read_at(resident->arena, &version, sizeof(version), VB_AT_FAULTS) &&
           version == VB_BOARD_VERSION;
}

/* The census goes by pid, so commands take their locks in one order. */
static int admit(const struct vb_resident *resident, void *context)
{
    const struct search *search = context;
    struct vb_audience *audience = search->audience;

    if (!belongs(resident, search->choice))
        return 0;

    struct vb_listener *grown =
        reallocarray(audience->listeners, audience->count + 1, sizeof(*grown));
    char *mapped = grown ? map_arena(resident, !search->generation) : NULL;

    audience->listeners = grown ?: audience->listeners;
    if (!mapped)
        return errno;
    grown[audience->count++] = (struct vb_listener){
        resident->pid,
        (const struct vb_presence *)mapped,
        (struct vb_fault_page *)(mapped + (VB_AT_FAULTS - VB_AT_PRESENCE)),
        .awaited[VB_CLUSTERS_BOARD] = search->generation,
    };
    return 0;
}

static bool has_found(const struct vb_audience *audience, pid_t named, bool is_run)
{
    for (size_t i = 0; i < audience->count; i++) {
        if (stands_for(named, is_run, audience->listeners[i].pid))
            return true;
    }
    return false;
}

static void explain_absence(pid_t pid, const char *program)
{
    char path[32];
    char quoted[80];

    snprintf(path, sizeof(path), "/proc/%d/fd/0", pid);
    if (kill(pid, 0) != 0 && errno == ESRCH)
        vb_print("there is no process %d", pid);
    else if (readlink(path, quoted, sizeof(quoted)) < 0 && errno != ENOENT)
        vb_print("process %d is another user's, or hides its descriptors in /proc", pid);
    else if (program && !vb_process_is_program(pid, program))
        vb_print("process %d is not %s", pid, vb_quote(program, quoted, sizeof(quoted)));
    else
        vb_print("process %d is not using the device: verbatim ps lists those that are", pid);
}

static enum vb_status find(const struct vb_choice *choice, uint64_t generation,
                           struct vb_audience *audience)
{
    struct search search = {choice, generation, geteuid(), audience};

    *audience = (struct vb_audience){0};
    for (unsigned i = 0; i < choice->pid_count; i++)
        search.is_run[i] = is_a_run(choice->pids[i]);

    int error = vb_census_of_some(may_be_chosen, admit, &search);

    if (error) {
        vb_print("the processes in /proc cannot be reached: %s", strerror(error));
        return VB_STATUS_FAILED;
    }
    for (unsigned i = 0; i < choice->pid_count; i++) {
        if (!has_found(audience, choice->pids[i], search.is_run[i])) {
            explain_absence(choice->pids[i], choice->program);
            return VB_STATUS_USAGE;
        }
    }
    return VB_STATUS_OK;
}

enum vb_status vb_audience_find(const struct vb_choice *choice, struct vb_audience *audience)
{
    return find(choice, 0, audience);
}

enum vb_status vb_audience_find_behind(uint64_t generation, struct vb_audience *audience)
{
    return find(&(struct vb_choice){0}, generation, audience);
}

void vb_audience_free(struct vb_audience *audience)
{
    for (size_t i = 0; i < audience->count; i++)
        munmap((void *)audience->listeners[i].presence, MAPPED_SIZE);
    free(audience->listeners);
    *audience = (struct vb_audience){0};
}

/*
 * The program may have put a file of its own under the bell's number, so the file is known by its
 * inode before it is opened. Some kernels only wake readers when a pipe stops being empty.
 */
static void ring(const char *path, const uint64_t *inode)
{
    int handle = open(path, O_PATH | O_CLOEXEC);
    struct stat status;
    char bytes[64];
    int fd = -1;

    if (handle < 0)
        return;
    snprintf(bytes, sizeof(bytes), "/proc/self/fd/%d", handle);
    if (fstat(handle, &status) == 0 && S_ISFIFO(status.st_mode) &&
        (!inode || status.st_ino == *inode))
        fd = open(bytes, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    close(handle);
    if (fd < 0)
        return;
    while (read(fd, bytes, sizeof(bytes)) > 0)
        continue;
    if (write(fd, "", 1) != 1)
        vb_print("%s could not be written: %m", path);
    close(fd);
}

void vb_listener_order(struct vb_listener *listener, const struct vb_orders *orders)
{
    char path[64];

    listener->awaited[VB_OWN_BOARD] = vb_board_write(&listener->page->board, orders);

    int bell = listener->page->bell;

    snprintf(path, sizeof(path), "/proc/%d/fd/%d", listener->pid, bell);
    if (bell)
        ring(path, &listener->page->bell_inode);
}

void vb_cluster_ring(void)
{
    ring(vb_cluster_path(0, VB_BELL_FILE), NULL);
}

/* One with no bell looks at its boards before it does anything else. */
static bool is_behind(const struct vb_listener *listener)
{
    const struct vb_fault_page *page = listener->page;

    if (!page->version || !page->bell || !vb_is_alive(listener->presence))
        return false;
    return page->obeyed[VB_OWN_BOARD] < listener->awaited[VB_OWN_BOARD] ||
           page->obeyed[VB_CLUSTERS_BOARD] < listener->awaited[VB_CLUSTERS_BOARD];
}

/* As ps(1) shows it, or 0 if the process is gone. */
static char state_of(const struct vb_listener *listener)
{
    char file[48];
    char text[STAT_SIZE];

    snprintf(file, sizeof(file), "task/%u/stat", listener->presence->life & FUTEX_TID_MASK);

    const char *fields =
        read_stat(listener->pid, file, text) ?: read_stat(listener->pid, "stat", text);

    return fields ? *fields : '\0';
}

static bool await(const struct vb_listener *listener, uint64_t deadline)
{
    for (uint64_t nap = FIRST_NAP; is_behind(listener); nap = VB_MIN(nap + nap / 4, LONGEST_NAP)) {
        char state = state_of(listener);

        if (!state)
            return true;
        if (state == 'T' || state == 't') {
            vb_print("process %d is stopped, and will follow when it continues", listener->pid);
            return true;
        }
        if (vb_now() >= deadline) {
            vb_print("process %d has not answered for %u seconds, and will follow when it can",
                     listener->pid, (unsigned)(PATIENCE / VB_SECOND));
            return false;
        }
        vb_sleep(nap);
    }
    return true;
}

enum vb_status vb_audience_await(const struct vb_audience *audience)
{
    uint64_t deadline = vb_now() + PATIENCE;
    bool have_all_answered = true;

    for (size_t i = 0; i < audience->count; i++)
        have_all_answered &= await(&audience->listeners[i], deadline);
    return have_all_answered ? VB_STATUS_OK : VB_STATUS_FAILED;
}
