/* The recorder of each run that writes a log has a shared lock on it, so that no other empties it.
 */
#include "cli/log_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/run/run.h"

static bool lock(int fd, int command, short type)
{
    return fcntl(fd, command, &(struct flock){.l_type = type}) == 0;
}

/* A slip of the hand must not cost the user a file. */
static bool ready_file(int fd, bool starts_anew, char why[VB_SENTENCE_MAX])
{
    char start[sizeof(VB_LOG_LINE_START "1,\"time\":")] = "";
    struct stat status;
    int matched = 0;

    if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode))
        return vb_because(why, "it is not an ordinary file");
    if (pread(fd, start, sizeof(start) - 1, 0) > 0) {
        (void)sscanf(start, VB_LOG_LINE_START "%*1[0-9],\"time\":%n", &matched);
        if (!matched)
            return vb_because(why, "it exists, and is not a log");
    }
    if (starts_anew && lock(fd, F_OFD_SETLK, F_WRLCK) && ftruncate(fd, 0) != 0)
        return vb_because(why, "%m");
    lock(fd, F_OFD_SETLKW, F_RDLCK);
    return true;
}

int vb_log_begin(struct vb_options *options)
{
    const char *option = options->values[VB_SETTING_LOG];
    const char *path = option ?: vb_run_is_named() ? NULL : getenv(VB_LOG_VARIABLE);
    char quoted[VB_SENTENCE_MAX / 2];
    char why[VB_SENTENCE_MAX];

    if (!path || !*path)
        return 0;
    vb_log_use("");

    int fd = vb_fd_lift(open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY, 0666));

    if (fd < 0 ? vb_because(why, "%m")
               : ready_file(fd, option, why) &&
                     (realpath(path, options->log_file) || vb_because(why, "%m"))) {
        options->values[VB_SETTING_LOG] = options->log_file;
        options->log_fd = fd;
        vb_log_use(options->log_file);
        return 0;
    }
    vb_print("the log cannot be written to %s: %s", vb_quote(path, quoted, sizeof(quoted)), why);
    return EIO;
}

void vb_log_run(char *const *arguments)
{
    char words[2 * VB_SENTENCE_MAX] = "";

    for (char *const *word = arguments; *word; word++)
        vb_append(words, sizeof(words), "%s%s", word == arguments ? "" : " ", *word);
    vb_log(VB_LOG_RUN, "%s", words);
}

void vb_log_verdict(int status)
{
    char text[16];

    if (WIFSIGNALED(status))
        snprintf(text, sizeof(text), "SIG%s", sigabbrev_np(WTERMSIG(status)) ?: "RT");
    else
        snprintf(text, sizeof(text), "%d", WEXITSTATUS(status));
    vb_log_about(VB_LOG_VERDICT, text, "the run ends with %s%s",
                 WIFSIGNALED(status) ? "" : "status ", text);
}
