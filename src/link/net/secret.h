/* The key that admits a process to the network, and the file that it is kept in. */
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

/* Writes a new key to a file that does not exist yet. */
bool vb_secret_create(const char *path, char why[VB_SENTENCE_MAX]);
