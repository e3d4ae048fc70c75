#include "cli/cluster/namespaces.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cli/cluster/folder.h"

bool vb_write_setting(const char *path, const char *text, char why[VB_SENTENCE_MAX])
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    bool done = fd >= 0 && write(fd, text, strlen(text)) >= 0;

    if (!done)
        vb_because(why, "%s: %m", path);
    if (fd >= 0)
        close(fd);
    return done;
}

static bool map_id(const char *path, unsigned id, char *why)
{
    char line[32];

    snprintf(line, sizeof(line), "%u %u 1", id, id);
    return vb_write_setting(path, line, why);
}

bool vb_namespaces_enter_network(char why[VB_SENTENCE_MAX])
{
    uid_t user = geteuid();
    gid_t group = getegid();

    /* Root's daemons could not become other users in a user namespace. */
    if (user == 0 && unshare(CLONE_NEWNET) == 0)
        return true;
    if (unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0)
        return vb_because(why, "unshare: %m");
    return vb_write_setting("/proc/self/setgroups", "deny", why) &&
           map_id("/proc/self/uid_map", user, why) && map_id("/proc/self/gid_map", group, why);
}

static bool mount_at(const char *target, const char *source, const char *type, unsigned long flags,
                     char *why)
{
    return mount(source, target, type, flags, NULL) == 0 ||
           vb_because(why, "mount on %s: %m", target);
}

/* A machine need not have the file or folder that a host would get its own of. */
static bool cover(const char *target, const char *source, const char *type, unsigned long flags,
                  char *why)
{
    return access(target, F_OK) != 0 || mount_at(target, source, type, flags, why);
}

/* In a user namespace, a new sysfs must be no more lenient than the one that is there. */
static unsigned long sysfs_flags(void)
{
    unsigned long flags = MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC;
    struct statvfs status = {0};

    statvfs("/sys", &status);
    if (status.f_flag & ST_NODIRATIME)
        flags |= MS_NODIRATIME;
    if (status.f_flag & ST_NOATIME)
        return flags | MS_NOATIME;
    return flags | (status.f_flag & ST_RELATIME ? MS_RELATIME : MS_STRICTATIME);
}

/*
 * A sysfs shows the interfaces of the namespace that mounted it. Only those folders are taken from
 * a new one, so that what is mounted under /sys stays.
 */
static bool show_own_interfaces(char *why)
{
    static const char *const folders[] = {"/sys/class/net", "/sys/devices/virtual/net"};
    struct vb_cluster_path fresh = vb_cluster_format_path(vb_cluster()->host, VB_INTERFACES_FOLDER);
    char source[PATH_MAX];

    if (mount("sysfs", fresh.text, "sysfs", sysfs_flags(), NULL) != 0)
        return vb_because(why, "mount of sysfs: %m");
    for (size_t i = 0; i < VB_COUNT(folders); i++) {
        snprintf(source, sizeof(source), "%s%s", fresh.text, folders[i] + strlen("/sys"));
        if (!cover(folders[i], source, NULL, MS_BIND, why))
            return false;
    }
    return umount2(fresh.text, MNT_DETACH) == 0 || vb_because(why, "umount: %m");
}

bool vb_namespaces_enter_host(char why[VB_SENTENCE_MAX])
{
    unsigned host = vb_cluster()->host;
    char name[16];

    snprintf(name, sizeof(name), "h%u", host);
    if (unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWUTS | CLONE_NEWIPC) != 0)
        return vb_because(why, "unshare: %m");
    if (sethostname(name, strlen(name)) != 0)
        return vb_because(why, "sethostname: %m");
    return mount_at("/", "none", NULL, MS_REC | MS_SLAVE, why) && show_own_interfaces(why) &&
           cover("/proc/sys/kernel/random/boot_id", vb_cluster_path(host, VB_BOOT_ID_FILE), NULL,
                 MS_BIND, why) &&
           cover("/etc/hosts", vb_cluster_path(0, VB_NAMES_FILE), NULL, MS_BIND, why) &&
           cover("/dev/shm", "tmpfs", "tmpfs", MS_NOSUID | MS_NODEV, why);
}

void vb_namespaces_drop_capabilities(void)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};

    if (geteuid() != 0)
        syscall(SYS_capset, &header, none);
}

static bool setting_is(const char *path, const char *value)
{
    FILE *file = fopen(path, "re");
    char line[32] = "";

    if (!file)
        return false;

    bool is_equal = fgets(line, sizeof(line), file) && !strcmp(line, value);

    fclose(file);
    return is_equal;
}

const char *vb_namespaces_remedy(void)
{
    static const struct {
        const char *path;
        const char *forbidding;
        const char *remedy;
    } settings[] = {
        {"/proc/sys/user/max_user_namespaces", "0\n",
         "run sudo sysctl user.max_user_namespaces=10000"},
        {"/proc/sys/user/max_net_namespaces", "0\n",
         "run sudo sysctl user.max_net_namespaces=10000"},
        {"/proc/sys/kernel/unprivileged_userns_clone", "0\n",
         "run sudo sysctl kernel.unprivileged_userns_clone=1"},
        {"/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n",
         "run sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"},
    };

    /* There the settings are the machine's, and not what stands in the way. */
    if (access("/.dockerenv", F_OK) == 0 || access("/run/.containerenv", F_OK) == 0)
        return "start the container with --privileged";
    for (size_t i = 0; i < VB_COUNT(settings); i++) {
        if (setting_is(settings[i].path, settings[i].forbidding))
            return settings[i].remedy;
    }
    return "allow user namespaces and veth interfaces, or make the container privileged";
}
