#include "loader/paths/host_files.h"

#include <string.h>

#include "base/cluster.h"

static const struct host_file {
    const char *path;
    const char *name; /* in the host's folder */
} host_files[] = {
    {"/proc/sys/kernel/hostname", VB_HOSTNAME_FILE},
    {"/proc/sys/kernel/random/boot_id", VB_BOOT_ID_FILE},
    {"/sys/class/net", VB_INTERFACES_FOLDER},
};

/* What follows `start`, or NULL. Not by strncmp(), which may be a sanitizer's that is not ready. */
static const char *skip(const char *path, const char *start)
{
    while (*start && *path == *start) {
        path++;
        start++;
    }
    return !*start && (!*path || *path == '/') ? path : NULL;
}

static const struct host_file *find(const char *path)
{
    for (size_t i = 0; path && i < VB_COUNT(host_files); i++) {
        if (skip(path, host_files[i].path))
            return &host_files[i];
    }
    return NULL;
}

bool vb_is_host_file(const char *path)
{
    return find(path) && vb_is_on_cluster_host(VB_CLUSTER_LOOPBACK);
}

const char *vb_host_file_translate(char path[PATH_MAX])
{
    const struct host_file *file = find(path);
    const char *rest = skip(path, file->path);
    struct vb_cluster_path start = vb_cluster_format_path(vb_cluster()->host, file->name);
    size_t length = strlen(start.text);

    if (length + strlen(rest) >= PATH_MAX)
        return "";
    memmove(path + length, rest, strlen(rest) + 1);
    return memcpy(path, start.text, length);
}
