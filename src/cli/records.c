#include "cli/records.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/random.h"

/* A folder that is younger may be about to be marked as in use. */
#define STALE_SECONDS 60

static struct {
    uint64_t id; /* 0: there is none */
    bool is_ours;
    char path[VB_RUN_PATH_MAX];
} folder;

static void choose_folder(uint64_t id)
{
    folder.id = id;
    snprintf(folder.path, sizeof(folder.path), VB_RUN_FOLDER_FORMAT, id);
}

static int open_folder(int parent, const char *name)
{
    return vb_fd_lift(openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

/* An inner command may be killed with all that it started, and then the outer one cleans up. */
int vb_record_folder_make(void)
{
    choose_folder(vb_records()->items[0] ? vb_records()->names[0].folder : 0);
    if (folder.id && access(folder.path, W_OK) == 0)
        return -1;
    choose_folder(vb_random() | 1);
    folder.is_ours = mkdir(folder.path, 0700) == 0;
    if (!folder.is_ours) {
        folder.id = 0;
        return -1;
    }

    int fd = open_folder(AT_FDCWD, folder.path);

    fchmod(fd, 0711);
    flock(fd, LOCK_SH);
    return fd;
}

/* Closes `fd`, which is the folder's. */
static void remove_folder(int parent, const char *name, int fd)
{
    DIR *files = fdopendir(fd);

    if (!files) {
        close(fd);
        return;
    }
    for (const struct dirent *file; (file = readdir(files));)
        unlinkat(fd, file->d_name, 0);
    closedir(files);
    unlinkat(parent, name, AT_REMOVEDIR);
}

void vb_record_folder_remove(void)
{
    if (folder.is_ours)
        remove_folder(AT_FDCWD, folder.path, open_folder(AT_FDCWD, folder.path));
}

static bool is_name_of_folder(const char *name)
{
    int length = 0;

    (void)sscanf(name, VB_RUN_FILE ".%*16[0-9a-f]%n", &length);
    return length == (int)strlen(VB_RUN_FILE ".") + 16 && !name[length];
}

static bool is_stale(int fd)
{
    struct stat status;

    return fstat(fd, &status) == 0 && status.st_uid == geteuid() &&
           status.st_mtime + STALE_SECONDS < time(NULL) && flock(fd, LOCK_EX | LOCK_NB) == 0;
}

void vb_record_folders_tidy(void)
{
    DIR *parent = folder.is_ours ? opendir(VB_RUN_PARENT_FOLDER) : NULL;

    if (!parent)
        return;
    for (const struct dirent *entry; (entry = readdir(parent));) {
        int fd = is_name_of_folder(entry->d_name) ? open_folder(dirfd(parent), entry->d_name) : -1;

        if (fd >= 0 && is_stale(fd))
            remove_folder(dirfd(parent), entry->d_name, fd);
        else if (fd >= 0)
            close(fd);
    }
    closedir(parent);
}

static const char *path_of(const struct vb_run_name *name, char path[VB_RUN_PATH_MAX])
{
    snprintf(path, VB_RUN_PATH_MAX, VB_RUN_PATH_FORMAT, name->folder, name->token);
    return path;
}

/* The part that will be used gets its blocks now, or a full disk would mean SIGBUS later. */
static int create_in_folder(const struct vb_run_name *name, bool is_sweep)
{
    off_t used =
        is_sweep ? sizeof(struct vb_run_record) : offsetof(struct vb_run_record, processes);
    char path[VB_RUN_PATH_MAX];
    int fd = open(path_of(name, path), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (fd < 0 || (fchmod(fd, 0666) == 0 && posix_fallocate(fd, 0, used) == 0))
        return fd;
    unlink(path);
    close(fd);
    return -1;
}

static bool name_in_variable(const struct vb_run_name *name)
{
    const char *outer = getenv(VB_RUN_VARIABLE);
    char *names;

    if (asprintf(&names, "%" PRIu64 ":%" PRIu64 ":%" PRIu64 ":%" PRIu64 "%s%s", name->pid,
                 name->descriptor, name->token, name->folder, outer ? "," : "", outer ?: "") < 0)
        return false;

    bool done = setenv(VB_RUN_VARIABLE, names, true) == 0;

    free(names);
    return done;
}

bool vb_record_create(struct vb_record_file *file, bool is_sweep)
{
    struct vb_run_name name = {(uint64_t)getpid(), .token = vb_random(), folder.id};
    int fd = name.folder ? create_in_folder(&name, is_sweep) : -1;

    if (fd < 0) {
        name.folder = 0;
        fd = memfd_create(VB_RUN_FILE, MFD_CLOEXEC);
    }
    fd = vb_fd_lift(fd);
    name.descriptor = (uint64_t)fd;

    bool is_made = fd >= 0 && ftruncate(fd, sizeof(*file->record)) == 0;

    *file = (struct vb_record_file){is_made ? vb_record_map(fd) : NULL, name, fd};
    if (!file->record || !name_in_variable(&name)) {
        vb_print("no record of the run could be made: %m");
        vb_record_unlink(file);
        return false;
    }
    file->record->version = VB_RUN_VERSION;
    file->record->token = name.token;
    file->record->is_sweep = is_sweep;
    return true;
}

void vb_record_unlink(const struct vb_record_file *file)
{
    char path[VB_RUN_PATH_MAX];

    if (file->name.folder)
        unlink(path_of(&file->name, path));
}

void vb_record_close(const struct vb_record_file *file)
{
    const char *outer = strchr(getenv(VB_RUN_VARIABLE) ?: "", ',');

    if (outer)
        setenv(VB_RUN_VARIABLE, outer + 1, true);
    else
        unsetenv(VB_RUN_VARIABLE);
    vb_record_unlink(file);
    close(file->fd);
}

bool vb_record_is_locked(const struct vb_record_file *file, enum vb_run_lock byte)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};

    return fcntl(file->fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

void vb_record_await_unlocked(const struct vb_record_file *file, enum vb_run_lock byte)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};

    while (fcntl(file->fd, F_OFD_SETLKW, &lock) != 0 && errno == EINTR)
        continue;
    lock.l_type = F_UNLCK;
    fcntl(file->fd, F_OFD_SETLK, &lock);
}
