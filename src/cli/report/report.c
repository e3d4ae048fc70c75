/* The page is page.html, with the style, the scripts and the logs in the places that it marks. */
#include "cli/report/report.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/json.h"
#include "base/report.h"
#include "cli/report/lines.h"
#include "cli/report/page.h"
#include "cli/report/script.h"
#include "cli/report/style.h"
#include "cli/status.h"

/* Copies the template up to a mark, and returns what follows that. */
static const char *copy_until(FILE *file, const char *template, const char *mark)
{
    const char *place = strstr(template, mark);

    fwrite(template, 1, (size_t)(place - template), file);
    return place + strlen(mark);
}

/* The first line is the file's name, as a JSON string. */
static void write_log(FILE *file, const struct vb_log_text *log)
{
    char escaped[VB_JSON_CHARACTER_MAX];

    fputs("<script type=\"text/plain\" class=\"log\">\"", file);
    for (const char *name = basename(log->path); *name; vb_write_inert(file, escaped))
        name = vb_json_escape(name, escaped);
    fputs("\"\n", file);
    vb_write_inert(file, log->text);
    fputs("</script>\n", file);
}

static void write_page(FILE *file, const struct vb_log_text *logs, size_t count)
{
    const char *rest = copy_until(file, (const char *)page, "/* STYLE */");

    fputs((const char *)style, file);
    rest = copy_until(file, rest, "<!-- LOGS -->");
    for (size_t i = 0; i < count; i++)
        write_log(file, &logs[i]);
    rest = copy_until(file, rest, "/* SCRIPT */");
    fputs((const char *)script, file);
    fputs(rest, file);
}

static bool is_among(const char *path, const struct vb_log_text *logs, size_t count)
{
    struct stat output;
    struct stat input;

    for (size_t i = 0; i < count && stat(path, &output) == 0; i++) {
        if (stat(logs[i].path, &input) == 0 && input.st_dev == output.st_dev &&
            input.st_ino == output.st_ino)
            return true;
    }
    return false;
}

static enum vb_status save(const char *path, const struct vb_log_text *logs, size_t count)
{
    char quoted[VB_SENTENCE_MAX];

    vb_quote(path, quoted, sizeof(quoted));
    if (is_among(path, logs, count)) {
        vb_print("the page cannot be written to %s: that is the log itself", quoted);
        return VB_STATUS_USAGE;
    }

    FILE *file = fopen(path, "we");

    if (file) {
        write_page(file, logs, count);

        bool has_failed = ferror(file);

        if (fclose(file) == 0 && !has_failed)
            return VB_STATUS_OK;
    }
    vb_print("the page cannot be written to %s: %m", quoted);
    return VB_STATUS_FAILED;
}

/* Nobody wants it on a terminal. */
static enum vb_status save_beside(const struct vb_log_text *logs, size_t count)
{
    char path[PATH_MAX + sizeof(".html")];

    snprintf(path, sizeof(path), "%s.html",
             strncmp(logs->path, "/dev/", strlen("/dev/")) ? logs->path : "report");

    enum vb_status status = save(path, logs, count);

    if (status == VB_STATUS_OK)
        printf("The page is %s\n", path);
    return status;
}

static enum vb_status publish(const char *path, const struct vb_log_text *logs, size_t count)
{
    if (!path && isatty(STDOUT_FILENO))
        return save_beside(logs, count);
    if (path)
        return save(path, logs, count);
    write_page(stdout, logs, count);
    return VB_STATUS_OK;
}

/* Reads the logs. --output may also come among them or after them, as it does for compilers. */
static bool read_logs(char **words, const char **output, struct vb_log_text *logs, size_t *count)
{
    static struct vb_options later;

    do {
        if (**words != '-' || *count == 0) {
            if (!vb_log_text_read(&logs[(*count)++], *words++))
                return false;
        } else if (vb_options_parse(words, "report", 1U << VB_OPTION_OUTPUT, &later) == 0) {
            *output = later.files[VB_OPTION_OUTPUT] ?: *output;
            words = later.operands;
        } else {
            return false;
        }
    } while (*words);
    return true;
}

int vb_report(const struct vb_options *options)
{
    const char *output = options->files[VB_OPTION_OUTPUT];
    size_t room = 1;
    size_t count = 0;

    /* The variable may name the very log that is being read. */
    vb_log_use("");
    while (options->operands[room])
        room++;

    struct vb_log_text *logs = calloc(room, sizeof(*logs));

    if (!logs) {
        vb_print("there is no memory for the logs");
        return VB_STATUS_FAILED;
    }

    enum vb_status status = read_logs(options->operands, &output, logs, &count)
                                ? publish(output, logs, count)
                                : VB_STATUS_USAGE;

    while (count)
        free(logs[--count].text);
    free(logs);
    return (int)status;
}
