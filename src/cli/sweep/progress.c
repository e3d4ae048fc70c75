#include "cli/sweep/progress.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"

#define BETWEEN_LINES (10 * VB_SECOND)
#define ERASE_LINE "\r\033[K"

static bool is_stderr_also_stdout(void)
{
    struct stat output;
    struct stat errors;

    return fstat(STDOUT_FILENO, &output) == 0 && fstat(STDERR_FILENO, &errors) == 0 &&
           output.st_dev == errors.st_dev && output.st_ino == errors.st_ino;
}

void vb_progress_begin(struct vb_progress *progress, const struct vb_options *options)
{
    bool can_erase = isatty(STDERR_FILENO) && strcmp(getenv("TERM") ?: "", "dumb") != 0;
    bool would_break_json = options->own[VB_OPTION_JSON] && is_stderr_also_stdout();

    *progress = (struct vb_progress){can_erase ? VB_PROGRESS_IN_PLACE : VB_PROGRESS_IN_LINES,
                                     vb_now(), vb_now()};
    if (would_break_json || vb_options_value(options, VB_SETTING_QUIET))
        progress->style = VB_PROGRESS_NONE;
}

static void describe(char text[VB_SENTENCE_MAX], const struct vb_sweep *sweep, uint32_t done,
                     uint64_t elapsed)
{
    unsigned bugs = vb_sweep_bugs(sweep);

    vb_because(text, "%u of %u attempts made, %u bug%s so far", done, sweep->count, bugs,
               vb_plural(bugs));
    if (!done || elapsed < VB_SECOND)
        return;

    uint64_t seconds = elapsed / done * (sweep->count - done) / VB_SECOND + 1;

    if (seconds < 120)
        vb_append(text, VB_SENTENCE_MAX, ", about %" PRIu64 " s to go", seconds);
    else
        vb_append(text, VB_SENTENCE_MAX, ", about %" PRIu64 " min to go", (seconds + 30) / 60);
}

void vb_progress_show(struct vb_progress *progress, const struct vb_sweep *sweep, uint32_t done)
{
    uint64_t now = vb_now();
    char text[VB_SENTENCE_MAX];

    describe(text, sweep, done, now - progress->began);
    if (progress->style == VB_PROGRESS_IN_PLACE) {
        fprintf(stderr, ERASE_LINE "%s", text);
        progress->is_on_screen = true;
    } else if (progress->style == VB_PROGRESS_IN_LINES &&
               now - progress->last_line >= BETWEEN_LINES) {
        vb_print("%s", text);
        progress->last_line = now;
    }
}

void vb_progress_hide(struct vb_progress *progress)
{
    if (progress->is_on_screen)
        fputs(ERASE_LINE, stderr);
    progress->is_on_screen = false;
}
