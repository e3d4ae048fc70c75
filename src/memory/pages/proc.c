#include "memory/pages/proc.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "memory/pages/sys.h"

int vb_lines_open(struct vb_lines *lines, const char *path)
{
    *lines = (struct vb_lines){.fd = vb_sys_open(path, O_RDONLY)};
    return lines->fd < 0 ? errno : 0;
}

void vb_lines_close(struct vb_lines *lines)
{
    vb_sys_close(lines->fd);
    lines->fd = -1;
}

void vb_lines_rewind(struct vb_lines *lines)
{
    *lines = (struct vb_lines){.fd = lines->fd, .failed = lseek(lines->fd, 0, SEEK_SET) != 0};
}

static bool read_more(struct vb_lines *lines)
{
    lines->filled -= lines->next;
    memmove(lines->text, lines->text + lines->next, lines->filled);
    lines->next = 0;

    size_t room = sizeof(lines->text) - 1 - lines->filled;
    long count = syscall(SYS_read, lines->fd, lines->text + lines->filled, room);

    lines->failed |= count < 0;
    lines->filled += count > 0 ? (size_t)count : 0;
    return count > 0;
}

char *vb_lines_next(struct vb_lines *lines)
{
    for (;;) {
        char *line = lines->text + lines->next;
        size_t length = lines->filled - lines->next;
        char *newline = memchr(line, '\n', length);

        if (!newline && length < sizeof(lines->text) - 1) {
            if (!read_more(lines))
                return NULL;
            continue;
        }

        bool is_tail = lines->in_long_line;

        *(newline ? newline : line + length) = '\0';
        lines->next += newline ? (size_t)(newline - line) + 1 : length;
        lines->in_long_line = !newline;
        if (!is_tail)
            return line;
    }
}

const char *vb_after_label(const char *line, const char *label)
{
    size_t length = strlen(label);

    return strncmp(line, label, length) == 0 ? line + length : NULL;
}

int vb_proc_number(const char *path, const char *label, uint64_t *number)
{
    struct vb_lines lines;
    int error = vb_lines_open(&lines, path);
    const char *value = NULL;

    if (error)
        return error;
    for (const char *line; !value && (line = vb_lines_next(&lines));)
        value = vb_after_label(line, label);
    if (value)
        *number = strtoull(value, NULL, 10);
    vb_lines_close(&lines);
    return value ? 0 : ENODATA;
}

void vb_open_files_begin(struct vb_open_files *files, size_t length, bool threads_run)
{
    uint64_t affordable = vb_affordable_looks(length);
    struct stat folder;
    uint64_t table_size;

    *files = (struct vb_open_files){0};
    if (vb_proc_number(VB_PROC "status", "FDSize:", &table_size) != 0 ||
        syscall(SYS_newfstatat, AT_FDCWD, VB_PROC "fd", &folder, 0) != 0)
        return;

    /* The table never shrinks. From Linux 6.2 the folder's size says how much of it is in use. */
    uint64_t count = folder.st_size && !threads_run ? (uint64_t)folder.st_size : table_size;

    if (count <= affordable)
        *files = (struct vb_open_files){0, VB_MIN(table_size, 2 * affordable), count,
                                        table_size <= 2 * affordable};
}

int vb_open_files_next(struct vb_open_files *files, long *flags)
{
    while (files->left && files->next < files->limit) {
        int fd = (int)files->next++;

        *flags = syscall(SYS_fcntl, fd, F_GETFL);
        if (*flags >= 0) {
            files->is_whole |= --files->left == 0;
            return fd;
        }
    }
    return -1;
}

int vb_numbers_open(struct vb_numbers *numbers, const char *path)
{
    *numbers = (struct vb_numbers){.fd = vb_sys_open(path, O_RDONLY | O_DIRECTORY)};
    return numbers->fd < 0 ? errno : 0;
}

void vb_numbers_close(struct vb_numbers *numbers)
{
    vb_sys_close(numbers->fd);
    numbers->fd = -1;
}

int vb_numbers_next(struct vb_numbers *numbers)
{
    for (;;) {
        if (numbers->next == numbers->filled) {
            long count =
                syscall(SYS_getdents64, numbers->fd, numbers->entries, sizeof(numbers->entries));

            numbers->failed = count < 0;
            if (count <= 0)
                return -1;
            numbers->next = 0;
            numbers->filled = (size_t)count;
        }

        const char *entry = numbers->entries + numbers->next;
        const char *name = entry + offsetof(struct dirent64, d_name);
        unsigned short length;

        memcpy(&length, entry + offsetof(struct dirent64, d_reclen), sizeof(length));
        numbers->next += length;
        if (name[0] != '.')
            return (int)strtol(name, NULL, 10);
    }
}
