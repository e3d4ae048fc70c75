#include "base/run/record.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/random.h"
#include "base/run/linkage.h"
#include "base/system.h"

static struct vb_records records;
/* A child of fork() inherits the lock with the mapping. */
static bool is_user;

struct vb_run_record *vb_record_map(int fd)
{
    void *run = mmap(NULL, sizeof(struct vb_run_record), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    return run == MAP_FAILED ? NULL : run;
}

static int open_path(const char *path)
{
    return (int)syscall(SYS_openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
}

/* The command may be gone, and its pid another's, so nothing else is ever opened. */
static int open_through_command(const struct vb_run_name *name)
{
    char path[VB_RUN_PATH_MAX];
    char target[2 * VB_RUN_PATH_MAX] = "";

    snprintf(path, sizeof(path), "/proc/%" PRIu64 "/fd/%" PRIu64, name->pid, name->descriptor);
    if (syscall(SYS_readlinkat, AT_FDCWD, path, target, sizeof(target) - 1) < 0 ||
        !strstr(target, VB_RUN_FILE))
        return -1;
    return open_path(path);
}

static int open_record(const struct vb_run_name *name)
{
    char path[VB_RUN_PATH_MAX];

    snprintf(path, sizeof(path), VB_RUN_PATH_FORMAT, name->folder, name->token);

    int fd = name->folder ? open_path(path) : -1;

    return fd >= 0 ? fd : open_through_command(name);
}

static void lock(int fd, enum vb_run_lock byte)
{
    syscall(SYS_fcntl, fd, F_OFD_SETLK,
            &(struct flock){.l_type = F_RDLCK, .l_start = byte, .l_len = 1});
}

static struct vb_run_record *enter(const struct vb_run_name *name)
{
    int fd = open_record(name);

    if (fd < 0)
        return NULL;

    bool fits = syscall(SYS_lseek, fd, 0L, SEEK_END) == sizeof(struct vb_run_record);
    struct vb_run_record *run = fits ? vb_record_map(fd) : NULL;

    if (run && (run->version != VB_RUN_VERSION || run->token != name->token)) {
        munmap(run, sizeof(*run));
        run = NULL;
    }
    if (run)
        lock(fd, VB_RUN_LOCK_MEMBER);
    if (run && is_user)
        lock(fd, VB_RUN_LOCK_USER);
    vb_close(fd);
    return run;
}

/* Reads one name, and moves on to the next or to NULL. */
static struct vb_run_name read_name(const char **names)
{
    uint64_t fields[4] = {0};
    char *end = (char *)*names;

    for (size_t i = 0; i < VB_COUNT(fields) && (i == 0 || *end == ':'); i++)
        fields[i] = strtoull(end + (i > 0), &end, 10);
    *names = *end == ',' ? end + 1 : NULL;
    return (struct vb_run_name){fields[0], fields[1], fields[2], fields[3]};
}

static void enter_all(void)
{
    const char *names = secure_getenv(VB_RUN_VARIABLE);
    int saved_errno = errno;

    is_user = names && vb_program_links_rdma();
    for (unsigned count = 0; names && count < VB_RUN_DEEPEST_NESTING;) {
        records.names[count] = read_name(&names);
        records.items[count] = enter(&records.names[count]);
        count += records.items[count] != NULL;
    }
    errno = saved_errno;
}

const struct vb_records *vb_records(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, enter_all);
    return &records;
}

/* Before the program can change its user, its root or its environment. */
__attribute__((constructor)) static void enter_early(void)
{
    vb_records();
}

void vb_records_note_user(void)
{
    for (unsigned i = 0; vb_records()->items[i] && !is_user; i++) {
        int fd = open_record(&records.names[i]);

        if (fd < 0)
            continue;
        lock(fd, VB_RUN_LOCK_USER);
        /* The page is only there to keep the lock. */
        (void)mmap(NULL, 1, PROT_NONE, MAP_SHARED, fd, 0);
        vb_close(fd);
    }
    is_user = true;
}

uint64_t vb_path_id(const char *path)
{
    uint64_t id = 0;

    for (; *path; path++)
        id = vb_mix(id, (unsigned char)*path);
    return id | 1;
}

const char *vb_stand_in_path(const struct vb_run_name *name, const char *original,
                             char path[VB_RUN_PATH_MAX])
{
    snprintf(path, VB_RUN_PATH_MAX, VB_RUN_PATH_FORMAT, name->folder,
             name->token ^ vb_path_id(original));
    return path;
}

const char *vb_reachable_path(const char *original, int access, char path[VB_RUN_PATH_MAX])
{
    bool is_refused = faccessat(AT_FDCWD, original, access, AT_EACCESS) != 0 && errno == EACCES;

    for (unsigned i = 0; is_refused && vb_records()->items[i]; i++) {
        vb_stand_in_path(&records.names[i], original, path);
        if (faccessat(AT_FDCWD, path, access, AT_EACCESS) == 0)
            return path;
    }
    return original;
}
