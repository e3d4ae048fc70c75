/*
 * Descriptors through which peers can map the files behind the program's shared mappings. All of it
 * is under the lock of the pages.
 */
#pragma once

#include "memory/pages/maps.h"

/* Returns NULL and a descriptor for the file under `part`, or a clause that says why not. */
const char *vb_file_hold(const struct vb_mapping *mapping, const struct vb_mapping *part, int *fd);
void vb_file_drop(int fd);

/* For the child of a fork. */
void vb_files_forget(void);
