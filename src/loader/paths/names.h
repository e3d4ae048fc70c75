/*
 * The names in the PCI tree, as they are stored and as programs see them.
 *
 * That tree is stored with every device and port that there can be. Those that a process lacks are
 * hidden from it. Device N is behind a root port on bus N0 of a PCI domain of our own, and is
 * itself on bus N1, with N in hexadecimal. The names of devices and of their interfaces are known
 * only at run time, so the tree has placeholders. No real name is longer than its placeholder.
 */
#pragma once

#include <net/if.h>

#include "adapter/port.h"

#define VB_PCI_DOMAIN "7662:"

/* Whether this process sees the PCI tree, and not the lone vbt0, which can hide nothing. */
bool vb_sees_pci_tree(void);

/* A quick test of a stored name, which rules out nearly all that vb_name_reveal() leaves alone. */
bool vb_name_may_vary(const char *stored);

/*
 * Changes a stored name into the one that programs see. `folder` is the stored path that it is in.
 * Returns false if the entry is hidden.
 */
bool vb_name_reveal(const char *folder, char *name);

/* Changes the placeholders of devices in a stored path, or in a link's target, into their names. */
void vb_names_reveal_in_path(char *path);

/*
 * Gives the stored form of a name that a program used, which may be `name` itself, or NULL if the
 * entry is hidden.
 */
const char *vb_name_store(const char *folder, const char *name, char buffer[IBV_SYSFS_NAME_MAX]);

/* Whether a name in the stored `folder` is that of one of its device's interfaces. */
bool vb_name_is_interface(const char *folder, const char *name);

/* The index of the device that a stored path of either tree leads into, or else 0. */
uint32_t vb_device_index_in(const char *path);
