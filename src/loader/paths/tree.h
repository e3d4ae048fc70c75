/*
 * The kernel's folders for RDMA in /dev and /sys, for programs that look there.
 *
 * They lead into a tree of folders and empty files that is installed with the libraries, so the
 * kernel does the listing and the walking, and nothing is written at run time for a crash to leave
 * behind. A file gets its contents as it is opened.
 */
#pragma once

#include <alloca.h>
#include <limits.h>
#include <stdbool.h>

bool vb_tree_claims(const char *path);

/* For a claimed path. Takes out ".", ".." and doubled slashes. Returns false if it is too long. */
bool vb_tree_tidy(const char *path, char tidy[PATH_MAX]);

/* Gives what to ask the kernel for in place of a claimed path. */
const char *vb_tree_translate(const char *path, char buffer[PATH_MAX]);

/* The same for any path. It lasts until the caller returns, and other paths cost no stack. */
#define vb_redirect(path)                                                                          \
    (vb_tree_claims(path) ? vb_tree_translate(path, alloca(PATH_MAX)) : (path))

/* Gives the part of a real path that is under the tree, or else all of it. */
const char *vb_tree_disguise(const char *real);

/* Whether a claimed path names one of the character devices. */
bool vb_tree_is_node(const char *path);

/* Whether opening `path` to change it must fail: all but the device nodes is read-only. */
bool vb_tree_is_read_only(const char *path);

/*
 * Called for whatever has just been opened, by any name. If that is a file of the tree, it puts the
 * contents behind the descriptor. Returns 0 or an errno value, and leaves errno alone.
 */
int vb_tree_fill(const char *path, int fd);
