/*
 * The pcap file, which any number of processes append to. Each holds a lock on the byte whose
 * offset is its pid. So the kernel knows who is writing, and forgets it when they die.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/fork.h"
#include "base/settings.h"
#include "base/system.h"
#include "base/users.h"
#include "observe/trace/trace.h"

#define NANOSECOND_PCAP 0xa1b23c4d
#define ETHERNET 1

struct record {
    uint32_t seconds;
    uint32_t nanoseconds;
    uint32_t captured;
    uint32_t length;
};

static const struct {
    uint32_t magic;
    uint16_t version[2];
    uint32_t unused[2];
    uint32_t longest;
    uint32_t link_type;
} file_header = {NANOSECOND_PCAP, {2, 4}, {0}, VB_LONGEST_PACKET, ETHERNET};

static struct {
    pthread_mutex_t mutex;
    bool is_open;
    bool has_failed;
    int fd;
    pid_t sharers[16]; /* that are known, since a peer's last frames may outlive it */
    size_t used;
} trace;

static uint8_t pending[128 * VB_KIB];

static void forget_trace(void)
{
    memset(&trace, 0, sizeof(trace));
}

static void close_trace(void)
{
    vb_trace_lock();
    if (trace.is_open)
        vb_fd_close(trace.fd);
    trace.is_open = false;
    vb_trace_unlock();
}

/* Byte 0 guards the header. A `length` of 0 reaches for ever. */
static short lock_bytes(int fd, int command, short type, off_t start, off_t length)
{
    struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length};

    while (syscall(SYS_fcntl, fd, command, &lock) != 0) {
        if (errno != EINTR)
            return F_UNLCK;
    }
    return lock.l_type;
}

static bool has_writers(int fd, off_t first_pid, off_t count)
{
    return lock_bytes(fd, F_OFD_GETLK, F_WRLCK, first_pid, count) != F_UNLCK;
}

static bool write_all(int fd, const void *bytes, size_t length)
{
    long written = syscall(SYS_write, fd, bytes, length);

    errno = written < 0 ? errno : ENOSPC;
    return written == (long)length;
}

/* A slip of the hand must not cost the user a file. */
static bool ready_file(int fd, bool starts_anew, char *why)
{
    struct stat status;
    uint32_t magic = 0;

    if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode))
        return vb_because(why, "it is not an ordinary file");
    if (status.st_size && (!vb_read_at(fd, &magic, sizeof(magic), 0) || magic != NANOSECOND_PCAP))
        return vb_because(why, "it exists, and is not a trace");
    if (status.st_size && (!starts_anew || has_writers(fd, 1, 0)))
        return true;
    return (ftruncate(fd, 0) == 0 && write_all(fd, &file_header, sizeof(file_header))) ||
           vb_because(why, "%m");
}

/* Gives -1 and a clause on failure. A trace has all that was sent, so it is for its owner alone. */
static int open_file(const char *path, bool starts_anew, char why[VB_SENTENCE_MAX])
{
    char quoted[VB_SENTENCE_MAX / 2];
    char reason[VB_SENTENCE_MAX];
    int fd = vb_fd_make(
        syscall(SYS_openat, AT_FDCWD, path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600));

    if (fd >= 0)
        lock_bytes(fd, F_OFD_SETLKW, F_WRLCK, 0, 1);
    if (fd >= 0 ? ready_file(fd, starts_anew, reason) : vb_because(reason, "%m")) {
        lock_bytes(fd, F_OFD_SETLK, F_RDLCK, getpid(), 1);
        lock_bytes(fd, F_OFD_SETLK, F_UNLCK, 0, 1);
        return fd;
    }
    if (fd >= 0)
        vb_fd_close(fd);
    vb_because(why, "the trace cannot be written to %s: %s", vb_quote(path, quoted, sizeof(quoted)),
               reason);
    return -1;
}

bool vb_trace_begin(const char *path, char why[VB_SENTENCE_MAX])
{
    int fd = open_file(path, true, why);

    if (fd >= 0)
        vb_fd_close(fd);
    return fd >= 0;
}

int vb_trace_open(void)
{
    char why[VB_SENTENCE_MAX];

    vb_on_fork(forget_trace);
    vb_on_stop(VB_STOP_MEMORY, close_trace);
    vb_trace_lock();
    if (!trace.is_open)
        trace.fd = open_file(vb_settings()->trace_file, false, why);

    bool is_open = trace.is_open = trace.fd >= 0;

    vb_trace_unlock();
    if (!is_open)
        vb_print("%s", why);
    return is_open ? 0 : EIO;
}

static void flush(void)
{
    int saved_errno = errno;

    if (trace.used && !trace.has_failed && !write_all(trace.fd, pending, trace.used)) {
        vb_print("the trace has stopped: %m");
        trace.has_failed = true;
    }
    trace.used = 0;
    errno = saved_errno;
}

void vb_trace_lock(void)
{
    pthread_mutex_lock(&trace.mutex);
}

void vb_trace_unlock(void)
{
    flush();
    pthread_mutex_unlock(&trace.mutex);
}

void vb_trace_add(const struct vb_packet *packet)
{
    struct timespec now;

    if (!trace.is_open || trace.has_failed)
        return;
    if (sizeof(pending) - trace.used < sizeof(struct record) + VB_LONGEST_PACKET)
        flush();

    uint32_t size =
        (uint32_t)vb_ethernet_write(packet, pending + trace.used + sizeof(struct record));

    clock_gettime(CLOCK_REALTIME, &now);
    memcpy(pending + trace.used,
           &(struct record){(uint32_t)now.tv_sec, (uint32_t)now.tv_nsec, size, size},
           sizeof(struct record));
    trace.used += sizeof(struct record) + size;
}

bool vb_trace_is_shared_with(const struct vb_link *link)
{
    pid_t pid = vb_link_pid(link);
    pid_t *known = &trace.sharers[(size_t)pid % VB_COUNT(trace.sharers)];

    vb_trace_lock();
    if (pid && *known != pid && trace.is_open && (pid == getpid() || has_writers(trace.fd, pid, 1)))
        *known = pid;

    bool is_shared = pid && *known == pid;

    vb_trace_unlock();
    return is_shared;
}
