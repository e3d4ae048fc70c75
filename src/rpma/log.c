#include "rpma/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <syslog.h>

#define MESSAGE_MAX 512

static _Atomic enum rpma_log_level thresholds[RPMA_LOG_THRESHOLD_MAX] = {
    [RPMA_LOG_THRESHOLD] = RPMA_LOG_LEVEL_WARNING,
    [RPMA_LOG_THRESHOLD_AUX] = RPMA_LOG_DISABLED,
};
static rpma_log_function *_Atomic chosen_function;

/* It never calls openlog(), whose settings are the program's. */
static void log_by_default(enum rpma_log_level level, const char *function, const char *message)
{
    static const int priorities[] = {LOG_CRIT,   LOG_ERR,  LOG_WARNING,
                                     LOG_NOTICE, LOG_INFO, LOG_DEBUG};

    syslog(priorities[level], "librpma: %s: %s", function, message);
    if (level <= thresholds[RPMA_LOG_THRESHOLD_AUX])
        fprintf(stderr, "librpma: %s: %s\n", function, message);
}

void vb_rpma_log(enum rpma_log_level level, const char *file, int line, const char *function,
                 const char *format, ...)
{
    rpma_log_function *chosen = chosen_function;
    int saved_errno = errno;
    char message[MESSAGE_MAX];
    va_list arguments;

    if (level > thresholds[RPMA_LOG_THRESHOLD])
        return;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    /* Addresses and ports are the user's text. */
    for (char *each = message; *each; each++) {
        if ((unsigned char)*each < ' ' || *each == '\x7f')
            *each = '?';
    }
    if (chosen)
        chosen(level, file, line, function, "%s\n", message);
    else
        log_by_default(level, function, message);
    errno = saved_errno;
}

int rpma_log_set_threshold(enum rpma_log_threshold threshold, enum rpma_log_level level)
{
    if ((unsigned)threshold >= RPMA_LOG_THRESHOLD_MAX)
        return refuse("there is no threshold %d", threshold);
    if (level < RPMA_LOG_DISABLED || level > RPMA_LOG_LEVEL_DEBUG)
        return refuse("there is no level %d", level);
    thresholds[threshold] = level;
    return 0;
}

int rpma_log_get_threshold(enum rpma_log_threshold threshold, enum rpma_log_level *level)
{
    if (is_missing(level))
        return RPMA_E_INVAL;
    if ((unsigned)threshold >= RPMA_LOG_THRESHOLD_MAX)
        return refuse("there is no threshold %d", threshold);
    *level = thresholds[threshold];
    return 0;
}

int rpma_log_set_function(rpma_log_function *log_function)
{
    chosen_function = log_function;
    return 0;
}
