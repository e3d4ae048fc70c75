#include "loader/paths/tree.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/compiler.h"
#include "loader/host/tables.h"
#include "loader/interpose.h"
#include "loader/paths/attributes.h"
#include "loader/paths/host_files.h"
#include "loader/paths/names.h"

/* From the folder of this library. make-tree fills it. */
#define TREE "/loader/tree"
/* From TREE. */
#define PCI_TREE "/pci"
#define INTERFACES "/sys/class/net/"

DECLARE(char *, realpath, const char *path, char *resolved);

static const char *const roots[] = {
    "/dev/infiniband",
    "/sys/bus/pci/drivers/verbatim",
    "/sys/class/infiniband",
    "/sys/class/infiniband_verbs",
    "/sys/class/misc/rdma_cm",
    /*
     * The tree lacks the folders of peer memory, which hides them. NCCL and UCX would take them to
     * mean that the device can register a GPU's memory by its address.
     */
    "/sys/kernel/mm/memory_peers",
    "/sys/module/efa_nv_peermem",
    "/sys/module/nv_peer_mem",
    "/sys/module/nvidia_peermem",
};

/* In the PCI tree, the domain follows each of these. */
static const char *const pci_roots[] = {
    "/sys/bus/pci/devices/",
    "/sys/class/pci_bus/",
    "/sys/devices/pci",
};

static char tree[PATH_MAX];

/* Reading the settings for any relative path would fix them before a program has set its own. */
static _Atomic(const char *) likely_prefix = VB_USUAL_NAME_PREFIX;

/* From then on, any relative path may be the name of an interface. */
static atomic_bool has_listed_interfaces;

__attribute__((constructor)) static void note_prefix(void)
{
    static char prefix[VB_NAME_PREFIX_MAX + 1];
    const char *text = secure_getenv(vb_setting_table[VB_SETTING_NAME].variable);
    const char *kind = secure_getenv(vb_setting_table[VB_SETTING_DEVICE].variable);
    uint64_t device;

    if (kind && vb_setting_parse(&vb_setting_table[VB_SETTING_DEVICE], kind, &device) == 0)
        likely_prefix = vb_usual_name_prefix((enum vb_device_kind)device);
    if (!text || !*text)
        return;
    snprintf(prefix, sizeof(prefix), "%s", text);
    likely_prefix = prefix;
}

static char *libc_realpath(const char *path, char *resolved)
{
    return NEXT_VERSION(realpath, "GLIBC_2.3")(path, resolved);
}

static void find_tree(void)
{
    Dl_info self;

    if (!dladdr(tree, &self) || !libc_realpath(self.dli_fname, tree) ||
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

/* What follows `start` in a path that may have doubled slashes and "." in it, or else NULL. */
static const char *skip(const char *path, const char *start)
{
    for (; *start; start++, path++) {
        if (*path != *start)
            return NULL;
        while (*start == '/' && (path[1] == '/' || (path[1] == '.' && path[2] == '/')))
            path++;
    }
    return path;
}

bool vb_tree_claims(const char *path)
{
    if (!path || *path != '/')
        return false;
    for (size_t i = 0; i < VB_COUNT(roots); i++) {
        const char *rest = skip(path, roots[i]);

        if (rest && (*rest == '/' || *rest == '\0'))
            return true;
    }
    for (size_t i = 0; i < VB_COUNT(pci_roots); i++) {
        const char *rest = skip(path, pci_roots[i]);

        if (rest && skip(rest, VB_PCI_DOMAIN))
            return vb_sees_pci_tree();
    }
    return false;
}

bool vb_tree_concerns(const char *path)
{
    if (!path || !*path || *path == '/')
        return vb_tree_claims(path) || vb_is_host_file(path);
    return strstr(path, likely_prefix) || strstr(path, "device/net/") || has_listed_interfaces;
}

/* NULL unless the real path is in a tree. */
static char *stored_part(char *real)
{
    if (!strstr(real, TREE "/"))
        return NULL;

    char *stored = (char *)skip(real, tree_folder());

    if (!stored || *stored != '/')
        return NULL;
    return skip(stored, PCI_TREE "/") ? stored + strlen(PCI_TREE) : stored;
}

/* Of an open file or folder, or with AT_FDCWD of the working one. NULL unless it is in a tree. */
static char *stored_path_of(int fd, char buffer[PATH_MAX])
{
    char link[sizeof("/proc/thread-self/fd/-2147483648")] = "/proc/thread-self/cwd";
    int saved_errno = errno;

    if (fd != AT_FDCWD)
        snprintf(link, sizeof(link), "/proc/thread-self/fd/%d", fd);

    ssize_t length = readlink(link, buffer, PATH_MAX - 1);

    errno = saved_errno;
    buffer[VB_MAX(length, 0)] = '\0';
    return stored_part(buffer);
}

static bool prepend(char path[PATH_MAX], const char *start)
{
    size_t length = strlen(start);

    if (length + strlen(path) >= PATH_MAX)
        return false;
    memmove(path + length, path, strlen(path) + 1);
    memcpy(path, start, length); /* NOLINT(bugprone-not-null-terminated-result): the rest follows */
    return true;
}

static bool make_real(char stored[PATH_MAX])
{
    return (!vb_sees_pci_tree() || prepend(stored, PCI_TREE)) && prepend(stored, tree_folder());
}

/* ".." leads to the parent of a link's target, and programs find a device's PCI function by that.
 */
static VB_NOINLINE bool follow_links(char stored[PATH_MAX])
{
    char real[PATH_MAX];
    int saved_errno = errno;
    bool exists = make_real(stored) && libc_realpath(stored, real);
    const char *target = exists ? stored_part(real) ?: real : "";

    memcpy(stored, target, strlen(target) + 1);
    errno = saved_errno;
    return exists;
}

/* A path that is being turned into its stored form, with no ".", ".." or doubled slashes. */
struct walk {
    char *stored; /* has PATH_MAX bytes, and is empty at the root */
    bool ends_at_interface;
};

static bool is_in_pci_tree(const struct walk *walk)
{
    return vb_tree_claims(walk->stored) && vb_sees_pci_tree();
}

static bool go_up(struct walk *walk)
{
    if (is_in_pci_tree(walk) && !follow_links(walk->stored))
        return false;
    *(strrchr(walk->stored, '/') ?: walk->stored) = '\0';
    return true;
}

static bool go_down(struct walk *walk, const char *name)
{
    char buffer[IBV_SYSFS_NAME_MAX];
    size_t length = strlen(walk->stored);

    if (is_in_pci_tree(walk) && vb_name_is_interface(walk->stored, name)) {
        walk->ends_at_interface = true;
        snprintf(walk->stored, PATH_MAX, INTERFACES "%s", name);
        return true;
    }
    if (length + 1 + VB_MAX(strlen(name), sizeof(buffer)) >= PATH_MAX)
        return false;
    snprintf(walk->stored + length, PATH_MAX - length, "/%s", name);
    if (!is_in_pci_tree(walk))
        return true;
    walk->stored[length] = '\0';
    name = vb_name_store(walk->stored, name, buffer);
    if (name)
        snprintf(walk->stored + length, PATH_MAX - length, "/%s", name);
    return name;
}

/* Returns false if the path leads through something that is hidden or is not there. */
static bool walk_along(struct walk *walk, const char *path)
{
    for (size_t length; *(path += strspn(path, "/")); path += length) {
        char name[NAME_MAX + 2]; /* one that is cut short here is still too long */

        length = strcspn(path, "/");
        snprintf(name, sizeof(name), "%.*s", (int)length, path);
        walk->ends_at_interface = false;
        if (!strcmp(name, "..") ? !go_up(walk) : strcmp(name, ".") != 0 && !go_down(walk, name))
            return false;
    }
    if (!*walk->stored)
        snprintf(walk->stored, PATH_MAX, "/");
    return true;
}

/* Returns false if the path is none of the tree's business after all. */
static bool begin_walk(struct walk *walk, int folder, const char *path)
{
    *walk->stored = '\0';
    if (strlen(path) >= PATH_MAX)
        return false;

    const char *start = *path == '/' ? "" : stored_path_of(folder, walk->stored);

    if (!start || (*start && !(vb_tree_claims(start) && vb_sees_pci_tree())))
        return false;
    memmove(walk->stored, start, strlen(start) + 1);
    if (!vb_is_host_file(path))
        likely_prefix = vb_settings()->name_prefix;
    return true;
}

static bool is_node(const char *stored)
{
    const char *name = skip(stored, "/dev/infiniband/");
    uint32_t index = vb_device_index_in(stored);

    return name && (!strcmp(name, "rdma_cm") || (vb_device_is_present(index) &&
                                                 !strcmp(name, vb_device_at(index)->ibv.dev_name)));
}

/* Gives the real path, or an empty one, which the kernel does not find. */
static const char *finish_walk(struct walk *walk, const char *path)
{
    /* The kernel holds a path that ends with a slash to being a folder. */
    bool is_folder = path[strlen(path) - 1] == '/';

    if (!walk_along(walk, path))
        return "";
    /* Programs only check that a node is a character device that they may use. */
    if (is_node(walk->stored))
        return is_folder ? "/dev/null/" : "/dev/null";
    if ((vb_tree_claims(walk->stored) && !make_real(walk->stored)) ||
        strlen(walk->stored) + 1 >= PATH_MAX)
        return "";
    vb_append(walk->stored, PATH_MAX, "%s", is_folder ? "/" : "");
    return vb_is_host_file(walk->stored) ? vb_host_file_translate(walk->stored) : walk->stored;
}

const char *vb_tree_translate(int folder, const char *path, char buffer[PATH_MAX])
{
    struct walk walk = {buffer};

    return begin_walk(&walk, folder, path) ? finish_walk(&walk, path) : path;
}

bool vb_tree_resolve(const char *path, char resolved[PATH_MAX])
{
    char stored[PATH_MAX];
    struct walk walk = {stored};
    const char *real = begin_walk(&walk, AT_FDCWD, path) ? finish_walk(&walk, path) : path;

    if (!libc_realpath(real, resolved))
        return false;

    char *seeming = is_node(stored) ? stored : stored_part(resolved);

    if (seeming) {
        vb_names_reveal_in_path(seeming);
        memmove(resolved, seeming, strlen(seeming) + 1);
    }
    return true;
}

ssize_t vb_tree_read_link(int folder, const char *path, char *target, size_t size)
{
    char stored[PATH_MAX];
    char text[PATH_MAX];
    struct walk walk = {stored};

    if (!begin_walk(&walk, folder, path) || size == 0)
        return syscall(SYS_readlinkat, folder, path, target, size);

    const char *real = finish_walk(&walk, path);
    ssize_t length = walk.ends_at_interface
                         ? snprintf(text, sizeof(text), "%s", real)
                         : syscall(SYS_readlinkat, AT_FDCWD, real, text, sizeof(text) - 1);

    if (length < 0)
        return length;
    text[length] = '\0';
    vb_names_reveal_in_path(text);
    size = VB_MIN(strlen(text), size);
    memcpy(target, text, size);
    return (ssize_t)size;
}

static VB_NOINLINE bool reveal_if_ours(int folder, char *name)
{
    char buffer[PATH_MAX];
    int saved_errno = errno;
    const char *stored = stored_path_of(folder, buffer);
    bool is_shown = !stored || !vb_sees_pci_tree() || vb_name_reveal(stored, name);

    if (stored && !strcmp(basename(stored), "net"))
        has_listed_interfaces = true;
    errno = saved_errno;
    return is_shown;
}

bool vb_tree_shows_entry(int folder, char *name)
{
    return !vb_name_may_vary(name) || reveal_if_ours(folder, name);
}

bool vb_tree_is_read_only(const char *path)
{
    if (!vb_tree_claims(path))
        return false;

    struct walk walk = {alloca(PATH_MAX)};

    return begin_walk(&walk, AT_FDCWD, path) && walk_along(&walk, path) &&
           vb_tree_claims(walk.stored) && !is_node(walk.stored);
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
    const char *name = stored_path_of(fd, target);
    int error = name ? vb_attribute_read(name, text) : 0;

    if (name && !error)
        error = replace_contents(fd, text);
    errno = saved_errno;
    return error;
}

static VB_NOINLINE int fill_if_host_table(int fd)
{
    char *text;
    int saved_errno = errno;
    int error = vb_host_table_read(fd, &text);

    if (text && !error)
        error = replace_contents(fd, text);
    free(text);
    errno = saved_errno;
    return error;
}

int vb_tree_fill(const char *path, int fd)
{
    int error = vb_may_be_host_table(path) ? fill_if_host_table(fd) : 0;

    if (error)
        return error;

    const char *slash = strrchr(path, '/');

    /* A program that walks the tree opens files by their last names alone. */
    if (!vb_attribute_may_be_called(slash ? slash + 1 : path))
        return 0;
    return *path != '/' || strstr(path, "/infiniband") || strstr(path, "/rdma_cm/") ||
                   strstr(path, VB_PCI_DOMAIN)
               ? fill_if_ours(fd)
               : 0;
}
