#include "loader/paths/names.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "adapter/personality.h"

/* Two digits follow each: a device's index, or twice that plus a port's number less 1. */
#define DEVICE_PLACEHOLDER "verbatim-device-number-"
#define INTERFACE_PLACEHOLDER "verbatim-interface-"

_Static_assert(sizeof(DEVICE_PLACEHOLDER) > VB_NAME_PREFIX_MAX, "a name fits in its place");
_Static_assert(sizeof(INTERFACE_PLACEHOLDER) >= IF_NAMESIZE, "a name fits in its place");

bool vb_sees_pci_tree(void)
{
    return vb_port_count() > 1 || strcmp(vb_settings()->name_prefix, VB_USUAL_NAME_PREFIX) != 0 ||
           vb_gid_table_size() != VB_GID_ADDRESSES || !vb_device_is_present(0) ||
           vb_personality()->has_direct_verbs;
}

/* What follows `prefix`, or NULL if the name does not begin with it. */
static const char *after(const char *name, const char *prefix)
{
    return strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : NULL;
}

/* Gives -1 unless the name is `prefix` and a small number. */
static int number_after(const char *name, const char *prefix)
{
    const char *digits = after(name, prefix);
    size_t count = digits ? strspn(digits, "0123456789") : 0;

    return count >= 1 && count <= 2 && (!digits[count] || digits[count] == '/')
               ? (int)strtol(digits, NULL, 10)
               : -1;
}

/* The index of the device that a stored name belongs to, or -1. A path may follow the name. */
static int device_named(const char *name)
{
    const char *bus = after(after(name, "pci") ?: name, VB_PCI_DOMAIN);

    if (bus && isxdigit((unsigned char)*bus))
        return (int)strtol((char[]){*bus, '\0'}, NULL, 16);
    return VB_MAX(number_after(name, DEVICE_PLACEHOLDER), number_after(name, "uverbs"));
}

uint32_t vb_device_index_in(const char *path)
{
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        if (device_named(slash + 1) >= 0)
            return (uint32_t)device_named(slash + 1);
    }
    return 0;
}

/* Whether only a table with RoCE v1 has an entry of that name. */
static bool is_late_gid_index(const char *name)
{
    int index = number_after(name, "");

    return index > 0 && index < VB_GID_TABLE_MAX &&
           (index >= VB_GID_ADDRESSES || vb_personality()->has_only_gids);
}

bool vb_name_may_vary(const char *stored)
{
    return device_named(stored) >= 0 || after(stored, INTERFACE_PLACEHOLDER) ||
           strcmp(stored, "2") == 0 || strcmp(stored, "net") == 0 || is_late_gid_index(stored);
}

static bool is_hidden(const char *folder, const char *stored)
{
    /* Such an adapter is no network interface. */
    if (strcmp(stored, "net") == 0)
        return vb_personality()->has_only_gids;
    if (strcmp(basename(folder), "ports") == 0)
        return number_after(stored, "") > (int)vb_settings()->ports_per_device;
    if (strstr(folder, "/ports/") && is_late_gid_index(stored))
        return number_after(stored, "") >= (int)vb_gid_table_size();
    return device_named(stored) >= 0 && !vb_device_is_present((uint32_t)device_named(stored));
}

static bool find_interface(uint32_t index, uint32_t number, char name[IF_NAMESIZE])
{
    const struct vb_port *port =
        vb_device_at(index) ? vb_port_of(vb_device_at(index), number) : NULL;

    return port && if_indextoname(port->interface_index, name);
}

static bool reveal_interface(const char *folder, uint32_t place, char *name)
{
    uint32_t index = place / VB_MAX_PORTS_PER_DEVICE;
    uint32_t number = place % VB_MAX_PORTS_PER_DEVICE + 1;
    char first[IF_NAMESIZE];

    if (!find_interface(index, number, name))
        return false;
    /* The device's own folder lists an interface once, even if both ports go by it. */
    return number == 1 || strstr(folder, "/ports/") || !find_interface(index, 1, first) ||
           strcmp(first, name) != 0;
}

bool vb_name_reveal(const char *folder, char *name)
{
    int place = number_after(name, INTERFACE_PLACEHOLDER);

    if (place >= 0)
        return reveal_interface(folder, (uint32_t)place, name);
    if (is_hidden(folder, name))
        return false;
    vb_names_reveal_in_path(name);
    return true;
}

void vb_names_reveal_in_path(char *path)
{
    for (char *place = path; (place = strstr(place, DEVICE_PLACEHOLDER)); place++) {
        const struct vb_device *device =
            vb_device_at((uint32_t)number_after(place, DEVICE_PLACEHOLDER));

        if (!device)
            continue;

        const char *rest = strchrnul(place, '/');

        memmove(mempcpy(place, device->ibv.name, strlen(device->ibv.name)), rest, strlen(rest) + 1);
    }
}

const char *vb_name_store(const char *folder, const char *name, char buffer[IBV_SYSFS_NAME_MAX])
{
    bool holds_devices = strcmp(basename(folder), "infiniband") == 0 && after(folder, "/sys/");

    for (uint32_t index = 0; holds_devices && index < vb_device_count(); index++) {
        if (strcmp(name, vb_device_at(index)->ibv.name) == 0) {
            snprintf(buffer, IBV_SYSFS_NAME_MAX, DEVICE_PLACEHOLDER "%02u", index);
            return vb_device_is_present(index) ? buffer : NULL;
        }
    }
    return is_hidden(folder, name) ? NULL : name;
}

bool vb_name_is_interface(const char *folder, const char *name)
{
    const char *ports = strstr(folder, "/ports/");
    int only = ports ? number_after(ports, "/ports/") : -1;
    char interface[IF_NAMESIZE];

    if (strcmp(basename(folder), "net") != 0)
        return false;
    for (uint32_t number = 1; number <= VB_MAX_PORTS_PER_DEVICE; number++) {
        if ((only < 0 || (uint32_t)only == number) &&
            find_interface(vb_device_index_in(folder), number, interface) &&
            strcmp(interface, name) == 0)
            return true;
    }
    return false;
}
