#include "loader/paths/tree.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/compiler.h"
#include "loader/paths/attributes.h"

/* From the folder of this library. make-tree fills it. */
#define TREE "/loader/tree"

static const char *const nodes[] = {"/dev/infiniband/uverbs0", "/dev/infiniband/rdma_cm"};

static const char *const roots[] = {
    "/dev/infiniband",
    "/sys/class/infiniband",
    "/sys/class/infiniband_verbs",
    "/sys/class/misc/rdma_cm",
    /*
     * The tree lacks the rest, which hides them. NCCL and UCX would take them to mean that the
     * device can register a GPU's memory by its address.
     */
    "/sys/kernel/mm/memory_peers",
    "/sys/module/efa_nv_peermem",
    "/sys/module/nv_peer_mem",
    "/sys/module/nvidia_peermem",
};

static char tree[PATH_MAX];

static void find_tree(void)
{
    Dl_info self;

    if (!dladdr(tree, &self) || !realpath(self.dli_fname, tree) ||
        strlen(tree) + sizeof(TREE) > sizeof(tree))
        snprintf(tree, sizeof(tree), "/dev/null/"); /* under which nothing can be found */
    memcpy(strrchr(tree, '/'), TREE, sizeof(TREE));
}

static const char *tree_folder(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int saved_errno = errno;

    pthread_once(&once, find_tree);
    errno = saved_errno;
    return tree;
}

static bool is_under(const char *path, const char *root)
{
    for (; *root; root++, path++) {
        if (*path != *root)
            return false;
        while (*root == '/' && (path[1] == '/' || (path[1] == '.' && path[2] == '/')))
            path++;
    }
    return *path == '/' || *path == '\0';
}

bool vb_tree_claims(const char *path)
{
    for (size_t i = 0; path && i < VB_COUNT(roots); i++) {
        if (is_under(path, roots[i]))
            return true;
    }
    return false;
}

static bool is_node(const char *tidy)
{
    for (size_t i = 0; i < VB_COUNT(nodes); i++) {
        if (!strcmp(tidy, nodes[i]))
            return true;
    }
    return false;
}

bool vb_tree_tidy(const char *path, char tidy[PATH_MAX])
{
    char *end = tidy;

    if (strlen(path) >= PATH_MAX)
        return false;
    while (*(path += strspn(path, "/"))) {
        size_t length = strcspn(path, "/");

        if (length == 2 && path[0] == '.' && path[1] == '.') {
            char *slash = memrchr(tidy, '/', (size_t)(end - tidy));

            end = slash ? slash : tidy;
        } else if (length > 1 || path[0] != '.') {
            *end++ = '/';
            end = mempcpy(end, path, length);
        }
        path += length;
    }
    if (end == tidy)
        *end++ = '/';
    *end = '\0';
    return true;
}

const char *vb_tree_translate(const char *path, char buffer[PATH_MAX])
{
    if (!vb_tree_tidy(path, buffer))
        return path;

    /* The kernel holds a path that ends with a slash to being a folder. */
    const char *ending = path[strlen(path) - 1] == '/' ? "/" : "";
    const char *prefix = vb_tree_claims(buffer) ? tree_folder() : "";
    size_t prefix_length = strlen(prefix);
    size_t length = strlen(buffer);

    /* Programs only check that a node is a character device that they may use. */
    if (is_node(buffer))
        return *ending ? "/dev/null/" : "/dev/null";
    if (prefix_length + length + strlen(ending) >= PATH_MAX)
        return "";
    memmove(buffer + prefix_length, buffer, length);
    memcpy(mempcpy(buffer, prefix, prefix_length) + length, ending, strlen(ending) + 1);
    return buffer;
}

const char *vb_tree_disguise(const char *real)
{
    const char *folder = tree_folder();
    size_t length = strlen(folder);

    return !strncmp(real, folder, length) && real[length] == '/' ? real + length : real;
}

bool vb_tree_is_node(const char *path)
{
    char tidy[PATH_MAX];

    return vb_tree_tidy(path, tidy) && is_node(tidy);
}

bool vb_tree_is_read_only(const char *path)
{
    if (!vb_tree_claims(path))
        return false;

    char *tidy = alloca(PATH_MAX);

    return vb_tree_tidy(path, tidy) && vb_tree_claims(tidy) && !is_node(tidy);
}

/* Gives the path that an open file of the tree seems to have, or NULL for any other. */
static const char *attribute_behind(int fd, char target[PATH_MAX])
{
    char link[sizeof("/proc/thread-self/fd/2147483647")];

    snprintf(link, sizeof(link), "/proc/thread-self/fd/%d", fd);

    ssize_t length = readlink(link, target, PATH_MAX - 1);

    target[VB_MAX(length, 0)] = '\0';

    const char *seeming = strstr(target, TREE "/sys/") ? vb_tree_disguise(target) : target;

    return seeming == target ? NULL : seeming;
}

static int replace_contents(int fd, const char *text)
{
    int file = memfd_create("sysfs", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    if (file < 0)
        return errno;

    bool done = pwrite(file, text, strlen(text), 0) >= 0 &&
                fcntl(file, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK) == 0 &&
                dup3(file, fd, fcntl(fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0) == fd;
    int error = done ? 0 : errno;

    close(file);
    return error;
}

static VB_NOINLINE int fill_if_ours(int fd)
{
    char target[PATH_MAX];
    char text[VB_ATTRIBUTE_MAX] = "";
    int saved_errno = errno;
    const char *name = attribute_behind(fd, target);
    int error = name ? vb_attribute_read(name, text) : 0;

    if (name && !error)
        error = replace_contents(fd, text);
    errno = saved_errno;
    return error;
}

int vb_tree_fill(const char *path, int fd)
{
    const char *slash = strrchr(path, '/');

    /* A program that walks the tree opens files by their last names alone. */
    if (!vb_attribute_may_be_called(slash ? slash + 1 : path))
        return 0;
    return *path != '/' || strstr(path, "/infiniband") || strstr(path, "/rdma_cm/")
               ? fill_if_ours(fd)
               : 0;
}
