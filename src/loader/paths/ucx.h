/*
 * A default for UCX, beneath every choice of the user's.
 *
 * From 1.16 on, UCX's default fence reads address 0 through a key that only its DEVX transports
 * have, which fails on any other adapter. Its weak fence needs no such key. A variable would beat
 * the user's ucx.conf, and make older releases warn. So the setting goes at the head of the first
 * ucx.conf that UCX reads, where every later line, file and variable overrides it.
 */
#pragma once

#include <stdbool.h>
#include <stdio.h>

/* True once in a process: for the system-wide file, which libucs reads first as it is loaded. */
bool vb_ucx_is_first_file(const char *path, const char *mode);

/* Gives the default followed by `file`, which it closes. That is NULL if there is no such file. */
FILE *vb_ucx_prepend_default(FILE *file);
