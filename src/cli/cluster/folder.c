#include "cli/cluster/folder.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/random.h"
#include "cli/cluster/on.h"
#include "link/tcp/secret.h"

#define NAME_PREFIX "verbatim-cluster-"
#define NAME_FORMAT "%s/" NAME_PREFIX "%016" PRIx64
#define FOLDER_MODE 0755
#define DEEPEST_NESTING 8

/* It goes into PATH and into launchers' command lines, and each host has its own /dev/shm. */
static bool will_do(const char *parent)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-";

    return snprintf(NULL, 0, NAME_FORMAT, parent, UINT64_C(0)) < VB_CLUSTER_FOLDER_MAX &&
           !parent[strspn(parent, plain)] && strncmp(parent, "/dev/", strlen("/dev/")) != 0 &&
           access(parent, W_OK | X_OK) == 0;
}

void vb_folder_name(struct vb_cluster *cluster)
{
    char parent[PATH_MAX];
    bool is_given = realpath(getenv("TMPDIR") ?: "", parent) && will_do(parent);

    vb_append(cluster->folder, sizeof(cluster->folder), NAME_FORMAT, is_given ? parent : "/tmp",
              cluster->id);
}

/* Makes a file, or rewrites one that may be mounted somewhere. */
static VB_PRINTF(2) bool write_file(const char *path, const char *format, ...)
{
    FILE *file = fopen(path, "we");
    va_list values;

    if (!file)
        return false;
    va_start(values, format);
    vfprintf(file, format, values);
    va_end(values);
    return fclose(file) == 0;
}

static bool write_description(void)
{
    FILE *file = fopen(vb_cluster_path(0, VB_CLUSTER_FILE), "we");

    if (file)
        fwrite(vb_cluster(), sizeof(struct vb_cluster), 1, file);
    return file && fclose(file) == 0;
}

/* The hosts come first, so that they win over any of the machine's entries. */
static bool write_names(void)
{
    FILE *file = fopen(vb_cluster_path(0, VB_NAMES_FILE), "we");

    if (!file)
        return false;
    for (unsigned host = 1; host <= vb_cluster()->host_count; host++) {
        fprintf(file, "%s h%u h%u-" VB_RAIL_NAME "0\n", inet_ntoa(vb_cluster_address(host, 0)),
                host, host);
        for (unsigned rail = 1; rail < vb_cluster()->rail_count; rail++)
            fprintf(file, "%s h%u-" VB_RAIL_NAME "%u\n", inet_ntoa(vb_cluster_address(host, rail)),
                    host, rail);
    }

    FILE *machines = fopen("/etc/hosts", "re");

    for (int byte; machines && (byte = getc(machines)) != EOF;)
        putc(byte, file);
    if (machines)
        fclose(machines);
    return fclose(file) == 0;
}

/* Scripts get the very command that made the cluster, wherever that is. */
static bool link_commands(void)
{
    char command[PATH_MAX];

    return realpath("/proc/self/exe", command) &&
           mkdir(vb_cluster_path(0, VB_COMMANDS_FOLDER), FOLDER_MODE) == 0 &&
           symlink(command, vb_cluster_path(0, VB_COMMANDS_FOLDER "/verbatim")) == 0 &&
           symlink(command, vb_cluster_path(0, VB_COMMANDS_FOLDER "/" VB_ON_ALIAS)) == 0;
}

/* What sysfs would have for an interface of a host that has no network namespace. */
static bool describe_interface(unsigned host, unsigned rail)
{
    struct vb_mac mac = vb_cluster_mac(host, rail);
    char address[sizeof("00:00:00:00:00:00")] = "";
    char index[16];
    char mtu[16];
    const char *const attributes[][2] = {
        {"addr_len", "6"},   {"address", address}, {"carrier", "1"},
        {"duplex", "full"},  {"ifindex", index},   {"mtu", mtu},
        {"operstate", "up"}, {"speed", "10000"},   {"type", "1"},
    };
    char folder[sizeof(struct vb_cluster_path) + 16];
    char path[PATH_MAX];

    for (size_t i = 0; i < sizeof(mac.bytes); i++)
        vb_append(address, sizeof(address), "%s%02x", i ? ":" : "", mac.bytes[i]);
    snprintf(index, sizeof(index), "%u", VB_FIRST_RAIL_INDEX + rail);
    snprintf(mtu, sizeof(mtu), "%u", VB_RAIL_MTU);
    snprintf(folder, sizeof(folder), "%s/" VB_RAIL_NAME "%u",
             vb_cluster_path(host, VB_INTERFACES_FOLDER), rail);

    bool done = mkdir(folder, FOLDER_MODE) == 0;

    for (size_t i = 0; done && i < VB_COUNT(attributes); i++) {
        snprintf(path, sizeof(path), "%s/%s", folder, attributes[i][0]);
        done = write_file(path, "%s\n", attributes[i][1]);
    }
    return done;
}

static bool fill_host(unsigned host)
{
    if (mkdir(vb_cluster_path(host, ""), FOLDER_MODE) != 0 ||
        mkdir(vb_cluster_path(host, VB_INTERFACES_FOLDER), FOLDER_MODE) != 0)
        return false;
    if (vb_cluster()->kind == VB_CLUSTER_NAMESPACES)
        return true;

    bool done = write_file(vb_cluster_path(host, VB_HOSTNAME_FILE), "h%u\n", host) &&
                symlink("/sys/devices/virtual/net/lo",
                        vb_cluster_path(host, VB_INTERFACES_FOLDER "/lo")) == 0;

    for (unsigned rail = 0; done && rail < vb_cluster()->rail_count; rail++)
        done = describe_interface(host, rail);
    return done;
}

static bool fill(char *why)
{
    bool done = write_description() && write_names() && link_commands();

    for (unsigned host = 1; done && host <= vb_cluster()->host_count; host++)
        done = fill_host(host);
    if (!done)
        return vb_because(why, "%s cannot be filled: %m", vb_cluster()->folder);
    return vb_secret_create(vb_cluster_path(0, VB_KEY_FILE), why);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    remove(path);
    return 0;
}

static void remove_tree(const char *path)
{
    nftw(path, remove_entry, DEEPEST_NESTING, FTW_DEPTH | FTW_PHYS);
}

/* Gives a descriptor that holds the lock, or -1. */
static int lock_folder(const char *path, int how)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

    if (fd < 0 || flock(fd, how) == 0)
        return fd;
    close(fd);
    return -1;
}

/* A keeper has the lock before it writes the description, and until it ends. */
static void remove_if_stale(const char *path)
{
    int fd = lock_folder(path, LOCK_EX | LOCK_NB);
    struct stat status;

    if (fd < 0)
        return;
    if (fstat(fd, &status) == 0 && status.st_uid == geteuid() &&
        faccessat(fd, VB_CLUSTER_FILE, F_OK, 0) == 0)
        remove_tree(path);
    close(fd);
}

/* They are left if all of a cluster's processes are killed at once, as with its control group. */
static void remove_stale_folders(void)
{
    char pattern[VB_CLUSTER_FOLDER_MAX];
    glob_t found;

    memcpy(pattern, vb_cluster()->folder, sizeof(pattern));

    char *digits = strrchr(pattern, '/') + 1 + strlen(NAME_PREFIX);

    memset(digits, '?', strlen(digits));
    if (glob(pattern, GLOB_NOSORT, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc; i++)
        remove_if_stale(found.gl_pathv[i]);
    globfree(&found);
}

bool vb_folder_create(char why[VB_SENTENCE_MAX])
{
    /* A daemon that gives up root must still find out where it is. */
    umask(~FOLDER_MODE & ACCESSPERMS);
    remove_stale_folders();
    if (mkdir(vb_cluster()->folder, FOLDER_MODE) != 0)
        return vb_because(why, "%s cannot be made: %m", vb_cluster()->folder);
    lock_folder(vb_cluster()->folder, LOCK_EX);
    if (fill(why))
        return true;
    vb_folder_remove();
    return false;
}

/* A random UUID, as the kernel's is. */
static bool write_boot_id(unsigned host)
{
    uint64_t high = vb_random();
    uint64_t low = vb_random();

    return write_file(vb_cluster_path(host, VB_BOOT_ID_FILE),
                      "%08" PRIx64 "-%04" PRIx64 "-4%03" PRIx64 "-%04" PRIx64 "-%012" PRIx64 "\n",
                      high >> 32, high >> 16 & 0xffff, high & 0xfff, 0x8000 | low >> 50,
                      low & 0xffffffffffff);
}

/* Root's daemons may bind as any user, and anyone may take a loopback port in any case. */
static bool clear_ports(unsigned host)
{
    return write_file(vb_cluster_path(host, VB_PORTS_FILE), "%s", "") &&
           chmod(vb_cluster_path(host, VB_PORTS_FILE), geteuid() == 0 ? 0666 : 0600) == 0;
}

bool vb_folder_boot_host(char why[VB_SENTENCE_MAX])
{
    unsigned host = vb_cluster()->host;

    return (write_boot_id(host) &&
            (vb_cluster()->kind == VB_CLUSTER_NAMESPACES || clear_ports(host))) ||
           vb_because(why, "%s cannot be filled: %m", vb_cluster_path(host, ""));
}

void vb_folder_remove(void)
{
    remove_tree(vb_cluster()->folder);
}
