/* The secret that admits a process to the network, and its file. Users know it as --key. */
#pragma once

#include "base/report.h"

struct vb_secret {
    uint8_t bytes[32];
};

/*
 * The file holds 64 hexadecimal digits. Blanks, line ends and a byte order mark do not matter. On
 * failure `why` gets a sentence, which never shows any of the contents.
 */
bool vb_secret_read(const char *path, struct vb_secret *secret, char why[VB_SENTENCE_MAX]);

/* Writes a new secret to a file that does not exist yet. */
bool vb_secret_create(const char *path, char why[VB_SENTENCE_MAX]);
