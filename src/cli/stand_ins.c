#include "cli/stand_ins.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/run/suppressions.h"
#include "base/text_file.h"

/* That of --write-suppressions. */
static struct {
    char original[PATH_MAX]; /* a copy, since the recorder writes over its arguments */
    char path[VB_RUN_PATH_MAX];
    size_t first_length; /* 0 if there is no stand-in */
} written;

/* Returns how much it has copied, or 0. */
static size_t copy(const char *from, const char *to, mode_t mode)
{
    char why[VB_SENTENCE_MAX];
    char *text = vb_text_file_load(from, why);
    size_t length = text ? strlen(text) : 0;
    int fd = text ? open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600) : -1;
    bool is_copied = fd >= 0 && write(fd, text, length) == (ssize_t)length && fchmod(fd, mode) == 0;

    if (fd >= 0)
        close(fd);
    free(text);
    return is_copied ? length : 0;
}

/* The one that is written comes first, since the two options may name the same file. */
void vb_stand_ins_make(const struct vb_record_file *file, const struct vb_options *options)
{
    const char *to_write = options->values[VB_SETTING_WRITE_SUPPRESSIONS];
    const char *to_read = options->values[VB_SETTING_SUPPRESSIONS];
    char path[VB_RUN_PATH_MAX];

    if (geteuid() != 0 || !file->name.folder)
        return;
    if (to_write) {
        vb_stand_in_path(&file->name, to_write, written.path);
        written.first_length = copy(to_write, written.path, 0666);
        snprintf(written.original, sizeof(written.original), "%s", to_write);
    }
    if (to_read)
        copy(to_read, vb_stand_in_path(&file->name, to_read, path), 0644);
}

void vb_stand_ins_collect(void)
{
    char why[VB_SENTENCE_MAX];
    char *text = written.first_length ? vb_text_file_load(written.path, why) : NULL;
    char *rest = text && strlen(text) > written.first_length ? text + written.first_length : NULL;

    while (rest) {
        const char *line = vb_text_take_line(&rest);

        if (*line)
            vb_suppressions_add_line(written.original, line);
    }
    free(text);
}
