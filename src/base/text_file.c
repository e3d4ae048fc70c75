#include "base/text_file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LONGEST_FILE VB_MIB
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

char *vb_text_file_load(const char *path, char why[VB_SENTENCE_MAX])
{
    FILE *file = fopen(path, "re");
    char *text = file ? malloc(LONGEST_FILE + 1) : NULL;
    size_t length = text ? fread(text, 1, LONGEST_FILE + 1, file) : 0;
    bool is_good = true;

    if (!text || ferror(file))
        is_good = vb_because(why, "%m");
    else if (length > LONGEST_FILE)
        is_good = vb_because(why, "it is larger than 1 MiB");
    else if (memchr(text, '\0', length))
        is_good = vb_because(why, "it has zero bytes, as UTF-16 has: save it as UTF-8");
    else
        text[length] = '\0';
    if (file)
        fclose(file);
    if (!is_good || !text) {
        free(text);
        return NULL;
    }
    if (strncmp(text, BYTE_ORDER_MARK, 3) == 0)
        memmove(text, text + 3, length - 3 + 1);
    return text;
}

char *vb_text_take_whole_line(char **rest)
{
    char *line = *rest;
    size_t length = strcspn(line, "\r\n");

    *rest = line[length] ? line + length + 1 + !strncmp(line + length, "\r\n", 2) : NULL;
    line[length] = '\0';
    return line;
}

char *vb_text_take_line(char **rest)
{
    char *line = vb_text_take_whole_line(rest);

    line[strcspn(line, "#")] = '\0';
    return line;
}
