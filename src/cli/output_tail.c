#include "cli/output_tail.h"

#include <string.h>
#include <unistd.h>

#include "base/report.h"

void vb_output_keep(int fd, char output[VB_OUTPUT_KEPT])
{
    off_t start = VB_MAX(lseek(fd, 0, SEEK_END) - (VB_OUTPUT_KEPT - 1), 0);
    ssize_t length = pread(fd, output, VB_OUTPUT_KEPT - 1, start);

    for (ssize_t i = 0; i < length; i++)
        output[i] = output[i] ?: ' ';
    output[VB_MAX(length, 0)] = '\0';

    const char *line_end = start ? strchr(output, '\n') : NULL;

    if (line_end && line_end[1])
        memmove(output, line_end + 1, strlen(line_end));
}

void vb_output_print_last(FILE *to, const char *indent, const char *output, unsigned most)
{
    char text[VB_OUTPUT_KEPT];
    size_t length = (size_t)snprintf(text, sizeof(text), "%s", output);
    char *rest = text + length - (length && text[length - 1] == '\n');

    *rest = '\0';
    for (unsigned lines = 0; rest > text && (lines += rest[-1] == '\n') < most;)
        rest--;
    while (rest && *text) {
        char *line = strsep(&rest, "\n");

        vb_make_printable(line);
        fprintf(to, "%s| %s\n", indent, line);
    }
}
