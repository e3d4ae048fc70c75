/* Reading /proc with no memory but the caller's stack. */
#pragma once

#include "base/compiler.h"

/* Not /proc/self, which shows no memory once the main thread has exited. */
#define VB_PROC "/proc/thread-self/"

struct vb_lines {
    int fd;
    size_t next;
    size_t filled;
    bool in_long_line;
    bool failed;
    char text[1024];
};

/* Returns 0 or an errno value. Closing is allowed either way. */
int vb_lines_open(struct vb_lines *lines, const char *path);
void vb_lines_close(struct vb_lines *lines);
void vb_lines_rewind(struct vb_lines *lines);

/* The next line, cut short if it is long. NULL at the end, with `failed` set if that came early. */
char *vb_lines_next(struct vb_lines *lines);

/* What follows `label` if the line starts with it, or NULL. */
const char *vb_after_label(const char *line, const char *label);

/* Reads the number on the first line that starts with `label`. Returns 0 or an errno value. */
int vb_proc_number(const char *path, const char *label, uint64_t *number);

/* The process's open descriptors. To try each number is far quicker than to list /proc/self/fd. */
struct vb_open_files {
    uint64_t next;
    uint64_t limit;
    uint64_t left;
    bool is_whole; /* it reaches, or has reached, all of them */
};

/*
 * Gives none if there are more than a look is worth for `length` bytes of memory. With
 * `threads_run` it misses none that stays open, whatever else is opened and closed.
 */
void vb_open_files_begin(struct vb_open_files *files, size_t length, bool threads_run);

/* -1 at the end. `flags` are those of F_GETFL. */
int vb_open_files_next(struct vb_open_files *files, long *flags);

/* How many descriptors, or mappings, are worth a look for `length` bytes of memory. */
static inline uint64_t vb_affordable_looks(size_t length)
{
    return 512 + length / 512;
}

/* The entries of a folder whose names are numbers, such as threads. */
struct vb_numbers {
    int fd;
    size_t next;
    size_t filled;
    bool failed;
    _Alignas(8) char entries[1024];
};

int vb_numbers_open(struct vb_numbers *numbers, const char *path);
void vb_numbers_close(struct vb_numbers *numbers);

/* -1 at the end, with `failed` set if that came early. */
int vb_numbers_next(struct vb_numbers *numbers);
