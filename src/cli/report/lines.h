/*
 * A log as the command sees it: lines, of which it checks only the two ends. The page parses them,
 * with the browser's JSON.parse.
 */
#pragma once

#include <stdbool.h>
#include <stdio.h>

struct vb_log_text {
    const char *path;
    char *text; /* with no control character but newlines, and a null at its end */
};

/* It says what is damaged, and fails if nothing in it is of a log. */
bool vb_log_text_read(struct vb_log_text *log, const char *path);

/* Writes JSON, or what is left of it, so that it cannot end the <script> element that holds it. */
void vb_write_inert(FILE *page, const char *text);
