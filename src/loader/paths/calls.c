/* The calls of libc that take a path. Each passes it on, redirected if it is one of the tree's. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "loader/interpose.h"
#include "loader/paths/tree.h"
#include "loader/paths/ucx.h"

static int fail(int error)
{
    errno = error;
    return -1;
}

static bool is_forbidden(const char *path, int flags)
{
    return (flags & (O_ACCMODE | O_CREAT | O_TRUNC)) != O_RDONLY && vb_tree_is_read_only(path);
}

static int filled(const char *path, int flags, int fd)
{
    int error = fd < 0 || flags & (O_PATH | O_DIRECTORY) ? 0 : vb_tree_fill(path, fd);

    if (!error)
        return fd;
    close(fd);
    return fail(error);
}

static bool takes_mode(int flags)
{
    return flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
}

DEFINE(int, open, const char *path, int flags, ...)
{
    va_list rest;

    va_start(rest, flags);

    mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;

    va_end(rest);
    if (is_forbidden(path, flags))
        return fail(EACCES);
    return filled(path, flags, NEXT(open)(vb_redirect(path), flags, mode));
}

DEFINE(int, openat, int folder, const char *path, int flags, ...)
{
    va_list rest;

    va_start(rest, flags);

    mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;

    va_end(rest);
    if (is_forbidden(path, flags))
        return fail(EACCES);
    return filled(path, flags, NEXT(openat)(folder, vb_redirect_at(folder, path), flags, mode));
}

DEFINE(int, __open_2, const char *path, int flags)
{
    if (is_forbidden(path, flags))
        return fail(EACCES);
    return filled(path, flags, NEXT(__open_2)(vb_redirect(path), flags));
}

DEFINE(int, __openat_2, int folder, const char *path, int flags)
{
    if (is_forbidden(path, flags))
        return fail(EACCES);
    return filled(path, flags, NEXT(__openat_2)(folder, vb_redirect_at(folder, path), flags));
}

static bool is_mode_forbidden(const char *path, const char *mode)
{
    return vb_tree_is_read_only(path) && (*mode != 'r' || strchr(mode, '+'));
}

DEFINE(FILE *, fopen, const char *path, const char *mode)
{
    if (is_mode_forbidden(path, mode)) {
        errno = EACCES;
        return NULL;
    }

    FILE *file = NEXT(fopen)(vb_redirect(path), mode);

    if (vb_ucx_is_first_file(path, mode))
        return vb_ucx_prepend_default(file);

    int error = file ? vb_tree_fill(path, fileno(file)) : 0;

    if (!error)
        return file;
    fclose(file);
    errno = error;
    return NULL;
}

DEFINE(FILE *, freopen, const char *path, const char *mode, FILE *file)
{
    int error = is_mode_forbidden(path, mode) ? EACCES : 0;

    if (!error && !NEXT(freopen)(vb_redirect(path), mode, file))
        return NULL;
    if (!error && path)
        error = vb_tree_fill(path, fileno(file));
    if (!error)
        return file;
    /* A failure closes the stream but does not free it, and an empty path always fails. */
    NEXT(freopen)("", mode, file);
    errno = error;
    return NULL;
}

DEFINE(DIR *, opendir, const char *path)
{
    return NEXT(opendir)(vb_redirect(path));
}

DEFINE(struct dirent *, readdir, DIR *folder)
{
    struct dirent *entry;

    do
        entry = NEXT(readdir)(folder);
    while (entry && !vb_tree_shows_entry(dirfd(folder), entry->d_name));
    return entry;
}

typedef int entry_filter(const struct dirent *entry);
typedef int entry_order(const void *one, const void *other);

/* Frees the entries that are hidden or that the filter refuses. Gives how many are left. */
static int sift(int folder, struct dirent **entries, int count, entry_filter *filter)
{
    int kept = 0;

    for (int i = 0; i < count; i++) {
        if (vb_tree_shows_entry(folder, entries[i]->d_name) && (!filter || filter(entries[i])))
            entries[kept++] = entries[i];
        else
            free(entries[i]);
    }
    return kept;
}

/* libc's does not call our readdir(), so its list is sifted and sorted afterwards. */
DEFINE(int, scandir, const char *path, struct dirent ***entries, entry_filter *filter,
       entry_order *compare)
{
    if (!vb_tree_concerns(path))
        return NEXT(scandir)(path, entries, filter, compare);

    int folder = our_open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);

    if (folder < 0)
        return -1;

    int count = NEXT(scandir)(vb_redirect(path), entries, NULL, NULL);

    if (count > 0)
        count = sift(folder, *entries, count, filter);
    if (count > 0 && compare)
        qsort(*entries, (size_t)count, sizeof(struct dirent *), compare);
    close(folder);
    return count;
}

DEFINE(int, chdir, const char *path)
{
    return NEXT(chdir)(vb_redirect(path));
}

DEFINE(int, stat, const char *path, struct stat *status)
{
    return NEXT(stat)(vb_redirect(path), status);
}

DEFINE(int, lstat, const char *path, struct stat *status)
{
    return NEXT(lstat)(vb_redirect(path), status);
}

DEFINE(int, fstatat, int folder, const char *path, struct stat *status, int flags)
{
    return NEXT(fstatat)(folder, vb_redirect_at(folder, path), status, flags);
}

DEFINE(int, statx, int folder, const char *path, int flags, unsigned mask, struct statx *status)
{
    return NEXT(statx)(folder, vb_redirect_at(folder, path), flags, mask, status);
}

/* Programs built for glibc before 2.33, as conda's are, call these. There is only one layout. */
DEFINE(int, __xstat, int layout, const char *path, struct stat *status)
{
    return NEXT(stat)(vb_redirect(path), status);
}

DEFINE(int, __lxstat, int layout, const char *path, struct stat *status)
{
    return NEXT(lstat)(vb_redirect(path), status);
}

DEFINE(int, __fxstatat, int layout, int folder, const char *path, struct stat *status, int flags)
{
    return NEXT(fstatat)(folder, vb_redirect_at(folder, path), status, flags);
}

DEFINE(int, access, const char *path, int rights)
{
    return NEXT(access)(vb_redirect(path), rights);
}

DEFINE(int, euidaccess, const char *path, int rights)
{
    return NEXT(euidaccess)(vb_redirect(path), rights);
}

DEFINE(int, faccessat, int folder, const char *path, int rights, int flags)
{
    return NEXT(faccessat)(folder, vb_redirect_at(folder, path), rights, flags);
}

DEFINE(ssize_t, readlink, const char *path, char *target, size_t size)
{
    return vb_tree_concerns(path) ? vb_tree_read_link(AT_FDCWD, path, target, size)
                                  : NEXT(readlink)(path, target, size);
}

DEFINE(ssize_t, readlinkat, int folder, const char *path, char *target, size_t size)
{
    return vb_tree_concerns(path) ? vb_tree_read_link(folder, path, target, size)
                                  : NEXT(readlinkat)(folder, path, target, size);
}

DEFINE(ssize_t, __readlink_chk, const char *path, char *target, size_t size, size_t room)
{
    return size <= room && vb_tree_concerns(path) ? vb_tree_read_link(AT_FDCWD, path, target, size)
                                                  : NEXT(__readlink_chk)(path, target, size, room);
}

DEFINE(ssize_t, __readlinkat_chk, int folder, const char *path, char *target, size_t size,
       size_t room)
{
    return size <= room && vb_tree_concerns(path)
               ? vb_tree_read_link(folder, path, target, size)
               : NEXT(__readlinkat_chk)(folder, path, target, size, room);
}

/* `ls -l` asks these, and complains of a file that they cannot find. */
DEFINE(ssize_t, getxattr, const char *path, const char *name, void *value, size_t size)
{
    return NEXT(getxattr)(vb_redirect(path), name, value, size);
}

DEFINE(ssize_t, lgetxattr, const char *path, const char *name, void *value, size_t size)
{
    return NEXT(lgetxattr)(vb_redirect(path), name, value, size);
}

DEFINE(ssize_t, listxattr, const char *path, char *names, size_t size)
{
    return NEXT(listxattr)(vb_redirect(path), names, size);
}

DEFINE(ssize_t, llistxattr, const char *path, char *names, size_t size)
{
    return NEXT(llistxattr)(vb_redirect(path), names, size);
}

DEFINE(char *, realpath, const char *path, char *resolved)
{
    if (!vb_tree_concerns(path))
        return NEXT_VERSION(realpath, "GLIBC_2.3")(path, resolved);

    char *seeming = resolved ?: alloca(PATH_MAX);

    if (!vb_tree_resolve(path, seeming))
        return NULL;
    return resolved ?: strdup(seeming);
}

DEFINE(char *, __realpath_chk, const char *path, char *resolved, size_t room)
{
    if (room < PATH_MAX || !vb_tree_concerns(path))
        return NEXT(__realpath_chk)(path, resolved, room);
    return our_realpath(path, resolved);
}

DEFINE(char *, canonicalize_file_name, const char *path)
{
    return our_realpath(path, NULL);
}

static void *open_folder(const char *path)
{
    return our_opendir(path);
}

static struct dirent *read_folder(void *folder)
{
    return our_readdir(folder);
}

static void close_folder(void *folder)
{
    closedir(folder);
}

/* libc's own calls do not pass through ours, but glob() can be given some that do. */
DEFINE(int, glob, const char *pattern, int flags, void *on_error, glob_t *found)
{
    if (found && vb_tree_claims(pattern) && !(flags & GLOB_ALTDIRFUNC)) {
        found->gl_opendir = open_folder;
        found->gl_readdir = read_folder;
        found->gl_closedir = close_folder;
        found->gl_stat = our_stat;
        found->gl_lstat = our_lstat;
        flags |= GLOB_ALTDIRFUNC;
    }
    return NEXT_VERSION(glob, "GLIBC_2.27")(pattern, flags, on_error, found);
}

ALIAS(__fxstatat64, __fxstatat);
ALIAS(__lxstat64, __lxstat);
ALIAS(__open64_2, __open_2);
ALIAS(__openat64_2, __openat_2);
ALIAS(__xstat64, __xstat);
ALIAS(eaccess, euidaccess);
ALIAS(fopen64, fopen);
ALIAS(freopen64, freopen);
ALIAS(fstatat64, fstatat);
ALIAS(glob64, glob);
ALIAS(lstat64, lstat);
ALIAS(open64, open);
ALIAS(openat64, openat);
ALIAS(readdir64, readdir);
ALIAS(scandir64, scandir);
ALIAS(stat64, stat);
