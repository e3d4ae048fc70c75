#include "loader/paths/pci.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "adapter/personality.h"
#include "loader/paths/names.h"

#define ROOT_PORT_PART 0x0001
#define CLASS_ETHERNET 0x020000
#define CLASS_INFINIBAND 0x020700
#define CLASS_BRIDGE 0x060400
#define MASK_GROUP_BITS 32

#define SAY(text, ...) vb_append(text, VB_ATTRIBUTE_MAX, __VA_ARGS__)

struct function {
    uint32_t device_index;
    bool is_root_port;
};

/* Gives an empty text if the file cannot be read. */
static void read_line(const char *path, char text[VB_ATTRIBUTE_MAX])
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? 0 : read(fd, text, VB_ATTRIBUTE_MAX - 1);

    if (fd >= 0)
        close(fd);
    text[VB_MAX(length, 0)] = '\0';
    text[strcspn(text, "\n")] = '\0';
}

/* From the kernel's form, such as "0-3,8". */
static cpu_set_t parse_list(const char *list)
{
    cpu_set_t set;

    CPU_ZERO(&set);
    for (char *end; *list; list = end + (*end == ',')) {
        unsigned long first = strtoul(list, &end, 10);

        if (end == list)
            break;

        unsigned long last = *end == '-' ? strtoul(end + 1, &end, 10) : first;

        for (; first <= last && first < CPU_SETSIZE; first++)
            CPU_SET(first, &set);
    }
    return set;
}

/* Devices are dealt out in turn to the nodes that have cores. -1 if the kernel knows no nodes. */
static int numa_node_of(struct function function)
{
    char list[VB_ATTRIBUTE_MAX];

    read_line("/sys/devices/system/node/has_cpu", list);

    cpu_set_t nodes = parse_list(list);
    uint32_t turn = function.device_index % (uint32_t)VB_MAX(CPU_COUNT(&nodes), 1);

    for (int node = 0; node < CPU_SETSIZE; node++) {
        if (CPU_ISSET(node, &nodes) && turn-- == 0)
            return node;
    }
    return -1;
}

static void say_numa_node(char *text, struct function function)
{
    SAY(text, "%d", numa_node_of(function));
}

static void say_cpu_list(char *text, struct function function)
{
    char path[64] = "/sys/devices/system/cpu/online";
    int node = numa_node_of(function);

    if (node >= 0)
        snprintf(path, sizeof(path), "/sys/devices/system/node/node%d/cpulist", node);
    read_line(path, text);
}

static void say_cpu_mask(char *text, struct function function)
{
    say_cpu_list(text, function);

    cpu_set_t cpus = parse_list(text);

    *text = '\0';
    for (int first = CPU_SETSIZE - MASK_GROUP_BITS; first >= 0; first -= MASK_GROUP_BITS) {
        uint32_t group = 0;

        for (int bit = 0; bit < MASK_GROUP_BITS; bit++)
            group |= (uint32_t)(CPU_ISSET(first + bit, &cpus) != 0) << bit;
        if (group || *text)
            SAY(text, "%s%08x", *text ? "," : "", group);
    }
}

static void say_class(char *text, struct function function)
{
    unsigned own = vb_personality()->is_roce || vb_personality()->has_only_gids ? CLASS_ETHERNET
                                                                                : CLASS_INFINIBAND;

    SAY(text, "0x%06x", function.is_root_port ? CLASS_BRIDGE : own);
}

static void say_vendor(char *text, struct function function)
{
    SAY(text, "0x%04x", function.is_root_port ? VB_NO_PCI_VENDOR : vb_personality()->pci_vendor);
}

static void say_part(char *text, struct function function)
{
    SAY(text, "0x%04x", function.is_root_port ? ROOT_PORT_PART : vb_personality()->part_id);
}

/* Sixteen lanes of PCIe 4.0 carry a port's 200 Gb/s. */
static void say_speed(char *text, struct function function)
{
    SAY(text, "16.0 GT/s PCIe");
}

static void say_width(char *text, struct function function)
{
    SAY(text, "16");
}

static const struct file {
    const char *name;
    void (*say)(char *text, struct function function);
} files[] = {
    {"class", say_class},
    {"vendor", say_vendor},
    {"device", say_part},
    {"subsystem_vendor", say_vendor},
    {"subsystem_device", say_part},
    {"numa_node", say_numa_node},
    {"local_cpus", say_cpu_mask},
    {"local_cpulist", say_cpu_list},
    {"current_link_speed", say_speed},
    {"max_link_speed", say_speed},
    {"current_link_width", say_width},
    {"max_link_width", say_width},
};

static const struct file *find_file(const char *last_name)
{
    for (size_t i = 0; i < VB_COUNT(files); i++) {
        if (!strcmp(last_name, files[i].name))
            return &files[i];
    }
    return NULL;
}

bool vb_pci_file_exists(const char *last_name)
{
    return find_file(last_name);
}

void vb_pci_file_read(const char *path, char text[VB_ATTRIBUTE_MAX])
{
    const struct file *file = find_file(basename(path));

    if (file)
        file->say(text, (struct function){vb_device_index_in(path), !strstr(path, ":00.0/")});
}
