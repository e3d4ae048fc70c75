#include "memory/pages/maps.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>

#include "memory/arena.h"
#include "memory/pages/sys.h"

/* PROCMAP_QUERY, which headers older than Linux 6.11 lack. */
struct query {
    uint64_t size;
    uint64_t options;
    uint64_t address;
    uint64_t start;
    uint64_t end;
    uint64_t flags;
    uint64_t page_size;
    uint64_t offset;
    uint64_t inode;
    uint32_t major;
    uint32_t minor;
    uint32_t name_size;
    uint32_t build_id_size;
    uint64_t name;
    uint64_t build_id;
};

#define QUERY _IOWR('f', 17, struct query)
#define QUERY_READABLE 0x01
#define QUERY_WRITABLE 0x02
#define QUERY_EXECUTABLE 0x04
#define QUERY_SHARED 0x08
#define QUERY_OR_NEXT 0x10

static atomic_bool query_is_missing;

int vb_maps_open(struct vb_maps *maps)
{
    maps->read_up_to = 0;
    return vb_lines_open(&maps->lines, VB_PROC "maps");
}

void vb_maps_close(struct vb_maps *maps)
{
    vb_lines_close(&maps->lines);
}

void vb_maps_refresh(struct vb_maps *maps)
{
    maps->read_up_to = UINTPTR_MAX;
}

bool vb_maps_are_slow(void)
{
    return vb_load_relaxed(&query_is_missing);
}

static int protection_of(bool readable, bool writable, bool executable)
{
    return (readable ? PROT_READ : 0) | (writable ? PROT_WRITE : 0) | (executable ? PROT_EXEC : 0);
}

static enum vb_backing backing_of(uint64_t device, const char *name)
{
    if (strcmp(name, "/memfd:" VB_ARENA_NAME " (deleted)") == 0)
        return VB_BACKING_ARENA;
    if (vb_after_label(name, "/[aio]"))
        return VB_BACKING_AIO_RING;
    if (strcmp(name, "anon_inode:[io_uring]") == 0)
        return VB_BACKING_IO_URING;
    if (device != 0)
        return VB_BACKING_FILE;
    if (!name[0] || strcmp(name, "[heap]") == 0 || vb_after_label(name, "[anon:"))
        return VB_BACKING_ANONYMOUS;
    return strcmp(name, "[stack]") == 0 ? VB_BACKING_MAIN_STACK : VB_BACKING_KERNEL;
}

static int find_by_query(int fd, uintptr_t address, bool shared, struct vb_mapping *mapping)
{
    char name[96] = ""; /* enough for every name that matters */
    struct query query = {
        .size = sizeof(query),
        .options = QUERY_OR_NEXT | (shared ? QUERY_SHARED : 0),
        .address = address,
        .name_size = sizeof(name),
        .name = (uintptr_t)name,
    };

    while (syscall(SYS_ioctl, fd, QUERY, &query) != 0) {
        if (errno != ENAMETOOLONG || !query.name)
            return errno;
        query.name = query.name_size = 0;
    }

    uint64_t device = makedev(query.major, query.minor);

    *mapping = (struct vb_mapping){
        .start = query.start,
        .end = query.end,
        .protection = protection_of(query.flags & QUERY_READABLE, query.flags & QUERY_WRITABLE,
                                    query.flags & QUERY_EXECUTABLE),
        .shared = query.flags & QUERY_SHARED,
        .backing = backing_of(device, name),
        .is_heap = strcmp(name, "[heap]") == 0,
        .offset = query.offset,
        .device = device,
        .inode = query.inode,
    };
    return 0;
}

/* Takes a number and the character after it, which must be `separator` or the end of the line. */
static bool take_number(const char **text, int base, char separator, uint64_t *number)
{
    char *end;

    *number = strtoull(*text, &end, base);
    if (end == *text || (*end && *end != separator))
        return false;
    *text = *end ? end + 1 : end;
    return true;
}

bool vb_mapping_parse(const char *line, struct vb_mapping *mapping)
{
    uint64_t start, end, offset, major, minor, inode;

    if (!take_number(&line, 16, '-', &start) || !take_number(&line, 16, ' ', &end) ||
        strnlen(line, 5) < 5)
        return false;

    const char *mode = line;

    line += 5;
    if (!take_number(&line, 16, ' ', &offset) || !take_number(&line, 16, ':', &major) ||
        !take_number(&line, 16, ' ', &minor) || !take_number(&line, 10, ' ', &inode))
        return false;

    uint64_t device = makedev(major, minor);
    const char *name = line + strspn(line, " ");

    *mapping = (struct vb_mapping){
        .start = start,
        .end = end,
        .protection = protection_of(mode[0] == 'r', mode[1] == 'w', mode[2] == 'x'),
        .shared = mode[3] == 's',
        .backing = backing_of(device, name),
        .is_heap = strcmp(name, "[heap]") == 0,
        .offset = offset,
        .device = device,
        .inode = inode,
    };
    return true;
}

static int find_by_reading(struct vb_maps *maps, uintptr_t address, bool shared,
                           struct vb_mapping *mapping)
{
    if (address < maps->read_up_to)
        vb_lines_rewind(&maps->lines);
    for (const char *line; (line = vb_lines_next(&maps->lines));) {
        if (!vb_mapping_parse(line, mapping))
            return EIO;
        maps->read_up_to = mapping->end;
        if (address < mapping->end && (mapping->shared || !shared))
            return 0;
    }
    vb_maps_refresh(maps);
    return maps->lines.failed ? EIO : ENOENT;
}

static int find(struct vb_maps *maps, uintptr_t address, bool shared, struct vb_mapping *mapping)
{
    if (!vb_maps_are_slow()) {
        int error = find_by_query(maps->lines.fd, address, shared, mapping);

        if (error == 0 || error == ENOENT)
            return error;
        vb_store_relaxed(&query_is_missing, true);
    }
    return find_by_reading(maps, address, shared, mapping);
}

int vb_maps_find(struct vb_maps *maps, uintptr_t address, struct vb_mapping *mapping)
{
    return find(maps, address, false, mapping);
}

int vb_maps_find_shared(struct vb_maps *maps, uintptr_t address, struct vb_mapping *mapping)
{
    return find(maps, address, true, mapping);
}
