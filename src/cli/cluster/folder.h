/* The cluster's folder, which every host sees at the same path. */
#pragma once

#include "base/cluster.h"
#include "base/report.h"

#define VB_KEY_FILE "key"
#define VB_COMMANDS_FOLDER "bin"
/* To take the place of /etc/hosts. */
#define VB_NAMES_FILE "hosts"

/* Picks the path, in TMPDIR if that will do and else in /tmp. It makes nothing. */
void vb_folder_name(struct vb_cluster *cluster);

/*
 * For the keeper, which holds a lock on it from then on. It removes any of the user's beside it
 * that have no keeper. On failure it leaves nothing, and says why.
 */
bool vb_folder_create(char why[VB_SENTENCE_MAX]);

/* Writes a new boot id for this process's host, and forgets its ports. */
bool vb_folder_boot_host(char why[VB_SENTENCE_MAX]);

void vb_folder_remove(void);
