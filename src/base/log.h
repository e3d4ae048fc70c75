/*
 * The log of --log: one JSON object a line, from any number of processes. docs/log.md has the
 * format. Nothing in this file changes errno, allocates, takes a lock or keeps a descriptor.
 */
#pragma once

#include "base/compiler.h"

#define VB_LOG_VARIABLE "VERBATIM_LOG"
#define VB_LOG_VERSION 1
/* How every line begins, whatever its version. */
#define VB_LOG_LINE_START "{\"v\":"

enum vb_log_kind {
    VB_LOG_RUN,     /* the command starts its program */
    VB_LOG_VERDICT, /* the command ends; about its status */
    VB_LOG_START,   /* a process first uses the device */
    VB_LOG_EXIT,    /* such a process exits */
    VB_LOG_DEATH,   /* a process was killed; about the signal */
    VB_LOG_STATE,   /* about the new state of a QP or an endpoint */
    VB_LOG_EVENT,   /* about an asynchronous event, or one of the connection manager */
    VB_LOG_FAULT,   /* about a fault, which strikes */
    VB_LOG_INJECT,  /* about a fault, which comes into force */
    VB_LOG_HEAL,    /* about a fault, which is lifted */
    VB_LOG_EXPLANATION,
    VB_LOG_REPORT,
    VB_LOG_NOTE,
};

/* Whether lines go anywhere. */
bool vb_log_is_on(void);

/* Logs a sentence. The first "QP 0x..." in it is taken for the QP that it concerns. */
VB_COLD VB_PRINTF(2) void vb_log(enum vb_log_kind kind, const char *format, ...);

/* As vb_log(), for the kinds that are about something, which `subject` names. */
VB_COLD VB_PRINTF(3) void vb_log_about(enum vb_log_kind kind, const char *subject,
                                       const char *format, ...);

/* As vb_log_about(), for a sentence that is ready. `subject` may be NULL. */
VB_COLD void vb_log_sentence(enum vb_log_kind kind, const char *subject, const char *sentence);

/* For the command: logs, in the name of a child that is gone, that a signal has killed it. */
void vb_log_killing(int pid, const char *program, const char *signal_name);

/* For the command: logs to this file from now on, in place of the variable's. "" is none. */
void vb_log_use(const char *path);
