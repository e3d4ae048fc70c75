/* The command's options: one for each row of the settings table, and a few that set no variable. */
#pragma once

#include <limits.h>

#include "base/faults/spec.h"
#include "base/settings.h"

enum vb_own_option {
    VB_OPTION_JSON,
    VB_OPTION_TIMEOUT,
    VB_OPTION_INTERVAL,
    VB_OPTION_COUNT,
    VB_OPTION_HOSTS,
    VB_OPTION_KIND,
    VB_OPTION_LINGER,
    VB_OPTION_OUTPUT,
    VB_OPTION_CALL,
    VB_OPTION_ACCEPT_ABORTS,
    VB_OPTION_JOBS,
    VB_OPTION_JUNIT,
    VB_OPTION_HOST,
    VB_OPTION_PID,
    VB_OPTION_PROGRAM,
    VB_OPTION_BETWEEN,
    VB_OPTION_FROM,
    VB_OPTION_TO,
    VB_OPTION_CHAOS,
    VB_OPTION_CHAOS_TIME,
    VB_OPTION_CHAOS_FAULTS,
    VB_OPTION_CHAOS_KINDS,
    VB_OPTION_CHAOS_FILE,
    VB_OPTION_CHAOS_SAVE,
    VB_OPTION_SHRINK,
    VB_OWN_OPTION_COUNT,
};

/* What a command takes is a set of bits: those of its own options, and this. */
#define VB_TAKES_SETTINGS (1U << VB_OWN_OPTION_COUNT)
/* Its operands are faults, which may come before its options. It takes --fault and --fault-file. */
#define VB_TAKES_FAULTS (2U << VB_OWN_OPTION_COUNT)

/* Those that say where a fault strikes. */
#define VB_PLACE_OPTIONS ((2U << VB_OPTION_TO) - (1U << VB_OPTION_HOST))
/* Each takes a list, and adds to that if it is repeated. */
#define VB_LIST_OPTIONS (VB_PLACE_OPTIONS | 1U << VB_OPTION_CALL | 1U << VB_OPTION_CHAOS_KINDS)
#define VB_OPTION_TEXT_MAX 2048
#define VB_MAX_JOBS 256

#define VB_CHAOS_OPTIONS                                                                           \
    (((2U << VB_OPTION_SHRINK) - (1U << VB_OPTION_CHAOS)) | 1U << VB_OPTION_TIMEOUT)

struct vb_options {
    const char *values[VB_SETTING_COUNT]; /* spelt as in the table; NULL if not given */
    uint64_t own[VB_OWN_OPTION_COUNT];    /* 0 if not given; times are in nanoseconds */
    char texts[VB_OWN_OPTION_COUNT][VB_OPTION_TEXT_MAX]; /* of VB_LIST_OPTIONS */
    const char *other_end;                               /* the second value of --between */
    const struct vb_specs *schedule;                     /* for a new cluster to inject, or NULL */
    struct vb_specs faults;
    bool has_own_faults; /* some came from options, and not only from variables */
    char fault_list[VB_FAULTS_MAX * VB_SPEC_MAX];
    uint32_t skipped_rules; /* a bit for each enum vb_rule */
    char rule_list[VB_SENTENCE_MAX];
    char peer_list[VB_SUBNETS_MAX * 64];
    /* Absolute, since programs change directory. */
    char secret_file[PATH_MAX];
    char trace_file[PATH_MAX];
    char suppression_file[PATH_MAX];
    char new_suppression_file[PATH_MAX];
    bool is_for_cluster;
    char log_file[PATH_MAX];
    int log_fd;                             /* -1 unless this command has begun a log */
    const char *files[VB_OWN_OPTION_COUNT]; /* of the own options that take a FILE */
    bool help;
    char **operands; /* ends with NULL */
};

/* Reads options up to "--" or the first operand. Returns 0, or EINVAL having said what is wrong. */
int vb_options_parse(char **arguments, const char *command, unsigned taken,
                     struct vb_options *options);

/* Checks the variables left in force, the faults and the secret. It explains an EINVAL. */
int vb_options_check(struct vb_options *options);

/* Readies the files that the options have a run write. Returns 0, or EIO having said why not. */
int vb_options_begin_files(struct vb_options *options);

/* The number or choice that the option, or else its variable, gives. They have been checked. */
uint64_t vb_options_value(const struct vb_options *options, enum vb_setting_id id);

/* What there will be for a fault to name. The options have been checked. */
struct vb_shape vb_options_shape(const struct vb_options *options);

/* Whether it was given, and if it is a switch, is on. */
bool vb_options_has(const struct vb_options *options, enum vb_own_option id);

/* Without the dashes. */
const char *vb_own_option_name(enum vb_own_option id);

/* Such as " [--json] [--count N]". */
void vb_options_print_usage(unsigned taken);
void vb_options_print_help(void);
