/*
 * A peer that touches a page which its file cannot supply dies of SIGBUS, through no fault of its
 * own. So only files in memory are offered, that no stranger can shrink and that cannot run out of
 * room.
 *
 * The descriptors are O_PATH, the only kind whose closing leaves the program's POSIX locks alone.
 */
#include "memory/pages/files.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include "base/fd.h"
#include "memory/pages/sys.h"

#define MAX_FILES 1024
#define STAT_BLOCK_SIZE 512

static const char not_in_memory[] = "its file is not in shared memory";

struct file {
    uint64_t device;
    uint64_t inode;
    int fd;
    uint32_t holds;
    bool sealed;
};

/* Not on the heap, pages of which a child may lack. */
static struct {
    struct file all[MAX_FILES];
    size_t count;
    struct file missing; /* so that many regions in it do not each search the descriptors */
} files;

static bool is_file_of(uint64_t device, uint64_t inode, const struct vb_mapping *mapping)
{
    return device == mapping->device && inode == mapping->inode;
}

static bool leads_to(int fd, const struct vb_mapping *mapping)
{
    struct stat status;

    return fstat(fd, &status) == 0 && is_file_of(status.st_dev, status.st_ino, mapping);
}

static int open_if_behind(const char *path, const struct vb_mapping *mapping)
{
    int fd = vb_fd_lift(vb_sys_open(path, O_PATH));

    if (fd < 0 || leads_to(fd, mapping))
        return fd;
    vb_sys_close(fd);
    return -1;
}

/* Returns whether it has looked at them all. */
static bool open_by_descriptor(const struct vb_mapping *mapping, struct file *file)
{
    struct vb_open_files descriptors;
    char path[64];
    long flags;

    vb_open_files_begin(&descriptors, vb_mapping_length(mapping), false);
    for (int fd; file->fd < 0 && (fd = vb_open_files_next(&descriptors, &flags)) >= 0;) {
        if (!leads_to(fd, mapping))
            continue;

        int seals = fcntl(fd, F_GET_SEALS);

        snprintf(path, sizeof(path), VB_PROC "fd/%d", fd);
        file->fd = open_if_behind(path, mapping);
        file->sealed = seals >= 0 && (seals & F_SEAL_SHRINK);
    }
    return descriptors.is_whole;
}

/* It takes privilege. */
static int open_by_address(const struct vb_mapping *mapping)
{
    char path[80];

    snprintf(path, sizeof(path), "/proc/self/map_files/%" PRIxPTR "-%" PRIxPTR, mapping->start,
             mapping->end);
    return open_if_behind(path, mapping);
}

static bool has_room(void)
{
    struct rlimit limit;

    return files.count < MAX_FILES && getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
           files.count < limit.rlim_cur / 4;
}

static const char *find_or_open(const struct vb_mapping *mapping, struct file **found)
{
    struct file file = {.device = mapping->device, .inode = mapping->inode, .fd = -1};

    for (*found = files.all; *found < files.all + files.count; (*found)++) {
        if (is_file_of((*found)->device, (*found)->inode, mapping))
            return NULL;
    }
    if (!has_room())
        return "shared files already use their share of the descriptors (ulimit -n)";

    bool has_looked = is_file_of(files.missing.device, files.missing.inode, mapping) ||
                      open_by_descriptor(mapping, &file);

    if (file.fd < 0)
        file.fd = open_by_address(mapping);
    if (file.fd < 0 && !has_looked)
        return "to look for its file among so many descriptors would cost more than the pages do";
    if (file.fd < 0) {
        files.missing = file;
        return "it is a shared mapping, and the program has no descriptor of its file open";
    }
    files.all[files.count++] = file;
    return NULL;
}

static const char *danger_to_peers(const struct file *file, const struct vb_mapping *part)
{
    size_t length = vb_mapping_length(part);
    struct statfs system;
    struct stat status;

    if (fstat(file->fd, &status) != 0 || fstatfs(file->fd, &system) != 0 ||
        !S_ISREG(status.st_mode) ||
        (system.f_type != TMPFS_MAGIC && system.f_type != HUGETLBFS_MAGIC))
        return not_in_memory;
    if (status.st_nlink != 0 && !file->sealed)
        return "its file has a name, so anyone could truncate it under a peer";

    uint64_t size = vb_round_up((uint64_t)status.st_size, (uint64_t)getpagesize());
    bool is_huge = system.f_type == HUGETLBFS_MAGIC;

    if (part->offset + length > size)
        return "it reaches past the end of its file";
    /* A hugetlb mapping has reserved its pages, and the file system of a memfd has no size. */
    if (!is_huge && system.f_blocks != 0 && (uint64_t)status.st_blocks * STAT_BLOCK_SIZE < size)
        return "its file has holes, and its file system could fill up under a peer";
    if (is_huge && (part->offset | length) % (uint64_t)system.f_bsize != 0)
        return "it is not made of whole huge pages";
    return NULL;
}

static void close_if_unheld(struct file *file)
{
    if (file->holds)
        return;
    vb_sys_close(file->fd);
    *file = files.all[--files.count];
}

const char *vb_file_hold(const struct vb_mapping *mapping, const struct vb_mapping *part, int *fd)
{
    struct file *file;
    /* No file system in memory has a block device. */
    const char *obstacle = major(mapping->device) ? not_in_memory : find_or_open(mapping, &file);

    if (obstacle)
        return obstacle;
    obstacle = danger_to_peers(file, part);
    if (obstacle) {
        close_if_unheld(file);
        return obstacle;
    }
    file->holds++;
    *fd = file->fd;
    return NULL;
}

void vb_file_drop(int fd)
{
    struct file *file = files.all;

    while (file->fd != fd)
        file++;
    file->holds--;
    close_if_unheld(file);
}

void vb_files_forget(void)
{
    while (files.count)
        vb_sys_close(files.all[--files.count].fd);
}
