#include "base/cluster.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"

#define NETWORK (198U << 24 | 18U << 16)
/* A walk starts again if an ancestor ends meanwhile. */
#define MOST_WALKS 4

static struct vb_cluster own;
static char scope[sizeof("0123456789abcdef/h4294967295/")];

static bool is_sound(const struct vb_cluster *cluster)
{
    return cluster->version == VB_CLUSTER_VERSION &&
           (cluster->kind == VB_CLUSTER_NAMESPACES || cluster->kind == VB_CLUSTER_LOOPBACK) &&
           cluster->host_count - 1 < VB_MAX_HOSTS && cluster->rail_count - 1 < VB_MAX_RAILS &&
           memchr(cluster->folder, '\0', sizeof(cluster->folder));
}

static unsigned find_host(const char *name, unsigned count)
{
    char *end;

    if ((name[0] != 'h' && name[0] != 'H') || name[1] < '1' || name[1] > '9')
        return 0;

    unsigned long number = strtoul(name + 1, &end, 10);

    return !*end && number <= count ? (unsigned)number : 0;
}

static void enter(const struct vb_cluster *cluster)
{
    own = cluster ? *cluster : (struct vb_cluster){0};
    scope[0] = '\0';
    if (own.kind == VB_CLUSTER_LOOPBACK && own.host)
        snprintf(scope, sizeof(scope), "%" PRIx64 "/h%u/", own.id, own.host);
}

/* By system calls, since the library that stands in for open(2) asks which host it is on. */
static long read_file(const char *path, void *data, size_t size)
{
    int fd = (int)syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

    if (fd < 0)
        return -1;

    long length = syscall(SYS_read, fd, data, size);

    vb_close(fd);
    return length;
}

/* Gives the number of the host whose process is an ancestor, 0 if none is, or -1. */
static int walk_up(const struct vb_cluster *cluster)
{
    for (pid_t pid = getppid(); pid > 1;) {
        char path[sizeof("/proc/2147483647/stat")];
        char status[96] = "";

        snprintf(path, sizeof(path), "/proc/%d/stat", pid);
        read_file(path, status, sizeof(status) - 1);

        /* It is "PID (NAME) STATE PARENT" and then numbers. */
        char *name_end = strrchr(status, ')');

        if (!name_end || strlen(name_end) <= strlen(") S"))
            return -1;
        pid = (pid_t)strtol(name_end + strlen(") S"), NULL, 10);
        *name_end = '\0';

        const char *name = strstr(status, "(" VB_HOST_PROCESS_PREFIX);

        if (pid == cluster->keeper && name)
            return (int)find_host(name + strlen("(" VB_HOST_PROCESS_PREFIX), cluster->host_count);
    }
    return 0;
}

/* The variable is for a process that cannot see its ancestors, as in a PID namespace of its own. */
static unsigned find_own_host(const struct vb_cluster *cluster)
{
    int host = -1;

    for (unsigned walks = 0; host < 0 && walks < MOST_WALKS; walks++)
        host = walk_up(cluster);
    return host > 0 ? (unsigned)host
                    : find_host(secure_getenv(VB_HOST_VARIABLE) ?: "", cluster->host_count);
}

static void read_description(void)
{
    const char *folder = secure_getenv(VB_CLUSTER_VARIABLE);
    char path[VB_CLUSTER_FOLDER_MAX + sizeof("/" VB_CLUSTER_FILE)];
    struct vb_cluster found;
    int saved_errno = errno;

    if (!folder || !*folder || strlen(folder) >= VB_CLUSTER_FOLDER_MAX)
        return;
    snprintf(path, sizeof(path), "%s/" VB_CLUSTER_FILE, folder);
    if (read_file(path, &found, sizeof(found)) == sizeof(found) && is_sound(&found)) {
        found.host = find_own_host(&found);
        enter(&found);
    }
    errno = saved_errno;
}

const struct vb_cluster *vb_cluster(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, read_description);
    return own.version ? &own : NULL;
}

/* For scripts. Not by setenv(3): bash has its own, which cannot be called before its main(). */
static void correct_variable(void)
{
    static char setting[sizeof(VB_HOST_VARIABLE "=h4294967295")];

    snprintf(setting, sizeof(setting), VB_HOST_VARIABLE "=h%u", own.host);
    for (char **variable = environ; variable && *variable; variable++) {
        if (!strncmp(*variable, setting, strlen(VB_HOST_VARIABLE "=")) &&
            strcmp(*variable, setting) != 0)
            *variable = setting;
    }
}

/* Daemons clear their environment, and change their root. */
__attribute__((constructor)) static void read_early(void)
{
    if (vb_cluster() && own.host)
        correct_variable();
}

void vb_cluster_enter(const struct vb_cluster *cluster)
{
    vb_cluster();
    enter(cluster);
}

bool vb_is_on_cluster_host(enum vb_cluster_kind kind)
{
    return vb_cluster() && own.host && own.kind == kind;
}

unsigned vb_cluster_find_host(const char *name)
{
    return vb_cluster() ? find_host(name, own.host_count) : 0;
}

struct in_addr vb_cluster_address(unsigned host, unsigned rail)
{
    return (struct in_addr){htonl(NETWORK | rail << 8 | host)};
}

bool vb_cluster_spans(struct in_addr address)
{
    return ntohl(address.s_addr) >> 16 == NETWORK >> 16;
}

bool vb_cluster_locate(struct in_addr address, unsigned *host, unsigned *rail)
{
    unsigned its_host = ntohl(address.s_addr) & UINT8_MAX;
    unsigned its_rail = ntohl(address.s_addr) >> 8 & UINT8_MAX;

    if (!vb_cluster() || !vb_cluster_spans(address) || its_host - 1 >= own.host_count ||
        its_rail >= own.rail_count)
        return false;
    *host = its_host;
    *rail = its_rail;
    return true;
}

struct vb_mac vb_cluster_mac(unsigned host, unsigned rail)
{
    return (struct vb_mac){{0x02, 'v', 'b', 0, (uint8_t)rail, (uint8_t)host}};
}

const char *vb_cluster_scope(void)
{
    vb_cluster();
    return scope;
}

struct vb_cluster_path vb_cluster_format_path(unsigned host, const char *file)
{
    struct vb_cluster_path path;

    vb_cluster();
    if (host)
        snprintf(path.text, sizeof(path.text), "%s/h%u/%s", own.folder, host, file);
    else
        snprintf(path.text, sizeof(path.text), "%s/%s", own.folder, file);
    return path;
}
