/* Small files of lines that users write. */
#pragma once

#include "base/report.h"

/* Gives the text without a byte order mark, for the caller to free, or else NULL and a clause. */
char *vb_text_file_load(const char *path, char why[VB_SENTENCE_MAX]);

/* Cuts the next line off `rest`, which becomes NULL after the last. */
char *vb_text_take_whole_line(char **rest);

/* As vb_text_take_whole_line(), less the comment that a '#' starts. */
char *vb_text_take_line(char **rest);
