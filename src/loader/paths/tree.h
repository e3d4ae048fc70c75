/*
 * The kernel's folders for RDMA in /dev and /sys, for programs that look there.
 *
 * They lead into a tree of folders and empty files that is installed with the libraries, so the
 * kernel does the listing and the walking, and nothing is written at run time for a crash to leave
 * behind. A file gets its contents as it is opened.
 *
 * There are two trees: one for a lone vbt0, and the PCI tree that names.h describes. A *stored*
 * path is one within a tree, and a *real* path has the tree's folder in front of that.
 */
#pragma once

#include <alloca.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

/* Whether a path begins in one of the tree's folders. */
bool vb_tree_claims(const char *path);

/*
 * Whether a path is claimed, is a host's own file, or is a relative one that may have a name which
 * is stored otherwise.
 */
bool vb_tree_concerns(const char *path);

/* Gives what to ask the kernel for in place of such a path, which is relative to `folder`. */
const char *vb_tree_translate(int folder, const char *path, char buffer[PATH_MAX]);

/* Translates any path. It lasts until the caller returns, and other paths cost no stack. */
#define vb_redirect_at(folder, path)                                                               \
    (vb_tree_concerns(path) ? vb_tree_translate(folder, path, alloca(PATH_MAX)) : (path))

#define vb_redirect(path) vb_redirect_at(AT_FDCWD, path)

/* As realpath(3), but a path in the tree resolves to where it seems to be. False with errno. */
bool vb_tree_resolve(const char *path, char resolved[PATH_MAX]);

/* As readlinkat(2), with the names that programs see in the target. */
ssize_t vb_tree_read_link(int folder, const char *path, char *target, size_t size);

/*
 * Called for each entry that is read from any open folder. It may shorten `name`. Returns false if
 * the entry is to be left out, and leaves errno alone.
 */
bool vb_tree_shows_entry(int folder, char *name);

/* Whether opening `path` to change it must fail: all but the device nodes is read-only. */
bool vb_tree_is_read_only(const char *path);

/*
 * Called for whatever has just been opened, by any name. If that is a file of the tree or one of a
 * host's tables, it puts the contents behind the descriptor. Returns 0 or an errno value, and
 * leaves errno alone.
 */
int vb_tree_fill(const char *path, int fd);
