/*
 * A line is one write(2) with O_APPEND, which the kernel keeps whole among processes. The file is
 * opened for each, so a program may close what descriptors it likes. A process that cannot open it,
 * having given up root or changed its root, hands the line to its run.
 */
#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <time.h>

#include "base/cluster.h"
#include "base/json.h"
#include "base/run/record.h"
#include "base/system.h"

#define LONGEST_NAME 200
#define LINE_END "}\n"

static const struct {
    const char *name;
    const char *subject; /* the name of the member that says what a line is about */
} kinds[] = {
    [VB_LOG_RUN] = {"run"},
    [VB_LOG_VERDICT] = {"verdict", "status"},
    [VB_LOG_START] = {"start"},
    [VB_LOG_EXIT] = {"exit"},
    [VB_LOG_DEATH] = {"death", "signal"},
    [VB_LOG_STATE] = {"state", "state"},
    [VB_LOG_EVENT] = {"event", "event"},
    [VB_LOG_FAULT] = {"fault", "fault"},
    [VB_LOG_INJECT] = {"inject", "fault"},
    [VB_LOG_HEAL] = {"heal", "fault"},
    [VB_LOG_EXPLANATION] = {"explanation"},
    [VB_LOG_REPORT] = {"report"},
    [VB_LOG_NOTE] = {"note"},
};

/* Copies, since daemons write their titles over their arguments and environment. */
static struct {
    char path[PATH_MAX]; /* empty: none */
    uint64_t id;
    char program[64];
} own;

struct line {
    size_t length;
    char text[VB_RELAY_LINE_MAX];
};

void vb_log_use(const char *path)
{
    bool is_relative = *path && *path != '/';
    size_t used = is_relative && getcwd(own.path, sizeof(own.path)) ? strlen(own.path) : 0;

    snprintf(own.path + used, sizeof(own.path) - used, "%s%s", used ? "/" : "", path);
    own.id = vb_path_id(own.path);
}

__attribute__((constructor)) static void read_variables(void)
{
    vb_log_use(secure_getenv(VB_LOG_VARIABLE) ?: "");
    snprintf(own.program, sizeof(own.program), "%s", program_invocation_short_name);
}

bool vb_log_is_on(void)
{
    vb_each_record (record) {
        if (record->log_id)
            return true;
    }
    return *own.path;
}

/* The members before the last are short, so there is room. */
static VB_PRINTF(2) void add(struct line *line, const char *format, ...)
{
    va_list values;

    va_start(values, format);
    line->length += (size_t)vsnprintf(line->text + line->length, sizeof(line->text) - line->length,
                                      format, values);
    va_end(values);
}

/* A text that would take more than `most` bytes is cut short. */
static void add_string(struct line *line, const char *name, const char *text, size_t most)
{
    const size_t reserve = VB_JSON_CHARACTER_MAX + sizeof("...\"" LINE_END);

    add(line, ",\"%s\":\"", name);

    size_t end = VB_MIN(line->length + most, sizeof(line->text) - reserve);

    while (*text && line->length < end) {
        text = vb_json_escape(text, line->text + line->length);
        line->length += strlen(line->text + line->length);
    }
    add(line, "%s\"", *text ? "..." : "");
}

static void add_origin(struct line *line, int pid, const char *program)
{
    struct utsname system = {.nodename = ""};
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    if (vb_cluster() && vb_cluster()->host)
        snprintf(system.nodename, sizeof(system.nodename), "h%u", vb_cluster()->host);
    else
        uname(&system);
    add(line, ",\"time\":%lld.%06ld", (long long)now.tv_sec, now.tv_nsec / 1000);
    add_string(line, "host", system.nodename, LONGEST_NAME);
    add(line, ",\"pid\":%d", pid);
    add_string(line, "program", program, LONGEST_NAME);
}

static void add_qp(struct line *line, const char *sentence)
{
    const char *mention = strstr(sentence, "QP 0x");

    if (mention)
        add(line, ",\"qp\":%u", (uint32_t)strtoul(mention + strlen("QP "), NULL, 16));
    else
        add(line, ",\"qp\":null");
}

static bool append(const struct line *line, int more_flags)
{
    int flags = O_WRONLY | O_APPEND | O_CLOEXEC | O_NOCTTY | O_NONBLOCK | more_flags;
    int fd = (int)syscall(SYS_openat, AT_FDCWD, own.path, flags, 0666);

    if (fd < 0)
        return false;

    long written = syscall(SYS_write, fd, line->text, line->length);
    int error = written < 0 ? errno : ENOSPC;

    vb_close(fd);
    errno = error;
    return written == (long)line->length;
}

/* Not through base/report.h, which would log it. */
static void complain_once(void)
{
    static atomic_bool has_complained;
    char text[120];

    snprintf(text, sizeof(text), "verbatim: the log is losing lines of process %d: %m.\n",
             getpid());
    if (!atomic_exchange(&has_complained, true))
        syscall(SYS_write, STDERR_FILENO, text, strlen(text));
}

/* The outermost run that has this log, whose recorder lasts longest. NULL if none has it. */
static struct vb_run_record *run_with_log(uint64_t id)
{
    struct vb_run_record *found = NULL;

    vb_each_record (record)
        found = record->log_id == id ? record : found;
    return found;
}

/* Runs nest, and each other log of theirs gets the line too. */
static void deliver(const struct line *line)
{
    vb_each_record (record) {
        if (record->log_id && record == run_with_log(record->log_id) &&
            (record->log_id != own.id || !append(line, 0)))
            vb_relay_send(&record->relay, line->text, line->length);
    }
    if (*own.path && !run_with_log(own.id) && !append(line, O_CREAT))
        complain_once();
}

static void log_for(int pid, const char *program, enum vb_log_kind kind, const char *subject,
                    const char *sentence)
{
    int saved_errno = errno;
    struct line line;

    line.length = 0;
    add(&line, VB_LOG_LINE_START "%d", VB_LOG_VERSION);
    add_origin(&line, pid, program);
    add_qp(&line, sentence);
    add(&line, ",\"kind\":\"%s\"", kinds[kind].name);
    if (subject && kinds[kind].subject)
        add_string(&line, kinds[kind].subject, subject, LONGEST_NAME);
    add_string(&line, "text", sentence, sizeof(line.text));
    add(&line, LINE_END);
    deliver(&line);
    errno = saved_errno;
}

void vb_log_sentence(enum vb_log_kind kind, const char *subject, const char *sentence)
{
    if (vb_log_is_on())
        log_for(getpid(), own.program, kind, subject, sentence);
}

void vb_log_killing(int pid, const char *program, const char *signal_name)
{
    char sentence[LONGEST_NAME];

    snprintf(sentence, sizeof(sentence), "%s was killed by %s", program, signal_name);
    log_for(pid, program, VB_LOG_DEATH, signal_name, sentence);
}

__attribute__((format(printf, 3, 0))) static void log_formatted(enum vb_log_kind kind,
                                                                const char *subject,
                                                                const char *format, va_list values)
{
    char sentence[VB_RELAY_LINE_MAX / 2];

    if (!vb_log_is_on())
        return;
    vsnprintf(sentence, sizeof(sentence), format, values);
    vb_log_sentence(kind, subject, sentence);
}

void vb_log(enum vb_log_kind kind, const char *format, ...)
{
    va_list values;

    va_start(values, format);
    log_formatted(kind, NULL, format, values);
    va_end(values);
}

void vb_log_about(enum vb_log_kind kind, const char *subject, const char *format, ...)
{
    va_list values;

    va_start(values, format);
    log_formatted(kind, subject, format, values);
    va_end(values);
}
