#include "memory/media.h"

#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

static const char *const types_in_memory[] = {"tmpfs", "ramfs", "hugetlbfs", "devtmpfs", "rootfs"};

/* An overlay is as durable as its upper layer, which a container usually cannot see. */
static enum vb_medium judge_overlay(char *options)
{
    for (char *option; (option = strsep(&options, ","));) {
        const char *upper = vb_after_label(option, "upperdir=");
        struct statfs system;

        if (!strcmp(option, "volatile") || !strcmp(option, "fsync=volatile"))
            return VB_ON_VOLATILE_OVERLAY;
        if (upper && statfs(upper, &system) == 0 &&
            (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC))
            return VB_IN_MEMORY;
    }
    return VB_ON_STORAGE;
}

/* `fields` are the last three of a line of mountinfo. */
static enum vb_medium judge_mount(char *fields)
{
    const char *type = strsep(&fields, " ");

    for (size_t i = 0; i < VB_COUNT(types_in_memory); i++) {
        if (!strcmp(type, types_in_memory[i]))
            return VB_IN_MEMORY;
    }
    strsep(&fields, " ");
    return strcmp(type, "overlay") == 0 ? judge_overlay(fields) : VB_ON_STORAGE;
}

static bool is_mount_of(const char *line, uint64_t device)
{
    char number[32];

    for (int field = 0; line && field < 2; field++)
        line = strchr(line + 1, ' ');
    snprintf(number, sizeof(number), " %u:%u ", major(device), minor(device));
    return line && vb_after_label(line, number);
}

/* The kernel's own mounts, of memfds and shared anonymous memory, are not in the list. */
static enum vb_medium judge_file_system(uint64_t device)
{
    enum vb_medium medium = VB_IN_MEMORY;
    struct vb_lines mounts;

    if (vb_lines_open(&mounts, VB_PROC "mountinfo") != 0)
        return VB_ON_UNKNOWN_MEDIUM;
    for (char *line; (line = vb_lines_next(&mounts));) {
        char *fields = is_mount_of(line, device) ? strstr(line, " - ") : NULL;

        if (fields) {
            medium = judge_mount(fields + strlen(" - "));
            break;
        }
    }
    vb_lines_close(&mounts);
    return medium;
}

/* Its node is in memory, but its pages are the disk's. */
static bool is_block_device(const struct vb_mapping *mapping)
{
    char link[80];
    char path[PATH_MAX] = "";
    struct stat status;

    snprintf(link, sizeof(link), "/proc/self/map_files/%" PRIxPTR "-%" PRIxPTR, mapping->start,
             mapping->end);
    return readlink(link, path, sizeof(path) - 1) > 0 && stat(path, &status) == 0 &&
           S_ISBLK(status.st_mode) && status.st_dev == mapping->device &&
           status.st_ino == mapping->inode;
}

enum vb_medium vb_medium_of(const struct vb_mapping *mapping)
{
    /* No file system in memory has a block device. */
    enum vb_medium medium =
        major(mapping->device) ? VB_ON_STORAGE : judge_file_system(mapping->device);

    return medium != VB_ON_STORAGE && is_block_device(mapping) ? VB_ON_STORAGE : medium;
}
