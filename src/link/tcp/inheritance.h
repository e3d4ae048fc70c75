/*
 * Keeping the secret for a process that gives up root, and can then no longer read its file. Root's
 * processes read it as they are loaded, and `verbatim run` leaves it in the environment for the
 * programs that they go on to execute.
 */
#pragma once

#include "link/tcp/secret.h"

/* As vb_secret_read(), but if the file cannot be read it does with what root has left. */
bool vb_secret_find(const char *path, struct vb_secret *secret, char why[VB_SENTENCE_MAX]);

/* Leaves a file's secret in the environment, if this process is root's and libsodium is there. */
void vb_secret_export(const char *path);
