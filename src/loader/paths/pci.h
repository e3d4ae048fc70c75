/* The files of a device's PCI function, and of the root port above it. */
#pragma once

#include "loader/paths/attributes.h"

bool vb_pci_file_exists(const char *last_name);

/* `path` is a stored one, with no links in it. `text` starts empty, and gets no newline. */
void vb_pci_file_read(const char *path, char text[VB_ATTRIBUTE_MAX]);
