#include "execute/durability/storage.h"

#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

static const char *const types_in_memory[] = {"tmpfs", "ramfs", "hugetlbfs", "devtmpfs", "rootfs"};

static const char in_memory[] = "has no file behind it, or one that is kept only in memory";

/* An overlay is as durable as its upper layer, which a container usually cannot see. */
static const char *judge_overlay(char *options)
{
    for (char *option; (option = strsep(&options, ","));) {
        const char *upper = vb_after_label(option, "upperdir=");
        struct statfs system;

        if (!strcmp(option, "volatile") || !strcmp(option, "fsync=volatile"))
            return "is a file on a volatile overlay, which ignores syncs";
        if (upper && statfs(upper, &system) == 0 &&
            (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC))
            return in_memory;
    }
    return NULL;
}

/* `fields` are the last three of a line of mountinfo. */
static const char *judge_mount(char *fields)
{
    const char *type = strsep(&fields, " ");

    for (size_t i = 0; i < VB_COUNT(types_in_memory); i++) {
        if (!strcmp(type, types_in_memory[i]))
            return in_memory;
    }
    strsep(&fields, " ");
    return strcmp(type, "overlay") == 0 ? judge_overlay(fields) : NULL;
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
static const char *judge_file_system(uint64_t device)
{
    const char *flaw = in_memory;
    struct vb_lines mounts;

    if (vb_lines_open(&mounts, VB_PROC "mountinfo") != 0)
        return "is a file whose file system /proc does not name";
    for (char *line; (line = vb_lines_next(&mounts));) {
        char *fields = is_mount_of(line, device) ? strstr(line, " - ") : NULL;

        if (fields) {
            flaw = judge_mount(fields + strlen(" - "));
            break;
        }
    }
    vb_lines_close(&mounts);
    return flaw;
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

static struct vb_stored_file file_of(const struct vb_mapping *mapping)
{
    return (struct vb_stored_file){mapping->device, mapping->inode};
}

static const char *judge(const struct vb_mapping *mapping, const struct vb_stored_file *trusted)
{
    if (mapping->backing != VB_BACKING_FILE)
        return "has no file behind it";
    if (!mapping->shared)
        return "is a private mapping (MAP_PRIVATE), so no file gets what is written to it";
    if (!(mapping->protection & PROT_WRITE))
        return "is mapped read-only, so the kernel would not sync it";
    /* No file system in memory has a block device. */
    if (major(mapping->device) || (trusted && vb_is_same_file(*trusted, file_of(mapping))))
        return NULL;

    const char *flaw = judge_file_system(mapping->device);

    return flaw && is_block_device(mapping) ? NULL : flaw;
}

static bool survey(struct vb_maps *maps, uintptr_t start, uintptr_t end,
                   const struct vb_stored_file *trusted, struct vb_stored_file *file, char *why)
{
    struct vb_mapping mapping;

    for (uintptr_t next = start; next < end; next = mapping.end) {
        bool is_mapped = vb_maps_find(maps, next, &mapping) == 0 && mapping.start <= next;
        const char *flaw = is_mapped ? judge(&mapping, trusted) : "is not mapped";

        if (flaw)
            return vb_because(why, "the memory at %#" PRIxPTR " %s", next, flaw);
        if (next == start)
            *file = file_of(&mapping);
        else if (!vb_is_same_file(*file, file_of(&mapping)))
            *file = (struct vb_stored_file){0};
    }
    return true;
}

bool vb_storage_find(struct vb_surveyor *surveyor, uint64_t key_serial, uintptr_t address,
                     uint64_t length, struct vb_stored_file *file, char why[VB_SENTENCE_MAX])
{
    const struct vb_stored_file *trusted =
        surveyor->key_serial == key_serial ? &surveyor->file : NULL;
    int error = surveyor->is_open ? 0 : vb_maps_open(&surveyor->maps);

    if (error)
        return vb_because(why, "/proc does not say what is at %#" PRIxPTR " (%s)", address,
                          strerrorname_np(error));
    surveyor->is_open = true;
    vb_maps_refresh(&surveyor->maps);
    if (!survey(&surveyor->maps, address, address + length, trusted, file, why))
        return false;
    surveyor->file = *file;
    surveyor->key_serial = key_serial;
    return true;
}

void vb_surveyor_close(struct vb_surveyor *surveyor)
{
    if (surveyor->is_open)
        vb_maps_close(&surveyor->maps);
    surveyor->is_open = false;
}
